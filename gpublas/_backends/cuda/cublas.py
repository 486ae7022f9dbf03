"""scikit-cuda's cuBLAS module, made to load on today's CUDA, and bindings for what it lacks or gets wrong."""

import contextlib
import ctypes
import functools
import importlib
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any

from ..._errors import DeviceError
from ..._interrupts import Lock
from .probe import DRIVER_LIBRARY, needing

# From cublas_api.h and library_types.h.
CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER = 0, 1
CUBLAS_DEFAULT_MATH, CUBLAS_TF32_TENSOR_OP_MATH, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 0, 3, 16
CUBLAS_COMPUTE_32F = 68
CUBLAS_GEMM_DEFAULT = -1
CUDA_R_16F, CUDA_R_16BF = 2, 14


def _gemmSignature(size: type, *, batched: bool, mixed: bool) -> tuple[type, ...]:
    matrix = (c_void_p, *[c_int] * mixed, size, *[c_int64] * batched)  # address, type, leading dimension, stride
    ending = (*[size] * batched, *[c_int, c_int] * mixed)  # batch count, compute type, algorithm
    return (c_void_p, c_int, c_int, size, size, size, c_void_p, *matrix, *matrix, c_void_p, *matrix, *ending)


SIGNATURES: dict[str, tuple[type, ...]] = {
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    # scikit-cuda's Dsyrk passes alpha and beta as pairs of floats.
    **{f"cublas{letter}syrk_v2": (c_void_p, *[c_int] * 4, *(c_void_p, c_void_p, c_int) * 2) for letter in "SD"},
    **{f"cublas{letter}gemm_v2_64": _gemmSignature(c_int64, batched=False, mixed=False) for letter in "SD"},
    **{
        f"cublas{name}{suffix}": _gemmSignature(size, batched="Batched" in name, mixed=name.endswith("Ex"))
        for name in ("SgemmStridedBatched", "DgemmStridedBatched", "GemmEx", "GemmStridedBatchedEx")
        for suffix, size in (("", c_int), ("_64", c_int64))
    },
}

_importLock = Lock()


@functools.cache
def load() -> Any:
    """`skcuda.cublas`. It needs the driver's library, but no device."""
    with needing("cuda-pathfinder"):
        from cuda.pathfinder import load_nvidia_dynamic_lib

    paths = {"libcuda.so": DRIVER_LIBRARY}
    for name, package in (("cublas", "nvidia-cublas"), ("cudart", "nvidia-cuda-runtime")):
        with needing(package):
            paths[f"lib{name}.so"] = load_nvidia_dynamic_lib(name).abs_path

    with importingSkcuda(paths):
        # Its own version module needs pkg_resources, which setuptools has dropped.
        version = types.ModuleType("skcuda.version")
        vars(version)["__version__"] = "0.5.3"
        sys.modules.setdefault(version.__name__, version)
        utils = importlib.import_module("skcuda.utils")

        # It runs objdump for a major.minor soname, which cuBLAS no longer has, only to learn if that is at least 5.5.
        with (
            _replaced(utils, "find_lib_path", lambda name: paths[f"lib{name}.so"]),
            _replaced(utils, "get_soname", lambda path: "libcublas.so.13.0"),
        ):
            return importlib.import_module("skcuda.cublas")


@contextlib.contextmanager
def importingSkcuda(paths: dict[str, str]) -> Iterator[None]:
    """scikit-cuda asks for unversioned libraries, which only a toolkit has. Here it gets their `paths`."""
    with _importLock, needing("scikit-cuda"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # old escape sequences in its strings, and pkg_resources where that survives
        with _replaced(ctypes.cdll, "LoadLibrary", lambda name: ctypes.CDLL(paths.get(name, name))):
            yield


@functools.cache
def routine(name: str) -> Callable[..., Any]:
    """The cuBLAS function `name`: ours if it is in `SIGNATURES`, else scikit-cuda's wrapper. It raises on failure.

    Neither kind checks that an integer fits its C type.
    """
    skcuda = load()
    if name not in SIGNATURES:
        function = getattr(skcuda, name)
    else:
        with needing("nvidia-cublas"):
            function = skcuda._libcublas[name]
        function.argtypes = SIGNATURES[name]
        function.restype = skcuda.cublasCheckStatus  # ctypes hands the returned int to it
    return checked(name, function, skcuda.cublasError, skcuda.cublasAllocFailed)


def checked(name: str, function: Callable[..., Any], failure: type[Exception], noMemory: type) -> Callable[..., Any]:
    """`function`, which raises our errors in place of scikit-cuda's."""

    def call(*arguments: object) -> Any:
        try:
            return function(*arguments)
        except failure as error:
            kind = MemoryError if isinstance(error, noMemory) else DeviceError
            raise kind(f"{name} failed: {type(error).__name__}") from None

    return call


@contextlib.contextmanager
def _replaced(owner: object, name: str, replacement: Callable[[str], object]) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)
