#include "worker.h"

namespace tokenbundle {
namespace {

constexpr size_t kWindowChars = 4096;
constexpr size_t kGroup = 128;               // pieces whose buckets are fetched before any is read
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
    const uint8_t* const data = utf8_.data();
    const Buffer<uint32_t>& split = splitter_.split(data, utf8_.size(), pattern_);
    const size_t pieces = split.size() - 1;
    pieces_ += pieces;
    Id* out = ids.room(utf8_.size() + kPadding);

    Key keys[kGroup];
    const Bucket* buckets[kGroup];
    for (size_t first = 0; first < pieces; first += kGroup) {
        const uint32_t* const offsets = split.data() + first;
        const size_t count = std::min(kGroup, pieces - first);
        for (size_t i = 0; i < count; ++i) {
            keys[i] = Key::of_short(data + offsets[i], offsets[i + 1] - offsets[i]);
            buckets[i] = cache_.bucket(keys[i]);
            TB_PREFETCH(buckets[i]);
        }
        for (size_t i = 0; i < count; ++i) {
            const Entry& entry = buckets[i]->candidate(keys[i]);
            if (entry.key == keys[i] && entry.count) [[likely]] {
                std::memcpy(out, entry.ids, 16);
                out += entry.count;
            } else {
                out = encode_piece(data + offsets[i], offsets[i + 1] - offsets[i], out);
            }
        }
    }
    ids.end_at(out);
}

TB_NOINLINE Id* Worker::encode_piece(const uint8_t* data, size_t size, Id* out) {
    const bool is_short = size <= kMaxShortPiece, cached = size <= kMaxCachedPiece;
    const Key key = is_short ? Key::of_short(data, size) : cached ? Key::of_long(data, size) : Key{};
    if (Id* const end = cached ? cache_.find(key, data, size, out) : nullptr) return end;
    ++misses_;

    Id* end;
    if (const auto& shortcuts = vocabulary_.shortcuts(); !shortcuts.empty()) {
        // A part of a piece may not take a shortcut, so here parts cannot share the cache with pieces.
        const auto found = shortcuts.find({reinterpret_cast<const char*>(data), size});
        end = found == shortcuts.end() ? merger_.merge(data, size, out) : std::fill_n(out, 1, found->second);
    } else {
        end = is_short ? merger_.merge(data, size, out) : encode_parts(data, size, out);
    }
    if (cached) cache_.insert(key, data, size, out, static_cast<size_t>(end - out));
    return end;
}

// A long piece is seldom seen twice, but it falls apart where no token joins two bytes, and its parts are common.
Id* Worker::encode_parts(const uint8_t* data, size_t size, Id* out) {
    for (size_t start = 0, end = 1; start < size; start = end++) {
        while (end < size && vocabulary_.joinable(data + end - 1)) ++end;
        const size_t length = end - start;
        if (length > kMaxShortPiece) {
            out = merger_.merge(data + start, length, out);
            continue;
        }
        const Key key = Key::of_short(data + start, length);
        Id* next = cache_.find(key, data + start, length, out);
        if (!next) {
            next = merger_.merge(data + start, length, out);
            cache_.insert(key, data + start, length, out, static_cast<size_t>(next - out));
        }
        out = next;
    }
    return out;
}

}  // namespace tokenbundle
