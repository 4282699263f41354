#include "encoder.h"

#include <mutex>
#include <optional>
#include <thread>

namespace tokenbundle {
namespace {

constexpr size_t kTaskChars = 1 << 14;
constexpr size_t kCharsForAThread = 1 << 17;  // Below this, waking a thread and warming its cache costs more than it saves.
constexpr auto kRelaxed = std::memory_order_relaxed;

void append(const Encoder::Loan& worker, const Item& item, size_t limit, Buffer<Id>& ids) {
    if (item.id == kNoId) return worker->encode(item.text, limit, ids);
    ids.append(&item.id, 1);
}

// Joins the outputs of tasks in order, while they are still in the processor's cache. The thread that completes the
// next one does the copying; the others leave theirs and go on.
class OrderedOutput {
public:
    OrderedOutput(size_t tasks, Buffer<Id>& ids) : waiting_(tasks), ids_(ids) {}

    // Takes a task's ids and gives back an empty buffer.
    Buffer<Id> submit(size_t task, Buffer<Id> ids) {
        std::unique_lock lock(mutex_);
        waiting_[task] = std::move(ids);
        if (!std::exchange(copying_, true)) {
            for (; next_ < waiting_.size() && waiting_[next_]; ++next_) {
                Buffer<Id>& ready = *waiting_[next_];
                lock.unlock();
                ids_.append(ready.data(), ready.size());
                ready.resize(0);
                lock.lock();
                spare_.push_back(std::move(ready));
            }
            copying_ = false;
        }
        if (spare_.empty()) return {};
        Buffer<Id> empty = std::move(spare_.back());
        spare_.pop_back();
        return empty;
    }

private:
    std::mutex mutex_;
    std::vector<std::optional<Buffer<Id>>> waiting_;
    std::vector<Buffer<Id>> spare_;
    Buffer<Id>& ids_;
    size_t next_ = 0;
    bool copying_ = false;
};

}  // namespace

Encoder::Loan::Loan(Encoder& encoder) {
    for (size_t i = 0;; ++i) {
        slot_ = &encoder.slots_[i % kMaxThreads];
        if (!slot_->busy.load(kRelaxed) && !slot_->busy.exchange(true, std::memory_order_acquire)) break;
        if (i >= kMaxThreads) std::this_thread::yield();
    }
    try {
        if (!slot_->worker) slot_->worker = std::make_unique<Worker>(*encoder.vocabulary_, encoder.pattern_, encoder.budget_);
    } catch (...) {
        slot_->busy = false;
        throw;
    }
}

Encoder::Loan::~Loan() {
    const CacheCounts counts = slot_->worker->counts();
    slot_->entries.store(counts.entries, kRelaxed);
    slot_->hits.store(counts.hits, kRelaxed);
    slot_->misses.store(counts.misses, kRelaxed);
    slot_->payload_bytes.store(counts.payload_bytes, kRelaxed);
    slot_->busy.store(false, std::memory_order_release);
}

CacheCounts Encoder::cache_counts() const {
    CacheCounts total;
    for (const Slot& slot : slots_) {
        total.entries += slot.entries.load(kRelaxed);
        total.hits += slot.hits.load(kRelaxed);
        total.misses += slot.misses.load(kRelaxed);
        total.payload_bytes += slot.payload_bytes.load(kRelaxed);
    }
    return total;
}

Rows Encoder::encode(std::span<const Item> items, size_t limit, size_t threads) {
    size_t chars = 0;
    for (const Item& item : items) chars += std::min(item.text.length / 4, limit) * 4 + 1;
    if (!threads) threads = chars < 2 * kCharsForAThread ? 1 : std::min(usable_cores(), chars / kCharsForAThread);

    Rows rows;
    rows.ids.room(chars / 2 + kPadding);
    if (threads > 1) {
        encode_on_threads(items, limit, threads, rows);
    } else {
        const Loan worker(*this);
        rows.offsets.reserve(items.size() + 1);
        for (const Item& item : items) {
            append(worker, item, limit, rows.ids);
            rows.offsets.push_back(static_cast<int64_t>(rows.ids.size()));
        }
    }
    return rows;
}

void Encoder::encode_on_threads(std::span<const Item> items, size_t limit, size_t threads, Rows& rows) {
    // Long texts are cut into parts, and a task is a run of parts of about kTaskChars.
    struct Part {
        Item item;
        size_t row, count = 0;
    };
    std::vector<Part> parts;
    std::vector<size_t> task_starts{0};
    parts.reserve(items.size());
    size_t chars = 0;
    for (size_t row = 0; row < items.size(); ++row) {
        const Text& text = items[row].text;
        size_t at = 0;
        do {
            const bool whole = limit != kNoLimit || text.length - at < 2 * kTaskChars;
            const size_t end = whole ? text.length : safe_cut(text, at + kTaskChars, pattern_);
            if (chars >= kTaskChars) {
                task_starts.push_back(parts.size());
                chars = 0;
            }
            parts.push_back({{text.slice(at, end), items[row].id}, row});
            chars += end - at + 1;
            at = end;
        } while (at < text.length);
    }
    const size_t tasks = task_starts.size();
    task_starts.push_back(parts.size());

    OrderedOutput output(tasks, rows.ids);
    std::atomic<size_t> next_task{0};
    run_on_threads(std::min(threads, tasks), [&] {
        const Loan worker(*this);
        Buffer<Id> ids;
        for (size_t task; (task = next_task++) < tasks; ids = output.submit(task, std::move(ids))) {
            for (size_t i = task_starts[task]; i < task_starts[task + 1]; ++i) {
                const size_t before = ids.size();
                append(worker, parts[i].item, limit, ids);
                parts[i].count = ids.size() - before;
            }
        }
    });

    rows.offsets.resize(items.size() + 1);
    int64_t total = 0;
    for (const Part& part : parts) rows.offsets[part.row + 1] = total += static_cast<int64_t>(part.count);
}

}  // namespace tokenbundle
