// Recognises a regex by its alternatives. Each has a few spellings in the wild that match the same text in its place.
#include "pattern.h"

#include <initializer_list>

namespace tokenbundle {
namespace {

using Spellings = std::initializer_list<std::string_view>;

class Regex {
public:
    explicit Regex(std::string_view text) {
        for (const char each : text) rest_ += each == '\r' ? R"(\r)" : each == '\n' ? R"(\n)" : std::string(1, each);
        rest_ += '|';
    }

    // Takes the next alternative if it is spelled in one of these ways.
    bool takes(Spellings spellings) {
        for (const std::string_view spelling : spellings) {
            if (rest_.starts_with(spelling) && rest_.size() > spelling.size() && rest_[spelling.size()] == '|') {
                rest_.erase(0, spelling.size() + 1);
                return true;
            }
        }
        return false;
    }
    bool is_done() const { return rest_.empty(); }

private:
    std::string rest_;
};

constexpr std::string_view kEachContraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", kAnyContraction = "'(?i:[sdmt]|ll|ve|re)";

// The most digits in a piece, or 0.
int takes_digits(Regex& regex) {
    if (regex.takes({R"(\p{N})", R"(\p{N}{1})", R"(\p{N}{1,1})"})) return 1;
    if (regex.takes({R"(\p{N}{1,2})", R"((?>\p{N}{1,2}))"})) return 2;
    return regex.takes({R"(\p{N}{1,3})", R"((?>\p{N}{1,3}))"}) ? 3 : 0;
}

bool takes_signs(Regex& regex) {
    return regex.takes({R"( ?[^\s\p{L}\p{N}]+[\r\n]*)", R"( ?[^\s\p{L}\p{N}]++[\r\n]*)", R"( ?[^\s\p{L}\p{N}]++[\r\n]*+)"});
}
bool takes_last_spaces(Regex& regex) { return regex.takes({R"(\s++\z)", R"(\s+\z)"}); }
bool ends_with_spaces(Regex& regex) { return regex.takes({R"(\s+(?!\S))"}) && regex.takes({R"(\s+)", R"(\s)"}) && regex.is_done(); }
bool ends_with_lines(Regex& regex) { return regex.takes({R"(\s*[\r\n]+)", R"(\s*[\r\n])"}) && ends_with_spaces(regex); }

bool is_gpt2(Regex regex) {
    if (!regex.takes({"'(?:[sdmt]|ll|ve|re)", "'s|'t|'re|'ve|'m|'ll|'d", "(?:'s|'t|'re|'ve|'m|'ll|'d)"}) ||
        !regex.takes({R"( ?\p{L}+)", R"( ?\p{L}++)"}) || !regex.takes({R"( ?\p{N}+)", R"( ?\p{N}++)"}) ||
        !regex.takes({R"( ?[^\s\p{L}\p{N}]+)", R"( ?[^\s\p{L}\p{N}]++)"}))
        return false;
    takes_last_spaces(regex);  // The next alternative takes them all the same.
    return ends_with_spaces(regex);
}

std::optional<std::string> with_digits(std::string name, int digits) { return name + ':' + std::to_string(digits); }

std::optional<std::string> name_of_letters(Regex regex) {
    if (!regex.takes({kEachContraction, kAnyContraction}) ||
        !regex.takes({R"([^\r\n\p{L}\p{N}]?\p{L}+)", R"([^\r\n\p{L}\p{N}]?+\p{L}+)", R"([^\r\n\p{L}\p{N}]?+\p{L}++)"}))
        return {};
    const int digits = takes_digits(regex);
    if (!digits || !takes_signs(regex)) return {};
    const bool whole_last_spaces = takes_last_spaces(regex);
    return ends_with_lines(regex) ? with_digits(whole_last_spaces ? "cl100k" : "nanochat", digits) : std::nullopt;
}

std::optional<std::string> name_of_cased(Regex regex) {
    const bool han_apart = regex.takes({R"([\p{Han}]+)", R"(\p{Han}+)"});
    const std::string lead = R"([^\r\n\p{L}\p{N}]?)", close = han_apart ? R"(&&[^\p{Han}]])" : "]";
    const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M})" + close, lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M})" + close;
    const auto takes_words = [&](const std::string& ending) {
        return regex.takes({lead + upper + '*' + lower + '+' + ending + '|' + lead + upper + '+' + lower + '*' + ending});
    };
    const bool contractions = takes_words(std::string(kEachContraction) + '?');
    if (!contractions && (han_apart || !takes_words(""))) return {};
    const int digits = takes_digits(regex);
    const bool has_signs = han_apart ? takes_signs(regex) : regex.takes({R"( ?[^\s\p{L}\p{N}]+[\r\n/]*)"});
    if (!digits || !has_signs || !ends_with_lines(regex)) return {};
    return with_digits(han_apart ? "kimi" : contractions ? "o200k" : "tekken", digits);
}

std::optional<std::string> name_of_deepseek(std::span<const std::string> regexes) {
    Regex first(regexes[0]), last(regexes[2]);
    const int digits = takes_digits(first);
    const bool matches = digits && first.is_done() &&
                         regexes[1] == "[\xe4\xb8\x80-\xe9\xbe\xa5\xe3\x81\x80-\xe3\x82\x9f\xe3\x82\xa0-\xe3\x83\xbf]+" &&
                         last.takes({R"x([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+)x"}) &&
                         last.takes({R"([^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"}) && last.takes({R"( ?[\p{P}\p{S}]+[\r\n]*)"}) &&
                         ends_with_lines(last);
    return matches ? with_digits("deepseek", digits) : std::nullopt;
}

}  // namespace

std::optional<Pattern> pattern_named(std::string_view name) {
    static constexpr std::pair<std::string_view, Pattern> kNamed[] = {
        {"gpt2", {Pattern::kGpt2}},
        {"smollm2", {.kind = Pattern::kGpt2, .digits = 1, .newer_digits = true}},
        {"curriculum", {Pattern::kCurriculum}},
        {"nanochat", {.kind = Pattern::kLetters, .digits = 2}},
        {"cl100k", {.kind = Pattern::kLetters, .digits = 3, .whole_last_spaces = true}},
        {"o200k", {.kind = Pattern::kCased, .digits = 3, .contractions = true, .slashes = true}},
        {"tekken", {.kind = Pattern::kCased, .digits = 1, .slashes = true}},
        {"kimi", {.kind = Pattern::kCased, .digits = 3, .contractions = true, .han_apart = true}},
        {"deepseek", {.kind = Pattern::kDeepSeek, .digits = 3}},
    };
    for (auto [known, pattern] : kNamed) {
        if (!name.starts_with(known)) continue;
        const std::string_view rest = name.substr(known.size());
        if (rest.empty()) return pattern;
        if (pattern.kind == Pattern::kCurriculum || (rest != ":1" && rest != ":2" && rest != ":3")) break;
        pattern.digits = static_cast<uint8_t>(rest[1] - '0');
        return pattern;
    }
    return {};
}

std::optional<std::string> name_of_splits(std::span<const std::string> regexes) {
    if (regexes.size() == 1) {
        if (is_gpt2(Regex(regexes[0]))) return "gpt2";
        if (auto name = name_of_letters(Regex(regexes[0]))) return name;
        return name_of_cased(Regex(regexes[0]));
    }
    if (regexes.size() == 2) {
        Regex first(regexes[0]);
        const bool is_newer = first.takes({R"([\p{N}\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6}])"});
        const int digits = is_newer ? 1 : takes_digits(first);
        return digits && first.is_done() && is_gpt2(Regex(regexes[1])) ? with_digits(is_newer ? "smollm2" : "gpt2", digits) : std::nullopt;
    }
    return regexes.size() == 3 ? name_of_deepseek(regexes) : std::nullopt;
}

}  // namespace tokenbundle
