"""BLAS on vectors and row-major matrices of float32, float64, float16 or bfloat16. Half types accumulate in float32.

Each function returns its output. Unless it says otherwise, `out = alpha·result + beta·out`, and with `beta=0` the old
`out` is not read. Any view will do as an input or as `out`, and `out` may overlap an input.
"""

from typing import overload

from gpublas._core.array import GPUArray
from gpublas._core.dtypes import wide
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.axpby import axpby
from gpublas._ops.checks import checkBeta, checkDtypes, checkRank, checkSameShape, outputOf
from gpublas._ops.kernels import Reduce
from gpublas._ops.products import checkInner, described, flipped, multiply, planMatrices, planProduct
from gpublas._ops.reductions import DOT, L1_NORM, L2_NORM, SUM, planSum
from gpublas._ops.triangular import blend, planSyrk, planTrsm

__all__ = [
    "addVectorToVector",
    "dot",
    "gemm",
    "mulMatrixOnMatrix",
    "mulMatrixOnVector",
    "outer",
    "sumOnMatrix",
    "syrk",
    "toVectorAddVector",
    "trsm",
    "vectorL1Norm",
    "vectorL2Norm",
]


@operation
def addVectorToVector(
    x: GPUArray, y: GPUArray, out: GPUArray | None = None, alpha: float = 1, beta: float = 1
) -> GPUArray:
    """Returns alpha·x + beta·y, for two arrays of any one shape. An array whose factor is 0 is not read.

    The old values of `out` play no part.
    """
    return axpby("addVectorToVector", x, y, out, alpha, beta)


@operation
def toVectorAddVector(y: GPUArray, x: GPUArray, alpha: float = 1) -> GPUArray:
    """Adds alpha·x to y in place, and returns y. The two arrays may have any one shape."""
    return axpby("toVectorAddVector", x, y, y, alpha, 1, "y")


@planner
def _planScalar(call: str, kernel: Reduce, out: Layout | None, x: Layout, y: Layout | None) -> Plan:
    inputs = {"x": x, "y": y} if y else {"x": x}
    checkDtypes(call, **inputs)
    checkSameShape(call, **inputs)
    out = outputOf(call, out, x, (), wide(x.dtype), x.dtype)
    return planSum(call, kernel, tuple(range(x.ndim)), out, *inputs.values())


@planner
def _planDot(call: str, out: Layout | None, x: Layout, y: Layout) -> Plan:
    return _planScalar(call, DOT, out, x, y)


def _scalar(plan: Plan, out: GPUArray | None, *inputs: GPUArray) -> float | GPUArray:
    result = plan(out, *inputs, 1, 0)
    return float(result) if out is None else result


@overload
def dot(x: GPUArray, y: GPUArray) -> float: ...
@overload
def dot(x: GPUArray, y: GPUArray, out: GPUArray) -> GPUArray: ...
@operation
def dot(x: GPUArray, y: GPUArray, out: GPUArray | None = None) -> float | GPUArray:
    """Returns the sum of x·y over two arrays of one shape, as a Python float.

    Given a 0-d array as `out`, it writes the sum there and returns that array, without waiting for the device.
    """
    return _scalar(_planDot("dot", out, x, y), out, x, y)


@overload
def vectorL1Norm(x: GPUArray) -> float: ...
@overload
def vectorL1Norm(x: GPUArray, out: GPUArray) -> GPUArray: ...
@operation
def vectorL1Norm(x: GPUArray, out: GPUArray | None = None) -> float | GPUArray:
    """Returns the sum of the absolute values of x, as a Python float or, as `dot` does, in `out`."""
    return _scalar(_planScalar("vectorL1Norm", L1_NORM, out, x, None), out, x)


@overload
def vectorL2Norm(x: GPUArray) -> float: ...
@overload
def vectorL2Norm(x: GPUArray, out: GPUArray) -> GPUArray: ...
@operation
def vectorL2Norm(x: GPUArray, out: GPUArray | None = None) -> float | GPUArray:
    """Returns the Euclidean norm √Σ x², as a Python float or, as `dot` does, in `out`.

    The squares neither overflow nor underflow.
    """
    return _scalar(_planScalar("vectorL2Norm", L2_NORM, out, x, None), out, x)


@operation
def mulMatrixOnMatrix(
    A: GPUArray,
    B: GPUArray,
    out: GPUArray | None = None,
    transpA: bool = False,
    transpB: bool = False,
    alpha: float = 1,
    beta: float = 0,
) -> GPUArray:
    """Returns the matrix product alpha·A·B + beta·out, of shape (m, n), for A (m, k) and B (k, n).

    With `transpA`, A is (k, m) and its transpose is used. `transpB` does the same for B.
    """
    call = "mulMatrixOnMatrix"
    return multiply(call, planMatrices(call, A, B, out, transpA, transpB), out, A, B, alpha, beta)


gemm = mulMatrixOnMatrix


@planner
def _planOnVector(call: str, A: Layout, x: Layout, out: Layout | None, transpA: bool) -> Plan:
    checkDtypes(call, A=A, x=x)
    checkRank(call, 2, A=A)
    checkRank(call, 1, x=x)
    a, column = flipped(A.expanded(0), transpA), x.expanded(1).expanded(0)
    checkInner(call, a, column, described("A", A, transpA), described("x", x))
    out = outputOf(call, out, A, (a.shape[1],))
    return planProduct(call, out, out.expanded(1).expanded(0), a, column)


@operation
def mulMatrixOnVector(
    A: GPUArray, x: GPUArray, out: GPUArray | None = None, transpA: bool = False, alpha: float = 1, beta: float = 0
) -> GPUArray:
    """Returns the vector alpha·A·x + beta·out, of shape (m), for A (m, n) and x (n).

    With `transpA`, A is (n, m) and its transpose is used.
    """
    call = "mulMatrixOnVector"
    return multiply(call, _planOnVector(call, A, x, out, transpA), out, A, x, alpha, beta)


@planner
def _planOuter(call: str, x: Layout, y: Layout, out: Layout | None) -> Plan:
    checkDtypes(call, x=x, y=y)
    checkRank(call, 1, x=x, y=y)
    out = outputOf(call, out, x, (x.size, y.size))
    return planProduct(call, out, out.expanded(0), x.expanded(1).expanded(0), y.expanded(0).expanded(0))


@operation
def outer(x: GPUArray, y: GPUArray, out: GPUArray | None = None, alpha: float = 1, beta: float = 0) -> GPUArray:
    """Returns the outer product alpha·x·yᵀ + beta·out, of shape (m, n), for x (m) and y (n)."""
    return multiply("outer", _planOuter("outer", x, y, out), out, x, y, alpha, beta)


@operation
def syrk(
    A: GPUArray, out: GPUArray | None = None, transpA: bool = False, alpha: float = 1, beta: float = 0
) -> GPUArray:
    """Returns alpha·A·Aᵀ + beta·out, or with `transpA` alpha·Aᵀ·A + beta·out, in half the work of `gemm`.

    Both triangles of the result are written, and the product is exactly symmetric.
    """
    return blend("syrk", planSyrk("syrk", A, out, transpA), out, alpha, beta, A)


@operation
def trsm(
    A: GPUArray,
    B: GPUArray,
    out: GPUArray | None = None,
    transpA: bool = False,
    alpha: float = 1,
    beta: float = 0,
    *,
    lower: bool = True,
    right: bool = False,
    unitDiagonal: bool = False,
) -> GPUArray:
    """Solves A·X = B for X, or with `right` X·A = B, where A is triangular. B is a matrix or a vector.

    Only the lower triangle of A is read, or with `lower=False` the upper. `transpA` then transposes that triangle. With
    `unitDiagonal`, the diagonal is taken to hold ones. The call does not wait for the device, so a zero on the diagonal
    gives inf or NaN, and no error.
    """
    return blend("trsm", planTrsm("trsm", A, B, out, transpA, lower, right, unitDiagonal), out, alpha, beta, A, B)


@planner
def _planSumOnMatrix(call: str, A: Layout, out: Layout | None, cols: bool) -> Plan:
    checkDtypes(call, A=A)
    checkRank(call, 2, A=A)
    return planSum(call, SUM, (0 if cols else 1,), outputOf(call, out, A, (A.shape[1 if cols else 0],)), A)


@operation
def sumOnMatrix(
    A: GPUArray, out: GPUArray | None = None, cols: bool = True, alpha: float = 1, beta: float = 0
) -> GPUArray:
    """Returns the sum of each column of the matrix A, or with `cols=False` the sum of each row."""
    checkBeta("sumOnMatrix", out, beta)
    return _planSumOnMatrix("sumOnMatrix", A, out, cols)(out, A, alpha, beta)
