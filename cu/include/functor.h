// What a file in cu/ declares. A functor is a struct template over one type, whose fields are 8 bytes each: addresses
// first, then i64 and f64 scalars. `KERNEL(skeleton, functor, types)` on a line of its own puts it in one of the loops
// that each backend supplies:
//
//   Map     R operator()(A... x): one element from one of each input. The loop converts from and to the stored types.
//           Where that does not vectorise, the CPU takes `usual(x...)` instead for the elements that `isUsual(x...)`.
//   Reduce  Acc operator()(i64 index, A... x) gives a term; the functor's identity() and combine(a, b) fold the terms,
//           and finish(total) gives the result. combine must not depend on the order of its arguments, beyond
//           rounding. But a term may have a type of its own, whose combine can count on a total of earlier terms.
//           The CPU takes `withRun(team, total, index, n, x...)`, if there is one, for a long run of contiguous terms.
//           A result that is `Values` is stored as it is, from the output's element on.
//   Rows    operator()(Team team, i64 row, i64 columns): a team of threads or vector lanes works on each row, with
//             team.each(n, f, pointers...)            calls f(j, pointers[j]...) for j < n
//             team.reduce(n, monoid, f, pointers...)  folds what f returns, and gives every member the total
//             team.keep(n, pointer)                   stands for a const pointer in several loops over the whole row,
//                                                     and holds the row in registers where it fits
//             team.leads()                            true for one member
//             team.sync()                             makes the members' writes visible to each other
//           f gets Wide values; those of non-const pointers come by reference and are stored back.
//   Each    operator()(i64 row, i64 column, i64 columns): independent calls, with neighbouring columns side by side.
//
// `static constexpr int cost`, roughly in additions an element, tells the CPU how soon threads pay.
#pragma once
#include "geometry.h"

template <class... T> struct Types { static constexpr int count = sizeof...(T); };

template <class F, class R, class... A> Types<R, A...> signatureOf(R (F::*)(A...) const);
template <class F, class R, class... A> Types<A...> termsOf(R (F::*)(i64, A...) const);

template <class F> using MapSignature = decltype(signatureOf(&F::operator()));  // the result, then the inputs
template <class F> using ReduceInputs = decltype(termsOf(&F::operator()));

template <int... K> struct Indices {};
template <int N, int... K> struct CountTo : CountTo<N - 1, N - 1, K...> {};
template <int... K> struct CountTo<0, K...> { using type = Indices<K...>; };
template <int N> using IndicesTo = typename CountTo<N>::type;

template <class T, int V> struct Values { using Element = T; T at[V]; };
template <class T> constexpr bool isValues = false;
template <class T, int V> constexpr bool isValues<Values<T, V>> = true;

template <class T> struct Indexed { T value; i64 index; };

template <class F> struct MapHead {
    void* operands[MapSignature<F>::count];
    alignas(8) F functor;
};

template <class F> struct ReduceHead {
    void* operands[1 + ReduceInputs<F>::count];
    f64 alpha, beta;
    alignas(8) F functor;

    // Whether blend needs the old output.
    FN bool accumulates() const { return beta != 0; }

    // alpha·result + beta·old for a real result; any other is stored as it is.
    template <class R> FN R blend(R result, R old) const {
        if constexpr (isReal<R>) return accumulates() ? R(alpha) * result + R(beta) * old : R(alpha) * result;
        else return result;
    }
};

template <class P> struct Pointee { using type = P; static constexpr bool writable = true; };
template <class P> struct Pointee<const P> { using type = P; static constexpr bool writable = false; };

template <class T> FN T infinity() { return T(bitCast<f32>(0x7f800000u)); }

template <class T> FN T highest() {
    if constexpr (isReal<T>) return infinity<T>();
    else return T(~0ULL >> (65 - 8 * sizeof(T)));
}

template <class T> FN T lowest() { return -highest<T>() - T(!isReal<T>); }

// Monoids, for team.reduce and as bases of Reduce functors. As in NumPy, NaN wins a maximum and a minimum.
// `joined` also takes the CPU's vectors.
template <class T> struct Plus {
    using Acc = T;
    FN T identity() const { return {}; }
    FN T combine(T a, T b) const { return joined(a, b); }
    template <class V> static FN V joined(V a, V b) { return a + b; }
    FN T finish(T total) const { return total; }
};

template <class T> struct Greatest : Plus<T> {
    FN T identity() const { return lowest<T>(); }
    FN T combine(T a, T b) const { return joined(a, b); }
    template <class V> static FN V joined(V a, V b) { return (a > b) | (a != a) ? a : b; }
};

template <class T> struct Least : Plus<T> {
    FN T identity() const { return highest<T>(); }
    FN T combine(T a, T b) const { return joined(a, b); }
    template <class V> static FN V joined(V a, V b) { return (a < b) | (a != a) ? a : b; }
};
