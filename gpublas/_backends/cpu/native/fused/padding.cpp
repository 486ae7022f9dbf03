// cu/padding.cu without its gathers: lines are copied whole, and then their ends are seen to, a column at a time.
// The extent is (maps, outputs in each).
#include "export.h"
#include "gemm/vectors.h"
#include "threads.h"

namespace GB_ISA {
#include "borders.h"
#include "skeletons/rows.h"

namespace {

#include "lines.h"

// Calls body(border, inside) with the places of each column of the border and of the one that it copies, in `count`
// lines that are `pitch` apart.
template <class Body> FN void eachCopy(const Border& x, i64 mode, i64 count, i64 pitch, Body body) {
    for (i64 n = 0; n < x.before + x.after; n++) {
        const i64 border = n < x.before ? n : n + x.inputs, inside = x.before + x.sourceOf(i32(border), mode);
        for (i64 at = 0; at < count * pitch; at += pitch) {
            body(at + border, at + inside);
            asm("");  // there is nothing to vectorise
        }
    }
}

template <class S> struct PadLines {
    S* out;
    const S* in;
    Border z, y, x;
    i64 mode;
    f64 value;
    Extent extent;

    void run() const {
        inBatches(extent.rows, z.outputs(), y.outputs(), x.outputs(), [this](Lines lines) { PadLines(*this).pad(lines); });
    }

    FN void pad(Lines lines) const {
        const i64 width = x.outputs();
        const Wide<S> constant = Wide<S>(value);
        S* const to = out + lines.first * width;
        lines.each([&](i64 k, i64 map, i32 slice, i32 row) {
            const i64 source = (map * z.inputs + z.sourceOf(slice, mode)) * y.inputs + y.sourceOf(row, mode);
            if (mode == CONSTANT && !(z.isInside(slice) && y.isInside(row)))
                mapLine(to + k * width + x.before, x.inputs, [=] { return gemm::broadcast(constant); });
            else copyLine(to + k * width + x.before, in + source * x.inputs, x.inputs);
        });
        const S stored = convert<S>(constant);
        eachCopy(x, mode, lines.count, width, [&](i64 border, i64 inside) { to[border] = mode == CONSTANT ? stored : to[inside]; });
    }
};

template <class S> struct PadLinesGrad {
    using T = Wide<S>;
    S* out;
    const S* grad;
    Border z, y, x;
    i64 mode;
    Extent extent;

    void run() const {
        inBatches(extent.rows, z.inputs, y.inputs, x.outputs(), [this](Lines lines) { PadLinesGrad(*this).fold(lines); });
    }

    FN void fold(Lines lines) const {
        const i64 width = x.outputs(), pitch = gemm::roundUp(width, gemm::LANES<T>);
        const gb::Scratch scratch(lines.count * pitch * sizeof(T));
        T* const sums = scratch.as<T>();
        lines.each([&](i64 k, i64 map, i32 slice, i32 row) {
            const Copies slices = z.copiesOf(slice, mode), rows = y.copiesOf(row, mode);
            for (i32 a = 0; a < slices.count(); a++) {
                for (i32 b = 0; b < rows.count(); b++) {
                    const S* line = grad + ((map * z.outputs() + slices[a]) * y.outputs() + rows[b]) * width;
                    sumLine(sums + k * pitch, a + b > 0, width, [](auto g) { return g; }, line);
                }
            }
        });
        if (mode != CONSTANT) eachCopy(x, mode, lines.count, pitch, [=](i64 border, i64 inside) { sums[inside] += sums[border]; });
        for (i64 k = 0; k < lines.count; k++) copyLine(out + (lines.first + k) * x.inputs, sums + k * pitch + x.before, x.inputs);
    }
};

}  // namespace

FUSED(PadLines)
FUSED(PadLinesGrad)

}  // namespace GB_ISA
