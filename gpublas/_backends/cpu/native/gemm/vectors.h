// Vectors of GB_VECTOR_BYTES. Intrinsics appear only where the compiler's vector types cannot say the same.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "gemm.h"

namespace GB_ISA {
#include "shuffle.h"
}

namespace GB_ISA::gemm {

template <class T, int Bytes> struct VectorType { typedef T type __attribute__((vector_size(Bytes))); };
template <class T, int Bytes = GB_VECTOR_BYTES> using Vector = typename VectorType<T, Bytes>::type;

FN i64 lesser(i64 a, i64 b) { return a < b ? a : b; }
FN i64 greater(i64 a, i64 b) { return a > b ? a : b; }

// The length of the pieces when `total` is cut evenly into as few as can be with none over `limit`.
FN i64 evenPiece(i64 total, i64 limit) { return total <= limit ? total : divideUp(total, divideUp(total, limit)); }

template <class T> FN Vector<T> broadcast(T x) { return x - Vector<T>{}; }

// Some compilers decline to fuse some chains, which would make the bits depend on the shape of a tile.
template <class V> FN V mulAdd(V a, V b, V c) {
#if defined(__AVX512F__) && GB_VECTOR_BYTES == 64
    if constexpr (sizeof(a[0]) == 4) return _mm512_fmadd_ps(a, b, c);
    else return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__) && defined(__FMA__) && GB_VECTOR_BYTES == 32
    if constexpr (sizeof(a[0]) == 4) return _mm256_fmadd_ps(a, b, c);
    else return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__) && GB_VECTOR_BYTES == 16
    if constexpr (sizeof(a[0]) == 4) return V(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
    else return V(vfmaq_f64(float64x2_t(c), float64x2_t(a), float64x2_t(b)));
#else
    return a * b + c;
#endif
}

template <class S> FN Vector<Wide<S>> load(const S* from) {
    Vector<Wide<S>> x;
    if constexpr (isReal<S>) {
        __builtin_memcpy(&x, from, sizeof x);
    } else {
        Vector<u16, GB_VECTOR_BYTES / 2> bits;
        __builtin_memcpy(&bits, from, sizeof bits);
#if defined(__AVX512F__) && GB_VECTOR_BYTES == 64
        if constexpr (same<S, f16>) x = _mm512_maskz_cvtph_ps(0xffff, __m256i(bits));
        else x = Vector<f32>(Vector<u32>(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(bits))) << 16);
#elif defined(__AVX2__) && defined(__F16C__) && GB_VECTOR_BYTES == 32
        if constexpr (same<S, f16>) x = _mm256_cvtph_ps(__m128i(bits));
        else x = Vector<f32>(Vector<u32>(_mm256_cvtepu16_epi32(__m128i(bits))) << 16);
#elif defined(__aarch64__) && GB_VECTOR_BYTES == 16
        if constexpr (same<S, f16>) x = Vector<f32>(vcvt_f32_f16(float16x4_t(bits)));
        else x = Vector<f32>(vshll_n_u16(uint16x4_t(bits), 16));
#else
        f32 wide[LANES<f32>];
#pragma omp simd
        for (int i = 0; i < LANES<f32>; i++) wide[i] = widen(from[i]);
        x = load(wide);
#endif
    }
    return x;
}

// The bits of `convert<S>` of each lane.
template <class S> FN Vector<u16, GB_VECTOR_BYTES / 2> narrow(Vector<f32> x) {
    using Halves = Vector<u16, GB_VECTOR_BYTES / 2>;
    const auto bits = Vector<u32>(x);
    if constexpr (same<S, bf16>) {
        const Vector<u32> rounded = (x != x ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
#if defined(__AVX2__) && GB_VECTOR_BYTES == 32
        return Halves(_mm_packus_epi32(_mm256_castsi256_si128(__m256i(rounded)), _mm256_extracti128_si256(__m256i(rounded), 1)));
#else
        return __builtin_convertvector(rounded, Halves);
#endif
    } else {
        x = Vector<f32>(x != x ? (bits & 0x80000000u) | 0x7fc00000u : bits);  // the instructions would keep a payload
#if defined(__AVX512F__) && GB_VECTOR_BYTES == 64
        return Halves(_mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif defined(__AVX2__) && defined(__F16C__) && GB_VECTOR_BYTES == 32
        return Halves(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__) && GB_VECTOR_BYTES == 16
        return Halves(vcvt_f16_f32(float32x4_t(x)));
#else
        Vector<u32> rounded{};
#pragma omp simd
        for (int i = 0; i < LANES<f32>; i++) rounded[i] = roundToF16(x[i]).bits;
        return __builtin_convertvector(rounded, Halves);
#endif
    }
}

template <class S> FN void save(S* to, Vector<Wide<S>> x) {
    if constexpr (isReal<S>) {
        __builtin_memcpy(to, &x, sizeof x);
    } else {
        const auto bits = narrow<S>(x);
        __builtin_memcpy(to, &bits, sizeof bits);
    }
}

#if defined(__AVX2__) && GB_VECTOR_BYTES == 32
template <class T> FN __m256i firstLanes(i64 count) {
    return __m256i(Vector<i32>{0, 1, 2, 3, 4, 5, 6, 7} < i32(count * sizeof(T) / 4));
}
#endif

// The first `count` lanes, from 1 to all, and zeros. Touches no memory beyond them.
template <class S> FN Vector<Wide<S>> load(const S* from, i64 count) {
#if defined(__AVX512BW__) && defined(__AVX512VL__) && GB_VECTOR_BYTES == 64
    const u32 mask = (1u << count) - 1;
    if constexpr (same<S, f32>) return _mm512_maskz_loadu_ps(mask, from);
    else if constexpr (same<S, f64>) return _mm512_maskz_loadu_pd(mask, from);
    else {
        S some[LANES<f32>];
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(some), _mm256_maskz_loadu_epi16(mask, from));
        return load(some);
    }
#else
#if defined(__AVX2__) && GB_VECTOR_BYTES == 32
    if constexpr (same<S, f32>) return _mm256_maskload_ps(from, firstLanes<S>(count));
    if constexpr (same<S, f64>) return _mm256_maskload_pd(from, firstLanes<S>(count));
#endif
    if (count == LANES<Wide<S>>) return load(from);
    S some[LANES<Wide<S>>] = {};
    _Pragma("GCC unroll 1")
    for (i64 i = 0; i < count; i++) {
        some[i] = from[i];
        asm("");  // or it would become a call, which no sums could stay in registers across
    }
    return load(some);
#endif
}

template <class S> FN void save(S* to, Vector<Wide<S>> x, i64 count) {
    if (count == LANES<Wide<S>>) return save(to, x);
#if defined(__AVX512F__) && GB_VECTOR_BYTES == 64
    if constexpr (same<S, f32>) return _mm512_mask_storeu_ps(to, (1u << count) - 1, x);
    if constexpr (same<S, f64>) return _mm512_mask_storeu_pd(to, (1u << count) - 1, x);
    if constexpr (!isReal<S>) return _mm256_mask_storeu_epi16(to, (1u << count) - 1, __m256i(narrow<S>(x)));
#endif
    // AVX2 has masked stores too, but they are slower than this on AMD's processors.
    S all[LANES<Wide<S>>];
    save(all, x);
    i64 done = 0;
    UNROLL for (int piece = LANES<Wide<S>> / 2; piece > 0; piece /= 2) {
        if (count & piece) __builtin_memcpy(to + done, all + done, piece * sizeof(S));
        done += count & piece;
    }
}

// The `count` results that start at (row, column), given their sums of products. Every path ends here.
template <class S> FN Vector<Wide<S>> blend(const Output<S>& out, i64 row, i64 column, Vector<Wide<S>> sums, i64 count) {
    const auto some = [=](const S* from) { return count == LANES<Wide<S>> ? load(from) : load(from, count); };
    const auto result = mulAdd(sums, broadcast(out.alpha), out.bias ? some(out.bias + column) : Vector<Wide<S>>{});
    return out.beta != 0 ? mulAdd(some(out.c + row * out.ldc + column), broadcast(out.beta), result) : result;
}

// Writes them.
template <class S> FN void finish(const Output<S>& out, i64 row, i64 column, Vector<Wide<S>> sums, i64 count) {
    save(out.c + row * out.ldc + column, blend(out, row, column, sums, count), count);
}

// Lane i of the result is lane Pattern::source(i) of a and b laid end to end.
template <class Pattern, int... Lane, class V> FN V shuffle(V a, V b) {
    constexpr int known = sizeof...(Lane);
    if constexpr (known < sizeof(V) / sizeof(a[0])) return shuffle<Pattern, Lane..., known>(a, b);
    else return shuffled<Pattern::source(Lane)...>(a, b);
}

// Interleaves the low or the high halves of each 16 bytes of a and b.
template <class T, int High> struct Zip {
    static constexpr int GROUP = 16 / sizeof(T);
    static constexpr int source(int i) { return i / GROUP * GROUP + (High * GROUP + i % GROUP) / 2 + i % 2 * LANES<T>; }
};

// Interleaves the even or the odd runs of `Run` lanes of a and b.
template <class T, int Run, int Odd> struct Runs {
    static constexpr int source(int i) { return (i & Run ? i - Run + LANES<T> : i) + Odd * Run; }
};

template <class T, int Run> FN void transposeRuns(Vector<T>* rows) {
    if constexpr (Run < LANES<T>) {
        UNROLL for (int i = 0; i < LANES<T>; i++) {
            if (i & Run) continue;
            const Vector<T> a = rows[i], b = rows[i + Run];
            rows[i] = shuffle<Runs<T, Run, 0>>(a, b);
            rows[i + Run] = shuffle<Runs<T, Run, 1>>(a, b);
        }
        transposeRuns<T, 2 * Run>(rows);
    }
}

// Transposes a square of LANES vectors: first inside each 16 bytes, where shuffles are cheapest, then across them.
template <class T> FN void transpose(Vector<T>* rows) {
    constexpr int GROUP = Zip<T, 0>::GROUP;
    UNROLL for (int round = 1; round < GROUP; round *= 2) {
        Vector<T> zipped[LANES<T>];
        UNROLL for (int i = 0; i < LANES<T>; i += 2) {
            const int first = i / GROUP * GROUP + i % GROUP / 2;
            zipped[i] = shuffle<Zip<T, 0>>(rows[first], rows[first + GROUP / 2]);
            zipped[i + 1] = shuffle<Zip<T, 1>>(rows[first], rows[first + GROUP / 2]);
        }
        UNROLL for (int i = 0; i < LANES<T>; i++) rows[i] = zipped[i];
    }
    transposeRuns<T, GROUP>(rows);
}

// Stores f(vectors...) for each vector of some lines of n elements.
template <class To, class F, class... From> FN void mapLine(To* to, i64 n, F f, const From*... from) {
    constexpr i64 W = LANES<Wide<To>>;
    i64 j = 0;
    for (; j + W <= n; j += W) save(to + j, f(load(from + j)...));
    if (j < n) save(to + j, f(load(from + j, n - j)...), n - j);
}

template <class To, class From> FN void copyLine(To* to, const From* from, i64 n) {
    mapLine(to, n, [](auto x) { return x; }, from);
}

// Lane i of the result is the sum of the lanes of x[i], for i < Count. The order of each sum is the same for any Count.
template <class T, int Count, int Run = 1> FN Vector<T> sumLanes(const Vector<T>* x) {
    if constexpr (Run == LANES<T>) {
        return x[0];
    } else {
        Vector<T> folded[(Count + 1) / 2];
        UNROLL for (int i = 0; i < Count; i += 2) {
            const Vector<T> a = x[i], b = x[i + 1 < Count ? i + 1 : i];
            folded[i / 2] = shuffle<Runs<T, Run, 0>>(a, b) + shuffle<Runs<T, Run, 1>>(a, b);
        }
        return sumLanes<T, (Count + 1) / 2, 2 * Run>(folded);
    }
}

}  // namespace GB_ISA::gemm
