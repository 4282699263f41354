#include "cache.h"

namespace tokenbundle {
namespace {

constexpr size_t kOverrun = 8;
constexpr size_t kMinSlots = 4;

bool is_learned(const Key& key, const Value& value) { return key != Key{} && !(value.low & Value::kSeeded); }

}  // namespace

Key Key::of_long(const uint8_t* data, size_t size) {
    uint64_t hash = size;
    for (size_t at = 0; at + 8 < size; at += 8) hash = std::rotl((hash ^ load64(data + at)) * 0x9e3779b97f4a7c15, 29);
    return {hash ^ load64(data + size - 8), uint64_t{size} << 8 | 0xfe};
}

PieceCache::PieceCache(const Vocabulary& vocabulary, CacheBudget& budget) : vocabulary_(vocabulary), budget_(budget) {
    size_t capacity = std::clamp<size_t>(std::bit_ceil(vocabulary.size() * 4), 4096, kMaxCacheEntries);
    while (!budget.take(capacity)) capacity /= 2;
    allocate(capacity);
    seed();
}

// Starts on an empty table, and gives the old one.
Table<Bucket> PieceCache::allocate(size_t capacity) {
    Table<Bucket> old = std::exchange(buckets_, Table<Bucket>(std::max(capacity, kMinSlots) / 2, {}));
    index_ = {buckets_.data(), 64 - std::countr_zero(buckets_.size())};
    capacity_ = capacity;
    grow_at_ = capacity / 2;
    entries_ = 0;
    return old;
}

// Common tokens have low ids. They go in last, so that they are the ones to stay in a full bucket.
void PieceCache::seed() {
    if (capacity_ < vocabulary_.size()) return;
    const auto key_of = [&](Id id) { return Key::of_short(bytes_of(vocabulary_.token(id)), vocabulary_.token(id).size()); };
    for (Id id = vocabulary_.given_ids(); id-- > 0;) {
        if (id >= 16) TB_PREFETCH(index_[key_of(id - 16)]);
        const std::string_view token = vocabulary_.token(id);
        const bool is_text = std::all_of(token.begin(), token.end(), [](uint8_t byte) { return byte < 0xfe; });
        if (is_text && token.size() <= kMaxShortPiece && vocabulary_.is_reachable(id))
            put(key_of(id), {id | Value::kSeeded, uint64_t{1} << 60});
    }
}

void PieceCache::clear() {
    std::fill_n(buckets_.data(), buckets_.size(), Bucket{});
    arena_.resize(0);
    entries_ = 0;
    seed();
}

void PieceCache::put(const Key& key, const Value& value) {
    Bucket& bucket = *index_[key];
    entries_ += is_learned(key, value) - is_learned(bucket.keys[1], bucket.values[1]);
    bucket.keys[1] = std::exchange(bucket.keys[0], key);
    bucket.values[1] = std::exchange(bucket.values[0], value);
}

Id* PieceCache::find(const Key& key, const uint8_t* data, size_t size, Id* out) const {
    const Bucket& bucket = *index_[key];
    const size_t way = bucket.keys[0] != key;
    if (bucket.keys[way] != key) return nullptr;
    const Value& value = bucket.values[way];
    if (value.count()) return out + bucket.read(key, out, Plain{});
    const Id* const ids = arena_.data() + value.low;
    const size_t count = value.high;
    if (size > kMaxShortPiece && std::memcmp(ids + count, data, size)) return nullptr;
    for (size_t at = 0; at < count; at += kOverrun) std::memcpy(out + at, ids + at, kOverrun * sizeof(Id));
    return out + count;
}

void PieceCache::insert(const Key& key, const uint8_t* data, size_t size, const Id* ids, size_t count) {
    // A bucket must not hold a key twice, as when two long pieces share a hash.
    if (const Bucket& bucket = *index_[key]; !capacity_ || bucket.keys[0] == key || bucket.keys[1] == key) return;
    if (capacity_ < kMinSlots && entries_ == capacity_) clear();
    Value value;
    if (size <= kMaxShortPiece && count <= Value::kInline) {
        value = Value::of(ids, count);
    } else {
        const size_t kept_bytes = size > kMaxShortPiece ? size : 0, length = count + (kept_bytes + 3) / sizeof(Id);
        if ((arena_.size() + length) * sizeof(Id) > capacity_ * kEntryBytes) {
            if (length * sizeof(Id) <= capacity_ * kEntryBytes) crowded_ = arena_full_ = true;
            return;
        }
        value = {arena_.size(), count};
        std::memcpy(std::copy_n(ids, count, arena_.room(length + kOverrun)), data, kept_bytes);
        arena_.resize(arena_.size() + length);
    }
    put(key, value);
    crowded_ |= entries_ > grow_at_;
}

void PieceCache::make_room() {
    if (capacity_ < kMaxCacheEntries && budget_.take(capacity_)) {
        const Table<Bucket> old = allocate(capacity_ * 2);
        for (size_t i = 0; i < old.size(); ++i)
            for (const int way : {1, 0})
                if (old[i].keys[way] != Key{}) put(old[i].keys[way], old[i].values[way]);
    } else {
        if (arena_full_) clear();
        grow_at_ = capacity_;
    }
    crowded_ = arena_full_ = false;
}

}  // namespace tokenbundle
