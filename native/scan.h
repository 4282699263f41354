// Merges one short piece by scanning for its lowest rank, in vector registers where there are some.
#pragma once

#include "vocabulary.h"

namespace tokenbundle {

// Positions count from 1, between two sentinels that merge with nothing. A key is a pair's rank and then its position.
template <size_t kKeys>
class Scan {
public:
    static constexpr size_t kMaxBytes = std::min<size_t>(kKeys - 1, 62);

    TB_INLINE void start(const Vocabulary& vocabulary, const uint8_t* data, size_t size) {
        std::fill_n(keys_, kKeys, kNone);
        ids_[0] = ids_[size + 1] = kNoId;
        ids_[size] = vocabulary.byte_id(data[size - 1]);
        for (uint32_t at = 1; at < size; ++at) {
            ids_[at] = vocabulary.byte_id(data[at - 1]);
            keys_[at] = vocabulary.byte_pair_rank(data + at - 1) << 8 | at;
        }
        alive_ = ~uint64_t{0} >> (62 - size);
    }

    // Makes one merge, and starts to look up the two pairs that it brings about. False if none is left.
    TB_INLINE bool join(const Vocabulary& vocabulary) {
        uint32_t lowest = kNone;
        for (const uint32_t key : keys_) lowest = std::min(lowest, key);
        const uint32_t rank = lowest >> 8, at = lowest & 255;
        if (rank == kNoRank) return false;
        const uint64_t later = alive_ & ~uint64_t{1} << at;
        const uint32_t gone = std::countr_zero(later), next = std::countr_zero(later & (later - 1));
        const uint32_t previous = std::bit_width(alive_ & ((uint64_t{1} << at) - 1)) - 1;
        const Id id = vocabulary.result(rank, ids_[at], ids_[gone]);
        left_ = vocabulary.probe(ids_[previous], id);
        right_ = vocabulary.probe(id, ids_[next]);
        alive_ ^= uint64_t{1} << gone;
        ids_[at] = id;
        keys_[gone] = kNone;
        rank_ = rank, previous_ = previous, at_ = at;
        return true;
    }

    TB_INLINE void rank_new_pairs(const Vocabulary& vocabulary) {
        keys_[previous_] = vocabulary.rank(left_, rank_) << 8 | previous_;
        keys_[at_] = vocabulary.rank(right_, rank_) << 8 | at_;
    }

    TB_INLINE Id* finish(Id* out) const {
        for (uint64_t rest = alive_ ^ std::bit_floor(alive_) ^ 1; rest; rest &= rest - 1) *out++ = ids_[std::countr_zero(rest)];
        return out;
    }

private:
    static constexpr uint32_t kNone = ~uint32_t{0};
    alignas(32) uint32_t keys_[kKeys];
    Id ids_[kKeys + 1];
    PairTable::Probe left_, right_;
    uint32_t rank_, previous_, at_;  // of the last merge
    uint64_t alive_;  // the positions where a token starts, and the sentinels
};

}  // namespace tokenbundle
