"""The parameter updates of cu/optimizers.cu, whose launches do not grow with the number of parameters."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from gpublas._core.array import GPUArray, allocate, uploaded, wrap
from gpublas._core.dtypes import HostArray, float64, wide
from gpublas._core.launch import AddressTable, Launch, checkArrays
from gpublas._core.layout import toInteger
from gpublas._interrupts import uninterrupted
from gpublas._ops.checks import checkDtypes, checkSameShape, checkWritable, toNumber
from gpublas._ops.kernels import Each, Rows
from gpublas._ops.reductions import SUM
from gpublas.nn import UsedRows
from gpublas.training._custom import runRules
from gpublas.training._parameters import Parameter, Progress

_SEGMENT_ELEMENTS = 2048  # small enough that a mid-sized model fills a GPU
_COLUMNS = "data", "grad", "first", "second", "master", "list"  # the pointers of a `Segment`
_SEGMENT = np.dtype(
    [
        ("addresses", np.uint64, len(_COLUMNS)),
        ("count", np.int64),
        ("start", np.int64),
        ("stride", np.int64),
        ("multipliers", np.float64, 2),
    ]
)

_SQUARED_NORMS = Rows("optimizers", "SquaredNorms", reads="segments.grad segments.list")
_CLEAR_GRADS = Rows("optimizers", "ClearGrads", reads="segments.list", updates="segments.grad")
_BEGIN_STEP = Each("optimizers", "BeginStep", updates="progress")


class _Rule(NamedTuple):
    kernel: Rows
    states: int


def _rule(functor: str, states: int) -> _Rule:
    updated = "segments.data segments.first segments.second segments.master"
    return _Rule(Rows("optimizers", functor, reads="segments.grad segments.list", updates=updated), states)


_RULES = {
    "sgd": _rule("Sgd", 0),
    "momentum": _rule("Momentum", 1),
    "nesterov": _rule("Nesterov", 1),
    "adaGrad": _rule("AdaGrad", 1),
    "rmsProp": _rule("RmsProp", 1),
    "adaDelta": _rule("AdaDelta", 2),
    "adam": _rule("Adam", 2),
    "adamW": _rule("AdamW", 2),
}


def stateCount(rule: str) -> int:
    """Returns the number of state arrays that a Parameter with this rule needs."""
    if rule not in _RULES:
        raise ValueError(f"got rule={rule!r}, needs one of {list(_RULES)}")
    return _RULES[rule].states


class Updater:
    """Applies the update rules of a list of Parameters, which are on the device of `progress`.

    The number of launches for the named rules depends on how many dtypes and rules there are, and not on the number of
    Parameters.
    """

    def __init__(self, progress: Progress, parameters: Sequence[Parameter]) -> None:
        if not isinstance(progress, Progress):
            raise TypeError(f"Updater: got {type(progress).__name__} for progress, needs a Progress")
        self._progress, self._parameters = progress, list(parameters)
        alike = defaultdict(list)
        for parameter in self._parameters:
            _check(parameter, progress)
            if parameter.data.size:
                tabled = (
                    parameter._replace(rule=None, states=(), master=None) if callable(parameter.rule) else parameter
                )
                alike[tabled.data.dtype, tabled.rule].append(tabled)
        self._custom = [each for each in self._parameters if callable(each.rule) and each.data.size]
        self._usedRows = [each.usedRows for each in self._parameters if each.usedRows]
        self._checked: tuple[object, ...] = (self,)  # the last step's settings
        self._begin = _BEGIN_STEP.plan(progress._fields._layout.device, float64, 1, 1)
        self._tables = [_Table(members) for members in alike.values()]

    def __reduce__(self) -> tuple[Any, ...]:
        """The tables hold addresses, so a copy makes its own."""
        return Updater, (self._progress, self._parameters)

    def clearGrads(self) -> None:
        """Zeroes the gradients, and forgets which rows were used."""
        for table in self._tables:
            table.launch(_CLEAR_GRADS)
        for used in self._usedRows:
            used.forget()

    def step(
        self,
        beta1: float = 0,
        beta2: float = 0,
        epsilon: float = 0,
        weightDecay: float = 0,
        rescaleGrad: float = 1,
        clipNorm: float = 0,
        growAfter: int = 0,
    ) -> None:
        """Updates all the parameters by one step. The settings mean what they do in the optimizers of `layers`.

        `beta1` is also the momentum of "momentum" and "nesterov", and `beta2` the alpha of "rmsProp" and the rho of
        "adaDelta". A `clipNorm` of 0 means no clipping, and a `growAfter` of 0 means no loss scaling.
        """
        settings = beta1, beta2, epsilon, weightDecay, rescaleGrad, clipNorm, growAfter
        if not all(map(is_, settings, self._checked)):
            for number in settings:
                toNumber("Updater.step", "a setting", number)
            toInteger("Updater.step", "growAfter", growAfter)
            self._checked = settings
        if growAfter or clipNorm:
            for index, table in enumerate(self._tables):
                table.measure(self._progress._squaredNorm, first=not index)
        self._apply((rescaleGrad, clipNorm, beta1, beta2, growAfter), (weightDecay, beta1, beta2, epsilon))

    @uninterrupted
    def _apply(self, forProgress: tuple[float, ...], forRules: tuple[float, ...]) -> None:
        """All that changes weights and states. The named rules allocate nothing and come last, so it is done whole."""
        fields = self._progress._fields
        if self._custom:
            begin = partial(self._begin, fields, *forProgress)
            runRules(self._custom, self._progress, begin, weightDecay=forRules[0], maySkip=bool(forProgress[-1]))
        else:
            self._begin(fields, *forProgress)
        for table in self._tables:
            if table.update:
                table.update(table.segments, fields, *forRules)


def _check(parameter: Parameter, progress: Progress) -> None:
    call = "Updater"
    if not isinstance(parameter, Parameter):
        raise TypeError(f"{call}: got {type(parameter).__name__}, needs a Parameter")
    data, grad, rule, states, master, lrMult, wdMult, used, _ = parameter
    numbered = {f"state {index}": state for index, state in enumerate(states)}
    checkArrays(call, numbered | {"progress": progress._fields})
    for name, state in numbered.items():
        checkWritable(call, state._layout, name)
    if not callable(rule) and len(states) != (count := 0 if rule is None else stateCount(rule)):
        raise ValueError(f"{call}: got {len(states)} states, but the rule {rule!r} has {count}")

    kept = ({} if callable(rule) else numbered) | ({} if master is None else {"master": master})
    arrays = {"data": data, "grad": grad} | kept
    checkArrays(call, arrays | {"progress": progress._fields})
    checkSameShape(call, **arrays)
    checkDtypes(call, data=data, grad=grad)
    for name, array in arrays.items():
        checkWritable(call, array._layout, name)
        if not array._layout.contiguous:
            raise ValueError(f"{call}: {name} is not contiguous; call copy()")
        if name in kept:
            checkDtypes(call, (wide(data.dtype),), **{name: array})
    if (master is None) == (rule is not None and wide(data.dtype) != data.dtype):
        raise ValueError(f"{call}: the rule {rule!r} on {data.dtype} needs {'a' if master is None else 'no'} master")
    toNumber(call, "lrMult", lrMult), toNumber(call, "wdMult", wdMult)
    if used is not None:
        checkUsedRows(call, used, grad)


def checkUsedRows(call: str, used: UsedRows, table: GPUArray) -> None:
    if not isinstance(used, UsedRows):
        raise TypeError(f"{call}: got {type(used).__name__} for the used rows, needs a UsedRows")
    if table.ndim != 2 or (len(used._listing) - 1, used._listing.device) != (len(table), table.device):
        raise ValueError(f"{call}: the used rows are not those of a table of shape {table.shape} on {table.device}")


def _columnsOf(parameter: Parameter) -> tuple[GPUArray | None, ...]:
    first, second, *_ = *parameter.states, None, None
    listing = parameter.usedRows._listing if parameter.usedRows else None
    return parameter.data, parameter.grad, first, second, parameter.master, listing


class _Table:
    """Parameters of one dtype and rule, cut into segments."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._like = parameters[0].data._layout
        segments = np.concatenate([_segments(parameter) for parameter in parameters])
        self._extent = len(segments), -(-int(segments["count"].sum()) // len(segments))

        table = uploaded(segments.view(np.int64), self._like.device)
        columns = zip(_COLUMNS, *map(_columnsOf, parameters), strict=True)
        named = {name: [x for x in arrays if x is not None] for name, *arrays in columns}
        self.segments = wrap(table._layout, table._ptr, AddressTable(table, named))

        # Loading a kernel takes memory, and so must not be left until a step has begun.
        rule = parameters[0].rule
        self.update = self._plan(_RULES[rule].kernel) if isinstance(rule, str) else None

    def _plan(self, kernel: Rows) -> Launch:
        return kernel.plan(self._like.device, self._like.dtype, *self._extent)

    def launch(self, kernel: Rows, *args: GPUArray) -> None:
        self._plan(kernel)(self.segments, *args)

    def measure(self, out: GPUArray, first: bool) -> None:
        """Writes the squared norm of the gradients, or unless `first` adds it."""
        norms = allocate(self._like.fresh(self._extent[:1], float64))
        self.launch(_SQUARED_NORMS, norms)
        SUM.plan("clipNorm", (0,), out._layout, norms._layout)(out, norms, 1, 0 if first else 1)


def _segments(parameter: Parameter) -> HostArray:
    """Consecutive pieces of a dense parameter; of a sparse one, equal shares of whichever rows are in use."""
    used, size = parameter.usedRows, parameter.data.size
    offsets = np.zeros(used._teams, np.int64) if used else np.arange(0, size, _SEGMENT_ELEMENTS)
    segments = np.zeros(len(offsets), _SEGMENT)
    for column, array in enumerate(_columnsOf(parameter)):
        if array is not None:
            segments["addresses"][:, column] = array._ptr + offsets * array.dtype.itemsize
    if used:
        segments["count"] = parameter.data.shape[1]
        segments["start"], segments["stride"] = np.arange(used._teams), used._teams
    else:
        segments["count"], segments["stride"] = np.minimum(_SEGMENT_ELEMENTS, size - offsets), 1
    segments["multipliers"] = parameter.lrMult, parameter.wdMult
    return segments
