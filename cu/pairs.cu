// The rarer elementwise functions of two operands.
#include "pair.h"

FN f32 modulo(f32 x, f32 y) { return LIBM(fmodf)(x, y); }
FN f64 modulo(f64 x, f64 y) { return LIBM(fmod)(x, y); }

// The quotient rounded down, or with the option set, the remainder, which has the divisor's sign.
template <class T> struct PairDivMod : Pair<T> {
    static constexpr int cost = 8;

    FN T operator()(T x, T y) const {
        const T a = this->left(x), b = this->right(y);
        if constexpr (isReal<T>) {
            return b == 0 && !this->option ? a / b : fromRemainder(a, b, modulo(a, b));
        } else {
            if (b == 0 || b == -1) return this->option || b == 0 ? 0 : T(0 - u64(a));  // the processor would trap
            const T rest = a % b, borrow = rest != 0 && (rest < 0) != (b < 0);
            return this->option ? rest + borrow * b : a / b - borrow;
        }
    }

    // While the quotient is this small, a division in floating point is off by at most one.
    FN bool isUsual(T x, T y) const {
        const T a = this->left(x), b = this->right(y);
        if constexpr (isReal<T>) return (abs(a / b) < T(same<T, f32> ? 0x1p22 : 0x1p51)) & (abs(b) < infinity<T>());
        else return !(((u64(a) + (1ULL << 50)) | (u64(b) + (1ULL << 50))) >> 51) & (b != 0);
    }

    FN T usual(T x, T y) const {
        const T a = this->left(x), b = this->right(y);
        if constexpr (isReal<T>) {
            const T rest = fma(-floorOf(abs(a / b)), abs(b), abs(a));
            return fromRemainder(a, b, withSignOf(rest < 0 ? rest + abs(b) : rest, a));
        } else {
            // Next to ROUNDER, the low bits of an f64 count in ones. Only AVX-512 could convert vectors otherwise.
            constexpr f64 ROUNDER = 0x1.8p52;
            const u64 zero = bitCast<u64>(ROUNDER);
            const f64 p = bitCast<f64>(zero + a) - ROUNDER, q = bitCast<f64>(zero + b) - ROUNDER, whole = floorOf(p / q);
            return T(bitCast<u64>((this->option ? p - whole * q : whole) + ROUNDER) - zero);
        }
    }

    // `rest` is exact, and has a's sign. The quotient is taken from it, so that the two always agree.
    FN T fromRemainder(T a, T b, T rest) const {
        const bool borrows = (rest != 0) & ((rest < 0) != (b < 0));
        const T nearly = (a - rest) / b - (borrows ? T(1) : T(0)), below = floorOf(nearly);
        const T quotient = withSignOf(nearly - below > T(0.5) ? below + 1 : below, a / b);
        return this->option ? withSignOf(borrows ? rest + b : rest, b) : quotient;
    }
};
KERNEL(Map, PairDivMod, SIGNED)

// To the left, or with the option set, to the right. A negative count shifts every bit out.
template <class T> struct PairShift : Pair<T> {
    FN T operator()(T x, T y) const {
        using U = Choose<sizeof(T) == 8, u64, u32>;
        constexpr U BITS = 8 * sizeof(T);
        const U a = this->left(x), count = this->right(y), sign = T(a) < 0 ? ~U(0) : 0, few = count % BITS;
        const U leftward = count < BITS ? a << few : 0, rightward = (count < BITS ? (a ^ sign) >> few : 0) ^ sign;
        return T(this->option ? rightward : leftward);
    }
};
KERNEL(Map, PairShift, INTEGERS)

template <class T> struct PairCopySign : Pair<T> {
    FN T operator()(T x, T y) const { return withSignOf(this->left(x), this->right(y)); }
};
KERNEL(Map, PairCopySign, REALS)

template <class T> struct PairLogAddExp : Pair<T> {
    static constexpr int cost = 12;
    FN T operator()(T x, T y) const {
        const T a = this->left(x), b = this->right(y);
        return greater(a, b) + softPlus(a == b ? T(0) : -abs(a - b));  // equal infinities have no difference
    }
};
KERNEL(Map, PairLogAddExp, REALS)

// Floats of one sign are in the order of their bits.
template <class S> struct NextAfter {
    static constexpr int cost = 4;
    FN S operator()(S x, S y) const {
        using Bits = BitsOf<S>;
        const Wide<S> a = widen(x), b = widen(y);
        const Bits from = bitCast<Bits>(x), to = bitCast<Bits>(y), sign = Bits(1) << (8 * sizeof(S) - 1);
        const Bits moved = a == 0 ? (to & sign) | 1 : (a < b) == (a > 0) ? from + 1 : from - 1;
        return bitCast<S>(Bits(a != a ? from : (a == b) | (b != b) ? to : moved));
    }
};
KERNEL(Map, NextAfter, FLOATS)
