"""Handles to the functors in cu/, one class for each loop of cu/include/functor.h.

A handle names a file and a functor, and is called with the functor's fields in their order. It reads their names and
types from the source when it is first planned. Handles check nothing; the planners that use them do.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from gpublas._backends import base, sources, structs
from gpublas._backends.base import Extent, Field, Geometry, Kernel, Loop, Reduction, Role, Space
from gpublas._core.array import GPUArray, wrap
from gpublas._core.device import Device, faultSites
from gpublas._core.dtypes import FLOATS, STORAGE, DType, boolean, int8, int32, int64, uint8, wide
from gpublas._core.launch import Launch, Plan, planner
from gpublas._core.layout import Layout, dense, mergeAxes


class _Functor:
    """A const pointer is read, and any other is written whole, unless the handle says otherwise, in names between
    spaces: it `updates` an array that it also reads or writes only in part, and only `reads` one that is not const in
    a struct that several kernels share. Both may also name the columns of an `AddressTable`, as "parameter.column".
    tests/backends/test_roles.py holds the kernels to this.
    """

    def __init__(self, source: str, functor: str, *, reads: str = "", updates: str = "") -> None:
        self.source = source
        self.functor = functor
        self._roles = dict.fromkeys(reads.split(), Role.READ) | dict.fromkeys(updates.split(), Role.UPDATE)

    @cached_property
    def _path(self) -> Path:
        return sources.pathOf(self.source, type(self).__name__)

    def narrowest(self, dtype: DType, wraps: bool = False) -> DType:
        """The narrowest type that the functor is compiled for and that holds every value of `dtype`. A functor that
        `wraps` treats a byte alike whether it is signed or not."""
        if dtype in FLOATS or dtype == int64:
            return wide(dtype)
        types = sources.typeListsIn(self._path).get(self.functor)
        if types == "BITS" and dtype == boolean:
            return boolean
        if types in ("BITS", "SIMPLE", "STORED") and dtype.itemsize == 1 and (wraps or dtype != int8):
            return uint8
        return int32 if types in ("BITS", "SIMPLE", "STORED", "SIGNED", "INTEGERS") else int64

    def _prepare(
        self,
        call: str,
        device: Device,
        dtype: DType,
        operands: Sequence[str],
        ofLoop: Sequence[Field],
        geometry: Geometry | None,
    ) -> Launch:
        own = structs.fieldsOf(self._path, self.functor, dtype in FLOATS)
        fields = (*ofLoop, *(field._replace(role=self._roles.get(field.name, field.role)) for field in own))
        size = 8 * (len(ofLoop) + max(len(own), 1))  # an empty struct still takes up room
        kernel = Kernel(self.source, type(self).__name__, self.functor, STORAGE[dtype], tuple(operands), size)
        loop = None if geometry is None else Loop(kernel, geometry)
        command = None if loop is None else device.backend.prepareKernel(*loop)
        return Launch(call, self.functor, device, loop, fields, command, indirect=self._roles, padded=not own)


def _space(sizes: Sequence[int], strides: Sequence[Sequence[int]], axes: Sequence[int]) -> Space:
    """The loops over `axes`, innermost first."""
    loops = mergeAxes([sizes[axis] for axis in axes], [[operand[axis] for axis in axes] for operand in strides])
    counts, steps = zip(*(loops or [(1, (1,) * len(strides))]), strict=True)
    return Space(counts, tuple(zip(*steps, strict=True)))


def _nearestFirst(axes: Sequence[int], strides: Sequence[int]) -> list[int]:
    return sorted(reversed(axes), key=lambda axis: abs(strides[axis]))


def reductionOf(axes: Sequence[int], out: Layout, inputs: Sequence[Layout], ordered: bool) -> Reduction:
    """The geometry of `Reduce.plan`."""
    shape = inputs[0].shape
    strides = [x.stridesIn(shape) for x in inputs]
    kept = [axis for axis in range(len(shape)) if axis not in axes and shape[axis] > 1]
    outStrides = dict(zip(kept, (s for s, n in zip(out.strides, out.shape, strict=True) if n > 1), strict=True))
    written = [outStrides.get(axis, 0) for axis in range(len(shape))]
    folded = sorted(axes, reverse=True) if ordered else _nearestFirst(axes, strides[0])
    results = _space(shape, [written, *strides], _nearestFirst(kept, strides[0]))
    return Reduction(results, _space(shape, strides, folded))


class Map(_Functor):
    """An elementwise kernel. Inputs broadcast to the output, and each may have any dtype.

    With `generated`, the functor's last input is an "iota" or a "philox" operand, numbered in the output's C order;
    a plan then takes one more array after the inputs: None, or the generator's state.
    """

    def __init__(self, source: str, functor: str, *, generated: str | None = None) -> None:
        super().__init__(source, functor)
        self._generated = [generated] if generated else []
        self._cached = planner(self._plan)

    @cached_property
    def _inputCount(self) -> int:
        return len(structs.inputsOf(self._path, self.functor)) - len(self._generated)

    def __call__(self, out: GPUArray | None, *args: Any) -> GPUArray:
        """Runs on the inputs and scalars in `args`. For None, the output is like the first input."""
        return self._cached(self.functor, None, None, None, out, *args[: self._inputCount])(out, *args)

    def plan(
        self,
        call: str,
        out: Layout,
        *inputs: Layout,
        compute: DType | None = None,
        result: Layout | None = None,
        numbering: Sequence[int] | None = None,
    ) -> Plan:
        """`compute` is the functor's template argument, by default the wide type of the output. `numbering` gives a
        generated operand other strides than the output's C order."""
        return self._cached(call, compute, result, numbering, out, *inputs)

    def _plan(self, call: str, compute: Any, result: Any, numbering: Any, out: Any, *inputs: Any) -> Plan:
        out = out or inputs[0].fresh()
        strides = [x.stridesIn(out.shape) for x in (out, *inputs)]
        strides += [out.fresh().strides if numbering is None else numbering for _ in self._generated]
        space = _space(out.shape, strides, _nearestFirst(range(out.ndim), out.strides)) if out.size else None
        operands = [STORAGE[x.dtype] for x in (out, *inputs)] + self._generated
        dtype = wide(out.dtype) if compute is None else compute
        ofLoop = base.RESULT, *base.inputs(*structs.inputsOf(self._path, self.functor))
        launch = self._prepare(call, out.device, dtype, operands, ofLoop, space)
        replan = partial(self.plan, call, compute=compute, numbering=numbering)
        return Plan(launch, out, inputs, replan, result, elementwise=True)


class Reduce(_Functor):
    """A reduction. A plan takes `(out, *inputs, alpha, beta, *scalars)`; alpha and beta apply to real results.

    The functor's index counts in C order over the folded axes if it is `ordered`, and in any order otherwise.
    """

    def __init__(self, source: str, functor: str, *, ordered: bool = False) -> None:
        super().__init__(source, functor)
        self._ordered = ordered
        self._cached = planner(self._plan)

    def plan(
        self, call: str, axes: tuple[int, ...], out: Layout, *inputs: Layout, compute: DType | None = None
    ) -> Plan:
        """Folds `axes` of inputs that broadcast to the first, and none of which is empty. `out` has the other axes,
        and any more of length 1. `compute` is by default the wide type of the first input."""
        return self._cached(call, axes, compute, out, *inputs)

    def _plan(self, call: str, axes: Any, compute: Any, out: Any, *inputs: Any) -> Plan:
        reduction = reductionOf(axes, out, inputs, self._ordered) if out.size else None
        operands = [STORAGE[x.dtype] for x in (out, *inputs)]
        dtype = wide(inputs[0].dtype) if compute is None else compute
        _, *terms = structs.inputsOf(self._path, self.functor)
        ofLoop = base.BLENDED_RESULT, *base.inputs(*terms), *base.ALPHA_AND_BETA
        launch = self._prepare(call, out.device, dtype, operands, ofLoop, reduction)
        return Plan(launch, out, inputs, partial(self.plan, call, axes, compute=compute))


class _Loop(_Functor):
    """A kernel that does its own addressing, on arrays that are contiguous and do not overlap unless it allows that."""

    def __init__(self, source: str, functor: str, *, reads: str = "", updates: str = "") -> None:
        super().__init__(source, functor, reads=reads, updates=updates)
        self.plan: Callable[[Device, DType, int, int], Launch] = planner(self._plan)

    def __call__(self, rows: int, columns: int, *args: Any) -> None:
        """Runs with the functor's fields set to `args`. The first is an array, whose dtype is the template argument."""
        layout = args[0]._layout
        self.plan(layout.device, layout.dtype, rows, columns)(*args)

    def _plan(self, device: Device, dtype: DType, rows: int, columns: int) -> Launch:
        return self._prepare(self.functor, device, dtype, (), (), Extent(rows, columns) if rows and columns else None)


class Rows(_Loop):
    """A kernel with a team of threads for each row."""


class Each(_Loop):
    """A kernel with one call for each row and column."""


class Fused(_Loop):
    """A backend's own form of a composite operation. Rows and columns say how much work it is:
    on CUDA, a block for each pair.
    """

    def servesFor(self, array: GPUArray) -> bool:
        """Whether the array's backend has it. If not, the caller runs the composite."""
        return self.source in array._layout.device.backend.fused


class FaultSite:
    """A place where a kernel checks indices with `Fault::allows`. `what` begins the message, as in "take: index"."""

    def __init__(self, what: str) -> None:
        faultSites.append(what)
        self.number = len(faultSites)

    def record(self, like: GPUArray) -> GPUArray:
        """The `Fault*` argument for a kernel on `like`'s device."""
        device = like._layout.device
        block = device.faultRecord()
        return wrap(dense((3,), int64, device), block.address, block)
