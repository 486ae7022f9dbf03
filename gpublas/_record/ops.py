"""A recorded step as plain data: a list of ops, which a replay is made from and which a pass may rewrite."""

import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

from gpublas._backends.base import Loop, Role
from gpublas._core.constants import Constant
from gpublas._core.launch import HostStep, Launch
from gpublas._core.layout import Layout
from gpublas._core.tape import Scope


@dataclass(eq=False, slots=True)
class Buffer:
    """One allocation. Temporaries whose lives do not overlap are distinct Buffers, and may have the same address."""

    address: int
    nbytes: int | None  # of a temporary, which the step has allocated; None for memory from outside
    constant: Constant | None = None  # the owner of memory that never changes

    @property
    def isTemporary(self) -> bool:
        return self.nbytes is not None


class Operand(NamedTuple):
    """An array that an op uses, as its caller passed it. The kernel's own view of its elements is in the descriptor."""

    name: str
    buffer: Buffer
    offset: int  # in bytes, from the buffer's address to the first element
    layout: Layout
    role: Role

    @property
    def address(self) -> int:
        return self.buffer.address + self.offset


class Op(NamedTuple):
    """One launch. `launch.descriptor` says what it computes, and is None for a `HostStep`.

    It reads and writes nothing but its operands. Those in `tabled`, and all of a `HostStep`'s, are found by addresses
    that are stored elsewhere, so their Buffers cannot move, and to a pass are never temporaries.
    """

    launch: Launch
    arguments: tuple[Operand | float | None, ...]  # one for each of `launch.parameters`; None is a missing array
    tabled: tuple[Operand, ...]  # the arrays behind an `AddressTable`
    scopes: tuple[Scope, ...]

    @property
    def operands(self) -> list[Operand]:
        return [*(argument for argument in self.arguments if isinstance(argument, Operand)), *self.tabled]

    @property
    def scalars(self) -> dict[str, float]:
        return self.launch.scalars(self.head())

    @property
    def named(self) -> dict[str, Operand | float | None]:
        """The arguments, by their parameters' names."""
        return {field.name: argument for field, argument in zip(self.launch.parameters, self.arguments, strict=True)}

    def given(self, **changed: Operand | float | None) -> "Op":
        """The same launch with some other arguments."""
        return self._replace(arguments=tuple((self.named | changed).values()))

    def runs(self, *kernels: tuple[str, str]) -> bool:
        """Whether it launches one of these kernels of ours, each given as (source, functor)."""
        loop = self.launch.descriptor
        return type(loop) is Loop and not loop.kernel.text and (loop.kernel.source, loop.kernel.functor) in kernels

    def head(self) -> bytes:
        """The packed arguments that the launch's command takes, with the Buffers' present addresses."""
        words = [x.address if type(x) is Operand else 0 if x is None else x for x in self.arguments]
        return struct.pack(self.launch.fields.replace("x", "8x"), *words)


class Step(NamedTuple):
    """What a pass takes and gives.

    Until the passes have run, the address of a temporary means nothing. It shares memory with no other Buffer, and
    will be aligned as a new array is. Buffers from outside may overlap each other, which their addresses tell.
    The copies of the arguments count as from outside, but move later, so no address may be stored but in an Operand.
    """

    ops: list[Op]
    results: frozenset[Buffer]  # what is read after the last op

    def isObservable(self, buffer: Buffer) -> bool:
        """Whether it must end with the values that an eager call would leave in it."""
        return not buffer.isTemporary or buffer in self.results


def compiled(ops: Iterable[Op]) -> Iterator[Callable[[], None]]:
    """A graph for each run of ops on one device, and between them the steps that the host takes."""
    for device, run in groupby(ops, lambda op: None if type(op.launch) is HostStep else op.launch.device):
        commands = [(op.launch.command, op.head()) for op in run]
        if device is None:
            yield from (partial(command, head) for command, head in commands)
        else:
            yield device.backend.capture(commands)
