// A byte-pair vocabulary. It is checked once, when it is made, and is immutable afterwards.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "junctions.h"
#include "pair_table.h"

namespace tokenbundle {

struct Merge {
    Id left, right, result;
};

enum class MergeRule {
    kByRank,       // tiktoken: a token's id is its rank, and a piece that is a token is that token
    kLowestFirst,  // GPT-2: the pair that is first in the list merges next, the leftmost first
    kInOrder,      // curriculum: each merge is applied once over the piece, in the list's order
};

class Vocabulary {
public:
    // `tokens` has the bytes of each id, and nothing for an id that text never gives. kByRank takes no merges.
    // Throws std::invalid_argument if they do not fit together.
    Vocabulary(std::span<const std::string_view> tokens, std::span<const Merge> merges, MergeRule rule);
    Vocabulary(const Vocabulary&) = delete;

    size_t size() const { return offsets_.size() - 1; }
    // kPadding readable bytes follow each token.
    std::string_view token(Id id) const { return {bytes_.data() + offsets_[id], offsets_[id + 1] - offsets_[id]}; }
    Id byte_id(uint8_t byte) const { return byte_ids_[byte]; }
    uint32_t byte_pair_rank(const uint8_t* at) const { return byte_pair_ranks_[at[0] << 8 | at[1]]; }
    Id result(uint32_t rank) const { return results_.empty() ? rank + result_offset_ : results_[rank]; }

    TB_INLINE PairTable::Probe probe(Id left, Id right) const { return pairs_.probe(left, right); }
    // The rank of a pair that the merge of rank `now` has just brought together.
    TB_INLINE uint32_t rank(const PairTable::Probe& probe, uint32_t now) const {
        uint32_t found = probe.rank();
        if (rule_ == MergeRule::kInOrder)
            while (found < now) found = repeats_[found];
        return found;
    }

    // Whether some token has these two bytes side by side. If none has, no merge crosses between them.
    bool joinable(const uint8_t* at) const { return joinable_[at[0] << 2 | at[1] >> 6] >> (at[1] & 63) & 1; }

    // Whether merging a token's own bytes gives that token.
    bool is_reachable(Id id) const { return reachable_[id]; }
    // The other tokens, under kByRank: only a whole piece can become one. Trained vocabularies have none.
    Id shortcut(std::string_view piece) const {
        const auto found = shortcuts_.empty() ? shortcuts_.end() : shortcuts_.find(piece);
        return found == shortcuts_.end() ? kNoId : found->second;
    }
    // Null if pieces must stay whole, since a part of one may not take a shortcut.
    const Junctions* junctions() const { return shortcuts_.empty() ? &junctions_ : nullptr; }

private:
    void add_pair(Id left, Id right, uint32_t rank);
    void derive_merges();
    void take_merges(std::span<const Merge> merges);

    MergeRule rule_;
    std::string bytes_;
    std::vector<size_t> offsets_{0};
    std::array<Id, 256> byte_ids_;
    std::array<uint64_t, 1024> joinable_{};
    std::vector<uint32_t> byte_pair_ranks_;
    PairTable pairs_;
    Junctions junctions_;
    std::vector<Id> results_;  // by rank; empty when every result is its rank plus the offset
    Id result_offset_ = 0;
    std::vector<uint32_t> repeats_;  // by rank: the next rank with the same pair
    std::vector<bool> reachable_;
    std::unordered_map<std::string_view, Id> shortcuts_;
};

inline const uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

}  // namespace tokenbundle
