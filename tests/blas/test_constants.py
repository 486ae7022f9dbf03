"""Products by a `hooks.constant`, which the CPU packs once."""

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray, hooks, nn


def integers(*shape, dtype="float32"):
    """Small enough for every sum to be exact in float32."""
    return gpuarray.to_gpu(np.random.default_rng(shape).integers(-2, 3, shape).astype(np.float32)).astype(dtype)


def wide(x):
    return x.get().astype(np.float64)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("transpose", [False, True])
def test_one_packed_copy_serves_every_batch(device, dtype, transpose):
    W, b = hooks.constant(integers(101, 101, dtype=dtype)), integers(101, dtype=dtype)
    step = gpublas.record(lambda x: nn.linear(x, W, b, transpose=transpose), optimize=True)
    for rows in (1, 7, 60):
        x = integers(rows, 101, dtype=dtype)
        expected = wide(x) @ wide(W.T if transpose else W) + wide(b)
        for _ in range(3):
            assert (wide(step(x)) == expected).all()
    assert len(W._owner.derived) == (device == "cpu")


def test_slices_and_left_operands_are_not_packed(device):
    W, x = hooks.constant(integers(100, 120)), integers(3, 100)
    for columns in (90, 100):
        assert (wide(x @ W[:, :columns]) == wide(x) @ wide(W)[:, :columns]).all()
    assert (wide(W.T @ x.T) == wide(W).T @ wide(x).T).all()
    assert not W._owner.derived


def test_a_recording_notices_other_weights_in_an_attribute(device):
    class Model:
        def apply(self, x):
            return x @ self.W

    model, x, step = Model(), integers(3, 100), gpublas.record(Model.apply)
    for factor in (1, 2):
        model.W = hooks.constant(factor * integers(100, 120))
        for _ in range(3):
            assert (wide(step(model, x)) == wide(x) @ wide(model.W)).all()
