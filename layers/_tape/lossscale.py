"""How a layer that adds a loss of its own finds the scale by which the cost's gradient has been multiplied."""

from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from gpublas import GPUArray, hooks
from layers._core.checks import ModuleError

scalingOf: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""For a Variable, or a layer that has none to go by, the LossScaling of the optimizer that is set up on it."""

lossScale: ContextVar[GPUArray | None] = ContextVar("lossScale", default=None)
"""During a backward pass, the 0-d float64 by which an added loss must be multiplied, if any."""


def link(part: Any, scaling: Any) -> None:
    """A `scaling` of None removes the link."""
    if scaling is None:
        del scalingOf[part]
    else:
        scalingOf[part] = scaling
    vars(part)["_versionToken"] = object()


def linked(parts: Iterable[Any]) -> list[Any]:
    return [part for part in parts if isinstance(part, Hashable) and part in scalingOf] if scalingOf else []


def scaledAs(owner: str, parts: list[Any], backward: Callable[..., None], /, *args: Any, **options: Any) -> None:
    """Runs the backward pass of a layer with these layers and Variables. With none linked, an outer one's holds."""
    for part in parts if hooks.watchers else ():
        hooks.assume(part, "_versionToken")
    scalings = {scaling for part in linked(parts) if (scaling := scalingOf[part]).scale is not None}
    if len(scalings) > 1:
        raise ModuleError(f"{owner}: adds a loss, but its parts have several loss scales; use one optimizer for them")
    outside = lossScale.get()
    try:
        lossScale.set(scalings.pop().scale if scalings else outside)
        backward(*args, **options)
    finally:
        lossScale.set(outside)
