// Convolution without unfolding, one group of one sample at a time, in memory that stays in the cache. Vectors run
// along the rows of a map, so it suits groups with few maps. tiledconv.cpp is for those with many.
//
// Each map is copied into padded planes, one for each remainder of its coordinates by the stride: a phase. The outputs
// get the same row pitch as those planes. What one tap reads for all outputs is then one contiguous run, so the unfolded
// matrix is only a table of offsets. The few results between the end of a row and the pitch are dropped.
#include "grids.h"

namespace GB_ISA {
namespace {

constexpr int TILE_ROWS = gemm::REGISTERS / 4, TILE_VECTORS = 3;
constexpr i64 DOT_LENGTH = 1024;  // a few runs of it stay in the first-level cache

// Calls body(first, end) on at most this many shares of `count` things.
template <class Body> FN void inShares(i64 count, i64 shares, Body body) {
    shares = lesser(shares, count);
    gb::parallelFor(shares, [&](i64 share) { body(count * share / shares, count * (share + 1) / shares); });
}

struct Geometry {
    Taps taps;
    i64 batch, groups, inmaps, outmaps;  // maps are counted within a group
    i64 rows, pitch;                     // of a padded plane

    FN const Slide& y() const { return taps.window.y; }
    FN const Slide& x() const { return taps.window.x; }
    FN i64 phases() const { return y().stride * x().stride; }
    FN i64 band(i64 height) const { return roundUp(height * pitch, 16) + 16; }  // a vector may reach past the last element
    FN i64 plane() const { return band(rows); }
    FN i64 span() const { return (y().outputs - 1) * pitch + x().outputs; }
    FN i64 depth() const { return inmaps * taps.count(); }
    FN i64 sampleInputs() const { return inmaps * taps.window.inputs(); }
    FN i64 sampleOutputs() const { return outmaps * taps.window.outputs(); }

    FN i64 down(i64 tap) const { return tap / x().size * taps.dilationY; }
    FN i64 across(i64 tap) const { return tap % x().size * taps.dilationX; }
    FN i64 phaseOf(i64 tap) const { return down(tap) % y().stride * x().stride + across(tap) % x().stride; }
    FN i64 shiftOf(i64 tap) const { return down(tap) / y().stride * pitch + across(tap) / x().stride; }
    FN Filled filledRows(i64 phase) const { return {y(), phase / x().stride, rows}; }
    FN Filled filledColumns(i64 phase) const { return {x(), phase % x().stride, pitch}; }

    // Where each row of the unfolded matrix starts in the padded input, (inmaps, phases, plane).
    void listOffsets(i64* offsets) const {
        for (i64 tap = 0; tap < taps.count(); tap++) {
            const i64 first = phaseOf(tap) * plane() + shiftOf(tap);
            for (i64 map = 0; map < inmaps; map++) offsets[map * taps.count() + tap] = map * phases() * plane() + first;
        }
    }

    // Calls body(first, end, threads) on shares of `count` items. Where these are too few to keep the threads busy, one
    // call takes them all, and is to share the work of each among `threads`.
    template <class Body> FN void share(i64 count, Body body) const {
        const i64 work = batch * groups * sampleOutputs() * (depth() + 16), threads = usefulThreads(work);
        const bool isUneven = 4 * count < 3 * roundUp(count, threads), splits = isUneven && usefulThreads(work / (batch * groups)) > count;
        inShares(count, splits ? 1 : threads, [&](i64 first, i64 end) { body(first, end, splits ? threads : 1); });
    }
};

// Calls copy(place in a padded plane, place in a map, rows, columns) for the inputs of a phase in the rows top … bottom − 1.
template <class Copy> FN void withInputs(const Geometry& g, i64 phase, i64 top, i64 bottom, Copy copy) {
    const Filled rows = g.filledRows(phase), columns = g.filledColumns(phase);
    top = greater(top, rows.first), bottom = lesser(bottom, rows.end);
    if (top < bottom && columns.first < columns.end)
        copy(top * g.pitch + columns.first, (rows.input + (top - rows.first) * g.y().stride) * g.x().inputs + columns.input,
             bottom - top, columns.end - columns.first);
}

template <class S> void padInput(const Geometry& g, const S* in, Wide<S>* padded, i64 threads) {
    inShares(g.rows, threads, [&](i64 top, i64 bottom) {
        for (i64 phase = 0; phase < g.phases(); phase++)
            withInputs(g, phase, top, bottom, [&](i64 place, i64 input, i64 rows, i64 columns) {
                for (i64 map = 0; map < g.inmaps; map++, input += g.taps.window.inputs())
                    copyGrid<Wide<S>, S>({padded + (map * g.phases() + phase) * g.plane() + place, g.pitch},
                                         {in + input, g.y().stride * g.x().inputs, g.x().stride}, rows, columns);
            });
    });
}

template <class S> void padGrad(const Geometry& g, const S* grad, Wide<S>* padded, i64 threads) {
    const i64 columns = g.x().outputs;
    inShares(g.y().outputs, threads, [&](i64 top, i64 bottom) {
        for (i64 map = 0; map < g.outmaps; map++)
            copyGrid<Wide<S>, S>({padded + map * g.plane() + top * g.pitch, g.pitch},
                                 {grad + map * g.taps.window.outputs() + top * columns, columns}, bottom - top, columns);
    });
}

// out[i·pitch + p] = Σₖ a[i, k]·b[offsets[k] + p], where `a` is packed in blocks of (depth, height).
template <class T> struct Product {
    const T* a;
    const i64* offsets;
    i64 rows, depth;

    static FN i64 heightFor(i64 rows) { return rows > TILE_ROWS / 4 ? TILE_ROWS : 1; }
    static FN i64 paddedRows(i64 rows) { return roundUp(rows, heightFor(rows)); }

    // Packs column k, whose elements lie `stride` apart, into memory that starts as zeros.
    template <class S> static FN void pack(T* a, i64 rows, i64 depth, i64 k, const S* column, i64 stride) {
        const i64 height = heightFor(rows);
        for (i64 top = 0; top < rows; top += height)
            for (i64 i = top; i < lesser(rows, top + height); i++) a[top * depth + k * height + i - top] = widen(column[i * stride]);
    }

    __attribute__((noinline)) void run(const T* b, i64 columns, T* out, i64 pitch) const {
        if (heightFor(rows) == 1) tiles<1, TILE_VECTORS>(b, divideUp(columns, LANES<T>), out, pitch);
        else tiles<TILE_ROWS, TILE_VECTORS>(b, divideUp(columns, LANES<T>), out, pitch);
    }

    template <int Rows, int Vectors> FN void tiles(const T* b, i64 vectors, T* out, i64 pitch) const {
        for (; vectors >= Vectors; vectors -= Vectors, b += Vectors * LANES<T>, out += Vectors * LANES<T>)
            for (i64 top = 0; top < rows; top += Rows) tile<Rows, Vectors>(a + top * depth, b, out + top * pitch, pitch);
        if constexpr (Vectors > 1) tiles<Rows, Vectors - 1>(b, vectors, out, pitch);
    }

    template <int Rows, int Vectors> __attribute__((noinline)) void tile(const T* block, const T* b, T* out, i64 pitch) const {
        Vector<T> sums[Rows][Vectors];
        UNROLL for (int i = 0; i < Rows; i++)
            UNROLL for (int j = 0; j < Vectors; j++) sums[i][j] = Vector<T>{};
        const i64 *offset = offsets, *const end = offsets + depth;
        do {
            Vector<T> run[Vectors];
            UNROLL for (int j = 0; j < Vectors; j++) run[j] = gemm::load(b + *offset + j * LANES<T>);
            UNROLL for (int i = 0; i < Rows; i++)
                UNROLL for (int j = 0; j < Vectors; j++) sums[i][j] = gemm::mulAdd(gemm::broadcast(block[i]), run[j], sums[i][j]);
            block += Rows;
        } while (++offset < end);
        UNROLL for (int i = 0; i < Rows; i++)
            UNROLL for (int j = 0; j < Vectors; j++) gemm::save(out + i * pitch + j * LANES<T>, sums[i][j]);
    }
};

// out[i·depth + k] += Σₚ a[i·pitch + p]·b[offsets[k] + p], for `Rows` rows, k < count and a `length` of whole vectors.
template <int Rows, class T>
__attribute__((noinline)) void addDots(const T* a, i64 pitch, const T* b, const i64* offsets, i64 count, i64 length, T* out, i64 depth) {
    constexpr int RUNS = gemm::REGISTERS == 32 && LANES<T> >= 4 ? 4 : 2;
    for (i64 k = 0; k < count; k += RUNS) {
        const T* runs[RUNS];
        Vector<T> sums[Rows][RUNS];
        UNROLL for (int j = 0; j < RUNS; j++) {
            runs[j] = b + offsets[lesser(k + j, count - 1)];
            UNROLL for (int i = 0; i < Rows; i++) sums[i][j] = Vector<T>{};
        }
        i64 p = 0;
        do {
            Vector<T> values[RUNS];
            UNROLL for (int j = 0; j < RUNS; j++) values[j] = gemm::load(runs[j] + p);
            UNROLL for (int i = 0; i < Rows; i++) {
                const Vector<T> row = gemm::load(a + i * pitch + p);
                UNROLL for (int j = 0; j < RUNS; j++) sums[i][j] = gemm::mulAdd(row, values[j], sums[i][j]);
            }
        } while ((p += LANES<T>) < length);
        UNROLL for (int i = 0; i < Rows; i++) {
            const Vector<T> totals = gemm::sumLanes<T, RUNS>(sums[i]);
            UNROLL for (int j = 0; j < RUNS; j++)
                if (k + j < count) out[i * depth + k + j] += totals[j];
        }
    }
}

template <class S> struct Convolve {
    using T = Wide<S>;
    S* out;
    const S *in, *weights, *bias;
    Geometry g;
    Extent extent;

    void run() const {
        const i64 depth = g.depth(), height = Product<T>::paddedRows(g.outmaps);
        const Buffer<i64> offsets(depth);
        g.listOffsets(offsets.data);
        const Buffer<T> packed(g.groups * height * depth, true);
        for (i64 group = 0; group < g.groups; group++)
            for (i64 k = 0; k < depth; k++)
                Product<T>::pack(packed.data + group * height * depth, g.outmaps, depth, k, weights + group * g.outmaps * depth + k, depth);

        g.share(g.batch * g.groups, [&](i64 item, i64 end, i64 threads) {
            const Buffer<T> padded(g.inmaps * g.phases() * g.plane(), true);
            for (; item < end; item++) {
                const i64 group = item % g.groups, columns = g.x().outputs;
                padInput(g, in + item * g.sampleInputs(), padded.data, threads);
                const Product<T> product{packed.data + group * height * depth, offsets.data, g.outmaps, depth};
                inShares(g.y().outputs, threads, [&](i64 top, i64 bottom) {
                    const i64 band = g.band(bottom - top);
                    const Buffer<T> sums(height * band);
                    product.run(padded.data + top * g.pitch, (bottom - top - 1) * g.pitch + columns, sums.data, band);
                    for (i64 map = 0; map < g.outmaps; map++)
                        copyGrid<S, T>({out + (item * g.outmaps + map) * g.taps.window.outputs() + top * columns, columns},
                                       {sums.data + map * band, g.pitch}, bottom - top, columns, bias ? widen(bias[group * g.outmaps + map]) : T(0));
                });
            }
        });
    }
};

// Each phase of the input's gradient is a convolution of the output's with that phase's taps, shifted the other way.
template <class S> struct ConvolveGrad {
    using T = Wide<S>;
    S* out;
    const S *grad, *weights;
    Geometry g;
    Extent extent;

    void run() const {
        const i64 taps = g.taps.count(), depth = g.outmaps * taps, height = Product<T>::paddedRows(g.inmaps);
        const Buffer<i64> offsets(depth), starts(g.phases() + 1, true);  // columns are sorted by phase
        const Buffer<T> packed(g.groups * height * depth, true);
        for (i64 tap = 0; tap < taps; tap++) starts.data[g.phaseOf(tap) + 1] += g.outmaps;
        for (i64 phase = 0; phase < g.phases(); phase++) starts.data[phase + 1] += starts.data[phase];
        const Buffer<i64> placed(g.phases(), true);  // how many of each phase's taps
        for (i64 tap = 0; tap < taps; tap++) {
            const i64 phase = g.phaseOf(tap), start = starts.data[phase], count = starts.data[phase + 1] - start;
            const i64 rank = placed.data[phase]++, shift = g.shiftOf(tap);
            for (i64 map = 0; map < g.outmaps; map++) {
                const i64 column = map * (count / g.outmaps) + rank;  // a map's taps stay together
                offsets.data[start + column] = map * g.plane() - shift;
                for (i64 group = 0; group < g.groups; group++)
                    Product<T>::pack(packed.data + (group * depth + start) * height, g.inmaps, count, column,
                                     weights + (group * g.outmaps + map) * g.depth() + tap, taps);
            }
        }
        // A stride may skip inputs, and the last window may end before they do.
        const bool readsAll = g.phases() == 1 && g.rows >= g.y().pad + g.y().inputs && g.pitch >= g.x().pad + g.x().inputs;

        g.share(g.batch * g.groups, [&](i64 item, i64 end, i64 threads) {
            // A shift reaches back into the zeros that end the plane before, so there is one before the first too.
            const Buffer<T> padded((1 + g.outmaps) * g.plane(), true);
            for (; item < end; item++) {
                S* const dx = out + item * g.sampleInputs();
                if (!readsAll) __builtin_memset(dx, 0, g.sampleInputs() * sizeof(S));
                padGrad(g, grad + item * g.sampleOutputs(), padded.data + g.plane(), threads);
                inShares(g.rows, threads, [&](i64 top, i64 bottom) {
                    const i64 band = g.band(bottom - top);
                    const Buffer<T> sums(height * band);
                    for (i64 phase = 0; phase < g.phases(); phase++) {
                        const i64 start = starts.data[phase], count = starts.data[phase + 1] - start;
                        const Product<T> product{packed.data + (item % g.groups * depth + start) * height, offsets.data + start, g.inmaps, count};
                        if (!count) continue;
                        withInputs(g, phase, top, bottom, [&](i64 place, i64 input, i64 rows, i64 columns) {
                            product.run(padded.data + g.plane() + place, (rows - 1) * g.pitch + columns, sums.data, band);
                            for (i64 map = 0; map < g.inmaps; map++, input += g.taps.window.inputs())
                                copyGrid<S, T>({dx + input, g.y().stride * g.x().inputs, g.x().stride}, {sums.data + map * band, g.pitch}, rows, columns);
                        });
                    }
                });
            }
        });
    }
};

// The weights' gradient from each of `parts` shares of the batch. The caller fixes them, so threads change no bit.
template <class S> struct ConvolveWeightsGrad {
    using T = Wide<S>;
    const S *grad, *in;
    T* terms;  // (parts, groups, outmaps, depth)
    Geometry g;
    i64 parts;
    Extent extent;

    void run() const {
        const i64 depth = g.depth();
        const Buffer<i64> offsets(depth);
        g.listOffsets(offsets.data);
        g.share(parts * g.groups, [&](i64 item, i64 end, i64 threads) {
            const Buffer<T> inputs(g.inmaps * g.phases() * g.plane(), true), grads(g.outmaps * g.plane(), true);
            for (; item < end; item++) {
                const i64 part = item / g.groups, group = item % g.groups;
                T* const sums = terms + item * g.outmaps * depth;
                __builtin_memset(sums, 0, g.outmaps * depth * sizeof(T));
                for (i64 sample = g.batch * part / parts; sample < g.batch * (part + 1) / parts; sample++) {
                    padInput(g, in + (sample * g.groups + group) * g.sampleInputs(), inputs.data, threads);
                    padGrad(g, grad + (sample * g.groups + group) * g.sampleOutputs(), grads.data, threads);
                    inShares(depth, threads, [&](i64 k, i64 stop) { addSample(grads.data, inputs.data, offsets.data + k, stop - k, sums + k); });
                }
            }
        });
    }

    void addSample(const T* grads, const T* inputs, const i64* offsets, i64 count, T* sums) const {
        const i64 depth = g.depth(), plane = g.plane();
        for (i64 p = 0; p < g.span(); p += DOT_LENGTH) {
            const i64 length = lesser(DOT_LENGTH, g.span() - p);
            i64 map = 0;
            for (; map + 4 <= g.outmaps; map += 4) addDots<4>(grads + map * plane + p, plane, inputs + p, offsets, count, length, sums + map * depth, depth);
            for (; map < g.outmaps; map++) addDots<1>(grads + map * plane + p, plane, inputs + p, offsets, count, length, sums + map * depth, depth);
        }
    }
};

}  // namespace

FUSED(Convolve)
FUSED(ConvolveGrad)
FUSED(ConvolveWeightsGrad)

}  // namespace GB_ISA
