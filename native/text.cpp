#include "text.h"

#include "unicode.h"
#include "vectors.h"

namespace tokenbundle {
namespace {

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

// Checks 64 bytes, and reads one more. `owed` marks those that must continue a character, and is left for the next 64.
template <class Isa>
TB_INLINE bool continues_utf8(const uint8_t* block, uint64_t& owed, Isa isa) {
    const uint64_t high = bytes_within(block, 0x80, 128, isa);
    if (!high) return !owed;
    const uint64_t four = bytes_within(block, 0xf0, 5, isa);  // These start a character of at least that many bytes.
    const uint64_t three = four | bytes_within(block, 0xe0, 16, isa);
    const uint64_t two = three | bytes_within(block, 0xc2, 30, isa);
    const uint64_t expected = owed | two << 1 | three << 2 | four << 3;
    owed = two >> 63 | three >> 62 | four >> 61;
    // The second byte tells an overlong form, a surrogate, and a code point past the last.
    const uint64_t below_a0 = bytes_within(block + 1, 0x80, 32, isa), below_90 = bytes_within(block + 1, 0x80, 16, isa);
    const uint64_t out_of_range = (bytes_equal(block, 0xe0, isa) & below_a0) | (bytes_equal(block, 0xed, isa) & ~below_a0) |
                                  (bytes_equal(block, 0xf0, isa) & below_90) | (bytes_equal(block, 0xf4, isa) & ~below_90);
    return expected == bytes_within(block, 0x80, 64, isa) && high == (expected | two) && !out_of_range;
}

}  // namespace

bool is_ascii(const uint8_t* data, size_t size) {
    return dispatch([&](auto) {
        uint8_t all = 0;
        for (size_t at = 0; at < size; ++at) all |= data[at];
        return all < 0x80;
    });
}

bool is_utf8(std::string_view bytes) {
    return dispatch([&](auto isa) {
        const auto* at = reinterpret_cast<const uint8_t*>(bytes.data());
        size_t left = bytes.size();
        uint64_t owed = 0;
        for (; left > 64; at += 64, left -= 64)
            if (!continues_utf8(at, owed, isa)) return false;
        uint8_t last[65] = {};
        std::copy_n(at, left, last);
        return continues_utf8(last, owed, isa) && !owed;
    });
}

size_t unescape_spaces(uint8_t* data, size_t size) {
    constexpr std::string_view kEscaped = "\xe2\x96\x81";
    const std::string_view text(reinterpret_cast<const char*>(data), size);
    size_t kept = std::min(text.find(kEscaped), size);
    for (size_t at = kept; at < size;) {
        const bool is_escaped = text.substr(at).starts_with(kEscaped);
        data[kept++] = is_escaped ? ' ' : data[at];
        at += is_escaped ? kEscaped.size() : 1;
    }
    return kept;
}

std::vector<std::pair<size_t, size_t>> unsettled_spans(const Text& text) {
    constexpr size_t kGroup = 32, kNear = 256;  // Spans that are near each other are joined, since each costs a call.
    std::vector<std::pair<size_t, size_t>> spans;
    if (text.width <= 1) return spans;
    dispatch([&](auto) {
        with_points(text, [&]<class Point>(const Point* points) {
            for (size_t base = 0; base < text.length; base += kGroup) {
                Point most = base + kGroup <= text.length ? 0 : ~Point{0};
                for (size_t i = 0; i < kGroup && base + kGroup <= text.length; ++i) most = std::max(most, points[base + i]);
                if (most < kFirstUnsettled) continue;
                for (size_t at = base; at < std::min(base + kGroup, text.length); ++at) {
                    if (!is_unsettled(points[at])) continue;
                    if (spans.empty() || spans.back().second + kNear < at) spans.emplace_back(at ? at - 1 : 0, 0);
                    spans.back().second = at + 1;
                }
            }
        });
    });
    return spans;
}

bool is_unsettled(std::string_view utf8) {
    constexpr uint8_t kFirstLead = 0xc0 | kFirstUnsettled >> 6;
    const auto* const data = reinterpret_cast<const uint8_t*>(utf8.data());
    return dispatch([&](auto isa) {
        for (size_t base = 0; base < utf8.size(); base += 64) {
            const size_t left = utf8.size() - base;
            uint64_t leads = left < 64 ? (uint64_t{1} << left) - 1 : bytes_within(data + base, kFirstLead, 256 - kFirstLead, isa);
            for (; leads; leads &= leads - 1) {
                const uint8_t* const at = data + base + std::countr_zero(leads);
                if (*at < kFirstLead) continue;
                const int size = std::countl_one(*at);
                uint32_t point = *at & 0x7fu >> size;
                for (int i = 1; i < size; ++i) point = point << 6 | (at[i] & 63u);
                if (is_unsettled(point)) return true;
            }
        }
        return false;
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

void to_utf8(const Text& text, Buffer<uint8_t>& utf8, size_t spaces) {
    utf8.resize(0);
    const bool is_bytes = text.ascii || text.width == Text::kUtf8;
    uint8_t* out = std::fill_n(utf8.room(spaces + text.length * (is_bytes ? 1 : 4) + kPadding), spaces, ' ');
    if (is_bytes) {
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
