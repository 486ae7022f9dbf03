"""The base of the optimizers."""

import math
import warnings
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

from gpublas import GPUArray, gpuarray, hooks
from gpublas.training import Parameter, Progress, Updater, stateCount
from layers._core.checks import ModuleError, ModuleTypeError, checkReal
from layers._core.module import Module
from layers._core.variable import Structure, Variable
from layers._costs.cost import Cost
from layers._optimizers.scaling import LossScaling, releaseCosts
from layers._optimizers.slots import CarriedGradients, Plan, Slot, earlyVariables, isStored
from layers._settings import Setting

_Slot = Slot  # its name in pickles of the first release


def _checkClipNorm(owner: str, name: str, value: float | None) -> float | None:
    """Assigning 0 or infinity turns clipping off, as None does."""
    if value is None or hooks.toNumber(owner, name, value) in (0, math.inf):
        return None
    return checkReal(owner, name, value, 0)


class Optimizer:
    """The base class of all optimizers. Call `setupOn(module)` once, and `update()` after each backward pass.

    Every optimizer takes the keywords `weightDecay`, `clipNorm` and `rescaleGrad`, and applies its rule to the gradient
    g = c·rescaleGrad·grad − weightDecay·data. Here c is 1, unless the norm of all the rescaled gradients together is
    above `clipNorm`: then c brings it down to that. As g is a descent direction, the rules add it to the parameter p.
    Half-precision parameters are updated through float32 master copies.

    To write an optimizer, define `updateVar`, and `makeStates` if the rule keeps a state.
    """

    _rule: ClassVar[str | None] = None
    _versionToken: object = None  # recordings hold only while this stays
    _plan: Plan | None = None
    _members: dict[Variable, GPUArray] | None = None  # the Variables that it is set up on, with the data that they had
    _lateMembers: Collection[Variable] = ()  # those of them that belong to late children
    _followers: tuple[Any, ...] = ()  # the WeightAverages that are updated after each step
    weightDecay = Setting(checkReal, 0)
    rescaleGrad = Setting(checkReal)
    clipNorm = Setting(_checkClipNorm)

    def __init__(
        self, learnRate: float, *, weightDecay: float = 0, clipNorm: float | None = None, rescaleGrad: float = 1
    ) -> None:
        self._label = type(self).__name__
        self._progress: Progress | None = None
        self._scaling: LossScaling | None = None
        self.module: Module | None = None
        self.learnRate = learnRate
        self.weightDecay, self.rescaleGrad, self.clipNorm = weightDecay, rescaleGrad, clipNorm
        if clipNorm is not None and self.clipNorm is None:
            raise ModuleError(f"{self._label}: got clipNorm={clipNorm}, needs a finite number above 0, or None")

    @property
    def learnRate(self) -> float:
        """The learning rate. It may be set between steps, even between replays of a recorded step."""
        return self._learnRate

    @learnRate.setter
    @hooks.uninterrupted
    def learnRate(self, value: float) -> None:
        self._learnRate = checkReal(self._label, "learnRate", value, 0)
        hooks.keep(self, "_learnRate")
        hooks.assume(self, "_versionToken")
        if self._progress:
            self._progress.learnRate.fill(self._learnRate)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """The gradients go along, also where a subclass has a `__getstate__` of its own."""
        vars(self)["_carried"] = CarriedGradients(self.module)
        return super().__reduce_ex__(protocol)

    def updateVar(
        self,
        var: Variable,
        data: GPUArray,
        grad: GPUArray,
        states: Sequence[GPUArray],
        learnRate: GPUArray,
        step: GPUArray,
    ) -> None:
        """Updates one Variable. Define it in a subclass, to change `data` and `states` in place and return nothing.

        `data` is the Variable's values, or their float32 master copy. `grad` is the gradient g, after clipping and
        weight decay. `states` are the arrays from `makeStates`. `learnRate` includes the Variable's `lrMult`, and
        `step` counts from 1; both are 0-d arrays. `grad`, `learnRate` and `step` have the dtype of `data`, and may be
        overwritten.
        """
        raise NotImplementedError(f"{self._label} does not define updateVar")

    def makeStates(self, var: Variable, data: GPUArray) -> Sequence[GPUArray]:
        """Returns the initial states of one Variable, which `updateVar` then gets at every step.

        The states are a list of arrays of any shape and dtype, and by default there are none. `data` is the array that
        `updateVar` will get.
        """
        return ()

    def hasRuleFor(self, var: Variable) -> bool:
        """Says whether `updateVar` is to update this Variable.

        A subclass of a built-in optimizer may return False, to leave the Variable to the built-in rule.
        """
        return self._rule is None or type(self).updateVar is not Optimizer.updateVar

    def decouplesDecay(self, var: Variable) -> bool:
        """Says whether this Variable's weight decay is applied to its data, as in AdamW, and not to its gradient.

        If so, `updateVar` gets a gradient without decay, and data from which learnRate·weightDecay·data has been
        subtracted.
        """
        return self._rule == "adamW"

    def _constants(self) -> tuple[float, float, float]:
        """The built-in rule's beta1, beta2 and epsilon."""
        return 0.0, 0.0, 0.0

    def setupOn(self, module: Module) -> Self:
        """Prepares to train the Variables of `module`, with all state reset, and returns the optimizer.

        Call it again after the module's `to`, `calcMode` or `setVar`.
        """
        if not isinstance(module, Module):
            raise ModuleTypeError(f"{self._label}.setupOn: got {type(module).__name__}, needs a Module")
        variables = module._distinctVars()
        devices = sorted({var.data.device for var in earlyVariables(module) or variables[:1]}) or [module.device]
        if len(devices) > 1:
            raise ModuleError(f"{self._label}.setupOn: the Variables are on {' and '.join(devices)}; call to(device)")
        progress = Progress(devices[0])
        progress.learnRate.fill(self.learnRate)

        before = dict(vars(self))
        try:
            self.module, self._progress, self._plan = module, progress, None
            self._members = {var: var.data for var in variables if var.data.device == devices[0]}
            self._slots: dict[Variable, Slot] = {}  # of the members that have been trained
            self._planned()
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise
        self._startScaling()
        return self

    def scaleLoss(self, cost: Cost, *others: Cost, initial: float = 2**16, growAfter: int = 2000) -> Self:
        """Turns on dynamic loss scaling, which keeps small float16 gradients from becoming 0. Returns the optimizer.

        Name every cost that gives the module a gradient. Their gradients are then multiplied by `lossScale`, which
        starts at `initial`, and `update` divides by it again. A step whose gradients are not finite is skipped, and
        halves the scale. `growAfter` good steps in a row double it.
        """
        self._scaling = LossScaling(self._label, (cost, *others), initial, growAfter)
        self._startScaling()
        return self

    def _startScaling(self) -> None:
        self._versionToken = object()
        if self._progress and self.module is not None:
            releaseCosts(self.module)
            if self._scaling:
                self._scaling.start(self._progress, self.module)

    @property
    def lossScale(self) -> float:
        """What the costs' gradients are multiplied by: 1 without `scaleLoss`. Reading it waits for the device."""
        return float(self._planned().progress.lossScale) if self._scaling else 1.0

    def update(self) -> None:
        """Updates the Variables by one step, from the gradients that the last `backward` left."""
        plan, growAfter = self._planned(), 0
        if self._scaling:
            self._scaling.checkCosts()
            growAfter = self._scaling.growAfter
        if plan.updater is None:
            self._warnOfLate(plan.waiting, "which no backward pass has reached", "call freeze() on the layer")
            with hooks.unwatched():
                plan.updater = Updater(plan.progress, [self._parameterOf(var) for var in plan.trained])
        settings = *self._constants(), self.weightDecay, self.rescaleGrad, self.clipNorm or 0, growAfter
        if hooks.watchers:
            with hooks.scope(self._label):
                plan.updater.step(*settings)
            hooks.preserve(vars(self))  # what a subclass's `updateVar` has bound
        else:
            plan.updater.step(*settings)
        for follower in self._followers:
            follower.update()

    def zeroGradParams(self) -> None:
        """Sets the Variables' gradients to 0. As `backward` replaces them, this is needed only if they accumulate."""
        plan = self._planned()
        if plan.clearer is None and len(plan.cleared) == len(plan.trained):
            plan.clearer = plan.updater
        if plan.clearer is None:
            with hooks.unwatched():
                parameters = [Parameter(x.data, x.grad, usedRows=x._usedRows) for x in plan.cleared]
                plan.clearer = Updater(plan.progress, parameters)
        plan.clearer.clearGrads()

    def _parameterOf(self, var: Variable) -> Parameter:
        data, states, master, custom = self._slots[var]
        rule = partial(self.updateVar, var) if custom else self._rule
        grad, decouples = var._gradForUpdate(), custom and self.decouplesDecay(var)
        return Parameter(data, grad, rule, states, master, var.lrMult, var.wdMult, var._usedRows, decouples)

    def _newSlot(self, var: Variable) -> Slot:
        data, dtype = var.data, hooks.wide(var.data.dtype)
        master = None if dtype == data.dtype else data.astype(dtype)
        if var._learns and self.hasRuleFor(var):
            return Slot(data, self._customStates(var, data if master is None else master), master, custom=True)
        if self._rule is None:
            raise ModuleError(f"{self._label}: has no rule for {var!r}; subclass a built-in optimizer, or freeze it")
        states = [gpuarray.zeros(data.shape, dtype, device=data.device) for _ in range(stateCount(self._rule))]
        return Slot(data, states, master)

    def _customStates(self, var: Variable, data: GPUArray) -> list[GPUArray]:
        """Copies, so that no state is a view, the weights themselves, or another state."""
        states = self.makeStates(var, data)
        if not (isinstance(states, (list, tuple)) and all(isinstance(state, GPUArray) for state in states)):
            raise ModuleTypeError(f"{self._label}.makeStates: gave {hooks.brief(states)}, needs a list of GPUArrays")
        return [state.to(data.device).copy() for state in states]

    def _stateArrays(self, stored: Collection[str] | None = None) -> dict[str, GPUArray]:
        """The live arrays that resuming needs. A load overwrites them in place, then calls `_stateLoaded`.

        A load gives the names that its file has `stored`, and gets the states of the Variables that those belong to.
        """
        progress = self._planned().progress
        arrays = {"learnRate": progress.learnRate, "step": progress.step}
        if self._scaling:
            arrays |= {"lossScale": progress.lossScale, "goodSteps": progress.goodSteps}
        for var, name in self._namedMembers():
            if var in self._slots if stored is None else isStored(name, stored):
                if var not in self._slots:
                    self._slots[var] = self._newSlot(var)
                arrays |= self._slots[var].named(name)
        return arrays

    def _stateLoaded(self, stored: Collection[str] | None = None) -> None:
        """A Variable that had not been trained when the file was written starts afresh."""
        self._learnRate = float(self._planned().progress.learnRate)
        for var, name in self._namedMembers() if stored is not None else ():
            if var in self._slots and self._slots[var].named(name) and not isStored(name, stored or ()):
                del self._slots[var]
                self._plan, self._versionToken = None, object()

    def _namedMembers(self) -> Iterable[tuple[Variable, str]]:
        assert self.module is not None and self._members is not None
        names: dict[Variable, str] = {}
        for name, var in self.module.vars.items():
            if self._members.get(var) is var.data:
                names.setdefault(var, name)
        return names.items()

    def _serve(self, call: str, module: Module) -> None:
        """Sets it up on `module`, unless it has been already: on it, on a part of it, or on one that holds it."""
        if self.module is None:
            self.setupOn(module)
        elif set(self.module._walk()).isdisjoint(module._walk()):
            raise ModuleError(
                f"{call}: {self._label} is set up on another module, {self.module._label}; call setupOn()"
            )

    def _writesFiles(self) -> bool:
        """Whether this process writes the checkpoints."""
        return True

    def _awaitFiles(self) -> None:
        """Waits until the process that writes them has finished."""

    def _planned(self) -> Plan:
        if self.module is None or self._progress is None:
            raise ModuleError(f"{self._label}: has no Variables yet; call setupOn(module) first")
        plan = self._plan
        if plan is None or plan.epoch is not Structure.epoch:
            with hooks.unwatched():
                members = self._currentMembers(self.module)
                fresh = Plan(self._progress, members, self._lateMembers)
                self._slots |= {var: self._newSlot(var) for var in fresh.trained if var not in self._slots}
            plan = self._plan = plan if plan and plan.basis == fresh.basis else fresh
            plan.epoch = Structure.epoch
        if hooks.watchers:
            hooks.assume(self, "_versionToken")
            self.module._assumedVars()
            for var in plan.waiting:
                hooks.assume(var, "_grad")
        return plan

    def _currentMembers(self, module: Module) -> list[Variable]:
        """Takes in the Variables that layers have made at their first call, and refuses any other change.

        A released program may change late children, which it did not train, so that only leaves them out.
        """
        variables, early = module._distinctVars(), set(earlyVariables(module))
        known = {var: slot.data for var, slot in self._slots.items()} if self._members is None else self._members
        members = {var: var.data for var in variables if var._inferred} | known
        strangers = [var for var in variables if members.get(var) is not var.data]
        gone = set(members).difference(variables)
        if not (early.isdisjoint(strangers) and gone.issubset(self._lateMembers)):
            raise ModuleError(
                f"{self._label}: the Variables of {module._label} were changed by to(), calcMode(), setVar() or "
                "append() after setupOn(); call setupOn() again"
            )
        reason = "added or changed after setupOn() or on another device"
        self._warnOfLate(strangers, reason, "call to(device) and setupOn() again")

        left = gone.union(strangers)
        self._members = {var: data for var, data in members.items() if var not in gone}
        self._lateMembers = set(self._members) - early
        self._slots = {var: slot for var, slot in self._slots.items() if var not in left}
        return [var for var in variables if var not in left]

    def _warnOfLate(self, variables: Collection[Variable], reason: str, cure: str) -> None:
        assert self.module is not None
        named = self.module.vars.items() if variables else ()
        if names := ", ".join(repr(name) for name, var in named if var in variables and var.isTrained):
            message = f"{self._label} does not train {names}, {reason}; {cure}, or keep it in a _private attribute"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
