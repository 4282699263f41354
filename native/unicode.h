// The classes of character that split patterns tell apart, as of Unicode 16.
#pragma once

#include <array>
#include <span>

#include "platform.h"

namespace tokenbundle {

// A control or unassigned character has none of these.
enum CharFlag : uint8_t {
    kUpper = 1,     // Lu, Lt
    kLower = 2,     // Ll
    kCaseless = 4,  // Lm, Lo
    kMark = 8,
    kDigit = 16,  // any \p{N}
    kWhite = 32,
    kSign = 64,    // punctuation and symbols
    kApart = 128,  // in a script that a pattern keeps apart from all else
    kAnyLetter = kUpper | kLower | kCaseless,
};

struct PointRange {
    uint32_t first, last;
    uint8_t value;
};

class CharFlags {
public:
    // kApart is for the Han script.
    static const CharFlags& usual();
    // kApart is for the three ranges of Chinese and Japanese that DeepSeek names.
    static const CharFlags& of_deepseek();
    // The numbers of Unicode 17 have kDigit.
    static const CharFlags& with_newer_digits();

    uint8_t of(uint32_t point) const { return by_point_[point]; }

    // The flags of the multi-byte UTF-8 character at `at`. Two bytes settle them for most, Han and Hangul included.
    TB_INLINE uint8_t of_sequence(const uint8_t* at) const {
        const uint32_t prefix = (at[0] & 63u) << 6 | (at[1] & 63u);
        if (by_prefix_[prefix] != kMixed) [[likely]] return by_prefix_[prefix];
        const uint32_t point = (prefix & 0x3ff) << 6 | (at[2] & 63u);
        return of(at[0] < 0xf0 ? point : point << 6 | (at[3] & 63u));
    }

private:
    static constexpr uint8_t kMixed = 255;
    CharFlags(uint8_t without, std::span<const PointRange> more);

    std::array<uint8_t, 4096> by_prefix_;
    std::array<uint8_t, 0x110000> by_point_;  // Static storage is zero, and only the pages with flags are touched.
};

constexpr uint32_t kFirstUnsettled = 0x300;
extern const std::array<uint64_t, 0x110000 / 64> kUnsettledPoints;

// Whether NFC may change this character, move it, or join it to the one before. If not, a text can be normalised in
// two halves that meet before it.
TB_INLINE bool is_unsettled(uint32_t point) { return kUnsettledPoints[point / 64] >> point % 64 & 1; }

}  // namespace tokenbundle
