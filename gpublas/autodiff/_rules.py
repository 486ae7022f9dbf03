"""The format of the table of gradients. Each marked operation has one row, made by a function of this file.

    differentiable(divide, x=lambda grad, y: grad / y, y=...)

A formula gives the share of one argument. The names of its parameters say what it is passed, and so what is kept alive,
and protected from writes, for an argument that needs a gradient:

    grad      the result's gradient. For several results it has their structure, with None for one that got none
    x         any argument of the operation, or its default
    result    what the operation returned; `result1` is only the second of several
    saved     the second thing that it returns with `save=True`, which the tracer then asks for
    xLike     only the layout (shape, dtype, size, ndim) of an argument or of `result`
    index     for an argument that is a sequence of arrays, which of them the share is for
    needed    in a joint formula, the names of the arguments whose shares are wanted

A share may be any view, or None for zeros. It may have the broadcast shape and the promoted dtype: it is summed and
cast to the argument's. A formula writes to nothing that it is passed. An argument without a formula has no gradient.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from gpublas._core._dispatch import Operation

_GIVEN_LATER = ("grad", "index", "needed")


class GradientError(RuntimeError, ValueError):
    """A gradient was needed through an operation that has none, or an array that it needs was to be overwritten."""


class Formula(NamedTuple):
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    keeps: tuple[str, ...]  # the parameters that are taken from the call
    joint: tuple[str, ...]  # if it returns the shares of several arguments, their names
    weights: dict[str, str]  # for each argument whose share it writes, the keyword that takes the array


class Rule:
    """One row of the table. `writes` names the arguments that the operation overwrites, where they are not None."""

    def __init__(self, operation: Any, kind: str, writes: str, name: str | None = None) -> None:
        if not isinstance(operation, Operation):
            raise TypeError(f"{operation!r} has a gradient rule, so it needs the mark @operation")
        parameters = inspect.signature(operation.function).parameters
        self.name = name or operation.__name__
        self.kind = kind
        self.arguments = tuple(parameters)
        self.defaults = {key: found.default for key, found in parameters.items() if found.default is not found.empty}
        self.writes = tuple(key for key in writes.split() if key in parameters)
        self.formulas: dict[str, Formula] = {}
        self.sequences: set[str] = set()  # the arguments whose formulas take `index`
        rules[operation] = self

    def add(self, names: list[str], function: Callable[..., Any], joint: bool, **weights: str) -> None:
        known = (*self.arguments, "result", "result1", "saved")
        parameters = tuple(inspect.signature(function).parameters)
        if weights:  # the others say where their shares go
            parameters = tuple(parameter for parameter in parameters if parameter in ("grad", *known))
        keeps = tuple(parameter for parameter in parameters if parameter not in _GIVEN_LATER)
        for key in (*names, *weights, *keeps):
            if key.removesuffix("Like") not in known:
                raise TypeError(f"the gradient of {self.name} names {key}, which is none of {self.arguments}")
        formula = Formula(function, parameters, keeps, tuple(names) if joint else (), weights)
        self.formulas |= dict.fromkeys([*names, *weights], formula)
        self.sequences.update(names if "index" in parameters else ())


rules: dict[Operation, Rule] = {}


def differentiable(operation: Any, writes: str = "out", name: str | None = None, /, **formulas: Any) -> None:
    """A row with a formula for each argument. `name` is what errors call the operation, by default its own."""
    rule = Rule(operation, "differentiable", writes, name)
    for argument, function in formulas.items():
        rule.add([argument], function, joint=False)


def jointly(operation: Any, arguments: str, formula: Callable[..., Any]) -> None:
    """A row with one formula, which returns the shares of `arguments`, names between spaces, in that order."""
    Rule(operation, "differentiable", "out").add(arguments.split(), formula, joint=True)


def weighted(operation: Any, arguments: str, formula: Callable[..., Any], /, **weights: str) -> None:
    """A row for a primitive with weights, whose formula is called as the gradient functions of `gpublas.nn` are.

    It returns the share of the one in `arguments`, or a tuple for several, and is told by `withData` whether the first
    is needed. It writes each needed weight's share, as alpha·new + beta·old, to the keyword that `weights` gives it.
    So it can add to a Variable's gradient with no further launch.
    """
    Rule(operation, "differentiable", "").add(arguments.split(), formula, joint=True, **weights)


def composed(*operations: Any) -> None:
    """Rows for operations that only call others, and are traced through."""
    for operation in operations:
        Rule(operation, "composed", "")


def constant(*operations: Any, writes: str = "out", name: str | None = None) -> None:
    """Rows for operations whose results do not change with a small change of their operands."""
    for operation in operations:
        Rule(operation, "constant", writes, name)


def refused(*operations: Any, writes: str = "out", name: str | None = None) -> None:
    """Rows for operations through which a gradient cannot pass."""
    for operation in operations:
        Rule(operation, "refused", writes, name)


def noGradient(what: str) -> GradientError:
    return GradientError(
        f"{what} has no gradient, but one has to pass through it. Give it stopGradient(x) if it is meant as a "
        "constant, or call it in a layer that has a backward pass of its own"
    )
