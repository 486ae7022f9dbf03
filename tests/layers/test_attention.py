"""`nn.attention`, `nn.rotary` and the layers over them. Their rows in the two tables check the gradients too."""

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray, hooks, memPool, nn, random
from gpublas._backends.cpu import _native, isaSettings
from gpublas._core.device import deviceOf
from gpublas.gpuarray import to_gpu
from layers import Attention, ModuleError, TransformerBlock, inference
from tests.layers import attending
from tests.support import assertClose, assertSame, eachFloat, eachLayout, exact, laidOut, launches, sample


@pytest.fixture(params=["cpu", "cpu-chunks", "cuda"])
def method(request, monkeypatch):
    """Each backend's own way, and on the CPU the products and softmax that CUDA uses, in many chunks."""
    name = request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"
    gpublas.setDevice(name)
    if request.param == "cpu-chunks":
        backend = deviceOf(name).backend
        monkeypatch.setattr(backend, "fused", backend.fused - {"attention"})
        monkeypatch.setattr("gpublas.nn._attentionchunks.SCORES", 1000)
    yield request.param
    gpublas.synchronize(device=name)


def inputs(batch, heads, kvHeads, queries, keys, size, valueSize, dtype=np.float32):
    """The gradient of the result, q, k and v."""
    ofQueries, ofKeys = (batch, heads, queries), (batch, kvHeads, keys)
    shapes = (*ofQueries, valueSize), (*ofQueries, size), (*ofKeys, size), (*ofKeys, valueSize)
    return [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def bothPasses(arrays, place=to_gpu, **options):
    grad, q, k, v = map(place, arrays)
    options = {name: place(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}
    y, saved = nn.attention(q, k, v, **options, save=True)
    return [y, *nn.attentionGrad(grad, q, k, v, y, saved, options.get("mask"))]


def compare(results, arrays, **options):
    grad, *qkv = map(exact, arrays)
    options = {name: exact(x) if name == "mask" and x.dtype != bool else x for name, x in options.items()}
    expected = attending.attention(*qkv, **options), *attending.gradients(grad, *qkv, **options)
    for got, wanted in zip(results, expected, strict=True):
        assert got.dtype == arrays[0].dtype
        assertClose(got, wanted, 4 if got.dtype.itemsize == 2 else 24, np.abs(wanted).max(initial=1))


def check(arrays, place=to_gpu, **options):
    compare(bothPasses(arrays, place, **options), arrays, **options)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [
        (2, 3, 3, 5, 5, 4, 4),
        (1, 2, 2, 150, 150, 16, 16),
        (2, 4, 2, 33, 70, 20, 7),
        (1, 2, 1, 70, 19, 3, 80),
        (3, 6, 2, 1, 45, 24, 70),
        (1, 10, 2, 3, 21, 70, 130),
        (1, 1, 1, 9, 20, 600, 530),
        (2, 2, 2, 2, 1, 1, 1),
        (0, 2, 2, 3, 3, 2, 2),
        (1, 2, 1, 0, 3, 2, 2),
        (1, 2, 1, 3, 0, 2, 2),
        (1, 2, 1, 3, 3, 2, 0),
    ],
    ids=str,
)
def test_shapes(method, sizes, causal):
    check(inputs(*sizes), causal=causal)


@eachFloat
@pytest.mark.parametrize("queries", [1, 21])
def test_dtypes(method, dtype, queries):
    arrays, mask = inputs(2, 4, 2, queries, 37, 8, 20, dtype), sample((queries, 37), dtype)
    check(arrays, causal=True, lengths=np.int32([37, 30]), mask=mask, scale=0.25)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [(2, 2, 1, 5, 5, 1, 1), (1, 2, 2, 151, 301, 33, 17), (1, 1, 1, 67, 531, 96, 112), (1, 2, 1, 45, 19, 3, 80)],
    ids=str,
)
@pytest.mark.parametrize("inPairs", [False, True])
def test_bfloat16_with_odd_sizes(sizes, causal, inPairs, monkeypatch):
    backend = deviceOf("cpu").backend
    if inPairs and f"{backend.isa}bf16" not in isaSettings():
        pytest.skip("this processor cannot multiply bfloat16 in pairs")
    monkeypatch.setattr(backend, "fused", backend.fused | {"pairs"} if inPairs else backend.fused - {"pairs"})
    check(inputs(*sizes, np.dtype("bfloat16")), causal=causal)


@eachLayout
def test_any_strides(method, layout):
    options = {"lengths": np.int64([9, 4]), "mask": sample((2, 2, 6, 9), bool)}
    check(inputs(2, 2, 1, 6, 9, 4, 5), lambda x: laidOut(x, layout), **options)


@pytest.mark.parametrize("queries", [2, 70])
@pytest.mark.parametrize("axes", ["k", "qk", "bk", "hqk", "bhqk", "bq"])
@pytest.mark.parametrize("dtype", ["bool", "float32", "float64"])
def test_masks_broadcast(method, queries, axes, dtype):
    shape = tuple(size if name in axes else 1 for name, size in zip("bhqk", (2, 4, queries, 75), strict=True))
    mask = sample(shape, bool)
    mask[..., 1:70] &= axes != "bk"  # whole tiles are hidden
    mask = mask if dtype == "bool" else np.where(mask, sample(shape), -np.inf).astype(dtype)
    check(inputs(2, 4, 2, queries, 75, 4, 4), mask=mask)


@pytest.mark.parametrize("queries", [1, 8])
def test_huge_scores_and_a_huge_finite_mask(method, queries):
    grad, q, k, v = inputs(1, 1, 1, queries, 80, 4, 4)
    check([grad, q, k, v], mask=np.where(np.arange(80) < 70, np.finfo(np.float32).min, 0).astype(np.float32))
    check([grad, q, k, v], mask=np.full(80, np.finfo(np.float32).min))
    y, *grads = bothPasses([grad, q, k, v], scale=1e6)
    assertSame(y, v[:, :, (q @ k.swapaxes(2, 3)).argmax(3)[0, 0]])
    assert all(np.isfinite(x.get()).all() for x in grads)


@pytest.mark.parametrize("tokens", [2, 70])
@pytest.mark.parametrize("by", ["both lengths", "lengths", "mask"])
@pytest.mark.parametrize("junk", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_padding_affects_nothing(method, tokens, by, junk, dtype):
    lengths = np.int32([tokens, tokens // 2, 0])
    real = (np.arange(tokens) < lengths[:, None])[:, None, :, None]
    arrays = [x * real for x in inputs(3, 2, 1, tokens, tokens, 4, 4, np.dtype(dtype))]
    spoiled = [np.where(real, x, x.dtype.type(junk)) for x in arrays]
    options = {"mask": real & real.swapaxes(2, 3)} if by == "mask" else {"lengths": lengths}
    if by == "both lengths":
        options["queryLengths"] = lengths
    elif by == "lengths":  # the padded queries have results, but those have no gradient
        spoiled[0] = arrays[0]

    clean, got = bothPasses(arrays, **options), bothPasses(spoiled, **options)
    compare(clean, arrays, **options)
    assertSame(*(np.where(real | (by != "lengths"), y.get(), 0) for y in (got[0], clean[0])))
    for pair in zip(got[1:], clean[1:], strict=True):
        assertSame(*pair)
    assert not any(x.get()[2].any() for x in got)


@pytest.mark.parametrize("queries", [1, 8])
@pytest.mark.parametrize("which", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_nan_that_is_seen_shows(method, queries, which, dtype):
    arrays = inputs(2, 1, 1, queries, 5, 4, 4, np.dtype(dtype))
    arrays[which][0, 0, 0, 0] = np.nan
    y, ofQ, *_ = (x.get() for x in bothPasses(arrays))
    assert np.isnan(y[0, 0, 0, 0]) and np.isnan(ofQ[0, 0, 0]).all() and np.isfinite(y[1]).all()


def dropoutFactors(shape, p, dtype=np.float32):
    """With equal weights, and the identity for v, the result shows each weight."""
    *outer, keys = shape
    q, k = gpuarray.zeros((*outer, 1), dtype), gpuarray.zeros((outer[0], 1, keys, 1), dtype)
    v = to_gpu(np.tile(np.eye(keys, dtype=dtype), (outer[0], 1, 1, 1)))
    return exact(nn.attention(q, k, v, dropout=p)) * keys


@pytest.mark.parametrize("queries", [1, 70])
def test_dropout_has_one_mask_for_both_passes_and_every_backend_and_dtype(method, queries):
    device, arrays = gpublas.getDevice(), inputs(2, 4, 2, queries, 75, 4, 4)
    gpublas.setDevice("cpu")
    random.seed(5)
    kept = (dropoutFactors((2, 4, queries, 75), 0.25, np.float64) > 0) / 0.75
    gpublas.setDevice(device)
    random.seed(5)
    compare(bothPasses(arrays, causal=True, dropout=0.25), arrays, causal=True, kept=kept)
    assert not any(x.get().any() for x in bothPasses(arrays, dropout=1))


def test_dropout_is_fair_and_independent():
    first, second = (dropoutFactors((2, 2, 256, 256), 0.3) for _ in range(2))
    np.testing.assert_allclose(first[first > 0], 1 / 0.7, 1e-5)
    x, other = ((factors > 0) - 0.7 for factors in (first, second))
    error = 4 / x.size**0.5
    assert abs(x.mean()) < error * 0.21**0.5
    shifted = [np.roll(x, shift, axis) for axis in range(4) for shift in (1, 3, 16, 64) if shift < x.shape[axis]]
    assert all(abs((x * y).mean()) < 1.5 * error * 0.21 for y in (other, *shifted))


def test_a_recording_drops_other_weights_each_time(device):
    q = to_gpu(sample((1, 2, 5, 4)))
    step = gpublas.record(lambda q: nn.attention(q, q, q, dropout=0.5))
    replayed = [step(q).get() for _ in range(4)]
    random.seed(0)
    for y in replayed:
        assertSame(nn.attention(q, q, q, dropout=0.5), y)
    assert not np.array_equal(*replayed[2:])


@eachFloat
@pytest.mark.parametrize("sizes", [(2, 2, 1, 70, 140, 20, 35), (2, 4, 2, 2, 37, 35, 70)], ids=str)
@pytest.mark.parametrize("masked", [False, True])
def test_the_fused_kernel_agrees_with_the_composite(dtype, sizes, masked, monkeypatch):
    arrays, backend = inputs(*sizes, dtype), deviceOf("cpu").backend
    options = {"causal": True, "lengths": np.int32([sizes[4], 30]), "queryLengths": np.int32([sizes[3], 1])}
    options |= {"mask": sample(sizes[3:5], bool), "dropout": 0.2} if masked else {}
    assert {"Attend", "AttendGrad"} <= set(launches(lambda: bothPasses(arrays, **options)))
    results = []
    for fused in (backend.fused, frozenset()):
        monkeypatch.setattr(backend, "fused", fused)
        random.seed(1)
        results.append(bothPasses(arrays, **options))
    for got, expected in zip(*results, strict=True):
        assertClose(got, expected, 4 if dtype.itemsize == 2 else 24, np.abs(exact(expected)).max())


@pytest.mark.parametrize("sizes", [(1, 2, 1, 300, 300, 16, 16), (5, 6, 3, 40, 90, 8, 8), (3, 8, 2, 1, 900, 32, 32)])
def test_any_number_of_threads_gives_the_same_bits(sizes):
    arrays, before, results = inputs(*sizes), _native.threadCount(), set()
    try:
        for threads in (1, 2, 5):
            _native.setThreadCount(threads)
            random.seed(1)
            results.add(b"".join(x.get().tobytes() for x in bothPasses(arrays, causal=True, dropout=0.1)))
    finally:
        _native.setThreadCount(before)
    assert len(results) == 1


@pytest.mark.parametrize(("fused", "megabytes"), [(True, 0), (False, 64)])
def test_memory_is_linear_in_the_tokens(fused, megabytes, monkeypatch):
    """The scores would take 256 MiB. The composite holds two chunks of them, and the fused kernel none."""
    backend = deviceOf("cpu").backend
    monkeypatch.setattr(backend, "fused", backend.fused if fused else frozenset())
    arrays = inputs(1, 1, 1, 8192, 8192, 8, 8)
    memPool.freeHeld()
    memPool.setLimit(memPool.getStats()["usedBytes"] + 16 * arrays[0].nbytes + megabytes * 2**20)
    try:
        y, ofQ, *_ = bothPasses(arrays, causal=True)
    finally:
        memPool.setLimit(None)
    grad, q, k, v = map(exact, arrays)
    last = q[:, :, -3:], k, v
    assertClose(y[:, :, -3:], attending.attention(*last, causal=True), 16, 1)
    assertClose(ofQ[:, :, -3:], attending.gradients(grad[:, :, -3:], *last, causal=True)[0], 16, 1)


@pytest.mark.parametrize("rotary", [None, 100])
def test_the_layer_copies_no_heads(device, rotary):
    layer, x = Attention(16, 2, causal=True, rotary=rotary), to_gpu(sample((3, 6, 16)))
    counted = launches(lambda: layer.backward(layer(x)))
    assert counted["gemm"] >= 12 and not [name for name in counted if "Copy" in name or "Fill" in name]
    assert "Copy" in launches(x.T.copy)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": (2, 4, 3)}, ValueError, "q has shape .* needs 4 axes"),
        ({"k": (2, 3, 5, 4)}, ValueError, "divisor of 4 heads"),
        ({"k": (2, 2, 5, 3)}, ValueError, "k has shape"),
        ({"v": (2, 2, 4, 4)}, ValueError, "v has shape"),
        ({"v": np.zeros((2, 2, 5, 4))}, TypeError, "v is float64"),
        ({"lengths": np.int32([1])}, ValueError, "lengths has shape"),
        ({"queryLengths": (2,)}, TypeError, "queryLengths is float32"),
        ({"lengths": [1, 2]}, TypeError, "list for lengths"),
        ({"mask": (2, 5)}, ValueError, r"broadcasts to \(2, 4, 3, 5\)"),
        ({"mask": np.int32([1])}, TypeError, "mask is int32"),
        ({"dropout": 1.5}, ValueError, "dropout=1.5"),
        ({"scale": np.inf}, ValueError, "scale=inf"),
    ],
)
def test_misuse(change, error, message):
    def made(x):
        return gpuarray.zeros(x) if isinstance(x, tuple) else to_gpu(x) if isinstance(x, np.ndarray) else x

    arguments = {"q": (2, 4, 3, 4), "k": (2, 2, 5, 4), "v": (2, 2, 5, 4)} | change
    with pytest.raises(error, match=f"attention: .*{message}"):
        nn.attention(**{name: made(x) for name, x in arguments.items()})


def test_the_gradient_needs_the_saved_calls_arrays():
    x, mask = gpuarray.ones((1, 1, 3, 2)), gpuarray.ones(3, bool)
    y, saved = nn.attention(x, x, x, mask=mask, save=True)
    for keys, given in ((x, None), (x[:, :, :1], mask[:1])):
        with pytest.raises(ValueError, match="those of the saved call"):
            nn.attentionGrad(y, x, keys, keys, y, saved, given)
    with pytest.raises(ValueError, match="grad has shape"):
        nn.attentionGrad(y[:, :, :2], x, x, x, y, saved, mask)


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_out_of_range_is_reported(device, length):
    x = gpuarray.ones((1, 1, 3, 2))
    y = nn.attention(x, x, x, lengths=to_gpu([length]))
    with pytest.raises(IndexError, match=f"attention: length {length}"):
        gpublas.synchronize()
    assert not y.get().any()


@eachFloat
def test_rotary(device, dtype):
    x = sample((2, 3, 5, 44), dtype)
    far = np.int64([[0, 1, 2, -3, 100_000], [7, 7, 5, 4, 3]])
    for frequencies, positions in [(10000, None), (np.linspace(-4, 4, 22), far[1].astype(np.int32)), (500, far)]:
        y = nn.rotary(laidOut(x, "offset"), frequencies, None if positions is None else to_gpu(positions))
        angle = np.abs(far).max() if positions is far and dtype == np.float64 else 20  # which NumPy has rounded
        assertClose(y, attending.rotary(exact(x), frequencies, positions), 1, 4 * angle if dtype.itemsize > 2 else 4)
        assert hooks.signature(y.transpose(0, 2, 1, 3)).contiguous


def test_rotary_misuse():
    x = gpuarray.ones((2, 1, 3, 4))
    for arguments, message in [
        ((x[..., :3],), "even size"),
        ((x, [1, 2, 3]), "3 frequencies, needs 2"),
        ((x, 0), "the base"),
        ((x, 10, to_gpu([0, 1])), "positions has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            nn.rotary(*arguments)


@pytest.mark.parametrize("kind", ["block", "self", "memory"])
def test_a_layers_padding_reaches_no_result_and_no_gradient(device, kind):
    layer = (TransformerBlock if kind == "block" else Attention)(8, 2)
    x, lengths = sample((2, 5, 8)), np.int32([5, 2])

    def run(junk):
        padded = to_gpu(np.where((np.arange(5) < lengths[:, None])[..., None], x, np.float32(junk)))
        data = [to_gpu(x), padded] if kind == "memory" else padded
        with inference():
            served = layer(data, lengths=to_gpu(lengths))
        y = layer(data, lengths=to_gpu(lengths))
        assertSame(served, y)
        grad = layer.backward(to_gpu(x))[1] if kind == "memory" else layer.backward(padded)
        return [array.get() for array in (y, grad, *(var.grad for var in layer.vars.values()))]

    for got, expected in zip(run(np.nan), run(0), strict=True):
        assert np.isfinite(got).all()
        assertSame(got, expected)


def test_a_recorded_step_follows_its_lengths_and_recompute_drops_the_same_weights(device):
    layer, x = TransformerBlock(8, 2, causal=True, rotary=100, dropout=0.25), to_gpu(sample((2, 5, 8)))

    def run(lengths):
        return layer(x, lengths=lengths), layer.backward(x)

    batches = [to_gpu([5 - k, k]) for k in range(4)]
    random.seed(1)
    expected = [run(lengths) for lengths in batches]
    layer.recompute, step = True, gpublas.record(run)
    random.seed(1)
    for lengths, (y, grad) in zip(batches, expected, strict=True):
        for pair in zip(step(lengths), (y, grad), strict=True):
            assertSame(*pair)


def test_a_block_drops_only_in_train_mode(device):
    x = to_gpu(sample((2, 5, 8)))
    for options in ({"dropout": 0.5, "attentionDropout": 0}, {"attentionDropout": 0.5}):
        layer = TransformerBlock(8, 2, **options)
        assert not np.array_equal(layer(x).get(), layer(x).get())
        weights = {name: exact(var.data) for name, var in layer.vars.items()}
        assertClose(layer.evalMode()(x), attending.block(layer, weights, exact(x)), 32, 4)


def test_a_block_reads_its_settings_from_its_children():
    block = TransformerBlock(8, 2, norm="rms", dropout=0.25, mlpBias=False)
    assert (block.norm, block.useBias, block.mlpBias, block.attentionDropout) == ("rms", True, False, 0.25)
    block.attention.causal, block.mlpDrop.p, block.mlpNorm.epsilon = True, 0.5, 0.125
    assert (block.causal, block.dropout, block.attentionDropout, block.epsilon) == (True, 0.5, 0.25, 0.125)
    assert "causal=True, dropout=0.5" in repr(block)
    with pytest.raises(ModuleError, match="read from the child 'attention'"):
        block.causal = False


def test_layer_misuse():
    layer, x = Attention(8, 2), gpuarray.ones((2, 3, 8))
    for call, message in [
        (lambda: Attention(8, 3), "needs a multiple, or a headSize"),
        (lambda: Attention(8, 4, kvHeads=3), "divisor of heads=4"),
        (lambda: Attention(6, 2, rotary=100), "even headSize"),
        (lambda: setattr(layer, "rotary", [1, 2, 3]), "3 frequencies"),
        (lambda: setattr(layer, "heads", 4), "cannot change"),
        (lambda: layer(x[0]), r"\(B, T, 8\)"),
        (lambda: layer([x, x[:1]]), "the same B"),
        (lambda: layer(x, lengths=to_gpu([1])), "lengths of shape"),
        (lambda: layer(x, cache=nn.KVCache(1, 4)), "batch of 1"),
        (lambda: layer([x, x], cache=nn.KVCache(2, 4)), "only self-attention"),
        (lambda: TransformerBlock(8, 2)([x, x]), "needs one array"),
    ]:
        with pytest.raises(ModuleError, match=message):
            call()
    with pytest.raises(ValueError, match="'batch'"):
        TransformerBlock(8, 2, norm="batch")
