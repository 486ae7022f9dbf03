"""A matrix's memory on the device and the host, its views, and the checks that all operations share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from gpublas import gpuarray
from gpublas._core.array import GPUArray
from gpublas._core.dtypes import HostArray
from gpublas._core.layout import Shape, toInteger, toShape
from gpublas._errors import DeviceError
from gpublas._ops.checks import isNumber
from gpublas._ops.hostdata import toHostArray


class CUDAMatException(Exception):
    """Shapes do not fit, a matrix has no device memory, or the device refused."""


@contextmanager
def deviceErrors() -> Iterator[None]:
    """Programs catch CUDAMatException to find out that memory or a GPU is missing."""
    try:
        yield
    except (MemoryError, DeviceError) as error:
        raise CUDAMatException(str(error)) from error


def reformat(array: Any, copy: bool = True) -> HostArray:
    """Returns a host array as float32 in Fortran order. With `copy=False`, one that is so already is not copied."""
    return (np.array if copy else np.asarray)(toHostArray("reformat", array), np.float32, order="F")


def columnMajor(shape: Shape, device: str | None = None) -> GPUArray:
    with deviceErrors():
        return gpuarray.empty(shape[::-1], device=device).T


def matrixShape(call: str, shape: Any) -> Shape:
    sizes = toShape(call, shape)
    if len(sizes) != 2:
        raise CUDAMatException(f"{call}: got shape {sizes}, needs two axes")
    return sizes


def arrayOf(call: str, mat: Any, shape: Shape | None = None) -> GPUArray:
    """A matrix's device array, which must have `shape` if that is given: nothing is broadcast."""
    if not isinstance(mat, Storage):
        raise ValueError(f"{call}: got {type(mat).__name__}, needs a CUDAMatrix")
    if mat._array is None:
        raise CUDAMatException(f"{call}: the matrix is not in device memory; call copy_to_device()")
    if shape is not None and mat._shape != shape:
        raise CUDAMatException(f"{call}: got a matrix of shape {mat._shape}, needs {shape}")
    return mat._array


def valueOf(call: str, value: Any, shape: Shape) -> GPUArray | float:
    """A number, or the array of a matrix of that shape."""
    return float(value) if isNumber(value) else arrayOf(call, value, shape)


def factorOf(call: str, mat: Any) -> GPUArray:
    """A matrix as products and sums see it, which is after `set_trans`."""
    array = arrayOf(call, mat)
    return array.T if mat._transposed else array


def _span(call: str, first: Any, end: Any, length: int) -> slice:
    first, end = toInteger(call, "the start", first), toInteger(call, "the end", end)
    if not 0 <= first < end <= length:
        raise CUDAMatException(f"{call}: got the range {first} to {end}, needs 0 ≤ start < end ≤ {length}")
    return slice(first, end)


class Storage:
    """The part of CUDAMatrix that does no arithmetic."""

    numpy_array: HostArray  # absent until the matrix has been on the host
    _array: GPUArray | None = None
    _shape: Shape
    _transposed = False

    def __init__(self, array: Any, copy_to_device: bool = True, copy_on_host: bool = True) -> None:
        self.numpy_array = reformat(array, copy_on_host)
        self._shape = matrixShape("CUDAMatrix", self.numpy_array.shape)
        if copy_to_device:
            self.copy_to_device()

    @classmethod
    def _over(cls, array: GPUArray) -> Self:
        mat = cls.__new__(cls)
        mat._array, mat._shape = array, array.shape
        return mat

    def _target(self, call: str, target: Self | None, shape: Shape) -> tuple[Self, GPUArray]:
        """`target`, or a new matrix on this one's device, and its array."""
        if target is None:
            target = self._over(columnMajor(shape, arrayOf(call, self).device))
        return target, arrayOf(call, target, shape)

    def _copied(self, call: str, source: GPUArray, target: Self | None) -> Self:
        target, out = self._target(call, target, source.shape)
        out[...] = source
        return target

    @property
    def shape(self) -> Shape:
        """The pair (rows, columns)."""
        return self._shape

    @property
    def T(self) -> Self:
        """A transposed view."""
        return self._over(arrayOf("T", self).T)

    def set_trans(self, is_trans: bool) -> None:
        """Sets whether products, sums and means read the matrix as its transpose. `shape` does not change."""
        self._transposed = bool(is_trans)

    def reshape(self, shape: Any) -> Self:
        """Changes the shape in place. The elements keep their Fortran order."""
        rows, columns = sizes = matrixShape("reshape", shape)
        if rows * columns != self._shape[0] * self._shape[1]:
            raise CUDAMatException(f"reshape: the elements of shape {self._shape} do not fit shape {sizes}")
        if self._array is not None:
            self._array = self._array.T.reshape(columns, rows).T
        if hasattr(self, "numpy_array"):
            self.numpy_array = self.numpy_array.reshape(sizes, order="F")
        self._shape = sizes
        return self

    def asarray(self) -> HostArray:
        """Copies the values to `numpy_array`, and returns that array. A later call overwrites it."""
        self.copy_to_host()
        return self.numpy_array

    def copy_to_host(self) -> None:
        """Copies the values from the device to `numpy_array`, and returns nothing."""
        values = arrayOf("copy_to_host", self).T.get().T
        if hasattr(self, "numpy_array"):
            self.numpy_array[...] = values
        else:
            self.numpy_array = values

    def copy_to_device(self) -> None:
        """Copies the values of `numpy_array` to the device, and returns nothing."""
        shape = np.shape(self.numpy_array) if hasattr(self, "numpy_array") else None
        if shape != self._shape:
            raise CUDAMatException(f"copy_to_device: needs a numpy_array of shape {self._shape}, got {shape}")
        if self._array is None:
            self._array = columnMajor(self._shape)
        self._array.T.set(self.numpy_array.T)

    def free_device_memory(self) -> None:
        """Lets go of the matrix's device memory, which returns to the pool once no view of it is left."""
        self._array = None

    def copy(self, include_host: bool = False) -> Self:
        """Returns a new matrix with the same values. With `include_host`, any `numpy_array` is copied too."""
        mat = self._copied("copy", arrayOf("copy", self), None)
        if include_host and hasattr(self, "numpy_array"):
            mat.numpy_array = reformat(self.numpy_array)
        return mat

    def assign(self, val: Self | float) -> Self:
        """Overwrites the matrix with a number, or with a matrix of the same shape."""
        arrayOf("assign", self)[...] = valueOf("assign", val, self._shape)
        return self

    def assign_scalar(self, alpha: float) -> Self:
        """Sets every element to the number `alpha`."""
        return self.assign(alpha)

    def transpose(self, target: Self | None = None) -> Self:
        """Returns a transposed copy, in `target` or a new matrix."""
        return self._copied("transpose", arrayOf("transpose", self).T, target)

    def slice(self, first_col: int, last_col: int, include_host: bool = False) -> Self:
        """Returns a view of the columns from `first_col` up to, but not including, `last_col`.

        For a column vector, it is a view of those elements. With `include_host`, it also gets that part of
        `numpy_array`.
        """
        axis = int(self._shape[1] != 1)
        span = _span("slice", first_col, last_col, self._shape[axis])
        key = np.s_[:, span] if axis else np.s_[span, :]
        mat = self._over(arrayOf("slice", self)[key])
        if include_host and hasattr(self, "numpy_array"):
            mat.numpy_array = self.numpy_array[key]
        return mat

    def get_col_slice(self, first_col: int, last_col: int, target: Self | None = None) -> Self:
        """Returns the view that `slice` gives, or copies those columns to `target` and returns that."""
        view = self.slice(first_col, last_col)
        return view if target is None else target.assign(view)

    def set_col_slice(self, first_col: int, last_col: int, mat: Self | float) -> Self:
        """Overwrites the columns that `slice` selects with a matrix of their shape, or with a number."""
        self.slice(first_col, last_col).assign(mat)
        return self

    def get_row_slice(self, start: int, end: int, target: Self | None = None) -> Self:
        """Returns a copy of the rows from `start` up to, but not including, `end`, in `target` or a new matrix."""
        return self._copied("get_row_slice", self._rows("get_row_slice", start, end), target)

    def set_row_slice(self, start: int, end: int, mat: Self) -> Self:
        """Overwrites the rows from `start` up to, but not including, `end` with a matrix of their shape."""
        rows = self._rows("set_row_slice", start, end)
        rows[...] = arrayOf("set_row_slice", mat, rows.shape)
        return self

    def _rows(self, call: str, start: int, end: int) -> GPUArray:
        return arrayOf(call, self)[_span(call, start, end, self._shape[0])]
