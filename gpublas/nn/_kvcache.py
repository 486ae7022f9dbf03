"""The keys and values of the tokens that a model has seen, for decoding."""

from collections.abc import Hashable

from gpublas._core import tape
from gpublas._core.array import GPUArray, allocate
from gpublas._core.device import deviceOf
from gpublas._core.dtypes import int32, int64
from gpublas._core.launch import checkArrays, planner
from gpublas._core.layout import Layout, dense
from gpublas._core.tracing import operation
from gpublas._ops.copying import fill
from gpublas._ops.kernels import Each, FaultSite, Rows
from gpublas.nn._attention import attend, checkCounts, checkSettings, completed, countsOf, planSight
from gpublas.nn._checks import checkFit, toCount
from gpublas.nn._sight import fieldsOf, withRows

_APPEND = Rows("attention", "AppendToCache", updates="keys values")
_ADVANCE = Each("attention", "AdvanceCache", updates="lengths")
_POSITIONS = Each("attention", "CachePositions")
_OVERFLOW = FaultSite("KVCache: the cache is full, as position")


class KVCache:
    """Keeps the keys and values of the tokens that a model has seen, so that text can be generated token by token.

    It has room for `capacity` tokens of each of `batch` samples, in any number of layers. In each pass through the
    model every attention layer calls `attend`, and then the model calls `advance` once. The number of tokens held is
    kept on the device, so one recording serves every step.

    A sample that overflows the cache stores nothing and gets zeros, and the next wait for the device raises IndexError.
    No gradient passes through a cache.
    """

    def __init__(self, batch: int, capacity: int, *, device: str | None = None) -> None:
        batch, self._capacity = toCount("KVCache", "batch", batch), toCount("KVCache", "capacity", capacity)
        if self._capacity >= 1 << 31:
            raise ValueError(f"KVCache: got capacity={capacity}, needs less than 2**31")
        self._lengths = _zeros(dense((batch,), int32, deviceOf(device, "KVCache")))
        self._stores: dict[Hashable, tuple[GPUArray, GPUArray]] = {}
        self._waiting: set[Hashable] = set()  # the owners that have added tokens since the last `advance`

    @property
    def batch(self) -> int:
        """The number of samples."""
        return len(self._lengths)

    @property
    def capacity(self) -> int:
        """The most tokens that it holds for each sample."""
        return self._capacity

    @property
    def lengths(self) -> GPUArray:
        """The number of tokens held for each sample, as int32 (batch). Lower an element in place to drop tokens."""
        return self._lengths

    @operation
    def positions(self, count: int) -> GPUArray:
        """Returns the int32 positions (batch, count) of each sample's next `count` tokens.

        They are capped at capacity − 1, because the padding of a batch may reach beyond that.
        """
        shape = self.batch, toCount("KVCache.positions", "count", count, 0)
        positions = allocate(self._lengths._layout.fresh(shape))
        _POSITIONS.plan(positions._layout.device, int64, *shape)(positions, self._lengths, self._capacity)
        return positions

    @operation
    def attend(
        self,
        owner: Hashable,
        q: GPUArray,
        k: GPUArray,
        v: GPUArray,
        *,
        causal: bool = False,
        lengths: GPUArray | None = None,
        mask: GPUArray | None = None,
        scale: float | None = None,
        dropout: float = 0,
    ) -> GPUArray:
        """Stores the new tokens' k and v for `owner`, such as a layer, and returns `attention` over all its tokens.

        `lengths` counts the new tokens that are not padding. The last axis of `mask` runs over the capacity.
        """
        call = "KVCache.attend"
        sight = planSight(call, q, k, v, lengths, None, mask, bool(causal), self._capacity)
        scale, dropout = checkSettings(call, q, scale, dropout)
        layouts = _planStores(call, self._lengths, q, k, v, self._capacity)
        if owner in self._waiting:
            raise ValueError(
                f"{call}: this layer has added tokens already; call advance() after each pass through the model, and "
                "give each use of a shared layer a cache of its own"
            )
        if owner not in self._stores:
            self._stores[owner] = _zeros(layouts[0]), _zeros(layouts[1])
        keys, values = self._stores[owner]
        _checkStores(call, keys, values, *layouts)

        counts = countsOf(call, lengths, sight.queries)
        arrays = *fieldsOf(withRows(k)), *fieldsOf(withRows(v)), keys, values, self._lengths, counts
        sizes = sight.kvHeads, sight.queries, self._capacity, k.shape[3]
        _APPEND(k.size // k.shape[3], v.shape[3], *arrays, _OVERFLOW.record(q), _OVERFLOW.number, *sizes)
        self._waiting.add(owner)
        return attend(q, keys, values, completed(sight, q, mask, dropout, None, counts, self._lengths), scale, None)

    @operation
    def advance(self, count: int | GPUArray = 1) -> None:
        """Adds the tokens that the layers have just stored to `lengths`. `count` is a number, or an array (batch)."""
        call, counts, tokens = "KVCache.advance", None, 0
        if isinstance(count, GPUArray):
            checkArrays(call, {"the cache": self._lengths, "count": count})
            checkCounts(call, self.batch, count=count._layout)
            counts = countsOf(call, count, self._capacity)
        else:
            tokens = min(toCount(call, "count", count, 0), 1 << 62)
        launch = _ADVANCE.plan(self._lengths._layout.device, int64, 1, self.batch)
        launch(self._lengths, counts, _OVERFLOW.record(self._lengths), _OVERFLOW.number, tokens, self._capacity)
        tape.effect(self._waiting.clear)

    @operation
    def reset(self) -> None:
        """Empties the cache. It keeps its memory, so recordings that use it stay valid."""
        fill(self._lengths, 0)
        for _, values in self._stores.values():
            fill(values, 0)  # a product may give them the weight 0, which would not cancel a NaN
        tape.effect(self._waiting.clear)

    def __repr__(self) -> str:
        return f"KVCache({self.batch}, {self._capacity}, device={self._lengths.device!r})"


def _zeros(layout: Layout) -> GPUArray:
    with tape.unwatched():
        return fill(allocate(layout), 0)


@planner
def _planStores(call: str, cache: Layout, q: Layout, k: Layout, v: Layout, capacity: int) -> list[Layout]:
    if q.shape[0] != cache.size or q.shape[2] != k.shape[2]:
        raise ValueError(
            f"{call}: q has shape {q.shape} and k {k.shape}, needs the cache's batch of {cache.size}, and the same T"
        )
    return [x.fresh((*x.shape[:2], capacity, x.shape[3])) for x in (k, v)]


@planner
def _checkStores(call: str, keys: Layout, values: Layout, *wanted: Layout) -> bool:
    for stored, layout in zip((keys, values), wanted, strict=True):
        checkFit(call, layout.shape, layout.dtype, **{"what the cache holds for this layer": stored})
    return True
