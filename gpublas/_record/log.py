"""What one call of a recorded function did."""

import struct
import weakref
from collections import defaultdict
from collections.abc import Callable, Container, Sequence

from gpublas._backends.base import Role
from gpublas._core import tape
from gpublas._core._dispatch import nextSerial
from gpublas._core.array import GPUArray
from gpublas._core.constants import Constant
from gpublas._core.device import Device
from gpublas._core.expiry import expire
from gpublas._core.launch import HostStep, Launch
from gpublas._core.layout import Layout
from gpublas._core.pool import Block
from gpublas._errors import RecordError
from gpublas._interrupts import uninterrupted
from gpublas._record.attributes import Held, arraysHeldBy, heldBy
from gpublas._record.ops import Buffer, Op, Operand


class _Loan:
    """The owner of an array that a logged call allocated. When the array dies, the log keeps the block for reuse."""

    __slots__ = ("address", "block", "buffer", "log", "serial", "spare")

    @uninterrupted
    def __init__(self, block: Block, log: "Log", layout: Layout) -> None:
        self.address = block.address
        self.block = block
        self.buffer = Buffer(block.address, layout.nbytes)
        self.log = weakref.ref(log)  # arrays that outlive the log must not keep its other blocks from the pool
        self.serial = nextSerial()
        self.spare = layout.device, layout.blockBytes
        log.lent.add(self.buffer)

    def noteView(self, view: GPUArray) -> None:
        if (log := self.log()) and log.views is not None:
            log.views.append(weakref.ref(view))

    @uninterrupted
    def __del__(self) -> None:
        if (log := self.log()) and not log.usesHost:  # else another library may still be using the block
            log.lent.discard(self.buffer)
            log.spare[self.spare].append(self.block)


class Log(tape.Scoped):
    """Lets the work run, notes it, and keeps alive all the memory that it touches."""

    records = True

    def __init__(self, name: str, expires: bool = False, strict: bool = True) -> None:
        """Only a log that `expires` notes the views of its memory. A `strict` one refuses any use of the host."""
        self.outer = tape.current()
        self.name, self.strict = name, strict
        self.usesHost = False
        self.ops: list[Op] = []
        self.spare: dict[tuple[Device, int], list[Block]] = defaultdict(list)  # by their size class
        self.lent: set[Buffer] = set()  # the temporaries that still have an array
        self.views: list[weakref.ref[GPUArray]] | None = [] if expires else None
        self.preserved: list[GPUArray] = []
        self.outside: dict[int, Buffer] = {}  # the memory that it did not allocate, by its owner's id
        self.written: set[int] = set()  # the ids of those owners that were written
        self.touched: dict[tuple[int, int, Layout], GPUArray] = {}  # the distinct views of that memory
        self.assumed: dict[tuple[int, str], tuple[object, str, object]] = {}
        self.kept: dict[int, tuple[object, set[str]]] = {}
        self.effects: list[Callable[[], object]] = []
        self.held: dict[int, tuple[object, list[Held]]] = {}  # each object's arrays, when the call first met it
        self.stored: list[Held] = []  # the call's arrays that it left in its arguments' containers and slots
        self.unset: list[tuple[object, str]] = []  # the public attributes that were None then

    def launch(self, launch: Launch, head: bytes, arrays: Sequence[GPUArray | None]) -> None:
        super().launch(launch, head, arrays)
        words = zip(launch.parameters, struct.unpack_from(launch.fields, head), strict=True)
        arguments: list[Operand | float | None] = [word if field.role is None else None for field, word in words]
        vacant = [(field.name, place) for place, field in enumerate(launch.parameters) if field.role is not None]
        vacant = [pair for pair, array in zip(vacant, arrays, strict=False) if array is not None]
        tabled = []
        for name, array, role in launch.operands(head, arrays):
            buffer = self.use(array, role)
            operand = Operand(name, buffer, array._ptr - buffer.address, array._layout, role)
            if vacant and vacant[0][0] == name:
                arguments[vacant.pop(0)[1]] = operand
            else:
                tabled.append(operand)
                self.preserve([array])
        if type(launch) is HostStep:
            self.preserve(arrays)
        self.ops.append(Op(launch, tuple(arguments), tuple(tabled), self.scopes))

    def allocated(self, array: GPUArray) -> bool:
        return type(array._owner) is _Loan and array._owner.log() is self

    def use(self, array: GPUArray, role: Role) -> Buffer:
        """Notes that the call uses an array, and gives its memory."""
        owner = array._owner
        if self.allocated(array):
            return owner.buffer  # type: ignore[no-any-return]
        if owner is None:  # an empty array
            return Buffer(array._ptr, None)
        key = id(owner)
        self.touched[key, array._ptr, array._layout] = array
        if role is not Role.READ:
            self.written.add(key)
        if key not in self.outside:
            constant = owner if type(owner) is Constant else None
            self.outside[key] = Buffer(getattr(owner, "address", array._ptr), None, constant)
        return self.outside[key]

    def take(self, layout: Layout) -> _Loan:
        spare = self.spare[layout.device, layout.blockBytes]
        fits = spare and spare[-1].size >= layout.nbytes  # at its limit, the pool gives less than a size class
        return _Loan(spare.pop() if fits else super().take(layout), self, layout)

    @property
    def nbytes(self) -> int:
        """The size of all the memory that the log has allocated and still holds."""
        spare = sum(key[1] * len(blocks) for key, blocks in list(self.spare.items()))
        return spare + sum(buffer.nbytes or 0 for buffer in list(self.lent))

    def preserve(self, arrays: Sequence[object]) -> None:
        if self.views is not None:
            self.preserved += arraysHeldBy(arrays)

    def expire(self, staying: Container[int]) -> set[Buffer]:
        """Gives its memory back, but for that of the owners with these ids. Returns the temporaries still in use."""
        views, self.views = self.views, None
        for reference in views or ():
            if (view := reference()) is not None and id(view._owner) not in staying:
                expire(view)
        self.spare.clear()
        return self.lent

    def hostAccess(self, what: str) -> None:
        if self.strict:
            raise RecordError(
                f"record: {self.name} made {what}, which a replay could not repeat. Pass arrays in and return them, "
                "call costs with queryError=False, and read results after the step"
            )
        self.usesHost = True
        super().hostAccess(what)

    def assume(self, owner: object, attributes: Sequence[str]) -> None:
        if (identity := id(owner)) not in self.held:
            self.meet(owner)
        for attribute in attributes:
            if (key := (identity, attribute)) not in self.assumed and not self.binds(owner, attribute):
                self.assumed[key] = owner, attribute, None  # reading it may lead back here
                self.assumed[key] = owner, attribute, getattr(owner, attribute, None)

    def keep(self, owner: object, attributes: Sequence[str]) -> None:
        if (identity := id(owner)) not in self.held:
            self.meet(owner)
        self.kept.setdefault(identity, (owner, set()))[1].update(attributes)

    def binds(self, owner: object, attribute: str) -> bool:
        return id(owner) in self.kept and attribute in self.kept[id(owner)][1]

    def meet(self, owner: object, deep: bool = False) -> None:
        """Notes which arrays an object holds before the call has changed it."""
        self.held[id(owner)] = owner, list(heldBy(owner, deep))
        attributes = getattr(owner, "__dict__", {}).items()
        self.unset += [(owner, name) for name, value in attributes if value is None and name[:1] != "_"]

    def dependOn(self, arrays: Sequence[GPUArray]) -> None:
        for array in arrays:
            self.use(array, Role.READ)

    def effect(self, action: Callable[[], object]) -> None:
        self.effects.append(action)
