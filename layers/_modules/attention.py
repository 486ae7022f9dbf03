"""Multi-head attention."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import gpublas
from gpublas import GPUArray, gpuarray, nn
from gpublas.hooks import Shape
from layers._containers.composite import Composite
from layers._core.checks import Data, ModuleError, checkReal, shapeOf
from layers._core.inference import inferring
from layers._modules.linear import Linear
from layers._modules.owning import sealed
from layers._modules.settings import Fixed, checkFlag
from layers._modules.shapes import oneShape, shapeList, wrongShape
from layers._settings import Setting, checkCount, checkKind


def _checkRotary(owner: str, name: str, value: Any) -> float | tuple[float, ...] | None:
    if np.ndim(value):
        return tuple(checkReal(owner, name, frequency) for frequency in value)
    return None if value is None else checkReal(owner, name, value, 1)


def _checkScale(owner: str, name: str, value: Any) -> float | None:
    return None if value is None else checkReal(owner, name, value)


@sealed
class Attention(Composite):
    """Multi-head attention: each head computes softmax(scale·q·kᵀ)·v. The output has the shape of x.

    Given x (B, T, size), it is self-attention. Given the list `[x, memory]`, the queries come from x and the keys and
    values from the memory (B, any length, size). The children `query`, `key` and `value` are the Linear layers before
    `gpublas.nn.attention`, and `output` is the one after it.

    There are `heads` heads of queries, which share `kvHeads` heads of keys and values; by default the two are equal.
    Each head has `headSize` features, by default size/heads, and `scale` is by default 1/√headSize. With `causal`, a
    token sees no later one. `rotary` turns on rotary position embedding, and is its base, such as 10000, or its
    headSize/2 frequencies. In train mode, `dropout` is the probability of dropping an attention weight.

    A call may give `lengths` (B), which count the tokens that are not padding in x, or in the memory if there is one.
    It may give a `mask`, as for `gpublas.nn.attention`, and for self-attention a `KVCache` as `cache`.
    """

    _inputKind = "floats"
    size = Fixed(checkCount)
    heads = Fixed(checkCount)
    kvHeads = Fixed(checkCount)
    headSize = Fixed(checkCount)
    useBias = Fixed(checkFlag)
    causal = Setting(checkFlag)
    rotary = Setting(_checkRotary)
    scale = Setting(_checkScale)
    dropout = Setting(checkReal, 0, 1)

    def __init__(
        self,
        size: int,
        heads: int,
        *,
        kvHeads: int | None = None,
        headSize: int | None = None,
        causal: bool = False,
        rotary: float | Sequence[float] | None = None,
        scale: float | None = None,
        dropout: float = 0,
        useBias: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.size, self.heads, self.kvHeads = size, heads, heads if kvHeads is None else kvHeads
        if headSize is None and self.size % self.heads:
            raise ModuleError(f"{self._label}: got size={size} and heads={heads}, needs a multiple, or a headSize")
        self.headSize = self.size // self.heads if headSize is None else headSize
        self.causal, self.rotary, self.scale, self.dropout, self.useBias = causal, rotary, scale, dropout, useBias
        self._checkSettings()

        self.query = Linear(size, self.heads * self.headSize, useBias=useBias)
        self.key = Linear(size, self.kvHeads * self.headSize, useBias=useBias)
        self.value = Linear(size, self.kvHeads * self.headSize, useBias=useBias)
        self.output = Linear(self.heads * self.headSize, size, useBias=useBias)

    def _checkSettings(self) -> None:
        if self.heads % self.kvHeads:
            raise ModuleError(f"{self._label}: got kvHeads={self.kvHeads}, needs a divisor of heads={self.heads}")
        pairs = len(self.rotary) if isinstance(self.rotary, tuple) else self.headSize // 2
        if self.rotary is not None and 2 * pairs != self.headSize:
            raise ModuleError(
                f"{self._label}: rotary needs an even headSize, and a base or half as many frequencies; "
                f"got headSize={self.headSize} and {pairs} frequencies"
            )

    def dataShapeFrom(self, shape: Any) -> Shape:
        isPair = isinstance(shape, list) and not all(isinstance(size, int) for size in shape)
        shapes = shapeList(self, shape, 2) if isPair else [oneShape(self, shape)]
        for sizes in shapes:
            if sizes[2:] != (self.size,) or sizes[0] != shapes[0][0]:
                raise wrongShape(self, shape, f"(B, T, {self.size}), or a list of two such with the same B")
        return shapes[0]

    def forward(  # type: ignore[override]
        self,
        data: Data,
        lengths: GPUArray | None = None,
        mask: GPUArray | None = None,
        cache: nn.KVCache | None = None,
    ) -> GPUArray:
        isSelf = isinstance(data, GPUArray)
        if cache is not None:
            self._checkCache(cache, data)
        real = realTokens(self, data if isSelf else data[1], lengths)
        memory = safeForGradients(data if isSelf else data[1], real)
        x = memory if isSelf else data[0]

        q = self._split(self.query(x), self.heads)
        k, v = self._split(self.key(memory), self.kvHeads), self._split(self.value(memory), self.kvHeads)
        if self.rotary is not None:
            positions = None if cache is None else cache.positions(x.shape[1])
            q, k = nn.rotary(q, self.rotary, positions), nn.rotary(k, self.rotary, positions)

        options: dict[str, Any] = {"causal": self.causal, "lengths": lengths, "mask": mask, "scale": self.scale}
        options["dropout"] = self.dropout if self.train else 0
        if cache is None:
            y = nn.attention(q, k, v, queryLengths=lengths if isSelf else None, **options)
        else:
            y = cache.attend(self, q, k, v, **options)
        y = self.output(y.transpose(0, 2, 1, 3).reshape(*x.shape[:2], self.heads * self.headSize))
        return withoutPadding(y, real if isSelf else None)

    def _split(self, x: GPUArray, heads: int) -> GPUArray:
        return x.reshape(*x.shape[:2], heads, self.headSize).transpose(0, 2, 1, 3)

    def _checkCache(self, cache: Any, data: Data) -> None:
        checkKind(self._label, "cache", cache, nn.KVCache)
        if not isinstance(data, GPUArray):
            raise ModuleError(f"{self._label}: a cache serves only self-attention, and not [x, memory]")
        if len(data) != cache.batch:
            raise wrongShape(self, shapeOf(data), f"the cache's batch of {cache.batch}")


def realTokens(layer: Composite, x: GPUArray, lengths: GPUArray | None) -> GPUArray | None:
    """Bools (B, T, 1) that are false where x is padding, or None without lengths."""
    if lengths is None:
        return None
    if checkKind(layer._label, "lengths", lengths, GPUArray).shape != x.shape[:1]:
        raise ModuleError(f"{layer._label}: got lengths of shape {lengths.shape}, needs {x.shape[:1]}")
    return gpuarray.arange(x.shape[1], dtype="int32")[:, None] < lengths[:, None, None]


def withoutPadding(x: GPUArray, real: GPUArray | None) -> GPUArray:
    """With zeros there."""
    return x if real is None else gpublas.where(real, x, 0)


def safeForGradients(x: GPUArray, real: GPUArray | None) -> GPUArray:
    """A NaN in the padding reaches no other token's result, but it would reach the gradients of the weights."""
    return x if inferring.get() else withoutPadding(x, real)
