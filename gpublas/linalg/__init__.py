"""Factorisations and solvers, with the signatures and results of `numpy.linalg`.

The last two axes of an array are a matrix, and any before them a batch. Arrays are float32 or float64; as in NumPy,
integers and a mix of the two become float64. Any view will do, no input is overwritten, and results are new
C-contiguous arrays. A call may wait for the device, so it cannot be recorded.
"""

from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
from numpy.linalg import LinAlgError

from gpublas._core import tape
from gpublas._core.array import GPUArray, allocate
from gpublas._core.dtypes import FLOATS, DType, float32, float64, int32
from gpublas._core.habits import refuseAttribute
from gpublas._core.launch import planner
from gpublas._core.layout import Layout, Shape
from gpublas._core.tracing import operation
from gpublas._errors import brief
from gpublas._ops.checks import toNumber
from gpublas._ops.elementwise import isfinite
from gpublas._ops.hostdata import toHostArray
from gpublas._ops.promotion import commonShape
from gpublas._ops.triangular import triangleOf, turned
from gpublas.linalg import _lapack, _numpy
from gpublas.linalg._common import Solvers, filled, identity

__all__ = ["LinAlgError", "cholesky", "eigh", "inv", "lstsq", "pinv", "qr", "slogdet", "solve", "svd"]

_NOT_GIVEN: Any = ...


class SlogdetResult(NamedTuple):
    sign: GPUArray
    logabsdet: GPUArray


class QRResult(NamedTuple):
    Q: GPUArray
    R: GPUArray


class SVDResult(NamedTuple):
    U: GPUArray
    S: GPUArray
    Vh: GPUArray


class EighResult(NamedTuple):
    eigenvalues: GPUArray
    eigenvectors: GPUArray


@operation
def cholesky(a: GPUArray, /, *, upper: bool = False) -> GPUArray:
    """Returns the Cholesky factor of each matrix: the lower triangular L for which a = L·Lᵀ.

    Only the lower triangle of a is read. With `upper`, only the upper triangle is read, and Lᵀ is returned.

    Raises LinAlgError if a matrix is not positive definite, or holds NaN or inf.
    """
    a = _checked("cholesky", a, square=True)
    return _solversFor(a).cholesky(a, bool(upper)) if a.size else filled(a, a.shape)


@operation
def solve(a: GPUArray, b: GPUArray) -> GPUArray:
    """Returns the x for which a @ x = b. b is one vector (n) or matrices (..., n, k), and the batches broadcast.

    Raises LinAlgError if a matrix is singular.
    """
    a, columns, batch = _checkedSystem("solve", a, b)
    shape = (*batch, *columns.shape[-2:])
    x = _solversFor(a).solve(a, columns, batch) if all(shape) else filled(a, shape)
    return x[..., 0] if b.ndim == 1 else x


@operation
def inv(a: GPUArray) -> GPUArray:
    """Returns the inverse of each matrix. Raises LinAlgError if one is singular."""
    a = _checked("inv", a, square=True)
    return _solversFor(a).inv(a) if a.size else filled(a, a.shape)


@operation
def slogdet(a: GPUArray) -> SlogdetResult:
    """Returns the sign of each determinant and the logarithm of its magnitude. A singular matrix gives 0 and -inf."""
    a = _checked("slogdet", a, square=True)
    if not a.size:
        return SlogdetResult(filled(a, a.shape[:-2], 1), filled(a, a.shape[:-2]))
    return SlogdetResult(*_solversFor(a).slogdet(a))


@overload
def qr(a: GPUArray, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(a: GPUArray, mode: Literal["r"]) -> GPUArray: ...
@overload
def qr(a: GPUArray, mode: Literal["raw"]) -> tuple[GPUArray, GPUArray]: ...
@operation
def qr(a: GPUArray, mode: str = "reduced") -> GPUArray | tuple[GPUArray, GPUArray]:
    """Returns (Q, R) for which a = Q @ R, where Q has orthonormal columns and R is upper triangular.

    For a of shape (m, n) and k = min(m, n), the mode "reduced" gives Q (m, k) and R (k, n). "complete" gives Q (m, m)
    and R (m, n), and "r" gives only R (k, n). "raw" gives LAPACK's reflectors (n, m) and their factors (k).
    """
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"qr: got mode {brief(mode)}, needs 'reduced', 'complete', 'r' or 'raw'")
    a = _checked("qr", a)
    *batch, m, n = a.shape
    if a.size:
        results = _solversFor(a).qr(a, mode)
    elif mode == "raw":
        results = [filled(a, (*batch, n, m)), filled(a, (*batch, min(m, n)))]
    else:
        k = m if mode == "complete" else min(m, n)
        results = [identity(a, (*batch, m, k)), filled(a, (*batch, k, n))]
    return results[-1] if mode == "r" else (results[0], results[1]) if mode == "raw" else QRResult(*results)


@overload
def svd(
    a: GPUArray, full_matrices: bool = True, compute_uv: Literal[True] = True, hermitian: bool = False
) -> SVDResult: ...
@overload
def svd(a: GPUArray, full_matrices: bool, compute_uv: Literal[False], hermitian: bool = False) -> GPUArray: ...
@overload
def svd(
    a: GPUArray, full_matrices: bool = True, *, compute_uv: Literal[False], hermitian: bool = False
) -> GPUArray: ...
@operation
def svd(
    a: GPUArray, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | GPUArray:
    """Returns the singular value decomposition (U, S, Vh), for which a = U[:, :k] * S @ Vh[:k].

    For a of shape (m, n) and k = min(m, n), S holds the k singular values, the largest first. U is (m, m) and Vh
    (n, n), or without `full_matrices` (m, k) and (k, n). Without `compute_uv` it returns only S.

    With `hermitian`, a is symmetric and only its lower triangle is used. NaN or inf raises LinAlgError.
    """
    a = _checked("svd", a, square=hermitian)
    *batch, m, n = a.shape
    if a.size:
        _checkFinite("svd", a, hermitian)
        results = _solversFor(a).svd(a, bool(full_matrices), bool(compute_uv), bool(hermitian))
    else:
        k = min(m, n)
        results = [filled(a, (*batch, k))]
        if compute_uv:
            left, right = (m, n) if full_matrices else (k, k)
            results = [identity(a, (*batch, m, left)), *results, identity(a, (*batch, right, n))]
    return SVDResult(*results) if compute_uv else results[0]


@operation
def eigh(a: GPUArray, UPLO: str = "L") -> EighResult:
    """Returns the eigenvalues of each symmetric matrix, smallest first, and its orthonormal eigenvectors, as columns.

    Only the lower triangle is used, or with UPLO="U" the upper. NaN or inf there raises LinAlgError.
    """
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError(f"eigh: got UPLO={brief(UPLO)}, needs 'L' or 'U'")
    a = _checked("eigh", a, square=True)
    if not a.size:
        return EighResult(filled(a, a.shape[:-1]), filled(a, a.shape))
    upper = UPLO in "Uu"
    _checkFinite("eigh", turned(a) if upper else a, True)
    return EighResult(*_solversFor(a).eigh(a, upper))


@operation
def lstsq(a: GPUArray, b: GPUArray, rcond: float | None = None) -> tuple[GPUArray, GPUArray, GPUArray, GPUArray]:
    """Solves a @ x = b by least squares, and returns (x, residuals, the rank of a, the singular values of a).

    x is the shortest vector that minimises |b - a @ x|, and the residuals are that minimum squared, for each column of
    b.

    a is (..., m, n), and b one vector (m) or matrices (..., m, k). Singular values up to `rcond` times the largest
    count as 0; the default is max(m, n) times float64's epsilon. The residuals are empty unless m > n and every matrix
    has rank n. NaN or inf in a raises LinAlgError.
    """
    a, columns, batch = _checkedSystem("lstsq", a, b)
    (m, n), k = a.shape[-2:], columns.shape[-1]
    epsilon = float(np.finfo(float64).eps)
    rcond = epsilon * max(m, n) if rcond is None else toNumber("lstsq", "rcond", rcond)
    rcond = rcond if 0 < rcond < 1 else epsilon / 2  # as LAPACK takes it
    if a.size and all(batch):
        _checkFinite("lstsq", a)
        x, residuals, rank, s = _solversFor(a).lstsq(a, columns, batch, rcond)
    else:
        x, residuals = filled(a, (*batch, n, k)), filled(a, (*batch, k))
        if columns.size and residuals.size:
            residuals[...] = (columns * columns).sum(axis=-2)
        rank, s = allocate(a._layout.fresh(batch, int32)).fill(0), filled(a, (*batch, min(m, n)))
    if m <= n or (rank.get() < n).any():
        residuals = filled(a, (0,))
    return x[..., 0] if b.ndim == 1 else x, residuals, rank, s


@operation
def pinv(a: GPUArray, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN) -> GPUArray:
    """Returns the pseudo-inverse (n, m) of each matrix (m, n). NaN or inf raises LinAlgError.

    Singular values up to `rcond` times the largest count as 0. It is 1e-15 by default, and may be an array that
    broadcasts to the batch. `rtol` is another name for it, except that None means max(m, n) times the dtype's epsilon.
    With `hermitian`, a is symmetric and only its lower triangle is used.
    """
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise ValueError("pinv: got both rcond and rtol, needs at most one")
    a = _checked("pinv", a, square=hermitian)
    *batch, m, n = a.shape
    if rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN else max(m, n) * np.finfo(a.dtype).eps if rtol is None else rtol
    cutoffs = (rcond.get() if isinstance(rcond, GPUArray) else toHostArray("pinv", rcond)).astype(float64)
    if commonShape("pinv", [cutoffs.shape, a.shape[:-2]], "rcond and the batch, of shapes") != a.shape[:-2]:
        raise ValueError(f"pinv: rcond has shape {cutoffs.shape}, which does not broadcast to the batch {a.shape[:-2]}")
    if not a.size:
        return filled(a, (*batch, n, m))
    _checkFinite("pinv", a, hermitian)
    return _solversFor(a).pinv(a, cutoffs, bool(hermitian))


def _solversFor(a: GPUArray) -> Solvers:
    return _numpy if a._layout.device.backend.hostMemory else _lapack


def _checked(call: str, a: GPUArray, square: bool = False) -> GPUArray:
    """The matrices, in the dtype of the result."""
    tape.hostAccess(f"a call of linalg.{call} (it waits for the host)")
    dtype = _planMatrices(call, a, square)
    return a if dtype is None else a.astype(dtype)


@planner
def _planMatrices(call: str, a: Layout, square: bool) -> DType | None:
    """The dtype that they must be converted to, if any."""
    if a.ndim < 2 or (square and a.shape[-2] != a.shape[-1]):
        raise LinAlgError(f"{call}: a has shape {a.shape}, needs {'(..., n, n)' if square else '(..., m, n)'}")
    return None if _realOf(call, "a", a) == a.dtype else float64


def _realOf(call: str, name: str, x: Layout) -> DType:
    if x.dtype.itemsize < 4 and x.dtype in FLOATS:
        raise TypeError(f"{call}: {name} is {x.dtype}, needs float32 or float64; convert it with astype()")
    return float32 if x.dtype == float32 else float64


def _checkedSystem(call: str, a: GPUArray, b: GPUArray) -> tuple[GPUArray, GPUArray, Shape]:
    """a, and b as matrices, in the dtype of the result; and the batch that they have in common."""
    a = _checked(call, a, square=call == "solve")
    dtype, batch = _planSystem(call, a, b)
    if dtype is not None:
        a, b = (x if x.dtype == dtype else x.astype(dtype) for x in (a, b))
    return a, b[:, None] if b.ndim == 1 else b, batch


@planner
def _planSystem(call: str, a: Layout, b: Layout) -> tuple[DType | None, Shape]:
    dtype, m = float32 if _realOf(call, "b", b) == a.dtype == float32 else float64, a.shape[-2]
    if b.shape[-2:][:1] != (m,):
        error = ValueError if call == "solve" else LinAlgError  # as in NumPy
        raise error(f"{call}: a has shape {a.shape}, so b of shape {b.shape} needs to be ({m},) or (..., {m}, k)")
    batch = commonShape(call, [a.shape[:-2], b.shape[:-2]], "the batch shapes")
    return None if a.dtype == b.dtype else dtype, batch


def _checkFinite(call: str, a: GPUArray, lowerOnly: bool = False) -> None:
    """On NaN or inf the libraries' iterations differ: one fails, another reports success, and another never ends."""
    if not isfinite(a).min() and not (lowerOnly and isfinite(triangleOf(a, lower=True)).min()):
        raise LinAlgError(f"{call}: a holds NaN or inf, on which the iteration cannot converge")


if not TYPE_CHECKING:  # a type checker would take any name as valid
    __getattr__ = partial(refuseAttribute, __name__)
