"""BLAS on groups of matrices, by the rules of `Blas`.

A tensor in format "gbp" is (group, rows, columns), and one in "bgp" is (rows, group, columns). Neither is copied.
"""

from collections.abc import Sequence
from enum import StrEnum
from itertools import combinations, zip_longest

from gpublas._core.array import GPUArray
from gpublas._core.launch import Plan, checkArrays, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkBeta, checkDtypes, checkRank, outputOf, overlap, shareElements
from gpublas._ops.options import toOption
from gpublas._ops.products import checkInner, described, flipped, multiply, planMatrices, planProduct
from gpublas._ops.reductions import SUM, planSum

__all__ = ["GroupFormat", "mulMatrixGroups", "mulTensorBatch", "mulTensorOnVecGroup", "sumOnTensorGroup"]


class GroupFormat(StrEnum):
    """The order of a tensor's axes: "gbp" has the groups first, and "bgp" has them second."""

    gbp = "gbp"
    bgp = "bgp"


def _order(call: str, name: str, groupFormat: str) -> tuple[int, int, int]:
    """The permutation between a format and "gbp", which is its own inverse."""
    return (0, 1, 2) if toOption(call, name, groupFormat, GroupFormat) == GroupFormat.gbp else (1, 0, 2)


@planner
def _planBatch(
    call: str,
    A: Layout,
    B: Layout,
    out: Layout | None,
    formatA: str,
    formatB: str,
    formatOut: str,
    transpA: bool,
    transpB: bool,
) -> Plan:
    checkDtypes(call, A=A, B=B)
    checkRank(call, 3, A=A, B=B)
    a = flipped(A.transposed(*_order(call, "formatA", formatA)), transpA)
    b = flipped(B.transposed(*_order(call, "formatB", formatB)), transpB)
    groups = checkInner(call, a, b, described(f"A ({formatA})", A, transpA), described(f"B ({formatB})", B, transpB))

    order, shape = _order(call, "formatOut", formatOut), (groups, a.shape[1], b.shape[2])
    out = outputOf(call, out, A, tuple(shape[axis] for axis in order))
    return planProduct(call, out, out.transposed(*order), a, b)


@operation
def mulTensorBatch(
    A: GPUArray,
    B: GPUArray,
    formatA: str = "bgp",
    formatB: str = "bgp",
    out: GPUArray | None = None,
    formatOut: str = "bgp",
    transpA: bool = False,
    transpB: bool = False,
    alpha: float = 1,
    beta: float = 0,
) -> GPUArray:
    """Multiplies each matrix of A by the matching matrix of B, in one launch.

    `formatA`, `formatB` and `formatOut` say which axis of each tensor counts the groups. If A or B has only one group,
    its matrix is used for all. `transpA` and `transpB` transpose each matrix.
    """
    plan = _planBatch("mulTensorBatch", A, B, out, formatA, formatB, formatOut, transpA, transpB)
    return multiply("mulTensorBatch", plan, out, A, B, alpha, beta)


@operation
def mulMatrixGroups(
    As: Sequence[GPUArray],
    Bs: Sequence[GPUArray],
    outs: Sequence[GPUArray] | None = None,
    transpA: bool = False,
    transpB: bool = False,
    alpha: float = 1,
    beta: float = 0,
) -> list[GPUArray]:
    """Returns a list of the matrix products As[g]·Bs[g]. The sizes may differ from pair to pair."""
    call = "mulMatrixGroups"
    lists = {"As": list(As), "Bs": list(Bs)} | ({} if outs is None else {"outs": list(outs)})
    if len(set(map(len, lists.values()))) > 1:
        raise ValueError(f"{call}: the lengths differ: " + ", ".join(f"{k} has {len(v)}" for k, v in lists.items()))
    checkArrays(call, {f"{name}[{g}]": x for name, arrays in lists.items() for g, x in enumerate(arrays)})
    checkBeta(call, outs, beta)

    written = lists.get("outs", [])
    for (g, first), (h, second) in combinations(enumerate(written), 2):
        if shareElements(first, second):
            raise ValueError(f"{call}: outs[{g}] and outs[{h}] overlap")

    # Every group is checked, and every input that an output covers is copied, before the first is written.
    left, right = ([x.copy() if any(overlap(x, y) for y in written) else x for x in lists[k]] for k in ("As", "Bs"))
    groups = list(zip_longest(left, right, written))
    plans = [planMatrices(f"{call} (group {g})", *group, transpA, transpB) for g, group in enumerate(groups)]
    return [multiply(call, plan, out, A, B, alpha, beta) for plan, (A, B, out) in zip(plans, groups, strict=True)]


@planner
def _planSum(call: str, tensor: Layout, out: Layout | None, formatT: str, cols: bool) -> Plan:
    checkDtypes(call, tensor=tensor)
    checkRank(call, 3, tensor=tensor)
    groups = tensor.transposed(*_order(call, "formatT", formatT))
    out = outputOf(call, out, tensor, (groups.shape[0], groups.shape[2 if cols else 1]))
    return planSum(call, SUM, (1 if cols else 2,), out, groups)


@operation
def sumOnTensorGroup(
    tensor: GPUArray,
    out: GPUArray | None = None,
    formatT: str = "bgp",
    cols: bool = True,
    alpha: float = 1,
    beta: float = 0,
) -> GPUArray:
    """Returns the column sums of each matrix, (groups, columns), or with `cols=False` its row sums, (groups, rows)."""
    checkBeta("sumOnTensorGroup", out, beta)
    return _planSum("sumOnTensorGroup", tensor, out, formatT, cols)(out, tensor, alpha, beta)


@planner
def _planOnVectors(call: str, tensor: Layout, vecs: Layout, out: Layout | None, formatT: str, transpT: bool) -> Plan:
    checkDtypes(call, tensor=tensor, vecs=vecs)
    checkRank(call, 3, tensor=tensor)
    checkRank(call, 2, vecs=vecs)
    a, columns = flipped(tensor.transposed(*_order(call, "formatT", formatT)), transpT), vecs.expanded(2)
    groups = checkInner(call, a, columns, described(f"tensor ({formatT})", tensor, transpT), described("vecs", vecs))
    out = outputOf(call, out, tensor, (groups, a.shape[1]))
    return planProduct(call, out, out.expanded(2), a, columns)


@operation
def mulTensorOnVecGroup(
    tensor: GPUArray,
    vecs: GPUArray,
    out: GPUArray | None = None,
    formatT: str = "bgp",
    transpT: bool = False,
    alpha: float = 1,
    beta: float = 0,
) -> GPUArray:
    """Multiplies each matrix (m, n) of `tensor` by its own vector in `vecs` (groups, n), and returns (groups, m).

    With `transpT`, the matrices are (n, m) and their transposes are used.
    """
    plan = _planOnVectors("mulTensorOnVecGroup", tensor, vecs, out, formatT, transpT)
    return multiply("mulTensorOnVecGroup", plan, out, tensor, vecs, alpha, beta)
