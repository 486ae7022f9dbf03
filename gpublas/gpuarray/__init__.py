"""Device arrays and the functions that make them.

A new array is on the default device, unless `device` names another. `allocator` can only be `gpublas.memPool` or None,
which mean the same.
"""

from functools import partial as _partial
from typing import TYPE_CHECKING as _TYPE_CHECKING

from gpublas._core.array import GPUArray
from gpublas._core.habits import refuseAttribute as _refuseAttribute
from gpublas.gpuarray._creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    to_gpu,
    zeros,
    zeros_like,
)
from gpublas.gpuarray._exchange import asarray, from_dlpack

__all__ = [
    "GPUArray",
    "arange",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "ones",
    "ones_like",
    "to_gpu",
    "zeros",
    "zeros_like",
]


if not _TYPE_CHECKING:  # a type checker would take any name as valid
    __getattr__ = _partial(_refuseAttribute, __name__)
