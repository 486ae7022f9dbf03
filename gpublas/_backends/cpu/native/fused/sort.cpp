// Sorting and selection on the CPU. A few items are ranked by comparing all pairs in vectors, and more by a radix sort.
// Each thread takes short rows of its own; a long row is cut into spans that the threads share.
#include "export.h"
#include "threads.h"

namespace GB_ISA {
#include "ordering.h"
#include "skeletons/rows.h"

namespace {

constexpr i64 SPAN = 1 << 15;  // the fewest items that repay another thread
constexpr i64 STRETCH = 32;  // the elements that selection tests against its limit at once
constexpr int COST = 16;     // of an element, in additions
constexpr i64 LONGEST_SHORTLISTED = 4096;  // beyond this, a running limit soon passes fewer keys than a shortlist reads
constexpr i64 LARGE_SHARE = 32;  // from one element in so many, a running limit costs more than counting the whole row

template <class K> constexpr int LANES = GB_VECTOR_BYTES / sizeof(K);
constexpr i64 FEW = 2 * GB_VECTOR_BYTES;  // up to here, comparing all pairs beats counting digits

// Calls body(span, first, end) on equal parts of a range.
template <class Body> FN void eachSpan(i64 n, i64 spans, Body body) {
    if (spans == 1) return body(0, 0, n);
    gb::parallelFor(spans, [&](i64 span) { body(span, n * span / spans, n * (span + 1) / spans); });
}

i64 spansFor(i64 n, i64 shortest) { return greater(1LL, lesser<i64>(n / shortest, gb::threadCount())); }

// Each item goes to the place given by how many precede it.
template <int N, class K> FN void sortExactly(const Item<K>* from, Item<K>* to) {
    int ranks[N] = {};
    UNROLL
    for (int i = 0; i < N; i++) {
        UNROLL
        for (int j = i + 1; j < N; j++) {
            const int inverted = from[j].key < from[i].key;
            ranks[i] += inverted, ranks[j] += 1 - inverted;
        }
        to[ranks[i]] = from[i];
    }
}

// The same for any number up to FEW, with an item in each lane.
template <class K> void sortFew(const Item<K>* from, Item<K>* to, int n) {
    switch (n) {  // filling a vector would take longer
        case 1: return sortExactly<1>(from, to);
        case 2: return sortExactly<2>(from, to);
        case 3: return sortExactly<3>(from, to);
        case 4: return sortExactly<4>(from, to);
        case 5: return sortExactly<5>(from, to);
    }
    using Signed = Choose<sizeof(K) == 8, i64, i32>;  // before AVX-512, vectors compare only these
    typedef Signed Vector __attribute__((vector_size(GB_VECTOR_BYTES), may_alias));
    alignas(Vector) Signed keys[FEW];
    *reinterpret_cast<Vector*>(keys + (n - 1) / LANES<K> * LANES<K>) = Vector{};
    for (int j = 0; j < n; j++) keys[j] = Signed(from[j].key ^ ~(~K(0) >> 1));
    Vector lanes;
    for (int lane = 0; lane < LANES<K>; lane++) lanes[lane] = lane;

    for (int first = 0; first < n; first += LANES<K>) {
        const int end = lesser(n, first + LANES<K>);
        const Vector own = *reinterpret_cast<const Vector*>(keys + first);
        Vector ranks = Vector{} + first;  // a true comparison is -1
        for (int j = 0; j < first; j++) ranks += own < keys[j];
        for (int j = first; j < end; j++) ranks -= lanes > j - first ? own >= keys[j] : own > keys[j];
        for (int j = end; j < n; j++) ranks -= own > keys[j];
        for (int j = first; j < end; j++) to[ranks[j - first]] = from[j];
    }
}

template <class K> FN void countDigits(const Item<K>* items, i64 n, int shift, u32* counts) {
    for (int digit = 0; digit < DIGITS; digit++) counts[digit] = 0;
    for (i64 j = 0; j < n; j++) counts[digitOf(items[j].key, shift)]++;
}

// The bits in which the keys are not all alike. A digit with none of them needs no pass.
template <class K> K varyingBits(const Item<K>* items, i64 n) {
    K varying = 0;
    for (i64 j = 0; j < n; j++) varying |= items[j].key ^ items[0].key;
    return varying;
}

// A stable sort, by `spans` threads. Returns whichever of the two buffers holds the result.
template <class K> const Item<K>* sortItems(Item<K>* items, Item<K>* spare, i64 n, i64 spans) {
    if (n <= FEW) return sortFew(items, spare, int(n)), spare;
    const K varying = varyingBits(items, n);
    const gb::Scratch memory(spans * DIGITS * sizeof(u32));
    u32* const places = memory.as<u32>();  // (spans, DIGITS)

    for (int shift = 0; shift < int(8 * sizeof(K)); shift += DIGIT_BITS) {
        if (!digitOf(varying, shift)) continue;
        eachSpan(n, spans, [=](i64 span, i64 first, i64 end) {
            countDigits(items + first, end - first, shift, places + span * DIGITS);
        });
        u32 place = 0;
        for (int digit = 0; digit < DIGITS; digit++) {
            for (i64 at = digit; at < spans * DIGITS; at += DIGITS) {
                const u32 count = places[at];
                places[at] = place;
                place += count;
            }
        }
        eachSpan(n, spans, [=](i64 span, i64 first, i64 end) {
            u32* const next = places + span * DIGITS;
            for (i64 j = first, bit = shift; j < end; j++) {
                const Item<K> item = items[j];
                spare[next[digitOf(item.key, bit)]++] = item;
            }
        });
        Item<K>* const sorted = spare;
        spare = items, items = sorted;
    }
    return items;
}

// The item that a stable sort would put at `rank`. Each round keeps only the items that share its next digit.
template <class K> Item<K> itemOfRank(const Item<K>* items, Item<K>* spare, i64 n, i64 rank) {
    while (n > FEW) {
        const K varying = varyingBits(items, n);
        if (!varying) return items[rank];
        const int shift = greater(0, 64 - __builtin_clzll(varying) - DIGIT_BITS);
        u32 counts[DIGITS], digit = 0;
        countDigits(items, n, shift, counts);
        while (rank >= counts[digit]) rank -= counts[digit++];
        i64 kept = 0;
        for (i64 j = 0; j < n; j++) {
            const Item<K> item = items[j];
            spare[kept] = item;
            kept += digitOf(item.key, shift) == digit;
        }
        items = spare, n = kept;
    }
    Item<K> sorted[FEW];
    sortFew(items, sorted, int(n));
    return sorted[rank];
}

// The highest key that has at most `rank` lower ones.
template <class K> FN K keyOfRank(const K (&keys)[STRETCH], i64 rank) {
    if (rank == 0) {
        K lowest = ~K(0);
#pragma omp simd reduction(min : lowest)
        for (int i = 0; i < STRETCH; i++) lowest = lesser(lowest, keys[i]);
        return lowest;
    }
    K lower[STRETCH] = {}, found = 0;
    for (const K key : keys) {
#pragma omp simd
        for (int i = 0; i < STRETCH; i++) lower[i] += key < keys[i];
    }
#pragma omp simd reduction(max : found)
    for (int i = 0; i < STRETCH; i++) found = greater(found, lower[i] <= K(rank) ? keys[i] : 0);
    return found;
}

// Moves the k items that would sort first to the front, still in the order of their indices. Returns their highest key.
template <class K> K keepFirst(Item<K>* items, Item<K>* spare, i64 n, i64 k) {
    const Item<K> last = itemOfRank(items, spare, n, k - 1);
    for (i64 j = 0, kept = 0; kept < k; j++) {
        const Item<K> item = items[j];
        items[kept] = item;
        kept += (item.key < last.key) | ((item.key == last.key) & (item.index <= last.index));
    }
    return last.key;
}

// What one span of a long row has of the keys that are still in question.
template <class K> struct alignas(64) Tally {
    static constexpr int BITS = 11, BINS = 1 << BITS;
    K low, high;  // of all its keys
    i64 below, ties;  // how many of them lie under the range in question, and within it
    i64 place;  // of its first item in the result
    u32 counts[BINS];
};

template <class S> struct OrderRows {
    using K = KeyOf<S>;
    Item<K>* workspace;  // (2, n) for long rows, else null
    Ordering<S> job;
    Extent extent;

    void run() const {
        if (workspace) {
            for (i64 row = 0; row < job.rows; row++) order(row, workspace, true);
            return;
        }
        shareOut(job.rows, job.n * COST, 1, [this](i64 first, i64 end) {
            const gb::Scratch memory(2 * job.n * sizeof(Item<K>));
            for (i64 row = first; row < end; row++) order(row, memory.as<Item<K>>(), false);
        });
    }

    // `items` has room for two rows.
    FN void order(i64 row, Item<K>* items, bool threaded) const {
        const auto spansOf = [=](i64 count, i64 shortest = SPAN) { return threaded ? spansFor(count, shortest) : 1; };
        const i64 n = job.n, k = job.k;
        Item<K>* const spare = items + n;
        const bool selects = 2 * k <= n || !job.needsOrder();

        i64 held = n;  // the items, in the order of their indices, among which are the first k
        if (n >= STRETCH && n <= LONGEST_SHORTLISTED && k <= lesser(STRETCH / 2, n / 8)) {
            held = shortlist(row, items, spare);
        } else if (threaded && LARGE_SHARE * k >= n && selects) {
            sift(row, items), held = k;
        } else if (n > FEW && selects) {
            const i64 spans = spansOf(n, greater(SPAN, 4 * k));
            eachSpan(n, spans, [&](i64, i64 first, i64 end) { select(row, first, end, items + first, spare + first); });
            for (i64 span = 1; span < spans; span++)
                __builtin_memmove(items + span * k, items + n * span / spans, k * sizeof(Item<K>));
            held = spans * k;
        } else {
            eachSpan(n, spansOf(n), [&](i64, i64 first, i64 end) { load(row, first, end, items + first); });
        }
        if (held > FEW && held >= 2 * k) keepFirst(items, spare, held, k), held = k;

        const Item<K>* sorted = job.needsOrder() || held > k ? sortItems(items, spare, held, spansOf(held)) : items;
        eachSpan(k, spansOf(k), [&](i64, i64 first, i64 end) { put(row, first, end, sorted); });
    }

    __attribute__((noinline)) void load(i64 row, i64 first, i64 end, Item<K>* items) const {
        const Ordering<S> local = job;
        INDEPENDENT
        for (i64 j = first; j < end; j++) items[j - first] = local.itemAt(row, j);
    }

    __attribute__((noinline)) void loadKeys(i64 row, i64 first, i64 end, K* keys) const {
        const Ordering<S> local = job;
        INDEPENDENT
        for (i64 j = first; j < end; j++) keys[j - first] = local.keyOf(local.x[row * local.n + j]);
    }

    __attribute__((noinline)) void put(i64 row, i64 first, i64 end, const Item<K>* sorted) const {
        const Ordering<S> local = job;
        for (i64 rank = first; rank < end; rank++) local.put(row, rank, sorted[rank]);
    }

    // For a small k. Seen as STRETCH columns, the row has k keys no higher than the k-th of the columns' minima, so
    // only the columns with a minimum that low need a second look. Returns how many items it leaves in `items`.
    __attribute__((noinline)) i64 shortlist(i64 row, Item<K>* items, Item<K>* spare) const {
        const Ordering<S> local = job;
        const i64 n = local.n, padded = divideUp(n, STRETCH) * STRETCH;
        K* const keys = &spare->key;  // n items have room for 2n keys
        for (int column = 0; column < STRETCH; column++) keys[padded - STRETCH + column] = ~K(0);
        loadKeys(row, 0, n, keys);

        K minima[STRETCH];
        for (K& minimum : minima) minimum = ~K(0);
        for (i64 first = 0; first < padded; first += STRETCH) {
#pragma omp simd
            for (int j = 0; j < STRETCH; j++) minima[j] = lesser(minima[j], keys[first + j]);
        }
        const K limit = keyOfRank(minima, local.k - 1);
        u32 columns = 0;
#pragma omp simd reduction(| : columns)
        for (u32 column = 0; column < STRETCH; column++) columns |= u32(minima[column] <= limit) << column;

        i64 held = 0;
        for (i64 first = 0; first < n; first += STRETCH) {
            for (u32 left = n - first < STRETCH ? columns % (1u << (n - first)) : columns; left; left &= left - 1) {
                const i64 j = first + __builtin_ctz(left);
                items[held] = {keys[j], u32(j)};
                held += keys[j] <= limit;
            }
        }
        return held;
    }

    // Leaves the first k of a span in `items`. Only keys below the k-th so far are held, and whenever they fill the
    // room they are cut back to k. That frees most of it, so the work is linear whatever the order of the input.
    __attribute__((noinline)) void select(i64 row, i64 first, i64 end, Item<K>* items, Item<K>* spare) const {
        const Ordering<S> local = job;
        const i64 k = local.k, room = lesser(end - first, greater(4 * k + STRETCH, FEW));
        load(row, first, first + room, items);
        K limit = keepFirst(items, spare, room, k);
        i64 held = k;

        for (first += room; first < end; first += STRETCH) {
            const int count = int(lesser(STRETCH, end - first));
            const S* const x = local.x + row * local.n + first;
            K keys[STRETCH], lowest = limit;
            for (int j = 0; j < count; j++) keys[j] = local.keyOf(x[j]), lowest = lesser(lowest, keys[j]);
            if (lowest == limit) continue;
            if (held + count > room) limit = keepFirst(items, spare, held, k), held = k;
            for (int j = 0; j < count; j++) {
                items[held] = {keys[j], u32(first + j)};
                held += keys[j] < limit;
            }
        }
        if (held > k) keepFirst(items, spare, held, k);
    }

    // For a large k in a long row. Counting narrows the range of the k-th key, until it holds one key or only chosen
    // ones. The counts also tell each span how many items it has to give, and so where in `items` they go.
    __attribute__((noinline)) void sift(i64 row, Item<K>* items) const {
        const i64 spans = spansFor(job.n, SPAN);
        const gb::Scratch memory(spans * sizeof(Tally<K>));
        Tally<K>* const tallies = memory.as<Tally<K>>();
        const auto eachTally = [&](auto body) {
            eachSpan(job.n, spans, [&](i64 span, i64 first, i64 end) { body(tallies[span], first, end); });
        };

        eachTally([&](Tally<K>& tally, i64 first, i64 end) {
            K low = ~K(0), high = 0;
            eachKey(row, first, end, [&](i64, K key) { low = lesser(low, key), high = greater(high, key); });
            tally.low = low, tally.high = high, tally.below = 0, tally.ties = end - first;
        });
        K low = ~K(0), high = 0;
        for (i64 span = 0; span < spans; span++) low = lesser(low, tallies[span].low), high = greater(high, tallies[span].high);

        i64 wanted = job.k;  // of the keys from `low` to `high`
        for (i64 found = job.n; low < high && found > wanted;) {
            const int shift = greater(0, 64 - __builtin_clzll(high - low) - Tally<K>::BITS);
            eachTally([=](Tally<K>& tally, i64 first, i64 end) {
                for (u32& count : tally.counts) count = 0;
                eachKey(row, first, end, [=, &tally](i64, K key) {
                    if (key - low <= high - low) tally.counts[(key - low) >> shift]++;
                });
            });
            for (int bin = 0;; bin++, low += K(1) << shift, wanted -= found) {
                found = 0;
                for (i64 span = 0; span < spans; span++) {
                    tallies[span].ties = tallies[span].counts[bin];
                    found += tallies[span].ties;
                }
                if (found >= wanted) break;
                for (i64 span = 0; span < spans; span++) tallies[span].below += tallies[span].ties;
            }
            high = low + lesser(high - low, (K(1) << shift) - 1);
        }

        for (i64 span = 0, place = 0; span < spans; span++) {
            Tally<K>& tally = tallies[span];
            tally.ties = lesser(tally.ties, wanted), tally.place = place;
            wanted -= tally.ties, place += tally.below + tally.ties;
        }
        eachTally([=](const Tally<K>& tally, i64 first, i64 end) {
            i64 place = tally.place, ties = tally.ties;
            const i64 stop = place + tally.below + ties;
            eachKey(row, first, end, [=, &place, &ties](i64 j, K key) {
                if (place == stop) return;  // the next span's
                const bool tied = key - low <= high - low;
                items[place] = {key, u32(j)};
                place += (key < low) | (tied & (ties > 0)), ties -= tied;
            });
        });
    }

    // Calls body(index, key) in order. The keys are made apart, in vectors.
    template <class Body> FN void eachKey(i64 row, i64 first, i64 end, Body body) const {
        constexpr i64 AT_ONCE = 512;
        for (K keys[AT_ONCE]; first < end; first += AT_ONCE) {
            const i64 count = lesser(AT_ONCE, end - first);
            loadKeys(row, first, first + count, keys);
            for (i64 j = 0; j < count; j++) body(first + j, keys[j]);
        }
    }
};

}  // namespace

STORED(FUSED_FOR, OrderRows)

}  // namespace GB_ISA
