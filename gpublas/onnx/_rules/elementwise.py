"""Elementwise operations."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from gpublas import Blas, MatVec, nn
from gpublas._core.dtypes import FLOATS, boolean
from gpublas._ops import elementwise as ops
from gpublas._ops import functions
from gpublas.onnx._graph import Graph, Value
from gpublas.onnx._rules.table import alongMaps, commonType, define, rule, scaled, working

Formula = Callable[..., Value]


def _node(kind: str) -> Formula:
    return lambda x, *others: x.apply(kind, *others)


def _not(formula: Formula) -> Formula:
    return lambda *operands: formula(*operands).apply("Not")


def _computed(g: Graph, result: Any, formula: Formula, isReal: bool, *operands: Any) -> Value:
    dtype = commonType(*operands)
    inner = result.dtype if isReal and dtype not in FLOATS else working(dtype)
    return _fitted(formula(*(g.value(x, inner) for x in operands)), result, operands)


def _fitted(value: Value, result: Any, operands: Any) -> Value:
    """Broadcasts the value to the result's shape, since an `out` may be larger than the operands."""
    shapes = [x.shape for x in operands if isinstance(x, Value)]
    for back, size in enumerate(reversed(result.shape), 1):
        if not any(len(shape) >= back and shape[-back] == size for shape in shapes):
            return value.expand(result.shape)
    return value


def _unary(formulas: dict[Any, Formula], isReal: bool = False) -> None:
    def ruleFor(formula: Formula) -> Formula:
        return lambda g, result, x: _computed(g, result, formula, isReal, x)

    for operation, formula in formulas.items():
        define(operation, ruleFor(formula))


def _binary(formulas: dict[Any, Formula], isReal: bool = False) -> None:
    def ruleFor(formula: Formula) -> Formula:
        return lambda g, result, x, y: _computed(g, result, formula, isReal, x, y)

    for operation, formula in formulas.items():
        define(operation, ruleFor(formula))


def _log1p(x: Value) -> Value:
    """The factor makes up for the rounding of 1 + x."""
    rounded = 1 + x
    isExact = (rounded - 1).apply("Equal", x)
    corrected = x.graph.where(rounded.apply("Equal", 1), x, rounded.apply("Log") * (x / (rounded - 1)))
    return x.graph.where(isExact, rounded.apply("Log"), corrected)


def _logAddExp(x: Value, y: Value) -> Value:
    gap = x.graph.where(x.apply("Equal", y), 0, (x - y).apply("Abs"))  # equal infinities have none
    return x.apply("Max", y) + _log1p(gap.apply("Neg").apply("Exp"))


def _remainder(x: Value, y: Value) -> Value:
    if x.dtype not in FLOATS:
        return x.apply("Mod", y)
    rest = x.apply("Mod", y, fmod=1)  # with the sign of x
    return x.graph.where(rest.apply("Sign") * y.apply("Sign") < 0, rest + y, rest)


def _floorDivide(x: Value, y: Value) -> Value:
    return _ofFloats("Round")((x - _remainder(x, y)) / y)


def _ofFloats(kind: str) -> Formula:
    """A rounding, which leaves integers as they are."""
    return lambda x: x.apply(kind) if x.dtype in FLOATS else x


def _test(kind: str) -> Formula:
    return lambda x: x.apply(kind) if x.dtype in FLOATS else x < x


def _logical(kind: str) -> Formula:
    return lambda *operands: operands[0].graph.op(kind, *(x.astype(boolean) for x in operands))


_NAMED_ALIKE = "exp log sqrt tanh sigmoid sin cos tan sinh cosh erf"
_unary(
    {getattr(ops, name, None) or getattr(functions, name): _node(name.title()) for name in _NAMED_ALIKE.split()}, True
)
_INVERSES = "sin cos tan sinh cosh tanh"
_unary({getattr(functions, f"arc{name}"): _node(f"A{name}") for name in _INVERSES.split()}, True)
_unary(
    {
        ops.log1p: _log1p,
        functions.expm1: lambda x: (x / 2).apply("Tanh") * (x.apply("Exp") + 1),
        functions.log2: lambda x: x.apply("Log") / math.log(2),
        functions.log10: lambda x: x.apply("Log") / math.log(10),
    },
    isReal=True,
)
_unary(
    {
        ops.negative: _node("Neg"),
        ops.abs: _node("Abs"),
        ops.sign: _node("Sign"),
        ops.isfinite: _not(lambda x: _test("IsNaN")(x) | _test("IsInf")(x)),
        functions.isnan: _test("IsNaN"),
        functions.isinf: _test("IsInf"),
        functions.positive: lambda x: x,
        functions.square: lambda x: x * x,
        functions.floor: _ofFloats("Floor"),
        functions.ceil: _ofFloats("Ceil"),
        functions.trunc: lambda x: x.apply("Sign") * _ofFloats("Floor")(x.apply("Abs")),
        functions.logical_not: _logical("Not"),
    }
)
_binary({ops.divide: operator.truediv, functions.logaddexp: _logAddExp}, isReal=True)
_binary(
    {
        ops.add: operator.add,
        ops.subtract: operator.sub,
        ops.multiply: operator.mul,
        ops.power: operator.pow,
        ops.maximum: _node("Max"),
        ops.minimum: _node("Min"),
        ops.less: operator.lt,
        ops.less_equal: operator.le,
        ops.greater: operator.gt,
        ops.greater_equal: operator.ge,
        ops.equal: _node("Equal"),
        ops.not_equal: _not(_node("Equal")),
        ops.bitwise_and: _node("BitwiseAnd"),
        ops.bitwise_or: _node("BitwiseOr"),
        ops.bitwise_xor: _node("BitwiseXor"),
        functions.remainder: _remainder,
        functions.floor_divide: _floorDivide,
        functions.logical_and: _logical("And"),
        functions.logical_or: _logical("Or"),
        functions.logical_xor: _logical("Xor"),
    }
)


@rule(ops.invert)
def _invert(g: Graph, result: Any, x: Value) -> Value:
    return _computed(g, result, _logical("Not") if x.dtype == boolean else _node("BitwiseNot"), False, x)


@rule(ops.round)
def _round(g: Graph, result: Any, x: Value, decimals: int) -> Value:
    if not decimals or (x.dtype not in FLOATS and decimals > 0):
        return _computed(g, result, _ofFloats("Round"), False, x)
    unit, real = 10.0 ** abs(decimals), x.astype(commonType(x, 1.0))
    rounded = (real * unit).apply("Round") / unit if decimals > 0 else (real / unit).apply("Round") * unit
    return _fitted(rounded, result, [x])


@rule(ops.clip)
def _clip(g: Graph, result: Any, x: Value, min: Any, max: Any) -> Value:
    bounds = {kind: bound for kind, bound in (("Max", min), ("Min", max)) if bound is not None}

    def clipped(x: Value, *values: Value) -> Value:
        return reduce(lambda y, bound: y.apply(*bound), zip(bounds, values, strict=True), x)

    return _computed(g, result, clipped, False, x, *bounds.values())


@rule(ops.where)
def _where(g: Graph, result: Any, condition: Value, x: Any, y: Any) -> Value:
    dtype = working(result.dtype)
    return _fitted(g.where(condition.astype(boolean), g.value(x, dtype), g.value(y, dtype)), result, [condition, x, y])


def _axpby(g: Graph, result: Any, x: Value, y: Value, alpha: Any, beta: Any) -> Value:
    terms = [scaled(term, factor) for term, factor in ((x, alpha), (y, beta)) if factor != 0]
    return reduce(operator.add, terms) if terms else g.value(0, x.dtype).expand(result.shape)


def _along(vec: Value, mat: Value, axis: int) -> Value:
    return vec.unsqueeze(*range(1, mat.ndim - axis % mat.ndim))


define(Blas.addVectorToVector, _axpby)
define(Blas.toVectorAddVector, lambda g, result, y, x, alpha: _axpby(g, result, x, y, alpha, 1))
define(MatVec.addVecToMat, lambda vec, mat, axis: mat + _along(vec, mat, axis))
define(MatVec.mulVecOnMat, lambda vec, mat, axis: mat * _along(vec, mat, axis))
define(nn.sumOf, lambda arrays: reduce(operator.add, arrays))
define(nn.productOf, lambda arrays: reduce(operator.mul, arrays))


@rule(nn.activation)
def _activation(x: Value, kind: str, slope: float, alpha: float, low: float, high: float) -> Value:
    match kind:
        case "leakyRelu":
            return x.apply("LeakyRelu", alpha=float(slope))
        case "elu":
            return x.apply("Elu", alpha=float(alpha))
        case "clip":
            return x.apply("Clip", low, high)
        case "silu":
            return x * x.apply("Sigmoid")
        case "gelu":
            return x * ((x / math.sqrt(2)).apply("Erf") + 1) * 0.5
        case "geluTanh":
            return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply("Tanh") + 1) * 0.5
    return x.apply({"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "softPlus": "Softplus"}[kind])


@rule(nn.prelu)
def _prelu(x: Value, slope: Value) -> Value:
    return x.apply("PRelu", slope.reshape() if slope.shape == (1,) else alongMaps(slope, x.ndim))
