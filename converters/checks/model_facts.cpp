#include "converters/checks/model_facts.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "converters/model/layout/bound_state.h"
#include "converters/model/settings.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/error.h"

namespace shardwright::checks {
namespace {

/// In Megatron's distributed optimizer, each parameter starts at a multiple of this many elements.
constexpr std::int64_t bucket_alignment = 64;

Padding bucket_padding(const Tensor& tensor) {
    const bool is_bucket = tensor.shape.size() == 1 && tensor.name.find(".bucket_idx_") != std::string::npos &&
                           layout_dependence_of(tensor.name) == LayoutDependence::flat_optimizer;
    if (!is_bucket) return {};
    // Megatron stores a shard for each parameter and each gap. With one for each rank, the bucket was cut anew.
    const std::span<const Shard> shards = tensor.source->shards();
    std::set<int> ranks;
    for (const Shard& shard : shards) ranks.insert(shard.rank);
    Padding padding{bucket_alignment};
    if (shards.size() <= ranks.size()) return padding;
    for (const Shard& shard : shards) {
        const std::int64_t phase = shard.box.origin[0] % bucket_alignment;
        padding.is_gap.push_back(phase > 0 && phase + shard.box.shape[0] <= bucket_alignment);
    }
    return padding;
}

/// A chunk that OCDBT's index lacks cannot have been lost, since the index has checksums.
Padding omitted_chunks(const Tensor& tensor) {
    Padding padding;
    for (const Shard& shard : tensor.source->shards()) {
        padding.is_gap.push_back(shard.file->name() == "(not stored: zeros)");
    }
    return padding;
}

/// 0 if it is not known. A tokenizer takes long to read, and only a shard of padding needs the exact number.
std::int64_t true_rows_in(const Checkpoint& checkpoint, std::int64_t rows, bool is_sharded) {
    try {
        if (!is_sharded) return std::min(rows, recipes::Settings::of_hf(checkpoint).size({"vocab_size"}).value_or(0));
        Checkpoint copy = checkpoint;  // The notices that it gets are meant for a conversion.
        const auto known = recipes::true_vocabulary(copy, rows, std::nullopt);
        return known ? known->size : 0;
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return 0;
    }
}

std::map<std::string, std::int64_t> true_rows_of(const Checkpoint& checkpoint, std::span<const Tensor> tensors) {
    std::map<std::string, std::int64_t> found;
    std::map<std::pair<std::int64_t, bool>, std::int64_t> asked;
    for (const Tensor& tensor : tensors) {
        if (tensor.shape.empty() || !recipes::is_vocabulary_tensor(tensor.name)) continue;
        const bool is_sharded = tensor.source->shards().size() > 1;
        const auto [known, is_new] = asked.try_emplace({tensor.shape[0], is_sharded});
        if (is_new) known->second = true_rows_in(checkpoint, tensor.shape[0], is_sharded);
        if (known->second > 0) found[tensor.name] = known->second;
    }
    return found;
}

NormForm norm_form_of(const Checkpoint& checkpoint) {
    static const RE2 zero_centred(R"(.*gemma.*|qwen3_next|qwen3_5.*|nemotron)");
    static const RE2 plain(R"(llama|mistral|mixtral|qwen[23](_moe)?|phi3|olmo[23]|granite|smollm3|deepseek_v[23]|)"
                           R"(glm4(_moe)?|gpt_oss|gpt2|bert|t5|whisper)");
    try {
        const recipes::Settings trainer = recipes::Settings::of_trainer(checkpoint);
        const std::optional<bool> centred = trainer.flag({"layernorm_zero_centered_gamma"});
        if (centred.value_or(false) || trainer.flag({"apply_layernorm_1p"}).value_or(false)) {
            return NormForm::zero_centred;
        }
        const std::string type = recipes::Settings::of_hf(checkpoint).text({"model_type"});
        if (RE2::FullMatch(type, zero_centred)) return NormForm::zero_centred;
        return centred.has_value() || RE2::FullMatch(type, plain) ? NormForm::plain : NormForm::unknown;
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return NormForm::unknown;
    }
}

}  // namespace

ModelFacts model_facts_of(const Checkpoint& checkpoint) {
    return model_facts_of(checkpoint, checkpoint.tensors);
}

ModelFacts model_facts_of(const Checkpoint& checkpoint, std::span<const Tensor> tensors) {
    const auto is_manifest = [](const SharedSource& file) { return file->name().ends_with("manifest.ocdbt"); };
    const bool is_ocdbt = std::ranges::any_of(checkpoint.files, is_manifest);
    return {true_rows_of(checkpoint, tensors), norm_form_of(checkpoint), is_ocdbt ? omitted_chunks : bucket_padding};
}

}  // namespace shardwright::checks
