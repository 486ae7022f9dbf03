"""One update of the weights, from one batch or from several, on one rank or on several."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpublas import GPUArray, gpuarray, maximum
from layers._core.variable import GradReq
from layers._costs.cost import scaledBy
from layers._optimizers.optimizer import Optimizer
from layers._tape.losses import addedLosses
from layers._training.dataset import Batch
from layers._training.errors import Errors, termsOf
from layers._training.replayed import Replayed
from layers._training.sources import Job, Part, Source


class Step:
    """Makes the update that one batch with all the parts' samples would give."""

    def __init__(self, job: Job, optimizer: Optimizer, source: Source, errors: Errors, recorded: bool) -> None:
        self._source, self._accumulates = source, job.accumulate > 1
        self._isPlain = job.accumulate == job.team.size == 1
        self._passes = passes = _Passes(job, optimizer, source, errors)
        self._alone = Replayed(job, passes.alone, recorded)
        self._fromOne = Replayed(job, passes.fromOne, recorded)
        self._clear = Replayed(job, job.module.zeroGradParams, recorded)
        self._add = Replayed(job, passes.add, recorded)
        self._update = Replayed(job, job.team.update, recorded)

    def run(self, parts: list[Part], keeps: bool) -> None:
        """Makes one update. If `keeps` is set, the layers' results can be read afterwards."""
        if self._isPlain:
            self._alone.run(parts[0].arrays, keeps)  # arrays alone are the quickest arguments to replay
        elif self._accumulates:
            self._fromSeveral(parts, keeps)
        else:
            self._fromOne.run(parts[0], keeps)

    def makeRoom(self) -> None:
        """Gives the recordings' memory back for other work, until the next step."""
        for piece in (self._alone, self._fromOne, self._add, self._update):
            piece.makeRoom()

    def _fromSeveral(self, parts: list[Part], keeps: bool) -> None:
        """The gradients are cleared first, so that one recording, and its memory, serves every part."""
        own, size = sum(part.own for part in parts), sum(part.size for part in parts)
        total = self._passes.totalTerms((self._source.arrive(part.arrays), part.own) for part in parts)
        self._clear.run((), keeps=False)
        for part in parts:
            if part.own:
                self._add.run((part.arrays, part.own / own, size, total), keeps)
        self._update.run((own / size,), keeps)


class _Passes:
    """The work on the device. `own` is the number of this rank's samples, and `size` that of the whole update.

    A part's backward pass counts by its share of the samples, which is right for what layers add to the loss. The
    cost's gradient should count by the part's share of the cost's terms, so it is corrected where the two may differ.
    """

    def __init__(self, job: Job, optimizer: Optimizer, source: Source, errors: Errors) -> None:
        self._job, self._optimizer, self._source, self._errors = job, optimizer, source, errors

    def alone(self, *arrays: GPUArray) -> None:
        self.fromOne(list(arrays), 1, 1)

    def fromOne(self, arrays: list[GPUArray], own: int, size: int) -> None:
        module, team, batch = self._job.module, self._job.team, self._source.arrive(arrays)
        grad = self._gradient(batch, counts=own > 0)
        if team.size > 1 and (total := self.totalTerms([(batch, own)])) is not None:
            grad = scaledBy(grad, self._correction(batch, size, total))
        if any(var.gradReq == GradReq.add for var in module._distinctVars()):
            self._optimizer.zeroGradParams()
        module.backward(grad, updGrad=False)
        team.update(own / size)

    def add(self, arrays: list[GPUArray], share: float, size: int, total: GPUArray | None) -> None:
        batch = self._source.arrive(arrays)
        grad = self._gradient(batch, counts=True)
        if total is not None:
            grad = scaledBy(grad, self._correction(batch, size, total))
        self._job.module.backward(grad, updGrad=False, scale=share, momentum=1)

    def _gradient(self, batch: Batch, counts: bool) -> Any:
        module, cost = self._job.module, self._job.cost
        with addedLosses() as terms:
            prediction = batch.prediction(module, cost)
        grad = batch.gradient(module, cost, prediction)
        if counts:
            self._errors.add(batch, terms)
        return grad

    def totalTerms(self, batches: Iterable[tuple[Batch, int]]) -> GPUArray | None:
        """The cost's terms in all parts on all ranks, or None if they are in proportion to the samples."""
        total = None
        for batch, own in batches:
            if (terms := self._termsIn(batch)) is None:
                return None
            total = terms * min(own, 1) + (0 if total is None else total)
        assert total is not None
        return maximum(self._job.team.total(total), np.finfo(np.float64).tiny)

    def _termsIn(self, batch: Batch) -> GPUArray | None:
        cost = self._job.cost
        if (counted := cost._countTerms(batch.target, batch.sampleWeights)) is not None:
            return counted
        if self._source.shapesVary:
            return gpuarray.full((), termsOf(cost, batch), np.float64, device=self._job.module.device)
        return None

    def _correction(self, batch: Batch, size: int, total: GPUArray) -> GPUArray:
        """The batch's share of the terms, over its share of the samples."""
        terms = self._termsIn(batch)
        assert terms is not None
        return terms * (size / batch.size) / total
