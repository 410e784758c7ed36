#include "converters/transforms/lora/leftovers.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>

#include "converters/formats/torch/torch.h"
#include "converters/model/side_file_kinds.h"
#include "converters/transforms/translate/hf_names.h"
#include "converters/transforms/translate/matching.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::lora {
namespace {

/// Trainers have many names for master weights, so whatever is not known to be a moment may be one.
bool may_copy_weights(const Tensor& state) {
    static const RE2 master(R"((^|\.)state\.param\.|master|main_param|fp32_(from|param|group))");
    static const RE2 moment(
        R"((^|\.)((max_)?exp_(avg|inf)\w*|momentum(_buffer)?|square_avg|grad_avg|acc_delta|sum|(row|col)_var|variance|)"
        R"(mu|nu|m|v|v_(row|col)|trace|velocity|acc_grads|step|count|hyperparams|param_groups|)"
        R"((state|absmax|qmap|max|new_max)[12])(\.|$))");
    return volume(state.shape) > 1 && (RE2::PartialMatch(state.name, master) || !RE2::PartialMatch(state.name, moment));
}

/// Whether an optimizer that was saved in a file of its own has such a copy. An unreadable one restores nothing, and
/// one in another format than torch's is taken to have a copy.
bool holds_copies(const SharedSource& file) {
    static const RE2 other_format(R"(.*\.(safetensors|msgpack|npz))");
    if (RE2::FullMatch(file->name(), other_format)) return true;
    try {
        return std::ranges::any_of(torch::open_one_file(file).tensors, may_copy_weights);
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return false;
    }
}

bool has_same_shapes(const Checkpoint& one, const Checkpoint& other) {
    return std::ranges::equal(one.tensors, other.tensors, {}, &Tensor::shape, &Tensor::shape);
}

/// `name` without what a training loop puts before a model's names.
std::string inside_the_model(const std::string& name) {
    std::string rest = recipes::without_wrappers(name);
    while (std::ranges::count(rest, '.') > 1 && recipes::is_usual_root(rest.substr(0, rest.find('.')))) {
        rest.erase(0, rest.find('.') + 1);
    }
    return rest;
}

/// Whether the model has each tensor below `prefix` outside it too, as it does not a tower's.
bool only_repeats(const Checkpoint& checkpoint, const std::string& prefix) {
    std::array<std::set<std::string>, 2> names;
    for (const Tensor& tensor : checkpoint.tensors) {
        const bool is_below = tensor.name.starts_with(prefix);
        names[is_below ? 1 : 0].insert(inside_the_model(tensor.name.substr(is_below ? prefix.size() : 0)));
    }
    return std::ranges::includes(names[0], names[1]);
}

/// The tensors that are under a key such as "ema", or under a prefix that only repeats the model's weights.
std::vector<std::string> unmerged_copies(const Merge& merge) {
    static const RE2 average(R"((?i)^(\D[^.]*\.)*?(\w+_)?(ema|swa|avg|averaged?|shadow|polyak)(_\w+|\d*|model)\.)");
    static const RE2 frozen("(?i)teacher|ref(erence)?[._]|critic|reward");
    std::set<std::string_view> holders;
    for (const auto& [weight, holder] : merge.holders) holders.insert(holder);
    std::set<std::string, std::less<>> adapted;
    std::set<Dims> shapes;
    for (const Tensor& tensor : merge.model.checkpoint.tensors) {
        if (!holders.contains(tensor.name)) continue;
        adapted.insert(inside_the_model(tensor.name));
        shapes.insert(tensor.shape);
    }
    std::vector<std::string> copies;
    std::map<std::string, std::vector<std::string>> by_prefix;
    for (const Tensor& tensor : merge.model.checkpoint.tensors) {
        const std::string& name = tensor.name;
        if (holders.contains(name) || role_of(tensor) == Role::optimizer || !shapes.contains(tensor.shape)) continue;
        if (RE2::PartialMatch(name, average)) {
            copies.push_back(name);
            continue;
        }
        for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
            if (adapted.contains(std::string_view(name).substr(dot + 1))) {
                by_prefix[name.substr(0, dot + 1)].push_back(name);
            }
        }
    }
    for (const auto& [prefix, names] : by_prefix) {
        if (names.size() < adapted.size() || RE2::PartialMatch(prefix, frozen)) continue;
        if (!only_repeats(merge.model.checkpoint, prefix)) continue;
        copies.insert(copies.end(), names.begin(), names.end());
    }
    std::ranges::sort(copies);
    copies.erase(std::ranges::unique(copies).begin(), copies.end());
    return copies;
}

}  // namespace

void account_for_files(Merge& merge, const Checkpoint& adapter) {
    if (adapter.label == merge.model.checkpoint.label || adapter.files.empty()) return;
    const ByteSource& own = *adapter.files.front();
    const std::string folder =
        own.label().substr(0, own.label().size() - std::min(own.label().size(), own.name().size()));
    std::vector<std::string> unused;
    for (const Omission& omission : adapter.omissions) {
        for (const std::string& name : omission.names) {
            if (std::ranges::count(merge.model.checkpoint.files, folder + name, &ByteSource::label) > 0) continue;
            const bool has_weights = omission.reason == other_weights || side_file_kind(name) == SideFileKind::weights;
            // DeepSpeed's folder in a Trainer's step has the adapter once more.
            const bool is_trainers = is_training_file(name.substr(0, name.find('/') + 1));
            if (omission.kind == Omission::Kind::lost && has_weights && !is_trainers) unused.push_back(name);
            omit(merge.model.checkpoint.omissions, "beside the adapter, but no part of it", folder + name,
                 Omission::Kind::redundant);
        }
    }
    if (unused.empty()) return;
    merge.plan.notices.push_back(
        harm("adapter-weights-unused",
             "{} also holds the weights {}, which are not merged. If they were trained with the adapter, the merged "
             "model would lack that part of its training; if not, move them elsewhere.",
             adapter.label, quote_some(unused))
            .in_file(folder + unused.front()));
}

void check_optimizer(Checkpoint& result, const Checkpoint& base) {
    const bool fits = has_same_shapes(result, base);
    std::vector<std::string> stale;
    for (const Tensor& tensor : result.tensors) {
        if (role_of(tensor) == Role::optimizer && (!fits || may_copy_weights(tensor))) stale.push_back(tensor.name);
    }
    for (const Item& item : result.items) {
        if (role_of(item) == Role::optimizer && hides_tensors(item)) stale.push_back(item.name);
    }
    for (const SharedSource& file : result.side_files) {
        const bool is_optimizers = is_training_file(file->name()) && file->name().find("opt") != std::string::npos;
        if (is_optimizers && (!fits || holds_copies(file))) stale.push_back(file->name());
    }
    if (stale.empty()) return;
    Diagnostic found = harm("stale-master-weights", "The optimizer state of {} {}: {}.", base.label,
                            fits ? "has master weights without the adapter, so a resumed run would undo the merge"
                                 : "is that of other tensors than the merged model has, so no run could resume from it",
                            quote_some(stale, 2));
    result.notices.push_back(
        std::move(found).about(std::move(stale)).with({"weights-only", "", "Leave the training state out"}));
}

void check_copies(Merge& merge) {
    std::vector<std::string> copies = unmerged_copies(merge);
    if (copies.empty()) return;
    const std::string pattern = copies.front().substr(0, copies.front().find('.'));
    const bool is_own_key = std::ranges::none_of(
        merge.holders, [&](const auto& holder) { return holder.second.starts_with(pattern + "."); });
    Diagnostic found = harm("copy-unmerged",
                            "{} has a second copy of the weights, which the adapter is not merged into: {}. Whatever "
                            "loads that would get the base.",
                            merge.model.checkpoint.label, quote_some(copies, 2));
    merge.model.checkpoint.notices.push_back(
        std::move(found)
            .about(std::move(copies))
            .with({"exclude", is_own_key ? pattern : "PATTERN", "Leave the copy out"}));
}

void check_context(Merge& merge) {
    const bool has_grown = find_code(merge.plan.notices, "vocabulary-grown") != nullptr;
    if (merge.model.checkpoint.format != "nemo" || (!has_grown && find_code(merge.plan.notices, "untied") == nullptr)) {
        return;
    }
    merge.model.checkpoint.notices.push_back(
        harm("stale-context", "The merge {}, but NeMo would build the model as the context of {} describes it.",
             has_grown ? "changes the vocabulary" : "unties the output layer from the embedding",
             merge.model.checkpoint.label)
            .with({"to", "hf", "Write a Hugging Face model, whose configs follow"}));
}

}  // namespace shardwright::lora
