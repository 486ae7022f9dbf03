// The products' transposing copy, for elements of any type with 4 or 8 bytes.
#pragma once

#include "gemm.h"

namespace GB_ISA::gemm {

constexpr i64 SQUARE = 16;  // the elements that it turns at once, at the widest

// to[i·toStep + j] = from[i + j·fromStep], for i < runs and j < n. Each run is padded with zeros to whole vectors.
void copyTurned(i64 bytes, void* to, i64 toStep, const void* from, i64 fromStep, i64 n, i64 runs);

}  // namespace GB_ISA::gemm
