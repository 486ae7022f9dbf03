"""Writing the tape of a Composite: a step for each operation, and for each call of a layer."""

import copy
from bisect import bisect
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any, NamedTuple, cast
from weakref import WeakSet

from gpublas import GPUArray, autodiff, hooks
from layers._core.checks import Data, ModuleError, mapArrays
from layers._core.module import Module, optionsOf
from layers._core.variable import Structure, Variable, liveVariables
from layers._tape.call import Call, nameChild, runningCalls
from layers._tape.sparing import sparing
from layers._tape.tape import Slot, Slots, Step, Tape, leavesOf, slotsFor

_innermost: ContextVar["LayerTracer | None"] = ContextVar("innermost", default=None)
_CURE = "use stopGradient() if it is meant as a constant"


class _Inside(NamedTuple):
    """A call of a layer that is under way."""

    layer: Module
    start: int  # the serial of the allocations
    given: list[GPUArray]
    strays: list[Slot]  # of what it is given or reads apart from its data, to which it can pass no gradient


class LayerTracer(autodiff.Tracer[Slot]):
    """One forward pass of `owner`. Whatever would lose a gradient on the way is refused."""

    def __init__(self, owner: Module) -> None:
        super().__init__()
        self.owner = owner
        self.tape = Tape(None, showsGrads=False)
        self._outer, self._start = _innermost.get(), autodiff.nextSerial()
        self._given: list[GPUArray] = []
        self._met: set[Variable] = set()
        self._refusals: dict[Slot, str] = {}  # errors if the output turns out to depend on these slots
        self._serials: list[int] = []  # of the allocations before and after each call of a layer
        self._calls: list[Step] = []
        self._inside: _Inside | None = None
        self._peeking = False

    def trace(self, forward: Callable[..., Data], data: Data, options: dict[str, Any]) -> Data:
        label, tape = self.owner._label, self.tape
        tape.inputs, self._given = slotsFor(data), _arraysIn([data, *options.values()])
        try:
            _innermost.set(self)
            output = self.run(forward, self._followed(data, tape.inputs, f"the caller of {label}"), **options)
        except autodiff.GradientError as error:
            raise ModuleError(f"{label}: {error}").with_traceback(error.__traceback__) from None
        finally:
            _innermost.set(self._outer)
        output = arraysOf(f"{label}, its output", output)
        tape.outputs = mapArrays(label, output, self.nodeOf)
        if self._refusals:
            self._raiseRefusal()
        return output

    def addLoss(self, term: GPUArray) -> Any:
        """Returns the layer whose backward pass will minimise it."""
        self.tape.losses += leavesOf(self._sourcesOf(term, self.owner._label))
        return self.owner

    def operand(self, value: Any) -> Any:
        return value.data if isinstance(value, Variable) else value

    def addStep(
        self, name: str, sources: list[Slot], outputs: list[GPUArray], gradient: autodiff.Gradient
    ) -> list[Slot]:
        results = [Slot(array) for array in outputs]
        self.tape.steps.append(Step(sources, results, gradient=gradient))
        return results

    def callLayer(self, layer: Module, data: Data, options: dict[str, Any]) -> Data:
        """`Module.__call__` comes here. Nothing that the layer does is traced."""
        label, carries = layer._label, _carriesState(cast(Hashable, type(layer)))
        try:
            if type(layer).__call__ is not Module.__call__ and type(layer).backward is not Module.backward:
                raise ModuleError(
                    f"{label}: overrides __call__ and backward, so put it in a Sequential to call it here"
                )
            data = self._steady(label, data)
            state = options.pop("state", None) if carries else None
            state = None if state is None else self._steady(f"{label}, state", state)
            sources = [self._sourcesOf(data, label), None if state is None else self._sourcesOf(state, label)]
            inside = _Inside(layer, autodiff.nextSerial(), _arraysIn([data, state]), [])
            options = {name: self._constant(value, inside) for name, value in options.items()}
            self._inside = inside
            output = self.aside(Module.__call__, layer, data, **options, **({} if state is None else {"state": state}))
        except Exception as error:
            nameChild(error, self.owner, layer)
            if isinstance(error, TypeError):
                _noteOtherDtypes(error, self.owner, layer)
            raise
        finally:
            self._inside = None

        own = slotsFor([output, layer.state] if carries else output)
        results = own if carries else [own]
        self._serials += [inside.start, autodiff.nextSerial()]
        if not self._holds(layer._surveyed().variables):
            message = f"calls {label}, whose Variables it does not hold; {self.owner._adviceOnHolding}"
            self._refusals.update(dict.fromkeys(leavesOf(results), message))
        place = len(self.tape.steps)
        if inside.strays:
            message = f"an option of {label}, or an array that it reads, needs a gradient; pass that in its data"
            results = self._alsoFrom(results, list(dict.fromkeys(inside.strays)), message)

        followed = self._followed(output, results[0], f"the backward pass of {label}")
        if layer._boundData is output:
            layer.data = followed
        if carries:
            layer.state = self._followed(layer.state, results[1], f"the backward pass of {label}")
        step = Step(sources if carries else sources[0], own, (_StatefulCall if carries else Call)(layer, output))
        self.tape.steps.insert(place, step)
        self._calls.append(step)
        return followed

    def readAside(self, array: GPUArray) -> None:
        """A layer may read an array that needs a gradient from an attribute, a closure or another layer."""
        inside = self._inside
        if inside is None or autodiff.serialOf(array) > inside.start:
            return
        if any(autodiff.overlap(array, other) for other in inside.given):
            return
        variables = _variablesIn(array)
        if inside.layer._surveyed().held.isdisjoint(variables) and self.owner._surveyed().held.issuperset(variables):
            try:
                self._peeking = True  # what a layer has kept from an earlier call is its own affair
                inside.strays.extend(leavesOf(self.nodeOf(array)))
            finally:
                self._peeking = False

    def protect(self, array: GPUArray, holder: str) -> None:
        super().protect(array, holder)
        if self._outer is not None and autodiff.serialOf(array) < self._start:
            self._outer.protect(array, holder)

    def meet(self, array: GPUArray) -> None:
        """An array that no step has made may be a Variable's data, or have been made where no step could see it."""
        for var in (variables := _variablesIn(array)):
            self._meetVariable(var)
        if variables or self._peeking:
            return
        if (place := bisect(self._serials, autodiff.serialOf(array))) % 2:
            step = self._calls[place // 2]
            assert step.call is not None
            message = f"an array that {step.call.layer._label} made, but did not return, passes no gradient; return it"
            slot = self.addStep("", leavesOf(step.results), [array], self._refusal(message))[0]
            self.adopt(array, slot, step.call.layer._label)
        elif self._outer is not None and self._outer.nodeOf(array) is not None:
            self._refuseUse(array, self._outer.owner)
        elif maker := self._siblingThatMade(array):
            self._refuseUse(array, maker)

    def _siblingThatMade(self, array: GPUArray) -> Module | None:
        """The layer that a container round this one has called already, and whose result the array is, if any."""
        if not any(autodiff.overlap(array, other) for other in self._given):
            for calls in runningCalls.get():
                for call in calls:
                    for layer, results in call.results():
                        kept = filter(hooks.hasValues, _arraysIn(results))
                        if any(autodiff.overlap(array, result) for result in kept):
                            return layer
        return None

    def _refuseUse(self, array: GPUArray, maker: Module) -> None:
        self.adopt(array, slot := Slot(array), maker._label)
        self._refusals[slot] = f"uses an array of {maker._label} that is not in its data; pass it in"

    def _meetVariable(self, var: Variable) -> None:
        hooks.assume(var, "_versionToken")
        if var in self._met or not var._learns or not (var.isTrained or var.isFrozen):
            return
        self._met.add(var)
        if var.isTrained and (step := sparing.get()):
            step.isReached = True
        self.tape.variables.append(slot := Slot(var.data, var))
        self.adopt(var.data, slot, f"the gradient of {var!r}")
        if not self._holds([var]):
            self._refusals[slot] = f"uses {var!r}, which it does not hold; {self.owner._adviceOnHolding}"
        elif var.isTrained and var._usedRows:
            self._refusals[slot] = f"uses {var!r}, which is a sparse Embedder's; pass sparse=False"

    def _holds(self, variables: list[Variable]) -> bool:
        trained = [var for var in variables if var.isTrained]
        if self.owner._surveyed().held.issuperset(trained):
            return True
        if not set(self.owner._distinctVars()).issuperset(trained):
            return False
        Structure.changed()  # a layer has been put in a list
        return True

    def _sourcesOf(self, data: Data, label: str) -> Slots:
        """A layer keeps its input for the backward pass, so nothing may write to it."""
        sources = mapArrays(label, data, self.nodeOf)
        mapArrays(label, data, lambda array: self.protect(array, f"the backward pass of {label}"))
        return sources

    def _steady(self, label: str, data: Data) -> Data:
        """With a copy in the place of a Buffer, or the like, that the next call of the owner may write again."""
        return mapArrays(label, arraysOf(label, data), lambda array: array.copy() if self.isChanging(array) else array)

    def _constant(self, value: Any, inside: _Inside) -> Any:
        """An option, with its followed arrays as constants."""
        if type(value) in (list, tuple):
            items = [self._constant(item, inside) for item in value]
            return value if all(new is old for new, old in zip(items, value, strict=True)) else type(value)(items)
        if isinstance(array := self.operand(value), GPUArray):
            inside.given.append(array)
            if slot := self._sourcesOf(array, inside.layer._label):
                inside.strays.append(slot)
                return autodiff.stopGradient(array)
        return value

    def _followed(self, data: Data, slots: Slots, holder: str) -> Data:
        if isinstance(data, (list, tuple)):
            items = [self._followed(item, slot, holder) for item, slot in zip(data, slots, strict=True)]
            return items if isinstance(data, list) else tuple(items)
        return self.follow(data, slots, holder) if isinstance(data, GPUArray) else data

    def _alsoFrom(self, results: Slots, others: list[Slot], message: str) -> Slots:
        """New slots for the same arrays, which depend on `others` too. It is an error if those need a gradient."""
        if not isinstance(results, Slot):
            return results and [self._alsoFrom(item, others, message) for item in results]
        refuse = self._refusal(message)

        def gradient(grads: list[Any], needed: list[bool], claim: Any = None) -> list[Any]:
            return refuse(grads, needed) if any(needed[1:]) else [*grads, *[None] * len(others)]

        self.tape.steps.append(Step([results, *others], [slot := copy.copy(results)], gradient=gradient))
        return slot

    def _refusal(self, message: str) -> autodiff.Gradient:
        text = f"{self.owner._label}: {message}, or {_CURE}"

        def gradient(grads: list[Any], needed: list[bool], claim: Any = None) -> list[Any]:
            raise ModuleError(text)

        return gradient

    def _raiseRefusal(self) -> None:
        used = {*leavesOf(self.tape.outputs), *self.tape.losses}
        for step in reversed(self.tape.steps):
            if not used.isdisjoint(leavesOf(step.results)):
                used.update(leavesOf(step.sources))
        for slot, message in self._refusals.items():
            if slot in used:
                raise ModuleError(f"{self.owner._label}: {message}, or {_CURE}")


def arraysOf(owner: str, data: Data) -> Data:
    """Lists in the place of tuples, and a Variable's data in the place of the Variable."""
    if isinstance(data, (list, tuple)):
        return [arraysOf(owner, item) for item in data]
    return data.data if isinstance(data, Variable) else mapArrays(owner, data, lambda array: array)


class _StatefulCall(Call):
    """The call of a recurrent layer, as a function from [x, the initial state] to [y, the final state]."""

    __slots__ = ()

    def _backward(self, grad: Data, arguments: tuple[Any, ...]) -> Data:
        return self._passedOn([self.layer.backward(grad[0], *arguments, stateGrad=grad[1]), self.layer.stateGrad])


@cache
def _carriesState(kind: Any) -> bool:
    return kind._hasJointBackward and "stateGrad" in optionsOf(kind, "updateAllGrads", Module)


def _arraysIn(value: Any) -> list[GPUArray]:
    if isinstance(value, (list, tuple)):
        return [array for item in value for array in _arraysIn(item)]
    return [value] if isinstance(value, GPUArray) else []


def _variablesIn(array: GPUArray) -> list[Variable]:
    sharing = _variablesByMemory(Structure.epoch).get(autodiff.serialOf(array), ())
    return [var for var in sharing if autodiff.overlap(var.data, array)]


@lru_cache(maxsize=1)
def _variablesByMemory(epoch: object) -> dict[Hashable, WeakSet[Variable]]:
    found: dict[Hashable, WeakSet[Variable]] = {}
    for var in list(liveVariables):
        found.setdefault(autodiff.serialOf(var.data), WeakSet()).add(var)
    return found


def _noteOtherDtypes(error: TypeError, owner: Module, layer: Module) -> None:
    """A Variable that is made from NumPy's numbers is float64, and so makes its Composite compute in that."""
    if others := [name for name, var in owner._vars.items() if var._learns and var.data.dtype != layer.calctype]:
        error.add_note(
            f"The Variable {others[0]!r} of {owner._label} is {owner.calctype}, but {layer._label} computes in "
            f"{layer.calctype}. calcMode('{layer.calctype}') on {owner._label} converts them all."
        )
