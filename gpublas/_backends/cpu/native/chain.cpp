// Runs several Map kernels tile by tile, so that each finds the results of the earlier ones in the first-level cache.
// It calls the loops that those kernels run by themselves, and converts each result to its stored type as they do, so
// the bits are the same. After a product, it runs on each block of C as soon as that is finished.
#include "export.h"
#include "gemm/epilogue.h"
#include "threads.h"

namespace GB_ISA {
#include "operands.h"
#include "streaming.h"

namespace {

// As in base.py and cpu/chains.py.
constexpr int MAX_LINKS = 8, HEAD_WORDS = 128, PRODUCT_WORDS = 32;

constexpr i64 TILE = 1024, STREAMED_TILE = 256;  // in elements
constexpr i64 TILE_BYTES = TILE * 8 + 320;       // the gap keeps the tiles in different sets of the cache
constexpr i64 SHORT_RUN = 32;                    // below this, copying runs together beats calling a loop for each

struct Slot {
    TypeCode stored;
    i64 link;     // the link whose result this is, if that is only handed on; else −1
    i64 address;  // which word of the head
    i64 strides[MAX_RANK];
};

struct Link {
    const MapLoop* loop;
    i64 functor;  // where it begins among the head's words
    Slot slots[MAX_OPERANDS];
};

// A rectangle of the space: parts of neighbouring runs, within one turn of the second axis.
struct Area { i64 run, runs, first, length; };

// Where the elements of an area are.
struct View {
    char* data;
    Steps steps;
    TypeCode type;
};

struct Chain {
    void* head[HEAD_WORDS];
    i64 count, rank, sizes[MAX_RANK];
    Link links[MAX_LINKS];

    void run() const;
};

enum Mode { PLAIN, STREAMING, AFTER_PRODUCT };

// One thread's work on a chain.
class Worker {
public:
    FN Worker(const Chain& chain, Mode mode)
        : chain(chain), mode(mode), scratch(chain.count * (MAX_OPERANDS + 1) * TILE_BYTES) {
        for (i64 l = 0; l < chain.count; l++)
            for (View& view : copied[l]) view.data = nullptr;
    }

    // Elements [first, first + length) of each of these runs.
    void cover(i64 run, i64 runs, i64 first, i64 length) {
        const i64 most = mode == STREAMING ? STREAMED_TILE : TILE, turn = chain.sizes[1];
        const i64 width = lesser(length, most), height = most / width;
        for (const i64 end = run + runs; run < end;) {
            const i64 within = chain.rank > 2 ? run % turn : run, taken = lesser(height, lesser(end - run, turn - within));
            findTurn(run - within);
            for (i64 done = 0; done < length; done += width)
                for (i64 l = 0; l < chain.count; l++) apply(l, {within, taken, first + done, lesser(width, length - done)});
            run += taken;
        }
    }

private:
    FN void findTurn(i64 firstRun) {
        for (i64 axis = 2, rest = firstRun; axis < chain.rank; axis++) {
            rest /= chain.sizes[axis - 1];
            outer[axis] = rest % chain.sizes[axis];
        }
    }

    FN i64 offsetOf(const Slot& slot, const Area& area) const {
        i64 offset = area.first * slot.strides[0] + area.run * slot.strides[1];
        for (i64 axis = 2; axis < chain.rank; axis++) offset += outer[axis] * slot.strides[axis];
        return offset;
    }

    FN View inMemory(const Slot& slot, const Area& area) const {
        char* base = static_cast<char*>(chain.head[slot.address]);
        return {base + offsetOf(slot, area) * bytesOf(slot.stored), {slot.strides[0], slot.strides[1]}, slot.stored};
    }

    // Each operand has a tile of its own, and after them comes one for a result that is not stored.
    FN View tile(i64 l, int k, TypeCode type, const Area& area) const {
        return {scratch.as<char>() + (l * (MAX_OPERANDS + 1) + k) * TILE_BYTES, {1, area.length}, type};
    }

    static FN bool isDense(const View& view, const Area& area) { return area.runs == 1 || view.steps.between == area.length; }

    static FN bool suits(const View& view, TypeCode wanted, const Area& area) {
        return view.type == wanted && view.steps.along == 1 && (area.length >= SHORT_RUN || isDense(view, area));
    }

    static FN void copy(const View& to, const View& from, const Area& area) {
        const bool asOne = to.steps.along == 1 && from.steps.along == 1 && isDense(to, area) && isDense(from, area);
        converterFor(to.type, from.type)(to.data, to.steps, from.data, from.steps, area.length * (asOne ? area.runs : 1),
                                         asOne ? 1 : area.runs);
    }

    // Input k of link l, in a form that its loop can read.
    FN View input(i64 l, int k, const Area& area) {
        const Link& link = chain.links[l];
        const Slot& slot = link.slots[k];
        const View own = tile(l, k, link.loop->wanted[k], area);
        if (slot.stored >= IOTA) {
            const Operand generated{chain.head[slot.address], slot.stored, own.type};
            const bool asOne = slot.strides[1] == area.length * slot.strides[0];
            for (i64 i = 0; i < (asOne ? 1 : area.runs); i++)
                generated.gather(offsetOf(slot, area) + i * slot.strides[1], slot.strides[0], area.length * (asOne ? area.runs : 1),
                                 own.data + i * area.length * bytesOf(own.type));
            return own;
        }
        const View found = slot.link < 0 ? inMemory(slot, area) : results[slot.link];
        if (mode == STREAMING && slot.link < 0 && found.steps.along == 1 && isDense(found, area))
            fetchPast(found.data, area.runs * area.length * bytesOf(found.type));
        if (suits(found, own.type, area)) return found;

        // The tile may still hold the very same elements, as with a bias.
        View& held = copied[l][k];
        if (slot.link >= 0 || held.data != found.data || held.steps.along != area.length || held.steps.between < area.runs) {
            copy(own, found, area);
            held = {found.data, {area.length, area.runs}, found.type};
        }
        return own;
    }

    // A block of a product is in pieces, which the processor's own prefetchers do not follow. Only C is in the cache.
    FN void fetchNext(const Slot& slot, const Area& area) const {
        const bool elsewhere = slot.link < 0 && slot.stored < IOTA && chain.head[slot.address] != chain.head[0];
        if (!elsewhere || slot.strides[0] != 1 || !slot.strides[1]) return;
        const i64 bytes = area.length * bytesOf(slot.stored), pitch = slot.strides[1] * bytesOf(slot.stored);
        const char* first = inMemory(slot, area).data;
        for (i64 i = 0; i < area.runs; i++) fetchPast(first + i * pitch, bytes, area.length < TILE ? area.runs * pitch : bytes);
    }

    void apply(i64 l, const Area& area) {
        const Link& link = chain.links[l];
        const MapLoop& loop = *link.loop;
        const bool stores = link.slots[0].link < 0;
        const View aside = tile(l, MAX_OPERANDS, link.slots[0].stored, area), home = stores ? inMemory(link.slots[0], area) : aside;
        const bool streamed = mode == STREAMING && stores && home.steps.along == 1 && isDense(home, area);
        const View result = results[l] = streamed ? aside : home;

        View views[MAX_OPERANDS];
        views[0] = suits(result, loop.wanted[0], area) ? result : tile(l, 0, loop.wanted[0], area);
        bool dense = isDense(views[0], area);
        void* runs[MAX_OPERANDS] = {views[0].data};
        for (int k = 1; k < loop.count; k++) {
            views[k] = input(l, k, area);
            dense &= isDense(views[k], area);
            runs[k] = views[k].data;
        }

        for (int k = 0; mode == AFTER_PRODUCT && k < loop.count; k++) fetchNext(link.slots[k], area);
        const void* functor = chain.head + link.functor;
        if (dense) loop(functor, runs, area.runs * area.length);
        for (i64 i = 0; !dense && i < area.runs; i++) {
            for (int k = 0; k < loop.count; k++) runs[k] = views[k].data + i * views[k].steps.between * bytesOf(views[k].type);
            loop(functor, runs, area.length);
        }
        if (views[0].data != result.data) copy(result, views[0], area);
        if (streamed) stream(home.data, aside.data, area.runs * area.length * bytesOf(home.type));
    }

    const Chain& chain;
    const Mode mode;
    const gb::Scratch scratch;
    i64 outer[MAX_RANK];                    // the place along the third and later axes
    View results[MAX_LINKS];                // in the current area
    View copied[MAX_LINKS][MAX_OPERANDS];   // what an input's tile was filled from, with the length and the runs as its steps
};

void Chain::run() const {
    i64 runs = 1, cost = 0;
    for (i64 axis = 1; axis < rank; axis++) runs *= sizes[axis];
    const i64 length = sizes[0], total = runs * length;

    // As for a single kernel, results that overwrite an input are in the cache already.
    bool large = false, inPlace = false;
    for (const Link* link = links; link < links + count; link++) {
        cost += link->loop->cost;
        if (link->slots[0].link >= 0 || total * bytesOf(link->slots[0].stored) < STREAMED_BYTES) continue;
        large = true;
        for (const Link* other = links; other < links + count; other++)
            for (int k = 1; k < other->loop->count; k++) inPlace |= head[other->slots[k].address] == head[link->slots[0].address];
    }
    const bool streams = CAN_STREAM && large && !inPlace;

    // A task is several whole runs, or a piece of one.
    const i64 wanted = lesser(divideUp(total * cost, GRAIN), 256LL);
    const i64 height = divideUp(runs, wanted), width = divideUp(divideUp(length, divideUp(wanted, runs)), 64) * 64;
    const i64 across = divideUp(length, width);
    gb::parallelFor(divideUp(runs, height) * across, [&](i64 task) {
        const i64 run = task / across * height, first = task % across * width;
        Worker(*this, streams ? STREAMING : PLAIN).cover(run, lesser(height, runs - run), first, lesser(width, length - first));
        if (streams) finishStreaming();
    });
}

// The chain's runs are the rows of C, and its head begins with the product's.
struct ProductChain {
    Chain chain;
    void (*multiply)(const void*);
    i64 rows, headWords, tailWords, tail[PRODUCT_WORDS];

    void run() const {
        const auto finish = [](const void* context, i64 group, i64 row, i64 column, i64 rows, i64 columns) {
            const ProductChain& self = *static_cast<const ProductChain*>(context);
            Worker(self.chain, AFTER_PRODUCT).cover(group * self.rows + row, rows, column, columns);
        };
        const gb::Epilogue epilogue{finish, this}, *const address = &epilogue;
        alignas(8) char call[8 * 2 * PRODUCT_WORDS];
        __builtin_memcpy(call, chain.head, 8 * headWords);
        __builtin_memcpy(call + 8 * headWords, tail, 8 * PRODUCT_WORDS);
        __builtin_memcpy(call + 8 * (headWords + tailWords - 1), &address, 8);
        multiply(call);
    }
};

}  // namespace

EXPORT(chain, call.run(), Chain)
EXPORT(productChain, call.run(), ProductChain)

}  // namespace GB_ISA
