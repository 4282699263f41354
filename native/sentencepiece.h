// Restates a SentencePiece BPE model for the engine, which merges bytes.
#pragma once

#include <memory>

#include "patterns/sentencepiece.h"
#include "vocabulary.h"

namespace tokenbundle {

struct SentencePieceModel {
    std::shared_ptr<const Vocabulary> vocabulary;
    std::shared_ptr<const PieceBounds> bounds;
};

// `proto` is a `.model` file's content. Gives nothing unless it is BPE with byte fallback that changes no text.
std::optional<SentencePieceModel> read_sentencepiece(std::string_view proto);

}  // namespace tokenbundle
