"""Inputs and comparisons that the tests share. Expected values are always float64 NumPy."""

import gc
import os
import subprocess
import sys
import textwrap
import zlib
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from gpublas import bfloat16, gpuarray, profile

ROOT = Path(__file__).resolve().parents[1]

FLOATS = [np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.float16), bfloat16]
DTYPES = [*FLOATS, *map(np.dtype, (np.int32, np.int64, np.uint8, np.bool_))]
NARROW = [*map(np.dtype, (np.int8, np.int16, np.uint16))]  # which only conversions and copies know
eachFloat = pytest.mark.parametrize("dtype", FLOATS, ids=str)
eachDtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)

LAYOUTS = ["dense", "fortran", "offset", "stepped", "reversed"]
eachLayout = pytest.mark.parametrize("layout", LAYOUTS)


def eps(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def sample(shape, dtype=np.float32, seed=0):
    """Values that depend only on the arguments: standard normal for a float dtype."""
    rng = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    if np.dtype(dtype) in FLOATS:
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    low, high = {"b": (0, 2), "u": (0, 256), "i": (-100, 100)}[np.dtype(dtype).kind]
    return np.asarray(rng.integers(low, high, shape)).astype(dtype)


def exact(array):
    """A host or device array, in float64."""
    return np.asarray(array).astype(np.float64)


def laidOut(host, layout):
    """The values on the default device, in a view of that kind. Float padding is NaN, so that reading it shows."""
    if layout == "dense" or not host.ndim:
        return gpuarray.to_gpu(host)
    if layout == "fortran":
        return gpuarray.to_gpu(host.T).T
    if layout == "reversed":
        return gpuarray.to_gpu(np.flip(host))[(slice(None, None, -1),) * host.ndim]
    step = {"offset": 1, "stepped": 2}[layout]  # "offset" is padded and misaligned
    padded = np.full([size * step + 2 for size in host.shape], np.nan if host.dtype in FLOATS else 1, host.dtype)
    inside = tuple(slice(1, 1 + size * step, step) for size in host.shape)
    padded[inside] = host
    return gpuarray.to_gpu(padded)[inside]


def assertSame(got, expected):
    """The same shape, dtype and values, NaN included."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(*(exact(x) if x.dtype == bfloat16 else x for x in (got, expected)))


def assertClose(got, expected, ulps=2, gauge=None, dtype=None):
    """|got − expected| ≤ ulps·eps·gauge for each element, where the gauge is by default |expected|.

    NaN and infinities must be in the same places. With ulps=16 and a gauge of |α||A||B| + |β||C|, this is the measure
    of the reference BLAS testers.
    """
    dtype = got.dtype if dtype is None else dtype
    got, expected = exact(got), exact(expected)
    assert got.shape == expected.shape
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    gauge = np.broadcast_to(np.abs(expected) if gauge is None else gauge, got.shape)[finite]
    unit = eps(dtype) * gauge + float(ml_dtypes.finfo(dtype).smallest_subnormal)
    worst = np.max(np.abs(got[finite] - expected[finite]) / unit, initial=0)
    assert worst <= ulps, f"off by {worst:.3g} eps of {np.dtype(dtype)}, and {ulps} are allowed"


def launches(work):
    """How often `work()` launches each kernel."""
    with profile() as measured:
        work()
    return Counter({name: count for name, (count, _) in measured.byKernel().items()})


def everyObject():
    """All that the collector tracks, and also those that conftest.py has frozen."""
    gc.unfreeze()
    found = gc.get_objects()
    gc.freeze()
    return found


def python(code, *, check=True, timeout=300, **environment):
    """Runs a script in a new process, on the test's device. With `check` it must succeed, with nothing on stderr."""
    env = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout)
    if check:
        assert (done.returncode, done.stderr) == (0, "")
    return done
