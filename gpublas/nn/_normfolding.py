"""Folding a batch normalisation into the constant weights of the product before it.

Whether that is valid depends on what the caller does with the product's result, which is known only afterwards. So a
product's launches are held back. If `batchNorm` gets the result, it is answered by a new product with folded weights.
The held launches run only if anything else needs the result, or is about to overwrite what they read.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from gpublas._backends.base import Role
from gpublas._core import tape
from gpublas._core._dispatch import Operation
from gpublas._core.array import GPUArray, viewOf
from gpublas._core.constants import derived, isConstant
from gpublas._core.dtypes import wide
from gpublas._core.launch import Launch
from gpublas._core.tracing import Follower
from gpublas._ops.checks import overlap
from gpublas.nn._batchnorm import batchNorm
from gpublas.nn._convolution import convolution, deconvolution
from gpublas.nn._convolve import winograd
from gpublas.nn._linear import linear

Result = TypeVar("Result")

_PRODUCTS = linear, convolution, deconvolution
_SIGNATURES: dict[Any, inspect.Signature] = {each: inspect.signature(each) for each in (*_PRODUCTS, batchNorm)}


def foldingNorms(function: Callable[..., Result], /, *args: Any, **options: Any) -> Result:
    """Calls `function`, and merges each `batchNorm` in eval mode into the `linear` or convolution before it.

    This applies only where the weights and statistics were made by `constant`. The CPU may also convolve by Winograd's
    method during the call. So the results may be rounded differently, and they have no gradients.
    """
    before = winograd.isAllowed.set(True)
    try:
        with tape.watchedBy(folder := _Folder()):
            result = function(*args, **options)
            folder.releaseAll()
    finally:
        winograd.isAllowed.reset(before)
    return result


class _Product:
    """A call whose launches are held. The views of its result keep it alive, so it is dropped with the last of them."""

    result: GPUArray

    def __init__(self, operation: Operation, arguments: dict[str, Any]) -> None:
        self.operation, self.arguments = operation, arguments
        self.launches: list[tuple[Launch, bytes, Sequence[GPUArray | None]]] = []

    def isNeededBy(self, array: GPUArray, role: Role) -> bool:
        return overlap(array, self.result) or (role is not Role.READ and overlap(array, self.arguments["x"]))


class _Folder(Follower):
    def __init__(self) -> None:
        self.outer = tape.current()
        self._held: WeakKeyDictionary[_Product, None] = WeakKeyDictionary()
        self._holding: _Product | None = None  # the product that is being called

    def call(self, operation: Operation, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if operation in _SIGNATURES and self._holding is None:
            bound = _SIGNATURES[operation].bind(*args, **options)
            bound.apply_defaults()
            given = bound.arguments
            if operation is not batchNorm and _areConstants(given["W"], *_ifAny(given["b"])):
                return self._hold(_Product(operation, given))
            if operation is batchNorm and (product := self._foldable(given)):
                y = _folded(product, given)
                return (y, None) if given["save"] else y
        return operation.function(*args, **options)

    def _hold(self, product: _Product) -> GPUArray:
        try:
            self._holding = product
            product.result = product.operation.function(**product.arguments)
        finally:
            self._holding = None
        self._held[product] = None
        view = viewOf(product.result, product.result._layout)
        view._alias = product
        return view

    def _foldable(self, norm: dict[str, Any]) -> _Product | None:
        """The held product whose whole result the norm takes, with its outputs along axis 1."""
        x, product = norm["x"], getattr(norm["x"], "_alias", None)
        if type(product) is not _Product or product not in self._held or norm["train"]:
            return None
        if (x._ptr, x._layout) != (product.result._ptr, product.result._layout):
            return None
        arrays = norm["scale"], norm["bias"], norm["mean"], norm["variance"]
        if not _areConstants(*arrays) or (product.operation is linear and x.ndim != 2):
            return None
        with tape.unwatched():
            batchNorm(x[:0], *arrays, norm["epsilon"], train=False)  # for its checks alone
        return product

    def launch(self, launch: Launch, head: bytes, arrays: Sequence[GPUArray | None]) -> None:
        for product in list(self._held):
            if any(product.isNeededBy(array, role) for _, array, role in launch.operands(head, arrays)):
                self._release(product)
        if self._holding:
            self._holding.launches.append((launch, head, arrays))
        else:
            super().launch(launch, head, arrays)

    def _release(self, product: _Product) -> None:
        launches = product.launches
        del self._held[product]
        vars(product).clear()  # the result's views must not keep the input alive
        for each in launches:
            super().launch(*each)

    def releaseAll(self) -> None:
        for product in list(self._held):
            self._release(product)

    def hostAccess(self, what: str) -> None:
        self.releaseAll()
        super().hostAccess(what)

    def leave(self, call: str, array: GPUArray) -> None:
        self.releaseAll()

    def stray(self, call: str, arguments: list[Any]) -> None:
        if any(type(x) is GPUArray and type(x._alias) is _Product and x._alias in self._held for x in arguments):
            raise RuntimeError(f"{call}: got an array that another thread's forward pass has not computed yet")


def _ifAny(array: GPUArray | None) -> list[GPUArray]:
    return [] if array is None else [array]


def _areConstants(*arrays: Any) -> bool:
    return all(type(array) is GPUArray and isConstant(array) for array in arrays)


def _folded(product: _Product, norm: dict[str, Any]) -> GPUArray:
    """With f = scale/√(variance + ε) for each output, the product with W·f and (b − mean)·f + bias."""
    operation, given, epsilon = product.operation, product.arguments, float(norm["epsilon"])
    dtype, isTransposed, groups = given["W"].dtype, bool(given.get("transpose")), given.get("groups", 1)

    def factorsOf(scale: GPUArray, variance: GPUArray) -> GPUArray:
        return scale.astype(wide(dtype)) / (variance + epsilon) ** 0.5

    def foldWeights(W: GPUArray, scale: GPUArray, variance: GPUArray) -> GPUArray:
        if operation is deconvolution:  # (inputs, outputs/groups, …)
            shape = groups, len(W) // groups, W.shape[1], -1
        else:
            shape = (1, len(W), -1, 1) if operation is linear and not isTransposed else (1, 1, len(W), -1)
        factors = factorsOf(scale, variance).reshape(shape[0], 1, -1, 1)
        return (W.astype(wide(dtype)).reshape(shape) * factors).astype(dtype).reshape(W.shape)

    def foldBias(bias: GPUArray, scale: GPUArray, variance: GPUArray, mean: GPUArray, *b: GPUArray) -> GPUArray:
        centred = b[0].astype(wide(dtype)) - mean if b else -mean
        return (centred * factorsOf(scale, variance) + bias.astype(wide(dtype))).astype(dtype)

    purpose, factors = ("folded", operation, isTransposed, groups, epsilon), (norm["scale"], norm["variance"])
    W = derived(purpose, [given["W"], *factors], foldWeights)
    b = derived(purpose, [norm["bias"], *factors, norm["mean"], *_ifAny(given["b"])], foldBias)
    y: GPUArray = operation.function(**given | {"W": W, "b": b})
    return y
