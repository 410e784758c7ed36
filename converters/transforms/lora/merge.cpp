#include "converters/transforms/lora/merge.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "converters/model/expected_tensors.h"
#include "converters/model/tokenizer.h"
#include "converters/transforms/lora/configs.h"
#include "converters/transforms/lora/leftovers.h"
#include "converters/transforms/lora/merger.h"
#include "converters/transforms/lora/new_head.h"
#include "converters/transforms/lora/rounding.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/role.h"

namespace shardwright::lora {
namespace {

bool is_pefts(const AdapterReport& adapter) {
    return adapter.kind.starts_with("PEFT");
}

/// More is better: first by the weights that merge, and then by the names that are found.
std::pair<std::size_t, std::ptrdiff_t> fit_of(const Report& plan) {
    return {plan.weights.size(),
            -std::ranges::count(plan.unmergeable, Code("weight-absent"), &UnmergeableTensor::code)};
}

void refuse_mixed_names(const Report& plan) {
    const auto native = std::ranges::find_if_not(plan.adapters, is_pefts);
    if (native == plan.adapters.end()) return;
    throw Error(
        ErrorKind::unsupported,
        "{} has Hugging Face's names and {} has the trainer's, so they cannot go into one merge. Merge one, and "
        "then the other into the result.",
        plan.adapters[plan.unmergeable.front().adapter].label, native->label);
}

bool needs_recipe(const Merge& by_name, Model& base, const MergeOptions& options) {
    const Report& plan = by_name.plan;
    if (plan.unmergeable.empty() || !is_pefts(plan.adapters[plan.unmergeable.front().adapter])) return false;
    const std::string naming = recipes::naming_of(base);
    return naming.empty() ? !options.translation.recipe.empty() : naming != "hf";
}

/// For each tensor of `translated`, those of `base` that it may have been cut from: several, if they share a record.
std::multimap<std::string, std::string> origins_of(const Checkpoint& translated, const Checkpoint& base) {
    std::map<std::pair<const ByteSource*, std::int64_t>, std::set<std::string_view>> by_place;
    for (const Tensor& tensor : base.tensors) {
        if (role_of(tensor) != Role::model) continue;
        for (const Shard& shard : tensor.source->shards()) {
            by_place[{shard.file.get(), shard.offset}].insert(tensor.name);
        }
    }
    std::multimap<std::string, std::string> origins;
    for (const Tensor& tensor : translated.tensors) {
        if (tensor.source->shards().empty()) continue;
        const Shard& first = tensor.source->shards().front();
        for (const std::string_view name : by_place[{first.file.get(), first.offset}]) {
            origins.emplace(tensor.name, name);
        }
    }
    return origins;
}

/// Undoes the narrowing of the tensors that were wider in `before`, which changes no number.
Checkpoint widened_like(Checkpoint merged, const Checkpoint& before) {
    std::map<std::string_view, DType> dtypes;
    for (const Tensor& tensor : before.tensors) dtypes[tensor.name] = tensor.dtype;
    for (Tensor& tensor : merged.tensors) {
        const auto old = dtypes.find(tensor.name);
        if (old != dtypes.end() && width_of(old->second) > width_of(tensor.dtype)) tensor = cast(tensor, old->second);
    }
    return merged;
}

/// A model of an unknown family may be renamed at load as a known one is, as LLaVA's kin are, or ViT's.
Merge merge_by_best_names(const Model& base, std::span<const Adapter> adapters, const MergeOptions& options) {
    Merge best = merge_by_name(base, SavedNames::of(base), adapters, options);
    if (best.plan.unmergeable.empty() || !is_pefts(best.plan.adapters[best.plan.unmergeable.front().adapter]) ||
        tensors_of(base) || base.checkpoint.settings) {
        return best;
    }
    std::set<std::string> tried{"null"};
    std::vector candidates{SavedNames::of_other_type(base.config)};
    for (const Family* family : base.families->all()) {
        if (tried.insert(dump_json(family->section("names"))).second) candidates.emplace_back(*family, base.config);
    }
    for (const SavedNames& names : candidates) {
        Merge other = merge_by_name(base, names, adapters, options);
        if (fit_of(other.plan) > fit_of(best.plan)) best = std::move(other);
        if (best.plan.unmergeable.empty()) break;
    }
    return best;
}

Merge merge_as_hf(Model model, std::span<const Adapter> adapters, const MergeOptions& options) {
    Checkpoint& base = model.checkpoint;
    // The parts of a fused weight must agree in dtype, adapted or not. So the base is widened beforehand, and a
    // narrowed sum is widened again until the caller's cast; either way it is rounded only once.
    for (Tensor& tensor : base.tensors) {
        if (!options.dtype || kind_of(tensor.dtype) != NumberKind::floating || role_of(tensor) != Role::model) continue;
        if (width_of(tensor.dtype) <= width_of(*options.dtype)) tensor = cast(tensor, *options.dtype);
    }
    const std::string naming = recipes::naming_of(model);
    Merge merge;
    std::multimap<std::string, std::string> origins;
    const auto edit = [&](const Model& hf) {
        origins = origins_of(hf.checkpoint, base);
        merge =
            merge_by_name(hf, SavedNames::of(hf), adapters, {.dtype = options.dtype, .engine = options.engine}, true);
        merge.model.checkpoint = widened_like(std::move(merge.model.checkpoint), hf.checkpoint);
        return merge.model;
    };
    Model result = recipes::edit_as_hf(model, edit, options.translation);
    merge.model = std::move(result);
    for (const auto& [weight, holder] : std::exchange(merge.holders, {})) {
        const auto [first, last] = origins.equal_range(holder);
        for (auto origin = first; origin != last; ++origin) merge.holders.emplace(weight, origin->second);
        // A head that is no longer tied was cut from nothing, and comes last.
        if (first == last) merge.holders.emplace(weight, merge.model.checkpoint.tensors.back().name);
    }
    merge.plan.notices.push_back(
        note("matched-by-recipe",
             "The adapter has Hugging Face's names and the base has {} names, so they were matched through a "
             "recipe. The report uses the adapter's.",
             naming.empty() ? "other" : naming));
    return merge;
}

void require_merge_target(const Checkpoint& base, DType dtype) {
    require_cast_target(dtype);
    const auto quantized =
        std::ranges::find_if(base.tensors, [](const Tensor& tensor) { return !tensor.quantized_with.empty(); });
    if (width_of(dtype) > 1 || quantized == base.tensors.end()) return;
    throw Error(ErrorKind::unsupported,
                refusal("merge-needs-scales",
                        "{}: '{}' is quantised, and a merge makes no new scales, without which {} is too coarse.",
                        base.label, quantized->name, name_of(dtype))
                    .with({"dtype", "bfloat16", "Write 16 bits, to be quantised afterwards"}));
}

/// Says which file a tensor that does not fit is from, if the adapter has several.
void name_file(UnmergeableTensor& misfit, const Checkpoint& adapter) {
    const Tensor* tensor = adapter.files.size() > 1 ? adapter.find_tensor(misfit.tensor) : nullptr;
    if (tensor == nullptr || tensor->source->shards().empty()) return;
    misfit.reason += fmt::format(" It is in {}.", tensor->source->shards().front().file->name());
}

/// Moves the harms to the result, where they stop any writing, and gives their weights the result's names.
void hand_over_harms(Merge& merge) {
    const auto is_harm = [](const Diagnostic& notice) { return notice.severity == Severity::harm; };
    for (const Diagnostic& notice : merge.plan.notices) {
        if (!is_harm(notice)) continue;
        std::vector<std::string> entries;
        for (const std::string& weight : notice.entries) {
            const auto [first, last] = merge.holders.equal_range(weight);
            for (auto holder = first; holder != last; ++holder) entries.push_back(holder->second);
        }
        merge.model.checkpoint.notices.push_back(Diagnostic(notice).about(std::move(entries)));
    }
    std::erase_if(merge.plan.notices, is_harm);
}

}  // namespace

Merge merge(Model model, std::span<const Adapter> adapters, const MergeOptions& options) {
    if (adapters.empty()) throw Error(ErrorKind::usage, "name an adapter to merge");
    if (options.dtype) require_merge_target(model.checkpoint, *options.dtype);
    if (!options.translation.hf_assets.empty()) recipes::add_hf_assets(model, options.translation.hf_assets);
    fit_new_head(model, adapters);
    Merge merge = merge_by_best_names(model, adapters, options);
    if (needs_recipe(merge, model, options)) {
        refuse_mixed_names(merge.plan);
        Merge translated = merge_as_hf(model, adapters, options);
        if (fit_of(translated.plan) > fit_of(merge.plan)) merge = std::move(translated);
    }
    if (!merge.plan.unmergeable.empty()) {
        UnmergeableTensor& first = merge.plan.unmergeable.front();
        name_file(first, adapters[first.adapter].checkpoint);
    }
    take_adapters_files(merge, adapters);
    for (const Adapter& adapter : adapters) {
        const Checkpoint& own = adapter.checkpoint;
        merge.adapter_files.insert(merge.adapter_files.end(), own.files.begin(), own.files.end());
        // What is said of the adapter's entries cannot lapse with the base's.
        for (const Diagnostic& notice : own.notices) merge.plan.notices.push_back(Diagnostic(notice).about({}));
        account_for_files(merge, own);
    }
    std::erase_if(merge.model.checkpoint.side_files, [&](const SharedSource& file) {
        if (file->name() != "adapter_config.json") return false;
        omit(merge.model.checkpoint.omissions, "transformers would take the merged model for an adapter", file->name(),
             Omission::Kind::redundant);
        return true;
    });
    for (Omission& omission : merge.model.checkpoint.omissions) {
        if (omission.kind == Omission::Kind::lost) std::erase(omission.names, "adapter_config.json");
    }
    std::erase_if(merge.model.checkpoint.omissions, [](const Omission& omission) { return omission.names.empty(); });
    check_optimizer(merge.model.checkpoint, model.checkpoint);
    check_copies(merge);
    check_context(merge);
    const std::optional<Diagnostic> loss = judge_rounding(merge.plan, merge.sample);
    if (loss) merge.plan.notices.push_back(*loss);
    merge.judges_rounding = !options.dtype && !loss;
    hand_over_harms(merge);
    return merge;
}

}  // namespace shardwright::lora
