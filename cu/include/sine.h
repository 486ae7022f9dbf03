// The sine and cosine of a small angle, by Taylor's series.
#pragma once
#include "types.h"

// The terms up to r^(2·LAST) of the cosine, 1 − r²/(1·2) + r⁴/(1·2·3·4) − …, or with ODD, of sin r / r = 1 − r²/(2·3) + …
template <int ODD, int LAST, int K = 1, class T> FN T circularSeries(T square, f64 coefficient = 1) {
    if constexpr (K > LAST) {
        return T(coefficient);
    } else {
        const f64 next = -coefficient / ((2 * K + ODD - 1) * (2 * K + ODD));
        return T(coefficient) + square * circularSeries<ODD, LAST, K + 1>(square, next);
    }
}

// Within ±π/2.
template <class T> FN T smallSine(T x) { return x * circularSeries<1, same<T, f32> ? 6 : 10>(x * x); }
