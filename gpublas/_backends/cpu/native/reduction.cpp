// The walk of a reduction. A group is some neighbouring results, folded either row by row, with a total for each, or
// each along its own runs, with a vector of totals. Few groups are each cut into pieces, whose partial results are
// folded in order. The layout alone decides the cuts, so the thread count changes no bit.
#include "export.h"
#include "gemm/turned.h"
#include "threads.h"

namespace GB_ISA {
#include "reduction.h"

namespace {

using gemm::SQUARE;

constexpr i64 TILE_BYTES = 8192;
constexpr i64 DEPTH = 256;             // terms that a total takes before it joins the result, which bounds the rounding error
constexpr i64 UNCACHED = 1 << 20;      // terms, from which on they are fetched ahead
constexpr i64 LONGEST_TURNED = 20;
constexpr i64 NO_PLACES[BLOCK_TOTALS] = {};

struct Group {
    i64 width, offsets[MAX_OPERANDS];
};

// What all the tasks of a job share.
struct Walk {
    const ReduceJob& job;
    const ReduceLoops& loops = *job.loops;
    const Space<MAX_OPERANDS>&kept = job.kept, &folded = job.folded;
    const i64 length = folded.count(), tile = elementsInTile(), fan = rowsAsOne();
    const bool turns = hasManyShortRuns();
    const bool across = turns || fan > 1 || (kept.sizes[0] >= 8 && (folded.sizes[0] < 4 || resultsAreNearer()));
    const bool fetches = kept.count() * length >= (across ? 4 : 1) * UNCACHED;  // rows come quickly from the last cache
    const i64 width = lesser(kept.sizes[0], turns ? tile / length / SQUARE * SQUARE : across ? BLOCK_TOTALS : runsAtOnce());
    const i64 groupsInRun = divideUp(kept.sizes[0], width);

    Operand operand(int k) const { return {job.bases[k], job.stored[k], loops.wanted[k]}; }

    i64 elementsInTile() const {
        i64 widest = 1;
        for (int k = 1; k <= loops.inputs; k++) widest = greater(widest, bytesOf(loops.wanted[k]));
        return TILE_BYTES / widest;
    }

    bool resultsAreNearer() const { return __builtin_llabs(kept.strides[1][0]) < __builtin_llabs(folded.strides[0][0]); }

    // Those are transposed into rows, since folding a vector of totals for each would cost more than its terms.
    bool hasManyShortRuns() const {
        bool found = kept.sizes[0] >= 4 * SQUARE && folded.rank == 1 && length >= 4 && length <= LONGEST_TURNED;
        for (int k = 1; k <= loops.inputs; k++)
            found &= operand(k).inPlace(0, folded.strides[k - 1][0]) && bytesOf(job.stored[k]) >= 4;
        return found;
    }

    // Narrow rows that lie end to end are folded several at a time, as one long row of whole vectors.
    i64 rowsAsOne() const {
        const i64 narrow = kept.sizes[0];
        bool dense = narrow > 1 && narrow <= 64 && folded.sizes[0] >= DEPTH;
        for (int k = 0; k < loops.inputs; k++) dense &= kept.strides[k + 1][0] == 1 && folded.strides[k][0] == narrow;
        return dense ? lesser(divideUp(256, narrow * loops.lanes) * loops.lanes, BLOCK_TOTALS / narrow) : 1;
    }

    // Short runs share the cost of finding, folding and storing their results.
    i64 runsAtOnce() const { return lesser(BLOCK_TOTALS / loops.lanes, divideUp(GRAIN, folded.sizes[0] * loops.cost)); }

    Group groupAt(i64 number) const {
        const i64 run = number / groupsInRun, along = (number - run * groupsInRun) * width;
        Group group{lesser(width, kept.sizes[0] - along), {}};
        kept.advance(group.offsets, run, along, int(loops.inputs) + 1);
        return group;
    }
};

// One task's tiles, and three blocks that trade places rather than be copied.
class Folder {
public:
    explicit Folder(const Walk& walk) : walk(walk), memory(3 * loops.blockBytes) {
        for (i64 j = 0, row = 0; walk.fan > 1 && row < walk.fan; row++)
            for (i64 end = j + walk.width; j < end; j++) places[j] = row;
    }

    // The block with the group's totals over the folded positions from `position` to `end`.
    void* fold(const Group& group, i64 position, i64 end) {
        const auto& folded = walk.folded;
        const i64 copies = walk.across ? walk.fan : loops.lanes;  // of each total in `running`
        const i64 longest = DEPTH * (walk.across ? walk.fan : walk.tile / 8);
        for (bool first = true; position < end; first = false) {
            loops.clear(head, running, group.width * copies);
            for (i64 depth = 0; depth < DEPTH && position < end;) {
                const i64 run = folded.rank > 1 ? position / folded.sizes[0] : 0, along = position - run * folded.sizes[0];
                const i64 n = lesser(lesser(folded.sizes[0] - along, end - position), longest);
                i64 offsets[MAX_OPERANDS];
                for (int k = 0; k < loops.inputs; k++) offsets[k] = group.offsets[k + 1];
                folded.advance(offsets, run, along, int(loops.inputs));
                walk.across ? addRows(offsets, group.width, position, n) : addRuns(offsets, group.width, position, n);
                position += n;
                depth += walk.across ? divideUp(n, copies) : n < walk.tile ? lesser(divideUp(n, copies), 8LL) : 8 * n / walk.tile;
            }
            foldCopies(group.width, copies);
            if (first) trade(totals, running);
            else loops.merge(head, totals, running, 0, group.width);
        }
        return totals;
    }

    void write(const Group& group, const void* block) {
        const Operand out = walk.operand(0);
        const i64 offset = group.offsets[0], stride = walk.kept.strides[0][0];
        if (loops.givesValues || out.inPlace(offset, stride))
            return loops.finish(head, static_cast<char*>(out.base) + offset * bytesOf(out.stored), stride, block, group.width);
        if (walk.job.accumulates) out.gather(offset, stride, group.width, tiles[0]);
        loops.finish(head, tiles[0], 1, block, group.width);
        out.scatter(offset, stride, group.width, tiles[0]);
    }

private:
    static void trade(void*& a, void*& b) {
        void* const old = a;
        a = b, b = old;
    }

    // `n` positions of a folded run, each a row of the group's width.
    void addRows(const i64* offsets, i64 width, i64 index, i64 n) {
        const i64 fan = walk.fan, atOnce = greater(1LL, walk.tile / (fan * width));
        Terms terms;
        terms.fan = fan, terms.places = fan > 1 ? places : NO_PLACES;
        for (i64 done = 0; done < n; done += terms.rows * fan) {
            const bool ragged = n - done < fan;
            terms.rows = ragged ? 1 : lesser(atOnce, fan > 1 ? (n - done) / fan : n - done);
            terms.n = (ragged ? n - done : fan) * width, terms.index = index + done;
            for (int k = 0; k < loops.inputs; k++) {
                const i64 step = walk.folded.strides[k][0];
                const i64 stride = walk.kept.strides[k + 1][0];
                if (walk.turns) readTurned(terms, k, offsets[k] + done, stride);
                else read(terms, k, offsets[k] + done * step, stride, fan * step, terms.rows * fan * step);
            }
            loops.addRows(head, running, terms);
        }
    }

    // `n` positions of a folded run, for each of the group's results.
    void addRuns(const i64* offsets, i64 width, i64 index, i64 n) {
        const i64 atOnce = greater(1LL, walk.tile / n);
        Terms terms;
        for (i64 first = 0; first < width; first += atOnce) {
            for (i64 done = 0; done < n; done += walk.tile) {
                terms.rows = lesser(atOnce, width - first), terms.n = lesser(walk.tile, n - done), terms.index = index + done;
                for (int k = 0; k < loops.inputs; k++) {
                    const i64 stride = walk.folded.strides[k][0], step = walk.kept.strides[k + 1][0];
                    read(terms, k, offsets[k] + first * step + done * stride, stride, step,
                         n > walk.tile ? terms.n * stride : terms.rows * step);
                }
                loops.addRuns(head, running, first, terms);
            }
        }
    }

    // Sets input k of `terms`, whose rows are `step` apart in memory. The next terms will lie `next` further on.
    FN void read(Terms& terms, int k, i64 offset, i64 stride, i64 step, i64 next) {
        const Operand in = walk.operand(k + 1);
        const bool endToEnd = step == terms.n * stride;
        const i64 runs = endToEnd || step == 0 ? 1 : terms.rows, n = endToEnd ? terms.rows * terms.n : terms.n;
        if (walk.fetches && stride == 1 && next != 0)
            for (i64 run = 0; run < runs; run++) fetch(in, offset + next + run * step, n);

        terms.steps[k] = step;
        if ((terms.inputs[k] = in.inPlace(offset, stride))) return;
        for (i64 run = 0; run < runs; run++) in.gather(offset + run * step, stride, n, tiles[k] + run * n * bytesOf(in.wanted));
        terms.inputs[k] = tiles[k];
        terms.steps[k] = endToEnd || step != 0 ? terms.n : 0;
    }

    // The same for rows that are neighbours in memory.
    void readTurned(Terms& terms, int k, i64 offset, i64 stride) {
        const Operand in = walk.operand(k + 1);
        if (walk.fetches && stride == terms.rows) fetch(in, offset + terms.n * stride, terms.n * stride);
        terms.inputs[k] = tiles[k], terms.steps[k] = divideUp(terms.n, SQUARE) * SQUARE;
        gemm::copyTurned(bytesOf(in.stored), tiles[k], terms.steps[k], in.inPlace(offset, 1), stride, terms.n, terms.rows);
    }

    // The hardware does not follow a walk from page to page, and ignores masked loads.
    static FN void fetch(const Operand& in, i64 offset, i64 n) {
        const u64 first = reinterpret_cast<u64>(in.base) + offset * bytesOf(in.stored), end = first + n * bytesOf(in.stored);
        for (u64 line = first; line < end; line += 64) __builtin_prefetch(reinterpret_cast<void*>(line));
    }

    // Leaves one total for each result at the front of `running`.
    void foldCopies(i64 width, i64 copies) {
        for (i64 half; (half = copies / 2) > 0; copies -= half) {
            if (walk.across) {
                loops.merge(head, running, running, (copies - half) * width, half * width);
            } else {
                loops.halve(head, spare, running, half * width);
                trade(spare, running);
            }
        }
    }

    const Walk& walk;
    const ReduceLoops& loops = walk.loops;
    const void* const head = walk.job.head;
    const gb::Scratch memory;
    void *totals = memory.as<char>(), *running = memory.as<char>() + loops.blockBytes;
    void* spare = memory.as<char>() + 2 * loops.blockBytes;
    i64 places[BLOCK_TOTALS];
    alignas(64) char tiles[MAX_OPERANDS - 1][TILE_BYTES];
};

}  // namespace

void ReduceJob::run() const {
    const Walk walk{*this};
    const i64 length = walk.length, groups = walk.groupsInRun * kept.runs();
    const i64 bytes = kept.count() * (length + 8) * (TILE_BYTES / walk.tile);
    const i64 tasks = lesser(divideUp(bytes * loops->cost, 8 * GRAIN), 64LL);
    const i64 span = divideUp(divideUp(length, divideUp(tasks, groups)), 32) * 32, pieces = divideUp(length, span);

    if (pieces == 1) {
        const i64 share = divideUp(groups, tasks);
        return gb::parallelFor(divideUp(groups, share), [&](i64 task) {
            Folder folder(walk);
            for (i64 number = task * share; number < lesser(groups, (task + 1) * share); number++) {
                const Group group = walk.groupAt(number);
                folder.write(group, folder.fold(group, 0, length));
            }
        });
    }

    const gb::Scratch memory(pieces * groups * loops->blockBytes);
    const auto partial = [&](i64 piece, i64 number) { return memory.as<char>() + (piece * groups + number) * loops->blockBytes; };
    gb::parallelFor(pieces * groups, [&](i64 task) {
        const i64 piece = task / groups, number = task % groups;
        const Group group = walk.groupAt(number);
        Folder folder(walk);
        loops->clear(head, partial(piece, number), group.width);
        loops->merge(head, partial(piece, number), folder.fold(group, piece * span, lesser(length, (piece + 1) * span)), 0,
                     group.width);
    });
    Folder folder(walk);
    for (i64 number = 0; number < groups; number++) {
        const Group group = walk.groupAt(number);
        for (i64 piece = 1; piece < pieces; piece++) loops->merge(head, partial(0, number), partial(piece, number), 0, group.width);
        folder.write(group, partial(0, number));
    }
}

// For loaded.h.
VISIBLE void SYMBOL(GB_ISA, reduce, )(const ReduceJob& job) { job.run(); }

}  // namespace GB_ISA
