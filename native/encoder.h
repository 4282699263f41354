// Encodes texts and batches. Any number of threads may call one encoder: each borrows a worker of its own.
#pragma once

#include <memory>

#include "rows.h"
#include "threads.h"
#include "worker.h"

namespace tokenbundle {

// One row of a batch: a text, or a single id that is passed through.
struct Item {
    Text text;
    Id id = kNoId;
};

class Encoder {
    struct alignas(64) Slot {
        std::atomic<bool> busy{false};
        std::unique_ptr<Worker> worker;
        std::atomic<size_t> entries{0}, hits{0}, misses{0}, payload_bytes{0};  // as of the worker's last use
    };

public:
    // `cache_capacity` bounds the entries of all the workers' caches together.
    Encoder(std::shared_ptr<const Vocabulary> vocabulary, const Pattern& pattern, size_t cache_capacity)
        : vocabulary_(std::move(vocabulary)), pattern_(pattern), budget_(cache_capacity) {
        const Loan first(*this);  // Seeding a cache belongs to loading, not to the first call.
    }

    // A worker on loan. It takes no lock, so a fork() in another thread cannot leave one held.
    class Loan {
    public:
        explicit Loan(Encoder& encoder);
        Loan(const Loan&) = delete;
        ~Loan();
        Worker* operator->() const { return slot_->worker.get(); }

    private:
        Slot* slot_;
    };

    // A row may be cut short once it has `limit` ids. With 0 threads, the batch's size and the cores decide.
    Rows encode(std::span<const Item> items, size_t limit, size_t threads);

    CacheCounts cache_counts() const;

private:
    void encode_on_threads(std::span<const Item> items, size_t limit, size_t threads, Rows& rows);

    std::shared_ptr<const Vocabulary> vocabulary_;
    Pattern pattern_;
    CacheBudget budget_;
    std::array<Slot, kMaxThreads> slots_;
};

}  // namespace tokenbundle
