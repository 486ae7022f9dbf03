"""Adding low-rank adapters to a module's Linear layers, saving them alone, and merging them into the weights."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from gpublas import Blas, GPUArray, gpuarray, hooks, random
from layers._core.checks import ModuleError, ModuleTypeError, checkReal
from layers._core.module import Module
from layers._core.variable import Variable
from layers._modules.linear import Linear
from layers._modules.lora import LoRALinear
from layers._settings import checkCount, checkKind
from layers._storage.tensorfile import FilePath, openTensors, writeTensors
from layers._storage.variables import VariableLoad, storedVariables

Net = TypeVar("Net", bound=Module)
_FACTORS = ("loraA", "loraB")


def addLoRA(module: Net, rank: int, alpha: float | None = None, where: Callable[[str], bool] | None = None) -> Net:
    """Adds trainable low-rank adapters to the Linear layers in `module`, freezes the rest, and returns `module`.

    An adapted layer computes x·W + b + (alpha/rank)·x·loraA·loraB, and `alpha` is `rank` by default. `loraA` is
    (insize, rank) and starts as U(±1/√insize). `loraB` is (rank, outsize) and starts at 0, so at first the outputs are
    unchanged.

    `where(name)` chooses the layers, by names such as "blocks[0].attention.query". By default all are chosen, except
    those that share their weights with another kind of layer, such as a tied Embedder.
    """
    checkKind("addLoRA", "module", module, Module)
    rank = checkCount("addLoRA", "rank", rank)
    alpha = rank if alpha is None else checkReal("addLoRA", "alpha", alpha)
    if where is not None and not callable(where):
        raise ModuleTypeError(f"addLoRA: got {type(where).__name__} for where, needs a function of a layer's name")

    linears = _layersOf(module, Linear)
    tied = {var for layer in module._walk() if not isinstance(layer, Linear) for var in layer._vars.values()}
    chosen = {name: x for name, x in linears.items() if (where(name) if where else x._vars.get("W") not in tied)}
    if not chosen:
        raise ModuleError(f"addLoRA: found no Linear layer to adapt in {module._label}; it has {list(linears)}")
    factors = {layer: _newFactors(name, layer, rank) for name, layer in chosen.items()}
    _attach(module, factors, dict.fromkeys(factors, alpha))
    return module


def mergeLoRA(module: Net) -> Net:
    """Adds each adapter's product to its layer's `W`, makes the layer a plain Linear again, and returns `module`.

    A layer whose `W` is shared gets one of its own. What was frozen stays so, until `unfreeze()`.
    """
    adapted = dict.fromkeys(_adapted("mergeLoRA", module).values())
    holders = Counter(var for layer in module._walk() for var in layer._vars.values())
    for layer in adapted:
        wide = hooks.wide(layer.calctype)
        merged, A, B = (layer.getVar(name).data.astype(wide) for name in ("W", *_FACTORS))
        Blas.mulMatrixOnMatrix(A, B, merged.T if layer.transpose else merged, alpha=layer.gain, beta=1)
        _detach(layer, merged.astype(layer.calctype), isShared=holders[layer.getVar("W")] > 1)
    return module


def saveLoRA(path: FilePath, module: Module) -> None:
    """Writes the adapters of `module` to a safetensors file, without the frozen weights.

    The file also holds every other Variable that is not frozen, and any new head that `fromPretrained` made.
    """
    alphas = {name: layer.alpha for name, layer in _adapted("saveLoRA", module).items()}
    kept = {name for name, var in module.vars.items() if name.endswith(_FACTORS) or var._isNewHead or not var.isFrozen}
    tensors = {name: array for name, array in storedVariables(module)[0].items() if name in kept}
    writeTensors("saveLoRA", path, tensors, {"lora": alphas})


def loadLoRA(path: FilePath, module: Net) -> Net:
    """Gives `module` the adapters that `saveLoRA` wrote, with their ranks and alphas, and returns it.

    They replace any adapters that it has. Other Variables in the file are loaded too, and all that are not in it are
    frozen. If the file does not fit the module, an error is raised and nothing changes.
    """
    linears = _layersOf(checkKind("loadLoRA", "module", module, Module), Linear)
    with openTensors("loadLoRA", path) as file:
        if not (noted := file.note("lora", dict)):
            raise file.error("was not written by saveLoRA")
        file.verify(file.names)
        factors, alphas, others = {}, {}, set(file.names)
        for name, alpha in noted.items():
            if name not in linears:
                raise file.error(f"has an adapter for {name!r}, which is no Linear layer of {module._label}")
            if (layer := linears[name]) not in factors:
                _checkAdaptable("loadLoRA", name, layer, (Linear, LoRALinear))
                A, B = (f"{name}.{key}".lstrip(".") for key in _FACTORS)
                file.check(A, (layer.insize, None), hooks.FLOATS)
                file.check(B, (max(1, file.shapeOf(A)[1]), layer.outsize), hooks.FLOATS)
                factors[layer] = [gpuarray.to_gpu(file.read(key), device=layer.device) for key in (A, B)]
                alphas[layer] = checkReal("loadLoRA", "alpha", alpha)
                others -= {A, B}
        file.refuseAny(others - set(module.vars), module._label)
        rest = others and VariableLoad(file, module, True, lambda name: name if name in others else None, strict=False)

        for layer in set(_layersOf(module, LoRALinear).values()):
            _detach(layer)
        _attach(module, factors, alphas)
        if rest:
            rest.apply()
        for name in others:
            module.getVar(name)._setFrozen(False)
    return module


def _layersOf(module: Module, kind: type) -> dict[str, Any]:
    return {prefix[:-1]: layer for prefix, layer in module._namedLayers().items() if isinstance(layer, kind)}


def _adapted(call: str, module: Module) -> dict[str, LoRALinear]:
    if not (found := _layersOf(checkKind(call, "module", module, Module), LoRALinear)):
        raise ModuleError(f"{call}: {module._label} has no adapters; addLoRA() or loadLoRA() gives it some")
    return found


def _checkAdaptable(call: str, name: str, layer: Linear, kinds: tuple[type, ...]) -> None:
    if type(layer) not in kinds:
        why = "has an adapter already" if type(layer) is LoRALinear else f"is a {type(layer).__name__}, not a Linear"
        raise ModuleError(f"{call}: {name or layer._label!r} {why}; leave it out with where=")
    if layer.insize is None:
        raise ModuleError(f"{call}: {name or layer._label!r} has no weights yet; call it once, or give its insize")


def _newFactors(name: str, layer: Linear, rank: int) -> list[GPUArray]:
    _checkAdaptable("addLoRA", name, layer, (Linear,))
    assert layer.insize is not None
    bound = 1 / math.sqrt(layer.insize)
    A = random.uniform(-bound, bound, (layer.insize, rank), device=layer.device)
    return [A, gpuarray.zeros((rank, layer.outsize), device=layer.device)]


@hooks.uninterrupted
def _attach(module: Module, factors: dict[Any, list[GPUArray]], alphas: dict[Any, float]) -> None:
    """The layers change their class, so that whatever refers to one, by any path, gets its adapter."""
    made = {
        layer: [Variable(array.astype(layer.calctype), name) for name, array in zip(_FACTORS, arrays, strict=True)]
        for layer, arrays in factors.items()
    }
    for layer, variables in made.items():
        layer.__class__, layer.alpha = LoRALinear, alphas[layer]
        for var in variables:
            layer.setVar(var.name, var)
    Module.freeze(module)
    for layer in _layersOf(module, LoRALinear).values():
        for name in _FACTORS:
            layer.getVar(name)._setFrozen(False)


@hooks.uninterrupted
def _detach(layer: Any, merged: GPUArray | None = None, isShared: bool = False) -> None:
    if isShared:
        old = layer.getVar("W")
        layer.setVar("W", own := Variable(merged, "W", old._thawed or old.gradReq, old.lrMult, old.wdMult))
        own._setFrozen(old.isFrozen)
    elif merged is not None:
        layer.W = merged
    for name in _FACTORS:
        del layer._vars[name]
    del vars(layer)["alpha"]
    layer.__class__ = Linear
    layer._rewired()
