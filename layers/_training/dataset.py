"""Host arrays fitted to a module and a cost, and the batches that they become on the device."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, product
from typing import Any, NamedTuple

import numpy as np

from gpublas import GPUArray, gpuarray, hooks
from gpublas.training import Bookmark
from layers._core.checks import Data, ModuleError
from layers._core.module import Module
from layers._core.variable import Structure
from layers._costs.cost import Cost
from layers._costs.weights import hostWeights
from layers._storage.variables import streamsOf
from layers._training.columns import Column, FlatLabels, Rows, leavesOf, mapLeaves
from layers._training.hostdata import arrayOf, arraysOf
from layers._training.route import Route, overrides

_MOST_TRIALS = 128  # from each end of the 2**n ways to convert n arrays of integers
_OPTIONS = ("lengths", "sampleWeights")  # what a batch may carry beside its data and its target


class inMode:
    """Each layer gets its own mode back. Training leaves alone the layers of a module that is in train mode."""

    def __init__(self, module: Module, train: bool) -> None:
        self._module, self._train = module, train
        self._before = [(layer, layer.train) for layer in module._walk()]

    @hooks.uninterrupted
    def __enter__(self) -> None:
        if not self._train:
            self._module.evalMode()
        elif not self._module.train:
            self._module.trainMode()

    @hooks.uninterrupted
    def __exit__(self, *error: object) -> None:
        for layer, mode in self._before:
            layer.train = mode


class Batch(NamedTuple):
    """`size` samples on the device, as the module and the cost take them."""

    size: int
    data: Data
    options: dict[str, GPUArray]
    target: Data = None
    sampleWeights: GPUArray | None = None

    def through(self, module: Module) -> Data:
        """The module's output."""
        return module(self.data, **{name: array for name, array in self.options.items() if module._takesOption(name)})

    def prediction(self, module: Module, cost: Cost) -> Data:
        output = self.through(module)
        if not (cost._transcribes and isinstance(output, GPUArray) and output.ndim > 1):
            return output
        if "lengths" in self.options:
            return [output, self.options["lengths"]]
        return [output, gpuarray.full(output.shape[1], len(output), np.int32, device=output.device)]

    def gradient(self, module: Module, cost: Cost, prediction: Data) -> Data:
        """Runs the cost, and gives what the module's `backward` takes."""
        grad = cost(prediction, self.target, queryError=False, **self._weighing())
        return [grad, None] if cost._transcribes and isinstance(module.data, list) else grad

    def measure(self, cost: Cost, prediction: Data) -> float:
        return cost.validate(prediction, self.target, **self._weighing())

    def _weighing(self) -> dict[str, GPUArray]:
        """A cost of the user's may not know the keyword."""
        return {} if self.sampleWeights is None else {"sampleWeights": self.sampleWeights}


class Dataset:
    """Data, and perhaps options and targets. `parts` has the columns of each, in lists where there are several."""

    def __init__(self, owner: str, module: Module, arrays: Any, axis: Any) -> None:
        self.owner, self.module = owner, module
        self.columns: list[Column] = []  # all of them, in the order of `parts`
        self.parts: list[Any] = []
        self.optionNames: list[str] = []
        self.doubt: str | None = None  # why the samples' axis may be the wrong one
        self._weights: hooks.HostArray | None = None  # until the targets show where their samples lie
        self._axesBeforeWeights = 0
        self._add("data", self._columnsOf("data", arrays, axis))
        self.parts.append([])

    @property
    def count(self) -> int:
        return len(self.columns[0])

    def addOptions(self, options: dict[str, Any]) -> None:
        for name, value in options.items():
            if name not in _OPTIONS:
                raise ModuleError(f"{self.owner}: got {name!r} with the data, needs {' or '.join(map(repr, _OPTIONS))}")
            if name == "sampleWeights" and value is not None:
                self._weights = hostWeights(self.owner, name, arrayOf(self.owner, name, value))
            elif value is not None:
                self._addOption(name, self._integers(name, value))

    def addTargets(self, target: Any, axis: Any, cost: Cost, *, isOneBatch: bool = False) -> None:
        """The targets of a data set that is never cut need no axis for the samples."""
        if not self.count:
            raise ModuleError(f"{self.owner}: got no samples")
        if self.doubt:
            warnings.warn(self.doubt, RuntimeWarning, stacklevel=2)
        if cost._transcribes:
            if not (isinstance(target, (list, tuple)) and len(target) == 2):
                raise ModuleError(f"{self.owner}: {cost._label} needs the target [flat labels, label lengths]")
            labels, counts = (self._integers("target", array) for array in target)
            self._addWeights(0, checked=True)
            self._add("target", [FlatLabels(self.owner, labels.samples, counts.samples), counts])
            return

        arrays = arraysOf(self.owner, "target", target, lambda items: isOneBatch or len(items) != self.count)
        if axis is None:
            likeliest = [*self.outputAxes(), self.columns[0].axis][0]
            axis = mapLeaves(lambda array: likeliest and _axisOfSize(array.shape, self.count, likeliest), arrays)
        columns = self._columnsOf("target", arrays, axis)
        self._addWeights(cost._axisOfTerms(arrays, columns.axis) if isinstance(columns, Column) else 0, not isOneBatch)
        self._add("target", columns, checked=not isOneBatch)
        if cost._targetKind and not overrides(type(cost), Cost, "__call__", "validate"):
            for column in leavesOf(columns):
                column.declare(cost._targetKind)

    def shapesFor(self, count: int) -> Any:
        """Of the data in a batch."""
        return mapLeaves(lambda column: column.shapeFor(count), self.parts[0])

    def outputAxes(self) -> list[int]:
        """The axis of each output that grows with the batch; none if the module cannot say."""
        try:
            pairs = zip(*(leavesOf(self.module.dataShapeFrom(self.shapesFor(count))) for count in (2, 3)), strict=True)
            return [int(np.flatnonzero(np.subtract(*pair))[0]) for pair in pairs]
        except (NotImplementedError, ValueError, IndexError):
            return []

    def assemble(self, arrays: Sequence[GPUArray]) -> Batch:
        """From each column's array as the module or the cost takes it."""
        remaining = iter(arrays)
        data, options, *target = mapLeaves(lambda _: next(remaining), self.parts)
        named = dict(zip(self.optionNames, options, strict=True))
        if (weights := named.pop("sampleWeights", None)) is not None and self._axesBeforeWeights:
            weights = weights.reshape((1,) * self._axesBeforeWeights + weights.shape)
        return Batch(arrays[0].shape[self.columns[0].axis], data, named, target[0] if target else None, weights)

    def batchOf(self, rows: Rows) -> Batch:
        """These samples, uploaded now. A column that has no axis for them comes whole."""
        return self.assemble(
            [x.upload(rows if len(x) == self.count else slice(None), self.module.device) for x in self.columns]
        )

    def firstBatch(self, size: int) -> Batch:
        """It repeats samples if there are too few."""
        return self.batchOf(np.arange(size) % max(1, self.count))

    def chooseDtypes(self, size: int, attempt: Callable[[Batch], object]) -> None:
        """Integers may be ids or amounts. Built-in layers and costs declare which they take.

        Where integers reach none that does, this tries dtypes on a first batch until `attempt` does not refuse them.
        """
        if any(len(column.dtypes) > 1 for column in leavesOf(self.parts[0])):
            for index, kinds in Route(self.module, self.shapesFor(size)).kinds.items():
                self.columns[index].declare(min(kinds))  # if they disagree, the call refuses
        choices = [column.dtypes for column in self.columns]
        if all(len(dtypes) == 1 for dtypes in choices):
            return
        refusals = []
        ends = (islice(product(*order), _MOST_TRIALS) for order in (choices, [each[::-1] for each in choices]))
        for dtypes in dict.fromkeys(chain(*ends)):
            for column, dtype in zip(self.columns, dtypes, strict=True):
                column.dtype = dtype
            try:
                with self.trial():
                    attempt(self.firstBatch(size))
                return
            except TypeError as error:
                refusals.append(error)
        for other in dict.fromkeys(str(error) for error in refusals[1:] if str(error) != str(refusals[0])):
            refusals[0].add_note(f"With the integers converted another way: {other}")
        raise refusals[0]

    @contextmanager
    def trial(self) -> Iterator[None]:
        """A block in eval mode that leaves the random streams where they were."""
        bookmark, epoch = Bookmark([self.module.device], streamsOf(self.module).values()), Structure.epoch
        try:
            with inMode(self.module, False):
                yield
        finally:
            if Structure.epoch is epoch:  # else a layer has drawn its weights, and later draws must differ
                bookmark.rewind()

    def awaitsVars(self) -> bool:
        """Whether a layer makes its Variables at its first call."""
        return any(layer._awaitsVars() and not layer._childLayers() for layer in self.module._walk())

    def makeAwaitedVars(self, size: int) -> None:
        if self.awaitsVars():
            with inMode(self.module, False):
                self.firstBatch(size).through(self.module)

    def _columnsOf(self, name: str, arrays: Any, axis: Any) -> Any:
        if not isinstance(arrays, list):
            axis = hooks.toAxis(f"{self.owner}, {name}Axis", axis, arrays.shape)
            return Column(self.owner, arrays, axis, self.module.calctype)
        axes = axis if isinstance(axis, (list, tuple)) else [axis] * len(arrays)
        if len(axes) != len(arrays):
            raise ModuleError(f"{self.owner}: got {len(axes)} entries in {name}Axis for {len(arrays)} arrays")
        return [self._columnsOf(name, *pair) for pair in zip(arrays, axes, strict=True)]

    def _integers(self, name: str, value: Any) -> Column:
        array = arrayOf(self.owner, name, value)
        if array.ndim != 1 or array.dtype.kind not in "iu":
            raise ModuleError(f"{self.owner}: got {array.dtype} {array.shape} in {name}, needs integers along one axis")
        return Column(self.owner, array, 0, None)

    def _addWeights(self, axis: int, checked: bool) -> None:
        """The cost's terms have the samples along `axis`. So have the weights, unless there is one for each sample."""
        if (weights := self._weights) is not None:
            self._axesBeforeWeights = axis if weights.ndim == 1 else 0
            axis = hooks.toAxis(f"{self.owner}, sampleWeights", axis - self._axesBeforeWeights, weights.shape)
            column = Column(self.owner, weights, axis, hooks.wide(self.module.calctype))
            self._addOption("sampleWeights", column, checked)

    def _addOption(self, name: str, column: Column, checked: bool = True) -> None:
        if checked:
            self._checkCount(name, column)
        self.columns.append(column)
        self.parts[1].append(column)
        self.optionNames.append(name)

    def _add(self, name: str, part: Any, checked: bool = True) -> None:
        self.parts.append(part)
        for column in leavesOf(part):
            self.columns.append(column)
            if checked:
                self._checkCount(name, column)

    def _checkCount(self, name: str, column: Column) -> None:
        if len(column) != self.count:
            first = self.columns[0]
            layout = ', and an RNN takes batch-first data with layout="NTC"' if first.axis == 1 else ""
            raise ModuleError(
                f"{self.owner}: data of shape {first.shapeFor(self.count)} has {self.count} samples along "
                f"axis {first.axis}, but {name} of shape {column.shapeFor(len(column))} has {len(column)} "
                f"along axis {column.axis}; dataAxis= and targetAxis= choose other axes{layout}"
            )


def _axisOfSize(shape: hooks.Shape, size: int, likeliest: int) -> int:
    """`likeliest` if it has this size, or else the first axis that has, or else 0."""
    return next((axis for axis in (likeliest, *range(len(shape))) if shape[axis : axis + 1] == (size,)), 0)
