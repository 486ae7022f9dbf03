"""Arrays whose values are gone. They keep their shape and dtype, hold no memory, and any use of them raises."""

from typing import Any, NoReturn

from gpublas._core.array import GPUArray, wrap
from gpublas._errors import RecordError


class _NoAddress:
    """Stands in for an address. Every launch, read and view needs that as a number, so none needs a check."""

    def __index__(self, *other: object) -> NoReturn:
        raise RecordError(
            "the values of this array were not kept, as it was made in a step under record(optimize=True) or under "
            "Trainer. Return it from the recorded function, or leave optimize off. Trainer keeps the results of each "
            "epoch's last step, unless keepResults=False"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mod__ = __index__


_NOWHERE: Any = _NoAddress()


def expire(array: GPUArray) -> None:
    """Makes this one view let go of its memory."""
    array._ptr, array._owner = _NOWHERE, None


def withoutValues(array: GPUArray) -> GPUArray:
    """An array with the same signature that holds no memory. Using its values raises RecordError."""
    return wrap(array._layout, _NOWHERE, None) if array._layout.size else array


def hasValues(array: GPUArray) -> bool:
    """False for what `withoutValues` gives, and for what an optimised step has not kept."""
    return array._ptr is not _NOWHERE
