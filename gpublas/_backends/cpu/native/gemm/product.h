// The whole product, for routines that are built on it.
#pragma once

#include "blocks.h"

namespace GB_ISA::gemm {

constexpr i64 PACKED = 2;  // as `transB`: B is from `packWeights`

// GEMM_HEAD, then the tail that prepareGemm packs.
template <class S> struct Call {
    S* c;
    const S *a, *b, *bias;
    f64 alpha, beta;
    Shape shape;
    i64 transA, transB, lda, ldb, ldc, batch, strideA, strideB, strideC;
    const gb::Epilogue* epilogue = nullptr;  // stays the last word, where a fused product puts its own
};

// Picks a method, and shares the work among threads.
template <class T> void multiply(const Call<T>& call);

}  // namespace GB_ISA::gemm
