// The products' transposing copy, for elements of any type with 4 or 8 bytes.
#pragma once

#include "blocks.h"

namespace GB_ISA::gemm {

constexpr i64 SQUARE = 16;  // the elements that it turns at once, at the widest

// to[i·toStep + j] = from[i + j·fromStep], for i < runs and j < n. Each run is padded with zeros to whole vectors.
FN void copyTurned(i64 bytes, void* to, i64 toStep, const void* from, i64 fromStep, i64 n, i64 runs) {
    if (bytes == 4) copyRows(Matrix<f32>{static_cast<const f32*>(from), 1, fromStep}, runs, n, static_cast<f32*>(to), toStep);
    else copyRows(Matrix<f64>{static_cast<const f64*>(from), 1, fromStep}, runs, n, static_cast<f64*>(to), toStep);
}

}  // namespace GB_ISA::gemm
