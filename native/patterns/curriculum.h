// A run of white space, then whole other characters up to 256 bytes.
#pragma once

#include "cursor.h"

namespace tokenbundle {

class CurriculumRules {
public:
    explicit CurriculumRules(const Pattern&) {}

    // The count of bytes starts again with each run of white space, and nowhere else.
    static bool is_safe(Char left, Char right) { return !left.has(kWhite) && right.has(kWhite); }

    TB_INLINE uint64_t starts(const Cursor& at, auto) {
        const uint64_t space = at.now.space, solid = at.now.letter | at.now.number | at.now.other;
        // Only the run that was open when the block began can reach its limit inside the block.
        if (limit_ < at.base + std::countr_one(solid) && !(at.before.space >> 63)) {
            while ((at.data[limit_] & 0xc0) == 0x80) --limit_;
            at.set(limit_);
            limit_ += kMaxRun;
        }
        if (const uint64_t runs = solid & after(space, at.before.space)) limit_ = at.base + std::bit_width(runs) - 1 + kMaxRun;
        return at.run_starts(&ByteMasks::space);
    }

private:
    static constexpr size_t kMaxRun = 256;
    size_t limit_ = kMaxRun;  // the first byte that the open run may not take
};

}  // namespace tokenbundle
