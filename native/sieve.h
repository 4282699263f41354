// Tells which texts may have an added token in them, so that the others need no closer look.
#pragma once

#include <algorithm>
#include <bitset>
#include <string>
#include <vector>

#include "text.h"

namespace tokenbundle {

class Sieve {
public:
    // `heads` are the tokens' first characters, all of one length and not empty.
    explicit Sieve(std::vector<std::u32string> heads) : heads_(std::move(heads)) {
        std::sort(heads_.begin(), heads_.end());
        for (const std::u32string& head : heads_) {
            if (head.empty() || head.size() != heads_[0].size()) throw std::invalid_argument("heads must have one length");
            is_first_.set(head[0] & 0xffff);
            if (firsts_.empty() || firsts_.back() != head[0]) firsts_.push_back(head[0]);
        }
    }

    bool passes(const Text& text) const {
        if (heads_.empty() || text.length < heads_[0].size()) return false;
        return dispatch([&](auto) { return with_points(text, [&](const auto* points) { return passes(points, text.length); }); });
    }

private:
    static constexpr size_t kGroup = 64, kFewFirsts = 4;

    template <class Point>
    TB_INLINE bool passes(const Point* points, size_t length) const {
        const size_t size = heads_[0].size(), last = length - size;
        Point few[kFewFirsts];
        for (size_t i = 0; i < kFewFirsts; ++i) few[i] = static_cast<Point>(firsts_[i % firsts_.size()]);
        for (size_t base = 0; base <= last; base += kGroup) {
            if (firsts_.size() <= kFewFirsts && base + kGroup <= length) {
                Point found = 0;  // The loop has no branch, so it is vectorised.
                for (size_t at = base; at < base + kGroup; ++at)
                    found |= (points[at] == few[0]) | (points[at] == few[1]) | (points[at] == few[2]) | (points[at] == few[3]);
                if (!found) continue;
            }
            for (size_t at = base; at <= std::min(last, base + kGroup - 1); ++at) {
                if (!is_first_[points[at] & 0xffff]) continue;
                const auto is_before = [&](const std::u32string& head) {
                    return std::lexicographical_compare(head.begin(), head.end(), points + at, points + at + size);
                };
                const auto head = std::partition_point(heads_.begin(), heads_.end(), is_before);
                if (head != heads_.end() && std::equal(head->begin(), head->end(), points + at)) return true;
            }
        }
        return false;
    }

    std::vector<std::u32string> heads_;
    std::u32string firsts_;
    std::bitset<1 << 16> is_first_;
};

}  // namespace tokenbundle
