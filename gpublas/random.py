"""Seeded random numbers (Philox4x32-10), made on the device.

The functions draw from one default stream, which layers use too, and `seed` restarts it. A function that draws numbers
fills `out`, or else a new array of shape `size` on `device`. Its dtype is float32, unless the function or `dtype` says
otherwise.
"""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpublas._core.array import GPUArray, newLayout
from gpublas._core.device import deviceOf
from gpublas._core.dtypes import FLOATS, INTEGERS, STORAGE, DType, float32, float64, int64, toDtype, wide
from gpublas._core.habits import refuseAttribute
from gpublas._core.launch import checkArrays
from gpublas._core.layout import Layout, toAxis, toInteger, toShape
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes, outputOf, toNumber
from gpublas._ops.copying import counting, toScalar
from gpublas._ops.gather import take
from gpublas._ops.kernels import FaultSite, Fused, Map
from gpublas._ops.sampling import BERNOULLI, WHOLE_NUMBERS, Stream, defaultStream
from gpublas._ops.scans import cumsum, searchRows
from gpublas._ops.selection import Selection, pick
from gpublas._ops.sorting import argsort
from gpublas._ops.statistics import softmax

__all__ = ["Generator", "bernoulli", "categorical", "integers", "normal", "permutation", "seed", "uniform"]

_UNIFORM = Map("random", "Uniform", generated="philox")
_NORMAL = Map("random", "Normal", generated="philox")
_SHUFFLE = Fused("scatter", "Shuffle", updates="order")
_CLASS = FaultSite("categorical: a row of logits has no finite maximum, so its class")


class Generator:
    """A random stream of its own, which is independent of the default stream and of `random.seed`.

    Its methods are the functions of this module. Without a seed, the OS supplies one, and another in each forked
    process.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._stream = Stream(seed, "Generator")

    def seed(self, n: int | None = None) -> None:
        """Restarts the stream on every device, from an integer from 0 to 2⁶⁴ − 1. For None, the OS supplies one."""
        self._stream.seed(n)

    @operation
    def uniform(
        self,
        low: float = 0,
        high: float = 1,
        size: Any = None,
        *,
        dtype: Any = None,
        out: GPUArray | None = None,
        device: str | None = None,
    ) -> GPUArray:
        """Draws floats uniformly from `low` up to, but not including, `high`."""
        low, high = toNumber("uniform", "low", low), toNumber("uniform", "high", high)
        layout = _target("uniform", size, dtype, out, device, FLOATS)
        largest = float(np.nextafter(np.array(np.inf, layout.dtype), np.zeros((), layout.dtype)))
        if not (-largest <= low <= high <= largest and high - low <= float(np.finfo(wide(layout.dtype)).max)):
            raise ValueError(f"uniform: got low={low}, high={high}, needs low ≤ high, in the range of {layout.dtype}")

        last = toScalar("uniform", high, layout.dtype)
        if float(last) >= high > low:
            last = np.nextafter(last, np.array(-np.inf, layout.dtype))
        return self._stream.draw(_UNIFORM.plan("uniform", layout), out, (), low, high - low, float(last))

    @operation
    def normal(
        self,
        loc: float = 0,
        scale: float = 1,
        size: Any = None,
        *,
        dtype: Any = None,
        out: GPUArray | None = None,
        device: str | None = None,
    ) -> GPUArray:
        """Draws floats from the normal distribution with mean `loc` and standard deviation `scale`.

        No value is more than 6.8 standard deviations from the mean.
        """
        loc, scale = toNumber("normal", "loc", loc), toNumber("normal", "scale", scale)
        if not (math.isfinite(loc) and 0 <= scale < math.inf):
            raise ValueError(f"normal: got loc={loc}, scale={scale}, needs finite values and a scale of at least 0")
        layout = _target("normal", size, dtype, out, device, FLOATS)
        return self._stream.draw(_NORMAL.plan("normal", layout), out, (), loc, scale)

    @operation
    def bernoulli(
        self,
        p: float = 0.5,
        size: Any = None,
        *,
        dtype: Any = None,
        out: GPUArray | None = None,
        device: str | None = None,
    ) -> GPUArray:
        """Draws elements that are 1 with probability `p`, and 0 otherwise. They may have any dtype."""
        if not 0 <= toNumber("bernoulli", "p", p) <= 1:
            raise ValueError(f"bernoulli: got p={p}, needs a probability from 0 to 1")
        layout = _target("bernoulli", size, dtype, out, device, tuple(STORAGE))
        plan = BERNOULLI.plan("bernoulli", layout, compute=float64 if layout.dtype == float64 else float32)
        return self._stream.draw(plan, out, (), p, 1)

    @operation
    def integers(
        self,
        low: int,
        high: int | None = None,
        size: Any = None,
        *,
        dtype: Any = None,
        out: GPUArray | None = None,
        device: str | None = None,
    ) -> GPUArray:
        """Draws integers uniformly from `low` up to, but not including, `high`. The default dtype is int64.

        `integers(n)` draws from 0 … n − 1.
        """
        call = "integers"
        low, high = (toInteger(call, "a bound", bound) for bound in ((0, low) if high is None else (low, high)))
        layout = _target(call, size, int64 if dtype is None and out is None else dtype, out, device, INTEGERS)
        if not np.iinfo(layout.dtype).min <= low < high <= np.iinfo(layout.dtype).max + 1:
            raise ValueError(f"{call}: got low={low}, high={high}, needs low < high, in the range of {layout.dtype}")
        return self._stream.draw(WHOLE_NUMBERS.plan(call, layout), out, (), low, high - low - 1)

    @operation
    def permutation(self, x: int | GPUArray, axis: int = 0, *, device: str | None = None) -> GPUArray:
        """Returns the int64 numbers 0 … x − 1 in a random order, or for an array, a copy shuffled along `axis`."""
        if isinstance(x, GPUArray):
            return take(x, self.permutation(x.shape[toAxis("permutation", axis, x.shape)], device=x.device), axis)
        layout = newLayout("permutation", toInteger("permutation", "x", x), int64, None, device)
        bits = self.integers(-(1 << 63), 1 << 63, layout.shape, device=layout.device.name)
        if not _SHUFFLE.servesFor(bits):
            return argsort(bits)
        _SHUFFLE(1, bits.size, bits)
        return bits

    @operation
    def categorical(self, logits: GPUArray, size: Any = None) -> GPUArray:
        """Draws int64 classes with the probabilities softmax(logits), where the classes lie along the last axis.

        A logit of −inf rules its class out. The result has the other axes of `logits`, followed by `size` if that is
        given.
        """
        call = "categorical"
        checkArrays(call, {"logits": logits})
        checkDtypes(call, logits=logits)
        if not logits.ndim or not logits.shape[-1]:
            raise ValueError(f"{call}: got logits of shape {logits.shape}, needs at least one class along a last axis")
        draws, classes = () if size is None else toShape(call, size), logits.shape[-1]
        ends = cumsum(softmax(logits.astype(float64).reshape(-1, classes)), 1)
        points = self.uniform(size=(len(ends), math.prod(draws)), dtype=float64, device=logits.device)
        points *= ends[:, -1:]
        found = searchRows(ends, points, "right")  # NaN gives `classes`, which this reports
        checked = pick(counting(found._layout.fresh((classes,))), Selection(call, _CLASS, (found,), 0))
        return checked.reshape(logits.shape[:-1] + draws)


def _target(
    call: str, size: Any, dtype: Any, out: GPUArray | None, device: str | None, allowed: tuple[DType, ...]
) -> Layout:
    dtype = None if dtype is None else toDtype(call, dtype, allowed)
    if out is None:
        return newLayout(call, () if size is None else size, float32 if dtype is None else dtype, None, device)

    checkArrays(call, {"out": out})
    checkDtypes(call, allowed, out=out)
    if device is not None and deviceOf(device, call).name != out.device:
        raise ValueError(f"{call}: got device {device!r} but out is on {out.device}")
    shape = out.shape if size is None else toShape(call, size)
    return outputOf(call, out._layout, out._layout, shape, out.dtype if dtype is None else dtype)


_default = Generator.__new__(Generator)
_default._stream = defaultStream

seed = _default.seed
uniform = _default.uniform
normal = _default.normal
bernoulli = _default.bernoulli
integers = _default.integers
permutation = _default.permutation
categorical = _default.categorical


if not TYPE_CHECKING:  # a type checker would take any name as valid
    __getattr__ = partial(refuseAttribute, __name__)
