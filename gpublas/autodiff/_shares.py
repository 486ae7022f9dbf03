"""What a step passes back to one of its sources, and the sum of all that a source is passed."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple, Protocol

from gpublas._core.array import GPUArray, allocate, viewOf
from gpublas._core.dtypes import wide
from gpublas._core.launch import planner
from gpublas._core.layout import Layout, Shape
from gpublas._ops.arithmetic import ADD
from gpublas._ops.copying import copyInto, fill
from gpublas._ops.reductions import DOT, SUM, planFold
from gpublas.autodiff._memory import overlap

_FEW_PARTS = 16  # up to this many are tested, pair by pair, for whether they tile their source


class Part(NamedTuple):
    """The gradient of a view of the source, where that of the rest is zero. It is placed in a contiguous source."""

    grad: GPUArray
    strides: Shape
    offset: int  # in elements, as the strides are

    def viewIn(self, whole: GPUArray) -> GPUArray:
        return viewOf(whole, whole._layout.view(self.grad.shape, self.strides), self.offset * whole.dtype.itemsize)


Share = GPUArray | Part


Claim = Callable[[list[int]], tuple[list[GPUArray], float, float] | None]


class Gradient(Protocol):
    """The type of the function that a Tracer gives with each step, which is that step's backward pass."""

    def __call__(
        self, grads: list[GPUArray | None], needed: list[bool], claim: Claim | None = None, /
    ) -> list[Share | None]:
        """Returns what the step adds to the gradient of each of its sources: that source's share, or None.

        `grads` holds the gradient of each output, or None for one that got none. `needed` says which sources need a
        share.

        A step that can write its weights' shares in place calls `claim` with their indices among the sources. If that
        returns (arrays, alpha, beta), each array becomes alpha·share + beta·old, and None is returned for the share.
        """


def total(like: GPUArray | Layout, shares: list[Share]) -> GPUArray:
    """Returns the sum of the `shares` that steps have passed back to one source, which is that source's gradient.

    The sum has the shape and dtype of `like`, an array or its `hooks.signature`. An empty list gives zeros, and a
    single array is returned as it is, whatever its strides. No share is written to.
    """
    if len(shares) == 1 and isinstance(only := shares[0], GPUArray):
        return only
    layout = like._layout if isinstance(like, GPUArray) else like
    wholes = [share for share in shares if isinstance(share, GPUArray)]
    parts = [share for share in shares if isinstance(share, Part)]
    for whole in wholes:
        if whole.shape != layout.shape or whole.dtype != layout.dtype or whole._layout.device is not layout.device:
            raise ValueError(f"total: got a share of {whole._layout}, needs {layout}")
    if not wholes and len(parts) <= _FEW_PARTS and (joined := _joined(layout, parts)) is not None:
        return joined

    sums = allocate(layout.fresh(dtype=wide(layout.dtype) if len(shares) > 2 else None))
    if len(wholes) > 1:
        ADD(sums, *wholes[:2])
    elif wholes:
        copyInto("total", sums, wholes[0])
    else:
        fill(sums, 0)
    for view, grad in [*((sums, whole) for whole in wholes[2:]), *((part.viewIn(sums), part.grad) for part in parts)]:
        ADD(view, view, grad)
    return sums if sums.dtype == layout.dtype else sums.astype(layout.dtype)


def _joined(layout: Layout, parts: list[Part]) -> GPUArray | None:
    """The parts side by side, if they cover the source once, as those of q, k and v do."""
    if sum(part.grad.size for part in parts) != layout.size:
        return None
    whole = allocate(layout.fresh())
    views = [part.viewIn(whole) for part in parts]
    if any(overlap(a, b) for a, b in combinations(views, 2)):
        return None
    for view, part in zip(views, parts, strict=True):
        copyInto("total", view, part.grad)
    return whole


def fitted(grad: GPUArray, like: Layout) -> GPUArray:
    """The gradient of an operand from that of its broadcast and promoted form."""
    if grad.size != like.size:
        return planFold("gradient", SUM, like, grad)(None, grad, 1, 0)
    grad = grad if grad.shape == like.shape else reshaped(grad, like.shape)
    return grad if grad.dtype == like.dtype else grad.astype(like.dtype)


def fittedProduct(grad: GPUArray, factor: GPUArray | float, like: Layout) -> GPUArray:
    """`fitted(grad * factor, like)`, without storing the products that are to be summed."""
    if grad.size == like.size or not isinstance(factor, GPUArray):
        return fitted(grad * factor, like)
    return planFold("gradient", DOT, like, grad, factor)(None, grad, factor, 1, 0)


def reshaped(array: GPUArray, shape: Shape) -> GPUArray:
    """A view where strides allow one, and otherwise a copy."""
    layout = _reshapedLayout("gradient", array, shape)
    return array.copy().reshape(shape) if layout is None else viewOf(array, layout)


@planner
def _reshapedLayout(call: str, array: Layout, shape: Shape) -> Layout | None:
    return array.reshaped(shape)


def spread(grad: GPUArray, shape: Shape) -> GPUArray:
    """A view that repeats `grad` along the axes that broadcasting to `shape` adds or stretches."""
    return viewOf(grad, grad._layout.view(shape, grad._layout.stridesIn(shape)))


def scaled(grad: GPUArray, factor: float) -> GPUArray | None:
    """As in BLAS, an operand with the factor 0 was not read, and so gets no share."""
    factor = float(factor)
    return grad if factor == 1 else grad * factor if factor else None
