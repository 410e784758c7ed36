#include "converters/transforms/translate/translate.h"

#include <QJsonArray>
#include <QJsonDocument>

#include "converters/formats/megatron/settings.h"
#include "converters/model/settings.h"
#include "converters/shardwright.h"
#include "converters/transforms/translate/recipe.h"
#include "core/base/text.h"
#include "core/checkpoint/select.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/tensor_composer.h"
#include "tests/converters/transforms/translate/written_config.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/stages.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

using recipes::translate;

constexpr const char* embedding = "embedding.word_embeddings.weight";

fs::path path_of(const std::string& name) {
    return corpus_folder() / ("megatron-" + name) / "ckpt";
}

Checkpoint saved(const std::string& name) {
    return open_checkpoint(path_of(name));
}

Checkpoint as_hf(Checkpoint checkpoint) {
    return translate(std::move(checkpoint), {.names = "hf"});
}

/// `checkpoint` with one of its args replaced.
Checkpoint with_arg(Checkpoint checkpoint, const char* name, decltype(megatron::Setting::value) value) {
    megatron::edit_args(checkpoint, {{name, std::move(value), true}});
    return checkpoint;
}

Checkpoint with_flag(Checkpoint checkpoint, const char* name) {
    return with_arg(std::move(checkpoint), name, true);
}

Checkpoint with_file(Checkpoint checkpoint, const std::string& name, std::string text) {
    set_side_file(checkpoint, memory_source(std::move(text), name, name));
    return checkpoint;
}

std::int64_t hf_rows(Checkpoint checkpoint) {
    return as_hf(std::move(checkpoint)).find_tensor("model.embed_tokens.weight")->shape[0];
}

std::map<std::string, std::string> contents_of(const Checkpoint& checkpoint) {
    std::map<std::string, std::string> contents;
    for (const Tensor& tensor : checkpoint.tensors) {
        contents[tensor.name] = format_shape(tensor.shape) + bytes_of(tensor);
    }
    return contents;
}

}  // namespace

class TranslateTest : public QObject {
    Q_OBJECT

private slots:
    void gives_the_twin_that_transformers_saved_and_back_data() {
        QTest::addColumn<QString>("megatron");
        QTest::addColumn<QString>("hf");
        QTest::newRow("llama") << "llama-tp2pp2" << "hf-llama";
        QTest::newRow("legacy") << "llama-legacy-tp2pp2" << "hf-llama";
        QTest::newRow("a tokenizer that adds a token") << "llama-v015" << "hf-llama";
        QTest::newRow("qwen2") << "tied-tp2pp2" << "hf-qwen2";
        QTest::newRow("mixtral") << "moe-ep2" << "hf-mixtral";
    }

    void gives_the_twin_that_transformers_saved_and_back() {
        QFETCH(QString, megatron);
        QFETCH(QString, hf);
        const Checkpoint native = saved(megatron.toStdString());
        const Checkpoint twin = saved(hf.toStdString());
        QVERIFY(contents_of(as_hf(native)) == contents_of(twin));
        const std::int64_t tokens = twin.find_tensor("model.embed_tokens.weight")->shape[0];
        QVERIFY(contents_of(translate(twin, {.names = "megatron"})) == contents_of(trimmed_to(native, tokens)));
    }

    void moments_are_cut_as_their_parameter_is() {
        const Checkpoint native = saved("optim-fully-reshardable");
        const Checkpoint hf = as_hf(native);
        // Two layers of two groups, each with 8 rows of queries, 4 of keys and 4 of values.
        const Tensor& fused =
            *native.find_tensor("optimizer.state.exp_avg.decoder.layers.self_attention.linear_qkv.weight");
        const Array whole{"", fused.dtype, fused.shape, bytes_of(fused)};
        QVERIFY(bytes_of(*hf.find_tensor("optimizer.state.exp_avg.model.layers.1.self_attn.k_proj.weight")) ==
                whole.part({{1, 8, 0}, {1, 4, 16}}) + whole.part({{1, 24, 0}, {1, 4, 16}}));
        QCOMPARE(hf.find_tensor("optimizer.state.param.model.embed_tokens.weight")->shape, Dims({120, 16}));
        QVERIFY(contents_of(translate(hf, {.names = "megatron"})) == contents_of(trimmed_to(native, 120)));
    }

    void rotary_rows_of_weights_and_moments_become_neighbours_for_torchtitan() {
        const Checkpoint hf = open_checkpoint(tiny_llama());
        const Checkpoint titan = translate(hf, {.recipe = "torchtitan-llama-0.2"});
        const std::int64_t heads = written_config(hf).size({"num_attention_heads"}).value_or(0);
        for (const auto& [before, after] :
             {std::pair("model.model.layers.1.self_attn.q_proj.weight", "layers.1.attention.wq.weight"),
              std::pair("optim.state.model.layers.1.self_attn.q_proj.weight.exp_avg",
                        "optim.state.layers.1.attention.wq.weight.exp_avg")}) {
            const Tensor& query = *hf.find_tensor(before);
            const Array whole{"", query.dtype, query.shape, bytes_of(query)};
            const std::int64_t half = query.shape[0] / heads / 2;
            std::string wanted;
            for (const Dims& at : indices_in(Box::whole({heads, half, 2}))) {
                wanted += whole.part({{(at[0] * 2 + at[2]) * half + at[1], 0}, {1, query.shape[1]}});
            }
            QVERIFY(bytes_of(*titan.find_tensor(after)) == wanted);
        }
        QCOMPARE(recipes::naming_of(titan), "torchtitan");
        QVERIFY(contents_of(as_hf(titan)) == contents_of(as_hf(hf)));
    }

    void a_users_recipe_stacks_splits_and_transposes() {
        const TemporaryFolder folder;
        write_file(folder / "r.json", R"({"rules": [{"native": "blocks.w", "transpose": true,
                                                      "hf": ["h.{layer}.a.weight", "h.{layer}.b.weight"]}]})");
        Dice dice(5);
        const Array array = random_array(dice, "blocks.w", DType::int16, {3, 2, 6});
        const recipes::Translation by_file{.recipe = folder / "r.json"};
        const Checkpoint hf = translate(checkpoint_of({scattered(dice, array)}), by_file);
        std::string wanted;
        for (const Dims& at : indices_in(Box::whole({3, 2}))) wanted += array.element({2, at[1], 3 + at[0]});
        QVERIFY(bytes_of(*hf.find_tensor("h.2.b.weight")) == wanted);
        QVERIFY(bytes_of(translate(hf, by_file).tensors.at(0)) == array.bytes);

        VERIFY_REFUSED(recipes::Recipe::parse(R"({"rules": [{"native": "a", "hf": "b", "transpse": true}]})", "r.json"),
                       "r.json: rule 1", "Did you mean 'transpose'");
        VERIFY_REFUSED(recipes::Recipe::parse(R"({"rules": [{"native": "a.{n}", "hf": "b"}]})", "r.json"), "{n}");
        VERIFY_REFUSED(recipes::Recipe::load("megatron-lama"), "Did you mean 'megatron-llama'");
    }

    void refuses_what_would_have_the_right_shape_and_the_wrong_meaning() {
        const Checkpoint llama = saved("llama-tp2pp2");
        VERIFY_REFUSED(as_hf(saved("v09-gpt")), "swiglu=False");
        VERIFY_REFUSED(as_hf(with_flag(llama, "rotary_interleaved")), "rotary_interleaved=True");
        VERIFY_REFUSED(as_hf(with_arg(llama, "num_attention_heads", 24)), "_proj.weight", "24 heads of size 4");
        VERIFY_REFUSED(as_hf(with_arg(llama, "num_query_groups", 3)), "linear_qkv.weight", "3 groups");
        VERIFY_REFUSED(translate(llama, {.names = "hf", .hf_assets = path_of("hf-qwen2")}), "different models");
        VERIFY_REFUSED(
            translate(with_file(saved("hf-llama"), "config.json", R"({"model_type": "gemma"})"), {.names = "megatron"}),
            "'gemma'", "--recipe");
        Checkpoint bare = llama;
        bare.settings = {};
        VERIFY_REFUSED(as_hf(bare), "linear_qkv.weight", "--hf-assets");
        QVERIFY(contents_of(translate(bare, {.names = "hf", .hf_assets = path_of("hf-llama")})) ==
                contents_of(saved("hf-llama")));
    }

    void lists_what_no_rule_takes_and_what_is_missing() {
        Checkpoint more = saved("llama-tp2pp2");
        more.tensors.push_back(broadcast_tensor("value_head.weight", {1, 32}));
        more.tensors.push_back(broadcast_tensor("ema.decoder.final_layernorm.weight", {32}));
        VERIFY_REFUSED(as_hf(more), "2 tensors", "'value_head.weight'", "'ema.decoder.final_layernorm.weight'");
        VERIFY_REFUSED(as_hf(saved("optim-dp-reshardable")), "bucket_idx_0", "--weights-only");
        VERIFY_REFUSED(translate(select(saved("hf-llama"), {.exclude = {"model.layers.3"}}), {.names = "megatron"}),
                       "it needs 'model.layers.3.");
    }

    void drops_rows_only_on_evidence() {
        const Checkpoint padded = saved("vocab131-tp2");
        const Checkpoint silent = with_arg(padded, "vocab_size", {});
        QCOMPARE(hf_rows(padded), 131);
        QCOMPARE(hf_rows(silent), 160);
        QCOMPARE(hf_rows(with_arg(padded, "vocab_size", 50)), 160);  // That cannot have been padded to 160.
        QCOMPARE(hf_rows(with_arg(padded, "tokenizer_type", "HuggingFaceTokenizer")), 160);
        QCOMPARE(hf_rows(with_file(silent, "vocab.json", "{}")), 160);
        const std::string tokens = R"({"model": {"vocab": {"a": 0, "b": 135}}, "added_tokens": [{"id": 139}]})";
        QCOMPARE(hf_rows(with_file(padded, "tokenizer.json", tokens)), 140);
        std::string pieces;
        for (int i = 0; i < 133; ++i) pieces += "\x0a\x03\x0a\x01x";
        QCOMPARE(hf_rows(with_file(silent, "context/tokenizer.model", pieces + "\x12\x01x")), 133);
        QCOMPARE(hf_rows(with_file(silent, "tokenizer.model", "IQ== 0\nIg== 1\n")), 160);
        VERIFY_REFUSED(translate(padded, {.names = "hf", .vocab_size = 161}), "161", "160 rows");
    }

    void a_derived_config_has_the_tokenizers_ids() {
        Checkpoint native = with_file(saved("moe-ep2"), "tokenizer_config.json", R"({"eos_token": "<end>"})");
        native = with_file(native, "tokenizer.json",
                           R"({"added_tokens": [{"id": 7, "content": "<x>"}, {"id": 9, "content": "<end>"}]})");
        const auto config = written_config(as_hf(native));
        QCOMPARE(config.size({"eos_token_id"}), 9);
        QVERIFY(config.mentions("bos_token_id") && !config.field({"bos_token_id"}));
    }

    void pads_as_a_job_of_that_size_does() {
        const Checkpoint one = saved("vocab131-tp1");
        const Checkpoint grown = padded_for(one, 2);
        QCOMPARE(grown.find_tensor(embedding)->shape, saved("vocab131-tp2").find_tensor(embedding)->shape);
        QCOMPARE(grown.settings.attribute("padded_vocab_size").as_integer(), 160);
        QVERIFY(bytes_of(*grown.find_tensor(embedding)) ==
                bytes_of(*one.find_tensor(embedding)) + std::string(16UL * 16 * 2, '\0'));
        QCOMPARE(padded_for(saved("vocab131-tp2"), 1).find_tensor("output_layer.weight")->shape[0], 144);
        const Checkpoint silent = with_arg(saved("vocab131-tp2"), "vocab_size", {});
        QCOMPARE(padded_for(silent, 1).find_tensor(embedding)->shape[0], 160);
        QCOMPARE(padded_for(silent, 1, 131).find_tensor(embedding)->shape[0], 144);
        const Checkpoint trained = padded_for(saved("optim-fully-reshardable"), 8);
        QCOMPARE(trained.find_tensor(std::string("optimizer.state.exp_avg.") + embedding)->shape[0], 256);
    }

    void a_config_that_is_not_the_models_does_not_pass_silently() {
        const auto config = [](const std::string& fields) {
            return R"({"model_type": "llama", "num_attention_heads": 8, "num_key_value_heads": 4, "hidden_size": 32,
                       "num_hidden_layers": 4, "intermediate_size": )" +
                   fields + "}";
        };
        const Checkpoint native = saved("llama-tp2pp2");
        VERIFY_REFUSED(as_hf(with_file(native, "config.json", config("99"))), "ffn_hidden_size is 48", "99");
        const TemporaryFolder folder;
        VERIFY_MENTIONS(
            run_cli({"convert", path_of("hf-llama"), folder / "a", "--to", "hf", "--rename", "$=.value"}).err,
            "--allow weights-missing");
        VERIFY_MENTIONS(run_cli({"convert", path_of("optim-dp-reshardable"), folder / "b", "--vocab-size", "40",
                                 "--exclude", "*per_bucket_numel*"})
                            .err,
                        "flat optimizer state");
    }

    void args_stay_true_on_the_way_through_another_format() {
        const TemporaryFolder folder;
        for (const std::string format : {"dcp", "orbax", "hdf5"}) {
            const fs::path hop = folder / format;
            VERIFY_STATUS(run_cli({"convert", path_of("vocab131-tp1"), hop, "--to", format, "--layout", "tp=2"}), 0);
            VERIFY_STATUS(run_cli({"convert", hop, folder / "back", "--to", "megatron-dist", "--verify", "--force"}),
                          0);
            const Checkpoint back = open_checkpoint(folder / "back");
            QCOMPARE(back.settings.attribute("tensor_model_parallel_size").as_integer(), 2);
            QCOMPARE(back.find_tensor(embedding)->shape[0], 160);
            VERIFY_STATUS(run_cli({"convert", hop, folder / "hf", "--to", "hf", "--force"}), 0);
            QCOMPARE(open_checkpoint(folder / "hf").find_tensor("lm_head.weight")->shape[0], 131);
        }
    }

    void the_way_back_from_hf_names_restores_padding_and_step_counters() {
        const TemporaryFolder folder;
        VERIFY_STATUS(
            run_cli({"convert", path_of("optim-fully-reshardable"), folder / "hf", "--to", "dcp", "--names", "hf"}), 0);
        VERIFY_STATUS(run_cli({"convert", folder / "hf", folder / "back", "--to", "megatron-dist", "--layout", "tp=2"}),
                      0);
        QCOMPARE(open_checkpoint(folder / "back").find_tensor(embedding)->shape[0], 128);
        const Checkpoint trained = open_checkpoint(tiny_llama());
        QVERIFY(contents_of(as_hf(translate(trained, {.names = "megatron"}))) == contents_of(as_hf(trained)));
    }

    void float8_is_never_widened_silently_without_its_scales() {
        const TemporaryFolder folder;
        const fs::path model = corpus_folder() / "safetensors-fp8-blocks/ckpt";
        for (const char* rule : {"$=.value", "weight_scale_inv=s"}) {
            VERIFY_STATUS(run_cli({"convert", model, folder / "a.safetensors", "--rename", rule, "--force"}), 0);
            const Outcome cast =
                run_cli({"convert", folder / "a.safetensors", folder / "b.safetensors", "--dtype", "bf16"});
            VERIFY_STATUS(cast, 2);
            VERIFY_MENTIONS(cast.err, "scales", "_proj.weight");
        }
        VERIFY_STATUS(run_cli({"convert", model, folder / "hf", "--to", "hf", "--dtype", "bf16", "--hf-assets", model}),
                      0);
        QVERIFY(read_file(folder / "hf/config.json").find("quantization_config") == std::string::npos);
    }

    void an_import_takes_the_padding_of_its_model_and_nemos_prefix() {
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"convert", path_of("hf-qwen2"), folder / "like", "--to", "megatron-dist", "--like",
                               path_of("vocab131-tp2")}),
                      0);
        QCOMPARE(open_checkpoint(folder / "like").find_tensor(embedding)->shape[0], 128);
        VERIFY_STATUS(run_cli({"convert", path_of("hf-llama"), folder / "nemo", "--to", "nemo", "--names", "megatron",
                               "--verify"}),
                      0);
        QVERIFY(open_checkpoint(folder / "nemo").find_tensor("module.decoder.layers.mlp.linear_fc1.weight") != nullptr);
    }

    void an_edit_under_hf_names_changes_only_its_rows() {
        const Checkpoint base = saved("tied-tp2pp2");
        const Checkpoint edited = recipes::edit_as_hf(Model::of(base), [](Model hf) {
                                      for (Tensor& tensor : hf.checkpoint.tensors) {
                                          if (tensor.name != "model.embed_tokens.weight" &&
                                              tensor.name != "model.layers.0.mlp.up_proj.weight") {
                                              continue;
                                          }
                                          tensor = resized(resized(tensor, 0, 0), 0, tensor.shape[0]);
                                      }
                                      return hf;
                                  }).checkpoint;
        constexpr std::size_t row = 16UL * 2;
        for (const Tensor& tensor : base.tensors) {
            std::string wanted = bytes_of(tensor);
            if (tensor.name == embedding) wanted.replace(0, 120 * row, 120 * row, '\0');
            if (tensor.name.ends_with("linear_fc1.weight")) wanted.replace(24 * row, 24 * row, 24 * row, '\0');
            QVERIFY2(bytes_of(*edited.find_tensor(tensor.name)) == wanted, tensor.name.c_str());
        }
    }

    void an_export_has_the_tokenizer_and_accounts_for_every_tensor() {
        const TemporaryFolder folder;
        const Outcome nemo = run_cli({"convert", corpus_folder() / "nemo-run", folder / "nemo", "--to", "hf"});
        VERIFY_STATUS(nemo, 0);
        QCOMPARE(names_in(folder / "nemo"), Names({"config.json", "model.safetensors", "tokenizer_config.json"}));
        const Checkpoint translated = as_hf(open_checkpoint(corpus_folder() / "nemo-run"));
        const Diagnostic* assumed = find_code(translated.notices, "defaults-assumed");
        QVERIFY(assumed != nullptr);
        VERIFY_MENTIONS(assumed->text, "rotary_base=10000");

        const Outcome plan = run_cli(
            {"convert", path_of("optim-fully-reshardable"), folder / "hf", "--to", "hf", "--dry-run", "--json"});
        const QJsonArray outcomes = plan.json()["source_tensors"].toArray();
        QCOMPARE(outcomes.size(), 32);
        for (const QJsonValue outcome : outcomes) {
            const QString name = outcome["name"].toString();
            QCOMPARE(outcome["left_out"].isString(), name.startsWith("optimizer."));
            if (name != "decoder.layers.self_attention.linear_qkv.weight") continue;
            QCOMPARE(outcome["targets"].toArray().size(), 6);
            QCOMPARE(outcome["targets"][5], "model.layers.1.self_attn.v_proj.weight");
        }
    }
};

SHARDWRIGHT_SUITE(TranslateTest)

}  // namespace shardwright::test

#include "translate_test.moc"
