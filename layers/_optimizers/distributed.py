"""An optimizer whose gradients are those of all ranks together."""

from collections.abc import Collection
from typing import Any, Self

from gpublas import GPUArray, hooks
from gpublas.distributed import Averager, Group
from gpublas.training import positionOf, seek
from layers._core.checks import ModuleError, ModuleTypeError, checkReal
from layers._core.module import Module
from layers._core.variable import Buffer, Structure, Variable
from layers._optimizers.optimizer import Optimizer
from layers._optimizers.slots import Plan, Slot
from layers._settings import Setting, checkKind
from layers._storage.variables import streamsOf

_NAME = "DistributedOptimizer"
_DRAWS_PER_RANK = 1 << 44  # leaves room for a million ranks in a 64-bit count


class DistributedOptimizer(Optimizer):
    """Wraps an optimizer for data-parallel training, so that every process of `group` keeps the same weights.

    `setupOn` copies the Variables of rank 0 to all ranks, and gives each rank its own part of rank 0's random streams.
    `update(share=None)` averages the gradients over the ranks, and then runs the wrapped optimizer, so clipping and
    loss scaling see the averages. `share` is this rank's part of the whole batch, by default 1/group.size.

    Other attributes, such as `learnRate`, are those of the wrapped optimizer.
    """

    optimizer: Optimizer
    group: Group
    _OWN = frozenset({"_description", "_known", "_surveyed", "_statistics", "_averagers"})

    def __init__(self, optimizer: Optimizer, group: Group) -> None:
        checkKind(_NAME, "optimizer", optimizer, Optimizer)
        checkKind(_NAME, "group", group, Group)
        if isinstance(optimizer, DistributedOptimizer):
            raise ModuleTypeError(f"{_NAME}: got another {_NAME}, needs a plain optimizer such as Adam")
        vars(self).update(optimizer=optimizer, group=group)
        self._known: set[Variable] = set()  # those that have been broadcast
        self._description: dict[str, str] = {}
        self._surveyed: object = None  # the epoch of `_statistics` and `_averagers`
        if optimizer.module is not None:
            self._align()

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        return getattr(self.optimizer, name) if isinstance(value, Setting) else value  # an inherited one is unset here

    def __getattr__(self, name: str) -> Any:
        if "optimizer" not in vars(self):
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._OWN:
            object.__setattr__(self, name, value)
        else:
            setattr(self.optimizer, name, value)

    def setupOn(self, module: Module) -> Self:
        """Starts afresh on a module's Variables, which must be alike on all ranks."""
        self.optimizer.setupOn(module)
        self._align()
        return self

    def update(self, share: float | None = None) -> None:
        """One step on all ranks. `share` is this rank's part of the whole batch, by default 1 / group.size.

        The ranks' shares should add up to 1. With 0, this rank's gradients are not read.
        """
        share = 1 / self.group.size if share is None else checkReal(f"{_NAME}.update", "share", share, 0, 1)
        self._planned()
        if self._surveyed is not Structure.epoch:
            with hooks.unwatched():
                if self._follow():  # the other ranks' gradients belong to weights that have just been replaced
                    share = float(self.group.rank == 0)
        if self.group.size > 1 or share != 1:
            with hooks.scope(_NAME):
                self._averager()(share)
        self.optimizer.update()

    def zeroGradParams(self) -> None:
        self.optimizer.zeroGradParams()

    def _planned(self) -> Plan:
        return self.optimizer._planned()

    def _newSlot(self, var: Variable) -> Slot:
        return self.optimizer._newSlot(var)

    def _stateArrays(self, stored: Collection[str] | None = None) -> dict[str, GPUArray]:
        return self.optimizer._stateArrays(stored)

    def _stateLoaded(self, stored: Collection[str] | None = None) -> None:
        self.optimizer._stateLoaded(stored)
        self._align()

    def _writesFiles(self) -> bool:
        return self.group.rank == 0

    def _awaitFiles(self) -> None:
        self.group.gatherValues(None, call="loadCheckpoint()")

    @property
    def _model(self) -> Module:
        assert self.module is not None
        return self.module

    def _align(self) -> None:
        """Makes all ranks as rank 0 is: Variables, the optimizer's state, and but for an offset the random streams."""
        states = self._stateArrays()
        self._compare()
        self._survey()
        self._known = set(self._model._distinctVars())
        if self.group.size == 1:
            return
        for array in (*(var.data for var in self._model._distinctVars()), *states.values()):
            self.group.broadcast(array)
        self.optimizer._stateLoaded()

        device, streams = self._model.device, streamsOf(self._model).values()
        positions = [(key, draws.get(device, 0)) for key, draws in map(positionOf, streams)]
        positions = self.group.gatherValues(positions, call=f"{_NAME}.setupOn()")[0]
        for stream, (key, count) in zip(streams, positions, strict=True) if self.group.rank else ():
            draws = positionOf(stream)[1] | {device: count}
            offset = self.group.rank * _DRAWS_PER_RANK
            seek(key, {name: n % _DRAWS_PER_RANK + offset for name, n in draws.items()}, stream)

    def _follow(self) -> bool:
        """Catches up with a change of structure, which may concern another model. Says whether Variables are new."""
        if not self._known.issuperset(self._model._distinctVars()):
            self._align()
            return True
        if self._describe() != self._description:
            self._compare()
        self._survey()
        return False

    def _survey(self) -> None:
        owned = [(layer, var) for layer in self._model._walk() for var in layer._vars.values()]
        members = self.optimizer._members or ()
        buffers = [(layer, var) for layer, var in owned if isinstance(var, Buffer) and var in members]
        self._statistics = [(layer, var) for layer, var in buffers if var.data.dtype in hooks.FLOATS]
        self._averagers: dict[tuple[Buffer, ...], Averager] = {}
        self._surveyed = Structure.epoch

    def _describe(self) -> dict[str, str]:
        """What must be alike on all ranks, in order."""
        inner, firstNames = self.optimizer, dict[Variable, str]()
        found = {}
        for name, var in self._model.vars.items():
            first = firstNames.setdefault(var, name)
            found[f"the tensor {name!r}"] = _summary(var) if first == name else f"shared with {first!r}"
        found["the order of the tensors"] = str(list(self._model.vars))
        found["the list of Generators"] = str(list(streamsOf(self._model))[1:])
        settings = {name for kind in type(inner).__mro__ for name, x in vars(kind).items() if isinstance(x, Setting)}
        values = ", ".join(f"{name}={getattr(inner, name)}" for name in sorted(settings))
        found["the optimizer"] = f"{inner._label}({values})"
        for name, state in self._stateArrays().items():
            found[f"the optimizer's {name!r}"] = f"{state.dtype} {state.shape}"
        return found

    def _compare(self) -> None:
        """Refuses, on every rank, models that differ."""
        first, *others = self.group.gatherValues(own := self._describe(), call=f"{_NAME}.setupOn()")
        for rank, theirs in enumerate(others, 1):
            for key in sorted(first | theirs, key=lambda key: not key.startswith("the tensor")):
                if first.get(key) != theirs.get(key):
                    self.module, self._versionToken = None, object()
                    raise ModuleError(
                        f"{_NAME}.setupOn: {key} is {first.get(key, 'missing')} on rank 0, but "
                        f"{theirs.get(key, 'missing')} on rank {rank}; all ranks must build the same model"
                    )
        self._description = own

    def _averager(self) -> Averager:
        """Running statistics travel with the gradients while they move. Averaging equal ones would only round them."""
        for layer, _ in self._statistics:
            hooks.assume(layer, "train")
        moving = tuple(dict.fromkeys(var for layer, var in self._statistics if layer.train and not var.isFrozen))
        if moving not in self._averagers:
            trained = self._planned().trained
            dense = [*(var.grad for var in trained if not var._usedRows), *(var.data for var in moving)]
            sparse = [(var.grad, var._usedRows) for var in trained if var._usedRows]
            with hooks.unwatched():
                self._averagers[moving] = Averager(self.group, dense, sparse, f"{_NAME}.update")
        return self._averagers[moving]


def _summary(var: Variable) -> str:
    traits = {"frozen": not var.isTrained, "sparse": var._usedRows is not None}
    traits |= {f"lrMult={var.lrMult}": var.lrMult != 1, f"wdMult={var.wdMult}": var.wdMult != 1}
    return ", ".join([f"{var.data.dtype} {var.data.shape}", *(word for word, holds in traits.items() if holds)])
