"""The dtypes that an array can have."""

from typing import Any, TypeVar

import numpy as np

from gpublas._core.habits import adviceOnDtype
from gpublas._errors import brief

DType = np.dtype[Any]
HostArray = np.ndarray[Any, Any]

float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
float16: DType = np.dtype(np.float16)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
boolean: DType = np.dtype(np.bool_)

# ml_dtypes takes longer to import than NumPy and gpublas together, so until it is needed the dtype goes by its name.
# NumPy holds a dtype equal to its name, so `==` and `in` work on it; `toDtype` gives the real one.
BFLOAT16: Any = "bfloat16"

FLOATS: tuple[DType, ...] = (float32, float64, float16, BFLOAT16)
INDICES = (int32, int64)
NARROW = (int8, int16, uint16)  # no kernel is compiled for these: see cu/include/types.h
INTEGERS = (*INDICES, uint8, *NARROW)
NUMBERS = (*FLOATS, *INTEGERS)
RANGES = {dtype: range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1) for dtype in INTEGERS} | {boolean: range(2)}

Value = TypeVar("Value")


class ByDtype(dict[DType, Value]):
    """A table that may list bfloat16 by its name."""

    def __missing__(self, dtype: DType) -> Value:
        if dtype != BFLOAT16:
            raise KeyError(dtype)
        return self[BFLOAT16]

    def __contains__(self, dtype: object) -> bool:
        return dtype is not None and dtype in tuple(self)


# The name of each dtype in cu/include/types.h.
STORAGE = ByDtype(
    {
        float32: "f32",
        float64: "f64",
        float16: "f16",
        BFLOAT16: "bf16",
        int32: "i32",
        int64: "i64",
        uint8: "u8",
        boolean: "b8",
        int8: "i8",
        int16: "i16",
        uint16: "u16",
    }
)
_CANONICAL = {dtype: dtype for dtype in STORAGE}


def bfloat16() -> DType:
    import ml_dtypes

    dtype = np.dtype(ml_dtypes.bfloat16)
    return _CANONICAL.setdefault(dtype, dtype)


def toDtype(call: str, dtype: Any, allowed: tuple[DType, ...] = tuple(STORAGE)) -> DType:
    """Returns `dtype` as a NumPy dtype in native byte order, or raises TypeError if it is not one of `allowed`."""
    try:
        named = bfloat16() if isinstance(dtype, str) and dtype == BFLOAT16 else np.dtype(dtype).newbyteorder("=")
        found = _CANONICAL[named] if named in _CANONICAL else bfloat16() if named == BFLOAT16 else None
    except TypeError:
        found = None
    if dtype is None or found is None or found not in allowed:
        name = dtype if isinstance(dtype, (str, np.dtype)) else getattr(dtype, "__name__", None) or brief(dtype)
        raise TypeError(f"{call}: got dtype {name}, needs {listed(allowed)}{adviceOnDtype(dtype)}")
    return found


def wide(dtype: DType) -> DType:
    """Returns the dtype that kernels compute in: float64 for float64, float32 for other floats, and otherwise int64."""
    if dtype == float64:
        return float64
    return float32 if dtype in FLOATS else int64


def carrier(dtype: DType) -> DType:
    """The dtype of the same width that stands for it in kernels that only move elements."""
    return {1: uint8, 2: float16, 4: float32, 8: float64}[dtype.itemsize]


def listed(dtypes: tuple[DType, ...]) -> str:
    *others, last = map(str, dtypes)
    return f"{', '.join(others)} or {last}" if others else last
