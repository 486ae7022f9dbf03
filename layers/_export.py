"""Exporting a module to ONNX: the names of its inputs and outputs, and which of their axes are free."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpublas import GPUArray, gpuarray, hooks
from layers._core.checks import ModuleError, ModuleTypeError
from layers._core.inference import inference
from layers._core.module import Module
from layers._modules.attention import Attention
from layers._modules.windows import Windowed
from layers._settings import checkKind
from layers._storage.tensorfile import FilePath
from layers._training.axes import sampleAxes
from layers._training.columns import leavesOf, mapLeaves
from layers._training.dataset import inMode
from layers._training.hostdata import arrayOf, inputsOf, isArray
from layers._training.route import hasTimeAxis

Axes = dict[int, str]
Forward = Callable[[dict[str, GPUArray]], dict[str, GPUArray]]


def exportONNX(
    module: Module,
    example: Any,
    path: FilePath,
    *,
    axes: dict[str, Any] | None = None,
    **options: Any,
) -> None:
    """Writes the module, in eval mode, to an ONNX file whose batch axis is free, as is the time axis of sequences.

    `example` is an input: an array or a list of arrays, on the host or the device. The file calls it "input", or
    "input0", "input1", …, and the outputs likewise. Arrays among the `options`, such as `lengths=`, become inputs of
    those names. `axes={"input": {0: "batch", 2: "height"}}` replaces an input's free axes. A layer that cannot be
    exported is named in a ModuleError, and the old file stays whole.
    """
    from gpublas import onnx  # it would slow every import of layers

    checkKind("exportONNX", "module", module, Module)
    if not (isinstance(example, (list, tuple)) or isArray(example) or _isData(example)):
        raise ModuleTypeError(
            f"exportONNX: got {hooks.brief(example)} for the example, needs an array or a list of them"
        )
    if not _isData(example):
        example = inputsOf("exportONNX", module, example)
    if options.get("lengths") is not None and not _isData(options["lengths"]):
        options["lengths"] = arrayOf("exportONNX", "lengths", options["lengths"])
    given = {"input": example} | {name: value for name, value in options.items() if _isData(value)}
    inputs = {name: _onDevice(module, x) for key, tree in given.items() for name, x in _named(key, tree).items()}

    def forward(arrays: dict[str, GPUArray]) -> dict[str, GPUArray]:
        following = iter(arrays.values())
        trees = {key: _filled(tree, following) for key, tree in given.items()}
        return _named("output", module(trees.pop("input"), **options | trees))

    with inMode(module, False), inference():
        data = _filled(example, iter(inputs.values()))
        if any(layer._awaitsVars() for layer in module._walk()):
            forward(inputs)
        free = _freeAxes(module, data, inputs, forward) | checkKind("exportONNX", "axes", axes or {}, dict)
        try:
            onnx.export(forward, inputs, path, axes=free, weights=_weightsOf(module))
        except onnx.ExportError as error:
            message = str(error).replace("the function cannot", f"{module._label} cannot", 1)
            raise ModuleError(f"exportONNX: {message}") from None


def _isData(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return bool(value) and all(map(_isData, value))
    return isinstance(value, (GPUArray, np.ndarray))


def _arraysIn(tree: Any) -> Iterator[Any]:
    if isinstance(tree, (list, tuple)):
        for item in tree:
            yield from _arraysIn(item)
    else:
        yield tree


def _named(name: str, tree: Any) -> dict[str, Any]:
    if not isinstance(tree, (list, tuple)):
        return {name: tree}
    return {f"{name}{index}": x for index, x in enumerate(_arraysIn(tree))}


def _filled(tree: Any, arrays: Iterator[GPUArray]) -> Any:
    return [_filled(item, arrays) for item in tree] if isinstance(tree, (list, tuple)) else next(arrays)


def _onDevice(module: Module, x: Any) -> GPUArray:
    if isinstance(x, GPUArray):
        return x
    return gpuarray.to_gpu(x.astype(module.calctype) if x.dtype.kind == "f" else x, device=module.device)


def _weightsOf(module: Module) -> dict[str, GPUArray]:
    """The Variables and the layers' array attributes. The file holds each whole, so that a slice of it may vary."""
    held = (
        (f"{index}:{name}", value)
        for index, layer in enumerate(module._walk())
        for name, value in vars(layer).items()
        if isinstance(value, GPUArray) and not name.startswith("_bound")
    )
    return {name: var.data for name, var in module.vars.items()} | dict(held)


def _timeAxisOf(module: Module, x: GPUArray, batchAxis: int) -> int | None:
    """The time axis of x, if it has one. Ids do, and so do floats of three axes in a network for sequences."""
    if x.ndim > 1 and x.dtype in hooks.INDICES:
        return 1 - batchAxis
    for layer in module._walk() if x.ndim == 3 else ():
        if hasTimeAxis(layer) or isinstance(layer, Attention):
            return 1 - batchAxis
        if isinstance(layer, Windowed) and len(layer.size) == 1:
            return 2
    return None


def _freeAxes(module: Module, data: Any, inputs: dict[str, GPUArray], forward: Forward) -> dict[str, Axes]:
    """The default free axes of each input. Where the example's shapes leave a doubt, the module is tried on others."""
    ofData = _axesOfData(module, data, inputs)
    mask, first = inputs.get("mask"), next(iter(inputs.values()))
    masksTokens = mask is not None and mask.shape == first.shape[:2]
    if masksTokens:  # unless it is an attention mask (queries, keys), which cannot follow the batch size
        batch = min({2, 3, 4} - set(first.shape[:2]))
        masksTokens = _accepts(forward, inputs, _withOptions(ofData, inputs, True), {"batch": batch})

    # Sequences may have the same length in the example by chance.
    for index, name in enumerate(ofData):
        earlier = {label for free in list(ofData.values())[:index] for label in free.values()} - {"batch"}
        for axis in [axis for axis, label in ofData[name].items() if label in earlier]:
            length, old, new = inputs[name].shape[axis], ofData[name][axis], f"time{len(_timesIn(ofData))}"
            apart = ofData | {name: ofData[name] | {axis: new}}
            free = _withOptions(apart, inputs, masksTokens)
            lengths = [n for n in (length + 1, length - 1) if n > 1]  # a length of 1 would broadcast
            if any(_accepts(forward, inputs, free, {old: n, new: n + 1}) for n in lengths):
                ofData = apart
    return _withOptions(ofData, inputs, masksTokens)


def _axesOfData(module: Module, data: Any, inputs: dict[str, GPUArray]) -> dict[str, Axes]:
    """The batch and time axes of the example's arrays. Time axes of the same length get the same name."""
    found = sampleAxes(module, mapLeaves(GPUArray.get, data), {}) or 0
    batchAxes = list(leavesOf(found if isinstance(found, list) else mapLeaves(lambda _: found, data)))
    times: dict[int, str] = {}  # by length
    axes: dict[str, Axes] = {}
    for (name, x), batchAxis in zip(inputs.items(), batchAxes, strict=False):  # the options come last
        axes[name] = {batchAxis: "batch"}
        if (axis := _timeAxisOf(module, x, batchAxis)) is not None:
            axes[name][axis] = times.setdefault(x.shape[axis], f"time{len(times) or ''}")
    return axes


def _timesIn(axes: dict[str, Axes]) -> list[str]:
    return list(dict.fromkeys(label for free in axes.values() for label in free.values() if label != "batch"))


def _withOptions(ofData: dict[str, Axes], inputs: dict[str, GPUArray], masksTokens: bool) -> dict[str, Axes]:
    """Adds the axes of the options. An axis stays free only if it has the size of the first axis of its name."""
    first, times = next(iter(ofData)), _timesIn(ofData)

    def wanted(name: str, x: GPUArray) -> Axes:
        if name in ofData:
            return ofData[name]
        if name.startswith("state"):
            return {1: "batch"}
        if name == "mask" and times and not masksTokens:  # it broadcasts to (B, heads, queries, keys)
            queries = {x.ndim - 2: times[0]} if x.shape[-2:-1] != (1,) else {}
            return {x.ndim - 4: "batch", x.ndim - 1: times[-1]} | queries
        if x.ndim > 1 and x.shape[:2] == inputs[first].shape[:2]:
            return ofData[first]
        return {0: "batch"} | ({1: times[0]} if times else {})

    sizes: dict[str, int] = {}
    return {
        name: {
            axis: label
            for axis, label in wanted(name, x).items()
            if 0 <= axis < x.ndim and sizes.setdefault(label, x.shape[axis]) == x.shape[axis]
        }
        for name, x in inputs.items()
    }


def _accepts(forward: Forward, inputs: dict[str, GPUArray], free: dict[str, Axes], sizes: dict[str, int]) -> bool:
    """Whether the module runs on zeros when the free axes of these names have these sizes."""
    zeros = {}
    for name, x in inputs.items():
        shape = [sizes.get(free[name].get(axis, ""), size) for axis, size in enumerate(x.shape)]
        zeros[name] = gpuarray.zeros(shape, x.dtype, device=x.device)
    try:
        for y in forward(zeros).values():
            y.get()  # a bad index is raised here
    except Exception:  # a module may refuse a size in any way
        return False
    return True
