"""Starting an MPI job whose ranks talk only within this machine."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bench.page import ROOT

LOOPBACK = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
_LOCAL = {"HYDRA_IFACE": LOOPBACK, "UCX_TLS": "sm,self", "FI_TCP_IFACE": LOOPBACK, "GLOO_SOCKET_IFNAME": LOOPBACK}
_OVERSUBSCRIBE = {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
_GRACE_SECONDS = 5


def findLauncher() -> str | None:
    """The `mpiexec` beside this Python, where the mpich wheel puts it, or else the one on the path."""
    return shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")


def runJob(
    ranks: int, arguments: Sequence[str], timeout: float, **environment: str
) -> subprocess.CompletedProcess[str]:
    """Runs Python with `arguments` on each rank, or with 0 ranks without a launcher. A timeout ends them all."""
    if (launcher := findLauncher()) is None:
        raise FileNotFoundError("there is no mpiexec; install one with `pip install mpich`")
    command = [*([launcher, "-n", str(ranks)] if ranks else []), sys.executable, *arguments]
    env = os.environ | _LOCAL | _OVERSUBSCRIBE | {"PYTHONPATH": str(ROOT)} | environment
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, -1, None, nothing, pipe, pipe, env=env, text=True, start_new_session=True) as job:
        try:
            output, errors = job.communicate(timeout=timeout)
        except BaseException:
            job.terminate()  # the ranks have sessions of their own, so the launcher must pass this on
            with suppress(subprocess.TimeoutExpired):
                job.communicate(timeout=_GRACE_SECONDS)
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, job.returncode, output, errors)
