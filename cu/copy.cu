// Copies, casts and fills.

// The loop converts the input to S, so this is also the cast.
template <class S> struct Copy {
    FN S operator()(S x) const { return x; }
};
KERNEL(Map, Copy, STORED)

template <class S> struct Fill {
    u64 bits;  // the value, in the low bytes
    FN S operator()() const {
        return bitCast<S>(BitsOf<S>(bits));
    }
};
KERNEL(Map, Fill, WIDTHS)

template <class T> struct Arange {
    Choose<isReal<T>, f64, i64> start, step;

    // An index is below 2⁵², so it can be laid into a real's fraction. AVX2 has no vector form of the plain cast.
    FN T operator()(i64 index) const {
        if constexpr (isReal<T>) return T(start + (bitCast<f64>(index | bitCast<i64>(0x1p52)) - 0x1p52) * step);
        else if constexpr (same<T, i32>) return T(u32(start) + u32(index) * u32(step));
        else return start + index * step;
    }
};
KERNEL(Map, Arange, SIGNED)
