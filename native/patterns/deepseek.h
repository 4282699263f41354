// DeepSeek's three splits. Groups of digits are cut out, then runs of Chinese and Japanese, and each part is split by
//
//   [ASCII signs][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
//
// What that leaves, control and unassigned characters, makes pieces too. Those are awkward, as are marks, the signs
// within the Japanese ranges, and other letters in a word that an ASCII sign leads.
#pragma once

#include "cursor.h"

namespace tokenbundle {

class DeepSeekRules {
public:
    explicit DeepSeekRules(const Pattern& pattern) : most_digits_(pattern.digits), digits_(pattern.digits) {}

    // The first two splits cut wherever their class changes. In a part, only white space leads into a gap, and a word
    // ends with its last letter or mark. Only white space looks ahead, and nothing looks back.
    static bool is_safe(Char left, Char right) {
        if (left.has(kWhite)) return false;
        if (right.is_gap() || ((left.flags ^ right.flags) & (kDigit | kApart))) return true;
        return left.has(kAnyLetter) && !right.has(kAnyLetter | kMark);
    }

    TB_INLINE uint64_t starts(const Cursor& at, auto isa) {
        const ByteMasks& now = at.now;
        const uint8_t* const block = at.data + at.base;
        uint64_t apart = 0, awkward = now.other & (bytes_within(block, 0, 32, isa) | bytes_equal(block, 127, isa));
        if (now.high) {
            apart = whole_chars(bytes_with(at.flags, kApart, isa), apart_, now.trailing);
            awkward |= now.other & now.high & ~now.trailing & (apart | ~bytes_with(at.flags, kSign, isa));
        }
        const uint64_t letters = now.letter & ~apart, signs = now.other & ~apart;
        const uint64_t others = signs & ~after(signs, signs_) & ~after(now.blank, at.before.blank);
        const uint64_t prefixes = others & ~now.high, led = runs_from(after(prefixes, prefixes_ | led_), letters);
        const uint64_t words = letters & ~after(letters, letters_) & ~Lines::after_gap(at) & ~led;
        const uint64_t runs_apart = apart & ~after(apart, apart_);
        at.awkward[at.base / 64] = awkward | (led & now.high & ~now.trailing);
        apart_ = apart, letters_ = letters, signs_ = signs, prefixes_ = prefixes, led_ = led;
        return others | words | runs_apart | lines_.starts(at, signs, letters | signs) | digits_.starts(at);
    }

    size_t piece_end(const Chars& chars, size_t at) const {
        const Char first = chars[at];
        if (first.has(kDigit)) return chars.run(at, [](Char each) { return each.has(kDigit); }, most_digits_);
        const auto in_part = [&](Char each) { return each.size && (each.flags & (kDigit | kApart)) == (first.flags & kApart); };
        const auto run = [&](size_t from, uint8_t flags) { return chars.run(from, [&](Char each) { return in_part(each) && each.has(flags); }); };
        const auto is_ascii_letter = [](Char each) { return each.point < 128 && each.has(kAnyLetter); };
        const size_t second = at + first.size;

        if (first.point < 128 && first.has(kSign) && is_ascii_letter(chars[second])) return chars.run(second, is_ascii_letter);
        if (first.has(kAnyLetter | kMark)) return run(at, kAnyLetter | kMark);
        if (const size_t end = first.is_newline() || first.has(kSign) ? 0 : run(second, kAnyLetter | kMark); end > second) return end;
        const size_t signs = at + (first.point == ' ');
        if (const size_t end = run(signs, kSign); end > signs)
            return chars.run(end, [&](Char each) { return in_part(each) && each.is_newline(); });
        if (const size_t end = run(at, kWhite); end > at) return chars.space_end(at, end, !in_part(chars[end]));
        // No alternative matches here. The last such character may lead a word.
        const size_t end = chars.run(at, [&](Char each) { return in_part(each) && !each.has(static_cast<uint8_t>(~kApart)); });
        return in_part(chars[end]) && chars[end].has(kAnyLetter | kMark) ? chars.before(end) : end;
    }

private:
    unsigned most_digits_;
    Lines lines_;
    DigitGroups digits_;
    uint64_t apart_ = 0, letters_ = 0, signs_ = 0, prefixes_ = 0, led_ = 0;  // of the block before
};

}  // namespace tokenbundle
