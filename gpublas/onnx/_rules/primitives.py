"""The norms, and dropout."""

from typing import Any

from gpublas import nn
from gpublas.onnx._graph import Value
from gpublas.onnx._rules.reductions import centred
from gpublas.onnx._rules.table import alongMaps, define, plus, rule
from gpublas.onnx._sizes import ExportError


def checkNoDropout(p: Any) -> None:
    if p != 0:
        raise ExportError("it drops elements at random even in eval mode")


@rule(nn.dropout)
def _dropout(x: Value, p: Any) -> Value:
    checkNoDropout(p)
    return x


def _unitSquares(x: Value, axes: Any, epsilon: float) -> Value:
    return x / ((x * x).reduce("Mean", axes, keepdims=True) + epsilon).apply("Sqrt")


def _affine(y: Value, ndim: int, scale: Value | None, bias: Value | None) -> Value:
    return plus(y * alongMaps(scale, ndim) if scale else y, bias and alongMaps(bias, ndim))


@rule(nn.instanceNorm)
def _instanceNorm(x: Value, scale: Value | None, bias: Value | None, epsilon: Any) -> Value:
    maps = range(2, x.ndim)
    return _affine(_unitSquares(centred(x, maps), maps, epsilon), x.ndim, scale, bias)


@rule(nn.groupNorm)
def _groupNorm(x: Value, groups: int, scale: Value, bias: Value, epsilon: Any) -> Value:
    rows = x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    inner = range(2, rows.ndim)
    return _affine(_unitSquares(centred(rows, inner), inner, epsilon).reshape(*x.shape), x.ndim, scale, bias)


@rule(nn.batchNorm)
def _batchNorm(x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float, train: bool) -> Value:
    if train:
        raise ExportError("it moves its running statistics even in eval mode, and a file has no such state")
    return x.apply("BatchNormalization", scale, bias, mean, variance, epsilon=float(epsilon))


define(nn.layerNorm, lambda x, scale, bias, epsilon: x.apply("LayerNormalization", scale, bias, epsilon=float(epsilon)))
define(nn.rmsNorm, lambda x, scale, epsilon: _unitSquares(x, [-1], epsilon) * scale)
