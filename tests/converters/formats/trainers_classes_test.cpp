#include <nlohmann/json.hpp>

#include "converters/containers/yaml.h"
#include "converters/model/expected_tensors.h"
#include "converters/model/settings.h"
#include "core/checkpoint/side_files.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// Saves a small model of random bytes. `text` is laid over the settings of its language model.
void save_small(const fs::path& folder, const std::string& type, const std::string& architecture, const Json& text,
                const Json& vision = {}) {
    Json config{{"vocab_size", 128},      {"hidden_size", 16},        {"intermediate_size", 8},
                {"num_hidden_layers", 4}, {"num_attention_heads", 2}, {"num_key_value_heads", 2}};
    config.update(text);
    if (!vision.is_null()) config = {{"text_config", config}, {"vision_config", vision}};
    config.update({{"model_type", type}, {"architectures", Json::array({architecture})}});
    Checkpoint model;
    set_side_file(model, memory_source(config.dump(), "config.json", "config.json"));
    Dice dice(1);
    for (const ExpectedTensor& tensor : expected_tensors(Model::of(model))) {
        model.tensors.push_back(tensor_of(random_array(dice, tensor.name, DType::float32, tensor.shape)));
    }
    write(std::move(model), "hf", folder);
}

void save_qwen2_5_vl(const fs::path& folder, int window) {
    save_small(folder, "qwen2_5_vl", "Qwen2_5_VLForConditionalGeneration", {{"hidden_size", 256}},
               {{"depth", 2},
                {"hidden_size", 8},
                {"intermediate_size", 6},
                {"num_heads", 2},
                {"patch_size", 2},
                {"out_hidden_size", 256},
                {"tokens_per_second", 2},
                {"window_size", window}});
}

recipes::Settings yaml_in(const fs::path& file) {
    return {read_yaml(*memory_source(read_file(file), "a.yaml", "a.yaml")), file.string()};
}

void replace_in(const fs::path& file, const std::string& before, const std::string& after) {
    std::string text = read_file(file);
    write_file(file, text.replace(text.find(before), before.size(), after));
}

/// Leaves a step only what NeMo itself saves: the context, and no `args` or config.json.
void as_nemo_saves(const fs::path& ours, const fs::path& target) {
    Checkpoint step = open_checkpoint(ours);
    std::erase_if(step.items, [](const Item& item) { return item.name == "args"; });
    std::erase_if(step.side_files, [](const SharedSource& file) { return !file->name().starts_with("context/"); });
    write(std::move(step), "nemo", target);
}

}  // namespace

class TrainersClassesTest : public QObject {
    Q_OBJECT

private slots:
    void nemos_gemma_is_causal_and_has_the_same_window() {
        const TemporaryFolder folder;
        save_small(folder / "hf", "gemma3_text", "Gemma3ForCausalLM",
                   {{"head_dim", 8}, {"sliding_window", 16}, {"num_hidden_layers", 6}});
        VERIFY_STATUS(run_cli({"convert", folder / "hf", folder / "ours", "--to", "nemo"}), 0);
        const recipes::Settings config = yaml_in(folder / "ours/context/model.yaml").section({"config"});
        QCOMPARE(config.size({"window_size"}), 15);
        QCOMPARE(config.flag({"is_vision_language"}), false);
        QCOMPARE(config.flag({"bias_activation_fusion"}), false);

        as_nemo_saves(folder / "ours", folder / "step");
        const fs::path context = folder / "step/context/model.yaml";
        replace_in(context, "megatron.core.activations.fast_gelu", "torch._C._nn.gelu");
        replace_in(context, "qk_layernorm: true", "qk_layernorm: false");
        VERIFY_MENTIONS(run_cli({"convert", folder / "step", folder / "back", "--to", "hf"}).err, "activation_func");
        replace_in(context, "bias_activation_fusion: false", "bias_activation_fusion: true");
        VERIFY_STATUS(run_cli({"convert", folder / "step", folder / "back", "--to", "hf"}), 0);
        QCOMPARE(Json::parse(read_file(folder / "back/config.json")).at("sliding_window").get<int>(), 16);
    }

    void latent_attention_without_yarn_is_not_scaled_in_nemo() {
        const TemporaryFolder folder;
        save_small(folder / "hf", "glm4_moe_lite", "Glm4MoeLiteForCausalLM",
                   {{"n_routed_experts", 4}, {"moe_intermediate_size", 4}, {"q_lora_rank", 4}, {"kv_lora_rank", 4}});
        VERIFY_STATUS(run_cli({"convert", folder / "hf", folder / "step", "--to", "nemo"}), 0);
        QCOMPARE(yaml_in(folder / "step/context/model.yaml").section({"config"}).number({"mscale_all_dim"}), 0.0);
    }

    void a_hybrid_models_stages_count_both_halves_of_each_layer() {
        const TemporaryFolder folder;
        save_small(folder / "hf", "glm4_moe_lite", "Glm4MoeLiteForCausalLM",
                   {{"n_routed_experts", 4},
                    {"moe_intermediate_size", 4},
                    {"q_lora_rank", 4},
                    {"kv_lora_rank", 4},
                    {"num_nextn_predict_layers", 1}});
        VERIFY_STATUS(run_cli({"convert", folder / "hf", folder / "run", "--to", "megatron-dist", "--recipe",
                               "megatron-glm4-moe-lite-hybrid", "--layout", "pp=2,layers=5+3"}),
                      0);
        const Checkpoint run = open_checkpoint(folder / "run");
        const Tensor* last_of_first = run.find_tensor("decoder.layers.4.self_attention.linear_proj.weight");
        QVERIFY(last_of_first != nullptr);
        QCOMPARE(last_of_first->source->shards().front().rank, 0);

        // As `layouts` gives them for the source.
        VERIFY_STATUS(run_cli({"convert", folder / "hf", folder / "whole", "--to", "megatron-dist", "--recipe",
                               "megatron-glm4-moe-lite-hybrid", "--layout", "pp=2,layers=3+1"}),
                      0);
        QCOMPARE(open_checkpoint(folder / "whole").settings.plain().find("hybrid_layer_pattern").as_string().find('|'),
                 6U);
    }

    void nemotrons_nameless_activation_is_known() {
        const TemporaryFolder folder;
        save_small(folder / "hf", "nemotron_h", "NemotronHForCausalLM",
                   {{"hybrid_override_pattern", "M-*-"},
                    {"head_dim", 8},
                    {"mamba_num_heads", 4},
                    {"mamba_head_dim", 8},
                    {"ssm_state_size", 4},
                    {"n_groups", 2}});
        VERIFY_STATUS(run_cli({"convert", folder / "hf", folder / "ours", "--to", "nemo"}), 0);
        as_nemo_saves(folder / "ours", folder / "step");
        replace_in(folder / "step/context/model.yaml", "megatron.core.activations.squared_relu",
                   "nemo.collections.llm.gpt.model.ssm.NemotronHConfigBase.<lambda>");
        VERIFY_STATUS(run_cli({"convert", folder / "step", folder / "back", "--to", "hf"}), 0);
    }

    void a_tower_goes_to_nemo_and_back() {
        const TemporaryFolder folder;
        save_qwen2_5_vl(folder / "hf", 112);
        VERIFY_STATUS(run_cli({"convert", folder / "hf", folder / "ours", "--to", "nemo"}), 0);
        const Checkpoint ours = open_checkpoint(folder / "ours");
        const Tensor* fused = ours.find_tensor("module.vision_model.decoder.layers.mlp.linear_fc1.weight");
        QVERIFY(fused != nullptr && fused->shape == Dims({2, 12, 8}));

        as_nemo_saves(folder / "ours", folder / "step");
        VERIFY_STATUS(run_cli({"convert", folder / "step", folder / "cut", "--layout", "tp=2"}), 0);
        const recipes::Settings config = yaml_in(folder / "cut/context/model.yaml").section({"config"});
        QCOMPARE(config.size({"tensor_model_parallel_size"}), 2);
        QCOMPARE(config.section({"language_transformer_config"}).size({"vocab_size"}), 256);
        QCOMPARE(config.section({"vision_transformer_config"}).size({"kv_channels"}), 4);
        VERIFY_STATUS(run_cli({"convert", folder / "cut", folder / "back", "--to", "hf", "--hf-assets", folder / "hf",
                               "--vocab-size", "128"}),
                      0);
        VERIFY_STATUS(run_cli({"diff", folder / "hf", folder / "back"}), 0);
    }

    void a_tower_that_nemo_would_build_otherwise_is_refused() {
        const TemporaryFolder folder;
        save_qwen2_5_vl(folder / "hf", 56);
        const Outcome outcome = run_cli({"convert", folder / "hf", folder / "step", "--to", "nemo"});
        VERIFY_STATUS(outcome, 2);
        VERIFY_MENTIONS(outcome.err, "vision_config.window_size=56", "setting-not-carried");
        VERIFY_STATUS(run_cli({"convert", folder / "hf", folder / "bridge", "--to", "megatron-dist"}), 0);
        VERIFY_MENTIONS(run_cli({"convert", folder / "bridge", folder / "step", "--to", "nemo"}).err,
                        "no-nemo-context");
    }

    void a_hybrid_model_with_a_tower_is_described_to_bridge() {
        const TemporaryFolder folder;
        save_small(folder / "hf", "qwen3_5", "Qwen3_5ForConditionalGeneration",
                   {{"head_dim", 8},
                    {"linear_num_key_heads", 2},
                    {"linear_num_value_heads", 2},
                    {"linear_key_head_dim", 4},
                    {"linear_value_head_dim", 4}},
                   {{"depth", 1},
                    {"hidden_size", 8},
                    {"intermediate_size", 6},
                    {"num_heads", 2},
                    {"patch_size", 2},
                    {"out_hidden_size", 16},
                    {"num_position_embeddings", 4}});
        VERIFY_STATUS(run_cli({"convert", folder / "hf", folder / "run", "--to", "megatron-dist"}), 0);
        const recipes::Settings model = yaml_in(folder / "run/release/run_config.yaml").section({"model"});
        QCOMPARE(model.text({"_target_"}), "megatron.bridge.models.qwen_vl.qwen35_vl_config.Qwen35VLModelConfig");
        QCOMPARE(model.text({"hybrid_layer_pattern"}), "G-G-G-*-");
        QCOMPARE(model.section({"vision_config"}).size({"depth"}), 1);

        write_file(folder / "own.json", R"({"model_type": "own", "extends": "qwen3_5"})");
        replace_in(folder / "hf/config.json", R"("qwen3_5")", R"("own")");
        VERIFY_STATUS(run_cli({"convert", folder / "hf", folder / "own", "--to", "megatron-dist", "--family",
                               folder / "own.json"}),
                      0);
        QCOMPARE(read_file(folder / "own/release/run_config.yaml"), read_file(folder / "run/release/run_config.yaml"));
    }
};

SHARDWRIGHT_SUITE(TrainersClassesTest)

}  // namespace shardwright::test

#include "trainers_classes_test.moc"
