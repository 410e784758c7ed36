#include "converters/transforms/translate/megatron_args.h"

#include <algorithm>
#include <cmath>

#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/settings.h"
#include "converters/transforms/translate/computation.h"
#include "converters/transforms/translate/matching.h"
#include "converters/transforms/translate/translate.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/text.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::recipes {
namespace {

std::int64_t whole_number(double number) {
    return std::llround(std::clamp(number, 0.0, 1e18));
}

bool is_nearly_whole(double number) {
    return std::abs(static_cast<double>(whole_number(number)) - number) <= 1e-6 * number;
}

class ArgsBuilder {
public:
    ArgsBuilder(const Checkpoint& megatron, const Settings& config, const ModelShape& shape,
                const Computation& computation)
        : megatron_(megatron), config_(config), shape_(shape), computation_(computation) {}

    Value build() {
        add_sizes();
        add_choices();
        add_rope();
        if (shape_.experts > 0) add_experts();
        const ValueBuilder::Id root = builder_.name_space(members_);
        return std::move(builder_).finish(root);
    }

    /// What `--use-checkpoint-args` does not restore, where it is not Megatron's default.
    std::vector<std::string> job_flags;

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
        text("normalization", "RMSNorm");
        const double epsilon = computation_.epsilon;
        real("norm_epsilon", epsilon);  // Older releases read this name, and newer ones the next.
        real("layernorm_epsilon", epsilon);
        if (epsilon != 1e-5) job_flags.push_back(fmt::format("--norm-epsilon {}", epsilon));
        flag("swiglu", true);
        flag("add_bias_linear", weight_ending(megatron_, "linear_proj.bias") != nullptr);
        flag("add_qkv_bias", weight_ending(megatron_, "linear_qkv.bias") != nullptr);
        const bool has_qk_norm = weight_ending(megatron_, "q_layernorm.weight") != nullptr;
        flag("qk_layernorm", has_qk_norm);
        if (has_qk_norm) job_flags.emplace_back("--qk-layernorm");
        flag("untie_embeddings_and_output_weights", !shape_.is_tied.value_or(false));
        if (!computation_.window) return;
        // Megatron does not count the token itself.
        const std::int64_t earlier = *computation_.window - 1;
        members_.emplace_back("window_size", builder_.list({builder_.integer(earlier), builder_.integer(0)}));
        job_flags.push_back(fmt::format("--window-size {},0", earlier));
    }

    /// Sets an argument that the job must be given again.
    void repeated(const char* name, const Json& value) {
        value.is_number_integer() ? size(name, value.get<std::int64_t>()) : real(name, value.get<double>());
        std::string spelled = name;
        std::ranges::replace(spelled, '_', '-');
        job_flags.push_back(fmt::format("--{} {}", spelled, value.get<double>()));
    }

    void add_rope() {
        const std::string kind = computation_.rope_kind();
        const Json& scaling = computation_.rope_scaling;
        text("position_embedding_type", kind == "yarn" ? "yarn" : "rope");
        flag("add_position_embedding", true);  // Megatron's default, which a job's must equal. It has no effect here.
        size("rotary_base", whole_number(computation_.rope_base));
        real("rotary_percent", 1);
        flag("rotary_interleaved", false);
        flag("use_rope_scaling", kind == "llama3");
        if (kind == "llama3") {
            job_flags.emplace_back("--use-rope-scaling");
            repeated("rope_scaling_factor", scaling["factor"]);
        } else if (kind == "linear") {
            repeated("rotary_seq_len_interpolation_factor", whole_number(scaling["factor"].get<double>()));
        } else if (kind == "yarn") {
            repeated("rotary_scaling_factor", scaling["factor"]);
            repeated("yarn_original_max_position_embeddings", scaling["original_max_position_embeddings"]);
            repeated("yarn_beta_fast", scaling["beta_fast"]);
            repeated("yarn_beta_slow", scaling["beta_slow"]);
            flag("yarn_correction_range_round_to_int", scaling["truncate"] == true);
            if (scaling["truncate"] != true) job_flags.emplace_back("--no-yarn-correction-range-round-to-int");
        }
    }

    void add_experts() {
        size("num_experts", shape_.experts);
        size("moe_ffn_hidden_size", config_.required_size({"moe_intermediate_size", "intermediate_size"}));
        size("moe_router_topk", config_.required_size({"num_experts_per_tok"}));
        flag("moe_router_pre_softmax", !computation_.normalizes_experts);
        std::vector<ValueBuilder::Id> pattern;
        for (std::int64_t layer = 0; shape_.has_unlike_layers && layer < shape_.layers; ++layer) {
            const Tensor* router = megatron_.find_tensor(fmt::format("decoder.layers.{}.mlp.router.weight", layer));
            pattern.push_back(builder_.integer(router != nullptr ? 1 : 0));
        }
        members_.emplace_back("moe_layer_freq", pattern.empty() ? builder_.integer(1) : builder_.list(pattern));
    }

    const Checkpoint& megatron_;
    const Settings& config_;
    const ModelShape& shape_;
    const Computation& computation_;
    ValueBuilder builder_;
    std::vector<ValueBuilder::Member> members_;
};

/// The settings of `config` that the trainer called `naming` has nothing for.
std::vector<std::string> beyond_the_trainer(const Settings& config, const Computation& computation,
                                            const std::string& naming) {
    std::vector<std::string> lost = computation.uncarried;
    if (const std::string act = config.text({"hidden_act"}); !act.empty() && act != "silu" && act != "swish") {
        lost.push_back(fmt::format("hidden_act='{}'", act));
    }
    if (config.section({"auto_map"}).field({"AutoModel", "AutoModelForCausalLM"})) {
        lost.emplace_back("the code in auto_map");
    }
    const Json& scaling = computation.rope_scaling;
    const std::string kind = computation.rope_kind();
    bool has_scaling = kind == "default" || kind == "yarn";
    if (naming == "megatron") {
        if (!is_nearly_whole(computation.rope_base)) {
            lost.push_back(fmt::format("rope_theta={}", computation.rope_base));
        }
        // Of Llama 3's scaling only the factor is an argument.
        has_scaling = has_scaling || (kind == "linear" && is_nearly_whole(scaling["factor"].get<double>())) ||
                      (kind == "llama3" && scaling["low_freq_factor"] == 1 && scaling["high_freq_factor"] == 4 &&
                       scaling["original_max_position_embeddings"] == 8192);
    } else {
        has_scaling = has_scaling || kind == "llama3";
    }
    if (!has_scaling) lost.push_back("rope_scaling=" + dump_json(scaling));
    return lost;
}

/// Takes the `args` of a Megatron save that went to Hugging Face's names and is now coming back.
bool take_own_args(Checkpoint& megatron) {
    const auto item = std::ranges::find(megatron.items, "args", &Item::name);
    if (item == megatron.items.end()) return false;
    if (Value args = item->load(); args.plain().find("padded_vocab_size")) {
        megatron.settings = std::move(args);
        return true;
    }
    omit(megatron.omissions, "replaced by Megatron's args", item->name);
    megatron.items.erase(item);
    return false;
}

void derive_args(Checkpoint& megatron, const Settings& config, const ModelShape& shape, const Computation& computation,
                 const Recipe& recipe) {
    ArgsBuilder builder(megatron, config, shape, computation);
    megatron.settings = builder.build();
    megatron.items.push_back(make_item({"args", {{"args"}}}, megatron.settings));

    // Transformer Engine has another name for the norm before the experts.
    const bool is_for_local = shape.experts > 0 && weight_ending(megatron, "pre_mlp_layernorm.weight") == nullptr;
    if (is_for_local) builder.job_flags.emplace_back("--transformer-impl local");
    if (builder.job_flags.empty()) return;
    Diagnostic flags = note("job-flags", "Megatron does not restore all settings from a checkpoint. Give the job: {}",
                            join(builder.job_flags, " "));
    if (is_for_local && std::ranges::count(built_in_recipes(), recipe.name + "-te", &Recipe::name) > 0) {
        flags.remedies.push_back({"recipe", recipe.name + "-te", "Write Transformer Engine's names instead"});
    }
    megatron.notices.push_back(std::move(flags));
}

}  // namespace

void carry_settings_to_trainer(Checkpoint& checkpoint, const Settings& config, const ModelShape& shape,
                               const Recipe& recipe) {
    const bool is_megatron = recipe.naming == "megatron";
    if ((is_megatron && take_own_args(checkpoint)) || !config || (!is_megatron && recipe.naming != "torchtitan")) {
        return;
    }
    const Computation computation = Computation::of_hf(config);
    if (const auto lost = beyond_the_trainer(config, computation, recipe.naming); !lost.empty()) {
        checkpoint.notices.push_back(
            harm("setting-not-carried",
                 "In {} the model may compute something else than in transformers. Nothing carries {} from {}.",
                 is_megatron ? "Megatron" : "torchtitan", join(lost, ", "), config.label()));
    }
    if (is_megatron) {
        derive_args(checkpoint, config, shape, computation, recipe);
        return;
    }
    checkpoint.notices.push_back(note("job-flags",
                                      "torchtitan takes no settings from a checkpoint. The job's model must have a "
                                      "RoPE base of {}, {}, and a norm epsilon of {}.",
                                      computation.rope_base,
                                      computation.rope_scaling.is_null()
                                          ? "no RoPE scaling"
                                          : "the RoPE scaling " + dump_json(computation.rope_scaling),
                                      computation.epsilon));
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
