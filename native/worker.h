// What one thread needs to encode: a cache and scratch space. Text goes through it a window at a time.
#pragma once

#include "cache.h"
#include "merger.h"
#include "splitter.h"

namespace tokenbundle {

constexpr size_t kNoLimit = ~size_t{0};

struct CacheCounts {
    size_t entries = 0, hits = 0, misses = 0, payload_bytes = 0;
};

class Worker {
public:
    Worker(const Vocabulary& vocabulary, const Pattern& pattern, CacheBudget& budget)
        : vocabulary_(vocabulary), pattern_(pattern), cache_(vocabulary, budget), merger_(vocabulary) {}

    // Appends the text's ids. It stops early after `limit` of them, and may give more.
    void encode(const Text& text, size_t limit, Buffer<Id>& ids);

    CacheCounts counts() const { return {cache_.entries(), pieces_ - misses_, misses_, cache_.payload_bytes()}; }

    Buffer<Id> scratch_ids;  // for callers that copy a short text's ids straight out

private:
    void encode_window(const Text& window, Buffer<Id>& ids);
    template <class Isa>
    Id* look_up(const uint32_t* offsets, size_t pieces, Id* out, Isa isa);
    Id* encode_piece(const uint8_t* data, size_t size, Id* out);
    Id* encode_uncached(const uint8_t* data, size_t size, Id shortcut, Id* out);
    Id* leave_gap(const Key& key, const uint8_t* data, size_t size, Id* out);
    Id* fill_gaps(Id* end);

    const Vocabulary& vocabulary_;
    Pattern pattern_;
    PieceCache cache_;
    Merger merger_;
    Splitter splitter_;
    Buffer<uint8_t> utf8_, kept_bytes_;
    size_t pieces_ = 0, misses_ = 0;

    // The pieces that wait to be merged, and their places in the output.
    struct Gap {
        Id* at;
        size_t job;
    } gaps_[Merger::kMaxJobs];
    Merger::Job jobs_[Merger::kMaxJobs];
    Key job_keys_[Merger::kMaxJobs];
    uint8_t job_by_hash_[256] = {};
    size_t gap_count_ = 0, job_count_ = 0;
};

}  // namespace tokenbundle
