// Products with few columns, as dot products. A, the large operand, is read once and in place.
#include "blocks.h"
#include "threads.h"

namespace GB_ISA::gemm {
namespace {

constexpr int MAX_ROWS = 4;
constexpr i64 AHEAD_BYTES = 4 << 10, CACHED_BYTES = 256 << 10;
constexpr i64 DEPTH_VECTORS = 256;  // bounds both the rounding error of a lane and the copy of B

template <class T> constexpr int MAX_COLUMNS = PANEL_VECTORS < LANES<T> ? PANEL_VECTORS : LANES<T>;

// `bt` holds the columns of B as rows.
template <class S, int Rows, int Columns>
FN void dotTile(Matrix<S> a, Matrix<Wide<S>> bt, i64 k, i64 columns, const Output<Wide<S>>& out, bool fetches) {
    using T = Wide<S>;
    if constexpr (Columns > 1)
        if (columns < Columns) return dotTile<S, Rows, Columns - 1>(a, bt, k, columns, out, fetches);

    constexpr i64 W = LANES<T>;
    constexpr int CHAINS = Columns == 1 ? 2 : 1;  // independent sums, to hide the latency
    Vector<T> sums[CHAINS][Rows * Columns];
    UNROLL for (int chain = 0; chain < CHAINS; chain++)
        UNROLL for (int i = 0; i < Rows * Columns; i++) sums[chain][i] = Vector<T>{};
    const auto step = [&](Vector<T>* to, i64 p, auto... count) __attribute__((always_inline)) {
        Vector<T> column[Columns];
        UNROLL for (int j = 0; j < Columns; j++) column[j] = load(bt.data + j * bt.rowStride + p, count...);
        UNROLL for (int i = 0; i < Rows; i++, to += Columns) {
            const Vector<T> row = load(a.data + i * a.rowStride + p, count...);
            UNROLL for (int j = 0; j < Columns; j++) to[j] = mulAdd(row, column[j], to[j]);
        }
    };
    // The next rows are fetched meanwhile: short ones that follow one another in the order of the memory. The processor
    // follows long rows by itself, but not far enough ahead for loads of half a vector.
    constexpr i64 RUN = CHAINS * W * sizeof(S);
    const i64 rowBytes = a.rowStride * sizeof(S);
    const bool inOrder = a.rowStride == k && rowBytes <= AHEAD_BYTES;
    const i64 apart = inOrder ? RUN : rowBytes, pace = inOrder ? Rows * RUN : RUN;
    u64 ahead = reinterpret_cast<u64>(a.data) + Rows * rowBytes + (inOrder ? AHEAD_BYTES : 0);
    i64 p = 0;
    for (; p + CHAINS * W <= k; p += CHAINS * W, ahead += pace) {
        if (fetches && (inOrder || !isReal<S>)) {
            UNROLL for (int i = 0; i < Rows; i++)
                UNROLL for (int line = 0; line < RUN; line += 64)
                    __builtin_prefetch(reinterpret_cast<void*>(ahead + i * apart + line));
        }
        UNROLL for (int chain = 0; chain < CHAINS; chain++) step(sums[chain], p + chain * W);
    }
    for (; p < k; p += W) step(sums[0], p, lesser(W, k - p));

    if constexpr (Columns == 1) {
        UNROLL for (int i = 0; i < Rows; i++) sums[0][i] += sums[1][i];
        if constexpr (Rows <= W)  // adjacent results are finished as one row
            if (out.ldc == 1 && !out.bias) return finish(out, 0, 0, sumLanes<T, Rows>(sums[0]), Rows);
    }
    UNROLL for (int i = 0; i < Rows; i++) finish(out, i, 0, sumLanes<T, Columns>(sums[0] + i * Columns), Columns);
}

}  // namespace

template <class S> void multiplyDots(Matrix<S> a, Matrix<S> b, Shape shape, const Output<Wide<S>>& out) {
    using T = Wide<S>;
    constexpr int COLUMNS = MAX_COLUMNS<T>;
    const auto [m, n, k] = shape;
    const i64 depth = roundUp(evenPiece(k, DEPTH_VECTORS * LANES<T>), LANES<T>);
    const bool copiesB = !isReal<S> || b.rowStride != 1;
    const bool fetches = !isReal<S> || (n <= COLUMNS && m * k * i64(sizeof(S)) > CACHED_BYTES);  // or arithmetic hides the wait
    const gb::Scratch scratch(copiesB ? n * depth * sizeof(T) : 0);
    for (i64 p = 0; p < k; p += depth) {
        const i64 length = lesser(depth, k - p);
        Matrix<T> bt{scratch.as<T>(), depth, 1};
        if (copiesB) copyRows(b.from(p, 0).transposed(), n, length, scratch.as<T>(), depth);
        else if constexpr (isReal<S>) bt = b.from(p, 0).transposed();
        const Output<T> to = out.after(p);
        i64 i = 0;
        for (; i + MAX_ROWS <= m; i += MAX_ROWS)
            for (i64 j = 0; j < n; j += COLUMNS)
                dotTile<S, MAX_ROWS, COLUMNS>(a.from(i, p), bt.from(j, 0), length, n - j, to.from(i, j), fetches && j == 0);
        for (; i < m; i++)
            for (i64 j = 0; j < n; j += COLUMNS)
                dotTile<S, 1, COLUMNS>(a.from(i, p), bt.from(j, 0), length, n - j, to.from(i, j), fetches && j == 0);
    }
}

#define INSTANTIATE(S, ...) template void multiplyDots(Matrix<S>, Matrix<S>, Shape, const Output<Wide<S>>&);
FLOATS(INSTANTIATE, )

}  // namespace GB_ISA::gemm
