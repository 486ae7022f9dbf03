"""The workers as the runner sees them, and the process that keeps a core busy."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from bench.case import Scale
from bench.page import ROOT

_THREAD_COUNTS = ("GPUBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_SLOW_NUMPY = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # they override what OpenBLAS detects
# glibc then keeps freed memory, in huge pages, as our pool does. Else a peer's time is that of faults on fresh pages.
_KEEP_MEMORY = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 32}:glibc.malloc.hugetlb=1"


class WorkerError(Exception):
    pass


def environment(device: str, threads: int) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in (*_SLOW_NUMPY, "PYTHONDONTWRITEBYTECODE")}
    settings = {"GPUBLAS_DEVICE": device, "JAX_PLATFORMS": "cpu", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    kept.setdefault("JAX_COMPILATION_CACHE_DIR", str(ROOT / "build/jax"))  # torch.compile keeps its code unasked
    return kept | settings | {"GLIBC_TUNABLES": _KEEP_MEMORY} | dict.fromkeys(_THREAD_COUNTS, str(threads))


def forMeasuringMemory(variables: Mapping[str, str]) -> dict[str, str]:
    """With glibc's allocator as users have it."""
    return {name: value for name, value in variables.items() if name != "GLIBC_TUNABLES"}


class Worker:
    """One system's process. It is stopped between calls, since idle thread pools spin for a while."""

    def __init__(self, system: str, scale: Scale, threads: int) -> None:
        self._system, self._scale, self._threads = system, scale, threads
        self.version = self._start()

    def _start(self) -> str:
        # In a group of its own, a stopped worker is hung up on by the OS if the runner is killed.
        self._process = subprocess.Popen(
            [sys.executable, "-m", "bench.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=environment(self._scale.device, self._threads),
            process_group=0,
        )
        try:
            if hasattr(os, "sched_setaffinity"):  # JAX takes its thread count from this alone
                os.sched_setaffinity(self._process.pid, sorted(os.sched_getaffinity(0))[: self._threads])
            return str(self.call("start", self._system, self._scale))
        except BaseException:
            self.close()
            raise

    def call(self, method: str, *args: Any) -> Any:
        if self._process.returncode is not None:  # a crash costs only the case that it happened in
            self._start()
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        self._signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            print(json.dumps([method, *args]), file=requests, flush=True)
        if not (line := replies.readline()):
            self._process.wait()
            self.close()
            raise WorkerError(f"its process ended with status {self._process.returncode}")
        self._signal(signal.SIGSTOP)

        reply = json.loads(line)
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply["value"]

    def _signal(self, number: int) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._signal(signal.SIGKILL)


@contextmanager
def busyCore() -> Iterator[None]:
    spin = f"import os\nprint(flush=True)\nwhile os.getppid() == {os.getpid()}: sum(range(10000))"
    with subprocess.Popen([sys.executable, "-S", "-c", spin], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            process.stdout.readline()
            yield
        finally:
            process.kill()
