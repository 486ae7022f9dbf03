"""What the compiler and the launch geometry can tell of our CUDA kernels without a GPU."""

import re
from functools import cache

import numpy as np
import pytest

from gpublas import Blas, MatVec, gpuarray
from gpublas._backends import sources, structs
from gpublas._backends.base import Bundle, Chain, Extent, Kernel, Link, Loop, Reduction, Space
from gpublas._backends.cuda import compiler
from gpublas._backends.cuda.bundles import scheduleBundle
from gpublas._backends.cuda.chains import scheduleChain
from gpublas._backends.cuda.schedule import residentBlocks, schedule, unitsOf
from layers import Activation, Adam, CrossEntropy, Linear, MomentumSGD
from tests.support import python

pytestmark = pytest.mark.usefixtures("cuda")

# Every type that a functor is declared for, except that one half type stands for both.
TYPES = {
    "REALS": ["f32", "f64"],
    "FLOATS": ["f32", "f64", "f16"],
    "INTEGER": ["i64"],
    "INTEGERS": ["i64", "i32"],
    "SIGNED": ["f32", "f64", "i64", "i32"],
    "SIMPLE": ["f32", "f64", "i64", "i32", "u8"],
    "BITS": ["b8", "u8", "i32", "i64"],
    "BYTES": ["u8"],
    "SINGLE": ["f32"],
    "NUMBERS": ["f32", "f64", "i64"],
    "WIDTHS": ["f32", "f64", "f16", "u8"],
    "STORED": ["f32", "f64", "f16", "bf16", "i32", "i64", "u8", "b8"],
}
WIDE = r"(?:\.\w+)*\.(?:v4\.[fub]32|v2\.[fub]64|b128)"  # the end of a 128-bit load or store
KERNELS = [*sources.declarations(), *sources.declarations("fused")]
FILES = sorted({declaration.source for declaration in KERNELS})

# Stores each operand in the functor's own type, and makes the random ones Philox.
PRELUDE = """
namespace gb {
#include "skeletons/map.cuh"
#include "skeletons/reduce.cuh"
#include "skeletons/rows.cuh"
#include "skeletons/each.cuh"
#include "skeletons/fused.cuh"
#include "%s.cu"
template <class A> using Kept = Choose<same<A, u32> || same<A, u64>, philox, A>;
template <class F, class... A> MapKernel<F, Kept<A>...> mapOf(Types<A...>);
template <class F, bool COLUMNS, class... A>
ReduceKernel<F, COLUMNS, decltype(F{}.finish(typename F::Acc{})), A...> reduceOf(Types<A...>);
}
#define INSTANCE(name, resident, ...) \\
    namespace gb { using name##_t = __VA_ARGS__; } \\
    extern "C" __global__ void __launch_bounds__(256, resident) name(const __grid_constant__ gb::name##_t a) { \\
        a.run(); \\
    }
"""
LOOPS = {
    "Map": ["decltype(mapOf<{0}>(MapSignature<{0}>{{}}))"],
    "Reduce": [f"decltype(reduceOf<{{0}}, {columns}>(ReduceInputs<{{0}}>{{{{}}}}))" for columns in ("false", "true")],
    "Rows": ["RowsKernel<{0}>"],
    "Each": ["EachKernel<{0}>"],
    "Fused": ["FusedKernel<{0}>"],
}


@cache
def sourceOf(file, everyType):
    """All the kernels of a file in one text, for every type or only for the first."""
    lines = [
        f"INSTANCE({kernel.functor}_{name}_{number}, {residentBlocks(kernel.functor, [name])}, "
        f"{loop.format(f'{kernel.functor}<{name}>')})"
        for kernel in KERNELS
        if kernel.source == file
        for name in TYPES[kernel.types][: None if everyType else 1]
        for number, loop in enumerate(LOOPS[kernel.skeleton])
    ]
    return PRELUDE % file + "\n".join(lines)


def stackBytes(cubin):
    """Each function's frame size, which holds its spills and local arrays: EIATTR_FRAME_SIZE in `.nv.info`."""
    (table,), (count, names) = np.frombuffer(cubin, "<u8", 1, 0x28), np.frombuffer(cubin, "<u2", 2, 0x3C)
    sections = np.frombuffer(cubin, "<u4,<u4,<u8,<u8,<u8,<u8,V24", count, table).tolist()
    offset, size = next(s[4:6] for s in sections if cubin.startswith(b".nv.info\0", sections[names][4] + s[0]))
    info, frames = cubin[offset : offset + size], []
    while info:
        length = int.from_bytes(info[2:4], "little") if info[0] == 4 else 0
        frames += [int.from_bytes(info[8:12], "little")] * (info[1] == 0x11)
        info = info[4 + length :]
    return frames


def framesOf(file, architecture, everyType):
    source = sourceOf(file, everyType)
    frames = stackBytes(compiler.compileCubin(source, architecture))
    assert len(frames) >= source.count("\nINSTANCE(")
    return frames


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("file", FILES)
def test_every_kernel_compiles_and_none_uses_local_memory(file, architecture):
    assert not any(framesOf(file, architecture, True))


@pytest.mark.parametrize("architecture", [75, 100, 120])
def test_every_kernel_compiles_for_the_other_architectures(architecture):
    """NVRTC 13's fast mode halves the time. It stays on for the rest of a process, so this needs one of its own."""
    script = f"""
        from tests.backends.test_cuda_kernels import FILES, compiler, framesOf

        if not compiler.version().startswith("12."):
            compiler.OPTIONS += ("--Ofast-compile=max",)
        for file in FILES:
            framesOf(file, {architecture}, False)
    """
    python(script, timeout=1200)


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(
    ("source", "functor", "compute", "operands"),
    [
        ("extrema", "ArgMax", "i64", ("i64", "u8")),
        ("extrema", "ArgMin", "f32", ("i64", "f16")),
        ("sums", "Sum", "i64", ("i64", "b8")),
        ("sums", "L2Norm", "f32", ("bf16", "bf16")),
    ],
)
def test_reductions_with_the_longest_packs_use_no_local_memory(source, functor, compute, operands, architecture):
    acrossColumns = Reduction(Space((64,), ((1,), (1,))), Space((64,), ((64,),)))
    planned = schedule(Kernel(source, "Reduce", functor, compute, operands, 40), acrossColumns, 132, 0)
    assert planned.entry.endswith("columns")
    assert not any(stackBytes(compiler.compileCubin(planned.source, architecture)))


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(("dtype", "columns"), [("f32", 8192), ("f64", 4096), ("bf16", 8192)])
@pytest.mark.parametrize(
    ("source", "functor", "headBytes"),
    [
        ("attention", "AttentionWeights", 200),
        ("crossentropy", "CrossEntropy", 128),
        ("crossentropy", "SoftCrossEntropy", 168),
        ("layernorm", "LayerNormGrad", 40),
        ("rmsnorm", "RMSNormGrad", 40),
        ("groupnorm", "GroupNorm", 72),
        ("groupnorm", "GroupNormGrad", 64),
        ("instancenorm", "InstanceNormGrad", 64),
    ],
)
def test_the_longest_kept_rows_stay_in_registers(source, functor, headBytes, dtype, columns, architecture):
    """These keep the most beside their rows."""
    planned = schedule(Kernel(source, "Rows", functor, dtype, (), headBytes), Extent(4096, columns), 132, 0)
    assert "KEPT_PACKS 0" not in planned.source
    assert not any(stackBytes(compiler.compileCubin(planned.source, architecture)))


def chainOf(dtype, *functors):
    """Each link takes the result of the one before, and its other inputs from memory. All are stored."""
    links = []
    for source, functor in functors:
        path = sources.pathOf(source, "Map")
        count, fields = 1 + len(structs.inputsOf(path, functor)), len(structs.fieldsOf(path, functor, True))
        compute = "f64" if dtype == "f64" else "f32"
        kernel = Kernel(source, "Map", functor, compute, (dtype,) * count, 8 * (count + max(fields, 1)))
        origins = (len(links) - 1 if links else None, *[None] * (count - 2))
        links.append(Link(kernel, ((1,),) * count, origins, True))
    return scheduleChain(Chain((1 << 20,), tuple(links)), 132).source


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("dtype", ["f32", "f64", "f16"])
@pytest.mark.parametrize(
    "functors",
    [
        [("arithmetic", "Add"), ("activations", "Gelu"), ("binary", "PairAdd")],
        [("activations", "GeluGrad"), ("activations", "SiluGrad"), ("dropout", "Masked"), ("arithmetic", "Add")] * 2,
    ],
    ids=["short", "longest"],
)
def test_chains_move_128_bits_and_use_no_local_memory(functors, dtype, architecture):
    source = chainOf(dtype, *functors)
    assert not any(stackBytes(compiler.compileCubin(source, architecture)))
    ptx = compiler.compilePtx(source, architecture)
    assert len(re.findall(r"\bld(?!\.param)" + WIDE, ptx)) == source.count(".fetched()")
    assert len(re.findall(r"\bst(?!\.param)" + WIDE, ptx)) == len(functors)


@pytest.mark.parametrize("architecture", [80, 90])
def test_the_heaviest_bundle_moves_128_bits_and_uses_no_local_memory(architecture):
    """These have the largest totals, and so the most shared memory."""
    columns = Reduction(Space((64,), ((1,), (1,))), Space((64,), ((64,),)))
    kinds = [("sums", "Sum", "f64", "f16"), ("sums", "L2Norm", "f64", "f64"), ("extrema", "ArgMax", "f32", "f32")]
    kernels = [Kernel(source, "Reduce", functor, wide, (wide, x), 40) for source, functor, wide, x in kinds]
    tally = Loop(Kernel("costs", "Each", "Tally", "f32", (), 56), Extent(1, 1))
    source = scheduleBundle(Bundle((*(Loop(kernel, columns) for kernel in kernels), tally)), 132)[0].source
    assert not any(stackBytes(compiler.compileCubin(source, architecture)))
    assert re.search(r"\bld(?!\.param|\.shared)" + WIDE, compiler.compilePtx(source, architecture))


def test_all_files_can_share_a_kernel():
    units = unitsOf(Kernel(declaration.source, "", "", "", (), 0) for declaration in sources.declarations())
    for source, _, functor, _ in sources.declarations():
        units += f"\ntemplate <class T> using {source}_{functor} = {source}Unit::{functor}<T>;"
    compiler.compilePtx(f'namespace gb {{\n#include "skeletons/rows.cuh"\n{units}\n}}', 90)


def test_local_memory_would_show():
    source = 'extern "C" __global__ void k(float* x, int i) { volatile float a[64]; a[i] = x[0]; x[1] = a[i / 2]; }'
    assert max(stackBytes(compiler.compileCubin(source, 90))) >= 256


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_memory_bound_kernels_move_128_bits(dtype, onSim, monkeypatch):
    from gpublas._backends.cuda import kernels
    from gpublas._core.launch import forgetPlans

    x, labels, layer = gpuarray.ones((64, 64), dtype), gpuarray.zeros(64, "i4"), Linear(64, 64).calcMode(dtype)
    adam, momentum, relu = Adam().setupOn(layer), MomentumSGD(1).setupOn(layer), Activation("relu").calcMode(dtype)
    planned = []
    monkeypatch.setattr(kernels, "schedule", lambda *args: planned.append(schedule(*args)) or planned[-1])
    forgetPlans()

    for work in (x.copy, adam.update, momentum.update, lambda: relu.backward(relu(x)), lambda: Blas.dot(x, x)):
        work()
    Blas.addVectorToVector(x, x), MatVec.addVecToMat(x[0], x, 1), Blas.sumOnMatrix(x), Blas.sumOnMatrix(x, cols=False)
    CrossEntropy().calcGrad(x, labels)

    streaming = {plan.entry: plan.source for plan in planned if not plan.entry.startswith(("BeginStep", "Fill"))}
    assert len(streaming) == 11 + (dtype == "float16")  # whose cost plans a sum in float32 too
    for entry, source in streaming.items():
        ptx = compiler.compilePtx(source, 90)
        assert re.search(r"\bld(?!\.param|\.shared)" + WIDE, ptx), entry
        assert entry.startswith(("Sum", "Dot")) or re.search(r"\bst(?!\.param|\.shared)" + WIDE, ptx), entry


@pytest.mark.parametrize("shape", [(2**20, 4), (2**17, 32), (2048, 2048), (32, 2**17), (4, 2**20)], ids=str)
def test_grids_fill_the_chip_for_tall_square_and_wide_inputs(shape, onSim):
    x = gpuarray.ones(shape)
    for cols in (True, False):
        assert (Blas.sumOnMatrix(x, cols=cols).get() == shape[not cols]).all()
    assert Blas.vectorL1Norm(Blas.toVectorAddVector(x, x)) == 2 * x.size
    grids = [grid[0] for _, grid, _ in onSim.launches()]
    assert len(grids) == 5
    assert min(grids) >= 2 * 132
