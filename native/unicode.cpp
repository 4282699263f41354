#include "unicode.h"

#include <algorithm>

namespace tokenbundle {
namespace {

constexpr PointRange kClasses[] = {
#include "unicode_ranges.inc"
};
constexpr PointRange kUnsettled[] = {
#include "unsettled_ranges.inc"
};

}  // namespace

CharFlags::CharFlags(uint8_t without, std::span<const PointRange> more) {
    for (const auto [first, last, flags] : kClasses)
        std::fill(&by_point_[first], &by_point_[last] + 1, flags & ~without);
    for (const PointRange& range : more)
        for (uint32_t point = range.first; point <= range.last; ++point) by_point_[point] |= range.value;

    by_prefix_.fill(kMixed);
    std::copy(&by_point_[0x80], &by_point_[0x800], &by_prefix_[0x80]);
    for (uint32_t block = 0x800 / 64; block < 0x10000 / 64; ++block) {
        const uint8_t* const flags = &by_point_[block * 64];
        if (std::count(flags, flags + 64, *flags) == 64) by_prefix_[0x800 + block] = *flags;
    }
}

const CharFlags& CharFlags::usual() {
    static const CharFlags flags(0, {});
    return flags;
}

const CharFlags& CharFlags::of_deepseek() {
    static constexpr PointRange kRanges[] = {{0x3040, 0x30ff, kApart}, {0x4e00, 0x9fa5, kApart}};
    static const CharFlags flags(kApart, kRanges);
    return flags;
}

const CharFlags& CharFlags::with_newer_digits() {
    static constexpr PointRange kRanges[] = {{0x11de0, 0x11de9, kDigit}, {0x16ff4, 0x16ff6, kDigit}};
    static const CharFlags flags(0, kRanges);
    return flags;
}

const std::array<uint64_t, 0x110000 / 64> kUnsettledPoints = [] {
    std::array<uint64_t, 0x110000 / 64> bits{};
    for (const PointRange& range : kUnsettled) {
        for (uint32_t point = range.first; point <= range.last;) {
            const bool is_whole_word = point % 64 == 0 && point + 63 <= range.last;
            bits[point / 64] |= is_whole_word ? ~uint64_t{0} : uint64_t{1} << point % 64;
            point += is_whole_word ? 64 : 1;
        }
    }
    return bits;
}();

}  // namespace tokenbundle
