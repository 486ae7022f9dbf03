"""The classes that a model file may name, and which of a layer's attributes are its settings."""

import inspect
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Any

from gpublas import hooks
from layers._containers.composite import Composite
from layers._containers.container import ModuleList
from layers._containers.graph import Graph
from layers._core.checks import ModuleError, ModuleTypeError
from layers._core.module import Module
from layers._modules.lora import LoRALinear

# Attributes that are not saved as such, because the file has them in another form or a load derives them again.
BOOKKEEPING = frozenset(
    {"name", "train", "calctype", "_vars", "_adopted", "_device", "_versionToken", "_freezesNewVars", "_addsLoss"}
)
_OF_KINDS = {
    "Embedder": {"_padIndex", "_gotAdded"},
    "Graph": {
        "inputs",
        "outputs",
        "_children",
        "_wires",
        "_starts",
        "_ends",
        "_nodes",
        "_listsInputs",
        "_listsOutputs",
    },
    "RNN": {"state", "stateGrad"},
    "StraightThrough": {"_relaxed"},
} | {name: {"_children"} for name in ("Sequential", "Parallel", "Scan", "WhileLoop")}


@cache
def builtIn() -> dict[str, type[Module]]:
    """Our layers and the parts of our models, by the names that files use."""
    # These packages import this one, so they are looked up when a file first needs them.
    public, parts = vars(import_module("layers")).values(), import_module("layers.models._parts").PARTS
    kinds = [kind for kind in (*public, LoRALinear, *parts) if isinstance(kind, type) and issubclass(kind, Module)]
    return {kind.__name__: kind for kind in kinds}


def isBuiltIn(kind: type) -> bool:
    return builtIn().get(kind.__name__) is kind


def foundationOf(kind: type[Module]) -> type[Module]:
    """The built-in class whose constructor a load calls. For a Composite that is Module: all else is attributes."""
    return Module if issubclass(kind, Composite) else next(base for base in kind.__mro__ if isBuiltIn(base))


def settingsOf(foundation: type[Module]) -> tuple[str, ...]:
    """The constructor's arguments that the layer keeps in attributes of the same names."""
    if issubclass(foundation, (ModuleList, Graph)):
        return ()
    return tuple(name for name in inspect.signature(foundation).parameters if name != "name")


def bookkeepingOf(foundation: type[Module]) -> frozenset[str]:
    return BOOKKEEPING.union(_OF_KINDS.get(foundation.__name__, ()))


class Names:
    """The classes and functions that the caller of `loadModel` allows."""

    def __init__(self, allowed: Iterable[Any]) -> None:
        if isinstance(allowed, (str, type)) or not isinstance(allowed, Iterable):
            raise ModuleTypeError(f"loadModel: got {hooks.brief(allowed)} for classes, needs a list of classes")
        self._named: dict[str, Any] = {}
        for each in allowed:
            if not callable(each) or not hasattr(each, "__name__"):
                raise ModuleTypeError(f"loadModel: got {hooks.brief(each)} among classes, needs a class or a function")
            if self._named.setdefault(each.__name__, each) is not each:
                raise ModuleError(f"loadModel: got two classes or functions called {each.__name__!r}")

    def __getitem__(self, name: str) -> Any:
        if name not in self._named:
            raise NotAllowed(name)
        return self._named[name]


class NotAllowed(Exception):
    """A file names a class or a function that the caller did not list."""
