// Listing where a mask is true, eight elements at a time. A row is a span of the flat mask; the last may be short.
#include "export.h"
#include "threads.h"

namespace GB_ISA {
#include "skeletons/rows.h"

namespace {

// For each byte, the numbers of its set bits, from the lowest, and how many there are.
struct SetBits {
    alignas(64) i64 places[256][8] = {};
    u8 counts[256] = {};

    constexpr SetBits() {
        for (int byte = 0; byte < 256; byte++)
            for (int bit = 0; bit < 8; bit++)
                if (byte >> bit & 1) places[byte][counts[byte]++] = bit;
    }
};
constexpr SetBits SET_BITS;

// Bit k is set where element k is true.
FN u64 bitsOf(const b8* eight) {
    constexpr u64 LOW = 0x7f7f7f7f7f7f7f7f;
    u64 bytes;
    __builtin_memcpy(&bytes, eight, 8);
    return ((((bytes & LOW) + LOW) | bytes) & ~LOW) * 0x0002040810204081 >> 56;
}

// The same for 64 elements.
FN u64 bitsOf64(const b8* elements) {
    u64 bits = 0;
#ifdef __SSE2__
    typedef char Sixteen __attribute__((vector_size(16), aligned(1), may_alias));
    UNROLL for (int k = 0; k < 4; k++)
        bits |= u64(__builtin_ia32_pmovmskb128(Sixteen(reinterpret_cast<const Sixteen*>(elements)[k] == 0))) << 16 * k;
    return ~bits;
#else
    UNROLL for (int k = 0; k < 8; k++) bits |= bitsOf(elements + 8 * k) << 8 * k;
    return bits;
#endif
}

// The running count at the end of each span.
template <class T> struct CountToEnds {
    T* ends;
    const b8* mask;
    i64 size;
    Extent extent;

    void run() const {
        shareOut(extent.rows, extent.columns / 8, 1, [this](i64 first, i64 end) {
            for (i64 k = first; k < end; k++) ends[k] = count(k * extent.columns, lesser(size, (k + 1) * extent.columns));
        });
        for (i64 k = 1; k < extent.rows; k++) ends[k] += ends[k - 1];
    }

    // In byte lanes, which are emptied before they can overflow.
    T count(i64 first, i64 end) const {
        constexpr i64 STRETCH = 128 * GB_VECTOR_BYTES;
        T total = 0;
        for (; first < end; first += STRETCH) {
            auto lanes = identities(Plus<u8>{});
            addToLanes(Plus<u8>{}, lanes, first, lesser(end, first + STRETCH), [this](i64 i) { return widen(mask[i]); });
            for (int k = 0; k < GB_VECTOR_BYTES; k++) total += lanes.get(k);
        }
        return total;
    }
};

template <class T> struct ListByEights {
    T* out;
    const T* ends;
    const b8* mask;
    i64 size;
    Extent extent;

    void run() const {
        shareOut(extent.rows, extent.columns, 1, [this](i64 first, i64 end) {
            for (i64 k = first; k < end; k++) list(k, out + (k ? ends[k - 1] : 0), out + ends[k]);
        });
    }

    // Each step writes eight places, of which the next step overwrites those that were not true. The last few of a span
    // go through a buffer, as what follows them is another thread's.
    void list(i64 k, T* to, T* full) const {
        const i64 end = lesser(size, (k + 1) * extent.columns);
        i64 i = k * extent.columns;
        if (32 * (full - to) < end - i) to = listSparse(i, end, to, full - lesser<i64>(full - to, 1));
        to = listWhole(i, end, to, full - lesser<i64>(full - to, 7));
        T last[16] = {};
        const i64 left = lesser<i64>(full - to, 8);
        i64 found = listWhole(i, end, last, last + left) - last;
        for (; found < left && i < end; i++) last[found] = i, found += mask[i].byte != 0;
        __builtin_memcpy(to, last, left * sizeof(T));
    }

    // Each step writes two places, whether or not they are true, so that a branch is seldom mispredicted.
    FN T* listSparse(i64& position, i64 end, T* to, const T* limit) const {
        const b8* const elements = mask;
        i64 i = position;
        for (; to < limit && i + 64 <= end; i += 64) {
            u64 bits = bitsOf64(elements + i);
            const auto next = [&]() INLINED {
                *to = i + __builtin_ctzll(bits | 1ULL << 63);
                to += bits != 0;
                return bits &= bits - 1;
            };
            next();
            while (next()) {}
        }
        position = i;
        return to;
    }

    FN T* listWhole(i64& position, i64 end, T* to, const T* limit) const {
        const b8* const elements = mask;
        i64 i = position;
        for (; to < limit && i + 8 <= end; i += 8) {
            const u64 bits = bitsOf(elements + i);
            VECTORISED
            for (int k = 0; k < 8; k++) to[k] = i + SET_BITS.places[bits][k];
            to += SET_BITS.counts[bits];
        }
        position = i;
        return to;
    }
};

}  // namespace

FUSED_FOR(i64, CountToEnds)
FUSED_FOR(i64, ListByEights)

}  // namespace GB_ISA
