// Attention for decoding. Vectors run along a head's elements, and the keys and values are read where they lie, once for
// several of the heads that share them. A head's bits do not depend on which others are taken with it.
#pragma once
#include "headblocks.h"

template <class S> struct FewQueries {
    using T = Wide<S>;
    static constexpr i64 W = LANES<T>;
    static constexpr int MOST_HEADS = gemm::REGISTERS / 8, KEYS = W < 4 ? W : 4, VECTORS = 4;  // at a time

    const Problem<S>& problem;
    S* y;
    Normaliser<T>* normalisers;

    FN void run() const {
        const Sight<S>& sight = problem.sight;
        const i64 heads = problem.samples * sight.heads;
        const i64 cost = sight.queries * sight.keysOf(0) * divideUp(problem.keySize + problem.valueSize, 8) + 256;
        const i64 together = lesser(lesser<i64>(sight.group(), MOST_HEADS), divideUp(heads, i64(gb::threadCount())));
        shareOut(heads, cost, together, [this](i64 first, i64 end) { work(first, end); });
    }

private:
    // The heads are numbered through all samples.
    APART void work(i64 number, i64 end) const {
        const Sight<S>& sight = problem.sight;
        const i64 keySize = roundUp(problem.keySize, W), keys = roundUp(sight.keys, W);
        const gb::Scratch memory(MOST_HEADS * (keySize + keys) * sizeof(T));
        const Sheet<T> q{memory.as<T>(), keySize}, weights{q.row(MOST_HEADS), keys};
        for (i64 count; number < end; number += count) {
            const i64 sample = number / sight.heads, head = number % sight.heads;
            count = lesser(lesser<i64>(end - number, MOST_HEADS), sight.group() - head % sight.group());
            for (i64 query = 0; query < sight.queries; query++) {
                q.copyOf(Matrix<S>{problem.q.at(sample, head, query), problem.q.headStride, 1}, count, problem.keySize);
                if (count == 1) attend<1>(sample, head, count, query, q, weights);
                else attend<MOST_HEADS>(sample, head, count, query, q, weights);
            }
        }
    }

    // One query of `count` heads. The rows up to `Rows` repeat the last.
    template <int Rows> FN void attend(i64 sample, i64 head, i64 count, i64 query, Sheet<T> q, Sheet<T> weights) const {
        const Sight<S>& sight = problem.sight;
        const i64 kvHead = head / sight.group(), reach = sight.reach(sample, query), size = problem.valueSize;
        const S* const values = problem.v.at(sample, kvHead, 0);
        const T* qs[Rows];
        T *rows[Rows], factors[Rows];
        for (i64 i = 0; i < Rows; i++) qs[i] = q.row(lesser(i, count - 1)), rows[i] = weights.row(lesser(i, count - 1));
        score(qs, problem.k.at(sample, kvHead, 0), values, reach, rows);
        for (i64 i = 0; i < count; i++) factors[i] = normalise({sight, sample, head + i, query}, rows[i]);

        S* const to = const_cast<S*>(problem.ofQueries(y, size).at(sample, head, query));
        i64 j = 0;
        for (; j + VECTORS * W <= size; j += VECTORS * W) mix<VECTORS>(rows, count, reach, factors, values + j, to + j, W);
        for (; j < size; j += W) mix<1>(rows, count, reach, factors, values + j, to + j, lesser(W, size - j));
    }

    // Fills whole vectors, the last with repeats. Meanwhile it asks for the values.
    template <int Rows> FN void score(const T* (&q)[Rows], const S* k, const S* v, i64 keys, T* (&scores)[Rows]) const {
        const i64 size = problem.keySize, stride = problem.k.stride;
        for (i64 first = 0; first < keys; first += W) {
            Vector<T> dots[Rows][W];
            _Pragma("GCC unroll 1")
            for (i64 lane = 0; lane < W; lane += KEYS) {
                const S* rows[KEYS];
                UNROLL for (int n = 0; n < KEYS; n++) rows[n] = k + lesser(first + lane + n, keys - 1) * stride;
                for (i64 n = 0; n < KEYS; n++)
                    for (i64 j = 0; j < problem.valueSize; j += 64 / sizeof(S))
                        __builtin_prefetch(v + (first + lane + n) * problem.v.stride + j, 0, 2);
                Vector<T> sums[Rows][KEYS] = {};
                for (i64 j = 0; j < size; j += W) {
                    UNROLL for (int n = 0; n < KEYS; n++) {
                        const Vector<T> part = load(rows[n] + j, lesser(W, size - j));
                        UNROLL for (int i = 0; i < Rows; i++) sums[i][n] = gemm::mulAdd(load(q[i] + j), part, sums[i][n]);
                    }
                }
                UNROLL for (int i = 0; i < Rows; i++)
                    UNROLL for (int n = 0; n < KEYS; n++) dots[i][lane + n] = sums[i][n];
            }
            _Pragma("GCC unroll 1")
            for (int i = 0; i < Rows; i++) save(scores[i] + first, gemm::sumLanes<T, W>(dots[i]) * T(problem.scale));
        }
    }

    // Turns scores into weights, and gives the factor that they still lack.
    APART T normalise(const ScoreRow<S>& row, T* weights) const {
        for (i64 key = 0; row.sight.mask && key < row.reach; key++) weights[key] = row.biasedScore(key, weights[key]);
        const Normaliser<T> z = exponentiateRow(weights, row.reach);
        for (i64 key = 0; row.sight.seeds && key < row.reach; key++) weights[key] = row.dropped(key, weights[key]);
        if (normalisers) normalisers[row.number] = z;
        return z.inverseSum;
    }

    // Some vectors of `count` heads' results, each of `lanes` elements. A factor of 0 gives zeros.
    template <int Vectors, int Rows>
    FN void mix(T* (&weights)[Rows], i64 count, i64 keys, const T* factors, const S* v, S* to, i64 lanes) const {
        Vector<T> sums[Rows][Vectors] = {};
        for (i64 key = 0; key < keys; key++, v += problem.v.stride) {
            UNROLL for (int j = 0; j < Vectors; j++) {
                const Vector<T> part = lanes == W ? load(v + j * W) : load(v + j * W, lanes);
                UNROLL for (int i = 0; i < Rows; i++) sums[i][j] = gemm::mulAdd(broadcast(weights[i][key]), part, sums[i][j]);
            }
        }
        T kept[Rows * Vectors * W];
        UNROLL for (int i = 0; i < Rows; i++)
            UNROLL for (int j = 0; j < Vectors; j++) save(kept + (i * Vectors + j) * W, sums[i][j]);
        write<S>({kept, Vectors * W}, factors, count, count, (Vectors - 1) * W + lanes, {to, problem.valueSize, 1});
    }
};
