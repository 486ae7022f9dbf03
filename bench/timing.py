"""The clock."""

from collections.abc import Callable
from itertools import repeat
from time import perf_counter
from typing import Any

from bench.case import Step


def secondsOf(step: Step, wait: Callable[[Any], None], duration: float) -> float:
    """Seconds a call, over about `duration`. Calls come in growing batches, with one wait after each."""
    run, calls, batch, start = step.run, 0, 1, perf_counter()
    while True:
        for _ in repeat(None, batch - 1):
            run()
        wait(run())
        calls, elapsed = calls + batch, perf_counter() - start
        if elapsed >= 0.8 * duration:
            return elapsed / calls
        batch = max(1, min(16 * calls, int(calls * (duration - elapsed) / elapsed)))
