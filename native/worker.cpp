#include "worker.h"

#include "patterns/sentencepiece.h"

namespace tokenbundle {
namespace {

constexpr size_t kWindowChars = 16384;         // With 4,096, too few new pieces were merged side by side.
constexpr size_t kAhead = 64;                  // A bucket is fetched this many pieces before it is read.
constexpr size_t kKeptScratchBytes = 1 << 21;  // One long run must not leave large buffers behind.

}  // namespace

void Worker::encode(const Text& text, size_t limit, Buffer<Id>& ids) {
    const size_t first = ids.size();
    for (size_t at = 0; at < text.length && ids.size() - first < limit;) {
        const size_t wanted = std::min(kWindowChars, std::min(kWindowChars, limit - (ids.size() - first)) * 4 + 64);
        const size_t end = at + wanted < text.length ? safe_cut(text, at + wanted, pattern_) : text.length;
        encode_window(text.slice(at, end), ids);
        at = end;
    }
    if (utf8_.capacity() > kKeptScratchBytes) [[unlikely]] {
        utf8_ = {};
        kept_bytes_ = {};
        splitter_ = {};
    }
}

void Worker::encode_window(const Text& window, Buffer<Id>& ids) {
    job_count_ = gap_count_ = 0;  // An exception may have left some.
    cache_.maintain();
    const bool has_prefix = pattern_.bounds && pattern_.bounds->has_dummy_prefix && !window.continues;
    to_utf8(window, utf8_, has_prefix);
    const bool is_wide = window.width == Text::kUtf8 ? !is_ascii(utf8_.data(), utf8_.size()) : utf8_.size() > window.length + has_prefix;
    if (is_wide && pattern_.bounds) {
        utf8_.resize(unescape_spaces(utf8_.data(), utf8_.size()));
        std::memset(utf8_.end(), 0, kPadding);
    }
    const Junctions* const junctions = is_wide ? vocabulary_.junctions(utf8_.data(), utf8_.size()) : nullptr;
    const Buffer<uint32_t>& offsets = splitter_.split(utf8_.data(), utf8_.size(), pattern_, junctions);
    pieces_ += offsets.size() - 1;
    Id* const out = ids.room(utf8_.size() + kPadding);
    ids.end_at(dispatch([&](auto isa) { return look_up(offsets.data(), offsets.size() - 1, out, isa); }));
}

template <class Isa>
TB_INLINE Id* Worker::look_up(const uint32_t* offsets, size_t pieces, Id* out, Isa isa) {
    const uint8_t* const data = utf8_.data();
    const PieceCache::Index index = cache_.index();
    struct alignas(32) Fetch {
        Key key;
        const Bucket* bucket;
    } fetches[kAhead];
    const auto start = [&](size_t piece) {
        const auto [low, high] = Key::of_short(data + offsets[piece], offsets[piece + 1] - offsets[piece]);
        Fetch& fetch = fetches[piece % kAhead];
        fetch.key.low = low;  // GCC copies a whole key through the stack, and that stalls.
        fetch.key.high = high;
        fetch.bucket = index[{low, high}];
        TB_PREFETCH(fetch.bucket);
    };
    const auto finish = [&](size_t piece) {
        const Fetch& fetch = fetches[piece % kAhead];
        if (const size_t count = fetch.bucket->read(fetch.key, out, isa)) [[likely]] {
            out += count;
        } else {
            out = encode_piece(data + offsets[piece], offsets[piece + 1] - offsets[piece], out);
        }
    };
    for (size_t piece = 0; piece < std::min(kAhead, pieces); ++piece) start(piece);
    size_t piece = 0;
    for (; piece + kAhead < pieces; ++piece) {
        finish(piece);
        start(piece + kAhead);
    }
    for (; piece < pieces; ++piece) finish(piece);
    return gap_count_ ? fill_gaps(out) : out;
}

TB_NOINLINE Id* Worker::encode_piece(const uint8_t* data, size_t size, Id* out) {
    const bool cached = size <= kMaxCachedPiece;
    const Key key = size <= kMaxShortPiece || !cached ? Key::of_short(data, size) : Key::of_long(data, size);
    if (Id* const end = cached ? cache_.find(key, data, size, out) : nullptr) return end;
    const Id shortcut = vocabulary_.shortcut({reinterpret_cast<const char*>(data), size});
    if ((shortcut != kNoId && !vocabulary_.has_symbols()) || vocabulary_.lacks_any(data, size)) [[unlikely]]
        return encode_uncached(data, size, shortcut, out);
    if (size <= Merger::kMaxJobBytes && shortcut == kNoId) return leave_gap(key, data, size, out);
    ++misses_;
    Id* const end = shortcut == kNoId ? vocabulary_.with_given_ids(out, merger_.merge(data, size, out)) : std::fill_n(out, 1, shortcut);
    if (cached) cache_.insert(key, data, size, out, static_cast<size_t>(end - out));
    return end;
}

// The cache knows bytes alone. It cannot tell a whole piece from a part of one, which must not take a shortcut, and it
// has no way to hold a piece that loses all its bytes.
Id* Worker::encode_uncached(const uint8_t* data, size_t size, Id shortcut, Id* out) {
    ++misses_;
    const auto begin = static_cast<size_t>(data - utf8_.data());
    if (shortcut != kNoId && splitter_.is_whole(begin, begin + size)) return std::fill_n(out, 1, shortcut);
    uint8_t* const kept = kept_bytes_.room(size + kPadding);
    size = static_cast<size_t>(std::remove_copy_if(data, data + size, kept, [&](uint8_t byte) { return vocabulary_.lacks(byte); }) - kept);
    return size ? merger_.merge(kept, size, out) : out;
}

// A new short piece waits for others to be merged with. A piece has no more ids than bytes, so that is the room it gets.
Id* Worker::leave_gap(const Key& key, const uint8_t* data, size_t size, Id* out) {
    uint8_t& job = job_by_hash_[key.hash() >> 56];  // A new word often comes again soon.
    if (job >= job_count_ || job_keys_[job] != key || (size > kMaxShortPiece && std::memcmp(jobs_[job].data, data, size))) {
        job = static_cast<uint8_t>(job_count_++);
        job_keys_[job] = key;
        jobs_[job].data = data;
        jobs_[job].size = size;
    }
    gaps_[gap_count_++] = {out, job};
    return gap_count_ == Merger::kMaxJobs ? fill_gaps(out + size) : out + size;
}

Id* Worker::fill_gaps(Id* end) {
    const size_t jobs = std::exchange(job_count_, 0), gaps = std::exchange(gap_count_, 0);
    merger_.merge_side_by_side({jobs_, jobs});
    for (Merger::Job& job : std::span(jobs_, jobs))
        job.count = static_cast<size_t>(vocabulary_.with_given_ids(job.ids, job.ids + job.count) - job.ids);
    Id* out = gaps_[0].at;
    for (size_t i = 0; i < gaps; ++i) {
        const Merger::Job& job = jobs_[gaps_[i].job];
        const Id *const from = gaps_[i].at + job.size, *const to = i + 1 < gaps ? gaps_[i + 1].at : end;
        out = std::copy_n(job.ids, job.count, out);
        std::memmove(out, from, static_cast<size_t>(to - from) * sizeof(Id));
        out += to - from;
    }
    misses_ += cache_.is_off() ? gaps : jobs;
    for (size_t i = 0; i < jobs; ++i) cache_.insert(job_keys_[i], jobs_[i].data, jobs_[i].size, jobs_[i].ids, jobs_[i].count);
    return out;
}

}  // namespace tokenbundle
