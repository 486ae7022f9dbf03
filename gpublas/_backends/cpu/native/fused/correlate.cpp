// Correlate of cu/cudamat.cu, a tap at a time down each column, so that it vectorises.
#include "export.h"
#include "threads.h"

namespace GB_ISA {
#include "skeletons/rows.h"

namespace {

template <class T> struct CorrelateColumns {
    T* out;
    const T *in, *weights;
    i64 width, weightsWidth, weightsHeight;
    Extent extent;

    void run() const {
        shareOut(width, extent.columns * weightsWidth * weightsHeight, 1, [this](i64 first, i64 end) {
            for (i64 column = first; column < end; column++) correlate(column, extent.columns);
        });
    }

    void correlate(i64 column, i64 height) const {
        T* const totals = out + column * height;
        const i64 left = column - weightsWidth / 2;
        for (i64 row = 0; row < height; row++) totals[row] = 0;
        for (i64 c = greater(left, 0LL); c < lesser(left + weightsWidth, width); c++) {
            for (i64 r = 0, shift = -(weightsHeight / 2); r < weightsHeight; r++, shift++) {
                const T weight = weights[(c - left) * weightsHeight + r];
                const i64 end = lesser(height, height - shift);
                VECTORISED
                for (i64 row = greater(0LL, -shift); row < end; row++) totals[row] += in[c * height + row + shift] * weight;
            }
        }
    }
};

}  // namespace

FUSED_FOR(f32, CorrelateColumns)

}  // namespace GB_ISA
