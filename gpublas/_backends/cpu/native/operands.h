// Moves strided, differently typed or generated operands to and from contiguous tiles. It is compiled once for each
// instruction set, so that a functor costs only one contiguous loop for each type that it computes in.
#pragma once
#include "functor.h"

// Says that the next loop's iterations touch no common element. GCC's `omp simd` would turn each struct in the body into
// an array of them, and then give up. VECTORISED also keeps GCC from unrolling a short loop before it can vectorise it,
// and the remainder of a long one, which only costs build time.
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define VECTORISED INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#define VECTORISED INDEPENDENT _Pragma("GCC unroll 1")
#endif

constexpr int MAX_OPERANDS = 7;

// The elements of a task at cost 1: enough to outweigh handing it to another thread.
constexpr i64 GRAIN = 32768;

template <class F, class = void> constexpr int costOf = 1;
template <class F> constexpr int costOf<F, decltype(void(F::cost))> = F::cost;

template <class T> constexpr TypeCode codeOf = same<T, f32> ? F32 : same<T, f64> ? F64 : same<T, f16> ? F16
    : same<T, bf16> ? BF16 : same<T, u8> ? U8 : same<T, b8> ? B8 : sizeof(T) == 4 ? I32 : I64;

FN i64 bytesOf(TypeCode code) {
    static constexpr char BYTES[] = {4, 8, 2, 2, 4, 8, 1, 1, 1, 2, 2, 1, 1};
    static_assert(sizeof BYTES == PHILOX + 1);
    return BYTES[code];
}

// One side of a copy of several runs: the step within a run, and from one run to the next.
struct Steps { i64 along, between; };

using Converter = void (*)(void* to, Steps toSteps, const void* from, Steps fromSteps, i64 n, i64 runs);
Converter converterFor(TypeCode to, TypeCode from);

// Memory that holds `stored` values and is worked on as `wanted` ones.
struct Operand {
    void* base;
    TypeCode stored, wanted;

    // The address of a run, if it can be used where it is.
    FN void* inPlace(i64 offset, i64 stride) const {
        const bool sameBits = stored == wanted || (stored == I8 && wanted == U8);
        return sameBits && stride == 1 ? static_cast<char*>(base) + offset * bytesOf(stored) : nullptr;
    }

    FN const void* read(i64 offset, i64 stride, i64 n, void* tile) const {
        if (const void* run = inPlace(offset, stride)) return run;
        gather(offset, stride, n, tile);
        return tile;
    }

    void gather(i64 offset, i64 stride, i64 n, void* tile) const;
    void scatter(i64 offset, i64 stride, i64 n, const void* tile) const;
};

// A Map functor's compiled loop over `count` contiguous tiles of the `wanted` types, the output first.
//
// It takes only whole vectors. A compiler's own code for the last few elements may fuse other multiply-adds, and then an
// element's bits would depend on where its tile ends.
struct MapLoop {
    void (*whole)(const void* functor, void* const* tiles, i64 n);
    int count, cost, lanes;
    TypeCode wanted[MAX_OPERANDS];

    FN void operator()(const void* functor, void* const* tiles, i64 n) const {
        if (n & (lanes - 1)) ragged(functor, tiles, n);
        else whole(functor, tiles, n);
    }

    void ragged(const void* functor, void* const* tiles, i64 n) const;

    // Runs over whole arrays. `space` is a Space<count>.
    void run(const void* functor, void* const* bases, const TypeCode* stored, const void* space) const;
};

struct MapJob {
    MapLoop loop;
    const void* functor;
    int count;
    Operand operands[MAX_OPERANDS];  // the output first
    Space<MAX_OPERANDS> space;

    void run() const;
};
