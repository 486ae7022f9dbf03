// The innermost loop of a product: a tile of sums in registers.
#pragma once

#include "pairs.h"
#if defined(__aarch64__) && GB_VECTOR_BYTES == 16
#include "neon.h"
#endif

namespace GB_ISA::gemm {

// The rows in a tile of C that is `vectors` wide: enough sums to hide the latency, few enough to stay in registers.
constexpr int tileRows(i64 vectors) { return 2 * vectors <= PANEL_VECTORS ? 8 : 6; }
constexpr i64 FULL_ROWS = tileRows(PANEL_VECTORS);

// The rows of the next tile when `left` remain, so that there is no thin one at the end.
FN i64 nextRows(i64 left, i64 height) { return left >= 2 * height ? height : left > height ? left / 2 : left; }

// Keeps the compiler from working out every address of a tile beforehand, only to spill them.
template <class P> FN P* opaque(P* pointer) {
    asm("" : "+r"(pointer));
    return pointer;
}

#if !defined(__aarch64__) || GB_VECTOR_BYTES != 16
// Adds to `sums` the product of Rows × k words of A and k rows of B, which may need widening. `meanwhile(j, vector)` is
// called with each vector of each row of B in turn.
template <class E, int Rows, int Vectors, class B, class Meanwhile>
FN void addToTile(Vector<Sum<E>> (&sums)[Rows][Vectors], Matrix<E> a, const B* b, i64 ldb, i64 k, Meanwhile meanwhile) {
    using T = Sum<E>;
    do {
        Vector<T> row[Vectors];
        UNROLL for (int j = 0; j < Vectors; j++) meanwhile(j, row[j] = load(b + j * LANES<T>));
        UNROLL for (int i = 0; i < Rows; i++) {
            const Vector<T> word = broadcastWord(a.at(i, 0));
            UNROLL for (int j = 0; j < Vectors; j++) sums[i][j] = addProducts<E>(word, row[j], sums[i][j]);
        }
        a = a.from(0, 1);
        b += ldb;
    } while (--k);
}
#endif

template <class V, int Rows, int Vectors> FN void clearTile(V (&sums)[Rows][Vectors]) {
    UNROLL for (int i = 0; i < Rows; i++)
        UNROLL for (int j = 0; j < Vectors; j++) sums[i][j] = V{};
}

// The same, from sums of zero.
template <class E, int Rows, int Vectors, class B, class Meanwhile>
FN void multiplyTile(Vector<Sum<E>> (&sums)[Rows][Vectors], Matrix<E> a, const B* b, i64 ldb, i64 k, Meanwhile meanwhile) {
    clearTile(sums);
    addToTile(sums, a, b, ldb, k, meanwhile);
}

}  // namespace GB_ISA::gemm
