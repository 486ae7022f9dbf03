"""Errors for the habits of NumPy's and PyTorch's users that do not work here. Each says what to write instead."""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np


def _table(rows: dict[str, str]) -> dict[str, str]:
    """From rows whose keys are several names between spaces. In the advice, {} stands for the name."""
    return {name: advice.format(name) for names, advice in rows.items() for name in names.split()}


NO_COMPLEX = "there are no complex dtypes, so keep the real and imaginary parts in two arrays"

_FUNCTIONS = _table(
    {
        "array asanyarray ascontiguousarray tensor": "call gpuarray.to_gpu(data), or x.copy()",
        "arange asarray empty eye from_dlpack full linspace ones to_gpu zeros": "call gpuarray.{}",
        "empty_like full_like ones_like zeros_like": "call gpuarray.{}",
        "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 bool bool_ pi e inf nan newaxis": "use np.{}",
        "identity": "call gpuarray.eye",
        "ndarray": "use gpublas.GPUArray",
        "asnumpy": "call x.get()",
        "astype copy ravel": "call x.{}()",
        "absolute fabs": "call gpublas.abs",
        "amax": "call gpublas.max",
        "amin": "call gpublas.min",
        "around rint": "call gpublas.round",
        "asin acos atan atan2 asinh acosh atanh": "spell it with 'arc', as in gpublas.arcsin",
        "clamp": "call gpublas.clip",
        "cat concat append hstack vstack dstack column_stack": "call gpublas.concatenate or gpublas.stack",
        "cumulative_sum cumulative_prod": "call gpublas.cumsum or gpublas.cumprod",
        "dot mm bmm": "write x @ y",
        "inner vdot": "call gpublas.vecdot or gpublas.tensordot",
        "outer": "write x[:, None] * y",
        "mod fmod divmod": "write x % y and x // y, which round down",
        "pow float_power exp2 cbrt": "write x ** y",
        "true_divide": "write x / y",
        "fmax fmin": "call gpublas.maximum or gpublas.minimum, in which NaN wins",
        "bitwise_not bitwise_invert bitwise_left_shift bitwise_right_shift": "write ~x, x << y or x >> y",
        "permute permute_dims": "call gpublas.transpose",
        "matrix_transpose": "write x.mT",
        "unsqueeze": "call gpublas.expand_dims",
        "diag trace": "call gpublas.diagonal(x), which can be summed or assigned to",
        "flatten": "call gpublas.reshape(x, -1)",
        "split array_split chunk": "take slices, or call gpublas.unstack or Utils.split",
        "unique": "call gpublas.unique_values, unique_counts or unique_inverse",
        "argwhere flatnonzero": "call gpublas.nonzero",
        "bincount": "call gpublas.scatterAdd(gpuarray.zeros(n, 'int64'), x, 1)",
        "gather": "call gpublas.take or gpublas.take_along_axis",
        "put compress masked_fill": "index with an array, as in x[mask] = value",
        "scatter_add index_add": "call gpublas.scatterAdd",
        "partition argpartition": "call gpublas.topk",
        "median percentile quantile": "index gpublas.sort(x)",
        "nan_to_num nansum nanmean nanmax nanmin": "replace NaN with gpublas.where(gpublas.isnan(x), value, x)",
        "allclose isclose array_equal": "call np.{}, which reads the arrays to the host",
        "relu gelu silu": "use the layer Activation('{}')",
        "pad": "call gpublas.concatenate, or use the layer Pad",
        "real imag conj conjugate angle complex64 complex128 fft": NO_COMPLEX,
    }
)

_DRAWS = _table(
    {
        "rand random random_sample": "call random.uniform(size=shape)",
        "randn standard_normal": "call random.normal(size=shape)",
        "randint": "call random.integers",
        "shuffle randperm": "call random.permutation, which makes a new array",
        "choice multinomial": "index with random.integers, random.permutation or random.categorical",
        "default_rng RandomState": "call random.Generator(seed)",
    }
)

_FACTORISATIONS = _table(
    {
        "norm vector_norm": "call gpublas.norm",
        "det": "call slogdet, whose sign times gpublas.exp(logabsdet) is the determinant",
        "eigvalsh": "call eigh(a).eigenvalues",
        "svdvals": "call svd(a, compute_uv=False)",
        "matrix_rank cond": "work it out from svd(a, compute_uv=False)",
        "eig eigvals": "call eigh for a symmetric matrix; others can have complex eigenvalues",
        "matmul multi_dot matrix_power": "write x @ y",
    }
)

_OF_MODULES = {"gpublas.random": _DRAWS, "gpublas.linalg": _FACTORISATIONS}

METHODS = _table(
    {
        "argsort clip cumprod diagonal nonzero repeat round searchsorted swapaxes take": "call gpublas.{}(x, ...)",
        "abs exp log sqrt tanh sigmoid softmax": "call gpublas.{}(x)",
        "sort": "call gpublas.sort(x, out=x)",
        "tolist tobytes flat": "use x.get().{}",
        "numpy cpu": "call x.get()",
        "contiguous clone": "call x.copy()",
        "view": "call x.reshape(shape); the bytes cannot be seen as another dtype",
        "itemsize": "use x.dtype.itemsize",
        "detach": "call layers.stopGradient(x)",
        "data grad gradReq lrMult wdMult": "a layer's attribute gives only a Variable's values, so use getVar(name).{}",
    }
) | {
    name: _FUNCTIONS[name]
    for name in ["dot", "flatten", "trace", "put", "real", "imag", "conj", "permute", "unsqueeze", "partition"]
}

_KEYWORDS = _table(
    {
        "dim dims": "it is called axis",
        "keepdim": "it is called keepdims",
        "correction unbiased": "it is called ddof",
        "a_min a_max": "they are called min and max",
        "where": "choose the elements with gpublas.where(mask, x, other)",
        "initial": "combine the result with that value afterwards",
        "dtype casting": "convert with astype(), or give an out of that dtype",
        "order": "new arrays are C-contiguous, so use transpose() for another order",
        "kind stable": "every sort is stable",
        "mode": "an index out of range is an error, so bring it in with % or gpublas.clip",
        "out": "assign the result, as in out[...] = result",
    }
)

_FOLDS = {
    "reduce": {
        "add": "sum",
        "multiply": "prod",
        "maximum": "max",
        "minimum": "min",
        "logical_or": "any",
        "logical_and": "all",
    },
    "accumulate": {"add": "cumsum", "multiply": "cumprod"},
    "at": {"add": "scatterAdd"},
}
_UFUNCS = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "power",
    "maximum",
    "minimum",
    "floor_divide",
    "remainder",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "equal",
    "not_equal",
    "negative",
    "positive",
    "sign",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "sqrt",
    "square",
    "reciprocal",
    "sin",
    "cos",
    "tan",
    "arcsin",
    "arccos",
    "arctan",
    "arctan2",
    "sinh",
    "cosh",
    "tanh",
    "arcsinh",
    "arccosh",
    "arctanh",
    "erf",
    "floor",
    "ceil",
    "trunc",
    "isfinite",
    "isnan",
    "isinf",
    "signbit",
    "copysign",
    "hypot",
    "logaddexp",
    "nextafter",
    "logical_and",
    "logical_or",
    "logical_xor",
    "logical_not",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "invert",
    "left_shift",
    "right_shift",
    "matmul",
    "vecdot",
]


def refuseAttribute(module: str, name: str) -> NoReturn:
    """For a module's `__getattr__`."""
    advice = _OF_MODULES.get(module, _FUNCTIONS).get(name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}" + (f"; {advice}" if advice else ""))


class MissingMethod:
    """An attribute that is not there, and says why. A `__getattr__` would slow down every other attribute."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, array: object, kind: type | None = None) -> NoReturn:
        raise AttributeError(f"GPUArray has no attribute {self._name!r}; {METHODS[self._name]}")

    def __set__(self, array: object, value: object) -> NoReturn:
        self.__get__(array)


def checkKeywords(function: Callable[..., Any], keywords: tuple[str, ...]) -> None:
    """Called after a TypeError. If a keyword caused that, it raises a more helpful one."""
    parameters = inspect.signature(function).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for keyword in keywords:
            if keyword not in parameters:
                advice = f"; {_KEYWORDS[keyword]}" if keyword in _KEYWORDS else ""
                names = ", ".join(name for name in parameters if name != "self")
                raise TypeError(
                    f"{function.__name__}: got an unexpected keyword argument {keyword!r}{advice}. It takes {names}"
                )


def refuseUfunc(ufunc: np.ufunc, method: str) -> NoReturn:
    name = ufunc.__name__
    if method != "__call__":
        ours = _FOLDS.get(method, {}).get(name)
        name, advice = f"{name}.{method}", ours and f"call gpublas.{ours}"
    else:
        advice = f"call gpublas.{name}" if name in _UFUNCS else _FUNCTIONS.get(name)
    raise TypeError(
        f"np.{name} does not take a GPUArray; {advice or 'write a gpublas.ElementwiseKernel or ReductionKernel'}. "
        "x.get() gives a copy for NumPy, and gpuarray.to_gpu() one for gpublas"
    )


def adviceOnDtype(dtype: Any) -> str:
    """The end of a message about a dtype that no array can have."""
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError):
        return ""
    if found.kind == "u" and found.itemsize > 2:
        return "; convert it with astype(np.int64)"
    return f"; {NO_COMPLEX}" if found.kind == "c" else ""
