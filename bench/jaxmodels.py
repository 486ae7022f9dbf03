"""Whole models in JAX, as functions of the weights of ours. Images have their channels last."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bench.case import Array
from bench.libraries import jax, jnp
from layers import Conv2D


def valuesOf(net: Any) -> list[Array]:
    """A model's Variables, with the filters as (height, width, inmaps, outmaps)."""
    hosts = (var.data.get() for var in net.vars.values())
    return [jnp.array(host.transpose(2, 3, 1, 0) if host.ndim == 4 else host) for host in hosts]


class Weights:
    """Finds among `values`, which are in the order of `valuesOf(net)`, the one that stands for a layer's Variable."""

    def __init__(self, net: Any, values: Sequence[Array], dtype: str) -> None:
        self.net = net
        self._values = {id(var): value.astype(dtype) for var, value in zip(net.vars.values(), values, strict=True)}

    def __call__(self, layer: Any, name: str = "W") -> Array:
        return self._values[id(layer.getVar(name))]


def _linear(weights: Weights, layer: Any, x: Array) -> Array:
    return x @ weights(layer) + weights(layer, "b")


def _norm(weights: Weights, layer: Any, x: Array, axes: Any = -1) -> Array:
    standard = jax.nn.standardize(x.astype(np.float32), axes, epsilon=layer.epsilon).astype(x.dtype)
    return standard * weights(layer, "scale") + weights(layer, "bias")


def _block(weights: Weights, block: Any, x: Array, batch: int) -> Array:
    """On (B·T, size)."""
    layer = block.attention

    def attend(x: Array) -> Array:
        parts = (_linear(weights, part, x) for part in (layer.query, layer.key, layer.value))
        q, k, v = (part.reshape(batch, -1, layer.heads, layer.headSize).swapaxes(1, 2) for part in parts)
        scores = q @ k.swapaxes(2, 3) / layer.headSize**0.5
        if layer.causal:
            scores = jnp.where(jnp.tri(q.shape[2], dtype=bool), scores, -np.inf)
        return _linear(weights, layer.output, (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape))

    def mlp(x: Array) -> Array:
        inner = jax.nn.gelu(_linear(weights, block.up, x), block.activation.kind == "geluTanh")
        return _linear(weights, block.down, inner)

    for norm, branch in ((block.attentionNorm, attend), (block.mlpNorm, mlp)):
        x = x + branch(_norm(weights, norm, x)) if block.normFirst else _norm(weights, norm, x + branch(x))
    return x


def _embedded(weights: Weights, trunk: Any, ids: Array) -> Array:
    return (weights(trunk.tokens)[ids] + weights(trunk.positions)[: ids.shape[1]]).reshape(ids.size, -1)


def gpt(weights: Weights, ids: Array) -> Array:
    trunk = weights.net.trunk
    x = _embedded(weights, trunk, ids)
    for block in trunk.blocks:
        x = _block(weights, block, x, len(ids))
    return (_norm(weights, trunk.norm, x) @ weights(trunk.tokens).T).reshape(*ids.shape, -1)


def bert(weights: Weights, ids: Array) -> Array:
    net = weights.net
    x = _norm(weights, net.norm, _embedded(weights, net, ids) + weights(net.types)[0])
    for block in net.blocks:
        x = _block(weights, block, x, len(ids))
    return x.reshape(*ids.shape, -1)


def _convolution(weights: Weights, layers: Any, x: Array) -> Array:
    """Conv2D, BatchNorm with the running statistics that it starts with, and perhaps a ReLU."""
    conv: Conv2D = layers["conv"]
    norm, pads = layers["norm"], [(pad, pad) for pad in np.broadcast_to(conv.pad, 2).tolist()]
    strides = np.broadcast_to(conv.stride, 2).tolist()
    x = jax.lax.conv_general_dilated(x, weights(conv), strides, pads, dimension_numbers=("NHWC", "HWIO", "NHWC"))
    if norm.train:
        x = _norm(weights, norm, x, (0, 1, 2))
    else:
        x = x * (weights(norm, "scale") / (1 + norm.epsilon) ** 0.5) + weights(norm, "bias")
    return jax.nn.relu(x) if len(layers) > 2 else x


def resnet(weights: Weights, pixels: Array) -> Array:
    net = weights.net
    x = _convolution(weights, net.trunk.stem, pixels.transpose(0, 2, 3, 1))
    x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])
    for block in net.trunk.blocks:
        shortcut = x if block.shortcut is None else _convolution(weights, block.shortcut, x)
        for layers in block.branch:
            x = _convolution(weights, layers, x)
        x = jax.nn.relu(x + shortcut)
    return _linear(weights, net.head["output"], x.mean((1, 2)))
