"""GPT-2: Radford et al., "Language Models are Unsupervised Multitask Learners", 2019."""

import math
from collections.abc import Iterable

from gpublas import GPUArray, hooks, random
from layers import Composite, Dropout, Embedder, KVCache, LayerNorm, ModuleError, TransformerBlock
from layers.models._language import LanguageModel, vocabularyHead
from layers.models._tokens import checkText, checkTypes, positionsOf


class GPTTrunk(Composite):
    """From ids (B, T) to states (B, T, size): learned positions, causal blocks with their norms first, and a norm."""

    def __init__(
        self,
        vocabsize: int,
        context: int,
        size: int,
        blocks: Iterable[TransformerBlock],
        dropout: float = 0,
        epsilon: float = 1e-5,
    ) -> None:
        super().__init__()
        self.context, self.size = context, size
        self.tokens, self.positions = Embedder(vocabsize, size), Embedder(context, size)
        self.drop = Dropout(dropout)
        self.blocks = list(blocks)
        self.norm = LayerNorm(size, epsilon)

    def forward(
        self,
        ids: GPUArray,
        lengths: GPUArray | None = None,
        types: GPUArray | None = None,
        cache: KVCache | None = None,
    ) -> GPUArray:
        checkText("GPT", ids, self.context, cache)
        x = self.tokens(ids) + self.positions(positionsOf(ids, cache))
        if types is not None:  # a type is a token of the vocabulary
            checkTypes("GPT", ids, types)
            x = x + self.tokens(types)
        x = self.drop(x)
        for block in self.blocks:
            x = block(x, lengths=lengths, cache=cache)
        if cache is not None:
            cache.advance(ids.shape[1] if lengths is None else lengths)
        states: GPUArray = self.norm(x)
        return states


class GPT(LanguageModel):
    """A language model with GPT-2's architecture and random weights.

    It maps token ids (B, T) to the logits of each next token, (B, T, vocabsize), for T up to `context`. It has `depth`
    transformer blocks, each `size` wide with `heads` attention heads. The output layer shares its weights with the
    token embedding.

    Weights start as N(0, 0.02²). Those of the last Linear layer of each attention and MLP are √(2·depth) times smaller.
    Biases start at 0.
    """

    def __init__(self, vocabsize: int, context: int, depth: int, heads: int, size: int, dropout: float = 0) -> None:
        if hooks.toInteger("GPT", "depth", depth) < 1:
            raise ModuleError(f"GPT: got depth={depth}, needs at least 1")
        blocks = (
            TransformerBlock(size, heads, activation="geluTanh", causal=True, dropout=dropout) for _ in range(depth)
        )
        trunk = GPTTrunk(vocabsize, context, size, blocks, dropout)
        super().__init__(trunk, vocabularyHead(trunk.tokens, tied=True))
        self.depth, self.heads, self.size, self.dropout = depth, heads, size, dropout

        for name, var in trunk.vars.items():
            if name.endswith(".W"):
                shrink = math.sqrt(2 * depth) if name.endswith(("output.W", "down.W")) else 1
                var.data = random.normal(0, 0.02 / shrink, var.data.shape)
