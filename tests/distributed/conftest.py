import os
import subprocess
from importlib.util import find_spec

import pytest

from bench.launcher import findLauncher, runJob

# There are more ranks and workers than cores, so a rank that waits must let the others run.
YIELDING = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}


def refusesRoot(launcher):
    """Whether this is Open MPI's launcher, which starts nothing for root unless the user has allowed that."""
    if os.geteuid() or "OMPI_ALLOW_RUN_AS_ROOT" in os.environ:
        return False
    return "open-mpi" in subprocess.run([launcher, "--version"], capture_output=True, text=True).stdout


@pytest.fixture
def job():
    """Runs Python on some ranks. With `check` the job must succeed."""
    giveUp = pytest.fail if os.environ.get("CI") else pytest.skip
    if not (find_spec("mpi4py") and findLauncher()):
        giveUp("needs mpi4py and mpiexec: pip install '.[launcher]'")
    if refusesRoot(findLauncher()):
        giveUp("Open MPI does not run as root")

    def run(ranks, *arguments, check=True, timeout=300, **environment):
        done = runJob(ranks, list(map(str, arguments)), timeout, **YIELDING | environment)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    return run
