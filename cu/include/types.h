// Storage types and the conversions between them. Shared headers include no standard ones: NVRTC has none.
#pragma once

// An APART function is compiled once on the CPU, where a copy for each caller would only slow the build.
#ifdef __CUDACC_RTC__
#define FN __device__ __forceinline__
#define APART FN
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")  // where unrolling would only cost registers and compile time
#else
// The loops round a file of cu/ are flattened, for which GCC needs no other order to inline. With one, it would optimise
// each body again at every level of the calls.
#if defined(GB_SOURCE) && !defined(__clang__)
#define INLINED
#else
#define INLINED __attribute__((always_inline))
#endif
#define FN inline INLINED
#define APART __attribute__((noinline, flatten))
#define UNROLL _Pragma("GCC unroll 16")
#define ROLLED
#endif

using f32 = float;
using f64 = double;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// Any non-zero byte is true, so that foreign data cannot hold an invalid bool.
struct b8 { u8 byte; };
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

// Operands that hold no data. See TYPES in gpublas/_backends/base.py.
struct iota {};
struct philox { u64 key, call; };

enum TypeCode : i64 { F32, F64, F16, BF16, I32, I64, U8, B8, I8, I16, U16, IOTA, PHILOX };

// The type lists of KERNEL(skeleton, functor, list). i8, i16 and u16 are in none: the loops convert them, and kernels
// that only move elements take one of WIDTHS in their place. Only cheap kernels have i32 or u8, as for the others
// converting to i64 costs little.
#define REALS(X, ...) X(f32, __VA_ARGS__) X(f64, __VA_ARGS__)
#define FLOATS(X, ...) REALS(X, __VA_ARGS__) X(f16, __VA_ARGS__) X(bf16, __VA_ARGS__)
#define INTEGER(X, ...) X(i64, __VA_ARGS__)
#define NUMBERS(X, ...) REALS(X, __VA_ARGS__) INTEGER(X, __VA_ARGS__)
#define INTEGERS(X, ...) INTEGER(X, __VA_ARGS__) X(i32, __VA_ARGS__)
#define SIGNED(X, ...) REALS(X, __VA_ARGS__) INTEGERS(X, __VA_ARGS__)
#define SIMPLE(X, ...) SIGNED(X, __VA_ARGS__) X(u8, __VA_ARGS__)
#define BYTES(X, ...) X(u8, __VA_ARGS__)
#define WIDTHS(X, ...) REALS(X, __VA_ARGS__) X(f16, __VA_ARGS__) X(u8, __VA_ARGS__)
#define STORED(X, ...) FLOATS(X, __VA_ARGS__) X(i32, __VA_ARGS__) X(i64, __VA_ARGS__) X(u8, __VA_ARGS__) X(b8, __VA_ARGS__)

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool isReal = same<T, f32> || same<T, f64>;

template <bool Condition, class A, class B> struct ChooseType { using type = A; };
template <class A, class B> struct ChooseType<false, A, B> { using type = B; };
template <bool Condition, class A, class B> using Choose = typename ChooseType<Condition, A, B>::type;

// The type that arithmetic on S is done in.
template <class S> using Wide = Choose<same<S, f16> || same<S, bf16>, f32, Choose<same<S, b8>, u8, S>>;

// The unsigned integer of S's width.
template <class S> using BitsOf = Choose<sizeof(S) == 8, u64, Choose<sizeof(S) == 4, u32, Choose<sizeof(S) == 2, u16, u8>>>;

template <class To, class From> FN To bitCast(From from) {
    static_assert(sizeof(To) == sizeof(From), "bitCast keeps the size");
    union { From from; To to; } both{from};
    return both.to;
}

template <class S> FN S widen(S x) { return x; }
FN u8 widen(b8 x) { return x.byte > 1 ? 1 : x.byte; }  // GCC cannot vectorise the cast of a test to a real
FN f32 widen(bf16 x) { return bitCast<f32>(u32(x.bits) << 16); }

// The portable half conversions have no branches, so that loops over them vectorise.
FN f32 widen(f16 x) {
#ifdef __CUDA_ARCH__
    f32 y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
    return y;
#else
    const u32 magnitude = x.bits & 0x7fffu;
    const u32 normal = (magnitude << 13) + (magnitude >= 0x7c00u ? 224u << 23 : 112u << 23);
    const u32 subnormal = bitCast<u32>(f32(i32(magnitude)) * 0x1p-24f);
    return bitCast<f32>((magnitude < 0x400u ? subnormal : normal) | u32(x.bits & 0x8000u) << 16);
#endif
}

FN f16 roundToF16(f32 x) {
#ifdef __CUDA_ARCH__
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return {bits};
#else
    const u32 bits = bitCast<u32>(x), magnitude = bits & 0x7fffffffu;
    const u32 normal = (magnitude - (112u << 23) + 0xfffu + (magnitude >> 13 & 1)) >> 13;
    // Floats next to 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
    const u32 subnormal = bitCast<u32>(bitCast<f32>(magnitude) + 0.5f) - 0x3f000000u;
    const u32 finite = magnitude < (113u << 23) ? subnormal : normal;
    const u32 special = magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u;
    return {u16((magnitude >= (143u << 23) ? special : finite) | (bits >> 16 & 0x8000u))};
#endif
}

FN bf16 roundToBf16(f32 x) {
    const u32 bits = bitCast<u32>(x);
    return {u16((x != x ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1)) >> 16)};
}

// Rounds to the neighbour with an odd last bit, after which rounding to a half type is as if done in one step.
FN f32 roundToOdd(f64 x) {
    const f32 nearest = f32(x);
    const f64 back = nearest;
    const u32 bits = bitCast<u32>(nearest) - (x < 0 ? back < x : back > x);
    return bitCast<f32>(bits | (back < x || back > x));
}

// As NumPy's astype. Where that is undefined, a real number saturates at the ends of i64, and NaN becomes 0.
template <class To, class From> FN To convert(From from) {
    if constexpr (same<To, From>) {
        return from;
    } else {
        const auto x = widen(from);
        using T = Wide<From>;
        if constexpr (same<To, b8>) return {u8(x != T(0))};
        else if constexpr (!same<To, Wide<To>> && same<T, f64>) return convert<To>(roundToOdd(x));
        else if constexpr (same<To, f16>) return roundToF16(f32(x));
        else if constexpr (same<To, bf16>) return roundToBf16(f32(x));
        else if constexpr (isReal<T> && !isReal<To>)
            return To(x >= T(0x1p63) ? 0x7fffffffffffffffLL : x > T(-0x1p63) ? i64(x) : x != x ? 0 : i64(1ULL << 63));
        else return To(x);
    }
}

template <class S, class T> FN void store(S* to, T x) { *to = convert<S>(x); }
