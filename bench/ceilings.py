"""The most that the device can do now: operations and bytes a second. They are timed in the rounds of each case."""

import ctypes
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import gpublas
from bench.case import Array, Case, Scale, Step
from bench.timing import secondsOf
from gpublas import Blas, Utils, gpuarray
from gpublas._backends.cpu import toolchain

OPERATIONS, BYTES = "GFLOP/s", "GB/s"

_READS = ("readOne", "readFour")
_WRITES = ("updateOne", "updateFour", "fill", "copy")
_LEAST_BYTES = 1 << 12  # for each thread; over fewer, a probe would time its own loop


class Ceilings:
    def __init__(self, scale: Scale) -> None:
        self._scale = scale
        self._mostBytes = _LEAST_BYTES if scale.tiny else 16 * scale.large  # more would be no slower

    def rates(self, case: Case, duration: float) -> dict[str, float]:
        """In billions a second, for those kinds of work that the case counts."""
        found = {OPERATIONS: self._operations(case.dtype, duration)} if case.flops else {}
        if case.bytes:
            span = int(case.bytes) // (2 if case.stateful else 1)  # an update reads and writes the same bytes
            found[BYTES] = self._bytes(min(span, self._mostBytes), case.readsOnly, duration)
        return {unit: rate / 1e9 for unit, rate in found.items()}

    def _operations(self, dtype: str, duration: float) -> float:
        raise NotImplementedError

    def _bytes(self, count: int, readsOnly: bool, duration: float) -> float:
        """The rate of passes over `count` bytes, which find as much in the caches as the case can."""
        raise NotImplementedError


class CpuCeilings(Ceilings):
    """The loops of ceilings.cpp, which share no code with gpublas, on every thread at once."""

    def __init__(self, scale: Scale, threads: int) -> None:
        super().__init__(scale)
        self._pool = ThreadPoolExecutor(threads)
        self._buffers = [np.ones(max(self._mostBytes // threads, _LEAST_BYTES) + 64, np.uint8) for _ in range(threads)]
        with TemporaryDirectory(prefix="gpublas-bench-") as folder:
            flags = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
            source, library = Path(__file__).with_suffix(".cpp"), Path(folder, "ceilings.so")
            subprocess.run([*(toolchain.words("CXX") or ["c++"]), *flags, source, "-o", library], check=True)
            self._library = ctypes.CDLL(str(library))

    def _operations(self, dtype: str, duration: float) -> float:
        return self._rate(dtype, 0, duration)

    def _bytes(self, count: int, readsOnly: bool, duration: float) -> float:
        names = _READS if readsOnly else _READS + _WRITES
        each = max(count // len(self._buffers), _LEAST_BYTES)
        return max(self._rate(name, each, duration / len(names)) for name in names)

    def _rate(self, name: str, count: int, duration: float) -> float:
        probe = getattr(self._library, name)
        probe.restype, probe.argtypes = ctypes.c_int64, [ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64]

        def onOneThread(buffer: Array) -> float:
            """Doubles the passes until they last long enough. The first only fills the caches."""
            address, passes = buffer.ctypes.data + -buffer.ctypes.data % 64, 1
            probe(passes, address, count)
            while True:
                start = perf_counter()
                work: int = probe(passes, address, count)
                if (elapsed := perf_counter() - start) >= duration / 3:
                    return work / elapsed
                passes *= 2

        return sum(self._pool.map(onOneThread, self._buffers))


class GpuCeilings(Ceilings):
    """A large product by cuBLAS, and the faster of a large copy and one of the case's size."""

    def _operations(self, dtype: str, duration: float) -> float:
        side = 16 if self._scale.tiny else 4096
        a, b, out = (gpublas.random.normal(size=(side, side)).astype(dtype) for _ in range(3))
        return 2 * side**3 / self._seconds(partial(Blas.gemm, a, b, out), duration)

    def _bytes(self, count: int, readsOnly: bool, duration: float) -> float:
        def rate(floats: int) -> float:
            copy = partial(Utils.copy, gpuarray.empty(floats), gpuarray.ones(floats))
            return 8 * floats / self._seconds(copy, duration)

        return max(rate(-(-size // 8)) for size in {count, self._mostBytes})

    @staticmethod
    def _seconds(run: Callable[[], object], duration: float) -> float:
        timed = partial(secondsOf, Step(run), lambda _: gpublas.synchronize())
        timed(0)
        return timed(duration)
