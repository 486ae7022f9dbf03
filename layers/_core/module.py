"""The base of all layers: the forward and backward passes."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal, Self

from gpublas import GPUArray, autodiff, hooks
from gpublas.hooks import scopedDevice, signature, watchers
from layers._containers.node import Node
from layers._core.checks import Data, ModuleError, ModuleTypeError, acceptGrad, mapArrays, shapeOf
from layers._core.inference import assumeMode, inferring
from layers._core.survey import Survey
from layers._core.tree import LAST_CALL, RESULTS, Tree
from layers._core.variable import Structure
from layers._storage.released import upgradedLayer
from layers._storage.tensorfile import FilePath
from layers._storage.variables import Rename, loadVariables, saveVariables
from layers._tape.lossscale import scaledAs, scalingOf

OF_CALLS = {*LAST_CALL, "_history", "_lastSurvey"}
"""The attributes that calls leave in a layer, and that are no part of its state."""

_GRADIENT_METHODS = {"updateGrad", "accGradParams", "updateAllGrads"}

# What a layer has done since its last backward pass, or before that one.
_NO_CALL, _ONE_CALL, _SEVERAL_CALLS, _BACKWARD_AFTER_SEVERAL = range(4)
_CALLED_TWICE = (
    "was called several times, but remembers only its last call, which both backward passes use. "
    "To use a layer twice, call it in the forward() of a Composite"
)


class _Forgotten:
    """The token of a call that saved nothing."""


def _result(name: str) -> Any:
    """An attribute that calls bind. A recording that reads it from an eager call is dropped when the next binds it."""
    stored = RESULTS[name]

    def read(layer: "Module") -> Any:
        if watchers:
            hooks.assume(layer, stored)
        try:
            return layer.__dict__[stored]
        except KeyError:
            if name == "forBackward" or type(layer._callToken) is _Forgotten:
                raise layer._noForwardPass(name) from None
            return None

    return property(read, lambda layer, value: Tree.__setattr__(layer, name, value))


class Module(Tree):
    """The base class of all layers. `layer(x)` runs the forward pass, and `layer.backward(grad)` the backward pass.

    To write a layer, define `updateData`, `updateGrad` and, if it has Variables, `accGradParams`. Where the two
    gradients share work, define `updateAllGrads` in place of the last two. These methods get C-contiguous arrays, and
    need not allow for shared or frozen Variables. Inside them, the default device is the layer's. To write only a
    forward pass, subclass `Composite` instead.

    A call leaves its input in `inData` and its output in `data`, and may save anything else that the backward pass
    needs in `forBackward`. The backward pass leaves the input's gradient in `grad`. Every gradient is a descent
    direction, −∂loss/∂x.

    Assign a Variable to an attribute to add it to the layer. `layer.W` then gives its data, and assigning an array to
    `layer.W` copies the values in. A layer that is held in a public attribute, or in a list, tuple or dict there, is a
    child: it is trained, saved and moved with its parent.

    `calctype` is the dtype that the layer computes in, and `train` says whether it is in train mode.
    """

    inData: Data = _result("inData")
    data: Data = _result("data")
    grad: Data = _result("grad")
    forBackward: Any = _result("forBackward")

    _inputKind: ClassVar[Literal["floats", "ids", "any"] | None] = None  # if given, `dataShapeFrom` checks inputs too
    _optionNames: ClassVar[frozenset[str]] = frozenset()  # of the forward pass; "**" stands for any
    _hasJointBackward: ClassVar[bool] = False
    _isTaped: ClassVar[bool] = False  # the walk along a tape applies each Variable's momentum once by itself
    _boundInData = _boundData = _boundGrad = _boundForBackward = None
    _callToken: object = None  # a new one for each call
    _lastSurvey: Survey | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._optionNames = optionsOf(cls, "updateData", Module)
        nearest = next(base for base in cls.__mro__ if _GRADIENT_METHODS & set(vars(base)))
        cls._hasJointBackward = "updateAllGrads" in vars(nearest)

    def __getstate__(self) -> Any:
        """A copy has the weights and the settings, and no memory of the last call."""
        state = {name: value for name, value in vars(self).items() if name not in OF_CALLS}
        whole = super().__getstate__()
        return (state, whole[1]) if isinstance(whole, tuple) else state  # the second part holds a subclass's slots

    def __setstate__(self, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(upgradedLayer(type(self), attributes, RESULTS))
        for name, value in slots.items():
            object.__setattr__(self, name, value)

    def updateData(self, data: Data) -> None:
        """Computes the output and stores it in `self.data`. Define it in a subclass, and call the layer to run it."""
        cure = "; to write only forward, subclass Composite" if hasattr(type(self), "forward") else ""
        raise NotImplementedError(f"{self._label} does not define updateData{cure}")

    def updateGrad(self, grad: Data) -> None:
        """Computes the input's gradient from `grad`, the output's gradient, and stores it in `self.grad`."""
        if type(self).updateAllGrads is Module.updateAllGrads:
            raise NotImplementedError(f"{self._label} does not define updateGrad")
        self.updateAllGrads(grad, False, True, 1, 0)

    def accGradParams(self, grad: Data, scale: float = 1, momentum: float = 0) -> None:
        """Computes the Variables' gradients from `grad`, the output's gradient.

        Each Variable's gradient must become scale·new + momentum·old, where `new` is the one just computed.
        """
        if type(self).updateAllGrads is not Module.updateAllGrads:
            kept = self._boundGrad
            self.updateAllGrads(grad, True, False, scale, momentum)
            self.grad = kept
        elif self._surveyed().learns:
            message = f"{self._label} has Variables but does not define accGradParams"
            if any(var._learns for layer in self._namedLayers(late=False).values() for var in layer._vars.values()):
                raise NotImplementedError(message)
            cure = "if it only refers to those layers, start the attribute's name with _"
            warnings.warn(f"{message}, so it gives them no gradient; {cure}", RuntimeWarning, stacklevel=2)

    def updateAllGrads(self, grad: Data, updParamGrads: bool, updGrad: bool, scale: float, momentum: float) -> None:
        """Does the work of `updateGrad` if `updGrad`, and that of `accGradParams` if `updParamGrads`."""
        # Children's parameter gradients may need the data gradients that flow between them.
        if updGrad or (updParamGrads and self._surveyed().below and type(self).updateGrad is not Module.updateGrad):
            self.updateGrad(grad)
        if updParamGrads:
            self.accGradParams(grad, scale, momentum)

    def gradOf(self, name: str) -> GPUArray | None:
        """Returns the array to write the gradient of this layer's Variable `name` to.

        It returns None if the layer has no such Variable, or if the Variable is not trained.
        """
        var = self._vars.get(name)
        return var.grad if var is not None and var.isTrained else None

    def dataShapeFrom(self, shape: Any) -> Any:
        """Returns the shape of the output for an input of this shape, without computing anything.

        Where the input or the output is a list of arrays, its shape is a list of shapes.
        """
        raise NotImplementedError(f"{self._label} does not define dataShapeFrom")

    def node(self, *parents: Any) -> Node:
        """Returns a Node that places this layer in a Graph, where it takes the outputs of `parents`.

        A parent is a Node, or `(node, slots)` to pick from the list that the node gives. A node without parents is an
        input of the Graph.
        """
        return Node(self, *parents)

    def save(self, path: FilePath) -> None:
        """Writes the Variables to a safetensors file. If writing fails, any old file is left as it was."""
        saveVariables(self, path)

    def load(self, path: FilePath, *, rename: Rename | None = None, strict: bool = True) -> Self:
        """Loads the weights that `save` or `saveCheckpoint` wrote, and returns the layer.

        Floats are converted to the layer's dtype. If the file does not fit the layer, an error is raised and nothing
        changes.

        `rename(name)` maps a name in the file to one in `vars`, or to None to leave the tensor out. With
        `strict=False`, tensors that the layer lacks are ignored, and Variables that the file lacks stay as they are.
        """
        loadVariables(self, path, rename, bool(strict))
        return self

    def __call__(self, data: Data, **options: Any) -> Data:
        """Runs the forward pass on `data`, an array or a list of arrays, and returns the output.

        Keyword options, such as `lengths`, are passed on to the layer's `updateData` or `forward`.
        """
        if watchers and (call := getattr(autodiff.currentTracer(), "callLayer", None)):  # in a Composite's forward
            return call(self, data, options)
        if type(data) is not GPUArray or signature(data) is not self._surveyed().accepted:
            data = self._acceptData(data)
        state = self.__dict__
        state.pop("_boundForBackward", None)  # its buffers can serve this call
        state["_boundInData"], state["_callToken"] = data, object()
        if watchers:
            hooks.keep(self, "_boundInData", "_boundForBackward", "_callToken")
        try:
            self._run("forward", self.updateData, data, **options)
        except BaseException:
            state["_boundInData"] = None  # it no longer goes with `data`, so a backward pass must not use the two
            raise
        if "_callToken" not in state:  # the layer has made its Variables meanwhile
            state.update(_boundInData=state.get("_boundInData", data), _callToken=object())
        state["_history"] = _SEVERAL_CALLS if state.get("_history") in (_ONE_CALL, _SEVERAL_CALLS) else _ONE_CALL
        output = state.get("_boundData")
        if inferring.get():
            self._forgetCall()
            if scopedDevice.get() is None:  # only a layer's methods set it, so this call is the outermost
                self.data = output
        return output

    def backward(
        self,
        grad: Data,
        updParamGrads: bool = True,
        updGrad: bool = True,
        scale: float = 1,
        momentum: float = 0,
        **options: Any,
    ) -> Data:
        """Runs the backward pass of the last call. It takes the output's gradient, and returns the input's.

        Each Variable's gradient becomes scale·new + momentum·old, where `new` is summed over the layers that share it.
        So by default the old gradient is replaced, and with `momentum=1` the new one is added to it.

        `updParamGrads=False` skips the Variables' gradients. `updGrad=False` skips the input's, and None is returned.
        """
        state, survey = self.__dict__, self._surveyed()
        if state.get("_boundInData") is None:
            raise self._noForwardPass()
        data: Data = state.get("_boundData")
        like = signature(grad) if type(grad) is type(data) is GPUArray else None
        if like is None or like is not signature(data) or not like.contiguous:
            grad = acceptGrad(self._label, grad, data)
        if type(scale) is not int or type(momentum) is not int:  # as the defaults are
            scale = hooks.toNumber("backward", "scale", scale)
            momentum = hooks.toNumber("backward", "momentum", momentum)
        if watchers:
            hooks.assume(self, "_callToken")  # a replay would use the arrays of this call for ever
        if updParamGrads := updParamGrads and not survey.frozen:
            history = state.get("_history")
            if history == _BACKWARD_AFTER_SEVERAL and (momentum or (survey.variables and not survey.written)):
                warnings.warn(f"{self._label} {_CALLED_TWICE}", RuntimeWarning, stacklevel=2)
            state["_history"] = _BACKWARD_AFTER_SEVERAL if history == _SEVERAL_CALLS else _NO_CALL
            if survey.decaysFirst and momentum != 1 and not (self._isTaped and self._hasJointBackward):
                for var in survey.written:
                    var._scaleGrad(momentum)
                momentum = 1
        method = type(self).updateAllGrads if self._hasJointBackward else Module.updateAllGrads
        if survey.addsLoss and (scalingOf or watchers):
            method = partial(scaledAs, self._label, [self, *survey.below, *survey.variables], method)
        self._run("backward", method, self, grad, updParamGrads, updGrad, scale, momentum, **options)
        if not updGrad:
            self.grad = None
        return self._boundGrad

    def _forgetCall(self) -> None:
        hooks.keep(self, *LAST_CALL)
        for name in LAST_CALL:
            self.__dict__.pop(name, None)
        self.__dict__.update(_callToken=_Forgotten(), _history=_NO_CALL)

    def _noForwardPass(self, wanted: str = "forBackward") -> ModuleError:
        if type(self._callToken) is not _Forgotten:
            return ModuleError(f"{self._label}: backward needs a forward pass first; call the layer on its input")
        cure, modes = "in a Composite, use stopGradient() on its result", "inference(), recompute or keepResults=False"
        what = f"what backward needs; {cure}" if wanted == "forBackward" else wanted
        return ModuleError(f"{self._label}: its last call was under {modes}, and did not keep {what}")

    def _surveyed(self) -> Survey:
        survey = self._lastSurvey
        if survey is None or survey.epoch is not Structure.epoch or (survey.collections and not survey.isCurrent):
            survey = self.__dict__["_lastSurvey"] = Survey(self)
        return survey

    def _takesOption(self, name: str) -> bool:
        return name in self._optionNames or "**" in self._optionNames

    def _awaitsVars(self) -> bool:
        methods = (type(self).accGradParams, type(self).updateAllGrads)
        return not self._vars and methods != (Module.accGradParams, Module.updateAllGrads)

    def _acceptData(self, data: Data) -> Data:
        data, survey = mapArrays(self._label, data, hooks.contiguous), self._surveyed()
        if (signatures := mapArrays(self._label, data, signature)) != survey.accepted:
            self._checkData(data)
            survey.accepted = signatures
        return data

    def _checkData(self, data: Data) -> None:
        mapArrays(self._label, data, self._checkArray)
        if self._inputKind:
            self.dataShapeFrom(shapeOf(data))

    def _checkArray(self, array: GPUArray) -> None:
        label, dtype = self._label, array.dtype
        if self._inputKind == "ids" and dtype not in hooks.INDICES:
            raise ModuleTypeError(f"{label}: the ids are {dtype}, needs int32 or int64; call ids.astype('int32')")
        if array.device != self.device:
            raise ModuleError(
                f"{label}: got data on {array.device}, but the layer is on {self.device}; "
                f"call data.to({self.device!r}) or layer.to({array.device!r})"
            )
        cure = f"call data.astype('{self.calctype}')"
        if dtype != self.calctype and dtype in hooks.FLOATS:
            raise ModuleTypeError(
                f"{label}: got {dtype} data, but the layer computes in {self.calctype}; "
                f"{cure} or layer.calcMode('{dtype}')"
            )
        if dtype != self.calctype and self._inputKind == "floats":
            raise ModuleTypeError(f"{label}: got {dtype} data, needs {self.calctype}; {cure}")

    def _run(self, phase: str, method: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """Calls one of the module's methods on its device, and tells a recording or a profile of it."""
        outside = scopedDevice.get()
        if outside is self._device and not watchers:  # an inner layer
            return method(*args, **options)
        try:
            scopedDevice.set(self._device)  # in here, because Ctrl-C may come right after it
            if not watchers:
                return method(*args, **options)
            assumeMode()
            hooks.assume(self, "train", "_versionToken")
            if (survey := self._lastSurvey) and survey.collections:
                hooks.assume(survey, "isCurrent")
            for var in self._vars.values():
                hooks.assume(var, "_versionToken")
            with hooks.scope(f"{self._label} {phase}"):
                return method(*args, **options)
        finally:
            scopedDevice.set(outside)


def optionsOf(kind: type, method: str, root: type) -> frozenset[str]:
    """The keywords that a method takes. With `**options` it takes those of the method that it overrides too."""
    names: set[str] = set()
    for base in kind.__mro__[: kind.__mro__.index(root)]:
        if method in vars(base):
            parameters = list(inspect.signature(getattr(base, method)).parameters.values())
            names.update(each.name for each in parameters[2:] if each.kind is not each.VAR_KEYWORD)
            if not any(each.kind is each.VAR_KEYWORD for each in parameters):
                return frozenset(names)
    return frozenset(names | {"**"})
