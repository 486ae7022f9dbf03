// Picking contiguous runs by index. Each size of run has its own loop, so that a short one is a move or two.
#include "export.h"
#include "threads.h"

namespace GB_ISA {
#include "elementary.h"
#include "places.h"
#include "runcopies.h"
#include "skeletons/rows.h"

namespace {

// As TakeRuns in cu/take.cu: a row for each run of the output, and a column for each byte.
template <class S> struct CopyRuns : Picking<S> {
    Extent extent;

    void run() const {
        shareOut(extent.rows, 2 + extent.columns / 4, 1, [this](i64 first, i64 end) {
            withMoveOf(extent.columns, [&](auto move) { this->wide ? copy<i64>(first, end, move) : copy<i32>(first, end, move); });
        });
    }

    template <class Index, class Move> __attribute__((noinline)) void copy(i64 first, i64 end, Move move) const {
        const Picking<S> job = *this;  // which no store can alias
        const i64 bytes = extent.columns;
        S* to = job.out + first * bytes;
        for (i64 outer = first / job.count; outer * job.count < end; outer++) {
            const S* const source = job.source + outer * job.outerStride;
            const i64 last = lesser(job.count, end - outer * job.count);
            for (i64 j = greater(0LL, first - outer * job.count); j < last; j++, to += bytes) {
                i64 index = static_cast<const Index*>(job.indices)[j];
                const bool good = __builtin_expect(u64(index) < u64(job.length), 1) || accepts(index, job.length, job.fault, job.site);
                if (good) move(to, source + index * job.stride);
                else __builtin_memset(to, 0, bytes);
            }
        }
    }
};

}  // namespace

FUSED_FOR(u8, CopyRuns)

}  // namespace GB_ISA
