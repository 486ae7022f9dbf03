"""`hooks.constant`, and what passes derive from one."""

import gc

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray, hooks
from gpublas._core import tape
from gpublas._record.constants import derivedOperand, isConstant
from gpublas._record.log import Log


def operandsOf(function):
    with tape.watchedBy(log := Log("test")):
        function()
    return [operand for op in log.ops for operand in op.operands]


def test_a_constant_is_a_copy_that_cannot_be_written(device):
    x = gpuarray.to_gpu(np.arange(6.0).reshape(2, 3))
    fixed = hooks.constant(x.T)
    x.fill(0)
    assert fixed.get().tolist() == [[0, 3], [1, 4], [2, 5]]
    assert hooks.constant(fixed) is fixed
    for write in (lambda: fixed.fill(1), lambda: fixed[1].set(np.ones(2)), lambda: gpublas.add(x.T, x.T, out=fixed)):
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert hooks.constant(x[:0]).shape == (0, 3)
    with pytest.raises(TypeError, match="needs a GPUArray"):
        hooks.constant(np.ones(2))
    with pytest.raises(gpublas.RecordError, match="made a constant"):
        gpublas.record(hooks.constant)(x)


def test_what_is_derived_is_made_once_and_freed_with_its_source(device):
    x, made = gpuarray.ones((2, 300)), []
    gc.collect()
    before = gpublas.memPool.getStats()["usedBytes"]
    fixed = hooks.constant(x)

    def doubled(row):
        (operand,) = filter(isConstant, operandsOf(lambda: x[0] + fixed[row]))
        return derivedOperand("doubled", [operand], lambda array: made.append(array.shape) or 2 * array)

    assert isConstant(doubled(0))
    assert doubled(0).address == doubled(0).address != doubled(1).address
    assert made == [(300,), (300,)]
    fixed = None
    gc.collect()
    assert gpublas.memPool.getStats()["usedBytes"] == before
