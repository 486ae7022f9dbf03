// What gpublas.cudamat needs beyond array maths. Matrices are dense and column-major, so a "row" of a loop is a column.
#include "libm.h"

#define SINGLE(X, ...) X(f32, __VA_ARGS__)

// The LOG is that of the magnitude.
template <class T, bool LOG> struct GammaFunction {
    static constexpr int cost = 30;

    FN T operator()(T x) const { return LOG ? logGammaOf(x) : gammaOf(x); }
    FN bool isUsual(T x) const { return (x > 0) & (x < T(1e30)); }

    // Stirling's series at x + 8, less the eight factors between. In f64, it keeps T's digits near its zeros.
    FN T usual(T x) const {
        const f64 z = f64(x) + 8, u = x * (z - 1), factors = u * (u + 6) * (u + 10) * (u + 12), r = 1 / z;
        const f64 series = r * hornerInPairs(r * r, 1 / 12., -1 / 360., 1 / 1260., -1 / 1680., 1 / 1188., -691 / 360360.);
        const f64 value = (z - 0.5) * logOfNormal(z) - z + 0.9189385332046728 + series - logOfNormal(factors);
        return LOG ? ((x == 1) | (x == 2) ? T(0) : T(value)) : T(exp(value));
    }
};
template <class T> using Gamma = GammaFunction<T, false>;
KERNEL(Map, Gamma, SINGLE)
template <class T> using LogGamma = GammaFunction<T, true>;
KERNEL(Map, LogGamma, SINGLE)

template <class T> struct SoftThreshold {
    f64 alpha;
    FN T operator()(T x) const { return signOf(x) * Greatest<T>{}.combine(abs(x) - T(alpha), 0); }
};
KERNEL(Map, SoftThreshold, SINGLE)

// Column c of `out` from column indices[c] of `in`, or NaN where that is not below `count`. With `scatter`, the reverse,
// and a bad index is passed over.
template <class T> struct MoveColumns {
    T* out;
    const T *in, *indices;
    i64 count, scatter;

    FN void operator()(Team team, i64 c, i64 height) const {
        const i64 given = convert<i64>(indices[c]), index = given < 0 ? given + count : given;
        if (index >= 0 && index < count && indices[c] == indices[c]) {
            const i64 from = scatter ? c : index, to = scatter ? index : c;
            team.each(height, [](i64, T x, T& y) { y = x; }, in + from * height, out + to * height);
        } else if (!scatter) {
            team.each(height, [](i64, T& y) { y = bitCast<f32>(0x7fc00000u); }, out + c * height);
        }
    }
};
KERNEL(Rows, MoveColumns, SINGLE)

// The weights have odd sizes and are centred on each element. Taps that fall outside the matrix are left out.
template <class T> struct Correlate {
    T* out;
    const T *in, *weights;
    i64 width, weightsWidth, weightsHeight;
    static constexpr int cost = 30;

    FN void operator()(i64 column, i64 row, i64 height) const {
        const i64 left = column - weightsWidth / 2, top = row - weightsHeight / 2;
        T total = 0;
        for (i64 c = greater(left, 0LL); c < lesser(left + weightsWidth, width); c++)
            for (i64 r = greater(top, 0LL); r < lesser(top + weightsHeight, height); r++)
                total += in[c * height + r] * weights[(c - left) * weightsHeight + r - top];
        out[column * height + row] = total;
    }
};
KERNEL(Each, Correlate, SINGLE)
