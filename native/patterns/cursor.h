// What the patterns' rules share.
//
// Whether a piece starts at a byte depends on little more than the classes of the characters around it. So a pattern is
// restated as a few bit operations on the masks of 64 bytes, which yield a mask of piece starts. A kind's `Rules` have:
//
//   starts(cursor, isa)      the starts in one block. It may also set bits elsewhere, and mark bytes as awkward.
//   is_safe(left, right)     whether the text may be cut between two characters, whatever is around them, with no change
//                            to its pieces. Windows and threads cut there.
//   piece_end(chars, at)     only if it marks bytes as awkward: the regex itself, written out. The text between the safe
//                            cuts around such a byte is split again with it.
#pragma once

#include <utility>

#include "../byte_masks.h"
#include "../pattern.h"

namespace tokenbundle {

// The text, its bits of piece starts, and the block that is being decided.
struct Cursor {
    const uint8_t* data;
    uint64_t *starts, *awkward;
    const uint8_t* flags;  // as `classify` leaves them
    size_t base = 0;
    ByteMasks now{}, before{};

    void set(size_t offset) const { starts[offset / 64] |= uint64_t{1} << offset % 64; }
    uint64_t run_starts(uint64_t ByteMasks::*field) const { return now.*field & ~after(now.*field, before.*field); }
};

struct Char {
    uint32_t point;
    uint8_t flags, size;

    bool has(uint8_t some) const { return flags & some; }
    bool is_newline() const { return point == '\r' || point == '\n'; }
    bool is_gap() const { return has(kWhite) && !is_newline(); }
};

// The characters of valid UTF-8. Past its end is one with no flags and a size of 0.
struct Chars {
    const uint8_t* data;
    size_t size;
    const CharFlags& table;

    TB_INLINE Char operator[](size_t at) const {
        if (at >= size) return {0, 0, 0};
        uint32_t point = data[at];
        if (point < 0x80) return {point, table.of(point), 1};
        const uint8_t bytes = point < 0xe0 ? 2 : point < 0xf0 ? 3 : 4;
        point &= 0x7fu >> bytes;
        for (uint8_t i = 1; i < bytes; ++i) point = point << 6 | (data[at + i] & 63u);
        return {point, table.of(point), bytes};
    }
    size_t before(size_t at) const {
        do --at;
        while ((data[at] & 0xc0) == 0x80);
        return at;
    }
    // The end of the run of up to `most` characters from `at` that pass a test.
    template <class Test>
    TB_INLINE size_t run(size_t at, const Test& test, size_t most = ~size_t{0}) const {
        for (Char each = (*this)[at]; each.size && most-- && test(each); each = (*this)[at]) at += each.size;
        return at;
    }
    // `\s*[\r\n]+|\s+(?!\S)|\s+` for the white space from `at` to `end`. `is_last` says that the regex sees nothing behind it.
    size_t space_end(size_t at, size_t end, bool is_last) const {
        for (size_t each = end; each > at; --each)
            if (data[each - 1] == '\r' || data[each - 1] == '\n') return each;
        return is_last || before(end) == at ? end : before(end);
    }
};

// `\s+(?!\S)` leaves the last white space before other text to the next piece. `follows` marks the byte after it.
TB_INLINE uint64_t last_spaces(const Cursor& at, uint64_t follows) {
    const uint64_t hard = follows & (at.now.trailing << 1 | 1);
    for (uint64_t rest = hard; rest; rest &= rest - 1) {
        size_t offset = at.base + std::countr_zero(rest) - 1;
        while ((at.data[offset] & 0xc0) == 0x80) --offset;
        at.set(offset);
    }
    return (follows ^ hard) >> 1;
}

// The length of 's, 'd, 'm, 't, 'll, 've or 're at an apostrophe, or 0.
inline size_t contraction_length(const uint8_t* at, bool any_case) {
    const int first = at[1] | (any_case ? 32 : 0), second = at[2] | (any_case ? 32 : 0);
    if (first == 's' || first == 'd' || first == 'm' || first == 't') return 2;
    if (first == 'l' ? second == 'l' : (first == 'v' || first == 'r') && second == 'e') return 3;
    return any_case && at[1] == 0xc5 && at[2] == 0xbf ? 3 : 0;  // U+017F, the long s, folds to s.
}

// `\p{N}{1,most}`
class DigitGroups {
public:
    explicit DigitGroups(unsigned most) : most_(most) {}

    TB_INLINE uint64_t starts(const Cursor& at) {
        const uint64_t digits = at.now.number, firsts = at.run_starts(&ByteMasks::number);
        if (most_ == 1) return digits & ~at.now.trailing;
        if (((digits & at.now.high) | ((digits | at.before.number) >> 63)) != 0) [[unlikely]] {
            uint64_t groups = 0;
            for (uint64_t rest = digits & ~at.now.trailing; rest; rest &= rest - 1) {
                const uint64_t bit = rest & (0 - rest);
                taken_ = (firsts & bit) || taken_ == most_ ? 1 : taken_ + 1;
                groups |= taken_ == 1 ? bit : 0;
            }
            return groups;
        }
        // No run crosses the block's ends. `deep` marks the digits that have a whole group before them.
        const uint64_t deep = digits & digits << 1 & digits << 2 & digits << most_;
        const uint64_t seconds = firsts << most_ & deep;
        uint64_t groups = firsts | seconds;
        for (uint64_t next = seconds << most_ & deep; next; next = next << most_ & deep) groups |= next;
        return groups;
    }

private:
    unsigned most_, taken_ = 0;  // in the group that was open when the block before ended
};

// The starts in white space under `[signs]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`.
class Lines {
public:
    // `signs` take the line ends after them. `takers` take the last white space before them, or stand apart from it.
    TB_INLINE uint64_t starts(const Cursor& at, uint64_t signs, uint64_t takers) {
        const ByteMasks &now = at.now, &before = at.before;
        const uint64_t gap = now.space & ~now.newline;
        const uint64_t taken = runs_from(after(signs, signs_ | taken_), now.newline);
        const uint64_t free = now.space & ~taken;
        const uint64_t spaces = free & ~after(free, before.space & ~taken_);
        // Other white space is one piece up to its last line end.
        const uint64_t after_line = after(now.newline & ~taken, before.newline & ~taken_);
        const uint64_t indents = runs_from(after_line | indents_ >> 63, gap);
        at.starts[at.base / 64] |= after_line & gap;
        for (uint64_t rest = after(indents, indents_) & now.newline; rest; rest &= rest - 1)
            clear_start_before(at, std::countr_zero(rest));  // That indent was not after the last line end.
        signs_ = signs, taken_ = taken, indents_ = indents;
        return spaces | last_spaces(at, after_gap(at) & takers);
    }

    static TB_INLINE uint64_t after_gap(const Cursor& at) {
        return after(at.now.space & ~at.now.newline, at.before.space & ~at.before.newline);
    }

private:
    static void clear_start_before(const Cursor& at, int bit) {
        uint64_t* word = at.starts + at.base / 64;
        uint64_t earlier = *word & ((uint64_t{1} << bit) - 1);
        while (!earlier) earlier = *--word;
        *word ^= std::bit_floor(earlier);
    }

    uint64_t signs_ = 0, taken_ = 0, indents_ = 0;  // of the block before
};

inline void clear_bits(uint64_t* bits, size_t begin, size_t end) {
    for (size_t word = begin / 64; word * 64 < end; ++word) {
        const uint64_t below = word == begin / 64 ? (uint64_t{1} << begin % 64) - 1 : 0;
        bits[word] &= below | (word == end / 64 ? ~uint64_t{0} << end % 64 : 0);
    }
}

}  // namespace tokenbundle
