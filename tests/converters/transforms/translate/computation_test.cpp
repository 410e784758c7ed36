#include <nlohmann/json.hpp>

#include "converters/containers/python_json.h"
#include "converters/formats/megatron/settings.h"
#include "converters/model/config_json.h"
#include "converters/model/settings.h"
#include "converters/transforms/translate/translate.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/tensor_composer.h"
#include "tests/converters/transforms/translate/written_config.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

using recipes::Settings;

fs::path megatron_case(const std::string& name) {
    return corpus_folder() / ("megatron-" + name) / "ckpt";
}

Settings settings_in(const std::string& json) {
    return {parse_python_json(json, "test"), "test"};
}

/// A real save whose args have the members of `json` too.
Checkpoint trained_with(const std::string& json, const std::string& name = "llama-tp2pp2") {
    Checkpoint checkpoint = open_checkpoint(megatron_case(name));
    checkpoint.settings = Value(Settings(checkpoint.settings, "").overlaid(settings_in(json)).fields());
    return checkpoint;
}

Checkpoint configured_with(const std::string& json, const std::string& name = "hf-llama") {
    Checkpoint checkpoint = open_checkpoint(megatron_case(name));
    config_json::edit_file(checkpoint, "config.json",
                           [&](nlohmann::ordered_json& config) { config.update(nlohmann::ordered_json::parse(json)); });
    return checkpoint;
}

std::string text_of_code(const Checkpoint& checkpoint, Code code, Severity severity) {
    const Diagnostic* found = find_code(checkpoint.notices, code);
    return found != nullptr && found->severity == severity ? found->text : "(none)";
}

std::string uncarried_in(const Checkpoint& checkpoint) {
    return text_of_code(checkpoint, "setting-not-carried", Severity::harm);
}

bool is_quiet(const Checkpoint& checkpoint) {
    return std::ranges::all_of(checkpoint.notices,
                               [](const Diagnostic& one) { return one.severity == Severity::note; });
}

}  // namespace

class ComputationTest : public QObject {
    Q_OBJECT

private slots:
    void real_saves_and_their_twins_raise_nothing() {
        for (const auto& [native, hf] : {std::pair("llama-tp2pp2", "hf-llama"),
                                         {"llama-v015", "hf-llama"},
                                         {"tied-tp2pp2", "hf-qwen2"},
                                         {"moe-ep2", "hf-mixtral"}}) {
            const Checkpoint saved = open_checkpoint(megatron_case(native));
            QVERIFY(is_quiet(recipes::translate(saved, {.names = "hf"})));
            QVERIFY(is_quiet(recipes::translate(saved, {.names = "hf", .hf_assets = megatron_case(hf)})));
        }
        QVERIFY(is_quiet(recipes::translate(
            trained_with(
                R"({"my_data_path": "/data", "moe_router_score_function": "sigmoid", "new_logit_scale": null})"),
            {.names = "hf"})));
    }

    void what_a_config_cannot_say_is_a_harm_with_or_without_one_data() {
        QTest::addColumn<std::string>("name");
        QTest::addColumn<std::string>("value");
        QTest::addColumn<bool>("has_experts");
        const auto row = [](const char* name, const char* value, bool has_experts = false) {
            QTest::newRow(name) << std::string(name) << std::string(value) << has_experts;
        };
        row("rotary_percent", "0.5");
        row("qk_l2_norm", "true");
        row("attn_logit_softcapping", "30.0");
        row("activation_func_tanh_clamp_scale", "2.0");
        row("position_embedding_type", R"("none")");
        row("window_size", "[3, 3]");
        row("a_forks_embedding_multiplier", "12");
        row("moe_router_pre_softmax", "true", true);
        row("moe_router_score_function", R"("sigmoid")", true);
        row("moe_router_load_balancing_type", R"("sinkhorn")", true);
    }

    void what_a_config_cannot_say_is_a_harm_with_or_without_one() {
        QFETCH(std::string, name);
        QFETCH(std::string, value);
        QFETCH(bool, has_experts);
        const Checkpoint saved =
            trained_with(fmt::format(R"({{"{}": {}}})", name, value), has_experts ? "moe-ep2" : "llama-tp2pp2");
        for (const fs::path& assets : {fs::path(), megatron_case(has_experts ? "hf-mixtral" : "hf-llama")}) {
            VERIFY_MENTIONS(uncarried_in(recipes::translate(saved, {.names = "hf", .hf_assets = assets})), name);
        }
    }

    void a_given_config_is_corrected_in_its_own_spelling() {
        const Checkpoint saved = trained_with(
            R"({"rotary_seq_len_interpolation_factor": 4, "rotary_base": 500, "layernorm_epsilon": 0.25})");
        for (const bool is_new : {false, true}) {
            Checkpoint given = saved;
            given.side_files = configured_with(is_new ? R"({"rope_parameters": {"rope_theta": 10000.0}})"
                                                      : R"({"rope_parameters": null, "rope_theta": 10000.0})")
                                   .side_files;
            const Checkpoint hf = recipes::translate(given, {.names = "hf"});
            const Settings config = written_config(hf);
            const Settings rope = config.section({is_new ? "rope_parameters" : "rope_scaling"});
            QCOMPARE(config.number({"rms_norm_eps"}), 0.25);
            QCOMPARE((is_new ? rope : config).number({"rope_theta"}), 500);
            QCOMPARE(rope.text({"rope_type"}), "linear");
            QCOMPARE(rope.number({"factor"}), 4);
            VERIFY_MENTIONS(text_of_code(hf, "config-corrected", Severity::warning), "rms_norm_eps=0.25");
        }
        const Checkpoint routed =
            recipes::translate(trained_with(R"({"moe_router_topk": 3, "window_size": [4, 0]})", "moe-ep2"),
                               {.names = "hf", .hf_assets = megatron_case("hf-mixtral")});
        QCOMPARE(written_config(routed).size({"num_experts_per_tok"}), 3);
        QCOMPARE(written_config(routed).size({"sliding_window"}), 5);
    }

    void bridges_nested_settings_are_read() {
        const auto bridged = [](const std::string& more) {
            Checkpoint checkpoint = open_checkpoint(megatron_case("llama-tp2pp2"));
            checkpoint.settings = {};
            const std::string yaml =
                "model:\n  rotary_base: 777.0\n  share_embeddings_and_output_weights: false\n  transformer:\n"
                "    _target_: a.TransformerConfig\n    num_layers: 4\n    hidden_size: 32\n    ffn_hidden_size: 48\n"
                "    num_attention_heads: 8\n    num_query_groups: 4\n    layernorm_epsilon: 0.5\n    " +
                more;
            set_side_file(checkpoint, memory_source(yaml, "run_config.yaml", "run_config.yaml"));
            megatron::take_settings_from(checkpoint, "run_config.yaml", "model");
            return recipes::translate(checkpoint, {.names = "hf"});
        };
        QVERIFY(is_quiet(bridged("activation_func: silu")));
        QCOMPARE(written_config(bridged("activation_func: silu")).number({"rope_theta"}), 777);
        VERIFY_MENTIONS(uncarried_in(bridged("activation_func: relu")), "relu");
        VERIFY_MENTIONS(uncarried_in(bridged("unheard_of: true")), "unheard_of=True");
        VERIFY_REFUSED(bridged("rotary_interleaved: true"), "rotary_interleaved=True");
    }

    void an_import_keeps_its_settings_and_names_the_flags_data() {
        QTest::addColumn<std::string>("config");
        QTest::addColumn<std::string>("flags");
        const auto row = [](const char* config, const char* flags) {
            QTest::newRow(flags) << std::string(config) << std::string(flags);
        };
        row(R"({"rms_norm_eps": 0.125})", "--norm-epsilon 0.125");
        row(R"({"model_type": "mistral", "sliding_window": 8})", "--window-size 7,0");
        row(R"({"rope_scaling": {"rope_type": "linear", "factor": 4.0}})", "--rotary-seq-len-interpolation-factor 4");
        row(R"({"rope_scaling": {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
                                 "original_max_position_embeddings": 8192}})",
            "--use-rope-scaling --rope-scaling-factor 32");
        row(R"({"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64,
                                 "beta_fast": 16.0, "beta_slow": 1.0, "truncate": true}})",
            "--rotary-scaling-factor 4 --yarn-original-max-position-embeddings 64 --yarn-beta-fast 16");
    }

    void an_import_keeps_its_settings_and_names_the_flags() {
        QFETCH(std::string, config);
        QFETCH(std::string, flags);
        Checkpoint native = recipes::translate(configured_with(config), {.names = "megatron"});
        QCOMPARE(uncarried_in(native), "(none)");
        VERIFY_MENTIONS(text_of_code(native, "job-flags", Severity::note), flags);

        native.side_files.clear();
        const std::string back =
            side_file(recipes::translate(native, {.names = "hf"}), "config.json")->read_all(1 << 20);
        const auto wanted = nlohmann::json::parse(config);
        for (const auto& [key, value] : wanted.items()) {
            QVERIFY2(nlohmann::json::parse(back)[key] == value, back.c_str());
        }
    }

    void a_window_in_some_layers_is_carried() {
        const Checkpoint mixed = configured_with(
            R"({"use_sliding_window": true, "sliding_window": 4, "max_window_layers": 1, "layer_types": null})",
            "hf-qwen2");
        Checkpoint native = recipes::translate(mixed, {.names = "megatron"});
        QCOMPARE(uncarried_in(native), "(none)");
        VERIFY_MENTIONS(text_of_code(native, "job-flags", Severity::note),
                        "--window-size 3,0 --window-attn-skip-freq '[0,1");
        native.side_files.clear();
        const Checkpoint back = recipes::translate(native, {.names = "hf"});
        const auto config = nlohmann::json::parse(side_file(back, "config.json")->read_all(1 << 20));
        QVERIFY(config["use_sliding_window"] == true && config["sliding_window"] == 4);
        QVERIFY(config["layer_types"][0] == "full_attention" && config["layer_types"][1] == "sliding_attention");
    }

    void a_hybrid_model_has_no_place_for_llama_3s_scaling() {
        const Checkpoint scaled = configured_with(R"({"rope_scaling": {"rope_type": "llama3", "factor": 8.0}})");
        QCOMPARE(uncarried_in(recipes::translate(scaled, {.recipe = "megatron-llama"})), "(none)");
        VERIFY_MENTIONS(uncarried_in(recipes::translate(scaled, {.recipe = "megatron-llama-hybrid"})), "llama3");
    }

    void the_command_prints_the_flags_unasked() {
        const TemporaryFolder folder;
        const Outcome done = run_cli({"convert", megatron_case("hf-mixtral"), folder / "out", "--to", "megatron-dist"});
        VERIFY_STATUS(done, 0);
        VERIFY_MENTIONS(done.err, "--transformer-impl local", "--recipe megatron-mixtral-te");
    }

    void what_a_trainer_cannot_compute_is_a_harm() {
        for (const auto& [config, cause] : {std::pair(R"({"hidden_act": "gelu"})", "hidden_act='gelu'"),
                                            {R"({"rope_scaling": {"rope_type": "dynamic", "factor": 2}})", "dynamic"},
                                            {R"({"rope_scaling": {"rope_type": "linear", "factor": 2.5}})", "linear"},
                                            {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
                                            {R"({"residual_multiplier": 0.2})", "residual_multiplier"}}) {
            for (const char* names : {"megatron", "torchtitan"}) {
                VERIFY_MENTIONS(uncarried_in(recipes::translate(configured_with(config), {.names = names})), cause);
            }
        }
        VERIFY_MENTIONS(uncarried_in(recipes::translate(configured_with(R"({"model_type": "gemma"})"),
                                                        {.recipe = "megatron-llama"})),
                        "model_type='gemma'");
    }

    void the_halves_that_megatron_fsdp_saves_are_joined() {
        const Checkpoint whole = open_checkpoint(megatron_case("vocab131-tp1"));
        const Tensor& joined = *whole.find_tensor("decoder.layers.mlp.linear_fc1.weight");
        Checkpoint fsdp = checkpoint_of({});
        const std::int64_t rows = joined.shape[1] / 2;
        for (std::int64_t layer = 0; layer < joined.shape[0]; ++layer) {
            for (const auto& [half, first] : {std::pair("w", std::int64_t{0}), {"v", rows}}) {
                fsdp.tensors.push_back(sliced(joined, {{layer, first, 0}, {1, rows, joined.shape[2]}}, 1));
                fsdp.tensors.back().rename(
                    fmt::format("model.module.decoder.layers.{}.mlp.linear_fc1.weight_{}", layer, half));
            }
        }
        const TemporaryFolder folder;
        write(fsdp, "megatron-dist", folder / "out");
        const Checkpoint written = open_checkpoint(folder / "out");
        QCOMPARE(written.tensors.size(), 1U);
        QVERIFY(bytes_of(*written.find_tensor(joined.name)) == bytes_of(joined));
        const std::string up = "model.layers.0.mlp.up_proj.weight";
        QVERIFY(bytes_of(*recipes::translate(fsdp, {.names = "hf"}).find_tensor(up)) ==
                bytes_of(*recipes::translate(whole, {.names = "hf"}).find_tensor(up)));
    }

    void settings_that_depend_on_the_layout_follow_it() {
        Checkpoint run = open_checkpoint(megatron_case("vocab131-tp2"));
        set_side_file(run,
                      memory_source("model:\n  tensor_parallel_num_weight_shards: 2\n", "run_config.yaml", "yaml"));
        const TemporaryFolder folder;
        write(run, "megatron-dist", folder / "one", {.layout = Layout{Mesh::parse("tp=1")}});
        VERIFY_MENTIONS(side_file(open_checkpoint(folder / "one"), "run_config.yaml")->read_all(1 << 20),
                        "weight_shards: 1");

        const fs::path step = folder.copy(corpus_folder() / "nemo-lora/base", "step");
        write_file(step / "context/io.json", R"j({"objects": {"config_1": {"paths": ["<root>.model.config"], "items": [
            ["Attr(name='pipeline_dtype')", {"type": "leaf", "value": null}]]}}})j");
        const Checkpoint nemo = open_checkpoint(step);
        write(nemo, "nemo", folder / "staged", {.layout = Layout{Mesh::parse("pp=2")}});
        const Json graph = parse_json(read_file(folder / "staged/context/io.json"), "io.json");
        const Json dtype{{"type", "pyref"}, {"module", "torch"}, {"name", name_of(nemo.tensors.front().dtype)}};
        QCOMPARE(dump_json(graph["objects"]["config_1"]["items"][0][1]), dump_json(dtype));
    }
};

SHARDWRIGHT_SUITE(ComputationTest)

}  // namespace shardwright::test

#include "computation_test.moc"
