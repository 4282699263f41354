// Turns ids back into bytes. A token of up to 15 bytes lies in one 16-byte slot, which is copied whole.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "buffer.h"

namespace tokenbundle {

class Decoder {
public:
    // A token whose data() is null is an id that the table lacks.
    explicit Decoder(std::span<const std::string_view> tokens) : slots_(tokens.size()) {
        for (size_t id = 0; id < tokens.size(); ++id) {
            Slot& slot = slots_[id];
            if (!tokens[id].data()) {
                slot.size = kAbsent;
            } else if (tokens[id].size() <= sizeof slot.bytes) {
                slot.size = static_cast<uint8_t>(tokens[id].copy(slot.bytes, sizeof slot.bytes));
            } else {
                const uint64_t index = long_tokens_.size();
                std::memcpy(slot.bytes, &index, sizeof index);
                slot.size = kLong;
                long_tokens_.emplace_back(tokens[id]);
            }
        }
    }

    // Appends the bytes of `count` ids, which `id_at(i)` gives. False if the table lacks one.
    template <class IdAt>
    bool decode(size_t count, const IdAt& id_at, Buffer<char>& bytes) const {
        const Slot* const slots = slots_.data();
        const size_t size = slots_.size();
        char* out = bytes.room(count * sizeof(Slot) + 1);
        for (size_t i = 0; i < count; ++i) {
            const uint64_t id = id_at(i);
            if (id >= size) return false;
            const Slot& slot = slots[id];
            if (slot.size < kLong) [[likely]] {
                std::memcpy(out, &slot, sizeof slot);
                out += slot.size;
                continue;
            }
            if (slot.size == kAbsent) return false;
            const std::string& token = long_tokens_[load64(slot.bytes)];
            bytes.end_at(out);
            out = std::copy(token.begin(), token.end(), bytes.room(token.size() + (count - i) * sizeof(Slot)));
        }
        bytes.end_at(out);
        return true;
    }

private:
    static constexpr uint8_t kLong = 254, kAbsent = 255;
    struct alignas(16) Slot {
        char bytes[15];
        uint8_t size;
    };
    std::vector<Slot> slots_;
    std::vector<std::string> long_tokens_;
};

}  // namespace tokenbundle
