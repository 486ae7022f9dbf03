// The softmax of attention.cpp, in the type that it computes in. A tile of scores has a row for each key and a lane for each
// query, so that no sum runs across the lanes of a vector.
#pragma once

#include "sheets.h"

constexpr i64 MOST_QUERIES = 64;   // of a block
constexpr i64 TILE_SCORES = 4096;  // they stay in the level 1 cache

// eˣ for x ≤ 0, as exactly as a word E can hold it. What would be subnormal is 0, as the products would be slow on it.
template <class E> FN Vector<Sum<E>> expOfGaps(Vector<Sum<E>> gaps) {
    using V = Vector<Sum<E>>;
    if constexpr (same<E, f64>) {
        f64 lanes[LANES<f64>];
        save(lanes, gaps);
        INDEPENDENT _Pragma("GCC unroll 1")
        for (int i = 0; i < LANES<f64>; i++) lanes[i] = expOfNegative(lanes[i]);
        return load(lanes);
    } else {
        // As 2ⁿ·2ʳ, which is shorter than `exp`. That loses digits as x falls, but no more than x has lost already.
        const V log2e = broadcast(1.44269504f), rounder = broadcast(Format<f32>::ROUNDER + Format<f32>::BIAS);
        const V shifted = gemm::mulAdd(gaps, log2e, rounder), r = gemm::mulAdd(gaps, log2e, rounder - shifted);
        const auto polynomial = [r](f32 highest, auto... lower) __attribute__((always_inline)) {
            V sum = broadcast(highest);
            return ((sum = gemm::mulAdd(sum, r, broadcast(lower))), ...), sum;
        };
        const V power = isPair<E> ? polynomial(0.0550089309f, 0.242210969f, 0.693282928f, 1.f)
                                  : polynomial(0.00132647272f, 0.00967151281f, 0.0555073374f, 0.240222421f, 0.693146978f, 1.f);
        return gaps < -70 ? V{} : power * V(Vector<u32>(shifted) << Format<f32>::FRACTION_BITS);
    }
}

// The upper halves are the nearest bfloat16. A NaN stays one, as any payload has come from a bfloat16.
FN Vector<u32> nearestHalves(const f32* from) { return Vector<u32>(load(from)) + 0x8000; }

// A NaN in `scores` is passed over here, and shows in the sum.
template <class V> FN V higher(V peaks, V scores) { return scores > peaks ? scores : peaks; }

template <class T> struct Tile {
    T* data;
    i64 lanes, first = 0, keys = 0;

    // Moves on to the next keys below `reach`, if there are any. The tiles are of nearly equal size, and split no pair.
    FN bool advance(i64 reach, i64 mostKeys) {
        first += keys;
        keys = reach - first <= mostKeys ? reach - first : roundUp(gemm::evenPiece(reach - first, mostKeys), 8);
        return keys > 0;
    }

    // As a left factor with a row for each key. Pairs are made in `room`, which may be the tile's own.
    template <class E> APART Matrix<E> byKey(T* room) const {
        if constexpr (isPair<E>) {
            bf16* to = reinterpret_cast<bf16*>(room);
            for (const T *at = data, *end = data + keys * lanes; at < end; at += LANES<T>, to += LANES<T>) {
                const auto halves = __builtin_convertvector(nearestHalves(at) >> 16, Vector<u16, GB_VECTOR_BYTES / 2>);
                __builtin_memcpy(to, &halves, sizeof halves);
            }
        }
        return {reinterpret_cast<E*>(isPair<E> ? room : data), lanes / STEP<E>, 1};
    }

    // The same with a row for each query.
    template <class E> APART Matrix<E> byQuery(T* room) const {
        if constexpr (isPair<E>) {
            const i64 width = lanes;
            const T *at = data, *const end = data + keys * width;
            for (T* to = room; at < end; at += 2 * width, to += width) {
                for (i64 lane = 0; lane < width; lane += LANES<T>) {
                    const Vector<u32> second = at + width < end ? nearestHalves(at + width + lane) : Vector<u32>{};
                    save(to + lane, Vector<T>(nearestHalves(at + lane) >> 16 | (second & 0xffff0000)));
                }
            }
        }
        return {reinterpret_cast<E*>(isPair<E> ? room : data), 1, lanes};
    }

    APART void addBias(const T* bias) const {
        for (T *at = data, *end = data + keys * lanes; at < end; at += LANES<T>, bias += LANES<T>)
            save(at, biased<T>(load(at), load(bias)));
    }

    // Hides each query's later keys, given the first query's own.
    APART void hideLater(i64 ownKey) const {
        Vector<T> numbers;
        for (int i = 0; i < LANES<T>; i++) numbers[i] = i;
        const auto [scores, width, start, count] = *this;
        for (i64 key = greater(start, ownKey + 1); key < start + count; key++) {
            T* const row = scores + (key - start) * width;
            for (i64 lane = 0; lane < lesser(width, key - ownKey); lane += LANES<T>)
                save(row + lane, numbers < T(key - ownKey - lane) ? broadcast(lowest<T>()) : load(row + lane));
        }
    }
};

template <class T> struct Dropping {
    const i64* seeds;
    i64 count;
    u32 threshold;
    T boost;

    APART void apply(Tile<T> tile) const {
        u32 low[MOST_QUERIES] = {}, high[MOST_QUERIES] = {};
        for (i64 i = 0; i < count; i++) low[i] = u32(seeds[i]), high[i] = u32(u64(seeds[i]) >> 32);
        const Dropping own = *this;
        for (i64 lane = 0; lane < tile.lanes; lane += LANES<T>) {
            for (i64 key = 0; key < tile.keys; key++) {
                T* const xs = tile.data + key * tile.lanes + lane;
                INDEPENDENT _Pragma("GCC unroll 1")
                for (int i = 0; i < LANES<T>; i++) {
                    const u32 bits = bitsOfWeight(low[lane + i], high[lane + i], u32(tile.first + key));
                    xs[i] = bits >= own.threshold ? xs[i] * own.boost : T(0);
                }
            }
        }
    }
};

// Each query's highest score so far, and the sum of its exponentials.
template <class E> struct RunningSoftmax {
    using T = Sum<E>;
    T peaks[MOST_QUERIES], sums[MOST_QUERIES];
    T factors[MOST_QUERIES];  // what the results so far are to be multiplied by

    FN explicit RunningSoftmax(i64 lanes) {
        for (i64 lane = 0; lane < lanes; lane += LANES<T>)
            save(peaks + lane, broadcast(lowest<T>())), save(sums + lane, Vector<T>{});
    }

    // The factors now divide by the sums. Of the `queries`, the first `count` are not padding. `saved` may be null.
    APART void finish(i64 count, i64 queries, Normaliser<T>* saved) {
        for (i64 lane = 0; lane < count; lane += LANES<T>) {
            const Vector<T> sum = load(sums + lane);
            save(factors + lane, sum == 0 ? sum : 1 / sum);
        }
        for (i64 i = 0; saved && i < queries; i++)
            saved[i] = i < count && sums[i] != 0 ? Normaliser<T>{peaks[i], factors[i]} : Normaliser<T>::blind();
    }

    APART void exponentiate(const Tile<T> tile) {
        for (i64 lane = 0; lane < tile.lanes; lane += LANES<T>) {
            T *const first = tile.data + lane, *const last = first + (tile.keys - 1) * tile.lanes;
            const Vector<T> before = load(peaks + lane);
            Vector<T> even = before, odd = load(last);
            for (const T* at = first; at < last; at += 2 * tile.lanes) {
                even = higher(even, load(at));
                odd = higher(odd, load(at + tile.lanes));
            }
            const Vector<T> highest = higher(even, odd), peak = finitePeak<T>(highest);
            const Vector<T> shrunk = expOfGaps<T>(before - peak);
            Vector<T> sum{};
            for (T* at = first; at <= last; at += tile.lanes) {
                const Vector<T> power = expOfGaps<E>(load(at) - peak);
                save(at, power);
                sum += power;
            }
            save(peaks + lane, highest);
            save(factors + lane, shrunk);
            save(sums + lane, gemm::mulAdd(load(sums + lane), shrunk, sum));
        }
    }
};

// The same for all of one query's scores, which have room up to a whole vector.
template <class T> APART Normaliser<T> exponentiateRow(T* scores, i64 keys) {
    for (i64 key = keys; key % LANES<T>; key++) scores[key] = lowest<T>();
    Vector<T> highest = broadcast(lowest<T>()), sums{};
    for (i64 key = 0; key < keys; key += LANES<T>) highest = higher(highest, load(scores + key));
    T peak = lowest<T>();
    for (int i = 0; i < LANES<T>; i++) peak = higher(peak, highest[i]);
    peak = finitePeak<T>(peak);
    for (i64 key = 0; key < keys; key += LANES<T>) {
        const Vector<T> power = expOfGaps<T>(load(scores + key) - peak);
        save(scores + key, power);
        sums += power;
    }
    return Normaliser<T>::of(peak, gemm::sumLanes<T, 1>(&sums)[0]);
}

template <class E> struct SoftmaxGrad {
    using T = Sum<E>;
    T peaks[MOST_QUERIES], inverseSums[MOST_QUERIES], dots[MOST_QUERIES];
    bool hasBlind = false;

    // From `count` queries' results and their gradients, of `size` each. A query without a gradient is made blind.
    template <class S> APART SoftmaxGrad(const Normaliser<T>* saved, i64 count, Matrix<S> grad, Matrix<S> y, i64 size) {
        constexpr i64 W = LANES<T>;
        for (i64 lane = 0; lane < count; lane += W) {
            Vector<T> products[W], masses[W];
            _Pragma("GCC unroll 1")
            for (i64 i = 0; i < W; i++) {
                Vector<T> product{}, mass{};
                const auto add = [&](i64 j, auto... lanes) __attribute__((always_inline)) {
                    const Vector<T> g = load(grad.at(lane + i, j), lanes...);
                    product = gemm::mulAdd(g, load(y.at(lane + i, j), lanes...), product);
                    mass = g != 0 ? broadcast(T(1)) : mass;
                };
                for (i64 j = 0; lane + i < count && j + W <= size; j += W) add(j);
                if (lane + i < count && size % W) add(size - size % W, size % W);
                products[i] = product, masses[i] = mass;
            }
            const Vector<T> dot = gemm::sumLanes<T, W>(products), mass = gemm::sumLanes<T, W>(masses);
            _Pragma("GCC unroll 1")
            for (i64 i = 0; i < W; i++) {
                const bool counts = mass[i] != 0 && saved[lane + i].inverseSum != 0;
                const Normaliser<T> z = counts ? saved[lane + i] : Normaliser<T>::blind();
                peaks[lane + i] = z.peak, inverseSums[lane + i] = z.inverseSum, dots[lane + i] = counts ? dot[i] : 0;
                hasBlind |= !counts && lane + i < count;
            }
        }
    }

    // x, or if some of its rows are blind queries', a copy in `room` in which those are zero.
    template <class S> APART Matrix<S> withoutBlind(Matrix<S> x, i64 count, i64 size, void* room) const {
        if (!hasBlind) return x;
        S* const copy = static_cast<S*>(room);
        for (i64 i = 0; i < count; i++) {
            if (inverseSums[i] == 0) __builtin_memset(copy + i * size, 0, size * sizeof(S));
            else __builtin_memcpy(copy + i * size, x.at(i, 0), size * sizeof(S));
        }
        return {copy, size, 1};
    }

    // Turns scores into weights, and the weights' gradients into the scores'.
    APART void apply(const Tile<T> scores, const Tile<T> grads) const {
        for (i64 lane = 0; lane < scores.lanes; lane += LANES<T>) {
            const Vector<T> peak = load(peaks + lane), inverseSum = load(inverseSums + lane), dot = load(dots + lane);
            for (i64 at = lane; at < scores.keys * scores.lanes; at += scores.lanes) {
                const Vector<T> gap = load(scores.data + at) - peak;  // a lone query's peak was summed in another order
                const Vector<T> weight = expOfGaps<E>(gap > 0 ? Vector<T>{} : gap) * inverseSum;
                save(scores.data + at, weight);
                save(grads.data + at, scoreGrad(weight, load(grads.data + at), dot));
            }
        }
    }
};
