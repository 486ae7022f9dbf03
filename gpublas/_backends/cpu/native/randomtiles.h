// Philox for many counters at once.
#pragma once
#include "functor.h"
#include "philox.h"
#include "shuffle.h"

// Each word is the low half of a 64-bit lane, whose high half is junk: that is what the widening multiply takes.
struct Bundle {
    typedef u64 Vector __attribute__((vector_size(GB_VECTOR_BYTES)));
    static constexpr int LANES = GB_VECTOR_BYTES / 8, PARTS = 2, SIZE = PARTS * LANES;
    Vector parts[PARTS];

    FN Bundle operator^(const Bundle& other) const { return {{parts[0] ^ other.parts[0], parts[1] ^ other.parts[1]}}; }
    FN Bundle operator^(u64 word) const { return {{parts[0] ^ word, parts[1] ^ word}}; }
};

FN Bundle::Vector lowProduct(Bundle::Vector x, u32 factor) {
    // GCC does not see that the portable form is one instruction.
#if (GB_VECTOR_BYTES == 64 && defined(__AVX512F__)) || (GB_VECTOR_BYTES <= 32 && defined(__AVX2__))
    asm("vpmuludq %1, %0, %0" : "+v"(x) : "v"(Bundle::Vector{} + factor));
    return x;
#else
    return (x & 0xffffffffu) * factor;
#endif
}

FN Halves<Bundle> wideProduct(const Bundle& x, u32 factor) {
    const Bundle::Vector first = lowProduct(x.parts[0], factor), second = lowProduct(x.parts[1], factor);
    return {{{first >> 32, second >> 32}}, {{first, second}}};
}

// Writes the lanes of a and b in turn.
template <int... K> FN void writeZipped(Bundle::Vector a, Bundle::Vector b, char* to, Indices<K...>) {
    constexpr int N = Bundle::LANES;
    const Bundle::Vector low = shuffled<K / 2 + K % 2 * N...>(a, b), high = shuffled<(N + K) / 2 + K % 2 * N...>(a, b);
    __builtin_memcpy(to, &low, sizeof low);
    __builtin_memcpy(to + sizeof low, &high, sizeof high);
}

// Writes Bundle::SIZE blocks, from number `first` on, as 16 bytes each.
FN void writeBlocks(philox state, u64 first, void* to) {
    FourWords<Bundle> x;
    for (int part = 0; part < Bundle::PARTS; part++) {
        Bundle::Vector lanes;
        for (int lane = 0; lane < Bundle::LANES; lane++) lanes[lane] = part * Bundle::LANES + lane;
        x.a.parts[part] = lanes + first;
        x.b.parts[part] = (lanes + first) >> 32;
        x.c.parts[part] = Bundle::Vector{} + state.call;
        x.d.parts[part] = Bundle::Vector{} + (state.call >> 32);
    }
    x = scramble(x, state.key);

    for (int part = 0; part < Bundle::PARTS; part++) {
        const Bundle::Vector front = (x.a.parts[part] & 0xffffffffu) | x.b.parts[part] << 32;
        const Bundle::Vector back = (x.c.parts[part] & 0xffffffffu) | x.d.parts[part] << 32;
        writeZipped(front, back, static_cast<char*>(to) + 2 * part * sizeof front, IndicesTo<Bundle::LANES>{});
    }
}

// The elements of a `philox` operand from `offset` on.
template <class Bits> void generate(philox state, i64 offset, i64 stride, i64 n, Bits* tile) {
    constexpr i64 PER = PER_BLOCK<Bits>, AT_ONCE = PER * Bundle::SIZE;
    for (i64 i = 0; i < n;) {
        const u64 at = offset + i * stride;
        if (stride != 1) {
            tile[i++] = randomBits<Bits>(state, at);
            continue;
        }
        Bits ragged[AT_ONCE];
        const i64 skipped = at % PER, count = lesser(AT_ONCE - skipped, n - i);
        writeBlocks(state, at / PER, count == AT_ONCE ? tile + i : ragged);
        if (count < AT_ONCE) __builtin_memcpy(tile + i, ragged + skipped, count * sizeof(Bits));
        i += count;
    }
}
