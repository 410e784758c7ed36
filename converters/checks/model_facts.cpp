#include "converters/checks/model_facts.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "converters/formats/megatron/buckets.h"
#include "converters/formats/megatron/flat_buffers.h"
#include "converters/model/trainer_settings.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/error.h"

namespace shardwright::checks {
namespace {

using megatron::bucket_alignment;

Padding bucket_padding(const Tensor& tensor) {
    if (tensor.shape.size() != 1 || !megatron::is_bucket(tensor)) return {};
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
std::int64_t true_rows_in(const Checkpoint& checkpoint, const ModelConfig& given, std::int64_t rows, bool is_sharded) {
    if (!is_sharded) {
        const Json size = given.is_stated("vocab_size") ? given.value("vocab_size") : Json();
        return size.is_number_integer() ? std::min(rows, size.get<std::int64_t>()) : 0;
    }
    try {
        Checkpoint copy = checkpoint;  // The notices that it gets are meant for a conversion.
        const auto known = recipes::true_vocabulary(copy, given, rows, std::nullopt);
        return known ? known->size : 0;
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return 0;
    }
}

std::map<std::string, std::int64_t> true_rows_of(const Checkpoint& checkpoint, const ModelConfig& given,
                                                 std::span<const Tensor> tensors) {
    std::map<std::string, std::int64_t> found;
    std::map<std::pair<std::int64_t, bool>, std::int64_t> asked;
    for (const Tensor& tensor : tensors) {
        if (tensor.shape.empty() || !recipes::is_vocabulary_tensor(tensor.name)) continue;
        const bool is_sharded = tensor.source->shards().size() > 1;
        const auto [known, is_new] = asked.try_emplace({tensor.shape[0], is_sharded});
        if (is_new) known->second = true_rows_in(checkpoint, given, tensor.shape[0], is_sharded);
        if (known->second > 0) found[tensor.name] = known->second;
    }
    return found;
}

NormForm norm_form_of(const ModelConfig& config) {
    // Of the model types that have no family's file.
    static const RE2 zero_centred(R"(.*gemma.*|nemotron)");
    const char* field = "layernorm_zero_centered_gamma";
    const bool is_stated = config.trainer() && config.trainer().states(field);
    const Json offset = config.given().value("norm_offset");
    if ((is_stated && config.trainer().value(field) == true) || offset == 1 ||
        (offset.is_null() && RE2::FullMatch(config.model_type(), zero_centred))) {
        return NormForm::zero_centred;
    }
    return is_stated || offset == 0 ? NormForm::plain : NormForm::unknown;
}

}  // namespace

ModelFacts model_facts_of(const Model& model) {
    return model_facts_of(model, model.checkpoint.tensors);
}

ModelFacts model_facts_of(const Model& model, std::span<const Tensor> tensors) {
    const auto is_manifest = [](const SharedSource& file) { return file->name().ends_with("manifest.ocdbt"); };
    const bool is_ocdbt = std::ranges::any_of(model.checkpoint.files, is_manifest);
    return {true_rows_of(model.checkpoint, model.config.given(), tensors), norm_form_of(model.config),
            is_ocdbt ? omitted_chunks : bucket_padding};
}

std::function<ModelFacts(const Checkpoint&)> facts_by(std::shared_ptr<const Families> families) {
    return
        [families = std::move(families)](const Checkpoint& part) { return model_facts_of(Model::of(part, families)); };
}

}  // namespace shardwright::checks
