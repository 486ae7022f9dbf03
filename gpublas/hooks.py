"""For code that is built on gpublas, as `layers` is: telling a recording what Python did, and checking arguments.

docs/hooks.md says when each is needed. A layer or a cost of your own needs none of them.

In the functions that check an argument, `call` and `name` are the names of the caller and of the argument, for the
error message.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any

from gpublas._core.array import GPUArray, contiguous
from gpublas._core.constants import constant
from gpublas._core.device import Device as _Device
from gpublas._core.device import deviceOf as _deviceOf
from gpublas._core.device import scopedDevice
from gpublas._core.dtypes import FLOATS, INDICES, DType, HostArray, toDtype, wide
from gpublas._core.dtypes import STORAGE as _STORAGE
from gpublas._core.expiry import hasValues, withoutValues
from gpublas._core.layout import Shape, toAxis, toInteger, toIntegers
from gpublas._core.tape import (
    Result,
    assume,
    effect,
    hostAccess,
    keep,
    overlooking,
    preserve,
    recording,
    scope,
    unwatched,
    watchers,
)
from gpublas._errors import brief
from gpublas._files import replacing
from gpublas._interrupts import Lock, uninterrupted
from gpublas._ops.checks import toNumber
from gpublas._ops.copying import toHostArray
from gpublas._ops.options import toOption
from gpublas.nn._normfolding import foldingNorms

__all__ = [
    "DTYPES",
    "FLOATS",
    "INDICES",
    "DType",
    "HostArray",
    "Result",
    "Shape",
    "assume",
    "brief",
    "constant",
    "contiguous",
    "deviceOf",
    "effect",
    "foldingNorms",
    "hasValues",
    "hostAccess",
    "keep",
    "newLock",
    "overlooking",
    "preserve",
    "recording",
    "replacing",
    "scope",
    "scopedDevice",
    "signature",
    "toAxis",
    "toDtype",
    "toHostArray",
    "toInteger",
    "toIntegers",
    "toNumber",
    "toOption",
    "uninterrupted",
    "unwatched",
    "watchers",
    "wide",
    "withoutValues",
]

DTYPES = tuple(_STORAGE)
"""Every dtype that an array can have."""

signature: Callable[[GPUArray], Any] = attrgetter("_layout")
"""Arrays with the same signature object have the same shape, strides, dtype and device."""


def deviceOf(name: str | None, call: str = "device") -> _Device:
    """Returns the device of that name, or for None the default, and opens it on first use. Errors begin with `call`."""
    return _deviceOf(name, call)


def newLock() -> AbstractContextManager[object]:
    """Returns a re-entrant lock for use in `with`, which a Ctrl-C cannot leave held."""
    return Lock()
