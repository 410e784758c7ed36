#pragma once

#include <cstddef>

namespace shardwright {

/// Asks for large pages for memory that is about to be filled from its start. With small pages, the faults take a third
/// of the time of opening a large index. Does nothing for a small block, or where the system has no such pages.
void prefer_huge_pages(void* memory, std::size_t bytes);

}  // namespace shardwright
