// Whether a piece starts at a byte depends on little more than the classes of the characters around it. So each
// pattern is restated as a few bit operations on the masks of 64 bytes, which yield a mask of piece starts. The rare
// cases that reach further (contractions, wide digits and spaces, blank lines that hold spaces) mend single bits.
// Time is linear in every case.
#include "splitter.h"

#include "byte_masks.h"

namespace tokenbundle {
namespace {

constexpr size_t kMaxCurriculumRun = 256;

// The text, its bits of piece starts, and the block that is being decided.
struct Cursor {
    const uint8_t* data;
    uint64_t* starts;
    size_t base = 0;
    ByteMasks now{}, before{};

    void set(size_t offset) const { starts[offset / 64] |= uint64_t{1} << offset % 64; }
    uint64_t run_starts(uint64_t ByteMasks::*field) const { return now.*field & ~after(now.*field, before.*field); }
};

// `\s+(?!\S)` leaves the last white space before other text to the next piece. `follows` marks the byte after it.
TB_INLINE uint64_t last_spaces(const Cursor& at, uint64_t follows) {
    const uint64_t awkward = follows & (at.now.trailing << 1 | 1);
    for (uint64_t rest = awkward; rest; rest &= rest - 1) {
        size_t offset = at.base + std::countr_zero(rest) - 1;
        while ((at.data[offset] & 0xc0) == 0x80) --offset;
        at.set(offset);
    }
    return (follows ^ awkward) >> 1;
}

// The length of 's, 'd, 'm, 't, 'll, 've or 're at an apostrophe, or 0.
size_t contraction_length(const uint8_t* at, bool any_case) {
    const int first = at[1] | (any_case ? 32 : 0), second = at[2] | (any_case ? 32 : 0);
    if (first == 's' || first == 'd' || first == 'm' || first == 't') return 2;
    if (first == 'l' ? second == 'l' : (first == 'v' || first == 'r') && second == 'e') return 3;
    return any_case && at[1] == 0xc5 && at[2] == 0xbf ? 3 : 0;  // U+017F, the long s, folds to s.
}

class NanochatRules {
public:
    TB_INLINE uint64_t starts(const Cursor& at) {
        const ByteMasks &now = at.now, &before = at.before;
        const uint64_t gap = now.space & ~now.newline;
        const uint64_t after_gap = after(gap, before.space & ~before.newline);

        // A word takes one character before it: white space other than a line end, or a mark that starts a piece.
        const uint64_t others = at.run_starts(&ByteMasks::other) & ~after(now.blank, before.blank);
        const uint64_t prefixes = whole_chars(others, prefixes_, now.trailing);
        const uint64_t words = at.run_starts(&ByteMasks::letter) & ~after_gap & ~after(prefixes, prefixes_);
        prefixes_ = prefixes;
        for (uint64_t rest = others & now.apostrophe; rest; rest &= rest - 1) {
            const size_t offset = at.base + std::countr_zero(rest);
            at.set(offset + contraction_length(at.data + offset, true));
        }

        // Marks take the line ends after them. Other white space is one piece up to its last line end.
        const uint64_t taken = runs_from(after(now.other, before.other | taken_), now.newline);
        const uint64_t free = now.space & ~taken;
        const uint64_t spaces = free & ~after(free, before.space & ~taken_);
        const uint64_t after_line = after(now.newline & ~taken, before.newline & ~taken_);
        const uint64_t indents = runs_from(after_line | indents_ >> 63, gap);
        at.starts[at.base / 64] |= after_line & gap;
        for (uint64_t rest = after(indents, indents_) & now.newline; rest; rest &= rest - 1)
            clear_start_before(at, std::countr_zero(rest));  // That indent was not after the last line end.
        taken_ = taken;
        indents_ = indents;

        const uint64_t last = last_spaces(at, after_gap & (now.letter | now.number | now.other));
        return others | words | spaces | last | digit_pairs(at);
    }

private:
    static void clear_start_before(const Cursor& at, int bit) {
        uint64_t* word = at.starts + at.base / 64;
        uint64_t earlier = *word & ((uint64_t{1} << bit) - 1);
        while (!earlier) earlier = *--word;
        *word ^= std::bit_floor(earlier);
    }

    TB_INLINE uint64_t digit_pairs(const Cursor& at) {
        constexpr uint64_t kEven = 0x5555555555555555;
        const uint64_t digits = at.now.number, firsts = at.run_starts(&ByteMasks::number);
        uint64_t pairs = 0;
        if (digits & at.now.high) [[unlikely]] {
            for (uint64_t rest = digits & ~at.now.trailing; rest; rest &= rest - 1) {
                const uint64_t bit = rest & (0 - rest);
                half_pair_ = !half_pair_ || (firsts & bit);
                if (half_pair_) pairs |= bit;
            }
            return pairs;
        }
        const uint64_t even_runs = runs_from((firsts & kEven) | uint64_t{!half_pair_}, digits);
        pairs = (even_runs & kEven) | (digits & ~even_runs & ~kEven);
        half_pair_ = pairs >> 63;
        return pairs;
    }

    uint64_t prefixes_ = 0, taken_ = 0, indents_ = 0;  // of the block before
    bool half_pair_ = false;
};

class Gpt2Rules {
public:
    TB_INLINE uint64_t starts(const Cursor& at) {
        const ByteMasks &now = at.now, &before = at.before;
        const uint64_t runs = (at.run_starts(&ByteMasks::letter) | at.run_starts(&ByteMasks::number) |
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
        const uint64_t last = last_spaces(at, after(now.space, before.space) & (now.letter | now.number | now.other));
        return (runs & ~inside) | at.run_starts(&ByteMasks::space) | last;
    }

private:
    uint64_t contractions_ = 0;  // of the block before
};

class CurriculumRules {
public:
    TB_INLINE uint64_t starts(const Cursor& at) {
        const uint64_t space = at.now.space, solid = at.now.letter | at.now.number | at.now.other;
        // Only the run that was open when the block began can reach its limit inside the block.
        if (limit_ < at.base + std::countr_one(solid) && !(at.before.space >> 63)) {
            while ((at.data[limit_] & 0xc0) == 0x80) --limit_;
            at.set(limit_);
            limit_ += kMaxCurriculumRun;
        }
        if (const uint64_t runs = solid & after(space, at.before.space))
            limit_ = at.base + std::bit_width(runs) - 1 + kMaxCurriculumRun;
        return at.run_starts(&ByteMasks::space);
    }

private:
    size_t limit_ = kMaxCurriculumRun;  // the first byte that the open run may not take
};

template <class Rules, class Isa>
TB_INLINE void mark_starts(const uint8_t* data, size_t size, uint64_t* starts, Isa isa) {
    Rules rules;
    for (Cursor at{data, starts}; at.base < size; at.base += 64) {
        const uint64_t valid = size - at.base < 64 ? (uint64_t{1} << (size - at.base)) - 1 : ~uint64_t{0};
        at.now = classify(data + at.base, valid, at.before, isa);
        const uint64_t found = rules.starts(at);
        starts[at.base / 64] |= found;
        at.before = at.now;
    }
}

template <class Isa>
TB_INLINE void mark_parts(const uint8_t* data, size_t size, const Junctions& junctions, uint64_t* starts, Isa isa) {
    for (size_t base = 0; base < size; base += 64) {
        const ByteMasks masks = ascii_masks(data + base, isa);
        uint64_t firsts = masks.high & ~masks.trailing & ~starts[base / 64] & ~uint64_t{base ? 0u : 3u}, joined = 0;
        for (uint64_t rest = firsts; rest; rest &= rest - 1)
            joined |= junctions.may_join(data + base + std::countr_zero(rest)) << std::countr_zero(rest);
        starts[base / 64] |= firsts ^ joined;
    }
}

// Writes the offsets of a word's bits in fixed groups, so the loop's end is seldom mispredicted. It may write past them.
TB_INLINE uint32_t* write_offsets(uint64_t bits, uint32_t base, uint32_t* out) {
    uint32_t* const end = out + std::popcount(bits);
    do {
        for (int i = 0; i < 20; ++i, bits &= bits - 1) *out++ = base + std::countr_zero(bits);
    } while (bits);
    return end;
}

}  // namespace

const Buffer<uint32_t>& Splitter::split(const uint8_t* data, size_t size, Pattern pattern, const Junctions* junctions) {
    const size_t words = size / 64 + 1;
    uint64_t* const starts = starts_.room(words);
    std::fill_n(starts, words, 0);
    offsets_.resize(0);
    dispatch([&](auto isa) {
        if (pattern == Pattern::kNanochat) mark_starts<NanochatRules>(data, size, starts, isa);
        if (pattern == Pattern::kGpt2) mark_starts<Gpt2Rules>(data, size, starts, isa);
        if (pattern == Pattern::kCurriculum) mark_starts<CurriculumRules>(data, size, starts, isa);
        if (junctions) mark_parts(data, size, *junctions, starts, isa);
        starts[0] |= 1;
        starts[size / 64] |= uint64_t{1} << size % 64;
        uint32_t* out = offsets_.room(size + kPadding);
        for (size_t word = 0; word < words; ++word) out = write_offsets(starts[word], static_cast<uint32_t>(word * 64), out);
        offsets_.end_at(out);
    });
    return offsets_;
}

}  // namespace tokenbundle
