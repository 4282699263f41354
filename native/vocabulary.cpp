#include "vocabulary.h"

#include <map>
#include <stdexcept>

#include "merger.h"

namespace tokenbundle {
namespace {

// Calls visit(id, parts) with what merging each token's own bytes gives, shorter tokens first. A token is merged after
// the visits of all shorter ones.
template <class Visit>
void merge_each_token(const Vocabulary& vocabulary, const Visit& visit) {
    std::map<size_t, std::vector<Id>> by_size;
    for (Id id = 0; id < vocabulary.size(); ++id)
        if (const std::string_view token = vocabulary.token(id); !vocabulary.lacks_any(bytes_of(token), token.size())) by_size[token.size()].push_back(id);
    by_size.erase(0);
    Merger merger(vocabulary);
    Merger::Job jobs[Merger::kMaxJobs];
    Buffer<Id> parts;
    for (const auto& [size, ids] : by_size) {
        if (size > Merger::kMaxJobBytes) {
            Id* const first = parts.room(size);
            for (const Id id : ids) visit(id, std::span(first, merger.merge(bytes_of(vocabulary.token(id)), size, first)));
            continue;
        }
        for (size_t at = 0; at < ids.size(); at += Merger::kMaxJobs) {
            const size_t count = std::min(Merger::kMaxJobs, ids.size() - at);
            for (size_t i = 0; i < count; ++i) {
                jobs[i].data = bytes_of(vocabulary.token(ids[at + i]));
                jobs[i].size = size;
            }
            merger.merge_side_by_side({jobs, count});
            for (size_t i = 0; i < count; ++i) visit(ids[at + i], std::span(jobs[i].ids, jobs[i].count));
        }
    }
}

}  // namespace

Vocabulary::Vocabulary(std::span<const std::string_view> tokens, std::span<const Merge> merges, MergeRule rule, const Extras& extras)
    : rule_(rule), byte_pair_ranks_(1 << 16, kNoRank), pairs_(rule == MergeRule::kByRank ? tokens.size() : merges.size()),
      reachable_(tokens.size()), given_ids_(std::min(extras.given_ids, static_cast<Id>(tokens.size()))), has_symbols_(!extras.symbols.empty()) {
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
    lacks_bytes_ = std::count(byte_ids_.begin(), byte_ids_.end(), kNoId);
    if (lacks_bytes_ && !extras.drops_missing_bytes) throw std::invalid_argument("a byte has no token");
    if (rule == MergeRule::kByRank) {
        derive_merges();
    } else {
        take_merges(merges, extras);
    }
    for (const Id id : extras.symbols) add_shortcut(id);
}

void Vocabulary::add_pair(Id left, Id right, uint32_t rank) {
    pairs_.insert(left, right, rank);
    junctions_.add(token(left), token(right));
    const uint8_t first = bytes_of(token(left))[0], second = bytes_of(token(right))[0];
    if (left == byte_ids_[first] && right == byte_ids_[second]) byte_pair_ranks_[first << 8 | second] = rank;
}

void Vocabulary::add_shortcut(Id id) {
    const std::string_view bytes = token(id);
    shortcuts_.emplace(bytes, id);
    may_be_shortcut_.set(sketch(bytes));
    for (size_t cut = 1; cut < bytes.size(); ++cut) junctions_.add(bytes.substr(0, cut), bytes.substr(cut));
}

Id* Vocabulary::expand(Id* ids, Id* end) const {
    size_t more = 0;
    for (const Id* each = ids; each != end; ++each) more += *each >= given_ids_ ? token(*each).size() - 1 : 0;
    Id* const new_end = end + more;
    for (Id* out = new_end; out != end;) {
        const Id id = *--end;
        if (id < given_ids_) *--out = id;
        for (size_t i = id < given_ids_ ? 0 : token(id).size(); i-- > 0;) *--out = byte_ids_[bytes_of(token(id))[i]];
    }
    return new_end;
}

// tiktoken merges any two neighbours whose bytes make a token. But wherever a token forms, the merges inside it ran as
// they do on its bytes alone, so it always forms from the same pair. Shorter tokens decide which pair that is.
void Vocabulary::derive_merges() {
    merge_each_token(*this, [&](Id id, std::span<const Id> parts) {
        if (parts.size() == 1 ? parts[0] != id : parts.size() == 2 && pairs_.find(parts[0], parts[1]) != kNoRank)
            throw std::invalid_argument("two ids have the same bytes");
        if (parts.size() == 2) add_pair(parts[0], parts[1], id);
        if (parts.size() > 2) add_shortcut(id);
        reachable_[id] = parts.size() <= 2;
    });
}

void Vocabulary::take_merges(std::span<const Merge> merges, const Extras& extras) {
    const auto rank_of = [&](uint32_t index) { return extras.ranks.empty() ? index : extras.ranks[index]; };
    repeats_.assign(rule_ == MergeRule::kInOrder ? merges.size() : 0, kNoRank);
    std::unordered_map<uint32_t, uint32_t> last_repeat;
    result_offset_ = merges.empty() ? 0 : merges[0].result;
    bool consecutive = true;
    for (uint32_t index = 0; index < merges.size(); ++index) {
        const auto [left, right, result] = merges[index];
        const uint32_t rank = rank_of(index);
        if (std::max({left, right, result}) >= size() || token(left).empty() || token(right).empty() ||
            !token(result).starts_with(token(left)) || token(result).substr(token(left).size()) != token(right))
            throw std::invalid_argument("merge " + std::to_string(index) + " does not join its two tokens");
        results_.resize(rank + 1, result);
        if (results_[rank] != result) results_[rank] = kNoId;
        consecutive &= results_[rank] == rank + result_offset_ && results_[rank] != kNoId;
        if (const uint32_t first = pairs_.find(left, right); first == kNoRank) {
            add_pair(left, right, rank);
        } else if (rule_ == MergeRule::kInOrder) {
            repeats_[std::exchange(last_repeat.try_emplace(first, first).first->second, rank)] = rank;
        }
    }
    std::vector<Merge> tied;
    for (uint32_t index = 0; index < merges.size(); ++index)
        if (results_[rank_of(index)] == kNoId) tied.push_back(merges[index]);
    tied_results_ = PairTable(tied.size());
    for (const auto [left, right, result] : tied) tied_results_.insert(left, right, result);
    if (consecutive) results_.clear();

    merge_each_token(*this, [&](Id id, std::span<const Id> parts) { reachable_[id] = parts.size() == 1 && parts[0] == id; });
    for (Id id = 0; extras.whole_pieces && id < size(); ++id)
        if (!reachable_[id] && !token(id).empty()) add_shortcut(id);
}

}  // namespace tokenbundle
