"""Averaging a model's gradients over the ranks of a group, in few messages."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpublas._core.array import GPUArray, allocate, uploaded
from gpublas._core.dtypes import DType, wide
from gpublas._core.launch import checkArrays
from gpublas._ops.axpby import scale
from gpublas._ops.checks import checkDtypes, checkWritable, toNumber
from gpublas._ops.copying import copyInto
from gpublas.distributed._collectives import Collectives, ReduceOp
from gpublas.distributed._group import Group
from gpublas.nn import UsedRows, embedding, embeddingGrad
from gpublas.training._updates import checkUsedRows

_ALONE_BYTES = 1 << 20  # from here on, copying an array in and out costs more than a message of its own


class _Bucket(NamedTuple):
    """What MPI sums, and each array with its place in that. An array that travels alone is its own place."""

    flat: GPUArray
    places: list[tuple[GPUArray, GPUArray]]


class Averager:
    """Sums many arrays over the ranks of a group, in place and in few messages. Call it with this rank's weight.

    `dense` lists contiguous float arrays on one device. `sparse` lists pairs of a table and its `UsedRows`: the table
    is zero outside those rows, and only they are sent. `name` is shown in errors and profiles.
    """

    def __init__(
        self,
        group: Group,
        dense: Sequence[GPUArray],
        sparse: Sequence[tuple[GPUArray, UsedRows]] = (),
        name: str = "Averager",
    ) -> None:
        if not isinstance(group, Group):
            raise TypeError(f"{name}: got {type(group).__name__}, needs the Group that distributed.init() returns")
        arrays = {f"array {index}": x for index, x in enumerate([*dense, *(table for table, _ in sparse)])}
        checkArrays(name, arrays)
        for title, array in arrays.items():
            checkDtypes(name, **{title: array})
            checkWritable(name, array._layout, title)
            if not array._layout.contiguous:
                raise ValueError(f"{name}: {title} is not contiguous; call copy()")
        for table, used in sparse:
            checkUsedRows(name, used, table)
        self._group, self._name, self._sparse = group, name, list(sparse)
        self._buckets = list(_bucketsOf(dense))
        self._written = [*(bucket.flat for bucket in self._buckets), *(table for table, _ in sparse)]
        shapes = [(x.shape, str(x.dtype)) for x in (*dense, *self._written)]
        self._arguments = f"{len(dense) + len(sparse)} tensors, layout {zlib.crc32(repr(shapes).encode()):08x}"

    def __call__(self, weight: float) -> None:
        """Replaces each array by the sum over the ranks of weight·array. A rank whose weight is 0 is not read."""
        weight = toNumber(self._name, "weight", weight)
        if not self._written:
            return
        places = [pair for bucket in self._buckets for pair in bucket.places]
        for array, place in places:
            scale(place, array, weight)
        self._group._exchange(self._name, self._arguments, self._written, lambda link: self._sum(link, weight))
        for array, place in places:
            if place is not array:
                copyInto(self._name, array, place)

    def _sum(self, link: Collectives, weight: float) -> None:
        for bucket in self._buckets:
            link.allReduce(bucket.flat, ReduceOp.sum)
        for table, used in self._sparse:
            self._sumRows(link, weight, table, used)

    def _sumRows(self, link: Collectives, weight: float, table: GPUArray, used: UsedRows) -> None:
        """Only rows that some rank has used travel. All ranks list them in one order, so their norms round alike."""
        own = used._listing[1 : 1 + int(used._listing[0])].get() if weight else np.zeros(0, np.int64)
        ids = uploaded(np.unique(np.concatenate(self._group.gatherValues(own, call=self._name))), table._layout.device)
        rows = scale(
            allocate(table._layout.fresh((ids.size, table.shape[1]), wide(table.dtype))), embedding(ids, table), weight
        )
        link.allReduce(rows, ReduceOp.sum)
        embeddingGrad(rows if rows.dtype == table.dtype else rows.astype(table.dtype), ids, gradW=table, usedRows=used)


def _bucketsOf(arrays: Sequence[GPUArray]) -> Iterator[_Bucket]:
    """Half types are always packed, since they are summed in float32."""
    packed: dict[DType, list[GPUArray]] = {}
    for array in arrays:
        if array.nbytes >= _ALONE_BYTES and array.dtype == wide(array.dtype):
            yield _Bucket(array, [(array, array)])
        elif array.size:
            packed.setdefault(wide(array.dtype), []).append(array)
    for dtype, members in packed.items():
        ends = np.cumsum([x.size for x in members]).tolist()
        flat = allocate(members[0]._layout.fresh((ends[-1],), dtype))
        yield _Bucket(
            flat, [(x, flat[end - x.size : end].reshape(x.shape)) for x, end in zip(members, ends, strict=True)]
        )
