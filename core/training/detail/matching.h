#pragma once

#include "core/training/detail/context.h"
#include "core/training/detail/global_index.h"

namespace shardwright::training::detail {

/// What a checkpoint has for one rank's state. Making it changes nothing in that state.
struct Match {
    /// For each of the state's tensors, the stored one in the dtype and shape that are asked for, or a null source.
    std::vector<Tensor> tensors;
    /// For each of its values, the stored one, or an absent one.
    std::vector<Value> values;
    /// The names, as LoadReport gives them, that the rank asks for, and those of them that are not stored.
    std::set<std::string> asked;
    std::set<std::string> lacking;
    std::vector<std::string> warnings;
};

/// Throws if an entry is stored but damaged, or does not fit.
[[nodiscard]] Match match(const LocalState& local, const Checkpoint& checkpoint, const LoadOptions& options);

/// The two lists of a report, from the names and the `lacking` of all ranks. Throws or logs as the strictness says.
[[nodiscard]] LoadReport judge_names(const Context& context, const Checkpoint& checkpoint,
                                     const std::set<std::string>& asked, const std::set<std::string>& lacking,
                                     const LoadOptions& options);

}  // namespace shardwright::training::detail
