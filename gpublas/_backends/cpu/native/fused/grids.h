// What the CPU's ways to convolve share: scratch arrays, and copies of the rectangles of a map.
#pragma once
#include "export.h"
#include "gemm/vectors.h"
#include "threads.h"

namespace GB_ISA {
#include "elementary.h"
#include "skeletons/rows.h"
#include "convolution.h"

using gemm::LANES;
using gemm::roundUp;
using gemm::Vector;

// How many threads this many multiply-adds repay.
FN i64 usefulThreads(i64 work) { return lesser<i64>(gb::threadCount(), divideUp(work, 1LL << 19)); }

// The places first … end − 1 of a phase hold inputs, from `input` on and a stride apart.
struct Filled {
    i64 first, end, input;

    FN Filled(const Slide& slide, i64 phase, i64 extent)
        : first(divideUp(greater(0LL, slide.pad - phase), slide.stride)),
          end(lesser(extent, divideUp(greater(0LL, slide.inputs + slide.pad - phase), slide.stride))),
          input(first * slide.stride + phase - slide.pad) {}
};

template <class T> struct Buffer : gb::Scratch {
    T* const data = as<T>();

    FN explicit Buffer(i64 count, bool zeroed = false) : Scratch(greater(count, 1LL) * sizeof(T)) {
        if (zeroed) __builtin_memset(as<char>(), 0, count * sizeof(T));
    }
};

template <class S> struct Grid { S* data; i64 pitch, step = 1; };

template <class To, class From>
__attribute__((noinline)) void copyGrid(Grid<To> to, Grid<const From> from, i64 rows, i64 columns, Wide<To> added = 0) {
    for (i64 row = 0; row < rows; row++, to.data += to.pitch, from.data += from.pitch) {
        if (to.step == 1 && from.step == 1) {
            gemm::mapLine(to.data, columns, [=](auto x) { return x + added; }, from.data);
        } else {
            for (i64 j = 0; j < columns; j++) store(to.data + j * to.step, widen(from.data[j * from.step]) + added);
        }
    }
}

}  // namespace GB_ISA
