from typing import Any, Literal, final

import numpy as np

from gpublas._backends import base

MAX_THREADS: int
PORTABLE_WIDTHS: int

@final
class Command:
    """The exported function `symbol`, with the tail of its struct. Raises `LookupError` if none takes that struct."""

    def __new__(cls, symbol: str, headBytes: int, tail: bytes, releaseGil: bool, library: int = 0, /) -> Command: ...
    def __call__(self, head: bytes, /) -> None: ...

@final
class CommandList:
    """Native commands with their heads. A call runs them in order, without the GIL."""

    def __new__(
        cls, commands: tuple[tuple[base.Command, bytes], ...], places: tuple[base.Place, ...], /
    ) -> CommandList: ...
    def __call__(self, *addresses: int) -> None: ...

def addressOf(symbol: str, /) -> int:
    """The address of something that the extension exports. Raises `LookupError`."""

def allocate(nbytes: int, /) -> int: ...
def free(address: int, /) -> None: ...
def upload(address: int, host: np.ndarray[Any, Any], /) -> None: ...
def download(host: np.ndarray[Any, Any], address: int, /) -> None: ...
def load(path: str, isa: str, /) -> int:
    """Loads a library of kernels for good, and gives its handle, for a `Command`. Raises `OSError`."""

def setThreadCount(count: int, /) -> None:
    """Size the process's one pool. Workers start when they are first needed."""

def threadCount() -> int: ...
def instructionSets() -> tuple[str, ...]:
    """Those that this build can run on this processor, fastest first."""

def pairedProducts() -> Literal["faster", "slower", "imitated", "missing"]:
    """Whether the processor has AVX-512 BF16, and how that compares with widening to float32."""
