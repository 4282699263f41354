// A byte-pair vocabulary. It is checked once, when it is made, and is immutable afterwards.
#pragma once

#include <array>
#include <bitset>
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

// What some vocabularies need beyond a list of merges.
struct Extras {
    bool drops_missing_bytes = false;  // as `tokenizers` does; otherwise every byte must have a token
    bool whole_pieces = false;         // A piece that is a token is that token, as it always is under kByRank.
    std::vector<uint32_t> ranks;       // for each merge, rising. Of merges with one rank the leftmost is first.
    std::vector<Id> symbols;           // tokens that the splitter makes pieces of, wherever their bytes are
    Id given_ids = kNoId;              // A token from this id on is the engine's own, and comes out as its bytes.
};

class Vocabulary {
public:
    // `tokens` has the bytes of each id, and nothing for an id that text never gives. kByRank takes no merges.
    // Throws std::invalid_argument if they do not fit together.
    Vocabulary(std::span<const std::string_view> tokens, std::span<const Merge> merges, MergeRule rule, const Extras& extras = {});
    Vocabulary(const Vocabulary&) = delete;

    size_t size() const { return offsets_.size() - 1; }
    Id given_ids() const { return given_ids_; }
    // kPadding readable bytes follow each token.
    std::string_view token(Id id) const { return {bytes_.data() + offsets_[id], offsets_[id + 1] - offsets_[id]}; }
    Id byte_id(uint8_t byte) const { return byte_ids_[byte]; }
    uint32_t byte_pair_rank(const uint8_t* at) const { return byte_pair_ranks_[at[0] << 8 | at[1]]; }
    TB_INLINE Id result(uint32_t rank, Id left, Id right) const {
        if (results_.empty()) return rank + result_offset_;
        return results_[rank] != kNoId ? results_[rank] : tied_results_.find(left, right);
    }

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
    // The tokens that only a whole piece can become. Llama 3 has 588.
    Id shortcut(std::string_view piece) const {
        if (!may_be_shortcut_[sketch(piece)]) [[likely]] return kNoId;
        const auto found = shortcuts_.find(piece);
        return found == shortcuts_.end() ? kNoId : found->second;
    }
    // Whether a shortcut's bytes are always a whole piece.
    bool has_symbols() const { return has_symbols_; }
    // They leave each shortcut whole. Null if the text has a byte that is dropped, as that brings others together.
    const Junctions* junctions(const uint8_t* data, size_t size) const { return lacks_any(data, size) ? nullptr : &junctions_; }

    bool lacks(uint8_t byte) const { return byte_ids_[byte] == kNoId; }
    bool lacks_any(const uint8_t* data, size_t size) const {
        Id all = 0;  // Only kNoId plus one has this bit.
        for (size_t i = 0; i < (lacks_bytes_ ? size : 0); ++i) all |= byte_ids_[data[i]] + 1;
        return all & (kNoId + 1);
    }
    // Puts the bytes of the engine's own tokens in their place, and gives the new end. There is room for an id a byte.
    Id* with_given_ids(Id* ids, Id* end) const { return given_ids_ == size() ? end : expand(ids, end); }

private:
    static constexpr int kSketchBits = 16;
    static size_t sketch(std::string_view piece) {
        const uint64_t start = load64(piece.data()) << (8 - std::min<size_t>(piece.size(), 8)) * 8;
        return (start + piece.size()) * 0x9e3779b97f4a7c15 >> (64 - kSketchBits);
    }

    void add_pair(Id left, Id right, uint32_t rank);
    void add_shortcut(Id id);
    void derive_merges();
    void take_merges(std::span<const Merge> merges, const Extras& extras);
    Id* expand(Id* ids, Id* end) const;

    MergeRule rule_;
    std::string bytes_;
    std::vector<size_t> offsets_{0};
    std::array<Id, 256> byte_ids_;
    std::array<uint64_t, 1024> joinable_{};
    std::vector<uint32_t> byte_pair_ranks_;
    PairTable pairs_, tied_results_{0};
    Junctions junctions_;
    std::vector<Id> results_;  // by rank; empty when every result is its rank plus the offset, and kNoId where merges tie
    Id result_offset_ = 0;
    std::vector<uint32_t> repeats_;  // by rank: the next rank with the same pair
    std::vector<bool> reachable_;
    std::unordered_map<std::string_view, Id> shortcuts_;
    std::bitset<1 << kSketchBits> may_be_shortcut_;
    Id given_ids_;
    bool lacks_bytes_, has_symbols_;
};

inline const uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

}  // namespace tokenbundle
