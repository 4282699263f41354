#include "splitter.h"

#include "patterns/cased.h"
#include "patterns/curriculum.h"
#include "patterns/deepseek.h"
#include "patterns/gpt2.h"
#include "patterns/letters.h"
#include "patterns/sentencepiece.h"

namespace tokenbundle {
namespace {

const CharFlags& table_of(const Pattern& pattern) {
    if (pattern.newer_digits) return CharFlags::with_newer_digits();
    return pattern.kind == Pattern::kDeepSeek ? CharFlags::of_deepseek() : CharFlags::usual();
}

template <class Body>
TB_INLINE auto with_rules(const Pattern& pattern, const Body& body) {
    switch (pattern.kind) {
        case Pattern::kGpt2: return body(Gpt2Rules(pattern));
        case Pattern::kLetters: return body(LettersRules(pattern));
        case Pattern::kCased: return body(CasedRules(pattern));
        case Pattern::kDeepSeek: return body(DeepSeekRules(pattern));
        default: return body(CurriculumRules(pattern));
    }
}

// Splits the text around each awkward byte again. Beyond a safe cut, the bit operations do not depend on what is there.
template <class Rules>
TB_NOINLINE void split_awkward(const Rules& rules, const Chars& chars, const uint64_t* awkward, uint64_t* starts) {
    const auto is_safe = [&](size_t at) { return Rules::is_safe(chars[chars.before(at)], chars[at]); };
    size_t done = 0;
    for (size_t base = 0; base < chars.size; base += 64) {
        for (uint64_t rest = base + 64 > done ? awkward[base / 64] : 0; rest; rest &= rest - 1) {
            size_t begin = base + std::countr_zero(rest);
            if (begin < done) continue;
            const size_t first = begin;
            while (begin > done && !is_safe(begin)) begin = chars.before(begin);
            do {
                done = rules.piece_end(chars, begin);
                clear_bits(starts, begin, done);
                for (const size_t end : {begin, done}) starts[end / 64] |= uint64_t{1} << end % 64;
                begin = done;
            } while (done < chars.size && (done <= first || !is_safe(done)));
        }
    }
}

template <class Rules, class Isa>
TB_INLINE void mark_starts(Rules& rules, const Chars& chars, uint64_t* starts, uint64_t* awkward, Isa isa) {
    constexpr bool kHasAwkward = requires { rules.piece_end(chars, 0); };
    alignas(64) uint8_t flags[64];
    uint64_t any_awkward = 0;
    for (Cursor at{chars.data, starts, awkward, flags}; at.base < chars.size; at.base += 64) {
        const uint64_t valid = chars.size - at.base < 64 ? (uint64_t{1} << (chars.size - at.base)) - 1 : ~uint64_t{0};
        at.now = classify(chars.data + at.base, valid, at.before, chars.table, flags, isa);
        const uint64_t found = rules.starts(at, isa);
        starts[at.base / 64] |= found;
        if constexpr (kHasAwkward) any_awkward |= awkward[at.base / 64];
        at.before = at.now;
    }
    if constexpr (kHasAwkward)
        if (any_awkward) split_awkward(Rules(rules), chars, awkward, starts);
}

template <class Isa>
TB_INLINE void mark_parts(const uint8_t* data, size_t size, const Junctions& junctions, uint64_t* starts, uint64_t* cuts, Isa isa) {
    cuts[size / 64] = 0;
    for (size_t base = 0; base < size; base += 64) {
        uint64_t firsts = bytes_within(data + base, 0xc0, 64, isa) & ~starts[base / 64] & ~uint64_t{base ? 0u : 3u}, joined = 0;
        for (uint64_t rest = firsts; rest; rest &= rest - 1)
            joined |= junctions.may_join(data + base + std::countr_zero(rest)) << std::countr_zero(rest);
        starts[base / 64] |= cuts[base / 64] = firsts ^ joined;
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

template <class IsSafe>
size_t first_cut(const Text& text, size_t from, const CharFlags& table, const IsSafe& is_safe) {
    if (text.width == Text::kUtf8) {
        const Chars chars{static_cast<const uint8_t*>(text.points), text.length, table};
        while (from < text.length && (chars.data[from] & 0xc0) == 0x80) ++from;
        for (; from < text.length; from += chars[from].size)
            if (is_safe(chars[chars.before(from)], chars[from])) return from;
        return text.length;
    }
    return with_points(text, [&](const auto* points) {
        const auto char_at = [&](size_t at) { return Char{points[at], table.of(points[at]), 1}; };
        for (size_t at = from; at < text.length; ++at) {
            const bool is_inside_run = at > from && points[at] == points[at - 1] && points[at] == points[at - 2];
            // A surrogate may be half of a letter.
            if (!is_inside_run && !is_surrogate(points[at]) && is_safe(char_at(at - 1), char_at(at))) return at;
        }
        return text.length;
    });
}

}  // namespace

size_t safe_cut(const Text& text, size_t from, const Pattern& pattern) {
    const CharFlags& table = table_of(pattern);
    if (pattern.bounds) return first_cut(text, from, table, [&](Char left, Char right) { return pattern.bounds->is_safe(left, right); });
    return with_rules(pattern, [&]<class Rules>(const Rules&) { return first_cut(text, from, table, Rules::is_safe); });
}

const Buffer<uint32_t>& Splitter::split(const uint8_t* data, size_t size, const Pattern& pattern, const Junctions* junctions) {
    const size_t words = size / 64 + 1;
    uint64_t *const starts = starts_.room(words), *const extra = extra_.room(words);
    const Chars chars{data, size, table_of(pattern)};
    std::fill_n(starts, words, 0);
    offsets_.resize(0);
    has_cuts_ = junctions;
    if (pattern.bounds) {
        dispatch([&](auto isa) { pattern.bounds->mark_starts(data, size, starts, isa); });
    } else {
        with_rules(pattern, [&](const auto& fresh) {
            dispatch([&](auto isa) {
                auto rules = fresh;
                mark_starts(rules, chars, starts, extra, isa);
            });
        });
    }
    if (pattern.whole_last_spaces) LettersRules::join_last_spaces(chars, starts);
    dispatch([&](auto isa) {
        if (junctions) mark_parts(data, size, *junctions, starts, extra, isa);
        starts[0] |= 1;
        starts[size / 64] |= uint64_t{1} << size % 64;
        uint32_t* out = offsets_.room(size + kPadding);
        for (size_t word = 0; word < words; ++word) out = write_offsets(starts[word], static_cast<uint32_t>(word * 64), out);
        offsets_.end_at(out);
    });
    return offsets_;
}

}  // namespace tokenbundle
