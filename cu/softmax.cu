// Softmax, its logarithm and its gradient: along contiguous rows, and in parts for any other axis.
#include "softmax.h"

template <class S> struct SpanPeaksAndSums {
    using T = Wide<S>;
    const S* in;
    Spans<T> spans;
    static constexpr int cost = 6;

    FN void operator()(Team team, i64 number, i64 n) const {
        const Piece piece = spans(number, n);
        const Totals<T> totals = totalsOf<T>(team, team.keep(piece.n, in + piece.at), piece.n);
        if (team.leads()) spans.partials[number] = totals;
    }
};
KERNEL(Rows, SpanPeaksAndSums, FLOATS)

template <class S, bool LOG> struct Normalize {
    using T = Wide<S>;
    S* out;
    const S* in;
    Spans<T> spans;
    static constexpr int cost = LOG ? 8 : 12;

    FN void operator()(Team team, i64 number, i64 n) const {
        const Piece piece = spans(number, n);
        const auto xs = team.keep(piece.n, in + piece.at);
        if constexpr (LOG) {
            const Partition<T> z = totalsOf(team, xs, piece, spans).partition();
            team.each(piece.n, [=](i64, T x, T& y) { y = z.logProbability(x); }, xs, out + piece.at);
        } else {
            storeProbabilities<RoughRest<T>>(team, xs, piece, spans, out, [](T p) { return p; });
        }
    }
};
template <class S> using SoftMax = Normalize<S, false>;
KERNEL(Rows, SoftMax, FLOATS)
template <class S> using LogSoftMax = Normalize<S, true>;
KERNEL(Rows, LogSoftMax, FLOATS)

// The gradient of a logit, from its probability y, that one's gradient g, and Σ g·y along the axis.
template <class T> struct LogitGrad {
    FN T operator()(T g, T y, T dot) const { return y * (g - dot); }
};
KERNEL(Map, LogitGrad, REALS)

template <class S> struct SoftMaxGrad {
    using T = Wide<S>;
    S* out;
    const S *grad, *probs;
    static constexpr int cost = 3;

    FN void operator()(Team team, i64 row, i64 n) const {
        const auto gs = team.keep(n, grad + row * n), ys = team.keep(n, probs + row * n);
        const T dot = team.reduce(n, Plus<T>{}, [](i64, T g, T y) { return g * y; }, gs, ys);
        team.each(n, [=](i64, T g, T y, T& dx) { dx = LogitGrad<T>{}(g, y, dot); }, gs, ys, out + row * n);
    }
};
KERNEL(Rows, SoftMaxGrad, FLOATS)

// It leaves out the peak's own term, and so gives the `rest` of the next two.
template <class T> struct SumOfExp : RestOfSum<T> {
    static constexpr int cost = 4;
    FN Values<T, 2> operator()(i64, T x, T peak) const { return this->of(x - peak, expOfNegative(x - peak)); }
};
KERNEL(Reduce, SumOfExp, REALS)

template <class T> struct Probability {
    static constexpr int cost = 6;
    FN T operator()(T x, T peak, T rest) const { return Totals<T>{peak, rest}.partition().probability(x); }
};
KERNEL(Map, Probability, REALS)

template <class T> struct LogProbability {
    static constexpr int cost = 6;
    FN T operator()(T x, T peak, T rest) const { return Totals<T>{peak, rest}.partition().logProbability(x); }
};
KERNEL(Map, LogProbability, REALS)
