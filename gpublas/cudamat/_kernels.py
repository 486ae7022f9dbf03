"""The operations that array maths lacks, on two-dimensional float32 arrays whose shapes have been checked."""

from typing import Any

from gpublas import Blas
from gpublas._core.array import GPUArray, contiguous, viewOf
from gpublas._core.launch import checkArrays
from gpublas._ops.checks import overlap
from gpublas._ops.kernels import Each, Fused, Map, Rows
from gpublas.nn._activations import KERNELS

_GAMMA = Map("cudamat", "Gamma")
_LOG_GAMMA = Map("cudamat", "LogGamma")
_SOFT_THRESHOLD = Map("cudamat", "SoftThreshold")
_MOVE_COLUMNS = Rows("cudamat", "MoveColumns", updates="out")
_CORRELATE = Each("cudamat", "Correlate")
_OWN_CORRELATE = Fused("correlate", "CorrelateColumns")


def gamma(x: GPUArray, out: GPUArray) -> None:
    _GAMMA(out, x)


def lgamma(x: GPUArray, out: GPUArray) -> None:
    _LOG_GAMMA(out, x)


def softPlus(x: GPUArray, out: GPUArray) -> None:
    KERNELS["softPlus"].forward(out, x, 0, 0)


def softThreshold(x: GPUArray, alpha: float, out: GPUArray) -> None:
    _SOFT_THRESHOLD(out, x, alpha)


def addMultiple(x: GPUArray, y: GPUArray, factor: float, out: GPUArray) -> None:
    """x + factor·y, where y broadcasts."""
    spread = viewOf(y, y._layout.view(x.shape, y._layout.stridesIn(x.shape)))
    Blas.addVectorToVector(x, spread, out, 1, factor)


def moveColumns(call: str, x: GPUArray, indices: GPUArray, out: GPUArray, scatter: bool) -> None:
    count = (out if scatter else x).shape[1]
    _byColumns(call, _MOVE_COLUMNS, indices.size, out, x, indices, count, scatter)


def correlate(x: GPUArray, weights: GPUArray, out: GPUArray) -> None:
    kernel = _OWN_CORRELATE if _OWN_CORRELATE.servesFor(x) else _CORRELATE
    _byColumns("correlate", kernel, x.shape[1], out, x, weights, x.shape[1], *weights.shape[::-1])


def _byColumns(
    call: str, kernel: Rows | Each | Fused, columns: int, out: GPUArray, x: GPUArray, y: GPUArray, *fields: Any
) -> None:
    """Runs a kernel that needs column-major arrays apart from each other, through copies where they are not."""
    checkArrays(call, {"the output": out, "the first input": x, "the second input": y})
    inputs = [array.T.copy() if overlap(array, out) else contiguous(array.T) for array in (x, y)]
    result = contiguous(transposed := out.T)
    kernel(columns, out.shape[0], result, *inputs, *fields)
    if result is not transposed:
        transposed[...] = result
