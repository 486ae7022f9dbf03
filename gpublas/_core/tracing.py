"""The marks through which a tracer sees a thread's operations. `gpublas.autodiff` has the tracers."""

from collections.abc import Callable
from functools import update_wrapper
from threading import get_ident
from typing import TYPE_CHECKING, Any, TypeVar, cast

from gpublas._core import tape
from gpublas._core._dispatch import Operation
from gpublas._core.habits import checkKeywords

if TYPE_CHECKING:
    from gpublas._core.array import GPUArray

Function = TypeVar("Function", bound=Callable[..., Any])


class Follower(tape.Watcher):
    """A watcher that sees whole operations, as well as their launches."""

    def call(self, operation: Operation, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Runs `operation.function`, and returns its result."""
        raise NotImplementedError

    def leave(self, call: str, array: "GPUArray") -> None:
        """Raises if the array needs a gradient."""
        raise NotImplementedError

    def stray(self, call: str, arguments: list[Any]) -> None:
        """Called from another thread, whose work it cannot follow. Raises if that work would lose a gradient."""
        raise NotImplementedError

    def slicing(self, item: slice, size: int) -> None:
        """An axis of this size is being sliced. The view will not show a bound that lies beyond the axis."""


def follower() -> Follower | None:
    """The thread's innermost one."""
    return _innermost(tape.current()) if tape.watchers else None


def _innermost(watcher: tape.Watcher | None) -> Follower | None:
    while watcher is not None and not isinstance(watcher, Follower):
        watcher = watcher.outer
    return watcher


def _watched(operation: Operation, /, *args: Any, **options: Any) -> Any:
    if found := follower():
        return found.call(operation, args, options)
    checkThread(operation.__name__, *args, *options.values())
    return operation.function(*args, **options)


def checkThread(call: str, *arguments: Any) -> None:
    """Raises if another thread's tracer follows an array among the arguments."""
    for thread, watcher in tape.watchers.copy().items():
        if thread != get_ident() and (found := _innermost(watcher)):
            found.stray(call, list(arguments))


def operation(function: Function) -> Function:
    """Marks a function that a tracer takes as one step, by its rule in the table of `gpublas.autodiff`."""
    return cast(Function, update_wrapper(Operation(function, tape.watchers, _watched, checkKeywords), function))


def leaving(call: str, array: "GPUArray") -> None:
    """Announces that an array's values or address go where no tracer can follow them."""
    if found := follower():
        found.leave(call, array)
