"""Exporting a module to ONNX: the names of its inputs and outputs, and which of their axes are free."""

from collections.abc import Iterator, Mapping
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
from layers._training.route import hasTimeAxis

Axes = dict[int, str]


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
    if not _isData(example):
        raise ModuleTypeError(
            f"exportONNX: got {hooks.brief(example)} for the example, needs an array or a list of them"
        )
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
        free = _freeAxes(module, data, inputs) | checkKind("exportONNX", "axes", axes or {}, dict)
        try:
            onnx.export(forward, inputs, path, axes=free, weights=_weightsOf(module))
        except onnx.ExportError as error:
            raise ModuleError(f"exportONNX: {error}") from None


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
    """The Variables, and the arrays that layers keep as attributes, of which a slice may depend on a free size."""
    held = (
        (f"{index}:{name}", value)
        for index, layer in enumerate(module._walk())
        for name, value in vars(layer).items()
        if isinstance(value, GPUArray) and not name.startswith("_bound")
    )
    return {name: var.data for name, var in module.vars.items()} | dict(held)


def _timeAxisOf(module: Module, x: GPUArray, batchAxis: int) -> int | None:
    """Ids are a sequence, and so are floats of three axes in a network with a layer for sequences."""
    if x.ndim > 1 and x.dtype in hooks.INDICES:
        return 1 - batchAxis
    for layer in module._walk() if x.ndim == 3 else ():
        if hasTimeAxis(layer) or isinstance(layer, Attention):
            return 1 - batchAxis
        if isinstance(layer, Windowed) and len(layer.size) == 1:
            return 2
    return None


def _freeAxes(module: Module, data: Any, inputs: dict[str, GPUArray]) -> dict[str, Mapping[int, str]]:
    """An axis is free only if it has the size that the others of its name have."""
    found = sampleAxes(module, mapLeaves(GPUArray.get, data), {}) or 0
    arrays = list(leavesOf(data))
    batchAxes = list(leavesOf(found)) if isinstance(found, list) else [found] * len(arrays)
    times: dict[int, str] = {}  # by length
    wanted: list[Axes] = []
    for x, batchAxis in zip(arrays, batchAxes, strict=True):
        wanted.append({batchAxis: "batch"})
        if (axis := _timeAxisOf(module, x, batchAxis)) is not None:
            wanted[-1][axis] = times.setdefault(x.shape[axis], f"time{len(times) or ''}")
    for name, x in list(inputs.items())[len(arrays) :]:
        wanted.append(_axesOfOption(name, x, list(times.values())))

    sizes: dict[str, int] = {}
    return {
        name: {
            axis: label
            for axis, label in free.items()
            if 0 <= axis < x.ndim and sizes.setdefault(label, x.shape[axis]) == x.shape[axis]
        }
        for (name, x), free in zip(inputs.items(), wanted, strict=True)
    }


def _axesOfOption(name: str, x: GPUArray, times: list[str]) -> Axes:
    if name.startswith("state"):
        return {1: "batch"}
    if name == "mask" and times:  # it broadcasts to (B, heads, queries, keys)
        queries = {x.ndim - 2: times[0]} if x.shape[-2:-1] != (1,) else {}
        return {x.ndim - 4: "batch", x.ndim - 1: times[-1]} | queries
    return {0: "batch"} | ({1: times[0]} if times else {})
