// Each different piece is kept once, with its weight, and each pair lists the pieces that have it, so a merge visits
// only those. A pair comes about only in the merge that makes the newer of its two ids. From then on its count can only
// fall, so the queue is corrected lazily, when a stale entry reaches the top.
//
// Within a merge, changes are summed in arrays by the neighbour's id, and reach the hash table once for each different
// neighbour. The worst case is the different pieces' bytes times kMaxPieceBytes; on real text it is nearly linear.
#include "trainer.h"

#include <limits>
#include <string_view>

namespace tokenbundle {
namespace {

constexpr size_t kLength = 2, kIds = 3;  // places in a piece's record, behind its weight
constexpr size_t kWindowChars = 1 << 16;
constexpr size_t kPrefetchDistance = 8;
constexpr Id kMaxFirstId = 1 << 20;

uint64_t key_of(Id left, Id right) { return uint64_t{left} << 32 | right; }

int64_t weight_of(const uint32_t* record) { return static_cast<int64_t>(load64(record)); }

void set_weight(uint32_t* record, int64_t weight) { std::memcpy(record, &weight, sizeof weight); }

}  // namespace

Trainer::Trainer(std::vector<IdPair> earlier, Id first_id)
    : earlier_(std::move(earlier)), next_id_(first_id), slots_(1 << 10) {
    if (first_id < 256 || first_id > kMaxFirstId) throw std::invalid_argument("the first id must follow the bytes");
    for (size_t i = 0; i < earlier_.size(); ++i)
        if (std::max(earlier_[i].first, earlier_[i].second) >= first_id + i)
            throw std::invalid_argument("a merge uses an id that is made later");
    const uint32_t unused = 0;  // so that no piece has the offset 0
    pieces_.append(&unused, 1);
}

void Trainer::add(const Text& text) {
    if (learning_) throw std::logic_error("text cannot be added once learning has begun");
    for (size_t begin = 0, end; begin < text.length; begin = end) {
        end = safe_cut(text, begin + kWindowChars, {Pattern::kCurriculum});
        to_utf8(text.slice(begin, end), utf8_);
        const Buffer<uint32_t>& offsets = splitter_.split(utf8_.data(), utf8_.size(), {Pattern::kCurriculum});
        for (size_t i = 1; i < offsets.size(); ++i)
            for (size_t at = offsets[i - 1]; at < offsets[i]; at += kMaxPieceBytes)
                count_piece({utf8_.data() + at, std::min(offsets[i] - at, kMaxPieceBytes)});
    }
}

void Trainer::count_piece(std::span<const uint8_t> bytes) {
    const std::string_view view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    const auto hash = static_cast<uint32_t>(std::hash<std::string_view>{}(view));
    const size_t mask = slots_.size() - 1;
    size_t at = hash & mask;
    for (; slots_[at].piece; at = (at + 1) & mask) {
        if (slots_[at].hash != hash) continue;
        uint32_t* record = &pieces_[slots_[at].piece];
        if (record[kLength] == bytes.size() && std::equal(bytes.begin(), bytes.end(), record + kIds)) {
            set_weight(record, weight_of(record) + 1);
            return;
        }
    }
    if (pieces_.size() > std::numeric_limits<Piece>::max()) throw std::overflow_error("too many different pieces");
    uint32_t* record = pieces_.room(kIds + bytes.size());
    slots_[at] = {static_cast<Piece>(pieces_.size()), hash};
    set_weight(record, 1);
    record[kLength] = static_cast<uint32_t>(bytes.size());
    pieces_.end_at(std::copy(bytes.begin(), bytes.end(), record + kIds));
    if (++piece_count_ * 2 > slots_.size()) grow_slots();
}

void Trainer::grow_slots() {
    std::vector<Slot> grown(slots_.size() * 2);
    const size_t mask = grown.size() - 1;
    for (const Slot& slot : slots_) {
        if (!slot.piece) continue;
        size_t at = slot.hash & mask;
        while (grown[at].piece) at = (at + 1) & mask;
        grown[at] = slot;
    }
    slots_ = std::move(grown);
}

void Trainer::count_pairs() {
    slots_ = std::vector<Slot>();
    std::vector<Occurrences> of_bytes(256 * 256);
    for (size_t piece = 1; piece < pieces_.size(); piece += kIds + pieces_[piece + kLength]) {
        const uint32_t* record = &pieces_[piece];
        const Id* ids = record + kIds;
        for (size_t i = 1; i < record[kLength]; ++i)
            of_bytes[ids[i - 1] * 256 + ids[i]].add(static_cast<Piece>(piece), weight_of(record));
    }
    for (Id both = 0; both < of_bytes.size(); ++both)
        if (of_bytes[both].count) gain(key_of(both / 256, both % 256), std::move(of_bytes[both]));
}

std::vector<IdPair> Trainer::learn(size_t count) {
    if (!std::exchange(learning_, true)) {
        count_pairs();
        for (const IdPair& pair : earlier_) merge(pair);
    }
    std::vector<IdPair> merges;
    while (merges.size() < count && !queue_.empty()) {
        const int64_t queued = queue_.top().first;
        const Key key = ~queue_.top().second;
        queue_.pop();
        const auto found = pairs_.find(key);
        if (found == pairs_.end()) continue;
        if (found->second.count < queued) {
            queue_.emplace(found->second.count, ~key);
            continue;
        }
        merges.emplace_back(static_cast<Id>(key >> 32), static_cast<Id>(key));
        merge(merges.back());
    }
    return merges;
}

void Trainer::merge(IdPair pair) {
    const Id result = next_id_++;
    const auto taken = pairs_.extract(key_of(pair.first, pair.second));
    if (!taken) return;  // an earlier stage's pair that this text lacks
    before_.by_id.resize(next_id_);
    behind_.by_id.resize(next_id_);
    const std::vector<Piece>& pieces = taken.mapped().pieces;
    for (size_t i = 0; i < pieces.size(); ++i) {
        if (i + kPrefetchDistance < pieces.size()) TB_PREFETCH(&pieces_[pieces[i + kPrefetchDistance]]);
        merge_in_piece(pieces[i], pair, result);
    }
    // The right side goes first: in `a b a b`, the pair (result, a) is gained there before the left side loses it.
    for (const Id id : std::exchange(behind_.seen, {})) {
        lose(key_of(pair.second, id), behind_.by_id[id].count);
        gain(key_of(result, id), std::exchange(behind_.by_id[id], {}));
    }
    for (const Id id : std::exchange(before_.seen, {})) {
        lose(key_of(id, pair.first), before_.by_id[id].count);
        gain(key_of(id, result), std::exchange(before_.by_id[id], {}));
    }
}

void Trainer::merge_in_piece(Piece piece, IdPair pair, Id result) {
    uint32_t* record = &pieces_[piece];
    Id* ids = record + kIds;
    const int64_t weight = weight_of(record);
    const uint32_t length = record[kLength];
    uint32_t kept = 0;
    for (uint32_t i = 0; i < length; ++i) {
        if (ids[i] != pair.first || i + 1 == length || ids[i + 1] != pair.second) {
            ids[kept++] = ids[i];
            continue;
        }
        if (kept) before_.add(ids[kept - 1], piece, weight);
        if (i + 2 < length) behind_.add(ids[i + 2], piece, weight);
        ids[kept++] = result;
        ++i;
    }
    record[kLength] = kept;
}

void Trainer::gain(Key key, Occurrences&& occurrences) {
    queue_.emplace(occurrences.count, ~key);
    pairs_.emplace(key, std::move(occurrences));
}

void Trainer::lose(Key key, int64_t count) {
    const auto found = pairs_.find(key);  // It is absent only when it is the merged pair itself, as in `a a a`.
    if (found != pairs_.end() && (found->second.count -= count) == 0) pairs_.erase(found);
}

}  // namespace tokenbundle
