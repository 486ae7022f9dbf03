"""Holds an optimised step to its eager bits, and tells which ops it has become."""

import numpy as np

import gpublas
from gpublas import gpuarray, record


def bitsOf(arrays):
    """Any NaN stands for all: which operand's comes through is up to the compiler."""
    hosts = [array.get() for array in arrays]
    return [(x.shape, x.dtype, np.where(x != x, np.array(np.nan).astype(x.dtype), x).tobytes()) for x in hosts]


def optimisedOps(fn, *inputs):
    """Inputs are host arrays, or functions that make a device array. `fn` returns a tuple of arrays."""

    def outcomes(step):
        gpublas.random.seed(1)
        arrays = [x() if callable(x) else gpuarray.to_gpu(x) for x in inputs]
        with np.errstate(invalid="ignore"):
            return [bitsOf([*step(*arrays), *arrays]) for _ in range(4)]

    step = record(fn, optimize=True)
    assert outcomes(step) == outcomes(fn)
    return step._recent[0][1].ops


def namesOf(ops):
    return [op.launch.name for op in ops]
