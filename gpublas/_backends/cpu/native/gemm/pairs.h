// Products of bfloat16 by AVX-512 BF16, whose one instruction adds two products to each float32 sum. Two neighbours
// along k make a word as wide as a float32, so the float32 tiles serve, with half as many steps.
//
// The instruction reads subnormal inputs as zero, and flushes subnormal sums to zero. It is written in assembly, so that
// this code is built with the rest of AVX-512 and needs no flags. The backend calls it only where the processor has it.
#pragma once

#include "vectors.h"

// Builds with wide vectors but without their instructions imitate it, for the sanitizers.
#if GB_VECTOR_BYTES == 64 || (GB_VECTOR_BYTES == 32 && !defined(__AVX2__))
#define GB_PAIRS 1
#else
#define GB_PAIRS 0
#endif

namespace GB_ISA::gemm {

struct Pair { bf16 first, second; };

// A kernel multiplies words of a type E, which is f32, f64 or Pair. Each holds STEP<E> elements, and sums are Sum<E>.
template <class E> constexpr bool isPair = same<E, Pair>;
template <class E> constexpr i64 STEP = isPair<E> ? 2 : 1;
template <class E> using Sum = Choose<isPair<E>, f32, E>;

template <class E> FN i64 wordsIn(i64 k) { return divideUp(k, STEP<E>); }

// Pairs travel as the bits of float32 vectors.
template <int Bytes> struct VectorType<Pair, Bytes> : VectorType<f32, Bytes> {};

FN Vector<f32> load(const Pair* from) {
    Vector<f32> x;
    __builtin_memcpy(&x, from, sizeof x);
    return x;
}

FN void save(Pair* to, Vector<f32> x) { __builtin_memcpy(static_cast<void*>(to), &x, sizeof x); }

// The first `count` elements, from 1 to a whole vector of pairs, and zeros.
FN Vector<f32> loadPairs(const bf16* from, i64 count) {
#if defined(__AVX512BW__) && GB_VECTOR_BYTES == 64
    return Vector<f32>(_mm512_maskz_loadu_epi16(u32((1ULL << count) - 1), from));
#else
    Vector<f32> x{};
    __builtin_memcpy(&x, from, count * sizeof(bf16));
    return x;
#endif
}

template <class E> FN Vector<Sum<E>> broadcastWord(const E* word) {
    if constexpr (isPair<E>) {
        u32 bits;
        __builtin_memcpy(&bits, word, sizeof bits);
        return Vector<f32>(Vector<u32>{} + bits);
    } else {
        return broadcast(*word);
    }
}

template <class E, class V> FN V addProducts(V a, V b, V sums) {
    if constexpr (isPair<E>) {
#if defined(__AVX512F__) && GB_VECTOR_BYTES == 64
        asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
        return sums;
#else
        const auto x = Vector<u32>(a), y = Vector<u32>(b);
        return mulAdd(V(x << 16), V(y << 16), mulAdd(V(x >> 16 << 16), V(y >> 16 << 16), sums));
#endif
    } else {
        return mulAdd(a, b, sums);
    }
}

// `finish`, for sums of products of E. Those of pairs are rounded by one instruction, which flushes subnormals too.
template <class E, class S> FN void finishSums(const Output<S>& out, i64 column, Vector<Wide<S>> sums, i64 count) {
#if defined(__AVX512F__) && GB_VECTOR_BYTES == 64
    if constexpr (isPair<E> && same<S, bf16>) {
        __m256i rounded;
        asm("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(blend(out, 0, column, sums, count)));
        if (count == LANES<f32>) return _mm256_storeu_si256(reinterpret_cast<__m256i*>(out.c + column), rounded);
        return _mm256_mask_storeu_epi16(out.c + column, (1u << count) - 1, rounded);
    }
#endif
    finish(out, 0, column, sums, count);
}

}  // namespace GB_ISA::gemm
