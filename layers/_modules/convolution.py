"""Convolution and its transpose."""

import math
from typing import Any

from gpublas import GPUArray, gpuarray, nn
from gpublas.hooks import Shape
from layers._core.checks import ModuleError
from layers._modules.direct import lastInput, takeInput
from layers._modules.owning import addVars, dataOf, sealed
from layers._modules.settings import FixedFlag
from layers._modules.weights import initialWeights
from layers._modules.windows import Padding, PerAxis, Sizes, Windowed, checkMapSize, checkPad, checkSizes, sidesOf
from layers._settings import ShapeSetting, checkCount


class Conv(Windowed):
    """A convolution over any number of axes."""

    _convolve: Any = staticmethod(nn.convolution)
    _convolveGrad: Any = staticmethod(nn.convolutionGrad)
    inmaps = ShapeSetting(checkCount)
    outmaps = ShapeSetting(checkCount)
    size = PerAxis(checkSizes)
    stride = PerAxis(checkSizes)
    pad = PerAxis(checkPad)
    dilation = PerAxis(checkSizes)
    groups = ShapeSetting(checkCount)
    useBias = FixedFlag()

    def __init__(
        self,
        inmaps: int,
        outmaps: int,
        size: Sizes,
        stride: Sizes = 1,
        pad: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        useBias: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.inmaps = inmaps
        self.outmaps = outmaps
        self.size = size
        self.stride = stride
        self.pad = pad
        self.dilation = dilation
        self.groups = groups
        self.useBias = useBias
        if self.inmaps % self.groups or self.outmaps % self.groups:
            raise ModuleError(
                f"{self._label}: got groups={groups}, needs a divisor of inmaps={inmaps} and outmaps={outmaps}"
            )
        if any(pad == "same" and span > nn.LARGEST_MAP for pad, span in zip(self.pad, self._spans, strict=True)):
            raise ModuleError(f"{self._label}: with pad='same', a window must span at most {nn.LARGEST_MAP} elements")

        addVars(self, W=self._initialWeights())
        if self.useBias:
            addVars(self, b=gpuarray.zeros(self.outmaps))

    def _initialWeights(self) -> GPUArray:
        shape, taps = (self.outmaps, self.inmaps // self.groups, *self.size), math.prod(self.size)
        return initialWeights(shape, shape[1] * taps, shape[0] * taps, None, 1)

    @property
    def _spans(self) -> Shape:
        return tuple(dilation * (size - 1) + 1 for size, dilation in zip(self.size, self.dilation, strict=True))

    @property
    def _window(self) -> dict[str, Any]:
        return {"stride": self.stride, "pad": self.pad, "dilation": self.dilation, "groups": self.groups}

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = self._mapsShape(shape, self.inmaps)
        return sizes[0], self.outmaps, *self._countWindows(sizes, self._spans, self.stride, self.pad)

    def updateData(self, data: GPUArray) -> None:
        self.data = self._convolve(takeInput(self, data), dataOf(self, "W"), dataOf(self, "b"), **self._window)

    def updateGrad(self, grad: GPUArray) -> None:
        self.grad = self._convolveGrad(grad, lastInput(self), dataOf(self, "W"), **self._window)

    def accGradParams(self, grad: GPUArray, scale: float = 1, momentum: float = 0) -> None:
        x, W, gradW, gradB = lastInput(self), dataOf(self, "W"), self.gradOf("W"), self.gradOf("b")
        self._convolveGrad(
            grad, x, W, **self._window, withData=False, gradW=gradW, gradB=gradB, alpha=scale, beta=momentum
        )


class Deconv(Conv):
    """A transposed convolution over any number of axes."""

    _convolve = staticmethod(nn.deconvolution)
    _convolveGrad = staticmethod(nn.deconvolutionGrad)
    outputPad = PerAxis(checkSizes, 0)

    def __init__(
        self,
        inmaps: int,
        outmaps: int,
        size: Sizes,
        stride: Sizes = 1,
        pad: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        useBias: bool = True,
        *,
        outputPad: Sizes = 0,
        name: str | None = None,
    ) -> None:
        super().__init__(inmaps, outmaps, size, stride, pad, dilation, groups, useBias, name=name)
        self.outputPad = outputPad
        for extra, entry, *steps in zip(self.outputPad, self.pad, self.stride, self.dilation, strict=True):
            if extra >= (1 if entry == "same" else max(steps)):
                needed = "less than the stride or the dilation, and 0 with pad='same'"
                raise ModuleError(f"{self._label}: got outputPad={outputPad}, needs {needed}")

    def _initialWeights(self) -> GPUArray:
        shape = self.inmaps, self.outmaps // self.groups, *self.size
        meeting = math.prod(-(-size // stride) for size, stride in zip(self.size, self.stride, strict=True))
        return initialWeights(shape, self.inmaps // self.groups * meeting, math.prod(shape[1:]), None, 1)

    @property
    def _window(self) -> dict[str, Any]:
        return super()._window | {"outputPad": self.outputPad}

    def dataShapeFrom(self, shape: Any) -> Shape:
        sizes = self._mapsShape(shape, self.inmaps)
        ofOne = [  # the outputs of a single input; each further one adds a stride
            stride if pad == "same" else span - sum(sidesOf(pad)) + extra
            for span, stride, pad, extra in zip(self._spans, self.stride, self.pad, self.outputPad, strict=True)
        ]
        outputs = [first + (n - 1) * stride for n, first, stride in zip(sizes[2:], ofOne, self.stride, strict=True)]
        if min(outputs) < 1 or 0 in sizes[2:]:
            raise self._tooSmall(sizes, [2 + -first // step for first, step in zip(ofOne, self.stride, strict=True)])
        return sizes[0], self.outmaps, *checkMapSize(self, sizes, outputs)


@sealed
class Conv2D(Conv):
    """A convolution over images, from (B, inmaps, H, W) to (B, outmaps, H′, W′).

    As in PyTorch, the filter is not flipped, and H′ = ⌊(H + 2·pad − dilation·(size − 1) − 1)/stride⌋ + 1. `size`,
    `stride`, `pad` and `dilation` are each an integer or a pair (height, width). The padding is zeros. One axis's pad
    may itself be a pair (before, after), and `pad="same"` gives H′ = ⌈H/stride⌉. `groups` cuts the input and output
    maps into that many groups, and an output sees only the inputs of its own group.

    `W` is (outmaps, inmaps/groups, kh, kw) for a `size` of (kh, kw), and starts as U(±√(3/n)), where
    n = inmaps/groups·kh·kw. `b` is (outmaps), and starts at 0.
    """

    _axes = 2


@sealed
class Conv1D(Conv):
    """A convolution along one axis, from (B, inmaps, L) to (B, outmaps, L′), with the settings of Conv2D.

    `W` is (outmaps, inmaps/groups, size). A pair for `pad` means (before, after).
    """

    _axes = 1


@sealed
class Conv3D(Conv):
    """A convolution over volumes, from (B, inmaps, D, H, W) to (B, outmaps, D′, H′, W′), with the settings of Conv2D.

    `W` is (outmaps, inmaps/groups, kd, kh, kw) for a `size` of (kd, kh, kw).
    """

    _axes = 3


@sealed
class Deconv2D(Deconv):
    """A transposed convolution, which can enlarge images: from (B, inmaps, H, W) to (B, outmaps, H′, W′).

    H′ = (H − 1)·stride + dilation·(size − 1) + 1 − 2·pad + outputPad, or H·stride with `pad="same"`. The settings are
    those of Conv2D, but `pad` is cut off the result. `outputPad` lengthens each axis at its end, and must be less than
    the stride or the dilation.

    `W` is (inmaps, outmaps/groups, kh, kw), and starts as U(±√(3/n)), where n = inmaps/groups·⌈kh/stride⌉·⌈kw/stride⌉.
    `b` is (outmaps), and starts at 0.
    """

    _axes = 2


@sealed
class Deconv1D(Deconv):
    """A transposed convolution from (B, inmaps, L) to (B, outmaps, L′), with the settings of Deconv2D.

    `W` is (inmaps, outmaps/groups, size). A pair for `pad` means (before, after).
    """

    _axes = 1
