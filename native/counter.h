// Counts the pieces of a corpus, for a learner. Any number of threads may add to one counter.
#pragma once

#include <memory>
#include <mutex>

#include "piece_table.h"
#include "splitter.h"

namespace tokenbundle {

// How long runs are bounded, and with them the size of a token.
enum class Cutting {
    kLongPieces,  // A piece of over 4,096 bytes is counted in parts of that size.
    kParts,       // A text is split in parts of at most 4,096 characters, those of `in_parts` in engine/learning.py.
};

class PieceCounter {
public:
    // A thread's own table is emptied into the shared ones once it has `own_pieces` different pieces.
    static constexpr size_t kOwnPieces = 150'000;
    PieceCounter(const Pattern& pattern, Cutting cutting, size_t own_pieces = kOwnPieces)
        : pattern_(pattern), cutting_(cutting), own_pieces_(own_pieces) {}

    void add(std::span<const Text> texts);

    // Adds what another counter has saved. Throws std::invalid_argument if it is anything else.
    void add_saved(std::string_view saved);

    // The rest must not run while another thread adds.

    // For each piece: its count (8 bytes), its size (2 bytes) and its bytes.
    std::string save();

    // Calls visit(piece, count) for each different piece, in no particular order.
    template <class Visit>
    void for_each(const Visit& visit) {
        gather();
        for (const Shard& shard : shards_)
            for (const PieceTable::Slot& slot : shard.table.slots())
                if (slot.count) visit(shard.table.piece(slot), slot.count);
    }

private:
    static constexpr size_t kShards = 64;

    struct alignas(64) Shard {
        std::mutex mutex;
        PieceTable table;
    };

    // What one thread needs.
    struct Scratch {
        PieceTable table;
        Splitter splitter;
        Buffer<uint8_t> whole, window;
        std::array<std::vector<const PieceTable::Slot*>, kShards> by_shard;
    };

    static size_t shard_of(const Key& key) { return key.hash() >> (64 - std::countr_zero(kShards)); }

    void add_window(std::string_view text, Scratch& scratch);
    void flush(Scratch& scratch);
    void gather();

    Pattern pattern_;
    Cutting cutting_;
    size_t own_pieces_;
    std::array<Shard, kShards> shards_;
    std::mutex idle_mutex_;
    std::vector<std::unique_ptr<Scratch>> idle_;
};

}  // namespace tokenbundle
