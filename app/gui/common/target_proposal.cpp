#include "app/gui/common/target_proposal.h"

#include <unistd.h>

#include <QDir>
#include <algorithm>
#include <optional>

#include "app/gui/common/path_text.h"

namespace shardwright::gui {
namespace {

namespace fs = std::filesystem;

fs::path without_links(const fs::path& path) {
    std::error_code failure;
    const fs::path real = fs::weakly_canonical(path, failure);
    return failure ? path : real;
}

bool lies_in(const fs::path& path, const fs::path& folder) {
    return (without_links(path) / "").native().starts_with((without_links(folder) / "").native());
}

/// As huggingface_hub finds it.
fs::path configured_hub_cache() {
    for (const auto& [variable, below] :
         {std::pair("HF_HUB_CACHE", ""), std::pair("HUGGINGFACE_HUB_CACHE", ""), std::pair("HF_HOME", "hub"),
          std::pair("XDG_CACHE_HOME", "huggingface/hub")}) {
        if (!qEnvironmentVariableIsEmpty(variable)) return to_path(qEnvironmentVariable(variable)) / below;
    }
    return to_path("~/.cache/huggingface/hub");
}

/// The `models--org--name` at or above `path`, in any cache.
std::optional<fs::path> repository_around(const fs::path& path) {
    for (fs::path above = path; above.has_relative_path(); above = above.parent_path()) {
        const std::string name = above.filename().string();
        const bool is_named_so =
            name.starts_with("models--") || name.starts_with("datasets--") || name.starts_with("spaces--");
        if (std::error_code failure; is_named_so && fs::is_directory(above / "snapshots", failure)) return above;
    }
    return std::nullopt;
}

fs::path folder_outside(const fs::path& cache) {
    std::error_code failure;
    fs::path current = fs::current_path(failure);
    const bool is_fit = !failure && ::access(current.c_str(), W_OK) == 0 && !lies_in(current, cache) &&
                        !lies_in(current, configured_hub_cache()) && !repository_around(current);
    if (is_fit) return current;
    return to_path(QDir::homePath());
}

}  // namespace

TargetProposal propose_target(const fs::path& home) {
    std::error_code failure;
    const std::string own_name = (fs::is_directory(home, failure) ? home.filename() : home.stem()).string();
    // Its last part keeps its link: a target beside a link into the cache is not in the cache.
    for (const fs::path& path : {home, without_links(home.parent_path()) / home.filename()}) {
        const std::optional<fs::path> repository = repository_around(path);
        if (!repository) continue;
        const std::string folder_name = repository->filename().string();
        const fs::path within = path.lexically_relative(*repository);
        const bool is_part_of_snapshot = std::distance(within.begin(), within.end()) > 2;
        return {folder_outside(repository->parent_path()),
                folder_name.substr(folder_name.rfind("--") + 2) + (is_part_of_snapshot ? "-" + own_name : "")};
    }
    const fs::path cache = configured_hub_cache();
    return {lies_in(home.parent_path(), cache) ? folder_outside(cache) : home.parent_path(), own_name};
}

}  // namespace shardwright::gui
