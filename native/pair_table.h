// Maps a pair of ids to the rank of its merge. It is a cuckoo table: a look-up reads two slots and does not branch,
// which matters because whether a pair merges is unpredictable.
#pragma once

#include <bit>
#include <vector>

#include "buffer.h"

namespace tokenbundle {

constexpr Id kNoId = (1 << 20) - 1;  // Ids are below this.
constexpr uint32_t kNoRank = (1 << 24) - 1;

class PairTable {
public:
    explicit PairTable(size_t pairs) { reset(std::bit_ceil(pairs * 5 / 2 + 16)); }

    // A look-up that is under way: its slots are being fetched.
    struct Probe {
        uint64_t key;
        const uint64_t *first, *second;
        TB_INLINE uint32_t rank() const { return static_cast<uint32_t>(std::min<uint64_t>(std::min(*first ^ key, *second ^ key), kNoRank)); }
    };

    TB_INLINE Probe probe(Id left, Id right) const {
        const uint64_t key = key_of(left, right);
        const uint64_t *const first = &slots_[place(key, 0)], *const second = &slots_[place(key, 1)];
        TB_PREFETCH(first);
        TB_PREFETCH(second);
        return {key, first, second};
    }
    uint32_t find(Id left, Id right) const { return probe(left, right).rank(); }

    // The pair must be new.
    void insert(Id left, Id right, uint32_t rank) {
        std::vector<uint64_t> homeless;
        for (uint64_t slot = settle(key_of(left, right) | rank); slot != kEmpty || !homeless.empty();) {
            if (slot != kEmpty) {  // A cycle: start again with other hash functions.
                homeless.push_back(slot);
                std::copy_if(slots_.data(), slots_.data() + slots_.size(), std::back_inserter(homeless),
                             [](uint64_t other) { return other != kEmpty; });
                reset(slots_.size());
            }
            slot = settle(homeless.back());
            homeless.pop_back();
        }
    }

private:
    static constexpr uint64_t kEmpty = ~uint64_t{0};

    static uint64_t key_of(Id left, Id right) { return uint64_t{left} << 44 | uint64_t{right} << 24; }
    size_t place(uint64_t slot, int way) const { return (slot >> 24) * multipliers_[way] >> shift_; }

    void reset(size_t size) {
        slots_ = Table<uint64_t>(size, kEmpty);
        shift_ = 64 - std::countr_zero(size);
        for (uint64_t& multiplier : multipliers_) multiplier = (multiplier ^ multiplier >> 29) * 0xbf58476d1ce4e5b9 | 1;
    }

    // Places a slot, moving others on as needed. Gives the one that is left without a place, or kEmpty.
    uint64_t settle(uint64_t slot) {
        size_t at = place(slot, 0);
        for (int moves = 0; moves < 200; ++moves) {
            std::swap(slot, slots_[at]);
            if (slot == kEmpty) break;
            at ^= place(slot, 0) ^ place(slot, 1);
        }
        return slot;
    }

    Table<uint64_t> slots_;  // left id (20 bits), right id (20), rank (24)
    uint64_t multipliers_[2] = {0x9e3779b97f4a7c15, 0xc2b2ae3d27d4eb4f};
    int shift_ = 0;
};

}  // namespace tokenbundle
