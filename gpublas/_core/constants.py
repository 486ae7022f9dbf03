"""Arrays that never change, and what is made from them once, such as packed weights."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from gpublas._core import tape
from gpublas._core.array import GPUArray, wrap
from gpublas._core.launch import checkArrays
from gpublas._core.layout import layoutOf


class Constant:
    """The owner of memory whose views are all read-only. What has been derived from it lives as long as it does."""

    __slots__ = ("address", "block", "derived", "nbytes", "serial")

    def __init__(self, block: Any, nbytes: int) -> None:
        self.block, self.address, self.serial, self.nbytes = block, block.address, block.serial, nbytes
        self.derived: dict[Hashable, GPUArray] = {}


def constant(array: GPUArray) -> GPUArray:
    """Returns a read-only, contiguous copy of an array.

    As it never changes, products and convolutions may rearrange it for speed once, and reuse that in later calls.
    """
    checkArrays("constant", {"array": array})
    if isConstant(array) and array._layout.contiguous:
        return array
    if tape.recording():
        tape.hostAccess("a constant")
    with tape.unwatched():
        copy = array.copy()
    layout = copy._layout
    readOnly = layoutOf(layout.shape, layout.strides, layout.dtype, layout.device, True)
    return wrap(readOnly, copy._ptr, Constant(copy._owner, layout.nbytes) if copy.size else None)


def isConstant(array: GPUArray) -> bool:
    return type(array._owner) is Constant


def isWholeConstant(array: GPUArray) -> bool:
    """Whether it is a constant, perhaps reshaped or transposed, and not a part of one."""
    return isConstant(array) and array._layout.nbytes == array._layout.high == array._owner.nbytes


def derived(purpose: Hashable, sources: Sequence[GPUArray], make: Callable[..., GPUArray]) -> GPUArray:
    """`make(*sources)` as a constant. The sources are constants, and it is made once for them and this `purpose`.

    It is kept until the first source's memory is freed. So `purpose` must name all else that the result depends on, and
    should not vary with the batch.
    """
    key = purpose, *((x._owner.serial, x._ptr, x.shape, x.strides, x.dtype) for x in sources)
    kept: dict[Hashable, GPUArray] = sources[0]._owner.derived
    if tape.watchers and (watcher := tape.current()):
        watcher.dependOn(sources)  # a recording must notice if an attribute gets other weights
    if key not in kept:
        with tape.unwatched():
            kept.setdefault(key, constant(make(*sources)))  # of two threads' equal results, both use the first
    return kept[key]
