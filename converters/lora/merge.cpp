#include "converters/lora/merge.h"

#include <algorithm>

#include "converters/lora/merger.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"

namespace shardwright::lora {
namespace {

bool needs_recipe(const Merge& by_name, const Checkpoint& base, const MergeOptions& options) {
    const Report& plan = by_name.plan;
    if (plan.misfits.empty() || !plan.adapters[plan.misfits.front().adapter].kind.starts_with("PEFT")) return false;
    const std::string naming = recipes::naming_of(base);
    return naming.empty() ? !options.translation.recipe.empty() : naming != "hf";
}

Merge merge_as_hf(Checkpoint base, std::span<const Adapter> adapters, const MergeOptions& options) {
    // The parts of a fused weight must agree in dtype, adapted or not. So the base is widened beforehand, and a
    // narrowing is left to the caller's cast; either way the sum is rounded to the narrower type only once.
    for (Tensor& tensor : base.tensors) {
        if (!options.dtype || kind_of(tensor.dtype) != NumberKind::floating) continue;
        if (width_of(tensor.dtype) <= width_of(*options.dtype)) tensor = cast(tensor, *options.dtype);
    }
    const std::string naming = recipes::naming_of(base);
    Merge merge;
    const auto edit = [&](Checkpoint translated) {
        merge = merge_by_name(std::move(translated), adapters, {.engine = options.engine}, true);
        return merge.result;
    };
    Checkpoint result = recipes::edit_as_hf(std::move(base), edit, options.translation);
    merge.result = std::move(result);
    merge.plan.notices.push_back(
        fmt::format("The adapter has Hugging Face's names and the base has {} names, so they were matched through a "
                    "recipe. The report uses the adapter's.",
                    naming.empty() ? "other" : naming));
    return merge;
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
        std::erase_if(merge.result.side_files, [&](const SharedSource& own) { return own->name() == name; });
        merge.result.side_files.push_back(file);
        taken.push_back(name);
    }
    if (taken.empty()) return;
    merge.plan.notices.push_back(fmt::format("The tokenizer is that of {}: {}.", adapter.label, quote_some(taken)));
}

}  // namespace

Merge merge(Checkpoint base, std::span<const Adapter> adapters, const MergeOptions& options) {
    if (adapters.empty()) throw Error(ErrorKind::usage, "name an adapter to merge");
    if (options.dtype) require_cast_target(*options.dtype);
    Merge merge = merge_by_name(base, adapters, options);
    if (needs_recipe(merge, base, options)) {
        Merge translated = merge_as_hf(std::move(base), adapters, options);
        if (translated.plan.weights.size() > merge.plan.weights.size()) merge = std::move(translated);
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
