// Elementwise functions of one array. tanh and the sigmoid are in activations.cu.
#include "libm.h"

template <class T> struct Negative {
    FN T operator()(T x) const { return -x; }
};
KERNEL(Map, Negative, SIMPLE)

template <class T> struct Absolute {
    FN T operator()(T x) const {
        if constexpr (isReal<T>) return abs(x);
        else return x < 0 ? -x : x;
    }
};
KERNEL(Map, Absolute, SIGNED)

template <class T> struct Signum {
    FN T operator()(T x) const { return signOf(x); }
};
KERNEL(Map, Signum, SIGNED)

template <class T> struct Exp {
    static constexpr int cost = 4;
    FN T operator()(T x) const { return exp(x); }
};
KERNEL(Map, Exp, REALS)

template <class T> struct Log {
    static constexpr int cost = 6;
    FN T operator()(T x) const { return log(x); }
};
KERNEL(Map, Log, REALS)

template <class T> struct Log1p {
    static constexpr int cost = 8;
    FN T operator()(T x) const { return withSignOf(log1p(x), x); }  // for −0
};
KERNEL(Map, Log1p, REALS)

template <class T> struct Sqrt {
    static constexpr int cost = 2;
    FN T operator()(T x) const { return sqrt(x); }
};
KERNEL(Map, Sqrt, REALS)

// To a multiple of 1/scale, or with `coarse` of scale. A value too large to scale has no such digits to lose.
template <class T> struct RoundTo {
    f64 scale;
    i64 coarse;
    static constexpr int cost = 2;

    FN T operator()(T x) const {
        const T s = T(scale);
        if (s == 1) return nearestWhole(x);
        const T whole = nearestWhole(coarse ? x / s : x * s);
        return abs(whole) < infinity<T>() ? (coarse ? (whole == 0 ? whole : whole * s) : whole / s) : x;
    }
};
KERNEL(Map, RoundTo, REALS)

template <class T> struct IsFinite {
    FN b8 operator()(T x) const { return {u8(abs(x) < infinity<T>())}; }
};
KERNEL(Map, IsFinite, REALS)
