"""The block that transformers stack."""

from collections.abc import Sequence
from enum import StrEnum
from operator import attrgetter
from typing import Any

from gpublas import GPUArray, hooks, nn
from gpublas.hooks import Shape
from layers._containers.composite import Composite
from layers._modules.activation import Activation
from layers._modules.attention import Attention, realTokens, safeForGradients, withoutPadding
from layers._modules.dropout import Dropout
from layers._modules.layernorm import LayerNorm, RMSNorm
from layers._modules.linear import Linear
from layers._modules.owning import sealed
from layers._modules.settings import Fixed, checkFlag
from layers._modules.shapes import oneShape, wrongShape
from layers._settings import OfChild, Setting, checkCount


class _Norm(StrEnum):
    layer = "layer"
    rms = "rms"


@sealed
class TransformerBlock(Composite):
    """One block of a transformer, from (B, T, size) to the same shape: self-attention, and then an MLP.

    It computes x = x + attention(norm(x)), and then x = x + mlp(norm(x)). With `normFirst=False` it computes
    x = norm(x + attention(x)), and then x = norm(x + mlp(x)). `norm` is "layer" for LayerNorm, or "rms" for RMSNorm.

    The MLP is down(activation(up(x))), or with `gated`, down(activation(gate(x))·up(x)). `up`, `gate` and `down` are
    Linear layers, and have biases if `mlpBias` is true, which by default follows `useBias`. The MLP has `hidden`
    features, by default 4·size.

    `dropout` applies to the results of the attention and of the MLP. It also applies to the attention weights, unless
    `attentionDropout` gives them another rate. The other settings, and the `lengths`, `mask` and `cache` of a call, are
    those of `Attention`.
    """

    _inputKind = "floats"
    size = Fixed(checkCount)
    hidden = Fixed(checkCount)
    gated = Fixed(checkFlag)
    normFirst = Setting(checkFlag)
    heads, kvHeads, headSize, causal, rotary, scale, useBias = (OfChild("attention") for _ in range(7))
    attentionDropout = OfChild("attention", attrgetter("dropout"))
    dropout = OfChild("mlpDrop", attrgetter("p"))
    norm = OfChild("mlpNorm", lambda norm: "rms" if isinstance(norm, RMSNorm) else "layer")
    epsilon = OfChild("mlpNorm")
    mlpBias = OfChild("up", attrgetter("useBias"))

    def __init__(
        self,
        size: int,
        heads: int,
        *,
        hidden: int | None = None,
        activation: str = "gelu",
        gated: bool = False,
        norm: str = "layer",
        epsilon: float = 1e-5,
        normFirst: bool = True,
        kvHeads: int | None = None,
        headSize: int | None = None,
        causal: bool = False,
        rotary: float | Sequence[float] | None = None,
        scale: float | None = None,
        dropout: float = 0,
        attentionDropout: float | None = None,
        useBias: bool = True,
        mlpBias: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.size, self.gated, self.normFirst = size, gated, normFirst
        self.hidden = 4 * self.size if hidden is None else hidden
        Norm = RMSNorm if hooks.toOption(self._label, "norm", norm, _Norm) is _Norm.rms else LayerNorm
        mlpBias = useBias if mlpBias is None else mlpBias

        self.attentionNorm = Norm(size, epsilon)
        self.attention = Attention(
            size,
            heads,
            kvHeads=kvHeads,
            headSize=headSize,
            causal=causal,
            rotary=rotary,
            scale=scale,
            dropout=dropout if attentionDropout is None else attentionDropout,
            useBias=useBias,
        )
        self.attentionDrop = Dropout(dropout)
        self.mlpNorm = Norm(size, epsilon)
        self.up = Linear(size, self.hidden, useBias=mlpBias)
        if self.gated:
            self.gate = Linear(size, self.hidden, useBias=mlpBias)
        self.activation = Activation(activation)
        self.down = Linear(self.hidden, size, useBias=mlpBias)
        self.mlpDrop = Dropout(dropout)

    def dataShapeFrom(self, shape: Any) -> Shape:
        if (sizes := oneShape(self, shape))[2:] != (self.size,):
            raise wrongShape(self, sizes, f"(B, T, {self.size})")
        return sizes

    def forward(  # type: ignore[override]
        self,
        x: GPUArray,
        lengths: GPUArray | None = None,
        mask: GPUArray | None = None,
        cache: nn.KVCache | None = None,
    ) -> GPUArray:
        def attend(x: GPUArray) -> Any:
            return self.attentionDrop(self.attention(x, lengths=lengths, mask=mask, cache=cache))

        real = realTokens(self, x, lengths)
        x = safeForGradients(x, real)
        if self.normFirst:
            x = x + attend(self.attentionNorm(x))
            x = x + self._mlp(self.mlpNorm(x))
        else:
            x = self.attentionNorm(x + attend(x))
            x = self.mlpNorm(x + self._mlp(x))
        return withoutPadding(x, real)

    def _mlp(self, x: GPUArray) -> Any:
        inner = self.activation(self.gate(x)) * self.up(x) if self.gated else self.activation(self.up(x))
        return self.mlpDrop(self.down(inner))
