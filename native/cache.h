// Remembers the ids of pieces. One thread uses a cache at a time, so it has no lock.
//
// A piece of up to 15 bytes is its own key, and up to four ids lie beside the key, so most pieces cost one cache line.
// A longer piece is keyed by a hash, and its bytes and any longer list of ids spill into an arena. A bucket has two
// entries and a new one pushes the older out, so there is no probing and no input can make a look-up slow.
#pragma once

#include "vocabulary.h"

namespace tokenbundle {

constexpr size_t kMaxShortPiece = 15;
constexpr size_t kMaxCachedPiece = 256;
constexpr size_t kMaxCacheEntries = 1 << 19;  // 16 MB for one thread, and as much again for its arena

struct Key {
    uint64_t low = 0, high = 0;

    // For a piece over kMaxShortPiece this gives a key that no entry has. It reads 16 bytes.
    static TB_INLINE Key of_short(const uint8_t* data, size_t size) {
        const Shape& shape = kShapes[std::min(size, kMaxShortPiece + 1)];
        return {load64(data) & load64(shape.mask), (load64(data + 8) & load64(shape.mask + 8)) | load64(shape.tag + 8)};
    }
    static Key of_long(const uint8_t* data, size_t size);

    TB_INLINE uint64_t hash() const { return (low + std::rotl(high * 0xc2b2ae3d27d4eb4f, 31)) * 0x9e3779b97f4a7c15; }
    bool operator==(const Key&) const = default;

private:
    // The last byte of a key is the piece's length.
    struct Shape {
        uint8_t mask[16], tag[16];
    };
    static constexpr std::array<Shape, kMaxShortPiece + 2> kShapes = [] {
        std::array<Shape, kMaxShortPiece + 2> shapes{};
        for (size_t size = 0; size < shapes.size(); ++size) {
            for (size_t i = 0; i < std::min(size, kMaxShortPiece); ++i) shapes[size].mask[i] = 255;
            shapes[size].tag[15] = static_cast<uint8_t>(size);
        }
        return shapes;
    }();
};

struct Entry {
    static constexpr uint32_t kInline = 3;
    Key key;
    Id ids[kInline] = {};  // when spilled: the offset in the arena, and the number of ids
    uint32_t count = 0;    // 0 when spilled
};

struct alignas(64) Bucket {
    Entry entries[2];

    // The only entry that can have this key.
    TB_INLINE const Entry& candidate(const Key& key) const {
        return entries[((entries[0].key.low ^ key.low) | (entries[0].key.high ^ key.high)) != 0];
    }
};

// The entries that the caches of one encoder may still take between them.
class CacheBudget {
public:
    explicit CacheBudget(size_t entries) : left_(entries) {}
    bool take(size_t entries) {
        size_t left = left_.load();
        while (left >= entries)
            if (left_.compare_exchange_weak(left, left - entries)) return true;
        return false;
    }

private:
    std::atomic<size_t> left_;
};

class PieceCache {
public:
    PieceCache(const Vocabulary& vocabulary, CacheBudget& budget);

    TB_INLINE Bucket* bucket(const Key& key) const { return buckets_.data() + (key.hash() >> 32 & mask_); }

    // Writes the piece's ids and gives their end, or null if it is not here. It may write 8 values past the end.
    Id* find(const Key& key, const uint8_t* data, size_t size, Id* out) const;
    void insert(const Key& key, const uint8_t* data, size_t size, const Id* ids, size_t count);

    // Grows or empties the cache if that is due. Buckets move, so call it between groups of look-ups.
    void maintain() {
        if (crowded_) [[unlikely]] make_room();
    }

    // These leave out the vocabulary's own tokens, with which a large enough cache starts.
    size_t entries() const { return entries_; }
    size_t payload_bytes() const { return entries_ * sizeof(Entry) + arena_.size() * sizeof(Id); }
    static size_t max_payload_bytes(size_t capacity) { return capacity * 2 * sizeof(Entry); }

private:
    void reset(size_t capacity);
    void make_room();
    void put(const Entry& entry);

    const Vocabulary& vocabulary_;
    CacheBudget& budget_;
    Table<Bucket> buckets_;
    size_t mask_ = 0, capacity_ = 0, entries_ = 0, grow_at_ = 0;
    Buffer<Id> arena_;
    bool crowded_ = false, arena_full_ = false;
};

}  // namespace tokenbundle
