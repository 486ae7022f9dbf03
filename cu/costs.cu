// The costs that are a mean over elements, and what all costs share. A gradient is the descent direction.
#include "formulas.h"

// A term's share of a weighted mean. Without any weight there are no shares, and a negative one makes the mean NaN.
template <class T> struct Share {
    FN T operator()(T weight, T total) const {
        const T share = (weight == 0) | (total == 0) ? T(0) : weight / total;
        return weight >= 0 ? share : T(bitCast<f32>(0x7fc00000u));
    }
};
KERNEL(Map, Share, REALS)

// What has no weight counts for nothing, even if it is NaN or infinite.
template <class T> struct Weighted {
    FN T operator()(T term, T share) const { return share != 0 ? share * term : T(0); }
};
KERNEL(Map, Weighted, REALS)

// A cost's term and its descent, −∂term/∂pred. `setting` is its one parameter: a number for the plain kernels, and an
// array for the weighted ones.
#define POINTWISE(Name, work, term, descent)                                                                   \
    template <class T> struct Name : Plus<T> {                                                                 \
        f64 setting;                                                                                           \
        static constexpr int cost = work;                                                                      \
        FN T operator()(i64, T pred, T target) const { return of(pred, target, T(setting)); }                  \
        static FN T of(T pred, T target, T setting) { return term; }                                           \
    };                                                                                                         \
    template <class T> struct Name##Grad {                                                                     \
        f64 scale, setting;                                                                                    \
        static constexpr int cost = (work + 1) / 2;                                                            \
        FN T operator()(T pred, T target) const { return T(scale) * of(pred, target, T(setting)); }            \
        static FN T of(T pred, T target, T setting) { return descent; }                                        \
    };                                                                                                         \
    template <class T> struct Name##Weighted {                                                                 \
        static constexpr int cost = work;                                                                      \
        FN T operator()(T pred, T target, T setting, T share) const {                                          \
            return Weighted<T>{}(Name<T>::of(pred, target, setting), share);                                   \
        }                                                                                                      \
    };                                                                                                         \
    template <class T> struct Name##WeightedGrad {                                                             \
        static constexpr int cost = (work + 1) / 2;                                                            \
        FN T operator()(T pred, T target, T setting, T share) const {                                          \
            return Weighted<T>{}(Name##Grad<T>::of(pred, target, setting), share);                             \
        }                                                                                                      \
    };

POINTWISE(SquaredError, 1, (target - pred) * (target - pred), target - pred)
KERNEL(Reduce, SquaredError, REALS)
KERNEL(Map, SquaredErrorGrad, REALS)
KERNEL(Map, SquaredErrorWeighted, REALS)
KERNEL(Map, SquaredErrorWeightedGrad, REALS)

POINTWISE(AbsoluteError, 1, abs(target - pred), signOf(target - pred))
KERNEL(Reduce, AbsoluteError, REALS)
KERNEL(Map, AbsoluteErrorGrad, REALS)
KERNEL(Map, AbsoluteErrorWeighted, REALS)
KERNEL(Map, AbsoluteErrorWeightedGrad, REALS)

template <class T> FN T smoothL1(T gap, T beta) { return abs(gap) < beta ? gap * (gap / (2 * beta)) : abs(gap) - beta / 2; }
template <class T> FN T smoothL1Slope(T gap, T beta) { return abs(gap) < beta ? gap / beta : signOf(gap); }

POINTWISE(SmoothL1, 3, smoothL1(target - pred, setting), smoothL1Slope(target - pred, setting))
KERNEL(Reduce, SmoothL1, REALS)
KERNEL(Map, SmoothL1Grad, REALS)
KERNEL(Map, SmoothL1Weighted, REALS)
KERNEL(Map, SmoothL1WeightedGrad, REALS)

// The two classes of a binary target weigh posWeight·target and 1 − target. This is their sum.
template <class T> FN T bothClasses(T target, T posWeight) { return 1 + (posWeight - 1) * target; }

template <class T> FN T binaryEntropy(T logit, T target, T posWeight) {
    return bothClasses(target, posWeight) * softPlus(-abs(logit)) + logit * (logit > 0 ? 1 - target : -posWeight * target);
}

POINTWISE(BinaryEntropy, 8, binaryEntropy(pred, target, setting), setting * target - bothClasses(target, setting) * sigmoid(pred))
KERNEL(Reduce, BinaryEntropy, REALS)
KERNEL(Map, BinaryEntropyGrad, REALS)
KERNEL(Map, BinaryEntropyWeighted, REALS)
KERNEL(Map, BinaryEntropyWeightedGrad, REALS)

// 1 for a target of 1, and −1 for one of 0 or −1.
template <class T> FN T sideOf(T target) { return target > T(0.5) ? T(1) : target <= T(0.5) ? T(-1) : target; }

template <class T> FN T hinge(T pred, T target) { return Greatest<T>{}.combine(1 - sideOf(target) * pred, 0); }

POINTWISE(Hinge, 2, hinge(pred, target), sideOf(target) * signOf(hinge(pred, target)))
KERNEL(Reduce, Hinge, REALS)
KERNEL(Map, HingeGrad, REALS)
KERNEL(Map, HingeWeighted, REALS)
KERNEL(Map, HingeWeightedGrad, REALS)

template <class T> struct BinaryMistakes : Plus<f64> {
    i64 weighted;  // if not, any array holds the place of the weights

    FN f64 operator()(i64, T logit, T target, T weight) const {
        const T wrong = (logit != logit) | ((logit > 0) != (target > T(0.5))) ? T(1) : T(0);
        return wrong * (weighted ? weight : T(1));
    }
};
KERNEL(Reduce, BinaryMistakes, REALS)

// Adds a batch to a running mean, in float64. The error is the mean of its terms, times the batch size.
template <class S> struct Tally {
    S* total;  // gets the error added too, if `adds`
    const S* error;
    f64* sums;           // of the terms, of their number, and of the errors as `total` rounds them
    const f64* counted;  // the terms' total weight; null when all `terms` count alike
    i64 terms, batchsize, adds;

    FN void operator()(i64, i64, i64) const {
        const f64 weight = counted ? *counted : f64(terms);
        sums[0] += f64(widen(*error)) * (weight / f64(batchsize));
        sums[1] += weight;
        sums[2] = widen(convert<S>(widen(convert<S>(sums[2])) + widen(*error)));
        if (adds) store(total, widen(*total) + widen(*error));
    }
};
KERNEL(Each, Tally, FLOATS)
