// Powers, rounding and the gamma function, which few kernels need.
#pragma once
#include "functor.h"

#ifdef __CUDACC_RTC__
#define LIBM(name) ::name
#else
#define LIBM(name) __builtin_##name
#endif
#define LIBM_OF(name, ...) T(same<T, f32> ? LIBM(name##f)(__VA_ARGS__) : LIBM(name)(__VA_ARGS__))

FN f32 gammaOf(f32 x) { return LIBM(tgammaf)(x); }
FN f32 logGammaOf(f32 x) { return LIBM(lgammaf)(x); }
FN f32 floorOf(f32 x) { return LIBM(floorf)(x); }
FN f64 floorOf(f64 x) { return LIBM(floor)(x); }

// The nearest whole number, ties to even. From WHOLE up there are no fractions, so the addition does the rounding.
template <class T> FN T nearestWhole(T x) {
    constexpr T WHOLE = same<T, f32> ? 0x1p23 : 0x1p52;
    return abs(x) < WHOLE ? withSignOf(abs(x) + WHOLE - WHOLE, x) : x;
}

// Wraps round on overflow. A negative exponent gives the true value cut to a whole number, and 0 for a base of 0.
FN i64 raised(i64 x, i64 y) {
    if (y < 0) return x == 1 || x == -1 ? (y & 1 ? x : 1) : 0;
    u64 result = 1;
    for (u64 square = x; y; y >>= 1, square *= square)
        if (y & 1) result *= square;
    return result;
}

#if defined(__CUDACC_RTC__) || !(defined(__FMA__) || defined(__aarch64__))
FN f32 raised(f32 x, f32 y) { return LIBM(powf)(x, y); }
FN f64 raised(f64 x, f64 y) { return LIBM(pow)(x, y); }
#else
// A number with twice T's digits, and sums and products that keep them.
template <class T> struct Doubled {
    T head, tail;

    // For |a| ≥ |b|, or an `a` of 0.
    static FN Doubled sum(T a, T b) { return {a + b, b - ((a + b) - a)}; }
    static FN Doubled product(T a, T b) { return {a * b, fma(a, b, -(a * b))}; }

    FN Doubled operator+(Doubled smaller) const {
        const Doubled heads = sum(head, smaller.head);
        return {heads.head, heads.tail + (tail + smaller.tail)};
    }

    FN Doubled operator*(Doubled other) const {
        const Doubled heads = product(head, other.head);
        return {heads.head, heads.tail + head * other.tail + tail * other.head};
    }
};

// ln x for a positive, finite x. With x = 2ⁿ·(1 + f) and s = f/(f + 2), it is n·ln 2 + 2s + s³·(⅔ + ⅖s² + …).
template <class T> FN Doubled<T> doubledLog(T x) {
    using D = Doubled<T>;
    const auto [n, f] = Logarithm<T>::ofAny(x);
    const T rough = f / (f + 2);
    const D s{rough, fma(-rough, f, f - 2 * rough) * (T(0.5) - rough / 2)}, square = s * s;
    const T q = square.head;
    const T rest = same<T, f32> ? horner(q, 0.400000155, 0.285622358, 0.230482385)
                                : hornerInPairs(q, 0.40000000000000024, 0.2857142857133851, 0.2222222227110234,
                                                0.1818180824754454, 0.15385574796462176, 0.13285957435189455,
                                                0.12913617672223007);
    const D series = D{T(2 / 3.), T(same<T, f32> ? -1.98682149e-8 : 3.700743415417188e-17)} + D{q * rest, T(-0.0)};
    const D total = D{n * Format<T>::LN2_HEAD, n * Format<T>::LN2_TAIL} + D{2 * s.head, 2 * s.tail} + square * s * series;
    return D::sum(total.head, total.tail);
}

// exp(y·ln|x|) without branches, so that it vectorises. exp magnifies its argument's error, so that is doubled.
template <class T> FN T realPower(T x, T y) {
    const T size = abs(x), inf = infinity<T>();
    const bool ordinary = (size > 0) & (size < inf);
    const Doubled<T> logarithm = doubledLog(size), product = Doubled<T>::product(logarithm.head, y);
    const T exponent = ordinary ? product.head : y * (size == 0 ? -inf : size);
    const T head = lesser(greater(exponent, Format<T>::LEAST_LOG), Format<T>::GREATEST_LOG);
    const T magnitude = Exponential(head, head == exponent ? product.tail + logarithm.tail * y : T(0)).value();

    const bool whole = floorOf(y) == y, odd = whole & (floorOf(y / 2) != y / 2);
    const T positive = (y == 0) | (size == 1) ? T(1) : magnitude;
    const bool undefined = (x < 0) & ordinary & !whole;
    return undefined ? T(__builtin_nan("")) : withSignOf(positive, odd ? x : T(1));
}

FN f32 raised(f32 x, f32 y) { return realPower(x, y); }
FN f64 raised(f64 x, f64 y) { return realPower(x, y); }
#endif
