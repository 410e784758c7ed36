#pragma once

/// The front door for trainers: core's saving and loading, with the formats filled in. docs/library.md walks through
/// it.

#include "converters/trainers/resume.h"
#include "converters/transforms/translate/translate.h"
#include "core/base/error.h"
#include "core/training/manager.h"

namespace shardwright::training {

[[nodiscard]] const Backend& all_formats();

/// For `LoadOptions::transform`: gives a model the state's names through the recipes, as in `{.names = "megatron"}`.
[[nodiscard]] std::function<Checkpoint(Checkpoint)> translated(recipes::Translation translation);

class Checkpointer : public BasicCheckpointer {
public:
    explicit Checkpointer(Communicator& ranks = single_process(), CheckpointerOptions options = {})
        : BasicCheckpointer(all_formats(), ranks, std::move(options)) {}

    /// Loads what `resume` chose: all of a step that is resumed, only the weights for a new run, an adapter over its
    /// base, and nothing for a start from scratch.
    LoadReport restore(State& state, const runs::Resumption& chosen, LoadOptions options = {});
};

class CheckpointManager : public BasicCheckpointManager {
public:
    explicit CheckpointManager(std::filesystem::path root, Communicator& ranks = single_process(),
                               ManagerOptions options = {})
        : BasicCheckpointManager(all_formats(), std::move(root), ranks, std::move(options)) {}
};

}  // namespace shardwright::training
