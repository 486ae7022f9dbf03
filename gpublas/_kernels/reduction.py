"""`ReductionKernel`."""

import math
import re
from functools import cached_property, partial
from typing import Any, NamedTuple

from gpublas._backends import base
from gpublas._backends.base import Field, Kernel, Loop, Role
from gpublas._core.array import GPUArray, allocate, contiguous, wrap
from gpublas._core.dtypes import STORAGE, toDtype
from gpublas._core.launch import Launch, Plan, checkArrays, planner
from gpublas._core.layout import Layout, Shape, toAxes
from gpublas._kernels.functor import REDUCTION, reductionText
from gpublas._kernels.messages import explained
from gpublas._kernels.signature import TYPES, Signature, checkText, dtypeOf, withoutComments
from gpublas._ops.checks import checkSameShape, outputOf, overlap
from gpublas._ops.copying import fill
from gpublas._ops.kernels import FaultSite, reductionOf
from gpublas._ops.reductions import shapeWithout
from gpublas._ops.statistics import Axes

MOST_ARRAYS = 8  # that are walked; each has its strides in the kernel's one argument

_BAD_INDEX = FaultSite("ReductionKernel: index")
_OWN_ELEMENT = r"(?<![\w.]){}\s*\[\s*i\s*\]"


class _Plan(NamedTuple):
    plan: Plan | None  # None where results have no terms
    shape: Shape  # the result's, with 1 for each reduced axis
    trailing: tuple[Any, ...]  # the fields after the scalars


class ReductionKernel:
    """A reduction in C: `map_expr` gives a term for each index `i`, and `reduce_expr` combines two, `a` and `b`.

        dot = ReductionKernel(np.float32, "0", "a + b", "x[i] * y[i]", "float *x, float *y")
        dot(x, y), dot(x, y, axis=1)

    `neutral` must change no value that it is combined with, and the order of the terms must not matter, beyond
    rounding. The arguments are declared as for an ElementwiseKernel, and are only read. By default there is one array
    of `dtype_out`, and the terms are its elements.
    """

    def __init__(
        self,
        dtype_out: Any,
        neutral: str,
        reduce_expr: str,
        map_expr: str | None = None,
        arguments: str | None = None,
        name: str = "reduce_kernel",
        *,
        preamble: str = "",
    ) -> None:
        self.dtype_out = dtype = toDtype("ReductionKernel", dtype_out)
        if arguments is None:
            arguments = next(f"{spelling} *in" for spelling in TYPES if dtypeOf(spelling) == dtype)
        checkText("ReductionKernel", arguments=arguments, name=name)
        self.name = name
        self._signature = signature = Signature(name, arguments, readOnly=True)
        signature.checkDeclared()
        if not signature.arrays:
            raise ValueError(f"{name}: got arguments {arguments!r}, needs a pointer")
        if clashes := [scalar.name for scalar in signature.scalars if scalar.name in ("a", "b")]:
            raise ValueError(f"{name}: a scalar cannot be called {clashes[0]}: reduce_expr is given a and b")

        map_expr = f"{signature.arrays[0].name}[i]" if map_expr is None else map_expr
        self._arguments = arguments
        self._texts = {"neutral": neutral, "reduce_expr": reduce_expr, "map_expr": map_expr, "preamble": preamble}
        checkText("ReductionKernel", **self._texts)

        code, names = withoutComments(map_expr), [array.name for array in signature.arrays]
        self._tables = signature.tablesIn(code)
        self._walked = [k for k, name in enumerate(names) if re.search(_OWN_ELEMENT.format(name), code)] or [0]
        if len(self._walked) > MOST_ARRAYS:
            raise ValueError(f"{name}: map_expr reads {len(self._walked)} arrays at [i], needs at most {MOST_ARRAYS}")
        self._twoWays = [names[k] for k in self._tables if re.search(_OWN_ELEMENT.format(names[k]), code)]
        self._ordered = bool(self._tables or re.search(r"\bi\b", re.sub(r"\[\s*i\s*\]", "", code)))

    def __call__(self, *args: Any, axis: Axes = None, keepdims: bool = False, out: GPUArray | None = None) -> GPUArray:
        """Runs the reduction along `axis`, or by default over all elements, which gives a 0-d array.

        It takes an array for each pointer and a number for each scalar, in the declared order.
        """
        arrays, numbers = self._signature.split(args)
        plan, shape, trailing = _plan(self, axis, bool(keepdims), out, *arrays)
        if plan is None:
            blanks = [fill(allocate(x._layout.fresh(shape)), 0) if type(x) is GPUArray else x for x in args]
            return self._ofNoTerms(*blanks, axis=axis, keepdims=keepdims, out=out)
        tables = [contiguous(arrays[k]) for k in self._tables]
        if out is not None:
            tables = [table.copy() if overlap(table, out) else table for table in tables]
        return plan(out, *[arrays[k] for k in self._walked], 1, 0, *tables, *numbers, *trailing)

    @cached_property
    def _ofNoTerms(self) -> "ReductionKernel":
        """The device works out `neutral`, as the one term of each result."""
        neutral, fold, _, preamble = self._texts.values()
        return ReductionKernel(self.dtype_out, neutral, fold, neutral, self._arguments, self.name, preamble=preamble)

    def __repr__(self) -> str:
        texts = (*(self._texts[key] for key in ("neutral", "reduce_expr", "map_expr")), self._arguments, self.name)
        return f"ReductionKernel({self.dtype_out.name!r}, {', '.join(map(repr, texts))})"


@planner
def _plan(kernel: ReductionKernel, axis: Any, keepdims: bool, out: Any, *layouts: Any) -> _Plan:
    signature, call = kernel._signature, kernel.name
    signature.checkArrays(layouts)
    walked = [layouts[k] for k in kernel._walked]
    first, names = walked[0], [signature.arrays[k].name for k in kernel._walked]
    checkSameShape(call, **dict(zip(names, walked, strict=True)))
    generic = signature.genericOf(layouts)
    if out is not None:
        checkArrays(call, {"the arrays": first, "out": out})

    axes = toAxes(call, axis, first.shape)
    if kernel._twoWays and len(axes) < first.ndim:
        raise ValueError(
            f"{call}: with axis, i counts along the reduced axes alone, so {kernel._twoWays[0]} cannot be read both at "
            "[i] and elsewhere; pass it twice, under two names"
        )
    kept = tuple(1 if index in axes else size for index, size in enumerate(first.shape))
    out = outputOf(call, out, first, kept if keepdims else shapeWithout(first.shape, axes), kernel.dtype_out)
    count = math.prod(first.shape[index] for index in axes)
    if not count:
        return _Plan(None, kept, ())

    dtypes, tables = [layout.dtype for layout in layouts], kernel._tables
    text = reductionText(signature, kernel._texts, kernel._walked, tables, dtypes, generic, kernel.dtype_out)
    fields = [
        base.RESULT,
        *base.inputs(*names),
        *(field._replace(name=f"out.{field.name}") for field in base.ALPHA_AND_BETA),
        *(signature.arrayFields[k] for k in tables),
        *signature.scalarFields,
        Field("fault", "P", Role.UPDATE),
        *(Field(name, "q") for name in ("n", "fault.site", *(f"{signature.arrays[k].name}.size" for k in tables))),
    ]
    fault = _BAD_INDEX.record(wrap(first, 0, None)) if tables else None
    trailing = (fault, count, _BAD_INDEX.number, *(layouts[k].size for k in tables))
    return _Plan(_prepare(kernel, text, fields, axes, out, *walked), kept, trailing)


def _prepare(kernel: ReductionKernel, text: str, head: list[Field], axes: Shape, out: Layout, *walked: Layout) -> Plan:
    loop, command, call = None, None, kernel.name
    if out.size:
        stored = tuple(STORAGE[x.dtype] for x in (out, *walked))
        functor = Kernel("", "Reduce", REDUCTION, stored[0], stored, 8 * len(head), text)
        loop = Loop(functor, reductionOf(axes, out, walked, kernel._ordered))
        with explained(call, **kernel._texts):
            command = out.device.backend.prepareKernel(*loop)
    launch = Launch(call, call, out.device, loop, head, command)
    return Plan(launch, out, walked, partial(_prepare, kernel, text, head, axes))
