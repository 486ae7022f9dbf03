"""The arguments and results of a recorded function: arrays and plain values, and the containers that hold them."""

import copy
import gc
from collections import UserDict, deque
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from dataclasses import is_dataclass
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from gpublas._core.array import GPUArray, allocate, viewOf
from gpublas._core.constants import isWholeConstant
from gpublas._core.dtypes import FLOATS
from gpublas._record.attributes import attributesOf

# cuBLAS picks a kernel, and so an order of summing, by the alignment of its operands' addresses and strides.
_ALIGNMENT = 256  # bytes: all that an allocation promises, and so all that a library can look for
_POINTER_ALIGNMENT = 16  # cuBLAS tells addresses apart up to this, and each that differs costs a recording


def _partsOf(value: Any, inResult: bool = False) -> Iterable[tuple[Any, Any]] | None:
    """The keys and items of a container, or None for anything else.

    An argument that compares by identity, such as `self`, must reach the function as the object that it is.
    """
    if isinstance(value, (tuple, list, deque)):
        return enumerate(value)
    if isinstance(value, (dict, UserDict)):
        return value.items()
    kind: Any = type(value)
    isRecord = isinstance(value, SimpleNamespace) or is_dataclass(value)
    if isRecord and not isinstance(value, type) and (inResult or kind.__hash__ is not object.__hash__):
        return attributesOf(value).items()
    return None


def signatureOf(value: Any, arrays: list[GPUArray], others: list[object]) -> object:
    """What a recording depends on. Each distinct array is added to `arrays`, and each plain value to `others`."""
    kind = type(value)
    if kind is GPUArray:
        if value._layout.readOnly and isWholeConstant(value):  # a copy would not be packed, and so round differently
            return value._layout, value._ptr, value._owner.serial
        for index, earlier in enumerate(arrays):
            if earlier is value:
                return index
        arrays.append(value)
        return value._layout
    if isinstance(value, (tuple, list)):
        return (kind, *[signatureOf(item, arrays, others) for item in value])
    if isinstance(value, (float, np.floating)):
        return kind, float(value).hex()  # tells 0.0 from -0.0, and lets NaN equal itself
    if kind is not int and (parts := _partsOf(value)) is not None:
        count = len(arrays)
        try:
            return (kind, *[(key, signatureOf(item, arrays, others)) for key, item in parts])
        except TypeError:
            if not isinstance(value, Hashable):  # else it is a plain value, whatever it holds
                raise
            del arrays[count:]
    if not isinstance(value, Hashable):
        raise TypeError(
            f"record: got an argument of type {kind.__name__}, needs GPUArrays or hashable values; "
            "gpuarray.to_gpu() makes a GPUArray"
        )
    others.append(value)
    return kind, value


def replaceArrays(value: Any, function: Callable[[GPUArray], GPUArray], inResult: bool = True) -> Any:
    """New containers, with what `function` makes of each array."""
    if type(value) is GPUArray:
        return function(value)
    if isinstance(value, (tuple, list)):
        items = [replaceArrays(item, function, inResult) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if (parts := _partsOf(value, inResult)) is None:
        return value
    changes = [(key, new) for key, old in parts if (new := replaceArrays(old, function, inResult)) is not old]
    if not changes and type(value) is not dict:
        return value
    other = copy.copy(value)
    for key, item in changes:
        if isinstance(value, (deque, dict, UserDict)):
            other[key] = item
        else:
            object.__setattr__(other, key, item)  # a dataclass may be frozen
    return other


def leavesOf(value: Any, inResult: bool = True) -> Iterator[Any]:
    """All that the containers hold, and the keys of mappings."""
    if (parts := _partsOf(value, inResult)) is None:
        yield value
    else:
        for key, item in parts:
            yield from (key, *leavesOf(item, inResult))


def hiddenArrays(value: object, skipped: Container[int]) -> Iterator[GPUArray]:
    """The arrays that any object refers to, other than through classes, modules, globals or objects with these ids."""
    waiting, seen = [value], set()
    for each in waiting:
        if id(each) in seen or id(each) in skipped or isinstance(each, (type, ModuleType)):
            continue
        seen.add(id(each))
        if type(each) is GPUArray:
            yield each
        elif isinstance(each, FunctionType):
            waiting += each.__closure__, each.__defaults__, each.__kwdefaults__
        elif isinstance(each, np.ndarray) and each.dtype == object:
            waiting += each.flat
        else:
            waiting += gc.get_referents(each)


def _mindsAlignment(array: GPUArray) -> bool:
    """Whether results may depend on where the array lies. Those of our own kernels never do, but cuBLAS's may."""
    return array._layout.device.backend.sharing is not None and array.dtype in FLOATS


def standIn(array: GPUArray) -> GPUArray:
    """A new array that is planned and aligned as `array` is, and so gives the same bits, but whose gaps are small."""
    layout = array._layout
    if not layout.size:
        return allocate(layout.fresh())
    width = layout.dtype.itemsize
    period = _ALIGNMENT // width if _mindsAlignment(array) else 1  # of the address and the strides, in elements
    strides, reach, original = [0] * layout.ndim, 1, 1
    for axis in sorted(range(layout.ndim), key=lambda axis: abs(layout.strides[axis])):
        if (size := layout.shape[axis]) > 1:
            step = reach + (abs(layout.strides[axis]) != original)
            step += (abs(layout.strides[axis]) - step) % period
            strides[axis] = step if layout.strides[axis] > 0 else -step
            reach, original = step * size, abs(layout.strides[axis]) * size
    view = layout.fresh() if layout.contiguous else layout.fresh().view(layout.shape, strides)
    lead = (array._ptr + view.low) // width % period
    return viewOf(allocate(layout.fresh((lead + reach,))), view, lead * width - view.low)


def alignmentPeriod(array: GPUArray, addresses: Iterable[int]) -> int:
    """The least number of bytes by which `array` can move, and leave these addresses in it aligned as they were."""
    if not _mindsAlignment(array):
        return 1
    return max((min(_POINTER_ALIGNMENT, 2 * (address & -address)) for address in addresses), default=1)
