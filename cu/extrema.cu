// The largest and smallest elements, and where they are.

template <class T> struct Max : Greatest<T> {
    FN T operator()(i64, T x) const { return x; }
};
KERNEL(Reduce, Max, SIGNED)

template <class T> struct Min : Least<T> {
    FN T operator()(i64, T x) const { return x; }
};
KERNEL(Reduce, Min, SIGNED)

// The first index of the extreme value; as in NumPy, NaN is more extreme than any number.
template <class T, bool LARGEST> struct ArgExtreme {
    using Acc = Indexed<T>;
    struct Later { T value; i64 index; };
    static constexpr int cost = 2;

    // If no value is beyond the identity's, then all are equal.
    FN Acc identity() const { return {LARGEST ? lowest<T>() : highest<T>(), 0}; }
    FN Later operator()(i64 index, T x) const { return {x, index}; }
    FN i64 finish(Acc best) const { return best.index; }

    FN Acc combine(Acc a, Later b) const { return either(withstands(a.value, b.value), a, {b.value, b.index}); }

    FN Acc combine(Acc a, Acc b) const {
        return either(withstands(a.value, b.value) & (!withstands(b.value, a.value) | (a.index < b.index)), a, b);
    }

    // The extreme alone is quicker to find, and its place matters only if it is a new one.
    template <class Team> FN Acc withRun(Team team, Acc best, i64 index, i64 n, const T* run) const {
        using Place = Choose<sizeof(T) == 4, i32, i64>;
        const T peak = team.reduce(n, Choose<LARGEST, Greatest<T>, Least<T>>{}, [](i64, T x) { return x; }, run);
        if (withstands(best.value, peak)) return best;
        // `team.reduce` would count in 64 bits, and narrow each index.
        Place place = highest<Place>();
        for (Place j = 0; j < Place(n); j++)
            place = lesser(place, j | (withstands(run[j], peak) ? Place(0) : highest<Place>()));
        return {peak, index + place};
    }

    static FN bool withstands(T a, T b) { return (LARGEST ? a >= b : a <= b) | (a != a); }
    static FN Acc either(bool first, Acc a, Acc b) { return {first ? a.value : b.value, first ? a.index : b.index}; }
};

template <class T> using ArgMax = ArgExtreme<T, true>;
KERNEL(Reduce, ArgMax, SIGNED)

template <class T> using ArgMin = ArgExtreme<T, false>;
KERNEL(Reduce, ArgMin, SIGNED)
