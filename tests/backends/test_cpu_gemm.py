"""The CPU gemm at the seam, on every instruction set, against float64 NumPy."""

import ctypes
import itertools
import os
import signal
import struct
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from gpublas._backends.base import GEMM_HEAD, Gemm
from gpublas._backends.cpu import CpuBackend, _native, isaSettings

DTYPES = {"f32": np.float32, "f64": np.float64, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
TRANSPOSES = list(itertools.product([False, True], repeat=2))
GUARD = 67  # elements on each side of an operand; odd, so that no operand is aligned

# m, n, k
SHAPES = {
    "blocks in every direction": (131, 601, 1100),
    "tall": (1100, 270, 70),
    "few rows": (32, 530, 600),
    "fewer rows than two tiles": (7, 1030, 150),
    "narrow": (301, 10, 520),
    "whole vectors": (48, 96, 640),
    "matrix by vector": (403, 1, 4500),
    "vector by matrix": (1, 403, 4500),
    "three columns": (203, 3, 700),
    "three rows": (3, 203, 700),
    "outer product": (530, 610, 1),
    "one long row": (1, 270_000, 2),
    "one long column": (270_000, 1, 2),
    "dot": (1, 1, 300_001),
    "long sums into a large C": (150, 170, 1601),
    "several blocks of wide rows": (5, 4200, 300),
    "long sums": (21, 35, 5001),
}


def forTypes(*types):
    """On each instruction set. One whose name ends in bf16 differs from the next only for that type."""
    cases = [(isa, type) for isa in isaSettings() for type in types if type == "bf16" or not isa.endswith("bf16")]
    return pytest.mark.parametrize(("cpu", "type"), cases, indirect=["cpu"])


everyType = forTypes(*DTYPES)


@pytest.fixture
def cpu(request, monkeypatch):
    threads = _native.threadCount()
    monkeypatch.setenv("GPUBLAS_ISA", request.param)
    monkeypatch.setenv("GPUBLAS_NUM_THREADS", "2")
    yield CpuBackend()
    _native.setThreadCount(threads)


class Operand:
    """Random matrices with NaN all round them, which spoils any result that reads it."""

    def __init__(self, rng, dtype, batch, rows, columns, transposed=False, padding=0, layout="stacked"):
        if transposed:
            rows, columns = columns, rows
        self.ld = (columns + padding) * (batch if layout == "interleaved" else 1)
        self.stride = {"stacked": rows * self.ld + padding, "interleaved": columns + padding, "shared": 0}[layout]
        self.memory = np.full(2 * GUARD + (batch - 1) * self.stride + rows * self.ld, np.nan, dtype)
        size = self.memory.itemsize
        strides = (self.stride * size, self.ld * size, size)
        stored = as_strided(self.memory[GUARD:].view(f"u{size}"), (batch, rows, columns), strides).view(dtype)
        stored[...] = rng.random(stored.shape) - 0.4
        self.address = stored.ctypes.data
        self.values = stored.swapaxes(1, 2) if transposed else stored

    def wide(self):
        return self.values.astype(np.float64)


class Product:
    def __init__(self, cpu, type, shape, transposes=(False, False), *, alpha=1.0, beta=0.0, bias=False, **storage):
        (m, n, k), rng, self.dtype = shape, np.random.default_rng(shape), DTYPES[type]
        batch, padding, layouts = storage.get("batch", 1), storage.get("padding", 0), storage.get("layouts")
        sizes = [(m, k, transposes[0]), (k, n, transposes[1]), (m, n, False)]
        a, b, c = self.a, self.b, self.c = [
            Operand(rng, self.dtype, batch, *size, padding, layout)
            for size, layout in zip(sizes, layouts or ["stacked"] * 3, strict=True)
        ]
        self.bias = Operand(rng, self.dtype, 1, 1, n) if bias else None
        self.alpha, self.beta = alpha, beta
        self.added = beta * c.wide(), self.bias.wide() if bias else 0.0
        if beta == 0:
            c.values[...] = np.nan
        self.before = c.memory.copy()
        self.gemm = Gemm(type, m, n, k, *transposes, a.ld, b.ld, c.ld, batch, a.stride, b.stride, c.stride, False)
        if storage.get("packed"):
            pack, size = cpu.preparePacking(self.gemm)
            self.packed, self.gemm = Operand(rng, self.dtype, 1, 1, size), self.gemm._replace(packedB=True)
            self.packed.values[...] = np.nan
            pack(GEMM_HEAD.pack(self.packed.address, 0, b.address, 0, 1, 0))
            assert np.isnan(np.delete(self.packed.memory, np.s_[GUARD:-GUARD])).all()
            b = self.packed
        self.command = cpu.prepareGemm(self.gemm)
        self.head = GEMM_HEAD.pack(c.address, a.address, b.address, self.bias.address if bias else 0, alpha, beta)

    def run(self):
        self.c.memory[...] = self.before
        self.command(self.head)
        return self.c.memory.tobytes()

    def checkOnAnyThreads(self):
        self.check()
        results = set()
        for threads in (1, 3, 7, 2):
            _native.setThreadCount(threads)
            results.add(self.run())
        assert len(results) == 1, self.gemm

    def check(self):
        """The measure of the reference BLAS testers. Half types may add one rounding to the error of float32."""
        self.run()
        a, b = self.a.wide(), self.b.wide()
        expected = self.alpha * (a @ b) + sum(self.added)
        scale = abs(self.alpha) * (abs(a) @ abs(b)) + sum(map(abs, self.added))
        info = ml_dtypes.finfo(self.dtype)
        if info.bits == 16:
            rounding = np.maximum(abs(expected) * float(info.eps), float(info.smallest_subnormal)) / 2
            limit = 16 * float(np.finfo(np.float32).eps) * scale + rounding
        else:
            limit = 16 * float(info.eps) * scale
        assert (abs(self.c.wide() - expected) <= limit).all(), self.gemm
        self.c.values[...] = np.nan
        assert np.isnan(self.c.memory).all(), f"wrote outside C: {self.gemm}"


@everyType
def testEveryTileShape(cpu, type):
    for m, n in itertools.product(range(1, 18), [*range(1, 10), 15, 16, 17, 24, 31, 32, 33, 48, 49, 64, 65]):
        Product(cpu, type, (m, n, 5), alpha=0.75, beta=m % 2 * -1.5, bias=n % 3 == 0).check()


@everyType
def testRandomShapesAndOptions(cpu, type):
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape = tuple(int(2 ** rng.uniform(0, top)) for top in (7.5, 8, 10.5))
        options = {"alpha": rng.choice([1, -0.5]), "beta": rng.choice([0, 1, 0.25]), "bias": rng.random() < 0.5}
        options |= {"padding": int(rng.choice([0, 3])), "packed": rng.random() < 0.25}
        Product(cpu, type, shape, TRANSPOSES[rng.integers(4)], **options).check()


@everyType
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def testEachKindOfShapeIsRightAndTheSameOnAnyThreads(cpu, type, shape):
    for index, transposes in enumerate(TRANSPOSES):
        options = {"alpha": -0.75, "beta": 0.5, "bias": True, "padding": 1} if index % 3 else {}
        Product(cpu, type, shape, transposes, **options).checkOnAnyThreads()


@everyType
@pytest.mark.parametrize(
    "shape",
    [(1, 403, 700), (2, 130, 4501), (17, 330, 601), (48, 64, 256), (49, 40, 1), (131, 201, 1700), (9, 33, 2200)],
)
def testPackedWeights(cpu, type, shape):
    for index, transposes in enumerate(TRANSPOSES):
        options = {"alpha": -0.75, "beta": 0.5, "bias": True, "padding": 1} if index % 3 else {}
        Product(cpu, type, shape, transposes, packed=True, **options).checkOnAnyThreads()


@everyType
def testAnEpilogueMeetsEachFinishedResultOnce(cpu, type):
    shapes = [(1, 700, 90), (3, 2100, 40), (20, 900, 70), (130, 200, 1600), (130, 5, 90), (4, 70, 2100)]
    for shape, transposes, packed in itertools.product(shapes, TRANSPOSES[:2], (False, True)):
        product = Product(cpu, type, shape, transposes, bias=True, packed=packed)
        seen, visits = np.zeros(shape[:2]), np.zeros(shape[:2])

        @ctypes.CFUNCTYPE(None, *[ctypes.c_longlong] * 6)
        def note(context, group, i, j, rows, columns, product=product, seen=seen, visits=visits):
            block = np.s_[i : i + rows, j : j + columns]
            seen[block] = product.c.values[group][block]
            visits[block] += 1

        epilogue = (ctypes.c_void_p * 2)(ctypes.cast(note, ctypes.c_void_p), None)
        name, tail = cpu._gemmFunction(product.gemm)
        cpu._command(name, GEMM_HEAD.size, tail[:-8] + struct.pack("P", ctypes.addressof(epilogue)), True)(product.head)
        assert (visits == 1).all(), product.gemm
        assert (seen == product.c.wide()).all(), product.gemm


@forTypes("bf16")
def testOnlyTheInstructionForPairsTakesSubnormalsAsZero(cpu, type):
    product = Product(cpu, type, (20, 20, 2))
    product.a.values[...], product.b.values[...] = 2.0**-130, 2.0**100
    product.run()
    flushes = cpu.describe()["instruction set"].endswith("bf16") and not _native.PORTABLE_WIDTHS
    assert (product.c.wide() == (0 if flushes else 2.0**-29)).all()


@everyType
@pytest.mark.parametrize(
    ("batch", "shape"), [(70, (32, 32, 32)), (3, (90, 130, 70)), (5, (2, 3, 2100)), (9, (1, 1, 1))]
)
def testBatches(cpu, type, batch, shape):
    layouts = [
        ["stacked"] * 3,
        ["interleaved"] * 3,
        ["shared", "stacked", "interleaved"],
        ["stacked", "shared", "stacked"],
    ]
    for layout, transposes in itertools.product(layouts, TRANSPOSES):
        Product(cpu, type, shape, transposes, batch=batch, layouts=layout, beta=0.5, bias=True).check()


@forTypes("f16", "bf16")
@pytest.mark.parametrize("shape", [(1, 1, 3001), (130, 130, 1501), (20, 70, 3001), (2, 130, 1501)])
def testHalfTypesRoundOnlyTheFinalSum(cpu, type, shape):
    product = Product(cpu, type, shape)
    half = shape[2] // 2
    product.a.values[...] = 300
    product.b.values[0, :half], product.b.values[0, half:-1], product.b.values[0, -1] = 3, -3, 1
    product.run()
    assert (product.c.wide() == 300).all()


@everyType
@pytest.mark.parametrize("shape", [(13, 21, 9), (13, 2, 100), (2, 70, 100)])
def testInfinityAndNanReachOnlyTheirOwnRowAndColumn(cpu, type, shape):
    for transposes in TRANSPOSES:
        product = Product(cpu, type, shape, transposes)
        product.a.values[0, 1, -1], product.b.values[0, 0, -1] = np.inf, np.nan
        product.run()
        result = product.c.wide()[0]
        assert np.isnan(result[:, -1]).all()
        assert np.isinf(result[1, :-1]).all()
        assert np.isfinite(np.delete(result, 1, axis=0)[:, :-1]).all()


@forTypes("f32")
def testConcurrentCallersGetTheSameBits(cpu, type):
    products = [Product(cpu, type, (150, 200, 250), transposes) for transposes in TRANSPOSES]
    alone = [{product.run()} for product in products]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda product: {product.run() for _ in range(50)}, products)) == alone


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@forTypes("f32")
def testAForkedChildMultipliesWhileItsParentWasBusy(cpu, type):
    product, other = Product(cpu, type, (150, 200, 250)), Product(cpu, type, (300, 300, 300))
    expected = product.run()
    with ThreadPoolExecutor(1) as pool:
        for _ in range(5):
            busy = pool.submit(cpu.capture([(other.command, other.head)] * 20))
            child = os.fork()
            if child == 0:
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(60)
                    os._exit(0 if product.run() == expected else 1)
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
            busy.result()
