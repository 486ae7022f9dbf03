// Activations. Each gives its value at x, and its slope from `kept`: the output, or the input where that is needed.
// `a` and `b` are its parameters. The table in gpublas/nn/_activations.py names them and says what is kept.

#define ACTIVATION(Name, work, value, slope)                                       \
    template <class T> struct Name {                                               \
        f64 a, b;                                                                  \
        static constexpr int cost = work;                                          \
        FN T operator()(T x) const { return value; }                               \
    };                                                                             \
    template <class T> struct Name##Grad {                                         \
        f64 a, b;                                                                  \
        static constexpr int cost = work;                                          \
        FN T operator()(T grad, T kept) const { return slope; }                    \
    };

ACTIVATION(Sigmoid, 4, sigmoid(x), grad * kept * (1 - kept))
KERNEL(Map, Sigmoid, REALS)
KERNEL(Map, SigmoidGrad, REALS)

ACTIVATION(Tanh, 4, tanh(x), grad * (1 - kept * kept))
KERNEL(Map, Tanh, REALS)
KERNEL(Map, TanhGrad, REALS)

ACTIVATION(Relu, 1, x < 0 ? T(0) : x, kept > 0 ? grad : T(0))
KERNEL(Map, Relu, REALS)
KERNEL(Map, ReluGrad, REALS)

// `value` where x is positive, and slope·value elsewhere. With an array of slopes, it is both passes of PRelu.
template <class T> struct Leak {
    FN T operator()(T value, T x, T slope) const { return x > 0 ? value : slope * value; }
};
KERNEL(Map, Leak, REALS)

template <class T> struct LeakSlopeGrad : Plus<T> {
    FN T operator()(i64, T grad, T x) const { return x > 0 ? T(0) : grad * x; }
};
KERNEL(Reduce, LeakSlopeGrad, REALS)

ACTIVATION(LeakyRelu, 1, Leak<T>{}(x, x, T(a)), Leak<T>{}(grad, kept, T(a)))
KERNEL(Map, LeakyRelu, REALS)
KERNEL(Map, LeakyReluGrad, REALS)

ACTIVATION(Elu, 4, x > 0 ? x : T(a) * expm1(x), kept > 0 ? grad : grad * T(a) * exp(kept))
KERNEL(Map, Elu, REALS)
KERNEL(Map, EluGrad, REALS)

ACTIVATION(SoftPlus, 6, softPlus(x), grad * sigmoid(kept))
KERNEL(Map, SoftPlus, REALS)
KERNEL(Map, SoftPlusGrad, REALS)

// The standard normal distribution at x. In f32, its tail is the bell times a rational function, which is fitted to
// within 2e-9. So Φ and the density share one exponential.
template <class T> struct Gaussian {
    T x, z = lesser(abs(x), T(same<T, f32> ? 15 : 40)), bell = expOfNegative(z * T(-0.5) * z);

    FN T density() const { return bell * T(0.3989422804014327); }

    FN T cdf() const {
        if constexpr (same<T, f64>) return erfc(x * T(-0.7071067811865476)) / 2;
        const T tail = bell * (horner(z, 0.5, 0.424044709, 0.172723567, 0.0371017084, 0.00359501132) /
                               horner(z, 1, 1.64597407, 1.15874306, 0.441728554, 0.0930118329, 0.00901110702));
        return x < 0 ? tail : 1 - tail;
    }
};

ACTIVATION(Gelu, 6, x * Gaussian<T>{x}.cdf(), grad * (Gaussian<T>{kept}.cdf() + kept * Gaussian<T>{kept}.density()))
KERNEL(Map, Gelu, REALS)
KERNEL(Map, GeluGrad, REALS)

// (1 + tanh u)/2 is sigmoid(2u), which keeps its relative accuracy far to the left.
template <class T> struct TanhCdf {
    static constexpr T LINEAR = T(1.5957691216057308), CUBIC = T(1.5957691216057308 * 0.044715);
    T x, value = sigmoid(x * (LINEAR + CUBIC * x * x));

    // x times the slope. Where the curve is flat, x³ may have overflowed.
    FN T xSlope() const {
        const T bell = value * (1 - value);
        return bell > 0 ? bell * x * (LINEAR + 3 * CUBIC * x * x) : T(0);
    }
};

ACTIVATION(GeluTanh, 4, x * TanhCdf<T>{x}.value, grad * (TanhCdf<T>{kept}.value + TanhCdf<T>{kept}.xSlope()))
KERNEL(Map, GeluTanh, REALS)
KERNEL(Map, GeluTanhGrad, REALS)

ACTIVATION(Silu, 4, x * sigmoid(x), grad * sigmoid(kept) * (1 + kept * (1 - sigmoid(kept))))
KERNEL(Map, Silu, REALS)
KERNEL(Map, SiluGrad, REALS)

ACTIVATION(Clamp, 1, x < T(a) ? T(a) : x > T(b) ? T(b) : x, (kept > T(a)) & (kept < T(b)) ? grad : T(0))
KERNEL(Map, Clamp, REALS)
KERNEL(Map, ClampGrad, REALS)
