// Writing and adding at places that may repeat, and shuffling. A thread takes them in order, so the CPU needs no sort.
#include "export.h"
#include "threads.h"

namespace GB_ISA {
#include "elementary.h"
#include "places.h"
#include "skeletons/rows.h"

namespace {

// With a site, `places.of` is itself the one index array: its bound is the axis's length, and `step` its stride. The axes
// before that one make `planes`, which have the same places.
template <class S> struct InOrder {
    Fault* fault;
    Scattering<S> job;
    i64 site, step, planes, planeStride, planeStep;  // the last two are of x and of the values
    Extent extent;

    // Threads share planes out; or in a lone one, the columns of long runs and the places of shorter ones.
    template <class Combine> FN void walk(Combine combine) const {
        const i64 parts = lesser<i64>(gb::threadCount(), divideUp(extent.rows * extent.columns, GRAIN));
        const bool byPlaces = extent.columns >= 16 && extent.columns < 1024 * parts;
        if (planes > 1) {
            shareOut(planes, extent.rows * extent.columns, 1, [&](i64 first, i64 end) {
                InOrder some = *this;
                some.planes = end - first, some.job.x += first * planeStride, some.job.values += first * planeStep;
                some.walkPart(combine, 0, extent.columns, 0, job.places.bound);
            });
        } else if (byPlaces) {
            const i64 share = divideUp(job.places.bound, parts);
            gb::parallelFor(parts, [&](i64 part) { walkPart(combine, 0, extent.columns, part * share, share); });
        } else {
            shareOut(extent.columns, extent.rows, 1024, [&](i64 first, i64 end) { walkPart(combine, first, end, 0, job.places.bound); });
        }
    }

    // The columns from `first` to `end`, at `count` places from `lowest` on.
    template <class Combine> __attribute__((noinline)) void walkPart(Combine combine, i64 first, i64 end, i64 lowest, i64 count) const {
        const InOrder own = *this;  // which no store can alias
        const auto eachRun = [&own](auto visit) {
            const RunPlaces& places = own.job.places;
            for (i64 plane = 0; plane < own.planes; plane++) {
                S* const x = own.job.x + plane * own.planeStride;
                const S* const values = own.job.values + plane * own.planeStep;
                for (i64 k = 0; k < own.extent.rows; k++) {
                    i64 place = places.of[k];
                    if (places.good(place) || (own.site && accepts(place, places.bound, own.fault, own.site)))
                        visit(place, x + places.offset(place * own.step, 0), values + k * own.job.rowStep);
                }
            }
        };
        if (own.extent.columns == 1) return eachRun([=](i64, S* run, const S* row) { combine(*run, *row); });
        eachRun([=, stride = own.job.places.stride, along = own.job.columnStep](i64 place, S* run, const S* row) {
            if (u64(place - lowest) >= u64(count)) return;
            if (stride == 1 && along == 1) {
                VECTORISED
                for (i64 j = first; j < end; j++) combine(run[j], row[j]);
            } else if (stride == 1 && along == 0) {
                const S value = *row;
                VECTORISED
                for (i64 j = first; j < end; j++) combine(run[j], value);
            } else {
                for (i64 j = first; j < end; j++) combine(run[j * stride], row[j * along]);
            }
        });
    }
};

template <class S> struct PutInOrder : InOrder<S> {
    void run() const { this->walk([](S& element, S value) { element = value; }); }
};

template <class S> struct AddInOrder : InOrder<S> {
    void run() const { this->walk([](S& element, S value) { element += value; }); }
};

// Fisher and Yates's shuffle. It turns 64 random bits for each element into a permutation, in place.
template <class T> struct Shuffle {
    T* order;
    Extent extent;

    void run() const {
        for (i64 k = 0, count = extent.columns; k < count; k++) {
            const i64 other = i64((unsigned __int128)u64(order[k]) * u64(k + 1) >> 64);
            order[k] = order[other];
            order[other] = k;
        }
    }
};

}  // namespace

WIDTHS(FUSED_FOR, PutInOrder)
NUMBERS(FUSED_FOR, AddInOrder)
FUSED_FOR(i32, AddInOrder)
FUSED_FOR(i64, Shuffle)

}  // namespace GB_ISA
