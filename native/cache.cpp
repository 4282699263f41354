#include "cache.h"

namespace tokenbundle {
namespace {

constexpr size_t kOverrun = 8;

// A token of the vocabulary is marked in a spare id.
bool is_learned(const Entry& entry) { return entry.key != Key{} && !(entry.count == 1 && entry.ids[1] == kNoId); }

}  // namespace

Key Key::of_long(const uint8_t* data, size_t size) {
    uint64_t hash = size;
    for (size_t at = 0; at + 8 < size; at += 8) hash = std::rotl((hash ^ load64(data + at)) * 0x9e3779b97f4a7c15, 29);
    // Both end bytes of the high word are 255, which no short key has in its last byte, whatever the byte order.
    return {hash ^ load64(data + size - 8), uint64_t{size} << 8 | 0xff000000000000ff};
}

PieceCache::PieceCache(const Vocabulary& vocabulary, CacheBudget& budget) : vocabulary_(vocabulary), budget_(budget) {
    size_t capacity = std::clamp<size_t>(std::bit_ceil(vocabulary.size() * 2), 4096, kMaxCacheEntries);
    while (capacity >= 2 && !budget.take(capacity)) capacity /= 2;
    reset(capacity >= 2 ? capacity : 0);
}

void PieceCache::reset(size_t capacity) {
    capacity_ = capacity;
    buckets_ = {};
    buckets_ = Table<Bucket>(std::max<size_t>(capacity / 2, 1), {});
    mask_ = buckets_.size() - 1;
    arena_.resize(0);
    grow_at_ = capacity / 4;
    if (capacity >= vocabulary_.size()) {
        // Common tokens have low ids. They go in last, so that they are the ones to stay in a full bucket.
        const std::vector<Id>& ids = vocabulary_.reachable();
        const auto key_of = [&](Id id) { return Key::of_short(bytes_of(vocabulary_.token(id)), vocabulary_.token(id).size()); };
        for (size_t i = ids.size(); i-- > 0;) {
            if (i >= 16) TB_PREFETCH(bucket(key_of(ids[i - 16])));
            if (vocabulary_.token(ids[i]).size() <= kMaxShortPiece) put({key_of(ids[i]), {ids[i], kNoId}, 1});
        }
    }
    entries_ = 0;
}

void PieceCache::put(const Entry& entry) {
    Entry* const pair = bucket(entry.key)->entries;
    entries_ += is_learned(entry) - is_learned(pair[1]);
    pair[1] = std::exchange(pair[0], entry);
}

Id* PieceCache::find(const Key& key, const uint8_t* data, size_t size, Id* out) const {
    const Entry& entry = bucket(key)->candidate(key);
    if (entry.key != key) return nullptr;
    if (entry.count) {
        std::memcpy(out, entry.ids, sizeof entry.ids);
        return out + entry.count;
    }
    const Id* const ids = arena_.data() + entry.ids[0];
    const size_t count = entry.ids[1];
    if (size > kMaxShortPiece && std::memcmp(ids + count, data, size)) return nullptr;
    for (size_t at = 0; at < count; at += kOverrun) std::memcpy(out + at, ids + at, kOverrun * sizeof(Id));
    return out + count;
}

void PieceCache::insert(const Key& key, const uint8_t* data, size_t size, const Id* ids, size_t count) {
    if (!capacity_) return;
    Entry entry{key};
    if (size <= kMaxShortPiece && count <= Entry::kInline) {
        for (size_t i = 0; i < Entry::kInline; ++i) entry.ids[i] = ids[std::min(i, count - 1)];
        entry.count = static_cast<uint32_t>(count);
    } else {
        const size_t kept_bytes = size > kMaxShortPiece ? size : 0, length = count + (kept_bytes + 3) / sizeof(Id);
        if ((arena_.size() + length) * sizeof(Id) > capacity_ * sizeof(Entry)) {
            if (length * sizeof(Id) <= capacity_ * sizeof(Entry)) crowded_ = arena_full_ = true;
            return;
        }
        entry.ids[0] = static_cast<Id>(arena_.size());
        entry.ids[1] = static_cast<Id>(count);
        std::memcpy(std::copy_n(ids, count, arena_.room(length + kOverrun)), data, kept_bytes);
        arena_.resize(arena_.size() + length);
    }
    put(entry);
    crowded_ |= entries_ > grow_at_;
}

void PieceCache::make_room() {
    if (capacity_ < kMaxCacheEntries && budget_.take(capacity_)) {
        const Table<Bucket> old = std::exchange(buckets_, Table<Bucket>(capacity_, {}));
        capacity_ *= 2;
        mask_ = buckets_.size() - 1;
        grow_at_ = capacity_ / 3;
        entries_ = 0;
        for (size_t i = 0; i < old.size(); ++i)
            for (const int way : {1, 0})
                if (old[i].entries[way].key != Key{}) put(old[i].entries[way]);
    } else {
        if (arena_full_) reset(capacity_);
        grow_at_ = capacity_;
    }
    crowded_ = arena_full_ = false;
}

}  // namespace tokenbundle
