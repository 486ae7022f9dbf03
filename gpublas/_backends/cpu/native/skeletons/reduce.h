// The innermost loops of a reduction, which ReduceJob calls.
#pragma once
#include "reduction.h"
#include "rows.h"

template <class F, class = void> constexpr bool takesRuns = false;
template <class F> constexpr bool takesRuns<F, decltype(void(&F::template withRun<Team>))> = true;

template <class F, class Inputs = ReduceInputs<F>, class = IndicesTo<Inputs::count>> struct LoopsOf;

template <class F, class... A, int... K> struct LoopsOf<F, Types<A...>, Indices<K...>> {
    using Acc = typename F::Acc;
    using Result = decltype(F{}.finish(Acc{}));
    using Block = Lanes<Acc, BLOCK_TOTALS>;
    static constexpr int LANES = VECTOR_LANES<Acc>;

    static FN F functorOf(const void* head) { return static_cast<const ReduceHead<F>*>(head)->functor; }
    static FN Acc get(const void* block, i64 j) { return static_cast<const Block*>(block)->get(j); }
    static FN void set(void* block, i64 j, Acc total) { static_cast<Block*>(block)->set(j, total); }

    APART static void clear(const void* head, void* block, i64 n) {
        const F functor = functorOf(head);
        VECTORISED
        for (i64 j = 0; j < n; j++) set(block, j, functor.identity());
    }

    APART static void addRows(const void* head, void* block, const Terms& given) {
        const F functor = functorOf(head);
        const Terms terms = given;
        for (i64 i = 0; i < terms.rows; i++) {
            VECTORISED
            for (i64 j = 0; j < terms.n; j++) {
                const auto term = functor(terms.index + i * terms.fan + terms.places[j],
                                          static_cast<const A*>(terms.inputs[K])[i * terms.steps[K] + j]...);
                set(block, j, functor.combine(get(block, j), term));
            }
        }
    }

    APART static void addRuns(const void* head, void* block, i64 first, const Terms& given) {
        const F functor = functorOf(head);
        const Terms terms = given;
        for (i64 i = 0, at = first * LANES; i < terms.rows; i++, at += LANES) {
            if constexpr (takesRuns<F>) {
                if (terms.n >= WIDE_RUN * LANES) {
                    set(block, at, functor.withRun(Team{}, get(block, at), terms.index, terms.n,
                                                   static_cast<const A*>(terms.inputs[K]) + i * terms.steps[K]...));
                    continue;
                }
            }
            VectorOf<Acc> lanes;
            lanes = lanesOf([&](int k) INLINED { return get(block, at + k); });
            addToLanes(functor, lanes, 0, terms.n, [&](i64 j) INLINED {
                return functor(terms.index + j, static_cast<const A*>(terms.inputs[K])[i * terms.steps[K] + j]...);
            });
            const VectorOf<Acc> totals = lanes;
            VECTORISED
            for (int k = 0; k < LANES; k++) set(block, at + k, totals.get(k));
        }
    }

    APART static void halve(const void* head, void* to, const void* from, i64 n) {
        const F functor = functorOf(head);
        VECTORISED
        for (i64 j = 0; j < n; j++) set(to, j, functor.combine(get(from, 2 * j), get(from, 2 * j + 1)));
    }

    APART static void merge(const void* head, void* to, const void* from, i64 first, i64 n) {
        const F functor = functorOf(head);
        VECTORISED
        for (i64 j = 0; j < n; j++) set(to, j, functor.combine(get(to, j), get(from, first + j)));
    }

    APART static void finish(const void* given, void* out, i64 stride, const void* block, i64 n) {
        const auto head = *static_cast<const ReduceHead<F>*>(given);
        VECTORISED
        for (i64 j = 0; j < n; j++) {
            const Result result = head.functor.finish(get(block, j));
            if constexpr (isValues<Result>) {
                *reinterpret_cast<Result*>(static_cast<typename Result::Element*>(out) + j * stride) = result;
            } else {
                Result& element = static_cast<Result*>(out)[j];
                element = head.blend(result, head.accumulates() ? element : Result{});
            }
        }
    }

    static constexpr ReduceLoops ALL{clear,         addRows,          addRuns,
                                     halve,         merge,            finish,
                                     sizeof...(A),  costOf<F>,        LANES,
                                     sizeof(Block), isValues<Result>, {codeOf<Result>, codeOf<A>...}};
};

template <class F> struct ReduceKernel {
    static constexpr int N = ReduceInputs<F>::count;
    static_assert(N < MAX_OPERANDS);

    ReduceHead<F> head;
    TypeCode stored[N + 1];
    Space<N + 1> kept;
    Space<N> folded;

    FN void run() const {
        ReduceJob job;
        job.loops = &LoopsOf<F>::ALL;
        job.head = &head;
        job.bases = head.operands;
        job.stored = stored;
        job.accumulates = head.accumulates();
        __builtin_memcpy(&job.kept, &kept, sizeof kept);
        __builtin_memcpy(&job.folded, &folded, sizeof folded);
        job.run();
    }
};
