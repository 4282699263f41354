// Classifies 64 bytes of UTF-8 at once. Bit i of each mask describes byte i.
#pragma once

#include <bit>

#include "unicode.h"

namespace tokenbundle {

struct ByteMasks {
    // Every byte of a character has that character's class.
    uint64_t letter = 0, number = 0, space = 0, other = 0;
    uint64_t blank = 0;       // U+0020
    uint64_t newline = 0;     // CR or LF
    uint64_t apostrophe = 0;  // U+0027
    uint64_t high = 0;        // not ASCII
    uint64_t trailing = 0;    // not the first byte of its character
};

// The mask moved one byte on: bit i says whether byte i - 1 was in it. `before` is the mask of the block before.
TB_INLINE uint64_t after(uint64_t mask, uint64_t before) { return mask << 1 | before >> 63; }

// The runs of `mask` that begin at a bit of `seeds`: adding a seed carries through its run.
TB_INLINE uint64_t runs_from(uint64_t seeds, uint64_t mask) { return ((mask + (seeds & mask)) ^ mask) & mask; }

// Extends marks on first bytes to whole characters.
TB_INLINE uint64_t whole_chars(uint64_t firsts, uint64_t before, uint64_t trailing) {
    return firsts | runs_from(after(firsts, before), trailing);
}

// For each byte, its bits in the order of `ascii_masks`' fields, one to a byte of the word.
inline constexpr auto kByteFlags = [] {
    std::array<uint64_t, 256> flags{};
    for (unsigned c = 0; c < 256; ++c) {
        const bool bits[] = {(c | 32) - 'a' < 26, c - '0' < 10, c == ' ' || c - '\t' < 5, c == ' ',
                             c == '\r' || c == '\n', c == '\'', c >= 0x80, (c & 0xc0) == 0x80};
        for (unsigned field = 0; field < 8; ++field) flags[c] |= uint64_t{bits[field]} << field * 8;
    }
    return flags;
}();

inline ByteMasks ascii_masks(const uint8_t* block, Plain) {
    uint64_t fields[8] = {};
    for (unsigned group = 0; group < 64; group += 8) {
        uint64_t flags = 0;
        for (unsigned i = 0; i < 8; ++i) flags |= kByteFlags[block[group + i]] << i;
        for (unsigned field = 0; field < 8; ++field) fields[field] |= (flags >> field * 8 & 255) << group;
    }
    return {fields[0], fields[1], fields[2], 0, fields[3], fields[4], fields[5], fields[6], fields[7]};
}

#ifdef TB_AVX2
TB_AVX2 inline __m256i bytes_within(__m256i bytes, int first, int count) {
    const __m256i shifted = _mm256_add_epi8(bytes, _mm256_set1_epi8(static_cast<char>(128 - first)));
    return _mm256_cmpgt_epi8(_mm256_set1_epi8(static_cast<char>(count - 128)), shifted);
}
TB_AVX2 inline __m256i bytes_equal(__m256i bytes, char c) { return _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(c)); }
TB_AVX2 inline uint64_t top_bits(__m256i bytes) { return static_cast<uint32_t>(_mm256_movemask_epi8(bytes)); }

TB_AVX2 inline ByteMasks ascii_masks(const uint8_t* block, Avx2) {
    ByteMasks masks;
    for (unsigned half = 0; half < 64; half += 32) {
        const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(block + half));
        masks.letter |= top_bits(bytes_within(_mm256_or_si256(bytes, _mm256_set1_epi8(32)), 'a', 26)) << half;
        masks.number |= top_bits(bytes_within(bytes, '0', 10)) << half;
        masks.space |= top_bits(bytes_within(bytes, '\t', 5)) << half;
        masks.blank |= top_bits(bytes_equal(bytes, ' ')) << half;
        masks.newline |= top_bits(_mm256_or_si256(bytes_equal(bytes, '\r'), bytes_equal(bytes, '\n'))) << half;
        masks.apostrophe |= top_bits(bytes_equal(bytes, '\'')) << half;
        masks.high |= top_bits(bytes) << half;
        masks.trailing |= top_bits(bytes_within(bytes, 0x80, 64)) << half;
    }
    masks.space |= masks.blank;
    return masks;
}
#endif

// The masks of a block, of which `valid` marks the bytes inside the text.
template <class Isa>
TB_INLINE ByteMasks classify(const uint8_t* block, uint64_t valid, const ByteMasks& before, Isa isa) {
    ByteMasks masks = ascii_masks(block, isa);
    if (masks.high) {
        uint64_t bit0 = 0, bit1 = 0;
        for (uint64_t firsts = masks.high & ~masks.trailing; firsts; firsts &= firsts - 1) {
            const int at = std::countr_zero(firsts);
            const uint64_t kind = char_classes.of_sequence(block + at);
            bit0 |= (kind & 1) << at;
            bit1 |= (kind >> 1) << at;
        }
        masks.letter = whole_chars(masks.letter | (bit0 & ~bit1), before.letter, masks.trailing);
        masks.number = whole_chars(masks.number | (bit1 & ~bit0), before.number, masks.trailing);
        masks.space = whole_chars(masks.space | (bit0 & bit1), before.space, masks.trailing);
    }
    masks.other = valid & ~(masks.letter | masks.number | masks.space);
    return masks;
}

}  // namespace tokenbundle
