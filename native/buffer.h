// A growable array of plain values. Unlike std::vector it does not zero what it reserves, and a large one grows
// without being copied.
#pragma once

#include <algorithm>
#include <utility>

#include "blocks.h"
#include "platform.h"

namespace tokenbundle {

template <class T>
class Buffer {
public:
    Buffer() = default;
    Buffer(Buffer&& other) noexcept { *this = std::move(other); }
    Buffer& operator=(Buffer&& other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        std::swap(capacity_, other.capacity_);
        return *this;
    }
    ~Buffer() { free_block(data_, capacity_ * sizeof(T)); }

    T* data() const { return data_; }
    T* end() const { return data_ + size_; }
    size_t size() const { return size_; }
    size_t capacity() const { return capacity_; }
    T& operator[](size_t index) const { return data_[index]; }

    // Makes room for `count` more values and gives where they go. `resize` or `end_at` then takes them in.
    T* room(size_t count) {
        if (size_ + count > capacity_) [[unlikely]] grow(std::max(size_ + count, capacity_ + capacity_ / 2));
        return end();
    }
    void resize(size_t size) { size_ = size; }
    void end_at(const T* end) { size_ = static_cast<size_t>(end - data_); }
    void append(const T* values, size_t count) {
        std::copy_n(values, count, room(count));
        size_ += count;
    }
    void shrink() { reallocate(size_ + 1); }

private:
    TB_NOINLINE void grow(size_t capacity) {
        constexpr size_t kPerPage = kHugePage / sizeof(T);
        reallocate(capacity < kPerPage ? capacity : (capacity + kPerPage - 1) / kPerPage * kPerPage);
    }
    void reallocate(size_t capacity) {
        data_ = static_cast<T*>(resize_block(data_, capacity_ * sizeof(T), capacity * sizeof(T)));
        capacity_ = capacity;
    }

    T* data_ = nullptr;
    size_t size_ = 0;
    size_t capacity_ = 0;
};

// A hash table's memory: a fixed number of values, aligned to a cache line or, when large, to a huge page.
template <class T>
class Table {
public:
    Table() = default;
    Table(size_t size, const T& fill) : size_(size) {
        const size_t bytes = size * sizeof(T), alignment = bytes >= kHugePage ? kHugePage : 64;
        uint8_t* start = memory_.room(bytes + alignment);
        data_ = reinterpret_cast<T*>(start + (alignment - reinterpret_cast<uintptr_t>(start) % alignment) % alignment);
        std::fill_n(data_, size, fill);
    }
    T* data() const { return data_; }
    size_t size() const { return size_; }
    T& operator[](size_t index) const { return data_[index]; }

private:
    Buffer<uint8_t> memory_;
    T* data_ = nullptr;
    size_t size_ = 0;
};

}  // namespace tokenbundle
