"""What a recording makes of `assume` and `keep`."""

from types import SimpleNamespace

import pytest

from gpublas import gpuarray, hooks, record
from tests.record.test_record import Counted

pytestmark = pytest.mark.usefixtures("device")


def test_what_the_call_has_kept_is_no_assumption():
    layer = SimpleNamespace(token=object())

    def fn(x):
        hooks.keep(layer, "token")
        layer.token = object()
        hooks.assume(layer, "token")
        return x + 1

    step = Counted(fn)
    for n in range(5):
        layer.token = object()
        assert step(gpuarray.full(1, n)).item() == n + 1
    assert step.runs == 2


def test_a_kept_attribute_that_the_call_deleted_is_deleted_by_each_replay():
    layer = SimpleNamespace()

    def fn():
        hooks.keep(layer, "saved")
        vars(layer).pop("saved", None)

    step = Counted(fn)
    for _ in range(4):
        layer.saved = gpuarray.ones(1)
        step()
        assert not hasattr(layer, "saved")
    assert step.runs == 2


def test_a_switch_keeps_a_recording_for_each_position():
    layer = SimpleNamespace(doubles=False)

    def fn(x):
        hooks.assume(layer, "doubles")
        return x * (1 + layer.doubles)

    step = Counted(fn)
    for n in range(12):
        layer.doubles = bool(n % 2)
        assert step(gpuarray.ones(1)).item() == 1 + n % 2
    assert step.runs == 4


def test_what_is_overlooked_is_neither_assumed_nor_set():
    hidden, shown, x = SimpleNamespace(a=2, b=3), SimpleNamespace(a=5), gpuarray.ones(1)

    @record
    def step(x):
        with hooks.overlooking([hidden], "a", "last"):
            for owner in (hidden, shown):
                hooks.assume(owner, "a", "b")
                hooks.keep(owner, "last")
                owner.last = "set"
            return x * (hidden.a * hidden.b * shown.a)

    assert [float(step(x)[0]) for _ in range(3)] == [30] * 3
    hidden.a, hidden.last, shown.last = 0, None, None
    assert (float(step(x)[0]), hidden.last, shown.last) == (30, None, "set")
    hidden.a, hidden.b = 2, 1
    assert [float(step(x)[0]) for _ in range(3)] == [10] * 3
    shown.a = 1
    assert float(step(x)[0]) == 2
