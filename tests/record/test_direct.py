"""An optimised replay on the CPU copies no dense argument or result, and gives the same values as one that does."""

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray, record
from gpublas._backends.base import Place
from gpublas._backends.cpu import _native
from tests.support import assertSame, eachLayout, laidOut, sample


def halves(x, y):
    return x[1:] * y[:-1], gpublas.sum(x[:, 2:] > 0)


def sharing(x, y):
    z = x * y
    return z, z, z[1:]


def partOf(x, y):
    return ((x * y)[1:],)


def transposed(x, y):
    return ((x * y).T,)


def passedOn(x, y):
    return x, y[2:], x + y


def writing(x, y):
    x += y
    return (x * y,)


@eachLayout
@pytest.mark.parametrize("fn", [halves, sharing, partOf, transposed, passedOn, writing])
def test_each_call_has_its_own_arguments_and_results(device, fn, layout):
    """All results are read at the end, after later calls, a move of the arena and a profiled replay."""
    step, found = record(fn, optimize=True), []
    for seed in range(7):
        ours, eager = (
            [laidOut(sample((5, 7), seed=seed), layout), gpuarray.to_gpu(sample((9, 5, 7)))[seed]] for _ in "ab"
        )
        if seed == 4:
            step.freeArena()
        if seed == 5:
            with gpublas.profile():
                results = step(*ours)
        else:
            results = step(*ours)
        found.append(([*results, *ours], [*fn(*eager), *eager]))
        assert not any(result.ptr == argument.ptr for result in results for argument in ours)
    for got, expected in found:
        for pair in zip(got, expected, strict=True):
            assertSame(*pair)


def test_dense_arguments_and_results_never_pass_through_the_arena():
    step, x = record(lambda x: x * x + x, optimize=True), sample(1000)
    for _ in range(3):
        step(gpuarray.to_gpu(x))
    windows = [window.view.fill(np.nan) for window in step._recent[0][1]._windows]
    assertSame(step(gpuarray.to_gpu(x)), x * x + x)
    assert [np.isnan(window.get()).all() for window in windows] == [True, True]


@pytest.mark.parametrize("places", [[(1, 0), (0, 0)], [(2, 0)], [(0, 99)], [(0, -1)]])
def test_a_place_outside_the_heads_is_refused(places):
    step, x = record(lambda x: x * x), gpuarray.ones(3)
    step(x), step(x)
    (op,) = step._recent[0][1].ops
    with pytest.raises(ValueError, match="in no head, or out of order"):
        _native.CommandList(((op.launch.command, op.head()),) * 2, tuple(Place(*place, 0, 0) for place in places))
