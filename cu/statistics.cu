// Variances, products and counts.

// `mean` is that of the terms which are folded together.
template <class T> struct Variance : Plus<T> {
    f64 divisor;
    i64 root;

    FN T operator()(i64, T x, T mean) const { return (x - mean) * (x - mean); }
    FN T finish(T total) const { return root ? sqrt(total / T(divisor)) : total / T(divisor); }
};
KERNEL(Reduce, Variance, REALS)

// A partial product is value·UNIT^count. Otherwise one could overflow, and give NaN with another that is 0.
template <class T> struct Product {
    using Acc = Values<f64, 2>;
    static constexpr f64 UNIT = 0x1p768;
    static constexpr int cost = 4;

    FN Acc identity() const { return {1, 0}; }
    FN Acc combine(Acc a, Acc b) const { return centred({a.at[0] * b.at[0], a.at[1] + b.at[1]}); }
    FN Acc operator()(i64, T x) const { return same<T, f32> ? Acc{x, 0} : centred({x, 0}); }

    FN T finish(Acc total) const {
        UNROLL
        for (int k = 0; k < 2; k++) total.at[0] *= total.at[1] > k ? UNIT : total.at[1] < -k ? 1 / UNIT : 1;
        return T(total.at[0]);
    }

    static FN Acc centred(Acc a) {
        const bool large = abs(a.at[0]) > 0x1p384, small = abs(a.at[0]) < 0x1p-384;
        return {a.at[0] * (large ? 1 / UNIT : small ? UNIT : 1), a.at[1] + (large ? 1.0 : small ? -1.0 : 0.0)};
    }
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
