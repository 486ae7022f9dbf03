// Linear combinations of arrays.

template <class T> struct Axpby {
    f64 alpha, beta;
    FN T operator()(T x, T y) const { return T(alpha) * x + T(beta) * y; }
};
KERNEL(Map, Axpby, REALS)

// Unlike Axpby, it leaves x exactly as it is where y equals it.
template <class T> struct MoveTowards {
    f64 share;
    FN T operator()(T x, T y) const { return x + T(share) * (y - x); }
};
KERNEL(Map, MoveTowards, REALS)

template <class T> struct Scale {
    f64 alpha;
    FN T operator()(T x) const { return T(alpha) * x; }
};
KERNEL(Map, Scale, REALS)
