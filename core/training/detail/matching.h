#pragma once

#include "core/training/detail/context.h"
#include "core/training/detail/global_index.h"

namespace shardwright::training::detail {

/// What a checkpoint has for one rank's state. Making it changes nothing in that state.
struct LoadMatch {
    /// For each of the state's tensors, the stored one in the dtype and shape that are asked for, or a null source.
    std::vector<Tensor> tensors;
    /// For each of its values, the stored one, or an absent one.
    std::vector<Value> values;
    /// The names, as LoadReport gives them, that the rank asks for, and those of them that are not stored.
    std::set<std::string> asked;
    std::set<std::string> lacking;
    std::vector<std::string> warnings;
};

/// Throws if an entry is stored but damaged or harmed, or does not fit.
[[nodiscard]] LoadMatch match(const LocalState& local, const Checkpoint& checkpoint, const LoadOptions& options);

/// For each tensor of all ranks, what their Matches have. All of those must have been made without an Error.
[[nodiscard]] std::vector<Tensor> match_all(const GlobalIndex& wanted, const Checkpoint& checkpoint,
                                            const LoadOptions& options);

/// Replaces the state's values, and gives Stateful objects their state back.
void hand_over(const LoadMatch& found, const LocalState& local);

/// The names of a state's entries, for `add_names` on other ranks.
[[nodiscard]] std::string pack_names(const LocalState& local);
void add_names(std::string_view packed, std::set<std::string>& names);

/// What `judge` needs of one rank's Match.
[[nodiscard]] std::string pack_findings(const LoadMatch& found);

/// The two lists of a report, from the names and the findings of all ranks. Throws or logs as the strictness says.
[[nodiscard]] LoadReport judge(const Checkpoint& checkpoint, const std::set<std::string>& asked,
                               const std::vector<std::string>& findings, const LoadOptions& options, const Log& log);

}  // namespace shardwright::training::detail
