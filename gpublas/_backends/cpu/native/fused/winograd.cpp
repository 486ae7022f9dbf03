// Convolution with windows of 3×3 and a stride of 1, by Winograd's F(2×2, 3×3) as Lavin and Gray give it ("Fast
// Algorithms for Convolutional Neural Networks", 2016). A tile of 2×2 outputs takes 16 multiplications, not 36:
//
//     y = Aᵀ·[Σ (G·w·Gᵀ) ⊙ (Bᵀ·x·B)]·A,  summed over the input maps, where x is the tile's 4×4 inputs.
//
// The sum is a matrix product for each of the 16 points. Larger tiles would save more, but they lose digits, and an
// output would depend on inputs outside its window.
#include "channeltiles.h"
#include "gemm/blocks.h"

namespace GB_ISA {
namespace {

using namespace tiled;

constexpr i64 POINTS = 16;
constexpr i64 MOST_TILES = 64;  // of a task, whose points stay in the level 2 cache
constexpr i64 FEWEST_TILES = 12;

// The three matrices, as functions of a column.
FN void timesG(const Floats (&w)[3], Floats (&to)[4]) {
    const Floats ends = w[0] + w[2];
    to[0] = w[0], to[1] = (ends + w[1]) * 0.5f, to[2] = (ends - w[1]) * 0.5f, to[3] = w[2];
}
FN void timesB(const Floats (&x)[4], Floats (&to)[4]) { to[0] = x[0] - x[2], to[1] = x[1] + x[2], to[2] = x[2] - x[1], to[3] = x[1] - x[3]; }
FN void timesA(const Floats (&m)[4], Floats (&to)[2]) { to[0] = m[0] + (m[1] + m[2]), to[1] = (m[1] - m[2]) - m[3]; }

// Applies one of them to both axes of the square read(i, j), and calls write(i, j, value) for the result.
template <int From, int To, void (&times)(const Floats (&)[From], Floats (&)[To]), class Read, class Write>
FN void transform(Read read, Write write) {
    Floats half[From][To], line[From], done[To];
    UNROLL for (int j = 0; j < From; j++) {
        UNROLL for (int i = 0; i < From; i++) line[i] = read(i, j);
        times(line, half[j]);
    }
    UNROLL for (int i = 0; i < To; i++) {
        UNROLL for (int j = 0; j < From; j++) line[j] = half[j][i];
        times(line, done);
        UNROLL for (int j = 0; j < To; j++) write(i, j, done[j]);
    }
}

FN Panels panelsOf(const ConvShape& shape) { return {shape.groups, shape.outmaps, POINTS * shape.inmaps}; }

// G·w·Gᵀ, as panels whose rows are (points, inmaps).
struct PackWinograd : PackCall {
    void run() const {
        const Panels panels = panelsOf(shape);
        const i64 inmaps = shape.inmaps;
        panels.packAll(packed, [&](Panel panel, f32* to) {
            const i64 width = panel.width;
            const Buffer<f32> taps(inmaps * 9 * width);
            gemm::copyRows<f32>({weights + panels.mapOf(panel) * inmaps * 9, 1, inmaps * 9}, inmaps * 9, panel.count, taps.data, width);
            for (i64 map = 0; map < inmaps; map++)
                for (i64 k = 0; k < width; k += W)
                    transform<3, 4, timesG>([&](int i, int j) { return gemm::load(taps.data + (map * 9 + i * 3 + j) * width + k); },
                                            [&](int i, int j, Floats w) { gemm::save(to + ((i * 4 + j) * inmaps + map) * width + k, w); });
        });
    }
};

// It is never `transposed`.
struct WinogradConvolve : ConvCall {
    // Some tiles side by side, whose first output is at (top, left).
    struct Strip { i64 sample, top, left, tiles; };

    FN const Slide& y() const { return shape.taps.window.y; }
    FN const Slide& x() const { return shape.taps.window.x; }
    FN Maps outputs() const { return {shape.groups * shape.outmaps, shape.taps.window.outputs()}; }
    FN i64 lines() const { return divideUp(y().outputs, 2LL); }
    FN i64 stripTiles() const { return gemm::evenPiece(divideUp(x().outputs, 2LL), MOST_TILES); }
    FN i64 stripsInLine() const { return divideUp(x().outputs, 2 * stripTiles()); }

    FN Strip strip(i64 index) const {
        const i64 line = index / stripsInLine(), left = index % stripsInLine() * 2 * stripTiles();
        return {line / lines(), line % lines() * 2, left, lesser(stripTiles(), divideUp(x().outputs - left, 2LL))};
    }

    // The first output of a strip, counting through the batch.
    FN i64 placeOf(i64 index) const {
        const Strip s = strip(index);
        return s.sample * outputs().plane + s.top * x().outputs + s.left;
    }

    void run() const {
        const Buffer<f32> own(isPacked ? 0 : panelsOf(shape).size());
        if (!isPacked) PackWinograd{{own.data, weights, shape, 0, extent}}.run();
        const f32* const packed = isPacked ? weights : own.data;

        const i64 strips = shape.batch * lines() * stripsInLine(), tiles = strips * stripTiles();
        const i64 panels = panelsOf(shape).count(), threads = usefulThreads(tiles * panels * PANEL * POINTS * shape.inmaps);
        // Tasks that share a chunk each transform its inputs, so there are no more of them than the threads need.
        i64 chunks = greater(divideUp(strips, MOST_TILES / stripTiles()), lesser(divideUp(threads, panels), tiles / FEWEST_TILES));
        chunks = lesser(strips, chunks > threads ? roundUp(chunks, threads) : chunks);
        const i64 shares = lesser(panels, divideUp(threads, chunks));
        gb::parallelFor(chunks * shares, [&](i64 task) {
            const i64 chunk = task / shares, share = task % shares;
            work(packed, strips * chunk / chunks, strips * (chunk + 1) / chunks, panels * share / shares, panels * (share + 1) / shares);
        });
    }

    void work(const f32* packed, i64 first, i64 end, i64 index, i64 endIndex) const {
        const Panels panels = panelsOf(shape);
        const i64 inmaps = shape.inmaps, depth = roundUp(inmaps, W), most = (end - first) * stripTiles();
        const i64 inPitch = most * depth + LINE, outPitch = most * PANEL + LINE;  // so that points fall in different sets of a cache
        const Buffer<f32> inPoints(POINTS * inPitch), outPoints(POINTS * outPitch), staging(4 * (2 * stripTiles() + 2) * PANEL);
        const Buffer<Row> rows(most);
        const Buffer<Step> steps(inmaps);
        for (i64 tile = 0; tile < most; tile++) rows.data[tile] = {tile * depth, tile * PANEL};
        for (i32 map = 0; map < inmaps; map++) steps.data[map] = {map, map};
        const auto eachStrip = [&](auto visit) {
            i64 tiles = 0;
            for (i64 k = first; k < end; tiles += strip(k++).tiles) visit(strip(k), tiles);
            return tiles;
        };

        const i64 tiles = eachStrip([](Strip, i64) {}), firstOutput = placeOf(first), endOutput = placeOf(end);
        for (i64 group = -1; index < endIndex; index++) {
            const Panel panel = panels.at(index);
            if (panel.group != group) {
                group = panel.group;
                for (i64 map = 0; map < inmaps; map += PANEL)
                    eachStrip([&](Strip s, i64 tile) {
                        const bool follows = tile > 0 && s.top > 0 && stripsInLine() == 1;
                        transformInputs(s, follows, group * inmaps + map, lesser(PANEL, inmaps - map), staging.data, inPoints.data + tile * depth + map, inPitch);
                    });
            }
            const f32* matrix = packed + panels.offsetOf(panel);
            for (i64 point = 0, size = inmaps * panel.width; point < POINTS; point++, matrix += size) {
                // The next point's weights, and a share of the maps that the stores and the next task will want.
                Ahead ahead;
                ahead.add(matrix + size, lesser<i64>(size, packed + panels.size() - (matrix + size)));
                const i64 result = panels.mapOf(panel) + panel.count * point / POINTS, results = panels.mapOf(panel) + panel.count * (point + 1) / POINTS - result;
                ahead.addPlaces(out, outputs(), result, results, firstOutput, endOutput);
                if (added) ahead.addPlaces(added, outputs(), result, results, firstOutput, endOutput);
                ahead.pace(tiles * inmaps);
                const Product product{inPoints.data + point * inPitch, matrix, outPoints.data + point * outPitch, panel.width, false};
                product.run(rows.data, tiles, steps.data, inmaps, ahead);
            }
            eachStrip([&](Strip s, i64 tile) { writeOutputs(s, panels.mapOf(panel), panel.count, outPoints.data + tile * PANEL, outPitch, staging.data); });
        }
    }

    // Bᵀ·x·B for `count` maps from `map` on. `padded` gets the strip's inputs first, as a ring of (4, columns, PANEL).
    // If the strip `follows` the one above it, two of the rows are there already.
    void transformInputs(Strip s, bool follows, i64 map, i64 count, f32* padded, f32* points, i64 pitch) const {
        const Maps maps{shape.groups * shape.inmaps, shape.taps.window.inputs()};
        const i64 columns = 2 * s.tiles + 2, start = s.left - x().pad, depth = roundUp(shape.inmaps, W);
        f32* lines[4];
        for (i64 i = 0; i < 4; i++) lines[i] = padded + (s.top + i) % 4 * columns * PANEL;
        for (i64 i = follows ? 2 : 0; i < 4; i++) {
            const i64 row = s.top - y().pad + i, first = lesser(greater(-start, 0LL), columns);
            const i64 end = row >= 0 && row < y().inputs ? greater(first, lesser(columns, x().inputs - start)) : first;
            f32* const to = lines[i];
            __builtin_memset(to, 0, first * PANEL * sizeof(f32));
            if (first < end)
                gemm::copyRows<f32>({in + maps.at(s.sample, map) + row * x().inputs + start + first, 1, maps.plane}, end - first, count, to + first * PANEL, PANEL);
            __builtin_memset(to + end * PANEL, 0, (columns - end) * PANEL * sizeof(f32));
        }
        for (i64 tile = 0; tile < s.tiles; tile++, points += depth)
            for (i64 k = 0; k < count; k += W)
                transform<4, 4, timesB>([=](int i, int j) { return gemm::load(lines[i] + (2 * tile + j) * PANEL + k); },
                                        [=](int i, int j, Floats point) { gemm::save(points + (i * 4 + j) * pitch + k, point); });
    }

    // Aᵀ·m·A for `count` maps from `map` on, by way of `sums`, (2, columns, PANEL).
    void writeOutputs(Strip s, i64 map, i64 count, const f32* points, i64 pitch, f32* sums) const {
        const i64 columns = lesser(2 * s.tiles, x().outputs - s.left), rows = lesser(2LL, y().outputs - s.top);
        for (i64 tile = s.tiles - 1; tile >= 0; tile--)  // backwards, as an odd row's last tile spills into the next row
            for (i64 k = 0; k < count; k += W)
                transform<4, 2, timesA>([=](int i, int j) { return gemm::load(points + (i * 4 + j) * pitch + tile * PANEL + k); },
                                        [=](int i, int j, Floats sum) { gemm::save(sums + (i * columns + 2 * tile + j) * PANEL + k, sum); });

        const Epilogue epilogue{out, bias, added, rectifies != 0};
        const i64 joined = columns == x().outputs ? rows : 1;  // whole rows are one run of places
        for (i64 i = 0; i < rows; i += joined)
            epilogue.writeAll(sums + i * columns * PANEL, PANEL, outputs(), s.sample, map, count, (s.top + i) * x().outputs + s.left, joined * columns);
    }
};

}  // namespace

FUSED_F32(PackWinograd)
FUSED_F32(WinogradConvolve)

}  // namespace GB_ISA
