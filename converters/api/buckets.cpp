#include "converters/api/buckets.h"

#include <algorithm>

#include "converters/formats/megatron/buckets.h"
#include "core/write/planned_write.h"

namespace shardwright::api {
namespace {

bool names_buckets(const InputRequest& input) {
    const auto names_them = [](const std::string& pattern) {
        return std::ranges::any_of(std::array{"distributed", "dp_group", "gbuf", "bucket", "chained_"},
                                   [&](const char* word) { return pattern.find(word) != std::string::npos; });
    };
    return std::ranges::any_of(input.selection.include, names_them) ||
           std::ranges::any_of(input.selection.exclude, names_them);
}

}  // namespace

void map_buckets_for(Checkpoint& checkpoint, const InputRequest& input) {
    if (!input.selection.weights_only && !names_buckets(input)) megatron::map_buckets(checkpoint);
}

void map_buckets_of_both(Checkpoint& left, const InputRequest& of_left, Checkpoint& right,
                         const InputRequest& of_right) {
    if (!megatron::has_buckets(left) && !megatron::has_buckets(right)) return;
    Checkpoint new_left = left;
    Checkpoint new_right = right;
    map_buckets_for(new_left, of_left);
    map_buckets_for(new_right, of_right);
    const bool stays_left = megatron::has_buckets(new_left);
    const bool stays_right = megatron::has_buckets(new_right);
    // One that stays has learnt why.
    if (stays_left || !stays_right) left = std::move(new_left);
    if (stays_right || !stays_left) right = std::move(new_right);
}

bool needs_mapped_buckets(const Checkpoint& source, const InputRequest& input, const Format& format,
                          const ConversionOptions& options, std::optional<DType> dtype) {
    if (!megatron::has_buckets(source) || names_buckets(input)) return false;
    // Weights alone may still be taken from their masters.
    if (input.selection.weights_only || format.name == "hf") return dtype == DType::float32;
    const bool changes_entries = !input.selection.include.empty() || !input.selection.exclude.empty() ||
                                 !input.renaming.rules.empty() || !input.renaming.strip_prefixes.empty() ||
                                 input.translation().changes_names() || input.vocab_size || dtype;
    const bool is_for_other_ranks = format.name == "megatron-legacy" || format.name == "megatron-fsdp";
    return changes_entries || is_for_other_ranks || options.layout || options.like;
}

}  // namespace shardwright::api
