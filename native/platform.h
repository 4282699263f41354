// What differs between compilers and processors. Vector code is chosen at run time, so one build runs on any x86-64.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__GNUC__)
#define TB_INLINE inline __attribute__((always_inline))
#define TB_NOINLINE __attribute__((noinline))
#define TB_PREFETCH(address) __builtin_prefetch(address)
#else
#define TB_INLINE inline
#define TB_NOINLINE
#define TB_PREFETCH(address) static_cast<void>(address)
#endif

#if defined(__GNUC__) && defined(__x86_64__)
#include <immintrin.h>
#define TB_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt,lzcnt")))
#elif defined(__aarch64__) && defined(__ARM_NEON) && !defined(__AARCH64EB__)
#include <arm_neon.h>
#define TB_NEON
#endif

namespace tokenbundle {

using Id = uint32_t;
static_assert(std::endian::native == std::endian::little);

// Buffers of text end in this many readable bytes, so that whole vectors can be loaded without a bounds check.
constexpr size_t kPadding = 64;

// Tags for the instruction sets. A function overloaded on them has vector versions and a plain twin.
struct Plain {};
struct Avx2 : Plain {};
struct Neon : Plain {};

// The name of this processor's vector instructions, or null if the engine has no code for them.
inline const char* vector_set() {
#if defined(TB_AVX2)
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") ? "avx2" : nullptr;
#elif defined(TB_NEON)
    return "neon";
#else
    return nullptr;
#endif
}

inline std::atomic<bool> use_vectors{vector_set() != nullptr};

#ifdef TB_AVX2
template <class Body>
TB_AVX2 __attribute__((flatten)) auto compiled_for_avx2(const Body& body) {
    return body(Avx2{});
}
#endif

// Calls body(tag). The body and all that it inlines are compiled once for each instruction set.
template <class Body>
auto dispatch(const Body& body) {
#if defined(TB_AVX2)
    if (use_vectors.load(std::memory_order_relaxed)) return compiled_for_avx2(body);
#elif defined(TB_NEON)
    if (use_vectors.load(std::memory_order_relaxed)) return body(Neon{});
#endif
    return body(Plain{});
}

TB_INLINE uint64_t load64(const void* address) {
    uint64_t word;
    std::memcpy(&word, address, sizeof word);
    return word;
}

}  // namespace tokenbundle
