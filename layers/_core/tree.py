"""The half of a Module that holds things: its Variables, its children, its dtype, device and mode."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from gpublas import Blas, GPUArray, hooks
from gpublas.hooks import watchers
from layers._core.checks import ModuleError, ModuleTypeError, labelOf
from layers._core.children import childrenIn
from layers._core.variable import Structure, Variable
from layers._display import describe
from layers._habits import adviceOn
from layers._storage.released import assignedChildren

RESULTS = {"inData": "_boundInData", "data": "_boundData", "grad": "_boundGrad", "forBackward": "_boundForBackward"}
"""What a call binds, and the attributes that hold it."""

LAST_CALL = (*RESULTS.values(), "_callToken")


class Tree:
    """`self.W` is `self.vars["W"].data`, and assigning to it copies in.

    A Module in a public attribute is a child, and so is each one in a list, a tuple or a dict there.
    """

    _children: Mapping[str, Any] = {}  # a container's, in the order in which they run
    _tracksRows: ClassVar[bool] = False  # whether it notes the rows that it writes of a sparse Variable's gradient
    _hasLateChildren: ClassVar[bool] = True  # False for kinds of layer that the first release did not have
    _versionToken: object = None  # recordings hold only while this stays
    _freezesNewVars = False
    _addsLoss = False  # whether its backward pass adds the gradient of a loss of its own

    def __init__(self, name: str | None = None) -> None:
        if name is not None and not (isinstance(name, str) and name and "." not in name):
            raise ModuleError(f"{type(self).__name__}: got name={name!r}, needs a non-empty string without dots")
        self._vars: dict[str, Variable] = {}
        self._adopted: dict[str, list[str]] = {}  # the keys of each attribute's `assignedChildren`
        self.name = name
        self.train = True
        self.calctype: hooks.DType = np.dtype(np.float32)
        self._device = hooks.deviceOf(None)

    def __getattr__(self, name: str) -> Any:
        if "_vars" not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no {name!r}: its __init__ must call super().__init__()")
        if name in self._vars:
            return self._vars[name].data
        raise AttributeError(f"{self._label} has no attribute {name!r}{adviceOn(name)}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in RESULTS:  # several times in each step
            self.__dict__[RESULTS[name]] = value
            if watchers:
                hooks.keep(self, RESULTS[name])
        elif isinstance(value, Variable):
            self.setVar(name, value)
        elif name in self.__dict__.get("_vars", ()):
            self._copyIn(name, value)
        else:
            if name == "calctype":
                value = hooks.toDtype(type(self).__name__, value, hooks.FLOATS)
                if value is not vars(self).get(name, value):
                    self._rewired()
            elif name[0] != "_":
                self._noteChildren(name, value)
            if watchers and isinstance(value, (GPUArray, list, tuple, type(None))):
                hooks.keep(self, name)
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        self._noteChildren(name, None)
        object.__delattr__(self, RESULTS.get(name, name))

    def _copyIn(self, name: str, value: Any) -> None:
        try:
            self._vars[name].data = value
        except (TypeError, ValueError) as error:
            kind = ModuleTypeError if isinstance(error, TypeError) else ModuleError
            raise kind(f"{self._label}: cannot assign to {name!r}: {error}") from None

    @property
    def device(self) -> str:
        """The name of the device that the layer computes on."""
        return self._device.name

    @property
    def _label(self) -> str:
        return labelOf(self)

    def _rewired(self) -> None:
        """Drops the last call, the recordings, and all that was derived from the structure."""
        for name in LAST_CALL:
            vars(self).pop(name, None)
        vars(self)["_versionToken"] = object()
        Structure.changed()

    def _noteChildren(self, name: str, value: Any) -> None:
        """An attribute is about to get this value."""
        first = value[0] if isinstance(value, (list, tuple)) and value else value
        if isinstance(first, Tree) or name in vars(self).get("_adopted", ()):
            children = assignedChildren(name, value, Tree)
            self._adopt(children, self._adopted.get(name, []))
            self._adopted.pop(name, None)
            if children:
                self._adopted[name] = list(children)
        elif childrenIn({"new": value, "old": vars(self).get(name)}, Tree):
            vars(self)["_versionToken"] = object()
            Structure.changed()
        elif name not in vars(self) and isinstance(value, (list, dict)):  # it may get children later
            Structure.changed()

    def _adopt(self, children: Mapping[str, "Tree"], replaced: list[str]) -> None:
        if any(layer is self for child in children.values() for layer in child._namedLayers(late=False).values()):
            raise ModuleError(f"{self._label}: cannot contain itself")
        self._rewired()

    def _isAdopted(self, key: str) -> bool:
        return key in self._adopted.get(key.partition("[")[0], ())

    def _childLayers(self) -> dict[str, Any]:
        return {**self._children, **childrenIn(vars(self), Tree)}

    def _namedLayers(self, late: bool = True) -> dict[str, Any]:
        """This layer and all below it, by what comes before their Variables' names: "", "blocks[0]." and so on.

        A layer that a container or the attributes of a three-method layer hold twice has both names. Other aliases
        count once. Late children (see `assignedChildren`) come last, and only with `late`.
        """
        named: dict[str, Any] = {}
        seen: set[int] = set()
        waiting = [("", self)]
        for prefix, layer in waiting if late else waiting[:]:
            if id(layer) not in seen:
                layer._enter(prefix, {id(layer)}, named, seen, waiting)
        return named

    def _enter(self, prefix: str, above: set[int], named: dict[str, Any], seen: set[int], waiting: list[Any]) -> None:
        named[prefix] = self
        seen.add(id(self))
        for key, child in self._childLayers().items():
            if self._hasLateChildren and key not in self._children and not self._isAdopted(key):
                waiting.append((f"{prefix}{key}.", child))
            elif id(child) not in (above if self._hasLateChildren else seen):
                child._enter(f"{prefix}{key}.", above | {id(child)}, named, seen, waiting)

    def _walk(self) -> Iterator[Any]:
        """This layer, then each one below it once."""
        return iter({id(layer): layer for layer in self._namedLayers().values()}.values())

    @property
    def vars(self) -> dict[str, Variable]:
        """A dict of the Variables of this layer and all layers inside it, by name.

        Those of children have dotted names, such as "0.W". A shared Variable appears once for each layer that uses it.
        """
        layers = self._namedLayers()
        found = _Vars((prefix + name, var) for prefix, layer in layers.items() for name, var in layer._vars.items())
        found.holder = self
        return found

    def _distinctVars(self) -> list[Variable]:
        return list({var: None for layer in self._namedLayers().values() for var in layer._vars.values()})

    def _holderOf(self, name: str) -> tuple["Tree", str]:
        holder, rest = self, name
        while "." in rest:
            children = holder._childLayers()
            if (key := next((key for key in children if rest.startswith(f"{key}.")), None)) is None:
                raise ModuleError(f"{self._label}: {name!r} names no child; the choices are {list(children)}")
            holder, rest = children[key], rest[len(key) + 1 :]
        return holder, rest

    def getVar(self, name: str) -> Variable:
        """Returns the Variable that has this name in `vars`, such as "0.W"."""
        holder, last = self._holderOf(name)
        if last not in holder._vars:
            raise ModuleError(f"{self._label}: has no Variable {name!r}, only {list(self.vars)}")
        return holder._vars[last]

    def setVar(self, name: str, var: Variable) -> None:
        """Adds a Variable, or replaces one by another of the same shape. Give two layers the same one to share it."""
        if not isinstance(var, Variable):
            raise ModuleTypeError(f"{self._label}: got {type(var).__name__} for {name!r}, needs a Variable")
        holder, last = self._holderOf(name)
        holder._checkVar(last, var)
        if holder is not self and not holder._awaitsVars():
            holder.getVar(last)  # a dotted name only replaces, so that a misspelt one is refused
        holder._addVar(last, var)

    def _checkVar(self, name: str, var: Variable) -> None:
        if name in vars(self) or (hasattr(type(self), name) and name not in ("freeze", "unfreeze")):
            raise ModuleError(f"{self._label}: a Variable cannot be called {name!r}, which is an attribute already")
        old = self._vars.get(name)
        if old and var.data.shape != old.data.shape:
            raise ModuleError(f"{self._label}: got shape {var.data.shape} for {name!r}, needs {old.data.shape}")
        bound = old or (var._learns and any(other._learns for other in self._vars.values()))
        dtype = (old or var)._dtypeIn(self.calctype) if bound else var.data.dtype
        if self._vars and (var.data.dtype, var.data.device) != (dtype, self.device):
            raise ModuleTypeError(
                f"{self._label}: got {var.data.dtype} on {var.data.device} for {name!r}, "
                f"needs {dtype} on {self.device}; call calcMode() or to() first"
            )

    def _addVar(self, name: str, var: Variable) -> None:
        """The first parameter decides the layer's dtype and device, and Buffers follow that dtype."""
        if self._freezesNewVars and name not in self._vars:
            var._setFrozen(True)
        if var._learns:
            self.calctype = var.data.dtype
        self._vars[name], self._device = var, hooks.deviceOf(var.data.device)
        for each in self._vars.values():
            if not each._learns and each.data.dtype != each._dtypeIn(self.calctype):
                each._rebind(each.data.astype(each._dtypeIn(self.calctype)), None)
        self._rewired()

    def _awaitsVars(self) -> bool:
        """Whether it is a layer whose Variables are still to be made."""
        return False

    def _awaitedShapes(self, stored: Callable[[str], hooks.Shape]) -> dict[str, hooks.Shape]:
        """The Variables that it can make without a first call, given the shapes that a file has for them."""
        return {}

    def _makeAwaited(self, shapes: dict[str, hooks.Shape]) -> None:
        """Makes those of `_awaitedShapes`."""

    def updateParams(self, learnRate: float) -> None:
        """Takes a step of plain gradient descent: each trained Variable gets data += learnRate·lrMult·grad."""
        learnRate = hooks.toNumber(f"{self._label}.updateParams", "learnRate", learnRate)
        for var in self._assumedVars():
            if var.isTrained:
                Blas.toVectorAddVector(var.data, var._gradForUpdate(), learnRate * var.lrMult)

    def zeroGradParams(self) -> None:
        """Sets the gradients of the Variables to 0."""
        for var in self._assumedVars():
            var._scaleGrad(0)

    def _assumedVars(self) -> list[Variable]:
        """The distinct Variables. A recording that is being made holds only while they stay as they are."""
        variables = self._distinctVars()
        for owner in (*self._walk(), *variables) if watchers else ():
            hooks.assume(owner, "_versionToken")
        return variables

    def freeze(self) -> Self:
        """Stops the training of this layer and all layers inside it, and returns it.

        A frozen BatchNorm uses its running statistics, even in train mode, and no longer updates them.
        """
        return self._setFrozenTo(True)

    def unfreeze(self) -> Self:
        """Undoes `freeze`, and returns the layer. Each Variable gets back the `gradReq` that it had before."""
        return self._setFrozenTo(False)

    def _setFrozenTo(self, frozen: bool) -> Self:
        for layer in self._walk():
            layer._freezesNewVars = frozen
            for var in layer._vars.values():
                var._setFrozen(frozen)
        return self

    def trainMode(self) -> Self:
        """Puts this layer and all layers inside it in train mode, which is how they start, and returns it."""
        return self._setMode(True)

    def evalMode(self) -> Self:
        """Puts this layer and all layers inside it in eval mode, and returns it.

        In eval mode Dropout does nothing, and BatchNorm uses its running statistics.
        """
        return self._setMode(False)

    def _setMode(self, train: bool) -> Self:
        for layer in self._walk():
            hooks.assume(layer, "train")
            hooks.keep(layer, "train")
            layer.train = train
        return self

    def calcMode(self, dtype: Any) -> Self:
        """Converts the Variables to a float dtype, and returns the layer. Float inputs must then have that dtype."""
        target = hooks.toDtype(f"{self._label}.calcMode", dtype, hooks.FLOATS)

        def convert(var: Variable, array: GPUArray) -> GPUArray:
            return array if array.dtype == var._dtypeIn(target) else array.astype(var._dtypeIn(target))

        return self._convert("calctype", target, convert)

    def to(self, device: str) -> Self:
        """Moves the Variables to a device, and returns the layer. Inputs must then be on that device too."""
        target = hooks.deviceOf(device, f"{self._label}.to")
        return self._convert("_device", target, lambda _, array: array.to(target.name))

    def _convert(self, attribute: str, target: object, convert: Callable[[Variable, GPUArray], GPUArray]) -> Self:
        # Everything is converted before anything is rebound, so that running out of memory changes nothing.
        converted = [
            (var, convert(var, var.data), None if var._grad is None else convert(var, var._grad))
            for var in self._distinctVars()
        ]
        for var, data, grad in converted:
            if data is not var.data:
                var._rebind(data, grad)
        for layer in self._walk():
            if getattr(layer, attribute) != target:
                setattr(layer, attribute, target)
                layer._rewired()
        return self

    def __repr__(self) -> str:
        return describe(self)


class _Vars(dict[str, Variable]):
    """A layer's `vars`, where assigning is `setVar`."""

    holder: Tree

    def __setitem__(self, name: str, var: Variable) -> None:
        self.holder.setVar(name, var)
        super().__setitem__(name, var)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
