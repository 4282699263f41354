// '(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
//
// With `digits`, groups of digits are cut out first, as in SmolLM2. The regex then sees the end of a text before each.
#pragma once

#include "cursor.h"

namespace tokenbundle {

class Gpt2Rules {
public:
    explicit Gpt2Rules(const Pattern& pattern) : digits_apart_(pattern.digits), digits_(pattern.digits) {}

    // A piece has characters of one class, but for a space before them and for a contraction. So a change of class ends
    // it, unless the first is white space or an apostrophe. Only white space looks ahead, and nothing looks back.
    static bool is_safe(Char left, Char right) {
        const auto kind = [](Char each) { return each.has(kAnyLetter) ? kAnyLetter : each.flags & (kDigit | kWhite); };
        return !left.has(kWhite) && kind(left) != kind(right) && left.point != '\'';
    }

    TB_INLINE uint64_t starts(const Cursor& at, auto) {
        const ByteMasks &now = at.now, &before = at.before;
        const uint64_t numbers = digits_apart_ ? 0 : now.number;
        const uint64_t runs = (at.run_starts(&ByteMasks::letter) | (at.run_starts(&ByteMasks::number) & numbers) |
                               at.run_starts(&ByteMasks::other)) & ~after(now.blank, before.blank);
        uint64_t contractions = 0;
        for (uint64_t rest = runs & now.apostrophe; rest; rest &= rest - 1) {
            const size_t offset = at.base + std::countr_zero(rest);
            if (const size_t length = contraction_length(at.data + offset, false)) {
                at.set(offset + length);
                contractions |= rest & (0 - rest);
            }
        }
        const uint64_t inside = after(contractions, std::exchange(contractions_, contractions));
        const uint64_t last = last_spaces(at, after(now.space, before.space) & (now.letter | numbers | now.other));
        return (runs & ~inside) | at.run_starts(&ByteMasks::space) | last | (digits_apart_ ? digits_.starts(at) : 0);
    }

private:
    bool digits_apart_;
    DigitGroups digits_;
    uint64_t contractions_ = 0;  // of the block before
};

}  // namespace tokenbundle
