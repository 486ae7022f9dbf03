// The geometry of sliding windows. gpublas/nn/_windows.py makes it, and keeps coordinates within 32 bits.
#pragma once
#include "strips.h"

// Divides numbers that are not negative by multiplying. Vectors have no integer division, so the CPU uses a float64
// inverse. On many GPUs float64 is 32 to 64 times slower, and their compiler makes an integer multiplier itself.
struct Divisor {
#ifdef GB_ISA
    f64 inverse;

    FN explicit Divisor(i64 divisor) : inverse(1 / f64(divisor)) {}
    FN i32 quotient(i32 n) const { return i32((n + 0.5) * inverse); }
#else
    u32 divisor;

    FN explicit Divisor(i64 divisor) : divisor(u32(divisor)) {}
    FN i32 quotient(i32 n) const { return i32(u32(n) / divisor); }
#endif
};

// x or 0. A mask, because the compiler would move the loads behind x into a branch, and then not vectorise.
template <class T> FN T keptIf(bool condition, T x) {
    using Bits = Choose<same<T, f64>, i64, i32>;
    return bitCast<T>(bitCast<Bits>(x) & -Bits(condition));
}

// Element (row, column) of a plane where `exists`, else 0.
template <class S> FN Wide<S> elementOrZero(const S* plane, i64 columns, i32 row, i32 column, bool exists) {
    return keptIf(exists, widen(plane[keptIf(exists, row * i32(columns) + column)]));
}

// Along one axis, output o covers the inputs start(o) … start(o) + size − 1 that exist.
struct Slide {
    i64 inputs, outputs, size, stride, pad;

    FN i32 start(i32 o) const { return o * i32(stride) - i32(pad); }
    FN bool hasInput(i32 i) const { return u32(i) < u32(inputs); }
    FN bool reaches(i32 o, i32 i) const { return (u32(o) < u32(outputs)) & (u32(i - start(o)) < u32(size)); }
    FN i32 covered(i32 o) const { return lesser(start(o) + i32(size), i32(inputs)) - greater(start(o), 0); }

    // The last output that starts no later than input i.
    FN i32 lastStarted(i32 i) const { return lesser((i + i32(pad)) / i32(stride), i32(outputs) - 1); }

    // At stride 1: the slide from outputs back to the inputs that they covered.
    FN Slide mirrored() const { return {outputs, inputs, size, 1, size - 1 - pad}; }
};

struct Window {
    Slide y, x;

    FN i64 inputs() const { return y.inputs * x.inputs; }
    FN i64 outputs() const { return y.outputs * x.outputs; }
    FN i32 covered(i32 row, i32 column) const { return y.covered(row) * x.covered(column); }
    FN Window mirrored() const { return {y.mirrored(), x.mirrored()}; }

    // What a mean divides by: `area`, or where that is 0 the number of inputs covered.
    template <class T> FN T divisor(f64 area, i32 row, i32 column) const {
        const T inside = T(covered(row, column));
        return T(area) > 0 ? T(area) : inside;
    }
};

// Along one axis, the places that count in a mean: the inputs, and perhaps their padding.
struct Counted {
    i64 first, end;

    FN i32 in(const Slide& s, i32 o) const { return lesser(s.start(o) + i32(s.size), i32(end)) - greater(s.start(o), i32(first)); }
};

struct Counts {
    Counted depth, height, width;

    template <class T> FN T area(const Slide& z, const Slide& y, i32 slice, i32 row) const {
        return T(depth.in(z, slice)) * T(height.in(y, row));
    }

    template <class T> FN T divisor(const Slide& z, const Window& window, i32 slice, i32 row, i32 column) const {
        return area<T>(z, window.y, slice, row) * T(width.in(window.x, column));
    }
};

// The coordinates of a strip's elements.
template <class S> struct Places {
    PerElement<S, i32> row, column;

    APART void locate(const Strip<S> strip, i64 columns) {
        const i32 top = i32(strip.first) / i32(columns), left = i32(strip.first) - top * i32(columns);
        const Divisor byColumns(columns);
        strip.each([&](i64 k) {
            const i32 down = byColumns.quotient(left + i32(k));
            row[k] = top + down;
            column[k] = left + i32(k) - down * i32(columns);
        });
    }
};

// For a window of stride 1 with as many outputs as inputs: sum[k] = Σ term(k, pointers[j]...) over the neighbours j of
// element k. The pointers are those of the strip itself. `places` is read only if the window is wider than 1.
template <class S, class Term, class... P>
FN void sumNeighbours(PerElement<S>& sum, const Window& window, const Strip<S>& strip, const Places<S>& places, Term term,
                      const P*... pointers) {
    const Slide &y = window.y, &x = window.x;
    strip.each([&](i64 k, auto... v) { sum[k] = term(k, v...); }, pointers...);

    for (i64 down = -y.pad; down < y.size - y.pad; down++) {
        for (i64 across = -x.pad; across < x.size - x.pad; across++) {
            // In the flattened plane a neighbour is at a fixed distance, though it may have wrapped round a side.
            const i64 distance = down * x.inputs + across, start = strip.first + distance;
            const i64 from = greater(0LL, -start), to = lesser<i64>(strip.count, window.inputs() - start);
            if (from >= to || (down == 0 && across == 0)) continue;

            const auto add = [&](i64 k, auto... v) { sum[k] += term(k, v...); };
            const auto addUnlessWrapped = [&](i64 k, auto... v) {
                sum[k] += keptIf(x.hasInput(places.column[k] + i32(across)), term(k, v...));
            };
            if (across == 0) strip.part(int(from), int(to), add, (pointers + distance)...);
            else strip.part(int(from), int(to), addUnlessWrapped, (pointers + distance)...);
        }
    }
}
