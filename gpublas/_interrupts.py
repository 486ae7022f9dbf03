"""Bookkeeping and locks that Ctrl-C must not leave half done.

Python 3.14 looks for a Ctrl-C after every call of a C function, even an `__enter__`. The `with` block has not begun at
that moment, so `__exit__` never runs. It does not look after a Python function returns, after it reads an attribute or
after it unpacks an iterator. So each `__enter__` here is a Python function that does its work in one of those two ways.
"""

import _thread
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from gpublas._core import _dispatch

__all__ = ["Lock", "uninterrupted"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def uninterrupted(function: _Function, /) -> _Function:
    """A decorator that makes a function or method run to its end: a Ctrl-C is held back until the call returns.

    For an `__enter__`, the KeyboardInterrupt is raised inside the `with` block. Each call costs two system calls, so do
    not use it round every launch.
    """
    whole = _dispatch.uninterrupted(function)
    if getattr(function, "__name__", None) != "__enter__":
        return whole

    @functools.wraps(function)
    def enter(self: object) -> object:
        (result,) = map(whole, [self])
        return result

    return cast(_Function, enter)


if sys.version_info >= (3, 14):

    class Lock(_thread.RLock):
        """A re-entrant lock that a Ctrl-C at the start of a `with` block cannot leave held."""

        _acquired = property(_thread.RLock.acquire)

        def __enter__(self) -> bool:
            return self._acquired

else:
    Lock = _thread.RLock


_dispatch.setMainThread(threading.main_thread().ident or 0)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _dispatch.setMainThread(threading.get_ident()))
