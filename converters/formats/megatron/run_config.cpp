#include "converters/formats/megatron/run_config.h"

#include <nlohmann/json.hpp>

#include "converters/containers/yaml.h"
#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/layout_settings.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::megatron {
namespace {

/// The model is built with `vocab_size` rows, or pads them if `should_pad_vocab` says so. The true size stays where
/// padding it gives the rows that the embedding has.
void add_vocabulary(std::vector<Setting>& changes, ValueRef model, const Checkpoint& checkpoint) {
    const std::int64_t rows = embedding_rows(checkpoint);
    const ValueRef stated = model.find("vocab_size");
    if (rows == 0 || !stated.is(ValueKind::integer)) return;
    const std::optional<bool> pads = flag_in(model, "should_pad_vocab");
    if (pads != true && stated.as_integer() == rows) return;

    const std::int64_t divisor = size_in(checkpoint.settings, "make_vocab_size_divisible_by").value_or(128);
    const std::int64_t multiple = divisor * size_in(checkpoint.settings, "tensor_model_parallel_size").value_or(1);
    for (const ValueRef size : {checkpoint.settings.plain().find("vocab_size"), stated}) {
        const bool fits =
            size.is(ValueKind::integer) && size.as_integer() <= rows && size.as_integer() > rows - multiple;
        if (!pads || !fits || rows % multiple != 0) continue;
        changes.insert(
            changes.end(),
            {{"vocab_size", size.as_integer()}, {"make_vocab_size_divisible_by", divisor}, {"should_pad_vocab", true}});
        return;
    }
    changes.insert(changes.end(), {{"vocab_size", rows}, {"should_pad_vocab", false}});
}

Json model_patch(ValueRef model, std::vector<Setting> changes, const Checkpoint& checkpoint) {
    add_vocabulary(changes, model, checkpoint);
    keep_biased_experts_whole(changes, checkpoint);
    if (const auto is_untied = flag_in(checkpoint.settings, "untie_embeddings_and_output_weights")) {
        changes.push_back({"share_embeddings_and_output_weights", !*is_untied});
    }
    // Older releases of Megatron-Bridge have one config for the model and its transformer.
    const ValueRef transformer = model.find("transformer");
    if (!transformer.is(ValueKind::dict)) return config_patch(model, changes, weights_dtype(checkpoint));
    Json patch = patch_of(model, changes);
    patch["transformer"] = config_patch(transformer, changes, weights_dtype(checkpoint));
    return patch;
}

}  // namespace

void update_run_config(Checkpoint& checkpoint, const std::vector<Setting>& changes) {
    const SharedSource file = side_file(checkpoint, run_config_name);
    if (!file) return;
    const Value config = read_yaml(*file);
    Json patch = patch_of(config, changes);
    for (const char* name : {"checkpoint", "comm_overlap", "ddp", "dist", "tokenizer"}) {
        if (config.find(name).is(ValueKind::dict)) patch[name] = patch_of(config.find(name), changes);
    }
    if (const ValueRef model = config.find("model"); model.is(ValueKind::dict)) {
        patch["model"] = model_patch(model, changes, checkpoint);
    }
    edit_side_file(checkpoint, run_config_name, [&](const std::string&) { return patched_yaml(*file, patch); });
}

}  // namespace shardwright::megatron
