// The gradient of a convolution's weights, for groups with many output maps. Vectors run along those maps, and the
// input is read where it lies, an element at a time. Taps that meet the input at the same outputs share a table of
// those outputs, so no time goes to the padding.
#include "channeltiles.h"
#include "gemm/blocks.h"

namespace GB_ISA {
namespace {

using namespace tiled;

constexpr i64 PLACES = 512;     // outputs that are summed in registers, with their gradients from the level 2 cache
constexpr i64 MOST_ROWS = 1728;  // of a task, whose sums stay there too
constexpr i64 FEWEST_ROWS = 96;

// The taps first … end − 1 of an axis, which all meet the input at the same `outputs`.
struct Run {
    i64 first, end;
    Filled outputs;

    FN Run(const Slide& slide, i64 dilation, i64 tap) : first(tap), end(tap + 1), outputs(slide, tap * dilation, slide.outputs) {
        for (; end < slide.size; end++) {
            const Filled next(slide, end * dilation, slide.outputs);
            if (next.first != outputs.first || next.end != outputs.end) break;
        }
    }
};

// out = alpha·(the gradient) + beta·out, from each of `parts` shares of the outputs. The caller fixes them, so threads
// change no bit.
struct TiledWeightsGrad {
    f32* out;  // (parts, groups, outmaps, inmaps, taps)
    const f32 *grad, *in;
    ConvShape shape;
    i64 parts;
    f64 alpha, beta;
    Extent extent;

    // Some maps of the output and of the input, in one group.
    struct Task { i64 part, group, outmap, outmaps, inmap, inmaps, width; };

    FN const Slide& y() const { return shape.taps.window.y; }
    FN const Slide& x() const { return shape.taps.window.x; }
    FN Maps inputs() const { return {shape.groups * shape.inmaps, shape.taps.window.inputs()}; }
    FN Maps outputs() const { return {shape.groups * shape.outmaps, shape.taps.window.outputs()}; }
    FN Maps weights() const { return {shape.groups * shape.outmaps, shape.inmaps * shape.taps.count()}; }
    FN i64 inputNear(i64 place) const { return i64(f64(place) * inputs().plane / outputs().plane); }
    FN i64 bound(i64 part) const { return shape.batch * outputs().plane * part / parts; }

    void run() const {
        const i64 panels = divideUp(shape.outmaps, PANEL), others = parts * shape.groups * panels, depth = weights().plane;
        const i64 wanted = wantedTasks(bound(parts) * outputs().count * depth);
        const i64 pieces = greater(divideUp(depth, MOST_ROWS), lesser(divideUp(wanted, others), depth / FEWEST_ROWS));
        const i64 piece = roundUp(divideUp(shape.inmaps, pieces), 6LL), layers = divideUp(shape.inmaps, piece);
        gb::parallelFor(others * layers, [&](i64 task) {
            const i64 inmap = task % layers * piece, outmap = task / layers % panels * PANEL, rest = task / layers / panels;
            const i64 outmaps = lesser(PANEL, shape.outmaps - outmap);
            work({rest / shape.groups, rest % shape.groups, outmap, outmaps, inmap, lesser(piece, shape.inmaps - inmap), roundUp(outmaps, W)});
        });
    }

    void work(const Task& task) const {
        const i64 taps = shape.taps.count(), count = task.inmaps * taps, start = bound(task.part), stop = bound(task.part + 1);
        const i64 length = roundUp(gemm::evenPiece(stop - start, PLACES), LINE), outmap = task.group * shape.outmaps + task.outmap;
        const i64 inmap = task.group * shape.inmaps + task.inmap;
        const Buffer<f32> sums(count * task.width), grads(length * task.width);
        const Buffer<Row> rows(count);
        const Buffer<Step> steps(length);

        for (i64 first = start; first < stop; first += length) {
            const i64 end = lesser(stop, first + length);
            for (i64 place = first, plane = outputs().plane, some; place < end; place += some) {
                some = lesser(end - place, plane - place % plane);
                gemm::copyRows<f32>({grad + outputs().at(place / plane, outmap) + place % plane, 1, plane}, some, task.outmaps,
                                    grads.data + (place - first) * task.width, task.width);
            }

            Ahead ahead;
            if (end < stop) ahead.addPlaces(grad, outputs(), outmap, task.outmaps, end, lesser(stop, end + length));
            else ahead.add(out + weights().at(task.part, outmap) + task.inmap * taps, count, task.outmaps, weights().plane);
            if (end < stop) ahead.addPlaces(in, inputs(), inmap, task.inmaps, inputNear(end), inputNear(lesser(stop, end + length)));
            ahead.pace(count * (end - first));

            const i64 sample = first / outputs().plane;
            const Product product{in + inputs().at(sample, inmap), grads.data, sums.data, task.width, first > start};
            for (i64 top = 0; top < y().size;) {
                const Run down(y(), shape.taps.dilationY, top);
                for (i64 left = 0; left < x().size;) {
                    const Run across(x(), shape.taps.dilationX, left);
                    const i64 depth = listSteps(down, across, first, end, steps.data);
                    product.run(rows.data, listRows(task, down, across, depth > 0, rows.data), steps.data, depth, ahead);
                    left = across.end;
                }
                top = down.end;
            }
        }
        const Epilogue epilogue{out, nullptr, beta != 0 ? out : nullptr, false, f32(alpha), f32(beta)};
        epilogue.writeAll(sums.data, task.width, weights(), task.part, outmap, task.outmaps, task.inmap * taps, count);
    }

    // A row for each input map and tap, at its distance from the first tap, which means nothing unless they `meet`.
    i64 listRows(const Task& task, const Run& down, const Run& across, bool meet, Row* rows) const {
        i64 count = 0;
        for (i64 i = down.first; i < down.end; i++)
            for (i64 j = across.first; j < across.end; j++) {
                const i64 distance = (i - down.first) * shape.taps.dilationY * x().inputs + (j - across.first) * shape.taps.dilationX;
                rows[count++] = {meet ? distance : 0, (i * x().size + j) * task.width};
            }
        const Row apart{inputs().plane, shape.taps.count() * task.width};  // from one map to the next
        for (i64 k = 0, maps = task.inmaps; k < count; k++) {
            const Row first = rows[k];
            for (i64 map = 1; map < maps; map++) rows[map * count + k] = {first.a + map * apart.a, first.sums + map * apart.sums};
        }
        return count * task.inmaps;
    }

    // A step for each of the places first … end − 1 where the taps meet the input, which counts from the first's sample.
    i64 listSteps(const Run& down, const Run& across, i64 first, i64 end, Step* steps) const {
        const Filled rows = down.outputs, columns = across.outputs;
        const i64 length = x().outputs, stride = x().stride, line = first / length;
        i64 count = 0, row = line % y().outputs, sample = 0;
        for (i64 place = line * length; place < end; place += length) {
            if (row >= rows.first && row < rows.end) {
                const i64 left = greater(columns.first, first - place), right = lesser(columns.end, end - place);
                const i64 input = inputs().at(sample, 0) + (rows.input + (row - rows.first) * y().stride) * x().inputs + columns.input;
                Step step{i32(input + (left - columns.first) * stride), i32(place + left - first)};
                for (i64 column = left; column < right; column++, step.a += i32(stride), step.b++) steps[count++] = step;
            }
            if (++row == y().outputs) row = 0, sample++;
        }
        return count;
    }
};

}  // namespace

FUSED_F32(TiledWeightsGrad)

}  // namespace GB_ISA
