#include "core/checkpoint/role.h"

#include <algorithm>
#include <array>

#include "core/base/text.h"

namespace shardwright {
namespace {

constexpr auto optimizer_keys = std::to_array<std::string_view>({
    "optim",
    "optimizer",
    "optimizers",
    "optim_state",
    "optim_state_dict",
    "optimizer_state",
    "optimizer_states",
    "optimizer_state_dict",
    "opt_state",
    "param_groups",
    "exp_avg",
    "exp_avg_sq",
    "max_exp_avg_sq",
    "momentum_buffer",
});

/// These count only as the first key, since a model may have a submodule of the same name.
constexpr auto bookkeeping_roots = std::to_array<std::string_view>({
    "callbacks",
    "dataloader",
    "epoch",
    "extra_state",
    "global_step",
    "iteration",
    "loops",
    "lr_scheduler",
    "lr_schedulers",
    "scheduler",
    "step",
    "train_state",
});

bool has(std::span<const std::string_view> words, std::string_view word) {
    return std::ranges::find(words, word) != words.end();
}

}  // namespace

Role role_of(std::string_view name) {
    const auto keys = split(name, '.');
    for (std::size_t i = 0; i < keys.size(); ++i) {
        // An optimizer may have any name, such as opt or optimizer_G, but its state dict always has this key.
        const bool leads_to_state = keys[i].starts_with("opt") && i + 1 < keys.size() && keys[i + 1] == "state";
        if (leads_to_state || has(optimizer_keys, keys[i])) return Role::optimizer;
    }
    if (keys.size() > 1 && (keys.back() == "weight" || keys.back() == "bias")) return Role::model;
    if (has(keys, "params")) return Role::model;  // Flax keeps them in its train_state.
    if (has(keys, "rng_state")) return Role::bookkeeping;
    return has(bookkeeping_roots, keys[0]) || has(split(keys[0], '_'), "rng") ? Role::bookkeeping : Role::model;
}

}  // namespace shardwright
