"""An ONNX graph as plain data, and the values that flow through it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gpublas._core.dtypes import FLOATS, DType, HostArray, boolean, float64, int64, wide
from gpublas.onnx._formulas import Term, formulaFor, powerLawFor, wholeNumbers
from gpublas.onnx._sizes import FIX_THE_SIZE, ExportError, Size, Varying, first

_GIVE_BOOL = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}


def widened(dtype: DType) -> DType:
    """The dtype that a file uses. Half types become float32, because runtimes lack many kernels for them."""
    return wide(dtype) if dtype in FLOATS else dtype


@dataclass(frozen=True, eq=False)
class Host:
    """A host array that is equal to any with the same elements."""

    array: HostArray

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Host) or other.array.shape != self.array.shape:
            return False
        return other.array.tobytes() == self.array.tobytes()


def _binary(kind: str, swapped: bool = False) -> Callable[["Value", object], "Value"]:
    return lambda own, other: own.graph.op(kind, other, own) if swapped else own.graph.op(kind, own, other)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph. An operator adds a node, and a number beside a Value takes its dtype."""

    graph: "Graph"
    name: str
    dtype: DType
    sizes: tuple[Size, ...] | None = None  # known for the arguments of an operation, and after `reshape`
    source: "Value | None" = None  # the tensor that this one was reshaped from

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __floordiv__ = _binary("Div")  # for integers of at least 0
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__, __or__, __matmul__, __pow__ = _binary("And"), _binary("Or"), _binary("MatMul"), _binary("Pow")

    @property
    def shape(self) -> tuple[Size, ...]:
        assert self.sizes is not None
        return self.sizes

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def apply(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def shaped(self, shape: Sequence[Size]) -> "Value":
        """The same tensor, now known to have this shape."""
        return replace(self, sizes=tuple(shape))

    def astype(self, dtype: DType) -> "Value":
        if (dtype := widened(dtype)) == self.dtype:
            return self
        return replace(self.apply("Cast", to=dtype), dtype=dtype, sizes=self.sizes)

    def reshape(self, *shape: Size) -> "Value":
        source = self.source or self
        if shape in (self.sizes, source.sizes):
            return self if shape == self.sizes else source
        varying = [size for size in shape if isinstance(size, Varying)]
        # −1 saves a formula. In the place of the batch size, it would hide a wrong size on another axis.
        isLeftOpen = len(varying) == 1 and varying[0] not in self.graph.labels and 0 not in shape and -1 not in shape
        target = [-1 if isLeftOpen and size in varying else size for size in shape]
        result = source.apply("Reshape", target, allowzero=int(-1 not in target))  # else onnxruntime puts a −1 in
        return replace(result, sizes=None if -1 in shape else shape, source=source)

    def transpose(self, *order: int) -> "Value":
        if list(order) == sorted(order):
            return self
        result = self.apply("Transpose", perm=list(order))
        return result if self.sizes is None else result.shaped([self.sizes[axis] for axis in order])

    def expand(self, shape: Sequence[Size]) -> "Value":
        return self if self.sizes == tuple(shape) else self.apply("Expand", list(shape)).shaped(shape)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.apply("Unsqueeze", list(axes)) if axes else self

    def slice(self, axis: int, start: Any, stop: Any, step: int = 1) -> "Value":
        return self.apply("Slice", [start], [stop], [axis], [step])

    def scatter(self, positions: "Value", values: "Value", **attributes: str) -> "Value":
        """A copy with `values` at these positions, which count the elements in C order."""
        flat = self.reshape(-1).apply("ScatterElements", positions.reshape(-1), values.reshape(-1), **attributes)
        return flat.reshape(*self.shape)

    def reduce(self, kind: str, axes: Sequence[int], keepdims: bool = False) -> "Value":
        return self.apply(f"Reduce{kind}", list(axes), keepdims=int(keepdims)) if axes else self


class Node(NamedTuple):
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    layer: str


class Graph:
    """Nodes are added in order, each only once. What no output needs is dropped when the file is written."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Any] = {}  # host arrays, and GPUArrays that are yet to be read
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.labels: dict[Varying, str] = {}  # of the free axes
        self.layer = ""  # that the next nodes belong to
        self._made: dict[object, Any] = {}
        self._axes: dict[Varying, tuple[Value, int]] = {}  # where each known size can be read

    def ops(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """Adds a node with `count` outputs. An input is a Value, a number, a list of sizes, or None to omit it."""
        typed = inputs[1:] if kind == "Where" else inputs
        dtype = next((x.dtype for x in typed if isinstance(x, Value)), int64)
        names = tuple("" if x is None else self._input(x, dtype).name for x in inputs)
        if (key := (kind, names, count, repr(attributes))) not in self._made:
            outputs = tuple(f"/{kind}_{len(self.nodes)}" + f":{index}" * (count > 1) for index in range(count))
            self.nodes.append(Node(kind, names, outputs, attributes, self.layer))
            self._made[key] = [Value(self, name, boolean if kind in _GIVE_BOOL else dtype) for name in outputs]
        return list(self._made[key])

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def _input(self, x: Any, dtype: DType) -> Value:
        if not isinstance(x, list):
            return x if isinstance(x, Value) else self.value(x, dtype)
        if not any(isinstance(size, (Varying, Value)) for size in x):
            return self.constant(np.array(x, int64))
        parts = [[size] if isinstance(size, int) else self.value(size, int64).unsqueeze(0) for size in x]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)  # type: ignore[return-value]

    def input(self, name: str, dtype: DType, shape: tuple[Size, ...]) -> Value:
        self.inputs[name] = Value(self, name, widened(dtype), shape)
        return self.inputs[name]

    def constant(self, array: Any, name: str | None = None) -> Value:
        key = name or (array.dtype, array.shape, array.tobytes())
        if key not in self._made:
            name = f"/{name or f'constant_{len(self.constants)}'}"  # unlike any input's or output's
            self.constants[name] = array
            self._made[key] = Value(self, name, widened(array.dtype), array.shape)
        return self._made[key]  # type: ignore[no-any-return]

    def value(self, x: Any, dtype: DType) -> Value:
        """A Value of this dtype for x, which is a Value, a number that may vary, or host data."""
        if isinstance(x, Varying):
            x = self._size(x) if isinstance(first(x), int) else self._real(x)
        if isinstance(x, Value):
            return x.astype(dtype)
        with np.errstate(over="ignore"):
            return self.constant(np.array(x.array if isinstance(x, Host) else x).astype(widened(dtype)))

    def where(self, condition: Value, x: Any, y: Any) -> Value:
        return self.op("Where", condition, x, y)

    def range(self, count: Any) -> Value:
        return self.op("Range", 0, count, 1)

    def learn(self, value: Value) -> None:
        """Lets later sizes be read from this tensor's shape."""
        for axis, size in enumerate(value.shape):
            if isinstance(size, Varying) and (size not in self.labels or size not in self._axes):
                self._axes.pop(size, None)
                self._axes[size] = value, axis

    def _known(self) -> list[Varying]:
        """The sizes that a formula may use: those of the inputs, and then the others, the newest first."""
        return [*self.labels, *(size for size in reversed(self._axes) if size not in self.labels)]

    def _term(self, term: Term) -> Value:
        sources = (self._axes[factor] for factor in term.factors)
        sizes = (replace(x.apply("Shape"), dtype=int64).apply("Gather", axis) for x, axis in sources)
        size: Value = reduce(operator.mul, sizes)
        size = size if term.divisor == 1 else (size + term.shift) // term.divisor
        return size if term.most is None else size.apply("Min", term.most)

    def _size(self, size: Varying) -> Value:
        if not (formula := formulaFor(size, self._known())):
            raise self._noFormula(size)
        terms = (self._term(term) if weight == 1 else self._term(term) * weight for weight, term in formula.terms)
        total: Value = reduce(operator.add, terms)
        total = total + formula.constant if formula.constant else total
        return total if formula.divisor == 1 else total // formula.divisor

    def _real(self, number: Varying) -> Value:
        if isinstance(first(number), Host):
            raise ExportError(f"it uses a host array that changes with a free size. {FIX_THE_SIZE}")
        if (whole := wholeNumbers(number)) is not None:
            return self._size(whole)
        if not (law := powerLawFor(number, self._known())):
            raise self._noFormula(number)
        factor, size, power = law
        return self._size(size).astype(float64) ** power * factor

    def _noFormula(self, number: Varying) -> ExportError:
        if not self.labels:
            return ExportError("it uses a number that changes from one call to the next")
        cases = (
            f"{value} for " + ", ".join(f"{label}={size.values[trace]}" for size, label in self.labels.items())
            for trace, value in enumerate(number.values)
            if number.values.index(value) == trace
        )
        problem = f"it uses a number that is {'; '.join(cases)}, and no simple formula gives that"
        return ExportError(f"{problem}. {FIX_THE_SIZE}")
