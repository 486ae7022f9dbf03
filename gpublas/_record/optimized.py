"""A recording that keeps only what is observable, and so can be rewritten by the passes and laid out in an arena."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpublas._backends.base import Role
from gpublas._core import tape
from gpublas._core.array import GPUArray, wrap
from gpublas._core.expiry import hasValues
from gpublas._core.pool import Block
from gpublas._interrupts import uninterrupted
from gpublas._record.arena import Arena, Life, Plan, layOut, livesOf
from gpublas._record.arguments import leavesOf, replaceArrays
from gpublas._record.attributes import arraysHeldBy
from gpublas._record.direct import DirectReplay, Movable, directReplay
from gpublas._record.log import Log
from gpublas._record.ops import Buffer, Step
from gpublas._record.passes import PASSES
from gpublas._record.recording import Call, Recording

_START, _END = -1, 1 << 62  # before the first op, and after the last
_SETTINGS = bool, int, float


class _Window(NamedTuple):
    """An array through which a replay writes an argument to the arena, or reads a result from it."""

    view: GPUArray
    buffer: Buffer
    offset: int
    life: Life  # when it is used
    loan: Buffer  # by which the log that allocated the memory knows it


class OptimizedRecording(Recording):
    """A recording whose temporaries lie in an arena. Most arrays that the recorded call made have therefore expired.

    The passes run at the first replay, so a signature that comes only twice does not pay for them.
    """

    _plan: Plan | None = None
    _direct: DirectReplay | None = None
    _version = -1  # of the arena, when the Buffers got their addresses

    @uninterrupted
    def moveTo(self, arena: Arena, call: Call, lender: Log) -> None:
        """Lets go of the call's memory. `lender` has allocated the copies of the arguments."""
        log, windows = self._log, list[_Window]()

        def windowOn(array: GPUArray, moment: int) -> GPUArray:
            if not (log.allocated(array) or lender.allocated(array)):
                return array
            buffer, loan, view = log.use(array, Role.READ), array._owner.buffer, wrap(array._layout, array._ptr, arena)
            life = Life(array._layout.device, loan.nbytes, moment, moment)
            windows.append(_Window(view, buffer, array._ptr - buffer.address, life, loan))
            return view

        self._copies = [(k, plan, windowOn(buffer, _START)) for k, plan, buffer in self._copies]
        self._copiesBack = [(k, windowOn(buffer, _END)) for k, buffer in self._copiesBack]
        self._result = replaceArrays(self._result, lambda array: windowOn(array, _END))

        staying = {id(array._owner) for array in _staying(log, call)}
        inUse = log.expire(staying) | lender.expire(staying)
        for buffer in inUse:  # it stays, or has a view that the log did not see. From now on it is from outside.
            buffer.nbytes = None
        self._arena, self._lender, self._holdsArrays = arena, lender, bool(inUse)
        self._windows = [window for window in windows if window.loan not in inUse]
        self._reach([array for array in self._reached if hasValues(array)])
        self._written &= self._reachedOwners

    def _run(self, arrays: Sequence[GPUArray]) -> Callable[[GPUArray], GPUArray]:
        if self._version != self._arena.version:
            self._place(self._plan or self._optimize())
        # An argument may be an array that the step has left in `self`, and writes again. One from the pool never is.
        mayBeWritten = self._holdsArrays and any(type(array._owner) is not Block for array in arrays)
        if self._direct and not tape.watchers and not mayBeWritten:
            return self._direct(arrays)
        return super()._run(arrays)

    def _optimize(self) -> Plan:
        step = Step(self.ops, frozenset(window.buffer for window in self._windows if window.life.last == _END))
        for rewrite in PASSES:
            step = rewrite(step)
        plan = layOut(livesOf(step.ops, [(window.buffer, window.life) for window in self._windows]))
        self.ops, self._plan = step.ops, plan
        return plan

    def _place(self, plan: Plan) -> None:
        if self._arena.lacks(plan):
            for attributes, name, value in self._bindings:  # what an eager call has left in the layers makes way first
                if not isinstance(value, _SETTINGS):
                    attributes[name] = value
            self._arena.growFor(plan)
        self._graphs, blocks = None, self._arena.blocks
        for buffer, (slot, offset) in plan.places.items():
            buffer.address = blocks[slot].address + offset
        for window in self._windows:
            window.view._ptr = window.buffer.address + window.offset
        self._direct = None if self._copiesBack else directReplay(self.ops, self._copies, self._movables())
        self._version = self._arena.version

    def _movables(self) -> list[Movable]:
        """The arguments and results that are dense, and alone in their memory."""
        sharers = Counter(window.buffer for window in self._windows)
        strided = {id(view) for index, _, view in self._copies if not self._layouts[index].contiguous}
        return [
            Movable(view, buffer, offset)
            for view, buffer, offset, life, _ in self._windows
            if sharers[buffer] == 1 and view._layout.contiguous and id(view) not in strided
            if life.last == _START or (view.nbytes == buffer.nbytes and not offset)
        ]


def _staying(log: Log, call: Call) -> Iterator[GPUArray]:
    """The arrays that keep their values and their addresses."""
    yield from log.preserved
    for argument in call.others:  # such as `self`
        yield from arraysHeldBy(argument)
    for owner, name, _ in log.assumed.values():  # the call read what the one before had bound, and so may the next
        if log.binds(owner, name):
            yield from (leaf for leaf in leavesOf(vars(owner).get(name)) if type(leaf) is GPUArray)
