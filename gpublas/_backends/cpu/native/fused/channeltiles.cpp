// A tile of sums stays in registers while elements of `a`, broadcast, multiply rows of a panel.
#include "channeltiles.h"
#include "gemm/blocks.h"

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

}  // namespace

void Product::run(const Row* rows, i64 count, const Step* steps, i64 depth, Ahead& ahead) const {
    if (!count) return;
    // Tiles differ in height by one at most, as a very short one would be slow.
    const i64 tiles = divideUp(count, i64(tileRows(width / W))), height = count / tiles, taller = count % tiles;
    if (taller) KERNELS.of[width / W][height + 1](*this, rows, taller, steps, depth, ahead);
    KERNELS.of[width / W][height](*this, rows + taller * (height + 1), tiles - taller, steps, depth, ahead);
}

// The sums are turned into a buffer first. Storing each square at once would be slower where maps lie a power of two
// apart, as its lines would all want one set of the cache.
void Epilogue::writeAll(const f32* sums, i64 width, Maps maps, i64 sample, i64 map, i64 count, i64 first, i64 places) const {
    constexpr i64 RUN = 256, PITCH = RUN + LINE;
    alignas(64) f32 turned[W * PITCH];
    const Epilogue local = *this;  // which no store can change
    for (i64 j = 0; j < count; j += W)
        for (i64 start = 0; start < places; start += RUN) {
            const i64 length = lesser(RUN, places - start), rows = lesser(W, count - j);
            gemm::copyRows<f32>({sums + start * width + j, 1, width}, W, length, turned, PITCH);
            for (i64 i = 0; i < rows; i++) {
                const f32* const row = turned + i * PITCH;
                const Floats offset = gemm::broadcast(bias ? bias[map + j + i] : 0.0f);
                const i64 at = maps.at(sample, map + j + i) + first + start;
                i64 p = 0;
                for (; p + W <= length; p += W) local.write(at + p, gemm::load(row + p) + offset);
                if (p < length) local.write(at + p, gemm::load(row + p) + offset, length - p);
            }
        }
}

}  // namespace GB_ISA::tiled
