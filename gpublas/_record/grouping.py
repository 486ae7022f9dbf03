"""For passes that make several ops one: which ops may change places, and how their heads are joined."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from gpublas._backends.base import Command, Descriptor, Field, Role
from gpublas._core.launch import Launch
from gpublas._record.ops import Op, Operand

_REACH = 16  # groups that an op may pass. Further moves would keep temporaries alive for long.


def overlap(a: Operand, b: Operand) -> bool:
    """Whether they may share a byte. Memory from outside can have several owners, so there the addresses decide."""
    if a.buffer is not b.buffer and (a.buffer.isTemporary or b.buffer.isTemporary):
        return False
    return a.address + a.layout.low < b.address + b.layout.high and b.address + b.layout.low < a.address + a.layout.high


def conflict(a: Operand, b: Operand) -> bool:
    """Whether it matters which of the two is used first."""
    return (a.role is not Role.READ or b.role is not Role.READ) and overlap(a, b)


def commute(ops: Iterable[Op], others: Iterable[Op]) -> bool:
    """Whether `ops` and `others` may change places. Nothing may move past a step that the host takes."""
    operands = [operand for op in ops for operand in op.operands]
    return all(
        other.launch.descriptor is not None and not any(conflict(a, b) for a in other.operands for b in operands)
        for other in others
    )


def grouped(
    ops: Sequence[Op], joins: Callable[[Op], bool], belong: Callable[[list[Op], list[Op]], bool]
) -> list[list[Op]]:
    """The ops in groups, in an order that gives the same results.

    A group whose first op `joins` goes to the end of an earlier one, if the two `belong` together and either can pass
    the groups between them.
    """
    groups: list[list[Op]] = []

    def merge(place: int) -> int | None:
        """Merges the group at `place` with an earlier one, and returns their new place, or None if none fits."""
        later = groups[place]
        for k in reversed(range(max(0, place - _REACH), place) if joins(later[0]) else ()):
            if belong(groups[k], later):
                between = list(chain.from_iterable(groups[k + 1 : place]))
                if commute(later, between):
                    groups[k] += groups.pop(place)
                    return k
                if commute(groups[k], between):
                    later[:0] = groups.pop(k)
                    return place - 1
        return None

    for op in ops:
        groups.append([op])
        place: int | None = len(groups) - 1
        while place is not None:
            place = merge(place)
    return groups


def joined(ops: Sequence[Op], descriptor: Descriptor, command: Command) -> Op:
    """One op, whose head is those of `ops` end to end. A parameter's name begins with the number of its op."""
    parameters: list[Field] = []
    arguments: list[Operand | float | None] = []
    for number, op in enumerate(ops):
        for field, argument in zip(op.launch.parameters, op.arguments, strict=True):
            role = argument.role if type(argument) is Operand else field.role
            parameters.append(Field(f"{number}.{field.name}", field.letter, role))
            arguments.append(argument)
        if op.launch.fields.endswith("x"):
            parameters.append(Field(f"{number}.padding", "q"))
            arguments.append(0)
    first, name = ops[0].launch, "+".join(op.launch.name for op in ops)
    launch = Launch(first.call, name, first.device, descriptor, parameters, command)
    return Op(launch, tuple(arguments), tuple(x for op in ops for x in op.tabled), ops[0].scopes)
