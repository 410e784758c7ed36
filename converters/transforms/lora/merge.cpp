#include "converters/transforms/lora/merge.h"

#include <algorithm>
#include <utility>

#include "converters/model/tokenizer.h"
#include "converters/transforms/lora/base_weights.h"
#include "converters/transforms/lora/merger.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::lora {
namespace {

bool is_pefts(const AdapterReport& adapter) {
    return adapter.kind.starts_with("PEFT");
}

/// More is better: first by the weights that merge, and then by the names that are found.
std::pair<std::size_t, std::ptrdiff_t> fit_of(const Report& plan) {
    const auto is_unknown = [](const UnmergeableTensor& misfit) {
        return misfit.reason.starts_with(BaseWeights::absence);
    };
    return {plan.weights.size(), -std::ranges::count_if(plan.unmergeable, is_unknown)};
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

bool needs_recipe(const Merge& by_name, const Checkpoint& base, const MergeOptions& options) {
    const Report& plan = by_name.plan;
    if (plan.unmergeable.empty() || !is_pefts(plan.adapters[plan.unmergeable.front().adapter])) return false;
    const std::string naming = recipes::naming_of(base);
    return naming.empty() ? !options.translation.recipe.empty() : naming != "hf";
}

/// For each tensor of `translated`, those of `base` that it may have been cut from: several, if they share a record.
std::multimap<std::string, std::string> origins_of(const Checkpoint& translated, const Checkpoint& base) {
    std::map<std::pair<const ByteSource*, std::int64_t>, std::set<std::string_view>> by_place;
    for (const Tensor& tensor : base.tensors) {
        if (role_of(tensor.name) != Role::model) continue;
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

Merge merge_as_hf(Checkpoint base, std::span<const Adapter> adapters, const MergeOptions& options) {
    // The parts of a fused weight must agree in dtype, adapted or not. So the base is widened beforehand, and a
    // narrowed sum is widened again until the caller's cast; either way it is rounded only once.
    for (Tensor& tensor : base.tensors) {
        if (!options.dtype || kind_of(tensor.dtype) != NumberKind::floating) continue;
        if (width_of(tensor.dtype) <= width_of(*options.dtype)) tensor = cast(tensor, *options.dtype);
    }
    const std::string naming = recipes::naming_of(base);
    Merge merge;
    std::multimap<std::string, std::string> origins;
    const auto edit = [&](const Checkpoint& translated) {
        origins = origins_of(translated, base);
        merge = merge_by_name(translated, adapters, {.dtype = options.dtype, .engine = options.engine}, true);
        return widened_like(merge.result, translated);
    };
    Checkpoint result = recipes::edit_as_hf(base, edit, options.translation);
    merge.result = std::move(result);
    for (const auto& [weight, holder] : std::exchange(merge.holders, {})) {
        const auto [first, last] = origins.equal_range(holder);
        for (auto origin = first; origin != last; ++origin) merge.holders.emplace(weight, origin->second);
        // A head that is no longer tied was cut from nothing, and comes last.
        if (first == last) merge.holders.emplace(weight, merge.result.tensors.back().name);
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
                "{}: '{}' is quantised, and a merge makes no new scales, without which {} is too coarse. Merge with "
                "--dtype bfloat16, and quantise the result.",
                base.label, quantized->name, name_of(dtype));
}

/// An adapter that was trained with new tokens has the tokenizer that knows them.
void take_tokenizer(Merge& merge, const Checkpoint& adapter) {
    std::vector<std::string> taken;
    for (const SharedSource& file : adapter.side_files) {
        const std::string& name = file->name();
        const bool is_of_tokenizer = name.starts_with("tokenizer") || name.starts_with("chat_template.") ||
                                     name == "special_tokens_map.json" || name == "added_tokens.json" ||
                                     name == "vocab.json" || name == "vocab.txt" || name == "merges.txt" ||
                                     name == "spiece.model";
        if (!is_of_tokenizer || adapter.label == merge.result.label) continue;
        set_side_file(merge.result, file);
        taken.push_back(name);
    }
    if (taken.empty()) return;
    merge.plan.notices.push_back(
        note("adapter-tokenizer", "The tokenizer is that of {}: {}.", adapter.label, quote_some(taken)));
}

}  // namespace

Merge merge(Checkpoint base, std::span<const Adapter> adapters, const MergeOptions& options) {
    if (adapters.empty()) throw Error(ErrorKind::usage, "name an adapter to merge");
    if (options.dtype) require_merge_target(base, *options.dtype);
    if (!options.translation.hf_assets.empty()) recipes::add_hf_assets(base, options.translation.hf_assets);
    Merge merge = merge_by_name(base, adapters, options);
    if (needs_recipe(merge, base, options)) {
        refuse_mixed_names(merge.plan);
        Merge translated = merge_as_hf(std::move(base), adapters, options);
        if (fit_of(translated.plan) > fit_of(merge.plan)) merge = std::move(translated);
    }
    for (const Adapter& adapter : adapters) {
        const Checkpoint& own = adapter.checkpoint;
        if (adapter.scale > 0) take_tokenizer(merge, own);
        merge.adapter_files.insert(merge.adapter_files.end(), own.files.begin(), own.files.end());
        merge.plan.notices.insert(merge.plan.notices.end(), own.notices.begin(), own.notices.end());
    }
    std::erase_if(merge.result.side_files, [&](const SharedSource& file) {
        if (file->name() != "adapter_config.json") return false;
        omit(merge.result.omissions, "transformers would take the merged model for an adapter", file->name());
        return true;
    });
    return merge;
}

}  // namespace shardwright::lora
