#include "core/checkpoint/role.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <map>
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
constexpr auto model_roots = std::to_array<std::string_view>(
    {"model", "module", "net", "network", "state_dict", "model_state", "model_state_dict"});

/// Where they put their settings, which may well have a field called "optimizer".
constexpr auto settings_roots =
    std::to_array<std::string_view>({"args", "cfg", "config", "ds_config", "hparams", "hyper_parameters"});

bool has(Words words, std::string_view word) {
    return std::ranges::find(words, word) != words.end();
}

bool has_any(Words words, Words wanted) {
    return std::ranges::find_first_of(words, wanted) != words.end();
}

/// Flax, Haiku and Keras join keys with slashes.
std::vector<std::string_view> keys_of_name(std::string_view name) {
    std::vector<std::string_view> keys;
    for (std::size_t end = 0; end != std::string_view::npos; name.remove_prefix(end + 1)) {
        end = name.find_first_of("./");
        keys.push_back(name.substr(0, end));
    }
    return keys;
}

bool is_parameter_key(std::string_view key) {
    return key == "weight" || key == "bias";
}

/// "opt", "optG" or "optimizer_D", but not "optical".
bool may_name_an_optimizer(std::string_view key) {
    return key.starts_with("optim") || (key.starts_with("opt") && (key.size() == 3 || key[3] < 'a' || key[3] > 'z'));
}

/// Such a key may also name a submodule, as "opt" does one of Meta's models, so it needs further evidence.
bool may_hold_an_optimizer(std::string_view key) {
    static const RE2 pattern(R"((\w+_)?(?i:opt|optim(izer)?s?|adamw?|sgd|rmsprop|adafactor|adagrad|muon))"
                             R"((_\w+|[A-Z]|\d+)?)");
    return RE2::FullMatch(key, pattern);
}

/// "adam.v.fc.weight" and "opt.0.nu.w", but not "opt.model.decoder.fc1.weight" or "opt.v.weight".
bool starts_as_optimizer_state(std::string_view name) {
    static const RE2 state(R"(([^./]+)[./](?:\d+[./])?(?:m|v|t|mu|nu|step|count|momentum|velocity)([./].*)?)");
    static const RE2 masters(R"(((fp32_)?(master|main)|fp32)_(param(eter)?s?|weights)([./].*)?)");
    std::string root;
    std::string rest;
    return RE2::FullMatch(name, masters) || (RE2::FullMatch(name, state, &root, &rest) && may_hold_an_optimizer(root) &&
                                             rest != ".weight" && rest != ".bias");
}

bool is_optimizer_file(std::string_view name) {
    static const RE2 pattern(R"((rank\d+-of-\d+-)?(optim(izer)?s?|opt_states?)([_.-][\w.-]*)?)"
                             R"(\.(pt|pth|bin|pkl|pickle|ckpt|safetensors|msgpack|npz|npy|h5|tar))");
    return RE2::FullMatch(name, pattern);
}

/// A scheduler, a loss scaler, or what finds the next batch.
bool tracks_progress(std::string_view key) {
    static const RE2 pattern(
        R"(((lr_|opt_param_)?sched(ule(rs?)?)?|(grad_|loss_)?scaler|(train_)?(data_?loader|data_?iter(ator)?|sampler)))"
        R"((_state(_dict)?)?|consumed_(train_)?(samples|tokens))");
    return RE2::FullMatch(key, pattern);
}

bool serves_training(const Entry& entry) {
    const auto keys = keys_of_name(entry.name);
    // Lightning saves its loops, which count the optimizer's steps, even with the weights alone.
    if (has(settings_roots, keys[0]) || keys[0] == "loops") return false;
    return role_of(entry) == Role::optimizer || std::ranges::any_of(keys, tracks_progress);
}

/// A whole training state may have been written into a model's files, but no model has a tensor of such a name.
bool is_a_moment(const Tensor& tensor) {
    const auto keys = keys_of_name(tensor.name);
    if (has(keys, "opt_state")) return has(keys, "mu") || has(keys, "nu");
    // A parameter has no members, so what lies below one is about it.
    const bool is_below_a_parameter = std::any_of(keys.begin(), keys.end() - 1, is_parameter_key);
    if (has_any(keys, moment_keys)) {
        return is_below_a_parameter || has(keys, "state") || may_name_an_optimizer(keys.front());
    }
    return keys.size() > 1 && has(optimizer_keys, keys[0]) &&
           (is_below_a_parameter || keys[1] == "step" || (keys[1] == "state" && !is_parameter_key(keys.back())));
}

/// In any format: a model keeps its config.json and its flat names when it is converted.
bool is_model_folder(const Checkpoint& checkpoint) {
    static const RE2 usual(R"((model|(pytorch|adapter|diffusion_pytorch)_model)([-.].*)?\.(safetensors|bin))");
    static const RE2 whole(R"(.*\.(safetensors|bin|pth?|json))");
    const auto is_whole = [](const SharedSource& file) { return RE2::FullMatch(file->name(), whole); };
    const auto is_usual = [](const SharedSource& file) { return RE2::FullMatch(file->name(), usual); };
    const auto is_nested = [](const Tensor& tensor) { return tensor.path.size() > 1; };
    const auto is_optimizers = [](const Item& item) { return role_of(item.name) == Role::optimizer; };
    if (std::ranges::any_of(checkpoint.tensors, is_nested) || std::ranges::any_of(checkpoint.tensors, is_a_moment)) {
        return false;
    }
    const bool has_config = side_file(checkpoint, "config.json") != nullptr;
    if (std::ranges::all_of(checkpoint.files, is_whole)) {
        return has_config || std::ranges::any_of(checkpoint.files, is_usual);
    }
    return has_config && !checkpoint.settings && std::ranges::none_of(checkpoint.items, is_optimizers);
}

/// A state dict's names are single keys, dots and all.
bool is_in_a_state_dict(const Tensor& tensor) {
    return tensor.path.size() == 2 && has(model_roots, tensor.path.front().text) && !is_a_moment(tensor);
}

/// The roles of what a trainer saved beside a state dict, by first key: an optimizer under a name of its own, or
/// single numbers such as a count of tokens and a loss scale.
std::map<std::string, Role> roles_beside_state_dict(const Checkpoint& checkpoint) {
    std::map<std::string, Role> roles;
    if (std::ranges::none_of(checkpoint.tensors, is_in_a_state_dict)) return roles;
    std::set<std::string> modules;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (tensor.path.empty()) continue;
        const std::string& root = tensor.path.front().text;
        const bool is_parameter = is_parameter_key(keys_of_name(tensor.name).back());
        const bool is_number = std::ranges::all_of(tensor.shape, [](std::int64_t extent) { return extent == 1; });
        if (is_parameter || !is_number) modules.insert(root);
        // A second state dict, as of a model called "opt", has its parameters right below its key.
        const bool is_state = may_hold_an_optimizer(root) && tensor.path.size() > 2 && !is_parameter;
        if (is_state) roles[root] = Role::optimizer;
        roles.try_emplace(root, Role::bookkeeping);
    }
    std::erase_if(roles,
                  [&](const auto& root) { return root.second == Role::bookkeeping && modules.contains(root.first); });
    return roles;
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
    const auto keys = keys_of_name(name);
    const bool is_parameter = keys.size() > 1 && is_parameter_key(keys.back());
    if (has(settings_roots, keys[0]) && !is_parameter) return Role::bookkeeping;
    if (has_any(keys, optimizer_keys) || has_any(keys, moment_keys) || starts_as_optimizer_state(name)) {
        return Role::optimizer;
    }
    for (std::size_t i = 0; i + 1 < keys.size(); ++i) {
        // An optimizer may have any name, but its state dict always has this key.
        if (keys[i + 1] == "state" && may_name_an_optimizer(keys[i])) return Role::optimizer;
    }
    // MaxText's step counter and its RNG streams, one of which is called "params".
    if (name == "items.step" || (has(keys, "nnx_aux") && has(keys, "rngs"))) return Role::bookkeeping;
    if (is_parameter || has(keys, "params")) return Role::model;  // Flax keeps its params in its train_state.
    if (has(keys, "rng_state") || has(bookkeeping_roots, keys[0])) return Role::bookkeeping;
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
    const bool is_all_optimizer = checkpoint.files.size() == 1 && is_optimizer_file(checkpoint.files.front()->name());
    if (!is_all_optimizer && is_model_folder(checkpoint)) {
        for (Tensor& tensor : checkpoint.tensors) correct(tensor, Role::model);
        return;
    }
    const std::set<std::string> optimizers = optimizer_prefixes(checkpoint);
    const auto is_in_an_optimizer = [&](const Entry& entry) {
        return std::ranges::any_of(optimizers, [&](const std::string& start) { return entry.name.starts_with(start); });
    };
    const std::map<std::string, Role> beside = roles_beside_state_dict(checkpoint);
    for (Tensor& tensor : checkpoint.tensors) {
        if (is_in_a_state_dict(tensor)) {
            correct(tensor, Role::model);
        } else if (is_in_an_optimizer(tensor) || (is_all_optimizer && role_of(tensor.name) == Role::model)) {
            correct(tensor, Role::optimizer);
        } else if (!tensor.path.empty() && beside.contains(tensor.path.front().text) &&
                   role_of(tensor.name) == Role::model) {
            tensor.role = beside.at(tensor.path.front().text);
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
        R"(((lr_)?scheduler|scaler|sampler|dataloader|dl_state_dict|rng_state|random_states|custom_checkpoint))"
        R"(([_.-][\w.-]*)?\.(pt|pth|bin|pkl)|)"
        R"((train|trainer|training|recipe)_state([_.-][\w.-]*)?\.(pt|pth|bin|pkl|ckpt|safetensors|msgpack)|)"
        R"(trainer_state\.json|latest|)"
        R"(((optim(izer)?s?([_-]states?)?|opt_states?)([_-]?\d+)?|global_step\d+|dataloader|(data_|train_)?iter|)"
        R"(data_iterator)/)");
    return is_optimizer_file(name) || RE2::FullMatch(name, pattern);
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
