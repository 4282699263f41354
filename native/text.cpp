#include "text.h"

#include "unicode.h"

namespace tokenbundle {
namespace {

template <class Body>
auto with_points(const Text& text, const Body& body) {
    if (text.width == 1) return body(static_cast<const uint8_t*>(text.points));
    if (text.width == 2) return body(static_cast<const uint16_t*>(text.points));
    return body(static_cast<const uint32_t*>(text.points));
}

bool is_surrogate(uint32_t point) { return (point & ~0x7ffu) == 0xd800; }

// No pattern looks past these boundaries in either direction.
bool is_safe(uint32_t before, uint32_t after, Pattern pattern) {
    const CharClass left = char_classes.of(before), right = char_classes.of(after);
    if (left == kSpace || left == right) return false;
    if (pattern == Pattern::kCurriculum) return right == kSpace;
    // A surrogate may be half of a letter. Other characters take the line ends or the letters that follow them.
    return left == kOther ? after == ' ' || right == kNumber : !is_surrogate(after);
}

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

template <class Point>
TB_INLINE uint8_t* transcode(const Point* __restrict points, size_t length, uint8_t* __restrict out) {
    constexpr size_t kGroup = 16;
    for (; length >= kGroup; points += kGroup, length -= kGroup) {
        Point all = 0;
        for (size_t i = 0; i < kGroup; ++i) all |= points[i];
        if (all < 0x80) {
            for (size_t i = 0; i < kGroup; ++i) out[i] = static_cast<uint8_t>(points[i]);
            out += kGroup;
        } else {
            out = write_points(points, kGroup, out);
        }
    }
    return write_points(points, length, out);
}

}  // namespace

size_t safe_cut(const Text& text, size_t from, Pattern pattern) {
    return with_points(text, [&](const auto* points) {
        for (size_t at = from; at < text.length; ++at)
            if (points[at - 1] != points[at] && is_safe(points[at - 1], points[at], pattern)) return at;
        return text.length;
    });
}

bool contains(const Text& text, uint32_t first, uint32_t second) {
    return dispatch([&](auto) {
        return with_points(text, [&]<class Point>(const Point* points) {
            const auto a = static_cast<Point>(first), b = static_cast<Point>(second);
            Point found = 0;  // The loop has no branch, so it is vectorised.
            for (size_t at = 1; at < text.length; ++at) found |= (points[at - 1] == a) & (points[at] == b);
            return found && a == first && b == second;
        });
    });
}

void to_utf8(const Text& text, Buffer<uint8_t>& utf8) {
    utf8.resize(0);
    uint8_t* out = utf8.room(text.length * (text.ascii ? 1 : 4) + kPadding);
    if (text.ascii) {
        out = std::copy_n(static_cast<const uint8_t*>(text.points), text.length, out);
    } else {
        out = dispatch([&](auto) {
            return with_points(text, [&](const auto* points) { return transcode(points, text.length, out); });
        });
    }
    std::memset(out, 0, kPadding);
    utf8.end_at(out);
}

}  // namespace tokenbundle
