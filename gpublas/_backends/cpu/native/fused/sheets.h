// The products of attention.cpp. They are small, and run on one thread, so they do without the choices of a gemm.
// E is the word of gemm/pairs.h, and T the type of its sums.
#pragma once

using gemm::broadcast, gemm::isPair, gemm::LANES, gemm::load, gemm::Matrix, gemm::Pair, gemm::roundUp, gemm::save, gemm::STEP,
    gemm::Sum, gemm::Vector, gemm::wordsIn;

// Whether rows are best read where they lie: they span too little to push each other out of the level 2 cache.
template <class S> FN bool staysCached(Matrix<S> x, i64 rows) {
    return rows * greater(x.rowStride, -x.rowStride) * i64(sizeof(S)) <= gb::cacheBytes() / 2;
}

// A row-major matrix whose rows are padded to whole vectors.
template <class E> struct Sheet {
    E* data;
    i64 stride;

    FN E* row(i64 i) const { return data + i * stride; }
    FN Sheet from(i64 i) const { return {row(i), stride}; }
    FN Matrix<E> matrix() const { return {data, stride, 1}; }
    FN void clear(i64 rows) const { __builtin_memset(data, 0, rows * stride * sizeof(E)); }

    template <class S> FN Sheet copyOf(Matrix<S> x, i64 rows, i64 columns) const {
        gemm::copyRows(x, rows, columns, data, stride);
        return *this;
    }

    // x as a right factor, whose sums run down its columns: a copy in this sheet, or where that does not pay, x itself.
    template <class S> APART Sheet down(Matrix<S> x, i64 rows, i64 columns) const {
        if constexpr (same<S, E>)
            if (staysCached(x, rows) && columns % LANES<E> == 0) return {const_cast<E*>(x.data), x.rowStride};
        return copyOf(x, rows, columns);
    }

    // The same for a left factor, whose sums run along its rows. Only pairs tell the two apart.
    template <class S> APART Sheet along(Matrix<S> x, i64 rows, i64 columns) const {
        if constexpr (isPair<E>) {
            if (staysCached(x, rows) && columns % 2 == 0 && x.rowStride % 2 == 0)
                return {const_cast<E*>(gemm::asWords<E>(x).data), x.rowStride / 2};
            constexpr i64 WIDTH = 2 * LANES<f32>;
            const i64 whole = columns / WIDTH * WIDTH;
            const Sheet own = *this;  // which no store can change
            for (i64 i = 0; i < rows; i++) {
                for (i64 j = 0; j < whole; j += WIDTH) __builtin_memcpy(own.row(i) + j / 2, x.at(i, j), WIDTH * sizeof(S));
                if (whole < columns) save(own.row(i) + whole / 2, gemm::loadPairs(x.at(i, whole), columns - whole));
            }
            return own;
        } else {
            return down(x, rows, columns);
        }
    }

    // A factor of 0 gives zeros, whatever the row held.
    APART void scaleRows(i64 rows, const E* factors) const {
        const i64 width = stride;
        E* at = data;
        for (i64 i = 0; i < rows; i++, at += width) {
            const Vector<E> factor = broadcast(factors[i]);
            for (i64 j = 0; j < width; j += LANES<E>) save(at + j, factor == 0 ? factor : load(at + j) * factor);
        }
    }
};

// The rows of the next head. They lie too far apart for the processor to foresee, so the products ask for them meanwhile.
class NextRows {
public:
    template <class S> FN void add(const S* first, i64 stride, i64 rows, i64 size) {
        const i64 bytes = size * sizeof(S);
        if (rows && rows * bytes <= MOST_BYTES)
            arrays[count++] = {reinterpret_cast<const char*>(first), stride * i64(sizeof(S)), rows, bytes};
    }

    // Keeps pace with this many multiply-adds of vectors.
    FN void fetch(i64 work) {
        if (!count) return;
        Rows rows = arrays[count - 1];
        i64 left = credit + work;
        for (; left > 0 && rows.left; rows.left--, rows.next += rows.stride)
            for (i64 at = 0; at < rows.bytes; at += 64, left -= WORK_PER_LINE) __builtin_prefetch(rows.next + at, 0, 2);
        arrays[count - 1] = rows, credit = left;
        count -= !rows.left;
    }

private:
    static constexpr i64 WORK_PER_LINE = 24, MOST_BYTES = 64 << 10;  // a larger head hides the wait by its own work
    struct Rows { const char* next; i64 stride, left, bytes; } arrays[8];
    i64 count = 0, credit = 0;
};

// c = alpha·a·b, plus c if it `adds`, where a is m × k words, and c is as wide as its stride.
template <class E> struct Product {
    using T = Sum<E>;
    Matrix<E> a;
    Sheet<E> b;
    i64 m, k;
    Sheet<T> c;
    T alpha;
    bool adds;

    APART void run(NextRows& next) const { panels<gemm::PANEL_VECTORS>(0, next); }

private:
    template <int Vectors> FN void panels(i64 left, NextRows& next) const {
        for (; left + Vectors * LANES<T> <= c.stride; left += Vectors * LANES<T>) panel<Vectors>(left, next);
        if constexpr (Vectors > 1) panels<Vectors / 2>(left, next);
    }

    template <int Vectors> APART void panel(i64 left, NextRows& next) const {
        constexpr int ROWS = gemm::tileRows(Vectors);
        const Product own = *this;  // which no store can change
        i64 top = 0;
        for (; own.m - top >= ROWS && (ROWS == 8 || own.m - top != 8); top += ROWS) {
            next.fetch(ROWS * Vectors * own.k);
            own.tile<ROWS, Vectors>(top, left);
        }
        for (; own.m - top >= 4; top += 4) own.tile<4, Vectors>(top, left);
        for (; top < own.m; top++) own.tile<1, Vectors>(top, left);
    }

    template <int Rows, int Vectors> FN void tile(i64 top, i64 left) const {
        constexpr i64 W = LANES<T>;
        Vector<T> sums[Rows][Vectors];
        gemm::multiplyTile(sums, a.from(top, 0), b.data + left, b.stride, k, [](auto...) {});
        const auto finish = [&](auto old) __attribute__((always_inline)) {
            T* to = c.row(top) + left;
            UNROLL for (int i = 0; i < Rows; i++, to = gemm::opaque(to + c.stride))
                UNROLL for (int j = 0; j < Vectors; j++)
                    save(to + j * W, gemm::mulAdd(sums[i][j], broadcast(alpha), old(to + j * W)));
        };
        if (adds) finish([](const T* at) __attribute__((always_inline)) { return load(at); });
        else finish([](const T*) __attribute__((always_inline)) { return Vector<T>{}; });
    }
};
