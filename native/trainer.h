// Learns one stage of a curriculum: byte-pair merges on the stage's own text, after the merges of earlier stages.
#pragma once

#include <queue>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "splitter.h"

namespace tokenbundle {

using IdPair = std::pair<Id, Id>;

class Trainer {
public:
    // A longer piece, which is nearly all white space, is counted in parts. That bounds a token and the work on a piece.
    static constexpr size_t kMaxPieceBytes = 4096;

    // Merge i makes the id `first_id + i`, counting from the first of `earlier`.
    Trainer(std::vector<IdPair> earlier, Id first_id);

    // Counts the text's pieces. All text must come before the first call of `learn`.
    void add(const Text& text);

    // The next `count` merges, or fewer if no pair is left. Each takes the pair with the most occurrences, overlapping
    // ones included; of equal pairs, that with the lowest left id, and then the lowest right id.
    std::vector<IdPair> learn(size_t count);

private:
    using Piece = uint32_t;  // an offset into `pieces_`
    using Key = uint64_t;    // a pair: the left id above the right

    struct Slot {
        Piece piece = 0;  // 0 for an empty slot
        uint32_t hash = 0;
    };

    struct Occurrences {
        int64_t count = 0;
        std::vector<Piece> pieces;  // each one that has the pair, and some that no longer do

        void add(Piece piece, int64_t weight) {
            count += weight;
            if (pieces.empty() || pieces.back() != piece) pieces.push_back(piece);
        }
    };

    // The ids that stand on one side of the pair that is being merged.
    struct Neighbours {
        std::vector<Occurrences> by_id;
        std::vector<Id> seen;

        void add(Id id, Piece piece, int64_t weight) {
            if (by_id[id].pieces.empty()) seen.push_back(id);
            by_id[id].add(piece, weight);
        }
    };

    void count_piece(std::span<const uint8_t> bytes);
    void grow_slots();
    void count_pairs();
    void merge(IdPair pair);
    void merge_in_piece(Piece piece, IdPair pair, Id result);
    void gain(Key key, Occurrences&& occurrences);
    void lose(Key key, int64_t count);

    std::vector<IdPair> earlier_;
    Id next_id_;
    bool learning_ = false;

    Splitter splitter_;
    Buffer<uint8_t> utf8_;
    std::vector<Slot> slots_;  // a hash table of the different pieces, while text is added
    size_t piece_count_ = 0;
    Buffer<uint32_t> pieces_;  // for each: its weight (two words), its length, and its ids

    std::unordered_map<Key, Occurrences> pairs_;
    std::priority_queue<std::pair<int64_t, Key>> queue_;  // a count that may since have fallen, and ~key
    Neighbours before_, behind_;
};

}  // namespace tokenbundle
