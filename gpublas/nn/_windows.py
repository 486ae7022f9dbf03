"""Feature maps, (B, C, …), and the windows that slide over them: the geometry of cu/include/windows.h."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gpublas._core.layout import Layout, Shape, toIntegers
from gpublas._errors import brief
from gpublas._ops.checks import checkDtypes
from gpublas._ops.kernels import Rows
from gpublas.nn._checks import toCount, wrongShape

Sizes = int | Sequence[int]
"""A setting for each axis of a map, or one integer for all."""

Padding = int | str | Sequence[int | Sequence[int]]
"""What `checkPad` takes."""

LARGEST_MAP = 2**29
"""The most elements in a map, and the largest size, stride or pad: with these, coordinates fit in 32 bits."""

_SPAN = 2048  # elements for one team: a pack or two for each thread of a CUDA block
_COUNTS = {1: "one integer", 2: "one or two integers", 3: "one or three integers"}


class Slide(NamedTuple):
    """Along one axis, output o covers `size` inputs from o·stride − pad. The padding after them is left unsaid."""

    inputs: int
    outputs: int
    size: int
    stride: int
    pad: int


def unchanged(inputs: int) -> Slide:
    """Each input is a window of its own. `unchanged(1)` stands for an axis that the maps do not have."""
    return Slide(inputs, inputs, 1, 1, 0)


def spanOf(size: int, dilation: int) -> int:
    return dilation * (size - 1) + 1


def countWindows(
    inputs: int, size: int, stride: int = 1, pad: Padding = 0, dilation: int = 1, *, ceilMode: bool = False
) -> int:
    """Returns the number of outputs of a convolution or a pooling along one axis, or 0 if no window fits.

    `pad` is an integer, (before, after) or "same". With `ceilMode` the last window may reach beyond the padding.
    """
    call = "countWindows"
    inputs, stride = toCount(call, "inputs", inputs, 0), toCount(call, "stride", stride)
    span = spanOf(toCount(call, "size", size), toCount(call, "dilation", dilation))
    before, after = sidesOf(checkPad(call, "pad", pad, 1)[0], inputs, span, stride)
    count = (before + inputs + after - span + (stride - 1 if ceilMode else 0)) // stride + 1
    startsTooLate = ceilMode and (count - 1) * stride >= before + inputs
    return max(0, count - 1 if startsTooLate else count)


def checkPad(call: str, name: str, pad: Any, axes: int) -> tuple[Any, ...]:
    """Checks a padding for maps of `axes` axes, and returns it as a tuple with an entry for each axis.

    An entry is an integer, a pair (before, after), or "same". `pad` is a sequence of entries, or one integer or "same"
    for all axes. For a single axis, it may be the pair itself. `call` and `name` are for error messages.
    """
    entries = list(pad) if _isSequence(pad) else [pad]
    if axes == 1 and len(entries) == 2 and not any(map(_isSequence, entries)):
        entries = [entries]
    refusal = ValueError(
        f"{call}: got {name}={pad!r}, needs 'same', or {_COUNTS[axes]} of at least 0 and at most {LARGEST_MAP}, "
        "each of which may be a pair (before, after)"
    )

    def checked(entry: Any) -> Any:
        if isinstance(entry, str):
            if entry != "same":
                raise refusal
            return entry
        sides = toIntegers(call, name, entry)
        if len(sides) not in (1, 2) or min(sides) < 0 or max(sides) > LARGEST_MAP:
            raise refusal
        return sides if len(sides) == 2 else sides[0]

    if len(entries) not in (1, axes):
        raise refusal
    return tuple(map(checked, entries)) * (axes // len(entries))


def _isSequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0


def sidesOf(pad: Any, inputs: int, span: int = 1, stride: int = 1) -> tuple[int, int]:
    """(before, after) for an entry of `checkPad`. "same" leaves room for ⌈inputs/stride⌉ windows, and no more."""
    if pad == "same":
        total = max(0, (-(-inputs // stride) - 1) * stride + span - inputs)
        return total // 2, total - total // 2
    return (pad, pad) if isinstance(pad, int) else pad


def strided(inputs: int, size: int, stride: int, pad: Any, dilation: int = 1, ceilMode: bool = False) -> Slide:
    """As many windows as fit into the padded inputs, which may be none."""
    before, _ = sidesOf(pad, inputs, spanOf(size, dilation), stride)
    return Slide(inputs, countWindows(inputs, size, stride, pad, dilation, ceilMode=ceilMode), size, stride, before)


def around(inputs: int, size: int) -> Slide:
    """A window round each input, which if even reaches further ahead. It is cut to what can meet an input."""
    before, after = (min(reach, max(0, inputs - 1)) for reach in ((size - 1) // 2, size // 2))
    return Slide(inputs, inputs, before + 1 + after, 1, before)


def overPlanes(kernel: Rows, planes: int, size: int, *fields: Any) -> None:
    """Runs a kernel that calls `eachStrip` on planes of `size` elements."""
    kernel(planes * -(-size // _SPAN), min(size, _SPAN), *fields)


def checkMaps(call: str, x: Layout, windowed: bool = True) -> None:
    checkDtypes(call, x=x)
    if x.ndim != 4:
        raise wrongShape(call, "x", x, "(batch, maps, height, width)")
    if windowed and x.shape[2] * x.shape[3] > LARGEST_MAP:
        raise wrongShape(call, "x", x, f"maps of at most {LARGEST_MAP} elements")


def axesOfMaps(call: str, x: Layout) -> int:
    """The number of axes in each map of x, which is from one to three."""
    checkDtypes(call, x=x)
    if not 3 <= x.ndim <= 5 or not 0 < math.prod(x.shape[2:]) <= LARGEST_MAP:
        needed = f"(batch, maps, …), with maps of one to three axes, not empty, and of at most {LARGEST_MAP} elements"
        raise wrongShape(call, "x", x, needed)
    return x.ndim - 2


def checkResult(call: str, x: Layout, outputs: Sequence[int]) -> None:
    """`outputs` is the shape of a map of the result."""
    if min(outputs) < 1:
        raise wrongShape(call, "x", x, "larger maps: with these settings the result would have no elements")
    if math.prod(outputs) > LARGEST_MAP:
        raise wrongShape(call, "x", x, f"one that gives maps of at most {LARGEST_MAP} elements")


def toSizes(call: str, name: str, value: Any, axes: int, least: int = 1) -> Shape:
    sizes = toIntegers(call, name, value)
    if len(sizes) not in (1, axes) or min(sizes) < least or max(sizes) > LARGEST_MAP:
        raise ValueError(f"{call}: got {name}={brief(value)}, needs {_COUNTS[axes]} from {least} to {LARGEST_MAP}")
    return sizes * (axes // len(sizes))
