#include "core/storage/local/leftovers.h"

#include <algorithm>

#include "core/base/error.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

fs::path hidden_beside(const fs::path& target, std::string_view suffix) {
    const fs::path entry = target.has_filename() ? target : target.parent_path();
    return entry.parent_path() / fmt::format(".{}{}", entry.filename().string(), suffix);
}

bool is_hidden_with(std::string_view name, std::string_view suffix) {
    return name.starts_with('.') && name.ends_with(suffix);
}

}  // namespace

fs::path workspace_for(const fs::path& target) {
    return hidden_beside(target, inner_workspace_name);
}

fs::path aside_for(const fs::path& target) {
    return hidden_beside(target, inner_aside_name);
}

bool is_leftover_name(std::string_view name) {
    return is_hidden_with(name, inner_workspace_name) || is_hidden_with(name, inner_aside_name);
}

bool has_leftovers(const fs::path& target) {
    return is_present(workspace_for(target)) || is_present(aside_for(target)) ||
           is_present(target / inner_workspace_name);
}

void refuse_leftover(const fs::path& path) {
    std::error_code failure;
    const auto is_workspace = [](const fs::path& name) { return is_hidden_with(name.native(), inner_workspace_name); };
    if (std::ranges::any_of(fs::absolute(path, failure).lexically_normal(), is_workspace)) {
        throw Error(ErrorKind::damaged,
                    "{} is not a checkpoint, but part of a write that is under way or was killed. The next write to "
                    "its target clears it.",
                    path.string());
    }
    if (const fs::path folder = fs::is_directory(path, failure) ? path : path.parent_path();
        is_present(folder / inner_aside_name)) {
        throw Error(ErrorKind::damaged,
                    "{} is not whole: a run is replacing its files, or was killed at that. The next write to it first "
                    "puts the old ones back.",
                    folder.empty() ? "." : folder.string());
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
