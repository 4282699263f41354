// Text as Python holds it, an array of code points of one width. It is turned into UTF-8 a window at a time, in a
// buffer that stays in the processor's cache, so no copy of a whole text is made or left with the caller's string.
#pragma once

#include <stdexcept>
#include <string_view>
#include <vector>

#include "buffer.h"

namespace tokenbundle {

struct Text {
    static constexpr uint8_t kUtf8 = 0;  // as a width: the text is valid UTF-8 already, and its length is in bytes

    const void* points = nullptr;
    size_t length = 0;
    uint8_t width = 1;  // bytes in a code point: 1, 2 or 4
    bool ascii = false;
    bool continues = false;  // It is not the start of a text, so SentencePiece puts no space before it.

    Text slice(size_t begin, size_t end) const {
        return {static_cast<const uint8_t*>(points) + begin * std::max<size_t>(width, 1), end - begin, width, ascii, continues || begin};
    }
};

// Calls body(points). It gets the bytes of a text that is UTF-8.
template <class Body>
TB_INLINE auto with_points(const Text& text, const Body& body) {
    if (text.width <= 1) return body(static_cast<const uint8_t*>(text.points));
    if (text.width == 2) return body(static_cast<const uint16_t*>(text.points));
    return body(static_cast<const uint32_t*>(text.points));
}

inline bool is_surrogate(uint32_t point) { return (point & ~0x7ffu) == 0xd800; }

struct SurrogateError : std::invalid_argument {
    SurrogateError() : std::invalid_argument("the text has a surrogate") {}
};

// As UTF-8. It may write one byte past the end that it gives.
template <class Point>
TB_INLINE uint8_t* write_points(const Point* points, size_t count, uint8_t* out) {
    for (size_t i = 0; i < count; ++i) {
        const uint32_t point = points[i];
        if (point < 0x800) {  // Without a branch between one byte and two: Cyrillic and Arabic mix them in each word.
            const bool wide = point >= 0x80;
            out[0] = static_cast<uint8_t>(wide ? 0xc0 | point >> 6 : point);
            out[1] = static_cast<uint8_t>(0x80 | (point & 63));
            out += 1 + wide;
            continue;
        }
        if (point < 0x10000) {
            if (is_surrogate(point)) throw SurrogateError();
            *out++ = static_cast<uint8_t>(0xe0 | point >> 12);
        } else {
            *out++ = static_cast<uint8_t>(0xf0 | point >> 18);
            *out++ = static_cast<uint8_t>(0x80 | (point >> 12 & 63));
        }
        *out++ = static_cast<uint8_t>(0x80 | (point >> 6 & 63));
        *out++ = static_cast<uint8_t>(0x80 | (point & 63));
    }
    return out;
}

bool is_ascii(const uint8_t* data, size_t size);

// Strictly: no surrogate, no long form, and nothing past U+10FFFF.
bool is_utf8(std::string_view bytes);

// Turns each U+2581 in some UTF-8 into a space, and gives the new size.
size_t unescape_spaces(uint8_t* data, size_t size);

// The starts and ends of the parts of a text that NFC may change. Each can be normalised by itself.
std::vector<std::pair<size_t, size_t>> unsettled_spans(const Text& text);

// Whether NFC may change some valid UTF-8.
bool is_unsettled(std::string_view utf8);

// Whether the text has these two code points in a row.
bool contains(const Text& text, uint32_t first, uint32_t second);

// Replaces the buffer's content with `spaces` spaces and the text's UTF-8, and puts kPadding zero bytes behind it.
void to_utf8(const Text& text, Buffer<uint8_t>& utf8, size_t spaces = 0);

}  // namespace tokenbundle
