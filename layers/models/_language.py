"""A model that predicts each next token, and so can continue a text."""

from collections.abc import Iterable, Iterator
from typing import Any

from gpublas import GPUArray
from layers import Embedder, KVCache, Linear, Module
from layers.models._generation import Generation
from layers.models._heads import Model


def vocabularyHead(tokens: Embedder, tied: bool, useBias: bool = False) -> Linear:
    """From states to a logit for each token. If it is `tied`, its `W` is the Embedder's table."""
    head = Linear(None if tied else tokens.embsize, tokens.vocabsize, useBias=useBias, transpose=True, name="output")
    if tied:
        head.setVar("W", tokens.getVar("W"))
    return head


class LanguageModel(Model):
    """From ids (B, T) to logits (B, T, vocabsize). `endTokens` are the ids that end a text."""

    def __init__(self, trunk: Any, head: Module, endTokens: Iterable[int] = ()) -> None:
        super().__init__(trunk, head)
        self.vocabsize, self.context, self.endTokens = trunk.tokens.vocabsize, trunk.context, tuple(endTokens)

    def forward(
        self,
        ids: GPUArray,
        lengths: GPUArray | None = None,
        types: GPUArray | None = None,
        cache: KVCache | None = None,
    ) -> GPUArray:
        """Returns the logits (B, T, vocabsize) of the token that follows each of `ids` (B, T).

        Call the model to run it. `lengths` (B) count the tokens that are not padding. With a `cache`, the ids continue
        the texts that it holds.
        """
        logits: GPUArray = self.head(self.trunk(ids, lengths=lengths, types=types, cache=cache))
        return logits

    def generate(
        self,
        prompt: Any,
        count: int,
        *,
        temperature: float = 0,
        topK: int | None = None,
        topP: float | None = None,
        stopAt: int | Iterable[int] | None = None,
    ) -> list[Any]:
        """Continues `prompt`, a list of token ids, and returns a list of up to `count` new ids.

        Given a list of prompts, it returns a list of ids for each. The model runs as in eval mode.

        At `temperature` 0, each new token is the likeliest one. Otherwise it is drawn from softmax(logits/temperature),
        restricted to the `topK` likeliest tokens, and then to the fewest whose probabilities add up to `topP`.

        A text ends after its first id that is in `stopAt`, by default the model's `endTokens`. With `stopAt=()` no text
        ends early.
        """
        run = Generation("generate", self, prompt, count, stopAt, temperature=temperature, topK=topK, topP=topP)
        return run.texts()

    def stream(
        self,
        prompt: Any,
        count: int,
        *,
        temperature: float = 0,
        topK: int | None = None,
        topP: float | None = None,
        stopAt: int | Iterable[int] | None = None,
    ) -> Iterator[Any]:
        """Works as `generate` does, but returns an iterator that yields each new id as soon as it is known.

        For a list of prompts it yields a list at each step, with None for the texts that have ended.
        """
        return iter(Generation("stream", self, prompt, count, stopAt, temperature=temperature, topK=topK, topP=topP))
