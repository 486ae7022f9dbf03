// All steps of a recurrent layer in one call: the loops of gpublas/nn/_rnnpass.py, over the same functors and buffers.
// The recurrent weights are packed once. Samples do not meet, so each thread takes some through all the steps alone.
#include "export.h"
#include "gemm/gemm.h"
#include "threads.h"

namespace GB_ISA {
#include "elementary.h"
#include "operands.h"
#include "recurrence.h"

namespace {

constexpr i64 THREAD_WORK = 1 << 19;  // the fewest multiply-adds that repay another thread
constexpr i64 PACK_WORK = 1 << 15;    // likewise for elements to pack
constexpr i64 GATE_WORK = 64;         // what a gate's formula costs, in multiply-adds
constexpr i64 FEWEST_SAMPLES = 4;     // with fewer, a thread does little but read the weights

// A k × n matrix for each direction, packed.
template <class S> class PackedWeights {
    using T = Wide<S>;

public:
    PackedWeights(gemm::Matrix<S> first, i64 directions, i64 k, i64 n)
        : k(k), n(n), size(gemm::packedSize<T>(k, n)), memory(directions * size * sizeof(T)) {
        const i64 width = gemm::roundUp(divideUp(PACK_WORK, k), gemm::PANEL<T>), pieces = divideUp(n, width);
        gb::parallelFor(directions * pieces, [&](i64 task) {
            const i64 direction = task / pieces, left = task % pieces * width;
            gemm::Matrix<S> piece = first.from(0, left);
            piece.data += direction * k * n;
            gemm::pack(piece, k, lesser(width, n - left), memory.as<T>() + direction * size + left * k);
        });
    }

    // c = a·weights + beta·c, for dense matrices of `rows` rows.
    __attribute__((noinline)) void multiply(i64 direction, i64 step, const S* a, i64 rows, S* c, T beta) const {
        const T* packed = memory.as<T>() + direction * size;
        if constexpr (isReal<S>) {
            gemm::multiplyPacked<T>({a, k, 1}, packed, {rows, n, k}, {c, n, 1, beta}, step % 2);
        } else {
            const gb::Scratch scratch(rows * (k + n) * sizeof(T));
            T *wideA = scratch.as<T>(), *wideC = wideA + rows * k;
            convertAll(wideA, a, rows * k);
            if (beta != 0) convertAll(wideC, c, rows * n);
            gemm::multiplyPacked<T>({wideA, k, 1}, packed, {rows, n, k}, {wideC, n, 1, beta}, step % 2);
            convertAll(c, wideC, rows * n);
        }
    }

private:
    template <class To, class From> APART static void convertAll(To* to, const From* from, i64 count) {
        VECTORISED
        for (i64 i = 0; i < count; i++) store(to + i, from[i]);
    }

    const i64 k, n, size;
    const gb::Scratch memory;
};

// Neighbouring samples of one direction.
struct Share { i64 direction, first, count; };

// A step functor with its type erased, so that the loops round it are compiled once for all cells.
struct Cells {
    const Sequences& sequences;
    const i64 H, width;
    const void* const functor;
    void (*const loop)(const void* functor, Share share, i64 step);

    template <class Step>
    FN Cells(const Step& f) : sequences(f.sequences), H(f.H), width(f.G * H), functor(&f), loop(loopOf<Step>) {}

    FN void run(Share share, i64 step) const { loop(functor, share, step); }

    template <class Step> __attribute__((flatten)) static void loopOf(const void* functor, Share share, i64 step) {
        const Step f = *static_cast<const Step*>(functor);
        for (i64 sample = share.first; sample < share.first + share.count; sample++) {
            const Place at = f.sequences.place(share.direction, step, sample);
            if (at.active) {
                VECTORISED
                for (i64 unit = 0; unit < f.H; unit++) f.advance(at, unit);
            } else {
                VECTORISED
                for (i64 unit = 0; unit < f.H; unit++) f.hold(at, unit);
            }
        }
    }
};

template <class Body> FN void forEachShare(const Cells& cells, Body body) {
    const Sequences& all = cells.sequences;
    const i64 work = all.directions * all.steps * all.batch * cells.width * (cells.H + GATE_WORK);
    const i64 threads = lesser<i64>(gb::threadCount(), divideUp(work, THREAD_WORK));
    const i64 parts = greater(1LL, lesser(divideUp(threads, all.directions), all.batch / FEWEST_SAMPLES));
    const i64 shares = all.directions * parts, tasks = threads > 1 ? shares : 1;
    gb::parallelFor(tasks, [&](i64 task) {
        for (i64 share = task; share < shares; share += tasks) {
            const i64 part = share % parts, first = all.batch * part / parts;
            body(Share{share / parts, first, all.batch * (part + 1) / parts - first});
        }
    });
}

// Calls body(place, count) on the samples from the first that is active at this step to the last, if any is.
template <class Body> FN void withActive(const Sequences& sequences, Share share, i64 step, Body body) {
    i64 first = share.first, end = first + share.count;
    while (first < end && step >= sequences.lengthOf(first)) first++;
    while (first < end && step >= sequences.lengthOf(end - 1)) end--;
    if (first < end) body(sequences.place(share.direction, step, first), end - first);
}

template <class S>
__attribute__((noinline)) void forward(const Cells& cells, const S* r, const S* hidden, S* recurrent) {
    const i64 H = cells.H, width = cells.width;
    const PackedWeights<S> weights({r, 1, H}, cells.sequences.directions, H, width);
    forEachShare(cells, [&](Share share) {
        for (i64 step = 0; step < cells.sequences.steps; step++) {
            withActive(cells.sequences, share, step, [&](const Place& at, i64 count) {
                weights.multiply(at.direction, step, hidden + at.before * H, count, recurrent + at.current * width, 0);
            });
            cells.run(share, step);
        }
    });
}

template <class S>
__attribute__((noinline)) void backward(const Cells& cells, const S* r, const S* grads, S* carried) {
    const i64 H = cells.H, width = cells.width;
    const PackedWeights<S> weights({r, H, 1}, cells.sequences.directions, width, H);
    forEachShare(cells, [&](Share share) {
        for (i64 step = cells.sequences.steps - 1; step >= 0; step--) {
            cells.run(share, step);
            withActive(cells.sequences, share, step, [&](const Place& at, i64 count) {
                weights.multiply(at.direction, step, grads + at.stepwise * width, count, carried + at.current * H, 1);
            });
        }
    });
}

template <template <class> class Cell, class S> FN void runSteps(const S* r, const ForwardStep<Cell, S>& f) {
    forward(f, r, f.hidden, f.recurrent);
}

template <template <class> class Cell, class S> FN void runSteps(const S* r, const BackwardStep<Cell, S>& f) {
    backward(f, r, f.recurrentGrads, f.hiddenGrad);
}

}  // namespace

// r is (D, G·H, H).
#define EXPORT_STEPS(S, Steps) EXPORT(Steps##_##S, runSteps(call.r, call.functor), Steps<S>)
#define STEPS(Step)                         \
    template <class S> struct Step##Steps { \
        const S* r;                         \
        Step<S> functor;                    \
        Extent extent;                      \
    };                                      \
    FLOATS(EXPORT_STEPS, Step##Steps)

STEPS(ReluForward)
STEPS(TanhForward)
STEPS(LstmForward)
STEPS(GruForward)
STEPS(ReluBackward)
STEPS(TanhBackward)
STEPS(LstmBackward)
STEPS(GruBackward)

}  // namespace GB_ISA
