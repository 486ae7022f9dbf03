// The normaliser of a softmax. Logits are shifted by their maximum, so that none overflows.
#pragma once
#include "functor.h"

template <class T> struct Partition {
    T peak, inverseSum, logSum;

    FN T probability(T logit) const { return expOfNegative(logit - peak) * inverseSum; }
    FN T logProbability(T logit) const { return logit - peak - logSum; }
};

// The sum of exp(logit − peak) is 1 + rest. The 1 is the peak's own term, beside which a small rest would be rounded
// away, and with it all of the peak's log probability.
template <class T> struct Totals {
    T peak, rest;

    FN Partition<T> partition() const { return {peak, 1 / (1 + rest), log1p(rest)}; }

    // 1 − probability. Any but the peak's probability is at most ½, so only that one would cancel.
    FN T complement(T logit) const { return (logit == peak ? rest : (1 + rest) - expOfNegative(logit - peak)) / (1 + rest); }
};

// Adds up `rest` from each term exp(gap), as the number of terms at the peak and the sum of all others.
template <class T> struct RestOfSum {
    using Acc = Values<T, 2>;

    static FN Acc of(T gap, T term) { return {{gap == 0 ? term : T(0), gap == 0 ? T(0) : term}}; }

    FN Acc identity() const { return {}; }
    FN Acc combine(const Acc& a, const Acc& b) const { return {{a.at[0] + b.at[0], a.at[1] + b.at[1]}}; }
    static FN T finish(const Acc& total) { return (total.at[0] - 1) + total.at[1]; }
};

// The same from one plain sum, which is quicker, and serves for the probabilities themselves.
template <class T> struct RoughRest : Plus<T> {
    static FN T of(T, T term) { return term; }
    static FN T finish(T total) { return total - 1; }
};

template <class T, class Row> APART T peakOf(Team team, const Row& logits, i64 n) {
    return team.reduce(n, Greatest<T>{}, [](i64, T x) { return x; }, logits);
}

// Logits that are all −∞ have a finite rest, so that they may be one part of a row.
template <class T, class Rest = RestOfSum<T>, class Row> APART Totals<T> totalsOf(Team team, const Row& logits, i64 n) {
    const T peak = peakOf<T>(team, logits, n);
    const auto sum = team.reduce(n, Rest{}, [=](i64, T x) { return Rest::of(x - peak, expOfNegative(x - peak)); }, logits);
    return {peak, peak == lowest<T>() ? T(0) : Rest::finish(sum)};
}

// A team's span of a row: `n` elements from column `first`, which is element `at` of the array.
struct Piece { i64 row, first, at, n; };

// Rows of `length`, each cut into `count` spans. The loop takes each span for a row, so that a few long rows fill the
// device. With more than one, an earlier launch has left each span's own totals in `partials`.
template <class T> struct Spans {
    Totals<T>* partials;
    i64 count, length;

    FN Piece operator()(i64 number, i64 n) const {
        if (count == 1) return {number, 0, number * n, n};
        const i64 row = number / count, first = (number - row * count) * n;
        return {row, first, row * length + first, lesser(n, length - first)};
    }
};

template <class T> APART Totals<T> totalsOfParts(Team team, const Totals<T>* parts, i64 count) {
    const T peak = team.reduce(count, Greatest<T>{}, [=](i64 k) { return parts[k].peak; });
    const auto sum = team.reduce(count, RestOfSum<T>{}, [=](i64 k) {
        auto term = RestOfSum<T>::of(parts[k].peak - peak, exp(parts[k].peak - peak));
        term.at[1] += (term.at[0] + term.at[1]) * parts[k].rest;
        return term;
    });
    return {peak, RestOfSum<T>::finish(sum)};
}

// Those of the whole row, given the span's logits.
template <class T, class Rest = RestOfSum<T>, class Row>
FN Totals<T> totalsOf(Team team, const Row& logits, const Piece& piece, const Spans<T>& spans) {
    if (spans.count == 1) return totalsOf<T, Rest>(team, logits, piece.n);
    return totalsOfParts(team, spans.partials + piece.row * spans.count, spans.count);
}

// Stores f(probability) for each logit of the span, in the array that begins at `out`.
template <class Rest, class T, class Row, class S, class F>
FN Totals<T> storeProbabilities(Team team, const Row& logits, const Piece& piece, const Spans<T>& spans, S* out, F f) {
    out += piece.at;
#ifdef GB_ISA
    // A CPU has the row in its cache, so it keeps the exponentials there rather than work them out twice.
    if constexpr (same<S, T>) {
        if (spans.count == 1) {
            const T peak = peakOf<T>(team, logits, piece.n);
            const auto keep = [=](i64, T x, T& y) { return Rest::of(x - peak, y = expOfNegative(x - peak)); };
            const Totals<T> totals{peak, Rest::finish(team.reduce(piece.n, Rest{}, keep, logits, out))};
            team.each(piece.n, [=, z = totals.partition()](i64, T& y) { y = f(y * z.inverseSum); }, out);
            return totals;
        }
    }
#endif
    const Totals<T> totals = totalsOf<T, Rest>(team, logits, piece, spans);
    team.each(piece.n, [=, z = totals.partition()](i64, T x, T& y) { y = f(z.probability(x)); }, logits, out);
    return totals;
}
