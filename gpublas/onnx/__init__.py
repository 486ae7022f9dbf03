"""Exporting a function of arrays to an ONNX file. `layers.exportONNX` does this for a module; see docs/onnx.md.

The function is traced at several sizes (`_survey`), each operation becomes ONNX nodes (`_rules`), and the sizes that
varied between the traces become formulas of the inputs' sizes (`_formulas`).
"""

import os
from collections.abc import Callable, Mapping

from gpublas._core.array import GPUArray
from gpublas._core.launch import checkArrays
from gpublas._core.layout import toAxis
from gpublas._errors import brief
from gpublas.onnx._file import onnxPackage, write
from gpublas.onnx._sizes import ExportError
from gpublas.onnx._survey import Survey
from gpublas.onnx._translation import translate

__all__ = ["ExportError", "export"]


def export(
    function: Callable[[dict[str, GPUArray]], Mapping[str, GPUArray]],
    inputs: Mapping[str, GPUArray],
    path: str | os.PathLike[str],
    *,
    axes: Mapping[str, Mapping[int, str]] | None = None,
    weights: Mapping[str, GPUArray] | None = None,
) -> None:
    """Writes `function`, which maps a dict of named inputs to a dict of named outputs, to an ONNX file.

    `inputs` is an example. `axes` names the axes whose sizes are free, as in {"x": {0: "batch"}}; those with one name
    have one size. An axis stays fixed if the function refuses every other size. `weights` names arrays that the
    function uses. What cannot be exported raises ExportError, and a failure leaves the old file whole.
    """
    onnxPackage()
    if not inputs:
        raise ValueError("export: got no inputs, needs at least one array")
    checkArrays("export", dict(inputs))
    survey = Survey(function, inputs, _checkedAxes(inputs, axes or {}), weights or {})
    translate(survey.example)  # so that a refusal comes before the other sizes are tried
    write(translate(survey.merged()), path)


def _checkedAxes(inputs: Mapping[str, GPUArray], axes: Mapping[str, Mapping[int, str]]) -> dict[str, dict[int, str]]:
    checked: dict[str, dict[int, str]] = {name: {} for name in inputs}
    sizes: dict[str, int] = {}
    for name, free in axes.items():
        if name not in inputs:
            raise ExportError(f"got axes for {brief(name)}, but the inputs are {', '.join(inputs)}")
        if not isinstance(free, Mapping) or not all(isinstance(label, str) and label for label in free.values()):
            raise ExportError(f"got {brief(free)} for the axes of {name}, needs a dict such as {{0: 'batch'}}")
        shape = inputs[name].shape
        for axis, label in free.items():
            checked[name][toAxis(f"the axes of {name}", axis, shape)] = label
            if sizes.setdefault(label, shape[axis]) != shape[axis]:
                raise ExportError(f"the axes called {label!r} have the sizes {sizes[label]} and {shape[axis]}")
    return checked
