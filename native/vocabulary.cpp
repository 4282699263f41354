#include "vocabulary.h"

#include <numeric>
#include <stdexcept>

#include "merger.h"

namespace tokenbundle {

Vocabulary::Vocabulary(std::span<const std::string_view> tokens, std::span<const Merge> merges, MergeRule rule)
    : rule_(rule), byte_pair_ranks_(1 << 16, kNoRank), pairs_(rule == MergeRule::kByRank ? tokens.size() : merges.size()) {
    if (tokens.size() > kNoId || merges.size() >= kNoRank) throw std::invalid_argument("the vocabulary is too large");
    byte_ids_.fill(kNoId);
    for (Id id = 0; id < tokens.size(); ++id) {
        const uint8_t* data = bytes_of(tokens[id]);
        offsets_.push_back(bytes_.append(tokens[id]).size());
        if (tokens[id].size() == 1 && byte_ids_[*data] == kNoId) byte_ids_[*data] = id;
        for (size_t i = 1; i < tokens[id].size(); ++i)
            joinable_[data[i - 1] << 2 | data[i] >> 6] |= uint64_t{1} << (data[i] & 63);
    }
    bytes_.append(kPadding, '\0');
    if (std::count(byte_ids_.begin(), byte_ids_.end(), kNoId)) throw std::invalid_argument("a byte has no token");
    if (rule == MergeRule::kByRank) {
        derive_merges();
    } else {
        take_merges(merges);
    }
}

void Vocabulary::add_pair(Id left, Id right, uint32_t rank) {
    pairs_.insert(left, right, rank);
    junctions_.add(token(left), token(right));
    const uint8_t first = bytes_of(token(left))[0], second = bytes_of(token(right))[0];
    if (left == byte_ids_[first] && right == byte_ids_[second]) byte_pair_ranks_[first << 8 | second] = rank;
}

// tiktoken merges any two neighbours whose bytes make a token. But wherever a token forms, the merges inside it ran as
// they do on its bytes alone, so it always forms from the same pair. Shorter tokens decide which pair that is.
void Vocabulary::derive_merges() {
    std::vector<Id> by_length(size());
    std::iota(by_length.begin(), by_length.end(), 0);
    std::stable_sort(by_length.begin(), by_length.end(), [&](Id a, Id b) { return token(a).size() < token(b).size(); });
    Merger merger(*this);
    Buffer<Id> parts;
    for (const Id id : by_length) {
        const std::string_view bytes = token(id);
        if (bytes.empty()) continue;
        const auto count = merger.merge(bytes_of(bytes), bytes.size(), parts.room(bytes.size())) - parts.data();
        if (count == 1 && parts[0] != id) throw std::invalid_argument("two ids have the same bytes");
        if (count == 2) add_pair(parts[0], parts[1], id);
        if (count <= 2) {
            reachable_.push_back(id);
        } else {
            shortcuts_.emplace(bytes, id);
        }
    }
    std::sort(reachable_.begin(), reachable_.end());
}

void Vocabulary::take_merges(std::span<const Merge> merges) {
    repeats_.assign(merges.size(), kNoRank);
    std::unordered_map<uint32_t, uint32_t> last_repeat;
    result_offset_ = merges.empty() ? 0 : merges[0].result;
    bool consecutive = true;
    for (uint32_t rank = 0; rank < merges.size(); ++rank) {
        const auto [left, right, result] = merges[rank];
        if (std::max({left, right, result}) >= size() || token(left).empty() || token(right).empty() ||
            token(result) != std::string(token(left)).append(token(right)))
            throw std::invalid_argument("merge " + std::to_string(rank) + " does not join its two tokens");
        results_.push_back(result);
        consecutive &= result == rank + result_offset_;
        if (const uint32_t first = pairs_.find(left, right); first == kNoRank) {
            add_pair(left, right, rank);
        } else {
            repeats_[std::exchange(last_repeat.try_emplace(first, first).first->second, rank)] = rank;
        }
    }
    if (consecutive) results_.clear();

    Merger merger(*this);
    Buffer<Id> parts;
    for (Id id = 0; id < size(); ++id) {
        const std::string_view bytes = token(id);
        Id* const first = parts.room(bytes.size());
        if (!bytes.empty() && merger.merge(bytes_of(bytes), bytes.size(), first) == first + 1 && *first == id)
            reachable_.push_back(id);
    }
}

}  // namespace tokenbundle
