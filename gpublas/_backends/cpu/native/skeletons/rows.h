// The loops over rows, and over rows and columns. A team is the vector lanes of one thread.
#pragma once
#include "lanes.h"
#include "operands.h"

struct Team {
    FN bool leads() const { return true; }
    FN void sync() const {}
    template <class S> FN const S* keep(i64, const S* row) const { return row; }  // the cache does that

    template <class Body, class... P> FN void each(i64 n, Body body, P*... pointers) const {
        VECTORISED
        for (i64 j = 0; j < n; j++) visit(body, j, Held<P>{pointers + j}...);
    }

    template <class M, class Term, class... P> FN auto reduce(i64 n, M monoid, Term term, P*... pointers) const {
        constexpr i64 BLOCK = 8192;  // bounds the rounding error of a long row
        const auto termAt = [&](i64 j) INLINED { return visit(term, j, Held<P>{pointers + j}...); };
        auto lanes = identities(monoid);
        for (i64 first = 0; first < n; first += BLOCK) addToLanes(monoid, lanes, first, lesser(n, first + BLOCK), termAt);
        return foldLanes(monoid, lanes);
    }

    // An element in a register.
    template <class P> struct Held {
        P* address;
        Wide<typename Pointee<P>::type> value = widen(*address);

        FN void putBack() const {
            if constexpr (Pointee<P>::writable) store(address, value);
        }
    };

    template <class Body, class... H> static FN auto visit(const Body& body, i64 j, H... held) {
        if constexpr (same<decltype(body(j, held.value...)), void>) {
            body(j, held.value...);
            (held.putBack(), ...);
        } else {
            const auto result = body(j, held.value...);
            (held.putBack(), ...);
            return result;
        }
    }
};

// Calls body(first, end) on equal shares of `count` items that cost `cost` each.
template <class Body> FN void shareOut(i64 count, i64 cost, i64 multiple, Body body) {
    const i64 share = divideUp(divideUp(count, lesser(divideUp(count * cost, GRAIN), 256LL)), multiple) * multiple;
    gb::parallelFor(divideUp(count, share), [&](i64 task) { body(task * share, lesser(count, (task + 1) * share)); });
}

// The same for work(kernel, first, end), compiled once for all the kernels of a file.
APART inline void shareOut(i64 count, i64 cost, i64 multiple, void (*work)(const void*, i64, i64), const void* kernel) {
    shareOut(count, cost, multiple, [=](i64 first, i64 end) { work(kernel, first, end); });
}

template <class F> struct RowsKernel {
    F functor;
    Extent extent;

    FN void run() const { shareOut(extent.rows, extent.columns * costOf<F>, 1, work, this); }

    // Flattening inlines the functor's lambdas, without which its loops would not vectorise.
    APART static void work(const void* kernel, i64 row, i64 end) {
        const RowsKernel& call = *static_cast<const RowsKernel*>(kernel);
        for (const F local = call.functor; row < end; row++) local(Team{}, row, call.extent.columns);
    }
};

template <class F> struct EachKernel {
    F functor;
    Extent extent;

    FN void run() const { shareOut(extent.rows * extent.columns, costOf<F>, 64, work, this); }

    APART static void work(const void* kernel, i64 first, i64 end) {
        const EachKernel& call = *static_cast<const EachKernel*>(kernel);
        const F local = call.functor;
        const i64 columns = call.extent.columns;
        for (i64 row = first / columns; row * columns < end; row++) {
            const i64 last = lesser(columns, end - row * columns);
            VECTORISED
            for (i64 column = greater(0LL, first - row * columns); column < last; column++) local(row, column, columns);
        }
    }
};
