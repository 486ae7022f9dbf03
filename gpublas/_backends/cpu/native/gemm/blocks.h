// The parts of a product that run on one thread.
#pragma once

#include "epilogue.h"
#include "tile.h"

namespace GB_ISA::gemm {

constexpr i64 NOTICE_ELEMENTS = 8 << 10, NOTICE_COLUMNS = 512;  // enough to repay a call of the epilogue, and each row

// Tells an epilogue, if there is one, of finished blocks in the part of C that starts at (row, column).
struct Notice {
    const gb::Epilogue* epilogue = nullptr;
    i64 group = 0, row = 0, column = 0;

    FN explicit operator bool() const { return epilogue; }
    FN void operator()(i64 i, i64 j, i64 rows, i64 columns) const {
        if (epilogue) epilogue->run(epilogue->context, group, row + i, column + j, rows, columns);
    }

    // The columns of an m × n part are finished up to `right`, and it has had those up to `told`. They may wait for more.
    FN void ofColumns(i64& told, i64 right, i64 m, i64 n) const {
        if (right < n && (right - told < NOTICE_COLUMNS || m * (right - told) < NOTICE_ELEMENTS)) return;
        (*this)(0, told, m, right - told);
        told = right;
    }
};

// Copies a matrix to rows `stride` apart, widened, and padded with zeros to whole vectors.
template <class S> void copyRows(Matrix<S> from, i64 rows, i64 columns, Wide<S>* to, i64 stride);

// The same, but each two rows become one of pairs. An odd row at the end is paired with zeros.
void copyRows(Matrix<bf16> from, i64 rows, i64 columns, Pair* to, i64 stride);

// Weights that were packed once, by `packWeights`. They are panels of k × PANEL elements in their stored type, or of
// k / 2 × PANEL pairs, with zeros to fill the last panel and to make k even. Only the first column of a panel, and with
// pairs only an even row, can be addressed through this matrix, which is the one kind that has no stride of 1.
template <class S> FN Matrix<S> packedWeights(const S* data, i64 k) { return {data, PANEL<Wide<S>>, roundUp(k, 2)}; }
template <class S> FN bool isPacked(Matrix<S> b) { return b.rowStride != 1 && b.columnStride != 1; }

// Whether a kernel can read k columns of A as words where they lie, and if so, those words.
template <class E, class S> FN bool readsInPlace(Matrix<S> a, i64 k) {
    return isPair<E> ? a.columnStride == 1 && k % 2 == 0 && (a.rowStride % 2 == 0 || a.rowStride == 1) : same<E, S>;
}
template <class E, class S> FN Matrix<E> asWords(Matrix<S> a) {
    return {reinterpret_cast<const E*>(a.data), a.rowStride / STEP<E>, a.columnStride};
}

// The layout of a copy, as words, of at most m × k elements of A.
template <class E, class S> struct CopyOfA {
    static constexpr i64 LINE = 64 / sizeof(E);
    bool columnMajor;
    i64 stride, size;

    // The stride is an odd number of lines, so that the copy spreads over all of the cache's sets.
    FN CopyOfA(Matrix<S> a, i64 m, i64 k)
        : columnMajor(isPair<E> || a.columnStride != 1), stride((divideUp(columnMajor ? m : k, LINE) | 1) * LINE),
          size(stride * (columnMajor ? wordsIn<E>(k) : m)) {}

    FN Matrix<E> at(const E* memory) const { return columnMajor ? Matrix<E>{memory, 1, stride} : Matrix<E>{memory, stride, 1}; }

    FN Matrix<E> make(Matrix<S> a, i64 m, i64 k, E* memory) const {
        if (columnMajor) copyRows(a.transposed(), k, m, memory, stride);
        else copyRows(a, m, k, memory, stride);
        return at(memory);
    }
};

// Finishes the m × n results whose sums are in `sums`.
template <class S> void finishBlock(Matrix<Wide<S>> sums, i64 m, i64 n, Output<S> out);

// How many products of each sum multiplyTiles adds up in registers. It decides the bits, so k is the whole.
template <class E> i64 tileDepth(i64 k, bool columnMajorA);

// Vectors run along the rows of C. The general method. O is Sum<E>, or for pairs with k ≤ depth may be bf16.
template <class E, class S, class O>
void multiplyTilesOf(Matrix<S> a, Matrix<S> b, Shape shape, i64 depth, const Output<O>& out, const Notice& then);

template <class S> FN void multiplyTiles(Matrix<S> a, Matrix<S> b, Shape shape, i64 depth, const Output<Wide<S>>& out) {
    multiplyTilesOf<Wide<S>>(a, b, shape, depth, out, {});
}

// The same for few rows, and a B that is packed or whose rows are contiguous. O is S or Sum<E>.
template <class E, class S, class O>
void multiplyStream(Matrix<S> a, Matrix<S> b, Shape shape, const Output<O>& out, const Notice& then);

// Vectors run along k. For few columns, and an A whose rows are contiguous.
template <class S> void multiplyDots(Matrix<S> a, Matrix<S> b, Shape shape, const Output<Wide<S>>& out);

}  // namespace GB_ISA::gemm
