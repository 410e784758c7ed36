#include "core/base/huge_pages.h"

#include <sys/mman.h>

#include <memory>

namespace shardwright {

void prefer_huge_pages(void* memory, std::size_t bytes) {
    constexpr std::size_t page = std::size_t{2} << 20;
    if (bytes < 4 * page || std::align(page, page, memory, bytes) == nullptr) return;
    ::madvise(memory, bytes / page * page, MADV_HUGEPAGE);
}

}  // namespace shardwright
