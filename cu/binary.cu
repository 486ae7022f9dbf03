// Elementwise functions whose last two operands may each be an array or a number.
#include "pair.h"

#define BITS(X, ...) X(b8, __VA_ARGS__) X(u8, __VA_ARGS__) X(i32, __VA_ARGS__) X(i64, __VA_ARGS__)

template <class T> struct PairAdd : Pair<T> {
    FN T operator()(T x, T y) const { return this->left(x) + this->right(y); }
};
KERNEL(Map, PairAdd, SIMPLE)

template <class T> struct PairSubtract : Pair<T> {
    FN T operator()(T x, T y) const { return this->left(x) - this->right(y); }
};
KERNEL(Map, PairSubtract, SIMPLE)

template <class T> struct PairMultiply : Pair<T> {
    FN T operator()(T x, T y) const { return this->left(x) * this->right(y); }
};
KERNEL(Map, PairMultiply, SIMPLE)

template <class T> struct PairDivide : Pair<T> {
    static constexpr int cost = 2;
    FN T operator()(T x, T y) const { return this->left(x) / this->right(y); }
};
KERNEL(Map, PairDivide, REALS)

template <class T> struct PairPower : Pair<T> {
    static constexpr int cost = 16;
    FN T operator()(T x, T y) const { return raised(this->left(x), this->right(y)); }
};
KERNEL(Map, PairPower, NUMBERS)

template <class T> struct PairMaximum : Pair<T> {
    FN T operator()(T x, T y) const { return Greatest<T>{}.combine(this->left(x), this->right(y)); }
};
KERNEL(Map, PairMaximum, SIMPLE)

template <class T> struct PairMinimum : Pair<T> {
    FN T operator()(T x, T y) const { return Least<T>{}.combine(this->left(x), this->right(y)); }
};
KERNEL(Map, PairMinimum, SIMPLE)

// From the lowest, the option's bits are the results for less, equal, greater and unordered. Two tests tell those apart,
// and the rest is logic on bytes, of which a vector holds the most.
template <class T> struct PairCompare : Pair<T> {
    FN b8 operator()(T x, T y) const {
        const T a = this->left(x), b = this->right(y);
        const u8 atMost = a <= b, atLeast = a >= b;
        return {choose(atMost, choose(atLeast, result(1), result(0)), choose(atLeast, result(2), result(3)))};
    }

    FN u8 result(int bit) const { return this->option >> bit & 1; }
    static FN u8 choose(u8 first, u8 a, u8 b) { return b ^ (first & (a ^ b)); }
};
KERNEL(Map, PairCompare, SIMPLE)

// The option's bit 0 is the result where both bits are set, and bit 1 where just one is.
template <class S> struct PairBitwise : Pair<Wide<S>> {
    using T = Wide<S>;
    FN S operator()(S x, S y) const {
        const T a = this->left(widen(x)), b = this->right(widen(y));
        return S{T((a & b & T(-(this->option & 1))) | ((a ^ b) & T(-(this->option >> 1))))};
    }
};
KERNEL(Map, PairBitwise, BITS)

template <class T> struct PairClip : Pair<T> {
    FN T operator()(T x, T low, T high) const {
        return Least<T>{}.combine(Greatest<T>{}.combine(x, this->left(low)), this->right(high));
    }
};
KERNEL(Map, PairClip, SIMPLE)

template <class T> struct PairWhere : Pair<T> {
    FN T operator()(b8 condition, T x, T y) const {
        const T a = this->left(x), b = this->right(y);
        return condition.byte ? a : b;
    }
};
KERNEL(Map, PairWhere, SIMPLE)

// The gradients of one operand, from `grad`, that of the result.
template <class T> struct PairDivisorGrad : Pair<T> {
    static constexpr int cost = 4;
    FN T operator()(T grad, T x, T y) const { return -grad * (this->left(x) / this->right(y) / this->right(y)); }
};
KERNEL(Map, PairDivisorGrad, REALS)

// With the option set it is the exponent's, and otherwise the base's. x⁰ and 0ʸ are flat.
template <class T> struct PairPowerGrad : Pair<T> {
    static constexpr int cost = 24;
    FN T operator()(T grad, T x, T y) const {
        const T a = this->left(x), b = this->right(y), ofExponent = T(this->option);
        const T slope = raised(a, b - (1 - ofExponent)) * (ofExponent != 0 ? log(a) : b);
        const bool flat = ofExponent != 0 ? (a == 0) & (b >= 0) : b == 0;
        return flat ? T(0) : grad * slope;
    }
};
KERNEL(Map, PairPowerGrad, REALS)

// For an operand that a comparison selects. From the lowest, each two bits of the option are the halves of the gradient
// that it gets for less, equal, greater and unordered.
template <class T> struct PairSelectedGrad : Pair<T> {
    FN T operator()(T grad, T x, T y) const {
        const T a = this->left(x), b = this->right(y);
        const T less = part(0), equal = part(2), greater = part(4), unordered = part(6);
        const T share = a < b ? less : a == b ? equal : a > b ? greater : unordered;
        return share == 0 ? T(0) : share * grad;
    }

    FN T part(int shift) const { return T(i32(this->option >> shift & 3)) / 2; }
};
KERNEL(Map, PairSelectedGrad, REALS)
