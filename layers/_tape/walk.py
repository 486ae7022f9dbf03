"""The one walk back along a tape, which containers, loops and Composites all use."""

from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from gpublas import Blas, GPUArray, gpuarray, hooks
from gpublas.autodiff import Gradient, GradientError, total
from gpublas.hooks import signature
from gpublas.training import scaled
from layers._core.checks import Data, ModuleError
from layers._core.module import Module
from layers._core.survey import Survey
from layers._core.variable import GradReq, Variable
from layers._tape.call import nameChild
from layers._tape.lossscale import lossScale
from layers._tape.tape import LayerCall, Slot, Slots, Tape, checkFits, described, fits, leavesOf

# A layer whose backward pass is about to begin, and the Variables that the walk round it has already decayed.
_decayedOutside: ContextVar[tuple[Module | None, frozenset[Variable]]] = ContextVar(
    "decayedOutside", default=(None, frozenset())
)


class _Visit(NamedTuple):
    sources: Slots
    results: Slots
    survey: Survey | None  # of the layer; None for an operation
    resultsNeeded: bool
    sourcesNeeded: bool
    takesMomentum: bool  # if not, its Variables' gradients are decayed before it runs


class Route:
    """Which gradients a backward pass needs of a tape. It holds no arrays, so it can serve later passes too."""

    def __init__(self, tape: Tape, updParamGrads: bool, updGrad: bool) -> None:
        self.inputs, self.outputs, self.losses = tape.inputs, tape.outputs, tape.losses
        self.updParamGrads, self.updGrad = updParamGrads, updGrad
        # What a container's first layers give as `grad` is passed on whatever it is, as in the first release.
        self.unchecked = leavesOf(tape.inputs) if tape.showsGrads else []

        needed = set(leavesOf(tape.inputs) if updGrad else ())  # for the input's gradient, or a Variable's
        if updParamGrads:
            needed.update(slot for slot in tape.variables if slot.var and slot.var.isTrained)
        shown: set[Slot] = set()  # not needed, but computed so that a container's layers have their `grad`
        skipped: set[Slot] = set()
        surveys = [step.call.layer._surveyed() if step.call else None for step in tape.steps]
        uses = Counter(var for survey in surveys if survey for var in survey.written)
        uses.update(slot.var for slot in tape.variables if slot.var)
        self.visits: list[_Visit] = []
        for step, survey in zip(tape.steps, surveys, strict=True):
            sources = leavesOf(step.sources)
            passesOn = not needed.isdisjoint(sources)
            if passesOn or (survey and survey.learns):
                group = needed
            elif not tape.showsGrads or (survey and survey.frozen) or not skipped.isdisjoint(sources):
                group = skipped
            else:
                group = shown
            group.update(leavesOf(step.results))
            passesOn = passesOn or not shown.isdisjoint(sources)
            # A three-method layer may only refer to a child that another step trains, and never apply its momentum.
            takesMomentum = not (survey and survey.hasLateChildren and any(uses[var] > 1 for var in survey.written))
            isNeeded = group is not skipped
            self.visits.append(_Visit(step.sources, step.results, survey, isNeeded, passesOn, takesMomentum))
        self.needed = needed | shown

    def walk(self, owner: Module, work: Sequence[Any], grad: Data, scale: float, momentum: float) -> Data:
        """As `Module.backward`, for the layer whose pass this is. `work` is as `Tape.work` gives it."""
        if not (type(self.outputs) is Slot and type(grad) is GPUArray and signature(grad) is self.outputs.like):
            checkFits(owner._label, grad, self.outputs)
        walk = _Walk(self, owner, scale, momentum)
        walk.give(self.outputs, grad)
        for slot in self.losses:
            seed, factor = gpuarray.full((), -1, slot.like.dtype), lossScale.get()
            walk.give(slot, seed if factor is None else scaled(seed, factor))
        for index in range(len(work) - 1, -1, -1):
            visit = self.visits[index]
            (walk.throughLayer if visit.survey else walk.throughOperation)(visit, work[index])
        if self.updParamGrads:
            walk.decay(owner._surveyed().written)
        return walk.collect(self.inputs) if self.updGrad else None


class _Walk:
    """One backward pass. Each Variable's momentum is applied at its first use, so that no gradient is zeroed first."""

    def __init__(self, route: Route, owner: Module, scale: float, momentum: float) -> None:
        self._route, self._owner, self._scale, self._momentum = route, owner, scale, momentum
        self._shares: dict[Slot, list[Any]] = {}
        layer, decayed = _decayedOutside.get()
        self._decayed: set[Variable] = set(decayed) if layer is owner else set()

    def give(self, slots: Slots, grad: Data) -> None:
        if type(slots) is not Slot:
            for index, slot in enumerate(slots or ()):
                self.give(slot, None if grad is None else grad[index])
        elif slots not in self._route.needed:
            return
        elif slots.var is None:
            self._shares.setdefault(slots, []).append(grad)
        elif grad is not None:
            var = slots.var
            momentum = 1 if var.gradReq == GradReq.add else self._momentumFor([var])
            Blas.addVectorToVector(total(slots.like, [grad]), var.grad, var.grad, self._scale, momentum)

    def collect(self, slots: Slots) -> Data:
        """The sums of what the slots have been given: for nothing, zeros, or None for integers."""
        if type(slots) is not Slot:
            return None if slots is None else [self.collect(slot) for slot in slots]
        given = self._shares.pop(slots, ())
        if len(given) == 1 and (type(given[0]) is GPUArray or given[0] is None):
            return given[0]
        shares = [share for share in given if share is not None]
        return total(slots.like, shares) if shares or slots.like.dtype in hooks.FLOATS else None

    def _reaches(self, slots: Slots) -> bool:
        return slots in self._shares if type(slots) is Slot else any(map(self._reaches, slots or ()))

    def throughOperation(self, visit: _Visit, gradient: Gradient) -> None:
        if visit.resultsNeeded and self._reaches(visit.results):
            grads = [self.collect(slot) if slot in self._shares else None for slot in visit.results]
            try:
                needed = [slot in self._route.needed for slot in visit.sources]
                shares = gradient(grads, needed, partial(self._claim, visit.sources))
            except GradientError as error:
                raise ModuleError(f"{self._owner._label}: {error}") from None
            for slot, share in zip(visit.sources, shares, strict=True):
                if share is not None:
                    self.give(slot, share)

    def _claim(self, sources: list[Slot], indices: list[int]) -> tuple[list[GPUArray], float, float] | None:
        """Lets an operation add to its weights' gradients itself, if they are distinct Variables that decay alike."""
        variables = [var for index in indices if (var := sources[index].var) and var.gradReq == GradReq.write]
        if len(set(variables)) < len(indices):
            return None
        return [var.grad for var in variables], self._scale, self._momentumFor(variables)

    def throughLayer(self, visit: _Visit, call: LayerCall) -> None:
        sources, results, survey, resultsNeeded, updGrad, takesMomentum = visit
        assert survey is not None
        reached = results in self._shares if type(results) is Slot else self._reaches(results)
        if not (resultsNeeded and (reached or survey.addsLoss)):  # an added loss is its own gradient
            return call.skip()
        updParamGrads = self._route.updParamGrads
        try:
            if updParamGrads and not takesMomentum:
                self.decay(survey.written)
            grad = self._backward(call, self.collect(results), survey.written if updParamGrads else [], updGrad)
            if updGrad:
                exact = type(sources) is Slot and type(grad) is GPUArray and signature(grad) is sources.like
                if not (exact or fits(grad, sources, self._route.unchecked)):
                    raise ModuleError(
                        f"{call.layer._label}: updateGrad gave {hooks.brief(grad)}, needs {described(sources)}"
                    )
                self.give(sources, grad)
        except Exception as error:
            nameChild(error, self._owner, call.layer)
            raise

    def _backward(self, call: LayerCall, grad: Data, written: list[Variable], updGrad: bool) -> Data:
        """A layer that shares some Variables, as a trunk with a tied head, need not have its others zeroed first."""
        arguments, layer = (grad, self._route.updParamGrads, updGrad, self._scale), call.layer
        if self._decayed.isdisjoint(written) or not (isinstance(layer, TapedModule) and layer._walksOnce()):
            return call.backward(*arguments, self._momentumFor(written))
        outside = _decayedOutside.get()
        try:
            _decayedOutside.set((layer, frozenset(self._decayed.intersection(written))))
            self._decayed.update(written)
            return call.backward(*arguments, self._momentum)
        finally:
            _decayedOutside.set(outside)

    def _momentumFor(self, variables: list[Variable]) -> float:
        """The momentum for the next work on these gradients: 1 if some have had theirs, and the rest now get it."""
        if self._decayed.isdisjoint(variables):
            self._decayed.update(variables)
            return self._momentum
        self.decay(variables)
        return 1

    def decay(self, variables: list[Variable]) -> None:
        for var in () if self._decayed.issuperset(variables) else variables:
            if var not in self._decayed:
                if hooks.watchers:
                    hooks.assume(var, "_versionToken")
                var._scaleGrad(self._momentum)
                self._decayed.add(var)


class TapedModule(Module):
    """A layer whose backward pass is the walk back along a Tape."""

    _isTaped = True

    def _walkBack(self, tape: Tape, grad: Data, updParamGrads: bool, updGrad: bool, *factors: float) -> Data:
        return Route(tape, updParamGrads, updGrad).walk(self, tape.work(), grad, *factors)

    def _walksOnce(self) -> bool:
        """Whether `backward` is sure to be one walk and nothing else."""
        return False

    def _awaitsVars(self) -> bool:
        return False
