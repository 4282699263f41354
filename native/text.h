// Text as Python holds it, an array of code points of one width. It is turned into UTF-8 a window at a time, in a
// buffer that stays in the processor's cache, so no copy of a whole text is made or left with the caller's string.
#pragma once

#include <stdexcept>

#include "buffer.h"
#include "splitter.h"

namespace tokenbundle {

struct Text {
    const void* points = nullptr;
    size_t length = 0;
    uint8_t width = 1;  // bytes in a code point: 1, 2 or 4
    bool ascii = false;

    Text slice(size_t begin, size_t end) const {
        return {static_cast<const uint8_t*>(points) + begin * width, end - begin, width, ascii};
    }
};

struct SurrogateError : std::invalid_argument {
    SurrogateError() : std::invalid_argument("the text has a surrogate") {}
};

// The first position from `from` on (at least 1) where the text can be cut without changing its pieces, or its end.
size_t safe_cut(const Text& text, size_t from, Pattern pattern);

// Whether the text has these two code points in a row.
bool contains(const Text& text, uint32_t first, uint32_t second);

// Replaces the buffer's content with the text's UTF-8, and puts kPadding zero bytes behind it.
void to_utf8(const Text& text, Buffer<uint8_t>& utf8);

}  // namespace tokenbundle
