// Fuzzes the engine against a naive encoder and learner, with a vocabulary and a text that are both made from the case.
//
//   make fuzz-engine FUZZ_SECONDS=600
//
// tests/engine holds the splitter to outside references; here its paths must agree with each other.
#include <fuzzer/FuzzedDataProvider.h>

#include <cassert>
#include <map>

#include "../native/decoder.h"
#include "../native/documents.h"
#include "../native/encoder.h"
#include "../native/learner.h"
#include "../native/sentencepiece.h"

using namespace tokenbundle;
using Ids = std::vector<Id>;

namespace {

constexpr std::u32string_view kAlphabet = U"abs1' \n\t.é\u017fя中界٣\u3000\u0085🦉S/Я\u0301〇・▁\x01";
constexpr const char* kPatterns[] = {"nanochat", "nanochat:1", "cl100k", "gpt2", "smollm2", "o200k", "tekken", "kimi", "deepseek", "curriculum"};

struct Naive {
    std::vector<std::string> tokens;
    std::map<std::string, Id, std::less<>> ids;
    std::vector<Merge> merges;
    MergeRule rule;

    Id add(const std::string& token) {
        if (ids.try_emplace(token, static_cast<Id>(tokens.size())).second) tokens.push_back(token);
        return ids[token];
    }

    // The rank of a pair and what it becomes, or kNoRank. Merges before `from` are passed over.
    std::pair<uint32_t, Id> find(Id left, Id right, uint32_t from) const {
        if (rule == MergeRule::kByRank) {
            const auto found = ids.find(tokens[left] + tokens[right]);
            return found == ids.end() ? std::pair{kNoRank, kNoId} : std::pair{found->second, found->second};
        }
        for (uint32_t rank = from; rank < merges.size(); ++rank)
            if (merges[rank].left == left && merges[rank].right == right) return {rank, merges[rank].result};
        return {kNoRank, kNoId};
    }

    Ids encode(std::string_view piece) const {
        if (rule == MergeRule::kByRank && ids.contains(piece)) return {ids.find(piece)->second};
        Ids parts(bytes_of(piece), bytes_of(piece) + piece.size());
        for (uint32_t from = 0;;) {
            std::pair best{kNoRank, kNoId};
            size_t at = 0;
            for (size_t i = 0; i + 1 < parts.size(); ++i)
                if (const auto found = find(parts[i], parts[i + 1], from); found < best) best = found, at = i;
            if (best.first == kNoRank) return parts;
            parts[at] = best.second;
            parts.erase(parts.begin() + static_cast<ptrdiff_t>(at) + 1);
            if (rule == MergeRule::kInOrder) from = best.first;
        }
    }
};

template <class Point>
void check(const std::u32string& wide, const Naive& naive, Encoder& encoder, Pattern pattern, size_t threads) {
    const std::vector<Point> points(wide.begin(), wide.end());  // of the exact size, so that an overrun is seen
    const bool ascii = std::all_of(wide.begin(), wide.end(), [](char32_t point) { return point < 128; });
    const Item item{{points.data(), points.size(), sizeof(Point), ascii}};

    use_vectors = false;
    Buffer<uint8_t> utf8;
    Splitter splitter;
    to_utf8(item.text, utf8);
    const std::string_view text(reinterpret_cast<const char*>(utf8.data()), utf8.size());
    const Buffer<uint32_t>& offsets = splitter.split(utf8.data(), utf8.size(), pattern);
    std::map<std::string_view, Ids> known;
    Ids right;
    for (size_t i = 0; i + 1 < offsets.size(); ++i) {
        const std::string_view piece = text.substr(offsets[i], offsets[i + 1] - offsets[i]);
        if (piece.size() > 400) return;
        if (!known.contains(piece)) known[piece] = naive.encode(piece);
        right.insert(right.end(), known[piece].begin(), known[piece].end());
    }
    for (const bool vectors : {false, vector_set() != nullptr}) {
        use_vectors = vectors;
        const Rows rows = encoder.encode({&item, 1}, kNoLimit, threads);
        assert(Ids(rows[0].begin(), rows[0].end()) == right);
    }
    const Item as_bytes{{text.data(), text.size(), Text::kUtf8}};
    const Rows rows = encoder.encode({&as_bytes, 1}, kNoLimit, threads);
    assert(Ids(rows[0].begin(), rows[0].end()) == right);
    const std::vector<std::string_view> views(naive.tokens.begin(), naive.tokens.end());
    Buffer<char> decoded;
    assert(Decoder(views).decode(right.size(), [&](size_t i) { return right[i]; }, decoded));
    assert(std::string_view(decoded.data(), decoded.size()) == text);
}

using PieceCounts = std::map<std::string, uint64_t>;

PieceCounts counts_in(PieceCounter& counter) {
    PieceCounts counts;
    counter.for_each([&](std::string_view piece, uint64_t count) { assert(counts.emplace(piece, count).second); });
    return counts;
}

// Counts all pairs anew for each merge. The text's first piece has `weight` more occurrences, to raise the floor.
void check_learning(const std::u32string& wide, const Naive& naive, const Vocabulary* start, Pattern pattern, uint64_t weight) {
    const Text text{wide.data(), wide.size(), 4};
    Buffer<uint8_t> utf8;
    Splitter splitter;
    to_utf8(text, utf8);
    const Buffer<uint32_t>& offsets = splitter.split(utf8.data(), utf8.size(), pattern);
    PieceCounts right;
    for (size_t i = 0; i + 1 < offsets.size(); ++i)
        for (size_t at = offsets[i]; at < offsets[i + 1]; at += 4096) ++right[{&utf8[at], &utf8[std::min<size_t>(at + 4096, offsets[i + 1])]}];

    PieceCounter counter(pattern, Cutting::kLongPieces, 1 + weight % 40), parts(pattern, Cutting::kParts), copy(pattern, Cutting::kParts);
    counter.add({&text, 1});
    parts.add({&text, 1});
    copy.add_saved(parts.save());
    assert(counts_in(counter) == right);
    size_t total_bytes = 0;
    for (const auto& [piece, count] : counts_in(copy)) total_bytes += piece.size() * count;
    assert(total_bytes == utf8.size());

    std::vector<std::pair<Ids, uint64_t>> words;
    for (const auto& [piece, count] : right) {
        if (piece.size() > 400) return;
        words.emplace_back(start ? naive.encode(piece) : Ids(bytes_of(piece), bytes_of(piece) + piece.size()), count);
    }
    const auto first_id = static_cast<Id>(naive.tokens.size());
    Learner learner(first_id, 1);
    learner.add(counter, start);
    if (!words.empty()) {
        learner.add(words[0].first, weight);
        words[0].second += weight;
    }
    for (Id result = first_id; result < first_id + 24; ++result) {
        std::map<IdPair, uint64_t> pairs;
        for (const auto& [ids, count] : words)
            for (size_t i = 1; i < ids.size(); ++i) pairs[{ids[i - 1], ids[i]}] += count;
        const auto best = std::max_element(pairs.begin(), pairs.end(), [](const auto& a, const auto& b) { return a.second < b.second; });
        assert(learner.take_best() == (pairs.empty() ? std::nullopt : std::optional(best->first)));
        if (pairs.empty()) return;
        learner.merge();
        for (auto& [ids, count] : words)
            for (size_t i = 1; i < ids.size(); ++i)
                if (IdPair(ids[i - 1], ids[i]) == best->first) *(ids.erase(ids.begin() + static_cast<ptrdiff_t>(i)) - 1) = result;
    }
}

// The case itself, as a block of text and as saved counts.
void check_other_readers(const std::vector<char>& block) {
    const std::string_view bytes(block.data(), block.size());
    const std::optional<Documents> documents = read_text(bytes);
    assert(documents.has_value() == is_utf8(bytes));
    assert(!documents || documents->line_count == static_cast<size_t>(std::count(block.begin(), block.end(), '\n')));
    if (block.size() % 8) return;  // A counter is slow to make.
    try {
        PieceCounter counter({Pattern::kGpt2}, Cutting::kParts);
        counter.add_saved(bytes);
        assert(counter.save().size() <= bytes.size());
    } catch (const std::invalid_argument&) {
    }
}

std::string field(int key, const std::string& bytes) { return std::string{static_cast<char>(key), static_cast<char>(bytes.size())} + bytes; }

// The same tokens as a SentencePiece model, perhaps damaged. If it is taken, a text's ids must spell that text.
void check_sentencepiece(const Naive& naive, const std::u32string& text, size_t damage) {
    using namespace std::string_literals;
    std::string proto = field(10, field(10, "▁"));
    for (int byte = 0; byte < 256; ++byte) proto += field(10, field(10, "<0x"s + "0123456789ABCDEF"[byte / 16] + "0123456789ABCDEF"[byte % 16] + '>') + "\x18\x06");
    for (size_t id = 256; id < naive.tokens.size(); ++id) {
        const std::string& token = naive.tokens[id];
        if (is_utf8(token) && token.find(' ') == std::string::npos)
            proto += field(10, field(10, token) + "\x15\0\0"s + static_cast<char>(id % 5) + '\xc0' + (id % 7 ? "" : "\x18\x04"));
    }
    proto += field(18, "\x18\x02\x98\x02\x01") + field(26, "\x18\0\x20\0"s);
    if (damage % 2) proto[proto.size() - 1 - damage / 512 % proto.size()] = static_cast<char>(damage / 2);
    const std::optional<SentencePieceModel> model = read_sentencepiece(proto);
    assert(model || damage % 2);
    if (!model) return;
    Encoder encoder(model->vocabulary, {.kind = Pattern::kSentencePiece, .bounds = model->bounds.get()}, 64);
    const Item item{{text.data(), text.size(), 4, false, true}};
    const Rows rows = encoder.encode({&item, 1}, kNoLimit, 1);
    std::string spelled;
    for (const Id id : rows[0]) {
        assert(id < model->vocabulary->given_ids());
        spelled += model->vocabulary->token(id);
    }
    Buffer<uint8_t> utf8;
    to_utf8(item.text, utf8);
    assert(spelled == std::string_view(reinterpret_cast<const char*>(utf8.data()), unescape_spaces(utf8.data(), utf8.size())));
}

// The case itself, as a field's text and as another field's value. tests/engine holds the reader to Python's.
void check_json_lines(const std::string& bytes) {
    for (const std::string& line : {"{\"t\":\"" + bytes + "\"}", "{\"t\":\"\",\"u\":" + bytes}) {
        const std::vector<char> block(line.begin(), line.end());  // of the exact size, so that an overrun is seen
        std::optional<std::string> texts[2];
        for (const bool vectors : {false, true}) {
            use_vectors = vectors && vector_set();
            if (const std::optional<Documents> documents = read_json_lines({block.data(), block.size()}, "t")) {
                const std::string_view text = (*documents)[0];
                assert(is_utf8(text));
                texts[vectors] = std::string(text) + (is_unsettled(text) ? '1' : '0');
            }
        }
        assert(texts[0] == texts[1]);
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    check_json_lines({data, data + size});
    check_other_readers({data, data + size});
    FuzzedDataProvider input(data, size);
    const auto below = [&](size_t limit) { return input.ConsumeIntegralInRange<size_t>(0, limit - 1); };
    Naive naive{.rule = static_cast<MergeRule>(below(3))};
    const auto pattern = *pattern_named(input.PickValueInArray(kPatterns));
    const size_t capacity = input.PickValueInArray({0, 4, 64, 5000}), threads = 1 + below(2);
    const size_t damage = below(1 << 20);
    const size_t repeats = input.PickValueInArray({1, 1, 1, 1, 1, 1, 3, 40});

    for (int byte = 0; byte < 256; ++byte) naive.add(std::string(1, static_cast<char>(byte)));
    const std::string_view common = "abs1' \n.éя中界🦉";
    Ids pool(bytes_of(common), bytes_of(common) + common.size());
    for (size_t count = below(48); count--;) {
        const Id left = pool[below(pool.size())], right = pool[below(pool.size())];
        if (naive.tokens[left].size() + naive.tokens[right].size() > 80) continue;
        pool.push_back(naive.add(naive.tokens[left] + naive.tokens[right]));
        naive.merges.insert(naive.merges.end() - static_cast<ptrdiff_t>(below(4) ? 0 : below(naive.merges.size() + 1)),
                            {left, right, pool.back()});
    }
    const std::vector<std::string_view> views(naive.tokens.begin(), naive.tokens.end());
    const auto vocabulary = std::make_shared<Vocabulary>(views, naive.merges, naive.rule);
    Encoder encoder(vocabulary, pattern, capacity);

    std::u32string once, text;
    while (input.remaining_bytes() && once.size() < 2000) {
        const size_t choice = below(256);
        const auto point = static_cast<char32_t>(choice == 255 ? below(0x110000) : kAlphabet[choice % kAlphabet.size()]);
        if (point < 0xd800 || point > 0xdfff) once.append(choice >= 234 ? below(70) : 1, point);
    }
    for (size_t i = 0; i < repeats; ++i) text += once;
    const char32_t widest = text.empty() ? 0 : *std::max_element(text.begin(), text.end());
    (widest < 0x100 ? check<uint8_t> : widest < 0x10000 ? check<uint16_t> : check<uint32_t>)(text, naive, encoder, pattern, threads);
    if (damage % 8 < 2) check_sentencepiece(naive, text, damage);
    if (damage % 8 >= 6) check_learning(text, naive, damage % 2 ? vocabulary.get() : nullptr, pattern, uint64_t{damage / 8} << damage % 23);
    return 0;
}
