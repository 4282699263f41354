// '(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
//
// That is Llama 3's. nanochat has groups of two digits and Qwen single ones. cl100k has `\s+$` before the line ends.
#pragma once

#include "cursor.h"

namespace tokenbundle {

// The starts of all but contractions. `others` gets those of the runs of signs.
class WordsAndLines {
public:
    explicit WordsAndLines(const Pattern& pattern) : digits_(pattern.digits) {}

    TB_INLINE uint64_t starts(const Cursor& at, uint64_t& others) {
        const ByteMasks& now = at.now;
        // A word takes one character before it: white space other than a line end, or a sign that starts a piece.
        others = at.run_starts(&ByteMasks::other) & ~after(now.blank, at.before.blank);
        const uint64_t prefixes = whole_chars(others, prefixes_, now.trailing);
        const uint64_t words = at.run_starts(&ByteMasks::letter) & ~Lines::after_gap(at) & ~after(prefixes, prefixes_);
        prefixes_ = prefixes;
        return others | words | lines_.starts(at, now.other, now.letter | now.number | now.other) | digits_.starts(at);
    }

private:
    Lines lines_;
    DigitGroups digits_;
    uint64_t prefixes_ = 0;  // of the block before
};

class LettersRules {
public:
    explicit LettersRules(const Pattern& pattern) : words_(pattern) {}

    // A piece that has a letter or a digit ends with the last one. Signs take the letters or line ends behind them, and
    // nothing else. Only white space looks ahead, or knows the end of the text, and nothing looks back.
    static bool is_safe(Char left, Char right) {
        if (left.has(kAnyLetter)) return !right.has(kAnyLetter);
        if (left.has(kDigit)) return !right.has(kDigit);
        return !left.has(kWhite) && (right.is_gap() || right.has(kDigit));
    }

    TB_INLINE uint64_t starts(const Cursor& at, auto) {
        uint64_t others;
        const uint64_t found = words_.starts(at, others);
        for (uint64_t rest = others & at.now.apostrophe; rest; rest &= rest - 1) {
            const size_t offset = at.base + std::countr_zero(rest);
            at.set(offset + contraction_length(at.data + offset, true));
        }
        return found;
    }

    // `\s+$`. The first piece in the white space has the right start, as signs before it have taken their line ends.
    static void join_last_spaces(const Chars& chars, uint64_t* starts) {
        size_t at = chars.size;
        while (at && chars[chars.before(at)].has(kWhite)) at = chars.before(at);
        while (at && at < chars.size && !(starts[at / 64] >> at % 64 & 1)) ++at;
        if (at < chars.size) clear_bits(starts, at + 1, chars.size);
    }

private:
    WordsAndLines words_;
};

}  // namespace tokenbundle
