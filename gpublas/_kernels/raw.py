"""`RawKernel`."""

import re
from typing import Any

from gpublas._backends.base import RawLaunch, lettersOf
from gpublas._core.array import GPUArray
from gpublas._core.device import Device, deviceOf
from gpublas._core.launch import Launch, planner
from gpublas._core.layout import Shape, toInteger, toIntegers
from gpublas._kernels.messages import explained
from gpublas._kernels.signature import Signature, checkText, withoutComments
from gpublas._ops.checks import overlap

_LARGEST = {"grid": (2**31 - 1, 65535, 65535), "block": (1024, 1024, 64)}
_MOST_THREADS = 1024
_MOST_SHARED_BYTES = 48 << 10
_HEAD = r"__global__\b[^;{{}}]*?\b{}\s*\(([^()]*)\)\s*\{{"


class RawKernel:
    """A kernel in CUDA C++: the function `extern "C" __global__ void name(...)` in `source`. It runs only on CUDA.

    `kernel(*args, grid=, block=, sharedBytes=0)` queues it. The arguments are checked against its parameter list, but
    staying within the arrays is up to the kernel.
    """

    def __init__(self, source: str, name: str) -> None:
        checkText("RawKernel", source=source, name=name)
        code = withoutComments(source)
        found = re.findall(_HEAD.format(name), code) if name.isascii() and name.isidentifier() else []
        if len(found) != 1 or not re.search(r'extern\s*"C"', code):
            raise ValueError(
                f'RawKernel: the source must define {name!r} once, as extern "C" __global__ void name(...), '
                "with the parameters written out"
            )
        self.source, self.name = source, name
        self._signature = Signature(name, found[0])
        for scalar in self._signature.scalars:
            if scalar.dtype is None:
                raise TypeError(f"{name}: {scalar.name} is a {scalar.type}, needs float, double, bool or an integer")

    def __call__(self, *args: Any, grid: Any, block: Any, sharedBytes: int = 0) -> None:
        """Queues the kernel. `grid` and `block` are each one to three integers, and give the size of the launch.

        `sharedBytes` is the size of the kernel's `extern __shared__` memory.
        """
        name = self._signature.call
        arrays, numbers = self._signature.split(args)
        shape = toIntegers(name, "grid", grid), toIntegers(name, "block", block)
        device = None if arrays else deviceOf(None)
        launch = _plan(self, device, *shape, toInteger(name, "sharedBytes", sharedBytes), *arrays)
        self._checkOverlap(arrays)
        launch(*arrays, *numbers)

    def _checkOverlap(self, arrays: list[GPUArray]) -> None:
        """Passing one array twice is taken as meant, unless the kernel has promised that it does not happen."""
        parameters = self._signature.arrays
        for out in self._signature.writes:
            for k, array in enumerate(arrays):
                if k != out and overlap(array, arrays[out]):
                    same = (array._ptr, array.nbytes) == (arrays[out]._ptr, arrays[out].nbytes)
                    if not same or parameters[k].restricted or parameters[out].restricted:
                        raise ValueError(
                            f"{self.name}: {parameters[out].name} is written and overlaps {parameters[k].name}; "
                            "pass a copy()"
                        )

    def __repr__(self) -> str:
        return f"RawKernel(..., {self.name!r})"


@planner
def _plan(kernel: RawKernel, default: Any, grid: Shape, block: Shape, sharedBytes: int, *layouts: Any) -> Launch:
    signature, call = kernel._signature, kernel._signature.call
    signature.checkArrays(layouts)
    for array, layout in zip(signature.arrays, layouts, strict=True):
        if not layout.contiguous:
            raise ValueError(f"{call}: {array.name} is a strided view, needs a C-contiguous array; pass a copy()")
    grid, block = _dimensions(call, "grid", grid, 0), _dimensions(call, "block", block, 1)
    if block[0] * block[1] * block[2] > _MOST_THREADS:
        raise ValueError(f"{call}: got block {block}, needs at most {_MOST_THREADS:,} threads")
    if not 0 <= sharedBytes <= _MOST_SHARED_BYTES:
        raise ValueError(f"{call}: got sharedBytes={sharedBytes}, needs 0 to {_MOST_SHARED_BYTES:,}")

    device: Device = default or layouts[0].device
    fields = [*signature.arrayFields, *signature.scalarFields]
    inHead = [*signature.arrays, *signature.scalars]
    parameters = tuple(
        (inHead.index(p), "P" if p.pointer or p.dtype is None else p.dtype.char) for p in signature.parameters
    )
    raw = RawLaunch(f'#line 1 "source"\n{kernel.source}', call, lettersOf(fields), parameters, grid, block, sharedBytes)
    with explained(call, source=kernel.source):
        command = device.backend.prepareRaw(raw)
    return Launch(call, call, device, raw, fields, command if all(grid) else None)


def _dimensions(call: str, name: str, sizes: Shape, least: int) -> Shape:
    largest = _LARGEST[name]
    if not 1 <= len(sizes) <= 3 or not all(least <= size <= most for size, most in zip(sizes, largest, strict=False)):
        raise ValueError(f"{call}: got {name} {sizes}, needs one to three sizes from {least} up to {largest}")
    return (*sizes, 1, 1)[:3]
