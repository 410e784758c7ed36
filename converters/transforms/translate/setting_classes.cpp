#include "converters/transforms/translate/setting_classes.h"

#include <algorithm>

#include "core/base/text.h"

namespace shardwright::recipes {
namespace {

// The lists are words between blanks. A name may be a glob. "name=a,b" gives the neutral values, in lower case.

constexpr std::string_view meanings = R"(swiglu=true gated_linear_unit=true rotary_interleaved=false
    layernorm_zero_centered_gamma=false apply_layernorm_1p=false attention_output_gate=false
    multi_latent_attention=false)";

constexpr std::string_view neutral_in_trainer = R"(normalization=rmsnorm activation=swiglu,fast-swiglu
    position_embedding_type=rope,yarn rotary_percent=1 rotary_percentage=1 transformer_block_type=pre_ln
    attention_type=multihead normalize_attention_scores=true softmax_type=vanilla mup_embedding_mult=1
    mup_output_mult=1 mup_width_mult=1 moe_router_score_function=softmax moe_router_topk_scaling_factor=1)";

/// What is carried, or shows in the tensors' names and shapes.
constexpr std::string_view read_in_trainer = R"(num_layers encoder_num_layers hidden_size ffn_hidden_size kv_channels
    num_attention_heads num_query_groups group_query_attention *vocab* *seq_length max_position_embeddings
    *norm_epsilon activation_func add_bias_linear disable_bias_linear add_qkv_bias bias qkv_bias qk_layernorm
    *_embeddings_and_output_weights add_position_embedding use_rotary_position_embeddings rotary_base
    *seq_len_interpolation_factor use_rope_scaling rope_scaling rope_scaling_factor scale_factor *_freq_factor
    old_context_len scale_positional_embedding yarn_* rotary_scaling_factor mscale mscale_all_dim window_size
    num_experts num_moe_experts moe_ffn_hidden_size moe_layer_freq moe_router_topk moe_router_pre_softmax
    moe_router_load_balancing_type)";

/// They have an effect only beside a switch, which is not listed.
constexpr std::string_view dormant_in_trainer = R"(dsa_* csa_* linear_* gdn_* gdp_* *mamba* mhc_* mup_* mla_*
    *_lora_rank qk_head_dim qk_pos_emb_head_dim v_head_dim cache_mla_latents output_projection_groups rope_type
    original_max_position_embeddings relative_attention_* wide_residual_*_init* wide_residual_*_forget retro_* dino_*
    bert_* ict_* *_backbone_type moe_router_num_groups moe_router_quantile_* moe_router_qb_* mtp_* *_mtp*)";

/// They concern training, speed, precision, the layout or the job.
constexpr std::string_view harmless_in_trainer = R"(_* *parallel* *pipeline* *_shards *gtp* *_p2p_* *_comm *_comm_*
    *overlap* cp_* *_cp_* tp_* *nccl* symmetric_ar_type *_fusion *_fusion_* *fuse* *fp8* *fp4* *fp16* *bf16* *fp32*
    *_dtype *autocast* *kitchen* quant_recipe *cuda_graph* *offload* *recompute* activations_checkpoint_* *inference*
    *flash* *_backend *_impl *_spec spec *_fn *_func_name *_sync_func *_grads_func *grad_scale_func use_te_* *init_*
    *_init *initialization *dropout* *loss* *grad* *_lr_* *_wd_* muon_* *_muon adam_* *optimizer* *log_* *_logging
    *_interval logits_* rl_* grpo_* triton_* *_trace_* timers test_mode deterministic_mode batch_invariant_*
    config_logger_dir barrier_with_L1_time microbatch_* num_microbatches_* *seqlen* *seq_length* *packed_seq*
    sequence_packing_* mlp_chunks_* distribute_saved_activations disable_parameter_transpose_cache *persist_layer_norm
    memory_efficient_layer_norm clone_scatter_output_in_embedding apply_query_key_layer_scaling qk_clip*
    hetereogenous_dist_checkpoint *_attention_mask* reset_position_ids *_scaled_init_method generation_config
    hf_model_* extra_checkpoint_metadata restore_modelopt_state *_a2a_* *grouped_gemm* standalone_embedding_stage
    output_bert_embeddings embedding_path hybrid_context_parallel *tokenizer* *_ring_exchange_* *_rng_tracker
    moe_token_* moe_*_capacity* moe_*deepep* moe_*hybridep* moe_ncclep_* moe_flex_* moe_pad_* moe_paged_*
    moe_router_padding_* moe_router_bias_update_rate moe_input_jitter_eps moe_*upcycling* moe_*_grouped_* moe_extended_tp
    moe_*_interleave_size moe_megakernel_* moe_enable_routing_replay moe_virtual_expert_load_balance
    moe_ep_invariant_combine *weight_decay* embedding_min_norm *_sharding_strategy transformer
    no_save_* save_* ckpt_format use_dist_ckpt world_size use_tp_pp_dp_mapping)";

constexpr std::string_view neutral_in_hf = "partial_rotary_factor=1 hidden_activation=silu";

constexpr std::string_view classed_in_hf = R"(_* *_token_id *dropout* hidden_act head_dim num_attention_heads
    num_key_value_heads max_position_embeddings original_max_position_embeddings rms_norm_eps rope_theta rope_scaling
    rope_parameters attention_bias mlp_bias tie_word_embeddings sliding_window use_sliding_window max_window_layers
    num_experts num_local_experts num_experts_per_tok moe_intermediate_size norm_topk_prob mlp_only_layers
    router_aux_loss_coef router_jitter_noise output_* *attn_implementation temperature pruned_heads)";

/// Megatron's args and a config.json hold much else. In them a setting is the model's if its name has one of these
/// keys.
constexpr std::string_view model_words = R"(attn attention *rope rotary yarn *norm normalization activation act *glu
    gelu relu softmax logit logits softcap* clamp residual emb embed embedding embeddings window moe router expert
    experts mup scale scalar scaling mult multiplier qk qkv alibi position positional bias mlp ffn hybrid sliding gate
    gated temperature head headscale mhc heterogeneous causal bidirectional)";

class WordList {
public:
    explicit WordList(std::initializer_list<std::string_view> lists) {
        for (const std::string_view list : lists) {
            for (const std::string_view word : split(list, ' ')) {
                if (!trim(word).empty()) words_.emplace_back(trim(word));
            }
        }
    }

    [[nodiscard]] bool takes(const std::string& name) const {
        return std::ranges::any_of(words_, [&](const std::string& glob) { return glob_matches(glob, name); });
    }

    /// Whether `value` is one of those that are given for `name`. Nothing if none are.
    [[nodiscard]] std::optional<bool> is_neutral(const std::string& name, ValueRef value) const {
        const auto row =
            std::ranges::find_if(words_, [&](const std::string& word) { return word.starts_with(name + "="); });
        if (row == words_.end()) return std::nullopt;
        std::string text = lower_case(value.is(ValueKind::text) ? std::string(value.as_string()) : describe(value));
        if (text.ends_with(".0")) text.resize(text.size() - 2);
        return std::ranges::count(split(std::string_view(*row).substr(name.size() + 1), ','), text) > 0;
    }

private:
    std::vector<std::string> words_;
};

bool is_switched_on(ValueRef value) {
    if (value.has_members()) return value.plain().size() > 0;
    const std::string text = describe(value);
    return text != "False" && text != "0" && text != "0.0" && text != "''";
}

bool sounds_like_the_models(const std::string& name) {
    static const WordList words({model_words});
    return std::ranges::any_of(split(name, '_'), [](std::string_view key) { return words.takes(std::string(key)); });
}

/// The settings that are not neutral, and those that are set and `is_unclassed`.
std::vector<std::string> odd_settings(const Settings& settings, const WordList& neutral,
                                      const std::function<bool(const std::string&)>& is_unclassed) {
    std::vector<std::string> found;
    for (const std::string& name : settings.names()) {
        const ValueRef value = settings.field({name});
        if (!value) continue;
        const std::optional<bool> is_neutral = neutral.is_neutral(name, value);
        if (is_neutral ? *is_neutral : !is_switched_on(value) || !is_unclassed(name)) continue;
        found.push_back(fmt::format("{}={}", name, describe(value)));
    }
    return found;
}

}  // namespace

std::vector<std::string> other_meanings_in(const Settings& trainer) {
    return odd_settings(trainer, WordList({meanings}), [](const std::string&) { return false; });
}

std::vector<std::string> uncarried_in_trainer(const Settings& trainer) {
    static const WordList classed({read_in_trainer, dormant_in_trainer, harmless_in_trainer});
    const bool is_only_the_models = trainer.mentions("_target_");
    std::vector<std::string> found =
        odd_settings(trainer, WordList({meanings, neutral_in_trainer}), [&](const std::string& name) {
            return (is_only_the_models || sounds_like_the_models(name)) && !classed.takes(name);
        });
    const std::string activation = describe(trainer.field({"activation_func"}), 200);
    if (trainer.field({"activation_func"}) && lower_case(activation).find("silu") == std::string::npos) {
        found.push_back("activation_func=" + activation);
    }
    // The other kinds only add a loss.
    const std::string balancing = describe(trainer.field({"moe_router_load_balancing_type"}));
    if (balancing.find("sinkhorn") != std::string::npos || balancing.find("quantile") != std::string::npos) {
        found.push_back("moe_router_load_balancing_type=" + balancing);
    }
    if (!trainer.size({"num_experts", "num_moe_experts"})) {
        std::erase_if(found, [](const std::string& setting) { return setting.starts_with("moe_"); });
    }
    return found;
}

std::vector<std::string> uncarried_in_hf(const Settings& config) {
    static const WordList classed({classed_in_hf});
    return odd_settings(config, WordList({neutral_in_hf}),
                        [](const std::string& name) { return sounds_like_the_models(name) && !classed.takes(name); });
}

}  // namespace shardwright::recipes
