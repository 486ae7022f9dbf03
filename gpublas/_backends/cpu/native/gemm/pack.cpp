// Copies of operands in the layouts that the kernels read fastest.
#include "export.h"
#include "product.h"
#include "threads.h"
#include "turned.h"

namespace GB_ISA::gemm {
namespace {

constexpr i64 PREFETCH_ROWS = 16;  // processors do not foresee short runs that lie far apart

// Unlike `copyLine`, it fills its last vector up with zeros, which products then read.
template <class S> FN void copyRow(const S* from, i64 columns, Wide<S>* to) {
    constexpr i64 W = LANES<Wide<S>>;
    i64 j = 0;
    for (; j + W <= columns; j += W) save(to + j, load(from + j));
    if (j < columns) save(to + j, load(from + j, columns - j));
}

// At most a square of LANES. The columns of `from` are contiguous.
template <class S> FN void transposeSquare(Matrix<S> from, i64 rows, i64 columns, Wide<S>* to, i64 stride) {
    using T = Wide<S>;
    Vector<T> square[LANES<T>];
    const S* column = from.data;
    UNROLL for (int j = 0; j < LANES<T>; j++, column += from.columnStride)
        square[j] = j >= columns ? Vector<T>{} : rows == LANES<T> ? load(column) : load(column, rows);
    transpose<T>(square);
    UNROLL for (int i = 0; i < LANES<T>; i++, to += stride)
        if (i < rows) save(to, square[i]);
}

#if GB_PAIRS
// Likewise for at most twice as many rows, which become pairs.
FN void transposeSquare(Matrix<bf16> from, i64 rows, i64 columns, Pair* to, i64 stride) {
    Vector<f32> square[LANES<f32>];
    const bf16* column = from.data;
    UNROLL for (int j = 0; j < LANES<f32>; j++, column += from.columnStride)
        square[j] = j < columns ? loadPairs(column, rows) : Vector<f32>{};
    transpose<f32>(square);
    UNROLL for (int i = 0; i < LANES<f32>; i++, to += stride)
        if (2 * i < rows) save(to, square[i]);
}
#endif

template <class S, class E> FN void copyTransposed(Matrix<S> from, i64 rows, i64 columns, E* to, i64 stride) {
    constexpr i64 W = LANES<Sum<E>>, HEIGHT = STEP<E> * W;
    for (i64 j = 0; j < columns; j += W) {
        i64 i = 0;
        if (j + W <= columns)
            for (; i + HEIGHT <= rows; i += HEIGHT)
                transposeSquare(from.from(i, j), HEIGHT, W, to + i / STEP<E> * stride + j, stride);
        for (; i < rows; i += HEIGHT)
            transposeSquare(from.from(i, j), lesser(HEIGHT, rows - i), columns - j, to + i / STEP<E> * stride + j, stride);
    }
}

template <class S> FN void prefetchRow(Matrix<S> from, i64 row, i64 columns) {
    if (columns * sizeof(S) > 1024 || from.rowStride <= columns) return;
    for (i64 j = 0; j < columns; j += 64 / sizeof(S)) __builtin_prefetch(from.at(row + PREFETCH_ROWS, j), 0, 2);
}

}  // namespace

template <class S> void copyRows(Matrix<S> from, i64 rows, i64 columns, Wide<S>* to, i64 stride) {
    if (from.columnStride != 1) return copyTransposed(from, rows, columns, to, stride);
    for (i64 i = 0; i < rows; i++) {
        prefetchRow(from, i, columns);
        copyRow(from.at(i, 0), columns, to + i * stride);
    }
}

#if GB_PAIRS
void copyRows(Matrix<bf16> from, i64 rows, i64 columns, Pair* to, i64 stride) {
    constexpr i64 W = LANES<f32>;
    if (from.columnStride != 1) return copyTransposed(from, rows, columns, to, stride);
    for (i64 i = 0; i < rows; i += 2, to += stride) {
        prefetchRow(from, i, columns);
        prefetchRow(from, i + 1, columns);
        const auto pairUp = [&](i64 j, auto... count) __attribute__((always_inline)) {
            const auto second = i + 1 < rows ? Vector<u32>(load(from.at(i + 1, j), count...)) : Vector<u32>{};
            save(to + j, Vector<f32>(Vector<u32>(load(from.at(i, j), count...)) >> 16 | second));
        };
        i64 j = 0;
        for (; j + W <= columns; j += W) pairUp(j);
        if (j < columns) pairUp(j, columns - j);
    }
}
#endif

void copyTurned(i64 bytes, void* to, i64 toStep, const void* from, i64 fromStep, i64 n, i64 runs) {
    if (bytes == 4) copyRows(Matrix<f32>{static_cast<const f32*>(from), 1, fromStep}, runs, n, static_cast<f32*>(to), toStep);
    else copyRows(Matrix<f64>{static_cast<const f64*>(from), 1, fromStep}, runs, n, static_cast<f64*>(to), toStep);
}

template <class S> void pack(Matrix<S> b, i64 k, i64 n, Wide<S>* packed) {
    using T = Wide<S>;
    for (i64 j = 0; j < n; j += PANEL<T>) {
        const i64 columns = lesser(PANEL<T>, n - j);
        copyRows(b.from(0, j), k, columns, packed + j * k, roundUp(columns, LANES<T>));
    }
}

namespace {

// GEMM_HEAD and the tail of the product that is to use the weights. They go from `b` to `c`: see `packedWeights`.
template <class E, class S> void packWeights(const Call<S>& call) {
    constexpr i64 WIDTH = PANEL<Wide<S>>, DEPTH = 64;
    const i64 n = call.shape.n, k = call.shape.k;
    const Matrix<S> b = call.transB ? Matrix<S>{call.b, 1, call.ldb} : Matrix<S>{call.b, call.ldb, 1};
    const Matrix<S> packed = packedWeights(call.c, k);
    gb::parallelFor(divideUp(n, WIDTH), [&](i64 panel) {
        for (i64 p = 0; p < k; p += DEPTH) {
            const i64 j = panel * WIDTH, rows = lesser(DEPTH, k - p);
            alignas(64) E words[DEPTH * WIDTH] = {};
            copyRows(b.from(p, j), rows, lesser(WIDTH, n - j), words, WIDTH);
            S* const to = const_cast<S*>(packed.at(p, j));
            const i64 count = roundUp(rows, 2) * WIDTH;
            if constexpr (isPair<E>) __builtin_memcpy(to, words, count * sizeof(S));
            else for (i64 i = 0; i < count; i += LANES<E>) save(to + i, load(words + i));
        }
    });
}

}  // namespace

#define EXPORT_PACK(S, ...) EXPORT(pack_##S, packWeights<Wide<S>>(call), Call<S>)
FLOATS(EXPORT_PACK, )
#if GB_PAIRS
EXPORT(pack_pairs, packWeights<Pair>(call), Call<bf16>)
#endif

#define INSTANTIATE(S, ...)                                        \
    template void copyRows(Matrix<S>, i64, i64, Wide<S>*, i64); \
    template void pack(Matrix<S>, i64, i64, Wide<S>*);
FLOATS(INSTANTIATE, )

}  // namespace GB_ISA::gemm
