// Max pooling where the CPU can do without the gathers of cu/pooling.cu. The results are the same.
#include "export.h"
#include "gemm/vectors.h"
#include "threads.h"

namespace GB_ISA {
#include "elementary.h"
#include "skeletons/rows.h"
#include "windows.h"

namespace {

template <int Odd> struct EveryOther {
    static constexpr int source(int i) { return 2 * i + Odd; }
};

// Windows over two axes, with a stride of 1 or 2 along the rows. Vectors run along a row of outputs, and the lanes
// that are in the padding are masked out. The extent is (planes, outputs in each).
template <class S> struct MaxAlongRows {
    using T = Wide<S>;
    using Values = gemm::Vector<T>;
    using Indices = decltype(Values{} < Values{});
    using Unsigned = gemm::Vector<Choose<same<T, f32>, u32, u64>>;
    static constexpr i64 W = gemm::LANES<T>;
    S* out;
    const S* in;
    i32* winners;
    Window window;
    Extent extent;

    struct Best {
        Values values;
        Indices places;
    };

    void run() const {
        const Slide &y = window.y, &x = window.x;
        shareOut(extent.rows * y.outputs, x.outputs * lesser(y.size, y.inputs) * lesser(x.size, x.inputs), 1, [&](i64 first, i64 end) {
            if (x.stride == 1) work<1, 0>(first, end);
            else if (x.size == 2) work<2, 2>(first, end);
            else if (x.size == 3) work<2, 3>(first, end);
            else work<2, 0>(first, end);
        });
    }

    // The rows of outputs first … end − 1, which count through all planes. `Size` is the windows' width, or 0 for any.
    template <int Stride, int Size> void work(i64 first, i64 end) const {
        const MaxAlongRows local = *this;  // which no store can change
        const Slide y = window.y, x = window.x;
        const i64 size = extent.rows * window.inputs();
        for (i64 line = first, plane = first / y.outputs * window.inputs(), i = first % y.outputs; line < end; line++) {
            const i64 top = greater(y.start(i32(i)), 0) * x.inputs, bottom = top + y.covered(i32(i)) * x.inputs;
            for (i64 j = 0; j < x.outputs; j += W) {
                const i64 left = x.start(i32(j)), at = line * x.outputs + j;
                const bool isInner = plane + top + left >= 0 && plane + bottom - x.inputs + left + x.size + Stride * W <= size;
                const Best best = isInner ? maxima<Stride, Size>(x, top, bottom, left, [&](i64 k) { return gemm::load(local.in + plane + k); })
                                          : maxima<Stride, 0>(x, top, bottom, left, [&](i64 k) { return nearAnEnd(plane + k, size); });
                // A whole vector is quicker to store, and the next row overwrites the lanes that were too many.
                const i64 count = lesser(W, end * x.outputs - at);
                gemm::save(local.out + at, best.values, count);
                if constexpr (same<T, f32>) gemm::save(reinterpret_cast<f32*>(local.winners + at), Values(best.places), count);
                else for (i64 k = 0; k < count; k++) local.winners[at + k] = i32(best.places[k]);
            }
            if (++i == y.outputs) i = 0, plane += y.inputs * x.inputs;
        }
    }

    // For the windows from column `left` on, over the rows that start at the places top … bottom − 1 of a plane.
    template <int Stride, int Size, class Read> static FN Best maxima(const Slide& x, i64 top, i64 bottom, i64 left, Read read) {
        const i64 firstTap = Size ? 0 : greater(0LL, -left - Stride * (W - 1)), endTap = Size ? Size : lesser(x.size, x.inputs - left);
        Indices starts;
        for (int k = 0; k < W; k++) starts[k] = Stride * k;
        starts += i32(left);
        Best best{gemm::broadcast(lowest<T>()), (starts < 0 ? Indices{} : starts) + i32(top)};
        for (i64 row = top; row < bottom; row += x.inputs) {
            const auto meet = [&](Values values, i64 tap) __attribute__((always_inline)) {
                const Indices columns = starts + i32(tap);
                values = Unsigned(columns) < u32(x.inputs) ? values : gemm::broadcast(lowest<T>());
                const Indices wins = (values > best.values) | (values != values);
                best = {wins ? values : best.values, wins ? columns + i32(row) : best.places};
            };
            for (i64 tap = firstTap; tap < endTap; tap += Stride) {
                const Values some = read(row + left + tap);
                if constexpr (Stride == 1) {
                    meet(some, tap);
                } else {
                    const Values more = read(row + left + tap + W);
                    meet(gemm::shuffle<EveryOther<0>>(some, more), tap);
                    if (tap + 1 < endTap) meet(gemm::shuffle<EveryOther<1>>(some, more), tap + 1);
                }
            }
        }
        return best;
    }

    // A vector whose lanes may be outside the whole array, where they hold zeros.
    __attribute__((noinline)) Values nearAnEnd(i64 at, i64 size) const {
        if (at >= 0 && at + W <= size) return gemm::load(in + at);
        S some[W] = {};
        for (i64 k = greater(0LL, -at); k < lesser(W, size - at); k++) some[k] = in[at + k];
        return gemm::load(some);
    }
};

// The gradient, summed in the order of MaxPoolGrad. The extent is (maps, outputs in each).
template <class S> struct ScatterToWinners {
    using T = Wide<S>;
    S* out;
    const S* grad;
    const i32* winners;
    i64 inputs, overlapping;
    Extent extent;

    void run() const {
        shareOut(extent.rows, extent.columns * 8, 1, [this](i64 map, i64 end) {
            const i64 outputs = extent.columns;
            const gb::Scratch scratch(overlapping ? inputs * sizeof(T) : 1);
            T* const sums = scratch.as<T>();
            for (; map < end; map++) {
                S* const dx = out + map * inputs;
                const S* const values = grad + map * outputs;
                const i32* const places = winners + map * outputs;
                if (overlapping) {
                    __builtin_memset(sums, 0, inputs * sizeof(T));
                    for (i64 o = outputs - 1; o >= 0; o--) sums[places[o]] += widen(values[o]);
                    Team{}.each(inputs, [](i64, T sum, T& to) { to = sum; }, static_cast<const T*>(sums), dx);
                } else {  // no input wins twice
                    __builtin_memset(dx, 0, inputs * sizeof(S));
                    _Pragma("GCC unroll 4")
                    for (i64 o = 0; o < outputs; o++) dx[places[o]] = values[o];
                }
            }
        });
    }
};

}  // namespace

FUSED(MaxAlongRows)
FUSED(ScatterToWinners)

}  // namespace GB_ISA
