"""A trained module, made ready for serving."""

import copy
import os
from enum import Enum
from itertools import cycle
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np

import gpublas
from gpublas import GPUArray, autodiff, hooks
from gpublas.nn import KVCache
from layers._core.checks import Data, ModuleError, ModuleTypeError, mapArrays
from layers._core.inference import inference
from layers._core.module import Module
from layers._core.tree import LAST_CALL
from layers._modules.batchnorm import BatchNorm
from layers._modules.convolution import Conv
from layers._regulars import Regulars
from layers._settings import checkKind
from layers._training.unread import preserveOwnArrays

_PLAIN = GPUArray, int, float, str, np.generic, Enum, type(None)  # options that hold no state
_RECORDED_SHAPES = 56  # a few less than `record` keeps, so that it drops those that have lost their place


class Predictor:
    """Calls a snapshot of `module` in eval mode, as fast as it can be called. `module` itself is left as it is.

    `predictor(data, **options)` takes what the module takes, and returns new arrays. The weights are packed once, each
    BatchNorm is folded into the convolution or Linear layer before it, and the steps are those of
    `record(optimize=True)`, so results may round differently from the module's. Threads may share a Predictor.
    """

    def __init__(self, module: Module) -> None:
        checkKind("Predictor", "module", module, Module)
        for layer in module._walk():
            if layer._awaitedShapes(lambda _: ()):
                raise ModuleError(f"Predictor: {layer._label} has no weights yet; call the module or load it first")
        self._snapshot = Module._setFrozenTo(_withConstants(module), True).evalMode()
        # Work on a GPU goes into one stream, so further workers would only take memory.
        count = (os.cpu_count() or 1) if self.device == "cpu" else 1
        self._workers = [_Worker(self._snapshot) for _ in range(count)]
        self._turns = cycle(self._workers)

    @property
    def device(self) -> str:
        """The name of the device that the snapshot lies on."""
        return self._snapshot.device

    @property
    def calctype(self) -> hooks.DType:
        """The dtype that the snapshot computes in."""
        return self._snapshot.calctype

    def __call__(self, data: Data, **options: Any) -> Data:
        """Runs the module on `data`, a GPUArray or a list of them, and returns its output in new arrays."""
        data = mapArrays("Predictor", data, lambda array: array)
        for name, value in options.items():
            if not self._snapshot._takesOption(name):
                raise TypeError(f"Predictor: {self._snapshot._label} takes no option {name!r}")
            if isinstance(value, np.ndarray):
                raise ModuleTypeError(
                    f"Predictor: got ndarray for {name}, needs a GPUArray; gpuarray.to_gpu() makes one"
                )
        isPlain = not options or _consistsOf(list(options.values()), _PLAIN)
        worker = self._freeWorker() if isPlain else self._workers[0]  # a cache knows the layers of one worker only
        if hooks.watchers and (tracer := autodiff.currentTracer()):
            mapArrays("Predictor", data, lambda array: _checkNoGradient(tracer, array))
            return tracer.aside(worker.serve, data, options)
        return worker.serve(data, options)

    def _freeWorker(self) -> "_Worker":
        """The first idle worker, so that a single thread uses only one. If all are busy, they get calls in turn."""
        for worker in self._workers:
            if not worker.isBusy:
                return worker
        return next(self._turns)

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self._snapshot,)

    def __repr__(self) -> str:
        return f"Predictor({self._snapshot!r})"


class _Worker:
    """Serves one call at a time, with layers and recordings of its own. The weights are those of the snapshot."""

    def __init__(self, snapshot: Module) -> None:
        self.isBusy = False
        self._lock, self._process = hooks.newLock(), os.getpid()
        self._snapshot = snapshot
        self._steps: _Steps | None = None
        self._stepsOfCaches = WeakKeyDictionary[KVCache, _Steps]()  # they hold the cache's memory, and go with it

    def serve(self, data: Data, options: dict[str, Any]) -> Data:
        if self._process != os.getpid():  # a thread that held the lock has not come along into a forked child
            self._lock, self._process, self._steps = hooks.newLock(), os.getpid(), None if self.isBusy else self._steps
        with self._lock:
            try:
                self.isBusy = True
                return self._run(data, options)
            finally:
                self.isBusy = False

    def _run(self, data: Data, options: dict[str, Any]) -> Data:
        if self._steps is None:
            with hooks.unwatched():
                self._steps = _Steps(_Forward(_withConstants(self._snapshot)))
        if not isinstance(cache := options.get("cache"), KVCache):
            return self._steps(data, options)
        if cache not in self._stepsOfCaches:
            self._stepsOfCaches[cache] = _Steps(self._steps.forward.withCache(cache))
        return self._stepsOfCaches[cache](data, {name: value for name, value in options.items() if name != "cache"})


class _Steps:
    """Replays `forward` for the shapes that come most often. Recording each of many would be slower than none."""

    def __init__(self, forward: "_Forward") -> None:
        self.forward, self._recorded = forward, gpublas.record(forward, optimize=True, strict=False)
        self._regulars = Regulars(_RECORDED_SHAPES)

    def __call__(self, data: Data, options: dict[str, Any]) -> Data:
        # Any other object may change between calls, which a replay would not notice.
        if not options or _consistsOf(list(options.values()), (*_PLAIN, KVCache)):
            key = _keyOf(data), *((name, _keyOf(value)) for name, value in options.items())
            if self._regulars.visit(key):
                return self._recorded(data, **options)
        return mapArrays("Predictor", self.forward(data, **options), GPUArray.copy)


def _consistsOf(value: Any, kinds: tuple[type, ...]) -> bool:
    """Whether the value, or everything in its lists, tuples and dicts, is of one of these kinds."""
    if isinstance(value, (list, tuple, dict)):
        return all(_consistsOf(item, kinds) for item in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, kinds)


def _keyOf(value: Any) -> object:
    """A key that tells shapes apart and keeps no argument alive. The recordings have exact keys of their own."""
    if isinstance(value, GPUArray):
        return hooks.signature(value)
    if isinstance(value, (list, tuple)):
        return tuple(map(_keyOf, value))
    if isinstance(value, dict):
        return tuple((name, _keyOf(item)) for name, item in value.items())
    return value if isinstance(value, _PLAIN) else type(value)


class _Forward:
    """The function that is recorded: one forward pass of a worker's copy of the module."""

    def __init__(self, module: Module) -> None:
        self.__name__ = f"{module._label} in a Predictor"
        self._module = module
        self._layers = list(module._walk())
        self._parts = [*self._layers, *module._distinctVars()]
        self._rewrites = any(isinstance(part, BatchNorm | Conv) for part in self._layers)
        self._cache: ref[KVCache] | None = None

    def withCache(self, cache: KVCache) -> "_Forward":
        """A copy that passes the cache to the module, without keeping it alive."""
        other = copy.copy(self)
        other._cache = ref(cache)
        return other

    def __call__(self, data: Data, **options: Any) -> Data:
        if self._cache:
            options["cache"] = self._cache()
        # Nobody else has these layers, so a replay need neither check their settings nor set their results.
        with hooks.overlooking(self._parts, "train", "recompute", "_versionToken", *LAST_CALL), inference():
            try:
                if self._rewrites:
                    return hooks.foldingNorms(self._module, data, **options)
                return self._module(data, **options)
            finally:
                self._module._forgetCall()
                preserveOwnArrays(*self._layers)


def _checkNoGradient(tracer: autodiff.Tracer[Any], array: GPUArray) -> None:
    if tracer.nodeOf(array) is not None:
        raise ModuleError("Predictor: passes no gradient back; call it on stopGradient(data)")


def _withConstants(module: Module) -> Module:
    """A deep copy without gradients, whose Variables and Buffers are constants. Those that are already are shared."""
    replacements: dict[int, Any] = {}
    for var in module._distinctVars():
        replacements[id(var.data)] = hooks.constant(var.data)
        replacements |= {id(each): None for each in (var._grad, var._usedRows) if each is not None}
    return copy.deepcopy(module, replacements)
