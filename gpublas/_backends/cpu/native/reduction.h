// A reduction with its types left out. reduction.cpp walks the operands once for all functors, and skeletons/reduce.h
// supplies each functor's innermost loops.
#pragma once
#include "operands.h"

// A `block` is this many running totals, in a layout that only the functor's loops know.
constexpr i64 BLOCK_TOTALS = 1024;

// `rows` rows of `n` contiguous elements of each input, in the functor's own types.
struct Terms {
    const void* inputs[MAX_OPERANDS];
    i64 steps[MAX_OPERANDS];  // from row to row, in elements
    i64 rows, n;
    i64 index;  // of the first term, along the folded axes

    // For addRows alone: element j of row i has the index `index + i·fan + places[j]`.
    i64 fan;
    const i64* places;
};

struct ReduceLoops {
    void (*clear)(const void* head, void* block, i64 n);

    // Adds element j of each row to total j.
    void (*addRows)(const void* head, void* block, const Terms& terms);

    // Adds all of row i to the `lanes` totals from (first + i)·lanes on.
    void (*addRuns)(const void* head, void* block, i64 first, const Terms& terms);

    // to[j] = from[2j] + from[2j + 1]
    void (*halve)(const void* head, void* to, const void* from, i64 n);

    // to[j] += from[first + j]
    void (*merge)(const void* head, void* to, const void* from, i64 first, i64 n);

    // Blends the results into a contiguous tile, or if they are `Values`, stores them `stride` elements apart.
    void (*finish)(const void* head, void* out, i64 stride, const void* block, i64 n);

    i64 inputs, cost, lanes, blockBytes;
    bool givesValues;
    TypeCode wanted[MAX_OPERANDS];  // the output first
};

struct ReduceJob {
    const ReduceLoops* loops;
    const void* head;
    void* const* bases;  // the output first, as in the next two
    const TypeCode* stored;
    Space<MAX_OPERANDS> kept;
    Space<MAX_OPERANDS> folded;  // of the inputs alone
    bool accumulates;

    void run() const;
};
