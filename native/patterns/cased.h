// o200k's pattern, where U is [\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}], L is [\p{Ll}\p{Lm}\p{Lo}\p{M}] and C is a contraction:
//
//   [^\r\n\p{L}\p{N}]?U*L+C?|[^\r\n\p{L}\p{N}]?U+L*C?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+
//
// Tekken's has no C. Kimi's has no slash, starts with `\p{Han}+|`, and has no Han in U and L.
//
// In ASCII this is Llama 3's with a cut before each capital that follows a small letter. Marks count both as letters and
// as signs, so they are awkward. So are contractions, slashes behind line ends, and capitals behind other scripts.
#pragma once

#include "letters.h"

namespace tokenbundle {

class CasedRules {
public:
    explicit CasedRules(const Pattern& pattern) : pattern_(pattern), words_(pattern) {}

    // As for Llama 3, but a word goes on into a mark or an apostrophe, and Han has letters, digits and signs.
    static bool is_safe(Char left, Char right) {
        if (left.has(kWhite) || (left.flags & right.flags & kApart)) return false;
        if (right.is_gap() || left.has(kDigit) != right.has(kDigit)) return true;
        return left.has(kAnyLetter) && !right.has(kAnyLetter | kMark) && right.point != '\'';
    }

    TB_INLINE uint64_t starts(const Cursor& at, auto isa) {
        const ByteMasks &now = at.now, &before = at.before;
        const uint8_t* const block = at.data + at.base;
        uint64_t capitals = bytes_within(block, 'A', 26, isa), awkward = 0, others;
        const uint64_t small = now.letter & ~now.high & ~capitals;
        uint64_t uppers = capitals;
        if (now.high) {
            capitals |= bytes_with(at.flags, kUpper, isa);
            uppers = whole_chars(capitals, uppers_, now.trailing);
            awkward = bytes_with(at.flags, pattern_.han_apart ? kMark | kApart : kMark, isa);
        }
        awkward |= capitals & after(now.letter & now.high & ~uppers, before.letter & before.high & ~uppers_);
        if (pattern_.contractions) awkward |= now.apostrophe & after(now.letter, before.letter);
        if (pattern_.slashes) awkward |= bytes_equal(block, '/', isa) & after(now.newline, before.newline);
        at.awkward[at.base / 64] = awkward;
        uppers_ = uppers;
        return words_.starts(at, others) | (capitals & after(small, std::exchange(small_, small)));
    }

    size_t piece_end(const Chars& chars, size_t at) const {
        const Char first = chars[at];
        if (is_apart(first)) return chars.run(at, [](Char each) { return each.has(kApart); });
        const bool may_lead = !first.has(kAnyLetter | kDigit) && !first.is_newline();
        const Word led = may_lead ? word_at(chars, at + first.size) : Word{};
        if (led.ends_small) return with_contraction(chars, led.end);
        const Word bare = word_at(chars, at);
        if (bare.ends_small || led.end || bare.end) return with_contraction(chars, bare.ends_small || !led.end ? bare.end : led.end);
        if (first.has(kDigit)) return chars.run(at, [](Char each) { return each.has(kDigit); }, pattern_.digits);
        const size_t signs = at + (first.point == ' ');
        if (const size_t end = chars.run(signs, [](Char each) { return !each.has(kAnyLetter | kDigit | kWhite); }); end > signs)
            return chars.run(end, [&](Char each) { return each.is_newline() || (pattern_.slashes && each.point == '/'); });
        const size_t end = chars.run(at, [](Char each) { return each.has(kWhite); });
        return chars.space_end(at, end, end == chars.size);
    }

private:
    struct Word {
        size_t end = 0;           // 0 if there is none
        bool ends_small = false;  // It matches the first alternative.
    };

    bool is_apart(Char each) const { return pattern_.han_apart && each.has(kApart); }

    TB_INLINE Word word_at(const Chars& chars, size_t at) const {
        size_t end = at, last_either = 0;
        for (Char each = chars[end]; each.has(kUpper | kCaseless | kMark) && !is_apart(each); each = chars[end]) {
            end += each.size;
            if (!each.has(kUpper)) last_either = end;
        }
        const size_t small_end = chars.run(end, [&](Char each) { return each.has(kLower | kCaseless | kMark) && !is_apart(each); });
        if (small_end > end) return {small_end, true};
        if (last_either) return {last_either, true};  // U* gives characters back until L+ has one.
        return {end > at ? end : 0, false};
    }

    size_t with_contraction(const Chars& chars, size_t end) const {
        return pattern_.contractions && chars.data[end] == '\'' ? end + contraction_length(chars.data + end, true) : end;
    }

    Pattern pattern_;
    WordsAndLines words_;
    uint64_t small_ = 0, uppers_ = 0;  // of the block before
};

}  // namespace tokenbundle
