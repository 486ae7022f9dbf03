"""From a module to its description and its tensors."""

import dataclasses
import inspect
import math
from enum import Enum
from typing import Any

import numpy as np

from gpublas import GPUArray, autodiff, gpuarray, hooks
from gpublas.random import Generator
from gpublas.training import positionOf
from layers._containers.container import Container
from layers._containers.graph import Graph
from layers._core.checks import ModuleError
from layers._core.module import Module
from layers._core.variable import Buffer, Variable
from layers._modelfile.classes import bookkeepingOf, foundationOf, isBuiltIn, settingsOf
from layers._modelfile.limits import DEEPEST
from layers._settings import AddedSetting
from layers._storage.variables import storedVariables

_OTHER_TENSORS = ".model."  # no Variable's name begins with a dot


class Writer:
    """Describes a module as a list of `parts`, and collects its `tensors`.

    Each layer, Variable, array and Generator is one part, as is a list, set, dict or dataclass that is held in several
    places. A part comes after all that it holds, so the module is the last.
    """

    def __init__(self, module: Module) -> None:
        self._repeated: dict[int, object] = {}  # by id, the lists and the like that were met more than once
        self._describe(module)
        if self._repeated:  # each was written out where it was first met
            self._describe(module)

    def _describe(self, module: Module) -> None:
        self.parts: list[dict[str, Any]] = []
        self._met: dict[int, object] = {}
        self._places: dict[int, int | None] = {}  # by id; None while a part is being described
        self._described: list[object] = []  # keeps those ids in use
        self._names: dict[str, object] = {}
        self._memories: dict[int, list[tuple[GPUArray, str, Variable | None]]] = {}
        try:
            self.tensors, self.shared = storedVariables(module)
            self._tensorNames = {var: name for name, var in module.vars.items() if name in self.tensors}
            self._value(module, "model", 0)
        except RecursionError:
            raise self.error("the model", f"has layers inside each other more than {DEEPEST} deep") from None

    @staticmethod
    def error(what: str, problem: str) -> ModuleError:
        return ModuleError(f"saveModel: {what} {problem}")

    def _value(self, value: Any, where: str, depth: int) -> Any:
        """The value as JSON, or a reference to its part."""
        isPart = isinstance(value, (Module, Variable, GPUArray, Generator)) or type(value) is np.ndarray
        if not isPart and (type(value) in (list, set, dict) or dataclasses.is_dataclass(type(value))):
            if id(value) in self._met:
                self._repeated[id(value)] = value
            self._met[id(value)], isPart = value, id(value) in self._repeated
        return {"part": self._placeOf(value, where)} if isPart else self._spelt(value, where, depth)

    def _spelt(self, value: Any, where: str, depth: int) -> Any:
        """The value as JSON. One that JSON cannot express becomes a dict whose only key says what it is."""
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if depth > DEEPEST // 2:
            raise self.error(where, "nests too deeply")

        def listed(items: Any) -> list[Any]:
            return [self._value(item, f"{where}[{index}]", depth + 1) for index, item in enumerate(items)]

        if kind is float:
            return {"float": str(value)}
        if kind is list:
            return listed(value)
        if kind in (tuple, set):
            return {kind.__name__: listed(value)}
        if kind is dict:
            items = [self._value(item, f"{where}[{hooks.brief(key)}]", depth + 1) for key, item in value.items()]
            return {"dict": [listed(value), items]}
        if isinstance(value, np.dtype) and value.name in hooks.DTYPES:
            return {"dtype": value.name}
        if isinstance(value, np.generic) and value.dtype.name in hooks.DTYPES:
            return {"scalar": [value.dtype.name, self._value(value.item(), where, depth)]}
        if isinstance(value, Enum) and value.name in kind.__members__:  # a combination of flags is no member
            return {"enum": [self._nameOf(kind, where), value.name]}
        if dataclasses.is_dataclass(kind):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
            fields |= getattr(value, "__dict__", {})
            return {"dataclass": [self._nameOf(kind, where), self._attributes(fields, where, depth + 1)]}
        if callable(value) and hasattr(value, "__name__") and not inspect.ismethod(value):
            return {"named": self._nameOf(value, where)}
        raise self.error(
            where,
            f"is a {kind.__name__}, which a model file cannot hold. Keep it in the class and not the instance, "
            "or leave it out in __getstate__ and make it again in __setstate__",
        )

    def _attributes(self, attributes: dict[str, Any], where: str, depth: int = 0) -> dict[str, Any]:
        return {name: self._value(value, f"{where}.{name}", depth) for name, value in attributes.items()}

    def _nameOf(self, thing: Any, where: str) -> str:
        name: str = thing.__name__
        if self._names.setdefault(name, thing) is not thing:
            raise self.error(where, f"uses a second class or function called {name!r}; give each a name of its own")
        return name

    def _placeOf(self, thing: Any, where: str) -> int:
        if id(thing) not in self._places:
            self._places[id(thing)] = None
            self._described.append(thing)
            self.parts.append(self._part(thing, where))
            self._places[id(thing)] = len(self.parts) - 1
        if (place := self._places[id(thing)]) is None:
            cycle = "refers to a layer that holds it" if isinstance(thing, Module) else "contains itself"
            raise self.error(where, f"{cycle}, and a model file cannot hold such a cycle")
        return place

    def _part(self, thing: Any, where: str) -> dict[str, Any]:
        if isinstance(thing, Module):
            return self._layer(thing, where)
        if isinstance(thing, Variable):
            return self._variable(thing, where)
        if isinstance(thing, Generator):
            return {"generator": positionOf(thing)}
        if isinstance(thing, GPUArray):
            return {"array": self._tensor(thing, where)}
        if type(thing) is not np.ndarray:
            return {"value": self._spelt(thing, where, 0)}
        if thing.dtype.name not in hooks.DTYPES:
            raise self.error(where, f"is a NumPy array of {thing.dtype}, which a model file cannot hold")
        return {"hostArray": self._tensor(gpuarray.to_gpu(thing), where)}

    def _tensor(self, array: GPUArray, where: str, var: Variable | None = None) -> str:
        """Stores an array and returns its name. It refuses a view of a Variable, which a load would make a copy."""
        neighbours = self._memories.setdefault(autodiff.serialOf(array), [])
        for other, place, otherVar in neighbours:
            if (var or otherVar) and autodiff.overlap(array, other):
                raise self.error(where, f"shares its memory with {place}; take views of Variables in the methods")
        neighbours.append((array, where, var))
        name = (var and self._tensorNames.get(var)) or f"{_OTHER_TENSORS}{len(self.parts)}"
        self.tensors[name] = array
        return name

    def _variable(self, var: Variable, where: str) -> dict[str, Any]:
        if type(var) not in (Variable, Buffer):
            raise self.error(where, f"is a {type(var).__name__}, and a model file holds only Variables and Buffers")
        return {
            "variable" if var._learns else "buffer": self._tensor(var.data, where, var),
            "name": self._value(var.name, f"{where}.name", 0),
            "gradReq": str(var._thawed or var.gradReq),
            "lrMult": var.lrMult,
            "wdMult": var.wdMult,
            "frozen": var.isFrozen,
            "newHead": var._isNewHead,
        }

    def _layer(self, layer: Module, where: str) -> dict[str, Any]:
        kind, state = type(layer), layer.__getstate__()
        if not isinstance(state, dict):
            raise self.error(where, f"is a {kind.__name__}, whose state is not a dict; it may have __slots__")
        isOurs, foundation = isBuiltIn(kind), foundationOf(kind)
        # A setting that the first release lacked is kept after an underscore, since a subclass may use its name.
        settings = {
            name: getattr(layer, f"_{name}" if isinstance(getattr(foundation, name, None), AddedSetting) else name)
            for name in settingsOf(foundation)
        }
        attributes = {
            name: value
            for name, value in state.items()
            if name not in bookkeepingOf(foundation) and not (name in settings and value is settings[name])
        }
        if isOurs and (private := next((name for name in attributes if name.startswith("_")), None)):
            raise self.error(f"{where}.{private}", "is a private attribute of a built-in layer; drop the underscore")
        settings = {name: value.value if isinstance(value, Enum) else value for name, value in settings.items()}
        part: dict[str, Any] = {"layer": kind.__name__} if isOurs else {"userLayer": self._nameOf(kind, where)}
        part |= {"name": layer.name, "dtype": layer.calctype.name, "train": bool(layer.train)}
        optional = {
            "frozen": layer._freezesNewVars,
            "vars": self._attributes(layer._vars, where),
            "children": self._attributes(layer._children, where) if isinstance(layer, Container) else None,
            "wiring": _wiringOf(layer) if isinstance(layer, Graph) else None,
            "settings": self._attributes(settings, where),
            "attributes": self._attributes(attributes, where),
            "assigned": list(layer._adopted),
        }
        return part | {key: value for key, value in optional.items() if value}


def _wiringOf(graph: Graph) -> dict[str, Any]:
    return {
        "parents": {key: list(map(list, wires)) for key, wires in graph._wires.items()},
        "inputs": graph._starts,
        "outputs": list(map(list, graph._ends)),
        "lists": [graph._listsInputs, graph._listsOutputs],
    }
