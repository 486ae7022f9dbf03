// Normalisation by a window round each element. Across channels, a sample is a plane with one row for each channel.
#include "response.h"
#include "windows.h"

template <class S> APART void sumSquares(PerElement<S>& sum, const Window window, const Strip<S> strip, Places<S>& places, const S* in) {
    if (window.x.size > 1) places.locate(strip, window.x.inputs);
    sumNeighbours(sum, window, strip, places, [](i64, Wide<S> x) { return x * x; }, in);
}

// Turns each sum of squares into 1/d, and gives d^−β.
template <class S, class T> APART void respond(PerElement<S>& factors, PerElement<S>& sums, const Response<T> response, const Strip<S> strip) {
    response.withPower([&](auto power) { strip.each([&](i64 k) { factors[k] = power(sums[k] = 1 / response.base(sums[k])); }); });
}

template <class S> struct LocalResponse {
    using T = Wide<S>;
    S* out;
    T* steepness;  // d^(−β−1), which spares the backward pass every power
    const S* in;
    Window window;
    Response<T> response;
    static constexpr int cost = 12;

    FN void operator()(Team team, i64 row, i64 span) const {
        eachStrip<S>(team, row, span, window.inputs(), [&](const Strip<S>& strip) {
            const i64 at = strip.plane * window.inputs() + strip.first;
            Places<S> places;
            PerElement<S> inverse, factor;
            sumSquares(inverse, window, strip, places, in + at);
            respond(factor, inverse, response, strip);

            const auto finish = [&](i64 k, T x, T& y, T& steep) {
                y = x * factor[k];
                steep = factor[k] * inverse[k];
            };
            strip.each(finish, in + at, out + at, steepness + at);
        });
    }
};
KERNEL(Rows, LocalResponse, FLOATS)

template <class S> struct LocalResponseGrad {
    using T = Wide<S>;
    S* out;
    const S *grad, *in;
    const T* steepness;
    Window window;
    Response<T> response;
    static constexpr int cost = 12;

    FN void operator()(Team team, i64 row, i64 span) const {
        eachStrip<S>(team, row, span, window.inputs(), [&](const Strip<S>& strip) {
            const i64 at = strip.plane * window.inputs() + strip.first;
            Places<S> places;
            PerElement<S> squares, pull;
            sumSquares(squares, window, strip, places, in + at);
            const auto term = [](i64, T g, T x, T steep) { return g * (x * steep); };
            sumNeighbours(pull, window.mirrored(), strip, places, term, grad + at, in + at, steepness + at);

            const auto finish = [&](i64 k, T g, T x, T steep, T& dx) {
                dx = g * (steep * response.base(squares[k])) + response.slope() * x * pull[k];
            };
            strip.each(finish, grad + at, in + at, steepness + at, out + at);
        });
    }
};
KERNEL(Rows, LocalResponseGrad, FLOATS)

// A strip's elements less their windows' means. Differences from the centre are summed, so a large mean loses nothing.
template <class S, class T = Wide<S>> struct Centred {
    Places<S> places;
    PerElement<S> centre, deviation;
    PerElement<S> share, padding;  // the weight of one input in the mean, and that of all the padding

    APART Centred(const Window window, f64 area, const Strip<S> strip, const S* in) {
        places.locate(strip, window.x.inputs);
        strip.each([&](i64 k, T x) { centre[k] = x; }, in);
        sumNeighbours(deviation, window, strip, places, [&](i64 k, T x) { return centre[k] - x; }, in);
        strip.each([&](i64 k) {
            const T divisor = window.divisor<T>(area, places.row[k], places.column[k]);
            share[k] = 1 / divisor;
            padding[k] = (divisor - T(window.covered(places.row[k], places.column[k]))) * share[k];
            deviation[k] = deviation[k] * share[k] + padding[k] * centre[k];
        });
    }
};

template <class S> struct SubtractMean {
    using T = Wide<S>;
    S* out;
    T* shares;  // one plane, for the backward pass
    const S* in;
    Window window;
    f64 area;
    static constexpr int cost = 24;

    FN void operator()(Team team, i64 row, i64 span) const {
        eachStrip<S>(team, row, span, window.inputs(), [&](const Strip<S>& strip) {
            const i64 at = strip.plane * window.inputs() + strip.first;
            const Centred<S> centred(window, area, strip, in + at);
            strip.each([&](i64 k, T& y) { y = centred.deviation[k]; }, out + at);
            if (strip.plane == 0) strip.each([&](i64 k, T& share) { share = centred.share[k]; }, shares + at);
        });
    }
};
KERNEL(Rows, SubtractMean, FLOATS)

template <class S> struct SubtractMeanGrad {
    using T = Wide<S>;
    S* out;
    const S* grad;
    const T* shares;
    Window window;
    static constexpr int cost = 24;

    FN void operator()(Team team, i64 row, i64 span) const {
        eachStrip<S>(team, row, span, window.inputs(), [&](const Strip<S>& strip) {
            const i64 at = strip.plane * window.inputs() + strip.first;
            Places<S> places;
            places.locate(strip, window.x.inputs);
            PerElement<S> sum;
            const auto term = [](i64, T g, T share) { return g * share; };
            sumNeighbours(sum, window.mirrored(), strip, places, term, grad + at, shares + strip.first);
            strip.each([&](i64 k, T g, T& dx) { dx = g - sum[k]; }, grad + at, out + at);
        });
    }
};
KERNEL(Rows, SubtractMeanGrad, FLOATS)

template <class S> struct LocalContrast {
    using T = Wide<S>;
    S* out;
    T *factors, *pulls, *pivots;  // d^−β; x·d^(−β−1); and pᵢ such that ∂Sᵢ/∂xⱼ = 2(xⱼ − pᵢ)
    const S* in;
    Window window;
    f64 area;
    Response<T> response;
    static constexpr int cost = 48;

    FN void operator()(Team team, i64 row, i64 span) const {
        eachStrip<S>(team, row, span, window.inputs(), [&](const Strip<S>& strip) {
            const i64 at = strip.plane * window.inputs() + strip.first;
            const Centred<S> centred(window, area, strip, in + at);
            PerElement<S> inverse, power;
            const auto term = [&](i64 k, T x) {
                const T deviation = x - centred.centre[k] + centred.deviation[k];
                return deviation * deviation;
            };
            sumNeighbours(inverse, window, strip, centred.places, term, in + at);
            respond(power, inverse, response, strip);

            const auto finish = [&](i64 k, T& y, T& factor, T& pull, T& pivot) {
                factor = power[k];
                y = centred.centre[k] * factor;
                pull = y * inverse[k];
                pivot = (centred.centre[k] - centred.deviation[k]) * (1 + centred.padding[k]);
            };
            strip.each(finish, out + at, factors + at, pulls + at, pivots + at);
        });
    }
};
KERNEL(Rows, LocalContrast, FLOATS)

template <class S> struct LocalContrastGrad {
    using T = Wide<S>;
    S* out;
    const S *grad, *in;
    const T *factors, *pulls, *pivots;
    Window window;
    Response<T> response;
    static constexpr int cost = 48;

    FN void operator()(Team team, i64 row, i64 span) const {
        eachStrip<S>(team, row, span, window.inputs(), [&](const Strip<S>& strip) {
            const i64 at = strip.plane * window.inputs() + strip.first;
            Places<S> places;
            places.locate(strip, window.x.inputs);
            PerElement<S> centre, sum;
            strip.each([&](i64 k, T x) { centre[k] = x; }, in + at);
            const auto term = [&](i64 k, T g, T pull, T pivot) { return g * pull * (centre[k] - pivot); };
            sumNeighbours(sum, window.mirrored(), strip, places, term, grad + at, pulls + at, pivots + at);

            const auto finish = [&](i64 k, T g, T factor, T& dx) { dx = g * factor + response.slope() * sum[k]; };
            strip.each(finish, grad + at, factors + at, out + at);
        });
    }
};
KERNEL(Rows, LocalContrastGrad, FLOATS)
