// The parts of a product that run on one thread.
#pragma once

#include "epilogue.h"
#include "vectors.h"

namespace GB_ISA::gemm {

// The rows in a tile of C that is `vectors` wide: enough sums to hide the latency, few enough to stay in registers.
constexpr int tileRows(i64 vectors) { return 2 * vectors <= PANEL_VECTORS ? 8 : 6; }

// Tells an epilogue, if there is one, of finished blocks in the part of C that starts at (row, column).
struct Notice {
    const gb::Epilogue* epilogue = nullptr;
    i64 group = 0, row = 0, column = 0;

    FN explicit operator bool() const { return epilogue; }
    FN void operator()(i64 i, i64 j, i64 rows, i64 columns) const {
        if (epilogue) epilogue->run(epilogue->context, group, row + i, column + j, rows, columns);
    }
};
constexpr i64 NOTICE_ELEMENTS = 8 << 10;  // enough to repay a call of the epilogue

// Copies a matrix to rows `stride` apart, widened, and padded with zeros to whole vectors.
template <class S> void copyRows(Matrix<S> from, i64 rows, i64 columns, Wide<S>* to, i64 stride);

// How many products of each sum multiplyTiles adds up in registers. It decides the bits, so `shape` is the whole.
template <class S> i64 tileDepth(Matrix<S> b, Shape shape);

// Vectors run along the rows of C. The general method.
template <class S>
void multiplyTiles(Matrix<S> a, Matrix<S> b, Shape shape, i64 depth, const Output<Wide<S>>& out, const Notice& then = {});

// Vectors run along k. For few columns, and an A whose rows are contiguous.
template <class S> void multiplyDots(Matrix<S> a, Matrix<S> b, Shape shape, const Output<Wide<S>>& out);

}  // namespace GB_ISA::gemm
