// What one core can do at best: multiply-adds on registers, and streams over memory. bench/ceilings.py times them.

#include <cstdint>
#include <cstring>

#if defined(__AVX512F__)
constexpr int WIDTH = 64, CHAINS = 24;  // bytes in a vector, and enough independent sums to hide the latency
#elif defined(__AVX__)
constexpr int WIDTH = 32, CHAINS = 12;
#elif defined(__aarch64__)
constexpr int WIDTH = 16, CHAINS = 24;
#else
constexpr int WIDTH = 16, CHAINS = 12;
#endif

using Floats = float __attribute__((vector_size(WIDTH)));
using Doubles = double __attribute__((vector_size(WIDTH)));
using Words = uint64_t __attribute__((vector_size(WIDTH)));

// The compiler must take `*place` as read and changed here, and so can drop or merge no work on it.
static void touch(void* place) { asm volatile("" : : "r"(place) : "memory"); }

template <class Vector, class Step>
static int64_t chains(int64_t passes, int operations, Step step) {
    Vector start[CHAINS + 1] = {}, sums[CHAINS];
    touch(start);
    const Vector factor = start[CHAINS] + 0.5f;
#pragma GCC unroll 32
    for (int i = 0; i < CHAINS; ++i) sums[i] = start[i];
    for (int64_t pass = 0; pass < passes; ++pass) {
#pragma GCC unroll 32
        for (int i = 0; i < CHAINS; ++i) sums[i] = step(sums[i], factor);
    }
#pragma GCC unroll 32
    for (int i = 0; i < CHAINS; ++i) start[i] = sums[i];
    touch(start);
    return passes * CHAINS * operations;
}

static const auto multiplyAdd = [](auto sum, auto factor) { return sum * factor + factor; };

// Calls `step` on each vector of `STREAMS` equal parts of the data, which advance together.
template <int STREAMS, class Step>
static int64_t stream(int64_t passes, Words* data, int64_t bytes, Step step) {
    const int64_t count = bytes / (4 * WIDTH * STREAMS) * 4;
    for (int64_t pass = 0; pass < passes; ++pass) {
        Words seen[4] = {};
        for (int64_t i = 0; i < count; i += 4) {
#pragma GCC unroll 16
            for (int j = 0; j < 4 * STREAMS; ++j) step(seen[j % 4], data[j / 4 * count + i + j % 4]);
        }
        Words all = seen[0] ^ seen[1] ^ seen[2] ^ seen[3];
        touch(&all);
    }
    return passes * count * STREAMS * WIDTH;
}

static const auto load = [](Words& seen, Words& element) { seen ^= element; };
static const auto change = [](Words&, Words& element) { element += 1; };

// Each makes `passes` passes, and returns the operations done or the bytes moved. A pass over memory spans `bytes`.
#define PROBE(name) extern "C" int64_t name(int64_t passes, [[maybe_unused]] Words* data, [[maybe_unused]] int64_t bytes)

PROBE(float32) { return chains<Floats>(passes, 2 * WIDTH / 4, multiplyAdd); }
PROBE(float64) { return chains<Doubles>(passes, 2 * WIDTH / 8, multiplyAdd); }

PROBE(bfloat16) {
#if defined(__AVX512BF16__)
    return chains<Floats>(passes, 2 * WIDTH / 2, [](Floats sum, Floats pairs) {
        asm("vdpbf16ps %1, %1, %0" : "+v"(sum) : "v"(pairs));
        return sum;
    });
#else
    return float32(passes, data, bytes);
#endif
}

PROBE(readOne) { return stream<1>(passes, data, bytes, load); }
PROBE(readFour) { return stream<4>(passes, data, bytes, load); }
PROBE(updateOne) { return 2 * stream<1>(passes, data, bytes, change); }
PROBE(updateFour) { return 2 * stream<4>(passes, data, bytes, change); }

PROBE(fill) {
    for (int64_t pass = 0; pass < passes; ++pass) touch(std::memset(data, 1, bytes));
    return passes * bytes;
}

PROBE(copy) {
    for (int64_t pass = 0; pass < passes; ++pass) touch(std::memcpy(data, (char*)data + bytes / 2, bytes / 2));
    return passes * bytes;
}
