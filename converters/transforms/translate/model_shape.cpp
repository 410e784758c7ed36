#include "converters/transforms/translate/model_shape.h"

#include "core/base/error.h"

namespace shardwright::recipes {
namespace {

/// A number of heads or layers, each of which makes work whether or not the tensors have it.
std::int64_t count_in(const Settings& settings, std::string_view name, std::int64_t otherwise = 0) {
    constexpr std::int64_t most = 16'384;
    const std::int64_t count = settings.size({name}).value_or(otherwise);
    if (count <= most) return count;
    throw Error(ErrorKind::unsupported, "{}: {} is {}, and the limit is {}", settings.label(), name, count, most);
}

ModelShape shape_in_trainer(const Settings& settings) {
    ModelShape shape;
    shape.label = settings.label();
    shape.heads.query = count_in(settings, "num_attention_heads");
    // Megatron's args have a number of groups even where they do not use it.
    const bool has_groups = settings.flag({"group_query_attention"}).value_or(true);
    shape.heads.key_value = has_groups ? count_in(settings, "num_query_groups", shape.heads.query) : shape.heads.query;
    shape.head_size = settings.size({"kv_channels"}).value_or(0);
    shape.layers = count_in(settings, "num_layers");
    shape.experts = settings.size({"num_experts", "num_moe_experts"}).value_or(0);
    const ValueRef frequency = settings.field({"moe_layer_freq"});
    shape.has_unlike_layers =
        shape.experts > 0 && frequency && !(frequency.is(ValueKind::integer) && frequency.as_integer() == 1);
    shape.is_tied = settings.flag({"share_embeddings_and_output_weights"});
    if (const auto is_untied = settings.flag({"untie_embeddings_and_output_weights"})) shape.is_tied = !*is_untied;
    return shape;
}

ModelShape shape_in_hf(const Settings& config) {
    ModelShape shape;
    shape.label = config.label();
    shape.heads.query = count_in(config, "num_attention_heads");
    shape.heads.key_value = count_in(config, "num_key_value_heads", shape.heads.query);
    shape.head_size = config.size({"head_dim"}).value_or(0);
    shape.layers = count_in(config, "num_hidden_layers");
    shape.experts = config.size({"num_local_experts", "num_experts"}).value_or(0);
    const ValueRef dense = config.field({"mlp_only_layers"});
    shape.has_unlike_layers = shape.experts > 0 && (config.size({"decoder_sparse_step"}).value_or(1) > 1 ||
                                                    (dense.has_members() && dense.size() > 0));
    shape.is_tied = config.flag({"tie_word_embeddings"});
    return shape;
}

void infer_head_size(ModelShape& shape, const Settings& settings) {
    if (shape.head_size == 0 && shape.heads.query > 0) {
        shape.head_size = settings.size({"hidden_size"}).value_or(0) / shape.heads.query;
    }
}

}  // namespace

ModelShape ModelShape::of(const Settings& trainer, const Settings& hf) {
    ModelShape own = shape_in_trainer(trainer);
    ModelShape other = shape_in_hf(hf);
    infer_head_size(own, trainer);
    infer_head_size(other, hf);
    if (own.heads.query == 0) return other;

    const auto require_same = [&](std::int64_t one, std::int64_t two, const char* what) {
        if (one == 0 || two == 0 || one == two) return;
        throw Error(ErrorKind::usage, "the number of {} is {} in {}, but {} in {}. They describe different models.",
                    what, one, own.label, two, other.label);
    };
    require_same(own.heads.query, other.heads.query, "attention heads");
    require_same(own.heads.key_value, other.heads.key_value, "key-value heads");
    require_same(own.layers, other.layers, "layers");
    require_same(own.experts, other.experts, "experts");
    const auto require_same_size = [&](std::string_view own_name, std::string_view other_name, const char* what) {
        require_same(trainer.size({own_name}).value_or(0), hf.size({other_name}).value_or(0), what);
    };
    require_same(own.head_size, other.head_size, "channels in a head");
    require_same_size("hidden_size", "hidden_size", "hidden channels");
    if (own.experts == 0) require_same_size("ffn_hidden_size", "intermediate_size", "channels in the MLP");
    if (!own.is_tied) own.is_tied = other.is_tied;
    return own;
}

}  // namespace shardwright::recipes
