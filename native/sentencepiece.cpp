// SentencePiece starts from characters, and joins the two neighbours that make the piece with the best score, the leftmost
// first. The engine starts from bytes. So merges that rank before all others build each character that some piece has,
// through tokens of the engine's own where the model has none. Those that are left at the end fall back into bytes.
#include "sentencepiece.h"

#include <cmath>
#include <deque>

#include "text.h"

namespace tokenbundle {
namespace {

enum PieceType { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };
constexpr size_t kMaxPieceBytes = 8000;  // as in the library

// Calls visit(field, number, bytes) for each field of a protobuf message. False if it is malformed.
template <class Visit>
bool each_field(std::string_view data, const Visit& visit) {
    const auto varint = [&](uint64_t& value) {
        value = 0;
        for (int shift = 0; shift < 64 && !data.empty(); shift += 7) {
            const auto byte = static_cast<uint8_t>(data[0]);
            data.remove_prefix(1);
            value |= uint64_t{byte & 127u} << shift;
            if (byte < 128) return true;
        }
        return false;
    };
    for (uint64_t key, number; !data.empty();) {
        if (!varint(key)) return false;
        const uint64_t wire = key & 7;
        number = wire == 1 ? 8 : 4;
        if (wire == 0 || wire == 2 ? !varint(number) : wire != 1 && wire != 5) return false;
        const uint64_t size = wire == 0 ? 0 : number;
        if (size > data.size()) return false;
        visit(key, number, data.substr(0, size));
        data.remove_prefix(size);
    }
    return true;
}

constexpr uint64_t number_field(int field) { return field << 3; }
constexpr uint64_t bytes_field(int field) { return field << 3 | 2; }

struct Piece {
    std::string text;  // with spaces for U+2581
    float score = 0;
    uint64_t type = kNormal;
};

struct Model {
    std::vector<Piece> pieces;
    bool is_bpe = false, byte_fallback = false, space_as_suffix = false;
    bool has_map = false, dummy_prefix = true, removes_spaces = true, escapes_spaces = true;
    bool is_sound = true;

    // A message that is given twice is merged, which is how the dummy prefix is switched.
    explicit Model(std::string_view proto) {
        read(proto, [&](uint64_t key, uint64_t, std::string_view bytes) {
            if (key == bytes_field(1)) read_piece(bytes);
            if (key == bytes_field(2)) read_trainer(bytes);
            if (key == bytes_field(3)) read_normalizer(bytes);
        });
    }

private:
    void read(std::string_view data, const auto& visit) {
        if (!each_field(data, visit)) is_sound = false;
    }
    void read_piece(std::string_view data) {
        Piece& piece = pieces.emplace_back();
        read(data, [&](uint64_t key, uint64_t number, std::string_view bytes) {
            if (key == bytes_field(1)) piece.text = bytes;
            if (key == (2 << 3 | 5)) std::memcpy(&piece.score, bytes.data(), sizeof piece.score);
            if (key == number_field(3)) piece.type = number;
        });
        const bool is_text = piece.type == kNormal || piece.type == kUserDefined;
        if (piece.text.empty() || piece.text.size() > kMaxPieceBytes || std::isnan(piece.score) ||
            (is_text && (piece.text.find(' ') != std::string::npos || !is_utf8(piece.text)))) {
            is_sound = false;
            return;
        }
        piece.text.resize(unescape_spaces(reinterpret_cast<uint8_t*>(piece.text.data()), piece.text.size()));
    }
    void read_trainer(std::string_view data) {
        read(data, [&](uint64_t key, uint64_t number, std::string_view) {
            if (key == number_field(3)) is_bpe = number == 2;
            if (key == number_field(24)) space_as_suffix = number;
            if (key == number_field(35)) byte_fallback = number;
        });
    }
    void read_normalizer(std::string_view data) {
        read(data, [&](uint64_t key, uint64_t number, std::string_view bytes) {
            if (key == bytes_field(2)) has_map = !bytes.empty();
            if (key == number_field(3)) dummy_prefix = number;
            if (key == number_field(4)) removes_spaces = number;
            if (key == number_field(5)) escapes_spaces = number;
        });
    }
};

size_t char_size(char first) { return std::max(1, std::countl_one(static_cast<uint8_t>(first))); }

class Builder {
public:
    explicit Builder(const Model& model) : pieces_(model.pieces), tokens_(pieces_.size()) { ids_.reserve(pieces_.size() * 2); }

    bool take_pieces(PieceBounds& bounds) {
        for (Id id = 0; id < pieces_.size(); ++id) {
            const auto& [text, score, type] = pieces_[id];
            // The library undoes the merges that give an unused piece, and finds a character even if it is a control piece.
            if (type == kUnused || type > kByte || (type != kNormal && type != kUserDefined && text.size() == char_size(text[0]))) return false;
            if (type != kNormal && type != kUserDefined) continue;
            bounds.add_piece(text, type == kUserDefined);
            if (!ids_.emplace(text, id).second) return false;
            tokens_[id] = text;
            if (type == kUserDefined) extras_.symbols.push_back(id);
        }
        return take_bytes();
    }

    std::shared_ptr<const Vocabulary> vocabulary() {
        std::vector<Id> by_score;
        for (Id id = 0; id < pieces_.size(); ++id) {
            if (pieces_[id].type != kNormal) continue;
            by_score.push_back(id);
            const std::string_view text = pieces_[id].text;
            for (size_t at = 0; at < text.size(); at += char_size(text[at])) build(text.substr(at, char_size(text[at])));
        }
        std::stable_sort(by_score.begin(), by_score.end(), [&](Id a, Id b) { return pieces_[a].score > pieces_[b].score; });
        auto rank = static_cast<uint32_t>(merges_.size());
        for (size_t i = 0; i < by_score.size(); ++i) {
            rank += i && pieces_[by_score[i]].score != pieces_[by_score[i - 1]].score;
            const std::string_view text = pieces_[by_score[i]].text;
            for (size_t cut = char_size(text[0]); cut < text.size(); cut += char_size(text[cut])) {
                const auto left = ids_.find(text.substr(0, cut)), right = left == ids_.end() ? left : ids_.find(text.substr(cut));
                if (right != ids_.end()) add({left->second, right->second, by_score[i]}, rank);
            }
        }
        extras_.given_ids = static_cast<Id>(pieces_.size());
        if (tokens_.size() >= kNoId || merges_.size() >= kNoRank / 2) return nullptr;
        return std::make_shared<Vocabulary>(tokens_, merges_, MergeRule::kLowestFirst, extras_);
    }

private:
    // A byte's own piece is used only where the byte is no character of the model's.
    bool take_bytes() {
        for (Id id = 0; id < pieces_.size(); ++id) {
            const std::string& text = pieces_[id].text;
            if (pieces_[id].type != kByte) continue;
            if (text.size() != 6 || !text.starts_with("<0x") || text.find_first_not_of("0123456789ABCDEF", 3) != 5) return false;
            const std::string_view byte = bytes_.emplace_back(1, static_cast<char>(std::stoi(text.substr(3, 2), nullptr, 16)));
            if (ids_.emplace(byte, id).second) tokens_[id] = byte;
        }
        for (int byte = 0; byte < 256; ++byte)
            if (!ids_.contains(std::string(1, static_cast<char>(byte)))) return false;
        return true;
    }

    // The token for a character or its first bytes, with the merges that lead to it.
    Id build(std::string_view start) {
        const auto [entry, is_new] = ids_.emplace(start, static_cast<Id>(tokens_.size()));
        const Id id = entry->second;
        if (is_new) tokens_.push_back(start);
        is_built_.resize(tokens_.size());
        if (start.size() > 1 && !is_built_[id]) {
            is_built_[id] = true;
            const Id left = build(start.substr(0, start.size() - 1));
            add({left, ids_.at(start.substr(start.size() - 1)), id}, static_cast<uint32_t>(merges_.size()));
        }
        return id;
    }

    void add(Merge merge, uint32_t rank) {
        merges_.push_back(merge);
        extras_.ranks.push_back(rank);
    }

    const std::vector<Piece>& pieces_;
    std::deque<std::string> bytes_;
    std::vector<std::string_view> tokens_;
    std::unordered_map<std::string_view, Id> ids_;
    std::vector<bool> is_built_;
    std::vector<Merge> merges_;
    Extras extras_;
};

}  // namespace

std::optional<SentencePieceModel> read_sentencepiece(std::string_view proto) {
    const Model model(proto);
    const bool changes_text = model.has_map || model.removes_spaces || !model.escapes_spaces || model.space_as_suffix;
    if (!model.is_sound || !model.is_bpe || !model.byte_fallback || changes_text || model.pieces.size() >= kNoId) return {};
    const auto bounds = std::make_shared<PieceBounds>();
    Builder builder(model);
    // Without a piece for the space, its fallback would be the bytes of U+2581.
    const auto is_space = [](const Piece& piece) { return piece.text == " " && (piece.type == kNormal || piece.type == kUserDefined); };
    if (std::none_of(model.pieces.begin(), model.pieces.end(), is_space) || !builder.take_pieces(*bounds)) return {};
    bounds->has_dummy_prefix = model.dummy_prefix;
    bounds->finish();
    if (auto vocabulary = builder.vocabulary()) return SentencePieceModel{std::move(vocabulary), bounds};
    return {};
}

}  // namespace tokenbundle
