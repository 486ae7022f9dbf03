"""Numbers that differ between the traces of one function."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

Size = Any
"""An int, or a Varying."""

FIX_THE_SIZE = "Fix that size with axes="


class ExportError(ValueError):
    """A function does something that an ONNX file cannot do, or cannot do for every size."""


def _operator(function: Callable[[Any, Any], Any], swapped: bool = False) -> Callable[[Any, Any], Any]:
    def apply(own: Any, other: Any) -> Any:
        if not isinstance(other, (int, float, Varying)):
            return NotImplemented
        return each(function, other, own) if swapped else each(function, own, other)

    return apply


@dataclass(frozen=True)
class Varying:
    """A value for each trace, not all the same. Arithmetic acts on each, and `==` asks whether all are equal."""

    values: tuple[Any, ...]

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, swapped=True)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _operator(operator.floordiv, swapped=True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, swapped=True)

    def __index__(self) -> NoReturn:
        raise ExportError(f"one of its settings or host arrays changes with a free size. {FIX_THE_SIZE}")

    __bool__ = __float__ = __iter__ = __index__


def valuesOf(value: Any, count: int) -> tuple[Any, ...]:
    return value.values if isinstance(value, Varying) else (value,) * count


def joined(values: list[Any]) -> Any:
    """The value that all traces have, or else a Varying."""
    isConstant = all(value == values[0] for value in values) or all(value != value for value in values)
    return values[0] if isConstant else Varying(tuple(values))


def each(function: Callable[..., Any], *operands: Any) -> Any:
    count = max((len(x.values) for x in operands if isinstance(x, Varying)), default=1)
    return joined([function(*row) for row in zip(*(valuesOf(x, count) for x in operands), strict=True)])


def always(condition: Callable[..., bool], *operands: Any) -> bool:
    return each(condition, *operands) is True


def first(value: Any) -> Any:
    """The value in the first trace."""
    return valuesOf(value, 1)[0]
