"""cudamat's interface over gpublas arrays: `import gpublas.cudamat as cm`.

A function works in place on its first matrix, or writes to `target`, unless it says otherwise.
"""

from typing import Any

import gpublas
from gpublas import Blas
from gpublas._core.layout import toInteger
from gpublas.cudamat import _kernels
from gpublas.cudamat._matrix import CUDAMatrix
from gpublas.cudamat._storage import CUDAMatException, arrayOf, columnMajor, deviceErrors, matrixShape, reformat

__all__ = [
    "CUDAMatException",
    "CUDAMatrix",
    "abs",
    "correlate",
    "cublas_init",
    "cublas_shutdown",
    "cuda_set_device",
    "cuda_sync_threads",
    "dot",
    "empty",
    "exp",
    "gamma",
    "init",
    "lgamma",
    "log",
    "log_1_plus_exp",
    "mean",
    "pow",
    "reformat",
    "shutdown",
    "sigmoid",
    "soft_threshold",
    "sqrt",
    "sum",
    "tanh",
    "vdot",
    "where",
]


def cuda_set_device(dev_id: int) -> None:
    """Makes that GPU the default device. Where the default is the CPU, 0 means the CPU."""
    if toInteger("cuda_set_device", "dev_id", dev_id) < 0:
        raise CUDAMatException(f"cuda_set_device: got {dev_id}, needs a device's number")
    with deviceErrors():
        if dev_id or gpublas.getDevice() != "cpu":
            gpublas.setDevice(f"cuda:{dev_id}")


def cuda_sync_threads() -> None:
    """Waits until the default device has finished its queued work."""
    gpublas.synchronize()


def cublas_init(max_ones: int = 1024 * 256) -> None:
    """Opens the device and makes `CUDAMatrix.ones`. Nothing else needs this call, and `max_ones` limits no sum."""
    CUDAMatrix.ones = empty((max_ones, 1)).assign(1)


def cublas_shutdown() -> None:
    """Drops `CUDAMatrix.ones`. The device stays open."""
    CUDAMatrix.ones = None


init = cublas_init
shutdown = cublas_shutdown


def empty(shape: Any) -> CUDAMatrix:
    """Returns a new matrix of shape (rows, columns), whose values are not initialised."""
    return CUDAMatrix._over(columnMajor(matrixShape("empty", shape)))


def sum(mat: CUDAMatrix, axis: int, target: CUDAMatrix | None = None, mult: float = 1.0) -> CUDAMatrix:
    """Returns `mult` times the sums along `axis`, as a row for axis 0 or a column for axis 1.

    The result is a new matrix, unless `target` is given.
    """
    return _checked("sum", mat).sum(axis, target, mult)


def mean(mat: CUDAMatrix, axis: int, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Returns the means along `axis`, as a row for axis 0 or a column for axis 1, in `target` or a new matrix."""
    return _checked("mean", mat).mean(axis, target)


def dot(
    m1: CUDAMatrix, m2: CUDAMatrix, target: CUDAMatrix | None = None, beta: float = 0.0, alpha: float = 1.0
) -> CUDAMatrix:
    """Returns the matrix product alpha·m1·m2 as a new matrix, or sets target = beta·target + alpha·m1·m2."""
    return _checked("dot", m1)._product("dot", m1, m2, target, alpha, beta)


def vdot(m1: CUDAMatrix, m2: CUDAMatrix) -> float:
    """Returns the sum of the elementwise products of two matrices of one shape, as a float."""
    return Blas.dot(arrayOf("vdot", m1), arrayOf("vdot", m2, m1.shape))


def sigmoid(mat: CUDAMatrix, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Computes 1/(1 + e⁻ˣ) for each element x."""
    return _checked("sigmoid", mat)._map("sigmoid", gpublas.sigmoid, target)


def tanh(mat: CUDAMatrix, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Computes the hyperbolic tangent of each element."""
    return _checked("tanh", mat)._map("tanh", gpublas.tanh, target)


def abs(mat: CUDAMatrix, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Computes the absolute value of each element."""
    return _checked("abs", mat)._map("abs", gpublas.abs, target)


def log(mat: CUDAMatrix, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Computes the natural logarithm of each element."""
    return _checked("log", mat)._map("log", gpublas.log, target)


def exp(mat: CUDAMatrix, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Computes e to the power of each element."""
    return _checked("exp", mat)._map("exp", gpublas.exp, target)


def sqrt(mat: CUDAMatrix, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Computes the square root of each element."""
    return _checked("sqrt", mat)._map("sqrt", gpublas.sqrt, target)


def log_1_plus_exp(mat: CUDAMatrix, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Computes log(1 + eˣ) for each element x."""
    return _checked("log_1_plus_exp", mat)._map("log_1_plus_exp", _kernels.softPlus, target)


def gamma(mat: CUDAMatrix, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Computes the gamma function of each element."""
    return _checked("gamma", mat)._map("gamma", _kernels.gamma, target)


def lgamma(mat: CUDAMatrix, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Computes the logarithm of the gamma function's magnitude for each element."""
    return _checked("lgamma", mat)._map("lgamma", _kernels.lgamma, target)


def soft_threshold(mat: CUDAMatrix, alpha: float, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Moves each element towards 0 by `alpha`, and stops at 0: sign(x)·max(0, |x| − alpha)."""
    return _checked("soft_threshold", mat).apply_soft_threshold(alpha, target)


def pow(mat: CUDAMatrix, p: CUDAMatrix | float, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Raises each element to the power `p`, which is a number or a matrix of the same shape."""
    return _checked("pow", mat)._with("pow", gpublas.power, p, target)


def where(
    condition_mat: CUDAMatrix, if_mat: CUDAMatrix, else_mat: CUDAMatrix, target: CUDAMatrix | None = None
) -> CUDAMatrix:
    """Takes the elements of `if_mat` where `condition_mat` is not zero, and those of `else_mat` elsewhere.

    Without a `target`, the result overwrites `condition_mat`.
    """
    shape = arrayOf("where", condition_mat).shape
    choices = arrayOf("where", if_mat, shape), arrayOf("where", else_mat, shape)
    return condition_mat._map("where", gpublas.where, target, *choices)


def correlate(mat: CUDAMatrix, kernel: CUDAMatrix, target: CUDAMatrix | None = None) -> CUDAMatrix:
    """Returns the cross-correlation of `mat` with `kernel`, in the shape of `mat`, in `target` or a new matrix.

    Both sizes of the kernel must be odd. It is centred on each element, and what lies outside `mat` counts as 0.
    """
    x, weights = arrayOf("correlate", mat), arrayOf("correlate", kernel)
    if not weights.size % 2:
        raise CUDAMatException(f"correlate: the kernel has shape {weights.shape}, needs two odd sizes")
    target, out = mat._target("correlate", target, x.shape)
    _kernels.correlate(x, weights, out)
    return target


def _checked(call: str, mat: CUDAMatrix) -> CUDAMatrix:
    arrayOf(call, mat)
    return mat
