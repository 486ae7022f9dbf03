"""Named arrays that the ranks sum into."""

from typing import Any

import numpy as np

from gpublas._core.array import GPUArray, allocate, uploaded
from gpublas._core.dtypes import FLOATS, HostArray, wide
from gpublas._core.launch import checkArrays
from gpublas._ops.checks import checkDtypes, checkSameShape, checkWritable
from gpublas._ops.copying import copyInto, toHostArray
from gpublas._ops.elementwise import add, where
from gpublas.distributed._collectives import ReduceOp
from gpublas.distributed._group import Group

Key = int | str
Arrays = GPUArray | list[GPUArray] | tuple[GPUArray, ...]


class KVStore:
    """A store of arrays by key, which the ranks of a group write sums to and read from.

    Every rank holds a copy of each value. So all ranks must call `init` and `push` together, but each may pull by
    itself. The arrays given to a call must have the value's shape and dtype, and may be on any device.
    """

    def __init__(self, group: Group) -> None:
        if not isinstance(group, Group):
            raise TypeError(f"KVStore: got {type(group).__name__}, needs the Group that distributed.init() returns")
        self.group = group
        self._values: dict[Key, GPUArray] = {}

    def init(self, key: Key, value: GPUArray) -> None:
        """Stores a copy of rank 0's value under a new key."""
        key = _toKey("KVStore.init", key)
        if key in self._values:
            raise ValueError(f"KVStore.init: the key {key!r} has a value already; push() replaces it")
        checkArrays("KVStore.init", {"value": value})
        if value.dtype.kind == "b":
            raise TypeError("KVStore.init: the value is bool, which push() could not sum; convert it with astype()")
        self.group._meet(f"KVStore.init({key!r})")
        self._values[key] = self.group.broadcast(value.copy())

    def push(self, key: Key, values: Arrays) -> None:
        """Replaces the value of `key` by the sum of all ranks' `values`, each an array or a list of arrays."""
        stored = self._stored("KVStore.push", key)
        parts = _fitting("KVStore.push", "values", values, stored)
        total = allocate(stored._layout.fresh(dtype=wide(stored.dtype) if stored.dtype in FLOATS else stored.dtype))
        copyInto("KVStore.push", total, parts[0].to(total.device))
        for part in parts[1:]:
            add(total, part.to(total.device), total)
        arguments = repr(_toKey("KVStore.push", key))
        self.group._exchange("KVStore.push", arguments, [total], lambda link: link.allReduce(total, ReduceOp.sum))
        copyInto("KVStore.push", stored, total)

    def pull(self, key: Key, out: Arrays) -> Arrays:
        """Copies the value of `key` to `out`, an array or a list of arrays, and returns `out`."""
        stored = self._stored("KVStore.pull", key)
        for target in _outputs("KVStore.pull", out, stored):
            copyInto("KVStore.pull", target, stored.to(target.device))
        return out

    def rowSparsePull(self, key: Key, out: Arrays, rowIds: Any) -> Arrays:
        """Copies the rows in `rowIds` to their own places in `out`, and zeroes the others. Ids may repeat.

        For a list of outputs, `rowIds` is one array for all or a list with one for each. Ids are read on the host.
        """
        call = "KVStore.rowSparsePull"
        stored = self._stored(call, key)
        if not stored.ndim:
            raise ValueError(f"{call}: the value of {key!r} has shape (), needs rows")
        targets = _outputs(call, out, stored)
        if isinstance(rowIds, (list, tuple)) and any(np.ndim(ids) for ids in rowIds):
            if len(rowIds) != len(targets):
                raise ValueError(f"{call}: got {len(rowIds)} arrays of rowIds for {len(targets)} outputs")
            masks = [_rowMask(call, ids, stored) for ids in rowIds]
        else:
            masks = [_rowMask(call, rowIds, stored)] * len(targets)
        for target, mask in zip(targets, masks, strict=True):
            where(uploaded(mask, target._layout.device), stored.to(target.device), 0, target)
        return out

    def _stored(self, call: str, key: Key) -> GPUArray:
        if _toKey(call, key) not in self._values:
            raise ValueError(f"{call}: the key {key!r} has no value; call init(key, value) first")
        return self._values[key]


def _toKey(call: str, key: Any) -> Key:
    if not isinstance(key, (str, int, np.integer)):
        raise TypeError(f"{call}: got {type(key).__name__} for key, needs a string or an integer")
    return str(key) if isinstance(key, str) else int(key)


def _fitting(call: str, name: str, arrays: Arrays, stored: GPUArray) -> list[GPUArray]:
    listed = list(arrays) if isinstance(arrays, (list, tuple)) else [arrays]
    if not listed:
        raise ValueError(f"{call}: got an empty list for {name}, needs at least one array")
    for array in listed:
        checkArrays(call, {name: array})
        pair = {"the stored value": stored, name: array}
        checkSameShape(call, **pair)
        checkDtypes(call, (stored.dtype,), **pair)
    return listed


def _outputs(call: str, out: Arrays, stored: GPUArray) -> list[GPUArray]:
    targets = _fitting(call, "out", out, stored)
    for target in targets:
        checkWritable(call, target._layout)
    return targets


def _rowMask(call: str, rowIds: Any, stored: GPUArray) -> HostArray:
    """True in the rows asked for, in a shape that broadcasts to the value's."""
    ids = toHostArray(call, rowIds).ravel()
    if ids.size and ids.dtype.kind not in "iu":
        raise TypeError(f"{call}: got rowIds of {ids.dtype}, needs integers")
    if (bad := ids[(ids < 0) | (ids >= len(stored))]).size:
        raise IndexError(f"{call}: row {bad[0]} is out of range: it must be at least 0 and below {len(stored)}")
    mask = np.zeros((len(stored), *[1] * (stored.ndim - 1)), bool)
    mask[ids.astype(np.int64)] = True
    return mask
