"""The peers' modules, imported on first use, so that a process loads only the library that it times."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


class _Lazy:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        value = getattr(import_module(self._module), name)
        setattr(self, name, value)  # later look-ups cost what a module's do
        return value


torch: Any = _Lazy("torch")
F: Any = _Lazy("torch.nn.functional")
jax: Any = _Lazy("jax")
jnp: Any = _Lazy("jax.numpy")
cupy: Any = _Lazy("cupy")
onnxruntime: Any = _Lazy("onnxruntime")
openvino: Any = _Lazy("openvino")
gguf: Any = _Lazy("gguf")
llama_cpp: Any = _Lazy("llama_cpp")


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch.compile, as one graph or an error: after a break, it would silently run the rest eagerly."""
    for lazy in (torch, F):  # it cannot trace an import
        vars(lazy).update(vars(import_module(lazy._module)))
    whole: Callable[..., Any] = torch.compile(function, dynamic=False, fullgraph=True)
    return whole
