// The innermost loop of a product on Arm. NEON multiplies by one lane of a register, so nothing need be broadcast.
//
// A full tile has 24 sums, which leaves 8 of the 32 registers. The multiply-adds are volatile assembly, because GCC would
// otherwise reorder them, and then spill sums in every step.
#pragma once

#include "vectors.h"

namespace GB_ISA::gemm {

// sums + b · a[Lane]. `a` is a vector, or for lane 0 may be a number.
template <int Lane, class V, class A> FN V addByLane(V sums, V b, A a) {
    if constexpr (sizeof(b[0]) == 4) asm volatile("fmla %0.4s, %1.4s, %2.s[%3]" : "+w"(sums) : "w"(b), "w"(a), "i"(Lane));
    else asm volatile("fmla %0.2d, %1.2d, %2.d[%3]" : "+w"(sums) : "w"(b), "w"(a), "i"(Lane));
    return sums;
}

// One step for each of the first `Lanes` lanes of `rows`. The rows of A take 6 registers, and B passes through the others.
template <int Lanes, int Lane = 0, class V, int Rows, int Vectors, class A, class B, class Meanwhile>
FN void addSteps(V (&sums)[Rows][Vectors], const A (&rows)[Rows], const B*& b, i64 ldb, Meanwhile meanwhile) {
    UNROLL for (int j = 0; j < Vectors; j++) {
        const V x = load(b + j * LANES<Wide<B>>);
        meanwhile(j, x);
        UNROLL for (int i = 0; i < Rows; i++) sums[i][j] = addByLane<Lane>(sums[i][j], x, rows[i]);
    }
    b += ldb;
    if constexpr (Lane + 1 < Lanes) addSteps<Lanes, Lane + 1>(sums, rows, b, ldb, meanwhile);
}

// As in tile.h. Where the rows of A are contiguous, one load from each serves a whole vector of steps.
template <class T, int Rows, int Vectors, class B, class Meanwhile>
FN void addToTile(Vector<T> (&sums)[Rows][Vectors], Matrix<T> a, const B* b, i64 ldb, i64 k, Meanwhile meanwhile) {
    if (a.columnStride == 1) {
        for (; k >= LANES<T>; k -= LANES<T>, a.data += LANES<T>) {
            Vector<T> rows[Rows];
            UNROLL for (int i = 0; i < Rows; i++) rows[i] = load(a.data + i * a.rowStride);
            addSteps<LANES<T>>(sums, rows, b, ldb, meanwhile);
        }
    }
    for (; k > 0; k--, a = a.from(0, 1)) {
        T rows[Rows];
        UNROLL for (int i = 0; i < Rows; i++) rows[i] = *a.at(i, 0);
        addSteps<1>(sums, rows, b, ldb, meanwhile);
    }
}

}  // namespace GB_ISA::gemm
