// Classifies 64 bytes of UTF-8 at once. Bit i of each mask describes byte i.
#pragma once

#include <bit>

#include "unicode.h"
#include "vectors.h"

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

// The masks of a block, of which `valid` marks the bytes inside the text. If it has a `high` byte, `flags` gets those of
// each multi-byte character at its first byte, and 0 elsewhere.
template <class Isa>
TB_INLINE ByteMasks classify(const uint8_t* block, uint64_t valid, const ByteMasks& before, const CharFlags& table, uint8_t* flags, Isa isa) {
    ByteMasks masks;
    masks.letter = bytes_within(block, 'a', 26, 32, isa);
    masks.number = bytes_within(block, '0', 10, isa);
    masks.blank = bytes_equal(block, ' ', isa);
    masks.space = bytes_within(block, '\t', 5, isa) | masks.blank;
    masks.newline = bytes_equal(block, '\r', isa) | bytes_equal(block, '\n', isa);
    masks.apostrophe = bytes_equal(block, '\'', isa);
    masks.high = bytes_within(block, 128, 128, isa);
    if (masks.high) {
        masks.trailing = bytes_within(block, 128, 64, isa);
        std::memset(flags, 0, 64);
        for (uint64_t firsts = masks.high & ~masks.trailing; firsts; firsts &= firsts - 1) {
            const int at = std::countr_zero(firsts);
            flags[at] = table.of_sequence(block + at);
        }
        masks.letter = whole_chars(masks.letter | bytes_with(flags, kAnyLetter, isa), before.letter, masks.trailing);
        masks.number = whole_chars(masks.number | bytes_with(flags, kDigit, isa), before.number, masks.trailing);
        masks.space = whole_chars(masks.space | bytes_with(flags, kWhite, isa), before.space, masks.trailing);
    }
    masks.other = valid & ~(masks.letter | masks.number | masks.space);
    return masks;
}

}  // namespace tokenbundle
