// Scalar formulas that several kernels share, over the backend's exp, log and the like. Its `expOfNegative`
// is an exp for arguments that are not above 0, and its `logOfNormal` a log for positive normal numbers. Both are quicker
// on the CPU.
#pragma once
#include "functor.h"
#include "polynomial.h"

template <class T> FN T sigmoid(T x) { return 1 / onePlusExp(-x); }

// log(1 + eˣ), without overflow. In f32, a polynomial serves for log1p between 0 and 1.
template <class T> FN T softPlus(T x) {
    const T e = expOfNegative(-abs(x)), ramp = x < 0 ? T(0) : x;
    if constexpr (same<T, f64>) return ramp + log1p(e);
    else return ramp + (e + e * e * hornerInPairs(e, -0.49999997, 0.333328426, -0.249865264, 0.19854106, -0.158475652,
                                                  0.115618452, -0.0667577237, 0.0252240542, -0.00446621142));
}

// 0 for 0, and NaN for NaN.
template <class T> FN T signOf(T x) {
    if constexpr (isReal<T>) return abs(x) > 0 ? withSignOf(T(1), x) : abs(x);  // on a chain of tests, GCC would branch
    else return T(x > 0) - T(x < 0);
}

// Element i of an int32 array, or of an int64 one where `wide` is set.
FN i64 indexAt(const void* indices, i64 wide, i64 i) {
    return wide ? static_cast<const i64*>(indices)[i] : static_cast<const i32*>(indices)[i];
}

// Where a kernel leaves word of a bad index. The host raises IndexError at its next wait: see gpublas/_core/device.py.
struct Fault {
    volatile i64 site, value, bound;

    // Whether 0 ≤ index < end. `where` is the number that Python gave to the calling site.
    FN bool allows(i64 index, i64 end, i64 where) {
        if (index >= 0 && index < end) return true;
        value = index;
        bound = end;
        site = where;
        return false;
    }
};
