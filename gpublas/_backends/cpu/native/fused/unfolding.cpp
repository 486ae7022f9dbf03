// Unfold and Fold of cu/convolution.cu. Instead of gathering each element, they move the rectangle of inputs that a
// tap meets. The results are the same.
#include "grids.h"

namespace GB_ISA {
namespace {

// Copies a grid, or adds it. Its rows may be very short, so their ends go by elements: a masked store would be slower.
template <bool Adds, class To, class From> FN void moveGrid(Grid<To> to, Grid<const From> from, i64 rows, i64 columns) {
    constexpr i64 W = LANES<Wide<To>>;
    for (i64 row = 0; row < rows; row++, to.data += to.pitch, from.data += from.pitch) {
        i64 j = 0;
        for (; to.step == 1 && from.step == 1 && j + W <= columns; j += W) {
            if constexpr (Adds) gemm::save(to.data + j, gemm::load(to.data + j) + gemm::load(from.data + j));
            else __builtin_memcpy(to.data + j, from.data + j, W * sizeof(To));
        }
        for (; j < columns; j++) {
            if constexpr (Adds) to.data[j * to.step] += widen(from.data[j * from.step]);
            else to.data[j * to.step] = from.data[j * from.step];
        }
    }
}

struct Rectangles {
    Slide y, x;
    const Buffer<Filled> rows, columns;  // for each tap along the axis, the outputs for which it meets an input

    // A map that is one column lies as one row does, and long rows are quicker.
    explicit Rectangles(const Taps& t) : Rectangles(t, t.window.x.inputs == 1 && t.window.x.outputs == 1 && t.window.x.size == 1) {}

    Rectangles(const Taps& t, bool swapped)
        : y(swapped ? t.window.x : t.window.y), x(swapped ? t.window.y : t.window.x), rows(y.size), columns(x.size) {
        for (i64 tap = 0; tap < y.size; tap++) rows.data[tap] = {y, tap * (swapped ? t.dilationX : t.dilationY), y.outputs};
        for (i64 tap = 0; tap < x.size; tap++) columns.data[tap] = {x, tap * (swapped ? t.dilationY : t.dilationX), x.outputs};
    }

    // Calls move(tap, first output, first input, rows, columns). The places mean nothing if either count is 0.
    template <class Move> FN void each(Move move) const {
        for (i64 down = 0; down < y.size; down++)
            for (i64 across = 0; across < x.size; across++) {
                const Filled r = rows.data[down], c = columns.data[across];
                move(down * x.size + across, r.first * x.outputs + c.first, r.input * x.inputs + c.input,
                     greater(0LL, r.end - r.first), greater(0LL, c.end - c.first));
            }
    }
};

template <class S> struct UnfoldRectangles {
    S* columns;
    const S* in;
    Taps taps;
    i64 samples, maps;
    Extent extent;

    void run() const {
        const Rectangles all(taps);
        const i64 outputs = taps.window.outputs();
        shareOut(maps * samples, taps.count() * outputs * 2, 1, [&](i64 item, i64 end) {
            for (; item < end; item++) {
                const i64 map = item / samples, sample = item % samples;
                const S* const plane = in + (sample * maps + map) * taps.window.inputs();
                all.each([&](i64 tap, i64 output, i64 input, i64 height, i64 width) {
                    S* const to = columns + ((map * taps.count() + tap) * samples + sample) * outputs;
                    if (height * width < outputs) __builtin_memset(to, 0, outputs * sizeof(S));
                    if (height && width)
                        moveGrid<false, S, S>({to + output, all.x.outputs}, {plane + input, all.y.stride * all.x.inputs, all.x.stride}, height, width);
                });
            }
        });
    }
};

template <class S> struct FoldRectangles {
    using T = Wide<S>;
    S* out;
    const S* columns;
    Taps taps;
    i64 samples, maps, first, count, accumulate;
    Extent extent;

    void run() const {
        const Rectangles all(taps);
        const i64 outputs = taps.window.outputs();
        shareOut(maps * samples, taps.count() * outputs * 4 + count, 1, [&](i64 item, i64 end) {
            const Buffer<T> sums(count);
            for (; item < end; item++) {
                const i64 map = item / samples, sample = item % samples;
                S* const run = out + (sample * maps + map) * taps.window.inputs() + first;
                if (accumulate) copyGrid<T, S>({sums.data, 0}, {run, 0}, 1, count);
                else __builtin_memset(sums.data, 0, count * sizeof(T));
                all.each([&](i64 tap, i64 output, i64 input, i64 height, i64 width) {
                    const S* const from = columns + ((map * taps.count() + tap) * samples + sample) * outputs;
                    if (height && width)
                        moveGrid<true, T, S>({sums.data + (input - first), all.y.stride * all.x.inputs, all.x.stride}, {from + output, all.x.outputs}, height, width);
                });
                copyGrid<S, T>({run, 0}, {sums.data, 0}, 1, count);
            }
        });
    }
};

}  // namespace

FUSED(UnfoldRectangles)
FUSED(FoldRectangles)

}  // namespace GB_ISA
