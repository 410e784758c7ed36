#include "core/storage/local/leftovers.h"

#include <algorithm>

#include "core/base/error.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view workspace_suffix = ".shardwright-partial";
constexpr std::string_view aside_suffix = ".shardwright-replaced";

fs::path hidden_beside(const fs::path& target, std::string_view suffix) {
    const fs::path entry = target.has_filename() ? target : target.parent_path();
    return entry.parent_path() / fmt::format(".{}{}", entry.filename().string(), suffix);
}

bool is_hidden_with(std::string_view name, std::string_view suffix) {
    return name.starts_with('.') && name.ends_with(suffix);
}

}  // namespace

fs::path workspace_for(const fs::path& target) {
    return hidden_beside(target, workspace_suffix);
}

fs::path aside_for(const fs::path& target) {
    return hidden_beside(target, aside_suffix);
}

bool is_leftover_name(std::string_view name) {
    return is_hidden_with(name, workspace_suffix) || is_hidden_with(name, aside_suffix);
}

bool has_leftovers(const fs::path& target) {
    return is_present(workspace_for(target)) || is_present(aside_for(target));
}

void refuse_leftover(const fs::path& path) {
    std::error_code failure;
    const auto is_workspace = [](const fs::path& name) { return is_hidden_with(name.native(), workspace_suffix); };
    if (std::ranges::any_of(fs::absolute(path, failure).lexically_normal(), is_workspace)) {
        throw Error(ErrorKind::damaged,
                    "{} is not a checkpoint, but part of a write that is under way or was killed. The next write to "
                    "its target clears it.",
                    path.string());
    }
    if (!is_present(path) && is_present(aside_for(path))) {
        throw Error(ErrorKind::not_found,
                    "{} is absent, since a run was killed while replacing it. It is whole as {}: rename that back.",
                    path.string(), aside_for(path).string());
    }
}

bool is_present(const fs::path& path) {
    std::error_code absent;
    return fs::exists(fs::symlink_status(path, absent));
}

}  // namespace shardwright
