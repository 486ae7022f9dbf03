"""Arithmetic and reductions on integers of each width and on masks, beside NumPy's."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.case import Array, Case, Scale, classLabels
from bench.cases.arrays import beside, lengthsOf, named

# Each takes a library and two arrays, of which the second is from 1 to 7.
_EXPRESSIONS: dict[str, Callable[[Any, Array, Array], Array]] = {
    "x + y": lambda _, x, y: x + y,
    "x < y": lambda _, x, y: x < y,
    "x & y": lambda _, x, y: x & y,
    "x >> 2": lambda _, x, y: x >> 2,
    "x // y": lambda _, x, y: x // y,
    "maximum": lambda library, x, y: library.maximum(x, y),
    "sum": lambda _, x, y: x.sum(),
    "max": lambda _, x, y: x.max(),
    "argmax": lambda _, x, y: x.argmax(),
}


def _operands(n: int, dtype: str) -> list[Array]:
    return [classLabels((n,), 100).astype(dtype), (classLabels((n,), 7) + 1).astype(dtype)]


def masks(n: int) -> Iterator[Case]:
    yield named("count_nonzero", n, lambda: [classLabels((n,), 2) > 0])
    yield named("all", n, lambda: [np.ones(n, bool)])
    yield beside(f"nonzero of 1% {n}", lambda: [classLabels((n,), 100) == 0], lambda xp, x: xp.nonzero(x)[0])


def cases(scale: Scale) -> Iterator[Case]:
    for n in lengthsOf(scale):
        yield from masks(n)
        for dtype in scale.pick("int8", ["int8", "int16", "int32"]):
            for name in scale.pick("x + y", list(_EXPRESSIONS)):
                yield beside(f"{name} {dtype} {n}", partial(_operands, n, dtype), _EXPRESSIONS[name])
