#include "core/storage/open_all.h"

#include "core/base/elastic_thread_pool.h"

namespace shardwright {

std::vector<SharedSource> open_all(const Store& store, const std::vector<std::string>& names) {
    std::vector<SharedSource> files(names.size());
    overlapped_for(names.size(), [&](std::size_t i) { files[i] = store.open_or_placeholder(names[i]); });
    return files;
}

}  // namespace shardwright
