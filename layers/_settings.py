"""The settings of layers, costs and optimizers: attributes that are checked when set, and that recordings follow."""

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from gpublas import hooks
from layers._core.checks import ModuleError, ModuleTypeError

Value = TypeVar("Value")


class Setting(Generic[Value]):
    """An attribute that holds `check(the owner's label, its name, the value given, *arguments)`.

    The constructor only assigns to it, so a later assignment is refused in the same way, and changes nothing. After a
    change, the owner's `_checkSettings` may refuse the combination. Then its `_versionToken` moves.
    """

    def __init__(self, check: Callable[..., Value], *arguments: Any) -> None:
        self._check, self._arguments = check, arguments

    def __set_name__(self, kind: type, name: str) -> None:
        self._name = name

    if TYPE_CHECKING:  # without a `__get__`, Python reads the owner's `__dict__` itself, which is much quicker

        def __get__(self, owner: Any, kind: type | None = None) -> Value: ...

    def __set__(self, owner: Any, value: Any) -> None:
        label = getattr(owner, "_label", type(owner).__name__)  # a subclass may assign before it calls the constructor
        value = self._check(label, self._name, value, *self._arguments)
        if hasattr(owner, "_versionToken"):
            hooks.assume(owner, "_versionToken")  # a replay does not repeat the assignment
        old = owner.__dict__.setdefault(self._name, value)
        if old is value or (type(old) is type(value) and old == value):
            return
        owner.__dict__[self._name] = value
        try:
            self._changed(owner, old)
        except BaseException:
            owner.__dict__[self._name] = old
            raise

    def _changed(self, owner: Any, old: Value) -> None:
        if hasattr(owner, "_checkSettings"):
            owner._checkSettings()
        owner.__dict__["_versionToken"] = object()


class ShapeSetting(Setting[Value]):
    """A setting that shapes follow from. A change drops the layer's last pass, or is refused if it has Variables."""

    def _changed(self, owner: Any, old: Value) -> None:
        if old is not None and owner.__dict__.get("_vars"):
            raise ModuleError(f"{owner._label}: {self._name} cannot change once the layer is made; make a new one")
        super()._changed(owner, old)
        owner._rewired()


class AddedSetting(Setting[Value]):
    """A setting that the first release lacked, so that a subclass may have an attribute of its own by that name.

    What counts is in the attribute of the same name after an underscore, whose value in the class is the default, for
    old pickles too. A subclass has the setting only if the constructor was given one of them: see `takeAdded`.
    """

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else vars(owner).get(self._name, getattr(owner, f"_{self._name}"))

    def __set_name__(self, kind: type, name: str) -> None:
        self._name, self._kind = name, kind

    def __set__(self, owner: Any, value: Any) -> None:
        if type(owner) is not self._kind and "_gotAdded" not in vars(owner):
            vars(owner)[self._name] = value
            return
        vars(owner).setdefault(self._name, getattr(owner, f"_{self._name}"))
        try:
            super().__set__(owner, value)
        finally:
            vars(owner)[f"_{self._name}"] = vars(owner)[self._name]  # the old value again, if the new one was refused

    def _changed(self, owner: Any, old: Value) -> None:
        vars(owner)[f"_{self._name}"] = vars(owner)[self._name]
        super()._changed(owner, old)


def takeAdded(owner: Any, **settings: Any) -> None:
    """A constructor's assignments to its `AddedSetting`s, unless all have their defaults."""
    pairs = [(value, getattr(type(owner), f"_{name}")) for name, value in settings.items()]
    if any(type(value) is not type(default) or value != default for value, default in pairs):
        owner._gotAdded = True
        for name, value in settings.items():
            setattr(owner, name, value)


class OfChild:
    """A setting that a child holds and checks. It is read from there, and must be changed there."""

    def __init__(self, child: str, read: Callable[[Any], Any] | None = None) -> None:
        """By default it is the child's attribute of the same name."""
        self._child, self._read = child, read

    def __set_name__(self, kind: type, name: str) -> None:
        self._name = name

    def __get__(self, block: Any, kind: type | None = None) -> Any:
        if block is None:
            return self
        return (self._read or attrgetter(self._name))(getattr(block, self._child))

    def __set__(self, block: Any, value: Any) -> None:
        raise ModuleError(f"{block._label}: {self._name} cannot change here; it is read from the child {self._child!r}")


def checkKind(owner: str, name: str, value: Any, kind: type[Value]) -> Value:
    if not isinstance(value, kind):
        raise ModuleTypeError(f"{owner}: got {type(value).__name__} for {name}, needs an instance of {kind.__name__}")
    return value


def checkCount(owner: str, name: str, value: Any, least: int = 1) -> int:
    """An integer setting."""
    count = hooks.toInteger(owner, name, value)
    if count < least:
        raise ModuleError(f"{owner}: got {name}={count}, needs at least {least}")
    return count


def checkOptionalInteger(owner: str, name: str, value: Any) -> int | None:
    return None if value is None else hooks.toInteger(owner, name, value)
