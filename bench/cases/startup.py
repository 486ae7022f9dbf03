"""A new Python process, from its start until it has the first result."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.case import Case, Scale, Setup, Step, normals
from bench.processes import forMeasuringMemory
from bench.systems import System
from bench.targets import Target

# getrusage would give the parent's peak, which a child inherits.
_REPORT = """
peak = [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")]
print(float(total), *peak, flush=True)
import os; os._exit(0)"""


def _script(source: str) -> Setup:
    def build(system: System) -> Step:
        command = [sys.executable, "-c", source.format(device=system.device) + _REPORT]
        printed: list[float] = []

        def run() -> None:
            printed[:] = map(float, subprocess.check_output(command, env=forMeasuringMemory(os.environ)).split())

        return Step(run, lambda: printed[0], lambda: printed[1] / 1024)

    return Setup(build)


def cases(scale: Scale) -> Iterator[Case]:
    if not Path("/proc/self/status").exists():
        return
    yield Case(
        "import and first result",
        normals(),
        gpublas=_script("from gpublas import Blas, gpuarray; x = gpuarray.ones(16); total = Blas.dot(x, x)"),
        numpy=_script("import numpy; x = numpy.ones(16, 'f'); total = x @ x"),
        cupy=_script("import cupy; x = cupy.ones(16, 'f'); total = x @ x"),
        torch=_script("import torch; x = torch.ones(16, device='{device}'); total = x @ x"),
        jax=_script("import jax.numpy as jnp; x = jnp.ones(16); total = x @ x"),
        reference=lambda: np.ones(16) @ np.ones(16),
        targets=[
            Target("cpu", "≤ 0.4 s", lambda row: row.seconds is not None and row.seconds <= 0.4),
            Target("cpu", "≤ 60 MB", lambda row: row.megabytes["gpublas"] <= 60),
        ],
    )
