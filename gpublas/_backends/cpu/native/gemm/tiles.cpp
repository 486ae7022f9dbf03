// The general product. A tile of C stays in registers while elements of A, broadcast, multiply rows of a panel of B.
// A block of B stays in the level 2 cache while a few rows of A at a time pass over its panels.
#include "blocks.h"
#include "memory.h"
#include "threads.h"

namespace GB_ISA::gemm {
namespace {

constexpr i64 NEAR_BYTES = 32 << 10;  // an operand that spans no more stays in the level 1 cache

template <class T> constexpr i64 MAX_DEPTH = LANES<T> == 16 ? 512 : 256;
constexpr i64 STREAMED_DEPTH = 16;
constexpr i64 COPIED_ROWS = 48;  // of A at a time: whole tiles and whole vectors
constexpr i64 KEPT_BYTES = 4 << 20;  // of copies of A
constexpr i64 FAR_BYTES = 1024;  // the longest stride at which reading A in place beats copying it
constexpr i64 FULL_ROWS = tileRows(PANEL_VECTORS);
constexpr int LONE_ROW_VECTORS = 8;  // a single row needs a wider tile to hide the latency

// A row of equal tiles. Only a lone tile may end in a partial vector.
template <class T> struct Strip {
    i64 k, columns;
    const T* b;
    i64 ldb, panelStride;
    Output<T> out;
    T* copy = nullptr;  // where a copying kernel packs the panels as it reads them
};

template <class T, int Rows, int Vectors, bool Copies>
FN void accumulate(Vector<T> (&sums)[Rows][Vectors], Matrix<T> a, const T* b, i64 ldb, i64 k, T*& copy) {
    constexpr i64 W = LANES<T>;
    do {
        Vector<T> row[Vectors];
        UNROLL for (int j = 0; j < Vectors; j++) {
            row[j] = load(b + j * W);
            if constexpr (Copies) {
                save(copy + j * W, row[j]);
                if (j * GB_VECTOR_BYTES % 64 == 0) __builtin_prefetch(b + (Vectors + j) * W, 0, 2);  // the next panel
            }
        }
        UNROLL for (int i = 0; i < Rows; i++) {
            const Vector<T> element = broadcast(*a.at(i, 0));
            UNROLL for (int j = 0; j < Vectors; j++) sums[i][j] = mulAdd(element, row[j], sums[i][j]);
        }
        a = a.from(0, 1);
        b += ldb;
        if constexpr (Copies) copy += Vectors * W;
    } while (--k);
}

// Keeps the compiler from working out every address of a tile beforehand, only to spill them.
template <class P> FN P* opaque(P* pointer) {
    asm("" : "+r"(pointer));
    return pointer;
}

template <class T, int Rows, int Vectors, bool Copies>
void multiplyStrip(const Matrix<T>& a, const Strip<T>& strip, i64 top) {
    constexpr i64 W = LANES<T>;
    const T* b = strip.b;
    T* copy = strip.copy;
    for (i64 left = 0; left < strip.columns; left += Vectors * W, b += strip.panelStride) {
        const Output<T>& out = opaque(&strip)->out;
        T* const corner = out.c + top * out.ldc + left;
        if (strip.k >= 64) {
            const T* c = corner;
            UNROLL for (int i = 0; i < Rows; i++, c = opaque(c + out.ldc))
                UNROLL for (int j = 0; j < Vectors * W; j += 64 / sizeof(T)) __builtin_prefetch(c + j, 1);
        }
        Vector<T> sums[Rows][Vectors];
        UNROLL for (int i = 0; i < Rows; i++)
            UNROLL for (int j = 0; j < Vectors; j++) sums[i][j] = Vector<T>{};
        accumulate<T, Rows, Vectors, Copies>(sums, a.from(top, 0), b, strip.ldb, strip.k, copy);

        const auto finishAll = [&](T beta, const T* bias, i64 lastLanes) __attribute__((always_inline)) {
            Output<T> row{corner, out.ldc, out.alpha, beta, bias};
            UNROLL for (int i = 0; i < Rows; i++, row.c = opaque(row.c + row.ldc))
                UNROLL for (int j = 0; j < Vectors; j++)
                    finish(row, 0, j * W, sums[i][j], j + 1 < Vectors ? W : lastLanes);
        };
        // The common cases are spelled out, so that their tests are not repeated for each vector.
        const T* bias = out.bias ? out.bias + left : nullptr;
        if (strip.columns < Vectors * W) finishAll(out.beta, bias, strip.columns - (Vectors - 1) * W);
        else if (bias) finishAll(out.beta, bias, W);
        else if (out.beta == 0) finishAll(0, nullptr, W);
        else finishAll(out.beta, nullptr, W);
    }
}

template <class T> struct Kernels {
    void (*of[PANEL_VECTORS + 1][tileRows(1) + 1])(const Matrix<T>&, const Strip<T>&, i64) = {};  // [vectors][rows]

    constexpr Kernels() { fill<PANEL_VECTORS, tileRows(PANEL_VECTORS)>(); }

    template <int Vectors, int Rows> constexpr void fill() {
        of[Vectors][Rows] = multiplyStrip<T, Rows, Vectors, false>;
        if constexpr (Rows > 1) fill<Vectors, Rows - 1>();
        else if constexpr (Vectors > 1) fill<Vectors - 1, tileRows(Vectors - 1)>();
    }
};
template <class T> constexpr Kernels<T> KERNELS;

// A block of B as whole panels and then the columns that are left, each either packed or where the caller keeps it.
template <class T> struct Panels {
    Strip<T> whole, rest;

    // Rows [first, first + k) of a packed matrix of `rows` rows.
    FN Panels(const T* packed, i64 rows, i64 first, i64 k, i64 n) {
        const i64 split = n / PANEL<T> * PANEL<T>, ldRest = roundUp(n - split, LANES<T>);
        whole = {k, split, packed + first * PANEL<T>, PANEL<T>, rows * PANEL<T>, {}};
        rest = {k, n - split, packed + split * rows + first * ldRest, ldRest, 0, {}};
    }

    static FN void readInPlace(Strip<T>& strip, Matrix<T> b) {
        strip.b = b.data;
        strip.ldb = b.rowStride;
        strip.panelStride = PANEL<T>;
    }

    FN void multiply(Matrix<T> a, i64 m, const Output<T>& out) {
        whole.out = out;
        rest.out = out.from(0, whole.columns);
        const i64 restVectors = divideUp(rest.columns, LANES<T>);
        const i64 height = whole.columns ? FULL_ROWS : tileRows(restVectors);
        for (i64 i = 0, rows; i < m; i += rows) {
            rows = m - i >= 2 * height ? height : m - i > height ? (m - i) / 2 : m - i;  // no thin tile at the end
            if (whole.copy) packWhileMultiplying(a);
            else if (m == 1 && whole.panelStride == PANEL<T>) multiplyLoneRow(a);
            else if (whole.columns) KERNELS<T>.of[PANEL_VECTORS][rows](a, whole, i);
            if (restVectors) KERNELS<T>.of[restVectors][rows](a, rest, i);
        }
    }

private:
    FN void packWhileMultiplying(const Matrix<T>& a) {
        multiplyStrip<T, FULL_ROWS, PANEL_VECTORS, true>(a, whole, 0);
        whole = {whole.k, whole.columns, whole.copy, PANEL<T>, whole.k * PANEL<T>, whole.out};
    }

    FN void multiplyLoneRow(const Matrix<T>& a) const {
        constexpr i64 WIDTH = LONE_ROW_VECTORS * LANES<T>;
        const i64 split = whole.columns / WIDTH * WIDTH;
        multiplyStrip<T, 1, LONE_ROW_VECTORS, false>(a, {whole.k, split, whole.b, whole.ldb, WIDTH, whole.out}, 0);
        const Output<T> out = whole.out.from(0, split);
        const Strip<T> others{whole.k, whole.columns - split, whole.b + split, whole.ldb, PANEL<T>, out};
        if (others.columns) KERNELS<T>.of[PANEL_VECTORS][1](a, others, 0);
    }
};

// Packs as much of a block of B as must be packed beforehand.
template <class S> FN Panels<Wide<S>> preparePanels(Matrix<S> b, Shape shape, Wide<S>* memory) {
    using T = Wide<S>;
    const auto [m, n, k] = shape;
    Panels<T> panels(memory, k, 0, k, n);
    i64 unpacked = 0;
    if constexpr (isReal<S>) {
        if (b.columnStride == 1) {
            const bool inPlace = m < 2 * FULL_ROWS || k * b.rowStride * i64(sizeof(T)) <= NEAR_BYTES;
            unpacked = panels.whole.columns;
            panels.readInPlace(panels.whole, b);
            if (unpacked && !inPlace) panels.whole.copy = memory;
            if (inPlace && n % LANES<T> == 0) {
                panels.readInPlace(panels.rest, b.from(0, unpacked));
                unpacked = n;
            }
        }
    }
    if (unpacked < n) pack(b.from(0, unpacked), k, n - unpacked, memory + unpacked * k);
    return panels;
}

}  // namespace

template <class S> i64 tileDepth(Matrix<S> b, Shape shape) {
    // With few rows, reading B is all the work, and memory is fastest when few of its rows are read at a time.
    const bool streams = b.columnStride == 1 && shape.m < 2 * FULL_ROWS && shape.n * sizeof(S) > 1024;
    return evenPiece(shape.k, streams ? STREAMED_DEPTH : MAX_DEPTH<Wide<S>>);
}

template <class S>
void multiplyTiles(Matrix<S> a, Matrix<S> b, Shape shape, i64 depth, const Output<Wide<S>>& out, const Notice& then) {
    using T = Wide<S>;
    constexpr i64 LINE = 64 / sizeof(T);
    const auto [m, n, k] = shape;
    const i64 depthBytes = depth * sizeof(T);

    // A is read in place unless it must be widened, or each step along k would fetch a distant line again.
    const bool columnMajor = a.columnStride != 1;
    const bool copiesA = !isReal<S> || (columnMajor && depth > 64 && a.columnStride * i64(sizeof(T)) > FAR_BYTES);

    if constexpr (isReal<S>) {
        // A small product is a single block, and would notice the time that it takes to choose one.
        const bool fewResults = !then || m <= COPIED_ROWS || m * n <= NOTICE_ELEMENTS;
        if (!copiesA && fewResults && k <= depth && packedSize<T>(k, n) * i64(sizeof(T)) <= NEAR_BYTES) {
            alignas(64) T memory[NEAR_BYTES / sizeof(T)];
            preparePanels(b, shape, memory).multiply(a, m, out);
            return then(0, 0, m, n);
        }
    }

    // When all of A stays in the cache, one panel of B at a time will do, and pushes less out of it.
    const i64 blockBytes = gb::cacheBytes() * 3 / 8;
    const bool fewRows = m * depthBytes <= blockBytes / 2 && depthBytes * PANEL<T> > NEAR_BYTES / 2;
    const i64 mostPanels = fewRows ? 1 : greater(1, blockBytes / (depthBytes * PANEL<T>));
    const i64 width = evenPiece(divideUp(n, PANEL<T>), mostPanels) * PANEL<T>;

    const i64 height = (!copiesA && !then) || fewRows ? m : lesser(m, COPIED_ROWS);
    // An odd number of lines, so that the copy spreads over all of the cache's sets.
    const i64 stride = (divideUp(columnMajor ? height : depth, LINE) | 1) * LINE;
    const i64 aSize = copiesA ? stride * (columnMajor ? depth : height) : 0;
    // Gathering A costs more than reading its copies again, so they serve every block of B if they are not too many.
    const bool keepsA = height == m || (n > width && m * depthBytes <= KEPT_BYTES);

    const gb::Scratch scratch((depth * width + aSize * (keepsA ? divideUp(m, height) : 1)) * sizeof(T));
    T* const bCopy = scratch.as<T>();
    i64 told = 0;  // how many whole columns the epilogue has had
    for (i64 p = 0; p < k; p += depth) {
        for (i64 j = 0; j < n; j += width) {
            Shape block{height, lesser(width, n - j), lesser(depth, k - p)};
            Panels<T> blockOfB = preparePanels(b.from(p, j), block, bCopy);
            for (i64 i = 0; i < m; i += height) {
                block.m = lesser(height, m - i);
                T* const aCopy = bCopy + depth * width + (keepsA ? i / height * aSize : 0);
                Matrix<T> blockOfA = columnMajor ? Matrix<T>{aCopy, 1, stride} : Matrix<T>{aCopy, stride, 1};
                if (!copiesA) {
                    if constexpr (isReal<S>) blockOfA = a.from(i, p);
                } else if (j == 0 || !keepsA) {
                    if (columnMajor) copyRows(a.from(i, p).transposed(), block.k, block.m, aCopy, stride);
                    else copyRows(a.from(i, p), block.m, block.k, aCopy, stride);
                }
                blockOfB.multiply(blockOfA, block.m, out.after(p).from(i, j));
                const i64 right = j + block.n;
                if (p + depth < k) continue;
                if (height < m) then(i, j, block.m, block.n);
                else if (right == n || m * (right - told) >= NOTICE_ELEMENTS) then(0, told, m, right - told), told = right;
            }
        }
    }
}

template <class T> void multiplyPacked(Matrix<T> a, const T* packed, Shape shape, const Output<T>& out) {
    const i64 depth = evenPiece(shape.k, MAX_DEPTH<T>);
    const i64 width = greater(1, NEAR_BYTES / (depth * PANEL<T> * sizeof(T))) * PANEL<T>;
    for (i64 j = 0; j < shape.n; j += width) {
        for (i64 p = 0; p < shape.k; p += depth) {
            Panels<T> b(packed + j * shape.k, shape.k, p, lesser(depth, shape.k - p), lesser(width, shape.n - j));
            b.multiply(a.from(0, p), shape.m, out.after(p).from(0, j));
        }
    }
}

#define INSTANTIATE_TILES(S, ...)             \
    template i64 tileDepth(Matrix<S>, Shape); \
    template void multiplyTiles(Matrix<S>, Matrix<S>, Shape, i64, const Output<Wide<S>>&, const Notice&);
FLOATS(INSTANTIATE_TILES, )

#define INSTANTIATE_PACKED(T, ...) template void multiplyPacked(Matrix<T>, const T*, Shape, const Output<T>&);
REALS(INSTANTIATE_PACKED, )

}  // namespace GB_ISA::gemm
