// A block of a corpus as UTF-8 in one buffer, so that it goes from a file to ids with no Python object for a document.
//
// The readers take only what is plainly right. For anything else they give nothing, and the Python reader then takes
// the whole block, and says what is wrong and where.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text.h"

namespace tokenbundle {

struct Documents {
    Buffer<uint8_t> bytes;
    std::vector<size_t> offsets{0};  // document i is bytes[offsets[i]] up to bytes[offsets[i + 1]]
    std::vector<int64_t> lines;      // of each document, from 0
    size_t line_count = 0;           // blank ones too

    size_t size() const { return lines.size(); }
    std::string_view operator[](size_t i) const { return {reinterpret_cast<const char*>(bytes.data()) + offsets[i], offsets[i + 1] - offsets[i]}; }
    Text text(size_t i) const { return {(*this)[i].data(), (*this)[i].size(), Text::kUtf8}; }
};

// Each line is blank, or an object that has `field` once, as a string. NaN and Infinity count as numbers.
std::optional<Documents> read_json_lines(std::string_view block, std::string_view field);

// Lines of text as one document, with CRLF turned into LF. `line_count` is the number of line ends.
std::optional<Documents> read_text(std::string_view block);

// An Arrow column of strings with no nulls.
std::optional<Documents> read_column(std::span<const int64_t> offsets, std::string_view data);

}  // namespace tokenbundle
