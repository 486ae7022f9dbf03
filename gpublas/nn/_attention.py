"""Scaled dot-product attention. docs/attention.md has the equations."""

from typing import Any

from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.dtypes import FLOATS, INDICES, boolean, wide
from gpublas._core.launch import planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes, checkRank
from gpublas._ops.copying import fill
from gpublas._ops.kernels import Fused, Rows
from gpublas._ops.sampling import drawBits
from gpublas.nn import _attentionchunks
from gpublas.nn._checks import Saved, checkFit, savedBy, toReal, wrongShape
from gpublas.nn._rnnpass import checkedLengths
from gpublas.nn._sight import Sight, fieldsOf, newHeads, withRows

_FUSED = Fused("attention", "Attend")
_FUSED_GRAD = Fused("attention", "AttendGrad")
_CLEAR_UNSEEN = Rows("attention", "ClearUnseenKeys")


@operation
def attention(
    q: GPUArray,
    k: GPUArray,
    v: GPUArray,
    *,
    causal: bool = False,
    lengths: GPUArray | None = None,
    queryLengths: GPUArray | None = None,
    mask: GPUArray | None = None,
    scale: float | None = None,
    dropout: float = 0,
    save: bool = False,
) -> Any:
    """Returns softmax(scale·q·kᵀ)·v for each head, where `scale` is by default 1/√size.

    q is (B, heads, T, size), k is (B, kvHeads, keys, size) and v is (B, kvHeads, keys, vsize), with any strides. Each
    group of heads/kvHeads consecutive heads shares one head of k and v. The result has the shape (B, heads, T, vsize).
    In memory T comes before the heads, so that they can be merged without a copy.

    With `causal`, a query sees no later key, and the last query is at the position of the last key. `lengths` (B)
    counts the keys that are not padding, and `queryLengths` (B) the queries. `mask` broadcasts to (B, heads, T, keys):
    bools say which keys may be seen, and floats are added to the scores. A query that sees no key gives zeros.
    `dropout` is the probability of dropping an attention weight.
    """
    sight = planSight("attention", q, k, v, lengths, queryLengths, mask, bool(causal), None)
    scale, dropout = checkSettings("attention", q, scale, dropout)
    keyCounts = countsOf("attention", lengths, sight.keys)
    alike = queryLengths is lengths and sight.queries == sight.keys
    queryCounts = keyCounts if alike else countsOf("attention", queryLengths, sight.queries)
    sight = completed(sight, q, mask, dropout, keyCounts, queryCounts, None)
    normalisers = allocate(q._layout.fresh((*q.shape[:3], 2), wide(q.dtype))) if save else None
    y = attend(q, k, v, sight, scale, normalisers)
    return (y, Saved("attention", q, normalisers, sight, scale, _shapesOf(k, v, mask))) if save else y


@operation
def attentionGrad(
    grad: GPUArray, q: GPUArray, k: GPUArray, v: GPUArray, y: GPUArray, saved: Saved, mask: GPUArray | None = None
) -> tuple[GPUArray, GPUArray, GPUArray]:
    """Returns the gradients of q, k and v. `y`, `saved` and `mask` are those of the call of `attention`."""
    normalisers, sight, scale, shapes = savedBy("attention", saved, q)
    fresh = _planGrad("attentionGrad", grad, q, k, v, y, mask, shapes)
    results = [newHeads(q, x.shape) for x in (q, k, v)]
    if not (y.size and k.size):
        return fill(results[0], 0), fill(results[1], 0), fill(results[2], 0)
    sight = sight._replace(mask=_maskFor(q, mask), **{name: getattr(fresh, name) for name in _OF_MASK})
    q, (k, v), y, grad = withRows(q), _seenKeys(k, v, sight), withRows(y), withRows(grad)
    if _FUSED_GRAD.servesFor(q):
        _launch(_FUSED_GRAD, [*results, normalisers, *fieldsOf(y), *fieldsOf(grad)], q, k, v, sight, scale)
    else:
        _attentionchunks.backward(results, [q, k, v, y, grad], normalisers, sight, scale)
    return results[0], results[1], results[2]


_OF_MASK = [name for name in Sight._fields if name.endswith("Stride")] + ["additive"]


@planner
def planSight(
    call: str,
    q: Layout,
    k: Layout,
    v: Layout,
    lengths: Layout | None,
    queryLengths: Layout | None,
    mask: Layout | None,
    causal: bool,
    capacity: int | None,
) -> Sight:
    """One without its arrays. With a `capacity`, k and v are on their way into a cache of that many keys."""
    checkDtypes(call, q=q, k=k, v=v)
    checkRank(call, 4, q=q, k=k, v=v)
    (batch, heads, queries, size), (_, kvHeads, keys, _) = q.shape, k.shape
    if not (heads and size):
        raise wrongShape(call, "q", q, "(B, heads, T, size), with at least one head and one element")
    if (k.shape[0], k.shape[3]) != (batch, size) or not kvHeads or heads % kvHeads:
        raise wrongShape(call, "k", k, f"({batch}, a divisor of {heads} heads, keys, {size}) for q of shape {q.shape}")
    if v.shape[:3] != k.shape[:3]:
        raise wrongShape(call, "v", v, f"({batch}, {kvHeads}, {keys}, size) for k of shape {k.shape}")
    for name, counts in {"lengths": lengths, "queryLengths": queryLengths}.items():
        if counts is not None:
            checkCounts(call, batch, **{name: counts})

    scores = batch, heads, queries, keys if capacity is None else capacity
    strides: Any = (0, 0, 0, 0)
    if mask is not None:
        checkDtypes(call, (boolean, *FLOATS), mask=mask)
        if mask.ndim > 4 or not mask.broadcastsTo(scores):
            raise wrongShape(call, "mask", mask, f"one that broadcasts to {scores}, which is (B, heads, T, keys)")
        strides = (mask if mask.dtype in (boolean, q.dtype) else mask.fresh()).stridesIn(scores)
    additive = mask is not None and mask.dtype != boolean
    return Sight._make([*[None] * 5, heads, kvHeads, *scores[2:], causal, additive, *strides, 0, 1])


@planner
def _planGrad(
    call: str, grad: Layout, q: Layout, k: Layout, v: Layout, y: Layout, mask: Layout | None, shapes: Any
) -> Sight:
    sight = planSight(call, q, k, v, None, None, mask, False, None)
    if (given := _shapesOf(k, v, mask)) != shapes:
        raise ValueError(f"{call}: k, v and mask have the shapes {given}, but those of the saved call had {shapes}")
    checkFit(call, (*q.shape[:3], v.shape[3]), q.dtype, grad=grad, y=y)
    return sight


def _shapesOf(*arrays: Any) -> tuple[Any, ...]:
    return tuple(None if x is None else x.shape for x in arrays)


def checkCounts(call: str, batch: int, /, **counts: Layout) -> None:
    checkDtypes(call, INDICES, **counts)
    checkFit(call, (batch,), next(iter(counts.values())).dtype, **counts)


def checkSettings(call: str, q: GPUArray, scale: float | None, dropout: float) -> tuple[float, float]:
    return q.shape[3] ** -0.5 if scale is None else toReal(call, "scale", scale), toReal(call, "dropout", dropout, 0, 1)


def countsOf(call: str, lengths: GPUArray | None, most: int) -> GPUArray | None:
    return None if lengths is None else checkedLengths(call, contiguous(lengths), most)


def completed(sight: Sight, q: GPUArray, mask: GPUArray | None, dropout: float, *counts: GPUArray | None) -> Sight:
    """With its arrays. `counts` are its keyCounts, queryCounts and starts."""
    if not dropout:
        return Sight._make((_maskFor(q, mask), *counts, *sight[4:]))
    seeds = drawBits("attention", q._layout.fresh(q.shape[:3]))
    threshold, boost = min(round(dropout * 2**32), 2**32 - 1), 1 / (1 - dropout) if dropout < 1 else 0
    return Sight._make((_maskFor(q, mask), *counts, seeds, *sight[5:-2], threshold, boost))


def _maskFor(q: GPUArray, mask: GPUArray | None) -> GPUArray | None:
    return mask if mask is None or mask.dtype in (boolean, q.dtype) else mask.astype(q.dtype)


def attend(q: GPUArray, k: GPUArray, v: GPUArray, sight: Sight, scale: float, normalisers: GPUArray | None) -> GPUArray:
    """The forward pass, once everything is checked."""
    y = newHeads(q, (*q.shape[:3], v.shape[3]))
    if not (y.size and k.size):
        return fill(y, 0)
    q, (k, v) = withRows(q), _seenKeys(k, v, sight)
    if _FUSED.servesFor(q):
        _launch(_FUSED, [y, normalisers], q, k, v, sight, scale)
    else:
        _attentionchunks.forward(y, normalisers, q, k, v, sight, scale)
    return y


def _launch(kernel: Fused, own: list[Any], q: GPUArray, k: GPUArray, v: GPUArray, sight: Sight, scale: float) -> None:
    problem = *fieldsOf(q), *fieldsOf(k), *fieldsOf(v), *sight, len(q), q.shape[3], v.shape[3], scale
    kernel(q.size, sight.keys, *own, *problem, "pairs" in q._layout.device.backend.fused)


def _seenKeys(k: GPUArray, v: GPUArray, sight: Sight) -> list[GPUArray]:
    """k and v as the kernels can take them. A cache holds no padding, and a fused kernel reads none beyond a length."""
    k, v = withRows(k), withRows(v)
    if sight.starts is not None or not (sight.mask is not None if _FUSED.servesFor(k) else sight.isPadded):
        return [k, v]
    clean = [allocate(x._layout.fresh()) for x in (k, v)]
    _CLEAR_UNSEEN(v.size // v.shape[3], v.shape[3], *fieldsOf(k), *fieldsOf(v), *clean, k.shape[3], *sight)
    return clean
