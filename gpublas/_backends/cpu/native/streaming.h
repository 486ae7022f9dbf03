// For elementwise work on arrays far larger than the cache.
#pragma once
#include "geometry.h"

constexpr i64 STREAMED_BYTES = 16 << 20;  // an output this large would only push the inputs out of the cache

// Asks for the memory that follows a run at a distance, so that it works while a loop computes. The hardware runs too
// little ahead for that, and ignores masked loads.
FN void fetchPast(const void* run, i64 bytes, i64 distance = 2048) {
    for (i64 line = 0; line < bytes; line += 64)
        __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<u64>(run) + distance + line));
}

#ifdef __x86_64__
constexpr bool CAN_STREAM = true;

// Copies past the cache, which saves reading the lines that are about to be overwritten.
inline void stream(char* to, const char* from, i64 bytes) {
    typedef long long Chunk __attribute__((vector_size(16), may_alias));
    const i64 lead = lesser(bytes, i64(-reinterpret_cast<u64>(to) % 64));
    i64 done = lead;
    for (; done + 16 <= bytes; done += 16) {
        Chunk chunk;
        __builtin_memcpy(&chunk, from + done, 16);
#ifdef __clang__
        __builtin_nontemporal_store(chunk, reinterpret_cast<Chunk*>(to + done));
#else
        __builtin_ia32_movntdq(reinterpret_cast<Chunk*>(to + done), chunk);
#endif
    }
    if (lead) __builtin_memcpy(to, from, lead);
    if (done < bytes) __builtin_memcpy(to + done, from + done, bytes - done);
}

inline void finishStreaming() { __builtin_ia32_sfence(); }
#else
constexpr bool CAN_STREAM = false;
inline void stream(char*, const char*, i64) {}
inline void finishStreaming() {}
#endif
