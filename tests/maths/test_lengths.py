"""Reductions, masks, gathers and copies, at each length where the CPU's loops change their way."""

import itertools
import math

import numpy as np
import pytest

import gpublas
from gpublas.gpuarray import to_gpu
from tests.support import assertClose, assertSame, exact, sample

# Part of a vector; whole ones; four at a time; and more than a tile.
LENGTHS = [1, 3, 4, 10, 16, 17, 63, 64, 65, 127, 128, 150, 513, 2049, 8200]
# Narrow rows taken as one, with a ragged end; several groups; few results cut into pieces; and totals that are renewed.
SHAPES = [(70, n) for n in LENGTHS] + [(1001, 3), (30_001, 10), (3, 140_000), (300, 1100)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int32, np.int64])
def test_reductions_of_whole_numbers_with_many_ties(dtype):
    for shape in SHAPES:
        host = sample(shape, np.int8).astype(dtype)
        x = to_gpu(host)
        for axis in (0, 1, None):
            for name in ("sum", "max", "min", "argmax", "argmin", "count_nonzero"):
                assertSame(getattr(gpublas, name)(x, axis), getattr(np, name)(host, axis))


@pytest.mark.parametrize("n", LENGTHS[:-2])
def test_one_element_decides_wherever_it_is(n):
    marks, places = np.eye(n, dtype=bool), np.arange(n)
    for axis in (0, 1):
        assertSame(to_gpu(marks).any(axis), places >= 0)
        assertSame(to_gpu(~marks).all(axis), places < 0)
        assertSame(to_gpu(marks & False).any(axis), places < 0)
        assertSame(to_gpu(marks | True).all(axis), places >= 0)
        first = to_gpu(np.where(np.tri(n, dtype=bool).T, np.nan, np.inf).astype(np.float32)).argmax(axis)
        assertSame(first, places * axis)
        assertSame(to_gpu(np.where(marks, np.nan, 1).astype(np.float32)).max(axis), np.full(n, np.nan, np.float32))
        assertSame(gpublas.gpuarray.full((n, n), -math.inf).argmax(axis), places * 0)


def test_a_reduction_over_several_runs():
    host = sample((40, 70, 49), np.int8).astype(np.float32)
    assertSame(to_gpu(host).sum((0, 2)), host.sum((0, 2)))
    assertSame(to_gpu(host).argmax((0, 2)), host.transpose(1, 0, 2).reshape(70, -1).argmax(1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, gpublas.bfloat16])
def test_softmax_reads_and_writes_only_its_row(dtype):
    for n in LENGTHS:
        host = sample((5, n), dtype)
        host[1] = np.nan
        x, powers = to_gpu(host), np.exp(exact(host))
        assertClose(gpublas.softmax(x, out=x), powers / powers.sum(1, keepdims=True), 16)


@pytest.mark.parametrize("share", [0, 0.001, 0.025, 0.3, 0.97, 1])
def test_nonzero(share):
    for n in [*range(20), 16_383, 16_384, 16_391, 70_001]:
        mask = np.random.default_rng(n).random(n) < share
        assertSame(gpublas.nonzero(to_gpu(mask))[0], np.flatnonzero(mask))


@pytest.mark.parametrize("indices", [np.int32, np.int64])
def test_take_of_runs_of_every_size(indices):
    ids = np.random.default_rng(0).integers(-9, 9, 700).astype(indices)
    for size in range(1, 135):
        host = sample((3, 9, size), np.uint8)
        assertSame(gpublas.take(to_gpu(host), to_gpu(ids), 1), host[:, ids])


@pytest.mark.parametrize("columns", [16, 100, 3000])
def test_threads_share_the_rows_of_a_scatter(columns):
    count = 200_000 // columns
    ids, values = np.random.default_rng(0).integers(-37, 37, count), sample((count, columns), np.int32)
    host = np.zeros((37, columns), np.int32)
    x = to_gpu(host)
    x[ids] = host[ids] = values
    assertSame(x, host)
    np.add.at(host, ids, values)
    assertSame(gpublas.scatterAdd(x, to_gpu(ids), to_gpu(values)), host)


@pytest.mark.parametrize("shape", [(5000, 3, 1), (7, 9, 300), (90, 40, 5)], ids=str)
@pytest.mark.parametrize("shared", [(), (0,), (1,), (2,), (0, 1, 2)], ids=str)
def test_a_scatter_along_an_inner_axis(shape, shared):
    """The values are broadcast along the `shared` axes."""
    ids = np.random.default_rng(0).integers(-shape[1], shape[1], 11)
    values = sample([1 if axis in shared else n for axis, n in enumerate((shape[0], 11, shape[2]))], np.int32)
    host = sample(shape, np.int32, seed=1)
    x = to_gpu(host[::-1])[::-1]
    x[:, to_gpu(ids)] = to_gpu(values)
    for k, index in enumerate(ids):
        host[:, index] = values[:, k % values.shape[1]]
    assertSame(x, host)
    np.add.at(host, (slice(None), ids), values)
    assertSame(gpublas.scatterAdd(x, to_gpu(ids), to_gpu(values), 1), host)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("height", [2, 3, 7])
def test_short_runs_under_a_short_axis(dtype, height):
    for length in (*range(1, 20), 33, 64, 127):
        host = sample((3, 70, height + 1, length + 1), dtype)
        x, inner = to_gpu(host), np.s_[:, 1:, 1:, 1:]
        assertSame(x[inner].astype(np.float64), host[inner].astype(np.float64))
        assertSame(gpublas.repeat(x, height, 2), np.repeat(host, height, 2))
        x[inner] = host[inner] = host[:, :-1, :1, :-1].copy()
        assertSame(x, host)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_every_order_of_four_axes(dtype):
    host = sample((17, 3, 70, 48), dtype)
    x = to_gpu(host)
    for order in itertools.permutations(range(4)):
        assertSame(x.transpose(order).copy(), host.transpose(order))
        assertSame(x.transpose(order) + x[::-1].transpose(order), (host + host[::-1]).transpose(order))
