#include "converters/transforms/translate/megatron_args.h"

#include <algorithm>
#include <cstring>

#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/settings.h"
#include "converters/transforms/translate/matching.h"
#include "converters/transforms/translate/translate.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/error.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::recipes {
namespace {

class ArgsBuilder {
public:
    ArgsBuilder(Checkpoint& megatron, const Settings& config, const ModelShape& shape)
        : megatron_(megatron), config_(config), shape_(shape) {}

    Value build() && {
        add_sizes();
        add_choices();
        add_rope();
        if (shape_.experts > 0) add_experts();
        const ValueBuilder::Id root = builder_.name_space(members_);
        return std::move(builder_).finish(root);
    }

private:
    void size(const char* name, std::int64_t value) { members_.emplace_back(name, builder_.integer(value)); }
    void flag(const char* name, bool value) { members_.emplace_back(name, ValueBuilder::boolean(value)); }
    void text(const char* name, const char* value) { members_.emplace_back(name, builder_.text(value)); }
    void real(const char* name, double value) { members_.emplace_back(name, builder_.real(value)); }

    void add_sizes() {
        size("num_layers", config_.required_size({"num_hidden_layers"}));
        size("hidden_size", config_.required_size({"hidden_size"}));
        size("ffn_hidden_size", config_.required_size({"intermediate_size"}));
        size("num_attention_heads", shape_.heads.query);
        flag("group_query_attention", true);
        size("num_query_groups", shape_.heads.key_value);
        size("kv_channels", shape_.head_size);
        if (const auto length = config_.size({"max_position_embeddings"})) size("max_position_embeddings", *length);
        const Tensor* embedding = megatron_.find_tensor("embedding.word_embeddings.weight");
        if (embedding == nullptr || embedding->shape.empty()) return;
        size("vocab_size", embedding->shape[0]);
        size("padded_vocab_size", embedding->shape[0]);
        size("make_vocab_size_divisible_by", megatrons_divisor);
        flag("bf16", embedding->dtype == DType::bfloat16);
        flag("fp16", embedding->dtype == DType::float16);
    }

    void add_choices() {
        if (const std::string act = config_.text({"hidden_act"}); !act.empty() && act != "silu" && act != "swish") {
            throw Error(ErrorKind::unsupported,
                        "hidden_act is '{}' in {}, and Megatron's args can only be made for silu", act,
                        config_.label());
        }
        text("normalization", "RMSNorm");
        const double epsilon = config_.number({"rms_norm_eps"}).value_or(1e-6);
        real("norm_epsilon", epsilon);  // Older releases read this name, and newer ones the next.
        real("layernorm_epsilon", epsilon);
        flag("swiglu", true);
        flag("add_bias_linear", weight_ending(megatron_, "linear_proj.bias") != nullptr);
        flag("add_qkv_bias", weight_ending(megatron_, "linear_qkv.bias") != nullptr);
        flag("qk_layernorm", weight_ending(megatron_, "q_layernorm.weight") != nullptr);
        flag("untie_embeddings_and_output_weights", !shape_.is_tied.value_or(false));

        const auto window = config_.size({"sliding_window"});
        if (!window || !config_.flag({"use_sliding_window"}).value_or(true)) return;
        megatron_.notices.push_back(
            warning("job-flags",
                    "The model attends to a sliding window of {} tokens. The job needs --window-size {},0 for "
                    "longer sequences.",
                    *window, *window - 1));
    }

    void add_rope() {
        const Settings rope = config_.section({"rope_parameters", "rope_scaling"});
        text("position_embedding_type", "rope");
        flag("add_position_embedding", true);  // Megatron's default, which a job's must equal. It has no effect here.
        const double base = rope.number({"rope_theta"}).value_or(config_.number({"rope_theta"}).value_or(10000));
        size("rotary_base", static_cast<std::int64_t>(std::clamp(base, 0.0, 1e18)));
        const double share =
            rope.number({"partial_rotary_factor"}).value_or(config_.number({"partial_rotary_factor"}).value_or(1));
        if (share != 1) {
            throw Error(ErrorKind::unsupported, "partial_rotary_factor is {} in {}, which its model type does not have",
                        share, config_.label());
        }
        real("rotary_percent", 1);
        flag("rotary_interleaved", false);

        const std::string kind = rope.text({"rope_type", "type"});
        const bool is_llama3 = kind == "llama3" && rope.number({"low_freq_factor"}) == 1 &&
                               rope.number({"high_freq_factor"}) == 4 &&
                               rope.size({"original_max_position_embeddings"}) == 8192;
        flag("use_rope_scaling", is_llama3);
        if (is_llama3) {
            real("rope_scaling_factor", rope.number({"factor"}).value_or(8));
        } else if (!kind.empty() && kind != "default") {
            megatron_.notices.push_back(warning(
                "rope-scaling",
                "The model has RoPE scaling of the kind '{}', which is not in its args. The job must set it up.",
                kind));
        }
    }

    void add_experts() {
        size("num_experts", shape_.experts);
        size("moe_ffn_hidden_size", config_.required_size({"moe_intermediate_size", "intermediate_size"}));
        size("moe_router_topk", config_.required_size({"num_experts_per_tok"}));
        const bool is_mixtral = config_.text({"model_type"}) == "mixtral";
        flag("moe_router_pre_softmax", !config_.flag({"norm_topk_prob"}).value_or(is_mixtral));
        std::vector<ValueBuilder::Id> pattern;
        for (std::int64_t layer = 0; shape_.has_unlike_layers && layer < shape_.layers; ++layer) {
            const Tensor* router = megatron_.find_tensor(fmt::format("decoder.layers.{}.mlp.router.weight", layer));
            pattern.push_back(builder_.integer(router != nullptr ? 1 : 0));
        }
        members_.emplace_back("moe_layer_freq", pattern.empty() ? builder_.integer(1) : builder_.list(pattern));
    }

    Checkpoint& megatron_;
    const Settings& config_;
    const ModelShape& shape_;
    ValueBuilder builder_;
    std::vector<ValueBuilder::Member> members_;
};

}  // namespace

void derive_args(Checkpoint& megatron, const Settings& config, const ModelShape& shape) {
    const auto item = std::ranges::find(megatron.items, "args", &Item::name);
    if (item != megatron.items.end()) {
        // They may be those of a Megatron save that went to Hugging Face names and is now coming back.
        if (Value args = item->load(); args.plain().find("padded_vocab_size")) {
            megatron.settings = std::move(args);
            return;
        }
        omit(megatron.omissions, "replaced by Megatron's args", item->name);
        megatron.items.erase(item);
    }
    if (!config) return;
    megatron.settings = ArgsBuilder(megatron, config, shape).build();
    megatron.items.push_back(make_item({"args", {{"args"}}}, megatron.settings));
}

void recover_args(Checkpoint& checkpoint) {
    if (checkpoint.settings || !checkpoint.damage.empty()) return;
    Value args = megatron::args_of(checkpoint);
    if (!args.plain().find("padded_vocab_size")) return;
    checkpoint.settings = std::move(args);
    if (checkpoint.mesh.empty() && naming_of(checkpoint) == "megatron") {
        checkpoint.mesh = megatron::mesh_of(checkpoint.settings);
    }
}

void update_layout(Checkpoint& checkpoint, const Mesh& mesh) {
    const auto is_megatrons = [](const MeshAxis& axis) { return std::ranges::count(usual_order, axis.name) > 0; };
    const auto is_args = [](const Item& item) { return item.name == "args" || item.name.starts_with("args."); };
    if (!checkpoint.settings || std::ranges::none_of(checkpoint.items, is_args) ||
        !std::ranges::all_of(mesh.axes(), is_megatrons) || naming_of(checkpoint) != "megatron") {
        return;
    }
    megatron::update_args(checkpoint, megatron::settings_for(mesh, megatron::layers_of(checkpoint)));
}

}  // namespace shardwright::recipes
