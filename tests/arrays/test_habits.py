"""Printing, and what the habits of NumPy's users come to."""

import operator
import re

import numpy as np
import pytest

import gpublas
import layers
from gpublas import gpuarray, random
from gpublas._core import habits
from gpublas._core.device import deviceOf
from tests.support import NARROW, assertSame, eachLayout, laidOut, sample


def test_repr_shows_values(device):
    name = gpublas.getDevice()
    assert repr(gpuarray.to_gpu([[1.5, 2], [3, 4]]).T) == (
        f"GPUArray([[1.5, 3. ],\n          [2. , 4. ]], dtype=float64, device='{name}')"
    )
    assert str(gpuarray.full((), 0.5, gpublas.bfloat16)) == f"GPUArray(0.5, dtype=bfloat16, device='{name}')"
    assert repr(gpuarray.zeros((0, 2), bool)) == f"GPUArray(shape=(0, 2), dtype=bool, device='{name}')"


@eachLayout
@pytest.mark.parametrize("shape", [(1001,), (7, 200), (20, 2, 8, 6)])
def test_only_the_edges_of_a_large_array_are_read(shape, layout, monkeypatch):
    host, backend, sizes = sample(shape, np.int32), deviceOf(None).backend, []
    array, download = laidOut(host, layout), backend.download
    monkeypatch.setattr(backend, "download", lambda to, address: sizes.append(to.size) or download(to, address))
    values = np.array2string(host, separator=", ", prefix="GPUArray(")
    assert repr(array).startswith(f"GPUArray({values}, shape={shape}, dtype=int32")
    assert sum(sizes) <= 4 * 7 ** len(shape)


def test_repr_in_a_recording_and_in_a_composite(device):
    seen = []

    class Printing(layers.Composite):
        def forward(self, x):
            seen.append(repr((2 * x)[::-1]))
            return x * x

    net, x = Printing(), gpuarray.arange(2.0)
    net(x)
    assertSame(net.backward(gpuarray.ones(2)), np.float32([0, 2]))
    gpublas.record(lambda x: net(x))(x)
    assert seen[0].startswith("GPUArray([2., 0.]")
    assert seen[-1].startswith("GPUArray(shape=(2,)")


def test_repr_leaves_a_bad_index_to_the_next_wait(device):
    picked = gpuarray.ones(2)[gpuarray.to_gpu([0, 5])]
    assert "[1., 0.]" in repr(picked)
    with pytest.raises(IndexError, match="5 is out of range"):
        picked.get()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.fill(x),
        lambda x: x.reshape([x]),
        lambda x: gpublas.Blas.addVectorToVector(x, x, alpha=[x]),
        lambda x: gpuarray.zeros(2, allocator=x),
        lambda x: gpuarray.zeros(2, device=x),
        lambda x: random.normal(x),
        lambda x: layers.Sequential([x]),
        lambda x: layers.Dropout(x),
        lambda x: layers.Linear(x, 2),
        lambda x: layers.Activation(x),
    ],
)
def test_our_messages_show_no_values(call, monkeypatch):
    x = gpuarray.ones(3)
    monkeypatch.setattr(deviceOf(None).backend, "download", lambda *_: pytest.fail("the message waited"))
    with pytest.raises((TypeError, ValueError, layers.ModuleError), match=r"\(3,\)|GPUArray"):
        call(x)


@pytest.mark.parametrize(
    ("call", "error", "advice"),
    [
        (np.sin, TypeError, "call gpublas.sin"),
        (np.abs, TypeError, "call gpublas.abs"),
        (np.spacing, TypeError, "ElementwiseKernel"),
        (lambda x: np.add(x, 1), TypeError, "call gpublas.add"),
        (lambda x: np.add.at(x, [0], 1), TypeError, "call gpublas.scatterAdd"),
        (np.maximum.reduce, TypeError, "call gpublas.max"),
        (lambda x: np.ones(3) + x, TypeError, "gpuarray.to_gpu()"),
        (lambda x: operator.iadd(np.ones(3), x), TypeError, "x.get()"),
        (lambda x: x.flatten(), AttributeError, "gpublas.reshape(x, -1)"),
        (lambda x: x.tolist(), AttributeError, "x.get().tolist"),
        (lambda x: x.clip(0, 1), AttributeError, "gpublas.clip(x, ...)"),
        (lambda x: gpublas.zeros(3), AttributeError, "gpuarray.zeros"),
        (lambda x: gpublas.unique(x), AttributeError, "unique_values"),
        (lambda x: gpuarray.array([1]), AttributeError, "gpuarray.to_gpu"),
        (lambda x: random.randn(3), AttributeError, "random.normal(size=shape)"),
        (lambda x: gpublas.linalg.det(x), AttributeError, "call slogdet"),
        (lambda x: x.grad, AttributeError, "getVar(name).grad"),
        (lambda x: setattr(x, "lrMult", 2), AttributeError, "getVar(name).lrMult"),
        (lambda x: layers.Linear(3, 1).eval(), AttributeError, "call evalMode()"),
        (lambda x: type("Net", (layers.Module,), {"forward": abs})()(x), NotImplementedError, "subclass Composite"),
        (lambda x: layers.MSE()(x[:, None], x), ValueError, "target[..., None]"),
        (lambda x: x.sum(dim=0), TypeError, "it is called axis"),
        (lambda x: gpublas.sum(x, where=x > 0), TypeError, "gpublas.where(mask, x, other)"),
        (lambda x: gpublas.sort(x, kind="stable"), TypeError, "every sort is stable"),
        (lambda x: gpublas.exp(x, colour=1), TypeError, "'colour'. It takes x, out"),
        (lambda x: gpublas.exp(x, out=x > 0), TypeError, "an output of bool cannot hold"),
        (lambda x: x.astype(complex), TypeError, "real and imaginary parts in two arrays"),
        (lambda x: gpuarray.to_gpu([1j]), TypeError, "real and imaginary parts in two arrays"),
        (lambda x: 1j * x, TypeError, "real and imaginary parts in two arrays"),
        (lambda x: gpuarray.to_gpu(np.uint32([1])), TypeError, "astype(np.int64)"),
    ],
)
def test_an_error_says_what_to_write_instead(call, error, advice):
    with pytest.raises(error, match=re.escape(advice)):
        call(gpuarray.ones(3))


def test_the_advice_is_true():
    advice = " ".join([*habits._FUNCTIONS.values(), *habits._DRAWS.values(), *habits.METHODS.values()])
    named = re.findall(r"\b(gpublas|gpuarray|random|layers|np|Utils)\.(\w+)", advice)
    named += [("gpublas", name) for name in (*habits._UFUNCS, *(x for t in habits._FOLDS.values() for x in t.values()))]
    modules = globals() | {"Utils": gpublas.Utils}
    assert [(module, name) for module, name in named if not hasattr(modules[module], name)] == []
    assert not set(habits._FUNCTIONS) & set(gpublas.__all__)
    assert not set(habits._FACTORISATIONS) & set(gpublas.linalg.__all__)
    assert not set(habits._DRAWS) & set(random.__all__)
    assert not set(habits.METHODS) & set(vars(gpublas.GPUArray))
    assert {name for name in gpublas.__all__ if getattr(getattr(np, name, 0), "nin", 0)} <= {*habits._UFUNCS, "abs"}


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and_",
        "or_",
        "xor",
        "lshift",
        "rshift",
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
    ],
)
def test_a_numpy_scalar_on_the_left(name):
    function, host = getattr(operator, name), np.arange(1, 6)
    got = function(np.int64(3), gpuarray.to_gpu(host))
    assert type(got) is gpublas.GPUArray
    assertSame(got, function(3, host))


def test_numpys_functions_read_to_the_host_as_they_did():
    host = sample((1, 4))
    x = gpuarray.to_gpu(host)
    for call in (np.var, np.cumsum, np.squeeze, np.argsort, lambda x: np.std(a=x), lambda x: np.vstack([x, host])):
        assert type(call(x)) is type(call(host))
        assertSame(call(x), call(host))
    assert type(np.sum(x)) is type(np.transpose(x)) is gpublas.GPUArray


def test_an_integer_element_is_an_index():
    x = gpuarray.arange(5)
    assert ("abcde"[x[2]], len(x[: x[3]])) == ("c", 3)
    assertSame(np.arange(5.0)[x[:1]], [0.0])
    with pytest.raises(TypeError, match="0-d array of integers"):
        range(x.mean())


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_integers_are_stored_moved_and_shared(device, dtype, tmp_path):
    host = np.r_[np.iinfo(dtype).min, np.iinfo(dtype).max, sample(70, dtype)].astype(dtype)
    x = laidOut(host, "stepped")
    assertSame(x.copy(), host)
    assertSame(gpuarray.full(3, host[1], dtype), host[[1, 1, 1]])
    assertSame(gpublas.sort(x), np.sort(host))
    assertSame(x[[1, 0]], host[[1, 0]])
    assertSame(gpuarray.from_dlpack(x), host)
    assertSame((x * 1.5).astype(np.float32).astype(dtype)[2:], (host[2:] * 1.5).astype(np.int64).astype(dtype))

    net = layers.Composite()
    net.codes = layers.Buffer(x.copy())
    net.save(tmp_path / "net.safetensors")
    net.codes.fill(0)
    net.load(tmp_path / "net.safetensors")
    assertSame(net.codes, host)

    spelling = {"int8": "signed char", "int16": "short", "uint16": "uint16_t"}[dtype.name]
    gpublas.ElementwiseKernel(f"{spelling} *x", "x[i] /= 2")(halved := x.copy())
    assertSame(halved, np.trunc(host / 2).astype(dtype))
