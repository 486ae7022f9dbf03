"""Elementwise functions with NumPy's names, broadcasting and promotion. Each returns `out`, or a new array."""

import builtins

import numpy as np

from gpublas._core.array import GPUArray
from gpublas._core.dtypes import FLOATS, RANGES, DType, boolean, float16, float32
from gpublas._core.launch import checkArrays
from gpublas._core.layout import toInteger
from gpublas._core.operators import arrayOperation
from gpublas._core.tracing import operation
from gpublas._ops.arithmetic import (
    Pair,
    anyType,
    binary,
    boolAsInteger,
    compare,
    floatOrDouble,
    notBool,
    notFloat,
    operand,
    planUnary,
    smallestFloat,
    ternary,
)
from gpublas._ops.kernels import Map

Operand = GPUArray | float | np.generic

_ADD = Pair("add", "PairAdd")
_SUBTRACT = Pair("subtract", "PairSubtract", notBool)
_MULTIPLY = Pair("multiply", "PairMultiply")
_DIVIDE = Pair("divide", "PairDivide", floatOrDouble)
_POWER = Pair("power", "PairPower", boolAsInteger)
_SQUARE = Pair("power", "PairMultiply")
_MAXIMUM = Pair("maximum", "PairMaximum")
_MINIMUM = Pair("minimum", "PairMinimum")
_CLIP = Pair("clip", "PairClip", lead="x")
_AT_LEAST = Pair("clip", "PairMaximum")
_AT_MOST = Pair("clip", "PairMinimum")
_WHERE = Pair("where", "PairWhere", lead="condition")

_BELOW, _SAME, _ABOVE, _UNORDERED = 1, 2, 4, 8
_LESS = Pair("less", "PairCompare", option=_BELOW)
_LESS_EQUAL = Pair("less_equal", "PairCompare", option=_BELOW | _SAME)
_GREATER = Pair("greater", "PairCompare", option=_ABOVE)
_GREATER_EQUAL = Pair("greater_equal", "PairCompare", option=_ABOVE | _SAME)
_EQUAL = Pair("equal", "PairCompare", option=_SAME)
_NOT_EQUAL = Pair("not_equal", "PairCompare", option=_BELOW | _ABOVE | _UNORDERED)

_BOTH, _ONE = 1, 2
_AND = Pair("&", "PairBitwise", notFloat, _BOTH)
_OR = Pair("|", "PairBitwise", notFloat, _BOTH | _ONE)
_XOR = Pair("^", "PairBitwise", notFloat, _ONE)
_INVERT = Pair("~", "PairBitwise", notFloat, _ONE)

_COPY = Map("copy", "Copy")
_ROUND = Map("unary", "RoundTo")
_IS_FINITE = Map("unary", "IsFinite")
_NEGATIVE = Map("unary", "Negative")
_ABS = Map("unary", "Absolute")
_SIGN = Map("unary", "Signum")
_EXP = Map("unary", "Exp")
_LOG = Map("unary", "Log")
_LOG1P = Map("unary", "Log1p")
_SQRT = Map("unary", "Sqrt")
_TANH = Map("activations", "Tanh")
_SIGMOID = Map("activations", "Sigmoid")


@arrayOperation
def add(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns x + y, element by element."""
    return binary(_ADD, x, y, out)


@arrayOperation
def subtract(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns x − y, element by element."""
    return binary(_SUBTRACT, x, y, out)


@arrayOperation
def multiply(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns x · y, element by element."""
    return binary(_MULTIPLY, x, y, out)


@arrayOperation
def divide(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns x / y, element by element. Integers give float64."""
    return binary(_DIVIDE, x, y, out)


@operation
def maximum(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns the larger of x and y, element by element, or NaN where either is NaN."""
    return binary(_MAXIMUM, x, y, out)


@operation
def minimum(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns the smaller of x and y, element by element, or NaN where either is NaN."""
    return binary(_MINIMUM, x, y, out)


@arrayOperation
def power(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns x to the power y, element by element.

    For an array of integers, a negative Python int as y is refused. Where y is an array of integers too, a negative
    element gives the true value cut to a whole number.
    """
    exponent = operand("power", "y", y)
    if type(x) is GPUArray and type(exponent) is not GPUArray:
        if x.dtype not in FLOATS:
            if type(exponent) is int and exponent < 0:
                raise ValueError(f"power: got the exponent {exponent} for {x.dtype}; make either one a float")
            if type(exponent) is int and exponent == 2 and x.dtype != boolean:
                return binary(_SQUARE, x, x, out)
        elif exponent == 2:
            return binary(_SQUARE, x, x, out)
        elif exponent == 0.5:
            return planUnary("power", _SQRT, anyType, out, x)(out, x)
    return binary(_POWER, x, exponent, out)


@arrayOperation
def less(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where x < y."""
    return compare(_LESS, x, y, out)


@arrayOperation
def less_equal(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where x ≤ y."""
    return compare(_LESS_EQUAL, x, y, out)


@arrayOperation
def greater(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where x > y."""
    return compare(_GREATER, x, y, out)


@arrayOperation
def greater_equal(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where x ≥ y."""
    return compare(_GREATER_EQUAL, x, y, out)


@arrayOperation
def equal(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where x equals y."""
    return compare(_EQUAL, x, y, out)


@arrayOperation
def not_equal(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where x differs from y."""
    return compare(_NOT_EQUAL, x, y, out)


@arrayOperation
def bitwise_and(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns x & y, the bitwise and of integers or bools."""
    return binary(_AND, x, y, out)


@arrayOperation
def bitwise_or(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns x | y, the bitwise or of integers or bools."""
    return binary(_OR, x, y, out)


@arrayOperation
def bitwise_xor(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns x ^ y, the bitwise exclusive or of integers or bools."""
    return binary(_XOR, x, y, out)


@arrayOperation
def invert(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns ~x: integers with every bit flipped, or bools negated."""
    if type(x) is not GPUArray:
        checkArrays("invert", {"x": x})
    kind = x.dtype.kind
    return binary(_INVERT, x, True if kind == "b" else RANGES[x.dtype][-1] if kind == "u" else -1, out)


@arrayOperation
def negative(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns −x, element by element."""
    return planUnary("negative", _NEGATIVE, notBool, out, x)(out, x)


@arrayOperation
def abs(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the absolute value of each element."""
    return planUnary("abs", _ABS, anyType, out, x)(out, x)


@operation
def sign(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the sign of each element as −1, 0 or 1. NaN gives NaN."""
    return planUnary("sign", _SIGN, notBool, out, x)(out, x)


@operation
def exp(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns e to the power of each element."""
    return planUnary("exp", _EXP, smallestFloat, out, x)(out, x)


@operation
def log(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the natural logarithm of each element."""
    return planUnary("log", _LOG, smallestFloat, out, x)(out, x)


@operation
def log1p(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns log(1 + x) for each element, accurately even for small x."""
    return planUnary("log1p", _LOG1P, smallestFloat, out, x)(out, x)


@operation
def sqrt(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the square root of each element."""
    return planUnary("sqrt", _SQRT, smallestFloat, out, x)(out, x)


@operation
def tanh(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the hyperbolic tangent of each element."""
    return planUnary("tanh", _TANH, smallestFloat, out, x)(out, x, 0, 0)


@operation
def sigmoid(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns 1 / (1 + e⁻ˣ) for each element."""
    return planUnary("sigmoid", _SIGMOID, smallestFloat, out, x)(out, x, 0, 0)


@operation
def isfinite(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where x is neither infinite nor NaN."""
    return planUnary("isfinite", _IS_FINITE, floatOrSingle, out, x, boolean)(out, x)


def floatOrSingle(dtype: DType) -> DType:
    return dtype if dtype in FLOATS else float32


@operation
def round(x: GPUArray, decimals: int = 0, out: GPUArray | None = None) -> GPUArray:
    """Rounds each element to `decimals` decimal places, with ties to even. A `decimals` of −1 rounds to tens."""
    checkArrays("round", {"x": x})
    decimals = toInteger("round", "decimals", decimals)
    if x.dtype.kind in "iu" and decimals >= 0:
        return planUnary("round", _COPY, anyType, out, x)(out, x)
    plan = planUnary("round", _ROUND, floatOrDouble, out, x, float16 if x.dtype == boolean else x.dtype)
    return plan(out, x, float(f"1e{builtins.abs(decimals)}"), decimals < 0)


@operation
def clip(x: GPUArray, min: Operand | None = None, max: Operand | None = None, out: GPUArray | None = None) -> GPUArray:
    """Limits each element to the range from `min` to `max`. A bound is a number, an array, or None for no bound."""
    if type(x) is not GPUArray:
        checkArrays("clip", {"x": x})
    low = None if min is None else operand("clip", "min", min)
    high = None if max is None else operand("clip", "max", max)
    if x.dtype.kind in "iu":  # a bound that no element can pass need not fit the dtype
        low = None if type(low) is int and low <= RANGES[x.dtype][0] else low
        high = None if type(high) is int and high >= RANGES[x.dtype][-1] else high
    if low is None:
        return planUnary("clip", _COPY, anyType, out, x)(out, x) if high is None else binary(_AT_MOST, x, high, out)
    return binary(_AT_LEAST, x, low, out) if high is None else ternary(_CLIP, x, low, high, out)


@operation
def where(condition: GPUArray, x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns the elements of x where `condition` is true or not zero, and those of y elsewhere."""
    return ternary(_WHERE, condition, operand("where", "x", x), operand("where", "y", y), out)
