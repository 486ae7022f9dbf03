// Copies runs of elements from one stored type to another, for operands.cpp.
#pragma once
#include "operands.h"

// Between float32 and a half type. It is in gemm/halves.cpp, where the processor's own instructions are at hand.
template <class To, class From> void convertHalves(To* to, const From* from, i64 n);

template <class S> constexpr bool isHalf = same<S, f16> || same<S, bf16>;
template <class S> constexpr bool isWhole = !isReal<Wide<S>> && !same<S, b8>;

template <class Bits> APART void fillRun(void* target, Bits value, i64 n) {
    VECTORISED
    for (i64 i = 0; i < n; i++) static_cast<Bits*>(target)[i] = value;
}

template <class To, class From>
void convertRuns(void* target, Steps toSteps, const void* source, Steps fromSteps, i64 n, i64 runs) {
    constexpr bool RARE = (isHalf<To> && isWhole<From>) || (isWhole<To> && isHalf<From>);  // and slow to vectorise
    for (i64 run = 0; run < runs; run++) {
        To* __restrict to = static_cast<To*>(target) + run * toSteps.between;
        const From* __restrict from = static_cast<const From*>(source) + run * fromSteps.between;
        if (!RARE && toSteps.along == 1 && fromSteps.along == 1) {
            if constexpr (same<Wide<To>, f32> && same<Wide<From>, f32> && sizeof(To) != sizeof(From)) {
                convertHalves(to, from, n);
            } else {
                VECTORISED
                for (i64 i = 0; i < n; i++) to[i] = convert<To>(from[i]);
            }
        } else if (toSteps.along == 1 && fromSteps.along == 0) {
            fillRun(to, bitCast<BitsOf<To>>(convert<To>(*from)), n);
        } else if (same<To, From> && toSteps.along == 1 && fromSteps.along == -1) {
            VECTORISED
            for (i64 i = 0; i < n; i++) to[i] = convert<To>(from[-i]);
        } else if (same<To, From> && toSteps.along == 1 && fromSteps.along == 2) {
            VECTORISED
            for (i64 i = 0; i < n; i++) to[i] = convert<To>(from[2 * i]);
        } else {
            for (i64 i = 0; i < n; i++) {
                to[i * toSteps.along] = convert<To>(from[i * fromSteps.along]);
                asm("");  // vectorising a strided loop costs build time and gains nothing
            }
        }
    }
}

// A copy needs only the width of its type. So does the target of a whole number, which is cut to that width.
template <class To, class From> constexpr Converter converterOf() {
    if constexpr (same<To, From> || (isWhole<To> && isWhole<From> && sizeof(To) <= sizeof(From)))
        return convertRuns<BitsOf<To>, BitsOf<From>>;
    else
        return convertRuns<Choose<isWhole<To>, BitsOf<To>, To>, From>;
}

template <class... S> struct Converters {
    template <class To> static constexpr Converter row[] = {converterOf<To, S>()...};
    static constexpr const Converter* table[] = {row<S>...};
};
constexpr auto& CONVERTERS = Converters<f32, f64, f16, bf16, i32, i64, u8, b8, i8, i16, u16>::table;  // [to][from]
