#include "tests/fuzz/seeds.h"

#include <algorithm>

#include "core/base/text.h"
#include "tests/support/files.h"
#include "tests/support/places.h"

namespace shardwright::fuzz {

namespace fs = std::filesystem;

std::vector<fs::path> fixture_paths(const std::string& pattern, std::size_t most_bytes) {
    std::vector<fs::path> paths;
    const fs::path root = test::corpus_folder().parent_path();
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
        const bool is_wanted = glob_matches(pattern, entry.path().string().substr(root.string().size()));
        if (is_wanted && entry.is_regular_file() && entry.file_size() <= most_bytes) paths.push_back(entry);
    }
    std::ranges::sort(paths);
    return paths;
}

Seeds fixtures(const std::string& pattern, std::size_t most_bytes) {
    Seeds seeds;
    for (const fs::path& path : fixture_paths(pattern, most_bytes)) seeds.push_back(test::read_file(path));
    return seeds;
}

}  // namespace shardwright::fuzz
