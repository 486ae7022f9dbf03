"""From a description and its tensors to a module. Nothing in the file is trusted."""

import dataclasses
from collections.abc import Iterable
from enum import Enum
from typing import Any

import numpy as np

from gpublas import GPUArray, gpuarray, hooks
from gpublas.hooks import HostArray
from gpublas.random import Generator
from gpublas.training import seek
from layers._containers.container import Container
from layers._containers.graph import Graph
from layers._containers.node import Node
from layers._core.module import Module
from layers._core.variable import Buffer, Variable
from layers._modelfile.classes import Names, NotAllowed, bookkeepingOf, builtIn, foundationOf, isBuiltIn, settingsOf
from layers._modules.shaping import Identity
from layers._modules.weights import blankWeights
from layers._settings import Setting
from layers._storage.released import assignedChildren
from layers._storage.tensorfile import TensorFile


class Reader:
    def __init__(self, file: TensorFile, names: Names) -> None:
        self._file, self._names = file, names
        self._built: list[Any] = []
        self._unread = set(file.names)

    def model(self, parts: list[Any]) -> Module:
        """Builds the parts in order. One can refer only to those before it, so there are no cycles."""
        self._file.verify(self._file.names)
        for index, part in enumerate(parts):
            try:
                self._built.append(self._part(part))
            except NotAllowed as error:
                name = hooks.brief(error.args[0])
                raise self._file.error(f"uses {name}, which must be listed in classes=") from None
            except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
                raise self._file.error(f"has a damaged description in part {index}: {error!s:.300}") from error
        if not self._built or not isinstance(model := self._built[-1], Module):
            raise self._file.damaged("model")
        self._file.refuseAny(self._unread, "its model")
        return model

    def _part(self, part: Any) -> Any:
        match part:
            case {"layer": str(name)}:
                _require(name in builtIn(), f"{hooks.brief(name)} is no layer of this release")
                return self._layer(builtIn()[name], part)
            case {"userLayer": str(name)}:
                return self._layer(self._subclass(name, Module), part)
            case {"variable": str(name), "gradReq": str(gradReq)}:
                return self._variable(Variable(self._array(name), gradReq=gradReq), part)
            case {"buffer": str(name)}:
                return self._variable(Buffer(self._array(name)), part)
            case {"array": str(name)}:
                return self._array(name)
            case {"hostArray": str(name)}:
                return self._read(name).copy()
            case {"generator": [key, dict(draws)]}:
                seek(key, draws, generator := Generator())
                return generator
            case {"value": value}:
                return self._value(value)
        raise ValueError("it is no layer, Variable or array")

    def _read(self, name: str) -> HostArray:
        _require(name in self._unread, f"the tensor {hooks.brief(name)} is missing, or is used twice")
        self._unread.remove(name)
        return self._file.read(name)

    def _array(self, name: str) -> GPUArray:
        return gpuarray.to_gpu(self._read(name))

    def _subclass(self, name: str, base: type) -> Any:
        kind = self._names[name]
        _require(isinstance(kind, type) and issubclass(kind, base), f"{name} in classes= is no {base.__name__}")
        return kind

    def _value(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self._value(item) for item in value]
            case {"part": int(index)} if 0 <= index < len(self._built):
                return self._built[index]
            case {"float": str(text)}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(self._value(items))
            case {"set": list(items)}:
                return set(self._value(items))
            case {"dict": [list(keys), list(items)]}:
                return dict(zip(self._value(keys), self._value(items), strict=True))
            case {"dtype": str(name)}:
                return _dtypeOf(name)
            case {"scalar": [str(name), number]}:
                return np.array(hooks.toNumber("a scalar", "its value", self._value(number)), _dtypeOf(name))[()]
            case {"enum": [str(name), str(member)]}:
                return self._subclass(name, Enum)[member]
            case {"dataclass": [str(name), dict(fields)]}:
                _require(dataclasses.is_dataclass(kind := self._subclass(name, object)), f"{name} is no dataclass")
                made = object.__new__(kind)
                for key, item in self._values(fields).items():
                    _require(not key.startswith("__"), f"{hooks.brief(key)} is no field")
                    object.__setattr__(made, key, item)
                return made
            case {"named": str(name)}:
                return self._names[name]
        raise ValueError(f"{hooks.brief(value)} is no value")

    def _values(self, named: dict[str, Any]) -> dict[str, Any]:
        return {name: self._value(value) for name, value in named.items()}

    def _variable(self, var: Variable, part: dict[str, Any]) -> Variable:
        var.name, var.lrMult, var.wdMult = self._value(part["name"]), part["lrMult"], part["wdMult"]
        var._setFrozen(bool(part["frozen"]))
        var._isNewHead = bool(part["newHead"])
        return var

    def _layer(self, kind: type[Module], part: dict[str, Any]) -> Module:
        """Calls the built-in constructor, which checks the settings, and then replaces its blank Variables."""
        layer, foundation = object.__new__(kind), foundationOf(kind)
        variables, settings = self._values(part.get("vars", {})), self._values(part.get("settings", {}))
        _require(all(isinstance(var, Variable) for var in variables.values()), "one of its vars is no Variable")
        _require(set(settings) == set(settingsOf(foundation)), f"{kind.__name__} has other settings")
        dtype = _dtypeOf(part["dtype"])
        if foundation is Graph:
            settings = _placeholdersFor(**part["wiring"])
        with blankWeights(dtype, max((var.data.size for var in variables.values()), default=0)):
            foundation.__init__(layer, **settings, name=part["name"])
        for name, var in layer._vars.items():
            _require(name in variables, f"{kind.__name__} lacks {name}")
            _require(var._learns == variables[name]._learns or not isBuiltIn(kind), f"{name} is of the wrong kind")

        layer.calctype, layer.train = dtype, bool(part["train"])
        for name, var in variables.items():
            _require("." not in name, f"{hooks.brief(name)} is no name for a Variable")
            Module.setVar(layer, name, var)
        layer._freezesNewVars = bool(part.get("frozen"))
        if isinstance(layer, Container):
            _giveChildren(layer, self._values(part.get("children", {})))
        self._giveAttributes(layer, self._values(part.get("attributes", {})), dict.fromkeys(part.get("assigned", [])))
        return layer

    def _giveAttributes(self, layer: Module, attributes: dict[str, Any], assigned: Iterable[str]) -> None:
        kind = type(layer)
        for name in attributes:
            isReserved = name in bookkeepingOf(foundationOf(kind)) or name in layer._vars
            _require(name and not isReserved and not (isBuiltIn(kind) and name[0] == "_"), f"it may not set {name}")
        if not isBuiltIn(kind):
            layer.__setstate__(vars(layer) | attributes)
        else:
            for name, value in attributes.items():
                if isinstance(setting := getattr(kind, name, None), Setting):
                    setting.__set__(layer, value)
                else:
                    vars(layer)[name] = value
            declared = [name for name, each in vars(kind).items() if type(each) is Setting]
            _require(all(name in vars(layer) for name in declared), f"{kind.__name__} lacks a setting")
            getattr(layer, "_checkSettings", tuple)()
        layer._adopted = {name: list(assignedChildren(name, vars(layer).get(name), Module)) for name in assigned}
        layer._rewired()


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _dtypeOf(name: str) -> hooks.DType:
    _require(name in hooks.DTYPES, f"{hooks.brief(name)} is no dtype")
    return hooks.toDtype("loadModel", name)


def _placeholdersFor(
    parents: dict[str, Any], inputs: list[str], outputs: list[Any], lists: list[bool]
) -> dict[str, Any]:
    """The arguments for a Graph with this wiring, and with an Identity in the place of each child.

    A Graph takes its keys from its layers' names, and a child that replaced another may have a different name.
    """
    nodes: dict[str, Node] = {}

    def sources(wires: list[Any]) -> list[Any]:
        return [nodes[key] if slot is None else (nodes[key], slot) for key, slot in wires]

    for key, wires in parents.items():
        nodes[key] = Node(Identity(name=key), *sources(wires))
    starts, ends = [nodes[key] for key in inputs], sources(outputs)
    return {"inputs": starts if lists[0] else starts[0], "outputs": ends if lists[1] else ends[0]}


def _giveChildren(container: Container, children: dict[str, Any]) -> None:
    _require(all(isinstance(child, Module) for child in children.values()), "one of its children is no layer")
    _require(set(container._children) <= set(children), "it lacks a child")
    container._children = children
    if isinstance(container, Graph):
        for key, node in zip(container._wires, container._nodes, strict=True):
            node.module = children[key]
