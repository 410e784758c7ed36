#pragma once

#include <filesystem>

#include "converters/trainers/folder.h"
#include "core/write/planned_write.h"

namespace shardwright::api {

/// `--to verl`: a step of verl's, or one of its models, for a job on other ranks.
class VerlTarget {
public:
    [[nodiscard]] static bool takes(const Checkpoint& source);

    /// Throws unless `source` is one. Takes the layout out of `options`, since verl's own rules cut the tensors.
    VerlTarget(Checkpoint& source, ConversionOptions& options);

    /// Makes `result`, which is of the actor, the whole step. Returns what writes it. A `target` that is not called as
    /// a step becomes a run with that one step.
    [[nodiscard]] const Format& arrange(Checkpoint& result, const std::filesystem::path& target) const;

private:
    void add_role(Checkpoint& step, Checkpoint role, const std::string& path) const;
    void fit_loaders(Checkpoint& step) const;
    void add_critic(Checkpoint& step, bool is_actor_changed) const;
    void place_in_run(Checkpoint& step, const std::filesystem::path& target) const;

    runs::Folder folder_;
    std::map<std::string, DType> opened_;
    /// "actor/", or "" if the step is its only model's folder.
    std::string actor_;
    std::optional<Mesh> mesh_;
};

}  // namespace shardwright::api
