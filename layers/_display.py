"""How a layer is printed: its settings, its count of parameters, and its children below it."""

import inspect
from enum import Enum
from typing import Any

from layers._settings import OfChild


def describe(layer: Any) -> str:
    count = sum(var.data.size for var in layer._distinctVars())
    title = f"{type(layer).__name__}({', '.join(_settingsOf(layer))})"
    lines = [title + (f"  [{count:,} parameters]" if count else "")]
    for key, child in layer._childLayers().items():
        if key in layer._children or all(below is not layer for below in child._walk()):
            lines.append(f"  {getattr(layer, '_childTitle', str)(key)}: " + repr(child).replace("\n", "\n  "))
    return "\n".join(lines)


def _settingsOf(layer: Any) -> list[str]:
    """The constructor's arguments that differ from their defaults, as far as attributes hold them."""
    shown = []
    for parameter in inspect.signature(type(layer)).parameters.values():
        value = vars(layer).get(parameter.name, parameter.default)
        if isinstance(getattr(type(layer), parameter.name, None), OfChild):
            value = getattr(layer, parameter.name, parameter.default)
        value = value.value if isinstance(value, Enum) else value
        if isinstance(value, (bool, int, float, str, tuple, type(None))) and value != parameter.default:
            shown.append(f"{parameter.name}={value!r}")
    return shown
