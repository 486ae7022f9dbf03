#include <utility>

#include "gemm/turned.h"
#include "threads.h"

namespace GB_ISA {
#include "conversions.h"
#include "operands.h"
#include "randomtiles.h"
#include "runcopies.h"
#include "streaming.h"

namespace {

using gemm::SQUARE;

constexpr i64 TILE = 512;
constexpr i64 SHORT_RUN = 128;            // below this, a tile takes in several runs
constexpr i64 TINY_RUN = 8;               // below this, runs are moved across rather than along
constexpr i64 STRIP = 2 * SQUARE;

// A place in a job's space, and each operand's offset there.
struct Cursor {
    const MapJob& job;
    i64 index[MAX_RANK], offsets[MAX_OPERANDS] = {};

    Cursor(const MapJob& job, i64 position) : job(job) {
        const auto& space = job.space;
        space.advance(offsets, position / space.sizes[0], position % space.sizes[0], job.count);
        for (int axis = 0; axis < space.rank; position /= space.sizes[axis++]) index[axis] = position % space.sizes[axis];
    }

    FN i64 leftInRun() const { return job.space.sizes[0] - index[0]; }

    FN void skip(i64 n) {
        const auto& space = job.space;
        for (int axis = 0; axis < space.rank; axis++, n = 1) {
            const bool wraps = index[axis] + n == space.sizes[axis];
            const i64 step = wraps ? -index[axis] : n;
            index[axis] += step;
            for (int k = 0; k < job.count; k++) offsets[k] += step * space.strides[k][axis];
            if (!wraps) return;
        }
    }
};

struct alignas(64) Tiles { char of[MAX_OPERANDS][TILE * 8]; };

FN void fetchAhead(const MapJob& job, void* const* runs, const Tiles& tiles, i64 n) {
    for (int k = 1; k < job.count; k++)
        if (runs[k] != tiles.of[k] && runs[k] != runs[k - 1]) fetchPast(runs[k], n * bytesOf(job.operands[k].stored));
}

i64 widestBytes(const MapJob& job) {
    i64 widest = 1;
    for (int k = 0; k < job.count; k++) widest = greater(widest, greater(bytesOf(job.operands[k].wanted), bytesOf(job.operands[k].stored)));
    return widest;
}

// Whether input k is the one before it over again, as where it holds the place of a number.
bool isTwin(const MapJob& job, int k) {
    const Operand &a = job.operands[k - 1], &b = job.operands[k];
    bool same = k > 1 && a.base == b.base && a.stored == b.stored && a.wanted == b.wanted;
    for (int axis = 0; axis < job.space.rank; axis++) same &= job.space.strides[k - 1][axis] == job.space.strides[k][axis];
    return same;
}

// Each call of the loop stays within one run.
void mapLongRuns(const MapJob& job, i64 position, i64 end, bool streamed) {
    Tiles tiles;
    const Operand& out = job.operands[0];
    bool tiled = streamed, twins[MAX_OPERANDS];
    for (int k = 0; k < job.count; k++) tiled |= !job.operands[k].inPlace(0, job.space.strides[k][0]);
    for (int k = 1; k < job.count; k++) twins[k] = tiled && isTwin(job, k);
    const i64 tile = TILE * 8 / widestBytes(job), longest = streamed ? greater(TILE / 4, tile / 8) : tiled ? tile : end;

    for (Cursor cursor(job, position); position < end;) {
        const i64 n = lesser(lesser(cursor.leftInRun(), end - position), longest);
        void* target = out.inPlace(cursor.offsets[0], job.space.strides[0][0]);
        void* runs[MAX_OPERANDS] = {target && !streamed ? target : tiles.of[0]};
        for (int k = 1; k < job.count; k++)
            runs[k] = twins[k] ? runs[k - 1]
                               : const_cast<void*>(job.operands[k].read(cursor.offsets[k], job.space.strides[k][0], n, tiles.of[k]));
        if (streamed) fetchAhead(job, runs, tiles, n);
        job.loop(job.functor, runs, n);
        if (streamed) stream(static_cast<char*>(target), tiles.of[0], n * bytesOf(out.stored));
        else if (!target) out.scatter(cursor.offsets[0], job.space.strides[0][0], n, tiles.of[0]);
        cursor.skip(n);
        position += n;
    }
}

bool isContiguous(const MapJob& job, int k) {
    i64 expected = 1;
    for (int axis = 0; axis < job.space.rank; expected *= job.space.sizes[axis++])
        if (job.space.strides[k][axis] != expected) return false;
    return true;
}

// Whether every run of an operand is the same one, as with a bias.
bool repeats(const MapJob& job, int k) {
    for (int axis = 1; axis < job.space.rank; axis++)
        if (job.space.strides[k][axis]) return false;
    return true;
}

APART void copyRuns(void* to, i64 toStep, const void* from, i64 fromStep, i64 bytes, i64 runs) {
    withMoveOf(bytes, [=](auto move) {
        for (i64 run = 0; run < runs; run++) move(static_cast<u8*>(to) + run * toStep, static_cast<const u8*>(from) + run * fromStep);
    });
}

// A Converter's work, by the quickest way for its steps.
void moveBlock(TypeCode toType, void* to, Steps toSteps, TypeCode type, const void* from, Steps steps, i64 n, i64 runs) {
    const bool transposes = toSteps.along == 1 && steps.between == 1 && steps.along != 1 && n % SQUARE == 0;
    const i64 unit = bytesOf(type);
    if (toType == type && toSteps.along == 1 && steps.along == 1)
        copyRuns(to, toSteps.between * unit, from, steps.between * unit, n * unit, runs);
    else if (transposes && toType == type && unit >= 4)
        gemm::copyTurned(unit, to, toSteps.between, from, steps.along, n, runs);
    else if (n < TINY_RUN)
        CONVERTERS[toType][type](to, {toSteps.between, toSteps.along}, from, {steps.between, steps.along}, runs, n);
    else
        CONVERTERS[toType][type](to, toSteps, from, steps, n, runs);
}

// Copies `runs` runs of an operand between memory and a tile: run `first`, and those that follow it along `axis`.
void moveAlong(const MapJob& job, int k, int axis, i64 first, i64 runs, char* tile) {
    const Operand& operand = job.operands[k];
    const auto& space = job.space;
    const i64 length = space.sizes[0];
    const Steps inMemory{space.strides[k][0], space.strides[k][axis]}, inTile{1, axis == 1 ? length : length * space.sizes[1]};
    i64 offsets[MAX_OPERANDS] = {};
    space.advance(offsets, first, 0, job.count);
    if (operand.stored >= IOTA) {
        for (i64 run = 0; run < runs; run++, tile += inTile.between * bytesOf(operand.wanted))
            operand.gather(offsets[k] + run * inMemory.between, inMemory.along, length, tile);
        return;
    }
    char* memory = static_cast<char*>(operand.base) + offsets[k] * bytesOf(operand.stored);
    if (k > 0) moveBlock(operand.wanted, tile, inTile, operand.stored, memory, inMemory, length, runs);
    else moveBlock(operand.stored, memory, inMemory, operand.wanted, tile, inTile, length, runs);
}

// Copies `count` whole runs from run `first` on: along the second axis, or along the third if that takes fewer moves.
void moveRuns(const MapJob& job, int k, i64 first, i64 count, char* tile) {
    const auto& space = job.space;
    const i64 height = space.sizes[1], runBytes = space.sizes[0] * bytesOf(job.operands[k].wanted);
    const bool deep = space.rank > 2 && height * height < lesser(count, height * space.sizes[2]);
    const i64 period = deep ? height * space.sizes[2] : height;
    for (i64 runs; count > 0; first += runs, count -= runs, tile += runs * runBytes) {
        runs = lesser(count, period - first % period);
        if (!deep) moveAlong(job, k, 1, first, runs, tile);
        for (i64 j = 0; deep && j < lesser(height, runs); j++)
            moveAlong(job, k, 2, first + j, divideUp(runs - j, height), tile + j * runBytes);
    }
}

// Each call of the loop covers many whole runs. `position` and `end` are at the starts of runs.
void mapShortRuns(const MapJob& job, i64 position, i64 end, bool streamed) {
    Tiles tiles;
    const Operand& out = job.operands[0];
    const i64 length = job.space.sizes[0], start = position;
    // A multiple of 16 runs keeps a streamed output on whole cache lines.
    const i64 tile = (TILE / length > 16 ? TILE / length / 16 * 16 : TILE / length) * length;
    bool contiguous[MAX_OPERANDS];
    for (int k = 0; k < job.count; k++) contiguous[k] = isContiguous(job, k);

    for (; position < end; position += tile) {
        const i64 n = lesser(tile, end - position);
        void* target = out.inPlace(position, contiguous[0]);
        void* runs[MAX_OPERANDS] = {target && !streamed ? target : tiles.of[0]};
        for (int k = 1; k < job.count; k++) {
            runs[k] = contiguous[k] ? const_cast<void*>(job.operands[k].read(position, 1, n, tiles.of[k])) : tiles.of[k];
            if (!contiguous[k] && (position == start || !repeats(job, k)))
                moveRuns(job, k, position / length, n / length, tiles.of[k]);
        }
        if (streamed) fetchAhead(job, runs, tiles, n);
        job.loop(job.functor, runs, n);
        if (streamed) stream(static_cast<char*>(target), tiles.of[0], n * bytesOf(out.stored));
        else if (!contiguous[0]) moveRuns(job, 0, position / length, n / length, tiles.of[0]);
        else if (!target) out.scatter(position, 1, n, tiles.of[0]);
    }
}

// The axis along which an input's neighbours lie, if each element of a long run is in another cache line; or else 0.
int transposedAxis(const MapJob& job) {
    const auto& space = job.space;
    int found = 0;
    for (int k = 1; k < job.count; k++) {
        if (job.operands[k].stored >= IOTA) return 0;
        for (int axis = 1; axis < space.rank && __builtin_llabs(space.strides[k][0]) >= SQUARE; axis++) {
            const bool pays = space.sizes[0] >= (axis == 1 ? SHORT_RUN : SQUARE) && space.sizes[axis] >= SQUARE / 2;
            if (pays && __builtin_llabs(space.strides[k][axis]) == 1) found = axis;
        }
    }
    return found;
}

// Works through the first axis and another in narrow strips, so that the lines that a tile touches are used up in it.
void mapStrips(MapJob job, int axis) {
    auto& space = job.space;
    std::swap(space.sizes[1], space.sizes[axis]);
    for (int k = 0; k < job.count; k++) std::swap(space.strides[k][1], space.strides[k][axis]);
    const i64 height = 4 * SQUARE, bands = divideUp(space.sizes[1], height);
    gb::parallelFor(bands * (space.runs() / space.sizes[1]), [&](i64 task) {
        const i64 top = task % bands * height;
        MapJob strip = job;
        strip.space.rank = 2;
        strip.space.sizes[1] = lesser(height, space.sizes[1] - top);
        for (i64 left = 0; left < space.sizes[0]; left += STRIP) {
            i64 offsets[MAX_OPERANDS] = {};
            space.advance(offsets, task / bands * space.sizes[1] + top, left, job.count);
            for (int k = 0; k < job.count; k++)
                strip.operands[k].base = static_cast<char*>(job.operands[k].base) + offsets[k] * bytesOf(job.operands[k].stored);
            strip.space.sizes[0] = lesser(STRIP, space.sizes[0] - left);
            mapShortRuns(strip, 0, strip.space.count(), false);
        }
    });
}

}  // namespace

void Operand::gather(i64 offset, i64 stride, i64 n, void* tile) const {
    if (stored == IOTA) {
        for (i64 i = 0; i < n; i++, offset += stride) static_cast<i64*>(tile)[i] = offset;
    } else if (stored == PHILOX) {
        const philox state = *static_cast<const philox*>(base);
        if (wanted == I32) generate(state, offset, stride, n, static_cast<u32*>(tile));
        else generate(state, offset, stride, n, static_cast<u64*>(tile));
    } else {
        const char* run = static_cast<const char*>(base) + offset * bytesOf(stored);
        CONVERTERS[wanted][stored](tile, {1, 0}, run, {stride, 0}, n, 1);
    }
}

void Operand::scatter(i64 offset, i64 stride, i64 n, const void* tile) const {
    CONVERTERS[stored][wanted](static_cast<char*>(base) + offset * bytesOf(stored), {stride, 0}, tile, {1, 0}, n, 1);
}

// The last vector overlaps the one before, or is filled up with copies. It goes first, as the output may be an input.
void MapLoop::ragged(const void* functor, void* const* tiles, i64 n) const {
    alignas(64) char spare[MAX_OPERANDS][GB_VECTOR_BYTES * 8];
    void* last[MAX_OPERANDS] = {spare[0]};
    for (int k = 1; k < count; k++) {
        const i64 bytes = bytesOf(wanted[k]);
        last[k] = n > lanes ? static_cast<char*>(tiles[k]) + (n - lanes) * bytes : spare[k];
        if (n > lanes) continue;
        CONVERTERS[wanted[k]][wanted[k]](spare[k], {1, 0}, tiles[k], {0, 0}, lanes, 1);
        __builtin_memcpy(spare[k], tiles[k], n * bytes);
    }
    whole(functor, last, lanes);
    if (n > lanes) whole(functor, tiles, n & -lanes);
    const i64 kept = lesser<i64>(n, lanes), bytes = bytesOf(wanted[0]);
    __builtin_memcpy(static_cast<char*>(tiles[0]) + (n - kept) * bytes, spare[0], kept * bytes);
}

void MapLoop::run(const void* functor, void* const* bases, const TypeCode* stored, const void* space) const {
    MapJob job;
    job.loop = *this, job.functor = functor, job.count = count;
    for (int k = 0; k < count; k++) job.operands[k] = {bases[k], stored[k], wanted[k]};
    __builtin_memcpy(&job.space, space, sizeof(Space<1>) + (count - 1) * sizeof job.space.strides[0]);
    job.run();
}

Converter converterFor(TypeCode to, TypeCode from) { return CONVERTERS[to][from]; }

void MapJob::run() const {
    const i64 total = space.count();
    if (const int axis = total >= GRAIN ? transposedAxis(*this) : 0) return mapStrips(*this, axis);
    const Operand& out = operands[0];
    bool streamed = CAN_STREAM && total * bytesOf(out.stored) >= STREAMED_BYTES && out.inPlace(0, 1) && isContiguous(*this, 0);
    for (int k = 1; k < count; k++) streamed &= operands[k].base != out.base;

    // Equal shares, and no more than 256 of them: a long share keeps the prefetchers busy.
    const bool shortRuns = space.rank > 1 && space.sizes[0] < SHORT_RUN;
    const i64 unit = shortRuns ? 16 * space.sizes[0] : 64;
    const i64 tasks = divideUp(total * loop.cost * lesser(widestBytes(*this), 4LL), 4 * GRAIN);  // GRAIN is of 4 bytes each
    const i64 share = divideUp(divideUp(total, lesser(tasks, 256LL)), unit) * unit;
    gb::parallelFor(divideUp(total, share), [&](i64 task) {
        const i64 first = task * share, end = lesser(total, first + share);
        (shortRuns ? mapShortRuns : mapLongRuns)(*this, first, end, streamed);
        if (streamed) finishStreaming();
    });
}

}  // namespace GB_ISA
