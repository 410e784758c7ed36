#include <array>
#include <random>

#include "converters/model/model.h"
#include "converters/model/settings_table.h"
#include "core/checkpoint/side_files.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

fs::path family_fixture(const std::string& name) {
    return corpus_folder().parent_path() / "families" / name;
}

ModelConfig config_in(const std::string& json) {
    return ModelConfig::of(Json::parse(json), "test", *Families::with());
}

std::string names_of_differences(const ModelConfig& left, const ModelConfig& right) {
    std::string names;
    for (const SettingDifference& one : differing_settings(left, right)) names += (names.empty() ? "" : " ") + one.name;
    return names;
}

Checkpoint holding(const char* name, const std::string& text) {
    Checkpoint checkpoint;
    set_side_file(checkpoint, memory_source(text, name, name));
    return checkpoint;
}

}  // namespace

class ModelConfigTest : public QObject {
    Q_OBJECT

private slots:
    void a_real_save_describes_the_model_that_its_twin_does_data() {
        QTest::addColumn<std::string>("name");
        QTest::addColumn<std::string>("type");
        for (const char* name : {"qwen3", "qwen2_moe", "glm4_moe", "gpt_oss", "deepseek_v3", "glm_moe_dsa",
                                 "qwen3_next", "nemotron_h", "gemma3_text"}) {
            QTest::newRow(name) << std::string(name) << std::string(name);
        }
        // Megatron builds the same model for both.
        QTest::newRow("qwen3_5_moe_text") << std::string("qwen3_5_moe_text") << std::string("qwen3_next");
    }

    void a_real_save_describes_the_model_that_its_twin_does() {
        QFETCH(std::string, name);
        QFETCH(std::string, type);
        const Model saved = Model::of(open_checkpoint(family_fixture(name) / "megatron"));
        const Model twin = Model::of(open_checkpoint(family_fixture(name) / "hf"));
        QCOMPARE(saved.config.model_type(), type);
        QCOMPARE(names_of_differences(saved.config, twin.config), "");
        QCOMPARE(saved.config.trainer().unclassed(), std::vector<std::string>());
        for (const ModelConfig& given : {ModelConfig(), twin.config}) {
            const Reconciliation found =
                SettingsTable(given ? twin.family : saved.family).reconcile(saved.config.trainer(), given);
            QCOMPARE(found.lost_fields, std::vector<std::string>());
            QCOMPARE(found.lost_settings, std::vector<std::string>());
            QVERIFY2(!given || found.changes.empty(), dump_json(found.changes).c_str());
        }
    }

    void a_trainer_overrules_a_config_and_each_value_tells_its_origin() {
        Checkpoint checkpoint = open_checkpoint(family_fixture("deepseek_v3") / "megatron");
        Json stale = Json::parse(read_file(family_fixture("deepseek_v3") / "hf/config.json"));
        stale.update({{"routed_scaling_factor", 9.0}, {"rope_parameters", {{"rope_theta", 7.0}}}});
        stale.erase("hidden_act");
        set_side_file(checkpoint, memory_source(stale.dump(), "config.json", "stale.json"));
        const ModelConfig config = Model::of(checkpoint).config;
        QVERIFY(config.value("routed_scaling_factor") == 1.5);
        QVERIFY(config.value("rope_theta") == 50000);
        QVERIFY(config.value("rope_scaling.mscale_all_dim") == 1);
        QVERIFY(config.given().value("routed_scaling_factor") == 9);
        VERIFY_MENTIONS(config.origin("routed_scaling_factor"), "moe_router_topk_scaling_factor in", "iter_0000010");
        QCOMPARE(config.origin("kv_lora_rank"), "kv_lora_rank in stale.json");
        VERIFY_MENTIONS(config.origin("hidden_act"), "defaults");
    }

    void settings_that_fit_no_family_still_give_the_sizes() {
        const Model model = Model::of(holding("run_config.yaml", R"(model:
            {num_layers: 3, hidden_size: 24, num_attention_heads: 6, num_query_groups: 2, num_moe_experts: 5,
             normalization: LayerNorm, gated_linear_unit: false, position_embedding_type: learned_absolute})"));
        QCOMPARE(model.family, nullptr);
        for (const auto& [key, size] : {std::pair("num_hidden_layers", 3),
                                        {"num_key_value_heads", 2},
                                        {"head_dim", 4},
                                        {"num_experts", 5},
                                        {"megatron.num_attention_heads", 6}}) {
            QVERIFY(model.config.value(key) == size);
        }
    }

    void the_language_models_settings_come_first() {
        const ModelConfig config =
            config_in(R"({"model_type": "a_wrapper", "hidden_size": 1, "tie_word_embeddings": true,
            "text_config": {"model_type": "mistral", "hidden_size": 64, "tie_word_embeddings": false,
                            "sliding_window": null, "rope_parameters": {"rope_theta": 5, "rope_type": "default"}}})");
        QVERIFY(config.value("head_size") == 2);
        QVERIFY(config.value("tie_word_embeddings") == true);
        QVERIFY(config.value("rope_theta") == 5);
        QVERIFY(config.value("sliding_window").is_null() && config.is_stated("sliding_window"));
        QVERIFY(config.value("num_key_value_heads") == 8 && !config.is_stated("num_key_value_heads"));
    }

    void broken_settings_stop_only_those_who_need_them() {
        for (const Checkpoint& broken :
             {holding("config.json", R"({"model_type": "llama", )"),
              holding("run_config.yaml", "model: {num_attention_heads: many}"),
              holding("run_config.yaml", "model: {num_attention_heads: 1, num_layers: 2000000000}")}) {
            const Model model = Model::of(broken);
            QVERIFY(!model.config);
            VERIFY_REFUSED(model.config.require_readable(), broken.side_files.front()->name());
        }
        const TemporaryFolder folder;
        const fs::path model = folder.copy(family_fixture("qwen3") / "hf", "model");
        write_file(model / "config.json", "{");
        VERIFY_STATUS(run_cli({"ls", model}), 0);
    }

    void a_users_family_may_name_itself_but_not_misspell() {
        const TemporaryFolder folder;
        const auto with = [&](const std::string& more) {
            write_file(folder / "mine.json", R"({"model_type": "mine", "extends": "llama", )" + more + "}");
            return Families::with(std::array{folder / "mine.json"});
        };
        const auto families = with(R"("sizes": {"hidden_size": "2 * hidden_size", "a": "b", "b": "a or 7"})");
        const ModelConfig config = ModelConfig::of(*families->find("mine"), "test");
        QVERIFY(config.value("hidden_size") == 8192);
        QVERIFY(config.value("a") == 7);
        const auto table_with = [&](const std::string& settings) {
            std::ignore = SettingsTable(with(R"("settings": )" + settings)->find("mine"));
        };
        VERIFY_REFUSED(table_with(R"({"sme": {}})"), "mine.json", "'sme'");
        VERIFY_REFUSED(table_with(R"({"same": {"a": "num_layer"}})"), "mine.json", "num_layer");
        VERIFY_REFUSED(table_with(R"({"to_hf": {"a": 1}})"), "mine.json", "'a'");
    }

    void only_what_is_computed_differs_data() {
        QTest::addColumn<std::string>("left");
        QTest::addColumn<std::string>("right");
        QTest::addColumn<std::string>("names");
        const auto row = [](const char* type, const char* left, const char* right, const char* names) {
            const auto config = [&](const char* more) {
                return fmt::format(R"({{"model_type": "{}", {}}})", type, more);
            };
            QTest::addRow("%s %s", type, right) << config(left) << config(right) << std::string(names);
        };
        for (const char* type : {"llama", "gemma2", "unknown"}) {
            row(type, R"("rope_theta": 5, "rope_scaling": {"type": "linear", "factor": 2})",
                R"("rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 5.0})", "");
            row(type, R"("rope_theta": 5)", R"("rope_parameters": {"rope_theta": 6})", "rope_theta");
            row(type, R"("rms_norm_eps": 1e-5)", R"("rms_norm_eps": 1e-6)", "rms_norm_eps");
            row(type, R"("use_cache": true)", R"("rope_scaling": {"type": "dynamic", "factor": 2})", "rope_scaling");
            row(type, R"("attention_dropout": 0.1, "vocab_size": 5)", R"("attention_dropout": 0, "vocab_size": 6)", "");
        }
        row("llama", R"("use_cache": true)", R"("head_dim": 128, "num_key_value_heads": 32)", "");
        row("llama", R"("use_cache": true)", R"("hidden_act": "gelu")", "hidden_act");
        row("qwen2", R"("sliding_window": 4)", R"("sliding_window": null)", "");
        row("mistral", R"("use_cache": true)", R"("sliding_window": null)", "sliding_window");
        row("gemma2", R"("use_cache": true)", R"("final_logit_softcapping": null)", "final_logit_softcapping");
        row("deepseek_v3", R"("use_cache": true)", R"("routed_scaling_factor": 2)", "routed_scaling_factor");
    }

    void only_what_is_computed_differs() {
        QFETCH(std::string, left);
        QFETCH(std::string, right);
        QFETCH(std::string, names);
        QCOMPARE(names_of_differences(config_in(left), config_in(right)), names);
    }

    void each_familys_own_model_is_carried_whole() {
        for (const Family* family : Families::with()->all()) {
            const SettingsTable table(family);
            if (!table.is_whole()) continue;
            const ModelConfig config = ModelConfig::of(*family, family->label());
            const Reconciliation back = table.reconcile(table.to_megatron(config), {});
            QVERIFY2(table.uncarried(config).empty() && back.lost_fields.empty() && back.lost_settings.empty(),
                     family->model_type().c_str());
        }
    }

    void any_pattern_of_layers_survives_both_classes_of_model() {
        std::mt19937 random(18);
        const SettingsTable table(Families::with()->find("qwen3_next"));
        for (int round = 0; round < 30; ++round) {
            Json config{{"model_type", "qwen3_next"}, {"mlp_only_layers", Json::array()}};
            std::string pattern = "GE";
            config["layer_types"].push_back("linear_attention");
            for (std::size_t layer = 1, layers = 1 + (random() % 9); layer < layers; ++layer) {
                pattern += {"G*"[random() % 2], "E-"[random() % 2]};
                config["layer_types"].push_back(pattern[2 * layer] == 'G' ? "linear_attention" : "full_attention");
                if (pattern.back() == '-') config["mlp_only_layers"].push_back(layer);
            }
            config["num_hidden_layers"] = pattern.size() / 2;
            const TrainerSettings hybrid = table.to_megatron(config_in(config.dump())).as_hybrid_model();
            QVERIFY(hybrid.value("hybrid_layer_pattern") == pattern);
            const Json back = table.reconcile(hybrid, {}).changes;
            for (const char* key : {"layer_types", "mlp_only_layers", "num_hidden_layers"}) {
                QCOMPARE(dump_json(back[key]), dump_json(config[key]));
            }
        }
    }

    /// Megatron scores a group by its best topk / group_topk experts, and transformers by its best two.
    void what_the_two_compute_differently_is_not_carried() {
        const SettingsTable table(Families::with()->find("deepseek_v3"));
        for (const auto& [setting, key] : {std::pair(R"("topk_group": 2)", "topk_group"),
                                           {R"("norm_topk_prob": false)", "norm_topk_prob"},
                                           {R"("rope_interleave": false)", "rope_interleave"},
                                           {R"("scoring_func": "softmax")", "scoring_func"},
                                           {R"("rope_scaling": {"type": "linear", "factor": 2})", "rope_scaling"},
                                           {R"("a_new_router_bias": 1)", "a_new_router_bias"}}) {
            QCOMPARE(table.uncarried(config_in(fmt::format(R"({{"model_type": "deepseek_v3", {}}})", setting))),
                     std::vector<std::string>{key});
        }
    }
};

SHARDWRIGHT_SUITE(ModelConfigTest)

}  // namespace shardwright::test

#include "model_config_test.moc"
