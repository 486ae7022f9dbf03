"""All that a training run needs to go on bit for bit: Variables, layers' other state, the optimizer, random streams."""

from collections.abc import Iterator
from typing import Any

from gpublas import GPUArray, gpuarray, hooks
from gpublas.random import Generator
from gpublas.training import positionOf, seek
from layers._core.module import Module
from layers._core.tree import Tree
from layers._core.variable import Variable
from layers._optimizers.optimizer import Optimizer
from layers._optimizers.slots import isStored
from layers._settings import checkKind
from layers._storage.tensorfile import FilePath, TensorFile, openTensors, writeTensors
from layers._storage.variables import VariableLoad, latePrefixes, layersOf, storedVariables, streamsOf

# No Variable's name begins with a dot.
_OPTIMIZER = ".optimizer."
_STATE = ".state."


def saveCheckpoint(path: FilePath, module: Module, optimizer: Optimizer | None = None) -> None:
    """Writes what is needed to resume training: the weights, the optimizer's state and the random state.

    If writing fails, any old file is left as it was.
    """
    _checkArguments("saveCheckpoint", module, optimizer)
    if optimizer is not None and not optimizer._writesFiles():
        return
    tensors, shared = storedVariables(module)
    for name, layer, attribute, _ in _statesOf(module):
        if (array := getattr(layer, attribute)) is not None:
            tensors[name] = array
    positions = {name: positionOf(stream) for name, stream in streamsOf(module).items()}
    notes: dict[str, Any] = {"shared": shared, "device": module.device, "random": positions}
    if optimizer is not None:
        tensors |= _prefixed(optimizer._stateArrays())
        notes["optimizer"] = optimizer._label
    writeTensors("saveCheckpoint", path, tensors, notes)


def loadCheckpoint(path: FilePath, module: Module, optimizer: Optimizer | None = None) -> None:
    """Restores what `saveCheckpoint` wrote into an existing module and optimizer, which may be on any device.

    If the file does not fit them, an error is raised and nothing changes.
    """
    _checkArguments("loadCheckpoint", module, optimizer)
    if optimizer is not None:
        optimizer._awaitFiles()
    _restore(path, module, optimizer)


@hooks.uninterrupted
def _restore(path: FilePath, module: Module, optimizer: Optimizer | None) -> None:
    with openTensors("loadCheckpoint", path) as file:
        positions = _checkedPositions(file, module)
        variables = VariableLoad(file, module, converts=False)
        stored = {name.removeprefix(_OPTIMIZER) for name in file.names if name.startswith(_OPTIMIZER)}
        if optimizer is not None:
            _checkOptimizer(file, optimizer, variables, stored)
        states = _roomForStates(file, module)
        file.verify(name for name in file.names if name.startswith("."))  # the Variables have been verified

        variables.makeVars()
        arrays = {} if optimizer is None else _prefixed(optimizer._stateArrays(stored))
        variables.apply()
        for name, array in arrays.items():
            array.set(file.read(name))
        for name, layer, attribute, _ in _statesOf(module):
            setattr(layer, attribute, states[name].set(file.read(name)) if name in states else None)
    for stream, key, draws in positions:
        seek(key, draws, stream)
    if optimizer is not None:
        optimizer._stateLoaded(stored)


def _checkArguments(call: str, module: Module, optimizer: Optimizer | None) -> None:
    checkKind(call, "module", module, Module)
    if optimizer is not None:
        checkKind(call, "optimizer", optimizer, Optimizer)
        optimizer._serve(call, module)


def _prefixed(arrays: dict[str, GPUArray]) -> dict[str, GPUArray]:
    return {_OPTIMIZER + name: array for name, array in arrays.items()}


def _statesOf(module: Tree) -> Iterator[tuple[str, Tree, str, tuple[int | None, ...]]]:
    for prefix, layer in layersOf(module):
        # A layer may name attributes to store, each a float array or None. None in a shape stands for any size.
        for attribute, shape in getattr(layer, "_stateShapes", dict)().items():
            yield _STATE + prefix + attribute, layer, attribute, shape


def _checkedPositions(file: TensorFile, module: Tree) -> list[tuple[Generator | None, int, dict[str, int]]]:
    """Each device counts its own draws. The count of the module's device follows the module to its new one."""
    if (saved := file.note("random", dict)) is None:
        raise file.error("holds weights but no checkpoint; load it with module.load()")
    late, device = latePrefixes(module), file.note("device", str)
    streams = {
        name: stream
        for name, stream in streamsOf(module).items()
        if name in saved or name[: name.rfind(".") + 1] not in late
    }
    if set(saved) != set(streams):
        raise file.error(f"and {module._label} differ in the Generator {min(set(saved) ^ set(streams))!r}")

    positions = []
    for name, stream in streams.items():
        match saved[name]:
            case [key, dict(draws)] if all(type(n) is int and 0 <= n < 1 << 64 for n in (key, *draws.values())):
                positions.append((stream, key, draws | {module.device: draws.get(device, 0)}))
            case _:
                raise file.damaged("random")
    return positions


def _checkOptimizer(file: TensorFile, optimizer: Optimizer, variables: VariableLoad, stored: set[str]) -> None:
    if (kind := file.note("optimizer", str, "no optimizer")) != optimizer._label:
        raise file.error(f"has the state of {kind}, needs that of {optimizer._label}; module.load() takes the weights")

    arrays = optimizer._stateArrays(stored)
    assert optimizer.module is not None
    for prefix, layer in layersOf(optimizer.module):
        for key, shape in variables.awaited.get(layer, {}).items():
            if isStored(prefix + key, stored):
                standIn = Variable(gpuarray.empty(shape, layer.calctype, device=layer.device))
                arrays |= optimizer._newSlot(standIn).named(prefix + key)

    needed = _prefixed(arrays)
    for name, array in needed.items():
        file.check(name, array.shape, [array.dtype])
    file.refuseAny({_OPTIMIZER + name for name in stored} - set(needed), optimizer._label)


def _roomForStates(file: TensorFile, module: Tree) -> dict[str, GPUArray]:
    """For each state in the file, the layer's own array where it fits, which keeps recordings, or else a new one."""
    room = {}
    for name, layer, attribute, shape in _statesOf(module):
        if name in file.names:
            file.check(name, shape, hooks.FLOATS)
            array = gpuarray.empty(file.shapeOf(name), file.dtypeOf(name), device=layer.device)
            own = getattr(layer, attribute)
            room[name] = own if isinstance(own, GPUArray) and hooks.signature(own) is hooks.signature(array) else array
    file.refuseAny({name for name in file.names if name.startswith(_STATE)} - set(room), module._label)
    return room
