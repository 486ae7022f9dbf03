// The product at the heart of tiledconv.cpp and winograd.cpp, whose vectors run along maps, and the store of its sums.
#pragma once
#include "grids.h"

// Exports `Call::run` for float32 alone.
#define FUSED_F32(Call) EXPORT(Call##_f32, call.run(), Call)

namespace GB_ISA {

// The sizes of a convolution. Maps are counted within a group.
struct ConvShape {
    Taps taps;
    i64 batch, groups, inmaps, outmaps;
};

// out = the convolution + bias + added, and then ReLU if `rectifies`. If `transposed`, it is the gradient of the input.
struct ConvCall {
    f32* out;
    const f32 *in, *weights, *bias, *added;
    ConvShape shape;
    i64 transposed, isPacked, rectifies;
    Extent extent;
};

// Lays the weights out as a ConvCall takes them with `isPacked`.
struct PackCall {
    f32* packed;
    const f32* weights;
    ConvShape shape;
    i64 transposed;
    Extent extent;
};

namespace tiled {

using Floats = Vector<f32>;
constexpr i64 W = LANES<f32>, PANEL_VECTORS = gemm::PANEL_VECTORS, PANEL = gemm::PANEL<f32>;
constexpr i64 LINE = 16;  // elements in a line of the cache

// The layout (samples, count, plane).
struct Maps {
    i64 count, plane;

    FN i64 at(i64 sample, i64 map) const { return (sample * count + map) * plane; }
};

// The maps first … first + count − 1 of a group's result. `width` is their count in whole vectors.
struct Panel { i64 group, first, count, width; };

// Packed weights: for each group a matrix of (rows, maps), cut into panels that are each (rows, width).
struct Panels {
    i64 groups, maps, rows;

    FN i64 count() const { return groups * divideUp(maps, PANEL); }
    FN i64 size() const { return groups * roundUp(maps, W) * rows; }
    FN i64 offsetOf(Panel panel) const { return (panel.group * roundUp(maps, W) + panel.first) * rows; }
    FN i64 mapOf(Panel panel) const { return panel.group * maps + panel.first; }

    FN Panel at(i64 index) const {
        const i64 each = divideUp(maps, PANEL), first = index % each * PANEL, count = lesser(PANEL, maps - first);
        return {index / each, first, count, roundUp(count, W)};
    }

    // Calls pack(panel, where it goes) for each.
    template <class Pack> FN void packAll(f32* packed, Pack pack) const {
        shareOut(count(), PANEL * rows, 1, [&](i64 index, i64 end) {
            for (; index < end; index++) pack(at(index), packed + offsetOf(at(index)));
        });
    }
};

// Memory that a product asks the cache for while it computes, so that the work after it does not wait.
class Ahead {
public:
    static constexpr i64 INTERVAL = 16;  // steps of a tile between calls of `fetch`

    // Adds `runs` runs of `length` elements, which start `pitch` apart.
    FN void add(const f32* first, i64 length, i64 runs = 1, i64 pitch = 0) {
        if (length <= 0 || runs <= 0) return;
        if (pitch == length) length *= runs, runs = 1;
        regions[count++] = {first, length, runs, pitch};
        lines += runs * divideUp(length, LINE);
    }

    // Adds `count` maps from `map` on: whole, in each sample that has some of the places first … end − 1, or where the
    // maps are large, those of the places that are in the first sample.
    FN void addPlaces(const f32* array, Maps maps, i64 map, i64 count, i64 first, i64 end) {
        const i64 plane = maps.plane, sample = first / plane, place = first % plane;
        array += maps.at(sample, map);
        if (end - first > plane) add(array, count * plane, (end - 1) / plane - sample + 1, maps.count * plane);
        else add(array + place, lesser(end - first, plane - place), count, plane);
    }

    // Spreads the requests over about this many multiply-adds of a row by a panel.
    FN void pace(i64 work) { rate = lesser(divideUp(lines * INTERVAL * 8, greater(work, 1LL)), 2 * INTERVAL); }

    FN void fetch() {
        if (current == count) return;
        Region& region = regions[current];
        const i64 end = lesser(done + rate * LINE, region.length);
        for (i64 at = done; at < end; at += LINE) __builtin_prefetch(region.first + at, 0, 2);
        done = end;
        if (end == region.length) done = 0, region.first += region.pitch, current += --region.runs == 0;
    }

private:
    struct Region { const f32* first; i64 length, runs, pitch; } regions[4];
    i64 count = 0, current = 0, done = 0, lines = 0, rate = 0;
};

struct Row { i64 a, sums; };
struct Step { i32 a, b; };

// sums[row.sums + j] (+)= Σ a[row.a + step.a]·b[step.b·width + j] over the steps, for each row and j < width.
// The tables say where the elements of `a` lie, so nothing is unfolded or padded. No bit depends on the other rows.
struct Product {
    const f32 *a, *b;
    f32* sums;
    i64 width;  // whole vectors, and at most PANEL
    bool accumulates;

    void run(const Row* rows, i64 count, const Step* steps, i64 depth, Ahead& ahead) const;
};

// out = alpha·(sum + bias) + beta·added, and then ReLU if `rectifies`. `added` lies as `out` does, and may be `out`.
struct Epilogue {
    f32* out;
    const f32 *bias, *added;  // either may be null
    bool rectifies = false;
    f32 alpha = 1, beta = 1;

    FN void write(i64 at, Floats biased, i64 count = W) const {
        Floats y = biased * alpha;
        if (added) y = gemm::mulAdd(count == W ? gemm::load(added + at) : gemm::load(added + at, count), gemm::broadcast(beta), y);
        gemm::save(out + at, rectifies ? (y < 0 ? Floats{} : y) : y, count);
    }

    // Writes sums (places, width) to `count` maps from `map` on, at the places from `first` on of one sample.
    void writeAll(const f32* sums, i64 width, Maps maps, i64 sample, i64 map, i64 count, i64 first, i64 places) const;
};

// Several tasks for each thread, so that one that is held up delays little.
FN i64 wantedTasks(i64 work) { return usefulThreads(work) > 1 ? 4 * usefulThreads(work) : 1; }

}  // namespace tiled
}  // namespace GB_ISA
