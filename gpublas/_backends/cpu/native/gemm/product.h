// The whole product, for routines that are built on it.
#pragma once

#include "epilogue.h"
#include "gemm.h"

namespace GB_ISA::gemm {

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

// Finishes the m × n results whose sums are in `sums`.
template <class S> void finishBlock(Matrix<Wide<S>> sums, i64 m, i64 n, Output<S> out);

}  // namespace GB_ISA::gemm
