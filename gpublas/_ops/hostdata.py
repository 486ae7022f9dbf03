"""Reading anything array-like as a NumPy array, where `np.asarray` alone would lose or invent values."""

import sys
from typing import Any

import numpy as np

from gpublas._core.array import GPUArray
from gpublas._core.dtypes import FLOATS, HostArray
from gpublas._core.habits import adviceOnDtype
from gpublas._core.tracing import leaving

_DEEPEST = 64  # NumPy refuses deeper lists, and so one that contains itself


def toHostArray(call: str, value: Any) -> HostArray:
    """Returns anything array-like as a NumPy array. It must hold real numbers, none of them masked or missing."""
    plain = value if type(value) is np.ndarray else _plain(call, value, _DEEPEST)
    try:
        host = np.asarray(plain)
    except ValueError as error:
        raise ValueError(f"{call}: the data is not rectangular ({error})") from None
    if not _isReal(host):
        advice = adviceOnDtype(host.dtype)
        raise TypeError(f"{call}: got {type(value).__name__} of dtype {host.dtype}, needs real numbers{advice}")
    return host


def _isReal(host: HostArray) -> bool:
    return host.dtype.kind in "biuf" or host.dtype in FLOATS


def _plain(call: str, value: Any, depth: int) -> Any:
    """Neither numpy.ma nor pandas is imported for this: whoever has one of their objects has done that."""
    if isinstance(value, (list, tuple)):
        flat = all(issubclass(kind, (int, float, np.generic)) for kind in set(map(type, value)))
        return value if flat or not depth else [_plain(call, item, depth - 1) for item in value]
    if type(value) is GPUArray:
        leaving(call, value)
    masked, pandas = sys.modules.get("numpy.ma"), sys.modules.get("pandas")
    if masked and isinstance(value, masked.MaskedArray) and _isReal(value) and masked.is_masked(value):
        raise ValueError(f"{call}: got an array with masked values; drop them, or choose values with .filled()")
    if pandas and isinstance(value, pandas.DataFrame):
        return _fromFrame(call, value)
    if pandas and isinstance(value, (pandas.Series, pandas.Index, pandas.api.extensions.ExtensionArray)):
        return _fromColumn(call, pandas.Series(value, copy=False))
    return value


def _fromFrame(call: str, frame: Any) -> Any:
    """The columns are promoted to one dtype. A frame that has only one already may need no copy."""
    dtypes = set(frame.dtypes)
    if len(dtypes) <= 1 and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return frame
    return np.stack([_fromColumn(call, column) for _, column in frame.items()], axis=1)


def _fromColumn(call: str, column: Any) -> HostArray:
    """NaN in a column of NumPy's floats is a value, as in an array. Any other column's gaps are missing values."""
    title = "a column" if column.name is None else f"the column {column.name!r}"
    if not (isinstance(column.dtype, np.dtype) and column.dtype.kind == "f") and (gaps := column.isna()).any():
        raise ValueError(f"{call}: {title} has a missing value, in row {gaps.idxmax()}; call dropna() or fillna()")
    host = np.asarray(column.to_numpy(getattr(column.dtype, "numpy_dtype", None)))
    if host.dtype == object:
        host = np.asarray(column.astype(object).infer_objects())
    if not _isReal(host):
        raise TypeError(f"{call}: {title} is of dtype {column.dtype}, needs real numbers; drop it or encode it")
    return host
