#include <QJsonDocument>

#include "converters/api/adapters.h"
#include "core/checkpoint/select.h"
#include "core/checkpoint/side_files.h"
#include "tests/support/files.h"
#include "tests/support/floats.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

Tensor filled_with(float value, const std::string& name, const Dims& shape) {
    return tensor_of(Floats{shape, std::vector(static_cast<std::size_t>(volume(shape)), value)}.named(name));
}

void give_file(Checkpoint& checkpoint, const std::string& name, const std::string& text) {
    set_side_file(checkpoint, memory_source(text, name, name));
}

Checkpoint language_model() {
    Checkpoint model =
        checkpoint_of({filled_with(1, "model.embed_tokens.weight", {8, 4}), filled_with(1, "model.q.weight", {4, 4}),
                       filled_with(1, "model.norm.weight", {4}), filled_with(2, "lm_head.weight", {8, 4})});
    model.label = "base";
    give_file(model, "config.json",
              R"({"model_type": "toy", "architectures": ["ToyForCausalLM"], "vocab_size": 8, "eos_token_id": 2,
                  "bos_token_id": 1, "tie_word_embeddings": false})");
    return model;
}

/// It adds `update` to each element of a weight of `rows` by 4.
lora::Adapter adding(float update, const std::string& module = "model.q", std::int64_t rows = 4) {
    Checkpoint adapter =
        checkpoint_of({filled_with(1, "base_model.model." + module + ".lora_A.weight", {1, 4}),
                       filled_with(update, "base_model.model." + module + ".lora_B.weight", {rows, 1})});
    adapter.label = "adapter of " + module;
    give_file(adapter, "adapter_config.json", R"({"r": 1, "lora_alpha": 1, "task_type": "SEQ_CLS"})");
    return {std::move(adapter)};
}

lora::Merge merge_of(const Checkpoint& base, const std::vector<lora::Adapter>& adapters,
                     std::optional<DType> dtype = std::nullopt) {
    lora::Merge merge = lora::merge(Model::of(base), adapters, {dtype});
    merge.require_fit();
    return merge;
}

Names harms_in(const Checkpoint& checkpoint) {
    Names codes;
    for (const Diagnostic& notice : checkpoint.notices) {
        if (notice.severity == Severity::harm) codes.emplace_back(notice.code.name());
    }
    return codes;
}

QJsonObject settings_in(const lora::Merge& merge, std::string_view name = "config.json") {
    return QJsonDocument::fromJson(side_file(merge.model.checkpoint, name)->read_all(10'000).c_str()).object();
}

void give_tokenizer(Checkpoint& checkpoint, const std::string& settings) {
    give_file(checkpoint, "tokenizer.json", R"({"model": {"vocab": {"<s>": 1, "</s>": 2, "<end>": 3, "<pad>": 8}}})");
    give_file(checkpoint, "tokenizer_config.json", settings);
}

}  // namespace

class MergedModelTest : public QObject {
    Q_OBJECT

private slots:
    void the_configs_follow_the_adapters_tokenizer() {
        Checkpoint base = language_model();
        give_tokenizer(base, R"({"eos_token": "</s>", "bos_token": "<s>"})");
        give_file(base, "generation_config.json", R"({"eos_token_id": 2})");
        give_file(base, "chat_template.jinja", "the base's");
        give_file(base, "tokenizer.model", "the base's");
        lora::Adapter adapter = adding(1);
        give_tokenizer(adapter.checkpoint,
                       R"({"eos_token": "<end>", "bos_token": "<s>", "pad_token": "</s>", "chat_template": "tuned"})");
        const lora::Merge merge = merge_of(base, {adapter});
        QCOMPARE(harms_in(merge.model.checkpoint), Names{});
        QVERIFY(!side_file(merge.model.checkpoint, "chat_template.jinja") &&
                !side_file(merge.model.checkpoint, "tokenizer.model"));
        QCOMPARE(settings_in(merge)["eos_token_id"].toInt(), 3);
        QCOMPARE(settings_in(merge)["pad_token_id"].toInt(), 2);
        QCOMPARE(settings_in(merge, "generation_config.json"),
                 (QJsonObject{{"eos_token_id", QJsonArray{3, 2}}, {"pad_token_id", 2}}));

        give_tokenizer(adapter.checkpoint, R"({"eos_token": "</s>", "bos_token": "<s>"})");
        QCOMPARE(side_file(merge_of(base, {adapter}).model.checkpoint, "config.json"), side_file(base, "config.json"));
        for (const char* settings : {R"({"pad_token": "<pad>"})", R"({"eos_token": "<nowhere>"})"}) {
            give_tokenizer(adapter.checkpoint, settings);
            QCOMPARE(harms_in(merge_of(base, {adapter}).model.checkpoint), Names{"special-token-unknown"});
        }
    }

    void other_weights_beside_an_adapter_are_applied_or_refused() {
        const TemporaryFolder folder;
        write(adding(1).checkpoint, "safetensors", folder / "adapter/");
        const auto save = [&](const char* file, const char* name) {
            write(checkpoint_of({filled_with(5, name, {4})}), "torch", folder / "saved.pt");
            fs::rename(folder / "saved.pt", folder / "adapter" / file);
        };
        save("non_lora_trainables.bin", "base_model.model.model.norm.weight");
        save("moments.pt", "optimizer.state.0.exp_avg");
        for (const char* name : {"training_args.bin", "optimizer.pt", "adapter_model.bin"}) {
            write_file(folder / "adapter" / name, "never read");
        }
        for (const char* path : {"adapter", "adapter/adapter_model.safetensors"}) {
            const auto merged = [&] {
                return api::merge_adapters(Model::of(language_model()), {.path = {}, .adapters = {{folder / path}}}, {},
                                           {})
                    .model.checkpoint;
            };
            QCOMPARE(floats_of(merged().tensors.at(2)).values, std::vector(4, 5.0F));
            QCOMPARE(harms_in(merged()), Names{});
            save("projector.bin", "model.norm.weight");
            QCOMPARE(harms_in(merged()), Names{"adapter-weights-unused"});
            VERIFY_REFUSED(write(merged(), "safetensors", folder / "out/"), "projector.bin");
            fs::remove(folder / "adapter/projector.bin");
        }
    }

    void weights_are_found_under_any_name_and_in_folders() {
        const std::map<std::string, bool> is_unused{{"projector/model.bin", true},
                                                    {"a/b/head.pt", true},
                                                    {"head.pth.tar", true},
                                                    {"embeddings.npy", true},
                                                    {"checkpoint-5/head.pt", false},
                                                    {"global_step5/head.pt", false},
                                                    {"merged/pytorch_model.bin", false},
                                                    {"reference/head.pt", false}};
        for (const auto& [name, unused] : is_unused) {
            const TemporaryFolder folder;
            write(adding(1).checkpoint, "safetensors", folder / "adapter/");
            write(checkpoint_of({filled_with(5, "model.norm.weight", {4})}), "torch", folder / "saved.pt");
            write_file(folder / "adapter" / name, read_file(folder / "saved.pt"));
            write_file(folder / "adapter/reference/adapter_config.json", "{}");
            const api::InputRequest request{.path = {}, .adapters = {{folder / "adapter"}}};
            QCOMPARE(harms_in(api::merge_adapters(Model::of(language_model()), request, {}, {}).model.checkpoint),
                     unused ? Names{"adapter-weights-unused"} : Names{});
        }
    }

    void the_configs_follow_the_adapters_own() {
        Checkpoint base = language_model();
        give_file(base, "generation_config.json", R"({"eos_token_id": 2})");
        lora::Adapter adapter = adding(1);
        give_file(adapter.checkpoint, "generation_config.json", R"({"eos_token_id": [2, 3]})");
        give_file(adapter.checkpoint, "config.json",
                  R"({"model_type": "toy", "use_cache": false, "rope_scaling": {"type": "linear", "factor": 4}})");
        const lora::Merge merge = merge_of(base, {adapter});
        QCOMPARE(harms_in(merge.model.checkpoint), Names{});
        QCOMPARE(settings_in(merge, "generation_config.json")["eos_token_id"].toArray(), (QJsonArray{2, 3}));
        QCOMPARE(settings_in(merge)["rope_scaling"].toObject(), (QJsonObject{{"rope_type", "linear"}, {"factor", 4}}));
        QVERIFY(!settings_in(merge).contains("use_cache"));

        give_file(adapter.checkpoint, "config.json",
                  R"({"model_type": "toy", "rope_parameters": {"rope_type": "linear", "factor": 4}})");
        const lora::Merge respelled = merge_of(base, {adapter});
        QCOMPARE(harms_in(respelled.model.checkpoint), Names{});
        QCOMPARE(settings_in(respelled)["rope_scaling"], settings_in(merge)["rope_scaling"]);

        give_file(base, "config.json", R"({"model_type": "toy", "num_hidden_layers": 2})");
        give_file(adapter.checkpoint, "config.json", R"({"model_type": "toy", "num_hidden_layers": 3})");
        QCOMPARE(harms_in(merge_of(base, {adapter}).model.checkpoint), Names{"setting-not-carried"});
    }

    void master_weights_are_a_harm_and_moments_are_not_data() {
        QTest::addColumn<QString>("name");
        QTest::addColumn<bool>("is_stale");
        for (const char* name : {"optimizer.state.param.q.weight", "optimizer.state.fp32_param.v.weight",
                                 "optimizer.fp32_from_fp16_params.0.0", "optim.state.0.master_param"}) {
            QTest::newRow(name) << name << true;
        }
        for (const char* name : {"optimizer.state.exp_avg.q.weight", "optim.state.0.exp_avg_sq", "opt_state.0.mu.q"}) {
            QTest::newRow(name) << name << false;
        }
    }
    void master_weights_are_a_harm_and_moments_are_not() {
        QFETCH(QString, name);
        QFETCH(bool, is_stale);
        Checkpoint base = language_model();
        base.tensors.push_back(filled_with(1, name.toStdString(), {4, 4}));
        const Checkpoint result = merge_of(base, {adding(1)}).model.checkpoint;
        QCOMPARE(harms_in(result), is_stale ? Names{"stale-master-weights"} : Names{});
        QCOMPARE(harms_in(select(result, {.weights_only = true})), Names{});
    }

    void an_optimizer_in_a_file_of_its_own_is_looked_into() {
        for (const std::string key : {"exp_avg", "master_param"}) {
            const TemporaryFolder folder;
            write(language_model(), "safetensors", folder / "step/");
            write(checkpoint_of({filled_with(1, "state.0." + key, {4, 4})}), "torch", folder / "optimizer.pt");
            fs::rename(folder / "optimizer.pt", folder / "step/optimizer.pt");
            const Checkpoint result = merge_of(open_checkpoint(folder / "step"), {adding(1)}).model.checkpoint;
            QCOMPARE(harms_in(result), key == "exp_avg" ? Names{} : Names{"stale-master-weights"});
            QCOMPARE(harms_in(select(result, {.weights_only = true})), Names{});
        }
    }

    void losing_half_of_an_update_needs_a_named_dtype() {
        // Above 1, bfloat16 has steps of 8/1024. So it loses 3/5 of 5/1024, and 2/6 of 6/1024.
        Checkpoint base = cast(language_model(), DType::bfloat16);
        QCOMPARE(harms_in(merge_of(base, {adding(5.0F / 1024)}).model.checkpoint), Names{"update-lost"});
        QCOMPARE(harms_in(merge_of(base, {adding(6.0F / 1024)}).model.checkpoint), Names{});
        QCOMPARE(harms_in(merge_of(base, {adding(5.0F / 1024)}, DType::bfloat16).model.checkpoint), Names{});
        QCOMPARE(harms_in(merge_of(base, {adding(1, "lm_head", 8), adding(5.0F / 1024)}).model.checkpoint),
                 Names{"update-lost"});
    }

    void a_loss_that_the_sample_leaves_in_doubt_is_refused_before_the_commit() {
        const TemporaryFolder folder;
        constexpr std::int64_t rows = 20'000;
        write(cast(checkpoint_of({filled_with(1, "q.weight", {rows, 4})}), DType::bfloat16), "safetensors",
              folder / "base/");
        write(adding(5.2F / 1024, "q", rows).checkpoint, "safetensors", folder / "adapter/");
        VERIFY_STATUS(run_cli({"merge", folder / "base", folder / "adapter", folder / "out", "--dry-run"}), 0);
        const Outcome refused = run_cli({"merge", folder / "base", folder / "adapter", folder / "out"});
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "54%", "--dtype float32");
        QCOMPARE(names_in(folder.path()), (Names{"adapter", "base"}));
        VERIFY_STATUS(run_cli({"merge", folder / "base", folder / "adapter", folder / "out", "--dtype", "bf16"}), 0);
    }

    void a_new_head_makes_a_classifier() {
        lora::Adapter adapter = adding(1);
        adapter.checkpoint.tensors.push_back(filled_with(7, "base_model.model.score.weight", {1, 4}));
        const lora::Merge reward = merge_of(language_model(), {adapter});
        QCOMPARE(names_of(reward.model.checkpoint).back(), "score.weight");
        QCOMPARE(floats_of(reward.model.checkpoint.tensors.back()).values, std::vector(4, 7.0F));
        QCOMPARE(settings_in(reward)["architectures"].toArray(), QJsonArray{"ToyForSequenceClassification"});
        QCOMPARE(settings_in(reward)["id2label"].toObject(), (QJsonObject{{"0", "LABEL_0"}}));

        adapter.checkpoint.tensors.back() = filled_with(7, "base_model.model.score.weight", {2, 4});
        give_file(adapter.checkpoint, "config.json", R"({"id2label": {"0": "no", "1": "yes"}})");
        const lora::Merge sorter = merge_of(reward.model.checkpoint, {adapter});
        QCOMPARE(harms_in(sorter.model.checkpoint), Names{});
        QCOMPARE(settings_in(sorter)["label2id"].toObject(), (QJsonObject{{"no", 0}, {"yes", 1}}));
    }

    void an_update_of_one_tied_weight_unties_them() {
        const auto tied = [](const std::string& model_class) {
            Checkpoint base = select(language_model(), {.exclude = {"lm_head"}});
            give_file(base, "config.json", R"({"model_type": "toy", "architectures": [")" + model_class + R"("]})");
            return base;
        };
        const lora::Merge head = merge_of(tied("ToyForCausalLM"), {adding(2, "lm_head", 8)});
        QCOMPARE(floats_of(head.model.checkpoint.tensors.front()).values, std::vector(32, 1.0F));
        QCOMPARE(floats_of(*head.model.checkpoint.find_tensor("lm_head.weight")).values, std::vector(32, 3.0F));
        QCOMPARE(settings_in(head)["tie_word_embeddings"], false);

        lora::Adapter adapter = adding(1);
        adapter.checkpoint.tensors = {filled_with(1, "model.embed_tokens.lora_embedding_A", {1, 8}),
                                      filled_with(2, "model.embed_tokens.lora_embedding_B", {4, 1})};
        const Checkpoint untied = merge_of(tied("ToyForCausalLM"), {adapter}).model.checkpoint;
        QCOMPARE(floats_of(untied.tensors.front()).values, std::vector(32, 3.0F));
        QCOMPARE(floats_of(*untied.find_tensor("lm_head.weight")).values, std::vector(32, 1.0F));
        const Checkpoint headless = merge_of(tied("ToyModel"), {adapter}).model.checkpoint;
        QVERIFY(harms_in(headless).empty() && headless.find_tensor("lm_head.weight") == nullptr);
        QCOMPARE(harms_in(merge_of(tied("ToyForMaskedLM"), {adapter}).model.checkpoint), Names{"tied-update-spreads"});

        Checkpoint nemo = tied("ToyForCausalLM");
        nemo.format = "nemo";
        QCOMPARE(harms_in(merge_of(nemo, {adapter}).model.checkpoint), Names{"stale-context"});
    }

    void a_second_copy_of_the_weights_is_a_harm() {
        const std::map<std::string, bool> is_stale{
            {"ema", true}, {"model_ema", true}, {"best", true}, {"teacher", false}, {"ref_model", false}};
        for (const auto& [key, stale] : is_stale) {
            Checkpoint base = language_model();
            for (const Tensor& tensor : language_model().tensors) {
                base.tensors.push_back(filled_with(1, key + "." + tensor.name, tensor.shape));
            }
            const Checkpoint result = merge_of(base, {adding(1)}).model.checkpoint;
            QCOMPARE(harms_in(result), stale ? Names{"copy-unmerged"} : Names{});
            QCOMPARE(harms_in(select(result, {.exclude = {key}})), Names{});
        }
        Checkpoint towers = language_model();
        for (const char* name : {"tower.q.weight", "tower.patches.weight"}) {
            towers.tensors.push_back(filled_with(1, name, {4, 4}));
        }
        QCOMPARE(harms_in(merge_of(towers, {adding(1)}).model.checkpoint), Names{});
        Checkpoint listed = language_model();
        listed.tensors.push_back(filled_with(1, "ema.shadow_params.1", {4, 4}));
        QCOMPARE(harms_in(merge_of(listed, {adding(1)}).model.checkpoint), Names{"copy-unmerged"});
    }

    void the_renames_at_load_are_followed_data() {
        QTest::addColumn<std::string>("type");
        QTest::addColumn<std::string>("module");
        QTest::addColumn<std::string>("saved");
        const auto row = [](const char* type, const char* module, const char* saved) {
            QTest::addRow("%s %s", type, saved) << std::string(type) << std::string(module) << std::string(saved);
        };
        for (const char* type : {"gemma3", "novel"}) {
            row(type, "model.vision_tower.encoder.q", "vision_tower.vision_model.encoder.q.weight");
            row(type, "model.language_model.layers.0.q", "language_model.model.layers.0.q.weight");
        }
        row("nemotron_h", "model.layers.0.mixer.q", "backbone.layers.0.mixer.q.weight");
        row("novel", "model.layers.0.mlp.gate", "module.model.layers.0.block_sparse_moe.gate.weight");
    }
    void the_renames_at_load_are_followed() {
        QFETCH(std::string, type);
        QFETCH(std::string, module);
        QFETCH(std::string, saved);
        Checkpoint base =
            checkpoint_of({filled_with(1, saved, {4, 4}), filled_with(1, "audio.encoder.q.weight", {4, 4})});
        give_file(base, "config.json", R"({"model_type": ")" + type + R"("})");
        const Checkpoint result = merge_of(base, {adding(2, module)}).model.checkpoint;
        QCOMPARE(floats_of(*result.find_tensor(saved)).values, std::vector(16, 3.0F));
        QCOMPARE(floats_of(result.tensors.back()).values, std::vector(16, 1.0F));
    }

    void a_shape_that_the_config_cannot_follow_is_a_harm() {
        for (const char* name : {"model.q.weight", "lm_head.weight", "model.embed_tokens.weight"}) {
            lora::Adapter adapter = adding(1, "model.q", name == std::string("model.q.weight") ? 9 : 4);
            adapter.checkpoint.tensors.push_back(filled_with(3, name, {9, 4}));
            QCOMPARE(harms_in(merge_of(language_model(), {adapter}).model.checkpoint), Names{"merge-changes-shape"});
        }
    }
};

SHARDWRIGHT_SUITE(MergedModelTest)

}  // namespace shardwright::test

#include "merged_model_test.moc"
