// A short piece is merged by a scan. Each of its merges waits for the pair table, which is seldom in the processor's
// nearest caches, so several pieces take turns and their look-ups overlap.
//
// A long piece is merged a short window at a time. A row of tokens is the right encoding exactly when each two
// neighbours, encoded by themselves, stay those two tokens: the first merge to cross a boundary in the whole piece
// would cross it in that pair as well. So it is enough to check where windows meet. When the check fails the window
// steps back and doubles, and wide windows use a heap. That is linear on all but contrived input, and O(n log n) there.
#include "merger.h"

#include <functional>

#include "scan.h"

namespace tokenbundle {
namespace {

constexpr size_t kMaxScan = Scan<64>::kMaxBytes;
constexpr size_t kWindow = 31;
constexpr size_t kUnsettled = 4;  // The tokens in this many bytes at a window's end often change with what follows.

template <size_t kKeys>
TB_INLINE Id* merge_by_scan(const Vocabulary& vocabulary, const uint8_t* data, size_t size, Id* out) {
    Scan<kKeys> scan;
    scan.start(vocabulary, data, size);
    while (scan.join(vocabulary)) scan.rank_new_pairs(vocabulary);
    return scan.finish(out);
}

// Merges those of the jobs whose size is from `least` to the most that the scan takes.
template <size_t kKeys>
TB_INLINE void merge_in_turns(const Vocabulary& vocabulary, std::span<Merger::Job> jobs, size_t least) {
    Scan<kKeys> scans[Merger::kMaxJobs];
    uint8_t taken[Merger::kMaxJobs], open[Merger::kMaxJobs];
    size_t total = 0;
    for (size_t i = 0; i < jobs.size(); ++i) {
        if (jobs[i].size < least || jobs[i].size > Scan<kKeys>::kMaxBytes) continue;
        scans[total].start(vocabulary, jobs[i].data, jobs[i].size);
        taken[total] = static_cast<uint8_t>(i);
        open[total] = static_cast<uint8_t>(total);
        ++total;
    }
    for (size_t count = total; count;) {
        const size_t before = std::exchange(count, 0);
        for (size_t i = 0; i < before; ++i)
            if (scans[open[i]].join(vocabulary)) open[count++] = open[i];
        for (size_t i = 0; i < count; ++i) scans[open[i]].rank_new_pairs(vocabulary);
    }
    for (size_t i = 0; i < total; ++i) {
        Merger::Job& job = jobs[taken[i]];
        job.count = static_cast<size_t>(scans[i].finish(job.ids) - job.ids);
    }
}

}  // namespace

void Merger::merge_side_by_side(std::span<Job> jobs) {
    dispatch([&](auto) {
        merge_in_turns<16>(vocabulary_, jobs, 0);
        merge_in_turns<32>(vocabulary_, jobs, 16);
        merge_in_turns<64>(vocabulary_, jobs, 32);
    });
}

Id* Merger::merge(const uint8_t* data, size_t size, Id* out) {
    return size <= kMaxScan ? merge_window(data, size, out) : merge_by_windows(data, size, out);
}

Id* Merger::merge_window(const uint8_t* data, size_t size, Id* out) {
    if (size > kMaxScan) return merge_by_heap(data, size, out);
    return dispatch([&](auto) {
        if (size < 16) return merge_by_scan<16>(vocabulary_, data, size, out);
        if (size < 32) return merge_by_scan<32>(vocabulary_, data, size, out);
        return merge_by_scan<64>(vocabulary_, data, size, out);
    });
}

Id* Merger::merge_by_heap(const uint8_t* data, size_t size, Id* out) {
    struct Node {
        Id id;
        uint32_t rank, previous, next;  // `rank` is that of this token with the next.
    };
    std::vector<Node> nodes(size + 2, {kNoId, kNoRank, 0, 0});
    std::vector<uint64_t> heap;
    const auto offer = [&](uint32_t at, uint32_t rank) {
        nodes[at].rank = rank;
        if (rank == kNoRank) return;
        heap.push_back(uint64_t{rank} << 32 | at);
        std::push_heap(heap.begin(), heap.end(), std::greater());
    };
    for (uint32_t at = 1; at <= size; ++at) {
        nodes[at] = {vocabulary_.byte_id(data[at - 1]), kNoRank, at - 1, at + 1};
        if (at < size) offer(at, vocabulary_.byte_pair_rank(data + at - 1));
    }
    while (!heap.empty()) {
        std::pop_heap(heap.begin(), heap.end(), std::greater());
        const auto rank = static_cast<uint32_t>(heap.back() >> 32), at = static_cast<uint32_t>(heap.back());
        heap.pop_back();
        Node& node = nodes[at];
        if (node.rank != rank) continue;
        nodes[node.next].rank = kNoRank;
        node.id = vocabulary_.result(rank, node.id, nodes[node.next].id);
        node.next = nodes[node.next].next;
        nodes[node.next].previous = at;
        offer(node.previous, vocabulary_.rank(vocabulary_.probe(nodes[node.previous].id, node.id), rank));
        offer(at, vocabulary_.rank(vocabulary_.probe(node.id, nodes[node.next].id), rank));
    }
    for (uint32_t at = 1; at <= size; at = nodes[at].next) *out++ = nodes[at].id;
    return out;
}

bool Merger::stay_apart(Id left, Id right, const uint8_t* boundary) {
    if (!vocabulary_.joinable(boundary - 1) || last_apart_ == std::array{left, right}) return true;
    const size_t before = vocabulary_.token(left).size(), size = before + vocabulary_.token(right).size();
    Id* const ids = pair_ids_.room(size);
    if (merge_window(boundary - before, size, ids) != ids + 2 || ids[0] != left) return false;
    last_apart_ = {left, right};
    return true;
}

Id* Merger::merge_by_windows(const uint8_t* data, size_t size, Id* out) {
    const Id* const first = out;
    size_t width = kWindow, streak = 0;
    size_t last_bytes = 0, last_ids = 0;  // what the window before gave; none if it had another width
    for (size_t at = 0; at < size;) {
        const size_t taken = std::min(width, size - at);
        size_t bytes = taken;
        Id* end;
        // In a run of one character or phrase, a window often holds just what the one before it held.
        const bool repeat = last_bytes && at + width < size && !std::memcmp(data + at, data + at - last_bytes, width);
        if (repeat) {
            end = std::copy_n(out - last_ids, last_ids, out);
            bytes = last_bytes;
        } else {
            end = merge_window(data + at, taken, out);
            while (at + taken < size && taken - bytes < kUnsettled + width / 16 &&
                   bytes - vocabulary_.token(end[-1]).size() >= width / 2)
                bytes -= vocabulary_.token(*--end).size();
        }
        if (out != first && !stay_apart(out[-1], *out, data + at)) {
            for (const size_t from = at; out != first && from - at < width / 2;) at -= vocabulary_.token(*--out).size();
            width *= 2;
            streak = last_bytes = 0;
            continue;
        }
        last_bytes = bytes;
        last_ids = static_cast<size_t>(end - out);
        at += bytes;
        out = end;
        // Narrowing waits for more progress than the step back lost, so the loop always ends.
        if (!repeat && width > kWindow && ++streak == 4) {
            width /= 2;
            streak = last_bytes = 0;
        }
    }
    return out;
}

}  // namespace tokenbundle
