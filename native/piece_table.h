// Counts pieces in a hash table with linear probing. A piece of up to 16 bytes is its own key, as in cache.h, so to
// count it touches one slot. A longer piece is keyed by a hash, and its bytes lie in an arena.
#pragma once

#include <random>

#include "cache.h"

namespace tokenbundle {

constexpr size_t kMaxCountedPiece = 1 << 14;

class PieceTable {
public:
    struct Slot {
        uint64_t low = ~uint64_t{0}, high = ~uint64_t{0};  // Above a long piece's size and mark, `high` has its offset.
        uint64_t count = 0;                                // 0 for an empty slot
    };

    // A loop keeps its own copy in registers; it holds until `reserve`.
    struct Index {
        Slot* slots;
        int shift;
        uint64_t seed;
        TB_INLINE Slot* home(uint64_t low, uint64_t high) const {
            const uint64_t sum = Key{low, high}.hash();
            return slots + ((sum ^ sum >> 32) * seed >> shift);
        }
    };

    // Each table orders its pieces in another way. Otherwise to copy one into a smaller one would take quadratic time.
    PieceTable() : index_{nullptr, 64, (uint64_t{std::random_device()()} << 32 ^ 0x9e3779b97f4a7c15) | 1} { reserve(1); }

    size_t size() const { return size_; }
    size_t long_bytes() const { return arena_.size(); }
    Index index() const { return index_; }
    std::span<const Slot> slots() const { return {slots_.data(), slots_.size()}; }

    std::string_view piece(const Slot& slot) const {
        if (is_long(slot)) return {reinterpret_cast<const char*>(arena_.data()) + (slot.high >> kOffsetShift), slot.high >> 8 & 0xffff};
        const size_t padding = std::countl_one(slot.high) / 8 + (~slot.high ? 0 : std::countl_one(slot.low) / 8);
        return {reinterpret_cast<const char*>(&slot), kMaxShortPiece - padding};
    }

    // It reads 16 bytes of a shorter piece.
    static TB_INLINE Key key_of(const uint8_t* data, size_t size) { return size <= kMaxShortPiece ? Key::of_short(data, size) : Key::of_long(data, size); }
    static Key key_of(const Slot& slot) { return {slot.low, is_long(slot) ? slot.high & kSizeAndMark : slot.high}; }

    // Makes room for that many new pieces.
    void reserve(size_t more) {
        if ((size_ + more) * 3 <= slots_.size() * 2) return;
        const Table<Slot> old = std::exchange(slots_, Table<Slot>(std::bit_ceil((size_ + more) * 3 / 2 + 16), {}));
        index_ = {slots_.data(), 64 - std::countr_zero(slots_.size()), index_.seed};
        for (const Slot& slot : std::span(old.data(), old.size())) {
            if (!slot.count) continue;
            Slot* free = index_.home(slot.low, key_of(slot).high);
            while (free->count) free = next(free);
            *free = slot;
        }
    }

    // There must be room. The piece has 1 to kMaxCountedPiece bytes, and none of them is 0xfe or 0xff.
    TB_INLINE void add(const Key& key, const uint8_t* data, size_t size, uint64_t count) {
        const bool is_short = size <= kMaxShortPiece;
        Slot* slot = index_.home(key.low, key.high);
        for (; slot->count; slot = next(slot)) {
            if (slot->low != key.low) continue;
            if (is_short ? slot->high == key.high
                         : (slot->high & kSizeAndMark) == key.high && !std::memcmp(&arena_[slot->high >> kOffsetShift], data, size)) {
                slot->count += count;
                return;
            }
        }
        const uint64_t offset = is_short ? 0 : arena_.size();
        if (!is_short) arena_.append(data, size);
        *slot = {key.low, key.high | offset << kOffsetShift, count};
        ++size_;
    }

    void clear() {
        std::fill_n(slots_.data(), slots_.size(), Slot{});
        arena_.resize(0);
        size_ = 0;
    }

private:
    static constexpr int kOffsetShift = 24;
    static constexpr uint64_t kSizeAndMark = (1 << kOffsetShift) - 1;

    static bool is_long(const Slot& slot) { return (slot.high & 0xff) == 0xfe; }
    Slot* next(Slot* slot) const { return slot + 1 == slots_.data() + slots_.size() ? slots_.data() : slot + 1; }

    Table<Slot> slots_;
    Index index_;
    size_t size_ = 0;
    Buffer<uint8_t> arena_;
};

}  // namespace tokenbundle
