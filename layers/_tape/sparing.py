"""Steps in which a layer lets go of the arrays that the backward pass does not read."""

from collections.abc import Callable, Collection
from contextvars import ContextVar

from gpublas import GPUArray, hooks
from layers._core.checks import Data
from layers._core.module import Module
from layers._core.tree import RESULTS


class Sparing:
    """For one forward pass, and one backward pass with `updGrad=False`.

    `unreadBy(layer)` names those of its `RESULTS` of which its own backward pass needs only the shapes, and nothing for
    a layer that it does not know. If it knows all, the step `isBare`, and computes no gradient just to show it.
    """

    def __init__(self, module: Module, unreadBy: Callable[[Module], Collection[str]], onlyGrads: bool) -> None:
        """With `onlyGrads` it drops only what no other layer reads: each layer's `grad`, and only in a bare step."""
        self._unreadBy, self._onlyGrads = unreadBy, onlyGrads
        self.isBare = all(map(unreadBy, module._walk()))
        self.isReached = not self.isBare  # by the backward pass, which stops at the first thing that learns

    def afterCall(self, layer: Module) -> None:
        if self._onlyGrads:
            return
        self.isReached = self.isReached or layer._surveyed().learns
        if self.isReached:
            self.spare(layer, "inData", "data", "forBackward")
        else:
            _hollow(layer, ("inData", "data"))
            vars(layer).pop(RESULTS["forBackward"], None)

    def spare(self, layer: Module, *names: str) -> None:
        """Those of these results that the layer does not read keep their shapes, and lose their values."""
        if self.isBare or not self._onlyGrads:
            _hollow(layer, [name for name in self._unreadBy(layer) if name in names])


sparing: ContextVar[Sparing | None] = ContextVar("sparing", default=None)


def _hollow(layer: Module, names: Collection[str]) -> None:
    attributes = vars(layer)
    for stored in attributes.keys() & map(RESULTS.get, names):
        attributes[stored] = withoutValues(attributes[stored])


def withoutValues(data: Data) -> Data:
    if type(data) in (list, tuple):
        return type(data)(map(withoutValues, data))
    return hooks.withoutValues(data) if isinstance(data, GPUArray) else data
