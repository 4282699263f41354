// Memory for buffers. Faulting in 4 KB pages costs as much as encoding does, so on Linux a large block is a mapping of
// its own, in whole huge pages. From malloc, its first and last 2 MB and each place where it grew would have small ones.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace tokenbundle {

constexpr size_t kHugePage = 2 << 20;

// For memory from another allocator that is about to be filled.
inline void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
    if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, memory, bytes)) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

// A block is null when its size is 0.
inline void free_block(void* block, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
    if (bytes >= kHugePage) return static_cast<void>(munmap(block, bytes));
#endif
    std::free(block);
}

// Keeps the contents, as realloc does. If it throws, the block is as it was.
inline void* resize_block(void* block, [[maybe_unused]] size_t bytes, size_t new_bytes) {
#ifdef __linux__
    if (bytes >= kHugePage || new_bytes >= kHugePage) {
        const bool remap = bytes >= kHugePage && new_bytes >= kHugePage;
        void* const moved = remap                    ? mremap(block, bytes, new_bytes, MREMAP_MAYMOVE)
                            : new_bytes >= kHugePage ? mmap(nullptr, new_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                                     : std::malloc(new_bytes);
        if (!moved || moved == MAP_FAILED) throw std::bad_alloc();
        if (remap) return moved;
        if (new_bytes >= kHugePage) madvise(moved, new_bytes, MADV_HUGEPAGE);
        if (block) std::memcpy(moved, block, std::min(bytes, new_bytes));
        free_block(block, bytes);
        return moved;
    }
#endif
    void* const moved = std::realloc(block, new_bytes);
    if (!moved) throw std::bad_alloc();
    return moved;
}

}  // namespace tokenbundle
