"""The seam between the array layer and a device.

Shapes, dtypes, aliasing, empty arrays and error messages are settled above it: a backend is never handed empty work,
and never an output that overlaps an input, except as the very same view in a `Map`.

Work is prepared once for each signature and then run many times. A kernel's one argument is a plain struct of 8-byte
fields. Its head (addresses, then scalars) changes from call to call; its tail (the geometry) is fixed when prepared.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Flag
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpublas._errors import DeviceError

T = TypeVar("T")

MAX_RANK = 8

# Storage types, in the order of `TypeCode` in cu/include/types.h. The last two hold no data: an `iota` operand reads as
# its own element offset, a `philox` operand as the random bits at that offset.
TYPES = ("f32", "f64", "f16", "bf16", "i32", "i64", "u8", "b8", "i8", "i16", "u16", "iota", "philox")

Command = Callable[[bytes], None]
"""Prepared work. Calling it with the head of its struct queues it on the device's one compute stream."""


class Role(Flag):
    """What a launch does with an array."""

    READ = 1
    WRITE = 2  # what the array held before is of no account afterwards
    UPDATE = READ | WRITE  # it reads the array too, or writes only a part and leaves the rest


class Field(NamedTuple):
    """Eight bytes of a head."""

    name: str
    letter: str  # as in `struct`: P for an array's address, q for i64, Q for u64, d for f64
    role: Role | None = None  # of an array
    blended: bool = False  # a result that is read as well unless the head's `beta` is 0


def lettersOf(fields: Sequence[Field]) -> str:
    return "".join(field.letter for field in fields)


def inputs(*names: str) -> tuple[Field, ...]:
    return tuple(Field(name, "P", Role.READ) for name in names)


RESULT = Field("out", "P", Role.WRITE)
BLENDED_RESULT = RESULT._replace(blended=True)
ALPHA_AND_BETA = Field("alpha", "d"), Field("beta", "d")


class Kernel(NamedTuple):
    """One instance of a functor that `cu/<source>.cu` declares with `KERNEL(skeleton, functor, ...)`."""

    source: str
    skeleton: str  # Map, Reduce, Rows or Each; or Fused, for one of the backend's own
    functor: str
    type: str  # the functor's template argument
    operands: tuple[str, ...]  # Map and Reduce: the storage type of the output, then of each input
    headBytes: int
    text: str = ""  # for a user's kernel: what stands in for the file, compiled when first prepared


class RawLaunch(NamedTuple):
    """A launch of a user's whole CUDA kernel. Letters are those of `struct`."""

    text: str
    entry: str
    head: str  # a letter for each 8 bytes
    parameters: tuple[tuple[int, str], ...]  # of each, its field in the head and its own letter
    grid: tuple[int, ...]
    block: tuple[int, ...]
    sharedBytes: int


class Space(NamedTuple):
    """Nested loops over several operands, innermost first. Strides are in elements."""

    sizes: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]  # [operand][axis]

    def pack(self) -> bytes:
        """The bytes of `Space<N>` in cu/include/geometry.h."""
        padding = (0,) * (MAX_RANK - len(self.sizes))
        words = [len(self.sizes), *(word for row in (self.sizes, *self.strides) for word in row + padding)]
        return struct.pack(f"{len(words)}q", *words)


class Reduction(NamedTuple):
    """One result for each point of `kept` (output and inputs), folded over `folded` (inputs only)."""

    kept: Space
    folded: Space

    def pack(self) -> bytes:
        return self.kept.pack() + self.folded.pack()


class Extent(NamedTuple):
    """The work of a `Rows`, an `Each` or a `Fused` kernel."""

    rows: int
    columns: int

    def pack(self) -> bytes:
        return struct.pack("2q", *self)


Geometry = Space | Reduction | Extent


class Loop(NamedTuple):
    """A kernel, and what it runs over."""

    kernel: Kernel
    geometry: Geometry


class Gemm(NamedTuple):
    """C[g] = alpha·op(A[g])·op(B[g]) + beta·C[g] for g < batch. Row-major, in elements; m, n, k and batch are ≥ 1.

    op(A) is m×k, op(B) is k×n. A leading dimension is at least the length of a stored row. Batch strides are ≥ 0, and
    0 broadcasts an input. Outputs may interleave but share no element. With beta = 0, C is not read.
    """

    type: str  # of A, B and C; half types accumulate in float32
    m: int
    n: int
    k: int
    transA: bool
    transB: bool
    lda: int
    ldb: int
    ldc: int
    batch: int
    strideA: int
    strideB: int
    strideC: int
    tf32: bool  # float32 products may use TF32
    packedB: bool = False  # B is what `preparePacking` made of it


GEMM_FIELDS = (BLENDED_RESULT, *inputs("a", "b", "bias"), *ALPHA_AND_BETA)
GEMM_HEAD = struct.Struct(lettersOf(GEMM_FIELDS))
"""`out` is C. `bias` is 0, or where "bias" is fused, n contiguous values added to each row of C."""


class Trsm(NamedTuple):
    """X becomes op(A)⁻¹·X, in place. Row-major as in `Gemm`. op(A) is n×n, and op(X) is n×sides."""

    type: str  # f32 or f64
    n: int
    sides: int
    lower: bool  # which triangle of op(A) is used; what the other holds is of no account
    unitDiagonal: bool  # the diagonal is taken to hold ones
    transA: bool
    transX: bool
    lda: int
    ldx: int


TRSM_FIELDS = (Field("x", "P", Role.UPDATE), *inputs("a"))
TRSM_HEAD = struct.Struct(lettersOf(TRSM_FIELDS))


class Syrk(NamedTuple):
    """C = alpha·op(A)·op(A)ᵀ, where op(A) is n×k. Row-major as in `Gemm`.

    Unless "mirror" is fused, only the lower triangle of C is of use afterwards.
    """

    type: str  # f32 or f64
    n: int
    k: int
    transA: bool
    lda: int
    ldc: int
    tf32: bool


SYRK_FIELDS = (RESULT, *inputs("a"), Field("alpha", "d"))
SYRK_HEAD = struct.Struct(lettersOf(SYRK_FIELDS))


class Lapack(NamedTuple):
    """A routine of LAPACK on each of a batch of m×n matrices. All arrays are dense, and matrices are column-major.

    potrf and syevd use the lower triangle, and may destroy the other. syevd gives the eigenvectors. gesvd needs m ≥ n.
    """

    routine: str  # a key of `LAPACK_FIELDS`
    type: str  # f32 or f64
    batch: int
    m: int
    n: int
    k: int  # the right sides of getrs, the reflectors of orgqr, or the columns of gesvd's u: 0, n or m


def _lapackFields(**roles: Role) -> tuple[Field, ...]:
    return tuple(
        Field(name, "P", role) for name, role in {**roles, "workspace": Role.WRITE, "info": Role.UPDATE}.items()
    )


LAPACK_FIELDS = {
    "potrf": _lapackFields(a=Role.UPDATE),
    "getrf": _lapackFields(a=Role.UPDATE, pivots=Role.WRITE),
    "getrs": _lapackFields(a=Role.READ, pivots=Role.READ, b=Role.UPDATE),
    "geqrf": _lapackFields(a=Role.UPDATE, tau=Role.WRITE),
    "orgqr": _lapackFields(a=Role.UPDATE, tau=Role.READ),
    "gesvd": _lapackFields(a=Role.UPDATE, s=Role.WRITE, u=Role.WRITE, vt=Role.WRITE),
    "syevd": _lapackFields(a=Role.UPDATE, w=Role.WRITE),
}
"""The heads. `pivots` is int32, and so is `info`, which comes as zeros, and gets LAPACK's code for each matrix."""


class Conv(NamedTuple):
    """One of the three results of the cross-correlation of x (B, C, H, W) with w (O, C/groups, kh, kw) into y.

    The arrays are contiguous and not empty. Pairs are (height, width).
    """

    result: str  # "y"; or "x" or "w" for its gradient, with y's gradient in the place of y
    type: str  # of all three; half types accumulate in float32
    shapes: tuple[tuple[int, ...], ...]  # of x, w and y
    stride: tuple[int, int]
    pad: tuple[int, int]
    dilation: tuple[int, int]
    tf32: bool  # float32 may use TF32
    workspaceLimit: int  # in bytes


CONV_FIELDS = (RESULT, *inputs("first", "second"), Field("workspace", "P", Role.WRITE))
CONV_HEAD = struct.Struct(lettersOf(CONV_FIELDS))
"""The inputs are the other two of x, w and y, in that order."""

CONV_ALIGNMENT = 16
"""Of the addresses in `CONV_HEAD`, in bytes."""

MAX_LINKS = 8
MAX_CHAIN_HEAD_BYTES = 1024
FROM_PRODUCT = -1


class Link(NamedTuple):
    """A Map kernel in a `Chain`. An operand that is handed from link to link has no address in the head."""

    kernel: Kernel
    strides: tuple[tuple[int, ...], ...]  # [operand][axis], as in a `Space`
    sources: tuple[int | None, ...]  # of each input: the number of an earlier link, `FROM_PRODUCT`, or None for memory
    stored: bool  # whether its result goes to memory too


class Chain(NamedTuple):
    """Map kernels that run as one loop, with the bits that they give one by one: each result is rounded to its stored
    type, even if it is only handed on. An output overlaps no other operand, but for the very same view, read earlier.

    The head is those of the links, joined. Where "epilogue" is fused, a product may come first, and then so does its
    head. The innermost axis then runs along the rows of C, and the others count those rows.
    """

    sizes: tuple[int, ...]
    links: tuple[Link, ...]
    product: Gemm | None = None

    @property
    def headBytes(self) -> int:
        return (GEMM_HEAD.size if self.product else 0) + sum(link.kernel.headBytes for link in self.links)


class Bundle(NamedTuple):
    """Small kernels that run side by side, as none writes what another uses. The head is theirs, joined."""

    loops: tuple[Loop, ...]


Descriptor = Loop | Gemm | Trsm | Syrk | Lapack | Conv | RawLaunch | Chain | Bundle
"""All that is fixed about a launch."""


class Place(NamedTuple):
    """A word in the head of one of a graph's commands, which holds one of the call's addresses plus `offset` bytes."""

    command: int
    word: int
    address: int
    offset: int


LEGACY_STREAM = 1


class Sharing(ABC):
    """What it takes to share memory with other libraries on a device where work is queued. Streams are handles."""

    stream: int  # the compute stream

    @abstractmethod
    def expose(self) -> None:
        """Notes that another library may use our memory, so that waiting for the device must cover all our calls."""

    @abstractmethod
    def order(self, first: int, then: int) -> None:
        """Makes later work on `then` wait for what is now queued on `first`. The host does not wait."""

    @abstractmethod
    def waitForAll(self) -> None:
        """Waits for every stream, other libraries' too."""

    @abstractmethod
    def holdUntilIdle(self, lender: object) -> None:
        """Keeps a reference until our queued work is done, without waiting. Destructors may call this at any moment."""

    @abstractmethod
    def holdUntilAllIdle(self, lender: object) -> None:
        """Like `holdUntilIdle`, for other libraries' streams too. The host waits for them."""

    @abstractmethod
    def asCurrent(self, action: Callable[[], T]) -> T:
        """Calls another library's `action` with this device as the thread's current one."""

    @abstractmethod
    def locate(self, address: int) -> str:
        """The name of the device that holds an address, or else words for where it is."""


class Staging:
    """Host memory whose uploads may overlap computing. This one's do not: they are the backend's ordinary ones.

    A round is `reclaim`, writing to `host`, `send`, queueing the work that is to overlap the copy, and `join`.
    """

    def __init__(self, backend: "Backend", nbytes: int) -> None:
        self._backend = backend
        self.host: np.ndarray[Any, Any] = np.empty(nbytes, np.uint8)

    def reclaim(self) -> None:
        """Waits until `host` may be written again."""

    def send(self, address: int, nbytes: int) -> None:
        """Copies the start of `host` to the device, after the work queued so far and beside any that follows."""
        self._backend.upload(address, self.host[:nbytes])

    def join(self) -> None:
        """Makes later work wait for the copy. The host does not wait."""


class Backend(ABC):
    """One device. Every method may be called from any thread."""

    name: str  # "cpu" or "cuda:N"

    fused: frozenset[str] = frozenset()
    """The composites that it runs as one command: "bias" in a product, a product and its "epilogue" in a `Chain`,
    "mirror" in a `Syrk`, and the sources of its `Fused` kernels. With "pairs", those may multiply bfloat16 without
    widening it."""

    hostMemory = False
    """Whether its addresses are the host's, so that NumPy can work on them."""

    sharing: Sharing | None = None
    """None where work is done as it is queued."""

    @abstractmethod
    def allocate(self, nbytes: int) -> int:
        """The address of `nbytes` > 0 fresh bytes, aligned to at least 64. Raises `MemoryError` when there are none."""

    @abstractmethod
    def free(self, address: int) -> None:
        """Give memory back, once the work queued on it is done."""

    @abstractmethod
    def upload(self, address: int, host: np.ndarray[Any, Any]) -> None:
        """Copy a C-contiguous array to the device, in stream order. `host` may be changed as soon as this returns."""

    def openStaging(self, nbytes: int) -> Staging:
        """`nbytes` > 0 of host memory for repeated uploads."""
        return Staging(self, nbytes)

    @abstractmethod
    def download(self, host: np.ndarray[Any, Any], address: int) -> None:
        """Wait for the queued work, then fill a C-contiguous array from the device."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the queued work."""

    def handOver(self, action: Callable[[], None]) -> None:
        """Wait for the queued work, then let another library's blocking `action` use this device's memory."""
        self.synchronize()
        action()

    @abstractmethod
    def prepareKernel(self, kernel: Kernel, geometry: Geometry) -> Command:
        """A launch of `kernel` over `geometry`."""

    @abstractmethod
    def prepareChain(self, chain: Chain) -> Command:
        """Several elementwise kernels as one."""

    def canBundle(self, bundle: Bundle) -> bool:
        """Whether it can run these kernels in one launch, and gains by that."""
        return False

    def prepareBundle(self, bundle: Bundle) -> Command:
        raise DeviceError(f"{self.name} runs its kernels one by one")

    def prepareRaw(self, raw: RawLaunch) -> Command:
        raise DeviceError(f"a RawKernel runs only on CUDA, not on {self.name}; an ElementwiseKernel runs on both")

    @abstractmethod
    def prepareGemm(self, gemm: Gemm) -> Command:
        """A strided-batched product, whose head is `GEMM_HEAD`."""

    def packs(self, gemm: Gemm) -> bool:
        """Whether this product would gain if its B, which never changes, were packed beforehand."""
        return False

    def preparePacking(self, gemm: Gemm) -> tuple[Command, int]:
        """A command with `GEMM_HEAD` that packs `b` into `out`, and the elements of `out`. They serve any m."""
        raise DeviceError(f"{self.name} packs no weights")

    @abstractmethod
    def prepareTrsm(self, trsm: Trsm) -> Command:
        """A triangular solve, whose head is `TRSM_HEAD`."""

    @abstractmethod
    def prepareSyrk(self, syrk: Syrk) -> Command:
        """A symmetric product, whose head is `SYRK_HEAD`."""

    def prepareLapack(self, lapack: Lapack) -> tuple[Command, int]:
        """A command that may wait and cannot be captured, and its bytes of workspace. `hostMemory` does without."""
        raise DeviceError(f"{self.name} has no library for {lapack.routine}")

    def prepareConv(self, conv: Conv) -> tuple[Command, int] | None:
        """A library's convolution, whose head is `CONV_HEAD`, and its bytes of workspace. None if there is none."""
        return None

    @abstractmethod
    def capture(self, commands: Sequence[tuple[Command, bytes]]) -> Callable[[], None]:
        """A function that queues all of `commands`, each with its head, in one call. Nothing runs now."""

    def captureMoving(
        self, commands: Sequence[tuple[Command, bytes]], places: Sequence[Place]
    ) -> Callable[..., None] | None:
        """As `capture`, but each call takes the addresses for `places`, which are in the commands' order.

        None where a graph's addresses are fixed.
        """
        return None

    @abstractmethod
    def mark(self) -> Any:
        """Notes the moment at which the work queued so far ends."""

    @abstractmethod
    def secondsBetween(self, first: Any, second: Any) -> float:
        """The time between two marks that have been waited for."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Labelled facts about the device and its libraries, for `python -m gpublas`."""
