// The circular functions and their inverses. Each has a usual form that the CPU can vectorise.
#include "pair.h"
#include "sine.h"

constexpr f64 HALF_PI = 1.5707963267948966;

// For a finite |x| > 2¹⁹, the r of x = quarters·π/2 + r, with `quarters` right modulo 4. CUDA's own sin and cos would
// keep their limbs in local memory. |x| is an integer times 2^exponent, so only six limbs of 2/π matter.
FN f64 reducedAngle(f64 x, i64& quarters) {
    static const u32 TWO_OVER_PI[] = {  // two limbs before the binary point, and the rest after it
        0x00000000, 0x00000000, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041,
        0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e,
        0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b, 0xbdf9283b,
        0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d,
        0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046, 0xfc7b6bab,
    };
    const u64 bits = bitCast<u64>(abs(x)), whole = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
    const int first = int(bits >> 52) - 1075 + 62;  // the bit of the table that counts for 2 in 2^exponent·2/π
    const u32* table = TWO_OVER_PI + first / 32;

    // whole·limbs modulo 2¹⁹², from the lowest limb up. It has two bits before the point.
    u64 high = 0, low = 0, lowCarry = 0, highCarry = 0, previous = 0;
    UNROLL
    for (int k = 5; k >= 0; k--) {
        const u64 limb = u32((u64(table[k]) << 32 | table[k + 1]) >> (32 - first % 32));
        const u64 term = limb * u32(whole) + lowCarry, sum = previous * (whole >> 32) + u32(term) + highCarry;
        lowCarry = term >> 32, highCarry = sum >> 32, previous = limb;
        low = low >> 32 | high << 32;
        high = high >> 32 | sum << 32;
    }
    const i64 nearest = i64((high + (1ULL << 61)) >> 62);
    const f64 r = (f64(i64(high << 2 | low >> 62)) * 0x1p-64 + f64(i64(low << 2 >> 1)) * 0x1p-127) * HALF_PI;
    quarters = x < 0 ? -nearest : nearest;
    return x < 0 ? -r : r;
}

// x = quarters·π/2 + r with |r| ≤ π/4, where Taylor's series is short.
template <class T> struct Quadrant {
    using Whole = Choose<same<T, f32>, i32, i64>;
    Whole quarters;
    T sine, cosine;  // of r

    static FN bool serves(T x) { return !(abs(x) > T(0x1p19)); }

    FN explicit Quadrant(T x) {
        constexpr T ROUNDER = same<T, f32> ? 0x1.8p23 : 0x1.8p52;  // adding it leaves the nearest integer in the low bits
        const T shifted = x * T(1 / HALF_PI) + ROUNDER;
        quarters = bitCast<Whole>(shifted);

        // The first two parts of π/2 have 33 bits, so their products with k are exact.
        const f64 k = shifted - ROUNDER, rest = x - k * 0x1.921fb544p0 - k * 0x1.0b4611a6p-34;
        expand(T(rest - k * 0x1.3198a2e037073p-69));
    }

    // Of any x, whether or not the constructor serves it.
    static FN Quadrant of(T x) {
        Quadrant angle(x);
        if (!serves(x)) {
            i64 count = 0;
            angle.expand(abs(x) == infinity<T>() ? x - x : T(reducedAngle(x, count)));
            angle.quarters = Whole(count);
        }
        return angle;
    }

    FN void expand(T r) {
        sine = r * circularSeries<1, same<T, f32> ? 4 : 8>(r * r);
        cosine = circularSeries<0, same<T, f32> ? 5 : 8>(r * r);
    }

    FN T tangent() const { return sineAfter(0) / sineAfter(1); }

    // Of x + turn·π/2.
    FN T sineAfter(int turn) const {
        const T value = (quarters + turn) & 1 ? cosine : sine;
        return (quarters + turn) & 2 ? -value : value;
    }
};

template <class T> struct Circular {
    static constexpr int cost = 8;
    FN bool isUsual(T x) const { return Quadrant<T>::serves(x); }
};

template <class T> struct Sin : Circular<T> {
    FN T operator()(T x) const { return Quadrant<T>::of(x).sineAfter(0); }
    FN T usual(T x) const { return Quadrant<T>(x).sineAfter(0); }
};
KERNEL(Map, Sin, REALS)

template <class T> struct Cos : Circular<T> {
    FN T operator()(T x) const { return Quadrant<T>::of(x).sineAfter(1); }
    FN T usual(T x) const { return Quadrant<T>(x).sineAfter(1); }
};
KERNEL(Map, Cos, REALS)

template <class T> struct Tan : Circular<T> {
    FN T operator()(T x) const { return Quadrant<T>::of(x).tangent(); }
    FN T usual(T x) const { return Quadrant<T>(x).tangent(); }
};
KERNEL(Map, Tan, REALS)

// The angle of the point (x, y), by a Chebyshev fit of the arctangent within π/8 of an axis or of a diagonal.
template <class T> FN T angleOf(T y, T x) {
    const bool steep = abs(y) > abs(x);
    const T low = steep ? abs(x) : abs(y), high = steep ? abs(y) : abs(x);
    const bool diagonal = low > T(0.41421356237309503) * high;
    const T t = (diagonal ? low - high : low) / (diagonal ? low + high : high), square = t * t;
    const T sum = same<T, f32> ? hornerInPairs(square, -0.333333313, 0.199995399, -0.142639503, 0.107436687, -0.0645171851)
                               : hornerInPairs(square, -0.3333333333333333, 0.19999999999995516, -0.14285714284665682,
                                               0.11111111015187018, -0.0909090457530649, 0.07692183125376892,
                                               -0.06664510525508936, 0.058581409048663276, -0.05085407834589481,
                                               0.03923044778479301, -0.019175404711104842);
    const T octant = (diagonal ? T(HALF_PI / 2) : T(0)) + (t + t * square * sum), quadrant = steep ? T(HALF_PI) - octant : octant;
    return withSignOf(x < 0 ? T(2 * HALF_PI) - quadrant : quadrant, y);
}

template <class T> struct Arc {
    static constexpr int cost = 12;
    FN bool isUsual(T) const { return true; }
};

// The arcsine of |x| is `angle`, or above ½, where it is `steep`, π/2 − 2·angle. A Chebyshev fit serves below ½.
template <class T> struct LowArcSine {
    bool steep;
    T angle;

    FN explicit LowArcSine(T x) : steep(abs(x) > T(0.5)) {
        const T square = steep ? (1 - abs(x)) / 2 : x * x, sine = steep ? sqrt(square) : abs(x);
        const T sum = same<T, f32> ? hornerInPairs(square, 0.166666724, 0.0749885507, 0.0450013801, 0.0265545422, 0.0380850236)
                                   : hornerInPairs(square, 0.16666666666666669, 0.07499999999998433, 0.04464285714635543,
                                                   0.030381944138531247, 0.02237217294214989, 0.017352392720869973,
                                                   0.013971212973552933, 0.011479177415184906, 0.01032281435018578,
                                                   0.005457506718640358, 0.01740087944269402, -0.014851887071247204,
                                                   0.028757851367421566);
        angle = sine + sine * square * sum;
    }
};

template <class T> struct ArcSin : Arc<T> {
    FN T operator()(T x) const { return LIBM_OF(asin, x); }
    FN T usual(T x) const {
        const LowArcSine<T> low(x);
        return withSignOf(low.steep ? T(HALF_PI) - 2 * low.angle : low.angle, x);
    }
};
KERNEL(Map, ArcSin, REALS)

template <class T> struct ArcCos : Arc<T> {
    FN T operator()(T x) const { return LIBM_OF(acos, x); }
    FN T usual(T x) const {
        const LowArcSine<T> low(x);
        const T angle = withSignOf(low.angle, x);
        return low.steep ? (x < 0 ? T(2 * HALF_PI) : T(0)) + 2 * angle : T(HALF_PI) - angle;
    }
};
KERNEL(Map, ArcCos, REALS)

template <class T> struct ArcTan : Arc<T> {
    FN T operator()(T x) const { return LIBM_OF(atan, x); }
    FN T usual(T x) const { return angleOf(x, T(1)); }
};
KERNEL(Map, ArcTan, REALS)

// Whether the squares of a point's coordinates can be summed with no loss.
template <class T> FN bool isModerate(T x, T y) {
    constexpr T LIMIT = same<T, f32> ? 0x1p50 : 0x1p450;
    return (abs(x) + abs(y) > 1 / LIMIT) & (abs(x) + abs(y) < LIMIT);
}

template <class T> struct OfPoint : Pair<T> {
    static constexpr int cost = 12;
    FN bool isUsual(T x, T y) const { return isModerate(this->left(x), this->right(y)); }
};

template <class T> struct PairArcTan : OfPoint<T> {
    FN T operator()(T x, T y) const { return LIBM_OF(atan2, this->left(x), this->right(y)); }
    FN T usual(T x, T y) const { return angleOf(this->left(x), this->right(y)); }
};
KERNEL(Map, PairArcTan, REALS)

template <class T> struct PairHypot : OfPoint<T> {
    FN T operator()(T x, T y) const { return LIBM_OF(hypot, this->left(x), this->right(y)); }
    FN T usual(T x, T y) const { return sqrt(this->left(x) * this->left(x) + this->right(y) * this->right(y)); }
};
KERNEL(Map, PairHypot, REALS)
