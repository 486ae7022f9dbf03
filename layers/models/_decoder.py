"""The device's half of generating text: one pass over the prompts, and then one recorded step for each token."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

import gpublas
from gpublas import GPUArray, gpuarray, hooks, nn
from layers import KVCache
from layers._core.tree import LAST_CALL
from layers.models._heads import statesAt

# Recording a step costs as much as replaying several, so a model keeps its last Decoder, if that is small.
_idle: "WeakKeyDictionary[Any, Decoder]" = WeakKeyDictionary()
_MOST_KEPT = 4096  # tokens in the cache
_ROUNDING = 64  # of a cache's capacity, so that calls of about the same length can share it


class Decoder:
    """A cache, and `step(ids)`, which takes each text's latest id to its next. It serves one call at a time."""

    def __init__(
        self, net: Any, parts: list[Any], batch: int, capacity: int, sampling: dict[str, Any], purpose: object
    ) -> None:
        self._purpose = purpose
        self._cache = KVCache(batch, capacity, device=net.device)
        self._advance = partial(_advance, net.trunk, net.head, self._cache, sampling)
        self._parts, self._versions = parts, list[object]()
        self.step = gpublas.record(partial(_step, self._parts, self._advance), optimize=True)

    @classmethod
    def take(cls, net: Any, batch: int, tokens: int, sampling: dict[str, Any]) -> "Decoder":
        """An empty one, with room for `tokens` in each of `batch` texts."""
        capacity = min(tokens + -tokens % _ROUNDING, net.context)
        # The cache is made for these layers as they are. `followChanges` sees to the rest.
        layers, variables = net._surveyed().below, net._surveyed().variables
        parts, kinds = [*layers, *variables], [(layer.calctype, layer.device) for layer in layers]
        purpose = list(map(id, parts)), kinds, batch, capacity, repr(sampling)
        if (kept := _idle.pop(net, None)) and kept._purpose == purpose:
            kept._cache.reset()
            return kept
        del kept  # its memory can serve the new one
        return cls(net, parts, batch, capacity, sampling, purpose)

    def followChanges(self) -> None:
        """Due before a step whenever other code has run. A replay would take 3% longer to make this check itself."""
        if (versions := [part._versionToken for part in self._parts]) != self._versions:
            self.step.reset()
            self._versions = versions

    def release(self, net: Any) -> None:
        if self._cache.batch * self._cache.capacity <= _MOST_KEPT:
            _idle[net] = self

    def read(self, prompts: list[list[int]]) -> GPUArray:
        """Fills the cache, and gives each text's first new id."""
        lengths, device = np.array(list(map(len, prompts)), np.int32), self._cache.lengths.device
        ids = np.array([prompt + [0] * (lengths.max() - len(prompt)) for prompt in prompts], np.int32)
        given = (ids, lengths) if lengths.min() < lengths.max() else (ids,)
        return self._advance(*(gpuarray.to_gpu(array, device=device) for array in given))


def _step(parts: list[Any], advance: Callable[[GPUArray], GPUArray], ids: GPUArray) -> GPUArray:
    """The layers are always in eval mode here, and reading the prompts has made them forget their last calls."""
    with hooks.overlooking(parts, "train", "recompute", "_versionToken", *LAST_CALL):
        return advance(ids)


def _advance(
    trunk: Any, head: Any, cache: KVCache, sampling: dict[str, Any], ids: GPUArray, lengths: GPUArray | None = None
) -> GPUArray:
    """Reads ids (B, T) or (B), and chooses the next, (B). Only each text's last token goes through the head."""
    states = trunk(ids.reshape(cache.batch, -1), lengths=lengths, cache=cache)
    return nn.sampleTokens(head(states[:, -1] if lengths is None else statesAt(states, lengths - 1)), **sampling)
