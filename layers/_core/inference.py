"""Forward passes that save nothing for a backward pass."""

from contextlib import AbstractContextManager
from contextvars import ContextVar

from gpublas import hooks

inferring: ContextVar[bool] = ContextVar("inferring", default=False)


class _Inference:
    def __init__(self, on: bool) -> None:
        self._on = on
        self._outside: list[bool] = []

    @property
    def isOn(self) -> bool:
        return inferring.get()

    @hooks.uninterrupted
    def __enter__(self) -> None:
        assumeMode()
        self._outside.append(inferring.get())
        inferring.set(self._on)

    @hooks.uninterrupted
    def __exit__(self, *error: object) -> None:
        inferring.set(self._outside.pop())


_WITNESS = _Inference(True)


def assumeMode() -> None:
    """A recording that is being made holds only inside `inference()`, or only outside."""
    hooks.assume(_WITNESS, "isOn")


def inference() -> AbstractContextManager[None]:
    """Returns a context manager, inside which layers keep nothing for a backward pass. This saves memory.

    After such a call, `backward` raises ModuleError, and so does reading an inner layer's `inData`, `data` or `grad`.
    It applies only to the present thread. It does not change the train or eval mode, which `evalMode` does.
    """
    return _Inference(True)


def saving() -> AbstractContextManager[None]:
    """A block in which calls save for a backward pass again, even inside `inference()`."""
    return _Inference(False)
