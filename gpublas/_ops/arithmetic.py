"""How elementwise functions are typed, planned and launched. elementwise.py has the public ones."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpublas._core.array import GPUArray
from gpublas._core.dtypes import FLOATS, RANGES, DType, boolean, float16, float64, int32
from gpublas._core.launch import Plan, checkArrays, planner
from gpublas._core.layout import Layout
from gpublas._ops.checks import isNumber, toNumber
from gpublas._ops.copying import copyInto, toScalar
from gpublas._ops.kernels import Map
from gpublas._ops.promotion import castOutput, commonShape, promoted

# For callers that have checked their arrays.
ADD = Map("arithmetic", "Add")
MULTIPLY = Map("arithmetic", "Multiply")

_GIVE_BOOL = ("PairCompare", "IsFinite", "IsNan", "IsInf", "SignBit")
_WRAPPING = ("PairAdd", "PairSubtract", "PairMultiply", "PairBitwise", "PairWhere", "Negative", "Copy")
_LEAST_SINGLE, _GREATEST_SINGLE = 2.0**-126, float(np.finfo(np.float32).max)

# From the operands' common dtype to the one that the function works in, or None if it has no meaning there.
Rule = Callable[[DType], DType | None]


def anyType(dtype: DType) -> DType:
    return dtype


def notBool(dtype: DType) -> DType | None:
    return None if dtype == boolean else dtype


def notFloat(dtype: DType) -> DType | None:
    return None if dtype in FLOATS else dtype


def boolAsInteger(dtype: DType) -> DType:
    return int32 if dtype == boolean else dtype  # NumPy gives int8


def smallestFloat(dtype: DType) -> DType:
    return dtype if dtype in FLOATS else promoted(dtype, float16)


def floatOrDouble(dtype: DType) -> DType:
    return dtype if dtype in FLOATS else float64


def _workingType(call: str, rule: Rule, common: DType) -> DType:
    if (dtype := rule(common)) is None:
        hint = "use ^ or ~, or " if common == boolean else ""
        raise TypeError(f"{call}: not defined for {common}; {hint}convert with astype()")
    return dtype


def pairType(call: str, rule: Rule, *operands: Any) -> DType:
    """From dtypes and the types of numbers. For a real function, two arrays of integers each become floats first."""
    if rule is smallestFloat and all(isinstance(x, np.dtype) and x not in FLOATS for x in operands):
        operands = tuple(map(smallestFloat, operands))
    return _workingType(call, rule, promoted(*operands))


def planMap(call: str, kernel: Map, dtype: DType, compute: DType, out: Layout | None, *inputs: Layout) -> Plan:
    """For a result of `dtype`. As in NumPy, the inputs may broadcast up to a larger `out`."""
    shape = commonShape(call, list(dict.fromkeys(x.shape for x in inputs)))
    if out and len(shape) <= out.ndim and all(x.broadcastsTo(out.shape) for x in inputs):
        shape = out.shape
    out = castOutput(call, out, inputs[0], shape, dtype)
    if dtype in (out.dtype, compute) or (dtype == boolean and kernel.functor in _GIVE_BOOL):
        return kernel.plan(call, out, *inputs, compute=compute)

    # The kernel computes more widely than the result's dtype, whose rounding or wrapping must come before the cast.
    narrow = kernel.plan(call, out.fresh(dtype=dtype), *inputs, compute=compute)

    def launch(target: GPUArray, *args: Any) -> None:
        copyInto(call, target, narrow(None, *args))

    return Plan(launch, out, (), partial(planMap, call, kernel, dtype, compute))


@planner
def planUnary(call: str, kernel: Map, rule: Rule, out: Layout | None, x: Layout, result: DType | None = None) -> Plan:
    """The plan takes `(out, x, *the kernel's fields)`. `result` is the dtype, where it is not the working one."""
    dtype = _workingType(call, rule, x.dtype)
    compute = kernel.narrowest(dtype, kernel.functor in _WRAPPING)
    return planMap(call, kernel, dtype if result is None else result, compute, out, x)


class Pair:
    """A functor over cu/include/pair.h, with its option, its rule for dtypes, and the public name that it goes by.

    `lead` names an array that comes before the pair; only a "condition" has no say in the dtype.
    """

    def __init__(
        self,
        call: str,
        functor: str,
        rule: Rule = anyType,
        option: int = 0,
        lead: str | None = None,
        source: str = "binary",
    ) -> None:
        self.call = call
        self.rule = rule
        self.option = option
        self.lead = lead
        self.compares = functor == "PairCompare"
        self.kernel = Map(source, functor)


class _Planned(NamedTuple):
    plan: Plan
    fit: Callable[[Any], Any] | None  # rounds or checks a number, unless the kernel's own conversion is right


def binary(pair: Pair, x: Any, y: Any, out: GPUArray | None) -> GPUArray:
    """Runs a function of two operands, of which one may be a number."""
    if type(x) is type(y) is GPUArray:
        return _planArrays(pair.call, pair, out, x, y)(out, x, y, 0, 0, 0, pair.option)
    if type(x) is not GPUArray:
        x = operand(pair.call, "x", x)
        if type(y) is not GPUArray:
            checkArrays(pair.call, {"y": y})
        plan, fit = _planPair(pair.call, pair, out, None, type(x), y, _beyondSingle(x))
        return plan(out, y, y, 1, fit(x) if fit else x, 0, pair.option)
    if type(y) is not float and type(y) is not int:
        y = operand(pair.call, "y", y)
    double = not _LEAST_SINGLE < y < _GREATEST_SINGLE and _beyondSingle(y)  # most numbers skip the call
    plan, fit = _planPair(pair.call, pair, out, None, x, type(y), double)
    return plan(out, x, x, 2, 0, fit(y) if fit else y, pair.option)


def _beyondSingle(number: float) -> bool:
    """Whether float32 would lose its size, and not only its last digits."""
    size = abs(number)
    return 0 < size < _LEAST_SINGLE or _GREATEST_SINGLE < size < math.inf


def ternary(pair: Pair, lead: GPUArray, x: Any, y: Any, out: GPUArray | None) -> GPUArray:
    """Runs a function of an array and two operands that `operand` has passed."""
    leftGiven, rightGiven = type(x) is not GPUArray, type(y) is not GPUArray
    if type(lead) is not GPUArray:
        checkArrays(pair.call, {str(pair.lead): lead})
    plan, fit = _planPair(pair.call, pair, out, lead, type(x) if leftGiven else x, type(y) if rightGiven else y)
    left, right = x if leftGiven else 0, y if rightGiven else 0
    if fit:
        left, right = fit(left), fit(right)
    spare = x if not leftGiven else y if not rightGiven else lead
    inputs = lead, spare if leftGiven else x, spare if rightGiven else y
    return plan(out, *inputs, leftGiven + 2 * rightGiven, left, right, pair.option)


def operand(call: str, name: str, value: Any) -> Any:
    """An array as it is, and any number as a Python bool, int or float."""
    if type(value) in (GPUArray, float, int, bool):
        return value
    if not (
        isNumber(value)
        or isinstance(value, (complex, np.complexfloating))
        or (isinstance(value, np.ndarray) and not value.ndim)
    ):
        checkArrays(call, {name: value})
    number = toNumber(call, name, value)
    return number if type(number) is bool else int(number) if isinstance(number, int) else float(number)


@planner
def _planPair(call: str, pair: Pair, out: Layout | None, lead: Any, x: Any, y: Any, double: bool = False) -> _Planned:
    """x and y are each a layout, or the type of a number. With `double`, any floats are computed in float64."""
    names = (pair.lead, "min", "max") if pair.lead == "x" else (pair.lead, "x", "y")
    arrays = {str(name): value for name, value in zip(names, (lead, x, y), strict=True) if isinstance(value, Layout)}
    checkArrays(call, arrays | ({"out": out} if out else {}))

    values = (lead, x, y) if pair.lead == "x" else (x, y)
    dtype = pairType(call, pair.rule, *(v.dtype if isinstance(v, Layout) else v for v in values))
    spare = next(v for v in (x, y, lead) if isinstance(v, Layout))
    inputs = [v if isinstance(v, Layout) else spare for v in (lead, x, y) if v is not None]
    compute = float64 if double and dtype in FLOATS else pair.kernel.narrowest(dtype, pair.kernel.functor in _WRAPPING)
    plan = planMap(call, pair.kernel, boolean if pair.compares else dtype, compute, out, *inputs)

    if dtype in FLOATS:
        return _Planned(plan, partial(_rounded, call, dtype) if pair.compares and dtype != compute else None)
    if pair.compares or dtype == boolean:
        return _Planned(plan, None)
    return _Planned(plan, partial(_inRange, call, dtype, RANGES[dtype]))


@planner
def _planArrays(call: str, pair: Pair, out: Layout | None, x: Layout, y: Layout) -> Plan:
    """A shorter look-up for the commonest case."""
    return _planPair(call, pair, out, None, x, y).plan


def _rounded(call: str, dtype: DType, number: float) -> float:
    """As it would be stored, so that an array filled with 0.1 equals 0.1; but never to 0 or to infinity."""
    rounded = float(toScalar(call, number, dtype))
    return rounded if 0 < abs(rounded) < math.inf else number


def _inRange(call: str, dtype: DType, allowed: range, number: int) -> int:
    if number not in allowed:
        raise ValueError(f"{call}: {number} does not fit in {dtype}; convert the array with astype()")
    return number


def compare(pair: Pair, x: Any, y: Any, out: GPUArray | None) -> GPUArray:
    """As `binary`, but an integer of any size compares truly with an array of integers."""
    if type(x) is not GPUArray:
        x = _comparable(operand(pair.call, "x", x), y)
    elif type(y) is not GPUArray:
        y = _comparable(operand(pair.call, "y", y), x)
    return binary(pair, x, y, out)


def _comparable(number: float, other: Any) -> float:
    """An integer that the other operand's dtype cannot hold is beyond all its elements, as infinity is."""
    if type(number) is not int or type(other) is not GPUArray:
        return number
    if (allowed := RANGES.get(other._layout.dtype)) is not None and number not in allowed:
        return math.inf if number > 0 else -math.inf
    return number
