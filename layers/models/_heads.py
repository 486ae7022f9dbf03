"""A model is a `trunk`, which makes features, and a `head`, which turns them into one task's answer."""

from typing import Any

import gpublas
from gpublas import GPUArray, gpuarray
from layers import Composite, Module
from layers.models._tokens import positionsOf


class Model(Composite):
    """`labels` holds the names of a pretrained classifier's classes, in the order of its logits."""

    labels: tuple[str, ...] | None = None

    def __init__(self, trunk: Any, head: Module) -> None:
        super().__init__()
        self.trunk, self.head = trunk, head


class ImageModel(Model):
    def forward(self, pixels: GPUArray) -> GPUArray:
        """Returns the logits (B, classes) for images (B, channels, H, W). Call the model to run it."""
        logits: GPUArray = self.head(self.trunk(pixels))
        return logits


class TextModel(Model):
    def forward(self, ids: GPUArray, lengths: GPUArray | None = None, types: GPUArray | None = None) -> GPUArray:
        logits: GPUArray = self.head(self.trunk(ids, lengths=lengths, types=types))
        return logits


class LastTokenClassifier(Model):
    """For a causal trunk, in which only the last token has seen the whole text. A `padToken` does not count as last."""

    def __init__(self, trunk: Any, head: Module, padToken: int | None) -> None:
        super().__init__(trunk, head)
        self.padToken = padToken

    def forward(self, ids: GPUArray, lengths: GPUArray | None = None, types: GPUArray | None = None) -> GPUArray:
        states = self.trunk(ids, lengths=lengths, types=types)
        places = gpuarray.zeros(ids.shape, "int32") + positionsOf(ids)
        if lengths is not None:
            places = gpublas.where(places < lengths[:, None], places, 0)
        if self.padToken is not None:
            places = gpublas.where(ids != self.padToken, places, 0)
        logits: GPUArray = self.head(statesAt(states, places.max(1)))
        return logits


def statesAt(states: GPUArray, places: GPUArray) -> GPUArray:
    """states[b, places[b]] for each sample b, from (B, T, size) to (B, size)."""
    batch, count, size = states.shape
    starts = gpuarray.arange(0, batch * count, count, places.dtype, device=states.device)
    return gpublas.take(states.reshape(batch * count, size), starts + places, 0)


class FirstToken(Composite):
    """From (B, T, size) to (B, size)."""

    def forward(self, states: GPUArray) -> GPUArray:
        return states[:, 0].copy()


class AnswerStarts(Composite):
    """Of each token's logits for being an answer's start and its end, (B, T, 2), the first."""

    def forward(self, logits: GPUArray) -> GPUArray:
        return logits[:, :, 0].copy()
