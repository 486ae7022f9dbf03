"""dispatch.cpp, dlpack.cpp, interrupts.cpp, operations.cpp and replay.cpp."""

from collections.abc import Callable
from typing import Any, TypeVar

from gpublas._core.array import GPUArray
from gpublas._core.layout import Layout, Shape
from gpublas._core.pool import Block as PoolBlock

_Function = TypeVar("_Function", bound=Callable[..., Any])

def bind(
    layoutSlot: Any, addressSlot: Any, allocate: Callable[[Layout], GPUArray], watchers: dict[int, Any]
) -> None: ...
def makeCapsule(
    owner: object,
    address: int,
    device: tuple[int, int],
    dtype: tuple[int, int, int],
    shape: Shape,
    strides: Shape,
    flags: int,
    versioned: bool,
    /,
) -> object:
    """A DLPack capsule, which holds `owner` until its deleter runs. Strides are in elements."""

def takeCapsule(
    capsule: object, /
) -> tuple[object, int, tuple[int, int], tuple[int, int, int], Shape, Shape | None, int]:
    """Uses up a capsule, and gives what `makeCapsule` takes, up to the flags. The owner's end runs the deleter."""

def uninterrupted(function: _Function, /) -> _Function:
    """A function or method during which SIGINT is held back. Use the one in gpublas._interrupts."""

def attributesAre(facts: tuple[tuple[object, str, object], ...], /) -> bool:
    """Whether each owner's attribute of that name is that very value. A missing one counts as None."""

def setItems(entries: tuple[tuple[dict[str, Any], str, Any], ...], /) -> None:
    """Stores each value in its dict, under its name."""

def setMainThread(ident: int, /) -> None: ...
def nextSerial() -> int:
    """A number above that of every allocation so far, and below that of every later one."""

class Operation:
    """Calls `function`, or while `watchers` is not empty, `watched` with itself before the arguments.

    After a TypeError from a call with keywords, it calls `refused` with the function and their names.
    """

    __name__: str
    function: Callable[..., Any]
    def __init__(
        self,
        function: Callable[..., Any],
        watchers: dict[int, Any],
        watched: Callable[..., Any],
        refused: Callable[..., Any],
        /,
    ) -> None: ...
    def __call__(self, *args: Any, **options: Any) -> Any: ...

class Ledger:
    """The bytes in live Blocks. If `exact`, the end of each calls the subclass's `freeHeld`."""

    used: int
    peak: int
    exact: bool
    def __init__(self, blockType: type[Block], held: dict[int, list[int]], /) -> None: ...
    def take(self, size: int, nbytes: int, /) -> PoolBlock:
        """A `blockType` of at least `nbytes` > 0, whose size class is `size`: a held one, or from `_takeAnother`."""

class Block:
    """Pops an address from `home`, or raises IndexError, and appends it to `home` at its own end."""

    pool: Any
    home: list[int]
    address: int
    size: int
    serial: int
    def __init__(self, pool: Ledger, home: list[int], size: int, /) -> None: ...

class Planner:
    cache: dict[Any, Any]
    miss: Callable[[tuple[Any, ...]], Any]
    def __call__(self, *args: Any) -> Any: ...

class Launch:
    fields: str
    command: Callable[[bytes], None]
    def __call__(self, *args: Any) -> None: ...

class Plan:
    launch: Callable[..., None]
    result: Layout
    def addHazard(self, index: int, low: int, high: int, exempt: int) -> None: ...
    def __call__(self, out: GPUArray | None, *args: Any) -> GPUArray: ...
