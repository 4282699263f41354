// Splits UTF-8 text into pieces without a regex.
#pragma once

#include "buffer.h"
#include "junctions.h"

namespace tokenbundle {

enum class Pattern {
    // '(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+
    kNanochat,
    // '(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
    kGpt2,
    // A run of white space, then whole other characters up to 256 bytes.
    kCurriculum,
};

class Splitter {
public:
    // Gives the offset of each piece and, last, `size`; it holds until the next call. The text is valid UTF-8 of
    // under 4 GB, with kPadding zero bytes behind it. With `junctions`, pieces are also cut where no merge crosses.
    const Buffer<uint32_t>& split(const uint8_t* data, size_t size, Pattern pattern, const Junctions* junctions = nullptr);

private:
    Buffer<uint64_t> starts_;  // one bit for each byte: a piece starts here
    Buffer<uint32_t> offsets_;
};

}  // namespace tokenbundle
