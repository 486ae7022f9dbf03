// All the steps of a small recurrent layer in one launch. A block takes one sample in one direction through its whole
// sequence, and reads the recurrent weights at every step, so those should fit its multiprocessor's cache.
#include "recurrence.h"

template <class T, int V> struct PackSum {
    FN Values<T, V> combine(Values<T, V> a, const Values<T, V>& b) const {
        UNROLL
        for (int j = 0; j < V; j++) a.at[j] += b.at[j];
        return a;
    }
};

// A block's y = x·matrix, or y += x·matrix. Threads lie across packs of V columns, and those left over share the rows.
template <int V, class S> FN void multiplyInPacks(S* y, const S* x, const S* matrix, int rows, int columns, bool adds) {
    using T = Wide<S>;
    int across = 1;
    while (across < THREADS && across * V < columns) across *= 2;
    const int down = THREADS / across, firstRow = threadIdx.x / across;

    ROLLED
    for (int left = 0; left < columns; left += across * V) {
        const int column = left + threadIdx.x % across * V;
        Values<T, V> sums{};
        _Pragma("unroll 8")
        for (int row = column < columns ? firstRow : rows; row < rows; row += down) {
            const auto pack = bitCast<Values<S, V>>(*reinterpret_cast<const Words<V * sizeof(S)>*>(matrix + row * columns + column));
            UNROLL
            for (int j = 0; j < V; j++) sums.at[j] += widen(x[row]) * widen(pack.at[j]);
        }
        sums = foldThreads(sums, PackSum<T, V>{}, across, THREADS);
        if (firstRow || column >= columns) continue;
        UNROLL
        for (int j = 0; j < V; j++) store(y + column + j, adds ? widen(y[column + j]) + sums.at[j] : sums.at[j]);
    }
    __syncthreads();
}

template <class S> FN void multiplyRow(S* y, const S* x, const S* matrix, i64 rows, i64 columns, bool adds) {
    constexpr int V = packWidth<S>();
    if (columns % V == 0 && isWholePack<S, V>(matrix, 1, V)) multiplyInPacks<V>(y, x, matrix, int(rows), int(columns), adds);
    else multiplyInPacks<1>(y, x, matrix, int(rows), int(columns), adds);
}

template <class Step> FN void stepUnits(const Step& f, i64 row) {
    ROLLED
    for (int unit = threadIdx.x; unit < f.H; unit += THREADS) stepUnit(f, row, unit);
    __syncthreads();
}

// `weights` is (D, H, G·H).
template <class Step, class S> FN void walkForward(Step f, const S* weights, i64 direction, i64 sample) {
    const i64 width = Step::G * f.H;
    ROLLED
    for (f.step = 0; f.step < f.sequences.steps; f.step++) {
        const Place at = f.sequences.place(direction, f.step, sample);
        if (at.active) multiplyRow(f.recurrent + at.current * width, f.hidden + at.before * f.H, weights + direction * f.H * width, f.H, width, false);
        stepUnits(f, at.current);
    }
}

// `weights` is (D, G·H, H).
template <class Step, class S> FN void walkBack(Step f, const S* weights, i64 direction, i64 sample) {
    const i64 width = Step::G * f.H;
    ROLLED
    for (f.step = f.sequences.steps - 1; f.step >= 0; f.step--) {
        const Place at = f.sequences.place(direction, f.step, sample);
        stepUnits(f, at.current);
        if (at.active) multiplyRow(f.hiddenGrad + at.current * f.H, f.recurrentGrads + at.stepwise * width, weights + direction * f.H * width, width, f.H, true);
    }
}

#define ALL_STEPS(Step, pass)                                                                                  \
    template <class S> struct Step##Steps {                                                                    \
        const S* weights;                                                                                      \
        Step<S> functor;                                                                                       \
        FN void operator()(i64 direction, i64 sample, i64) const { pass(functor, weights, direction, sample); } \
    };

ALL_STEPS(ReluForward, walkForward)
ALL_STEPS(TanhForward, walkForward)
ALL_STEPS(LstmForward, walkForward)
ALL_STEPS(GruForward, walkForward)
ALL_STEPS(ReluBackward, walkBack)
ALL_STEPS(TanhBackward, walkBack)
ALL_STEPS(LstmBackward, walkBack)
ALL_STEPS(GruBackward, walkBack)
KERNEL(Fused, ReluForwardSteps, FLOATS)
KERNEL(Fused, TanhForwardSteps, FLOATS)
KERNEL(Fused, LstmForwardSteps, FLOATS)
KERNEL(Fused, GruForwardSteps, FLOATS)
KERNEL(Fused, ReluBackwardSteps, FLOATS)
KERNEL(Fused, TanhBackwardSteps, FLOATS)
KERNEL(Fused, LstmBackwardSteps, FLOATS)
KERNEL(Fused, GruBackwardSteps, FLOATS)
