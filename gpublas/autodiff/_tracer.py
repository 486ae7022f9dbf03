"""`Tracer`, which follows float arrays through a thread's operations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from gpublas._backends.base import Role
from gpublas._core import tape
from gpublas._core._dispatch import Operation, nextSerial
from gpublas._core.array import GPUArray
from gpublas._core.borrowing import Borrowed
from gpublas._core.launch import Launch
from gpublas._core.tracing import Follower, checkThread, follower
from gpublas.autodiff._calls import (
    Source,
    arraysIn,
    canBeFollowed,
    changed,
    gradientOfCall,
    layoutsOf,
    refusal,
    snapshot,
    sourceOf,
)
from gpublas.autodiff._memory import CONSTANT, aliasOf, overlap, ownerOf, placeOf, serialOf
from gpublas.autodiff._pieces import Memory, Piece, gradientOfView, isWhole
from gpublas.autodiff._rules import GradientError, Rule, rules
from gpublas.autodiff._shares import Gradient

Node = TypeVar("Node")
Result = TypeVar("Result")

_PLAIN = {GPUArray, type(None), bool, int, float, str}


class Tracer(ABC, Generic[Node]):
    """Follows float arrays through the operations of one forward pass, and reports each as a step between nodes.

    A subclass supplies the nodes, which may be anything but None, and walks back through the steps. The tracer keeps no
    array alive: only the steps' gradients do, and only those that they need.
    """

    def __init__(self) -> None:
        self._contents = _Contents()

    @abstractmethod
    def addStep(self, name: str, sources: list[Node], outputs: list[GPUArray], gradient: Gradient) -> list[Node]:
        """Called for each traced operation, which made `outputs` from `sources`. It must return a node for each output.

        `gradient` is the operation's backward pass.
        """

    def meet(self, array: GPUArray) -> None:
        """Called before all or part of a float array is taken as a constant. It may call `adopt` instead, or raise."""

    def readAside(self, array: GPUArray) -> None:
        """Called for each array that a kernel reads under `aside`."""

    def operand(self, value: Any) -> Any:
        """Called for an operation's argument that is neither an array nor a plain value. It may return an array."""
        return value

    def run(self, function: Callable[..., Result], /, *args: Any, **options: Any) -> Result:
        """Calls `function` with this as the thread's tracer."""
        with tape.watchedBy(_Watcher(self)):
            return function(*args, **options)

    def aside(self, function: Callable[..., Result], /, *args: Any, **options: Any) -> Result:
        """From inside `run`, calls `function` untraced. It still may not write to what is followed or protected."""
        watcher = follower()
        if isinstance(watcher, _Watcher) and watcher.tracer is self:
            return watcher.aside(None, (), function, args, options)
        return function(*args, **options)

    def follow(self, array: GPUArray, node: Node, holder: str) -> GPUArray:
        """Starts to follow an array: the array that is returned, and its views, stand for `node`.

        That is the array itself, or a new view of it if its memory is followed already or is older than the tracer,
        since other views of it may then stand for something else. Later writes to it are refused, by an error that
        names `holder`.
        """
        checkThread("a forward pass", array)
        self.protect(array, holder)
        if not canBeFollowed(array):
            return array
        return self._contents.follow(self.aside(array.copy) if array._layout.overlapsItself() else array, node)

    def adopt(self, array: GPUArray, node: Node, holder: str) -> None:
        """Works as `follow` does, but by memory: any view of the array, old or new, stands for its part of `node`."""
        self.protect(array, holder)
        if canBeFollowed(array):
            self._contents.memory(array).write(array, node)

    def protect(self, array: GPUArray, holder: str) -> None:
        """Refuses any later write to the array's elements, by an error that names `holder`."""
        if array.size:
            self._contents.memory(array).hold(array, holder)

    def isChanging(self, array: GPUArray) -> bool:
        """Says whether the array's memory is older than the tracer, and has been written to during the trace.

        The next forward pass may then write to it again.
        """
        return serialOf(array) in self._contents.changed

    def nodeOf(self, array: GPUArray) -> Node | None:
        """Returns the node that the array stands for now, or None for a constant. For a view, this adds a step."""
        pieces = self._contents.under(array, self.meet)
        sources: list[Node] = [piece.node for piece in pieces if piece.node is not None]
        if not sources:
            return None
        if isWhole(pieces[0], array):
            return sources[0]
        if array._layout.overlapsItself() or any(piece.place.dtype != array.dtype for piece in pieces):
            gradient = refusal("an import that repeats or reinterprets an array's elements")
        else:
            gradient = gradientOfView(placeOf(array), pieces)
        return self.addStep("view", sources, [array], gradient)[0]


def currentTracer() -> Tracer[Any] | None:
    """Returns the tracer that follows the present thread's operations, or None. Under `aside` there is none."""
    watcher = follower()
    return watcher.tracer if isinstance(watcher, _Watcher) and watcher.mayWrite is None else None


class _Contents:
    """What each allocation and each alias stands for, in one tracer."""

    def __init__(self) -> None:
        self._born = nextSerial()
        self._memories: dict[object, Memory] = {}
        self._aliases: dict[object, Piece] = {}
        self.changed: set[int] = set()

    def noteWrite(self, array: GPUArray) -> None:
        if 0 < (serial := serialOf(array)) < self._born:
            self.changed.add(serial)

    def known(self, array: GPUArray) -> Memory | None:
        return self._memories.get(_keyOf(array))

    def memory(self, array: GPUArray) -> Memory:
        key = _keyOf(array)
        memory = self._memories.get(key) or self._memories.setdefault(key, Memory())
        if key is Borrowed:
            memory.imports.append(array)
        return memory

    def follow(self, array: GPUArray, node: Any) -> GPUArray:
        if array._alias is not CONSTANT and array._alias not in self._aliases and not self.isFollowed(array):
            isOld = serialOf(array) < self._born or _keyOf(array) is Borrowed
            self.memory(array).write(array, node, provisional=isOld)
            if not isOld:
                return array
        alias = aliasOf(array, object())
        self._aliases[alias._alias] = Piece(placeOf(array), node)
        return alias

    def isFollowed(self, array: GPUArray) -> bool:
        """Whether any of the array's elements is, through whatever view."""
        memory = self.known(array)
        return memory is not None and any(piece.node is not None for piece in memory.under(array)[0])

    def belongsHere(self, array: GPUArray) -> bool:
        """Whether the array is followed, and can only have come from this pass, unlike a Variable's data."""
        if array._alias is not None:
            return array._alias in self._aliases
        return serialOf(array) > self._born and self.isFollowed(array)

    def under(self, array: GPUArray, meet: Callable[[GPUArray], None]) -> list[Piece]:
        """The pieces that the array shows, the newest first."""
        if array._alias is CONSTANT or not canBeFollowed(array):
            return []
        if piece := self._aliases.get(array._alias):
            return [piece]
        if memory := self.known(array):
            pieces, complete = memory.under(array)
            if complete and not pieces[-1].provisional:
                return pieces
        meet(array)
        memory = self.known(array)
        return memory.under(array)[0] if memory else []


def _keyOf(array: GPUArray) -> object:
    """Two imports may be the same memory, so all of them are taken as one allocation."""
    return Borrowed if type(ownerOf(array)) is Borrowed else serialOf(array)


class _Watcher(Follower):
    """One `run` of a tracer."""

    def __init__(self, tracer: Tracer[Any]) -> None:
        self.outer = tape.current()
        self.tracer = tracer
        self.contents = tracer._contents
        self.mayWrite: Sequence[GPUArray] | None = None  # not None while the work is untraced
        self.running: str | None = None  # the operation whose work that is

    def aside(
        self, name: str | None, mayWrite: Sequence[GPUArray], function: Callable[..., Result], args: Any, options: Any
    ) -> Result:
        before = self.running, self.mayWrite
        try:
            self.running, self.mayWrite = name, mayWrite
            return function(*args, **options)
        finally:
            self.running, self.mayWrite = before

    def call(self, operation: Operation, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        rule = rules.get(operation) if self.mayWrite is None else None
        if rule is None or len(args) > len(rule.arguments):  # then its launches are all that is seen
            return operation.function(*args, **options)

        args = tuple(self._operand(rule, name, value) for name, value in zip(rule.arguments, args, strict=False))
        options = {name: self._operand(rule, name, value) for name, value in options.items()}
        if rule.kind == "composed":
            return operation.function(*args, **options)
        arguments = rule.defaults | dict(zip(rule.arguments, args, strict=False)) | options
        sources, nodes = self._sources(rule, arguments)
        written = [array for name in rule.writes for _, array in arraysIn(arguments.get(name))]
        for array in written:
            self._checkWrite(rule.name, array, bool(sources))
        if sources:
            return self._step(operation, rule, args, options, arguments, sources, nodes, written)

        result = self.aside(rule.name, written, operation.function, args, options)
        for array in written:
            if array.size and (memory := self.contents.known(array)):
                memory.write(array, None)
        return result

    def _operand(self, rule: Rule, name: str, value: Any) -> Any:
        if value is not None and name in rule.sequences:
            value = list(value)  # a generator's work must be traced too
        if type(value) in _PLAIN:
            return value
        return changed(value, lambda item: item if type(item) in _PLAIN else self.tracer.operand(item))

    def _sources(self, rule: Rule, arguments: dict[str, Any]) -> tuple[list[Source], list[Any]]:
        sources, nodes = [], []
        for name, value in arguments.items() if rule.kind != "constant" else ():
            isRead = name not in rule.writes or name in rule.formulas or rule.kind == "refused"
            if isRead and (type(value) is GPUArray or type(value) not in _PLAIN):
                for path, array in arraysIn(value):
                    if (node := self.tracer.nodeOf(array)) is not None:
                        sources.append(sourceOf(rule, name, path, array))
                        nodes.append(node)
        return sources, nodes

    def _step(
        self,
        operation: Operation,
        rule: Rule,
        args: tuple[Any, ...],
        options: dict[str, Any],
        arguments: dict[str, Any],
        sources: list[Source],
        nodes: list[Any],
        written: list[GPUArray],
    ) -> Any:
        """Runs an operation that has sources, and adds its step."""
        wanted = {name for source in sources if source.formula for name in source.formula.keeps}
        kept = {name: self._kept(arguments[name], written) for name in wanted & arguments.keys()}
        asked = "saved" in wanted and not arguments.get("save")
        start = nextSerial()
        options = options | {"save": True} if asked else options
        returned = self.aside(rule.name, written, operation.function, args, options)
        result, saved = returned if asked or arguments.get("save") else (returned, None)
        if type(result) is float:
            cure = "Pass a 0-d array as `out`, or give" if "out" in arguments else "Give"
            raise GradientError(
                f"{rule.name} returns a Python float, through which no gradient can pass. {cure} it stopGradient(x) if "
                "it is meant as a constant"
            )

        arguments = arguments | {
            "result": result,
            "saved": saved,
            "result1": result[1] if "result1" in wanted else None,
        }
        for name in wanted - kept.keys():
            kept[name] = arguments[name] if name in arguments else layoutsOf(arguments[name.removesuffix("Like")])
        outputs = list({id(array): array for _, array in arraysIn([result, written]) if canBeFollowed(array)}.values())
        if not outputs:
            return result if asked else returned

        if rule.kind == "refused":
            gradient = refusal(rule.name)
        else:
            indices = {id(array): index for index, array in enumerate(outputs)}
            places = changed(written[0] if result is None else result, lambda item: indices.get(id(item)))
            gradient = gradientOfCall(rule.name, sources, kept, places)
        for array, node in zip(outputs, self.tracer.addStep(rule.name, nodes, outputs, gradient), strict=True):
            if serialOf(array) > start or any(array is other for other in written):
                self.contents.memory(array).write(array, node)
            else:  # the operation has returned an argument, or a view of one
                alias = self.tracer.follow(array, node, rule.name)
                result = changed(result, lambda item: alias if item is array else item)  # noqa: B023
        for _, array in arraysIn(list(kept.values())):
            self.tracer.protect(array, f"the gradient of {rule.name}")
        return (result, saved) if arguments.get("save") else result

    def _kept(self, value: Any, written: list[GPUArray]) -> Any:
        """An argument as its formulas will need it: with a copy of what the operation, or a later pass, overwrites."""
        if type(value) is GPUArray:
            isOverwritten = self.tracer.isChanging(value) or any(overlap(value, array) for array in written)
            return self.aside(None, (), value.copy, (), {}) if isOverwritten else value
        return value if type(value) in _PLAIN else changed(snapshot(value), lambda item: self._keptItem(item, written))

    def _keptItem(self, item: Any, written: list[GPUArray]) -> Any:
        return self._kept(item, written) if type(item) is GPUArray else item

    def _checkWrite(self, name: str, array: GPUArray, needsGradient: bool) -> None:
        self.contents.under(array, self.tracer.meet)  # the tracer may adopt it
        self._checkHolders(name, array)
        self.contents.noteWrite(array)
        if array._alias is CONSTANT and (needsGradient or self.contents.isFollowed(array)):
            raise GradientError(
                f"{name}: cannot write in place through stopGradient(x), where x or the new value needs a gradient; "
                "make a new array instead"
            )

    def _checkHolders(self, name: str, array: GPUArray) -> None:
        if (memory := self.contents.known(array)) and (holder := memory.holderOf(array)):
            raise GradientError(
                f"{name}: cannot write in place to an array that is needed by {holder}; "
                "make a new array instead, or write to a copy()"
            )

    def launch(self, launch: Launch, head: bytes, arrays: Sequence[GPUArray | None]) -> None:
        """A launch outside any operation of the table is a step that has no gradient."""
        operands = launch.operands(head, arrays)
        written = [operand.array for operand in operands if Role.WRITE in operand.role]
        if self.mayWrite is not None:
            for operand in operands if self.running is None else ():
                if Role.READ in operand.role:
                    self.tracer.readAside(operand.array)
            for array in written:
                self.contents.noteWrite(array)
                if self.contents.known(array) and not any(overlap(array, other) for other in self.mayWrite):
                    self._checkUntracedWrite(self.running or launch.call, array)
            return super().launch(launch, head, arrays)

        nodes = [node for operand in operands if (node := self.tracer.nodeOf(operand.array)) is not None]
        for array in written:
            self._checkWrite(launch.call, array, bool(nodes))
        super().launch(launch, head, arrays)
        if nodes and (outputs := list(filter(canBeFollowed, written))):
            made = self.tracer.addStep(launch.call, nodes, outputs, refusal(launch.call))
            for array, node in zip(outputs, made, strict=True):
                self.contents.memory(array).write(array, node)

    def _checkUntracedWrite(self, name: str, array: GPUArray) -> None:
        self._checkHolders(name, array)
        if self.contents.isFollowed(array):
            raise GradientError(
                f"{name}: cannot write in place to an array that needs a gradient, as this write is not traced; "
                "write to a copy()"
            )

    def stray(self, call: str, arguments: list[Any]) -> None:
        if self.mayWrite is None and any(self.contents.belongsHere(array) for _, array in arraysIn(arguments)):
            raise GradientError(
                f"{call}: the array needs a gradient in the forward pass of another thread, which cannot follow it "
                "here. Do the work on that thread, or use stopGradient(x) if it is meant as a constant"
            )

    def leave(self, call: str, array: GPUArray) -> None:
        if self.mayWrite is None and self.tracer.nodeOf(array) is not None:
            raise GradientError(
                f"{call}: the array needs a gradient, which cannot follow it out of gpublas. Use stopGradient(x) if "
                "it is meant as a constant"
            )
