// All different pieces lie in one array, with a cell for each id that they start as. A token's first and last cell have
// its id, so its neighbours are found in one step, and each pair lists its places. A merge visits only those, so all
// merges together take time that is linear in the cells, however long a piece is.
//
// A pair comes about only in the merge that makes the newer of its two ids. From then on its count can only fall. So
// the queue is corrected lazily, when a stale entry reaches the top, and a pair that starts below a floor is dropped at
// once, as most are. If no pair above the floor is left, the floor is lowered and all pairs are counted anew.
#include "learner.h"

#include <limits>

#include "merger.h"

namespace tokenbundle {
namespace {

// Above its id, a cell has one digit of its piece's count, and the digit's position. The few pieces with a count of
// several digits are held once for each. That halves the array.
constexpr int kIdBits = 20, kDigitBits = 9;
constexpr uint32_t kMaxDigit = (1 << kDigitBits) - 1;
constexpr uint32_t kGap = kNoId;  // between two pieces, or inside a token
static_assert(kNoId == (1 << kIdBits) - 1);

Id id_in(uint32_t cell) { return cell & kNoId; }
uint64_t count_in(uint32_t cell) { return uint64_t{cell >> kIdBits & kMaxDigit} << (cell >> (kIdBits + kDigitBits)) * kDigitBits; }

uint64_t key_of(Id left, Id right) { return uint64_t{left} << 32 | right; }

// On real text, the last of n merges has about a hundredth of an n-th of all pairs.
constexpr double kFloorShare = 1.0 / 512;
constexpr size_t kAhead = 16;

}  // namespace

Learner::Learner(Id first_id, size_t expected_merges) : expected_merges_(std::max<size_t>(expected_merges, 1)) {
    if (first_id > kNoId) throw std::invalid_argument("the vocabulary has too many ids");
    lengths_.assign(first_id, 1);
    cells_.append(&kGap, 1);
}

void Learner::add(std::span<const Id> ids, uint64_t count) {
    if (floor_) throw std::logic_error("pieces cannot be added once learning has begun");
    if (std::ranges::any_of(ids, [&](Id id) { return id >= lengths_.size(); })) throw std::invalid_argument("a piece has an id that is not in the vocabulary");
    if (ids.size() < 2) return;
    total_count_ += static_cast<double>(count) * static_cast<double>(ids.size() - 1);
    for (uint32_t position = 0; count; ++position, count >>= kDigitBits) {
        if (!(count & kMaxDigit)) continue;
        if (cells_.size() + ids.size() >= std::numeric_limits<Place>::max()) throw std::overflow_error("too many different pieces");
        const uint32_t digit = (position << kDigitBits | static_cast<uint32_t>(count & kMaxDigit)) << kIdBits;
        uint32_t* out = cells_.room(ids.size() + 1);
        for (const Id id : ids) *out++ = digit | id;
        *out++ = kGap;
        cells_.end_at(out);
    }
}

void Learner::add(PieceCounter& counter, const Vocabulary* vocabulary) {
    std::vector<Id> ids(kMaxCountedPiece + kPadding);
    if (!vocabulary) {
        return counter.for_each([&](std::string_view piece, uint64_t count) {
            add({ids.data(), std::copy_n(bytes_of(piece), piece.size(), ids.data())}, count);
        });
    }
    Merger merger(*vocabulary);
    std::vector<uint8_t> padded(kMaxCountedPiece + kPadding);
    counter.for_each([&](std::string_view piece, uint64_t count) {
        std::copy(piece.begin(), piece.end(), padded.begin());
        const bool is_one_token = vocabulary->shortcut({reinterpret_cast<const char*>(padded.data()), piece.size()}) != kNoId;
        if (is_one_token || vocabulary->lacks_any(padded.data(), piece.size())) return;
        add({ids.data(), merger.merge(padded.data(), piece.size(), ids.data())}, count);
    });
}

std::optional<IdPair> Learner::take_best() {
    if (!floor_) {
        floor_ = 1 + static_cast<uint64_t>(std::min(total_count_ / static_cast<double>(expected_merges_) * kFloorShare, 1e18));
        index_pairs();
    }
    for (taken_.reset(); !taken_;) {
        if (queue_.empty()) {
            if (floor_ == 1) return std::nullopt;
            floor_ = std::max<uint64_t>(floor_ / 16, 1);
            index_pairs();
            continue;
        }
        const auto [queued, inverse] = queue_.top();
        queue_.pop();
        if (const Pair& pair = find(~inverse); pair.count == queued) {
            taken_ = pair;
        } else if (pair.count >= floor_) {
            queue_.emplace(pair.count, inverse);
        }
    }
    return IdPair(static_cast<Id>(taken_->key >> 32), static_cast<Id>(taken_->key));
}

void Learner::merge() {
    if (!taken_) throw std::logic_error("no pair has been taken");
    if (lengths_.size() == kNoId) throw std::invalid_argument("the vocabulary has too many ids");
    const Pair pair = *std::exchange(taken_, std::nullopt);
    const auto left = static_cast<Id>(pair.key >> 32), right = static_cast<Id>(pair.key), result = static_cast<Id>(lengths_.size());
    const uint32_t left_length = lengths_[left], length = left_length + lengths_[right];
    lengths_.push_back(length);
    before_.by_id.resize(lengths_.size());
    behind_.by_id.resize(lengths_.size());

    const Place* const places = &places_[pair.begin];
    for (size_t i = 0; i < pair.size; ++i) {
        if (i + kAhead < pair.size) TB_PREFETCH(&cells_[places[i + kAhead]]);
        uint32_t* const cell = &cells_[places[i]];
        // A cell only ever gets a newer id or a gap, so one that still has `left` is still that token's first.
        if (id_in(*cell) != left || id_in(cell[left_length]) != right) continue;
        const uint64_t count = count_in(*cell);
        if (const Id id = id_in(cell[-1]); id != kGap) before_.add(id, places[i] - lengths_[id], count);
        if (const Id id = id_in(cell[length]); id != kGap) behind_.add(id, places[i], count);
        cell[left_length] = kGap;
        cell[length - 1] = *cell += result - left;
    }
    // The right side goes first: in `a b a b`, the pair (result, a) is gained there before the left side loses it.
    settle(behind_, right, result, [](Id merged, Id neighbour) { return key_of(merged, neighbour); });
    settle(before_, left, result, [](Id merged, Id neighbour) { return key_of(neighbour, merged); });
}

// Each neighbour's pair with `old_id` becomes one with `new_id`. The hash table is reached once for each different one.
template <class KeyWith>
void Learner::settle(Side& side, Id old_id, Id new_id, const KeyWith& key_with) {
    constexpr size_t kDropped = ~size_t{0};
    for (const Id id : side.seen) TB_PREFETCH(home(key_with(old_id, id)));
    for (const Id id : side.seen) {
        Side::Sum& sum = side.by_id[id];
        if (Pair& lost = find(key_with(old_id, id)); lost.key != Pair::kEmpty) lost.count -= sum.count;
        if (sum.count < floor_) {
            sum.places = kDropped;
            continue;
        }
        const Pair gained{key_with(new_id, id), sum.count, take_places(sum.places), sum.places};
        find_or_add(gained.key) = gained;
        queue_.emplace(gained.count, ~gained.key);
        sum.places = gained.begin;
    }
    for (const auto& [id, place] : side.found)
        if (size_t& next = side.by_id[id].places; next != kDropped) places_[next++] = place;
    for (const Id id : side.seen) side.by_id[id] = {};
    side.seen.clear();
    side.found.clear();
}

template <class Visit>
void Learner::for_each_pair(const Visit& visit) const {
    for (Place place = 1; place < cells_.size();) {
        const Id id = id_in(cells_[place]);
        const Place next = place + lengths_[id];
        const Id next_id = id_in(cells_[next]);
        if (next_id != kGap) visit(key_of(id, next_id), place);
        place = next + (next_id == kGap);
    }
}

void Learner::index_pairs() {
    pairs_ = {};
    pair_count_ = 0;
    resize_pairs(16);
    places_.resize(0);
    for_each_pair([&](PairKey key, Place place) {
        Pair& pair = find_or_add(key);
        pair.count += count_in(cells_[place]);
        ++pair.size;
    });
    for (Pair& pair : std::span(pairs_.data(), pairs_.size())) {
        if (pair.count < floor_) continue;
        pair.begin = take_places(std::exchange(pair.size, 0));
        queue_.emplace(pair.count, ~pair.key);
    }
    for_each_pair([&](PairKey key, Place place) {
        if (Pair& pair = find(key); pair.count >= floor_) places_[pair.begin + pair.size++] = place;
    });
}

size_t Learner::take_places(size_t count) {
    places_.end_at(places_.room(count) + count);
    return places_.size() - count;
}

// The pair, or the empty slot where it would go.
inline Learner::Pair& Learner::find(PairKey key) const {
    auto at = static_cast<size_t>(home(key) - pairs_.data());
    while (pairs_[at].key != key && pairs_[at].key != Pair::kEmpty) at = (at + 1) & (pairs_.size() - 1);
    return pairs_[at];
}

inline Learner::Pair& Learner::find_or_add(PairKey key) {
    if (Pair& pair = find(key); pair.key == key) return pair;
    if (++pair_count_ * 2 > pairs_.size()) resize_pairs(pairs_.size() * 2);
    return find(key) = {key};
}

void Learner::resize_pairs(size_t size) {
    const Table<Pair> old = std::exchange(pairs_, Table<Pair>(size, {}));
    shift_ = 64 - std::countr_zero(size);
    for (const Pair& pair : std::span(old.data(), old.size()))
        if (pair.key != Pair::kEmpty) find(pair.key) = pair;
}

}  // namespace tokenbundle
