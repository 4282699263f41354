// Splits UTF-8 text into pieces without a regex, in linear time.
#pragma once

#include "buffer.h"
#include "junctions.h"
#include "pattern.h"
#include "text.h"

namespace tokenbundle {

// The first position from `from` on (at least 1) where the text can be cut without changing its pieces, or its end.
size_t safe_cut(const Text& text, size_t from, const Pattern& pattern);

class Splitter {
public:
    // Gives the offset of each piece and, last, `size`; it holds until the next call. The text is valid UTF-8 of
    // under 4 GB, with kPadding zero bytes behind it. With `junctions`, pieces are also cut where no merge crosses.
    const Buffer<uint32_t>& split(const uint8_t* data, size_t size, const Pattern& pattern, const Junctions* junctions = nullptr);

    // Whether the last call's junctions made neither of these two cuts.
    bool is_whole(size_t begin, size_t end) const {
        return !has_cuts_ || !((extra_[begin / 64] >> begin % 64 | extra_[end / 64] >> end % 64) & 1);
    }

private:
    Buffer<uint64_t> starts_;  // one bit for each byte: a piece starts here
    Buffer<uint64_t> extra_;   // the same for the awkward bytes, and later for the junctions' cuts
    Buffer<uint32_t> offsets_;
    bool has_cuts_ = false;
};

}  // namespace tokenbundle
