"""The host's half of generating text: checking the prompts, and following each text to its end."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from gpublas import GPUArray, hooks
from layers import inference
from layers._core.checks import ModuleError, ModuleTypeError
from layers._settings import checkCount
from layers.models._decoder import Decoder


class Generation:
    """One call of `generate` or `stream`. It checks its arguments, and reads the prompts, when it is made."""

    def __init__(self, call: str, net: Any, prompt: Any, count: int, stopAt: Any, **sampling: Any) -> None:
        self._call, self._net = f"{net._label}.{call}", net
        self._layers = net._surveyed().below
        self._count = checkCount(self._call, "count", count, 0)

        given = self._listOf(prompt)
        self._isBatch = bool(given) and isinstance(given[0], (list, tuple, range, np.ndarray, GPUArray))
        prompts = [self._idsOf(each) for each in given] if self._isBatch else [self._idsOf(given)]
        if not all(prompts):
            raise ModuleError(f"{self._call}: got an empty prompt, needs at least one id")
        stops = [stopAt] if isinstance(stopAt, (int, np.integer)) else stopAt
        self._stops = set(net.endTokens if stopAt is None else self._idsOf(stops))

        longest = max(map(len, prompts))
        if longest + self._count > net.context:
            raise ModuleError(
                f"{self._call}: a prompt of {longest} tokens and {count} new ones are more than the context, "
                f"{net.context}; shorten the prompt or ask for fewer"
            )
        self._decoder = Decoder.take(net, len(prompts), longest + self._count, sampling)
        with self._running():
            self._first = self._decoder.read(prompts)

    def _listOf(self, values: Any) -> list[Any]:
        values = values.get() if isinstance(values, GPUArray) else values
        values = values.tolist() if isinstance(values, np.ndarray) else values
        if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
            raise ModuleTypeError(f"{self._call}: got {type(values).__name__}, needs a list of ids")
        return list(values)

    def _idsOf(self, values: Any) -> list[int]:
        ids = [hooks.toInteger(self._call, "an id", value) for value in self._listOf(values)]
        if beyond := [each for each in ids if not 0 <= each < self._net.vocabsize]:
            raise ModuleError(f"{self._call}: got the id {beyond[0]}, but the vocabulary has {self._net.vocabsize}")
        return ids

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Eval mode and `inference()`, for a stretch in which none of the caller's code runs."""
        self._decoder.followChanges()
        training = [layer for layer in self._layers if layer.train]
        try:
            for layer in training:
                layer.train = False
            with inference():
                yield
        finally:
            for layer in training:
                layer.train = True

    def _steps(self, aroundEach: Callable[[], AbstractContextManager[None]]) -> Iterator[list[int | None]]:
        ids, ended = self._first, [False] * len(self._first)
        try:
            for index in range(self._count):
                if index:
                    with aroundEach():
                        ids = self._decoder.step(ids)
                new = [None if done else token for token, done in zip(ids.get().tolist(), ended, strict=True)]
                ended = [token is None or token in self._stops for token in new]
                yield new
                if all(ended):
                    return
        finally:
            self._decoder.release(self._net)

    def __iter__(self) -> Iterator[Any]:
        return (new if self._isBatch else new[0] for new in self._steps(self._running))

    def texts(self) -> list[Any]:
        with self._running():
            steps = list(self._steps(nullcontext))
        texts = [[new[row] for new in steps if new[row] is not None] for row in range(len(self._first))]
        return texts if self._isBatch else texts[0]
