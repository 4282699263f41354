// Remembers the ids of pieces. One thread uses a cache at a time, so it has no lock.
//
// A piece of up to 16 bytes is its own key, and up to seven 16-bit ids lie beside the key, so most pieces cost one cache
// line. A longer piece is keyed by a hash. Its bytes, and ids that do not fit, spill into an arena. A bucket has two
// entries and a new one pushes the older out, so there is no probing and no input can make a look-up slow.
#pragma once

#include "vocabulary.h"

namespace tokenbundle {

constexpr size_t kMaxShortPiece = 16;
constexpr size_t kMaxCachedPiece = 256;
constexpr size_t kMaxCacheEntries = 1 << 19;  // 16 MB for one thread, and as much again for its arena

// UTF-8 has neither 0xff, which pads a short piece, nor 0xfe, which marks a hash. All ones is the key of an empty entry.
struct alignas(16) Key {
    uint64_t low = ~uint64_t{0}, high = ~uint64_t{0};

    // For a piece over kMaxShortPiece this gives the empty key. It reads 16 bytes.
    static TB_INLINE Key of_short(const uint8_t* data, size_t size) {
        const uint8_t* const padding = kPaddings[std::min(size, kMaxShortPiece + 1)].data();
        return {load64(data) | load64(padding), load64(data + 8) | load64(padding + 8)};
    }
    static Key of_long(const uint8_t* data, size_t size);

    TB_INLINE uint64_t hash() const { return low * 0x9e3779b97f4a7c15 + high * 0xc2b2ae3d27d4eb4f; }
    bool operator==(const Key&) const = default;

private:
    alignas(16) static constexpr auto kPaddings = [] {
        std::array<std::array<uint8_t, 16>, kMaxShortPiece + 2> paddings{};
        for (size_t size = 0; size < paddings.size(); ++size)
            for (size_t i = size % (kMaxShortPiece + 1); i < 16; ++i) paddings[size][i] = 0xff;
        return paddings;
    }();
};

struct Value {
    static constexpr size_t kInline = 7;
    uint16_t ids[kInline] = {};  // when spilled: the two halves of the offset in the arena, and the number of ids
    uint16_t count = 0;          // 0 when spilled or empty
};

struct alignas(64) Bucket {
    Key keys[2];
    Value values[2];

    // Writes the key's inline ids and gives their number, or 0 if there are none. It may write 8 values.
    TB_INLINE size_t read(const Key& key, Id* out, Plain) const {
        const size_t way = ((keys[0].low ^ key.low) | (keys[0].high ^ key.high)) != 0;
        uint16_t words[8];
        std::memcpy(words, &values[way], sizeof words);
        for (size_t i = 0; i < 8; ++i) out[i] = words[i];
        return keys[way] == key ? values[way].count : 0;
    }
#ifdef TB_AVX2
    TB_AVX2 size_t read(const Key& key, Id* out, Avx2) const {
        const auto* const line = reinterpret_cast<const __m256i*>(this);
        const __m256i wanted = _mm256_broadcastsi128_si256(*reinterpret_cast<const __m128i*>(&key));
        const __m256i halves = _mm256_cmpeq_epi64(line[0], wanted);
        const __m256i found = line[1] & halves & _mm256_shuffle_epi32(halves, 0x4e);
        const __m128i value = _mm256_castsi256_si128(found) | _mm256_extracti128_si256(found, 1);
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_cvtepu16_epi32(value));
        return static_cast<uint16_t>(_mm_extract_epi16(value, Value::kInline));
    }
#endif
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
    // Finds buckets. A loop keeps its own copy in registers; it holds until `maintain`.
    struct Index {
        Bucket* buckets;
        int shift;
        TB_INLINE Bucket* operator[](const Key& key) const { return buckets + (key.hash() >> shift); }
    };

    PieceCache(const Vocabulary& vocabulary, CacheBudget& budget);

    Index index() const { return index_; }
    bool is_off() const { return !capacity_; }

    // Writes the piece's ids and gives their end, or null if it is not here. It may write 8 values past the end.
    Id* find(const Key& key, const uint8_t* data, size_t size, Id* out) const;
    void insert(const Key& key, const uint8_t* data, size_t size, const Id* ids, size_t count);

    // Grows or empties the cache if that is due.
    void maintain() {
        if (crowded_) [[unlikely]] make_room();
    }

    // These leave out the vocabulary's own tokens, with which a large enough cache starts.
    size_t entries() const { return entries_; }
    size_t payload_bytes() const { return entries_ * kEntryBytes + arena_.size() * sizeof(Id); }
    static size_t max_payload_bytes(size_t capacity) { return capacity * 2 * kEntryBytes; }

private:
    static constexpr size_t kEntryBytes = sizeof(Bucket) / 2;

    Table<Bucket> allocate(size_t capacity);
    void seed();
    void clear();
    void make_room();
    void put(const Key& key, const Value& value);

    const Vocabulary& vocabulary_;
    CacheBudget& budget_;
    Table<Bucket> buckets_;
    Index index_{};
    size_t capacity_ = 0, entries_ = 0, grow_at_ = 0;
    Buffer<Id> arena_;
    bool crowded_ = false, arena_full_ = false;
};

}  // namespace tokenbundle
