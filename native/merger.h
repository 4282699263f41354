// Byte-pair merging of one piece, with no cache.
#pragma once

#include "vocabulary.h"

namespace tokenbundle {

class Merger {
public:
    static constexpr size_t kMaxJobs = 64, kMaxJobBytes = 62;

    struct Job {
        const uint8_t* data;
        size_t size;
        Id ids[kMaxJobBytes + 1];
        size_t count;
    };

    explicit Merger(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

    // Writes the ids of `size` bytes (at least one) to `out`, which has room for `size`, and gives their end.
    Id* merge(const uint8_t* data, size_t size, Id* out);
    // Fills in each job's ids and count. It is faster than merging them one by one.
    void merge_side_by_side(std::span<Job> jobs);

private:
    Id* merge_window(const uint8_t* data, size_t size, Id* out);
    Id* merge_by_heap(const uint8_t* data, size_t size, Id* out);
    Id* merge_by_windows(const uint8_t* data, size_t size, Id* out);
    bool stay_apart(Id left, Id right, const uint8_t* boundary);

    const Vocabulary& vocabulary_;
    Buffer<Id> pair_ids_;
    std::array<Id, 2> last_apart_{kNoId, kNoId};
};

}  // namespace tokenbundle
