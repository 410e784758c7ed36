#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "converters/transforms/translate/translate.h"
#include "core/checkpoint/rename.h"
#include "core/checkpoint/select.h"
#include "core/engine/engine.h"

/// What the command line and the window both call: a request goes in and a plain result comes out. Failures are
/// Errors, and a Progress reports and cancels.
namespace shardwright::api {

struct AdapterRequest {
    std::filesystem::path path;
    /// Multiplies the update; 1 if not given. A negative one takes the adapter out.
    std::optional<double> scale = std::nullopt;
    /// In place of the adapter's own. Needed where it records none, as with Tunix.
    std::optional<double> alpha = std::nullopt;
    /// The user's word that the base is the one that PiSSA, OLoRA or their like rewrote before training.
    bool is_base_rewritten = false;
};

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
    /// The files of families that are not built in.
    std::vector<std::filesystem::path> families = {};
    /// A Hugging Face model that supplies the parts which the trainer never had. It stands for `hf_assets` too.
    std::filesystem::path fill_from = {};

    [[nodiscard]] recipes::Translation translation() const { return {names, recipe, hf_assets, vocab_size, families}; }
};

/// The request for one of two inputs: the path and options of `side`, added to the options for `both`.
[[nodiscard]] InputRequest combined(const InputRequest& both, const InputRequest& side);

/// The model of an opened checkpoint as it is stored, by the request's families.
[[nodiscard]] Model described(Checkpoint checkpoint, const InputRequest& request);

/// Takes an opened checkpoint through the pipeline, as far as looking at it needs.
[[nodiscard]] Model model_of(Checkpoint checkpoint, const InputRequest& request);
[[nodiscard]] Model model_of(Model stored, const InputRequest& request);
/// Only the checkpoint of that.
[[nodiscard]] Checkpoint apply_input_options(Checkpoint checkpoint, const InputRequest& request);

[[nodiscard]] Checkpoint open_input(const InputRequest& request);

/// Throws if `target` is in, or would replace, what the request's path names. For a run that is more than the one step
/// which is read.
void refuse_target_in_input(const InputRequest& request, const std::filesystem::path& target);

}  // namespace shardwright::api
