// The costs of a classifier, on rows of logits. A gradient is the descent direction.
//
// A row counts by its entry of `shares`, which is its sample's weight over the total, times its entry of `masses`,
// which is the weight of its target's classes. Without `masses` that is 1.
#include "softmax.h"

// Each row against its label. Without `shares`, all the labels that count share the mean equally.
template <class S> struct CrossEntropy {
    using T = Wide<S>;
    S* grad;
    T* losses;
    const S* logits;
    const void* labels;
    const T *shares, *masses;
    const f64* counted;    // null when no label is ignored, and all `rows` count
    const f64* lossScale;  // of the gradient alone; null for none
    Fault* fault;
    Spans<T> spans;
    i64 wideLabels, ignored, rows, site;
    static constexpr int cost = 12;

    FN void operator()(Team team, i64 number, i64 n) const {
        const Piece piece = spans(number, n);
        const auto xs = team.keep(piece.n, logits + piece.at);
        const i64 label = indexAt(labels, wideLabels, piece.row);
        const T weight = shareOf(piece.row) * massOf(piece.row), slope = scaled(weight);
        if (!admits(label) || weight == 0) {
            skip(team, piece);
            if (team.leads() && piece.first == 0) losses[piece.row] = 0;
            return;
        }
        const i64 place = label - piece.first;  // in the span
        const bool holdsLabel = u64(place) < u64(piece.n);
        const T chosen = holdsLabel ? widen(logits[piece.at + place]) : T(0);

        const auto descent = [=](T p) { return -slope * p; };
        const Totals<T> totals = storeProbabilities<RestOfSum<T>>(team, xs, piece, spans, grad, descent);
        team.sync();
        if (team.leads() && holdsLabel) {
            losses[piece.row] = -weight * totals.partition().logProbability(chosen);
            store(grad + piece.at + place, slope * totals.complement(chosen));
        }
    }

    // A row that does not count has no gradient, whatever its logits are.
    FN T skip(Team team, const Piece& piece) const {
        team.each(piece.n, [](i64, T& g) { g = 0; }, grad + piece.at);
        return 0;
    }

    FN bool admits(i64 label) const { return !(counted && label == ignored) && fault->allows(label, spans.length, site); }
    FN T shareOf(i64 row) const { return shares ? shares[row] : 1 / (counted ? T(*counted) : T(rows)); }
    FN T massOf(i64 row) const { return masses ? masses[row] : T(1); }
    FN T scaled(T weight) const { return lossScale ? T(*lossScale) * weight : weight; }
};
KERNEL(Rows, CrossEntropy, FLOATS)

// Each row against q = weights·((1 − smoothing)·target + smoothing/classes), where the target is a row of probabilities
// or else 1 at the label. The loss is −Σ q·log p, or Σ q·log(q/p) if `relative`, and `losses` has an entry for each span.
template <class S> struct SoftCrossEntropy : CrossEntropy<S> {
    using T = Wide<S>;
    const S* targets;     // null for labels
    const T* weights;     // of the classes; with labels it may be null, for all 1
    const T* meanWeight;  // null for 1
    i64 relative;
    f64 smoothing;
    static constexpr int cost = 16;

    FN void operator()(Team team, i64 number, i64 n) const {
        const Piece piece = this->spans(number, n);
        const i64 label = targets ? 0 : indexAt(this->labels, this->wideLabels, piece.row);
        const T share = this->shareOf(piece.row);
        const bool counts = (targets || this->admits(label)) && share != 0;
        const T loss = counts ? work(team, piece, label, share) : this->skip(team, piece);
        if (team.leads()) this->losses[number] = loss;
    }

    FN T work(Team team, const Piece& piece, i64 label, T share) const {
        const auto xs = team.keep(piece.n, this->logits + piece.at);
        const Partition<T> z = totalsOf(team, xs, piece, this->spans).partition();
        const T kept = T(1 - smoothing), spread = T(smoothing) / T(this->spans.length), slope = this->scaled(share);
        const T mass = kept * this->massOf(piece.row) + T(smoothing) * (meanWeight ? *meanWeight : T(1));
        const T* own = weights ? weights + piece.first : nullptr;
        const i64 place = label - piece.first;

        // Each kind of q gets loops of its own, so that none has a branch. They take the targets' row, if there is one.
        const auto evenly = [=](i64 j) { return j == place ? kept + spread : spread; };
        const auto byClass = [=](i64 j) { return own[j] * evenly(j); };
        const auto given = [=](i64 j, T t) { return own[j] * (kept * t + spread); };
        const auto finish = [&](auto qAt, const auto& row, auto... ts) {
            const auto descent = [=](i64 j, T x, T& g, auto... t) { g = slope * (qAt(j, t...) - mass * z.probability(x)); };
            team.each(piece.n, descent, row, this->grad + piece.at, ts...);
            const auto lossWith = [&](auto baseline) {
                const auto term = [=](i64 j, T x, auto... t) {
                    const T q = qAt(j, t...);
                    return q != 0 ? q * (baseline(q) - z.logProbability(x)) : T(0);
                };
                return share * team.reduce(piece.n, Plus<T>{}, term, row, ts...);
            };
            if constexpr (sizeof...(ts) > 0)
                if (relative) return lossWith([](T q) { return log(q); });
            return lossWith([](T) { return T(0); });
        };
        // Loops over registers are unrolled, and slow to compile. Those that stream other rows anyway use the cache.
        const S* cached = this->logits + piece.at;
        return targets ? finish(given, cached, targets + piece.at) : weights ? finish(byClass, cached) : finish(evenly, xs);
    }
};
KERNEL(Rows, SoftCrossEntropy, FLOATS)

template <class T> struct CountLabels : Plus<T> {
    i64 ignores, ignored;
    FN T operator()(i64, T label) const { return !(ignores && label == ignored); }
};
KERNEL(Reduce, CountLabels, INTEGER)

// The weight of each label's class, and 0 for a label that is ignored or that has been guessed.
template <class T> struct LabelMasses {
    T* masses;
    const void* labels;
    const T* weights;    // null where all are 1
    const i64* guesses;  // null for none
    Fault* fault;
    i64 wideLabels, ignores, ignored, site;
    i64 classes;  // 0 if that is not known, and any label will do

    FN void operator()(i64, i64 j, i64) const {
        const i64 label = indexAt(labels, wideLabels, j);
        const bool counts = !(ignores && label == ignored) && (!classes || fault->allows(label, classes, site));
        masses[j] = !counts || (guesses && guesses[j] == label) ? T(0) : weights ? weights[label] : T(1);
    }
};
KERNEL(Each, LabelMasses, REALS)
