// The rarer elementwise functions of one array. Each is libm's on CUDA, and on the CPU a formula that vectorises.
#include "libm.h"

#ifdef __CUDACC_RTC__
#define BACKEND_FORM(name, formula) LIBM_OF(name, x)
#else
#define BACKEND_FORM(name, formula) formula

// Above 80, eˣ may overflow where eˣ/2 does not, so that is formed from its root.
template <class T> FN T sinhOf(T x) {
    const T a = lesser(abs(x), Format<T>::GREATEST_LOG + 1), e = Exponential(a > 80 ? a / 2 : a).minusOne();
    return withSignOf(e / 2 * (a > 80 ? e : 1 + 1 / (e + 1)), x);
}

template <class T> FN T coshOf(T x) {
    const Exponential e(lesser(abs(x), Format<T>::GREATEST_LOG + 1));
    const T half = e.times(e.n - 3) * 4;  // eˣ/2, in two factors that are in range
    return half + T(0.25) / half;
}

// ln(1 + excess), or for a large x, where the excess may have overflowed, ln 2x.
template <class T> FN T logOfExcess(T excess, T x) {
    const bool large = x > T(same<T, f32> ? 0x1p14 : 0x1p28);
    return log1p(large ? x - 1 : excess) + (large ? T(0.6931471805599453) : T(0));
}

template <class T> FN T arcSinhOf(T x) {
    const T a = abs(x);
    return withSignOf(logOfExcess(a + a * a / (1 + sqrt(1 + a * a)), a), x);
}

template <class T> FN T arcCoshOf(T x) { return logOfExcess((x - 1) + sqrt((x - 1) * (abs(x - 1) + 2)), x); }
template <class T> FN T arcTanhOf(T x) { return withSignOf(log1p(2 * abs(x) / (1 - abs(x))) / 2, x); }

FN f64 erfOf(f64 x) { return LIBM(erf)(x); }

FN f32 erfOf(f32 x) {
    const f32 series = horner(x * x, 1.f, -1 / 3.f, 1 / 10.f, -1 / 42.f, 1 / 216.f, -1 / 1320.f, 1 / 9360.f, -1 / 75600.f);
    return abs(x) < 0.75f ? x * (1.12837917f * series) : withSignOf(1 - erfc(abs(x)), x);
}

// The exponent is added last, so that a power of the base gives a whole number.
template <class T> FN T log2Of(T x) {
    const auto split = Logarithm<T>::ofAny(x);
    return split.orSpecial(x, split.n + split.ofFraction() * T(1.4426950408889634));
}

template <class T> FN T log10Of(T x) {
    constexpr T HEAD = 0x1.3441p-2, TAIL = 0x1.a84fbcff7989p-21;  // log₁₀ 2, in parts as ln 2 is
    const auto split = Logarithm<T>::ofAny(x);
    return split.orSpecial(x, split.n * HEAD + (split.n * TAIL + split.ofFraction() * T(0.4342944819032518)));
}
#endif

#define FUNCTION(Name, name, formula, additions)                           \
    template <class T> struct Name {                                       \
        static constexpr int cost = additions;                             \
        FN T operator()(T x) const { return BACKEND_FORM(name, formula); } \
    };

FUNCTION(Sinh, sinh, sinhOf(x), 8)
KERNEL(Map, Sinh, REALS)
FUNCTION(Cosh, cosh, coshOf(x), 8)
KERNEL(Map, Cosh, REALS)
FUNCTION(ArcSinh, asinh, arcSinhOf(x), 12)
KERNEL(Map, ArcSinh, REALS)
FUNCTION(ArcCosh, acosh, arcCoshOf(x), 12)
KERNEL(Map, ArcCosh, REALS)
FUNCTION(ArcTanh, atanh, arcTanhOf(x), 12)
KERNEL(Map, ArcTanh, REALS)
FUNCTION(Erf, erf, erfOf(x), 12)
KERNEL(Map, Erf, REALS)
FUNCTION(Expm1, expm1, withSignOf(expm1(x), x), 6)
KERNEL(Map, Expm1, REALS)
FUNCTION(Floor, floor, LIBM_OF(floor, x), 1)
KERNEL(Map, Floor, REALS)
FUNCTION(Ceil, ceil, LIBM_OF(ceil, x), 1)
KERNEL(Map, Ceil, REALS)
FUNCTION(Trunc, trunc, LIBM_OF(trunc, x), 1)
KERNEL(Map, Trunc, REALS)

// CUDA's own logarithms can miss a whole result by an ulp.
template <class T> struct Log2 {
    static constexpr int cost = 8;
    FN T operator()(T x) const {
#ifdef __CUDACC_RTC__
        int exponent;
        return ::frexp(x, &exponent) == T(0.5) ? T(exponent - 1) : ::log2(x);
#else
        return log2Of(x);
#endif
    }
};
KERNEL(Map, Log2, REALS)

template <class T> struct Log10 {
    static constexpr int cost = 8;
    FN T operator()(T x) const {
#ifdef __CUDACC_RTC__
        return T(::log10(f64(x)));
#else
        return log10Of(x);
#endif
    }
};
KERNEL(Map, Log10, REALS)

template <class T> struct IsNan {
    FN b8 operator()(T x) const { return {u8(x != x)}; }
};
KERNEL(Map, IsNan, REALS)

template <class T> struct IsInf {
    FN b8 operator()(T x) const { return {u8(abs(x) == infinity<T>())}; }
};
KERNEL(Map, IsInf, REALS)

template <class T> struct SignBit {
    FN b8 operator()(T x) const { return {u8(bitCast<Choose<same<T, f32>, i32, i64>>(x) < 0)}; }
};
KERNEL(Map, SignBit, REALS)
