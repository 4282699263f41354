// The four classes of character that the split patterns tell apart, as of Unicode 16.
#pragma once

#include <array>

#include "platform.h"

namespace tokenbundle {

enum CharClass : uint8_t { kOther = 0, kLetter = 1, kNumber = 2, kSpace = 3 };

class CharClasses {
public:
    CharClasses() {
        struct Range {
            uint32_t first, last;
            CharClass kind;
        };
        static constexpr Range kRanges[] = {
#include "unicode_ranges.inc"
        };
        for (const Range& range : kRanges)
            for (uint32_t point = range.first; point <= range.last; ++point)
                packed_[point / 4] |= static_cast<uint8_t>(range.kind << point % 4 * 2);

        by_prefix_.fill(kMixed);
        for (uint32_t point = 0x80; point < 0x800; ++point) by_prefix_[point] = of(point);
        for (uint32_t block = 0x800 / 64; block < 0x10000 / 64; ++block) {
            bool uniform = true;
            for (uint32_t point = block * 64; point < block * 64 + 64; ++point) uniform &= of(point) == of(block * 64);
            if (uniform) by_prefix_[0x800 + block] = of(block * 64);
        }
    }

    CharClass of(uint32_t point) const { return static_cast<CharClass>(packed_[point / 4] >> point % 4 * 2 & 3); }

    // The class of the multi-byte UTF-8 character at `at`. Two bytes settle it for most, Han and Hangul included.
    TB_INLINE CharClass of_sequence(const uint8_t* at) const {
        const uint32_t prefix = (at[0] & 63u) << 6 | (at[1] & 63u);
        if (by_prefix_[prefix] != kMixed) [[likely]] return static_cast<CharClass>(by_prefix_[prefix]);
        const uint32_t point = (prefix & 0x3ff) << 6 | (at[2] & 63u);
        return of(at[0] < 0xf0 ? point : point << 6 | (at[3] & 63u));
    }

private:
    static constexpr uint8_t kMixed = 4;
    std::array<uint8_t, 0x110000 / 4> packed_{};
    std::array<uint8_t, 4096> by_prefix_{};
};

inline const CharClasses char_classes;

}  // namespace tokenbundle
