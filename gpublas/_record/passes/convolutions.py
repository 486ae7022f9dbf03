"""Lets a convolution add an array to its result, and apply ReLU, before the result leaves the cache."""

from collections import defaultdict

from gpublas._backends.base import Loop, Space
from gpublas._record.grouping import grouped, overlap
from gpublas._record.ops import Buffer, Op, Operand, Step

_CONVOLUTIONS = ("tiledconv", "TiledConvolve"), ("winograd", "WinogradConvolve")
_ENDINGS = ("activations", "Relu"), ("arithmetic", "Add"), ("binary", "PairAdd")


def finishInConvolutions(step: Step) -> Step:
    """Folds sums and ReLU into the convolution before them, where nothing else needs the convolution's own result."""
    users: dict[Buffer, list[int]] = defaultdict(list)  # ops, by their ids
    for op in step.ops:
        for buffer in {operand.buffer for operand in op.operands}:
            users[buffer].append(id(op))

    def belong(earlier: list[Op], later: list[Op]) -> bool:
        if not earlier[0].runs(*_CONVOLUTIONS):
            return False
        handed, result = earlier[-1].operands[0], later[0].operands[0]
        uses = users[handed.buffer]
        after = uses[uses.index(id(earlier[-1])) + 1 :]
        isSpent = _same(handed, result) or (len(after) == 1 and not step.isObservable(handed.buffer))
        isNext = handed.buffer.isTemporary and after[:1] == [id(later[0])]
        return isNext and isSpent and _fused(earlier + later) is not None

    return step._replace(ops=[_fused(group) or group[0] for group in grouped(step.ops, _isEnding, belong)])


def _isEnding(op: Op) -> bool:
    """Whether it is ReLU or the sum of two arrays, on one run of float32 elements."""
    loop = op.launch.descriptor
    if type(loop) is not Loop or type(loop.geometry) is not Space or not op.runs(*_ENDINGS):
        return False
    isPlain = {loop.kernel.type, *loop.kernel.operands} == {"f32"} and set(loop.geometry.strides) == {(1,)}
    return isPlain and not op.named.get("given")  # which says that a term is a number


def _same(a: Operand, b: Operand) -> bool:
    return a.buffer is b.buffer and (a.offset, a.layout.size) == (b.offset, b.layout.size)


def _fused(group: list[Op]) -> Op | None:
    """The one op that does the group's work, if there is one."""
    convolution, *endings = group
    for ending in endings:
        (handed, *read), (result, *terms) = convolution.operands, ending.operands
        others = [term for term in terms if not _same(term, handed)]
        if convolution.named["rectifies"] or len(others) != len(terms) - 1:
            return None
        if others and (convolution.named["added"] is not None or overlap(others[0], handed)):
            return None
        # It may overwrite what it adds, element for element, but nothing else that it reads.
        added = others[0] if others else convolution.named["added"]
        if any(overlap(x, result) and not (x is added and _same(x, result)) for x in (*read, *others)):
            return None
        convolution = convolution.given(out=result, added=added, rectifies=int(not others))
    return convolution
