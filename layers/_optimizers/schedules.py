"""Learning rates as functions of the step number, which counts from 0: `optimizer.learnRate = schedule(step)`.

Each is a partial of a function here, so that it can be pickled. Those functions must therefore keep their names.
"""

import math
from collections.abc import Callable
from functools import partial

from layers._core.checks import checkReal
from layers._settings import checkCount

Schedule = Callable[[int], float]


def stepSchedule(learnRate: float, every: int, factor: float = 0.1) -> Schedule:
    """Returns a schedule that starts at `learnRate`, and is multiplied by `factor` after each `every` steps.

    A schedule is a function from the step number, which counts from 0, to a learning rate.
    """
    learnRate = checkReal("stepSchedule", "learnRate", learnRate, 0)
    every = checkCount("stepSchedule", "every", every)
    factor = checkReal("stepSchedule", "factor", factor, 0)
    return partial(_stepped, learnRate, every, factor)


def _stepped(learnRate: float, every: int, factor: float, step: int) -> float:
    return learnRate * factor ** (step // every)


def cosineSchedule(learnRate: float, steps: int, final: float = 0) -> Schedule:
    """Returns a schedule that goes from `learnRate` to `final` along half a cosine in `steps` steps, and then stays."""
    learnRate = checkReal("cosineSchedule", "learnRate", learnRate, 0)
    steps = checkCount("cosineSchedule", "steps", steps)
    final = checkReal("cosineSchedule", "final", final, 0)
    return partial(_cosine, learnRate, steps, final)


def _cosine(learnRate: float, steps: int, final: float, step: int) -> float:
    return final + (learnRate - final) * (1 + math.cos(math.pi * min(step / steps, 1))) / 2


def warmUpSchedule(then: Schedule | float, steps: int) -> Schedule:
    """Returns a schedule that rises in a straight line for `steps` steps, and afterwards follows `then`.

    `then` is a schedule or a constant rate. The rise ends at its first rate, and its own steps count from there.
    """
    steps = checkCount("warmUpSchedule", "steps", steps, 0)
    after = then if callable(then) else stepSchedule(checkReal("warmUpSchedule", "then", then, 0), 1, 1)
    return partial(_warmedUp, after, steps)


def _warmedUp(after: Schedule, steps: int, step: int) -> float:
    return after(0) * (step + 1) / steps if step < steps else after(step - steps)
