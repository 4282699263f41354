// Rows of ids in one flat array: row i is ids[offsets[i]] up to ids[offsets[i + 1]].
#pragma once

#include <span>
#include <stdexcept>
#include <vector>

#include "buffer.h"

namespace tokenbundle {

struct Rows {
    Buffer<Id> ids;
    std::vector<int64_t> offsets{0};

    size_t size() const { return offsets.size() - 1; }
    std::span<const Id> operator[](size_t row) const { return {ids.data() + offsets[row], ids.data() + offsets[row + 1]}; }

    size_t longest() const {
        size_t most = 0;
        for (size_t row = 0; row < size(); ++row) most = std::max(most, (*this)[row].size());
        return most;
    }

    // Joins neighbours: each new row ends where old row `ends[i] - 1` did.
    void join(std::span<const size_t> ends) {
        if (!std::is_sorted(ends.begin(), ends.end()) || (ends.empty() ? 0 : ends.back()) != size())
            throw std::invalid_argument("the ends must rise to the number of rows");
        std::vector<int64_t> joined{0};
        for (const size_t end : ends) joined.push_back(offsets[end]);
        offsets = std::move(joined);
    }

    // Keeps at most `limit` ids of each row, cutting on the left or on the right.
    void truncate(size_t limit, bool left) {
        size_t kept = 0;
        for (size_t row = 0; row < size(); ++row) {
            const std::span<const Id> old = (*this)[row];
            const size_t count = std::min(old.size(), limit);
            if (count) std::memmove(ids.data() + kept, old.data() + (left ? old.size() - count : 0), count * sizeof(Id));
            offsets[row] = static_cast<int64_t>(kept);
            kept += count;
        }
        offsets.back() = static_cast<int64_t>(kept);
        ids.resize(kept);
    }

    // Rows of the same lengths, each filled with its one value.
    Rows filled(std::span<const Id> values) const {
        if (values.size() != size()) throw std::invalid_argument("one value for each row is needed");
        Rows rows;
        rows.offsets = offsets;
        Id* out = rows.ids.room(ids.size());
        for (size_t row = 0; row < size(); ++row) out = std::fill_n(out, (*this)[row].size(), values[row]);
        rows.ids.end_at(out);
        return rows;
    }

    // These rows, with those of `others` at some rising places.
    Rows replaced(std::span<const size_t> places, const Rows& others) const {
        Rows rows;
        rows.ids.room(ids.size() + others.ids.size());
        for (size_t row = 0, next = 0; row < size(); ++row) {
            const std::span<const Id> taken = next < places.size() && places[next] == row ? others[next++] : (*this)[row];
            rows.ids.append(taken.data(), taken.size());
            rows.offsets.push_back(static_cast<int64_t>(rows.ids.size()));
        }
        return rows;
    }

    // Writes the rows one behind the other, each between a prefix and a suffix.
    template <class Out>
    void write_framed(std::span<const Id> prefix, std::span<const Id> suffix, Out* out) const {
        for (size_t row = 0; row < size(); ++row)
            for (const std::span<const Id> part : {prefix, (*this)[row], suffix})
                out = std::transform(part.begin(), part.end(), out, [](Id id) { return static_cast<Out>(id); });
    }

    // Writes each row between a prefix and a suffix into a row-major matrix, padded to `width`, which must be enough.
    void write_matrix(std::span<const Id> prefix, std::span<const Id> suffix, size_t width, int64_t pad, bool left,
                      int64_t* matrix, int64_t* mask) const {
        for (size_t row = 0; row < size(); ++row) {
            const size_t length = prefix.size() + (*this)[row].size() + suffix.size();
            const size_t before = left ? width - length : 0, behind = width - length - before;
            matrix = std::fill_n(matrix, before, pad);
            for (const std::span<const Id> part : {prefix, (*this)[row], suffix})
                matrix = std::copy(part.begin(), part.end(), matrix);
            matrix = std::fill_n(matrix, behind, pad);
            mask = std::fill_n(std::fill_n(std::fill_n(mask, before, 0), length, 1), behind, 0);
        }
    }
};

}  // namespace tokenbundle
