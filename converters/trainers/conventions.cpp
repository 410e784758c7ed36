#include "converters/trainers/conventions.h"

#include <sys/stat.h>

namespace shardwright::runs {

Step& add_step(Run& run, const std::string& name, std::optional<std::int64_t> number) {
    Step step{.path = run.folder / name, .convention = run.convention, .number = number};
    struct stat status{};
    if (::stat(step.path.c_str(), &status) == 0 || ::lstat(step.path.c_str(), &status) == 0) {
        step.time += std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec);
    }
    return run.steps.emplace_back(std::move(step));
}

std::string missing_index(const fs::path& folder) {
    const Folder names(folder);
    if (names.is_empty()) return "it holds no weights";
    if (!names.file_like("*.distcp").empty() && names.file_like("*.metadata").empty()) {
        return "its .distcp files have no .metadata";
    }
    if (names.has_file("common.pt") && !names.has_file("metadata.json")) {
        return "it has no metadata.json, which Megatron writes last";
    }
    return "";
}

Contents parts_of(const fs::path& step) {
    if (is_there(step / "trainer_state.json")) return transformers.contents({step});
    const Folder actor(step / "actor");
    if (!actor.has_folder("dist_ckpt") && actor.file_like("*_world_size_*_rank_*.pt").empty()) return {step};
    const auto inside = [&](const char* role) {
        return is_folder(step / role / "dist_ckpt") ? step / role / "dist_ckpt" : step / role;
    };
    Contents contents{inside("actor")};
    if (is_folder(step / "critic")) contents.companions.push_back(inside("critic"));
    return contents;
}

Contents whole_step(const Step& step) {
    return parts_of(step.path);
}

}  // namespace shardwright::runs
