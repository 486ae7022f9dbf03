"""Passes in which a layer lets go of the arrays that its backward pass does not read."""

from collections.abc import Callable, Collection
from contextvars import ContextVar

from gpublas import GPUArray, hooks
from layers._core.checks import Data
from layers._core.module import Module
from layers._core.tree import RESULTS

unread: ContextVar[Callable[[Module], Collection[str]] | None] = ContextVar("unread", default=None)
"""While it is set, it names those of a layer's `RESULTS` of which only the shapes are needed."""


def spare(layer: Module, *names: str) -> None:
    """Those of these results that the layer does not read keep their shapes, and lose their values."""
    unreadBy, attributes = unread.get(), vars(layer)
    for name in unreadBy(layer) if unreadBy else ():
        if name in names and RESULTS[name] in attributes:
            attributes[RESULTS[name]] = withoutValues(attributes[RESULTS[name]])


def withoutValues(data: Data) -> Data:
    if type(data) in (list, tuple):
        return type(data)(map(withoutValues, data))
    return hooks.withoutValues(data) if isinstance(data, GPUArray) else data
