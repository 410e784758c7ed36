#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "converters/api/adapter_request.h"
#include "converters/transforms/translate/translate.h"
#include "core/checkpoint/rename.h"
#include "core/checkpoint/select.h"
#include "core/engine/engine.h"

/// What the command line and the window both call: a request goes in and a plain result comes out. Failures are
/// Errors, and a Progress reports and cancels.
namespace shardwright::api {

struct InputRequest {
    std::filesystem::path path;
    Selection selection = {};
    Renaming renaming = {};
    /// Where `path` is a run: the step to open rather than the latest.
    std::optional<std::int64_t> step = std::nullopt;
    /// As in `recipes::Translation`.
    std::string names = {};
    std::string recipe = {};
    std::filesystem::path hf_assets = {};
    std::optional<std::int64_t> vocab_size = std::nullopt;
    std::vector<AdapterRequest> adapters = {};
    /// The codes of the harms that the user accepts.
    std::vector<std::string> allow = {};

    [[nodiscard]] recipes::Translation translation() const { return {names, recipe, hf_assets, vocab_size}; }
};

/// The request for one of two inputs: the path and options of `side`, added to the options for `both`.
[[nodiscard]] InputRequest combined(const InputRequest& both, const InputRequest& side);

/// The options of `request` as a shell reads them, each after a space. With a `side` such as "left", they are called
/// `--left-include` and so on.
[[nodiscard]] std::string input_arguments(const InputRequest& request, const std::string& side = "");

/// `path` as a shell reads it, and such that it cannot be taken for an option.
[[nodiscard]] std::string path_argument(const std::filesystem::path& path);

/// Merges the request's adapters, lazily. The tensors that they change are rounded to `dtype`, if one is named, rather
/// than to their own. Throws unless all fits and some weight changes.
[[nodiscard]] Checkpoint with_adapters(Checkpoint checkpoint, const InputRequest& request,
                                       const std::string& dtype = "");

/// Merges the adapters, selects by the names in the files, renames, and then translates the names. A caller that is
/// going to write passes a `lineage` to be filled in; then every tensor must be accounted for, so one that no rule
/// takes is always an error.
[[nodiscard]] Checkpoint apply_input_options(Checkpoint checkpoint, const InputRequest& request,
                                             recipes::Lineage* lineage = nullptr);

[[nodiscard]] Checkpoint open_input(const InputRequest& request);

/// Throws if `target` is in, or would replace, what the request's path names. For a run that is more than the one step
/// which is read.
void refuse_target_in_input(const InputRequest& request, const std::filesystem::path& target);

}  // namespace shardwright::api
