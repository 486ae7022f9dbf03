"""One call of a layer, which can have its backward pass after the layer has been called again."""

from contextvars import ContextVar
from typing import Any

from gpublas import hooks
from layers._core.checks import Data, ModuleError
from layers._core.module import Module
from layers._tape.sparing import sparing, withoutValues

States = list[tuple[Module, dict[str, Any]]]

runningCalls: ContextVar[tuple[list["Call"], ...]] = ContextVar("runningCalls", default=())
"""For each container whose forward pass is under way, the calls that it has made so far."""


class Call:
    """Made right after the call. It holds the attributes of the layer and of those below it, shallowly."""

    __slots__ = ("_states", "layer", "output")

    def __init__(self, layer: Module, output: Data) -> None:
        if step := sparing.get():
            step.afterCall(layer)
            output = withoutValues(output)
        self.layer, self.output = layer, output
        self._states: States = []
        for each in (layer, *layer._surveyed().below):
            attributes = each.__dict__
            attributes.pop("_history", None)  # no later call takes this one's place, so there is nothing to warn of
            state = attributes.copy()
            state.pop("_boundGrad", None)  # an earlier pass's, which the next backward pass is to free
            self._states.append((each, state))

    def backward(self, grad: Data, *arguments: Any) -> Data:
        """As `Module.backward`. A layer that has been called since gets its attributes back for as long as it takes."""
        overwritten: States = []
        for each, then in self._states:
            now = each.__dict__
            # A direct call of `updateData` gives a new output, but no new token. A layer that has neither has been
            # rewired, and is left to refuse its backward pass.
            same = now.get("_callToken") is then.get("_callToken") and now.get("_boundData") is then.get("_boundData")
            if not same and ("_callToken" in now or "_boundData" in now):
                overwritten.append((each, then))
        if not overwritten:
            return self._backward(grad, arguments)
        present = [(each, each.__dict__) for each, _ in overwritten]
        try:
            _bind([(each, state.copy()) for each, state in overwritten])
            return self._backward(grad, arguments)
        finally:
            _bind(present)

    def _backward(self, grad: Data, arguments: tuple[Any, ...]) -> Data:
        return self._passedOn(self.layer.backward(grad, *arguments))

    def _passedOn(self, grad: Data) -> Data:
        if step := sparing.get():
            step.spare(self.layer, "grad")
        return grad

    def results(self) -> list[tuple[Module, Data]]:
        """What each layer gave in this call: its output, and a recurrent layer's final state."""
        return [(each, [state.get("_boundData"), state.get("state")]) for each, state in self._states]

    def skip(self) -> None:
        """No gradient is needed of this call, so none of an earlier pass is left to be mistaken for it."""
        for each, state in self._states:
            if each._callToken is state.get("_callToken"):
                each.grad = None


@hooks.uninterrupted
def _bind(states: States) -> None:
    for layer, state in states:
        object.__setattr__(layer, "__dict__", state)


def nameChild(error: Exception, owner: Module, child: Module) -> None:
    """Makes an error that came out of a child say which one."""
    names = (prefix[:-1] for prefix, layer in owner._namedLayers().items() if layer is child)
    place = f"{owner._label}[{key}]" if (key := next(names, None)) else owner._label
    if isinstance(error, ModuleError):
        error.args = (f"{place}: {error}",)
    elif type(error) in (ValueError, TypeError):  # other kinds may give their arguments a meaning
        error.args = (f"{place}: {child._label}: {error}",)
    else:
        error.add_note(f"in {place}: {child._label}")
