// A tile of sums stays in registers while elements of `a`, broadcast, multiply rows of a panel.
#include "channeltiles.h"

namespace GB_ISA::tiled {
namespace {

// Enough sums to hide the latency, and few enough rows that their addresses stay in registers.
constexpr int tileRows(i64 vectors) { return 2 * vectors <= PANEL_VECTORS ? 8 : 6; }

template <int Rows, int Vectors>
void multiplyTiles(const Product& product, const Row* rows, i64 tiles, const Step* steps, i64 depth, Ahead& ahead) {
    for (; tiles > 0; tiles--, rows += Rows) {
        Floats sums[Rows][Vectors];
        const f32 *a[Rows], *const b = product.b;
        UNROLL for (int i = 0; i < Rows; i++) {
            a[i] = product.a + rows[i].a;
            UNROLL for (int j = 0; j < Vectors; j++) sums[i][j] = Floats{};
        }
        for (const Step *step = steps, *const end = steps + depth; step < end;) {
            ahead.fetch();
            const Step* const pause = step + lesser<i64>(end - step, Ahead::INTERVAL);
            do {
                Floats panel[Vectors];
                UNROLL for (int j = 0; j < Vectors; j++) panel[j] = gemm::load(b + (i64(step->b) * Vectors + j) * W);
                UNROLL for (int i = 0; i < Rows; i++) {
                    const Floats element = gemm::broadcast(a[i][step->a]);
                    UNROLL for (int j = 0; j < Vectors; j++) sums[i][j] = gemm::mulAdd(element, panel[j], sums[i][j]);
                }
            } while (++step < pause);
        }
        f32* const all = product.sums;
        const bool accumulates = product.accumulates;
        UNROLL for (int i = 0; i < Rows; i++) {
            f32* const to = all + rows[i].sums;
            UNROLL for (int j = 0; j < Vectors; j++) gemm::save(to + j * W, accumulates ? gemm::load(to + j * W) + sums[i][j] : sums[i][j]);
        }
    }
}

struct Kernels {
    decltype(&multiplyTiles<1, 1>) of[PANEL_VECTORS + 1][tileRows(1) + 1] = {};  // [vectors][rows]

    template <int Vectors, int Rows> constexpr void fill() {
        of[Vectors][Rows] = multiplyTiles<Rows, Vectors>;
        if constexpr (Rows > 1) fill<Vectors, Rows - 1>();
        else if constexpr (Vectors > 1) fill<Vectors - 1, tileRows(Vectors - 1)>();
    }

    // After `fill`, or clang finds that undefined here.
    constexpr Kernels() { fill<PANEL_VECTORS, tileRows(PANEL_VECTORS)>(); }
};
constexpr Kernels KERNELS;

// At most a square of W places by W maps, which is turned so that vectors run along the places.
FN void writeSquare(const Epilogue& epilogue, const f32* sums, i64 width, Floats bias, i64 at, i64 plane, i64 maps, i64 places) {
    Floats square[W];
    UNROLL for (int i = 0; i < W; i++) square[i] = i < places ? gemm::load(sums + i * width) + bias : Floats{};
    gemm::transpose<f32>(square);
    UNROLL for (int j = 0; j < W; j++, at += plane)
        if (j < maps) epilogue.write(at, square[j], places);
}

}  // namespace

void Product::run(const Row* rows, i64 count, const Step* steps, i64 depth, Ahead& ahead) const {
    if (!count) return;
    // Tiles differ in height by one at most, as a very short one would be slow.
    const i64 tiles = divideUp(count, i64(tileRows(width / W))), height = count / tiles, taller = count % tiles;
    if (taller) KERNELS.of[width / W][height + 1](*this, rows, taller, steps, depth, ahead);
    KERNELS.of[width / W][height](*this, rows + taller * (height + 1), tiles - taller, steps, depth, ahead);
}

void Epilogue::writeAll(const f32* sums, i64 width, Maps maps, i64 sample, i64 map, i64 count, i64 first, i64 places) const {
    const Epilogue local = *this;  // which no store can change
    for (i64 j = 0; j < count; j += W) {
        const i64 lanes = lesser(W, count - j), at = maps.at(sample, map + j) + first;
        const Floats bias = biasOf(map + j, lanes);
        i64 p = 0;
        if (lanes == W)
            for (; p + W <= places; p += W) writeSquare(local, sums + p * width + j, width, bias, at + p, maps.plane, W, W);
        for (; p < places; p += W) writeSquare(local, sums + p * width + j, width, bias, at + p, maps.plane, lanes, lesser(W, places - p));
    }
}

}  // namespace GB_ISA::tiled
