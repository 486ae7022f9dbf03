"""`ElementwiseKernel`."""

from itertools import combinations
from typing import Any, NamedTuple

from gpublas._backends.base import Extent, Field, Kernel, Loop, Role
from gpublas._core.array import GPUArray, contiguous, wrap
from gpublas._core.dtypes import STORAGE
from gpublas._core.launch import Launch, planner
from gpublas._core.layout import Layout
from gpublas._kernels.functor import FUNCTOR, functorText
from gpublas._kernels.messages import explained
from gpublas._kernels.signature import Signature, checkText, withoutComments
from gpublas._ops.checks import checkSameShape, overlap, shareElements
from gpublas._ops.copying import copyInto
from gpublas._ops.kernels import FaultSite

_ROW_BYTES = 4096  # a 128-bit pack for each thread of a CUDA block
_BAD_INDEX = FaultSite("ElementwiseKernel: index")


class _Plan(NamedTuple):
    launch: Launch
    trailing: tuple[Any, ...]  # the fields after the scalars
    fault: GPUArray | None
    hasViews: bool
    hazards: list[tuple[int, int, int, int, bool]]  # output, other, the bounds of their distance, whether 0 is safe


class ElementwiseKernel:
    """Runs the C statements `operation` for each index `i` below `n`, on the device that holds the arrays.

        axpy = ElementwiseKernel("float *z, const float *x, float a", "z[i] += a * x[i]", "axpy")
        axpy(z, x, 0.5)

    Arrays that appear only as `x[i]` must have one shape. A const array that is indexed in any other way may have any
    size. The type `T` stands for any one float dtype. Half types are read as float, and rounded when they are stored.
    `preamble` may define functions for `operation`. `name` shows in errors and profiles.
    """

    def __init__(self, arguments: str, operation: str, name: str = "kernel", *, preamble: str = "") -> None:
        checkText("ElementwiseKernel", arguments=arguments, operation=operation, name=name, preamble=preamble)
        self.arguments, self.operation, self.name, self.preamble = arguments, operation, name, preamble
        self._signature = signature = Signature(name, arguments)
        signature.checkDeclared()
        if not signature.writes:
            raise ValueError(f"{name}: got arguments {arguments!r}, needs a pointer that is not const")
        self._tables = signature.tablesIn(withoutComments(operation))
        if scattered := [signature.arrays[k].name for k in self._tables if k in signature.writes]:
            raise ValueError(f"{name}: {scattered[0]} is not const, so it may be used only as {scattered[0]}[i]")

    def __call__(self, *args: Any) -> None:
        """Runs the kernel. It takes an array for each pointer and a number for each scalar, in the declared order."""
        arrays, numbers = self._signature.split(args)
        launch, trailing, fault, needsCopies, hazards = _plan(self, *arrays)
        for out, other, low, high, inStep in hazards:
            distance = arrays[other]._ptr - arrays[out]._ptr
            if low < distance < high and (distance or not inStep):
                needsCopies = True
        if not needsCopies:
            return launch(*arrays, fault, *numbers, *trailing)

        packed = self._packed(arrays)
        launch(*packed, fault, *numbers, *trailing)
        for k in self._signature.writes:
            if packed[k] is not arrays[k]:
                copyInto(self.name, arrays[k], packed[k])

    def _packed(self, arrays: list[GPUArray]) -> list[GPUArray]:
        """The arrays, or copies of those that are strided or that an output overlaps."""
        writes, names = self._signature.writes, [array.name for array in self._signature.arrays]
        for a, b in combinations(writes, 2):
            if shareElements(arrays[a], arrays[b]):
                raise ValueError(f"{self.name}: {names[a]} and {names[b]} share memory, and neither is const")
        packed = list(map(contiguous, arrays))
        return [
            array.copy() if k not in writes and any(overlap(array, packed[out]) for out in writes) else array
            for k, array in enumerate(packed)
        ]

    def __repr__(self) -> str:
        return f"ElementwiseKernel({self.arguments!r}, {self.operation!r}, {self.name!r})"


@planner
def _plan(kernel: ElementwiseKernel, *layouts: Any) -> _Plan:
    signature, tables, call = kernel._signature, kernel._tables, kernel._signature.call
    signature.checkArrays(layouts)
    named: list[tuple[Any, Layout]] = list(zip(signature.arrays, layouts, strict=True))
    walked = {array.name: layout for k, (array, layout) in enumerate(named) if k not in tables}
    checkSameShape(call, **walked)
    generic = signature.genericOf(layouts)

    widest = max(walked.values(), key=lambda layout: layout.dtype.itemsize)
    device, count = widest.device, widest.size
    sizes = [Field(name, "q") for name in ("n", "fault.site", *(f"{named[k][0].name}.size" for k in tables))]
    fields = [*signature.arrayFields, Field("fault", "P", Role.UPDATE), *signature.scalarFields, *sizes]
    loop, command = None, None
    if count:
        dtypes = [layout.dtype for layout in layouts]
        text = functorText(signature, kernel.operation, kernel.preamble, tables, dtypes, generic, widest.dtype)
        columns = min(count, _ROW_BYTES // widest.dtype.itemsize)
        functor = Kernel("", "Rows", FUNCTOR, STORAGE[widest.dtype], (), 8 * len(fields), text)
        loop = Loop(functor, Extent(-(-count // columns), columns))
        with explained(call, operation=kernel.operation, preamble=kernel.preamble):
            command = device.backend.prepareKernel(*loop)
    launch = Launch(call, call, device, loop, fields, command)

    hazards = [
        (out, k, layouts[out].low - x.high, layouts[out].high - x.low, _canBeSameView(kernel, k, x, layouts[out]))
        for out in signature.writes
        for k, x in enumerate(layouts)
        if k != out
    ]
    trailing = (count, _BAD_INDEX.number, *(layouts[k].size for k in tables))
    fault = _BAD_INDEX.record(wrap(widest, 0, None)) if tables else None
    return _Plan(launch, trailing, fault, not all(layout.contiguous for layout in layouts), hazards)


def _canBeSameView(kernel: ElementwiseKernel, k: int, x: Layout, out: Layout) -> bool:
    """Each element of an input is read before that of an output is written."""
    return k not in kernel._tables and k not in kernel._signature.writes and x.dtype == out.dtype
