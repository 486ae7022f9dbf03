"""Batched matrix products over any views. Every product in the library is planned here."""

from functools import partial
from typing import Any

from gpublas._backends.base import GEMM_FIELDS, Gemm
from gpublas._core.array import GPUArray, allocate, viewOf
from gpublas._core.dtypes import STORAGE
from gpublas._core.launch import Launch, Plan, forgetPlans, planner
from gpublas._core.layout import Layout
from gpublas._ops.axpby import scale
from gpublas._ops.checks import checkBeta, checkDtypes, checkRank, outputOf, toNumber
from gpublas._ops.copying import copyInto
from gpublas._ops.packing import PackingProduct
from gpublas._ops.reductions import planNoTerms

_tf32 = False


def setTF32(enabled: bool) -> None:
    """Lets float32 products on a GPU round their inputs to TF32's 10-bit mantissa, for speed. Off by default.

    Existing recordings keep the setting that they were made with. The CPU ignores it.
    """
    global _tf32
    _tf32 = bool(enabled)
    forgetPlans()


def multiply(call: str, plan: Plan, out: GPUArray | None, a: GPUArray, b: GPUArray, alpha: Any, beta: Any) -> GPUArray:
    """Runs a product's plan by the rules of BLAS, where alpha = 0 reads neither input."""
    if out is None:
        checkBeta(call, out, beta)
    if alpha:
        return plan(out, a, b, None, alpha, beta)
    toNumber(call, "alpha", alpha)
    out = allocate(plan.result) if out is None else out
    return scale(out, out, toNumber(call, "beta", beta))


@planner
def planMatrices(call: str, A: Layout, B: Layout, out: Layout | None, transpA: bool, transpB: bool) -> Plan:
    checkDtypes(call, A=A, B=B)
    checkRank(call, 2, A=A, B=B)
    a, b = flipped(A.expanded(0), transpA), flipped(B.expanded(0), transpB)
    checkInner(call, a, b, described("A", A, transpA), described("B", B, transpB))
    out = outputOf(call, out, A, (a.shape[1], b.shape[2]))
    return planProduct(call, out, out.expanded(0), a, b)


def flipped(groups: Layout, transposed: bool) -> Layout:
    return groups.transposed(0, 2, 1) if transposed else groups


def described(name: str, x: Layout, transposed: bool = False) -> str:
    return f"{name} of shape {x.shape}{', transposed,' if transposed else ''}"


def checkInner(call: str, a: Layout, b: Layout, left: str, right: str) -> int:
    """Checks two stacks of matrices against each other, and returns the number of products."""
    if a.shape[2] != b.shape[1]:
        raise ValueError(f"{call}: {left} has {a.shape[2]} columns, but {right} has {b.shape[1]} rows")
    if a.shape[0] != b.shape[0] and 1 not in (a.shape[0], b.shape[0]):
        raise ValueError(f"{call}: {left} has {a.shape[0]} groups, but {right} has {b.shape[0]}")
    return b.shape[0] if a.shape[0] == 1 else a.shape[0]


@planner
def planProduct(call: str, out: Layout, c: Layout, a: Layout, b: Layout) -> Plan:
    """c (G, m, n), a view of `out`, from a (G or 1, m, k) and b (G or 1, k, n).

    The plan takes `(out, a, b, bias, alpha, beta)`. `bias` is None, unless the backend fuses it and c is dense.
    """
    result = out.fresh()
    replan = partial(planProduct, call, out)
    if not c.size or not a.size:
        return planNoTerms(call, out, result)
    if not all(map(formOf, (c, a, b))):
        return Plan(_Staged(call, c, a, b), c, (a, b), replan, result)

    # BLAS writes rows only, so a column-major C is computed as Cᵀ = Bᵀ·Aᵀ.
    swapped = formOf(c)[0]
    gemm = _gemm(*(flipped(x, True) for x in (c, b, a))) if swapped else _gemm(c, a, b)
    launch = Launch(call, "gemm", c.device, gemm, GEMM_FIELDS, c.device.backend.prepareGemm(gemm))
    if b.readOnly and not swapped and c.device.backend.packs(gemm):
        return Plan(PackingProduct(launch, gemm, b), c, (a, b), replan, result)
    return Plan((lambda C, A, B, *rest: launch(C, B, A, *rest)) if swapped else launch, c, (a, b), replan, result)


def formOf(x: Layout) -> tuple[Any, ...]:
    """(transposed, leading dimension, group stride), or () where BLAS cannot address the matrices as they lie."""
    (groups, rows, columns), (apart, down, across) = x.shape, x.stridesIn(x.shape)
    if groups > 1 and apart < 0:
        return ()
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return False, max(down, columns), apart
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return True, max(across, rows), apart
    return ()


def _gemm(c: Layout, a: Layout, b: Layout) -> Gemm:
    (transA, lda, strideA), (transB, ldb, strideB), (_, ldc, strideC) = formOf(a), formOf(b), formOf(c)
    (batch, m, n), k = c.shape, a.shape[2]
    return Gemm(STORAGE[c.dtype], m, n, k, transA, transB, lda, ldb, ldc, batch, strideA, strideB, strideC, _tf32)


class _Staged:
    """A product through dense copies of the operands that BLAS cannot address."""

    def __init__(self, call: str, *layouts: Layout) -> None:
        self.call = call
        self.layouts = layouts

    def __call__(self, *args: Any) -> None:
        views = [viewOf(array, layout) for array, layout in zip(args, self.layouts, strict=False)]
        c, a, b = (view if formOf(view._layout) else view.copy() for view in views)
        planProduct(self.call, c, c, a, b)(c, a, b, *args[3:])
        if c is not views[0]:
            copyInto(self.call, views[0], c)
