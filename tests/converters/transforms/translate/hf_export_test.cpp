#include "converters/transforms/translate/hf_export.h"

#include <nlohmann/json.hpp>

#include "converters/checks/config_check.h"
#include "converters/model/config_json.h"
#include "converters/transforms/translate/translate.h"
#include "core/base/text.h"
#include "core/checkpoint/rename.h"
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

fs::path twin_folder(const std::string& family) {
    return corpus_folder() / ("megatron-hf-" + family) / "ckpt";
}

/// What transformers saved.
Checkpoint twin(const std::string& family) {
    return open_checkpoint(twin_folder(family));
}

Checkpoint exported(Checkpoint checkpoint, const fs::path& assets = {}) {
    Model model = Model::of(recipes::translate(std::move(checkpoint), {.names = "hf", .hf_assets = assets}));
    recipes::export_to_hf(model);
    return model.checkpoint;
}

/// The codes of all that is more than a note, and the texts after them.
std::string alarms_of(const Checkpoint& checkpoint) {
    std::string alarms;
    for (const Diagnostic& notice : checkpoint.notices) {
        if (notice.severity == Severity::note) continue;
        alarms += fmt::format("{} {}: {}\n", name_of(notice.severity), notice.code.name(), notice.text);
    }
    return alarms;
}

Checkpoint with_setting(Checkpoint checkpoint, const char* key, const char* json) {
    set_in_config(checkpoint, key, json);
    return checkpoint;
}

Checkpoint of_unknown_family(Checkpoint checkpoint) {
    return with_setting(std::move(checkpoint), "model_type", R"("novel")");
}

Checkpoint without_assets(Checkpoint checkpoint) {
    checkpoint.side_files.clear();
    return checkpoint;
}

Checkpoint renamed(Checkpoint checkpoint, const std::string& rule) {
    return rename(std::move(checkpoint), {.rules = {rule}});
}

/// As if the source had never had them.
Checkpoint without(Checkpoint checkpoint, const std::string& glob) {
    std::erase_if(checkpoint.tensors, [&](const Tensor& tensor) { return glob_matches(glob, tensor.name); });
    return checkpoint;
}

Checkpoint with_tensor(Checkpoint checkpoint, Tensor tensor, const std::string& name) {
    checkpoint = without(std::move(checkpoint), name);
    tensor.rename(name);
    checkpoint.tensors.push_back(std::move(tensor));
    return checkpoint;
}

Checkpoint with_rows(const Checkpoint& checkpoint, const std::string& name, std::int64_t rows) {
    return with_tensor(checkpoint, resized(*checkpoint.find_tensor(name), 0, rows), name);
}

/// As a training loop saves `{key: state_dict}`.
Checkpoint nested_in(Checkpoint checkpoint, const std::string& key) {
    for (Tensor& tensor : checkpoint.tensors) {
        tensor.path = {{key}, {tensor.name}};
        tensor.name = name_of(tensor.path);
    }
    return checkpoint;
}

std::map<std::string, std::string> weights_of(const Checkpoint& checkpoint) {
    std::map<std::string, std::string> weights;
    for (const Tensor& tensor : checkpoint.tensors) {
        weights[tensor.name] = format_shape(tensor.shape) + bytes_of(tensor);
    }
    return weights;
}

/// Mixtral as transformers 5 holds it: each layer's experts are stacked, the gate's rows first.
Checkpoint mixtral_in_memory() {
    const Checkpoint saved = twin("mixtral");
    Checkpoint memory = renamed(without(saved, "*.experts.*"), "block_sparse_moe=mlp");
    for (int layer = 0; layer < 2; ++layer) {
        for (const auto& [name, parts] : {std::pair("gate_up_proj", Names{"w1", "w3"}), {"down_proj", Names{"w2"}}}) {
            Array fused{fmt::format("model.layers.{}.mlp.experts.{}", layer, name), {}, {}, {}};
            for (int expert = 0; expert < 4; ++expert) {
                for (const std::string& part : parts) {
                    const Tensor& one = *saved.find_tensor(
                        fmt::format("model.layers.{}.block_sparse_moe.experts.{}.{}.weight", layer, expert, part));
                    fused.dtype = one.dtype;
                    fused.shape = {4, one.shape[0] * std::ssize(parts), one.shape[1]};
                    fused.bytes += bytes_of(one);
                }
            }
            memory.tensors.push_back(tensor_of(fused));
        }
    }
    return memory;
}

}  // namespace

class HfExportTest : public QObject {
    Q_OBJECT

private slots:
    void a_sound_model_goes_through_unchanged_and_without_alarm() {
        const Checkpoint headless = with_setting(renamed(without(twin("llama"), "lm_head.*"), R"(^model\.=)"),
                                                 "architectures", R"(["LlamaModel"])");
        const Checkpoint gpt2 = open_checkpoint(corpus_folder() / "../lora/lora-gpt2-conv1d/base");
        for (const Checkpoint& model :
             {twin("llama"), twin("qwen2"), twin("mixtral"), headless, gpt2, of_unknown_family(twin("qwen2"))}) {
            const Checkpoint result = exported(model);
            QCOMPARE(alarms_of(result), "");
            QVERIFY(weights_of(result) == weights_of(model));
            QVERIFY(side_file(result, "config.json") == side_file(model, "config.json"));
        }
    }

    void wrappers_and_prefixes_go_data() {
        QTest::addColumn<std::string>("rule");
        for (const char* rule : {"^=_orig_mod.", "^=module._orig_mod.", "^=state.model.", "^=net.",
                                 R"(layers\.(\d)\.=layers.\1._checkpoint_wrapped_module._orig_mod.)",
                                 R"(\.mlp\.=._fsdp_wrapped_module.mlp.)"}) {
            QTest::newRow(rule) << std::string(rule);
        }
    }

    void wrappers_and_prefixes_go() {
        QFETCH(std::string, rule);
        const Checkpoint result = exported(renamed(twin("llama"), rule));
        QCOMPARE(alarms_of(result), "");
        QVERIFY(weights_of(result) == weights_of(twin("llama")));
    }

    void of_two_models_under_unusual_prefixes_none_is_chosen() {
        Checkpoint both = renamed(twin("llama"), "^=student.");
        for (const Tensor& tensor : renamed(twin("llama"), "^=teacher.").tensors) both.tensors.push_back(tensor);
        VERIFY_MENTIONS(alarms_of(exported(both)), "harm weights-missing");
    }

    void joined_experts_are_saved_one_by_one() {
        const Checkpoint result = exported(nested_in(mixtral_in_memory(), "model"));
        QCOMPARE(alarms_of(result), "");
        QVERIFY(weights_of(result) == weights_of(twin("mixtral")));
        QVERIFY(weights_of(recipes::translate(mixtral_in_memory(), {.names = "megatron"})) ==
                weights_of(recipes::translate(twin("mixtral"), {.names = "megatron"})));
        QCOMPARE(checks::check_config(Model::of(mixtral_in_memory())).status, CheckStatus::pass);
    }

    void every_missing_weight_is_a_harm() {
        const Checkpoint whole = twin("mixtral");
        for (const Tensor& tensor : whole.tensors) {
            VERIFY_MENTIONS(alarms_of(exported(without(whole, tensor.name))), "harm weights-missing", tensor.name);
        }
        VERIFY_MENTIONS(alarms_of(exported(without(whole, "*.self_attn.*"))), "harm weights-missing");
        VERIFY_MENTIONS(alarms_of(exported(with_setting(twin("llama"), "attention_bias", "true"))), "q_proj.bias");
        VERIFY_MENTIONS(alarms_of(recipes::translate(without(whole, "lm_head.weight"), {.names = "megatron"})),
                        "harm weights-missing");
    }

    void other_shapes_and_weights_without_a_place_are_harms() {
        const Checkpoint llama = twin("llama");
        VERIFY_MENTIONS(alarms_of(exported(with_rows(llama, "model.layers.1.mlp.up_proj.weight", 47))),
                        "harm weight-shape", "47×32, not 48×32");
        for (const Checkpoint& model : {llama, of_unknown_family(llama)}) {
            VERIFY_MENTIONS(alarms_of(exported(with_rows(model, "model.embed_tokens.weight", 0))), "harm weight-shape");
        }
        VERIFY_MENTIONS(alarms_of(exported(with_setting(twin("qwen2"), "model_type", R"("llama")"))),
                        "harm weights-unused", "_proj.bias");
        VERIFY_MENTIONS(alarms_of(exported(with_setting(llama, "num_hidden_layers", "3"))), "harm weights-unused",
                        "model.layers.3.");
    }

    void a_harm_stops_the_command_until_it_is_allowed() {
        const TemporaryFolder folder;
        Names command{"convert", twin_folder("llama"), folder / "out", "--to", "hf", "--exclude", "model.norm.weight"};
        const Outcome refused = run_cli(command);
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "model.norm.weight", "--allow weights-missing");
        QVERIFY(!fs::exists(folder / "out"));
        command.insert(command.end(), {"--allow", "weights-missing"});
        VERIFY_STATUS(run_cli(command), 0);
    }

    void factors_that_are_not_merged_are_a_harm() {
        Checkpoint peft = renamed(twin("llama"), R"(q_proj\.=q_proj.base_layer.)");
        peft.tensors.push_back(broadcast_tensor("model.layers.0.self_attn.q_proj.lora_A.default.weight", {2, 32}));
        for (const Checkpoint& model : {peft, of_unknown_family(peft)}) {
            VERIFY_MENTIONS(alarms_of(exported(renamed(model, "^=base_model.model."))), "harm adapter-unmerged");
        }
    }

    void a_tied_head_is_stored_once_and_one_that_differs_is_untied() {
        const Checkpoint tied = twin("qwen2");
        const Tensor& embedding = *tied.find_tensor("model.embed_tokens.weight");
        Array numbers{"", embedding.dtype, embedding.shape, bytes_of(embedding)};
        const Checkpoint twice = with_tensor(tied, tensor_of(numbers), "lm_head.weight");
        QVERIFY(weights_of(exported(twice)) == weights_of(tied));
        QVERIFY(weights_of(exported(without(twice, embedding.name))) == weights_of(tied));
        QCOMPARE(checks::check_config(Model::of(twice)).status, CheckStatus::pass);

        numbers.bytes[0] ^= 1;
        const Checkpoint apart = with_tensor(tied, tensor_of(numbers), "lm_head.weight");
        for (const Checkpoint& model : {apart, of_unknown_family(apart)}) {
            const Checkpoint result = exported(model);
            QVERIFY(weights_of(result) == weights_of(apart));
            QCOMPARE(written_config(result).flag({"tie_word_embeddings"}), false);
        }
        QCOMPARE(checks::check_config(Model::of(apart)).status, CheckStatus::warn);
    }

    void the_base_vouches_for_an_unknown_family() {
        const TemporaryFolder folder;
        const Checkpoint model = of_unknown_family(twin("llama"));
        write(model, "safetensors", folder / "base");
        const Checkpoint trained = renamed(model, "^=net.inner.");
        QVERIFY(weights_of(exported(trained, folder / "base")) == weights_of(model));
        QCOMPARE(alarms_of(exported(trained, folder / "base")), "");
        VERIFY_MENTIONS(alarms_of(exported(without(trained, "*.1.input_layernorm.*"), folder / "base")),
                        "harm weights-missing", "model.layers.1.input_layernorm.weight");
        VERIFY_MENTIONS(alarms_of(exported(with_rows(model, "model.norm.weight", 31), folder / "base")),
                        "harm weight-shape");
        QCOMPARE(
            alarms_of(recipes::translate(without(model, "*.mlp.*"), {.names = "hf", .hf_assets = folder / "base"})),
            "");

        const Checkpoint grown = with_rows(with_rows(model, "lm_head.weight", 140), "model.embed_tokens.weight", 140);
        QCOMPARE(alarms_of(exported(grown, folder / "base")), "");
        QCOMPARE(written_config(exported(grown, folder / "base")).size({"vocab_size"}), 140);
    }

    void an_unknown_family_needs_a_base_or_a_folder_of_its_own() {
        const TemporaryFolder folder;
        const Checkpoint model = of_unknown_family(twin("llama"));
        write(nested_in(model, "weights"), "dcp", folder / "run");
        const Checkpoint run = open_checkpoint(folder / "run");
        VERIFY_MENTIONS(alarms_of(exported(run)), "harm names-unverified");
        QVERIFY(weights_of(exported(run)) == weights_of(model));
        QVERIFY(weights_of(exported(nested_in(renamed(model, "^=model."), "state_dict"))) == weights_of(model));

        write(model, "safetensors", folder / "saved");
        VERIFY_STATUS(run_cli({"convert", folder / "saved", folder / "out", "--to", "hf"}), 0);
        const Outcome misnamed =
            run_cli({"convert", folder / "saved", folder / "no", "--to", "hf", "--rename", "norm=n"});
        VERIFY_STATUS(misnamed, 2);
        VERIFY_MENTIONS(misnamed.err, "--hf-assets", "--family", "--allow names-unverified");
        VERIFY_MENTIONS(alarms_of(exported(select(model, {.exclude = {"*.1.input_layernorm.*"}}))),
                        "harm weights-missing");
        VERIFY_MENTIONS(alarms_of(exported(without(model, "model.layers.2.*"))), "harm weights-missing");
        VERIFY_MENTIONS(alarms_of(exported(without(model, "lm_head.weight"))), "harm weights-missing");
    }

    void the_bases_names_show_what_is_split_and_renamed() {
        const TemporaryFolder folder;
        const Checkpoint saved = renamed(of_unknown_family(twin("mixtral")), R"(^model\.=backbone.)");
        write(saved, "safetensors", folder / "base");
        const Checkpoint memory = nested_in(mixtral_in_memory(), "model");
        const Checkpoint result = exported(without_assets(memory), folder / "base");
        QCOMPARE(alarms_of(result), "");
        QVERIFY(weights_of(result) == weights_of(saved));

        Checkpoint averaged = without(without_assets(memory), "*.1.input_layernorm.*");
        for (const Tensor& tensor : nested_in(mixtral_in_memory(), "ema").tensors) averaged.tensors.push_back(tensor);
        VERIFY_MENTIONS(alarms_of(exported(averaged, folder / "base")), "harm weights-missing");
        const Checkpoint biased = with_tensor(without_assets(mixtral_in_memory()), broadcast_tensor("", {32}),
                                              "model.layers.0.self_attn.o_proj.bias");
        VERIFY_MENTIONS(alarms_of(exported(biased, folder / "base")), "harm weights-unused", "o_proj.bias");
    }

    void an_untied_encoder_and_decoder_keep_their_embeddings() {
        const TemporaryFolder folder;
        const auto matrix = [](const char* name, char fill) {
            return tensor_of(Array{name, DType::float32, {6, 2}, std::string(48, fill)});
        };
        Checkpoint base =
            checkpoint_of({matrix("model.shared.weight", 1), broadcast_tensor("model.encoder.norm.weight", {2}),
                           broadcast_tensor("model.decoder.norm.weight", {2})});
        const char* config =
            R"({"model_type": "novel", "is_encoder_decoder": true, "vocab_size": 6, "tie_word_embeddings": true})";
        set_side_file(base, memory_source(config, "config.json", "config.json"));
        write(base, "safetensors", folder / "base");
        Checkpoint tied = without_assets(base);
        for (const char* name :
             {"model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", "lm_head.weight"}) {
            tied.tensors.push_back(matrix(name, 1));
        }
        QVERIFY(weights_of(exported(tied, folder / "base")) == weights_of(base));
        write(nested_in(tied, "model"), "dcp", folder / "run");
        VERIFY_STATUS(run_cli({"diff", folder / "run", folder / "base"}), 0);

        const Checkpoint apart = with_tensor(tied, matrix("", 2), "lm_head.weight");
        for (const Checkpoint& trained : {apart, without(apart, "*.embed_tokens.*")}) {
            const Checkpoint result = exported(trained, folder / "base");
            QVERIFY(weights_of(result) == weights_of(apart));
            QCOMPARE(written_config(result).flag({"tie_word_embeddings"}), false);
        }
    }

    void the_bases_config_follows_a_new_head() {
        for (const Checkpoint& base : {twin("llama"), of_unknown_family(twin("llama"))}) {
            const TemporaryFolder folder;
            write(base, "safetensors", folder / "base");
            const Checkpoint body = without(without_assets(base), "lm_head.*");
            const Checkpoint reward =
                exported(with_tensor(body, broadcast_tensor("", {1, 32}), "score.weight"), folder / "base");
            QCOMPARE(alarms_of(reward), "");
            QVERIFY(Model::of(reward).config.value("architectures") == Names{"LlamaForSequenceClassification"});
            QCOMPARE(Model::of(reward).config.value("id2label").size(), 1U);

            write(reward, "safetensors", folder / "reward");
            const Checkpoint wider =
                exported(with_tensor(body, broadcast_tensor("", {7, 32}), "score.weight"), folder / "reward");
            QCOMPARE(alarms_of(wider), "");
            QCOMPARE(Model::of(wider).config.value("id2label").size(), 7U);

            const Checkpoint both = with_tensor(without_assets(base), broadcast_tensor("", {1, 32}), "score.weight");
            VERIFY_MENTIONS(alarms_of(exported(both, folder / "base")), "harm weights-unused", "score.weight");
        }
    }

    void the_class_tells_the_root_from_a_containers_key() {
        const Checkpoint body = renamed(without(twin("llama"), "lm_head.*"), R"(^model\.=)");
        const Checkpoint headless = with_setting(body, "architectures", R"(["LlamaModel"])");
        Checkpoint answering =
            with_setting(renamed(body, "^=transformer."), "architectures", R"(["LlamaForQuestionAnswering"])");
        answering.tensors.push_back(broadcast_tensor("qa_outputs.weight", {2, 32}));
        answering.tensors.push_back(broadcast_tensor("qa_outputs.bias", {2}));
        for (const Checkpoint& model : {headless, answering}) {
            for (const Checkpoint& run : {model, renamed(model, "^=policy.module.")}) {
                const Checkpoint result = exported(nested_in(run, "model"));
                QCOMPARE(alarms_of(result), "");
                QVERIFY(weights_of(result) == weights_of(model));
            }
        }
    }

    void a_run_whose_weights_cannot_be_made_is_a_harm() {
        const TemporaryFolder folder;
        write(nested_in(renamed(twin("llama"), "up_proj=widening"), "model"), "dcp", folder / "run");
        const Outcome done =
            run_cli({"convert", twin_folder("llama"), folder / "out", "--to", "dcp", "--like", folder / "run"});
        VERIFY_STATUS(done, 2);
        VERIFY_MENTIONS(done.err, "widening", "up_proj", "--allow weights-missing");
    }

    void counts_of_layers_follow_them_or_are_refused() {
        const TemporaryFolder folder;
        const auto without_first_layer = [&](const std::string& key) {
            write(with_setting(of_unknown_family(twin("llama")), key.c_str(), "1"), "safetensors", folder / key);
            return run_cli({"convert", folder / key, folder / (key + "-out"), "--to", "hf", "--exclude",
                            "model.layers.0", "--rename", R"(layers\.3\.=layers.0.)"});
        };
        VERIFY_STATUS(without_first_layer("num_dense_layers"), 0);
        QVERIFY(Model::of(open_checkpoint(folder / "num_dense_layers-out")).config.value("num_dense_layers") == 0);
        VERIFY_MENTIONS(without_first_layer("moe_layer_start_index").err, "--allow setting-not-carried");
    }

    void the_check_of_an_unknown_family_tells_its_limits() {
        const TemporaryFolder folder;
        const Checkpoint model = of_unknown_family(twin("qwen2"));
        QCOMPARE(checks::check_config(Model::of(model)).status, CheckStatus::pass);
        VERIFY_MENTIONS(checks::check_config(Model::of(model)).message, "not checked");
        write(without(model, "model.embed_tokens.weight"), "safetensors", folder / "lacks");
        QCOMPARE(checks::check_config(Model::of(open_checkpoint(folder / "lacks"))).status, CheckStatus::fail);
    }

    void masks_and_towers_count_among_the_settings() {
        const auto differ = [](const char* type, const char* left, const char* right) {
            const auto config = [&](const char* settings) {
                const std::string text = fmt::format(R"({{"model_type": "{}", "x": 0{}}})", type, settings);
                return ModelConfig::of(parse_json(text, ""), "config.json", *Families::with());
            };
            return !differing_settings(config(left), config(right)).empty();
        };
        QVERIFY(differ("llama", "", R"(, "is_causal": false)"));
        QVERIFY(!differ("llama", "", R"(, "is_causal": true)"));
        QVERIFY(differ("bert", "", R"(, "is_decoder": true)"));
        QVERIFY(!differ("bert", "", R"(, "is_decoder": false)"));
        QVERIFY(differ("llava", "", R"(, "vision_feature_layer": -1)"));
        QVERIFY(!differ("llava", "", R"(, "vision_feature_layer": -2)"));
        const char* siglip =
            R"(, "vision_config": {"model_type": "siglip_vision_model", "hidden_act": "gelu_pytorch_tanh"})";
        QVERIFY(differ("llava", siglip,
                       R"(, "vision_config": {"model_type": "siglip_vision_model", "hidden_act": "relu"})"));
        QVERIFY(!differ("llava", siglip, R"(, "vision_config": {"model_type": "siglip_vision_model"})"));
    }

    void what_lies_beside_the_model_stays_behind() {
        Checkpoint state = nested_in(twin("llama"), "model");
        for (const Tensor& tensor : nested_in(twin("llama"), "ema").tensors) state.tensors.push_back(tensor);
        state.tensors.push_back(broadcast_tensor("best_loss", {}));
        const Checkpoint result = exported(state);
        QCOMPARE(alarms_of(result), "");
        QVERIFY(weights_of(result) == weights_of(twin("llama")));
        QCOMPARE(std::ranges::count(omitted_from(result), "ema.lm_head.weight"), 1);
    }

    void a_model_takes_the_form_of_the_run_that_it_is_written_like() {
        const Checkpoint tied = twin("qwen2");
        const Checkpoint with_head =
            with_tensor(tied, *tied.find_tensor("model.embed_tokens.weight"), "lm_head.weight");
        const std::vector<std::pair<Checkpoint, Checkpoint>> pairs{
            {twin("mixtral"), nested_in(mixtral_in_memory(), "model")},
            {of_unknown_family(twin("mixtral")), renamed(mixtral_in_memory(), "^=app._orig_mod.")},
            {tied, renamed(with_head, R"(\.mlp\.=._checkpoint_wrapped_module.mlp.)")}};
        for (const auto& [saved, run] : pairs) {
            const TemporaryFolder folder;
            write(saved, "safetensors", folder / "saved");
            write(run, "dcp", folder / "run");
            const Outcome done =
                run_cli({"convert", folder / "saved", folder / "out", "--to", "dcp", "--like", folder / "run"});
            VERIFY_STATUS(done, 0);
            QCOMPARE(done.err, "");
            QVERIFY(weights_of(open_checkpoint(folder / "out")) == weights_of(run));
        }
    }

    void an_optimizer_that_holds_the_weights_to_other_names_than_the_runs_is_a_harm() {
        const TemporaryFolder folder;
        const Checkpoint model = twin("qwen2");
        write(with_tensor(model, *model.find_tensor("model.norm.weight"), "optimizer.state.model.norm.weight.exp_avg"),
              "dcp", folder / "saved");
        write(renamed(model, "^=app._orig_mod."), "dcp", folder / "run");
        Names command{"convert", folder / "saved", folder / "out", "--to", "dcp", "--like", folder / "run"};
        VERIFY_MENTIONS(run_cli(command).err, "--allow like-names-differ");
        QVERIFY(!fs::exists(folder / "out"));
        command.emplace_back("--weights-only");
        VERIFY_STATUS(run_cli(command), 0);
    }

    void the_config_follows_the_layers_that_are_left() {
        Dice dice(18);
        const Names kinds{"full_attention", "sliding_attention", "chunked_attention", "window_attention"};
        for (int round = 0; round < 8; ++round) {
            const TemporaryFolder folder;
            const Checkpoint llama = round % 2 == 0 ? twin("llama") : of_unknown_family(twin("llama"));
            const Checkpoint model = with_setting(llama, "layer_types", dump_json(kinds).c_str());
            write(with_setting(model, "eos_token_id", "[1, 2, 3, 4]"), "safetensors", folder / "saved");
            Names command{"convert", folder / "saved", folder / "out", "--to", "hf"};
            Names left;
            std::vector<std::size_t> former;
            const auto dropped = static_cast<std::size_t>(dice.between(0, 3));
            for (std::size_t layer = 0; layer < kinds.size(); ++layer) {
                if (layer == dropped) {
                    command.insert(command.end(), {"--exclude", fmt::format("model.layers.{}", layer)});
                    continue;
                }
                command.insert(command.end(),
                               {"--rename", fmt::format(R"(layers\.{}\.=layers.{}.)", layer, left.size())});
                left.push_back(kinds[layer]);
                former.push_back(layer);
            }
            VERIFY_STATUS(run_cli(command), 0);
            const Model result = Model::of(open_checkpoint(folder / "out"));
            QVERIFY(result.config.value("num_hidden_layers") == 3);
            QVERIFY(result.config.value("layer_types") == left);
            QCOMPARE(result.config.value("eos_token_id").size(), 4U);
            QVERIFY(bytes_of(*result.checkpoint.find_tensor("model.layers.1.mlp.up_proj.weight")) ==
                    bytes_of(*llama.find_tensor(fmt::format("model.layers.{}.mlp.up_proj.weight", former[1]))));
        }
    }

    void layers_whose_settings_cannot_follow_are_refused() {
        const TemporaryFolder folder;
        write(with_setting(of_unknown_family(twin("llama")), "sliding_window_pattern", "2"), "safetensors",
              folder / "saved");
        const auto convert = [&](const char* target, const Names& options) {
            Names command{"convert", folder / "saved", folder / target, "--to", "hf"};
            command.insert(command.end(), options.begin(), options.end());
            return run_cli(command);
        };
        VERIFY_STATUS(convert("shorter", {"--exclude", "model.layers.3"}), 0);
        VERIFY_MENTIONS(convert("gap", {"--exclude", "model.layers.2"}).err, "--allow weights-missing");
        VERIFY_MENTIONS(convert("moved", {"--exclude", "model.layers.2", "--rename", R"(layers\.3=layers.2)"}).err,
                        "sliding_window_pattern", "--allow setting-not-carried");
    }

    void the_configs_follow_a_given_tokenizers_end_token() {
        const TemporaryFolder folder;
        const auto tokenizer = [](const char* end) { return fmt::format(R"({{"eos_token": "{}"}})", end); };
        const std::string vocabulary = R"({"model": {"vocab": {"</s>": 2, "<end>": 7}}})";
        write_file(folder / "assets/tokenizer.json", vocabulary);
        for (const bool has_own : {false, true}) {
            Checkpoint model = with_setting(twin("llama"), "eos_token_id", "2");
            set_side_file(model, memory_source(R"({"eos_token_id": 2})", "generation_config.json", "generation"));
            if (has_own) {
                set_side_file(model, memory_source(vocabulary, "tokenizer.json", "vocabulary"));
                set_side_file(model, memory_source(tokenizer("</s>"), "tokenizer_config.json", "tokenizer"));
            }
            write_file(folder / "assets/tokenizer_config.json", tokenizer("</s>"));
            QVERIFY(side_file(exported(model, folder / "assets"), "config.json") == side_file(model, "config.json"));
            write_file(folder / "assets/tokenizer_config.json", tokenizer("<end>"));
            const Checkpoint result = exported(model, folder / "assets");
            QVERIFY(Model::of(result).config.value("eos_token_id") == 7);
            QCOMPARE(dump_json(parse_json(side_file(result, "generation_config.json")->read_all(1000), "")),
                     R"({"eos_token_id":[7,2]})");
        }
    }

    void a_slip_in_a_familys_names_is_an_error() {
        const TemporaryFolder folder;
        for (const char* names : {R"({"saved": {}})", R"({"saved_as": {"a": "b."}})", R"({"experts": {"w": []}})"}) {
            write_file(folder / "mine.json",
                       fmt::format(R"({{"model_type": "llama", "extends": "llama", "names": {}}})", names));
            const Outcome done = run_cli(
                {"convert", twin_folder("llama"), folder / "out", "--to", "hf", "--family", folder / "mine.json"});
            VERIFY_STATUS(done, 2);
            VERIFY_MENTIONS(done.err, "mine.json", "names");
        }
    }

    void the_config_follows_a_grown_vocabulary() {
        const Checkpoint grown =
            with_rows(with_rows(twin("llama"), "lm_head.weight", 140), "model.embed_tokens.weight", 140);
        for (const Checkpoint& model : {grown, of_unknown_family(grown)}) {
            QCOMPARE(alarms_of(exported(model)), "");
            QCOMPARE(written_config(exported(model)).size({"vocab_size"}), 140);
        }
        Checkpoint gemma = checkpoint_of({broadcast_tensor("model.language_model.embed_tokens.weight", {140, 4})});
        set_side_file(gemma,
                      memory_source(R"({"model_type": "gemma3", "text_config": {}})", "config.json", "config.json"));
        QCOMPARE(written_config(exported(gemma)).section({"text_config"}).size({"vocab_size"}), 140);
    }

    void a_given_tokenizer_must_not_outgrow_the_model_unless_it_does_its_own() {
        const TemporaryFolder folder;
        const fs::path assets = folder / "assets";
        fs::create_directory(assets);
        write_file(assets / "tokenizer.json", R"({"model": {"vocab": {"a": 0, "z": 128}}})");
        for (const Checkpoint& model :
             {twin("llama"), open_checkpoint(corpus_folder() / "megatron-llama-tp2pp2/ckpt")}) {
            VERIFY_MENTIONS(alarms_of(exported(model, assets)), "harm tokenizer-outgrows-model", "129");
        }
        fs::copy(twin_folder("llama") / "config.json", assets);
        QCOMPARE(alarms_of(exported(twin("llama"), assets)), "");
    }

    void the_config_that_was_saved_with_the_weights_outranks_the_bases() {
        const Checkpoint longer = with_setting(twin("llama"), "rope_scaling", R"({"type": "linear", "factor": 2})");
        const Checkpoint result = exported(longer, twin_folder("llama"));
        VERIFY_MENTIONS(alarms_of(result), "warning own-config-kept", "rope_scaling");
        QVERIFY(written_config(result).field({"rope_scaling"}));
        QVERIFY(!written_config(exported(longer, twin_folder("llama") / "config.json")).field({"rope_scaling"}));
    }

    void the_config_becomes_json_that_python_reads() {
        const std::string plain = read_file(twin_folder("llama") / "config.json");
        for (const std::string start : {"\xef\xbb\xbf", "// mine\n"}) {
            Checkpoint model = twin("llama");
            set_side_file(model, memory_source(start + plain, "config.json", "config.json"));
            const std::string written = side_file(exported(model), "config.json")->read_all(1 << 20);
            QCOMPARE(trim(written), trim(plain));
        }
    }
};

SHARDWRIGHT_SUITE(HfExportTest)

}  // namespace shardwright::test

#include "hf_export_test.moc"
