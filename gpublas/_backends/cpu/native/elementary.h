// Elementary functions for kernels, as branch-free polynomials that vectorise. They are good to a few ulp, and NaN,
// infinities and subnormals behave as in libm. Coefficients that are not plain fractions are Chebyshev fits.
#pragma once
#include "functor.h"
#include "polynomial.h"

FN f32 abs(f32 x) { return __builtin_fabsf(x); }
FN f32 sqrt(f32 x) { return __builtin_sqrtf(x); }
FN f32 fma(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
FN f32 withSignOf(f32 x, f32 sign) { return __builtin_copysignf(x, sign); }

FN f64 abs(f64 x) { return __builtin_fabs(x); }
FN f64 sqrt(f64 x) { return __builtin_sqrt(x); }
FN f64 fma(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
FN f64 withSignOf(f64 x, f64 sign) { return __builtin_copysign(x, sign); }

// How T is stored.
template <class T> struct Format {
    static constexpr bool SINGLE = same<T, f32>;
    using Bits = Choose<SINGLE, u32, u64>;
    static constexpr int FRACTION_BITS = SINGLE ? 23 : 52, BIAS = SINGLE ? 127 : 1023;
    static constexpr T LEAST_NORMAL = SINGLE ? 0x1p-126 : 0x1p-1022;
    static constexpr T ROUNDER = SINGLE ? 0x1.8p23 : 0x1.8p52;  // adding it leaves the nearest integer in the low bits
    static constexpr T LEAST_LOG = SINGLE ? -104 : -746, GREATEST_LOG = SINGLE ? 89 : 710;  // eˣ is 0 or inf from here

    // ln 2 in two parts, the first short enough that its products with exponents are exact.
    static constexpr T LN2_HEAD = SINGLE ? 0x1.62e4p-1 : 0x1.62e42feep-1;
    static constexpr T LN2_TAIL = SINGLE ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;
};

FN f32 powerOfTwo(i32 n) { return bitCast<f32>(u32(n + 127) << 23); }
FN f64 powerOfTwo(i64 n) { return bitCast<f64>(u64(n + 1023) << 52); }

// eˣ = 2ⁿ·(1 + fraction). `tail` is what rounding has left out of x.
template <class T> struct Exponential {
    using F = Format<T>;
    using Whole = Choose<F::SINGLE, i32, i64>;
    Whole n;
    T fraction;

    FN explicit Exponential(T x, T tail = T(-0.0)) {
        const T shifted = x * T(1.4426950408889634) + F::ROUNDER, whole = shifted - F::ROUNDER;
        const T r = (x - whole * F::LN2_HEAD) + (tail - whole * F::LN2_TAIL);
        n = bitCast<Whole>(shifted) - bitCast<Whole>(F::ROUNDER);
        fraction = r + r * r * beyondLinear(r);
    }

    // (eʳ − 1 − r)/r² within ±½ ln 2.
    static FN T beyondLinear(T r) {
        if constexpr (F::SINGLE) return hornerInPairs(r, 0.5, 0.166665763, 0.0416665561, 0.00836317893, 0.0013926184);
        else return hornerInPairs(r, 0.5000000000000001, 0.16666666666666669, 0.04166666666662413, 0.008333333333330062,
                                  0.0013888888917213717, 0.00019841269863053618, 2.4801521295954376e-05,
                                  2.7557268459997064e-06, 2.7620088445409746e-07, 2.510038549551032e-08);
    }

    // 2ᵖᵒʷᵉʳ·(1 + fraction), for a power of a normal number.
    FN T times(Whole power) const { return powerOfTwo(power) * fraction + powerOfTwo(power); }

    // 2ⁿ is applied in two halves, as it may be out of range itself.
    FN T value() const {
        const Whole half = Whole(typename F::Bits(n + 2 * F::BIAS) >> 1) - F::BIAS;
        return times(half) * powerOfTwo(n - half);
    }

    // For n ≤ BIAS.
    FN T minusOne() const { return powerOfTwo(n) * fraction + (powerOfTwo(n) - 1); }
};

// x = 2ⁿ·(1 + fraction), with 1 + fraction in [√½, √2)
template <class T> struct Logarithm {
    using F = Format<T>;
    using Bits = typename F::Bits;
    T n, fraction;

    // For a normal x.
    FN explicit Logarithm(T x) {
        const Bits one = bitCast<Bits>(T(1)), moved = bitCast<Bits>(x) + (one - bitCast<Bits>(T(0.7071067811865476)));
        const Bits biased = moved >> F::FRACTION_BITS;
        n = bitCast<T>(biased | bitCast<Bits>(F::ROUNDER)) - (F::ROUNDER + F::BIAS);
        fraction = bitCast<T>(bitCast<Bits>(x) - (biased << F::FRACTION_BITS) + one) - 1;
    }

    static FN Logarithm ofAny(T x) {
        const bool subnormal = x < F::LEAST_NORMAL;
        Logarithm split(subnormal ? x * T(0x1p64) : x);
        split.n = subnormal ? split.n - 64 : split.n;
        return split;
    }

    // ln(1 + fraction) + small, by ln(1 + fraction) = 2·artanh(s) = fraction − s·(fraction − ⅔s² − …)
    FN T ofFraction(T small = T(-0.0)) const {
        const T s = fraction / (fraction + 2), q = s * s;
        const T series = F::SINGLE ? horner(q, 0.666666865, 0.39988777, 0.295800537)
                                   : hornerInPairs(q, 0.666666666666667, 0.39999999999899444, 0.2857142862600327,
                                                   0.22222211130259878, 0.18182889455674947, 0.15331710618210767,
                                                   0.14616585424888667);
        return fraction + (small - s * (fraction - q * series));
    }

    FN T natural() const { return n * F::LN2_HEAD + ofFraction(n * F::LN2_TAIL); }

    // `usual` where x is positive and finite, and elsewhere what a logarithm of x is.
    static FN T orSpecial(T x, T usual) {
        const T special = x == 0 ? -infinity<T>() : x < 0 ? T(__builtin_nan("")) : x;
        return (x > 0) & (x < infinity<T>()) ? usual : special;
    }
};

namespace elementary {

// x between a negative bound and GREATEST_LOG, or NaN. GCC makes nine instructions of the two tests on reals. But negative
// ones are ordered like unsigned integers, and positive ones like signed integers, which have a minimum in one.
template <class T> FN T asExponent(T x, T least) {
    if constexpr (Format<T>::SINGLE) {
        const i32 bits = lesser(i32(lesser(bitCast<u32>(x), bitCast<u32>(least))), bitCast<i32>(Format<T>::GREATEST_LOG));
        return bitCast<T>(bits | -i32(x != x));
    } else {
        return lesser(greater(x, least), Format<T>::GREATEST_LOG);
    }
}

template <class T> FN T exp(T x) { return Exponential(asExponent(x, Format<T>::LEAST_LOG)).value(); }

template <class T> FN T expOfNegative(T x) {
    const Exponential e(greater(x, Format<T>::LEAST_LOG));
    return e.times(e.n + 64) * T(0x1p-64);
}

// The sum hides an underflow, so this needs less care than `exp`.
template <class T> FN T onePlusExp(T x) {
    const Exponential e(asExponent(x, T(-40)));
    return 1 + 2 * e.times(e.n - 1);
}

template <class T> FN T expm1(T x) {
    Exponential e(asExponent(x, T(-40)));
    const bool beyond = e.n > Format<T>::BIAS;
    e.n -= beyond;
    return e.minusOne() * (beyond ? T(2) : T(1));
}

template <class T> FN T tanh(T x) {
    const T e = Exponential(2 * lesser(abs(x), T(20))).minusOne();
    return withSignOf(e / (e + 2), x);
}

template <class T> FN T log(T x) { return Logarithm<T>::orSpecial(x, Logarithm<T>::ofAny(x).natural()); }

template <class T> FN T logOfNormal(T x) { return Logarithm(x).natural(); }

template <class T> FN T log1p(T x) {
    Logarithm split(1 + x);
    split.fraction = split.n == 0 ? x : split.fraction;  // which 1 + x has rounded
    return split.orSpecial(1 + x, split.natural());
}

}  // namespace elementary

// As overloads, so that an argument converts to one of the two types as it would for libm.
#define ELEMENTARY(name)                               \
    FN f32 name(f32 x) { return elementary::name(x); } \
    FN f64 name(f64 x) { return elementary::name(x); }
ELEMENTARY(exp)
ELEMENTARY(expOfNegative)
ELEMENTARY(onePlusExp)
ELEMENTARY(expm1)
ELEMENTARY(tanh)
ELEMENTARY(log)
ELEMENTARY(logOfNormal)
ELEMENTARY(log1p)
#undef ELEMENTARY

FN f64 erfc(f64 x) { return __builtin_erfc(x); }

FN f32 erfc(f32 x) {
    // A least-squares fit of exp(z²)·erfc(z)/t, within 3e-8 for z in [0, 11].
    const f32 z = lesser(abs(x), 11.f), t = 2 / (2 + z);
    const f32 tail = expOfNegative(-z * z) * t *
                     horner(t - 0.5f, 0.510791358f, 0.687160972f, 0.55894271f, 0.145740249f, -0.172006214f,
                            -0.102911535f, 0.0971061804f, 0.0463926398f, -0.0663686046f, 0.010663552f);
    return x < 0 ? 2 - tail : tail;
}
