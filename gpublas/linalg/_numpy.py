"""The solvers for arrays in host memory: NumPy's LAPACK reads them where they lie, and its results go to the pool."""

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpublas._core.array import GPUArray, allocate
from gpublas._core.device import Device
from gpublas._core.dtypes import HostArray, int32
from gpublas._core.layout import Layout, Shape, dense
from gpublas.linalg._common import failure


@lru_cache(maxsize=256)
def _interfaceOf(layout: Layout) -> dict[str, Any]:
    strides = tuple(stride * layout.dtype.itemsize for stride in layout.strides)
    return {"version": 3, "shape": layout.shape, "strides": strides, "typestr": layout.dtype.str}


def _viewOf(x: GPUArray) -> HostArray:
    """It is read-only, and owns nothing."""
    return np.asarray(
        SimpleNamespace(__array_interface__=_interfaceOf(x._layout) | {"data": (operator.index(x._ptr), True)})
    )


def _pooled(host: HostArray, device: Device) -> GPUArray:
    array = allocate(dense(host.shape, host.dtype, device))
    if host.size:
        device.backend.upload(array._ptr, host)
    return array


def _run(call: str, function: Callable[..., Any], *arrays: GPUArray, **options: Any) -> list[GPUArray]:
    device = arrays[0]._layout.device
    device.synchronize()  # a bad index that made an input is the error to report
    try:
        with np.errstate(all="ignore"):
            results = function(*[_viewOf(x) for x in arrays], **options)
    except np.linalg.LinAlgError:
        raise failure(call) from None
    return [_pooled(np.asarray(x, order="C"), device) for x in (results if isinstance(results, tuple) else [results])]


def _finiteCholesky(a: HostArray, upper: bool) -> HostArray:
    factor = np.linalg.cholesky(a, upper=upper)
    if not math.isfinite(factor.diagonal(0, -2, -1).sum()):  # only some builds of LAPACK refuse NaN
        raise np.linalg.LinAlgError
    return factor


def cholesky(a: GPUArray, upper: bool) -> GPUArray:
    return _run("cholesky", _finiteCholesky, a, upper=upper)[0]


def solve(a: GPUArray, b: GPUArray, batch: Shape) -> GPUArray:
    return _run("solve", np.linalg.solve, a, b)[0]


def inv(a: GPUArray) -> GPUArray:
    return _run("inv", np.linalg.inv, a)[0]


def slogdet(a: GPUArray) -> list[GPUArray]:
    return _run("slogdet", np.linalg.slogdet, a)


def qr(a: GPUArray, mode: str) -> list[GPUArray]:
    return _run("qr", np.linalg.qr, a, mode=mode)


def svd(a: GPUArray, full: bool, vectors: bool, hermitian: bool) -> list[GPUArray]:
    return _run("svd", np.linalg.svd, a, full_matrices=full, compute_uv=vectors, hermitian=hermitian)


def eigh(a: GPUArray, upper: bool) -> list[GPUArray]:
    return _run("eigh", np.linalg.eigh, a, UPLO="U" if upper else "L")


def pinv(a: GPUArray, rcond: HostArray, hermitian: bool) -> GPUArray:
    return _run("pinv", np.linalg.pinv, a, rcond=rcond, hermitian=hermitian)[0]


def _eachLstsq(a: HostArray, b: HostArray, batch: Shape, rcond: float) -> tuple[HostArray, ...]:
    """NumPy's takes one matrix."""
    (m, n), k = a.shape[-2:], b.shape[-1]
    a, b = np.broadcast_to(a, (*batch, m, n)), np.broadcast_to(b, (*batch, m, k))
    x, residuals, s = (np.zeros((*batch, *shape), a.dtype) for shape in ((n, k), (k,), (min(m, n),)))
    rank = np.zeros(batch, int32)
    for index in np.ndindex(batch):
        x[index], squares, rank[index], s[index] = np.linalg.lstsq(a[index], b[index], rcond)
        if squares.size:
            residuals[index] = squares
    return x, residuals, rank, s


def lstsq(a: GPUArray, b: GPUArray, batch: Shape, rcond: float) -> list[GPUArray]:
    return _run("lstsq", _eachLstsq, a, b, batch=batch, rcond=rcond)
