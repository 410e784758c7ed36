#include <nlohmann/json.hpp>

#include "converters/containers/python_json.h"
#include "converters/containers/yaml.h"
#include "converters/formats/megatron/fused_parts.h"
#include "converters/formats/megatron/layout_settings.h"
#include "core/base/text.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

Checkpoint megatron_step(const std::string& name) {
    return open_checkpoint(corpus_folder() / ("megatron-" + name) / "ckpt");
}

Value yaml_of(const std::string& text) {
    return read_yaml(*memory_source(text, "a.yaml", "a.yaml"));
}

/// The value at a dotted path, as Python would show it.
std::string at_path(ValueRef root, std::string_view path) {
    for (const std::string_view key : split(path, '.')) root = root.plain().find(key);
    return root ? describe(root, 1000) : "(absent)";
}

/// What becomes of the YAML `saved` for `layout`.
Value relaid(const std::string& saved, std::string_view layout) {
    Checkpoint checkpoint = megatron_step("llama-tp2pp2");
    checkpoint.settings = yaml_of(saved);
    const auto changes = megatron::settings_for(checkpoint, Mesh::parse(layout));
    const Json patch = megatron::config_patch(checkpoint.settings, changes, DType::bfloat16);
    return yaml_of(patched_yaml(*memory_source(saved, "a.yaml", "a.yaml"), patch));
}

std::map<std::string, std::string> weights_in(const Checkpoint& checkpoint) {
    std::map<std::string, std::string> weights;
    for (const Tensor& tensor : select(checkpoint, {.weights_only = true}).tensors) {
        weights[tensor.name] = format_shape(tensor.shape) + bytes_of(tensor);
    }
    return weights;
}

}  // namespace

class MegatronSettingsTest : public QObject {
    Q_OBJECT

private slots:
    void what_depends_on_the_layout_follows_it_data() {
        QTest::addColumn<std::string>("saved");
        QTest::addColumn<std::string>("layout");
        QTest::addColumn<std::string>("field");
        QTest::addColumn<std::string>("wanted");
        const auto row = [](const char* saved, const char* layout, const char* field, const char* wanted) {
            QTest::addRow("%s, %s, %s", saved, layout, field)
                << std::string(saved) << std::string(layout) << std::string(field) << std::string(wanted);
        };
        row("sequence_parallel: true", "tp=1", "sequence_parallel", "False");
        row("sequence_parallel: true", "tp=4", "sequence_parallel", "True");
        row("num_experts: 4", "tp=2", "sequence_parallel", "True");
        row("num_experts: 4", "tp=2,ep=2", "expert_tensor_parallel_size", "2");
        row("tp_comm_overlap: true", "tp=1", "tp_comm_overlap", "False");
        row("pipeline_dtype: null", "pp=2", "pipeline_dtype._target_", "'torch.bfloat16'");
        row("pipeline_dtype: {_target_: torch.float32}", "pp=2", "pipeline_dtype._target_", "'torch.float32'");
        row("defer_embedding_wgrad_compute: true", "tp=2", "defer_embedding_wgrad_compute", "False");
        row("overlap_p2p_comm: true", "pp=2", "overlap_p2p_comm", "False");
        row("overlap_p2p_comm: true", "pp=2,vpp=2", "overlap_p2p_comm", "True");
        row("microbatch_group_size_per_vp_stage: 1", "pp=2,vpp=2", "microbatch_group_size_per_vp_stage", "None");
        row("moe_token_dispatcher_type: flex", "tp=1", "moe_token_dispatcher_type", "'alltoall'");
        row("hierarchical_context_parallel_sizes: [2, 2]", "tp=1", "hierarchical_context_parallel_sizes", "None");
        row("num_layers: 4", "pp=2,layers=1+3", "num_layers_in_first_pipeline_stage", "1");
        row("pipeline_model_parallel_layout: [[embedding], [loss]]", "pp=2", "pipeline_model_parallel_layout", "None");
        row("mtp_num_layers: 1", "pp=4,layers=1+2+1+0", "pipeline_model_parallel_layout", "'Et*1|t*2|t*1|mL'");
        row("hybrid_layer_pattern: M|*M-/M-", "pp=2,layers=3+1", "hybrid_layer_pattern", "'M*M|-/M-'");
        row("hybrid_layer_pattern: M|*M-", "pp=2,layers=3+1", "num_layers_in_first_pipeline_stage", "(absent)");
        row("hybrid_layer_pattern: M*|M-", "tp=2", "hybrid_layer_pattern", "'M*M-'");
    }
    void what_depends_on_the_layout_follows_it() {
        QFETCH(std::string, saved);
        QFETCH(std::string, layout);
        QFETCH(std::string, field);
        QFETCH(std::string, wanted);
        QCOMPARE(at_path(relaid(saved, layout), field), wanted);
    }

    void only_the_models_own_sizes_change_in_a_run_config() {
        const TemporaryFolder folder;
        const fs::path run = folder.copy(corpus_folder() / "megatron-vocab131-tp1/ckpt", "run");
        write_file(run / "iter_0000010/run_config.yaml",
                   "model:\n  vocab_size: 131\n  should_pad_vocab: false\n  vision: {tensor_model_parallel_size: 1}\n"
                   "  transformer: {tensor_model_parallel_size: 1, tensor_parallel_num_weight_shards: 1}\n");
        VERIFY_STATUS(run_cli({"convert", run, folder / "out", "--layout", "tp=2"}), 0);
        const Value config = yaml_of(read_file(folder / "out/iter_0000010/run_config.yaml"));
        QCOMPARE(at_path(config, "model.transformer.tensor_model_parallel_size"), "2");
        QCOMPARE(at_path(config, "model.transformer.tensor_parallel_num_weight_shards"), "2");
        QCOMPARE(at_path(config, "model.vision.tensor_model_parallel_size"), "1");
        QCOMPARE(at_path(config, "model.vocab_size"), "131");
        QCOMPARE(at_path(config, "model.should_pad_vocab"), "True");
    }

    void the_position_is_at_the_root_too_even_for_iteration_zero() {
        const TemporaryFolder folder;
        Checkpoint step = megatron_step("llama-tp2pp2");
        std::erase_if(step.tensors, [](const Tensor& tensor) { return tensor.name.starts_with("train_state."); });
        step.tensors.push_back(tensor_of({"train_state.consumed_train_samples", DType::uint8, {}, "7"}));
        write(step, "megatron-dist", folder / "ten");
        QCOMPARE(bytes_of(open_checkpoint(folder / "ten/latest_train_state.pt").tensors.at(0)), "7");

        write(step, "megatron-fsdp", folder / "fsdp", {.verify = true});
        QVERIFY(fs::exists(folder / "fsdp/latest_train_state.pt"));

        step = select(step, {.exclude = {"iteration"}});
        step.label = "import/iter_0000000";
        write(step, "megatron-dist", folder / "zero");
        QCOMPARE(names_in(folder / "zero"),
                 Names({"iter_0000000", "latest_checkpointed_iteration.txt", "latest_train_state.pt"}));
        QCOMPARE(read_file(folder / "zero/latest_checkpointed_iteration.txt"), "0");
    }

    void a_step_goes_to_megatron_fsdp_and_back() {
        for (const char* name : {"llama-tp2pp2", "moe-ep2"}) {
            const TemporaryFolder folder;
            const fs::path source = corpus_folder() / (std::string("megatron-") + name) / "ckpt";
            VERIFY_STATUS(run_cli({"convert", source, folder / "fsdp", "--to", "megatron-fsdp", "--layout", "fsdp=2"}),
                          0);
            const Checkpoint fsdp = open_checkpoint(folder / "fsdp/iter_0000010");
            QCOMPARE(fsdp.format, "dcp");
            QVERIFY(fsdp.find_tensor("model.module.decoder.layers.1.input_layernorm.weight") != nullptr);
            QCOMPARE(
                std::ranges::count_if(fsdp.tensors, [](const Tensor& one) { return one.name.ends_with("fc1.weight"); }),
                0);

            VERIFY_STATUS(run_cli({"convert", folder / "fsdp", folder / "more", "--layout", "fsdp=4"}), 0);
            QCOMPARE(read_file(folder / "more/latest_checkpointed_iteration.txt"), "10");
            VERIFY_STATUS(run_cli({"convert", folder / "more", folder / "back", "--to", "megatron-dist"}), 0);
            const Checkpoint back = open_checkpoint(folder / "back");
            auto wanted = weights_in(megatron_step(name));
            // The vocabulary is padded for another tp.
            for (const auto& [key, content] : weights_in(back)) {
                QVERIFY2(wanted.contains(key) && (wanted[key] == content || !key.starts_with("decoder.")), key.c_str());
                wanted.erase(key);
            }
            QVERIFY(wanted.empty());
        }
    }

    void a_vision_language_model_comes_back_from_megatron_fsdp_stacked() {
        const TemporaryFolder folder;
        const fs::path source = corpus_folder().parent_path() / "families/qwen3_vl/megatron";
        VERIFY_STATUS(run_cli({"convert", source, folder / "fsdp", "--to", "megatron-fsdp"}), 0);
        VERIFY_STATUS(run_cli({"convert", folder / "fsdp", folder / "back", "--to", "megatron-dist"}), 0);
        VERIFY_STATUS(run_cli({"diff", source, folder / "back", "--weights-only"}), 0);
    }

    void layers_of_several_kinds_keep_their_numbers_and_experts_are_stacked() {
        const TemporaryFolder folder;
        Checkpoint state = checkpoint_of({
            tensor_of({"decoder.layers.0.mlp.linear_fc2.weight", DType::uint8, {1, 1}, "a"}),
            tensor_of({"decoder.layers.1.mlp.experts.linear_fc2.weight1", DType::uint8, {1, 1}, "c"}),
            tensor_of({"decoder.layers.1.mlp.experts.linear_fc2.weight0", DType::uint8, {1, 1}, "b"}),
        });
        state.settings = yaml_of("moe_layer_freq: [0, 1]");
        write(state, "megatron-dist", folder / "out");
        const Checkpoint result = open_checkpoint(folder / "out");
        QCOMPARE(result.tensors.size(), 2U);
        QCOMPARE(weights_in(result)["decoder.layers.1.mlp.experts.experts.linear_fc2.weight"],
                 format_shape({2, 1, 1}) + "bc");
    }

    void a_mixer_is_split_by_its_settings_and_only_for_one_rank() {
        Checkpoint state =
            checkpoint_of({tensor_of({"decoder.layers.0.mixer.in_proj.weight", DType::uint8, {12}, "zzxxBBBCCCtt"}),
                           tensor_of({"decoder.layers.0.mixer.conv1d_bias", DType::uint8, {8}, "xxBBBCCC"})});
        state.settings = yaml_of("{mamba_num_heads: 2, mamba_head_dim: 1, mamba_num_groups: 1, mamba_state_dim: 3}");
        const auto whole = weights_in(state);
        VERIFY_REFUSED(megatron::split_mixer_parts(state, 2), "in_proj.weight", "tp=2");
        megatron::split_mixer_parts(state, 1);
        QCOMPARE(state.tensors.size(), 8U);
        QCOMPARE(weights_in(state)["decoder.layers.0.mixer.in_proj.weight.dt"], "2tt");
        QCOMPARE(weights_in(state)["decoder.layers.0.mixer.conv1d.bias.C"], "3CCC");
        megatron::join_mixer_parts(state, 1);
        QVERIFY(weights_in(state) == whole);
    }

    void an_import_is_described_to_megatron_bridge() {
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"convert", corpus_folder() / "megatron-hf-mixtral/ckpt", folder / "out", "--to",
                               "megatron-dist", "--layout", "tp=2,ep=2,etp=1"}),
                      0);
        const Value config = yaml_of(read_file(folder / "out/release/run_config.yaml"));
        const Value hf = read_python_json(*open_file(corpus_folder() / "megatron-hf-mixtral/ckpt/config.json"));
        QCOMPARE(at_path(config, "model.transformer.num_moe_experts"), at_path(hf, "num_local_experts"));
        QCOMPARE(at_path(config, "model.transformer.layernorm_epsilon"), at_path(hf, "rms_norm_eps"));
        QCOMPARE(at_path(config, "model.transformer.expert_tensor_parallel_size"), "1");
        QCOMPARE(at_path(config, "model.transformer.hidden_dropout"), "0.0");
        QCOMPARE(at_path(config, "model.position_embedding_type"), "'rope'");
        QCOMPARE(at_path(config, "checkpoint.save_optim"), "False");
        // Transformer Engine asks for it.
        QCOMPARE(std::ranges::count(open_checkpoint(folder / "out").items,
                                    "decoder.final_layernorm._extra_state/shard_0_1", &Item::name),
                 at_path(config, "model.transformer.transformer_impl") == "'local'" ? 0 : 1);
    }

    void an_import_is_described_to_nemo_or_refused() {
        const TemporaryFolder folder;
        const fs::path model = corpus_folder() / "megatron-hf-qwen2/ckpt";
        VERIFY_STATUS(run_cli({"convert", model, folder / "out", "--to", "nemo", "--layout", "pp=2"}), 0);
        const Value described = yaml_of(read_file(folder / "out/context/model.yaml"));
        QCOMPARE(at_path(described, "_target_"), "'nemo.collections.llm.gpt.model.qwen2.Qwen2Model'");
        QCOMPARE(at_path(described, "config.add_qkv_bias"), "True");
        VERIFY_MENTIONS(read_file(folder / "out/context/io.json"), "<root>.model.config",
                        "Attr(name='pipeline_dtype')");
        VERIFY_STATUS(run_cli({"diff", model, folder / "out", "--names", "hf", "--weights-only"}), 0);

        Checkpoint step = select(megatron_step("llama-tp2pp2"), {.weights_only = true});
        megatron::edit_args(step, {{"qk_l2_norm", true, true}});
        VERIFY_REFUSED(write(step, "nemo", folder / "no"), "qk_l2_norm", "setting-not-carried");
        step.settings = {};
        step.side_files.clear();
        VERIFY_REFUSED(write(step, "nemo", folder / "no"), "no-nemo-context");
    }

    void a_manifest_of_an_unknown_algorithm_stops_a_conversion() {
        const TemporaryFolder folder;
        const fs::path step = folder.copy(corpus_folder() / "megatron-llama-tp2pp2/ckpt/iter_0000010", "iter_0000010");
        write_file(step / "integrity.json", R"({"algorithm": "blake3", "files": {".metadata": "00"}})");
        VERIFY_STATUS(run_cli({"convert", step, folder / "out"}), 2);
        VERIFY_STATUS(run_cli({"convert", step, folder / "out", "--allow", "manifest-unknown"}), 0);
    }
};

SHARDWRIGHT_SUITE(MegatronSettingsTest)

}  // namespace shardwright::test

#include "megatron_settings_test.moc"
