"""`record(optimize=True)`: what stays observable, and where the rest lies."""

import numpy as np
import pytest

from gpublas import RecordError, gpuarray, record
from tests.support import assertSame

pytestmark = pytest.mark.usefixtures("device")


def opsOf(step):
    return step._recent[0][1].ops


def test_dead_work_is_dropped_and_its_arrays_raise():
    stash, total = {}, gpuarray.zeros(3)

    def fn(x):
        stash["dead"], stash["used"] = (x - 1) * 5, x * 2
        total[...] += stash["used"]
        x += 1
        return stash["used"] + x

    step, x = record(fn, optimize=True), gpuarray.zeros(3)
    for n in range(5):
        assertSame(step(x), np.full(3, 3 * n + 1, np.float32))
    assertSame(total, np.full(3, 20, np.float32))
    assertSame(x, np.full(3, 5, np.float32))
    assert len(opsOf(step)) <= 4
    for array in stash.values():
        with pytest.raises(RecordError, match="not kept"):
            array.get()
