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
    """Whether the thread's work is being recorded."""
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
    """A context for one-off set-up, such as creating a state on first use, which a replay must not repeat."""
    return watchedBy(None)


def hostAccess(what: str) -> None:
    """Announces a read, an upload or a wait, which a recording refuses."""
    if watchers and (watcher := current()):
        watcher.hostAccess(what)


def assume(owner: object, *attributes: str) -> None:
    """The work depends on these attributes: a recording holds only while they are the objects that it first saw.

    One that the same call has already named to `keep` is no assumption, since the call has bound it itself.
    """
    if watchers and (watcher := current()):
        watcher.assume(owner, attributes)


def keep(owner: object, *attributes: str) -> None:
    """The work binds these attributes: each replay binds them to what the recorded call left, or deletes them."""
    if watchers and (watcher := current()):
        watcher.keep(owner, attributes)


def preserve(*arrays: object) -> None:
    """These arrays, and those in these lists, tuples and dicts, stay readable in a recording with `optimize`."""
    if watchers and (watcher := current()):
        watcher.preserve(arrays)


def overlooking(owners: Iterable[object], *attributes: str) -> AbstractContextManager[None]:
    """A context in which `assume` and `keep` pass over these attributes of these objects, so that replays cost less.

    It is for attributes that nothing else changes or reads.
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
    """In a class, an attribute that calls bind, such as a cost's `grad`: reading it is `assume`, and setting it `keep`.

    So a recording that reads what another call has bound holds only until that is bound again.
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
    """A context that names the work inside it, for profiles."""
    watcher = current() if watchers else None
    return watcher.scope(name) if watcher else nullcontext()


def effect(action: Callable[[], object]) -> None:
    """Does a piece of host-side bookkeeping now, and again after each replay."""
    action()
    if watchers and (watcher := current()):
        watcher.effect(action)
