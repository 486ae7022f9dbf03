"""Containers that run one layer many times, and carry states from each step to the next."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import gpublas
from gpublas import GPUArray, Utils, gpuarray, hooks, nn
from layers._containers.container import Container
from layers._core.checks import Data, ModuleError, ModuleTypeError, mapArrays, shapeOf
from layers._core.inference import inferring
from layers._core.module import Module
from layers._lists import checkLengths, checkList, isList
from layers._settings import Setting, checkCount
from layers._tape.call import nameChild
from layers._tape.rerun import Moment, Rerun
from layers._tape.tape import Tape, checkFits, fits, slotsFor


class _Step(NamedTuple):
    """What it takes to run a step again."""

    inputs: list[GPUArray]
    start: Moment
    active: GPUArray | None  # (B) bool: the samples that have not ended; None for all


class _Pass(NamedTuple):
    inputs: list[GPUArray]
    output: list[GPUArray]
    options: dict[str, Any]
    steps: list[_Step]
    rerun: Rerun


class _Repeated(NamedTuple):
    """A step on the tape, which runs its forward pass again right before its backward pass."""

    layer: Module
    step: _Step
    options: dict[str, Any]
    lead: int

    def backward(self, grad: Data, *arguments: Any) -> Data:
        inputs, start, active = self.step
        start.rewind()
        self.layer(list(inputs), **self.options)
        back = self.layer.backward([_select(active, part) for part in grad], *arguments)
        if back is None or not fits(back, slotsFor(inputs), []):
            return back  # for the tape to refuse, if it needs one
        back = [part if x.dtype in hooks.FLOATS else None for part, x in zip(back, inputs, strict=True)]
        # A sample that has ended gives its inputs no gradient, and passes its states' on.
        others = [*[None] * self.lead, *grad[1:]]
        return [_select(active, part, other) for part, other in zip(back, others, strict=True)]

    def skip(self) -> None:
        pass


class _Loop(Container):
    """The output is [the stacked y, *final states]. Only each step's inputs are kept, and backward runs it again."""

    _key: ClassVar[str]  # the attribute that holds the child
    _lead: ClassVar[int]  # how many of the child's inputs come before the states

    def __init__(self, child: Module, name: str | None) -> None:
        super().__init__(name)
        if not isinstance(child, Module):
            raise ModuleTypeError(f"{self._label}: got {hooks.brief(child)} for the {self._key}, needs a Module")
        self.calctype, self._device = child.calctype, child._device
        setattr(self, self._key, child)

    def _checkData(self, data: Data) -> None:
        self._flatList(shapeOf(data))

    def _flatList(self, shapes: Any) -> list[hooks.Shape]:
        if any(map(isList, checkList(self._label, shapes))):
            raise ModuleError(f"{self._label}: got shapes {shapes}, needs a list of arrays that does not nest")
        return [hooks.toIntegers(self._label, "the shape", shape) for shape in shapes]

    def _checkShapes(self, given: list[hooks.Shape], result: Any) -> None:
        states = given[self._lead :]
        if not (isList(result) and result and not isList(result[0]) and list(result[1:]) == states):
            raise ModuleError(
                f"{self._label}: the {self._key} gave shape {result}, needs a list of y and then the states, {states}"
            )

    def _stackedShapes(self, count: int, given: list[hooks.Shape]) -> list[hooks.Shape]:
        result = self._shapeFromChild(self._key, given)
        self._checkShapes(given, result)
        return [(count, *result[0]), *result[1:]]

    def _iterate(
        self,
        data: list[GPUArray],
        options: dict[str, Any],
        upcoming: Callable[[int, list[GPUArray]], Any],
        sample: Callable[[], list[GPUArray]],
    ) -> None:
        """Runs steps while `upcoming(index, states)` gives (inputs, active). If none runs, `sample` gives inputs."""
        options, rerun = self._checkedOptions(options), Rerun(self)
        states = data[self._lead :]
        steps: list[_Step] = []
        ys: list[GPUArray] = []
        while following := upcoming(len(ys), states):
            inputs, active = following
            if inferring.get():
                y, *new = self._runChild(inputs, options)
            else:
                start, result = rerun.first(self, partial(self._runChild, inputs, options))
                y, *new = result
                steps.append(_Step(inputs, start, active))
            if active is not None and y.shape[:1] != active.shape:
                raise ModuleError(f"{self._label}: got y of shape {y.shape}, but lengths need ({len(active)}, …)")
            ys.append(_select(active, y))
            states = [_select(active, after, before) for after, before in zip(new, states, strict=True)]
        self.data = [_stack(ys) if ys else self._withoutSteps(sample(), options, rerun), *states]
        rerun.finish(self)
        self.forBackward = _Pass(data, self.data, options, steps, rerun)

    def _runChild(self, inputs: list[GPUArray], options: dict[str, Any]) -> list[GPUArray]:
        result = self._forwardChild(self._key, list(inputs), options)
        self._checkShapes(shapeOf(inputs), mapArrays(f"{self._label}, its {self._key}", result, shapeOf))
        got, needed = ([str(state.dtype) for state in states] for states in (result[1:], inputs[self._lead :]))
        if got != needed:
            raise ModuleTypeError(f"{self._label}: the {self._key} gave states in {got}, needs {needed}")
        return list(result)

    def _withoutSteps(self, inputs: list[GPUArray], options: dict[str, Any], rerun: Rerun) -> GPUArray:
        """The empty y. Only a child that cannot tell its shape is tried on `inputs`."""
        child = self._children[self._key]
        child._assumedVars()  # its settings decide the shape, although it is not called
        try:
            mapArrays(child._label, inputs, child._checkArray)
        except ModuleError as error:
            nameChild(error, self, child)
            raise
        try:
            return gpuarray.empty(self._stackedShapes(0, shapeOf(inputs))[0], child.calctype)
        except NotImplementedError:
            with rerun.again(self):
                y = self._runChild(inputs, options)[0]
            return gpuarray.empty((0, *y.shape), y.dtype)

    def updateAllGrads(self, grad: Data, updParamGrads: bool, updGrad: bool, scale: float, momentum: float) -> None:
        inputs, output, options, steps, rerun = self.forBackward
        checkFits(self._label, grad, slotsFor(output))
        lead, child = self._lead, self._children[self._key]

        # The tape has a slot for each step's x and y, so it takes and gives their gradients as lists.
        leading = [slotsFor(step.inputs[:lead]) for step in steps]
        states = slotsFor(inputs[lead:])
        tape, ys = Tape([leading, states], showsGrads=False), []
        for index, step in enumerate(steps):
            call = _Repeated(child, step, options, lead)
            y, *states = tape.addCall(call, [*leading[index], *states], [output[0][index], *output[1:]])
            ys.append(y)
        tape.outputs = [ys, *states]

        stacked, *carried = grad
        with rerun.again(self):
            back = self._walkBack(tape, [list(stacked), *carried], updParamGrads, updGrad, scale, momentum)
        if updGrad:
            sequences = [_sequenceGrad(x, [parts[k] for parts in back[0]]) for k, x in enumerate(inputs[:lead])]
            self.grad = [*sequences, *back[1]]


class Scan(_Loop):
    """Runs the layer `cell` on each time step of a sequence, and carries states from one step to the next.

    The cell maps the list `[x[t], *states]` to `[y[t], *newStates]`. Scan takes `[x, *initialStates]` and returns
    `[y, *finalStates]`, where x and y are (T, …). Only each step's inputs are kept, and the backward pass runs the cell
    again.

    A call may give `lengths` (B). Then x and y are (T, B, …), and the states (B, …). Past a sample's length its y is
    zero, its states stay as they are, and its x has no effect, even if it is NaN.
    """

    _key, _lead = "cell", 1
    _timeAxis = 0

    def __init__(self, cell: Module, *, name: str | None = None) -> None:
        super().__init__(cell, name)

    def _flatList(self, shapes: Any) -> list[hooks.Shape]:
        flat = super()._flatList(shapes)
        if not flat[0]:
            raise ModuleError(f"{self._label}: got x of shape (), needs (T, …)")
        return flat

    def dataShapeFrom(self, shape: Any) -> list[hooks.Shape]:
        x, *states = self._flatList(shape)
        return self._stackedShapes(x[0], [x[1:], *states])

    def updateData(self, data: list[GPUArray], *, lengths: GPUArray | None = None, **options: Any) -> None:
        x, *initial = data
        inside = None if lengths is None else self._inside(data, lengths)
        x = _select(inside, x)

        def upcoming(time: int, states: list[GPUArray]) -> Any:
            return time < len(x) and ([x[time], *states], None if inside is None else inside[time])

        self._iterate(data, options, upcoming, lambda: [gpuarray.zeros(x.shape[1:], x.dtype), *initial])

    def _inside(self, data: list[GPUArray], lengths: GPUArray) -> GPUArray:
        """(T, B) bool: whether each step is within each sample's length."""
        x, *states = data
        if x.ndim < 2 or any(state.shape[:1] != x.shape[1:2] for state in states):
            raise ModuleError(f"{self._label}: got shapes {shapeOf(data)}, but lengths need x (T, B, …), states (B, …)")
        checked = nn.checkLengths(checkLengths(self._label, lengths, x.shape[1], x.device), len(x), self._label)
        return gpublas.less(gpuarray.arange(len(x), dtype="int64")[:, None], checked)


class WhileLoop(_Loop):
    """Runs the layer `body` again and again while `cond(states)` is true, at most `maxIterations` times.

    The body maps the list of states to `[y, *newStates]`. The loop takes the list of initial states, and returns
    `[y, *finalStates]`, with every iteration's y stacked along a new first axis. `dataShapeFrom` assumes
    `maxIterations` of them.

    `cond` returns a bool or an array of one element. It is read on the host, so the loop cannot be recorded.
    """

    _key, _lead = "body", 0
    maxIterations = Setting(checkCount, 0)

    def __init__(
        self, cond: Callable[[list[GPUArray]], Any], body: Module, maxIterations: int, *, name: str | None = None
    ) -> None:
        super().__init__(body, name)
        if not callable(cond):
            raise ModuleTypeError(
                f"{self._label}: got {hooks.brief(cond)} for cond, needs a function of the list of states"
            )
        self.maxIterations = maxIterations
        self.cond = cond

    def dataShapeFrom(self, shape: Any) -> list[hooks.Shape]:
        return self._stackedShapes(self.maxIterations, self._flatList(shape))

    def updateData(self, data: list[GPUArray], **options: Any) -> None:
        hooks.hostAccess(f"a read to the host, for the condition of {self._label}")

        def upcoming(index: int, states: list[GPUArray]) -> Any:
            return index < self.maxIterations and self._holds(states) and (states, None)

        self._iterate(data, options, upcoming, lambda: data)

    def _holds(self, states: list[GPUArray]) -> bool:
        answer = self.cond(list(states))
        if answer is None or isinstance(answer, (list, tuple)) or getattr(answer, "size", 1) != 1:
            raise ModuleError(
                f"{self._label}: cond gave {hooks.brief(answer)}, needs a bool or an array of one element"
            )
        return bool(answer)


def _select(active: GPUArray | None, chosen: Data, other: GPUArray | None = None) -> Data:
    """`chosen` where `active`, which covers the leading axes, and elsewhere `other` or zero."""
    if active is None or chosen is None:
        return chosen
    mask = active.reshape(*active.shape, *(1,) * (chosen.ndim - active.ndim))
    return gpublas.where(mask, chosen, False if other is None else other)


def _stack(arrays: list[GPUArray]) -> GPUArray:
    return Utils.concatenate([array[None] for array in arrays], 0)


def _sequenceGrad(x: GPUArray, steps: list[GPUArray]) -> GPUArray | None:
    if x.dtype not in hooks.FLOATS:
        return None
    return _stack(steps) if steps else gpuarray.empty_like(x)
