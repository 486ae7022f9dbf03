// What the CUDA loops share: maths, 128-bit packs and the exchange between threads.
#pragma once
#include "functor.h"
#include "philox.h"

#define KERNEL(skeleton, functor, types)

constexpr int THREADS = 256;  // as in gpublas/_backends/cuda/schedule.py
constexpr int WARP = 32;

#define DEVICE_MATH(name, builtin)                 \
    FN f32 name(f32 x) { return ::builtin##f(x); } \
    FN f64 name(f64 x) { return ::builtin(x); }
DEVICE_MATH(abs, fabs)
DEVICE_MATH(erfc, erfc)
DEVICE_MATH(exp, exp)
DEVICE_MATH(expOfNegative, exp)
DEVICE_MATH(expm1, expm1)
DEVICE_MATH(log, log)
DEVICE_MATH(logOfNormal, log)
DEVICE_MATH(log1p, log1p)
DEVICE_MATH(sqrt, sqrt)
DEVICE_MATH(tanh, tanh)
template <class T> FN T onePlusExp(T x) { return 1 + exp(x); }
FN f32 withSignOf(f32 x, f32 sign) { return ::copysignf(x, sign); }
FN f64 withSignOf(f64 x, f64 sign) { return ::copysign(x, sign); }
FN f32 fma(f32 a, f32 b, f32 c) { return ::fmaf(a, b, c); }
FN f64 fma(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }

#include "formulas.h"

FN i64 globalThread() { return i64(blockIdx.x) * THREADS + threadIdx.x; }
FN i64 globalThreads() { return i64(gridDim.x) * THREADS; }

// How many elements a thread takes at once, so that the widest of the types moves in 128 bits.
template <class... S> FN constexpr int packWidth() {
    int widest = sizeof...(S) ? 1 : 16;
    ((widest = !same<S, philox> && int(sizeof(S)) > widest ? int(sizeof(S)) : widest), ...);
    return 16 / widest;
}

template <class To, class From, int V> FN Values<To, V> convertPack(const Values<From, V>& from) {
    Values<To, V> to;
    UNROLL
    for (int k = 0; k < V; k++) to.at[k] = convert<To>(from.at[k]);
    return to;
}

// Moving a pack as one block of words keeps it a single instruction whatever S is.
template <int BYTES> struct alignas(BYTES) Words { u32 at[BYTES / 4]; };
template <> struct Words<2> { u16 at; };
template <> struct Words<1> { u8 at; };

template <class S, int V> FN bool isWholePack(const S* first, i64 stride, int count) {
    return stride == 1 && count == V && reinterpret_cast<u64>(first) % (V * sizeof(S)) == 0;
}

// The first `count` of V elements, `stride` apart, as T. Misaligned, strided and short packs go one element at a time.
template <class T, int V, class S> FN Values<T, V> loadPack(const S* base, i64 offset, i64 stride, int count) {
    Values<T, V> values;
    if constexpr (same<S, iota>) {
        UNROLL
        for (int k = 0; k < V; k++) values.at[k] = T(offset + k * stride);
    } else if constexpr (same<S, philox>) {
        RandomBlock block{};
        const bool aligned = stride == 1 && offset % PER_BLOCK<T> == 0;
        UNROLL
        for (int k = 0; k < V; k++) {
            const u64 at = offset + k * stride;
            if (k % PER_BLOCK<T> == 0 || !aligned) block = randomBlock(*base, at / PER_BLOCK<T>);
            values.at[k] = pickBits<T>(block, int(at % PER_BLOCK<T>));
        }
    } else {
        const S* first = base + offset;
        Values<S, V> stored;
        if (isWholePack<S, V>(first, stride, count)) {
            stored = bitCast<Values<S, V>>(*reinterpret_cast<const Words<V * sizeof(S)>*>(first));
        } else if (stride == 0) {
            const S one = count ? *first : S{};
            UNROLL
            for (S& x : stored.at) x = one;
        } else {
            UNROLL
            for (int k = 0; k < V; k++) stored.at[k] = k < count ? first[k * stride] : S{};
        }
        values = convertPack<T>(stored);
    }
    return values;
}

template <class T, int V, class S> FN void storePack(S* first, i64 stride, int count, const Values<T, V>& values) {
    const Values<S, V> stored = convertPack<S>(values);
    if (isWholePack<S, V>(first, stride, count)) {
        *reinterpret_cast<Words<V * sizeof(S)>*>(first) = bitCast<Words<V * sizeof(S)>>(stored);
    } else {
        UNROLL
        for (int k = 0; k < V; k++)
            if (k < count) first[k * stride] = stored.at[k];
    }
}

// Cuts each run of a space into packs of V elements.
template <int V, int N> struct Packs {
    const Space<N>& space;
    const i64 perRun = divideUp(space.sizes[0], V), total = perRun * space.runs();

    // Adds the pack's offsets, and returns how many elements it holds. `index` gets the number of its first element.
    FN int locate(i64 pack, i64* offsets, i64& index) const {
        const i64 run = space.rank > 1 ? pack / perRun : 0, along = (pack - run * perRun) * V;
        space.advance(offsets, run, along);
        index = run * space.sizes[0] + along;
        return int(lesser<i64>(V, space.sizes[0] - along));
    }
};

template <class A> using WordsOf = Values<u32, sizeof(A) / 4>;

// Folds `value` over the threads whose numbers differ only in the bits from `first` up to `end`, and gives each of them
// the total: by shuffles within a warp, through shared memory beyond it. With end > WARP the whole block must call.
template <class A, class M> FN A foldThreads(A value, const M& monoid, int first, int end, u32 lanes = ~0u) {
    int distance = first;
    ROLLED
    for (; distance < lesser(end, WARP); distance *= 2) {
        WordsOf<A> words = bitCast<WordsOf<A>>(value);
        UNROLL
        for (u32& word : words.at) word = __shfl_xor_sync(lanes, word, distance);
        value = monoid.combine(value, bitCast<A>(words));
    }
    if (distance >= end) return value;

    __shared__ A exchange[THREADS];
    __syncthreads();
    exchange[threadIdx.x] = value;
    __syncthreads();
    const A* partners = exchange + (threadIdx.x & ~(end - distance));
    value = partners[0];
    ROLLED
    for (int other = distance; other < end; other += distance) value = monoid.combine(value, partners[other]);
    return value;
}
