"""One call of a function, as a list of operations on views of numbered memories."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gpublas import gpuarray
from gpublas._backends.base import Role
from gpublas._core import tape
from gpublas._core._dispatch import Operation
from gpublas._core.array import GPUArray, wrap
from gpublas._core.dtypes import DType, HostArray
from gpublas._core.launch import Launch
from gpublas._core.layout import Layout
from gpublas._core.tracing import Follower
from gpublas._errors import brief
from gpublas._ops.copying import cast
from gpublas._ops.shaping import broadcast_to
from gpublas.autodiff._calls import arraysIn, changed
from gpublas.autodiff._memory import contains, serialOf
from gpublas.autodiff._rules import rules as gradientRules
from gpublas.nn import RecurrentStack
from gpublas.onnx._graph import Host
from gpublas.onnx._rules import RULES
from gpublas.onnx._sizes import ExportError, Size

# These only make a view or call `fill`, although the table of gradients takes each as one step.
_LIKES = gpuarray.empty_like, gpuarray.zeros_like, gpuarray.ones_like, gpuarray.full_like
_TRACED_THROUGH: set[object] = {broadcast_to, *_LIKES}
_HARMLESS_ACCESS = ("an upload", "a wait")
_NO_BOUND = 2**31 - 1  # a slice up to this or more means the whole axis


class Place(NamedTuple):
    """An array: where it lies in a memory, counted in elements. An axis of length 1 has the stride 0."""

    memory: int | None  # None for an empty array
    offset: Size
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    dtype: DType


@dataclass(frozen=True, eq=False)
class Weight:
    name: str
    array: GPUArray


class Memory(NamedTuple):
    """A dense array, and what it held when it was first used: an input's name, a Weight, a Host, or None for zeros."""

    shape: tuple[Size, ...]
    dtype: DType
    content: Any
    isNew: bool


class Step(NamedTuple):
    operation: Operation
    layers: tuple[str, ...]  # that it was called in, the outermost first
    arguments: dict[str, Any]
    results: list[Place]
    written: list[bool]  # false for a result that is only a view of an argument


class Trace(NamedTuple):
    memories: list[Memory]
    steps: list[Step]
    outputs: dict[str, Place]
    axes: dict[str, dict[int, str]]
    overhangs: frozenset[tuple[int, int]] = frozenset()  # each slice's bound that lay beyond its axis, and that size

    @property
    def inputShapes(self) -> list[tuple[Size, ...]]:
        return [memory.shape for memory in self.memories[: len(self.axes)]]

    @property
    def work(self) -> list[Step]:
        """The steps other than copies, since whether a view needs one depends on which of its sizes are 1."""
        return [step for step in self.steps if step.operation is not cast]


def refusal(layers: Sequence[str], problem: str) -> ExportError:
    within = f" (in {' > '.join(layers[:-1])})" if len(layers) > 1 else ""
    return ExportError(f"{layers[-1] if layers else 'the function'}{within} cannot be exported: {problem}")


def traceOf(
    function: Callable[[dict[str, GPUArray]], Any],
    inputs: dict[str, GPUArray],
    axes: dict[str, dict[int, str]],
    weights: Sequence[Weight],
) -> Trace:
    """Calls the function once, and returns what it did. The inputs must be new, dense arrays."""
    watcher = _Watcher(inputs, weights)
    try:
        with tape.watchedBy(watcher):
            outputs = function(dict(inputs))
    finally:
        if watcher.refusal:  # the function may have caught it, or put another error in its place
            raise watcher.refusal from None
    if not (isinstance(outputs, Mapping) and outputs and all(type(x) is GPUArray for x in outputs.values())):
        raise ExportError(f"the function returned {brief(outputs)}, needs a dict of one or more arrays")
    if clashes := outputs.keys() & inputs.keys():
        raise ExportError(f"an input and an output are both called {min(clashes)!r}")
    places = {name: watcher.placeOf(x) for name, x in outputs.items()}
    return Trace(watcher.memories, watcher.steps, places, axes, frozenset(watcher.overhangs))


class _Allocation(NamedTuple):
    layout: Layout
    address: int
    byOperation: bool


class _Watcher(Follower, tape.Scoped):
    def __init__(self, inputs: dict[str, GPUArray], weights: Sequence[Weight]) -> None:
        self.memories: list[Memory] = []
        self.steps: list[Step] = []
        self.overhangs: set[tuple[int, int]] = set()
        self.refusal: ExportError | None = None
        self._weights: dict[int, list[Weight]] = {}
        self._allocations: dict[int, _Allocation] = {}  # of this call, by serial number
        self._numbers: dict[object, int] = {}  # of the memories
        self._computed: set[int] = set()  # the serial numbers of the inputs, and of all that a step has written
        self._kept: list[GPUArray] = []
        self._running: str | None = None  # the operation whose own work this is
        for weight in weights:
            self._weights.setdefault(serialOf(weight.array), []).append(weight)
        for name, x in inputs.items():
            if x.size:
                self._allocations[serialOf(x)] = _Allocation(x._layout, x._ptr, False)
                self._computed.add(serialOf(x))
                self._numbers[serialOf(x)] = len(self.memories)
            self.memories.append(Memory(x.shape, x.dtype, name, True))

    def _layers(self) -> tuple[str, ...]:
        return tuple(scope.name.removesuffix(" forward") for scope in self.scopes)

    def _refuse(self, problem: str) -> NoReturn:
        self.refusal = self.refusal or refusal(self._layers(), problem)
        raise self.refusal

    def take(self, layout: Layout) -> Any:
        """Memory from `empty` is zeroed, so that what it holds at its first use is the same in each trace."""
        block = super().take(layout)
        if not self._running:
            layout.device.backend.upload(block.address, np.zeros(layout.nbytes, np.uint8))
        self._allocations[block.serial] = _Allocation(layout, block.address, bool(self._running))
        return block

    def call(self, operation: Operation, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        row = gradientRules.get(operation)
        if self._running or row is None:
            return operation.function(*args, **options)
        if operation not in RULES:
            if row.kind == "composed" or operation in _TRACED_THROUGH:
                return operation.function(*args, **options)
            self._refuse(f"{row.name} has no counterpart in ONNX")

        args = tuple(list(value) if _isIterator(value) else value for value in args)
        options = {name: list(value) if _isIterator(value) else value for name, value in options.items()}
        given = row.defaults | dict(zip(row.arguments, args, strict=False)) | options
        if "operands" in row.arguments:  # einsum's *operands
            given |= {"operands": args[1:], "out": options.get("out")}
        arguments = {name: changed(value, self._described) for name, value in given.items()}
        targets = [x for name in row.writes for _, x in arraysIn(given.get(name))]
        if any(x.size and serialOf(x) not in self._allocations for x in targets):
            self._refuse(f"{row.name} writes to an array that outlives the call, and a file has no such state")
        try:
            self._running = row.name
            returned = operation.function(*args, **options)
        finally:
            self._running = None

        results = [x for _, x in arraysIn(returned[0] if given.get("save") else returned)] or targets
        read = {serialOf(x) for _, x in arraysIn(list(given.values()))}
        written = [bool(x.size and (targets or serialOf(x) not in read)) for x in results]
        self.steps.append(Step(operation, self._layers(), arguments, list(map(self.placeOf, results)), written))
        self._computed.update(serialOf(x) for x, isWritten in zip(results, written, strict=True) if isWritten)
        return returned

    def _described(self, value: Any) -> Any:
        if type(value) is GPUArray:
            return self.placeOf(value)
        if isinstance(value, (np.ndarray, np.generic, range)):
            return Host(np.array(value)) if np.ndim(value) else value.item()  # type: ignore[union-attr]
        return value._sizes if isinstance(value, RecurrentStack) else value

    def placeOf(self, x: GPUArray) -> Place:
        if not x.size:
            return Place(None, 0, x.shape, (0,) * x.ndim, x.dtype)
        key, start = self._enter(x)
        if self.memories[self._numbers[key]].dtype != x.dtype:
            self._refuse("it reads an array's bytes as another dtype")
        offset = (x._ptr - start) // x.dtype.itemsize
        return Place(self._numbers[key], offset, x.shape, x._layout.stridesIn(x.shape), x.dtype)

    def _enter(self, x: GPUArray) -> tuple[object, int]:
        """Numbers x's memory if it is not known yet, and returns its key and its address.

        If that memory is older than the call and is no weight, only the span that x covers is taken.
        """
        key: object = serialOf(x)
        content: Any = None
        if allocation := self._allocations.get(serialOf(x)):
            layout, start = allocation.layout, allocation.address
            if allocation.byOperation:
                layout = layout.fresh((layout.size,))
        elif weight := next((w for w in self._weights.get(serialOf(x), ()) if contains(w.array, x)), None):
            key, content, layout, start = weight, weight, weight.array._layout, weight.array._ptr
        else:
            layout, start = x._layout, x._ptr + x._layout.low
            if not layout.contiguous:
                layout = layout.fresh(((layout.high - layout.low) // x.dtype.itemsize,))
            key = (start, layout.size, layout.dtype)
            self._kept.append(x)  # so that its address is not used again
        if key not in self._numbers:
            if content is None and not (allocation and allocation.byOperation):
                values = _read(layout, start)
                content = Host(values) if not allocation or values.tobytes().strip(b"\0") else None
            self._numbers[key] = len(self.memories)
            self.memories.append(Memory(layout.shape, layout.dtype, content, bool(allocation)))
        return key, start

    def launch(self, launch: Launch, head: bytes, arrays: Sequence[GPUArray | None]) -> None:
        """A kernel outside the operations, such as `arange` or a user's, may only make constants."""
        for operand in () if self._running else launch.operands(head, arrays):
            serial = serialOf(operand.array)
            isChanged = Role.WRITE in operand.role and (serial in self._numbers or serial not in self._allocations)
            if operand.array.size and (serial in self._computed or isChanged):
                self._refuse(f"the kernel {launch.call} has no counterpart in ONNX")
        super().launch(launch, head, arrays)

    def slicing(self, item: slice, size: int) -> None:
        bounds = (abs(int(bound)) for bound in (item.start, item.stop) if bound is not None and not self._running)
        self.overhangs.update((bound, size) for bound in bounds if size < bound < _NO_BOUND)

    def hostAccess(self, what: str) -> None:
        if what not in _HARMLESS_ACCESS:
            self._refuse(f"it makes {what}, and a file cannot hold what Python then does")

    def leave(self, call: str, array: GPUArray) -> None:
        if serialOf(array) in self._computed and not self._running:
            self._refuse(f"{call} takes an array out of gpublas, and a file cannot hold what is done with it there")

    def stray(self, call: str, arguments: list[Any]) -> None:
        if any(serialOf(x) in self._computed for _, x in arraysIn(arguments)):
            self._refuse(f"it calls {call} on another thread")


def _isIterator(value: Any) -> bool:
    return hasattr(value, "__next__")


def _read(layout: Layout, address: int) -> HostArray:
    with tape.unwatched():
        return wrap(layout.fresh(), address, None).get()
