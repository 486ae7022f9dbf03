"""The CPU backend: the kernels of `cu/` and a gemm, compiled for each instruction set. Work is done when queued."""

import math
import os
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpublas._backends.base import (
    GEMM_HEAD,
    SYRK_HEAD,
    TRSM_HEAD,
    TYPES,
    Backend,
    Chain,
    Command,
    Gemm,
    Geometry,
    Kernel,
    Place,
    Reduction,
    Space,
    Syrk,
    Trsm,
)
from gpublas._backends.cpu.chains import chainTail, productTail
from gpublas._backends.cpu.cores import Allowance, usableCores
from gpublas._errors import DeviceError

_REBUILD = "reinstall gpublas, or in a checkout run `python setup.py build_ext --inplace`"

try:
    import gpublas._backends.cpu._native as _native
except ImportError as error:
    raise DeviceError(f"the CPU backend's extension did not load ({error}): {_REBUILD}") from error

__all__ = ["CpuBackend", "shareCores"]

# Shorter work keeps the GIL: taking it back from a busy thread can cost milliseconds.
_LONG_ELEMENTS = 1 << 17
_LONG_MULTIPLY_ADDS = 1 << 21

_PAIRS = "bf16"  # after the name of an instruction set: with the instruction that multiplies pairs of bfloat16
_PACKED = 2  # as in native/gemm/product.h
_WIDEST_PANEL = 64  # in columns; every instruction set's divides it

_sharers: list[Allowance] = []


class CpuBackend(Backend):
    """This machine's cores. `GPUBLAS_ISA` and `GPUBLAS_NUM_THREADS` are read on creation."""

    name = "cpu"
    fused = frozenset(
        {"attention", "bias", "convolution", "epilogue", "long rows", "mirror", "pooling", "rnn", "scatter", "sort"}
        | {"averages", "correlate", "masks", "padding", "take"}
    )
    hostMemory = True

    def __init__(self) -> None:
        self._setting = _chooseIsa()
        self.isa = self._setting.removesuffix(_PAIRS)
        if self._setting != self.isa:
            self.fused |= {"pairs"}
        _native.setThreadCount(_chooseThreads())

    def allocate(self, nbytes: int) -> int:
        return _native.allocate(nbytes)

    def free(self, address: int) -> None:
        _native.free(address)

    def upload(self, address: int, host: np.ndarray[Any, Any]) -> None:
        _native.upload(address, host)

    def download(self, host: np.ndarray[Any, Any], address: int) -> None:
        _native.download(host, address)

    def synchronize(self) -> None:
        """Nothing is ever pending."""

    def prepareKernel(self, kernel: Kernel, geometry: Geometry) -> Command:
        tail = _words([TYPES.index(operand) for operand in kernel.operands]) + geometry.pack()
        long = _elements(geometry) >= _LONG_ELEMENTS
        library = 0
        if kernel.text:
            from gpublas._backends.cpu import compiler  # its imports would slow every start

            library = compiler.library(kernel.text, self.isa)
        return self._command(f"{kernel.functor}_{kernel.type}", kernel.headBytes, tail, long, library)

    def prepareChain(self, chain: Chain) -> Command:
        name, tail = "chain", chainTail(chain, self._addressOf)
        if gemm := chain.product:
            product, ofProduct = self._gemmFunction(gemm)
            name, tail = "productChain", tail + productTail(self._addressOf(product), gemm.m, ofProduct)
        return self._command(name, chain.headBytes, tail, True)

    def prepareGemm(self, gemm: Gemm) -> Command:
        name, tail = self._gemmFunction(gemm)
        long = gemm.batch * gemm.m * gemm.n * gemm.k >= _LONG_MULTIPLY_ADDS
        return self._command(name, GEMM_HEAD.size, tail, long)

    def packs(self, gemm: Gemm) -> bool:
        """Not if B is so narrow that its panel would be mostly padding, or so small that it stays in a near cache."""
        return gemm.batch == 1 and 2 * gemm.n >= _WIDEST_PANEL and gemm.k * gemm.n >= 1 << 13

    def preparePacking(self, gemm: Gemm) -> tuple[Command, int]:
        name, tail = self._gemmFunction(gemm, "pack")
        size = (gemm.k + gemm.k % 2) * (gemm.n + -gemm.n % _WIDEST_PANEL)
        return self._command(name, GEMM_HEAD.size, tail, True), size

    def prepareTrsm(self, trsm: Trsm) -> Command:
        long = trsm.n * trsm.n * trsm.sides >= _LONG_MULTIPLY_ADDS
        return self._command(f"trsm_{trsm.type}", TRSM_HEAD.size, _words(trsm[1:]), long)

    def prepareSyrk(self, syrk: Syrk) -> Command:
        long = syrk.n * syrk.n * syrk.k >= _LONG_MULTIPLY_ADDS
        tail = _words([syrk.n, syrk.k, syrk.transA, syrk.lda, syrk.ldc])
        return self._command(f"syrk_{syrk.type}", SYRK_HEAD.size, tail, long)

    def capture(self, commands: Sequence[tuple[Command, bytes]]) -> Callable[[], None]:
        return self.captureMoving(commands, ())

    def captureMoving(self, commands: Sequence[tuple[Command, bytes]], places: Sequence[Place]) -> Callable[..., None]:
        return _native.CommandList(tuple(commands), tuple(places))

    def mark(self) -> float:
        return time.perf_counter()

    def secondsBetween(self, first: float, second: float) -> float:
        return second - first

    def describe(self) -> dict[str, str]:
        return {"instruction set": self._setting, "threads": str(_native.threadCount())}

    def _gemmFunction(self, gemm: Gemm, work: str = "gemm") -> tuple[str, bytes]:
        """Its name, and its tail, whose last word is for the address of an epilogue."""
        kind = "pairs" if gemm.type == "bf16" and self._setting.endswith(_PAIRS) else gemm.type
        forms = gemm.transA, _PACKED if gemm.packedB else gemm.transB, gemm.lda, gemm.ldb, gemm.ldc
        groups = gemm.batch, gemm.strideA, gemm.strideB, gemm.strideC
        return f"{work}_{kind}", _words([gemm.m, gemm.n, gemm.k, *forms, *groups, 0])

    def _addressOf(self, name: str) -> int:
        try:
            return _native.addressOf(f"gb_{self.isa}_{name}")
        except LookupError as error:
            raise DeviceError(f"{error}. If it is out of date, {_REBUILD}") from None

    def _command(self, name: str, headBytes: int, tail: bytes, releaseGil: bool, library: int = 0) -> Command:
        try:
            return _native.Command(f"gb_{self.isa}_{name}", headBytes, tail, releaseGil, library)
        except LookupError as error:
            raise DeviceError(f"{error}. If the extension is out of date, {_REBUILD}") from None


def isaSettings() -> list[str]:
    """The values that `GPUBLAS_ISA` can take here, fastest first."""
    names, pairs = list(_native.instructionSets()), _native.pairedProducts()
    if pairs == "imitated":
        names += [name + _PAIRS for name in names if name != "baseline"]
    elif pairs != "missing" and names[0] == "avx512":
        names.insert(pairs == "slower", names[0] + _PAIRS)
    return names


def _chooseIsa() -> str:
    supported = isaSettings()
    isa = os.environ.get("GPUBLAS_ISA") or supported[0]
    if isa not in supported:
        raise DeviceError(f"GPUBLAS_ISA is {isa!r}, but this processor and build can run only {', '.join(supported)}")
    return isa


def shareCores(allowances: Sequence[Allowance]) -> None:
    """Leaves room for the other processes of a job on this machine, unless `GPUBLAS_NUM_THREADS` decides."""
    _sharers[:] = allowances
    _native.setThreadCount(_chooseThreads())


def _chooseThreads() -> int:
    text = os.environ.get("GPUBLAS_NUM_THREADS", "").strip()
    if not text:
        return usableCores(sharers=_sharers)
    if not (text.isdecimal() and 1 <= float(text) <= _native.MAX_THREADS):
        raise DeviceError(f"GPUBLAS_NUM_THREADS is {text!r}, not a whole number from 1 to {_native.MAX_THREADS}")
    return int(text)


def _words(values: Sequence[int]) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def _elements(geometry: Geometry) -> int:
    if isinstance(geometry, Reduction):
        return _elements(geometry.kept) * _elements(geometry.folded)
    return math.prod(geometry.sizes if isinstance(geometry, Space) else geometry)
