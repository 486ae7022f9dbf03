// Brings a block of a matrix into the level 2 cache a few lines at a time, while a kernel multiplies another.
#pragma once

#include "vectors.h"

namespace GB_ISA::gemm {

class Fetcher {
public:
    static constexpr i64 STEPS = 16;  // of a tile, from one call of `fetchSome` to the next

    Fetcher() = default;

    // It is to be done within about that many steps.
    template <class S> FN Fetcher(Matrix<S> block, i64 rows, i64 columns, i64 steps) {
        if (block.columnStride != 1) *this = Fetcher(block.data, columns, rows * sizeof(S), block.columnStride * sizeof(S), steps);
        else *this = Fetcher(block.data, rows, columns * sizeof(S), block.rowStride * sizeof(S), steps);
    }

    FN bool done() const { return runs <= 0; }

    FN void fetchSome() {
        for (i64 left = linesAtOnce; left > 0 && runs > 0; left--) {
            __builtin_prefetch(reinterpret_cast<void*>(line), 0, 2);
            if ((line += 64) >= run + runBytes) line = (run += stride) & -64, runs--;
        }
    }

private:
    FN Fetcher(const void* first, i64 runs, i64 runBytes, i64 stride, i64 steps)
        : run(reinterpret_cast<u64>(first)), line(run & -64), runs(runs), runBytes(runBytes), stride(stride),
          linesAtOnce(lesser(STEPS, divideUp(runs * (runBytes / 64 + 2) * STEPS, steps + 1))) {}

    u64 run = 0, line = 0;
    i64 runs = 0, runBytes = 0, stride = 0, linesAtOnce = 0;
};

}  // namespace GB_ISA::gemm
