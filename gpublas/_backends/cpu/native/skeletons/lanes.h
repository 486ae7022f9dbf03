// Folding with vector lanes, in an order that depends only on the length.
#pragma once
#include "operands.h"
#include "shuffle.h"

constexpr int WIDE_RUN = 8;  // vectors, from which on four totals repay their setting up

template <class Acc> constexpr bool isStruct = __is_class(Acc);

// How many totals a vector holds, or 1 for a type that does not vectorise.
template <class Acc> constexpr int VECTOR_LANES = isStruct<Acc> ? 1 : GB_VECTOR_BYTES / sizeof(Acc);
template <class T, int V> constexpr int VECTOR_LANES<Values<T, V>> = VECTOR_LANES<T>;
template <class T> constexpr int VECTOR_LANES<Indexed<T>> = VECTOR_LANES<T>;

// Running totals side by side. Those of several values are kept value by value, so that each fills whole vectors.
template <class Acc, int LANES, bool = isStruct<Acc>> struct Lanes {
    Acc totals[LANES];

    FN Acc get(i64 k) const { return totals[k]; }
    FN void set(i64 k, Acc total) { totals[k] = total; }
};

template <class T, int LANES> struct Lanes<T, LANES, false> {
    typedef T Vector __attribute__((vector_size(GB_VECTOR_BYTES)));
    Vector vectors[LANES / VECTOR_LANES<T>];

    // A copy vector by vector can stay in registers, where one of the whole struct would go through memory.
    Lanes() = default;
    FN Lanes(const Lanes& other) { *this = other; }
    FN void operator=(const Lanes& other) {
        UNROLL
        for (int v = 0; v < LANES / VECTOR_LANES<T>; v++) vectors[v] = other.vectors[v];
    }

    FN T get(i64 k) const { return reinterpret_cast<const T*>(vectors)[k]; }
    FN void set(i64 k, T total) { reinterpret_cast<T*>(vectors)[k] = total; }

    // Exchanges each lane k of a single vector with lane k ^ DISTANCE.
    template <int DISTANCE, int... K> FN void exchange(Indices<K...>) { *vectors = shuffled<K ^ DISTANCE...>(*vectors, *vectors); }
};

template <class T, int V, int LANES> struct Lanes<Values<T, V>, LANES, true> {
    Lanes<T, LANES> parts[V];

    FN Values<T, V> get(i64 k) const {
        Values<T, V> total;
        UNROLL
        for (int v = 0; v < V; v++) total.at[v] = parts[v].get(k);
        return total;
    }

    FN void set(i64 k, const Values<T, V>& total) {
        UNROLL
        for (int v = 0; v < V; v++) parts[v].set(k, total.at[v]);
    }

    template <int DISTANCE, class K> FN void exchange(K lanes) {
        UNROLL
        for (int v = 0; v < V; v++) parts[v].template exchange<DISTANCE>(lanes);
    }
};

template <class T, int LANES> struct Lanes<Indexed<T>, LANES, true> {
    Lanes<T, LANES> values;
    Lanes<i64, LANES> indices;

    FN Indexed<T> get(i64 k) const { return {values.get(k), indices.get(k)}; }
    FN void set(i64 k, Indexed<T> total) { values.set(k, total.value), indices.set(k, total.index); }
};

template <class Acc> using VectorOf = Lanes<Acc, VECTOR_LANES<Acc>>;

// Lanes that hold total(0), total(1), … The loop is unrolled after it has been vectorised and not before, because
// compilers vectorise choices and masks only in a loop.
template <int VECTORS = 1, class Total> FN auto lanesOf(Total total) {
    constexpr int WIDTH = VECTOR_LANES<decltype(total(0))>, LANES = VECTORS * WIDTH;
    Lanes<decltype(total(0)), LANES> lanes;
    if constexpr (VECTORS == 1) {
#ifdef __clang__
#pragma clang loop vectorize(assume_safety) vectorize_width(WIDTH) interleave_count(1) unroll(disable)
#else
        VECTORISED
#endif
        for (int k = 0; k < LANES; k++) lanes.set(k, total(k));
    } else {
        INDEPENDENT _Pragma("GCC unroll 4")
        for (int k = 0; k < LANES; k++) lanes.set(k, total(k));
    }
    return lanes;
}

// Replaces each lane k by change(k, total). Only a copy is indexed, so that the lanes can stay in registers.
template <class Acc, int LANES, class Change> FN void update(Lanes<Acc, LANES>& lanes, Change change) {
    const Lanes<Acc, LANES> old = lanes;
    lanes = lanesOf<LANES / VECTOR_LANES<Acc>>([&](int k) INLINED { return Acc(change(k, old.get(k))); });
}

template <int VECTORS = 1, class M> FN auto identities(const M& monoid) {
    const auto made = lanesOf<VECTORS>([&](int) INLINED { return monoid.identity(); });
    auto copy = made;
    return copy;
}

// clang keeps in memory the lanes that a loop indexes. So there the plain monoids combine whole vectors.
template <class M, class = void> constexpr bool takesVectors = false;
#ifdef __clang__
template <class M, class T = typename M::Acc, class Combine = decltype(&M::combine)> constexpr bool isPlainMonoid =
    !isStruct<T> && (same<Combine, T (Plus<T>::*)(T, T) const> || same<Combine, T (Greatest<T>::*)(T, T) const> ||
                     same<Combine, T (Least<T>::*)(T, T) const>);
template <class M> constexpr bool takesVectors<M, decltype(void(&M::combine))> = isPlainMonoid<M>;
#endif

// Combines term(k) into each lane k for which counts(k).
template <class M, class Acc, int LANES, class Term, class Counts>
FN void absorb(const M& monoid, Lanes<Acc, LANES>& lanes, Term term, Counts counts) {
    constexpr int VECTORS = LANES / VECTOR_LANES<Acc>;
    if constexpr (takesVectors<M>) {
        const auto terms = lanesOf<VECTORS>([&](int k) INLINED { return counts(k) ? Acc(term(k)) : monoid.identity(); });
        UNROLL
        for (int v = 0; v < VECTORS; v++) lanes.vectors[v] = M::joined(lanes.vectors[v], terms.vectors[v]);
    } else {
        update(lanes, [&](int k, Acc total) INLINED { return counts(k) ? monoid.combine(total, term(k)) : total; });
    }
}

// Flags for the first `count` lanes. A test of one becomes a mask, where `k < count` would become the end of a loop.
template <int LANES, int... K> FN auto firstLanes(i64 count, Indices<K...>) {
    using Flag = Choose<8 * LANES <= GB_VECTOR_BYTES, i64, Choose<4 * LANES == GB_VECTOR_BYTES, i32, i8>>;
    static constexpr Flag FLAGS[] = {K < LANES...};
    return FLAGS + LANES - count;
}

// Adds term(first) … term(end − 1) to the lanes: four vectors at a time to hide latency, then one, then part of one.
template <class M, class Acc, int LANES, class Term>
FN void addToLanes(const M& monoid, Lanes<Acc, LANES>& lanes, i64 first, i64 end, Term term) {
    const auto next = [&](int k) INLINED { return term(first + k); };
    const auto all = [](int) INLINED { return true; };
    if (LANES > 1 && end - first >= WIDE_RUN * LANES) {
        auto wide = identities<4>(monoid);
        for (; first + 4 * LANES <= end; first += 4 * LANES) absorb(monoid, wide, next, all);
        if constexpr (takesVectors<M>) {
            const auto* four = wide.vectors;
            *lanes.vectors = M::joined(*lanes.vectors, M::joined(M::joined(four[0], four[1]), M::joined(four[2], four[3])));
        } else {
            const auto four = wide;
            update(lanes, [&](int k, Acc total) INLINED {
                const auto pair = [&](int at) INLINED { return monoid.combine(four.get(at), four.get(at + LANES)); };
                return monoid.combine(total, monoid.combine(pair(k), pair(k + 2 * LANES)));
            });
        }
    }
    for (; first + LANES <= end; first += LANES) absorb(monoid, lanes, next, all);
    if (LANES > 1 && first < end) {
        const auto* inside = firstLanes<LANES>(end - first, IndicesTo<2 * LANES>{});
        absorb(monoid, lanes, next, [inside](int k) INLINED { return inside[k] != 0; });
    }
}

// The fold of all the lanes.
template <int DISTANCE = 1, class M, class Acc, int LANES> FN Acc foldLanes(const M& monoid, Lanes<Acc, LANES> lanes) {
    if constexpr (DISTANCE == LANES) {
        return lanes.get(0);
    } else {
        Lanes<Acc, LANES> others = lanes;
        others.template exchange<DISTANCE>(IndicesTo<LANES>{});
        if constexpr (takesVectors<M>) *lanes.vectors = M::joined(*lanes.vectors, *others.vectors);
        else update(lanes, [&](int k, Acc total) INLINED { return monoid.combine(total, others.get(k)); });
        return foldLanes<2 * DISTANCE>(monoid, lanes);
    }
}
