// A growable array of plain values. Unlike std::vector it does not zero what it reserves, it grows in place where the
// allocator can, and it asks for huge pages: faulting in 4 KB pages costs as much as encoding does.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

#include "platform.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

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
    ~Buffer() { std::free(data_); }

    T* data() const { return data_; }
    T* end() const { return data_ + size_; }
    size_t size() const { return size_; }
    size_t capacity() const { return capacity_; }
    T& operator[](size_t index) const { return data_[index]; }

    // Makes room for `count` more values and gives where they go. `resize` or `end_at` then takes them in.
    T* room(size_t count) {
        if (size_ + count > capacity_) [[unlikely]] reallocate(std::max(size_ + count, capacity_ + capacity_ / 2));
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
    TB_NOINLINE void reallocate(size_t capacity) {
        void* memory = std::realloc(static_cast<void*>(data_), capacity * sizeof(T));
        if (!memory) throw std::bad_alloc();
        data_ = static_cast<T*>(memory);
#ifdef MADV_HUGEPAGE
        if (capacity > capacity_ && capacity * sizeof(T) >= (2 << 20)) {
            const size_t before = reinterpret_cast<uintptr_t>(memory) % 4096;
            madvise(static_cast<char*>(memory) - before, capacity * sizeof(T) + before, MADV_HUGEPAGE);
        }
#endif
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
        const size_t bytes = size * sizeof(T), alignment = bytes >= (2 << 20) ? 2 << 20 : 64;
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
