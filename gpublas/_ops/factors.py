"""Plans a sum of products over labelled axes as a list of calls, from the operands' layouts alone."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

from gpublas._core.array import GPUArray, viewOf
from gpublas._core.dtypes import DType, boolean
from gpublas._core.layout import Layout
from gpublas._ops import statistics
from gpublas._ops.contraction import matmul, vecdot
from gpublas._ops.copying import cast
from gpublas._ops.elementwise import multiply
from gpublas._ops.promotion import promoted
from gpublas._ops.shaping import diagonalView

Label = str | int  # the axes of an ellipsis are numbered from its end: −1, −2, …


class _View(NamedTuple):
    source: int  # the operands are numbered first, and then the results of the calls
    layout: Layout


class _Term(NamedTuple):
    """A view, and a label for each of its axes."""

    view: _View
    labels: list[Label]

    def seenAs(self, layout: Layout, labels: list[Label]) -> "_Term":
        return _Term(_View(self.view.source, layout), labels)


class Contraction:
    """Called with the operands, it gives a new array with the `wanted` axes. The pair of operands with the smallest
    product goes first. Each call is an operation that has a gradient."""

    def __init__(
        self, call: str, operands: Sequence[Layout], labels: Sequence[list[Label]], wanted: list[Label]
    ) -> None:
        self._count = len(operands)
        self._calls: list[tuple[Callable[..., GPUArray], tuple[_View, ...]]] = []
        dtypes = {x.dtype for x in operands}
        self._dtype: DType = promoted(*dtypes) if len(dtypes) > 1 else operands[0].dtype

        views = [_View(k, x) if x.dtype == self._dtype else self._copied(_View(k, x)) for k, x in enumerate(operands)]
        terms = [_diagonals(call, _Term(view, own)) for view, own in zip(views, labels, strict=True)]
        self._sizes: dict[Label, int] = {}
        for label, size in (pair for view, own in terms for pair in zip(own, view.layout.shape, strict=True)):
            if size != 1 and (known := self._sizes.setdefault(label, size)) != size:
                shapes = " and ".join(str(x.shape) for x in operands)
                raise ValueError(f"{call}: shapes {shapes} have the sizes {known} and {size} for one axis")

        # Axes of length 1 are left out until the end, which also broadcasts them.
        last = self._contracted([_squeezed(term) for term in terms], wanted)
        result = self._grouped(last, *([label] * (label in self._sizes) for label in wanted))
        self._result = result if result.source >= self._count and result.layout.contiguous else self._copied(result)

    def __call__(self, *operands: GPUArray) -> GPUArray:
        arrays = dict(enumerate(operands))  # each is read once, and can then be freed
        for number, (function, views) in enumerate(self._calls, self._count):
            arrays[number] = function(*[viewOf(arrays.pop(source), layout) for source, layout in views])
        return viewOf(arrays[self._result.source], self._result.layout)

    def _call(self, function: Callable[..., GPUArray], shape: Sequence[int], *views: _View) -> _View:
        """Plans a call that makes a new array of `shape`."""
        self._calls.append((function, views))
        return _View(self._count + len(self._calls) - 1, views[0].layout.fresh(shape, self._dtype))

    def _copied(self, view: _View) -> _View:
        return self._call(partial(cast, dtype=self._dtype), view.layout.shape, view)

    def _grouped(self, term: _Term, *groups: Sequence[Label]) -> _View:
        """With an axis for each group of labels."""
        source, x = term.view
        axes = [[term.labels.index(label) for label in group] for group in groups]
        shape = tuple(math.prod(x.shape[axis] for axis in group) for group in axes)
        ordered = _View(source, x.transposed(*(axis for group in axes for axis in group)))
        if layout := ordered.layout.reshaped(shape):
            return _View(source, layout)
        copy = self._copied(ordered)
        return _View(copy.source, copy.layout.fresh(shape))

    def _contracted(self, terms: list[_Term], wanted: list[Label]) -> _Term:
        def neededBeyond(*places: int) -> set[Label]:
            return {*wanted, *(label for k, term in enumerate(terms) if k not in places for label in term.labels)}

        def productSize(pair: tuple[int, int]) -> int:
            labels = {*terms[pair[0]].labels, *terms[pair[1]].labels} & neededBeyond(*pair)
            return math.prod(self._sizes[label] for label in labels)

        terms = [self._summed(term, neededBeyond(k)) for k, term in enumerate(terms)]
        while len(terms) > 1:
            i, j = min(combinations(range(len(terms)), 2), key=productSize)
            terms[i] = self._product(terms[i], terms[j], neededBeyond(i, j))
            del terms[j]
        return terms[0]

    def _summed(self, term: _Term, needed: Collection[Label]) -> _Term:
        axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
        if not axes:
            return term
        total = statistics.any if self._dtype == boolean else partial(statistics.sum, dtype=self._dtype)
        return self._made(partial(total, axis=axes), [label for label in term.labels if label in needed], term.view)

    def _product(self, a: _Term, b: _Term, needed: Collection[Label]) -> _Term:
        batch = [label for label in a.labels if label in b.labels and label in needed]
        inner = [label for label in a.labels if label in b.labels and label not in needed]
        rows = [label for label in a.labels if label not in b.labels]
        columns = [label for label in b.labels if label not in a.labels]
        if inner and not (rows or columns):
            groups = [[label] for label in batch]
            return self._made(vecdot, batch, self._grouped(a, *groups, inner), self._grouped(b, *groups, inner))
        x, y = self._grouped(a, batch, rows, inner), self._grouped(b, batch, inner, columns)
        return self._made(matmul if inner else multiply, batch + rows + columns, x, y)

    def _made(self, function: Callable[..., GPUArray], labels: list[Label], *views: _View) -> _Term:
        """The result of a call, seen with an axis for each label."""
        return _Term(self._call(function, [self._sizes[label] for label in labels], *views), labels)


def _diagonals(call: str, term: _Term) -> _Term:
    """With each label once."""
    x, labels = term.view.layout, term.labels
    for first, second in combinations(range(x.ndim), 2):
        if labels[first] == labels[second]:
            if x.shape[first] != x.shape[second]:
                raise ValueError(f"{call}: {labels[first]!r} is repeated for unequal axes of shape {x.shape}")
            others = [label for axis, label in enumerate(labels) if axis not in (first, second)]
            diagonal, _ = diagonalView(call, x, 0, (first, second))
            return _diagonals(call, term.seenAs(diagonal, [*others, labels[first]]))
    return term


def _squeezed(term: _Term) -> _Term:
    x = term.view.layout
    axes = [axis for axis, size in enumerate(x.shape) if size != 1]
    return term.seenAs(x.transposed(*axes), [term.labels[axis] for axis in axes])
