"""String options."""

from contextlib import suppress
from enum import StrEnum
from typing import Any, TypeVar

from gpublas._errors import brief

Option = TypeVar("Option", bound=StrEnum)


def toOption(call: str, name: str, value: Any, kind: type[Option]) -> Option:
    """Returns the member of the enum `kind` that the string `value` names, or raises ValueError with the choices."""
    if isinstance(value, str):  # the enum's own error would show an array's values
        with suppress(ValueError):
            return kind(value)
    choices = ", ".join(repr(option.value) for option in kind)
    raise ValueError(f"{call}: got {brief(value)} for {name}, needs one of {choices}")
