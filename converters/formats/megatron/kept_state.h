#pragma once

#include <functional>

#include "core/checkpoint/checkpoint.h"
#include "core/checkpoint/value_builder.h"

/// Telling the kinds of Megatron's training state by name, and leaving out those that a target cannot hold.
namespace shardwright::megatron {

using NameTest = std::function<bool(const std::string&)>;

[[nodiscard]] bool is_optimizers(const std::string& name);
/// The optimizer's state, or that of its learning rate, which is of no use without it.
[[nodiscard]] bool goes_with_optimizer(const std::string& name);
[[nodiscard]] bool is_rng_state(const std::string& name);
[[nodiscard]] bool is_of_a_rank_folder(const std::string& name);

[[nodiscard]] bool has_entry(const Checkpoint& checkpoint, const NameTest& test);

/// Leaves out the entries that `is_left_out` takes. Losing training state in that way is a harm.
void leave_out(Checkpoint& checkpoint, std::string_view reason, Omission::Kind kind, const NameTest& is_left_out);

/// Megatron-FSDP and torch_dist keep the state of each rank in forms that the other cannot read.
void leave_out_rank_state(Checkpoint& checkpoint);

void add_unless_present(Checkpoint& checkpoint, const std::string& name,
                        const std::function<ValueBuilder::Id(ValueBuilder&)>& make);

}  // namespace shardwright::megatron
