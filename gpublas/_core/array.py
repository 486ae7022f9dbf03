"""The array class."""

from collections.abc import Iterator
from operator import attrgetter, index
from typing import Any

import numpy as np

from gpublas._core import interplay, lending, printing, tape, views
from gpublas._core.device import Device, deviceOf, pickledDevice
from gpublas._core.dtypes import DType, HostArray, float32, toDtype
from gpublas._core.layout import Layout, Shape, dense, toIntegers, toShape
from gpublas._core.mempool import MemPool, checkAllocator, memPool
from gpublas._core.operators import Operators, arrayOperations
from gpublas._core.tape import watchers
from gpublas._core.tracing import leaving, operation


class GPUArray(Operators):
    """An array in the memory of one device, with NumPy's operators, indexing and views.

    `gpuarray.to_gpu` makes one from host data, and `get` copies one back. The constructor makes a new C-contiguous
    array, whose values are not initialised.
    """

    __slots__ = ("__weakref__", "_alias", "_layout", "_owner", "_ptr")
    __array_ufunc__ = interplay.callUfunc
    __array_function__ = interplay.callFunction

    _alias: object  # None, or what a tracer tells this view, and those made from it, from other views by
    _layout: Layout
    _owner: Any  # keeps the memory alive
    _ptr: int

    def __new__(
        cls, shape: Any, dtype: Any = float32, allocator: MemPool | None = memPool, *, device: str | None = None
    ) -> "GPUArray":
        return allocate(newLayout("GPUArray", shape, dtype, allocator, device))

    @property
    def shape(self) -> Shape:
        """The size along each axis."""
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._layout.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._layout.size

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take."""
        return self._layout.nbytes

    @property
    def strides(self) -> Shape:
        """The distance in bytes from one element to the next along each axis."""
        return tuple(stride * self.dtype.itemsize for stride in self._layout.strides)

    @property
    def ptr(self) -> int:
        """The address of the first element, on the array's device."""
        leaving("ptr", self)
        tape.preserve(self)  # an optimised recording could not tell who uses the address
        if sharing := self._layout.device.backend.sharing:
            sharing.expose()
        return index(self._ptr)

    @property
    def device(self) -> str:
        """The name of its device, such as "cpu" or "cuda:0"."""
        return self._layout.device.name

    @property
    def T(self) -> "GPUArray":
        """A view with the axes reversed."""
        return viewOf(self, views.transposed(self._layout, None))

    @property
    def mT(self) -> "GPUArray":
        """A view with the last two axes exchanged."""
        return arrayOperations["swapaxes"](self, -2, -1)

    def squeeze(self, axis: Any = None) -> "GPUArray":
        """Returns a view without the given axes of length 1, or by default without all such axes."""
        return arrayOperations["squeeze"](self, axis)

    def transpose(self, *axes: Any) -> "GPUArray":
        """Returns a view with the axes in the given order, or by default reversed."""
        if not axes or axes[0] is None:
            return self.T
        order = toIntegers("transpose", "axes", axes[0] if len(axes) == 1 else axes)
        return viewOf(self, views.transposed(self._layout, order))

    def reshape(self, *shape: Any) -> "GPUArray":
        """Returns a view with another shape, in which one size may be -1 to take what is left.

        It raises ValueError if the strides allow no such view. `gpublas.reshape` makes a copy in that case.
        """
        sizes = toIntegers("reshape", "the shape", shape[0] if len(shape) == 1 else shape)
        return viewOf(self, views.reshaped(self._layout, sizes))

    def ravel(self) -> "GPUArray":
        """Returns a view of the elements as a vector, or raises ValueError if that would need a copy."""
        return self.reshape(-1)

    def __getitem__(self, key: Any) -> "GPUArray":
        try:
            if type(key) is not GPUArray:
                return viewOf(self, *views.indexed(self._layout, key))
        except views.NotBasic:
            pass
        return arrayOperations["getByArrays"](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is GPUArray or not all(map(views.isBasic, key if isinstance(key, tuple) else (key,))):
            arrayOperations["setByArrays"](self, key, value)
            return
        view = self[key]
        if type(value) is GPUArray and _identity(value) == _identity(view) and not view._layout.readOnly:
            return  # Python ends `x[key] += y` by assigning the view to itself
        arrayOperations["assign"](view, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len: a 0-d GPUArray has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["GPUArray"]:
        return map(self.__getitem__, range(len(self)))

    def get(self) -> HostArray:
        """Waits for the device, and returns a C-contiguous NumPy copy."""
        return self._read("get")

    def _read(self, call: str | None) -> HostArray:
        """`call` is None for a result, such as a bool or text, through which no gradient could pass anyway."""
        if watchers and call:
            leaving(call, self)
        source = contiguous(self)
        host = np.empty(self.shape, self.dtype)
        self._layout.device.download(host, index(source._ptr))
        return host

    def set(self, ary: Any) -> "GPUArray":
        """Copies a host array of the same shape into this array, and returns this array.

        The values are converted to this array's dtype. An array of integers or bools refuses floats, and values that do
        not fit.
        """
        arrayOperations["setFromHost"](self, ary)
        return self

    def item(self) -> Any:
        """Returns the array's only element as a Python number. It waits for the device."""
        return self._number("item")

    def _number(self, call: str | None) -> Any:
        if self.size != 1:
            raise ValueError(f"item: got shape {self.shape}, needs exactly one element")
        return self._read(call).item()

    def fill(self, value: Any) -> "GPUArray":
        """Sets every element to `value`, and returns the array."""
        return arrayOperations["fill"](self, value)

    def copy(self) -> "GPUArray":
        """Returns a C-contiguous copy on the same device."""
        return arrayOperations["cast"](self, self.dtype)

    def astype(self, dtype: Any, *, copy: bool = True) -> "GPUArray":
        """Returns a C-contiguous copy that is converted to `dtype`, as NumPy converts.

        With `copy=False`, an array that has that dtype already is returned itself.
        """
        dtype = toDtype("astype", dtype)
        return arrayOperations["cast"](self, dtype) if copy or dtype != self.dtype else self

    def to(self, device: str) -> "GPUArray":
        """Returns a copy on `device`, or this array itself if it is there already."""
        target = deviceOf(device, "to")
        return self if target is self._layout.device else moved(self, target)

    def to_device(self, device: str, /, *, stream: None = None) -> "GPUArray":
        """The array API standard's name for `to`."""
        if stream is not None:
            raise ValueError("to_device: got a stream, needs None, as each device has one stream of its own")
        return self.to(device)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """`gpublas.array_api`, which also serves code that was written for an earlier version of the standard."""
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
            raise ValueError(f"__array_namespace__: got version {api_version!r}, needs one from '2021.12' to '2024.12'")
        return arrayOperations["namespace"]()

    def __bool__(self) -> bool:
        return bool(self._number(None))

    def __float__(self) -> float:
        return float(self._number("float"))

    def __int__(self) -> int:
        return int(self._number(None))

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"GPUArray: only a 0-d array of integers is an index, and this is {self._layout}")
        return int(self)

    def __format__(self, spec: str) -> str:
        """With a format, as in f"{loss:.3f}", it is that of the only element."""
        return format(self._number(None), spec) if spec else str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("GPUArray: NumPy was told not to copy, but reading an array to the host is a copy")
        return np.asarray(self._read("conversion to NumPy"), dtype)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        """A DLPack capsule, which keeps the memory alive. On CUDA, `stream` is made to wait for the queued work."""
        return lending.toCapsule(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return lending.dlpackDevice(self._layout.device)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Version 3, for arrays on CUDA. The borrower must keep this array alive."""
        return lending.cudaInterface(self)

    def __copy__(self) -> "GPUArray":
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> "GPUArray":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._read("pickle"), self.device)

    def __repr__(self) -> str:
        """Waits for the device and shows the values, except under `record`."""
        return printing.described(self)


_new = object.__new__
_identity = attrgetter("_ptr", "_layout", "_alias")


def wrap(layout: Layout, address: int, owner: object) -> GPUArray:
    array = _new(GPUArray)
    array._layout = layout
    array._ptr = address
    array._owner = owner
    array._alias = None
    return array


def viewOf(array: GPUArray, layout: Layout, offset: int = 0) -> GPUArray:
    view = _new(GPUArray)
    view._layout = layout
    view._ptr = array._ptr + offset
    view._owner = array._owner
    view._alias = array._alias
    if watchers:
        _announce(view)
    return view


def _announce(view: GPUArray) -> None:
    """An optimised recording must find every view of its temporaries, to make them expire."""
    if note := getattr(view._owner, "noteView", None):
        note(view)


def allocate(layout: Layout) -> GPUArray:
    """An uninitialised array of a dense layout."""
    if not layout.size:
        return wrap(layout, 0, None)
    if watchers and (watcher := tape.current()):
        block = watcher.take(layout)
        _announce(array := wrap(layout, block.address, block))
        return array
    block = layout.device.pool.take(layout.blockBytes, layout.nbytes)
    array = _new(GPUArray)  # as `wrap` does: a call would add a tenth to a small operation's time
    array._layout = layout
    array._ptr = block.address
    array._owner = block
    array._alias = None
    return array


def newLayout(call: str, shape: Any, dtype: Any, allocator: MemPool | None, device: str | None) -> Layout:
    """Checks the arguments that the creation functions share."""
    checkAllocator(call, allocator)
    return dense(toShape(call, shape), toDtype(call, dtype), deviceOf(device, call))


def contiguous(array: GPUArray) -> GPUArray:
    """Returns the array itself if it is C-contiguous, and otherwise a copy that is."""
    return array if array._layout.contiguous else array.copy()


def uploaded(host: HostArray, device: Device, call: str = "to_gpu") -> GPUArray:
    dtype = toDtype(call, host.dtype)
    array = allocate(dense(host.shape, dtype, device))
    device.upload(array._ptr, np.asarray(host, dtype, order="C"))
    return array


@operation
def moved(array: GPUArray, device: Device) -> GPUArray:
    return uploaded(array.get(), device)


def _unpickle(host: HostArray, device: str) -> GPUArray:
    return uploaded(host, pickledDevice(device))
