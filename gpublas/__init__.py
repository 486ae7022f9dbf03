"""A BLAS-style GPU maths toolkit, on CUDA or on a tuned CPU backend. Importing it opens no device.

The array functions have NumPy's names, and follow its rules for broadcasting and dtypes. Elementwise functions of two
operands also take a Python number for one of them. A function with `out` writes its result there and returns it, and
otherwise returns a new array.

In a reduction such as `sum`, `axis` is an integer, a tuple of them, or None for all axes, and `keepdims` leaves the
reduced axes in the result with length 1.
"""

from importlib import import_module as _importModule
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from gpublas import Blas, BlasGroup, MatVec, Utils, _launched, autodiff, gpuarray, hooks, linalg, nn, random, training
from gpublas._core import dtypes as _dtypes
from gpublas._core.array import GPUArray
from gpublas._core.device import getDevice, setDevice, synchronize
from gpublas._core.habits import refuseAttribute as _refuseAttribute
from gpublas._core.mempool import memPool
from gpublas._core.operators import arrayOperations as _arrayOperations
from gpublas._errors import DeviceError, RecordError
from gpublas._kernels import ElementwiseKernel, RawKernel, ReductionKernel
from gpublas._ops.contraction import matmul, vecdot
from gpublas._ops.einsum import einsum, tensordot
from gpublas._ops.elementwise import (
    abs,
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    clip,
    divide,
    equal,
    exp,
    greater,
    greater_equal,
    invert,
    isfinite,
    less,
    less_equal,
    log,
    log1p,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    power,
    round,
    sigmoid,
    sign,
    sqrt,
    subtract,
    tanh,
    where,
)
from gpublas._ops.functions import (
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    ceil,
    copysign,
    cos,
    cosh,
    erf,
    expm1,
    floor,
    floor_divide,
    hypot,
    isinf,
    isnan,
    left_shift,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    nextafter,
    positive,
    reciprocal,
    remainder,
    right_shift,
    signbit,
    sin,
    sinh,
    square,
    tan,
    trunc,
)
from gpublas._ops.gather import take
from gpublas._ops.indexing import put_along_axis, scatterAdd, take_along_axis
from gpublas._ops.joining import concatenate, diff, repeat, roll, stack, tile, tril, triu
from gpublas._ops.products import setTF32
from gpublas._ops.scans import cumprod, cumsum, nonzero, searchsorted
from gpublas._ops.sets import isin, unique_all, unique_counts, unique_inverse, unique_values
from gpublas._ops.shaping import (
    broadcast_arrays,
    broadcast_to,
    diagonal,
    expand_dims,
    flip,
    meshgrid,
    moveaxis,
    reshape,
    squeeze,
    swapaxes,
    transpose,
    unstack,
)
from gpublas._ops.sorting import argsort, sort, topk, topkMask
from gpublas._ops.statistics import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    logSoftmax,
    max,
    mean,
    min,
    norm,
    prod,
    softmax,
    std,
    sum,
    var,
)
from gpublas._profile import profile
from gpublas._record import record

if _TYPE_CHECKING:
    from gpublas import array_api, distributed

__version__ = "0.1.0"

_launched.guard()
_arrayOperations["namespace"] = lambda: __getattr__("array_api")

bfloat16: _dtypes.DType  # made on first use, as ml_dtypes is slow to import


def __getattr__(name: str) -> _Any:
    if name == "array_api":
        return _importModule("gpublas.array_api")
    if name == "distributed":
        return _importModule("gpublas.distributed")
    if name != "bfloat16":
        _refuseAttribute(__name__, name)
    return _dtypes.bfloat16()


__all__ = [
    "Blas",
    "BlasGroup",
    "DeviceError",
    "ElementwiseKernel",
    "GPUArray",
    "MatVec",
    "RawKernel",
    "RecordError",
    "ReductionKernel",
    "Utils",
    "abs",
    "add",
    "all",
    "any",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmin",
    "argsort",
    "array_api",
    "autodiff",
    "bfloat16",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "broadcast_arrays",
    "broadcast_to",
    "ceil",
    "clip",
    "concatenate",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "diagonal",
    "diff",
    "distributed",
    "divide",
    "einsum",
    "equal",
    "erf",
    "exp",
    "expand_dims",
    "expm1",
    "flip",
    "floor",
    "floor_divide",
    "getDevice",
    "gpuarray",
    "greater",
    "greater_equal",
    "hooks",
    "hypot",
    "invert",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "linalg",
    "log",
    "log1p",
    "log2",
    "log10",
    "logSoftmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "max",
    "maximum",
    "mean",
    "memPool",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "negative",
    "nextafter",
    "nn",
    "nonzero",
    "norm",
    "not_equal",
    "positive",
    "power",
    "prod",
    "profile",
    "put_along_axis",
    "random",
    "reciprocal",
    "record",
    "remainder",
    "repeat",
    "reshape",
    "right_shift",
    "roll",
    "round",
    "scatterAdd",
    "searchsorted",
    "setDevice",
    "setTF32",
    "sigmoid",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "softmax",
    "sort",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "subtract",
    "sum",
    "swapaxes",
    "synchronize",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "topk",
    "topkMask",
    "training",
    "transpose",
    "tril",
    "triu",
    "trunc",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
    "var",
    "vecdot",
    "where",
]
