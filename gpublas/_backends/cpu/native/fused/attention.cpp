// Attention that never holds all its scores. A block of queries meets the keys a tile at a time, and keeps a running peak
// and sum for its softmax. A query's bits do not depend on which thread takes its block.
#include "export.h"
#include "gemm/blocks.h"
#include "memory.h"
#include "threads.h"

namespace GB_ISA {
#include "attention.h"
#include "elementary.h"
#include "skeletons/rows.h"

namespace {

#include "fewqueries.h"
#include "headblocks.h"

constexpr i64 FEW_QUERIES = 3;  // so few would leave most lanes of a block idle

template <class S> struct Attend {
    using T = Wide<S>;
    S* y;
    Normaliser<T>* normalisers;  // (samples, heads, queries), or null
    Problem<S> problem;
    Extent extent;

    void run() const {
        const Sight<S>& sight = problem.sight;
        if (sight.queries <= FEW_QUERIES) return FewQueries<S>{problem, y, normalisers}.run();

        // Where there are few heads, threads deal out the blocks of each.
        const i64 groups = problem.samples * sight.kvHeads;
        const i64 blocks = sight.group() * divideUp(sight.queries, problem.blockQueries());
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
        const Sheet<E> keys = space.template along<E>(group.rowsOf(problem.k), reached, keySize);
        const Sheet<E> values = space.template down<E>(group.rowsOf(problem.v), reached, valueSize);
        const Sheet<T> sums = space.sheet(step, valueSize);
        E* const ofQT = space.template take<E>(wordsIn<E>(keySize) * step);
        T *const scores = space.take(TILE_SCORES), *const spare = space.take(TILE_SCORES);

        NextRows next;
        if (const Group<S> following{problem, group.number + 1}; following.exists() && parts == 1) {
            following.announceQueries(next, results, valueSize);
            following.announceQueries(next, problem.q, keySize);
            following.announceKeys(next, problem.v, valueSize);
            following.announceKeys(next, problem.k, keySize);
        }

        for (i64 place = part; place < sight.group() * blocks; place += parts) {
            const i64 head = group.firstHead + place / blocks, first = place % blocks * step;
            const Block<S> block{sight, group.sample, head, first, lesser(step, sight.queries - first)};
            const Sheet<E> qT = block.transposed(block.rowsOf(problem.q), keySize, ofQT);
            RunningSoftmax<E> softmax(block.lanes);
            bool started = false;
            for (Tile<T> tile{scores, block.lanes}; tile.advance(block.reach, TILE_SCORES / step);) {
                if (!block.score(tile, keys, qT, keySize, T(problem.scale), spare, next)) continue;
                softmax.exponentiate(tile);
                if (sight.seeds) block.dropping().apply(tile);
                if (started) sums.scaleRows(block.count, softmax.factors);
                const Matrix<E> weights = tile.template byQuery<E>(scores);
                const Sheet<E> down = values.from(tile.first / STEP<E>);
                Product<E>{weights, down, block.count, wordsIn<E>(tile.keys), sums, 1, started}.run(next);
                started = true;
            }
            softmax.finish(block.count, block.queries, normalisers ? normalisers + block.number : nullptr);
            write(sums, softmax.factors, block.count, block.queries, valueSize, block.rowsOf(results));
        }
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

    // The sheets for a group and for its blocks of `step` queries.
    template <class E> struct Sheets {
        const Group<S>& group;
        const Problem<S>& problem = group.problem;
        const i64 reached = group.keysReached(), step = problem.blockQueries();
        const i64 keySize = problem.keySize, valueSize = problem.valueSize;
        Workspace<T> space{problem, 5, 7};
        const Sheet<E> keys = space.template along<E>(group.rowsOf(problem.k), reached, keySize);
        const Sheet<E> keysDown = isPair<E> ? space.template down<E>(group.rowsOf(problem.k), reached, keySize) : keys;
        const Sheet<E> values = space.template along<E>(group.rowsOf(problem.v), reached, valueSize);
        const Sheet<T> ofK = space.sheet(reached, keySize), ofV = space.sheet(reached, valueSize);
        const Sheet<T> ofQ = space.sheet(step, keySize);
        const Sheet<E> q = space.template sheet<E>(wordsIn<E>(step), keySize);
        const Sheet<E> grad = space.template sheet<E>(wordsIn<E>(step), valueSize);
        E* const qT = space.template take<E>(wordsIn<E>(keySize) * step);
        E* const gradT = space.template take<E>(wordsIn<E>(valueSize) * step);
        T *const scores = space.take(TILE_SCORES), *const spare = space.take(TILE_SCORES);
        T *const clearedQ = space.take(step * keySize), *const clearedGrad = space.take(step * valueSize);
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
        const Sheets<E> sheets{group};
        const i64 keySize = problem.keySize, valueSize = problem.valueSize, reached = sheets.reached;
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

        // As in PrepareQueries, the queries that do not count are zero.
        const Matrix<S> qRows = softmax.withoutBlind(block.rowsOf(problem.q), count, keySize, sheets.clearedQ);
        const Matrix<S> gradRows = softmax.withoutBlind(block.rowsOf(grad), count, valueSize, sheets.clearedGrad);
        const Sheet<E> qT = block.transposed(qRows, keySize, sheets.qT);
        const Sheet<E> gradT = block.transposed(gradRows, valueSize, sheets.gradT);
        const Sheet<E> qDown = sheets.q.down(qRows, count, keySize), gradDown = sheets.grad.down(gradRows, count, valueSize);

        bool started = false;
        for (Tile<T> weights{sheets.scores, lanes}; weights.advance(block.reach, TILE_SCORES / sheets.step);) {
            if (!block.score(weights, sheets.keys, qT, keySize, scale, sheets.spare, next)) continue;
            const i64 first = weights.first, keys = weights.keys, queryWords = wordsIn<E>(count);
            const Tile<T> grads{sheets.spare, lanes, first, keys};
            const Matrix<E> values = sheets.values.from(first).matrix();
            Product<E>{values, gradT, keys, wordsIn<E>(valueSize), {grads.data, lanes}, 1, false}.run(next);
            if (block.sight.seeds) block.dropping().apply(grads);
            softmax.apply(weights, grads);
            if (block.sight.seeds) block.dropping().apply(weights);

            T* const room = weights.data;  // each factor in turn
            Product<E>{weights.template byKey<E>(room), gradDown, keys, queryWords, sheets.ofV.from(first), 1, true}.run(next);
            Product<E>{grads.template byKey<E>(room), qDown, keys, queryWords, sheets.ofK.from(first), scale, true}.run(next);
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
