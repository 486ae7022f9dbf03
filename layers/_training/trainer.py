"""The training loop."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np

from layers._core.checks import ModuleError, ModuleTypeError
from layers._core.module import Module
from layers._costs.cost import Cost
from layers._optimizers.optimizer import Optimizer
from layers._settings import Setting, checkCount, checkKind
from layers._training.hostdata import isArray
from layers._training.session import Session, Settings
from layers._training.sources import ArraySource, IterableSource, Job, Source, checkIterable
from layers._training.validation import BestWeights, warnIfWithoutLengths


def _checkFunction(owner: str, name: str, function: Callable[..., Any] | None) -> Callable[..., Any] | None:
    if function is not None and not callable(function):
        raise ModuleTypeError(f"{owner}: got {type(function).__name__} for {name}, needs a function")
    return function


class _LaterSetting(Setting[Any]):
    """A setting that the first release lacked, so that a subclass may have an attribute of its own by that name.

    In a subclass it counts only if the constructor was given one of these settings.
    """

    def __init__(self, check: Callable[..., Any], default: Any) -> None:
        super().__init__(lambda owner, name, value: value if value is default else check(owner, name, value))
        self.default = default

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else vars(owner).get(self._name, self.default)

    def __set__(self, owner: Any, value: Any) -> None:
        if owner._hasLaterSettings():
            vars(owner)[self._name] = self._check(owner._label, self._name, value)
        else:
            vars(owner)[self._name] = value


class Trainer:
    """Trains a module, in epochs. An optimizer that has not been set up is set up on the module.

    `schedule(step)` gives the learning rate, from the number of updates that the optimizer has made.
    `callback(epoch, error)` runs after each epoch, counted from 1, and ends the training by returning True.
    `validation`, which is (data, target) or an iterable of batches, is measured after each epoch, into `history`.
    With `patience`, training ends after that many epochs without a lower validation error, and the best weights are
    restored. Each update is made from `accumulate` batches, as if they were one.
    The step is recorded unless it reads or uploads; `record=False` is for layers whose Python must run each time.
    The layers' `data` and `grad` are those of each epoch's last step. `keepResults=False` gives them up, and a step
    then holds only what its backward pass needs.
    With a DistributedOptimizer, every rank is given all the data, and works on its share of each batch.
    """

    _label = "Trainer"
    module = Setting[Module](checkKind, Module)
    cost = Setting[Cost](checkKind, Cost)
    optimizer = Setting[Optimizer](checkKind, Optimizer)
    batchsize = Setting(checkCount)
    schedule = Setting(_checkFunction)
    callback = Setting(_checkFunction)
    validation = _LaterSetting(lambda owner, name, value: value, None)
    patience = _LaterSetting(checkCount, None)
    accumulate = _LaterSetting(checkCount, 1)
    keepResults = _LaterSetting(lambda owner, name, value: bool(value), True)
    _gotLaterSettings = False

    def __init__(
        self,
        module: Module,
        cost: Cost,
        optimizer: Optimizer,
        batchsize: int = 128,
        *,
        shuffle: bool = True,
        schedule: Callable[[int], float] | None = None,
        callback: Callable[[int, float], object] | None = None,
        record: bool = True,
        progress: bool = True,
        validation: Any = None,
        patience: int | None = None,
        accumulate: int = 1,
        keepResults: bool = True,
    ) -> None:
        self.module, self.cost, self.optimizer = module, cost, optimizer
        self.batchsize = batchsize
        self.schedule, self.callback = schedule, callback
        self.shuffle, self.record, self.progress = bool(shuffle), bool(record), bool(progress)
        if validation is not None or patience is not None or checkCount("Trainer", "accumulate", accumulate) > 1:
            self._gotLaterSettings = True
            self.validation, self.patience, self.accumulate = validation, patience, accumulate
        if not keepResults:
            self._gotLaterSettings, self.keepResults = True, False

    @cached_property
    def history(self) -> dict[str, list[float]]:
        """Lists with an entry for each epoch that this Trainer has run: "epoch", "error" and "learnRate", and with
        validation also "validationError" and "validationMeasure", which is that of Validator."""
        return self._figuresByEpoch

    @cached_property
    def _figuresByEpoch(self) -> dict[str, list[float]]:
        """The dict behind `history`. It has its own name, since a subclass may use `history` for something else."""
        return {"epoch": [], "error": [], "learnRate": []}

    def train(self, batches: Iterable[Any], epochs: int = 1) -> list[float]:
        """Returns each epoch's mean error. `batches` yields (data, target) anew for each epoch, as a list does.

        The batches are taken as they come, so `batchsize` and `shuffle` do not apply. A third entry may hold the
        keywords of `trainFromHost` for that batch, as in {"lengths": lengths}.
        """
        if isArray(batches) or isArray(epochs):
            raise ModuleTypeError("Trainer.train: needs an iterable of (data, target); trainFromHost takes arrays")
        epochs = checkCount("Trainer", "epochs", epochs, 0)
        checkIterable("Trainer.train", "batches", batches, epochs)
        return _train(self, lambda job: IterableSource(job, batches), epochs, {})

    def trainFromHost(
        self,
        data: Any,
        target: Any,
        epochs: int = 1,
        *,
        lengths: Any = None,
        dataAxis: Any = None,
        targetAxis: Any = None,
        sampleWeights: Any = None,
    ) -> list[float]:
        """Returns each epoch's mean error. `data` and `target` are each an array, or a list of arrays.

        They are laid out as the module and the cost would take them whole. `dataAxis` and `targetAxis` say along which
        axis the samples lie, where that is not found: an integer, or a list with one for each array. `lengths`, one
        for each sample, go to the layers that take them, and to CTC. `sampleWeights` go to the cost.
        """
        epochs, axes = checkCount("Trainer", "epochs", epochs, 0), {"dataAxis": dataAxis, "targetAxis": targetAxis}
        options = axes | {"lengths": lengths, "sampleWeights": sampleWeights}
        if lengths is not None:
            warnIfWithoutLengths(_later(self, "validation"))
        return _train(self, lambda job: ArraySource(job, data, target, options, self.shuffle), epochs, axes)

    def _hasLaterSettings(self) -> bool:
        return type(self) is Trainer or self._gotLaterSettings


def _later(trainer: Trainer, name: str) -> Any:
    return getattr(trainer, name) if trainer._hasLaterSettings() else vars(Trainer)[name].default


def _train(trainer: Trainer, sourceFor: Callable[[Job], Source], epochs: int, axes: dict[str, Any]) -> list[float]:
    errors: list[float] = []
    best = BestWeights()
    with ExitStack() as stack:
        opened = stack.enter_context(ExitStack())
        session = opened.enter_context(Session(_settingsOf(trainer), sourceFor, epochs, axes))
        changed = False
        bar = stack.enter_context(_bar(epochs * session.source.count, trainer.progress and session.team.rank == 0))
        for epoch in range(1, epochs + 1):
            if changed:
                opened.close()
                del session  # and with it the recordings' memory
                session = opened.enter_context(Session(_settingsOf(trainer), sourceFor, epochs, axes))
            bar.set_description(f"epoch {epoch}/{epochs}", refresh=False)
            errors.append(session.runEpoch(epoch, trainer.schedule, bar))
            measured = session.validate()
            _note(trainer._figuresByEpoch, {"error": errors[-1], "learnRate": trainer.optimizer.learnRate} | measured)
            if measured:
                bar.set_postfix(error=errors[-1], validation=measured["validationError"], refresh=False)
            if _later(trainer, "patience"):
                best.consider(trainer.module, measured["validationError"])

            stops, changed = _callBack(trainer, epoch, errors[-1], bar)
            stops |= best.epochsSince >= (_later(trainer, "patience") or math.inf)
            stops, changed = map(any, zip(*session.team.gather((stops, changed), "the end of an epoch"), strict=True))
            if stops:
                break
    if _later(trainer, "patience"):
        best.restore()
    return errors


def _settingsOf(trainer: Trainer) -> Settings:
    validation, accumulate = _later(trainer, "validation"), _later(trainer, "accumulate")
    if _later(trainer, "patience") and validation is None:
        raise ModuleError("Trainer: patience needs validation=(data, target) to tell which weights are the best")
    parts = trainer.module, trainer.cost, trainer.optimizer
    return Settings(*parts, trainer.batchsize, accumulate, validation, trainer.record, _later(trainer, "keepResults"))


def _callBack(trainer: Trainer, epoch: int, error: float, bar: Any) -> tuple[bool, bool]:
    """Whether the callback ends the training, and whether it has assigned to any attribute that a step may use."""
    if trainer.callback is None:
        return False, False
    before = _attributesOf(trainer)
    with bar.external_write_mode():
        verdict = trainer.callback(epoch, error)
    after = _attributesOf(trainer)
    changed = before.keys() != after.keys() or any(after[key] is not value for key, value in before.items())
    return isinstance(verdict, (bool, np.bool_)) and bool(verdict), changed


def _attributesOf(trainer: Trainer) -> dict[tuple[int, str], Any]:
    """The public attributes of the Trainer, the cost, the optimizer and the layers, and the layers' devices."""
    optimizer = trainer.optimizer
    owners = trainer, trainer.cost, optimizer, getattr(optimizer, "optimizer", optimizer), *trainer.module._walk()
    return {
        (id(owner), name): value
        for owner in owners
        for name, value in vars(owner).items()
        if (name[0] != "_" or name == "_device") and name != "history"
    }


def _note(history: dict[str, list[float]], figures: dict[str, float]) -> None:
    """Appends an epoch's figures. The lists stay equally long, with NaN for what an epoch did not measure."""
    done = len(history["epoch"])
    figures = {"epoch": done + 1} | figures
    for name in dict.fromkeys([*history, *figures]):
        history.setdefault(name, [math.nan] * done).append(figures.get(name, math.nan))


def _bar(samples: int, shown: bool) -> Any:
    from tqdm import tqdm  # it would slow every import of layers

    return tqdm(total=samples or None, unit=" samples", unit_scale=True, disable=None if shown else True)
