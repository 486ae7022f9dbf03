"""Several fully connected layers side by side."""

from enum import StrEnum
from functools import partial
from typing import Any

import gpublas
from gpublas import BlasGroup, GPUArray, gpuarray, hooks
from gpublas.hooks import Shape
from layers._core.checks import ModuleError, checkReal
from layers._core.module import Module
from layers._modules.direct import lastInput, takeGrad, takeInput
from layers._modules.owning import addVars, dataOf, sealed
from layers._modules.settings import FixedFlag, checkFlag, checkScheme
from layers._modules.shapes import oneShape, wrongShape
from layers._modules.weights import constantWeights, initialWeights
from layers._settings import Setting, ShapeSetting, checkCount

_multiply = partial(BlasGroup.mulTensorBatch, formatA="gbp", formatB="gbp", formatOut="gbp")


class GroupMode(StrEnum):
    """Whether each group of a GroupLinear has its own input or weights, or all share one."""

    full = "full"  # one for each group
    one = "one"  # one that all groups share


@sealed
class GroupLinear(Module):
    """Several Linear layers side by side: y[g] = x[g]·W[g] + b[g] for each of the G `groups`.

    It maps (B, G, insize) to (B, G, outsize). With `batchDim=1`, both are (G, B, …) instead. `W` is
    (G, insize, outsize), or (G, outsize, insize) with `transpW`, and each of its matrices starts as `InitScheme`
    describes. `b` is (G, outsize), and starts at 0.

    With `wmode="one"`, `W` and `b` have a single group, which all groups share. With `inmode="one"`, the input has a
    single group. The output always has G groups. With `useW=False`, y[g] = x[g] + b[g], and `insize` must equal
    `outsize`.
    """

    _inputKind = "floats"
    groups = ShapeSetting(checkCount)
    insize = ShapeSetting(checkCount)
    outsize = ShapeSetting(checkCount)
    wscale = Setting(checkReal, 0)
    useW = FixedFlag()
    useBias = FixedFlag()
    initscheme = ShapeSetting(checkScheme)
    inmode = ShapeSetting(hooks.toOption, GroupMode)
    wmode = ShapeSetting(hooks.toOption, GroupMode)
    batchDim = ShapeSetting(hooks.toInteger)
    transpW = ShapeSetting(checkFlag)

    def __init__(
        self,
        groups: int,
        insize: int,
        outsize: int,
        wscale: float = 1,
        useW: bool = True,
        useBias: bool = True,
        initscheme: str | None = None,
        inmode: str = "full",
        wmode: str = "full",
        batchDim: int = 0,
        transpW: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.groups = groups
        self.insize = insize
        self.outsize = outsize
        self.wscale = wscale
        self.useW = useW
        self.useBias = useBias
        self.initscheme = initscheme
        self.inmode = inmode
        self.wmode = wmode
        self.batchDim = batchDim
        self.transpW = transpW
        self._checkSettings()

        count, sizes = self._groupsIn(self.wmode), (self.insize, self.outsize)
        if self.useW:
            shape = (count, *(sizes[::-1] if self.transpW else sizes))
            addVars(self, W=initialWeights(shape, *sizes, self.initscheme, self.wscale))
        if self.useBias:
            addVars(self, b=constantWeights(0, count, self.outsize))

    def _checkSettings(self) -> None:
        if self.batchDim not in (0, 1):
            raise ModuleError(f"{self._label}: got batchDim={self.batchDim}, needs 0 or 1")
        if not self.useW and self.insize != self.outsize:
            raise ModuleError(
                f"{self._label}: got insize={self.insize} and outsize={self.outsize}, needs them equal without W"
            )

    def _groupsIn(self, mode: GroupMode) -> int:
        return self.groups if mode is GroupMode.full else 1

    def _shape(self, batch: Any, groups: int, size: int) -> Shape:
        return (groups, batch, size) if self.batchDim else (batch, groups, size)

    def dataShapeFrom(self, shape: Any) -> Shape:
        groups = self._groupsIn(self.inmode)
        needed = "({}, {}, {})".format(*self._shape("batch", groups, self.insize))
        shape = oneShape(self, shape, 3, needed)
        if shape != self._shape(shape[self.batchDim], groups, self.insize):
            raise wrongShape(self, shape, needed)
        return self._shape(shape[self.batchDim], self.groups, self.outsize)

    def _stacks(self, x: GPUArray) -> GPUArray:
        """A view with one matrix for each of the parameters' groups. Shared parameters see all rows as one matrix."""
        if self.wmode is GroupMode.one:
            return hooks.contiguous(x).reshape(1, -1, x.shape[2])
        return x if self.batchDim else x.transpose(1, 0, 2)

    def _timesW(self, x: GPUArray, size: int, transposed: bool) -> GPUArray:
        """It has one group where both x and W have. Without W, it is x."""
        if (W := dataOf(self, "W")) is None:
            return x
        groups = max(x.shape[1 - self.batchDim], len(W))
        out = gpuarray.empty(self._shape(x.shape[self.batchDim], groups, size), x.dtype, device=x.device)
        _multiply(self._stacks(x), W, out=self._stacks(out), transpB=transposed)
        return out

    def _folded(self, grad: GPUArray, mode: GroupMode) -> GPUArray:
        """The sum over groups, where they come from one input and `mode` is "one" too."""
        if self.inmode is GroupMode.full or mode is GroupMode.full or grad.shape[1 - self.batchDim] == 1:
            return grad
        sums = BlasGroup.sumOnTensorGroup(grad, formatT="bgp" if self.batchDim else "gbp")
        return sums.reshape(self._shape(len(sums), 1, grad.shape[2]))

    def updateData(self, data: GPUArray) -> None:
        data = takeInput(self, data)
        product = self._timesW(data, self.outsize, self.transpW)
        shape = self._shape(data.shape[self.batchDim], self.groups, self.outsize)
        if (b := dataOf(self, "b")) is not None and self.batchDim:
            b = b.reshape(-1, 1, self.outsize)
        self.data = self.forBackward = _spread(product, b, shape, reuse=product is not data)

    def updateGrad(self, grad: GPUArray) -> None:
        grad = takeGrad(self, grad)
        product = self._timesW(self._folded(grad, self.wmode), self.insize, not self.transpW)
        self.grad = self._folded(product, self.inmode)

    def accGradParams(self, grad: GPUArray, scale: float = 1, momentum: float = 0) -> None:
        grad = takeGrad(self, grad)
        if (out := self.gradOf("W")) is not None:
            x, g = self._stacks(lastInput(self)), self._stacks(self._folded(grad, self.wmode))
            left, right = (g, x) if self.transpW else (x, g)
            _multiply(left, right, out=out, transpA=True, alpha=scale, beta=momentum)
        if (out := self.gradOf("b")) is not None:
            BlasGroup.sumOnTensorGroup(self._stacks(grad), out, "gbp", alpha=scale, beta=momentum)


def _spread(x: GPUArray, b: GPUArray | None, shape: Shape, reuse: bool) -> GPUArray:
    """x + b, broadcast to `shape`. With `reuse`, x may be overwritten."""
    if x.shape == shape and (reuse or b is None):
        return x if b is None else gpublas.add(x, b, x)
    out = gpuarray.empty(shape, x.dtype, device=x.device)
    out[...] = x
    return out if b is None else gpublas.add(out, b, out)
