"""The batches of a data set, uploaded several at a time and one upload ahead."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack

from gpublas import GPUArray
from gpublas.autodiff import serialOf
from gpublas.hooks import HostArray
from gpublas.training import Tray
from layers._core.inference import inferring
from layers._training.dataset import Batch, Dataset

_TRAY_BYTES = 1 << 20  # enough to hide an upload's fixed cost, and little enough to stay in a CPU's cache
_TRAY_BATCHES = 64

Uploaded = list[GPUArray]
"""A batch on its tray: an array for each column."""


class Feed(ExitStack):
    """A context that holds two trays: while the device works on one, the other is filled and sent.

    The CPU does one thing after the other, so there one tray is enough, and is filled where it lies.
    """

    def __init__(self, dataset: Dataset, batchsize: int, together: int = 1) -> None:
        """A tray holds a multiple of `together` batches."""
        super().__init__()
        self._dataset = dataset
        self._batchsize = batchsize
        batchBytes = _bytesOf(dataset, batchsize)
        batches = max(1, min(_TRAY_BATCHES, _TRAY_BYTES // max(1, batchBytes)) // together) * together
        self._capacity = min(batches * batchsize, dataset.count)  # samples
        self._batches: dict[tuple[int, int], list[Uploaded]] = {}  # views, by tray and number of samples

        parts = [((self._capacity, *column.wireShape), column.wireDtype) for column in dataset.columns]
        overlapped = dataset.count > self._capacity and dataset.module.device != "cpu"
        self._trays = [Tray(dataset.module.device, parts, overlapped, aliased=True) for _ in range(1 + overlapped)]
        self._serials = {serialOf(tray.arrays[0]) for tray in self._trays}
        for tray in self._trays:
            self.callback(tray.join)  # an error may leave a copy on its way

    def loads(self, order: HostArray | None = None) -> Iterator[list[Uploaded]]:
        """The samples numbered in `order`, or all in turn, a tray at a time. Its batches last until the next."""
        count = self._dataset.count if order is None else len(order)
        starts = range(0, count, self._capacity or 1) or range(1)  # no samples make one empty batch
        trays = len(self._trays)

        def send(index: int) -> list[Uploaded]:
            rows = slice(starts[index], min(count, starts[index] + self._capacity))
            tray, size = self._trays[index % trays], rows.stop - rows.start
            for column, host in zip(self._dataset.columns, tray.reclaim(), strict=True):
                column.gather(rows if order is None else order[rows], host[:size], self._batchsize)
            tray.send()
            return self._batchesOf(index % trays, size)

        coming = None
        for index in range(len(starts)):
            batches = coming or send(index)
            self._trays[index % trays].join()
            coming = send(index + 1) if trays > 1 and index + 1 < len(starts) else None
            yield batches

    def arrive(self, uploaded: Sequence[GPUArray]) -> Batch:
        """Copies out of the tray, which is soon refilled, unless a recording has made its own copies."""
        pairs = zip(self._dataset.columns, uploaded, strict=True)
        return self._dataset.assemble([column.arrive(x, copy=serialOf(x) in self._serials) for column, x in pairs])

    def _batchesOf(self, tray: int, size: int) -> list[Uploaded]:
        if (tray, size) not in self._batches:
            self._batches[tray, size] = [
                [array[start : min(size, start + self._batchsize)] for array in self._trays[tray].arrays]
                for start in range(0, size or 1, self._batchsize)
            ]
        return self._batches[tray, size]


def batchesOf(dataset: Dataset, batchsize: int) -> Generator[Batch, None, None]:
    """All samples in turn. Under `inference()` a large batch goes without trays, which would hold four more of it."""
    if inferring.get() and _bytesOf(dataset, min(batchsize, dataset.count)) > _TRAY_BYTES:
        for start in range(0, dataset.count, batchsize):
            dataset.module._forgetCall()  # it holds the output of the batch before
            yield dataset.batchOf(slice(start, start + batchsize))
        return
    with Feed(dataset, batchsize) as feed:
        for batches in feed.loads():
            yield from map(feed.arrive, batches)


def _bytesOf(dataset: Dataset, samples: int) -> int:
    return samples * sum(column.wireBytes for column in dataset.columns)
