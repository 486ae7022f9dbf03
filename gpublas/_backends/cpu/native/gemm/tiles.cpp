// The general product. A tile of C stays in registers while elements of A, broadcast, multiply rows of a panel of B.
// A block of B stays in the level 2 cache while a few rows of A at a time pass over its panels.
#include "blocks.h"
#include "fetching.h"
#include "memory.h"
#include "threads.h"

namespace GB_ISA::gemm {
namespace {

constexpr i64 NEAR_BYTES = 32 << 10;  // an operand that spans no more stays in the level 1 cache

template <class E> constexpr i64 MAX_DEPTH = isPair<E> ? 768 : LANES<Sum<E>> == 16 ? 512 : 256;  // in words
template <class E> constexpr i64 COLUMN_MAJOR_DEPTH = isPair<E> ? 512 : 256;  // such an A takes a line for each step
constexpr i64 COPIED_ROWS = 48;  // of A at a time: whole tiles and whole vectors
constexpr i64 KEPT_BYTES = 4 << 20;  // of copies of A
constexpr i64 FAR_BYTES = 1024;  // the longest stride at which reading A in place beats copying it
constexpr int LONE_ROW_VECTORS = 8;  // a single row needs a wider tile to hide the latency

// A row of equal tiles, k words deep. Only a lone tile may end in a partial vector.
template <class E, class O> struct Strip {
    i64 k, columns;
    const E* b;
    i64 ldb, panelStride;
    Output<O> out;
    E* copy = nullptr;  // where a copying kernel packs the panels as it reads them
    Fetcher* fetcher = nullptr;
};

// What a kernel does beside multiplying.
enum class Chore { none, copies, fetches };

// Finishes a tile from memory. Doing so from the registers is a little quicker, but takes code for each shape.
template <class E, class O> APART void finishTile(const Vector<Sum<E>>* sums, i64 rows, i64 columns, Output<O> row) {
    constexpr i64 W = LANES<Sum<E>>;
    for (i64 i = 0; i < rows; i++, row.c += row.ldc)
        for (i64 j = 0; j < columns; j += W) finishSums<E>(row, j, *sums++, lesser(W, columns - j));
}

template <class E, class O, int Rows, int Vectors, Chore Also = Chore::none>
__attribute__((noinline)) void multiplyStrip(const Matrix<E>& a, const Strip<E, O>& strip, i64 top) {
    using T = Sum<E>;
    constexpr i64 W = LANES<T>;
    const E* b = strip.b;
    E* copy = strip.copy;
    for (i64 left = 0; left < strip.columns; left += Vectors * W, b += strip.panelStride) {
        const Output<O>& out = opaque(&strip)->out;
        O* const corner = out.c + top * out.ldc + left;
        if (strip.k >= 64) {
            const O* c = corner;
            UNROLL for (int i = 0; i < Rows; i++, c = opaque(c + out.ldc))
                UNROLL for (int j = 0; j < Vectors * W; j += 64 / sizeof(O)) __builtin_prefetch(c + j, 1);
        }
        Vector<T> sums[Rows][Vectors];
        const i64 ldb = strip.ldb, k = strip.k;
        if constexpr (Also == Chore::fetches) {
            clearTile(sums);
            i64 p = 0;
            do {
                strip.fetcher->fetchSome();
                addToTile(sums, a.from(top, p), b + p * ldb, ldb, lesser(Fetcher::STEPS, k - p), [](auto...) {});
            } while ((p += Fetcher::STEPS) < k);
        } else {
            const E* nextPanel = left + Vectors * W < strip.columns ? b + Vectors * W : b;
            multiplyTile(sums, a.from(top, 0), b, ldb, k, [&](int j, Vector<T> x) __attribute__((always_inline)) {
                if constexpr (Also == Chore::copies) {
                    save(copy + j * W, x);
                    if (j * GB_VECTOR_BYTES % 64 == 0) __builtin_prefetch(nextPanel + j * W, 0, 2);
                    if (j + 1 == Vectors) copy += Vectors * W, nextPanel += ldb;
                }
            });
        }

        const auto finishAll = [&](T beta, const O* bias, i64 lastLanes) __attribute__((always_inline)) {
            Output<O> row{corner, out.ldc, out.alpha, beta, bias};
            UNROLL for (int i = 0; i < Rows; i++, row.c = opaque(row.c + row.ldc))
                UNROLL for (int j = 0; j < Vectors; j++) finishSums<E>(row, j * W, sums[i][j], j + 1 < Vectors ? W : lastLanes);
        };
        // The shapes that do most of the work have code of their own, and their common cases are spelled out, so that tests
        // are not repeated for each vector. Pairs do without those, to save build time.
        constexpr bool COMMON = same<E, f32> ? Rows >= 4 : Rows == FULL_ROWS && Vectors == PANEL_VECTORS;
        const O* bias = out.bias ? out.bias + left : nullptr;
        if constexpr (!COMMON) {
            Vector<T> saved[Rows * Vectors];
            UNROLL for (int i = 0; i < Rows; i++)
                UNROLL for (int j = 0; j < Vectors; j++) saved[i * Vectors + j] = sums[i][j];
            finishTile<E, O>(saved, Rows, lesser(Vectors * W, strip.columns), {corner, out.ldc, out.alpha, out.beta, bias});
        } else if (isPair<E> || strip.columns < Vectors * W) {
            finishAll(out.beta, bias, lesser(W, strip.columns - (Vectors - 1) * W));
        } else if (bias) {
            finishAll(out.beta, bias, W);
        } else if (out.beta == 0) {
            finishAll(0, nullptr, W);
        } else {
            finishAll(out.beta, nullptr, W);
        }
    }
}

template <class E, class O> struct Kernels {
    void (*of[PANEL_VECTORS + 1][tileRows(1) + 1])(const Matrix<E>&, const Strip<E, O>&, i64) = {};  // [vectors][rows]

    constexpr Kernels() { fill<PANEL_VECTORS, tileRows(PANEL_VECTORS)>(); }

    template <int Vectors, int Rows> constexpr void fill() {
        of[Vectors][Rows] = multiplyStrip<E, O, Rows, Vectors>;
        if constexpr (Rows > 1) fill<Vectors, Rows - 1>();
        else if constexpr (Vectors > 1) fill<Vectors - 1, tileRows(Vectors - 1)>();
    }
};
template <class E, class O> constexpr Kernels<E, O> KERNELS;

// A block of B as whole panels and then the columns that are left, each either packed or where the caller keeps it.
template <class E, class O> struct Panels {
    static constexpr i64 W = LANES<Sum<E>>, WIDTH = PANEL<Sum<E>>;
    Strip<E, O> whole, rest;

    // Rows [first, first + k) of a packed matrix of `rows` rows.
    FN Panels(const E* packed, i64 rows, i64 first, i64 k, i64 n) {
        const i64 split = n / WIDTH * WIDTH, ldRest = roundUp(n - split, W);
        whole = {k, split, packed + first * WIDTH, WIDTH, rows * WIDTH, {}};
        rest = {k, n - split, packed + split * rows + first * ldRest, ldRest, 0, {}};
    }

    template <class S> static FN void readInPlace(Strip<E, O>& strip, Matrix<S> b) {
        strip.b = reinterpret_cast<const E*>(b.data);
        strip.ldb = b.rowStride;
        strip.panelStride = WIDTH * b.columnStride / STEP<E>;
    }

    FN void multiply(Matrix<E> a, i64 m, const Output<O>& out) {
        whole.out = out;
        rest.out = out.from(0, whole.columns);
        const i64 restVectors = divideUp(rest.columns, W);
        const i64 height = whole.columns ? FULL_ROWS : tileRows(restVectors);
        for (i64 i = 0, rows; i < m; i += rows) {
            rows = nextRows(m - i, height);
            if (whole.columns) multiplyWhole(a, i, rows);
            if (restVectors) KERNELS<E, O>.of[restVectors][rows](a, rest, i);
        }
    }

private:
    FN void multiplyWhole(const Matrix<E>& a, i64 top, i64 rows) {
        if constexpr (!isPair<E>) {
            if (whole.copy) return packWhileMultiplying(a);
            if (rows == 1 && top == 0 && whole.panelStride == WIDTH) return multiplyLoneRow(a);
        }
        if (whole.fetcher && rows == FULL_ROWS && !whole.fetcher->done())
            return multiplyStrip<E, O, FULL_ROWS, PANEL_VECTORS, Chore::fetches>(a, whole, top);
        KERNELS<E, O>.of[PANEL_VECTORS][rows](a, whole, top);
    }

    FN void packWhileMultiplying(const Matrix<E>& a) {
        multiplyStrip<E, O, FULL_ROWS, PANEL_VECTORS, Chore::copies>(a, whole, 0);
        whole = {whole.k, whole.columns, whole.copy, WIDTH, whole.k * WIDTH, whole.out, nullptr, whole.fetcher};
    }

    FN void multiplyLoneRow(const Matrix<E>& a) const {
        constexpr i64 SPAN = LONE_ROW_VECTORS * W;
        const i64 split = whole.columns / SPAN * SPAN;
        multiplyStrip<E, O, 1, LONE_ROW_VECTORS>(a, {whole.k, split, whole.b, whole.ldb, SPAN, whole.out}, 0);
        const Strip<E, O> others{whole.k, whole.columns - split, whole.b + split, whole.ldb, WIDTH, whole.out.from(0, split)};
        if (others.columns) KERNELS<E, O>.of[PANEL_VECTORS][1](a, others, 0);
    }
};

// Packs as much of a block of B as must be packed beforehand.
template <class E, class O, class S> FN Panels<E, O> preparePanels(Matrix<S> b, Shape shape, E* memory) {
    using T = Sum<E>;
    const auto [m, n, k] = shape;
    Panels<E, O> panels(memory, wordsIn<E>(k), 0, wordsIn<E>(k), n);
    i64 unpacked = 0;
    if (isPacked(b) ? isReal<S> || isPair<E> : isReal<S> && b.columnStride == 1) {
        const bool inPlace = isPacked(b) || m < 2 * FULL_ROWS || k * b.rowStride * i64(sizeof(T)) <= NEAR_BYTES;
        unpacked = panels.whole.columns;
        panels.readInPlace(panels.whole, b);
        if (unpacked && !inPlace) panels.whole.copy = memory;
        if (isPacked(b) || (inPlace && n % LANES<T> == 0)) {
            panels.readInPlace(panels.rest, b.from(0, unpacked));
            unpacked = n;
        }
    }
    for (i64 j = unpacked; j < n; j += PANEL<T>) {
        const i64 columns = lesser(PANEL<T>, n - j);
        const Matrix<S> panel{b.at(0, j), b.rowStride, isPacked(b) ? 1 : b.columnStride};
        copyRows(panel, k, columns, memory + j * wordsIn<E>(k), roundUp(columns, LANES<T>));
    }
    return panels;
}

}  // namespace

template <class E> i64 tileDepth(i64 k, bool columnMajorA) {
    const i64 words = wordsIn<E>(k);
    return evenPiece(words, columnMajorA && words > MAX_DEPTH<E> ? COLUMN_MAJOR_DEPTH<E> : MAX_DEPTH<E>) * STEP<E>;
}

template <class E, class S, class O>
void multiplyTilesOf(Matrix<S> a, Matrix<S> b, Shape shape, i64 depth, const Output<O>& out, const Notice& then) {
    using T = Sum<E>;
    const auto [m, n, k] = shape;
    const i64 words = wordsIn<E>(depth), depthBytes = words * sizeof(E);

    // A is read in place unless it must be converted, or each step along k would fetch a distant line again.
    const bool copiesA = !readsInPlace<E>(a, k) || (depth > 64 && a.columnStride * i64(sizeof(T)) > FAR_BYTES);

    if constexpr (isReal<S>) {
        // A small product is a single block, and would notice the time that it takes to choose one.
        const bool fewResults = !then || m <= COPIED_ROWS || m * n <= NOTICE_ELEMENTS;
        if (!copiesA && fewResults && k <= depth && packedSize<T>(k, n) * i64(sizeof(T)) <= NEAR_BYTES) {
            alignas(64) T memory[NEAR_BYTES / sizeof(T)];
            preparePanels<E, O>(b, shape, memory).multiply(a, m, out);
            return then(0, 0, m, n);
        }
    }

    // When all of A stays in the cache, one panel of B at a time will do, and pushes less out of it.
    const i64 blockBytes = gb::cacheBytes() * 3 / 8;
    const bool fewRows = m * depthBytes <= blockBytes / 2 && depthBytes * PANEL<T> > NEAR_BYTES / 2;
    const i64 mostPanels = fewRows ? 1 : greater(1, blockBytes / (depthBytes * PANEL<T>));
    const i64 width = evenPiece(divideUp(n, PANEL<T>), mostPanels) * PANEL<T>;

    const i64 height = fewRows ? m : lesser(m, COPIED_ROWS);
    const CopyOfA<E, S> copy(a, height, depth);
    const i64 aSize = copiesA ? copy.size : 0;
    // Gathering A costs more than reading its copies again, so they serve every block of B if they are not too many.
    const bool keepsA = height == m || (n > width && m * depthBytes <= KEPT_BYTES);
    const bool cached = (m + n) * k * i64(sizeof(S)) < gb::cacheBytes();  // then fetching ahead costs more than it saves

    const gb::Scratch scratch((words * width + aSize * (keepsA ? divideUp(m, height) : 1)) * sizeof(E));
    E* const bCopy = scratch.as<E>();
    i64 told = 0;  // how many whole columns the epilogue has had
    for (i64 p = 0; p < k; p += depth) {
        for (i64 j = 0; j < n; j += width) {
            Shape block{height, lesser(width, n - j), lesser(depth, k - p)};
            Panels<E, O> blockOfB = preparePanels<E, O>(b.from(p, j), block, bCopy);
            for (i64 i = 0; i < m; i += height) {
                block.m = lesser(height, m - i);
                E* const aCopy = bCopy + words * width + (keepsA ? i / height * aSize : 0);
                const bool readsA = !copiesA || j == 0 || !keepsA;
                if (copiesA && readsA) copy.make(a.from(i, p), block.m, block.k, aCopy);

                // The next rows of A are fetched meanwhile, or after the last of them the next block of B.
                const i64 steps = block.m / FULL_ROWS * (block.n / PANEL<T>) * wordsIn<E>(block.k);
                const i64 below = i + height, nextJ = j + width < n ? j + width : 0, nextP = nextJ ? p : p + depth;
                Fetcher fetcher;
                if (below < m && readsA) fetcher = {a.from(below, p), lesser(height, m - below), block.k, steps};
                if (below >= m && nextP < k && !isPacked(b))
                    fetcher = {b.from(nextP, nextJ), lesser(depth, k - nextP), lesser(width, n - nextJ), steps};
                blockOfB.whole.fetcher = cached ? nullptr : &fetcher;
                blockOfB.multiply(copiesA ? copy.at(aCopy) : asWords<E>(a.from(i, p)), block.m, out.after(p).from(i, j));
                if (p + depth < k) continue;
                if (height < m) then(i, j, block.m, block.n);
                else then.ofColumns(told, j + block.n, m, n);
            }
        }
    }
}

template <class T> void multiplyPacked(Matrix<T> a, const T* packed, Shape shape, const Output<T>& out, bool backwards) {
    const i64 depth = evenPiece(shape.k, MAX_DEPTH<T>);
    const i64 width = greater(1, NEAR_BYTES / (depth * PANEL<T> * sizeof(T))) * PANEL<T>;
    const i64 last = backwards ? (shape.n - 1) / width * width : 0;
    for (i64 done = 0; done < shape.n; done += width) {
        const i64 j = backwards ? last - done : done;
        for (i64 p = 0; p < shape.k; p += depth) {
            Panels<T, T> b(packed + j * shape.k, shape.k, p, lesser(depth, shape.k - p), lesser(width, shape.n - j));
            b.multiply(a.from(0, p), shape.m, out.after(p).from(0, j));
        }
    }
}

#define INSTANTIATE(E, S, O) \
    template void multiplyTilesOf<E>(Matrix<S>, Matrix<S>, Shape, i64, const Output<O>&, const Notice&);
#define INSTANTIATE_WIDE(S, ...) INSTANTIATE(Wide<S>, S, Wide<S>)
FLOATS(INSTANTIATE_WIDE, )
template i64 tileDepth<f32>(i64, bool);
template i64 tileDepth<f64>(i64, bool);
#if GB_PAIRS
INSTANTIATE(Pair, bf16, f32)
INSTANTIATE(Pair, bf16, bf16)
template i64 tileDepth<Pair>(i64, bool);
#endif

#define INSTANTIATE_PACKED(T, ...) template void multiplyPacked(Matrix<T>, const T*, Shape, const Output<T>&, bool);
REALS(INSTANTIATE_PACKED, )

}  // namespace GB_ISA::gemm
