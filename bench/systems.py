"""The systems that are timed: how each holds arrays, wraps a step and waits for its results."""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import gpublas
import layers
from bench.case import CHECKED_CALL, Array, Case, Setup, Side, Step, dtypeOf
from bench.libraries import compiled, cupy, gguf, jax, jnp, llama_cpp, onnxruntime, openvino, torch
from gpublas._backends.cpu.cores import usableCores
from gpublas._core.device import deviceOf

Function = Callable[..., Any]


class System:
    """NumPy, and the base of the others."""

    sides: tuple[str, ...] = ("numpy",)  # the fields of a Case that it runs, in order of preference
    skipsKernels = False
    compiles = False

    def __init__(self, device: str) -> None:
        self.device = device

    @classmethod
    def runs(cls, case: Case) -> bool:
        leftOut = cls in map(SYSTEMS.get, case.without) or (cls.skipsKernels and case.group == "kernels")
        return cls._sideOf(case) is not None and not leftOut

    @classmethod
    def _sideOf(cls, case: Case) -> Side:
        return next(filter(None, (getattr(case, side) for side in cls.sides)), None)

    def describe(self) -> str:
        blas = np.show_config("dicts")["Build Dependencies"]["blas"]
        return f"{np.__version__} ({blas['name']} {blas.get('version', '')})"

    def upload(self, host: Array) -> Array:
        return host.copy()

    def download(self, result: Any) -> Array:
        return np.asarray(result)

    def wait(self, result: Any) -> None:
        """Returns once the work that gave `result` is done."""

    def release(self) -> None:
        """Gives a GPU's unused memory back, for the other processes on it."""

    def compile(self, function: Function) -> Function:
        """Wraps a step's forward pass."""
        return function

    def record(self, function: Function) -> Function:
        """Wraps a whole step."""
        return function

    def recordAll(self, function: Function) -> Function:
        """Wraps a step of ours whose results are read from its layers afterwards, so that none may be dropped."""
        return function

    def serve(self, net: Any) -> Function:
        """One of our models, as a function for inference."""

        def eagerly(data: Array) -> Array:
            with layers.inference():
                return net(data)

        return eagerly

    def build(self, case: Case, inputs: list[Array]) -> Step:
        side, arrays = self._sideOf(case), [self.upload(host) for host in inputs]
        assert side is not None
        return side.build(self, *arrays) if isinstance(side, Setup) else self._bind(case, side, arrays)

    def _bind(self, case: Case, function: Function, arrays: list[Array]) -> Step:
        out = [] if case.out is None else [self.upload(np.full(case.out, np.nan, dtypeOf(case.dtype)))]
        return Step(partial(function, *arrays, *out))

    def results(self, case: Case, step: Step, inputs: list[Array]) -> list[Array]:
        """Runs a step that has just been built, and returns what must equal the reference's results."""
        results = self._after(CHECKED_CALL if case.stateful or case.group != "kernels" else 1, step)
        return case.digest(results, inputs) if case.digest else results

    def _after(self, calls: int, step: Step) -> list[Array]:
        for _ in range(calls):
            result = step.run()
        result = step.read() if step.read else result
        return [self.download(part) for part in (result if isinstance(result, (list, tuple)) else [result])]


class Reference(System):
    """NumPy in float64. It is never timed."""

    sides = ("reference", "numpy")

    def upload(self, host: Array) -> Array:
        return host.astype(np.float64 if host.dtype.kind == "f" or host.dtype.name == "bfloat16" else host.dtype)

    def results(self, case: Case, step: Step, inputs: list[Array]) -> list[Array]:
        return self._after(CHECKED_CALL if case.stateful else 1, step)


class Gpublas(System):
    sides = ("gpublas",)

    def describe(self) -> str:
        details = ", ".join(f"{name} {value}" for name, value in deviceOf(None).backend.describe().items())
        return f"{gpublas.__version__} ({details})"

    def upload(self, host: Array) -> Array:
        return gpublas.gpuarray.to_gpu(host)

    def wait(self, result: Any) -> None:
        gpublas.synchronize()

    def release(self) -> None:
        if self.device == "cuda":
            gpublas.memPool.freeHeld()

    def build(self, case: Case, inputs: list[Array]) -> Step:
        self._records = case.group != "kernels"
        return super().build(case, inputs)

    def record(self, function: Function) -> Function:
        return gpublas.record(function, optimize=True) if self._records else function

    def recordAll(self, function: Function) -> Function:
        return gpublas.record(function) if self._records else function

    def serve(self, net: Any) -> Function:
        return layers.Predictor(net)


class GpublasEager(Gpublas):
    skipsKernels = True
    record, recordAll, serve = System.record, System.recordAll, System.serve


class Torch(System):
    sides = ("torch",)

    def __init__(self, device: str) -> None:
        super().__init__(device)
        if device == "cuda":
            torch.cuda.init()
            torch.backends.cudnn.allow_tf32 = False  # float32 on every side

    def describe(self) -> str:
        return f"{torch.__version__} (threads {torch.get_num_threads()})"

    def upload(self, host: Array) -> Array:
        if host.dtype.name == "bfloat16":  # which PyTorch does not take from NumPy
            return self.upload(host.astype(np.float32)).bfloat16()
        return torch.tensor(host, device=self.device)

    def download(self, result: Any) -> Array:
        if torch.is_tensor(result):
            result = (result.float() if result.dtype == torch.bfloat16 else result).detach().cpu()
        return np.asarray(result)

    def wait(self, result: Any) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def release(self) -> None:
        if self.device == "cuda":
            torch.cuda.empty_cache()


class TorchOnednn(Torch):
    sides = ("onednn",)


class TorchCompile(Torch):
    skipsKernels = compiles = True

    def __init__(self, device: str) -> None:
        super().__init__(device)
        import_module("torch._inductor.config").freezing = True  # type: ignore[attr-defined]  # packs for inference

    def compile(self, function: Function) -> Function:
        torch.compiler.reset()  # else shapes seen earlier count towards its limit of recompilations
        return compiled(function)


class TorchGraph(Torch):
    skipsKernels = True

    def record(self, function: Function) -> Function:
        return _CudaGraph(function)


class _CudaGraph:
    """PyTorch's way to capture a whole step: three calls on a side stream, then replays on fixed input tensors."""

    def __init__(self, function: Function) -> None:
        self._function, self._warmUps = function, 3
        self._graph: Any = None

    def __call__(self, *arrays: Array) -> Any:
        if self._warmUps:
            self._warmUps -= 1
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                result = self._function(*arrays)
            torch.cuda.synchronize()
            return result
        if self._graph is None:
            self._graph, self._inputs = torch.cuda.CUDAGraph(), [array.clone() for array in arrays]
            with torch.cuda.graph(self._graph):
                self._result = self._function(*self._inputs)
        for fixed, array in zip(self._inputs, arrays, strict=True):
            fixed.copy_(array)
        self._graph.replay()
        return self._result


class Jax(System):
    sides = ("jax",)

    def describe(self) -> str:
        return str(jax.__version__)

    def upload(self, host: Array) -> Array:
        return jnp.array(host)

    def wait(self, result: Any) -> None:
        jax.block_until_ready(result)

    def build(self, case: Case, inputs: list[Array]) -> Step:
        jax.config.update("jax_enable_x64", case.dtype == "float64")
        return super().build(case, inputs)

    def _bind(self, case: Case, function: Function, arrays: list[Array]) -> Step:
        first = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), jax.eval_shape(function, *arrays))
        return Step(carried(lambda _, *inputs: function(*inputs), first, *arrays))


def carried(function: Function, state: Any, *fixed: Array) -> Function:
    """A JAX step that does `state = function(state, *fixed, *its arguments)` in the state's buffers, and returns it."""
    jitted = jax.jit(function, donate_argnums=0, keep_unused=True)

    def run(*arrays: Array) -> Any:
        nonlocal state
        state = jitted(state, *fixed, *arrays)
        return state

    return run


class Cupy(System):
    """NumPy's functions hand CuPy's arrays on to CuPy."""

    sides = ("cupy", "numpy")

    def describe(self) -> str:
        return str(cupy.__version__)

    def upload(self, host: Array) -> Array:
        return cupy.array(host)

    def download(self, result: Any) -> Array:
        return cupy.asnumpy(result)

    def wait(self, result: Any) -> None:
        cupy.cuda.runtime.deviceSynchronize()

    def release(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()


class Engine(System):
    """Runs ONNX models on NumPy's arrays."""

    sides = ("onnx",)

    def load(self, model: bytes, dtype: str) -> Function:
        """A function from the model's one input to its outputs, which computes in `dtype`."""
        raise NotImplementedError


class OpenVino(Engine):
    def __init__(self, device: str) -> None:
        super().__init__(device)
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it then takes a stub that sends nothing

    def describe(self) -> str:
        return str(openvino.__version__).partition("-")[0]

    def load(self, model: bytes, dtype: str) -> Function:
        core, precision = openvino.Core(), {"float32": "f32", "bfloat16": "bf16"}[dtype]
        settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": usableCores()}
        ready = core.compile_model(core.read_model(model), "CPU", settings | {"PERFORMANCE_HINT": "LATENCY"})
        request = ready.create_infer_request()
        return lambda data: request.infer([data], share_inputs=True, share_outputs=True)[0]


class OnnxRuntime(Engine):
    def __init__(self, device: str) -> None:
        super().__init__(device)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        onnxruntime.disable_telemetry_events()

    def describe(self) -> str:
        return str(onnxruntime.__version__)

    def load(self, model: bytes, dtype: str) -> Function:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usableCores()
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        name = session.get_inputs()[0].name
        return lambda data: session.run(None, {name: data})


class LlamaCpp(System):
    sides = ("llamacpp",)

    def describe(self) -> str:
        return f"{llama_cpp.__version__} (llama-cpp-python, with GGUF {gguf.GGUF_VERSION})"


SYSTEMS: dict[str, type[System]] = {
    "reference": Reference,
    "gpublas": Gpublas,
    "gpublas.eager": GpublasEager,
    "numpy": System,
    "torch": Torch,
    "torch.onednn": TorchOnednn,
    "torch.compile": TorchCompile,
    "torch.graph": TorchGraph,
    "jax": Jax,
    "cupy": Cupy,
    "openvino": OpenVino,
    "onnxruntime": OnnxRuntime,
    "llama.cpp": LlamaCpp,
}
OURS = ("gpublas", "gpublas.eager")
PEERS = {
    "cpu": ("numpy", "torch", "torch.onednn", "torch.compile", "jax", "openvino", "onnxruntime", "llama.cpp"),
    "cuda": ("torch", "torch.graph", "cupy"),
}
