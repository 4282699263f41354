// Each thread counts in a table of its own, of bounded size, with no lock. A full one is emptied into shared tables,
// which have each different piece once. So memory follows the number of different pieces, however many threads count.
#include "counter.h"

#include "unicode.h"

namespace tokenbundle {
namespace {

constexpr size_t kWindow = 4096;  // characters in a part, bytes in a long piece's part, and about the bytes in a window
constexpr size_t kAhead = 32;     // A slot is fetched this many pieces before it is read.
constexpr size_t kOwnLongBytes = 1 << 22;
constexpr size_t kSavedHeader = 10;
static_assert(kWindow * 4 <= kMaxCountedPiece);

bool is_lead(uint8_t byte) { return (byte & 0xc0) != 0x80; }

// As Python's `re` has it, with four control characters that are not white space to Unicode.
bool is_space(const uint8_t* at) {
    if (*at < 0x80) return (*at >= '\t' && *at <= '\r') || (*at >= 0x1c && *at <= ' ');
    return CharFlags::usual().of_sequence(at) & kWhite;
}

// The size of the first part: up to the last space behind a word, or the last start of a line that is not indented.
size_t part_size(std::string_view text) {
    const uint8_t* const data = bytes_of(text);
    size_t most = 0;
    for (size_t wanted = kWindow; wanted;) {
        if (most + wanted >= text.size()) return text.size();
        const uint8_t* const from = data + most;
        most += wanted;
        wanted -= dispatch([from, wanted](auto) {
            uint16_t leads = 0;
            for (size_t i = 0; i < wanted; ++i) leads += is_lead(from[i]);
            return leads;
        });
    }
    while (most < text.size() && !is_lead(data[most])) ++most;
    if (most == text.size()) return most;
    for (size_t at = most; at; --at) {
        if (data[at - 1] == '\n' && !is_space(data + at)) return at;
        if (data[at] != ' ') continue;
        const uint8_t* before = data + at - 1;
        while (!is_lead(*before)) --before;
        if (!is_space(before)) return at;
    }
    return most;
}

TB_NOINLINE void count_slowly(const uint8_t* data, size_t size, size_t max_size, PieceTable& table) {
    for (size_t part; size; data += part, size -= part) {
        part = std::min(size, max_size);
        table.add(PieceTable::key_of(data, part), data, part, 1);
    }
}

// Most pieces are short, have been seen, and lie in their first slot.
TB_INLINE void count(const uint8_t* data, std::span<const uint32_t> offsets, size_t max_size, PieceTable& table) {
    const PieceTable::Index index = table.index();
    const size_t pieces = offsets.size() - 1;
    struct alignas(32) Fetch {
        uint64_t low, high;
        PieceTable::Slot* slot;
    } fetches[kAhead];
    const auto start = [&](size_t piece) {
        const size_t size = offsets[piece + 1] - offsets[piece];
        const auto [low, high] = Key::of_short(data + offsets[piece], size);
        Fetch& fetch = fetches[piece % kAhead];
        fetch.low = low;
        fetch.high = high;
        fetch.slot = index.home(low, high);
        TB_PREFETCH(fetch.slot);
    };
    const auto finish = [&](size_t piece) {
        const auto [low, high, slot] = fetches[piece % kAhead];
        if (!((slot->low ^ low) | (slot->high ^ high)) && ~low) [[likely]] {  // A long piece has the empty key here.
            ++slot->count;
        } else {
            count_slowly(data + offsets[piece], offsets[piece + 1] - offsets[piece], max_size, table);
        }
    };
    for (size_t piece = 0; piece < std::min(kAhead, pieces); ++piece) start(piece);
    size_t piece = 0;
    for (; piece + kAhead < pieces; ++piece) {
        finish(piece);
        start(piece + kAhead);
    }
    for (; piece < pieces; ++piece) finish(piece);
}

}  // namespace

void PieceCounter::add(std::span<const Text> texts) {
    std::unique_lock lock(idle_mutex_);
    if (idle_.empty()) idle_.push_back(std::make_unique<Scratch>());
    std::unique_ptr<Scratch> scratch = std::move(idle_.back());
    idle_.pop_back();
    lock.unlock();
    for (const Text& text : texts) {
        std::string_view rest(static_cast<const char*>(text.points), text.length);
        if (!text.ascii && text.width != Text::kUtf8) {
            to_utf8(text, scratch->whole);
            rest = {reinterpret_cast<const char*>(scratch->whole.data()), scratch->whole.size()};
        }
        for (size_t size; !rest.empty(); rest.remove_prefix(size)) {
            size = cutting_ == Cutting::kParts ? part_size(rest) : safe_cut({rest.data(), rest.size(), Text::kUtf8}, kWindow, pattern_);
            add_window(rest.substr(0, size), *scratch);
        }
    }
    lock.lock();
    idle_.push_back(std::move(scratch));
}

void PieceCounter::add_window(std::string_view text, Scratch& scratch) {
    to_utf8({text.data(), text.size(), Text::kUtf8}, scratch.window);
    const Buffer<uint32_t>& offsets = scratch.splitter.split(scratch.window.data(), text.size(), pattern_);
    const size_t max_size = cutting_ == Cutting::kParts ? kMaxCountedPiece : kWindow;
    // A window with no safe cut may be any length, so room is made for a bounded number of pieces at a time.
    for (size_t first = 0; first + 1 < offsets.size(); first += kWindow) {
        const std::span<const uint32_t> some(&offsets[first], std::min(offsets.size() - first, kWindow + 1));
        scratch.table.reserve(some.size() + (some.back() - some.front()) / max_size);
        dispatch([&](auto) { count(scratch.window.data(), some, max_size, scratch.table); });
        if (scratch.table.size() >= own_pieces_ || scratch.table.long_bytes() >= kOwnLongBytes) flush(scratch);
    }
}

void PieceCounter::flush(Scratch& scratch) {
    for (const PieceTable::Slot& slot : scratch.table.slots())
        if (slot.count) scratch.by_shard[shard_of(PieceTable::key_of(slot))].push_back(&slot);
    for (size_t shard = 0; shard < kShards; ++shard) {
        std::vector<const PieceTable::Slot*>& slots = scratch.by_shard[shard];
        const std::lock_guard lock(shards_[shard].mutex);
        PieceTable& table = shards_[shard].table;
        table.reserve(slots.size());
        for (size_t i = 0; i < slots.size(); ++i) {
            if (i + kAhead < slots.size()) TB_PREFETCH(slots[i + kAhead]);
            if (i + kAhead / 2 < slots.size()) {
                const Key ahead = PieceTable::key_of(*slots[i + kAhead / 2]);
                TB_PREFETCH(table.index().home(ahead.low, ahead.high));
            }
            const std::string_view piece = scratch.table.piece(*slots[i]);
            table.add(PieceTable::key_of(*slots[i]), bytes_of(piece), piece.size(), slots[i]->count);
        }
        slots.clear();
    }
    scratch.table.clear();
}

void PieceCounter::gather() {
    for (; !idle_.empty(); idle_.pop_back()) flush(*idle_.back());
}

std::string PieceCounter::save() {
    std::string saved;
    for_each([&](std::string_view piece, uint64_t count) {
        const uint64_t header[] = {count, piece.size()};
        saved.append(reinterpret_cast<const char*>(header), kSavedHeader).append(piece);
    });
    return saved;
}

void PieceCounter::add_saved(std::string_view saved) {
    Buffer<uint8_t> padded;
    while (!saved.empty()) {
        uint64_t header[2] = {};
        saved.remove_prefix(saved.copy(reinterpret_cast<char*>(header), kSavedHeader));
        const auto [count, size] = header;
        const std::string_view piece = saved.substr(0, size);
        if (!count || !size || size > std::min(saved.size(), kMaxCountedPiece) || std::ranges::any_of(piece, [](uint8_t byte) { return byte >= 0xfe; }))
            throw std::invalid_argument("these are not saved counts of pieces");
        saved.remove_prefix(size);
        std::copy(piece.begin(), piece.end(), padded.room(size + kPadding));
        const Key key = PieceTable::key_of(padded.data(), size);
        Shard& shard = shards_[shard_of(key)];
        const std::lock_guard lock(shard.mutex);
        shard.table.reserve(1);
        shard.table.add(key, padded.data(), size, count);
    }
}

}  // namespace tokenbundle
