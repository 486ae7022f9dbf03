"""A cost made from a function, whose gradient follows from the operations that the function uses."""

from collections.abc import Callable
from typing import Any

from gpublas import Blas, GPUArray, gpuarray, hooks
from layers._containers.composite import Composite, stopGradient
from layers._core.checks import Data, ModuleError, ModuleTypeError
from layers._core.inference import inference, saving
from layers._costs.cost import Cost
from layers._settings import Setting
from layers._tape.losses import addedLosses
from layers._tape.lossscale import lossScale

Function = Callable[[Data, Data], GPUArray]


def _checkFunction(owner: str, name: str, value: Any) -> Any:
    if not callable(value):
        raise ModuleTypeError(f"{owner}: got {type(value).__name__}, needs a function of (pred, target)")
    return value


class Loss(Cost):
    """A cost made from `function(pred, target)`, which returns the error as a 0-d array.

    The gradient follows from the array operations that the function uses, as in a Composite's `forward`. Either
    argument may be a list, and the target is a constant. The function may call frozen layers.
    """

    function: Setting[Function] = Setting(_checkFunction)

    def __init__(self, function: Function, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.function = function
        self._layer = _Error()
        self._found: list[GPUArray] | None = None  # during a call, the error that came with the gradient

    def calcGrad(self, pred: Data, target: Data) -> Data:
        return self._gradient(pred, target, None)

    def calcVal(self, pred: Data, target: Data) -> float:
        with inference():
            return float(self._error(pred, target))

    def _evaluate(self, pred: Data, target: Data) -> None:
        self._found = []
        try:
            super()._evaluate(pred, target)
        finally:
            self._found = None

    def _scaledGrad(self, pred: Data, target: Data, scale: GPUArray) -> Data:
        if type(self).calcGrad is not Loss.calcGrad:
            return super()._scaledGrad(pred, target, scale)
        return self._gradient(pred, target, scale)

    def _writeError(self, pred: Data, target: Data) -> None:
        with inference():
            error = self._found.pop() if self._found else self._error(pred, target)
        error = error if error.dtype == self.devErr.dtype else error.astype(self.devErr.dtype)
        Blas.addVectorToVector(error, error, self.devErr, self._batchSizeOf(pred), 0)

    def _gradient(self, pred: Data, target: Data, scale: GPUArray | None) -> Data:
        outside = lossScale.get()
        try:
            lossScale.set(scale)  # for a Penalty that the function calls
            with saving():
                error = self._error(pred, target)
            if self._found is not None:
                self._found.append(error)
            seed = gpuarray.full((), -1, error.dtype, device=error.device) if scale is None else -scale.reshape(())
            return self._layer.backward(seed if seed.dtype == error.dtype else seed.astype(error.dtype), False)
        finally:
            lossScale.set(outside)
            self._layer._forgetCall()

    def _error(self, pred: Data, target: Data) -> GPUArray:
        pred, target = self._accept(pred, target)
        self._layer._title, self._layer._device = self._label, hooks.deviceOf(self.devErr.device)
        error: GPUArray = self._layer(pred, function=self.function, target=target)
        return error


class _Error(Composite):
    """From the prediction to the error."""

    _title = "Loss"
    _adviceOnHolding = "freeze() its layer, or add the term with addLoss() in a Composite that holds it"

    @property
    def _label(self) -> str:
        return self._title

    def forward(self, pred: Data, function: Function, target: Data) -> GPUArray:  # type: ignore[override]
        with addedLosses() as terms:
            error = function(pred, stopGradient(target))
        if terms:
            raise ModuleError(f"{self._label}: its function calls a layer that uses addLoss; return the term instead")
        if not isinstance(error, GPUArray) or error.ndim or error.dtype not in hooks.FLOATS:
            got = f"{error.dtype} of shape {error.shape}" if isinstance(error, GPUArray) else type(error).__name__
            raise ModuleTypeError(f"{self._label}: its function gave {got}, needs a 0-d array of floats, as mean() is")
        return error

    def _checkData(self, data: Data) -> None:
        """The cost has checked the devices, and any dtype will do."""
