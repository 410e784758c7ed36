#include "core/checkpoint/role.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/side_files.h"

namespace shardwright {
namespace {

using Words = std::span<const std::string_view>;

constexpr auto optimizer_keys = std::to_array<std::string_view>({
    "optim",
    "optimizer",
    "optimizers",
    "optim_state",
    "optim_state_dict",
    "optimizer_state",
    "optimizer_states",
    "optimizer_state_dict",
    "optimizer_weights",
    "opt_state",
    "param_groups",
});

constexpr auto moment_keys =
    std::to_array<std::string_view>({"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer"});

/// These count only as the first key, since a model may have a submodule of the same name.
constexpr auto bookkeeping_roots = std::to_array<std::string_view>(
    {"callbacks", "epoch", "extra_state", "global_step", "iteration", "loops", "step", "train_state"});

/// A forecasting model has a scaler of its own, and a diffusion model a sampler and a schedule.
constexpr auto ambiguous_roots = std::to_array<std::string_view>({"sampler", "scaler", "sched", "schedule"});

/// Where trainers put a model's state dict.
constexpr auto model_roots =
    std::to_array<std::string_view>({"model", "module", "state_dict", "model_state", "model_state_dict"});

/// Where they put their settings, which may well have a field called "optimizer".
constexpr auto settings_roots =
    std::to_array<std::string_view>({"args", "cfg", "config", "ds_config", "hparams", "hyper_parameters"});

bool has(Words words, std::string_view word) {
    return std::ranges::find(words, word) != words.end();
}

bool has_any(Words words, Words wanted) {
    return std::ranges::find_first_of(words, wanted) != words.end();
}

/// "opt", "optG" or "optimizer_D", but not "optical".
bool may_name_an_optimizer(std::string_view key) {
    return key.starts_with("optim") || (key.starts_with("opt") && (key.size() == 3 || key[3] < 'a' || key[3] > 'z'));
}

/// A scheduler, a loss scaler, or what finds the next batch.
bool tracks_progress(std::string_view key) {
    static const RE2 pattern(
        R"(((lr_|opt_param_)?sched(ule(rs?)?)?|(grad_|loss_)?scaler|(train_)?(data_?loader|data_?iter(ator)?|sampler)))"
        R"((_state(_dict)?)?|consumed_(train_)?(samples|tokens))");
    return RE2::FullMatch(key, pattern);
}

bool serves_training(const Entry& entry) {
    const auto keys = split(entry.name, '.');
    // Lightning saves its loops, which count the optimizer's steps, even with the weights alone.
    if (has(settings_roots, keys[0]) || keys[0] == "loops") return false;
    return role_of(entry) == Role::optimizer || std::ranges::any_of(keys, tracks_progress);
}

/// A whole training state may have been written into a model's files, but no model has a tensor of such a name.
bool is_a_moment(const Tensor& tensor) {
    const auto keys = split(tensor.name, '.');
    if (has(keys, "opt_state")) return has(keys, "mu") || has(keys, "nu");
    return has_any(keys, moment_keys) && (has(keys, "state") || may_name_an_optimizer(keys.front()));
}

bool is_model_folder(const Checkpoint& checkpoint) {
    static const RE2 usual(R"((model|(pytorch|adapter|diffusion_pytorch)_model)([-.].*)?\.(safetensors|bin))");
    static const RE2 whole(R"(.*\.(safetensors|bin|pth?|json))");
    const auto is_whole = [](const SharedSource& file) { return RE2::FullMatch(file->name(), whole); };
    const auto is_usual = [](const SharedSource& file) { return RE2::FullMatch(file->name(), usual); };
    const auto is_nested = [](const Tensor& tensor) { return tensor.path.size() > 1; };
    return std::ranges::all_of(checkpoint.files, is_whole) &&
           (side_file(checkpoint, "config.json") || std::ranges::any_of(checkpoint.files, is_usual)) &&
           std::ranges::none_of(checkpoint.tensors, is_nested) && std::ranges::none_of(checkpoint.tensors, is_a_moment);
}

/// A state dict's names are single keys, dots and all.
bool is_in_a_state_dict(const Tensor& tensor) {
    return tensor.path.size() == 2 && has(model_roots, tensor.path.front().text) && !is_a_moment(tensor);
}

/// "adam.state." for each "adam.param_groups".
std::set<std::string> optimizer_prefixes(const Checkpoint& checkpoint) {
    std::set<std::string> prefixes;
    for (const Item& item : checkpoint.items) {
        const std::size_t at = ("." + item.name + ".").find(".param_groups.");
        if (at != std::string::npos) prefixes.insert(item.name.substr(0, at) + "state.");
    }
    return prefixes;
}

}  // namespace

Role role_of(std::string_view name) {
    const auto keys = split(name, '.');
    const bool is_parameter = keys.size() > 1 && (keys.back() == "weight" || keys.back() == "bias");
    if (has(settings_roots, keys[0]) && !is_parameter) return Role::bookkeeping;
    if (has_any(keys, optimizer_keys) || has_any(keys, moment_keys)) return Role::optimizer;
    for (std::size_t i = 0; i + 1 < keys.size(); ++i) {
        // An optimizer may have any name, but its state dict always has this key.
        if (keys[i + 1] == "state" && may_name_an_optimizer(keys[i])) return Role::optimizer;
    }
    if (is_parameter || has(keys, "params")) return Role::model;  // Flax keeps its params in its train_state.
    const auto is_rng_state = [](std::string_view key) { return key.substr(0, key.find('/')) == "rng_state"; };
    if (std::ranges::any_of(keys, is_rng_state) || has(bookkeeping_roots, keys[0])) return Role::bookkeeping;
    const bool is_progress = tracks_progress(keys[0]) && !has(ambiguous_roots, keys[0]);
    return has(split(keys[0], '_'), "rng") || is_progress ? Role::bookkeeping : Role::model;
}

Role role_of(const Entry& entry) {
    return entry.role ? *entry.role : role_of(entry.name);
}

void assign_roles(Checkpoint& checkpoint) {
    // A name that tells the truth keeps deciding, so that renaming can make weights of an optimizer's master copies.
    const auto correct = [](Entry& entry, Role role) {
        if (role_of(entry.name) != role) entry.role = role;
    };
    if (is_model_folder(checkpoint)) {
        for (Tensor& tensor : checkpoint.tensors) correct(tensor, Role::model);
        return;
    }
    const std::set<std::string> optimizers = optimizer_prefixes(checkpoint);
    const auto is_in_an_optimizer = [&](const Entry& entry) {
        return std::ranges::any_of(optimizers, [&](const std::string& start) { return entry.name.starts_with(start); });
    };
    const bool has_state_dict = std::ranges::any_of(checkpoint.tensors, is_in_a_state_dict);
    for (Tensor& tensor : checkpoint.tensors) {
        if (is_in_a_state_dict(tensor)) {
            correct(tensor, Role::model);
        } else if (is_in_an_optimizer(tensor)) {
            correct(tensor, Role::optimizer);
        } else if (has_state_dict && tensor.path.size() == 1 && tensor.shape.empty()) {
            correct(tensor, Role::bookkeeping);  // A count of tokens, or a loss.
        }
    }
    for (Item& item : checkpoint.items) {
        if (is_in_an_optimizer(item)) correct(item, Role::optimizer);
    }
}

bool is_training_state(const Tensor& tensor) {
    return role_of(tensor) != Role::model && serves_training(tensor);
}

bool is_training_file(std::string_view name) {
    static const RE2 pattern(
        R"(((rank\d+-of-\d+-)?optim(izer)?|(lr_)?scheduler|scaler|sampler|dataloader|dl_state_dict|rng_state|)"
        R"(random_states|(train|training|recipe)_state)([_.-][\w.-]*)?\.(pt|pth|bin|pkl)|trainer_state\.json|latest|)"
        R"((optim(izer)?(_\d+)?|global_step\d+|dataloader|(data_|train_)?iter|data_iterator)/)");
    return RE2::FullMatch(name, pattern);
}

bool is_training_state_file(std::string_view name) {
    return is_training_file(name) && name != "trainer_state.json" && name != "latest" && !name.starts_with("rng_") &&
           !name.starts_with("random_");
}

std::vector<std::string> training_state_in(const Checkpoint& checkpoint) {
    std::vector<std::string> names;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (is_training_state(tensor)) names.push_back(tensor.name);
    }
    for (const Item& item : checkpoint.items) {
        if (!serves_training(item)) continue;
        const Value value = in_context(fmt::format("'{}'", item.name), item.load);
        const bool is_empty = value.is(ValueKind::none) || (value.has_members() && value.plain().size() == 0);
        if (!is_empty) names.push_back(item.name);
    }
    for (const SharedSource& file : checkpoint.side_files) {
        if (is_training_state_file(file->name())) names.push_back(file->name());
    }
    return names;
}

Diagnostic state_lost(std::string_view cause) {
    return harm("state-lost", "{} Training could not go on from the target as it would from the source.", cause)
        .with({"weights-only", "", "Leave the training state out"});
}

}  // namespace shardwright
