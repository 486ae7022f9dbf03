"""What a benchmark is: random inputs, one side for each library, and the work that they all do."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

import gpublas
from bench.targets import Target

Item = TypeVar("Item")
Array = Any  # of whichever library runs the side
Shape = tuple[int, ...]
Inputs = Callable[[], Sequence[Array]]

GROUPS = ("steps", "inference", "kernels")  # training steps, whole models that only predict, and the rest
CHECKED_CALL = 5  # of a step. By then a recording is a replay, so the check sees what is timed.


class Step(NamedTuple):
    run: Callable[[], Any]
    read: Callable[[], Any] | None = None  # the results to check, if `run` does not return them
    megabytes: Callable[[], float] | None = None


class Setup(NamedTuple):
    """A side with work to do before the clock starts: `build(system, *arrays)` returns a Step."""

    build: Callable[..., Step]


Side = Callable[..., Any] | Setup | None


@dataclass(frozen=True)
class Case:
    """A side that is a plain function gets the inputs as its library's arrays, and returns a result or a list of them.

    With `out`, an array of that shape follows the inputs. JAX's functions get none: they are jitted, and write into
    their last result, which is donated. CuPy runs NumPy's side unless it has its own.
    """

    name: str
    inputs: Inputs
    _: KW_ONLY
    gpublas: Side
    numpy: Side = None
    torch: Side = None
    jax: Side = None
    cupy: Side = None
    onednn: Side = None  # PyTorch again, with its products through oneDNN where it would call MKL
    onnx: Side = None  # for OpenVINO and onnxruntime
    llamacpp: Side = None
    without: Sequence[str] = ()  # systems that have a side here, and are not to run it
    reference: Side = None  # gets float64 NumPy arrays; by default NumPy's side
    out: Shape | None = None
    flops: float = 0
    bytes: float = 0  # the least that must be read and written
    readsOnly: bool = False  # next to none of the bytes are written
    dtype: str = "float32"
    group: str = "kernels"
    targets: Sequence[Target] = ()
    unlike: Sequence[str] = ()  # peers that do an easier job, and so may be much faster
    stateful: bool = False  # each call changes the next one's result
    tolerance: float = 1e-4  # a share of the largest expected value
    digest: Callable[[list[Array], Sequence[Array]], list[Array]] | None = None  # (results, inputs) to the reference's
    probe: Inputs | None = None  # inputs for the check, where those that are timed give a random result

    def targetsOn(self, device: str) -> list[Target]:
        return [target for target in self.targets if target.device == device]


class Scale(NamedTuple):
    """Which sizes to run. Tiny ones only show that the benchmarks work."""

    device: str = "cpu"
    tiny: bool = False
    quick: bool = False

    def pick(self, tiny: Item, real: Sequence[Item]) -> Sequence[Item]:
        return [tiny] if self.tiny else real

    @property
    def large(self) -> int:
        """Floats that no cache holds: 64 MB, or on a GPU five times an H100's L2."""
        return 1 << 24 if self.device == "cpu" else 1 << 26

    @property
    def lengths(self) -> Sequence[int]:
        return self.pick(96, [1 << 10, 1 << 16, self.large])

    @property
    def squares(self) -> Sequence[Shape]:
        return self.pick((12, 8), [(32, 32), (256, 256), (math.isqrt(self.large),) * 2])

    @property
    def matrices(self) -> Sequence[Shape]:
        """The squares, a tall one and a wide one."""
        return self.pick((12, 8), [*self.squares, (self.large // 16, 16), (16, self.large // 16)])


def dtypeOf(name: str) -> Any:
    """NumPy knows bfloat16 only once ml_dtypes is imported, which takes longer than all else that a worker imports."""
    return gpublas.bfloat16 if name == "bfloat16" else np.dtype(name)


def bytesIn(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


def label(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


@lru_cache(maxsize=4)
def _draws(count: int, seed: int) -> Array:
    draws = np.random.default_rng([count, seed]).standard_normal(count, np.float32)
    draws.flags.writeable = False
    return draws


def normal(shape: Shape, seed: int) -> Array:
    """Standard normal float32 values, the same in every process."""
    return _draws(math.prod(shape), seed).reshape(shape)


def normals(*shapes: Shape, dtype: str = "float32") -> Inputs:
    return lambda: [normal(shape, seed).astype(dtypeOf(dtype), copy=False) for seed, shape in enumerate(shapes)]


def classLabels(shape: Shape, classes: int) -> Array:
    return np.random.default_rng(classes).integers(0, classes, shape)


def changes(results: list[Array], inputs: Sequence[Array]) -> list[Array]:
    """A digest for updates, which would be lost beside the values that they are added to."""
    return [after - before for after, before in zip(results, inputs, strict=False)]
