// The one operation on vectors that the compilers spell differently.
#pragma once
#include "types.h"

// Lane i of the result is lane Sourceᵢ of a and b laid end to end.
template <int... Source, class V> FN V shuffled(V a, V b) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Source...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){Source...});
#endif
}
