"""Where an epoch's batches come from: arrays that are cut up here, or an iterable that yields them."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gpublas import GPUArray, random
from gpublas.hooks import HostArray
from layers._core.checks import ModuleError, ModuleTypeError, acceptGrad
from layers._core.module import Module
from layers._costs.cost import Cost
from layers._costs.weights import hostWeights
from layers._training.axes import datasetFor
from layers._training.columns import FlatLabels
from layers._training.dataset import Batch, Dataset
from layers._training.feed import Feed
from layers._training.hostdata import arrayOf
from layers._training.team import Team
from layers._training.unread import sparingly


class Part(NamedTuple):
    """This rank's part of a batch. If it has none, `own` is 0 and the arrays only stand in."""

    arrays: list[GPUArray]
    own: int  # samples
    size: int  # samples of all ranks


class Load(NamedTuple):
    """The batches of one update or of several, which last until the next Load. Between two, a wait costs little."""

    updates: list[list[Part]]
    batches: int
    samples: int  # of all ranks


def _loadOf(parts: list[Part], together: int) -> Load:
    updates = [parts[start : start + together] for start in range(0, len(parts), together)]
    return Load(updates, len(parts), sum(part.size for part in parts))


class Job(NamedTuple):
    """What a source needs to know of the work that its batches are for."""

    owner: str
    module: Module
    cost: Cost
    team: Team
    batchsize: int
    accumulate: int
    keepResults: bool

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls a function that runs the module, which then holds no more than it would in a step."""
        return function(*args) if self.keepResults else sparingly(self.module, function, *args)

    def attempt(self, batch: Batch) -> None:
        """Runs the module and the cost, to see whether they take the batch."""
        module, cost = self.module, self.cost
        acceptGrad(module._label, batch.gradient(module, cost, batch.prediction(module, cost)), module.data)

    def fit(self, dataset: Dataset, size: int) -> None:
        """Settles the dtypes. Ranks make their Variables now, so that they start from the same values."""
        self.run(dataset.chooseDtypes, size, self.attempt)
        if self.team.size > 1:
            self.run(dataset.makeAwaitedVars, size)


class Source(ExitStack):
    """A context that gives the batches of any number of epochs."""

    count = 0  # samples in an epoch, if that is known
    shapesVary = False  # other than in the number of samples

    def loads(self) -> Iterator[Load]:
        """One epoch. All ranks get as many, with as many updates in each."""
        raise NotImplementedError

    def mayEndAfter(self, batches: int, samples: int) -> bool:
        """Whether an epoch that has come this far may have no more."""
        return samples >= self.count

    def arrive(self, arrays: Sequence[GPUArray]) -> Batch:
        """From a Part's arrays. This can be recorded."""
        raise NotImplementedError


class ArraySource(Source):
    """Every rank has all the data, and takes its run of each batch."""

    def __init__(self, job: Job, data: Any, target: Any, options: dict[str, Any], shuffles: bool) -> None:
        super().__init__()
        options = dict(options)
        dataAxis, targetAxis = options.pop("dataAxis", None), options.pop("targetAxis", None)
        self._job, self._shuffles = job, shuffles
        self._dataset = dataset = datasetFor(job.owner, job.module, data, dataAxis, options)
        dataset.addTargets(target, targetAxis, job.cost)
        self.count = dataset.count
        job.fit(dataset, min(job.batchsize, self.count))
        ownBatchsize = len(job.team.placesIn(min(job.batchsize, self.count)))
        self._feed = self.enter_context(Feed(dataset, ownBatchsize, job.accumulate))
        self._loads: dict[tuple[int, int], list[Load]] = {}

    def arrive(self, arrays: Sequence[GPUArray]) -> Batch:
        return self._feed.arrive(arrays)

    def tryOut(self) -> None:
        """Raises now what the first batch would, unless that would make a layer's Variables."""
        if not self._dataset.awaitsVars():
            with self._dataset.trial():
                self._job.run(self._job.attempt, self._dataset.firstBatch(min(self._job.batchsize, self.count)))

    def loads(self) -> Iterator[Load]:
        team, batchsize, together = self._job.team, self._job.batchsize, self._job.accumulate
        left = self.count
        for batches in self._feed.loads(self._ownRows(team.leadersOrder(self._order()))):
            samples = min(left, len(batches) * batchsize)
            left -= samples
            if (key := (id(batches), samples)) not in self._loads:  # the feed keeps its lists
                sizes = [min(batchsize, samples - start) for start in range(0, samples, batchsize)]
                parts = [Part(arrays, len(team.runIn(size)), size) for arrays, size in zip(batches, sizes, strict=True)]
                whole = _loadOf(parts, together)
                # Ranks change trays at different steps, so theirs go one update at a time.
                self._loads[key] = [whole] if team.size == 1 else [_loadOf(each, together) for each in whole.updates]
            yield from self._loads[key]

    def _order(self) -> HostArray:
        """The samples of an epoch, batch after batch. The key is a draw of the stream that `random.seed` governs."""
        if not self._shuffles:
            return np.arange(self.count)
        key = random.uniform(size=2, dtype=np.float64, device=self._job.module.device).get()
        return np.random.default_rng(key.view(np.uint64)).permutation(self.count)

    def _ownRows(self, order: HostArray) -> HostArray:
        team, batchsize = self._job.team, self._job.batchsize
        if team.size == 1:
            return order
        end = self.count - self.count % batchsize
        batches = order[:end].reshape(-1, batchsize), order[end:].reshape(1, -1)
        return np.concatenate([part[:, team.placesIn(part.shape[1])].ravel() for part in batches if part.size])


Arrays = list[HostArray | GPUArray]


class IterableSource(Source):
    """The first batch settles the structure, the axes and the dtypes of all.

    Ranks that get the same batch each take their run of it. Otherwise their batches together make up one.
    """

    shapesVary = True

    def __init__(self, job: Job, batches: Iterable[Any]) -> None:
        super().__init__()
        self._job, self._batches = job, batches
        self._first: Dataset | None = None
        self._last: list[GPUArray] = []
        self._fewest = 0  # batches in an epoch
        with suppress(TypeError, NotImplementedError):
            self._fewest = len(batches)  # type: ignore[arg-type]

    def mayEndAfter(self, batches: int, samples: int) -> bool:
        """It does not look ahead, since a batch may be made from the weights that the step before has left."""
        return batches >= self._fewest

    def arrive(self, arrays: Sequence[GPUArray]) -> Batch:
        assert self._first is not None
        return self._first.assemble(arrays)

    def loads(self) -> Iterator[Load]:
        parts = self._parts()
        update = list(islice(parts, self._job.accumulate))
        if not update:
            raise ModuleError(f"{self._job.owner}: got no batches; an iterable must yield them anew for each epoch")
        count = 0
        while update:
            count += len(update)
            yield _loadOf(update, self._job.accumulate)
            update = list(islice(parts, self._job.accumulate))
        self._fewest = min(self._fewest, count)  # its `len` may count something else

    def _parts(self) -> Iterator[Part]:
        team, batches = self._job.team, map(self._arraysOf, self._batches)
        while True:
            arrays = next(batches, None)
            own = arrays[0].shape[self._first.columns[0].axis] if arrays and self._first else 0
            size = own
            if team.size > 1:
                arrays, own, size = self._shared(arrays, own)
            if not size:
                return
            if arrays and self._first:
                pairs = zip(self._first.columns, arrays, strict=True)
                self._last = [column.uploadAnother(array, self._job.module.device) for column, array in pairs]
            yield Part(self._last, own, size)

    def _shared(self, arrays: Arrays | None, own: int) -> tuple[Arrays | None, int, int]:
        """This rank's arrays, its number of samples, and that of all ranks."""
        team, checksum = self._job.team, 0
        for array in arrays or ():
            host = array.get() if isinstance(array, GPUArray) else np.ascontiguousarray(array)
            checksum = zlib.crc32(host.reshape(-1).view(np.uint8).data, checksum)
        marks = team.gather((own, checksum, self._first is not None), "the next batch")
        size = sum(count for count, _, _ in marks)
        if size and not all(hasBatch for _, _, hasBatch in marks):
            raise ModuleError(f"{self._job.owner}: some ranks got no batches; each needs at least one")
        if arrays and len(set(marks)) == 1 and (cut := self._cut(arrays, own)):
            return cut, len(team.runIn(own)), own
        return arrays, own, size

    def _cut(self, arrays: Arrays, size: int) -> Arrays | None:
        """This rank's run of each array, or None if one has no axis for the samples."""
        assert self._first is not None
        places = self._job.team.placesIn(size)
        start, stop = int(places[0]), int(places[-1]) + 1
        cut = []
        for column, array in zip(self._first.columns, arrays, strict=True):
            if isinstance(column, FlatLabels):
                ends = np.cumsum([0, *np.asarray(arrayOf(self._job.owner, "target", arrays[-1]))])
                cut.append(array[int(ends[start]) : int(ends[stop])])
            elif array.shape[column.axis] == size:
                cut.append(array[(slice(None),) * column.axis + (slice(start, stop),)])
            else:
                return None
        return cut

    def _arraysOf(self, batch: Any) -> Arrays:
        """One for each column."""
        job = self._job
        data, target, options = unpacked(job.owner, "a batch", batch)
        dataAxis, targetAxis = options.pop("dataAxis", None), options.pop("targetAxis", None)
        if self._first is None:
            first = datasetFor(job.owner, job.module, data, dataAxis, options)
            first.addTargets(target, targetAxis, job.cost, isOneBatch=True)
            job.fit(first, first.count)
            self._first = first
        if set(options) != set(names := self._first.optionNames):
            raise ModuleError(f"{job.owner}: got a batch with the options {list(options)}, but the first had {names}")
        if not isinstance(weights := options.get("sampleWeights"), GPUArray | None):
            hostWeights(job.owner, "sampleWeights", weights)
        given = {"data": data, "options": [options[name] for name in names], "target": target}
        arrays = [
            x for pair in zip(given.items(), self._first.parts, strict=True) for x in self._leaves(*pair[0], pair[1])
        ]
        if not arrays[0].shape[self._first.columns[0].axis]:
            raise ModuleError(f"{job.owner}: got a batch with no samples")
        return arrays

    def _leaves(self, name: str, value: Any, part: Any) -> Arrays:
        owner = self._job.owner
        if isinstance(part, list):
            if not (isinstance(value, (list, tuple)) and len(value) == len(part)):
                raise ModuleError(
                    f"{owner}: the {name} of a batch must be a list of {len(part)}, as in the first batch"
                )
            return [array for pair in zip(value, part, strict=True) for array in self._leaves(name, *pair)]
        array = value if isinstance(value, GPUArray) else arrayOf(owner, name, value)
        if array.ndim <= part.axis:
            raise ModuleError(f"{owner}: got {name} of shape {array.shape}, with no axis {part.axis} for the samples")
        return [array]


def unpacked(owner: str, what: str, value: Any) -> tuple[Any, Any, dict[str, Any]]:
    """The data, the target, and the options that are not None."""
    match value:
        case [data, target]:
            return data, target, {}
        case [data, target, dict(options)]:
            return data, target, {name: option for name, option in options.items() if option is not None}
    got = type(value).__name__ + (f" of {len(value)}" if isinstance(value, (list, tuple)) else "")
    raise ModuleTypeError(f"{owner}: got {got} for {what}, needs (data, target) or (data, target, {{'lengths': …}})")


def checkIterable(owner: str, name: str, batches: Any, epochs: int) -> None:
    if not (isinstance(batches, Iterable) or hasattr(batches, "__getitem__")):
        raise ModuleTypeError(f"{owner}: got {type(batches).__name__} for {name}, needs an iterable of (data, target)")
    if isinstance(batches, Iterator) and epochs > 1:
        raise ModuleTypeError(
            f"{owner}: got {type(batches).__name__} for {name}, which is used up after one of the {epochs} epochs; "
            "give a list, or an object whose __iter__ starts afresh"
        )
