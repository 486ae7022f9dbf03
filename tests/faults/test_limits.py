"""The limits of docs/limits.md that the tests of their own subjects do not reach."""

import pytest

from gpublas import ElementwiseKernel, gpuarray
from layers import Conv2D, Linear, MaxPool2D, ModuleError, Sequential
from layers._storage import tensorfile


def test_an_array_beyond_64_bit_offsets():
    with pytest.raises(MemoryError, match="needs 9,223,372,036,854,775,808 bytes"):
        gpuarray.empty((2**31, 2**30))
    with pytest.raises(MemoryError, match="cannot allocate"):
        gpuarray.empty((2**31, 2**30 - 1))


def test_a_kernels_parameters():
    def kernel(count):
        return ElementwiseKernel(", ".join(["float* x", *(f"float a{n}" for n in range(1, count))]), "x[i] = a29")

    x = gpuarray.zeros(1)
    kernel(30)(x, *range(1, 30))
    assert x.get() == 29
    with pytest.raises(ValueError, match="up to 30"):
        kernel(31)


def test_maps_and_windows():
    assert MaxPool2D(2).dataShapeFrom((1, 1, 2**15, 2**14)) == (1, 1, 2**14, 2**13)
    for beyond in (
        lambda: MaxPool2D(2).dataShapeFrom((1, 1, 2**15, 2**14 + 1)),
        lambda: Conv2D(1, 1, 1, pad=2**14).dataShapeFrom((1, 1, 1, 1)),
        lambda: Conv2D(1, 1, 1, stride=2**29 + 1),
    ):
        with pytest.raises(ModuleError, match=f"at most {2**29}"):
            beyond()


def test_a_header_that_could_not_be_read_is_not_written(tmp_path, monkeypatch):
    assert tensorfile._LONGEST_HEADER == 100_000_000
    monkeypatch.setattr(tensorfile, "_LONGEST_HEADER", 100_000)
    path = tmp_path / "weights"
    path.write_text("old")
    net = Sequential([Linear(1, 1, useBias=False, name="n" * tensorfile._LONGEST_HEADER)])
    with pytest.raises(ModuleError, match="a file can list 100,000$"):
        net.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
