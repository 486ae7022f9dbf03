// Pooling of maps with three axes: `z` slides over their slices, and `window` within each. A strip's plane is a slice.
// Both passes gather, so no two threads write one element.
#include "windows.h"

// Along one axis: the most inputs that a window holds, and the most windows that hold an input. Loops go no further, so
// that their time does not grow with the padding.
FN i32 mostInputs(const Slide& s) { return i32(lesser(s.size, s.inputs)); }
FN i32 mostWindows(const Slide& s) { return i32(lesser(divideUp(s.size, s.stride), s.outputs)); }

// Which slice of which map a plane is.
struct Slice {
    i64 map;
    i32 index;

    FN Slice(i64 plane, i64 slices) : map(slices == 1 ? plane : plane / slices), index(i32(plane - map * slices)) {}
};

// The inputs in the windows of a strip's outputs: rows top … bottom, and columns left … right.
template <class S> struct Boxes {
    PerElement<S, i32> top, bottom, left, right;

    FN void locate(const Strip<S>& strip, const Places<S>& places, const Window& window) {
        const Slide &y = window.y, &x = window.x;
        strip.each([&](i64 k) {
            top[k] = greater(y.start(places.row[k]), 0);
            bottom[k] = top[k] + y.covered(places.row[k]) - 1;
            left[k] = greater(x.start(places.column[k]), 0);
            right[k] = left[k] + x.covered(places.column[k]) - 1;
        });
    }
};

template <class S> struct AvgPool {
    using T = Wide<S>;
    S* out;
    const S* in;
    Slide z;
    Window window;
    Counts counts;
    static constexpr int cost = 16;

    FN void operator()(Team team, i64 row, i64 span) const {
        const Slide &y = window.y, &x = window.x;
        eachStrip<S>(team, row, span, window.outputs(), [&](const Strip<S>& strip) {
            const Slice slice(strip.plane, z.outputs);
            const S* plane = in + (slice.map * z.inputs + greater(z.start(slice.index), 0)) * window.inputs();
            Places<S> places;
            places.locate(strip, x.outputs);
            Boxes<S> box;
            box.locate(strip, places, window);
            PerElement<S> sum;
            strip.each([&](i64 k) { sum[k] = 0; });

            ROLLED
            for (i32 deep = 0; deep < z.covered(slice.index); deep++, plane += window.inputs())
                for (i32 down = 0; down < mostInputs(y); down++)
                    for (i32 across = 0; across < mostInputs(x); across++)
                        strip.each([&](i64 k) {
                            const i32 i = box.top[k] + down, j = box.left[k] + across;
                            sum[k] += elementOrZero(plane, x.inputs, i, j, (i <= box.bottom[k]) & (j <= box.right[k]));
                        });

            const auto finish = [&](i64 k, T& mean) {
                mean = sum[k] / counts.divisor<T>(z, window, slice.index, places.row[k], places.column[k]);
            };
            strip.each(finish, out + strip.plane * window.outputs() + strip.first);
        });
    }
};
KERNEL(Rows, AvgPool, FLOATS)

// Gives each input of `out` the sum of term(plane, d, i, j, covers, input) over the windows (d, i, j) that may cover it.
// `plane` is the offset of their slice, and `input` counts from the start of its map.
template <class S, class Term>
FN void sumOverWindows(Team team, i64 row, i64 span, const Slide& z, const Window& window, S* out, Term term) {
    const Slide &y = window.y, &x = window.x;
    const Divisor byRows(y.stride), byColumns(x.stride);
    const i32 ups = mostWindows(y), backs = mostWindows(x);
    eachStrip<S>(team, row, span, window.inputs(), [&](const Strip<S>& strip) {
        Places<S> places, last;  // of each input, and of the last window that starts no later
        places.locate(strip, x.inputs);
        PerElement<S> sum;
        strip.each([&](i64 k) {
            last.row[k] = lesser(byRows.quotient(places.row[k] + i32(y.pad)), i32(y.outputs) - 1);
            last.column[k] = lesser(byColumns.quotient(places.column[k] + i32(x.pad)), i32(x.outputs) - 1);
            sum[k] = 0;
        });

        const Slice slice(strip.plane, z.inputs);
        const i32 first = i32(slice.index * window.inputs() + strip.first);
        ROLLED
        for (i32 d = z.lastStarted(slice.index); z.reaches(d, slice.index); d--)
            for (i32 up = 0; up < ups; up++)
                for (i32 back = 0; back < backs; back++)
                    strip.each([&](i64 k) {
                        const i32 i = last.row[k] - up, j = last.column[k] - back;
                        const bool covers = y.reaches(i, places.row[k]) & x.reaches(j, places.column[k]);
                        sum[k] += term((slice.map * z.outputs + d) * window.outputs(), d, i, j, covers, first + i32(k));
                    });

        strip.each([&](i64 k, Wide<S>& dx) { dx = sum[k]; }, out + strip.plane * window.inputs() + strip.first);
    });
}

template <class S> struct AvgPoolGrad {
    using T = Wide<S>;
    S* out;
    const S* grad;
    Slide z;
    Window window;
    Counts counts;
    static constexpr int cost = 8;

    FN void operator()(Team team, i64 row, i64 span) const {
        sumOverWindows(team, row, span, z, window, out, [&](i64 plane, i32 d, i32 i, i32 j, bool covers, i32) {
            const T divisor = greater(counts.divisor<T>(z, window, d, i, j), T(1));
            return elementOrZero(grad + plane, window.x.outputs, i, j, covers) / divisor;
        });
    }
};
KERNEL(Rows, AvgPoolGrad, FLOATS)

// The `mostInputs` places from here on include all of window o's inputs, and no others.
FN i32 firstVisited(const Slide& s, i32 o) {
    return s.start(o) > 0 ? s.start(o) : lesser(s.start(o) + i32(s.size) - mostInputs(s), 0);
}

// `winners` gets the place of each maximum in its map. In row-major order the first of equals wins, or the last NaN.
template <class S> struct MaxPool {
    using T = Wide<S>;
    S* out;
    const S* in;
    i32* winners;
    Slide z;
    Window window;
    static constexpr int cost = 16;

    FN void operator()(Team team, i64 row, i64 span) const {
        const Slide &y = window.y, &x = window.x;
        eachStrip<S>(team, row, span, window.outputs(), [&](const Strip<S>& strip) {
            const Slice slice(strip.plane, z.outputs);
            const S* map = in + slice.map * z.inputs * window.inputs();
            i32 plane = greater(z.start(slice.index), 0) * i32(window.inputs());
            Places<S> places;
            places.locate(strip, x.outputs);
            strip.each([&](i64 k) {
                places.row[k] = firstVisited(y, places.row[k]);
                places.column[k] = firstVisited(x, places.column[k]);
            });
            // A window that the padding cuts short meets the map's edge again, which changes nothing.
            const auto placeOf = [&](i64 k, i32 down, i32 across) {
                const i32 i = lesser(greater(places.row[k] + down, 0), i32(y.inputs) - 1);
                return plane + i * i32(x.inputs) + lesser(greater(places.column[k] + across, 0), i32(x.inputs) - 1);
            };
            PerElement<S> best;
            PerElement<S, i32> winner;
            strip.each([&](i64 k) {
                best[k] = lowest<T>();
                winner[k] = placeOf(k, 0, 0);
            });

            ROLLED
            for (i32 deep = 0; deep < z.covered(slice.index); deep++, plane += i32(window.inputs()))
                ROLLED
                for (i32 down = 0; down < mostInputs(y); down++)
                    ROLLED
                    for (i32 across = 0; across < mostInputs(x); across++)
                        strip.each([&](i64 k) {
                            const i32 place = placeOf(k, down, across);
                            const T value = widen(map[place]);
                            const bool wins = (value > best[k]) | (value != value);
                            best[k] = wins ? value : best[k];
                            winner[k] = wins ? place : winner[k];
                        });

            const i64 first = strip.plane * window.outputs() + strip.first;
            strip.each([&](i64 k, T& maximum) { maximum = best[k]; }, out + first);
            strip.each([&](i64 k) { winners[first + k] = winner[k]; });
        });
    }
};
KERNEL(Rows, MaxPool, FLOATS)

template <class S> struct MaxPoolGrad {
    S* out;
    const S* grad;
    const i32* winners;
    Slide z;
    Window window;
    static constexpr int cost = 8;

    FN void operator()(Team team, i64 row, i64 span) const {
        sumOverWindows(team, row, span, z, window, out, [&](i64 plane, i32, i32 i, i32 j, bool covers, i32 input) {
            const bool won = covers & (elementOrZero(winners + plane, window.x.outputs, i, j, covers) == input);
            return elementOrZero(grad + plane, window.x.outputs, i, j, won);
        });
    }
};
KERNEL(Rows, MaxPoolGrad, FLOATS)
