// The engine without Python, to run on another processor. It reads strings, each as its size and a line end and then its
// bytes: a pattern's name, the tokens, an empty string, and texts. It prints each text's ids on each instruction set.
#include <iostream>

#include "../../native/encoder.h"

using namespace tokenbundle;

int main() {
    std::vector<std::string> strings;
    for (size_t size; std::cin >> size && std::cin.get();) std::cin.read(strings.emplace_back(size, '\0').data(), static_cast<std::streamsize>(size));
    const auto gap = std::find(strings.begin(), strings.end(), "");
    const std::vector<std::string_view> tokens(strings.begin() + 1, gap);
    Encoder encoder(std::make_shared<Vocabulary>(tokens, std::span<const Merge>(), MergeRule::kByRank), *pattern_named(strings[0]), 1 << 16);
    std::cout << vector_set() << '\n';
    for (const bool vectors : {true, false}) {
        use_vectors = vectors;
        for (auto text = gap + 1; text != strings.end(); ++text) {
            const Item item{{text->data(), text->size(), Text::kUtf8}};
            const Rows rows = encoder.encode({&item, 1}, kNoLimit, 1);
            for (const Id id : rows[0]) std::cout << id << ' ';
            std::cout << '\n';
        }
    }
}
