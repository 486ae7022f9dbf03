// The pieces of a kernel that does the work of several Maps. gpublas/_backends/cuda/chains.py puts them together.
#pragma once
#include "common.cuh"

// A pack, as it is stored or would be.
template <class S, int V> struct InRegisters {
    Values<S, V> values;

    template <class A> FN Values<A, V> as() const { return convertPack<A>(values); }

    // Hides where the numbers came from. Otherwise a product in one link and a sum in the next could become a fused
    // multiply-add, which rounds once. An empty asm would not do, as ptxas fuses too, so `zero` comes with the launch.
    FN InRegisters hidden(u64 zero) const {
        using Bits = BitsOf<S>;
        InRegisters copy = *this;
        if constexpr (isReal<S>) {
            UNROLL
            for (S& x : copy.values.at) x = bitCast<S>(Bits(bitCast<Bits>(x) ^ Bits(zero)));
        }
        return copy;
    }
};

// Where a thread's pack of one operand lies.
template <class S, int V> struct InMemory {
    S* base;
    i64 offset, stride;
    int count;

    template <class A> FN Values<A, V> as() const { return loadPack<A, V>(static_cast<const S*>(base), offset, stride, count); }
    FN void put(const Values<S, V>& values) const { storePack(base + offset, stride, count, values); }

    // Loading every input before any is used is what keeps the memory busy. Generated ones are made when they are needed.
    FN auto fetched() const {
        if constexpr (same<S, iota> || same<S, philox>) return *this;
        else return InRegisters<S, V>{as<S>()};
    }
};

// A thread's pack in a space of N operands.
template <int V, int N> struct PackAt {
    const Space<N>& space;
    i64 offsets[N];
    int count;

    template <class S> FN InMemory<S, V> operand(int k, void* base) const {
        return {static_cast<S*>(base), offsets[k], space.strides[k][0], count};
    }
};

template <int V, int N, class Body> FN void eachPack(const Space<N>& space, Body body) {
    const Packs<V, N> packs{space};
    ROLLED
    for (i64 pack = globalThread(); pack < packs.total; pack += globalThreads()) {
        PackAt<V, N> at{space, {}, 0};
        i64 index;
        at.count = packs.locate(pack, at.offsets, index);
        body(at);
    }
}

template <class Out, int V, class F, class... Inputs> FN InRegisters<Out, V> applyLink(const F& functor, const Inputs&... inputs) {
    InRegisters<Out, V> results;
    UNROLL
    for (int k = 0; k < V; k++) results.values.at[k] = convert<Out>(functor(inputs.at[k]...));
    return results;
}

template <class Out, int V, class F, class R, class... A, class... Source>
FN InRegisters<Out, V> runLink(const F& functor, Types<R, A...>, const Source&... sources) {
    return applyLink<Out, V>(functor, sources.template as<A>()...);
}
