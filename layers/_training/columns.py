"""One host array of a data set, and what it becomes on the device."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpublas import GPUArray, gpuarray, hooks
from gpublas.hooks import DTYPES, HostArray
from layers._core.checks import ModuleError, ModuleTypeError

Rows = slice | HostArray
"""Which samples: a run of them, or their numbers."""


class Column:
    """A host array with its samples along `axis`. They travel samples first, and get their place and dtype on arrival.

    `dtypes` lists what the device's array may be, the likeliest first, and `dtype` is the present choice. Without a
    `calctype`, the array is of integers that stay so.
    """

    def __init__(self, owner: str, array: HostArray, axis: int, calctype: hooks.DType | None) -> None:
        self.owner = owner
        self.axis = axis
        self.samples = np.moveaxis(array, axis, 0)
        self._order = np.argsort([axis, *(other for other in range(array.ndim) if other != axis)]).tolist()

        kind, size, ids = array.dtype.kind, array.dtype.itemsize, _idsFor(array.dtype)
        if calctype is None:
            self.dtypes = [ids]
        elif kind not in "biu":
            self.dtypes = [calctype]
        else:
            self.dtypes = [calctype, ids] if size == 1 else [ids, calctype]
        self.dtype = self.dtypes[0]

    def __len__(self) -> int:
        return len(self.samples)

    def declare(self, kind: str) -> None:
        """Settles the dtype, given that "floats", "ids" or "any" are taken."""
        fitting = [dtype for dtype in self.dtypes if kind == "any" or (dtype in hooks.FLOATS) == (kind == "floats")]
        self.dtypes = (fitting or self.dtypes)[:1]
        self.dtype = self.dtypes[0]

    def shapeFor(self, count: int) -> hooks.Shape:
        """Of a batch, as the module gets it."""
        return tuple((count, *self.samples.shape[1:])[axis] for axis in self._order)

    @property
    def wireShape(self) -> hooks.Shape:
        """Of one sample on its way."""
        return tuple(self.samples.shape[1:])

    @property
    def wireDtype(self) -> hooks.DType:
        return _wire(self.samples.dtype, self.dtype)

    @property
    def wireBytes(self) -> int:
        return math.prod(self.wireShape) * self.wireDtype.itemsize

    def gather(self, rows: Rows, out: HostArray, batchsize: int) -> None:
        """Fills `out`, which will be cut into batches of this size."""
        samples = self.samples
        if (
            isinstance(rows, np.ndarray)
            and samples.dtype == out.dtype
            and samples.flags.c_contiguous
            and samples.flags.aligned
        ):
            np.take(samples, rows, 0, out, "clip")  # unbuffered in this mode; it would copy any other source whole
            return
        out[...] = self._fitting(samples[rows], out.dtype)

    def _fitting(self, values: HostArray, dtype: hooks.DType) -> HostArray:
        if values.dtype.kind == "u" and dtype.kind == "i" and values.size and values.max() >= 1 << 63:
            raise ModuleError(f"{self.owner}: got the integer {values.max()}, which does not fit in int64")
        return values

    def upload(self, rows: Rows, device: str) -> GPUArray:
        """These samples as the module takes them, without a tray."""
        return self.uploadAnother(self.samples[rows].transpose(self._order), device)

    def uploadAnother(self, array: HostArray | GPUArray, device: str) -> GPUArray:
        """A copy of a further batch that comes whole, with floats where this column has floats and else integers."""
        dtype = self.dtype
        if dtype not in hooks.FLOATS:
            if array.dtype.kind not in "biu":
                raise ModuleTypeError(f"{self.owner}: got {array.dtype} where the first batch had integers")
            dtype = np.promote_types(dtype, _idsFor(array.dtype))
        if isinstance(array, GPUArray):
            return array.to(device).astype(dtype)
        host = self._fitting(array, dtype).astype(_wire(array.dtype, dtype), "C", copy=False)
        sent = gpuarray.to_gpu(host, device=device)
        return sent if sent.dtype == dtype else sent.astype(dtype)

    def arrive(self, batch: GPUArray, copy: bool) -> GPUArray:
        """As the module takes it, from its form on a tray."""
        if self.axis:
            batch = batch.transpose(self._order)
        return batch.astype(self.dtype, copy=copy)


def _idsFor(dtype: hooks.DType) -> hooks.DType:
    return np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)


def _wire(own: hooks.DType, needed: hooks.DType) -> hooks.DType:
    """Bytes travel as bytes, and the device is quicker than NumPy at making half types."""
    return own if own in DTYPES and own.itemsize <= max(4, needed.itemsize) else needed


class FlatLabels(Column):
    """Labels of all samples end to end. A batch gets its own end to end, then padding, so that its shape is fixed."""

    def __init__(self, owner: str, labels: HostArray, counts: HostArray) -> None:
        if counts.min(initial=0) < 0 or counts.sum() > len(labels):
            raise ModuleError(
                f"{owner}: got label lengths from {counts.min()} up that add up to {counts.sum()}, "
                f"needs lengths of at least 0 for {len(labels)} labels"
            )
        self._used = np.arange(counts.max(initial=1)) < counts[:, None]
        padded = np.zeros(self._used.shape, labels.dtype)
        padded[self._used] = labels[: counts.sum()]
        super().__init__(owner, padded, 0, None)

    def gather(self, rows: Rows, out: HostArray, batchsize: int) -> None:
        super().gather(rows, out, batchsize)
        used = self._used[rows]
        for start in range(0, len(out), batchsize):
            batch = slice(start, start + batchsize)
            labels = out[batch][used[batch]]
            out[batch].flat[: len(labels)] = labels

    def upload(self, rows: Rows, device: str) -> GPUArray:
        labels = self.samples[rows][self._used[rows]]
        return self.uploadAnother(np.pad(labels, (0, self._used[rows].size - len(labels))), device)

    def arrive(self, batch: GPUArray, copy: bool) -> GPUArray:
        return super().arrive(batch, copy).ravel()


def leavesOf(tree: Any) -> Iterator[Any]:
    """The entries of nested lists, or anything else itself."""
    if isinstance(tree, list):
        for item in tree:
            yield from leavesOf(item)
    else:
        yield tree


def mapLeaves(function: Callable[[Any], Any], tree: Any) -> Any:
    return [mapLeaves(function, item) for item in tree] if isinstance(tree, list) else function(tree)
