"""What a Trainer makes from its settings to run epochs with. A change of the settings needs a new one."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from layers._core.checks import ModuleError
from layers._core.module import Module
from layers._costs.cost import Cost
from layers._optimizers.optimizer import Optimizer
from layers._tape.sparing import withoutValues
from layers._training.dataset import inMode
from layers._training.errors import Errors
from layers._training.sources import Job, Source
from layers._training.step import Step
from layers._training.team import Team
from layers._training.unread import dropGrads
from layers._training.validation import Validation

_BATCHES_BETWEEN_WAITS = 32  # at least; the loss is read at the first good moment after them


class Settings(NamedTuple):
    module: Module
    cost: Cost
    optimizer: Optimizer
    batchsize: int
    accumulate: int
    validation: Any
    recorded: bool
    keepResults: bool


class DivergedError(ModuleError, FloatingPointError):
    """The loss is no longer a finite number."""


class Session(ExitStack):
    """A context that holds the batches' buffers and the recordings."""

    def __init__(
        self, settings: Settings, sourceFor: Callable[[Job], Source], epochs: int, axes: dict[str, Any]
    ) -> None:
        super().__init__()
        module, cost, optimizer, batchsize, accumulate, validation, recorded, keepResults = settings
        optimizer._serve("Trainer", module)
        _checkScaling(cost, optimizer)
        self.team = Team(optimizer)
        job = Job("Trainer", module, cost, self.team, batchsize, accumulate, keepResults)
        self._job, self._optimizer, self._recorded = job, optimizer, recorded
        self.source = self.enter_context(sourceFor(job))
        call = f"trainFromHost({self.source.count} samples, " if self.source.count else "train("
        self.team.gather(None, f"{call}epochs={epochs}, batchsize={batchsize}, accumulate={accumulate})")
        self._validation = None if validation is None else self.enter_context(Validation(job, validation, axes, epochs))
        self._errors = Errors(cost, self.team, module.device)
        self._step = Step(job, optimizer, self.source, self._errors, recorded)

    def runEpoch(self, epoch: int, schedule: Callable[[int], float] | None, bar: Any) -> float:
        """Returns the mean error."""
        optimizer, step = self._optimizer, self._step.run
        updates = done = checked = samples = 0
        if self._recorded:
            dropGrads(self._job.module)  # they make way for the next batch, and a recording's copy of it
        with inMode(self._job.module, True):
            for load in self.source.loads():
                if not done:  # only now has the source made its trials, and the layers their Variables
                    self.team.align()
                    self._errors.reset()
                    updates = int(optimizer._stateArrays()["step"]) if schedule else 0
                if done - checked >= _BATCHES_BETWEEN_WAITS:
                    self._checkedError(epoch, checked, done, samples, bar)
                    checked = done
                done, samples = done + load.batches, samples + load.samples
                kept = load.updates[-1] if self._job.keepResults and self.source.mayEndAfter(done, samples) else None
                for parts in load.updates:
                    if schedule:
                        optimizer.learnRate = schedule(updates)
                        updates += 1
                    step(parts, parts is kept)
                bar.update(load.samples)
        self._dropResults()
        return self._checkedError(epoch, checked, done, samples, bar)

    def validate(self) -> dict[str, float]:
        """The figures of the held-out data, if there are any."""
        if self._validation is None:
            return {}
        if not self._job.keepResults:
            self._step.makeRoom()
        measured = self._validation.run()
        self._dropResults()
        return measured

    def _dropResults(self) -> None:
        if not self._job.keepResults:
            for layer in self._job.module._walk():
                layer._forgetCall()
            self._job.cost.grad = withoutValues(self._job.cost.grad)

    def _checkedError(self, epoch: int, checked: int, done: int, samples: int, bar: Any) -> float:
        """The epoch's mean error so far. Once it has met a NaN, the accumulator keeps it."""
        error = self._errors.mean(samples)
        if not math.isfinite(error):
            raise DivergedError(
                f"Trainer: the loss turned NaN or infinite ({error}) in epoch {epoch}, in one of its batches "
                f"{checked + 1} to {done}, and the weights may be spoilt. Look for NaN in the data, scale it, "
                "lower learnRate or set clipNorm"
            )
        bar.set_postfix(error=error, refresh=False)
        return error


def _checkScaling(cost: Cost, optimizer: Optimizer) -> None:
    scaling = optimizer._scaling
    if scaling and not scaling.scales(cost):
        raise ModuleError("Trainer: the optimizer scales the loss of another cost; call optimizer.scaleLoss(cost)")
    if not scaling and cost._lossScale is not None:
        raise ModuleError("Trainer: the cost follows another optimizer's loss scale; give this one a new cost")
