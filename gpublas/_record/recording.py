"""One signature of a recorded function: rehearsed, then recorded, then replayed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from gpublas._backends.base import Gemm, Role, Syrk, Trsm
from gpublas._core import tape
from gpublas._core._dispatch import attributesAre, setItems
from gpublas._core.array import GPUArray
from gpublas._core.borrowing import Borrowed
from gpublas._core.constants import Constant
from gpublas._errors import RecordError
from gpublas._interrupts import uninterrupted
from gpublas._ops.checks import overlap
from gpublas._ops.copying import copyInto, planCopy
from gpublas._record.arguments import alignmentPeriod, hiddenArrays, leavesOf, replaceArrays
from gpublas._record.attributes import heldBy
from gpublas._record.log import Log
from gpublas._record.ops import Op, compiled

Fact = tuple[object, str, object]
"""An object, the name of an attribute, and the value that it must still have for a recording to be valid."""

# Owners that do not tell which memory an array is in, so addresses must decide. See `rehearse` for the tuples.
_VAGUE_OWNERS = Borrowed, tuple
_UNUSUAL_OWNERS = frozenset((*_VAGUE_OWNERS, Constant))


class Call(NamedTuple):
    """A call of the user's function, whose arguments hold these distinct arrays and these plain values."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arrays: list[GPUArray]
    others: list[object]
    strict: bool  # as in `record`

    def logged(self, log: Log, replacements: list[GPUArray]) -> Any:
        """Runs the function under `log`, with `replacements` for the array arguments, and returns its result."""
        byId = dict(zip(map(id, self.arrays), replacements, strict=True))
        args, kwargs = replaceArrays((self.args, self.kwargs), lambda array: byId.get(id(array), array), False)
        for value in self.others:
            log.meet(value, deep=True)
        with tape.watchedBy(log):
            result = self.function(*args, **kwargs)
        log.outer = None
        self._noteStoredArrays(log, replacements)

        if any(type(x) is GPUArray and log.allocated(x) for x in leavesOf((args, kwargs), inResult=False)):
            raise RecordError(
                f"record: {self.name} stored a new array in one of its arguments, which a replay could not repeat. "
                "Return the array, or write into one that is there"
            )
        owners = {id(array._owner) for array in replacements if array.size}
        for leaf in leavesOf(result):
            if type(leaf) is GPUArray:
                log.use(leaf, Role.READ)
            elif any(log.allocated(array) or id(array._owner) in owners for array in hiddenArrays(leaf, log.held)):
                raise RecordError(
                    f"record: {self.name} returned arrays inside a {type(leaf).__name__}, where the next call would "
                    "overwrite them. Return them in tuples, lists, dicts or dataclasses"
                )
        return result

    def _noteStoredArrays(self, log: Log, replacements: list[GPUArray]) -> None:
        """Finds the arrays that the call has left in `self` and its like, and that a replay fills again.

        A replay binds the attributes that hold such an array. It cannot put one back into a container or a slot, so
        there the recording is valid only while the array stays in its place.
        """
        pairs = zip(replacements, self.arrays, strict=True)
        copies = {id(new._owner) for new, old in pairs if new is not old and new.size}

        def isRefilled(x: object) -> bool:
            return type(x) is GPUArray and (log.allocated(x) or id(x._owner) in copies)

        for value in self.others:
            if names := [name for name, x in getattr(value, "__dict__", {}).items() if isRefilled(x)]:
                log.keep(value, names)
            stored = [held for held in heldBy(value, deep=False) if isRefilled(held.array)]
            log.stored += [held for held in stored if not log.binds(value, held.path[0][1])]


class Rehearsal:
    """What a logged call assumed, and which memory it read and wrote. It holds none of the call's temporaries."""

    def __init__(self, log: Log, arrays: Sequence[GPUArray], given: Sequence[Fact] = ()) -> None:
        """`arrays` are the arguments as the function got them. The `given` facts are assumed besides the log's."""
        arguments = {id(array._owner) for array in arrays}
        self._reach([array for array in log.touched.values() if id(array._owner) not in arguments])
        self._addresses = {buffer.address for owner, buffer in log.outside.items() if owner not in arguments}
        self._written = log.written - arguments
        self.usesHost = log.usesHost
        self._writtenArguments = [index for index, array in enumerate(arrays) if id(array._owner) in log.written]

        # An array that the call found in an attribute is assumed to stay there, unless the call itself rebinds that.
        used = [held for _, found in log.held.values() for held in found if held.owner in self._reachedOwners]
        self._carries = any(held.moved for held in used)
        facts = [*log.assumed.values(), *given]
        for held in used:
            owner, name = held.root, held.path[0][1]
            if log.binds(owner, name):
                continue
            if len(held.path) > 1:
                facts.append((held, "array", held.array))
            elif (id(owner), name) not in log.assumed:
                facts.append((owner, name, held.array))
        self._facts = tuple(facts)

        factors = defaultdict(list)
        for op in log.ops:
            for operand in op.operands if type(op.launch.descriptor) in (Gemm, Syrk, Trsm) else ():
                factors[operand.buffer].append(operand.address)
        self._alignments = [
            (index, period, array._ptr % period)
            for index, array in enumerate(arrays)
            if (buffer := log.outside.get(id(array._owner))) and (period := alignmentPeriod(array, factors[buffer])) > 1
        ]

    def _reach(self, arrays: list[GPUArray]) -> None:
        """Notes the memory that the function uses whatever its arguments are."""
        self._reached = arrays
        self._reachedOwners = {id(array._owner) for array in arrays}
        self._reachedVaguely = [array for array in arrays if type(array._owner) in _VAGUE_OWNERS]

    def holds(self) -> bool:
        """Whether the layers and optimizers that it used are as they were."""
        return attributesAre(self._facts)

    def mayHoldAgain(self) -> bool:
        """Whether it holds, or fails only on flags such as `train`, which are often switched back."""
        return all(type(value) is bool or getattr(owner, name, None) is value for owner, name, value in self._facts)

    def repeats(self, earlier: "Rehearsal") -> bool:
        """Whether a next call would use the same arrays. If this one used others than the one before, it would not."""
        return not (self._carries or self.usesHost) and self._addresses <= earlier._addresses

    def alignedFor(self, arrays: Sequence[GPUArray]) -> bool:
        """Whether these arguments are aligned as its own were, and so would be summed in the same order."""
        return all(arrays[index]._ptr % period == residue for index, period, residue in self._alignments)

    def aliased(self, arrays: list[GPUArray]) -> list[int]:
        """The arguments that a copy cannot stand in for, as the function also reaches their memory another way."""
        found = [index for index, array in enumerate(arrays) if id(array._owner) in self._written]
        for index in self._writtenArguments:
            others = [other for other, array in enumerate(arrays) if other != index and overlap(array, arrays[index])]
            if others or id(arrays[index]._owner) in self._reachedOwners:
                found += [index, *others]
        for index, array in enumerate(arrays):
            for other in self._reached if type(array._owner) in _VAGUE_OWNERS else self._reachedVaguely:
                if (index in self._writtenArguments or id(other._owner) in self._written) and overlap(array, other):
                    found.append(index)
                    break
        return sorted(set(found)) if found else found


class Recording(Rehearsal):
    """A logged call that can be repeated: a later call copies its arguments to the buffers, and replays the ops."""

    def __init__(self, call: Call, log: Log, buffers: list[GPUArray], copied: list[int], result: Any) -> None:
        # The rehearsal has bound these too, so a state has been reset since, which is not so before every call.
        bound = [(owner, name) for owner, name in log.unset if log.binds(owner, name)]
        facts: list[Fact] = [(owner, name, None) for owner, name in bound if vars(owner).get(name) is not None]
        super().__init__(log, buffers, [*facts, *((held, "array", held.array) for held in log.stored)])
        self.ops = log.ops
        self._log, self._result = log, result  # the log holds the memory
        self._graphs: list[Callable[[], None]] | None = None

        self._layouts = [array._layout for array in call.arrays]
        self._plain = not call.kwargs and len(call.args) == len(copied) and all(type(x) is GPUArray for x in call.args)
        self._copies = [(k, planCopy("record", buffers[k], call.arrays[k]), buffers[k]) for k in copied]
        self._copiesBack = [(k, buffers[k]) for k in copied if k in self._writtenArguments]
        self._written = log.written | {id(buffers[k]._owner) for k in copied if buffers[k].size}
        self._reach([*log.touched.values(), *(buffers[k] for k in copied)])

        kept = [(vars(owner), name) for owner, names in log.kept.values() for name in names]
        self._bindings = tuple((held, name, held[name]) for held, name in kept if name in held)
        self._deletions = [(held, name) for held, name in kept if name not in held]

    @property
    def nbytes(self) -> int:
        return self._log.nbytes

    def plainlyFits(self, args: tuple[Any, ...]) -> bool:
        """A quick test for the usual call, whose arguments are distinct arrays, by position.

        False only means that the signature and `aliased` must decide.
        """
        if not self._plain or len(args) != len(self._layouts) or self._writtenArguments or self._reachedVaguely:
            return False
        if len(args) > 1 and len(set(map(id, args))) < len(args):
            return False
        for arg, layout in zip(args, self._layouts):  # noqa: B905
            if type(arg) is not GPUArray or arg._layout is not layout:
                return False
            if type(arg._owner) in _UNUSUAL_OWNERS or id(arg._owner) in self._written:
                return False
        return (not self._alignments or self.alignedFor(args)) and attributesAre(self._facts)

    def replay(self, arrays: Sequence[GPUArray]) -> Any:
        forCaller = self._run(arrays)
        setItems(self._bindings)
        for attributes, name in self._deletions:
            attributes.pop(name, None)
        for action in self._log.effects:
            action()
        return None if self._result is None else replaceArrays(self._result, forCaller)

    def _run(self, arrays: Sequence[GPUArray]) -> Callable[[GPUArray], GPUArray]:
        """Does the device's work, and returns the function that gives the caller's array for each result."""
        if self._graphs is None:
            self._graphs = list(compiled(self.ops))

        for index, plan, buffer in self._copies:
            plan(buffer, arrays[index])
        if tape.watchers and (watcher := tape.current()):
            _show(watcher, self.ops, 0)
        else:
            for graph in self._graphs:
                graph()
        for index, buffer in self._copiesBack:
            if not self._log.allocated(arrays[index]):  # else the replay has just filled it, like a layer's `data`
                copyInto("record", arrays[index], buffer)
        return GPUArray.copy


@uninterrupted
def _show(watcher: tape.Watcher, ops: Sequence[Op], depth: int) -> None:
    """Replays launch by launch, so that a profile sees each. The first `depth` scopes of these ops are open."""
    for scopes, run in groupby(ops, lambda op: op.scopes[depth : depth + 1]):
        if scopes:
            with watcher.scope(scopes[0].name):
                _show(watcher, list(run), depth + 1)
        else:
            for op in run:
                watcher.launch(op.launch, op.head(), ())
