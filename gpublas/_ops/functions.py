"""The rarer elementwise functions, with the rules of elementwise.py."""

from typing import Any

from gpublas._core.array import GPUArray, allocate
from gpublas._core.dtypes import FLOATS, DType, boolean, int8
from gpublas._core.launch import Plan, checkArrays, planner
from gpublas._core.layout import Layout
from gpublas._core.operators import arrayOperation
from gpublas._core.tracing import operation
from gpublas._ops.arithmetic import Pair, anyType, binary, notBool, operand, pairType, planMap, planUnary, smallestFloat
from gpublas._ops.copying import fill
from gpublas._ops.elementwise import (
    Operand,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    divide,
    floatOrSingle,
)
from gpublas._ops.kernels import Map
from gpublas._ops.shaping import shapeOf


def _boolAsByte(dtype: DType) -> DType:
    return int8 if dtype == boolean else dtype


def _integer(dtype: DType) -> DType | None:
    return None if dtype in FLOATS else _boolAsByte(dtype)


_SQUARE = Pair("square", "PairMultiply", _boolAsByte)
_FLOOR_DIVIDE = Pair("floor_divide", "PairDivMod", _boolAsByte, source="pairs")
_REMAINDER = Pair("remainder", "PairDivMod", _boolAsByte, 1, source="pairs")
_LEFT_SHIFT = Pair("left_shift", "PairShift", _integer, source="pairs")
_RIGHT_SHIFT = Pair("right_shift", "PairShift", _integer, 1, source="pairs")
_COPY_SIGN = Pair("copysign", "PairCopySign", smallestFloat, source="pairs")
_LOG_ADD_EXP = Pair("logaddexp", "PairLogAddExp", smallestFloat, source="pairs")
_ARC_TAN = Pair("arctan2", "PairArcTan", smallestFloat, source="trigonometry")
_HYPOT = Pair("hypot", "PairHypot", smallestFloat, source="trigonometry")
_NEXT_AFTER = Map("pairs", "NextAfter")
_COPY = Map("copy", "Copy")

_FILES = {
    "trigonometry": "Sin Cos Tan ArcSin ArcCos ArcTan",
    "functions": "Sinh Cosh ArcSinh ArcCosh ArcTanh Erf Expm1 Log2 Log10 Floor Ceil Trunc IsNan IsInf SignBit",
}
_KERNELS = {
    functor.lower(): Map(source, functor) for source, functors in _FILES.items() for functor in functors.split()
}


def _real(call: str, x: GPUArray, out: GPUArray | None) -> GPUArray:
    return planUnary(call, _KERNELS[call], smallestFloat, out, x)(out, x)


def _whole(call: str, x: GPUArray, out: GPUArray | None) -> GPUArray:
    return planUnary(call, _KERNELS[call] if getattr(x, "dtype", None) in FLOATS else _COPY, anyType, out, x)(out, x)


def _test(call: str, x: GPUArray, out: GPUArray | None) -> GPUArray:
    return planUnary(call, _KERNELS[call], floatOrSingle, out, x, boolean)(out, x)


def _truth(call: str, x: Operand) -> Any:
    x = operand(call, "an operand", x)
    return bool(x) if type(x) is not GPUArray else x if x.dtype == boolean else x.astype(boolean)


@operation
def sin(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the sine of each element, an angle in radians."""
    return _real("sin", x, out)


@operation
def cos(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the cosine of each element, an angle in radians."""
    return _real("cos", x, out)


@operation
def tan(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the tangent of each element, an angle in radians."""
    return _real("tan", x, out)


@operation
def arcsin(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the inverse sine of each element, from −π/2 to π/2."""
    return _real("arcsin", x, out)


@operation
def arccos(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the inverse cosine of each element, from 0 to π."""
    return _real("arccos", x, out)


@operation
def arctan(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the inverse tangent of each element, from −π/2 to π/2."""
    return _real("arctan", x, out)


@operation
def sinh(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the hyperbolic sine of each element."""
    return _real("sinh", x, out)


@operation
def cosh(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the hyperbolic cosine of each element."""
    return _real("cosh", x, out)


@operation
def arcsinh(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the inverse hyperbolic sine of each element."""
    return _real("arcsinh", x, out)


@operation
def arccosh(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the inverse hyperbolic cosine of each element, for x ≥ 1."""
    return _real("arccosh", x, out)


@operation
def arctanh(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the inverse hyperbolic tangent of each element."""
    return _real("arctanh", x, out)


@operation
def erf(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the error function of each element."""
    return _real("erf", x, out)


@operation
def expm1(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns eˣ − 1 for each element, accurately even for small x."""
    return _real("expm1", x, out)


@operation
def log2(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the logarithm to base 2 of each element."""
    return _real("log2", x, out)


@operation
def log10(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the logarithm to base 10 of each element."""
    return _real("log10", x, out)


@operation
def floor(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Rounds each element down to a whole number. The dtype stays the same."""
    return _whole("floor", x, out)


@operation
def ceil(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Rounds each element up to a whole number. The dtype stays the same."""
    return _whole("ceil", x, out)


@operation
def trunc(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Rounds each element towards zero, to a whole number. The dtype stays the same."""
    return _whole("trunc", x, out)


@operation
def isnan(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where x is NaN."""
    return _test("isnan", x, out)


@operation
def isinf(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where x is infinite."""
    return _test("isinf", x, out)


@operation
def signbit(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where the sign of x is negative, as that of −0 is."""
    return _test("signbit", x, out)


@operation
def positive(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns +x, which is a copy of x."""
    return planUnary("positive", _COPY, notBool, out, x)(out, x)


@operation
def square(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns the square of each element."""
    shapeOf("square", x)
    return binary(_SQUARE, x, x, out)


@operation
def reciprocal(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns 1 / x for each element. Integers give float64."""
    shapeOf("reciprocal", x)
    return divide(1, x, out)


@arrayOperation
def floor_divide(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns x // y, the quotient rounded down, element by element. An integer divided by 0 gives 0."""
    return binary(_FLOOR_DIVIDE, x, y, out)


@arrayOperation
def remainder(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns x % y, element by element. As in Python, the result has the sign of y."""
    return binary(_REMAINDER, x, y, out)


@arrayOperation
def left_shift(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns x << y: the bits of each integer, shifted left by y places."""
    return binary(_LEFT_SHIFT, x, y, out)


@arrayOperation
def right_shift(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns x >> y: the bits of each integer, shifted right by y places."""
    return binary(_RIGHT_SHIFT, x, y, out)


@operation
def copysign(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns the magnitude of x with the sign of y, element by element."""
    return binary(_COPY_SIGN, x, y, out)


@operation
def logaddexp(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns log(eˣ + eʸ), element by element, without overflow."""
    return binary(_LOG_ADD_EXP, x, y, out)


@operation
def arctan2(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns the inverse tangent of x/y, from −π to π. The signs of x and y choose the quadrant."""
    return binary(_ARC_TAN, x, y, out)


@operation
def hypot(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns √(x² + y²), element by element, without overflow."""
    return binary(_HYPOT, x, y, out)


@operation
def nextafter(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns the next float after each element of x, in the direction of y."""
    call = "nextafter"
    pair = operand(call, "x", x), operand(call, "y", y)
    like = pair[type(pair[0]) is not GPUArray]
    checkArrays(call, {"y": like})
    dtype = pairType(call, smallestFloat, *(v.dtype if type(v) is GPUArray else type(v) for v in pair))
    a, b = (v if type(v) is GPUArray else fill(allocate(like._layout.fresh((), dtype)), v) for v in pair)
    return _planNextAfter(call, dtype, out, a, b)(out, a, b)


@planner
def _planNextAfter(call: str, dtype: DType, out: Layout | None, x: Layout, y: Layout) -> Plan:
    return planMap(call, _NEXT_AFTER, dtype, dtype, out, x, y)


@operation
def logical_and(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where x and y are both non-zero."""
    return bitwise_and(_truth("logical_and", x), _truth("logical_and", y), out)


@operation
def logical_or(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where x or y is non-zero."""
    return bitwise_or(_truth("logical_or", x), _truth("logical_or", y), out)


@operation
def logical_xor(x: Operand, y: Operand, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where exactly one of x and y is non-zero."""
    return bitwise_xor(_truth("logical_xor", x), _truth("logical_xor", y), out)


@operation
def logical_not(x: GPUArray, out: GPUArray | None = None) -> GPUArray:
    """Returns a bool array that is true where x is zero."""
    shapeOf("logical_not", x)
    return bitwise_xor(_truth("logical_not", x), True, out)
