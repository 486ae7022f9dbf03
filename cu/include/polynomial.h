// Polynomials with constant coefficients, which are listed from the lowest power up.
#pragma once
#include "types.h"

template <class T> FN T horner(T, f64 constant) { return T(constant); }
template <class T, class... Higher> FN T horner(T x, f64 constant, Higher... higher) {
    return T(constant) + x * horner(x, higher...);
}

// Horner's rule on pairs of terms, which halves the chain of operations that wait for each other.
template <class T, class... Higher> FN T hornerInPairs(T x, f64 constant, f64 linear, Higher... higher) {
    const T pair = horner(x, constant, linear);
    if constexpr (sizeof...(Higher) == 0) return pair;
    else if constexpr (sizeof...(Higher) == 1) return pair + x * x * horner(x, higher...);
    else return pair + x * x * hornerInPairs(x, higher...);
}
