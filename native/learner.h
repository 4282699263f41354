// Learns byte-pair merges from pieces and their counts.
#pragma once

#include <optional>
#include <queue>

#include "counter.h"

namespace tokenbundle {

using IdPair = std::pair<Id, Id>;

class Learner {
public:
    // The first merge makes `first_id`. `expected_merges` bears on speed and memory alone.
    Learner(Id first_id, size_t expected_merges);

    // All pieces must come before the first call of `take_best`. Their ids are below `first_id`.
    void add(std::span<const Id> ids, uint64_t count);
    // Each piece starts as the vocabulary encodes it or, with none, as its bytes.
    void add(PieceCounter& counter, const Vocabulary* vocabulary);

    // The pair with the most occurrences, overlapping ones included; of equal pairs, that with the lowest left id, and
    // then the lowest right id. One that is then not merged is passed over, though a later call may give it again.
    std::optional<IdPair> take_best();

    // Makes the next id from the pair that was just taken.
    void merge();

private:
    using Place = uint32_t;    // an index into `cells_`
    using PairKey = uint64_t;  // the left id above the right

    struct Pair {
        static constexpr PairKey kEmpty = ~PairKey{0};
        PairKey key = kEmpty;
        uint64_t count = 0;
        size_t begin = 0, size = 0;  // in `places_`: in rising order, each place that has the pair, and some that no longer do
    };

    // The ids that stand on one side of the pair that is being merged.
    struct Side {
        struct Sum {
            uint64_t count = 0;
            size_t places = 0;  // their number, and later where the next one goes in `places_`
        };
        std::vector<Sum> by_id;
        std::vector<Id> seen;
        std::vector<std::pair<Id, Place>> found;

        TB_INLINE void add(Id id, Place place, uint64_t count) {
            if (!by_id[id].places++) seen.push_back(id);
            by_id[id].count += count;
            found.emplace_back(id, place);
        }
    };

    template <class Visit>
    void for_each_pair(const Visit& visit) const;
    void index_pairs();
    template <class KeyWith>
    void settle(Side& side, Id old_id, Id new_id, const KeyWith& key_with);
    Pair* home(PairKey key) const { return &pairs_[key * 0x9e3779b97f4a7c15 >> shift_]; }
    Pair& find(PairKey key) const;
    Pair& find_or_add(PairKey key);
    void resize_pairs(size_t size);
    size_t take_places(size_t count);

    size_t expected_merges_;
    Buffer<uint32_t> cells_;
    std::vector<uint32_t> lengths_;  // by id: the cells that its token covers
    double total_count_ = 0;         // of all pairs, before any merge

    uint64_t floor_ = 0;  // Rarer pairs are not followed. It is 0 until learning begins.
    Table<Pair> pairs_;
    size_t pair_count_ = 0;
    int shift_ = 0;
    Buffer<Place> places_;
    std::priority_queue<std::pair<uint64_t, PairKey>> queue_;  // a count that may since have fallen, and ~key
    std::optional<Pair> taken_;
    Side before_, behind_;
};

}  // namespace tokenbundle
