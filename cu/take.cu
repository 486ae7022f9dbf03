// Picking by index along one axis.
#include "places.h"

template <class S> struct TakeElements : Picking<S> {
    static constexpr int cost = 4;

    FN void operator()(i64 outer, i64 column, i64 columns) const {
        const i64 j = this->inner > 1 ? column / this->inner : column;
        const i64 start = outer * this->outerStride + (this->inner > 1 ? (column - j * this->inner) * this->innerStride : 0);
        i64 index = indexAt(this->indices, this->wide, j);
        const bool good = accepts(index, this->length, this->fault, this->site);
        this->out[outer * columns + column] = good ? this->source[start + index * this->stride] : S{};
    }
};
KERNEL(Each, TakeElements, WIDTHS)

// For contiguous runs of any dtype, counted in bytes.
template <class S> struct TakeRuns : Picking<S> {
    FN void operator()(Team team, i64 row, i64 n) const {
        i64 index = indexAt(this->indices, this->wide, row % this->count);
        if (accepts(index, this->length, this->fault, this->site)) {
            const S* from = this->source + row / this->count * this->outerStride + index * this->stride;
            team.each(n, [](i64, S x, S& y) { y = x; }, from, this->out + row * n);
        } else {
            team.each(n, [](i64, S& y) { y = 0; }, this->out + row * n);
        }
    }
};
KERNEL(Rows, TakeRuns, BYTES)
