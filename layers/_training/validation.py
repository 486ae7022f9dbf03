"""Trainer's measurements on held-out data, and early stopping."""

import copy
import math
import warnings
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any

from gpublas import GPUArray, hooks
from layers._core.module import Module
from layers._core.variable import Variable
from layers._costs.cost import Cost
from layers._tape.losses import addedLosses
from layers._training.dataset import inMode
from layers._training.errors import Errors, termsOf
from layers._training.hostdata import isArray
from layers._training.sources import ArraySource, IterableSource, Job, Source, checkIterable, unpacked


class Validation(ExitStack):
    """`given` is (data, target), perhaps with options, or an iterable of batches. `axes` are those of the training."""

    def __init__(self, job: Job, given: Any, axes: dict[str, Any], epochs: int) -> None:
        super().__init__()
        self._job = job = job._replace(owner="Trainer, validation", cost=_apart(job.cost), accumulate=1)
        self._errors = Errors(job.cost, job.team, job.module.device)
        self._source: Source
        if _isArrays(given):
            data, target, options = unpacked("Trainer", "validation", given)
            self._source = arrays = self.enter_context(ArraySource(job, data, target, axes | options, shuffles=False))
            arrays.tryOut()  # rather than after an epoch of training
        else:
            checkIterable("Trainer", "validation", given, epochs)
            self._source = IterableSource(job, given)

    def run(self) -> dict[str, float]:
        """The error, as training reports it, and `cost.validate` where the cost has that. All ranks get the same."""
        module, cost, team = self._job.module, self._job.cost, self._job.team
        samples, measures, weights = 0, 0.0, 0.0
        with inMode(module, False):
            for [part] in chain.from_iterable(load.updates for load in self._source.loads()):
                if not samples:
                    self._errors.reset()
                samples += part.size
                if not part.own:
                    continue
                batch = self._source.arrive(part.arrays)
                with addedLosses() as terms:
                    prediction = self._job.run(batch.prediction, module, cost)
                batch.gradient(module, cost, prediction)
                self._errors.add(batch, terms)
                with suppress(NotImplementedError):
                    measure = batch.measure(cost, prediction)
                    weight = cost._weightOf(batch.target, batch.sampleWeights, termsOf(cost, batch))
                    measures, weights = measures + weight * measure, weights + weight

        error = self._errors.mean(samples)
        measures, weights = map(sum, zip(*team.gather((measures, weights), "the end of a validation"), strict=True))
        return {"validationError": error, "validationMeasure": measures / weights if weights else math.nan}


def _isArrays(given: Any) -> bool:
    """Whether the held-out data are (data, target), and not an iterable of batches."""
    return isinstance(given, tuple) or (isinstance(given, list) and any(map(isArray, given)))


def warnIfWithoutLengths(given: Any) -> None:
    """For a training that has lengths, since the validation would then take its padding for data."""
    if _isArrays(given) and "lengths" not in unpacked("Trainer", "validation", given)[2]:
        message = "Trainer: the training data have lengths and the validation data have none, so their padding counts"
        warnings.warn(f"{message}; pass validation=(data, target, {{'lengths': …}})", RuntimeWarning, stacklevel=3)


def _apart(cost: Cost) -> Cost:
    """The cost with sums of its own, so that the original goes on showing the training's errors."""
    twin = copy.copy(cost)
    vars(twin).update({name: value.copy() for name, value in vars(twin).items() if isinstance(value, GPUArray)})
    return twin


class BestWeights:
    """The values, on the host, that a module's Variables had at its lowest validation error."""

    def __init__(self) -> None:
        self._error = math.inf
        self._values: dict[Variable, hooks.HostArray] = {}
        self.epochsSince = 0

    def consider(self, module: Module, error: float) -> None:
        self.epochsSince += 1
        if error < self._error:
            self._values = {var: var.data.get() for var in module._distinctVars()}
            self._error, self.epochsSince = error, 0

    @hooks.uninterrupted
    def restore(self) -> None:
        for var, values in self._values.items():
            var.data = values
