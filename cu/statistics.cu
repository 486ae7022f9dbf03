// Variances, products and counts.

// `mean` is that of the terms which are folded together.
template <class T> struct Variance : Plus<T> {
    f64 divisor;
    i64 root;

    FN T operator()(i64, T x, T mean) const { return (x - mean) * (x - mean); }
    FN T finish(T total) const { return root ? sqrt(total / T(divisor)) : total / T(divisor); }
};
KERNEL(Reduce, Variance, REALS)

// A partial product is the bits of an f64, and an exponent of 2 that goes with it. Otherwise one could overflow, and give
// NaN with another that is 0.
template <class T> struct Product {
    using Acc = Values<i64, 2>;
    static constexpr int cost = 4;

    FN Acc identity() const { return of(1, 0); }
    FN Acc combine(Acc a, Acc b) const { return centred(of(valueOf(a) * valueOf(b), a.at[1] + b.at[1])); }
    FN Acc operator()(i64, T x) const { return same<T, f32> ? of(x, 0) : centred(centred(of(x, 0))); }

    FN T finish(Acc total) const {
        const i64 exponent = lesser(greater(total.at[1], -2000LL), 2000LL);
        return T(valueOf(total) * twoTo(exponent >> 1) * twoTo(exponent - (exponent >> 1)));
    }

    // Moves half of the value's own exponent over, which keeps that within ±300.
    static FN Acc centred(Acc a) {
        const i64 half = (a.at[0] >> 53 & 0x3ff) - 511;
        return of(valueOf(a) * twoTo(-half), a.at[1] + half);
    }

    static FN Acc of(f64 value, i64 exponent) { return {{bitCast<i64>(value), exponent}}; }
    static FN f64 valueOf(Acc a) { return bitCast<f64>(a.at[0]); }
    static FN f64 twoTo(i64 n) { return bitCast<f64>((n + 1023) << 52); }
};

template <> struct Product<i64> : Plus<i64> {
    FN i64 identity() const { return 1; }
    FN i64 combine(i64 a, i64 b) const { return i64(u64(a) * u64(b)); }
    FN i64 operator()(i64, i64 x) const { return x; }
};
KERNEL(Reduce, Product, NUMBERS)

template <class T> struct CountTrue : Plus<T> {
    FN T operator()(i64, b8 x) const { return x.byte != 0; }
};
KERNEL(Reduce, CountTrue, INTEGERS)

#ifdef __CUDACC_RTC__
using Found = u32;  // the least that threads can exchange
#else
using Found = u8;
#endif

// Whether an element is true, or with `all`, whether none is false.
template <class T> struct AnyTrue {
    using Acc = Found;
    i64 all;

    FN Acc identity() const { return 0; }
    FN Acc operator()(i64, b8 x) const { return T(x.byte != 0) ^ T(all); }
    FN Acc combine(Acc a, Acc b) const { return a | b; }
    FN b8 finish(Acc found) const { return {u8(found ^ all)}; }
};
KERNEL(Reduce, AnyTrue, BYTES)
