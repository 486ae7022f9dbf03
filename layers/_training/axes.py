"""Along which axis of each input the samples lie: axis 0, unless a layer would take that axis for time."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import islice, product
from typing import Any

import gpublas
from gpublas import hooks
from layers._core.module import Module
from layers._training.columns import leavesOf, mapLeaves
from layers._training.dataset import Dataset
from layers._training.hostdata import inputsOf
from layers._training.route import Route, layersWithTime

_MOST_LAYOUTS = 16  # that are tried for one number of samples
_TELLING_SIZES = (5, 7, 11, 13, 17, 19, 23)


class _Verdict(Enum):
    batch = auto()  # the samples reach a layer with a time axis as its batch
    time = auto()  # they reach one as its time steps
    neither = auto()
    refused = auto()  # the module does not take such a batch


def datasetFor(owner: str, module: Module, data: Any, axis: Any, options: dict[str, Any]) -> Dataset:
    """Data with its samples along `axis`, or if that is None along the axes that are found."""
    arrays = inputsOf(owner, module, data)
    found = sampleAxes(module, arrays, options) if axis is None else axis
    dataset = Dataset(owner, module, arrays, 0 if found is None else found)
    dataset.addOptions(options)
    if found is None:
        dataset.doubt = (
            f"{owner}: axis 0 of the data reaches a layer as its time steps, and no other axis as its batch; "
            "say with dataAxis= along which axis the samples lie"
        )
    return dataset


def sampleAxes(module: Module, arrays: Any, options: dict[str, Any]) -> Any:
    """An axis for each array; or None if axis 0 is a layer's time, and no other choice puts that right."""
    if not layersWithTime(module):
        return 0
    isZeroWrong = False
    for layout in _layouts([array.shape for array in leavesOf(arrays)]):
        axes = iter(layout)
        nested = mapLeaves(lambda _, axes=axes: next(axes), arrays)  # type: ignore[misc]
        verdict = _verdictOn(module, arrays, nested, options)
        if verdict is _Verdict.batch or (verdict is _Verdict.neither and not any(layout)):
            return nested
        isZeroWrong |= verdict is _Verdict.time and not any(layout)
    return None if isZeroWrong else 0


def _layouts(shapes: list[hooks.Shape]) -> Iterator[tuple[int, ...]]:
    """The choices of axis 0 or 1 that give all arrays as many samples. Small samples, cheap to try, come first."""
    for count in sorted(set(shapes[0][:2]), reverse=True):
        choices = [[axis for axis, size in enumerate(shape[:2]) if size == count] for shape in shapes]
        yield from islice(product(*choices), _MOST_LAYOUTS)


def _verdictOn(module: Module, arrays: Any, axes: Any, options: dict[str, Any]) -> _Verdict:
    """Follows a batch whose size divides no other size of the data, so that it is recognised where it arrives."""
    dataset = Dataset("a trial", module, arrays, axes)
    others = [size for column in dataset.columns for size in column.wireShape]
    size = next((size for size in _TELLING_SIZES if all(other % size for other in others)), _TELLING_SIZES[-1])
    route = Route(module, dataset.shapesFor(size))
    sequences = route.sequences
    isWhole = all(layer in sequences for layer in layersWithTime(module))
    if route.isBlocked and not isWhole:
        sequences, isWhole = _sequencesInTrial(dataset, size, options)

    batches = []
    for layer, shapes in sequences.items():
        shape, timeAxis = next(leavesOf(shapes), None) or (), layer._timeAxis
        if len(shape) > 1:
            batches.append(shape[1 - timeAxis])
            if batches[-1] % size and not shape[timeAxis] % size:
                return _Verdict.time
    return _Verdict.batch if size in batches else _Verdict.neither if isWhole else _Verdict.refused


def _sequencesInTrial(dataset: Dataset, size: int, options: dict[str, Any]) -> tuple[dict[Module, Any], bool]:
    """The input shapes of the layers with a time axis in a forward pass, and whether the pass came to its end."""
    if dataset.awaitsVars():  # a wrong axis could give them a wrong shape
        dataset.module = copy.deepcopy(dataset.module)
    module, layers = dataset.module, layersWithTime(dataset.module)
    with suppress(Exception):  # a layer of the user's may refuse a batch in any way
        dataset.addOptions(options)
        dataset.chooseDtypes(size, lambda batch: batch.through(module))
        dataset.makeAwaitedVars(size)

    isWhole = False
    for layer in layers:
        layer._surveyed().accepted = None
    with suppress(Exception), dataset.trial():
        dataset.firstBatch(size).through(module)
        isWhole = True
    with suppress(IndexError):
        gpublas.synchronize()  # the wrong axis may have put lengths out of range
    accepted = {layer: layer._surveyed().accepted for layer in layers}
    return {layer: mapLeaves(lambda x: x.shape, seen) for layer, seen in accepted.items() if seen is not None}, isWhole
