"""The hooks through which recording and profiling see what a thread does. They cost one test while neither is on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import get_ident
from typing import TYPE_CHECKING, Any

from gpublas._interrupts import uninterrupted

if TYPE_CHECKING:
    from gpublas._core.array import GPUArray
    from gpublas._core.launch import Launch
    from gpublas._core.layout import Layout
    from gpublas._core.pool import Block


class Watcher:
    """Sees one thread's work. By default it passes everything on to `outer`, the watcher that it is nested in."""

    outer: "Watcher | None" = None
    records = False

    def launch(self, launch: "Launch", head: bytes, arrays: "Sequence[GPUArray | None]") -> None:
        if self.outer:
            self.outer.launch(launch, head, arrays)
        else:
            launch.command(head)

    def take(self, layout: "Layout") -> "Block | Any":
        """Memory for a new array: an object with an `address`, which the array keeps alive."""
        return self.outer.take(layout) if self.outer else layout.device.pool.take(layout.blockBytes, layout.nbytes)

    def hostAccess(self, what: str) -> None:
        if self.outer:
            self.outer.hostAccess(what)

    def assume(self, owner: object, attributes: Sequence[str]) -> None:
        if self.outer:
            self.outer.assume(owner, attributes)

    def keep(self, owner: object, attributes: Sequence[str]) -> None:
        if self.outer:
            self.outer.keep(owner, attributes)

    def preserve(self, arrays: Sequence[object]) -> None:
        if self.outer:
            self.outer.preserve(arrays)

    def dependOn(self, arrays: "Sequence[GPUArray]") -> None:
        """The work uses something that was made from these arrays, so it counts as reading them."""
        if self.outer:
            self.outer.dependOn(arrays)

    def effect(self, action: Callable[[], object]) -> None:
        if self.outer:
            self.outer.effect(action)

    def scope(self, name: str) -> AbstractContextManager[object]:
        """A context around the work of one layer, cost or optimizer."""
        return self.outer.scope(name) if self.outer else nullcontext()


class Scope:
    """One pass through a layer, cost or optimizer."""

    def __init__(self, name: str) -> None:
        self.name = name


class Scoped(Watcher):
    """A watcher that knows which passes the thread is in."""

    scopes: tuple[Scope, ...] = ()  # the outermost first

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        outside = self.scopes
        self.scopes += (Scope(name),)
        try:
            with super().scope(name):
                yield
        finally:
            self.scopes = outside


watchers: dict[int, Watcher] = {}  # the innermost of each thread that has one


def current() -> Watcher | None:
    return watchers.get(get_ident())


def recording() -> bool:
    """Says whether the present thread's work is being recorded."""
    watcher = current()
    while watcher and not watcher.records:
        watcher = watcher.outer
    return watcher is not None


class watchedBy:
    """A context that makes `watcher` the thread's innermost one."""

    def __init__(self, watcher: Watcher | None) -> None:
        self._watcher = watcher

    @uninterrupted
    def __enter__(self) -> None:
        self._thread, self._before = get_ident(), current()
        _install(self._thread, self._watcher)

    @uninterrupted
    def __exit__(self, *error: object) -> None:
        _install(self._thread, self._before)


def _install(thread: int, watcher: Watcher | None) -> None:
    if watcher:
        watchers[thread] = watcher
    else:
        watchers.pop(thread, None)


def unwatched() -> AbstractContextManager[None]:
    """Returns a context manager whose work is hidden from recordings, profiles and tracers.

    Use it for set-up that a replay must not repeat, such as making a state on first use.
    """
    return watchedBy(None)


def hostAccess(what: str) -> None:
    """Declares that the caller is about to read from, upload to or wait for a device, which `record` refuses.

    `what` describes the action in the error message.
    """
    if watchers and (watcher := current()):
        watcher.hostAccess(what)


def assume(owner: object, *attributes: str) -> None:
    """Tells a recording in progress that the work depends on these attributes of `owner`.

    The recording stays valid only while they are the same objects that it first saw. An attribute that the same call
    has already named to `keep` is passed over, since the call has set it itself.
    """
    if watchers and (watcher := current()):
        watcher.assume(owner, attributes)


def keep(owner: object, *attributes: str) -> None:
    """Tells a recording in progress that the work sets these attributes of `owner`.

    Each replay then sets them to what the recorded call left there, or deletes them if that call did.
    """
    if watchers and (watcher := current()):
        watcher.keep(owner, attributes)


def preserve(*arrays: object) -> None:
    """Tells a recording with `optimize` that these arrays must stay readable after the step.

    Arrays inside lists, tuples and dicts count too.
    """
    if watchers and (watcher := current()):
        watcher.preserve(arrays)


def overlooking(owners: Iterable[object], *attributes: str) -> AbstractContextManager[None]:
    """Returns a context manager, inside which `assume` and `keep` ignore these attributes of these objects.

    That makes replays cheaper. Use it only for attributes that nothing else changes or reads.
    """
    return watchedBy(_Overlooker(owners, attributes)) if recording() else nullcontext()


class _Overlooker(Watcher):
    def __init__(self, owners: Iterable[object], attributes: Sequence[str]) -> None:
        self.outer = current()
        self._owners, self._attributes = {id(owner): owner for owner in owners}, attributes

    def assume(self, owner: object, attributes: Sequence[str]) -> None:
        super().assume(owner, self._others(owner, attributes))

    def keep(self, owner: object, attributes: Sequence[str]) -> None:
        if others := self._others(owner, attributes):
            super().keep(owner, others)

    def _others(self, owner: object, attributes: Sequence[str]) -> Sequence[str]:
        return (
            [name for name in attributes if name not in self._attributes] if id(owner) in self._owners else attributes
        )


class Result:
    """A descriptor for an attribute that each call sets, such as a cost's `grad`.

    Reading the attribute calls `assume`, and setting it calls `keep`. So a recording that reads what another call has
    left there is valid only until the attribute is set again.
    """

    def __set_name__(self, kind: type, name: str) -> None:
        self._name = name

    def __get__(self, owner: object, kind: type | None = None) -> Any:
        if owner is None:
            return self
        if watchers:
            assume(owner, self._name)
        return owner.__dict__.get(self._name)

    def __set__(self, owner: object, value: Any) -> None:
        if watchers:
            keep(owner, self._name)
        owner.__dict__[self._name] = value


def scope(name: str) -> AbstractContextManager[object]:
    """Returns a context manager that gives the work inside it a name in profiles."""
    watcher = current() if watchers else None
    return watcher.scope(name) if watcher else nullcontext()


def effect(action: Callable[[], object]) -> None:
    """Calls `action` now and, if a recording is in progress, again after each replay. It is for work on the host."""
    action()
    if watchers and (watcher := current()):
        watcher.effect(action)
