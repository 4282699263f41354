// Reads a well-formed merges.txt in GPT-2's format, several times as fast as Python does. It gives up on anything else,
// and bundle_merges.py then reads the file or says what is wrong with it.
#pragma once

#include <optional>

#include "vocabulary.h"

namespace tokenbundle {

// Each line is empty, or two tokens with a space between, spelled with character b of `alphabet` for byte b. A token
// that two lines build counts as ill-formed.
inline std::optional<std::vector<Merge>> read_merge_lines(std::u32string_view text, std::u32string_view alphabet,
                                                          std::span<const std::string_view> tokens) {
    std::array<int, 512> byte_of;
    byte_of.fill(-1);
    for (size_t byte = 0; byte < alphabet.size(); ++byte) byte_of.at(alphabet[byte]) = static_cast<int>(byte);

    std::vector<Id> slots(std::bit_ceil(tokens.size() * 2 + 1), kNoId);
    const auto slot_of = [&](std::string_view token) -> Id& {
        for (size_t at = std::hash<std::string_view>{}(token);; ++at)
            if (Id& id = slots[at & (slots.size() - 1)]; id == kNoId || tokens[id] == token) return id;
    };
    for (Id id = 0; id < tokens.size(); ++id)
        if (!tokens[id].empty()) slot_of(tokens[id]) = id;

    std::vector<Merge> merges;
    std::vector<bool> built(tokens.size());
    std::string joined;
    for (size_t start = 0, end; start < text.size(); start = end + 1) {
        end = std::min(text.find('\n', start), text.size());
        if (end == start) continue;
        const std::u32string_view line = text.substr(start, end - start);
        const size_t space = line.find(' ');
        if (space == line.npos) return std::nullopt;
        joined.clear();
        for (size_t at = 0; at < line.size(); ++at) {
            if (at == space) continue;
            if (line[at] >= byte_of.size() || byte_of[line[at]] < 0) return std::nullopt;
            joined.push_back(static_cast<char>(byte_of[line[at]]));
        }
        const std::string_view both = joined;
        const Merge merge{slot_of(both.substr(0, space)), slot_of(both.substr(space)), slot_of(both)};
        if (merge.left == kNoId || merge.right == kNoId || merge.result == kNoId || built[merge.result]) return std::nullopt;
        built[merge.result] = true;
        merges.push_back(merge);
    }
    return merges;
}

}  // namespace tokenbundle
