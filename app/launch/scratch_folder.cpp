#include "app/launch/scratch_folder.h"

#include <cerrno>
#include <cstdlib>

#include "core/storage/local/posix_file.h"

namespace shardwright::launch {

ScratchFolder::ScratchFolder(const std::filesystem::path& parent, std::string_view prefix) {
    const std::filesystem::path place = std::filesystem::absolute(parent.empty() ? "." : parent);
    std::string name = (place / prefix).string() + "XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw system_error("create a folder in", place, errno);
    path_ = name;
}

ScratchFolder::~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

}  // namespace shardwright::launch
