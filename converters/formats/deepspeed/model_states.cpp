#include "converters/formats/deepspeed/model_states.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "converters/formats/deepspeed/experts.h"
#include "converters/formats/torch/saved_array.h"
#include "converters/formats/torch/state_walk.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"

namespace shardwright::deepspeed {
namespace {

using Parameters = std::map<std::string, const Tensor*>;

/// The file's state dict as it is. The model's entries share the top level with others, so the dict itself is let go.
Checkpoint state_dict_of(RankFile& file) {
    Checkpoint state;
    for (torch::SavedEntry& saved : torch::saved_entries(member(file.root(), "module"), {})) {
        if (saved.path.empty()) throw Error(ErrorKind::damaged, "its 'module' is not a state dict");
        saved.path.front() = {saved.path.front().text};
        file.add_to(state, std::move(saved.path), saved.value);
    }
    return state;
}

/// What is tied within the first expert is tied within each.
void add_experts_aliases(Parameters& parameters, std::string_view alias, std::string_view original) {
    const auto from = ExpertName::of(alias);
    const auto to = ExpertName::of(original);
    if (!from || !to || from->number != 0 || to->number != 0) return;
    for (std::int64_t expert = 1; parameters.contains(to->numbered(expert)); ++expert) {
        parameters.emplace(from->numbered(expert), parameters.at(to->numbered(expert)));
    }
}

/// An alias never displaces a parameter: DeepSpeed finds aliases by address, which an empty parameter shares with its
/// neighbour.
void add_aliases(Parameters& parameters, const RankFile& file, const Checkpoint& state, int stage) {
    const ValueRef shared = optional_member(file.root(), "shared_params");
    for (std::size_t i = 0; shared.is(ValueKind::dict) && i < shared.size(); ++i) {
        const auto original = parameters.find(std::string(shared[i].as_string()));
        if (original == parameters.end()) continue;
        parameters.emplace(shared.key(i).as_string(), original->second);
        add_experts_aliases(parameters, shared.key(i).as_string(), original->first);
    }
    if (stage == 3) return;
    // `shared_params` misses a module that its parent holds twice, but the state dict has the same view for both.
    std::map<const TensorSource*, const Tensor*> by_view;
    for (const Tensor& tensor : state.tensors) {
        if (parameters.contains(tensor.name)) by_view.emplace(tensor.source.get(), parameters.at(tensor.name));
    }
    for (const Tensor& tensor : state.tensors) {
        if (by_view.contains(tensor.source.get())) parameters.emplace(tensor.name, by_view.at(tensor.source.get()));
    }
}

/// What stage 3 leaves in the state dict for a parameter.
bool is_hollow(const Tensor& tensor) {
    return tensor.shape.size() == 1 && tensor.shape[0] <= 1 && !tensor.name.ends_with("_extra_state");
}

/// As zero_to_fp32 gives a buffer, except that float64 is not rounded.
Tensor widened(Tensor buffer) {
    const bool is_narrow =
        kind_of(buffer.dtype) == NumberKind::floating && width_of(buffer.dtype) < width_of(DType::float32);
    return is_narrow ? cast(std::move(buffer), DType::float32) : buffer;
}

/// Stored listings have these names, so this does not follow what `role_of` takes for training state.
bool stays_at_the_top(const std::string& key) {
    static const RE2 known(R"(optim(izers?|(izer)?_state(_dict)?|izer_states)?|opt_state|param_groups|callbacks|)"
                           R"(dataloader|epoch|extra_state|(global_)?step|iteration|loops|(lr_)?scheduler|)"
                           R"(lr_schedulers|train_state|(.*_)?rng(_.*)?)");
    return RE2::FullMatch(key, known);
}

void add_as(Checkpoint& checkpoint, const Tensor& tensor, const Entry& entry) {
    static_cast<Entry&>(checkpoint.tensors.emplace_back(tensor)) = entry;
}

void report_hollow(Checkpoint& checkpoint, const std::vector<std::string>& names) {
    if (names.empty()) return;
    for (const std::string& name : names) {
        omit(checkpoint.omissions, "parameters for which the files hold only an empty placeholder", name);
    }
    checkpoint.notices.push_back(harm("weights-not-saved",
                                      "{}: the files hold no elements for {}. Stage 3 saves a parameter only if it is "
                                      "in the optimizer or recorded as frozen.",
                                      checkpoint.label, quote_some(names))
                                     .about(names));
}

}  // namespace

void add_model(Checkpoint& checkpoint, RankFile& file, int stage, const std::vector<Tensor>& merged,
               const Checkpoint& experts) {
    Checkpoint state = state_dict_of(file);
    append_entries(state, experts);
    const std::set<std::string> buffers = stage > 0 ? buffer_names_in(file) : std::set<std::string>();
    Parameters parameters;
    for (const Tensor& tensor : merged) {
        if (parameters.emplace(tensor.name, &tensor).second) continue;
        throw Error(ErrorKind::damaged, "it lists the parameter '{}' twice", tensor.name);
    }
    add_aliases(parameters, file, state, stage);

    std::vector<std::string> hollow;
    for (const Tensor& tensor : state.tensors) {
        if (const auto parameter = parameters.extract(tensor.name)) {
            add_as(checkpoint, *parameter.mapped(), tensor);
        } else if (is_buffer(tensor.name, buffers)) {
            checkpoint.tensors.push_back(widened(tensor));
        } else if (stage == 3 && is_hollow(tensor)) {
            hollow.push_back(tensor.name);
        } else {
            checkpoint.tensors.push_back(tensor);
        }
    }
    checkpoint.items = state.items;
    for (const auto& [name, tensor] : parameters) add_as(checkpoint, *tensor, next_entry(checkpoint, {{name}}));
    report_hollow(checkpoint, hollow);
    if (stage == 1 || stage == 2) {
        omit(checkpoint.omissions, "the working copies of the trained parameters, whose master weights are taken",
             "module in " + file.source()->name(), Omission::Kind::redundant);
    }
}

void add_values(Checkpoint& checkpoint, RankFile& file, int stage,
                const std::function<bool(const std::string& key)>& is_wanted) {
    for (torch::SavedEntry& saved : torch::saved_entries(file.root(), {})) {
        const std::string key = saved.path.front().text;
        if (is_wanted && !is_wanted(key)) continue;
        if (describes_model(key) || (key == "optimizer" && saved.value.is(ValueKind::none))) continue;
        saved.path.front() = {key};
        // At the top level, the caller's tensors would pass for the model's, and its "optimizer" for ZeRO's.
        const bool holds_tensors = saved.path.size() > 1 || torch::is_tensor_like(saved.value);
        if ((holds_tensors && !stays_at_the_top(key)) || (key == "optimizer" && stage > 0)) {
            saved.path.insert(saved.path.begin(), Key{"extra_state"});
        }
        file.add_to(checkpoint, std::move(saved.path), saved.value);
    }
}

std::set<std::string> buffer_names_in(const RankFile& file) {
    std::set<std::string> names;
    const ValueRef saved = optional_member(file.root(), "buffer_names");
    for (std::size_t i = 0; saved && i < saved.size(); ++i) names.emplace(saved[i].as_string());
    return names;
}

bool is_buffer(const std::string& name, const std::set<std::string>& buffer_names) {
    const auto expert = ExpertName::of(name);
    return buffer_names.contains(expert ? expert->numbered(0) : name);
}

bool describes_model(std::string_view key) {
    static constexpr auto keys = std::to_array<std::string_view>(
        {"module", "buffer_names", "param_shapes", "shared_params", "frozen_param_shapes", "frozen_param_fragments"});
    return std::ranges::find(keys, key) != keys.end();
}

}  // namespace shardwright::deepspeed
