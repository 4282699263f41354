// The ways to split text that the engine knows. Each kind has a file in patterns/.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "platform.h"

namespace tokenbundle {

class PieceBounds;

struct Pattern {
    enum Kind : uint8_t { kGpt2, kLetters, kCased, kDeepSeek, kCurriculum, kSentencePiece } kind;
    uint8_t digits = 0;  // the most in one piece; 0 for a whole run
    bool newer_digits = false;       // kGpt2: those of Unicode 17 count too
    bool whole_last_spaces = false;  // kLetters: the white space that ends a text is one piece
    bool contractions = false;       // kCased: a word takes the 's or 'll behind it
    bool slashes = false;            // kCased: signs take the slashes among the line ends behind them
    bool han_apart = false;          // kCased: a run of Han is a piece
    const PieceBounds* bounds = nullptr;  // kSentencePiece
};

// A name such as "o200k", or with another number of digits "o200k:1".
std::optional<Pattern> pattern_named(std::string_view name);

// The name for regexes that cut a text one after another, spelled as the `tokenizers` library reads them.
std::optional<std::string> name_of_splits(std::span<const std::string> regexes);

}  // namespace tokenbundle
