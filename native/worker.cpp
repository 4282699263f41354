#include "worker.h"

namespace tokenbundle {
namespace {

constexpr size_t kWindowChars = 4096;
constexpr size_t kAhead = 32;                  // A bucket is fetched this many pieces before it is read.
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
        splitter_ = {};
    }
}

void Worker::encode_window(const Text& window, Buffer<Id>& ids) {
    cache_.maintain();
    to_utf8(window, utf8_);
    const Junctions* const junctions = utf8_.size() > window.length ? vocabulary_.junctions() : nullptr;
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
        const Key key = Key::of_short(data + offsets[piece], offsets[piece + 1] - offsets[piece]);
        fetches[piece % kAhead] = {key, index[key]};
        TB_PREFETCH(index[key]);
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
    return out;
}

TB_NOINLINE Id* Worker::encode_piece(const uint8_t* data, size_t size, Id* out) {
    const bool cached = size <= kMaxCachedPiece;
    const Key key = size <= kMaxShortPiece || !cached ? Key::of_short(data, size) : Key::of_long(data, size);
    if (Id* const end = cached ? cache_.find(key, data, size, out) : nullptr) return end;
    ++misses_;
    const Id shortcut = vocabulary_.shortcut({reinterpret_cast<const char*>(data), size});
    Id* const end = shortcut == kNoId ? merger_.merge(data, size, out) : std::fill_n(out, 1, shortcut);
    if (cached) cache_.insert(key, data, size, out, static_cast<size_t>(end - out));
    return end;
}

}  // namespace tokenbundle
