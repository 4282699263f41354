// Knows where no merge can join a multi-byte character to what comes before it, so that a piece may be cut there.
//
// A piece of Chinese is a whole clause and is seldom seen twice, but it falls into short parts that the cache knows.
// This is a Bloom filter on the two bytes on each side of every merge's junction; a false hit only forgoes a cut.
#pragma once

#include <array>
#include <string_view>

#include "platform.h"

namespace tokenbundle {

class Junctions {
public:
    void add(std::string_view left, std::string_view right) {
        const auto last = static_cast<uint8_t>(left.back()), first = static_cast<uint8_t>(right[0]);
        if (first < 0xc0) return;
        // A token of one byte leaves its neighbour open: any that UTF-8 allows.
        const bool open_left = left.size() == 1 && last >= 0x80, open_right = right.size() == 1;
        for (unsigned outer = 0; outer < (open_left ? 128 : 1); ++outer) {
            for (unsigned second = 0; second < (open_right ? 64 : 1); ++second) {
                const uint8_t bytes[] = {static_cast<uint8_t>(left.size() > 1 ? left.end()[-2] : 0x80 + outer), last, first,
                                         static_cast<uint8_t>(open_right ? 0x80 + second : right[1])};
                const uint32_t bit = place(bytes + 2);
                bits_[bit / 64] |= uint64_t{1} << bit % 64;
            }
        }
    }

    // For the first byte of a multi-byte character, with two bytes before it.
    TB_INLINE uint64_t may_join(const uint8_t* at) const {
        const uint32_t bit = place(at);
        return bits_[bit / 64] >> bit % 64 & 1;
    }

private:
    static constexpr int kBits = 20;

    // What stands before an ASCII character is left out.
    static TB_INLINE uint32_t place(const uint8_t* at) {
        const uint32_t bytes = at[-2] | at[-1] << 8 | at[0] << 16 | uint32_t{at[1]} << 24;
        return (bytes >> (~bytes >> 12 & 8)) * 0x9e3779b1 >> (32 - kBits);
    }

    std::array<uint64_t, (1 << kBits) / 64> bits_{};
};

}  // namespace tokenbundle
