"""What the containers share: children in order, and wiring that serves data, shapes and gradients alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, Self

from gpublas import GPUArray
from gpublas.hooks import brief, signature
from layers._core.checks import Data, ModuleError, ModuleTypeError
from layers._core.inference import inferring
from layers._core.module import Module
from layers._core.tree import Tree
from layers._core.variable import Variable
from layers._tape.call import Call, nameChild, runningCalls
from layers._tape.sparing import sparing
from layers._tape.tape import Slots, Tape, slotsFor
from layers._tape.walk import Route, TapedModule

Through = Callable[[str, Any], Any]
"""From a child's key, and what goes into that child, to what comes out."""

_outputOf = attrgetter("output")


def _signaturesOf(items: Any) -> Any:
    """Of the arrays in a list, which may nest. A user's layer may give other things, which have none."""
    if isinstance(items, (list, tuple)):
        return [signature(item) if isinstance(item, GPUArray) else _signaturesOf(item) for item in items]
    return None


class Container(TapedModule):
    """A child's key is its name, or else its position. A subclass writes `_flow`."""

    _children: dict[str, Any]

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._children = {}

    def _flow(self, given: Any, through: Through) -> Any:
        """Takes data, or something in the place of each array, through every child."""
        raise NotImplementedError

    def dataShapeFrom(self, shape: Any) -> Any:
        return self._flow(shape, self._shapeFromChild)

    def updateData(self, data: Data, *, lengths: GPUArray | None = None, **options: Any) -> None:
        """Each keyword option goes to the children that take it."""
        options = self._checkedOptions(options) if options else options
        if lengths is not None:
            options["lengths"] = lengths
        calls: list[Call] = []
        saves = not inferring.get()

        def through(key: str, value: Data) -> Data:
            output = self._forwardChild(key, value, options)
            if saves:
                calls.append(Call(self._children[key], output))
            return output

        outside = runningCalls.get()
        try:
            runningCalls.set((*outside, calls))
            self.data = self._flow(data, through)
        finally:
            runningCalls.set(outside)
        self.forBackward = data, calls

    def updateAllGrads(self, grad: Data, updParamGrads: bool, updGrad: bool, scale: float, momentum: float) -> None:
        data, calls = self._boundForBackward or self._lastCallsOfChildren()
        arrays = [data, *map(_outputOf, calls)]
        showsGrads = not ((step := sparing.get()) and step.isBare)
        pattern, survey = (updParamGrads, updGrad, showsGrads, _signaturesOf(arrays)), self._surveyed()
        if survey.route is None or survey.route[0] != pattern:
            survey.route = pattern, Route(self._tapeOf(data, calls, showsGrads), updParamGrads, updGrad)
        self.grad = survey.route[1].walk(self, calls, grad, scale, momentum)

    def _tapeOf(self, data: Data, calls: list[Call], showsGrads: bool) -> Tape:
        tape, waiting = Tape(slotsFor(data), showsGrads), iter(calls)

        def through(key: str, sources: Slots) -> Slots:
            return tape.addCall(call := next(waiting), sources, call.output)

        tape.outputs = self._flow(tape.inputs, through)
        return tape

    def _lastCallsOfChildren(self) -> tuple[Data, list[Call]]:
        """For a subclass whose `updateData` calls the children itself."""
        if self.inData is None or any(child.inData is None for child in self._children.values()):
            raise self._noForwardPass()
        calls: list[Call] = []

        def through(key: str, value: Data) -> Data:
            calls.append(Call(child := self._children[key], child.data))
            return child.data

        self._flow(self.inData, through)
        return self.inData, calls

    def _takesOption(self, name: str) -> bool:
        passed = "**" in self._optionNames and any(child._takesOption(name) for child in self._children.values())
        return passed or name in self._optionNames

    def _checkedOptions(self, options: dict[str, Any]) -> dict[str, Any]:
        for name in options:
            if not any(child._takesOption(name) for child in self._children.values()):
                raise ModuleTypeError(f"{self._label}: got the option {name}=, which none of its layers takes")
        return options

    def _forwardChild(self, key: str, data: Data, options: dict[str, Any]) -> Data:
        child = self._children[key]
        try:
            if not options:
                return child(data)
            return child(data, **{name: value for name, value in options.items() if child._takesOption(name)})
        except Exception as error:
            nameChild(error, self, child)
            raise

    def _shapeFromChild(self, key: str, shape: Any) -> Any:
        try:
            return self._children[key].dataShapeFrom(shape)
        except Exception as error:
            nameChild(error, self, self._children[key])
            raise

    def _add(self, modules: Iterable[Module]) -> list[str]:
        """Adds all of them, or none, and returns their keys. A layer's further places go by their positions."""
        added: dict[str, Module] = {}
        for position, child in enumerate(modules, len(self._children)):
            key = self._checkedChild(child).name or str(position)
            if child is added.get(key, self._children.get(key)):
                key = str(position)
            if key in added or key in self._children:
                raise ModuleError(f"{self._label}: has a child called {key!r} already")
            added[key] = child
        if added and not self._children:
            first = next(iter(added.values()))
            self.calctype, self._device = first.calctype, first._device
        self._adopt(added, [])
        return list(added)

    def _checkedChild(self, child: Module) -> Module:
        if not isinstance(child, Module):
            raise ModuleTypeError(f"{self._label}: got {brief(child)}, needs a Module")
        return child

    def _adopt(self, children: Mapping[str, Tree], replaced: list[str]) -> None:
        super()._adopt(children, replaced)
        for key in set(replaced) - set(children):
            del self._children[key]
        self._children.update(children)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._children.values())

    def __getitem__(self, key: int | str) -> Any:
        """A child, by position or by name."""
        return self._children[self._keyOf(key)]

    def __setitem__(self, key: int | str, layer: Module) -> None:
        """Replaces a child. The new one gets its key, and an optimizer needs `setupOn` again."""
        key, layer = self._keyOf(key), self._checkedChild(layer)
        if key in self._adopted:
            setattr(self, key, layer)
        elif self._isAdopted(key):
            raise ModuleError(f"{self._label}: {key} is in a list; assign a new list to its attribute")
        else:
            self._adopt({key: layer}, [])

    def _keyOf(self, key: int | str) -> str:
        if isinstance(key, slice):
            raise ModuleTypeError(f"{self._label}: got a slice, needs a position or a name")
        try:
            found = key if isinstance(key, str) else list(self._children)[key]
            self._children[found]
        except LookupError as error:
            raise type(error)(f"{self._label}: has no child {key!r}, only {list(self._children)}") from None
        return found

    def _checkVar(self, name: str, var: Variable) -> None:
        raise ModuleError(f"{self._label}: has no Variable {name!r} of its own; its children's are {list(self.vars)}")

    def _checkData(self, data: Data) -> None:
        """The children check their own."""


class ModuleList(Container):
    """A container that is built by listing its children."""

    def __init__(self, modules: Iterable[Module] = (), *, name: str | None = None) -> None:
        super().__init__(name)
        if not isinstance(modules, Iterable):
            raise ModuleTypeError(f"{self._label}: got {type(modules).__name__}, needs a list of Modules")
        self._add(modules)

    def append(self, module: Module) -> Self:
        """Adds a layer at the end, and returns the container."""
        self._add([module])
        return self
