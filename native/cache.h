// Remembers the ids of pieces. One thread uses a cache at a time, so it has no lock.
//
// A piece of up to 16 bytes is its own key, and up to six 20-bit ids lie beside the key, so most pieces cost one cache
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

// Each word has three ids. The top four bits of `high` count them, and are 0 when the entry is spilled or empty.
struct Value {
    static constexpr size_t kInline = 6;
    static constexpr uint64_t kSeeded = uint64_t{1} << 63;  // in `low`: a token of the vocabulary
    uint64_t low = 0, high = 0;                             // when spilled: the offset in the arena, and the number of ids

    static Value of(const Id* ids, size_t count) {
        uint64_t words[2] = {0, uint64_t{count} << 60};
        for (size_t i = 0; i < count; ++i) words[i / 3] |= uint64_t{ids[i]} << i % 3 * 20;
        return {words[0], words[1]};
    }
    size_t count() const { return high >> 60; }
};

struct alignas(64) Bucket {
    Key keys[2];
    Value values[2];

    // Writes the key's inline ids and gives their number, or 0 if there are none. It may write 8 values.
    TB_INLINE size_t read(const Key& key, Id* out, Plain) const {
        const size_t way = ((keys[0].low ^ key.low) | (keys[0].high ^ key.high)) != 0;
        const auto [low, high] = values[way];
        for (size_t i = 0; i < Value::kInline; ++i) out[i] = (i < 3 ? low : high) >> i % 3 * 20 & kNoId;
        return keys[way] == key ? high >> 60 : 0;
    }
#ifdef TB_AVX2
    TB_AVX2 size_t read(const Key& key, Id* out, Avx2) const {
        const auto* const line = reinterpret_cast<const __m256i*>(this);
        const __m256i wanted = _mm256_broadcastsi128_si256(*reinterpret_cast<const __m128i*>(&key));
        const __m256i halves = _mm256_cmpeq_epi64(line[0], wanted);
        const __m256i found = line[1] & halves & _mm256_shuffle_epi32(halves, 0x4e);
        const __m256i value = found | _mm256_permute2x128_si256(found, found, 1);
        const __m256i spread = _mm256_shuffle_epi8(value, *reinterpret_cast<const __m256i*>(kSpread));
        const __m256i ids = _mm256_srlv_epi32(spread, _mm256_setr_epi32(0, 4, 0, 0, 4, 0, 0, 0)) & _mm256_set1_epi32(kNoId);
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), ids);
        return static_cast<uint32_t>(_mm_extract_epi32(_mm256_castsi256_si128(value), 3)) >> 28;
    }
#endif
#ifdef TB_NEON
    TB_INLINE size_t read(const Key& key, Id* out, Neon) const {
        const size_t way = ((keys[0].low ^ key.low) | (keys[0].high ^ key.high)) != 0;
        const uint8x16_t value = vld1q_u8(reinterpret_cast<const uint8_t*>(&values[way]));
        constexpr int32_t kShifts[] = {0, -4, 0, 0, -4, 0, 0, 0};
        for (size_t half = 0; half < 8; half += 4) {
            const uint32x4_t spread = vreinterpretq_u32_u8(vqtbl1q_u8(value, vld1q_u8(kSpread + half * 4)));
            vst1q_u32(out + half, vandq_u32(vshlq_u32(spread, vld1q_s32(kShifts + half)), vdupq_n_u32(kNoId)));
        }
        return keys[way] == key ? values[way].count() : 0;
    }
#endif

private:
    // For each id, the bytes of a value that hold it.
    alignas(32) static constexpr uint8_t kSpread[32] = {0, 1, 2, 2, 2, 3, 4, 4, 5, 6, 7, 7, 8, 9, 10, 10, 10, 11, 12, 12, 13, 14, 15, 15};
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
