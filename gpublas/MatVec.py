"""Operations between a matrix and a vector that runs along one of its axes."""

from gpublas._core.array import GPUArray
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout, toAxis
from gpublas._core.tracing import operation
from gpublas._ops.arithmetic import ADD, MULTIPLY
from gpublas._ops.checks import checkDtypes, checkRank, outputOf
from gpublas._ops.kernels import Map, Reduce
from gpublas._ops.reductions import ARGMAX, ARGMIN, planExtreme, shapeWithout

__all__ = ["addVecToMat", "argmax", "argmin", "mulVecOnMat"]


@planner
def _planAlong(call: str, kernel: Map, vec: Layout, mat: Layout, axis: int, out: Layout | None) -> Plan:
    checkDtypes(call, vec=vec, mat=mat)
    checkRank(call, 1, vec=vec)
    axis = toAxis(call, axis, mat.shape)
    if vec.size != mat.shape[axis]:
        raise ValueError(
            f"{call}: vec has shape {vec.shape}, but mat of shape {mat.shape} has {mat.shape[axis]} along axis {axis}"
        )
    after = mat.ndim - 1 - axis
    along = vec.view(vec.shape + (1,) * after, vec.strides + (0,) * after)
    return kernel.plan(call, outputOf(call, out, mat, mat.shape), mat, along)


@operation
def addVecToMat(vec: GPUArray, mat: GPUArray, axis: int = 0, out: GPUArray | None = None) -> GPUArray:
    """Returns mat + vec, where the vector runs along `axis`. So `axis=1` adds it to each row of a matrix.

    `mat` may have more than two axes.
    """
    return _planAlong("addVecToMat", ADD, vec, mat, axis, out)(out, mat, vec)


@operation
def mulVecOnMat(vec: GPUArray, mat: GPUArray, axis: int = 0, out: GPUArray | None = None) -> GPUArray:
    """Returns mat · vec, element by element, where the vector runs along `axis` as in `addVecToMat`."""
    return _planAlong("mulVecOnMat", MULTIPLY, vec, mat, axis, out)(out, mat, vec)


@planner
def _planArg(call: str, kernel: Reduce, tensor: Layout, axis: int) -> Plan:
    axes = (toAxis(call, axis, tensor.shape),)
    return planExtreme(call, kernel, axes, tensor, shapeWithout(tensor.shape, axes))


@operation
def argmax(tensor: GPUArray, axis: int = 0) -> GPUArray:
    """Returns the int64 index of the first largest element along `axis`, or of the first NaN if there is one."""
    return _planArg("argmax", ARGMAX, tensor, axis)(None, tensor, 1, 0)


@operation
def argmin(tensor: GPUArray, axis: int = 0) -> GPUArray:
    """Returns the int64 index of the first smallest element along `axis`, or of the first NaN if there is one."""
    return _planArg("argmin", ARGMIN, tensor, axis)(None, tensor, 1, 0)
