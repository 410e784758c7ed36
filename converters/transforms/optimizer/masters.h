#pragma once

#include <filesystem>
#include <functional>

#include "converters/transforms/optimizer/form.h"
#include "core/checkpoint/select.h"

/// Master copies in the places of the weights that were rounded from them.
namespace shardwright::optimizer {

/// Moves the master copies of `state` into `checkpoint`. Each must round to its weight. A sample that does not is the
/// harm `masters-differ`; unless that is `allowed`, the rest is checked as it is read.
void promote_masters(State& state, Checkpoint& checkpoint, std::span<const std::string> allowed);

/// Does so before a cast to `dtype`. Weights alone get them for float32: the optimizer's, or those of the ZeRO save
/// that the step has beside the weights, which `open` opens. Weights that stay beside their master copies get them for
/// any new dtype, so that they are still what those round to. Copies that the selection excludes are passed over.
void take_masters(Model& model, DType dtype, const Selection& selection, std::span<const std::string> allowed,
                  const std::function<Checkpoint(const std::filesystem::path&)>& open);

/// For each weight without state that is tied to one with state, the name of that one.
[[nodiscard]] std::map<std::string, std::string> tied_to_parameters(const State& state, const Checkpoint& checkpoint);

}  // namespace shardwright::optimizer
