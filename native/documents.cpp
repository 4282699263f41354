#include "documents.h"

#include <array>

#include "vectors.h"

namespace tokenbundle {
namespace {

constexpr int kMaxDepth = 64;
constexpr ptrdiff_t kMaxNumberChars = 64;  // Python refuses an int of thousands of digits.
constexpr uint32_t kNoPoint = 0x110000;

// What each byte stands for behind a backslash, or 0.
constexpr auto kShortEscapes = [] {
    constexpr std::string_view kNames = "n\"\\tr/bf", kValues = "\n\"\\\t\r/\b\f";
    std::array<uint8_t, 256> values{};
    for (size_t i = 0; i < kNames.size(); ++i) values[static_cast<uint8_t>(kNames[i])] = static_cast<uint8_t>(kValues[i]);
    return values;
}();

// Each method takes one part of JSON's grammar, and gives false if that is not what comes next.
template <class Isa>
class JsonLines {
public:
    // No string is longer than its JSON, so `out` needs room for the block and kPadding.
    JsonLines(std::string_view block, std::string_view field, uint8_t* out)
        : at_(reinterpret_cast<const uint8_t*>(block.data())), end_(at_ + block.size()), field_(field), out_(out) {}

    bool read(Documents& documents) {
        for (; at_ < end_; ++documents.line_count) {
            if (take('{')) {
                if (!record()) return false;
                documents.offsets.push_back(static_cast<size_t>(out_ - documents.bytes.data()));
                documents.lines.push_back(static_cast<int64_t>(documents.line_count));
            }
            if (!take('\n') && at_ < end_) return false;
        }
        documents.bytes.end_at(out_);
        return true;
    }

private:
    // The field's string stays in the output. Every other string is written behind it, and then written over.
    bool record() {
        bool found = false;
        do {
            const uint8_t* const key_end = string();
            if (!key_end || !take(':')) return false;
            if (field_ != std::string_view(reinterpret_cast<const char*>(out_), static_cast<size_t>(key_end - out_))) {
                if (!value(0)) return false;
            } else if (std::exchange(found, true) || !(out_ = string())) {
                return false;
            }
        } while (take(','));
        return found && take('}');
    }

    TB_NOINLINE bool value(int depth) {
        if (depth > kMaxDepth) return false;
        if (const bool is_object = take('{'); is_object || take('[')) {
            const char close = is_object ? '}' : ']';
            if (take(close)) return true;
            do {
                if ((is_object && !(string() && take(':'))) || !value(depth + 1)) return false;
            } while (take(','));
            return take(close);
        }
        if (at_ < end_ && *at_ == '"') return string();
        for (const std::string_view name : {"true", "false", "null", "NaN", "Infinity", "-Infinity"})
            if (word(name)) return true;
        return number();
    }

    bool number() {
        const uint8_t* const start = at_;
        word("-");
        if (!word("0") && !digits()) return false;
        if (word(".") && !digits()) return false;
        if (word("e") || word("E")) {
            if (!word("+")) word("-");
            if (!digits()) return false;
        }
        return at_ - start <= kMaxNumberChars;
    }

    bool digits() {
        const uint8_t* const start = at_;
        while (at_ < end_ && *at_ >= '0' && *at_ <= '9') ++at_;
        return at_ > start;
    }

    // Writes the string at `out_`, and gives its end, or null.
    uint8_t* string() {
        if (!take('"')) return nullptr;
        for (uint8_t* out = out_; out && at_ < end_;) {
            out = usual_text(out);
            const uint8_t byte = *at_++;
            if (byte == '"') return out;
            if (byte < ' ') return nullptr;
            out = byte == '\\' ? escape(out) : std::fill_n(out, 1, byte);
        }
        return nullptr;
    }

    // Takes plain bytes and short escapes, and leaves at least one byte. One mask serves all the escapes in 64 bytes.
    TB_INLINE uint8_t* usual_text(uint8_t* out) {
        const uint8_t* at = at_;
        for (const uint8_t* const end = end_; end - at > 128;) {
            const uint8_t* const block = at;
            uint64_t stops = bytes_equal(at, '"', Isa{}) | bytes_equal(at, '\\', Isa{}) | bytes_within(at, 0, ' ', Isa{});
            while (at < block + 64) {
                const uint8_t* const stop = block + std::countr_zero(stops);
                std::memcpy(out, at, 64);
                out += stop - at;
                at = stop;
                if (!stops) break;
                if (*at != '\\' || !kShortEscapes[at[1]]) {
                    at_ = at;
                    return out;
                }
                *out++ = kShortEscapes[at[1]];
                stops &= ~(uint64_t{3} << (at - block));
                at += 2;
            }
        }
        at_ = at;
        return out;
    }

    uint8_t* escape(uint8_t* out) {
        if (at_ < end_ && kShortEscapes[*at_]) return std::fill_n(out, 1, kShortEscapes[*at_++]);
        uint32_t point = word("u") ? hex() : kNoPoint;
        if (point >> 10 == 0xd800 >> 10 && word("\\u")) {
            const uint32_t low = hex();
            point = low >> 10 == 0xdc00 >> 10 ? 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff)) : kNoPoint;
        }
        return point == kNoPoint || is_surrogate(point) ? nullptr : write_points(&point, 1, out);
    }

    uint32_t hex() {
        if (end_ - at_ < 4) return kNoPoint;
        uint32_t point = 0;
        for (int i = 0; i < 4; ++i, ++at_) {
            const uint32_t digit = *at_ - uint32_t{'0'}, letter = (*at_ | 32u) - 'a';
            if (digit > 9 && letter > 5) return kNoPoint;
            point = point << 4 | (digit > 9 ? letter + 10 : digit);
        }
        return point;
    }

    // Passes over white space within the line first.
    bool take(char sign) {
        while (at_ < end_ && (*at_ == ' ' || *at_ == '\t' || *at_ == '\r')) ++at_;
        return word({&sign, 1});
    }

    bool word(std::string_view name) {
        if (static_cast<size_t>(end_ - at_) < name.size() || std::memcmp(at_, name.data(), name.size())) return false;
        at_ += name.size();
        return true;
    }

    const uint8_t *at_, *const end_;
    const std::string_view field_;
    uint8_t* out_;
};

}  // namespace

std::optional<Documents> read_json_lines(std::string_view block, std::string_view field) {
    Documents documents;
    uint8_t* const out = documents.bytes.room(block.size() + kPadding);
    const auto read = [&]<class Isa>(Isa) { return JsonLines<Isa>(block, field, out).read(documents); };
    if (!is_utf8(block) || !dispatch(read)) return std::nullopt;
    return documents;
}

std::optional<Documents> read_text(std::string_view block) {
    if (!is_utf8(block)) return std::nullopt;
    Documents documents;
    uint8_t* out = documents.bytes.room(block.size() + kPadding);
    for (size_t at = 0, end; at < block.size(); at = end + 1) {
        end = std::min(block.find("\r\n", at), block.size());
        out = std::copy_n(reinterpret_cast<const uint8_t*>(block.data()) + at, end - at, out);
    }
    std::memset(out, 0, kPadding);
    documents.bytes.end_at(out);
    documents.offsets.push_back(documents.bytes.size());
    documents.lines.push_back(0);
    dispatch([&](auto isa) {
        for (const uint8_t* at = documents.bytes.data(); at < out; at += 64) documents.line_count += std::popcount(bytes_equal(at, '\n', isa));
    });
    return documents;
}

std::optional<Documents> read_column(std::span<const int64_t> offsets, std::string_view data) {
    if (offsets.empty() || offsets[0] < 0 || !std::is_sorted(offsets.begin(), offsets.end()) || static_cast<size_t>(offsets.back()) > data.size())
        return std::nullopt;
    Documents documents;
    documents.bytes.room(static_cast<size_t>(offsets.back() - offsets[0]) + kPadding);
    for (; documents.line_count + 1 < offsets.size(); ++documents.line_count) {
        const size_t row = documents.line_count;
        const std::string_view text = data.substr(static_cast<size_t>(offsets[row]), static_cast<size_t>(offsets[row + 1] - offsets[row]));
        if (!is_utf8(text)) return std::nullopt;
        documents.bytes.append(reinterpret_cast<const uint8_t*>(text.data()), text.size());
        documents.offsets.push_back(documents.bytes.size());
        documents.lines.push_back(static_cast<int64_t>(row));
    }
    return documents;
}

}  // namespace tokenbundle
