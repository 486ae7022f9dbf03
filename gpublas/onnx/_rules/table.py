"""The table of rules. An operation that has none is refused, unless it only calls others.

    define(nn.rbmProbs, lambda x, W, bias: ...)

The names of a rule's parameters say what it is passed:

    x         any argument of the operation, or its default. An array is a Value, and a number may be a Varying
    result    the shape and the dtype of the first array that the operation returns or writes
    g         the Graph

It returns a Value of the right shape for each array that the operation returns, or else writes. They are cast to the
arrays' dtypes.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from gpublas._core.dtypes import FLOATS, DType, int32, int64
from gpublas._ops.promotion import promoted
from gpublas.onnx._graph import Value
from gpublas.onnx._sizes import first

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[Any, Callable[..., Any]] = {}


def define(operation: Any, function: Callable[..., Any]) -> None:
    RULES[operation] = function


def rule(*operations: Any) -> Callable[[Rule], Rule]:
    """`define`, as a decorator."""

    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operations, function))
        return function

    return enter


def working(dtype: DType) -> DType:
    """The dtype to compute in. It is int32 for bools and narrow integers, for which runtimes have few kernels."""
    return dtype if dtype in FLOATS or dtype == int64 else int32


def commonType(*operands: Any) -> DType:
    """The dtype to which these Values and numbers are promoted."""
    return promoted(*(x.dtype if isinstance(x, Value) else type(first(x)) for x in operands))


def plus(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias


def scaled(x: Value, factor: Any) -> Value:
    return x if factor == 1 else x * factor


def blended(new: Value, out: Value | None, alpha: Any, beta: Any) -> Value:
    """alpha·new + beta·out, as in BLAS."""
    return scaled(new, alpha) if out is None or beta == 0 else scaled(new, alpha) + scaled(out, beta)


def alongMaps(vector: Value, ndim: int) -> Value:
    """Reshapes a vector (C) so that it broadcasts over (B, C, …)."""
    return vector.unsqueeze(*range(1, ndim - 1))
