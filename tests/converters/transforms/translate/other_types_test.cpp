#include <nlohmann/json.hpp>

#include "converters/checks/config_check.h"
#include "converters/model/expected_tensors.h"
#include "core/base/text.h"
#include "core/checkpoint/side_files.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/floats.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

/// Models that no family describes as a whole.
class OtherTypesTest : public QObject {
    Q_OBJECT

    TemporaryFolder folder_;
    int count_ = 0;
    const Json qwen_{{"model_type", "qwen2"}, {"num_hidden_layers", 2}};

    static Checkpoint configured(Checkpoint checkpoint, const Json& config) {
        set_side_file(checkpoint, memory_source(config.dump(), "config.json", "config.json"));
        return checkpoint;
    }

    /// Adds the tensors below `root` that `config` calls for, with `prefix` in its place.
    static void add_part(Checkpoint& whole, const Json& config, const std::string& root, const std::string& prefix) {
        for (const ExpectedTensor& tensor : expected_tensors(Model::of(configured({}, config)))) {
            if (!tensor.name.starts_with(root)) continue;
            whole.tensors.push_back(broadcast_tensor(prefix + tensor.name.substr(root.size()), tensor.shape));
        }
    }

    static Names found_without(Checkpoint model, const std::string& lost) {
        std::erase_if(model.tensors, [&](const Tensor& tensor) { return glob_matches(lost, tensor.name); });
        const Check check = checks::check_config(Model::of(model));
        Names names;
        for (const Finding& finding : check.findings) {
            if (check.status == CheckStatus::fail) names.push_back(finding.tensor);
        }
        return names;
    }

    static Tensor of_rows(const std::string& name, const std::vector<float>& values) {
        return tensor_of(Floats{{std::ssize(values), 1}, values}.named(name));
    }

    fs::path saved(std::vector<Tensor> tensors, const char* format, const Json& config = {}) {
        fs::path path = folder_ / std::to_string(++count_) / "";
        write(checkpoint_of(std::move(tensors)), format, path);
        if (!config.is_null()) write_file(path / "config.json", config.dump());
        return path;
    }

    static Names differences(const Json& left, const Json& right) {
        Names names;
        const auto settings = [](const Json& config) { return Model::of(configured({}, config)).config; };
        for (const SettingDifference& one : differing_settings(settings(left), settings(right))) {
            names.push_back(one.name);
        }
        return names;
    }

private slots:
    void any_weight_of_a_variant_is_missed() {
        const Json tower{{"model_type", "siglip_vision_model"}, {"num_hidden_layers", 1}, {"vision_use_head", false}};
        Checkpoint model = configured({}, {{"model_type", "llava"}, {"text_config", qwen_}, {"vision_config", tower}});
        add_part(model, qwen_, "", "language_model.");
        add_part(model, {{"model_type", "gemma3"}, {"vision_config", tower}}, "vision_tower.",
                 "vision_tower.vision_model.");
        add_part(model, {{"model_type", "llava"}}, "multi_modal_projector.", "multi_modal_projector.");
        QCOMPARE(found_without(model, "nothing"), Names());
        for (const Tensor& tensor : model.tensors) QCOMPARE(found_without(model, tensor.name), Names{tensor.name});
    }

    void the_backbone_of_an_unusual_class_is_checked() {
        Json config{{"model_type", "gpt2"}, {"n_layer", 2}};
        Checkpoint model;
        add_part(model, config, "", "");
        config["architectures"] = {"GPT2DoubleHeadsModel"};
        QCOMPARE(found_without(configured(model, config), "nothing"), Names());
        QCOMPARE(found_without(configured(model, config), "*ln_f.bias"), Names{"transformer.ln_f.bias"});

        config["auto_map"] = {{"AutoModel", "own.Model"}};
        QCOMPARE(found_without(configured(model, config), "*.bias"), Names());
        QCOMPARE(found_without(configured(model, config), "*1.ln_2.bias"), Names{"transformer.h.1.ln_2.bias"});
    }

    void a_towers_default_counts() {
        for (const char* type : {"gemma3", "paligemma", "idefics3"}) {
            const auto with = [&](const Json& tower) { return Json{{"model_type", type}, {"vision_config", tower}}; };
            const Json silent = with(Json::object());
            QCOMPARE(differences(silent, with({{"hidden_act", "gelu_pytorch_tanh"}})), Names());
            QCOMPARE(differences(silent, with({{"hidden_act", "relu"}})), Names{"vision_config.hidden_act"});
            QCOMPARE(differences(with({{"layer_norm_eps", 0.5}}), silent), Names{"vision_config.layer_norm_eps"});
        }
        const Json siglip{{"model_type", "llava"}, {"vision_config", {{"model_type", "siglip_vision_model"}}}};
        Json stated = siglip;
        stated["vision_config"]["hidden_act"] = "gelu_pytorch_tanh";
        QCOMPARE(differences(siglip, stated), Names());
    }

    void modules_that_are_saved_as_one_are_joined_and_parted() {
        const std::string fused = "encoder.layers.0.attn.Wqkv.weight";
        const Tensor embedding = of_rows("embeddings.word_embeddings.weight", {9});
        const fs::path base =
            saved({embedding, of_rows(fused, {1, 2, 3, 4, 5, 6})}, "safetensors", {{"model_type", "nomic_bert"}});
        const fs::path run = saved(
            {embedding, of_rows("layers.0.self_attn.v_proj.weight", {5, 6}),
             of_rows("layers.0.self_attn.q_proj.weight", {1, 2}), of_rows("layers.0.self_attn.k_proj.weight", {3, 4})},
            "dcp");
        VERIFY_STATUS(run_cli({"convert", run, folder_ / "joined", "--to", "hf", "--hf-assets", base}), 0);
        QCOMPARE(fingerprint_of(folder_ / "joined"), fingerprint_of(base));
        VERIFY_STATUS(run_cli({"convert", base, folder_ / "parted", "--to", "dcp", "--like", run}), 0);
        QCOMPARE(fingerprint_of(folder_ / "parted"), fingerprint_of(run));
        VERIFY_STATUS(run_cli({"diff", run, base}), 0);
    }

    void a_base_cannot_vouch_for_rearranged_numbers() {
        const std::vector tensors{of_rows("model.norm.weight", {1, 2})};
        const fs::path base = saved(tensors, "safetensors", {{"model_type", "ergo"}});
        const fs::path run = saved(tensors, "dcp");
        for (const Names& words : {Names{"convert", run, folder_ / "no", "--to", "hf", "--hf-assets", base},
                                   Names{"convert", base, folder_ / "no", "--to", "dcp", "--like", run}}) {
            const Outcome refused = run_cli(words);
            VERIFY_STATUS(refused, 2);
            VERIFY_MENTIONS(refused.err, "--allow names-unverified");
        }
        VERIFY_STATUS(run_cli({"convert", base, folder_ / "copy", "--to", "hf"}), 0);
    }
};

SHARDWRIGHT_SUITE(OtherTypesTest)

}  // namespace shardwright::test

#include "other_types_test.moc"
