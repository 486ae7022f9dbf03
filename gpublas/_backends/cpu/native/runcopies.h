// Copies of many runs of one size, for which a call of memcpy would cost more than a short run's move or two.
#pragma once
#include "types.h"

// Calls body(move), where move(to, from) copies `bytes`. Between two powers of two that is two moves which overlap.
template <i64 SIZE = 1, class Body> FN void withMoveOf(i64 bytes, Body body) {
    if constexpr (SIZE > 64) {
        body([=](u8* to, const u8* from) { __builtin_memcpy(to, from, bytes); });
    } else if (bytes == SIZE) {
        body([](u8* to, const u8* from) { __builtin_memcpy(to, from, SIZE); });
    } else if (SIZE > 1 && bytes < 2 * SIZE) {
        body([=](u8* to, const u8* from) {
            __builtin_memcpy(to, from, SIZE);
            __builtin_memcpy(to + bytes - SIZE, from + bytes - SIZE, SIZE);
        });
    } else {
        withMoveOf<2 * SIZE>(bytes, body);
    }
}
