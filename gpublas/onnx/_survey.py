"""Choosing the sizes at which a function is traced."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gpublas import gpuarray
from gpublas._core.array import GPUArray
from gpublas.onnx._merging import checkNumbers, checkOperations, merged
from gpublas.onnx._sizes import FIX_THE_SIZE, ExportError
from gpublas.onnx._trace import Place, Trace, Weight, traceOf

Sizes = dict[str, int]
"""The size of each free axis, by its name."""

_JOINT_TRACES = 5  # in which all sizes change at once
_FARTHEST = 8192  # the largest size that is traced in order to pass a slice's bound


def _sizesToTry(name: str, given: int) -> Iterator[int]:
    """The sizes to trace an axis at, the most useful first.

    Four sizes in a row show every remainder of a division by up to 4. The large ones show a slice that stops growing.
    """
    near = [given + step for step in (0, 1, 2, 3)]
    far = max(2 * given + 5, 257 if name.startswith("time") else 69)  # 69 spans three strides of 32
    wanted = [2, 3, 5, 4, given, 11] if name == "batch" else [*near, 2, 5, far, far + 7]
    spare = [*(given - step for step in (1, 2, 3)), *(given * times for times in (2, 3, 4, 5)), 3, 4, 6, 7]
    spare += [far + 1, far + 2, 2 * far, 2 * far + 5, 3 * far + 2]
    return (size for size in dict.fromkeys([*wanted, *spare]) if size > 1)


class Survey:
    def __init__(
        self,
        function: Callable[[dict[str, GPUArray]], Any],
        inputs: Mapping[str, GPUArray],
        axes: dict[str, dict[int, str]],
        weights: Mapping[str, GPUArray],
    ) -> None:
        self._function, self._inputs, self._axes = function, inputs, axes
        self._weights = [Weight(name, x) for name, x in weights.items() if x.size and x._layout.contiguous]
        self._given = {label: inputs[name].shape[axis] for name, free in axes.items() for axis, label in free.items()}
        self._traces: dict[tuple[int, ...], Trace | None] = {}
        function({name: x.copy() for name, x in inputs.items()})  # what it sets up on first use is then constant
        self.example = self._trace({name: x.copy() for name, x in inputs.items()})

    def _trace(self, inputs: dict[str, GPUArray]) -> Trace:
        trace = traceOf(self._function, inputs, self._axes, self._weights)
        for x in inputs.values():
            x._layout.device.synchronize()  # a bad index is raised here
        return trace

    def _traced(self, sizes: Sizes) -> Trace | None:
        """The trace on inputs of zeros with these sizes, or None if the function refuses them."""
        key = tuple(sizes.values())
        if key not in self._traces:
            inputs = {}
            for name, x in self._inputs.items():
                shape = [sizes.get(self._axes[name].get(axis, ""), size) for axis, size in enumerate(x.shape)]
                inputs[name] = gpuarray.zeros(shape, x.dtype, device=x.device)
            try:
                self._traces[key] = trace = self._trace(inputs)
            except ExportError:
                raise
            except Exception:  # a function may refuse a size in any way
                if sizes == self._given:
                    raise
                self._traces[key] = None
            else:
                checkOperations(self.example, trace)
        return self._traces[key]

    def _telling(self, base: Sizes, name: str) -> list[int]:
        """A few sizes of one axis that the function accepts, and that give its arrays the fewest axes of length 1."""
        wanted = 6 if name == "batch" else 8
        ones: dict[int, int] = {}
        for size in _sizesToTry(name, self._given[name]):
            if trace := self._traced(base | {name: size}):
                ones[size] = _countOnes(trace)
                if list(ones.values()).count(min(ones.values())) == wanted:
                    break
        return [size for size, count in ones.items() if count == min(ones.values())] or [base[name]]

    def _passSlices(self, base: Sizes, name: str, sizes: list[int]) -> None:
        """Traces beyond each fixed bound, as in `x[:, -512:]`, that these sizes of one axis have not reached."""
        small, large = (self._traced(base | {name: size}) for size in (min(sizes), max(sizes)))
        if not (small and large):
            return
        fixed = {bound for bound, _ in small.overhangs}
        for bound, reached in sorted(large.overhangs - small.overhangs):
            if bound in fixed:
                needed = max(bound, bound * max(sizes) // max(reached, 1))  # the sliced axis may be a strided one
                if needed > _FARTHEST:
                    cure = f"{FIX_THE_SIZE}, or give an example that passes the bound"
                    raise ExportError(f"a slice ends at {bound}, beyond the sizes of {name!r} that are traced. {cure}")
                for margin in (5, 12):
                    self._traced(base | {name: needed + margin})

    def merged(self) -> Trace:
        base = dict(self._given)
        for name in base:
            base[name] = self._telling(base, name)[0]
        choices = {name: self._telling(base, name) for name in base}
        for turn in range(_JOINT_TRACES):
            self._traced({name: sizes[turn % len(sizes)] for name, sizes in choices.items()})
        for name in base:
            self._traced(base | {name: 1})
            self._passSlices(base, name, choices[name])

        traces = [self.example, *filter(None, self._traces.values())]
        # Where a size that varies is 1, strides say nothing and copies are skipped, so those traces are only checks.
        traces.sort(key=_countOnes)
        telling = [trace for trace in traces if _countOnes(trace) == _countOnes(traces[0])]
        whole = merged(telling)
        checkNumbers(traces, len(telling))
        return whole


def _countOnes(trace: Trace) -> int:
    shapes = [*trace.inputShapes, *(place.shape for place in _placesIn([trace.work, trace.outputs]))]
    return sum(size < 2 for shape in shapes for size in shape)


def _placesIn(value: Any) -> Iterator[Place]:
    if isinstance(value, Place):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _placesIn(item)
