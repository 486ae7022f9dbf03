"""Noticing that a step depends on Python values that change from call to call, which a replay would not follow."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from layers._core.module import Module
from layers._modelfile.classes import isBuiltIn

Values = dict[tuple[int, str], Any]
"""By the identity of their owner, and the words for them."""


class Drift:
    """Compares the calls of a step that have the same input shapes, since a number may simply follow those."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._afterLast: dict[str, Values] = {}
        self.found: list[str] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = _valuesOf(self._module)
        yield
        after, shapes = _valuesOf(self._module), repr(self._module._surveyed().accepted)
        last, self._afterLast[shapes] = self._afterLast.get(shapes, {}), after
        self.found = [key[1] for key, now in after.items() if before.get(key, now) != now != last.get(key, now)]

    def warn(self) -> None:
        warnings.warn(
            f"Trainer: each step changes {' and '.join(self.found)}, but a recorded step runs its Python only in "
            "its first calls. Pass record=False; or keep such a number in a Buffer, and draw from gpublas.random",
            RuntimeWarning,
            stacklevel=2,
        )


def _valuesOf(module: Module) -> Values:
    """The numbers and NumPy generators in the attributes of the user's own layers, and the global random streams."""
    own = [layer for layer in module._walk() if not isBuiltIn(type(layer))]
    values: Values = {}
    if own:
        stream: Any = np.random.get_state()
        values[0, "NumPy's random stream"] = stream[1][0], *stream[2:]
        values[0, "Python's random stream"] = random.getstate()
    for layer in own:
        for name, value in vars(layer).items():
            if isinstance(value, np.random.Generator):
                value = repr(value.bit_generator.state)
            elif name[0] == "_" or not isinstance(value, (int, float, np.number)) or value != value:
                continue
            values[id(layer), f"{name} of {layer._label}"] = value
    return values
