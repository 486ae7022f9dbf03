"""Every row of the table of gradients against finite differences, and every public operation against the table."""

from collections import defaultdict
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray
from gpublas._core._dispatch import Operation
from gpublas.autodiff import GradientError, _calls
from gpublas.autodiff._rules import rules
from tests.autodiff.tape import Tape, checkGradients, gradients, listed, weightsFor
from tests.support import FLOATS, assertClose, assertSame, everyObject, exact, laidOut
from tests.test_api import surface

FILES = [
    import_module(f"tests.autodiff.table.{path.stem}")
    for path in sorted(Path(__file__).with_name("table").glob("*.py"))
]
CASES = [case for file in FILES for case in file.CASES]
EXEMPT = [name for file in FILES for names in getattr(file, "NOT_OPERATIONS", {}).values() for name in names.split()]

PASSING = defaultdict(list)
for case in CASES:
    if not case.refused:
        PASSING[case.name].append(case)
eachName = pytest.mark.parametrize("name", PASSING)


def uploaded(case, dtype=np.float64):
    return [gpuarray.to_gpu(x.astype(dtype) if x.dtype in FLOATS else x) for x in case.inputs]


@eachName
@pytest.mark.parametrize("layout", ["dense", "reversed"])
def test_gradients_match_finite_differences(device, name, layout):
    for case in PASSING[name]:
        checkGradients(case.function, *case.inputs, place=lambda host: laidOut(host, layout))


@eachName
def test_the_results_gradient_may_be_any_view_and_is_left_alone(device, name):
    for case in PASSING[name]:
        tape = Tape()
        weights = weightsFor(tape.forward(case.function, *uploaded(case)))
        expected = tape.backward(*(None if w is None else gpuarray.to_gpu(w) for w in weights))
        for layout in ("fortran", "stepped"):
            grads = [None if w is None else laidOut(w, layout) for w in weights]
            for got, wanted in zip(tape.backward(*grads), expected, strict=True):
                np.testing.assert_allclose(exact(got), exact(wanted), rtol=1e-12, atol=1e-12)
            assert all(w is None or np.array_equal(grad.get(), w) for grad, w in zip(grads, weights, strict=True))


@eachName
def test_each_operand_and_result_is_protected_or_is_not_needed(device, name):
    for case in PASSING[name]:

        def spoiling(*inputs, function=case.function):
            operands = [x.copy() for x in inputs]
            results = listed(function(*operands))
            copies = [y.copy() for y in results]
            for array in operands + results:
                with suppress(GradientError):
                    array.fill(0)
            return copies

        for pair in zip(*(gradients(f, *uploaded(case)) for f in (spoiling, case.function)), strict=True):
            np.testing.assert_allclose(*map(exact, pair), rtol=1e-12, atol=1e-12)


@eachName
def test_a_gradient_is_the_same_when_the_other_inputs_are_constants(device, name):
    for case in (case for case in PASSING[name] if len(case.inputs) > 1):
        for k, expected in enumerate(gradients(case.function, *(inputs := uploaded(case)))):
            (got,) = gradients(partial(withOthers, case.function, inputs, k), inputs[k])
            np.testing.assert_allclose(exact(got), exact(expected), rtol=1e-12, atol=1e-12)


def withOthers(function, inputs, k, x):
    return function(*inputs[:k], x, *inputs[k + 1 :])


@eachName
@pytest.mark.parametrize("dtype", [dtype for dtype in FLOATS if dtype != np.float64], ids=str)
def test_narrow_types_agree_with_float64(device, name, dtype):
    for case in PASSING[name]:
        narrow = uploaded(case, dtype)
        wide = [x.astype(np.float64) if x.dtype in FLOATS else x for x in narrow]
        for x, got, expected in zip(narrow, *(gradients(case.function, *xs) for xs in (narrow, wide)), strict=True):
            assert got.dtype == x.dtype
            if x.dtype in FLOATS:
                assertClose(got, expected, ulps=8, gauge=np.abs(exact(expected)).max(initial=1))


@eachName
def test_gradients_can_be_recorded(device, name):
    for case in PASSING[name]:
        if not case.waits:
            checkRecorded(case)


def checkRecorded(case):
    def both(*inputs):
        tape = Tape()
        return tape.backward(*(y if y.dtype in FLOATS else None for y in tape.forward(case.function, *inputs)))

    step = gpublas.record(both)
    for factor in (1, 1.25, 0.75):
        inputs = [x * factor if x.dtype in FLOATS else x for x in uploaded(case)]
        for got, expected in zip(step(*inputs), both(*inputs), strict=True):
            assertSame(got, expected)


@pytest.mark.parametrize("case", [case for case in CASES if case.refused], ids=lambda case: case.name)
def test_what_is_refused_is_named(device, case):
    with pytest.raises(GradientError, match=case.refused):
        gradients(case.function, *uploaded(case))


def unlisted(names):
    covered = {case.name for case in CASES}
    return [name for name in names if name not in covered and not any(fnmatchcase(name, each) for each in EXEMPT)]


def test_every_public_operation_is_in_the_table():
    public = [name for name, text in surface().items() if text.startswith("(") and name.startswith("gpublas.")]
    names = [name.removeprefix("gpublas.") for name in public]
    assert len(names) > 150
    assert unlisted(["newest", "nn.novelty", "GPUArray.novelty", "add"]) == ["newest", "nn.novelty", "GPUArray.novelty"]
    assert not unlisted(names), "give these a row in gpublas/autodiff/_table, and a case in tests/autodiff/table"


def test_every_marked_operation_has_a_row():
    marked = [thing for thing in everyObject() if type(thing) is Operation and thing.__module__.startswith("gpublas")]
    assert len(marked) > 70
    assert [operation for operation in marked if operation not in rules] == []


def test_every_formula_is_checked_by_a_case(monkeypatch):
    used = set()

    def sourceOf(rule, argument, *rest):
        used.add((rule, argument))
        return _calls.sourceOf(rule, argument, *rest)

    monkeypatch.setattr("gpublas.autodiff._tracer.sourceOf", sourceOf)
    for case in CASES:
        if not case.refused:
            gradients(case.function, *uploaded(case))
    assert [(rule.name, name) for rule in rules.values() for name in rule.formulas if (rule, name) not in used] == []


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (gpublas.abs, [-1, 0, 1, 1]),
        (lambda x: x[1:2].norm(), [0, 0, 0, 0]),
        (lambda x: gpublas.maximum(x, 0), [0, 0.5, 1, 1]),
        (lambda x: gpublas.minimum(2, x), [1, 1, 0.5, 0.5]),
        (gpublas.max, [0, 0, 0.5, 0.5]),
        (lambda x: gpublas.min(-x), [0, 0, -0.5, -0.5]),
        (lambda x: gpublas.clip(x, 0, 2), [0, 1, 1, 1]),
    ],
)
def test_kinks_and_ties(device, function, expected):
    (grad,) = gradients(lambda x: function(x).sum(), gpuarray.to_gpu([-1.0, 0, 2, 2]), weights=[1.0])
    assert grad.get().tolist() == expected
