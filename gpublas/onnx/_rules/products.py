"""Matrix products."""

from string import ascii_letters
from typing import Any

from gpublas import Blas, BlasGroup, nn
from gpublas._core.layout import toAxes
from gpublas._ops import contraction, einsum
from gpublas._ops.contraction import matmul
from gpublas.onnx._graph import Graph, Value
from gpublas.onnx._rules.table import blended, commonType, define, plus, rule, working


def _flipped(x: Value, transposed: bool) -> Value:
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2) if transposed else x


def _groups(x: Value, groupFormat: str) -> Value:
    """Converts x from `groupFormat` to "gbp", or back."""
    return x if groupFormat == "gbp" else x.transpose(1, 0, 2)


def _alike(*operands: Value) -> list[Value]:
    return [x.astype(working(commonType(*operands))) for x in operands]


@rule(Blas.mulMatrixOnMatrix)
def _gemm(A: Value, B: Value, out: Value | None, transpA: bool, transpB: bool, alpha: Any, beta: Any) -> Value:
    return blended(_flipped(A, transpA) @ _flipped(B, transpB), out, alpha, beta)


@rule(BlasGroup.mulTensorBatch)
def _grouped(
    A: Value,
    B: Value,
    formatA: str,
    formatB: str,
    out: Value | None,
    formatOut: str,
    transpA: bool,
    transpB: bool,
    alpha: Any,
    beta: Any,
) -> Value:
    product = _flipped(_groups(A, formatA), transpA) @ _flipped(_groups(B, formatB), transpB)
    return blended(_groups(product, formatOut), out, alpha, beta)


@rule(BlasGroup.mulTensorOnVecGroup)
def _groupedVectors(
    tensor: Value, vecs: Value, out: Value | None, formatT: str, transpT: bool, alpha: Any, beta: Any
) -> Value:
    columns = _flipped(_groups(tensor, formatT), transpT) @ vecs.unsqueeze(2)
    return blended(columns.apply("Squeeze", [2]), out, alpha, beta)


@rule(BlasGroup.mulMatrixGroups)
def _products(As: Any, Bs: Any, outs: Any, transpA: bool, transpB: bool, alpha: Any, beta: Any) -> list[Value]:
    groups = zip(As, Bs, outs or [None] * len(As), strict=True)
    return [_gemm(A, B, out, transpA, transpB, alpha, beta) for A, B, out in groups]


@rule(einsum.einsum)
def _einsum(g: Graph, subscripts: str, operands: tuple[Value, ...]) -> Value:
    return g.op("Einsum", *_alike(*operands), equation=subscripts.replace(" ", ""))


@rule(einsum.tensordot)
def _tensordot(g: Graph, x: Value, y: Value, axes: Any) -> Value:
    lists = axes if isinstance(axes, (list, tuple)) else (range(-axes, 0), range(axes))
    ofX, ofY = (toAxes("tensordot", own, z.shape, False) for z, own in zip((x, y), lists, strict=True))
    left = ascii_letters[: x.ndim]
    right = "".join(left[ofX[ofY.index(k)]] if k in ofY else ascii_letters[x.ndim + k] for k in range(y.ndim))
    kept = "".join(letter for letter in left + right if letter not in left or letter not in right)
    return _einsum(g, f"{left},{right}->{kept}", (x, y))


@rule(contraction.vecdot)
def _vecdot(x: Value, y: Value, axis: int) -> Value:
    x, y = (z.transpose(*(k for k in range(z.ndim) if k != axis % z.ndim), axis % z.ndim) for z in _alike(x, y))
    return (x * y).reduce("Sum", [-1])


@rule(nn.rbmFreeEnergy)
def _freeEnergy(v: Value, W: Value, b: Value | None, c: Value | None) -> Value:
    return plus(plus(v @ W, c).apply("Softplus").reduce("Sum", [1]), b and v @ b).apply("Neg")


define(matmul, lambda g, x, y: g.op("MatMul", *_alike(x, y)))
define(Blas.mulMatrixOnVector, lambda A, x, out, transpA, alpha, beta: _gemm(A, x, out, transpA, False, alpha, beta))
define(Blas.outer, lambda x, y, out, alpha, beta: blended(x.unsqueeze(1) * y, out, alpha, beta))
define(nn.linear, lambda x, W, b, transpose: plus(x @ _flipped(W, transpose), b))
define(nn.rbmProbs, lambda x, W, bias: plus(x @ W, bias).apply("Sigmoid"))
