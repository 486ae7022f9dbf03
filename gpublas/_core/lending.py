"""Showing our arrays to other libraries, through DLPack and the CUDA array interface."""

from operator import index
from typing import TYPE_CHECKING, Any

from gpublas._backends.base import LEGACY_STREAM
from gpublas._core import _dispatch, dtypes, tape
from gpublas._core.device import Device
from gpublas._core.layout import toInteger
from gpublas._core.tracing import leaving
from gpublas._errors import brief

if TYPE_CHECKING:
    from gpublas._core.array import GPUArray

# DLPack's numbers. A type is (code, bits, lanes).
CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
READ_ONLY, IS_COPY = 1, 2
VERSION = (1, 0)
TYPES = dtypes.ByDtype(
    {
        dtype: (code, 8 * dtype.itemsize, 1)
        for code, group in {
            0: [dtypes.int8, dtypes.int16, *dtypes.INDICES],
            1: [dtypes.uint8, dtypes.uint16],
            2: [dtypes.float16, dtypes.float32, dtypes.float64],
            6: [dtypes.boolean],
        }.items()
        for dtype in group
    }
    | {dtypes.BFLOAT16: (4, 16, 1)}
)
_NO_ORDERING = -1


def dlpackDevice(device: Device) -> tuple[int, int]:
    return (CPU, 0) if device.name == "cpu" else (CUDA, int(device.name.partition(":")[2]))


def toCapsule(array: "GPUArray", stream: Any, maxVersion: Any, wanted: Any, copy: bool | None) -> object:
    tape.hostAccess("an export to another library")
    leaving("__dlpack__", array)
    original, place = array, dlpackDevice(array._layout.device)
    if wanted is not None and tuple(wanted) != place:
        if tuple(wanted) != (CPU, 0) or copy is False:
            raise BufferError(f"__dlpack__: the array is on {array.device}, not on DLPack's device {tuple(wanted)}")
        array, place = array.to("cpu"), (CPU, 0)
    elif copy:
        array = array.copy()

    layout = array._layout
    versioned = maxVersion is not None and maxVersion[0] >= VERSION[0]
    if layout.readOnly and not versioned:
        raise BufferError("__dlpack__: the array is read-only, which DLPack before 1.0 cannot say; export a copy()")
    if place[0] == CUDA:
        _lend(array, LEGACY_STREAM if stream is None else toStream("__dlpack__", stream, _NO_ORDERING))
    elif stream not in (None, _NO_ORDERING):
        raise ValueError(f"__dlpack__: got stream {brief(stream)} for an array on the CPU, needs None")
    flags = READ_ONLY * layout.readOnly | IS_COPY * (array is not original)
    return _dispatch.makeCapsule(
        array._owner, index(array._ptr), place, TYPES[layout.dtype], layout.shape, layout.strides, flags, versioned
    )


def cudaInterface(array: "GPUArray") -> dict[str, Any]:
    layout = array._layout
    sharing = layout.device.backend.sharing
    if sharing is None or layout.dtype == dtypes.BFLOAT16:
        # Borrowers take an AttributeError as the sign to try another protocol.
        raise AttributeError(f"__cuda_array_interface__ cannot describe an array of {layout}; use DLPack")
    tape.hostAccess("an export to another library")
    leaving("__cuda_array_interface__", array)
    _lend(array, LEGACY_STREAM)  # some borrowers ignore "stream", and work on this one
    return {
        "version": 3,
        "shape": layout.shape,
        "strides": None if layout.contiguous else array.strides,
        "typestr": layout.dtype.str,
        "data": (index(array._ptr) if layout.size else 0, layout.readOnly),
        "stream": sharing.stream,
    }


def toStream(call: str, stream: Any, lowest: int = 1) -> int:
    handle = toInteger(call, "stream", stream)
    if not handle or not lowest <= handle < 1 << 64:
        raise ValueError(f"{call}: got stream {handle}, needs a CUDA stream's handle, or 1 for the legacy stream")
    return handle


def _lend(array: "GPUArray", stream: int) -> None:
    """Makes the borrower's stream wait for our work, and the memory's next use for the borrower's."""
    sharing = array._layout.device.backend.sharing
    if sharing:
        sharing.order(sharing.stream, sharing.stream if stream == _NO_ORDERING else stream)
    owner = array._owner
    while type(owner) is tuple:  # `record` wraps the owners of its arguments, and of the blocks that it takes
        (owner,) = owner
    if lend := getattr(getattr(owner, "block", owner), "lend", None):  # a pool's block, or an import
        lend()
