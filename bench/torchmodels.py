"""Whole models in PyTorch, on the host and with the weights of ours: fused projections, and its own attention."""

import io
import warnings
from collections.abc import Callable
from typing import Any

from bench.libraries import F, torch
from layers import LayerNorm

Tensor = Any


class Twin:
    """Turns layers into functions of tensors. `parameters` are those of all the layers that it has turned."""

    def __init__(self, device: str, dtype: str = "float32") -> None:
        self.device, self.dtype = device, getattr(torch, dtype)
        self.parameters: list[Tensor] = []

    def _parameter(self, *arrays: Any, transposed: bool = False) -> Tensor:
        whole = torch.cat([torch.from_numpy(array.get()) for array in arrays], -1)
        whole = (whole.T if transposed else whole).contiguous().to(self.device, self.dtype)
        self.parameters.append(torch.nn.Parameter(whole))
        return self.parameters[-1]

    def toOnnx(self, forward: Callable[[Tensor], Tensor], example: Any) -> bytes:
        """One of this twin's functions, for inputs like the NumPy array `example`."""
        module, file = torch.nn.Module(), io.BytesIO()
        module.weights, module.forward = torch.nn.ParameterList(self.parameters), forward
        with warnings.catch_warnings(action="ignore"):  # that it fixes the shapes, and that a slower exporter is newer
            torch.onnx.export(module.eval(), (torch.from_numpy(example),), file, opset_version=20, dynamo=False)
        return file.getvalue()

    def _linear(self, *layers: Any) -> Callable[[Tensor], Tensor]:
        W = self._parameter(*(layer.W for layer in layers), transposed=True)
        b = self._parameter(*(layer.b for layer in layers)) if layers[0].useBias else None
        return lambda x: F.linear(x, W, b)

    def _norm(self, layer: Any) -> Callable[[Tensor], Tensor]:
        scale, epsilon = self._parameter(layer.scale), layer.epsilon
        if not isinstance(layer, LayerNorm):
            return lambda x: F.rms_norm(x, scale.shape, scale, epsilon)
        bias = self._parameter(layer.bias)
        return lambda x: F.layer_norm(x, scale.shape, scale, bias, epsilon)

    def _attention(self, layer: Any) -> Callable[..., Tensor]:
        """With `turn`, queries and keys are rotated. `cache` holds keys and values, up to and with those of x."""
        qkv, output = self._linear(layer.query, layer.key, layer.value), self._linear(layer.output)
        heads, size, causal = [layer.heads, layer.kvHeads, layer.kvHeads], layer.headSize, layer.causal

        def attend(x: Tensor, turn: Any = None, cache: Any = None) -> Tensor:
            q, k, v = (part.transpose(1, 2) for part in qkv(x).unflatten(2, (-1, size)).split(heads, 2))
            if turn is not None:
                q, k = (part * turn[0] + part.roll(size // 2, 3) * turn[1] for part in (q, k))
            if cache is not None:
                cache[0, :, :, -x.shape[1] :], cache[1, :, :, -x.shape[1] :] = k, v
                k, v = cache
            masks, groups = causal and bool(x.shape[1] > 1), heads[0] != heads[1]
            y = F.scaled_dot_product_attention(q, k, v, is_causal=masks, enable_gqa=groups)
            return output(y.transpose(1, 2).flatten(2))

        return attend

    def _block(self, block: Any) -> Callable[..., Tensor]:
        gated, normFirst = block.gated, block.normFirst
        attend, first, second = self._attention(block.attention), *map(self._norm, (block.attentionNorm, block.mlpNorm))
        up, down = self._linear(*([block.gate] if gated else []), block.up), self._linear(block.down)
        activations = {"gelu": F.gelu, "geluTanh": torch.nn.GELU("tanh"), "silu": F.silu}
        activation = activations[block.activation.kind]

        def mlp(x: Tensor) -> Tensor:
            if not gated:
                return down(activation(up(x)))
            gate, inner = up(x).chunk(2, -1)
            return down(activation(gate) * inner)

        def forward(x: Tensor, *state: Any) -> Tensor:
            if normFirst:
                x = x + attend(first(x), *state)
                return x + mlp(second(x))
            x = first(x + attend(x, *state))
            return second(x + mlp(x))

        return forward

    def gpt(self, net: Any) -> Callable[[Tensor], Tensor]:
        tokens, positions = self._parameter(net.trunk.tokens.W), self._parameter(net.trunk.positions.W)
        blocks, norm = [self._block(block) for block in net.trunk.blocks], self._norm(net.trunk.norm)

        def forward(ids: Tensor) -> Tensor:
            x = F.embedding(ids, tokens) + positions[: ids.shape[1]]
            for block in blocks:
                x = block(x)
            return F.linear(norm(x), tokens)

        return forward

    def bert(self, net: Any) -> Callable[[Tensor], Tensor]:
        tokens, positions, types = (self._parameter(table.W) for table in (net.tokens, net.positions, net.types))
        blocks, norm = [self._block(block) for block in net.blocks], self._norm(net.norm)

        def forward(ids: Tensor) -> Tensor:
            x = norm(F.embedding(ids, tokens) + positions[: ids.shape[1]] + types[0])
            for block in blocks:
                x = block(x)
            return x

        return forward

    def llama(self, net: Any) -> tuple[Callable[[Tensor, int], Tensor], Callable[[Tensor], Tensor]]:
        """The trunk, which takes a text (1, T) at 0 or one more token at `start`; and the tied head."""
        tokens, attention = self._parameter(net.trunk.tokens.W), net.trunk.blocks[0].attention
        blocks, norm = [self._block(block) for block in net.trunk.blocks], self._norm(net.trunk.norm)
        size, longest = attention.headSize, net.context
        angles = torch.arange(longest)[:, None] * attention.rotary ** -(torch.arange(0, size, 2) / size)
        turns = torch.stack([angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)]).to(tokens)
        caches = tokens.new_zeros(len(blocks), 2, 1, attention.kvHeads, longest, size)

        def forward(ids: Tensor, start: int) -> Tensor:
            x, end = F.embedding(ids, tokens), start + ids.shape[1]
            turn = turns[:, start:end].unbind()
            for block, cache in zip(blocks, caches[..., :end, :], strict=True):
                x = block(x, turn, cache)
            return norm(x)

        return forward, lambda x: F.linear(x, tokens)

    def _convolution(self, layers: Any) -> Any:
        """Conv2D, BatchNorm as it starts, and perhaps a ReLU. In eval mode the norm is folded into the filters."""
        ours, nn = layers["conv"], torch.nn
        conv = nn.Conv2d(ours.inmaps, ours.outmaps, ours.size, ours.stride, ours.pad, bias=False)
        conv.load_state_dict({"weight": torch.from_numpy(ours.W.get())})
        norm = nn.BatchNorm2d(ours.outmaps, layers["norm"].epsilon)
        parts = [conv, norm] if ours.train else [nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval())]
        twin = nn.Sequential(*parts, *[nn.ReLU(inplace=True)] * (len(layers) > 2))
        self.parameters += twin.to(self.device, memory_format=torch.channels_last).parameters()
        return twin

    def resnet(self, net: Any) -> Callable[[Tensor], Tensor]:
        """With the channels last."""
        stem, output = self._convolution(net.trunk.stem), self._linear(net.head["output"])
        blocks = [
            (
                torch.nn.Sequential(*map(self._convolution, block.branch)),
                torch.nn.Identity() if block.shortcut is None else self._convolution(block.shortcut),
            )
            for block in net.trunk.blocks
        ]

        def forward(pixels: Tensor) -> Tensor:
            x = F.max_pool2d(stem(pixels.contiguous(memory_format=torch.channels_last)), 3, 2, 1)
            for branch, shortcut in blocks:
                x = F.relu(branch(x) + shortcut(x))
            return output(x.mean((2, 3)))

        return forward
