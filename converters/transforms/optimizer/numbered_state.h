#pragma once

#include "converters/model/parameter_order.h"

/// An optimizer's state dict as `state_dict()` gives it, with its parameters' numbers for keys.
namespace shardwright::optimizer {

/// Null unless a trainer's optimizer.pt or optimizer.bin is among the side files.
[[nodiscard]] SharedSource optimizer_file_of(const Checkpoint& checkpoint);

/// Makes entries of that file, below `optimizer`, if there is one.
void open_optimizer_file(Checkpoint& checkpoint);

/// The keys of the only state dict among the entries, if it has numbers.
[[nodiscard]] std::optional<KeyPath> find_numbered(const Checkpoint& checkpoint);

/// Gives the state dict at `root` the names of the weights for keys. The weights become those that the optimizer had,
/// as with `take_memory_form`, and are returned.
///
/// Throws "optimizer-unnamed" unless that is proven: by the groups' `param_names`, or as the only way in which each
/// group can have parameters of its shapes in the model's order.
std::vector<ModelMember> name_state(Model& model, const KeyPath& root);

/// Gives the state dict at `root`, which has names for keys, the numbers of its parameters' places in the groups.
void number_state(Checkpoint& checkpoint, const KeyPath& root);

/// Puts `members` in the place of the tensors that they are made of.
void take_memory_form(Checkpoint& checkpoint, std::span<const ModelMember> members);

}  // namespace shardwright::optimizer
