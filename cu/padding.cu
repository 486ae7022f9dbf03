// A border round maps of three axes. A strip's plane is one slice of a map. Both passes gather.
#include "borders.h"
#include "windows.h"

template <class S> struct Pad {
    using T = Wide<S>;
    S* out;
    const S* in;
    Border z, y, x;
    i64 mode;
    f64 value;
    static constexpr int cost = 4;

    FN void operator()(Team team, i64 row, i64 span) const {
        const i64 size = y.outputs() * x.outputs();
        eachStrip<S>(team, row, span, size, [&](const Strip<S>& strip) {
            const i64 map = strip.plane / z.outputs();
            const i32 slice = i32(strip.plane - map * z.outputs());
            const S* plane = in + (map * z.inputs + z.sourceOf(slice, mode)) * y.inputs * x.inputs;
            const i32 copiesAll = mode != CONSTANT, sliceIsInside = z.isInside(slice);
            Places<S> places;
            places.locate(strip, x.outputs());

            const auto gather = [&](i64 k, T& result) {
                const i32 i = places.row[k], j = places.column[k];
                const bool copied = copiesAll | (sliceIsInside & i32(y.isInside(i)) & i32(x.isInside(j)));
                result = elementOrZero(plane, x.inputs, y.sourceOf(i, mode), x.sourceOf(j, mode), copied);
                result = copied ? result : T(value);
            };
            strip.each(gather, out + strip.plane * size + strip.first);
        });
    }
};
KERNEL(Rows, Pad, FLOATS)

template <class S> struct PadGrad {
    using T = Wide<S>;
    S* out;
    const S* grad;
    Border z, y, x;
    i64 mode;
    static constexpr int cost = 8;

    FN void operator()(Team team, i64 row, i64 span) const {
        const i64 size = y.outputs() * x.outputs();
        eachStrip<S>(team, row, span, y.inputs * x.inputs, [&](const Strip<S>& strip) {
            const i64 map = strip.plane / z.inputs;
            const Copies slices = z.copiesOf(i32(strip.plane - map * z.inputs), mode);
            Places<S> places;
            places.locate(strip, x.inputs);
            PerElement<S> sum;
            strip.each([&](i64 k) { sum[k] = 0; });

            ROLLED
            for (i32 slice = 0; slice < slices.count(); slice++) {
                const S* plane = grad + (map * z.outputs() + slices[slice]) * size;
                const S* corner = plane + y.before * x.outputs() + x.before;
                strip.each([&](i64 k) { sum[k] += widen(corner[places.row[k] * i32(x.outputs()) + places.column[k]]); });
            }
            // With the slices inside, a GPU holds one element's copies at a time.
            const auto addBorders = [&](i64 k) {
                if (y.isFar(places.row[k]) && x.isFar(places.column[k])) return;
                ROLLED
                for (i32 slice = 0; slice < slices.count(); slice++)
                    sum[k] += fromBorder(grad + (map * z.outputs() + slices[slice]) * size, places.row[k], places.column[k]);
            };
            if (mode != CONSTANT) strip.each(addBorders);
            strip.each([&](i64 k, T& dx) { dx = sum[k]; }, out + strip.plane * y.inputs * x.inputs + strip.first);
        });
    }

    // The sum over an input's copies in the border of a plane.
    FN T fromBorder(const S* plane, i32 i, i32 j) const {
        const Copies rows = y.copiesOf(i, mode), columns = x.copiesOf(j, mode);
        T total = 0;
        ROLLED
        for (i32 a = 0; a < rows.count(); a++) {
            T line = 0;
            ROLLED
            for (i32 b = a == 0; b < columns.count(); b++) line += widen(plane[rows[a] * i32(x.outputs()) + columns[b]]);
            total += line;
        }
        return total;
    }
};
KERNEL(Rows, PadGrad, FLOATS)
