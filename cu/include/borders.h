// The geometry of a border along one axis.
#pragma once
#include "geometry.h"

enum Mode : i64 { CONSTANT, REFLECT, EDGE };

// Along one axis, the outputs that are copies of an input: the one in its own place, and a run in each border.
struct Copies {
    i32 own, early, earlyCount, late, lateCount;

    FN i32 count() const { return 1 + earlyCount + lateCount; }
    FN i32 operator[](i32 n) const { return n == 0 ? own : n <= earlyCount ? early + n - 1 : late + n - 1 - earlyCount; }
};

struct Border {
    i64 inputs, before, after;

    FN i64 outputs() const { return before + inputs + after; }
    FN bool isInside(i32 o) const { return u32(o - i32(before)) < u32(inputs); }

    // Whether input i surely has no copy in the border, as most have not.
    FN bool isFar(i32 i) const { return (before == 0 || i > before) && (after == 0 || i < inputs - 1 - after); }

    // The input that output o is a copy of. In a constant border it is the nearest.
    FN i32 sourceOf(i32 o, i64 mode) const {
        const i32 i = o - i32(before), nearest = lesser(greater(i, 0), i32(inputs) - 1);
        return nearest + i32(mode == REFLECT) * (nearest - i);
    }

    FN Copies copiesOf(i32 i, i64 mode) const {
        const i32 own = i + i32(before), fromEnd = i32(inputs) - 1 - i;
        if (mode == CONSTANT) return {own, 0, 0, 0, 0};
        if (mode == EDGE) return {own, 0, i == 0 ? i32(before) : 0, own + 1, fromEnd == 0 ? i32(after) : 0};
        return {own, i32(before) - i, i > 0 && i <= before, own + 2 * fromEnd, fromEnd > 0 && fromEnd <= after};
    }
};
