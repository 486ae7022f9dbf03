// Convolution and the gradient of its input, for groups with many maps. Vectors run along the maps of the result, and
// the source is read where it lies, an element at a time.
//
// A place is a sample, a row and a column of the result. Places are sorted into kinds by which of their taps meet the
// source. Each kind has a table of just those taps, so no time goes to the padding, or to what a stride skips.
#include "channeltiles.h"
#include "gemm/blocks.h"

namespace GB_ISA {
namespace {

using namespace tiled;

constexpr i64 MOST_TAPS = 64;     // along an axis; gpublas/nn/_convolve/tiled.py holds to it
constexpr i64 DEPTH = 576;        // about this many terms are summed in registers, with weights from the level 2 cache
constexpr i64 MOST_PLACES = 512;  // of a task, whose sums stay there too
constexpr i64 FEWEST_PLACES = 48;

// One axis of the result. For the input's gradient, which is `transposed`, the source is the output's gradient.
struct Axis {
    // `source` is what the first of its taps meets. From here, `run` positions have this kind and lie `advance` apart.
    struct Position { i32 kind, source, run; };

    const Slide slide;
    const i64 dilation, results, sources, advance;
    const bool transposed;
    const Buffer<Position> positions;
    u64 taps[2 * MOST_TAPS + 1];  // for each kind, a bit for each tap
    i64 kinds = 0;

    Axis(const Slide& s, i64 apart, bool back)
        : slide(s), dilation(apart), results(back ? s.inputs : s.outputs), sources(back ? s.outputs : s.inputs),
          advance(back ? 1 : s.stride), transposed(back), positions(results) {
        const i64 period = transposed ? s.stride : 1;
        for (i64 i = 0; i < results; i++) {
            Position& position = positions.data[i];
            if (i >= period && isInner(i - period) && isInner(i)) position = (&position)[-period], position.source += i32(advance);
            else position = locate(i);
        }
        for (Position* p = positions.data + results - 1; p > positions.data; p--)
            if (p[-1].kind == p->kind && p[-1].source + advance == p->source) p[-1].run += p->run;
    }

    // How far from the first tap of a kind another of them reads.
    FN i64 distance(i64 kind, i64 tap) const {
        const i64 apart = (tap - __builtin_ctzll(taps[kind])) * dilation;
        return transposed ? -apart / slide.stride : apart;
    }

private:
    // Where a tap reads, times the stride if transposed.
    FN i64 reach(i64 i, i64 tap) const { return transposed ? i + slide.pad - tap * dilation : i * slide.stride - slide.pad + tap * dilation; }
    FN bool isWithin(i64 at) const { return at >= 0 && at <= (sources - 1) * (transposed ? slide.stride : 1); }
    FN bool isInner(i64 i) const { return isWithin(reach(i, 0)) && isWithin(reach(i, slide.size - 1)); }

    Position locate(i64 i) {
        const i64 scale = transposed ? slide.stride : 1;
        u64 met = 0;
        for (i64 tap = 0; tap < slide.size; tap++) met |= u64(isWithin(reach(i, tap)) && reach(i, tap) % scale == 0) << tap;
        i32 kind = 0;
        while (kind < kinds && taps[kind] != met) kind++;
        if (kind == kinds) taps[kinds++] = met;
        return {kind, met ? i32(reach(i, __builtin_ctzll(met)) / scale) : 0, 1};
    }
};

// The weights as panels, with a row for each map of the source and tap, and a column for each map of the result.
struct Filters : Panels {
    const f32* weights;
    i64 taps, sourceMaps;
    bool transposed;

    FN Filters(const f32* w, const ConvShape& s, bool back)
        : Panels{s.groups, back ? s.inmaps : s.outmaps, (back ? s.outmaps : s.inmaps) * s.taps.count()}, weights(w),
          taps(s.taps.count()), sourceMaps(rows / taps), transposed(back) {}

    FN const f32* unpacked(Panel p, i64 map) const {
        return weights + p.group * maps * rows + (transposed ? map * maps + p.first : p.first * sourceMaps + map) * taps;
    }

    // Packs the rows of a panel for `count` maps of the source, from `map` on.
    void pack(Panel p, i64 map, i64 count, f32* to) const {
        if (!transposed) return gemm::copyRows<f32>({unpacked(p, map), 1, rows}, count * taps, p.count, to, p.width);
        if (taps == 1) return gemm::copyRows<f32>({unpacked(p, map), maps, 1}, count, p.count, to, p.width);
        // Whole squares turn faster. Their spare rows come from within the next maps' weights, and give way to them.
        const i64 whole = roundUp(taps, W), spare = divideUp(whole, taps) - 1;
        for (i64 k = 0; k < count; k++)
            gemm::copyRows<f32>({unpacked(p, map + k), 1, taps}, k + spare < count ? whole : taps, p.count, to + k * taps * p.width, p.width);
    }

    void packTo(f32* packed) const {
        packAll(packed, [&](Panel panel, f32* to) { pack(panel, 0, sourceMaps, to); });
    }

    FN void foresee(Ahead& ahead, Panel p, i64 map, i64 count) const {
        if (transposed) ahead.add(unpacked(p, map), p.count * taps, count, maps * taps);
        else ahead.add(unpacked(p, map), count * taps, p.count, rows);
    }
};

class Convolver {
public:
    explicit Convolver(const ConvCall& call)
        : filters(call.weights, call.shape, call.transposed), source(call.in), epilogue{call.out, call.bias, call.added, call.rectifies != 0},
          y(call.shape.taps.window.y, call.shape.taps.dilationY, call.transposed),
          x(call.shape.taps.window.x, call.shape.taps.dilationX, call.transposed),
          from{filters.groups * filters.sourceMaps, y.sources * x.sources}, to{filters.groups * filters.maps, y.results * x.results},
          places(call.shape.batch * to.plane), kinds(y.kinds * x.kinds),
          layer(gemm::evenPiece(filters.sourceMaps, greater(DEPTH / filters.taps, 1LL))), steps(kinds * layer * filters.taps), tapsOf(kinds) {
        for (i64 kind = 0; kind < kinds; kind++) listSteps(kind);
    }

    // `packed` is null, or all the packed weights.
    void run(const f32* packed) const {
        const i64 panels = filters.count(), wanted = wantedTasks(places * to.count * filters.rows);
        i64 chunks = greater(divideUp(places, MOST_PLACES), lesser(divideUp(wanted, panels), places / FEWEST_PLACES));
        chunks += chunks > 1 && chunks % 2;
        const i64 shares = lesser(panels, divideUp(wanted, chunks));

        // Weights that few chunks use are packed by each, a layer at a time, and never leave the cache.
        const bool packsFirst = !packed && chunks > 2;
        const Buffer<f32> own(packsFirst ? filters.size() : 0);
        if (packsFirst) filters.packTo(own.data), packed = own.data;

        const auto bound = [&](i64 chunk) { return lesser(places, roundUp(places * chunk / chunks, LINE)); };
        gb::parallelFor(chunks * shares, [&](i64 task) {
            const i64 chunk = task / shares, share = task % shares;
            work(packed, bound(chunk), bound(chunk + 1), panels * share / shares, panels * (share + 1) / shares);
        });
    }

private:
    const Filters filters;
    const f32* const source;
    const Epilogue epilogue;
    const Axis y, x;
    const Maps from, to;
    const i64 places, kinds;
    const i64 layer;           // how many maps of the source are summed at a time
    const Buffer<Step> steps;  // for each kind, (layer, its taps)
    const Buffer<i64> tapsOf;  // each kind

    FN Step* stepsOf(i64 kind) const { return steps.data + kind * layer * filters.taps; }

    void listSteps(i64 kind) {
        const i64 kindY = kind / x.kinds, kindX = kind % x.kinds;
        Step* const list = stepsOf(kind);
        i64 count = 0;
        for (i64 down = 0; down < y.slide.size; down++)
            for (i64 across = 0; across < x.slide.size; across++)
                if (y.taps[kindY] >> down & x.taps[kindX] >> across & 1)
                    list[count++] = {i32(y.distance(kindY, down) * x.sources + x.distance(kindX, across)), i32(down * x.slide.size + across)};
        for (i64 map = 1; map < layer; map++)
            for (i64 k = 0; k < count; k++) list[map * count + k] = {list[k].a + i32(from.at(0, map)), list[k].b + i32(map * filters.taps)};
        tapsOf.data[kind] = count;
    }

    // Calls visit(kind, where its first tap reads the first map, its number from `first`, length) for each run of places.
    template <class Visit> FN void eachRun(i64 first, i64 end, Visit visit) const {
        for (i64 place = first; place < end;) {
            const i64 line = place / x.results, left = place - line * x.results, right = lesser(x.results, left + end - place);
            const Axis::Position row = y.positions.data[line % y.results];
            const i64 start = from.at(line / y.results, 0) + row.source * x.sources;
            for (i64 column = left, length; column < right; column += length, place += length) {
                const Axis::Position position = x.positions.data[column];
                length = lesser<i64>(position.run, right - column);
                visit(row.kind * x.kinds + position.kind, start + position.source, place - first, length);
            }
        }
    }

    // Sorts the places by kind into `rows`, where kind k ends at ends[k]. Returns the number of their taps.
    i64 sortPlaces(i64 first, i64 end, i64 width, Row* rows, i64* ends) const {
        __builtin_memset(ends, 0, kinds * sizeof(i64));
        eachRun(first, end, [&](i64 kind, i64, i64, i64 length) { ends[kind] += length; });
        i64 taps = 0;
        for (i64 kind = 0, start = 0; kind < kinds; kind++) {
            const i64 count = ends[kind];
            ends[kind] = start, start += count, taps += count * tapsOf.data[kind];
        }
        eachRun(first, end, [&, advance = x.advance](i64 kind, i64 at, i64 number, i64 length) {
            Row* const run = rows + ends[kind];
            ends[kind] += length;
            for (i64 k = 0; k < length; k++) run[k] = {at + k * advance, (number + k) * width};
        });
        return taps;
    }

    void work(const f32* packed, i64 first, i64 end, i64 firstIndex, i64 endIndex) const {
        if (first == end) return;
        const i64 pitch = filters.at(0).width, sourceMaps = filters.sourceMaps;
        const Buffer<Row> rows(end - first);
        const Buffer<i64> ends(kinds);
        const Buffer<f32> sums((end - first) * pitch), own(packed ? 0 : layer * filters.taps * pitch);
        const i64 taps = sortPlaces(first, end, pitch, rows.data, ends.data);

        for (i64 index = firstIndex; index < endIndex; index++) {
            const Panel panel = filters.at(index);
            const i64 result = filters.mapOf(panel);
            for (i64 map = 0; map < sourceMaps; map += layer) {
                const i64 maps = lesser(layer, sourceMaps - map);
                if (!packed) filters.pack(panel, map, maps, own.data);

                Ahead ahead;
                const bool isLast = map + layer >= sourceMaps;
                if (isLast) ahead.addPlaces(epilogue.out, to, result, panel.count, first, end);
                if (isLast && epilogue.added) ahead.addPlaces(epilogue.added, to, result, panel.count, first, end);
                if (!isLast) foreseeWeights(ahead, packed, panel, map + layer);
                else if (index + 1 < filters.count()) foreseeWeights(ahead, packed, filters.at(index + 1), 0);
                if (!isLast && index == firstIndex) foreseeSource(ahead, panel.group, map + layer, first, end);
                if (isLast && index + 1 == filters.count()) foreseeSource(ahead, 0, 0, end, lesser(places, 2 * end - first));
                ahead.pace(taps * maps);

                const Product product{source + from.at(0, panel.group * sourceMaps + map), packed ? layerOf(packed, panel, map) : own.data,
                                      sums.data, panel.width, map > 0};
                for (i64 kind = 0, start = 0; kind < kinds; start = ends.data[kind++])
                    product.run(rows.data + start, ends.data[kind] - start, stepsOf(kind), maps * tapsOf.data[kind], ahead);
            }
            for (i64 place = first, count; place < end; place += count) {
                count = lesser(end - place, to.plane - place % to.plane);
                epilogue.writeAll(sums.data + (place - first) * pitch, pitch, to, place / to.plane, result, panel.count, place % to.plane, count);
            }
        }
    }

    FN const f32* layerOf(const f32* packed, Panel panel, i64 map) const { return packed + filters.offsetOf(panel) + map * filters.taps * panel.width; }

    FN void foreseeWeights(Ahead& ahead, const f32* packed, Panel panel, i64 map) const {
        const i64 maps = lesser(layer, filters.sourceMaps - map);
        if (packed) ahead.add(layerOf(packed, panel, map), maps * filters.taps * panel.width);
        else filters.foresee(ahead, panel, map, maps);
    }

    // Roughly what the places first … end − 1 read of a layer: the same share of the source, and the rows round it.
    void foreseeSource(Ahead& ahead, i64 group, i64 map, i64 first, i64 end) const {
        if (first == end) return;
        const i64 margin = y.slide.size / 2 * y.dilation * x.sources, last = end - 1;
        const i64 low = greater(first % to.plane * from.plane / to.plane - margin, 0LL);
        const i64 high = lesser((last % to.plane + 1) * from.plane / to.plane + margin, from.plane);
        ahead.addPlaces(source, from, group * filters.sourceMaps + map, lesser(layer, filters.sourceMaps - map),
                        first / to.plane * from.plane + low, last / to.plane * from.plane + high);
    }
};

struct TiledConvolve : ConvCall {
    void run() const { Convolver(*this).run(isPacked ? weights : nullptr); }
};

struct PackTiled : PackCall {
    void run() const { Filters(weights, shape, transposed).packTo(packed); }
};

}  // namespace

FUSED_F32(TiledConvolve)
FUSED_F32(PackTiled)

}  // namespace GB_ISA
