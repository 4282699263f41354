// Tests of 64 bytes at once, for each instruction set. Bit i of a result describes byte i.
#pragma once

#include "platform.h"

namespace tokenbundle {

// The bytes from `first` to `first + count - 1`, once `fold` is set in them.
TB_INLINE uint64_t bytes_within(const uint8_t* block, uint8_t first, uint8_t count, uint8_t fold, Plain) {
    uint64_t mask = 0;
    for (unsigned group = 0; group < 64; group += 8) {
        uint8_t found[8];
        for (unsigned i = 0; i < 8; ++i) found[i] = static_cast<uint8_t>((block[group + i] | fold) - first) < count;
        mask |= (load64(found) * 0x0102040810204080 >> 56) << group;  // This gathers the low bit of each byte.
    }
    return mask;
}

#ifdef TB_AVX2
TB_AVX2 inline uint64_t bytes_within(const uint8_t* block, uint8_t first, uint8_t count, uint8_t fold, Avx2) {
    uint64_t mask = 0;
    for (unsigned half = 0; half < 64; half += 32) {
        const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(block + half)) | _mm256_set1_epi8(static_cast<char>(fold));
        // The comparison is signed, so the range is moved to start at -128.
        const __m256i moved = _mm256_add_epi8(bytes, _mm256_set1_epi8(static_cast<char>(128 - first)));
        const __m256i found = count == 1 ? _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(static_cast<char>(first)))
                              : first == 128 && count == 128 ? bytes
                                                             : _mm256_cmpgt_epi8(_mm256_set1_epi8(static_cast<char>(count - 128)), moved);
        mask |= uint64_t{static_cast<uint32_t>(_mm256_movemask_epi8(found))} << half;
    }
    return mask;
}
#endif

#ifdef TB_NEON
// NEON has no instruction that gathers bits. The load deals the bytes out to four vectors, and shifts fold those.
TB_INLINE uint64_t bytes_within(const uint8_t* block, uint8_t first, uint8_t count, uint8_t fold, Neon) {
    uint8x16x4_t lanes = vld4q_u8(block);
    for (uint8x16_t& lane : lanes.val) lane = vcltq_u8(vsubq_u8(vorrq_u8(lane, vdupq_n_u8(fold)), vdupq_n_u8(first)), vdupq_n_u8(count));
    const uint8x16_t four = vsriq_n_u8(vsriq_n_u8(lanes.val[3], lanes.val[2], 1), vsriq_n_u8(lanes.val[1], lanes.val[0], 1), 2);
    return vget_lane_u64(vreinterpret_u64_u8(vshrn_n_u16(vreinterpretq_u16_u8(vsriq_n_u8(four, four, 4)), 4)), 0);
}
#endif

template <class Isa>
TB_INLINE uint64_t bytes_within(const uint8_t* block, uint8_t first, uint8_t count, Isa isa) {
    return bytes_within(block, first, count, 0, isa);
}

template <class Isa>
TB_INLINE uint64_t bytes_equal(const uint8_t* block, uint8_t byte, Isa isa) {
    return bytes_within(block, byte, 1, 0, isa);
}

// The bytes that have any of these bits.
template <class Isa>
TB_INLINE uint64_t bytes_with(const uint8_t* block, uint8_t bits, Isa isa) {
    const auto others = static_cast<uint8_t>(~bits);
    return ~bytes_within(block, others, 1, others, isa);
}

}  // namespace tokenbundle
