// How attention.cpp cuts its work: into groups of heads, and those into blocks of queries.
#pragma once
#include "scoretiles.h"

// All that both passes are given. Results lie as (samples, positions, heads, size).
template <class S> struct Problem {
    using T = Wide<S>;
    Heads<S> q, k, v;
    Sight<S> sight;
    i64 samples, keySize, valueSize;
    f64 scale;
    i64 inPairs;  // whether the processor multiplies bfloat16 as it is

    // A narrower block wastes less beside the diagonal, and a wider one reads the keys less often.
    FN i64 blockQueries() const {
        constexpr i64 NARROW = LANES<T> == 16 ? 32 : 16;
        return sight.keys <= 16 * NARROW ? NARROW : MOST_QUERIES;
    }

    // Roughly, in additions.
    FN i64 headCost() const {
        return (sight.queries * sight.keys + 32 * (sight.queries + sight.keys)) * divideUp(keySize + valueSize, 16);
    }

    // Calls body(E{}) for the words that the products take.
    template <class Body> FN void withWords(Body body) const {
        if constexpr (same<S, bf16> && GB_PAIRS)
            if (inPairs) return body(Pair{});
        body(T{});
    }

    // The places of results that have a row for each query, and of those that have one for each key.
    FN Heads<S> ofQueries(const S* result, i64 size) const { return laidOut(result, sight.queries, sight.heads, size); }
    FN Heads<S> ofKeys(const S* result, i64 size) const { return laidOut(result, sight.keys, sight.kvHeads, size); }

    static FN Heads<S> laidOut(const S* result, i64 positions, i64 heads, i64 size) {
        return {result, positions * heads * size, size, heads * size};
    }
};

// Writes `rows` rows of a result from a sheet, times their factors if there are any. Beyond the first `filled` they are zero.
template <class S>
APART void write(Sheet<Wide<S>> from, const Wide<S>* factors, i64 filled, i64 rows, i64 size, Matrix<S> result) {
    using T = Wide<S>;
    constexpr i64 W = LANES<T>;
    S* to = const_cast<S*>(result.data);
    for (i64 i = 0; i < rows; i++, to += result.rowStride) {
        const T factor = i >= filled ? 0 : factors ? factors[i] : 1;
        const auto part = [&](i64 j) __attribute__((always_inline)) {
            return factor == 0 ? Vector<T>{} : load(from.row(i) + j) * factor;
        };
        i64 j = 0;
        for (; j + W <= size; j += W) save(to + j, part(j));
        if (j < size) save(to + j, part(j), size - j);
    }
}

// A head of keys in one sample, with the queries' heads that share it.
template <class S> struct Group {
    const Problem<S>& problem;
    const i64 number;
    const Sight<S>& sight = problem.sight;
    const i64 sample = number / sight.kvHeads, kvHead = number % sight.kvHeads, firstHead = kvHead * sight.group();

    FN bool exists() const { return sample < problem.samples; }
    FN i64 keysReached() const { return sight.queriesOf(sample) ? sight.reach(sample, sight.queriesOf(sample) - 1) : 0; }
    FN Matrix<S> rowsOf(const Heads<S>& x) const { return {x.at(sample, kvHead, 0), x.stride, 1}; }

    APART void announceKeys(NextRows& next, const Heads<S>& x, i64 size) const {
        next.add(x.at(sample, kvHead, 0), x.stride, keysReached(), size);
    }

    APART void announceQueries(NextRows& next, const Heads<S>& x, i64 size) const {
        next.add(x.at(sample, firstHead, 0), x.stride, sight.queriesOf(sample), size);
    }
};

// Some queries of one head. The first `count` of its `queries` are not padding.
template <class S> struct Block {
    using T = Wide<S>;
    const Sight<S>& sight;
    const i64 sample, head, first, queries;
    const i64 count = greater(0LL, lesser(queries, sight.queriesOf(sample) - first));
    const i64 lanes = roundUp(count, LANES<T>);
    const i64 reach = count ? sight.reach(sample, first + count - 1) : 0;
    const i64 number = sight.numberOf(sample, head, first);

    FN Matrix<S> rowsOf(const Heads<S>& x) const { return {x.at(sample, head, first), x.stride, 1}; }

    // Rows of the block as a right factor, with a lane for each query.
    template <class E> FN Sheet<E> transposed(Matrix<S> rows, i64 size, E* room) const {
        return Sheet<E>{room, lanes}.copyOf(rows.transposed(), size, count);
    }

    // Fills a tile with the scores of its keys, or returns false if the mask hides them all. `spare` is overwritten.
    template <class E>
    APART bool score(Tile<T> tile, Sheet<E> keys, Sheet<E> qT, i64 size, T scale, T* spare, NextRows& next) const {
        if (sight.mask && !readMask(tile, spare)) return false;
        Product<E>{keys.from(tile.first).matrix(), qT, tile.keys, wordsIn<E>(size), {tile.data, lanes}, scale, false}.run(next);
        if (sight.mask) tile.addBias(spare);
        if (sight.causal) tile.hideLater(sight.ownKey(sample, first));
        return true;
    }

    FN Dropping<T> dropping() const { return {sight.seeds + number, count, u32(sight.threshold), T(sight.boost)}; }

private:
    APART bool readMask(Tile<T> tile, T* bias) const {
        bool seen = false;
        const i64 distinct = sight.maskQueryStride ? count : 1;
        for (i64 key = tile.first; key < tile.first + tile.keys; key++, bias += lanes) {
            for (i64 i = 0; i < distinct; i++) {
                bias[i] = sight.bias(sight.maskRow(sample, head, first + i), key);
                seen |= bias[i] != lowest<T>();
            }
            for (i64 i = distinct; i < lanes; i++) bias[i] = bias[0];
        }
        return seen;
    }
};

// One thread's memory, which it cuts into sheets.
template <class T> class Workspace {
public:
    // With room for two tiles, and for so many sheets with a row for each key, and for each query of a block.
    template <class S> FN Workspace(const Problem<S>& problem, i64 ofKeys, i64 ofQueries)
        : memory(sizeof(T) * (2 * TILE_SCORES + (ofKeys * problem.sight.keys + ofQueries * MOST_QUERIES) *
                                                    roundUp(greater(problem.keySize, problem.valueSize), LANES<T>))) {}

    template <class E = T> FN E* take(i64 count) { return reinterpret_cast<E*>((next += count) - count); }

    template <class E = T> FN Sheet<E> sheet(i64 rows, i64 columns) {
        const i64 stride = roundUp(columns, LANES<T>);
        return {take<E>(rows * stride), stride};
    }

    // As `Sheet::down` and `Sheet::along`, with a new sheet.
    template <class E, class S> FN Sheet<E> down(Matrix<S> x, i64 rows, i64 columns) {
        return sheet<E>(wordsIn<E>(rows), columns).down(x, rows, columns);
    }

    template <class E, class S> FN Sheet<E> along(Matrix<S> x, i64 rows, i64 columns) {
        return sheet<E>(rows, wordsIn<E>(columns)).along(x, rows, columns);
    }

private:
    const gb::Scratch memory;
    T* next = memory.as<T>();
};
