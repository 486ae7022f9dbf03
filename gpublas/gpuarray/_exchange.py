"""Taking in other libraries' arrays, without a copy where that is possible."""

from typing import Any

import numpy as np

from gpublas._backends.base import LEGACY_STREAM
from gpublas._core import _dispatch, lending, tape
from gpublas._core.array import GPUArray, uploaded
from gpublas._core.borrowing import Foreign, borrow, refuseCopy
from gpublas._core.device import Device, deviceOf
from gpublas._core.dtypes import DType, listed, toDtype
from gpublas._core.layout import toInteger, toIntegers, toShape
from gpublas._core.tracing import operation
from gpublas._errors import DeviceError
from gpublas._ops.copying import toHostArray

_DTYPES = {code: dtype for dtype, code in lending.TYPES.items()}


@operation
def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> GPUArray:
    """Returns a GPUArray that shares the memory of another library's array, on the device that holds it.

    `x` is anything with `__dlpack__`, or a DLPack capsule.

    Misaligned data and data for another `device` are copied. `copy=False` refuses that; `copy=True` always copies.
    Data on a device that gpublas cannot use needs a `device`, and its owner is then asked to bring it to the host.
    """
    target = None if device is None else deviceOf(device, "from_dlpack")
    array = x if isinstance(x, GPUArray) else _throughDlpack("from_dlpack", x, target, copy)
    return _convert("from_dlpack", array, None, target, copy)


@operation
def asarray(x: Any, dtype: Any = None, *, device: str | None = None, copy: bool | None = None) -> GPUArray:
    """Returns `x` as a GPUArray, which shares its memory unless the dtype, the device or the alignment needs a copy.

    Without `device`, a GPUArray and anything on a GPU stay where they are, and host data goes to the default device.
    `copy=False` raises ValueError instead of copying; `copy=True` always copies.
    """
    wanted = None if dtype is None else toDtype("asarray", dtype)
    target = None if device is None else deviceOf(device, "asarray")
    if isinstance(x, GPUArray):
        array = x
    elif hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray):
        array = _throughDlpack("asarray", x, target, copy)
        target = target or (deviceOf(None) if array.device == "cpu" else None)
    elif (interface := getattr(x, "__cuda_array_interface__", None)) is not None:
        array = _throughCudaInterface(x, interface, target, copy)
    else:
        return _fromHost(x, wanted, target or deviceOf(None), copy)
    return _convert("asarray", array, wanted, target, copy)


def _convert(call: str, array: GPUArray, dtype: DType | None, target: Device | None, copy: bool | None) -> GPUArray:
    result = array
    if target and target.name != array.device:
        refuseCopy(call, copy, f"the data must move from {array.device} to {target.name}")
        result = array.to(target.name)
    if dtype is not None and dtype != array.dtype:
        refuseCopy(call, copy, f"{array.dtype} must become {dtype}")
        result = result.astype(dtype)
    return array.copy() if copy and result is array else result


def _fromHost(x: Any, dtype: DType | None, target: Device, copy: bool | None) -> GPUArray:
    host = toHostArray("asarray", x)
    dtype = toDtype("asarray", host.dtype) if dtype is None else dtype
    if host.dtype != dtype or target.name != "cpu":
        refuseCopy("asarray", copy, f"{host.dtype} on the host must become {dtype} on {target.name}")
        return uploaded(np.asarray(host, dtype), target, "asarray")
    if host.base is None and host is not x and not hasattr(x, "__array__"):
        refuseCopy("asarray", copy, f"a {type(x).__name__} must become an array")
    tape.hostAccess("an import from another library")
    memory = Foreign(host, host.ctypes.data, host.shape, host.strides, dtype, not host.flags.writeable)
    return _convert("asarray", borrow("asarray", memory, target, copy is not False), None, None, copy)


def _throughDlpack(call: str, x: Any, target: Device | None, copy: bool | None) -> GPUArray:
    tape.hostAccess("an import from another library")
    if isinstance(x, np.ndarray) and type(x) is not np.ndarray:
        toHostArray(call, x)  # DLPack would hand over the values under a mask
    capsule, announced = _askLender(call, x, target, copy) if hasattr(x, "__dlpack__") else (x, None)

    lender, address, place, code, shape, strides, flags = _dispatch.takeCapsule(capsule)
    device = _dlpackDevice(call, *place)
    if code not in _DTYPES:
        known = listed(tuple(lending.TYPES))
        raise BufferError(f"{call}: got DLPack's type (code, bits, lanes) = {code}, needs {known}")
    if announced and flags & lending.IS_COPY:
        refuseCopy(call, copy, "the lender could not share its memory")
    if device is not announced:
        _waitFor(device, LEGACY_STREAM)  # the lender was not told of our stream
    dtype = toDtype(call, _DTYPES[code])
    inBytes = None if strides is None else [stride * dtype.itemsize for stride in strides]
    memory = Foreign(lender, address, toShape(call, shape), inBytes, dtype, bool(flags & lending.READ_ONLY))
    return borrow(call, memory, device, copy is not False)


def _askLender(call: str, x: Any, target: Device | None, copy: bool | None) -> tuple[Any, Device]:
    """A capsule of `x`, and the device that it was asked for on."""
    # A copy that is wanted is made here, where it is sure to be writable and in order on our stream.
    wishes: dict[str, Any] = {"copy": False} if copy is False else {}
    place = x.__dlpack_device__()
    try:
        device = _dlpackDevice(call, *place)
    except (BufferError, DeviceError):
        if target is None:
            raise
        device, wishes["dl_device"] = deviceOf("cpu"), (lending.CPU, 0)
    if sharing := device.backend.sharing:  # PyTorch exports only from its current device
        return sharing.asCurrent(lambda: _capsuleOf(x, wishes, stream=sharing.stream)), device
    return _capsuleOf(x, wishes), device


def _capsuleOf(x: Any, wishes: dict[str, Any], **stream: int) -> Any:
    """A lender from before DLPack 1.0 knows only `stream`, and always shares its memory where it lies."""
    try:
        return x.__dlpack__(max_version=lending.VERSION, **wishes, **stream)
    except TypeError:
        return _capsuleOf(x, {}, **stream) if wishes else x.__dlpack__(**stream)


def _dlpackDevice(call: str, kind: int, index: int) -> Device:
    if kind in (lending.CPU, lending.PINNED):
        return deviceOf("cpu")
    if kind in (lending.CUDA, lending.MANAGED):
        return deviceOf(f"cuda:{index}", call)
    raise BufferError(f"{call}: got DLPack's device type {int(kind)}, needs the CPU or CUDA")


def _throughCudaInterface(x: Any, interface: dict[str, Any], target: Device | None, copy: bool | None) -> GPUArray:
    call = "asarray"
    tape.hostAccess("an import from another library")
    if missing := [key for key in ("shape", "typestr", "data") if key not in interface]:
        raise ValueError(f"{call}: __cuda_array_interface__ lacks {', '.join(missing)}")
    if interface.get("mask") is not None:
        raise ValueError(f"{call}: got a masked array, needs one without a mask")
    dtype = toDtype(call, interface["typestr"])
    if dtype != np.dtype(interface["typestr"]):
        raise TypeError(f"{call}: got dtype {interface['typestr']}, needs this machine's byte order")
    shape, (pointer, readOnly) = toShape(call, interface["shape"]), interface["data"]
    address = toInteger(call, "the address", pointer or 0)
    strides = None if interface.get("strides") is None else toIntegers(call, "the strides", interface["strides"])

    # The interface names no device, but any GPU can say where an address is.
    device = target or deviceOf(None)
    device = device if device.backend.sharing else deviceOf("cuda", "device")
    if (sharing := device.backend.sharing) and (place := sharing.locate(address)).startswith("cuda:"):
        device = deviceOf(place, "device")

    # No stream should mean that no wait is needed, but pycuda names none even while its work is queued.
    stream = interface.get("stream")
    _waitFor(device, LEGACY_STREAM if stream is None else lending.toStream(call, stream))
    return borrow(call, Foreign(x, address, shape, strides, dtype, bool(readOnly)), device, copy is not False)


def _waitFor(device: Device, stream: int) -> None:
    if sharing := device.backend.sharing:
        sharing.order(stream, sharing.stream)
