#include "tests/support/torch_archive.h"

#include <vector>

#include "converters/containers/zip/layout.h"
#include "core/storage/crc32.h"

namespace shardwright::test {

std::string torch_archive(std::string_view pickle) {
    static const std::string storage(1024, '\1');
    zip::Layout layout;
    std::string archive;
    std::vector<std::uint32_t> crcs;
    const auto add = [&](const std::string& name, std::string_view content) {
        crcs.push_back(crc_of(content));
        archive.append(layout.header(layout.add("archive/" + name, std::ssize(content)), crcs.back())).append(content);
    };
    add("data.pkl", pickle);
    for (int key = 0; key < 6; ++key) add("data/" + std::to_string(key), storage);
    return archive + layout.directory(crcs);
}

}  // namespace shardwright::test
