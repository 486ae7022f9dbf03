"""The operators and reduction methods of `GPUArray`, which hand over to the functions of the same meaning."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpublas._core import habits
from gpublas._core.tracing import Function, operation

if TYPE_CHECKING:
    from gpublas._core.array import GPUArray

arrayOperations: dict[str, Callable[..., GPUArray]] = {}
"""What GPUArray's methods and operators call, by name. The operations enter themselves, since they make arrays and so
have to come after the class."""


def arrayOperation(function: Function) -> Function:
    """As `operation`, and enters the function in `arrayOperations`."""
    arrayOperations[function.__name__] = marked = operation(function)
    return marked


def _operator(name: str, reflected: bool = False, inPlace: bool = False) -> Callable[[Any, Any], GPUArray]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        function = arrayOperations[name]
        return function(other, self) if reflected else function(self, other, self if inPlace else None)

    return method


def _forms(
    name: str,
) -> tuple[Callable[[Any, Any], GPUArray], Callable[[Any, Any], GPUArray], Callable[[Any, Any], GPUArray]]:
    return _operator(name), _operator(name, reflected=True), _operator(name, inPlace=True)


class Operators:
    """`==` is elementwise, but arrays hash by identity, so they can be keys and members of sets."""

    __slots__ = ()
    __hash__ = object.__hash__

    __add__, __radd__, __iadd__ = _forms("add")
    __sub__, __rsub__, __isub__ = _forms("subtract")
    __mul__, __rmul__, __imul__ = _forms("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _forms("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _forms("floor_divide")
    __mod__, __rmod__, __imod__ = _forms("remainder")
    __lshift__, __rlshift__, __ilshift__ = _forms("left_shift")
    __rshift__, __rrshift__, __irshift__ = _forms("right_shift")
    __pow__, __rpow__, __ipow__ = _forms("power")
    __and__, __rand__, __iand__ = _forms("bitwise_and")
    __or__, __ror__, __ior__ = _forms("bitwise_or")
    __xor__, __rxor__, __ixor__ = _forms("bitwise_xor")

    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]

    def __matmul__(self: Any, other: GPUArray) -> GPUArray:
        return arrayOperations["matmul"](self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def __rmatmul__(self: Any, other: GPUArray) -> GPUArray:
        return arrayOperations["matmul"](other, self)

    def __imatmul__(self: Any, other: GPUArray) -> GPUArray:
        return arrayOperations["matmul"](self, other, self)

    def __neg__(self: Any) -> GPUArray:
        return arrayOperations["negative"](self)

    def __pos__(self: Any) -> GPUArray:
        return arrayOperations["cast"](self, self.dtype)

    def __abs__(self: Any) -> GPUArray:
        return arrayOperations["abs"](self)

    def __invert__(self: Any) -> GPUArray:
        return arrayOperations["invert"](self)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in habits.METHODS]

    def __contains__(self: Any, value: Any) -> bool:
        """Whether any element equals `value`. Waits for the device."""
        return bool(arrayOperations["equal"](self, value).any())

    def sum(
        self: Any,
        axis: Any = None,
        *,
        keepdims: bool = False,
        dtype: Any = None,
        out: GPUArray | None = None,
        **others: Any,
    ) -> GPUArray:
        """`gpublas.sum` of this array."""
        return arrayOperations["sum"](self, axis, keepdims=keepdims, dtype=dtype, out=out, **others)

    def mean(
        self: Any,
        axis: Any = None,
        *,
        keepdims: bool = False,
        dtype: Any = None,
        out: GPUArray | None = None,
        **others: Any,
    ) -> GPUArray:
        """`gpublas.mean` of this array."""
        return arrayOperations["mean"](self, axis, keepdims=keepdims, dtype=dtype, out=out, **others)

    def max(
        self: Any, axis: Any = None, *, keepdims: bool = False, out: GPUArray | None = None, **others: Any
    ) -> GPUArray:
        """`gpublas.max` of this array."""
        return arrayOperations["max"](self, axis, keepdims=keepdims, out=out, **others)

    def min(
        self: Any, axis: Any = None, *, keepdims: bool = False, out: GPUArray | None = None, **others: Any
    ) -> GPUArray:
        """`gpublas.min` of this array."""
        return arrayOperations["min"](self, axis, keepdims=keepdims, out=out, **others)

    def argmax(
        self: Any, axis: Any = None, *, keepdims: bool = False, out: GPUArray | None = None, **others: Any
    ) -> GPUArray:
        """`gpublas.argmax` of this array."""
        return arrayOperations["argmax"](self, axis, keepdims=keepdims, out=out, **others)

    def argmin(
        self: Any, axis: Any = None, *, keepdims: bool = False, out: GPUArray | None = None, **others: Any
    ) -> GPUArray:
        """`gpublas.argmin` of this array."""
        return arrayOperations["argmin"](self, axis, keepdims=keepdims, out=out, **others)

    def norm(
        self: Any, axis: Any = None, *, keepdims: bool = False, out: GPUArray | None = None, **others: Any
    ) -> GPUArray:
        """`gpublas.norm` of this array."""
        return arrayOperations["norm"](self, axis, keepdims=keepdims, out=out, **others)

    def prod(
        self: Any,
        axis: Any = None,
        *,
        keepdims: bool = False,
        dtype: Any = None,
        out: GPUArray | None = None,
        **others: Any,
    ) -> GPUArray:
        """`gpublas.prod` of this array."""
        return arrayOperations["prod"](self, axis, keepdims=keepdims, dtype=dtype, out=out, **others)

    def var(
        self: Any,
        axis: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        out: GPUArray | None = None,
        **others: Any,
    ) -> GPUArray:
        """`gpublas.var` of this array."""
        return arrayOperations["var"](self, axis, ddof=ddof, keepdims=keepdims, out=out, **others)

    def std(
        self: Any,
        axis: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        out: GPUArray | None = None,
        **others: Any,
    ) -> GPUArray:
        """`gpublas.std` of this array."""
        return arrayOperations["std"](self, axis, ddof=ddof, keepdims=keepdims, out=out, **others)

    def any(
        self: Any, axis: Any = None, *, keepdims: bool = False, out: GPUArray | None = None, **others: Any
    ) -> GPUArray:
        """`gpublas.any` of this array."""
        return arrayOperations["any"](self, axis, keepdims=keepdims, out=out, **others)

    def all(
        self: Any, axis: Any = None, *, keepdims: bool = False, out: GPUArray | None = None, **others: Any
    ) -> GPUArray:
        """`gpublas.all` of this array."""
        return arrayOperations["all"](self, axis, keepdims=keepdims, out=out, **others)

    def cumsum(
        self: Any, axis: int | None = None, dtype: Any = None, out: GPUArray | None = None, **others: Any
    ) -> GPUArray:
        """`gpublas.cumsum` of this array."""
        return arrayOperations["cumsum"](self, axis, dtype, out, **others)


for _name in habits.METHODS:
    setattr(Operators, _name, habits.MissingMethod(_name))

# Host arrays, lists and complex numbers are passed on to be refused. Left to Python, `==` would quietly be False.
_OPERANDS = (Operators, float, int, np.generic, np.ndarray, list, complex)
