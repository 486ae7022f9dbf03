// Matrix products on the calling thread. A fused kernel packs its weights once and multiplies by them at every step:
//
//     gb::Scratch memory(packedSize<T>(k, n) * sizeof(T));
//     pack(Matrix<S>{weights, n, 1}, k, n, memory.as<T>());
//     multiplyPacked(Matrix<T>{h, k, 1}, memory.as<T>() + first * k, {rows, columns, k}, Output<T>{gates + first, n});
//
// S is any of FLOATS, and T is Wide<S>. No bit of a result depends on how rows and columns are split into calls.
#pragma once

namespace GB_ISA {
#include "types.h"
}

namespace GB_ISA::gemm {

#ifdef __aarch64__
constexpr int REGISTERS = 32;
#else
constexpr int REGISTERS = GB_VECTOR_BYTES == 64 ? 32 : 16;
#endif

template <class T> constexpr i64 LANES = GB_VECTOR_BYTES / sizeof(T);

// A packed matrix is a row of panels, each k × PANEL and row-major. The last is only as many vectors wide as it needs.
// So the columns from any multiple of PANEL, `first`, are a packed matrix too, which starts `first * k` elements in.
constexpr int PANEL_VECTORS = REGISTERS / 8;
template <class T> constexpr i64 PANEL = PANEL_VECTORS * LANES<T>;

FN i64 divideUp(i64 a, i64 b) { return (a + b - 1) / b; }
FN i64 roundUp(i64 a, i64 b) { return divideUp(a, b) * b; }

// A is m × k, B is k × n and C is m × n. All are at least 1.
struct Shape { i64 m, n, k; };

// Strides are in elements, and one of them is 1.
template <class S> struct Matrix {
    const S* data;
    i64 rowStride, columnStride;

    FN const S* at(i64 row, i64 column) const { return data + row * rowStride + column * columnStride; }
    FN Matrix from(i64 row, i64 column) const { return {at(row, column), rowStride, columnStride}; }
    FN Matrix transposed() const { return {data, columnStride, rowStride}; }
};

// C = alpha·A·B + beta·C + bias. With beta = 0, C is not read. `bias` is null, or has one value for each column.
template <class S> struct Output {
    S* c;
    i64 ldc;
    Wide<S> alpha = 1, beta = 0;
    const S* bias = nullptr;

    FN Output from(i64 row, i64 column) const {
        return {c + row * ldc + column, ldc, alpha, beta, bias ? bias + column : nullptr};
    }
    // Where the products go once the first `k` of each sum are in C.
    FN Output after(i64 k) const { return k ? Output{c, ldc, alpha, 1, nullptr} : *this; }
};

template <class T> FN i64 packedSize(i64 k, i64 n) { return k * roundUp(n, LANES<T>); }

template <class S> void pack(Matrix<S> b, i64 k, i64 n, Wide<S>* packed);

// A caller that repeats this should go `backwards` through the panels every other time, and so start with those that are
// still in the cache.
template <class T> void multiplyPacked(Matrix<T> a, const T* packed, Shape shape, const Output<T>& out, bool backwards = false);

}  // namespace GB_ISA::gemm
