// Products with few rows, whose time goes in reading B. It is read once, in place and in the order of its addresses, and
// each piece is fetched while the one before it is multiplied.
#include "blocks.h"
#include "threads.h"

namespace GB_ISA::gemm {
namespace {

constexpr i64 PIECE_BYTES = 32 << 10;  // of a packed panel: it stays in the level 1 cache for all tiles
constexpr i64 ROWS_AT_ONCE = 16, COLUMNS_AT_ONCE = 2048;  // of a row-major B

// What a tile prefetches: `lines` at `address` in each step, which then moves on by `pace` bytes.
struct Ahead { u64 address; i64 pace, lines; };

// Puts the product of a tile into rows of `sums`, or adds it to them.
template <class E, class B, int Rows>
void streamTile(const Matrix<E>& a, const B* b, i64 ldb, i64 k, Ahead ahead, Sum<E>* sums, i64 stride, bool adds) {
    constexpr i64 W = LANES<Sum<E>>;
    Vector<Sum<E>> tile[Rows][PANEL_VECTORS];
    multiplyTile(tile, a, b, ldb, k, [&](int j, auto) __attribute__((always_inline)) {
        if (j > 0) return;
        UNROLL for (int line = 0; 64 * line < PANEL_VECTORS * W * i64(sizeof(B)); line++)
            if (line < ahead.lines) __builtin_prefetch(reinterpret_cast<void*>(ahead.address + 64 * line), 0, 2);
        ahead.address += ahead.pace;
    });
    UNROLL for (int i = 0; i < Rows; i++, sums += stride)
        UNROLL for (int j = 0; j < PANEL_VECTORS; j++) save(sums + j * W, adds ? load(sums + j * W) + tile[i][j] : tile[i][j]);
}

template <class E, class B>
constexpr decltype(&streamTile<E, B, 1>) TILES[FULL_ROWS] = {streamTile<E, B, 1>, streamTile<E, B, 2>, streamTile<E, B, 3>,
                                                             streamTile<E, B, 4>, streamTile<E, B, 5>, streamTile<E, B, 6>};

// All m rows by k words of one panel. The tiles share the work of fetching the piece at `next`, which has the same form.
template <class E, class B>
FN void streamPiece(Matrix<E> a, i64 m, const B* b, i64 ldb, i64 k, const void* next, Sum<E>* sums, i64 stride, bool adds) {
    constexpr i64 ROW_BYTES = PANEL<Sum<E>> * sizeof(B);
    const bool dense = ldb == PANEL<Sum<E>>;
    const i64 share = dense && m > FULL_ROWS ? divideUp(ROW_BYTES, divideUp(m, FULL_ROWS)) : ROW_BYTES;
    Ahead ahead{reinterpret_cast<u64>(next), dense ? share : ldb * i64(sizeof(B)), divideUp(share, 64)};
    if (!dense && isReal<B>) ahead.lines = 0;  // the processor follows long rows by itself
    for (i64 i = 0, rows; i < m; i += rows) {
        rows = nextRows(m - i, FULL_ROWS);
        TILES<E, B>[rows - 1](a.from(i, 0), b, ldb, k, ahead, sums + i * stride, stride, adds);
        if (dense) ahead.address += k * share;
    }
}

}  // namespace

template <class E, class S, class O>
void multiplyStream(Matrix<S> a, Matrix<S> b, Shape shape, const Output<O>& out, const Notice& then) {
    using T = Sum<E>;
    using B = Choose<isPair<E>, Pair, S>;  // pairs are streamed only from a packed B
    const auto [m, n, k] = shape;
    const bool packed = isPacked(b);
    const i64 depth = packed ? PIECE_BYTES / (PANEL<T> * sizeof(S)) : ROWS_AT_ONCE;
    const i64 width = packed ? PANEL<T> : roundUp(evenPiece(n, COLUMNS_AT_ONCE), PANEL<T>);

    const bool copiesA = !readsInPlace<E>(a, k);
    const CopyOfA<E, S> copy(a, m, k);
    const gb::Scratch scratch((m * width + (copiesA ? copy.size : 0)) * sizeof(T));
    T* const sums = scratch.as<T>();
    const Matrix<E> words = copiesA ? copy.make(a, m, k, reinterpret_cast<E*>(sums + m * width)) : asWords<E>(a);

    for (i64 left = 0, told = 0; left < n; left += width) {
        const i64 right = lesser(n, left + width);
        for (i64 p = 0; p < k; p += depth) {
            const i64 steps = wordsIn<E>(lesser(depth, k - p));
            for (i64 j = left; j < right; j += PANEL<T>) {
                const S* piece = b.at(p, j);
                const S* const next = p + depth < k ? b.at(p + depth, j) : j + width < n ? b.at(0, j + width) : piece;
                i64 ldb = b.rowStride;
                alignas(64) S padded[ROWS_AT_ONCE * PANEL<T>];
                if (!packed && n - j < PANEL<T>) {
                    __builtin_memset(padded, 0, sizeof padded);
                    for (i64 i = 0; i < steps; i++) __builtin_memcpy(padded + i * PANEL<T>, b.at(p + i, j), (n - j) * sizeof(S));
                    piece = padded, ldb = PANEL<T>;
                }
                streamPiece(words.from(0, p / STEP<E>), m, reinterpret_cast<const B*>(piece), ldb, steps, next,
                            sums + (j - left), width, p > 0);
            }
        }
        finishBlock<O>({sums, width, 1}, m, right - left, out.from(0, left));
        if (right == n || m * (right - told) >= NOTICE_ELEMENTS) then(0, told, m, right - told), told = right;
    }
}

#define INSTANTIATE(E, S, O) template void multiplyStream<E>(Matrix<S>, Matrix<S>, Shape, const Output<O>&, const Notice&);
INSTANTIATE(f32, f32, f32)
INSTANTIATE(f64, f64, f64)
INSTANTIATE(f32, f16, f32)
INSTANTIATE(f32, f16, f16)
INSTANTIATE(f32, bf16, f32)
INSTANTIATE(f32, bf16, bf16)
#if GB_PAIRS
INSTANTIATE(Pair, bf16, f32)
INSTANTIATE(Pair, bf16, bf16)
#endif

}  // namespace GB_ISA::gemm
