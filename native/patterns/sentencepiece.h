// SentencePiece has no pattern: it merges a whole text. But no merge crosses between two bytes that are side by side in
// none of the model's pieces, so a text may be cut there. It is cut wherever that holds for two whole classes of bytes,
// which for a usual model gives words with their leading spaces. User-defined symbols are found first, and stay whole.
#pragma once

#include <algorithm>
#include <bitset>
#include <vector>

#include "cursor.h"

namespace tokenbundle {

class PieceBounds {
public:
    bool has_dummy_prefix = true;

    // Pieces have a space in the place of U+2581.
    void add_piece(std::string_view piece, bool is_symbol) {
        for (size_t i = 1; i < piece.size(); ++i) {
            const auto left = static_cast<uint8_t>(piece[i - 1]), right = static_cast<uint8_t>(piece[i]);
            side_by_side_.set(left << 8 | right);
            if (!is_symbol) joined_[class_of(left)][class_of(right)] = ~uint64_t{0};
        }
        if (!is_symbol) return;
        symbols_.emplace_back(piece);
        for (unsigned second = 0; second < 256; ++second)
            if (piece.size() == 1 || second == static_cast<uint8_t>(piece[1])) heads_.set(static_cast<uint8_t>(piece[0]) << 8 | second);
        if (first_bytes_.find(piece[0]) == std::string::npos) first_bytes_ += piece[0];
    }
    void finish() {
        std::sort(symbols_.begin(), symbols_.end());
        joined_[kHigh][kHigh] = ~uint64_t{0};  // Some of these are inside a character.
    }

    bool is_safe(Char left, Char right) const {
        const auto byte_of = [](uint32_t point, uint32_t otherwise) { return point == 0x2581 ? ' ' : point < 128 ? point : otherwise; };
        const uint32_t next = right.point, lead = next < 0x800 ? 0xc0 | next >> 6 : next < 0x10000 ? 0xe0 | next >> 12 : 0xf0 | next >> 18;
        return !side_by_side_[byte_of(left.point, 0x80 | (left.point & 63)) << 8 | byte_of(next, lead)];
    }

    TB_INLINE void mark_starts(const uint8_t* data, size_t size, uint64_t* starts, auto isa) const {
        uint64_t before[kClasses] = {};
        for (size_t base = 0; base < size; base += 64) {
            const uint8_t* const block = data + base;
            uint64_t now[kClasses] = {bytes_within(block, 'a', 26, 32, isa), bytes_within(block, '0', 10, isa), bytes_equal(block, ' ', isa),
                                      bytes_equal(block, '\n', isa), bytes_within(block, 128, 128, isa)};
            now[kRest] = ~(now[0] | now[1] | now[2] | now[3] | now[4]);
            uint64_t joined = 0;
            for (int left = 0; left < kClasses; ++left) {
                uint64_t rights = 0;
                for (int right = 0; right < kClasses; ++right) rights |= now[right] & joined_[left][right];
                joined |= rights & after(now[left], std::exchange(before[left], now[left]));
            }
            starts[base / 64] = ~joined & (size - base < 64 ? (uint64_t{1} << (size - base)) - 1 : ~uint64_t{0});
        }
        if (!symbols_.empty()) mark_symbols(data, size, starts, isa);
    }

private:
    enum { kHigh = 4, kRest, kClasses };
    static int class_of(unsigned byte) {
        return (byte | 32) - 'a' < 26 ? 0 : byte - '0' < 10 ? 1 : byte == ' ' ? 2 : byte == '\n' ? 3 : byte >= 128 ? kHigh : kRest;
    }

    // The earliest symbol, and of those the longest.
    TB_INLINE void mark_symbols(const uint8_t* data, size_t size, uint64_t* starts, auto isa) const {
        size_t done = 0;
        for (size_t base = 0; base < size; base += 64) {
            uint64_t firsts = 0;
            for (const char byte : first_bytes_) firsts |= bytes_equal(data + base, static_cast<uint8_t>(byte), isa);
            for (; firsts; firsts &= firsts - 1) {
                const size_t at = base + std::countr_zero(firsts);
                if (at < done || at >= size || !heads_[data[at] << 8 | data[at + 1]]) continue;
                if (const size_t length = longest_symbol({reinterpret_cast<const char*>(data + at), size - at})) {
                    clear_bits(starts, at, done = at + length);
                    for (const size_t end : {at, done}) starts[end / 64] |= uint64_t{1} << end % 64;
                }
            }
        }
    }

    // In sorted order, it is the last symbol that is not after the text, or else it starts what those two share.
    TB_NOINLINE size_t longest_symbol(std::string_view text) const {
        for (auto end = symbols_.end(); (end = std::upper_bound(symbols_.begin(), end, text)) != symbols_.begin();) {
            const std::string& symbol = *--end;
            if (text.starts_with(symbol)) return symbol.size();
            text = text.substr(0, static_cast<size_t>(std::mismatch(text.begin(), text.end(), symbol.begin(), symbol.end()).first - text.begin()));
        }
        return 0;
    }

    uint64_t joined_[kClasses][kClasses] = {};  // all ones if some piece has a byte of the first class before one of the second
    std::bitset<1 << 16> side_by_side_, heads_;
    std::vector<std::string> symbols_;
    std::string first_bytes_;
};

}  // namespace tokenbundle
