// Attention that never holds all its scores. A block of queries meets the keys a tile at a time, and keeps a running peak
// and sum for its softmax. A query's bits do not depend on which thread takes its block.
#include "export.h"
#include "gemm/blocks.h"
#include "threads.h"

namespace GB_ISA {
#include "attention.h"
#include "elementary.h"
#include "skeletons/rows.h"

namespace {

#include "fused/scoretiles.h"

constexpr i64 FEW_QUERIES = 3;  // so few would leave most lanes of a block idle, and go one at a time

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
    FN i64 headCost() const { return (sight.queries * sight.keys + 32 * (sight.queries + sight.keys)) * divideUp(keySize + valueSize, 16); }

    // Calls body(E{}) for the words that the products take.
    template <class Body> FN void withWords(Body body) const {
        if constexpr (same<S, bf16> && GB_PAIRS)
            if (inPairs) return body(Pair{});
        body(T{});
    }

    // The places of results that have a row for each query, and of those that have one for each key.
    FN Heads<S> ofQueries(const S* result, i64 size) const { return {result, sight.queries * sight.heads * size, size, sight.heads * size}; }
    FN Heads<S> ofKeys(const S* result, i64 size) const { return {result, sight.keys * sight.kvHeads * size, size, sight.kvHeads * size}; }
};

// Writes `rows` rows of a result from a sheet, times their factors if there are any. Beyond the first `filled` they are zero.
template <class S>
APART void write(Sheet<Wide<S>> from, const Wide<S>* factors, i64 filled, i64 rows, i64 size, Matrix<S> result) {
    using T = Wide<S>;
    constexpr i64 W = LANES<T>;
    S* to = const_cast<S*>(result.data);
    for (i64 i = 0; i < rows; i++, to += result.rowStride) {
        const T factor = i >= filled ? 0 : factors ? factors[i] : 1;
        const auto part = [&](i64 j) __attribute__((always_inline)) { return factor == 0 ? Vector<T>{} : load(from.row(i) + j) * factor; };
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

    FN void announceKeys(NextRows& next, const Heads<S>& x, i64 size) const { next.add(x.at(sample, kvHead, 0), x.stride, keysReached(), size); }
    FN void announceQueries(NextRows& next, const Heads<S>& x, i64 size) const {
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
        const Sheet<E> sheet{room, lanes};
        sheet.copyDown(rows.transposed(), size, count);
        return sheet;
    }

    // Fills a tile with the scores of its keys, or returns false if the mask hides them all. `spare` is overwritten.
    template <class E> FN bool score(Tile<T> tile, Sheet<E> keys, Sheet<E> qT, i64 size, T scale, T* spare, NextRows& next) const {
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

private:
    const gb::Scratch memory;
    T* next = memory.as<T>();
};

template <class S> struct Attend {
    using T = Wide<S>;
    static constexpr i64 W = LANES<T>;
    S* y;
    Normaliser<T>* normalisers;  // (samples, heads, queries), or null
    Problem<S> problem;
    Extent extent;

    void run() const {
        const Sight<S>& sight = problem.sight;
        if (sight.queries <= FEW_QUERIES) {
            const i64 cost = sight.queries * sight.keysOf(0) * divideUp(problem.keySize + problem.valueSize, 8) + 256;
            return shareOut(problem.samples * sight.heads, cost, 1, [this](i64 first, i64 end) { single(first, end); });
        }
        // Where there are few heads, threads deal out the blocks of each.
        const i64 groups = problem.samples * sight.kvHeads, blocks = sight.group() * divideUp(sight.queries, problem.blockQueries());
        const i64 parts = lesser(blocks, divideUp(4 * gb::threadCount() - 3, groups));
        const i64 cost = divideUp(sight.group() * problem.headCost(), parts);
        problem.withWords([&](auto word) {
            shareOut(groups * parts, cost, 1, [&](i64 task, i64 end) {
                for (; task < end; task++) tiled<decltype(word)>({problem, task / parts}, task % parts, parts);
            });
        });
    }

    // Takes every block of a group whose number leaves `part` when it is divided by `parts`.
    template <class E> APART void tiled(const Group<S>& group, i64 part, i64 parts) const {
        const Sight<S>& sight = problem.sight;
        const i64 keySize = problem.keySize, valueSize = problem.valueSize, reached = group.keysReached();
        const i64 step = problem.blockQueries(), blocks = divideUp(sight.queries, step);
        const Heads<S> results = problem.ofQueries(y, valueSize);

        Workspace<T> space(problem, 2, 2);
        const Sheet<E> keys = space.template sheet<E>(reached, wordsIn<E>(keySize));
        const Sheet<E> values = space.template sheet<E>(wordsIn<E>(reached), valueSize);
        const Sheet<T> sums = space.sheet(step, valueSize);
        E* const ofQT = space.template take<E>(wordsIn<E>(keySize) * step);
        T *const scores = space.take(TILE_SCORES), *const spare = space.take(TILE_SCORES);
        keys.copyAlong(group.rowsOf(problem.k), reached, keySize);
        values.copyDown(group.rowsOf(problem.v), reached, valueSize);

        NextRows next;
        if (const Group<S> following{problem, group.number + 1}; following.exists() && parts == 1) {
            following.announceQueries(next, results, valueSize);
            following.announceQueries(next, problem.q, keySize);
            following.announceKeys(next, problem.v, valueSize);
            following.announceKeys(next, problem.k, keySize);
        }

        for (i64 place = part; place < sight.group() * blocks; place += parts) {
            const i64 first = place % blocks * step;
            const Block<S> block{sight, group.sample, group.firstHead + place / blocks, first, lesser(step, sight.queries - first)};
            const Sheet<E> qT = block.transposed(block.rowsOf(problem.q), keySize, ofQT);
            RunningSoftmax<E> softmax(block.lanes);
            bool started = false;
            for (Tile<T> tile{scores, block.lanes}; tile.advance(block.reach, TILE_SCORES / step);) {
                if (!block.score(tile, keys, qT, keySize, T(problem.scale), spare, next)) continue;
                softmax.exponentiate(tile);
                if (sight.seeds) block.dropping().apply(tile);
                if (started) sums.scaleRows(block.count, softmax.factors);
                const Matrix<E> weights = tile.template byQuery<E>(scores);
                Product<E>{weights, values.from(tile.first / STEP<E>), block.count, wordsIn<E>(tile.keys), sums, 1, started}.run(next);
                started = true;
            }
            softmax.finish(block.count, block.queries, normalisers ? normalisers + block.number : nullptr);
            write(sums, softmax.factors, block.count, block.queries, valueSize, block.rowsOf(results));
        }
    }

    // For decoding. Vectors run along a head's elements, and the keys and values are read where they lie.
    APART void single(i64 pair, i64 end) const {
        const Sight<S>& sight = problem.sight;
        const gb::Scratch memory(roundUp(sight.keys, W) * sizeof(T));
        T* const weights = memory.as<T>();
        for (; pair < end; pair++) {
            const i64 sample = pair / sight.heads, head = pair % sight.heads, kvHead = head / sight.group();
            for (i64 query = 0; query < sight.queries; query++) {
                const ScoreRow<S> row(sight, sample, head, query);
                scoreRow(problem.q.at(sample, head, query), problem.k.at(sample, kvHead, 0), row.reach, weights);
                for (i64 key = 0; sight.mask && key < row.reach; key++) weights[key] = row.biasedScore(key, weights[key]);
                const Normaliser<T> z = exponentiateRow(weights, row.reach);
                for (i64 key = 0; sight.seeds && key < row.reach; key++) weights[key] = row.dropped(key, weights[key]);
                if (normalisers) normalisers[row.number] = z;

                const S* const values = problem.v.at(sample, kvHead, 0);
                S* const to = const_cast<S*>(problem.ofQueries(y, problem.valueSize).at(sample, head, query));
                const i64 keys = z.inverseSum == 0 ? 0 : row.reach;
                i64 j = 0;
                for (; j + 4 * W <= problem.valueSize; j += 4 * W) mix<4>(weights, keys, z.inverseSum, values + j, to + j, W);
                for (; j < problem.valueSize; j += W)
                    mix<1>(weights, keys, z.inverseSum, values + j, to + j, lesser(W, problem.valueSize - j));
            }
        }
    }

    // Fills whole vectors, the last with repeats.
    FN void scoreRow(const S* q, const S* k, i64 keys, T* scores) const {
        const i64 size = problem.keySize, stride = problem.k.stride;
        for (i64 key = 0; key < keys; key += W) {
            Vector<T> dots[W] = {};
            for (i64 j = 0; j < size; j += W) {
                const i64 count = lesser(W, size - j);
                const Vector<T> part = load(q + j, count);
                const S* from = k + key * stride + j;
                UNROLL for (int i = 0; i < W; i++) {
                    dots[i] = gemm::mulAdd(part, load(from, count), dots[i]);
                    from += key + i + 1 < keys ? stride : 0;
                }
            }
            save(scores + key, gemm::sumLanes<T, W>(dots) * T(problem.scale));
        }
    }

    // Some vectors of a result, each of `count` elements.
    template <int VECTORS> FN void mix(const T* weights, i64 keys, T factor, const S* v, S* to, i64 count) const {
        Vector<T> sums[VECTORS] = {};
        for (i64 key = 0; key < keys; key++, v += problem.v.stride)
            UNROLL for (int j = 0; j < VECTORS; j++)
                sums[j] = gemm::mulAdd(broadcast(weights[key]), load(v + j * W, count), sums[j]);
        UNROLL for (int j = 0; j < VECTORS; j++) save(to + j * W, sums[j] * factor, count);
    }
};

// It works out the weights again. One thread takes all the queries that share a head of keys, so no sum is split.
template <class S> struct AttendGrad {
    using T = Wide<S>;
    S *ofQ, *ofK, *ofV;
    const Normaliser<T>* normalisers;
    Heads<S> y, grad;
    Problem<S> problem;
    Extent extent;

    // The sheets for a group that reaches `reached` keys, in blocks of `step` queries.
    template <class E> struct Sheets {
        const Problem<S>& problem;
        const i64 reached, step, keySize = problem.keySize, valueSize = problem.valueSize;
        Workspace<T> space{problem, 5, 6};
        const Sheet<E> keys = space.template sheet<E>(reached, wordsIn<E>(keySize));
        const Sheet<E> keysDown = isPair<E> ? space.template sheet<E>(wordsIn<E>(reached), keySize) : keys;
        const Sheet<E> values = space.template sheet<E>(reached, wordsIn<E>(valueSize));
        const Sheet<T> ofK = space.sheet(reached, keySize), ofV = space.sheet(reached, valueSize), ofQ = space.sheet(step, keySize);
        const Sheet<E> q = space.template sheet<E>(wordsIn<E>(step), keySize), grad = space.template sheet<E>(wordsIn<E>(step), valueSize);
        E *const qT = space.template take<E>(wordsIn<E>(keySize) * step), *const gradT = space.template take<E>(wordsIn<E>(valueSize) * step);
        T *const scores = space.take(TILE_SCORES), *const spare = space.take(TILE_SCORES);
        T* const cleared = space.sheet(step, greater(keySize, valueSize)).data;
    };

    void run() const {
        const i64 groups = problem.samples * problem.sight.kvHeads, cost = 2 * problem.sight.group() * problem.headCost();
        problem.withWords([&](auto word) {
            shareOut(groups, cost, 1, [&](i64 number, i64 end) {
                for (; number < end; number++) work<decltype(word)>({problem, number});
            });
        });
    }

    template <class E> APART void work(const Group<S>& group) const {
        const Sight<S>& sight = problem.sight;
        const i64 keySize = problem.keySize, valueSize = problem.valueSize, reached = group.keysReached();
        const Sheets<E> sheets{problem, reached, problem.blockQueries()};
        sheets.keys.copyAlong(group.rowsOf(problem.k), reached, keySize);
        if (isPair<E>) sheets.keysDown.copyDown(group.rowsOf(problem.k), reached, keySize);
        sheets.values.copyAlong(group.rowsOf(problem.v), reached, valueSize);
        sheets.ofK.clear(reached);
        sheets.ofV.clear(reached);

        NextRows next;
        const Heads<S> keyResults = problem.ofKeys(ofK, keySize), valueResults = problem.ofKeys(ofV, valueSize);
        if (const Group<S> following{problem, group.number + 1}; following.exists()) {
            following.announceQueries(next, problem.ofQueries(ofQ, keySize), keySize);
            following.announceQueries(next, y, valueSize);
            following.announceQueries(next, grad, valueSize);
            following.announceQueries(next, problem.q, keySize);
            following.announceKeys(next, problem.v, valueSize);
            following.announceKeys(next, problem.k, keySize);
        }
        group.announceKeys(next, valueResults, valueSize);
        group.announceKeys(next, keyResults, keySize);

        for (i64 head = group.firstHead; head < group.firstHead + sight.group(); head++)
            for (i64 first = 0; first < sight.queries; first += sheets.step)
                passBack({sight, group.sample, head, first, lesser(sheets.step, sight.queries - first)}, sheets, next);
        write<S>(sheets.ofK, nullptr, reached, sight.keys, keySize, group.rowsOf(keyResults));
        write<S>(sheets.ofV, nullptr, reached, sight.keys, valueSize, group.rowsOf(valueResults));
    }

    template <class E> FN void passBack(const Block<S>& block, const Sheets<E>& sheets, NextRows& next) const {
        const T scale = T(problem.scale);
        const i64 count = block.count, lanes = block.lanes, keySize = problem.keySize, valueSize = problem.valueSize;
        const SoftmaxGrad<E> softmax(normalisers + block.number, count, block.rowsOf(grad), block.rowsOf(y), valueSize);

        // Copies the block's rows, and gives their transpose. As in PrepareQueries, those that do not count are zero.
        const auto read = [&](const Heads<S>& x, i64 size, Sheet<E> down, E* room) {
            const Matrix<S> rows = softmax.withoutBlind(block.rowsOf(x), count, size, sheets.cleared);
            down.copyDown(rows, count, size);
            return block.transposed(rows, size, room);
        };
        const Sheet<E> qT = read(problem.q, keySize, sheets.q, sheets.qT), gradT = read(grad, valueSize, sheets.grad, sheets.gradT);

        bool started = false;
        for (Tile<T> weights{sheets.scores, lanes}; weights.advance(block.reach, TILE_SCORES / sheets.step);) {
            if (!block.score(weights, sheets.keys, qT, keySize, scale, sheets.spare, next)) continue;
            const i64 first = weights.first, keys = weights.keys, queryWords = wordsIn<E>(count);
            const Tile<T> grads{sheets.spare, lanes, first, keys};
            Product<E>{sheets.values.from(first).matrix(), gradT, keys, wordsIn<E>(valueSize), {grads.data, lanes}, 1, false}.run(next);
            if (block.sight.seeds) block.dropping().apply(grads);
            softmax.apply(weights, grads);
            if (block.sight.seeds) block.dropping().apply(weights);

            T* const room = weights.data;  // each factor in turn
            Product<E>{weights.template byKey<E>(room), sheets.grad, keys, queryWords, sheets.ofV.from(first), 1, true}.run(next);
            Product<E>{grads.template byKey<E>(room), sheets.q, keys, queryWords, sheets.ofK.from(first), scale, true}.run(next);
            const Sheet<E> down = sheets.keysDown.from(first / STEP<E>);
            Product<E>{grads.template byQuery<E>(room), down, count, wordsIn<E>(keys), sheets.ofQ, scale, started}.run(next);
            started = true;
        }
        write<S>(sheets.ofQ, nullptr, started ? count : 0, block.queries, keySize, block.rowsOf(problem.ofQueries(ofQ, keySize)));
    }
};

}  // namespace

FUSED(Attend)
FUSED(AttendGrad)

}  // namespace GB_ISA
