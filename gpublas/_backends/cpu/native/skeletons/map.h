// The elementwise loop. MapJob hands it contiguous tiles of the functor's own types.
#pragma once
#include "operands.h"

// Interleaving would bring back a second loop for the last vectors.
#ifdef __clang__
#define ONE_COPY _Pragma("clang loop interleave_count(1)")
#else
#define ONE_COPY
#endif

template <class F, class = void> constexpr bool hasUsualForm = false;
template <class F> constexpr bool hasUsualForm<F, decltype(void(&F::usual))> = true;

template <class F> struct MapKernel {
    static constexpr int N = MapSignature<F>::count;
    static constexpr i64 BLOCK = 512;
    static_assert(N <= MAX_OPERANDS);

    MapHead<F> head;
    TypeCode stored[N];
    Space<N> space;

    static constexpr MapLoop compiled() { return describe(MapSignature<F>{}); }

    // The narrowest type fills a vector. A functor may use 32 bits inside, whatever its operands are.
    template <class... T> static constexpr int LANES =
        GB_VECTOR_BYTES / (((sizeof(T) == 1) || ...) ? 1 : ((sizeof(T) == 2) || ...) ? 2 : 4);

    template <class R, class... A> static constexpr MapLoop describe(Types<R, A...>) {
        return {Whole<Types<R, A...>, IndicesTo<N - 1>>::run, N, costOf<F>, LANES<R, A...>, {codeOf<R>, codeOf<A>...}};
    }

    template <class Signature, class Inputs> struct Whole;
    template <class R, class... A, int... K> struct Whole<Types<R, A...>, Indices<K...>> {
        APART static void run(const void* functor, void* const* tiles, i64 n) {
            loop(*static_cast<const F*>(functor), n, static_cast<R*>(tiles[0]), static_cast<const A*>(tiles[K + 1])...);
        }
    };

    template <class R, class... A> static FN void loop(const F functor, i64 n, R* out, const A*... in) {
        if constexpr (hasUsualForm<F>) {
            for (i64 first = 0; first < n; first += BLOCK) block(functor, lesser(BLOCK, n - first), out + first, in + first...);
        } else {
            INDEPENDENT ONE_COPY
            for (i64 i = 0; i < (n & -LANES<R, A...>); i++) out[i] = functor(in[i]...);
        }
    }

    // An element takes the same form whatever its neighbours are. The output may be an input, so it is written last.
    template <class R, class... A> static FN void block(const F& functor, i64 n, R* out, const A*... in) {
        R results[BLOCK];
        Choose<sizeof(R) == 8, i64, i32> unusual = 0;
        ONE_COPY
        for (i64 i = 0; i < (n & -LANES<R, A...>); i++) {
            results[i] = functor.usual(in[i]...);
            unusual |= !functor.isUsual(in[i]...);
        }
        for (i64 i = 0; unusual && i < n; i++)
            if (!functor.isUsual(in[i]...)) results[i] = functor(in[i]...);
        __builtin_memcpy(out, results, n * sizeof(R));
    }
};
