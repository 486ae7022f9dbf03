// Products with few rows, whose time goes in reading B. It is read once, in place and in the order of its addresses, and
// each piece is fetched while the one before it is multiplied.
#include "blocks.h"
#include "threads.h"

namespace GB_ISA::gemm {
namespace {

constexpr i64 PIECE_BYTES = 32 << 10;  // of a packed panel: it stays in the level 1 cache for all tiles
constexpr i64 ROWS_AT_ONCE = 4, COLUMNS_AT_ONCE = 4096;  // of a row-major B
constexpr i64 LEAD_BYTES = 4 << 10;  // so few rows may be too short to fetch ahead by
constexpr i64 STAGED_STEPS = 16;

// What tiles prefetch: `lines` in each step. The address moves on by so many bytes for each step, tile and panel.
struct Ahead { u64 address; i64 lines, perStep, perTile, perPanel; };

// Neighbouring panels of B, `steps` deep. Their products go into rows of `sums`, or are added to them.
template <class B, class T> struct Piece {
    const B* b;
    i64 ldb, steps, panels;
    T* sums;
    i64 stride;
    bool adds;
};

template <class E, class B, int Rows> void streamTiles(Matrix<E> a, const Piece<B, Sum<E>>& given, i64 top, const Ahead& ahead) {
    using T = Sum<E>;
    const auto piece = given;
    const i64 lines = ahead.lines, perStep = ahead.perStep;
    for (i64 panel = 0; panel < piece.panels; panel++) {
        u64 address = ahead.address + panel * ahead.perPanel;
        Vector<T> tile[Rows][PANEL_VECTORS];
        multiplyTile(tile, a, piece.b + panel * PANEL<T>, piece.ldb, piece.steps, [&](int j, auto) __attribute__((always_inline)) {
            if (j > 0) return;
            constexpr int LOCALITY = Rows <= 2 ? 3 : 2;  // more rows need the level 1 cache for their own data
            UNROLL for (int line = 0; 64 * line < PANEL<T> * i64(sizeof(B)); line++)
                if (line < lines) __builtin_prefetch(reinterpret_cast<void*>(address + 64 * line), 0, LOCALITY);
            address += perStep;
        });
        T* row = piece.sums + top * piece.stride + panel * PANEL<T>;
        UNROLL for (int i = 0; i < Rows; i++, row = opaque(row + piece.stride))
            UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
                save(row + j * LANES<T>, piece.adds ? load(row + j * LANES<T>) + tile[i][j] : tile[i][j]);
    }
}

template <class E, class B> FN void streamPiece(Matrix<E> a, i64 m, const Piece<B, Sum<E>>& piece, Ahead ahead) {
    static constexpr decltype(&streamTiles<E, B, 1>) KERNELS[FULL_ROWS] = {
        streamTiles<E, B, 1>, streamTiles<E, B, 2>, streamTiles<E, B, 3>,
        streamTiles<E, B, 4>, streamTiles<E, B, 5>, streamTiles<E, B, 6>};
    for (i64 i = 0, rows; i < m; i += rows, ahead.address += ahead.perTile) {
        rows = nextRows(m - i, FULL_ROWS);
        KERNELS[rows - 1](a.from(i, 0), piece, i, ahead);
    }
}

// Copies a panel of a row-major B that the kernels cannot read in place, as it is to be paired or is not whole.
template <class S, class B> FN void stage(Matrix<S> b, i64 rows, i64 columns, B* to) {
    constexpr i64 WIDTH = PANEL<Wide<S>>;
    if (columns < WIDTH) __builtin_memset(static_cast<void*>(to), 0, wordsIn<B>(rows) * WIDTH * sizeof(B));
    if constexpr (isPair<B>) copyRows(b, rows, columns, to, WIDTH);
    else for (i64 i = 0; i < rows; i++) __builtin_memcpy(to + i * WIDTH, b.at(i, 0), columns * sizeof(S));
}

// How m rows fetch a piece of `depth` rows. Memory is fastest in the order of its addresses, so a piece that is one run
// is fetched in that order, whatever the order in which it is multiplied.
template <class E, class S> FN Ahead planAhead(Matrix<S> b, i64 m, i64 depth, bool oneRun) {
    constexpr i64 ROW_BYTES = PANEL<Sum<E>> * sizeof(S);
    const i64 steps = wordsIn<E>(depth), tiles = divideUp(m, FULL_ROWS), stride = b.rowStride * sizeof(S);
    if (!oneRun) return {0, divideUp(ROW_BYTES, 64), stride, divideUp(depth, tiles) * stride, ROW_BYTES};
    const i64 share = divideUp(STEP<E> * ROW_BYTES, tiles);
    return {0, divideUp(share, 64), share, steps * share, depth * ROW_BYTES};
}

}  // namespace

template <class E, class S, class O>
void multiplyStream(Matrix<S> a, Matrix<S> b, Shape shape, const Output<O>& out, const Notice& then) {
    using T = Sum<E>;
    using B = Choose<isPair<E>, Pair, S>;
    const auto [m, n, k] = shape;
    const bool packed = isPacked(b);
    // The processor follows long rows of whole vectors by itself, and several at once.
    const bool followed = !packed && isReal<S> && b.rowStride * i64(sizeof(S)) > LEAD_BYTES;
    const i64 rowsAtOnce = isPair<E> ? 2 * STAGED_STEPS : followed ? 2 * ROWS_AT_ONCE : ROWS_AT_ONCE;
    const i64 depth = packed ? PIECE_BYTES / (PANEL<T> * sizeof(S)) : rowsAtOnce;
    const i64 width = packed ? PANEL<T> : roundUp(evenPiece(n, COLUMNS_AT_ONCE), PANEL<T>);
    const bool oneRun = packed || (b.rowStride == n && n <= width);
    Ahead ahead = planAhead<E>(b, m, depth, oneRun);
    if (followed && m <= 2) ahead.lines = 0;

    const bool copiesA = !readsInPlace<E>(a, k);
    const CopyOfA<E, S> copy(a, m, k);
    const gb::Scratch scratch((m * width + (copiesA ? copy.size : 0)) * sizeof(T));
    T* const sums = scratch.as<T>();
    const Matrix<E> words = copiesA ? copy.make(a, m, k, reinterpret_cast<E*>(sums + m * width)) : asWords<E>(a);

    for (i64 left = 0, told = 0; left < n; left += width) {
        const i64 right = lesser(n, left + width);
        const i64 inPlace = packed ? 1 : isPair<E> ? 0 : (right - left) / PANEL<T>;  // panels
        for (i64 p = 0; p < k; p += depth) {
            const i64 rows = lesser(depth, k - p);
            const S* const next = p + depth < k ? b.at(p + depth, left) : right < n ? b.at(0, right) : b.at(p, left);
            ahead.address = reinterpret_cast<u64>(next) + (oneRun && !packed ? LEAD_BYTES : 0);
            Piece<B, T> piece{reinterpret_cast<const B*>(b.at(p, left)), b.rowStride, wordsIn<E>(rows), inPlace, sums, width, p > 0};
            for (i64 j = left; j < right; j += piece.panels * PANEL<T>, ahead.address += piece.panels * ahead.perPanel) {
                alignas(64) B staged[STAGED_STEPS * PANEL<T>];
                if (j > left || !inPlace) {
                    stage(b.from(p, j), rows, lesser(PANEL<T>, n - j), staged);
                    piece = {staged, PANEL<T>, piece.steps, 1, sums + (j - left), width, p > 0};
                }
                streamPiece(words.from(0, p / STEP<E>), m, piece, ahead);
            }
        }
        finishBlock<O>({sums, width, 1}, m, right - left, out.from(0, left));
        then.ofColumns(told, right, m, n);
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
