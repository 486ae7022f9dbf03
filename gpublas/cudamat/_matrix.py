"""CUDAMatrix's arithmetic."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import gpublas
from gpublas import Blas
from gpublas._core.array import GPUArray
from gpublas._core.layout import Shape
from gpublas._errors import brief
from gpublas.cudamat import _kernels
from gpublas.cudamat._storage import CUDAMatException, Storage, arrayOf, factorOf, valueOf

_ABOVE_ZERO = 2.0**-25  # half a step of the uniform draws, whose interval is open here


def _alongAxis(call: str, shape: Shape, axis: int) -> Shape:
    """The shape of a reduction's result."""
    if axis not in (0, 1):
        raise CUDAMatException(f"{call}: got axis {brief(axis)}, needs 0 or 1")
    return (shape[0], 1) if axis else (1, shape[1])


class CUDAMatrix(Storage):
    """A column-major float32 matrix on the default device, made from a two-dimensional host array of any dtype.

    Unless a method says otherwise it works in place, or writes to `target`, and returns the matrix that it wrote.
    """

    ones: ClassVar["CUDAMatrix | None"] = None  # a column of them, between init() and shutdown()
    _generator = gpublas.random.Generator(0)

    @staticmethod
    def init_random(seed: int = 0) -> None:
        """Seeds the random stream of `fill_with_rand` and `fill_with_randn`."""
        CUDAMatrix._generator.seed(seed)

    def fill_with_rand(self) -> Self:
        """Fills the matrix with uniform random numbers above 0 and below 1."""
        self._generator.uniform(_ABOVE_ZERO, 1, out=arrayOf("fill_with_rand", self).T)
        return self

    def fill_with_randn(self) -> Self:
        """Fills the matrix with normal random numbers of mean 0 and variance 1."""
        self._generator.normal(out=arrayOf("fill_with_randn", self).T)
        return self

    def _map(self, call: str, function: Callable[..., Any], target: Self | None, *args: Any) -> Self:
        """`function(this matrix, *args, out)`."""
        target = self if target is None else target
        function(arrayOf(call, self), *args, arrayOf(call, target, self.shape))
        return target

    def _with(self, call: str, function: Callable[..., Any], val: Any, target: Self | None) -> Self:
        return self._map(call, function, target, valueOf(call, val, self.shape))

    def _withColumn(self, call: str, function: Callable[..., Any], vec: Self, target: Self | None, *args: Any) -> Self:
        return self._map(call, function, target, arrayOf(call, vec, (self.shape[0], 1)), *args)

    def _withRow(self, call: str, function: Callable[..., Any], vec: Self, target: Self | None, *args: Any) -> Self:
        return self._map(call, function, target, arrayOf(call, vec, (1, self.shape[1])), *args)

    def add(self, val: Self | float, target: Self | None = None) -> Self:
        """Adds a number, or a matrix of the same shape."""
        return self._with("add", gpublas.add, val, target)

    def subtract(self, val: Self | float, target: Self | None = None) -> Self:
        """Subtracts a number, or a matrix of the same shape."""
        return self._with("subtract", gpublas.subtract, val, target)

    def mult(self, val: Self | float, target: Self | None = None) -> Self:
        """Multiplies by a number, or element by element by a matrix of the same shape."""
        return self._with("mult", gpublas.multiply, val, target)

    def divide(self, val: Self | float, target: Self | None = None) -> Self:
        """Divides by a number, or element by element by a matrix of the same shape."""
        return self._with("divide", gpublas.divide, val, target)

    def minimum(self, val: Self | float, target: Self | None = None) -> Self:
        """Takes the smaller of each element and `val`, a number or a matrix of the same shape."""
        return self._with("minimum", gpublas.minimum, val, target)

    def maximum(self, val: Self | float, target: Self | None = None) -> Self:
        """Takes the larger of each element and `val`, a number or a matrix of the same shape."""
        return self._with("maximum", gpublas.maximum, val, target)

    def less_than(self, val: Self | float, target: Self | None = None) -> Self:
        """Gives 1 where an element is less than `val`, a number or a matrix, and 0 elsewhere."""
        return self._with("less_than", gpublas.less, val, target)

    def greater_than(self, val: Self | float, target: Self | None = None) -> Self:
        """Gives 1 where an element is greater than `val`, a number or a matrix, and 0 elsewhere."""
        return self._with("greater_than", gpublas.greater, val, target)

    def equals(self, val: Self | float, target: Self | None = None) -> Self:
        """Gives 1 where an element equals `val`, a number or a matrix, and 0 elsewhere."""
        return self._with("equals", gpublas.equal, val, target)

    def add_scalar(self, alpha: float, target: Self | None = None) -> Self:
        """Adds the number `alpha` to each element."""
        return self.add(alpha, target)

    def mult_by_scalar(self, alpha: float, target: Self | None = None) -> Self:
        """Multiplies each element by the number `alpha`."""
        return self.mult(alpha, target)

    def div_by_scalar(self, alpha: float, target: Self | None = None) -> Self:
        """Divides each element by the number `alpha`."""
        return self.divide(alpha, target)

    def add_col_vec(self, vec: Self, target: Self | None = None) -> Self:
        """Adds `vec`, of shape (rows, 1), to each column."""
        return self._withColumn("add_col_vec", gpublas.add, vec, target)

    def mult_by_col(self, vec: Self, target: Self | None = None) -> Self:
        """Multiplies each column by `vec`, of shape (rows, 1), element by element."""
        return self._withColumn("mult_by_col", gpublas.multiply, vec, target)

    def div_by_col(self, vec: Self, target: Self | None = None) -> Self:
        """Divides each column by `vec`, of shape (rows, 1), element by element."""
        return self._withColumn("div_by_col", gpublas.divide, vec, target)

    def add_col_mult(self, vec: Self, mult: float, target: Self | None = None) -> Self:
        """Adds mult·vec to each column, for `vec` of shape (rows, 1)."""
        return self._withColumn("add_col_mult", _kernels.addMultiple, vec, target, mult)

    def add_row_vec(self, vec: Self, target: Self | None = None) -> Self:
        """Adds `vec`, of shape (1, columns), to each row."""
        return self._withRow("add_row_vec", gpublas.add, vec, target)

    def mult_by_row(self, vec: Self, target: Self | None = None) -> Self:
        """Multiplies each row by `vec`, of shape (1, columns), element by element."""
        return self._withRow("mult_by_row", gpublas.multiply, vec, target)

    def div_by_row(self, vec: Self, target: Self | None = None) -> Self:
        """Divides each row by `vec`, of shape (1, columns), element by element."""
        return self._withRow("div_by_row", gpublas.divide, vec, target)

    def add_row_mult(self, vec: Self, mult: float, target: Self | None = None) -> Self:
        """Adds mult·vec to each row, for `vec` of shape (1, columns)."""
        return self._withRow("add_row_mult", _kernels.addMultiple, vec, target, mult)

    def add_mult(self, mat2: Self, alpha: float = 1.0) -> Self:
        """Adds alpha·mat2, for a matrix of the same shape."""
        return self._map("add_mult", _kernels.addMultiple, None, arrayOf("add_mult", mat2, self.shape), alpha)

    def subtract_mult(self, mat2: Self, alpha: float = 1.0) -> Self:
        """Subtracts alpha·mat2, for a matrix of the same shape."""
        return self.add_mult(mat2, -alpha)

    def sign(self, target: Self | None = None) -> Self:
        """Returns the sign of each element as −1, 0 or 1, in `target` or a new matrix."""
        return self._map("sign", gpublas.sign, self._target("sign", target, self.shape)[0])

    def reciprocal(self, target: Self | None = None) -> Self:
        """Computes 1/x for each element x."""
        return self._map("reciprocal", lambda x, out: gpublas.divide(1, x, out), target)

    def apply_sigmoid(self, target: Self | None = None) -> Self:
        """Computes 1/(1 + e⁻ˣ) for each element x."""
        return self._map("sigmoid", gpublas.sigmoid, target)

    def apply_tanh(self, target: Self | None = None) -> Self:
        """Computes the hyperbolic tangent of each element."""
        return self._map("tanh", gpublas.tanh, target)

    def apply_soft_threshold(self, alpha: float, target: Self | None = None) -> Self:
        """Moves each element towards 0 by `alpha`, and stops at 0: sign(x)·max(0, |x| − alpha)."""
        return self._map("soft_threshold", _kernels.softThreshold, target, alpha)

    def _reduce(self, call: str, function: Callable[..., Any], x: GPUArray, axis: int, target: Self | None) -> Self:
        target, out = self._target(call, target, _alongAxis(call, x.shape, axis))
        function(x, axis, keepdims=True, out=out)
        return target

    def sum(self, axis: int, target: Self | None = None, mult: float = 1.0) -> Self:
        """Returns `mult` times the sums along `axis`, as a row for axis 0 or a column for axis 1.

        The result is a new matrix, unless `target` is given.
        """
        shape = _alongAxis("sum", factorOf("sum", self).shape, axis)
        return self._target("sum", target, shape)[0].add_sums(self, axis, mult, 0)

    def add_sums(self, mat: Self, axis: int, mult: float = 1.0, beta: float = 1.0) -> Self:
        """Sets this matrix to beta·self + mult·mat.sum(axis)."""
        x = factorOf("add_sums", mat)
        out = arrayOf("add_sums", self, _alongAxis("add_sums", x.shape, axis))
        Blas.sumOnMatrix(x, out.ravel(), axis == 0, mult, beta)
        return self

    def mean(self, axis: int, target: Self | None = None) -> Self:
        """Returns the means along `axis`, as a row or a column, in `target` or a new matrix."""
        return self._reduce("mean", gpublas.mean, factorOf("mean", self), axis, target)

    def min(self, axis: int, target: Self | None = None) -> Self:
        """Returns the smallest elements along `axis`, as a row or a column, in `target` or a new matrix."""
        return self._reduce("min", gpublas.min, arrayOf("min", self), axis, target)

    def max(self, axis: int, target: Self | None = None) -> Self:
        """Returns the largest elements along `axis`, as a row or a column, in `target` or a new matrix."""
        return self._reduce("max", gpublas.max, arrayOf("max", self), axis, target)

    def argmin(self, axis: int, target: Self | None = None) -> Self:
        """Returns the indices of the smallest elements along `axis`, as floats, in `target` or a new matrix."""
        return self._reduce("argmin", gpublas.argmin, arrayOf("argmin", self), axis, target)

    def argmax(self, axis: int, target: Self | None = None) -> Self:
        """Returns the indices of the largest elements along `axis`, as floats, in `target` or a new matrix."""
        return self._reduce("argmax", gpublas.argmax, arrayOf("argmax", self), axis, target)

    def _product(self, call: str, m1: Self, m2: Self, target: Self | None, alpha: float, beta: float) -> Self:
        a, b = factorOf(call, m1), factorOf(call, m2)
        if a.shape[1] != b.shape[0]:
            raise CUDAMatException(f"{call}: cannot multiply shape {a.shape} by shape {b.shape}")
        beta = 0 if target is None else beta
        target, out = self._target(call, target, (a.shape[0], b.shape[1]))
        Blas.gemm(a, b, out, alpha=alpha, beta=beta)
        return target

    def dot(self, mat2: Self, target: Self | None = None) -> Self:
        """Returns the matrix product of this matrix and `mat2`, in `target` or a new matrix."""
        return self._product("dot", self, mat2, target, 1, 0)

    def add_dot(self, m1: Self, m2: Self, mult: float = 1.0, beta: float = 1.0) -> Self:
        """Adds a matrix product: this matrix becomes beta·self + mult·m1·m2."""
        return self._product("add_dot", m1, m2, self, mult, beta)

    def subtract_dot(self, m1: Self, m2: Self, mult: float = 1.0, beta: float = 1.0) -> Self:
        """Subtracts a matrix product: this matrix becomes beta·self − mult·m1·m2."""
        return self._product("subtract_dot", m1, m2, self, -mult, beta)

    def euclid_norm(self) -> float:
        """Returns the square root of the sum of all the squared elements, as a float."""
        return Blas.vectorL2Norm(arrayOf("euclid_norm", self))

    def manhattan_norm(self) -> float:
        """Returns the sum of the absolute values of all the elements, as a float."""
        return Blas.vectorL1Norm(arrayOf("manhattan_norm", self))

    def allfinite(self) -> bool:
        """Says whether no element is infinite or NaN."""
        extremes = () if 0 in self.shape else (GPUArray.min, GPUArray.max)
        return all(math.isfinite(extreme(arrayOf("allfinite", self))) for extreme in extremes)

    def select_columns(self, indices: Self, target: Self) -> Self:
        """Copies the columns that the row `indices` lists into `target`, in that order, and returns `target`.

        Negative indices count from the end, and one that is out of range gives a column of NaN.
        """
        self._moveColumns("select_columns", indices, target, scatter=False)
        return target

    def set_selected_columns(self, indices: Self, source: Self) -> Self:
        """Copies the columns of `source`, in order, into the columns that the row `indices` lists.

        An index that is out of range is skipped.
        """
        self._moveColumns("set_selected_columns", indices, source, scatter=True)
        return self

    def _moveColumns(self, call: str, indices: Self, other: Self, scatter: bool) -> None:
        count = arrayOf(call, indices).size
        mine, theirs = arrayOf(call, self), arrayOf(call, other, (self.shape[0], count))
        source, out = (theirs, mine) if scatter else (mine, theirs)
        _kernels.moveColumns(call, source, arrayOf(call, indices, (1, count)), out, scatter)
