"""Sums, extrema and softmax."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gpublas import Blas, BlasGroup, MatVec, nn
from gpublas._core.dtypes import boolean, int64
from gpublas._core.layout import toAxes
from gpublas._ops import scans
from gpublas._ops import statistics as ops
from gpublas.onnx._graph import Graph, Value
from gpublas.onnx._rules.moving import flatOrAxis
from gpublas.onnx._rules.table import blended, define, rule, working


def _axes(x: Value, axis: Any) -> tuple[int, ...]:
    return toAxes("export", axis, x.shape)


def _reduction(kind: str) -> Callable[..., Value]:
    def reduced(result: Any, x: Value, axis: Any, keepdims: bool) -> Value:
        terms = x.astype(result.dtype).astype(working(result.dtype))
        return terms.reduce(kind, _axes(x, axis), keepdims)

    return reduced


def _count(x: Value, axis: Any, keepdims: bool) -> Value:
    return x.astype(boolean).astype(int64).reduce("Sum", _axes(x, axis), keepdims)


def _terms(x: Value, axis: Any) -> Any:
    return math.prod(x.shape[index] for index in _axes(x, axis))


def centred(x: Value, axes: Any) -> Value:
    return x - x.reduce("Mean", axes, keepdims=True)


@rule(ops.var)
def _variance(g: Graph, result: Any, x: Value, axis: Any, ddof: float, keepdims: bool) -> Value:
    deviations = centred(x.astype(result.dtype), _axes(x, axis))
    freedom = (g.value(_terms(x, axis), result.dtype) - ddof).apply("Max", 0)
    return (deviations * deviations).reduce("Sum", _axes(x, axis), keepdims) / freedom


@rule(ops.std)
def _deviation(g: Graph, result: Any, x: Value, axis: Any, ddof: float, keepdims: bool) -> Value:
    return _variance(g, result, x, axis, ddof, keepdims).apply("Sqrt")


def _place(kind: str, result: Any, x: Value, axis: Any) -> Value:
    axes = _axes(x, axis)
    kept = [index for index in range(x.ndim) if index not in axes]
    rows = x.transpose(*kept, *axes).reshape(*(x.shape[index] for index in kept), _terms(x, axis))
    found = rows.astype(working(x.dtype)).apply(kind, axis=-1, keepdims=0)
    return replace(found, dtype=int64).shaped(rows.shape[:-1]).reshape(*result.shape)


@rule(scans.cumsum)
def _cumsum(g: Graph, result: Any, x: Value, axis: int | None) -> Value:
    x, axis = flatOrAxis(x, axis)
    return x.astype(result.dtype).astype(working(result.dtype)).apply("CumSum", g.value(axis, int64))


@rule(BlasGroup.sumOnTensorGroup)
def _groupSums(tensor: Value, out: Value | None, formatT: str, cols: bool, alpha: Any, beta: Any) -> Value:
    groups = tensor if formatT == "gbp" else tensor.transpose(1, 0, 2)
    return blended(groups.reduce("Sum", [1 if cols else 2]), out, alpha, beta)


define(ops.sum, _reduction("Sum"))
define(ops.mean, _reduction("Mean"))
define(ops.prod, _reduction("Prod"))
define(ops.max, _reduction("Max"))
define(ops.min, _reduction("Min"))
define(ops.any, _reduction("Max"))
define(ops.all, _reduction("Min"))
define(ops.count_nonzero, _count)
define(ops.norm, lambda result, x, axis, keepdims: _reduction("L2")(result, x, axis, keepdims).apply("Abs"))
define(ops.argmax, lambda result, x, axis: _place("ArgMax", result, x, axis))
define(ops.argmin, lambda result, x, axis: _place("ArgMin", result, x, axis))
define(ops.softmax, lambda result, x, axis: x.astype(result.dtype).apply("Softmax", axis=axis))
define(ops.logSoftmax, lambda result, x, axis: x.astype(result.dtype).apply("LogSoftmax", axis=axis))

define(MatVec.argmax, lambda result, tensor, axis: _place("ArgMax", result, tensor, axis))
define(MatVec.argmin, lambda result, tensor, axis: _place("ArgMin", result, tensor, axis))
define(Blas.dot, lambda x, y: (x * y).reduce("Sum", range(x.ndim)))
define(Blas.vectorL1Norm, lambda x: x.apply("Abs").reduce("Sum", range(x.ndim)))
define(Blas.vectorL2Norm, lambda x: x.apply("Abs").reduce("L2", range(x.ndim)))
define(Blas.sumOnMatrix, lambda A, out, cols, alpha, beta: blended(A.reduce("Sum", [int(not cols)]), out, alpha, beta))
define(nn.globalAvgPool, lambda x: x.reduce("Mean", range(2, x.ndim)))
define(nn.globalMaxPool, lambda x: x.reduce("Max", range(2, x.ndim)))
