"""Layers that define only their forward pass."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpublas import GPUArray, autodiff, hooks
from layers._core.checks import Data, ModuleError, ModuleTypeError, mapArrays
from layers._core.inference import inferring
from layers._core.module import optionsOf
from layers._core.tree import Tree
from layers._core.variable import Structure
from layers._tape import losses
from layers._tape.call import States
from layers._tape.rerun import Moment, Rerun, attributesOf, restoreAttributes
from layers._tape.tape import Tape
from layers._tape.tracer import LayerTracer, arraysOf
from layers._tape.walk import TapedModule


class _Input(NamedTuple):
    """All that a Composite keeps under `recompute`."""

    data: Data
    options: dict[str, Any]
    rerun: Rerun
    start: Moment
    attributes: States  # as they were before the call
    outline: list[Any]


class Composite(TapedModule):
    """A layer whose subclass writes only `forward`. The backward pass follows from the calls that it made.

    `forward` may call layers any number of times, in loops and branches, and use array operations on its data and on
    its Variables. An operation without a gradient, or a write to something that the backward pass needs, is an error.
    With `recompute = True` the layer keeps only its input, and the backward pass runs `forward` again.
    """

    recompute = False
    _hasLateChildren = False
    _adviceOnHolding = "make it or its layer an attribute (a list can hold layers, but no Variables), or freeze() it"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._optionNames = optionsOf(cls, "forward", Composite)

    def forward(self, data: Data, **options: Any) -> Data:
        """Computes and returns the output. `data` and the output are each an array or a list of arrays.

        Define it in a subclass, and call the layer to run it: calling `forward` directly prepares no backward pass.
        """
        raise NotImplementedError(f"{self._label} does not define forward")

    def addLoss(self, term: GPUArray) -> None:
        """Adds `term`, a 0-d array of floats, to the loss that training minimises. Call it inside `forward`.

        Trainer includes the term in the error that it reports.
        """
        term = arraysOf(f"{self._label}.addLoss", term)
        if not isinstance(term, GPUArray) or term.ndim or term.dtype not in hooks.FLOATS:
            raise ModuleTypeError(
                f"{self._label}.addLoss: got {hooks.brief(term)}, needs a 0-d array of floats, such as x.mean()"
            )
        owner = self
        if isinstance(tracer := autodiff.currentTracer(), LayerTracer):
            owner = tracer.addLoss(term)
        elif not inferring.get():
            raise ModuleError(f"{self._label}.addLoss: can be called only in forward(), during a call of the layer")
        if not owner._addsLoss:
            owner._addsLoss = True
            Structure.changed()
        losses.report(term)

    def updateData(self, data: Data, **options: Any) -> None:
        hooks.assume(self, "recompute")
        if inferring.get():
            self.data = arraysOf(f"{self._label}, its output", self.forward(data, **options))
        elif not self.recompute:
            self.data, self.forBackward = self._traced(data, options)
        else:
            rerun = Rerun(self)
            start, (attributes, self.data, outline) = rerun.first(self, lambda: self._outlined(data, options))
            rerun.finish(self)
            self._forgetCallsBelow()
            self.forBackward = _Input(data, options, rerun, start, attributes, outline)

    def updateAllGrads(self, grad: Data, updParamGrads: bool, updGrad: bool, scale: float, momentum: float) -> None:
        arguments = grad, updParamGrads, updGrad, scale, momentum
        if isinstance(kept := self.forBackward, Tape):
            self.grad = self._walkBack(kept, *arguments)
            return
        present = attributesOf(self)
        with kept.rerun.again(self):
            try:
                kept.start.rewind()
                restoreAttributes(kept.attributes)
                tape = self._traced(kept.data, kept.options)[1]
                if tape.outline() != kept.outline:
                    raise ModuleError(
                        f"{self._label}: under recompute, forward took other steps when it ran again; "
                        "take random numbers from gpublas.random, or set recompute = False"
                    )
                self.grad = self._walkBack(tape, *arguments)
            finally:
                restoreAttributes(present)
        self._forgetCallsBelow()

    def _walksOnce(self) -> bool:
        methods = "backward", "updateGrad", "accGradParams", "updateAllGrads"
        return all(getattr(type(self), name) is getattr(Composite, name) and name not in vars(self) for name in methods)

    def _outlined(self, data: Data, options: dict[str, Any]) -> tuple[States, Data, list[Any]]:
        attributes = attributesOf(self)
        output, tape = self._traced(data, options)
        return attributes, output, tape.outline()

    def _traced(self, data: Data, options: dict[str, Any]) -> tuple[Data, Tape]:
        tracer = LayerTracer(self)
        return tracer.trace(self.forward, data, options), tracer.tape

    def _forgetCallsBelow(self) -> None:
        for layer in self._surveyed().below:
            layer._forgetCall()

    def _adopt(self, children: Mapping[str, Tree], replaced: list[str]) -> None:
        """As a container does, it takes the dtype and the device of its first child."""
        isFirst = children and not (self._vars or self._childLayers())
        super()._adopt(children, replaced)
        if isFirst and (first := next(iter(children.values())))._distinctVars():
            self.calctype, self._device = first.calctype, first._device


def stopGradient(x: Data) -> Data:
    """Returns x, an array or a list, as a constant: in a Composite or a Loss, no gradient passes through it."""
    return mapArrays("stopGradient", arraysOf("stopGradient", x), autodiff.stopGradient)
