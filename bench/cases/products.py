"""Matrix products: plain, grouped, and with a vector."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

from bench.case import Array, Case, Scale, Setup, Shape, Step, bytesIn, label, normals
from bench.libraries import jnp, torch
from bench.systems import System
from bench.targets import Target, faster, inBfloat16, overBest, streaming
from gpublas import Blas, BlasGroup

_ON_GPU = faster("cuda", 0.98, "torch")


def _inOnednn(transA: bool, transB: bool, _: System, a: Array, b: Array) -> Step:
    """The operator that torch.compile makes of a Linear layer. It takes no `out`, and B is its weights' transpose."""
    linear = torch.ops.mkldnn._linear_pointwise.default
    return Step(partial(linear, a.T if transA else a, b if transB else b.T, None, "none", [], ""))


def gemm(shape: Shape, form: str = "NN", dtype: str = "float32", targets: Sequence[Target] = ()) -> Case:
    """In bfloat16, PyTorch calls oneDNN of itself, and NumPy has no BLAS. oneDNN has no float64."""
    (m, k, n), (transA, transB) = shape, (letter == "T" for letter in form)
    return Case(
        f"gemm-bf16 {label(shape)} {form}" if dtype == "bfloat16" else f"gemm {label(shape)} {form} {dtype}",
        normals((k, m) if transA else (m, k), (n, k) if transB else (k, n), dtype=dtype),
        gpublas=lambda a, b, out: Blas.gemm(a, b, out, transA, transB),
        numpy=lambda a, b, out: np.matmul(a.T if transA else a, b.T if transB else b, out=out),
        torch=lambda a, b, out: torch.mm(a.T if transA else a, b.T if transB else b, out=out),
        jax=lambda a, b: (a.T if transA else a) @ (b.T if transB else b),
        onednn=Setup(partial(_inOnednn, transA, transB)) if dtype == "float32" else None,
        without=["numpy"] * (dtype == "bfloat16"),
        out=(m, n),
        flops=2 * m * k * n,
        bytes=(m * k + k * n + m * n) * bytesIn(dtype),
        dtype=dtype,
        tolerance=2**-7 if dtype == "bfloat16" else 100 * float(np.finfo(dtype).eps),
        targets=targets,
    )


def grouped(shape: Shape, layout: str, targets: Sequence[Target]) -> Case:
    groups, m, k, n = shape
    a, b, c = (
        (groups, rows, columns) if layout == "gbp" else (rows, groups, columns)
        for rows, columns in ((m, k), (k, n), (m, n))
    )

    def view(x: Array) -> Array:
        return x if layout == "gbp" else x.swapaxes(0, 1)

    return Case(
        f"grouped {groups} of {label(shape[1:])} {layout}",
        normals(a, b),
        gpublas=lambda a, b, out: BlasGroup.mulTensorBatch(a, b, layout, layout, out, layout),
        numpy=lambda a, b, out: view(np.matmul(view(a), view(b), out=view(out))),
        # Given a strided `out`, bmm takes a slow path; so it returns a view of a new result, as einsum would.
        torch=lambda a, b, out: torch.bmm(a, b, out=out) if layout == "gbp" else view(torch.bmm(view(a), view(b))),
        jax=lambda a, b: view(view(a) @ view(b)),
        out=c,
        flops=2 * groups * m * k * n,
        bytes=0,  # the operands stay in a cache
        targets=targets,
    )


def withVectors(shape: Shape, large: bool) -> Iterator[Case]:
    rows, columns = shape
    for trans in (False, True):
        yield Case(
            f"gemv {label(shape)} {'NT'[trans]}",
            normals(shape, (rows if trans else columns,)),
            gpublas=lambda a, x, out, trans=trans: Blas.mulMatrixOnVector(a, x, out, trans),
            numpy=lambda a, x, out, trans=trans: np.matmul(a.T if trans else a, x, out=out),
            torch=lambda a, x, out, trans=trans: torch.mv(a.T if trans else a, x, out=out),
            jax=lambda a, x, trans=trans: x @ a if trans else a @ x,
            out=(columns if trans else rows,),
            readsOnly=True,
            bytes=4 * (rows * columns + rows + columns),
            targets=streaming(large),
        )
    yield Case(
        f"outer {label(shape)}",
        normals((rows,), (columns,)),
        gpublas=Blas.outer,
        numpy=lambda x, y, out: np.outer(x, y, out=out),
        torch=lambda x, y, out: torch.outer(x, y, out=out),
        jax=lambda x, y: jnp.outer(x, y),
        out=shape,
        bytes=4 * (rows * columns + rows + columns),
        targets=streaming(large),
    )


def cases(scale: Scale) -> Iterator[Case]:
    large = [overBest(0.95, "numpy", "torch"), _ON_GPU]
    shape: Shape
    sides = [4096] if scale.device == "cuda" else [1024] if scale.quick else [1024, 2048]
    for side, dtype, form in product(scale.pick(20, sides), ("float32", "float64"), ("NN", "NT", "TN", "TT")):
        yield gemm((side,) * 3, form, dtype, () if scale.tiny else large)
    for form in scale.pick("NN", ["NN", "NT", "TN"]):
        native = [inBfloat16(overBest(1, "torch")), _ON_GPU] * (not scale.tiny)
        yield gemm((20 if scale.tiny else max(2048, *sides),) * 3, form, "bfloat16", native)
    if not scale.tiny:
        for shape in (64, 784, 256), (32, 256, 1024):
            yield gemm(shape, targets=[overBest(1.15, "numpy", "torch", "jax"), _ON_GPU])
        yield from map(gemm, [(16,) * 3, (64,) * 3, (256,) * 3, (1000, 1030, 1010), (60, 800, 250), (35, 250, 1000)])
        yield from (gemm((64, 256, 784), "NT"), gemm((784, 64, 256), "TN"), gemm((256, 1024, 10)))
        yield from (gemm(shape, dtype="bfloat16") for shape in [(2000, 2060, 1950), (256, 384, 1536)])

    listed = (256, 32, 32, 32)
    for shape, layout in product(
        scale.pick((3, 4, 5, 6), [listed, (250, 30, 36, 28), (16,) + (128,) * 3]), ("gbp", "bgp")
    ):
        yield grouped(shape, layout, [faster("cpu", 1.2, "torch"), _ON_GPU] if shape == listed else ())
    for shape in scale.squares:
        yield from withVectors(shape, shape[0] * shape[1] == scale.large)
