"""For passes: work on constant operands that is done once, and shared by every recording that uses them."""

from collections.abc import Callable, Hashable, Sequence

from gpublas._backends.base import Role
from gpublas._core.array import GPUArray, wrap
from gpublas._core.constants import derived
from gpublas._record.ops import Buffer, Operand


def isConstant(argument: Operand | float | None) -> bool:
    """Whether an op's argument is a view of a `hooks.constant`."""
    return type(argument) is Operand and argument.buffer.constant is not None


def derivedOperand(purpose: Hashable, sources: Sequence[Operand], make: Callable[..., GPUArray]) -> Operand:
    """An operand with the first source's name, which holds what `make` gives for the sources' arrays. See `derived`."""
    array = derived(purpose, [wrap(x.layout, x.address, x.buffer.constant) for x in sources], make)
    buffer = Buffer(array._owner.address, None, constant=array._owner)
    return Operand(sources[0].name, buffer, array._ptr - buffer.address, array._layout, Role.READ)
