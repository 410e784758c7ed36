#include "converters/checks/quantization.h"
#include "converters/model/config_json.h"
#include "converters/transforms/quantize/quantization_config.h"
#include "core/checkpoint/side_files.h"
#include "tests/support/files.h"
#include "tests/support/floats.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/stages.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

fs::path float8_model() {
    return corpus_folder() / "safetensors-fp8-blocks/ckpt";
}

Checkpoint with_config(Checkpoint checkpoint, std::string text) {
    checkpoint.side_files = {memory_source(std::move(text), "config.json", "config.json")};
    return checkpoint;
}

/// A weight of ones, so that it dequantises to its scales.
Checkpoint ones_with(const Dims& shape, const Floats& scales, DType dtype = DType::float8_e4m3fn) {
    const std::string ones(indices_in(Box::whole(shape)).size(), '\x38');
    Checkpoint checkpoint = checkpoint_of(
        {tensor_of({"o_proj.weight", dtype, shape, ones}), tensor_of(scales.named("o_proj.weight_scale"))});
    pair_quantized_tensors(checkpoint);
    return checkpoint;
}

bool is_quantized(const Checkpoint& checkpoint) {
    return !quantization_config(Model::of(checkpoint).config).is_null();
}

std::vector<float> dequantized(const Checkpoint& checkpoint) {
    return floats_of(cast_to(checkpoint, DType::float32).tensors.at(0)).values;
}

struct Stored {
    std::string key;
    DType dtype;
    Dims shape;
};

/// A norm, and one module with `parts`.
Checkpoint model_with(const std::vector<Stored>& parts, const std::string& quantization = "") {
    Dice dice(1);
    Checkpoint checkpoint = checkpoint_with({"norm.weight"}, {4});
    for (const auto& [key, dtype, shape] : parts) {
        checkpoint.tensors.push_back(tensor_of(random_array(dice, "fc." + key, dtype, shape)));
    }
    pair_quantized_tensors(checkpoint);
    if (quantization.empty()) return checkpoint;
    return with_config(std::move(checkpoint), R"({"quantization_config": )" + quantization + "}");
}

/// The layouts that each quantiser saves, the codes first.
const std::map<std::string, std::vector<Stored>>& schemes() {
    using enum DType;
    static const std::map<std::string, std::vector<Stored>> all{
        {"gptq",
         {{"qweight", int32, {2, 8}}, {"qzeros", int32, {1, 1}}, {"scales", float16, {1, 8}}, {"g_idx", int32, {16}}}},
        {"bitsandbytes 8-bit", {{"weight", int8, {4, 4}}, {"SCB", float32, {4}}, {"weight_format", uint8, {}}}},
        {"compressed-tensors",
         {{"weight_packed", int32, {4, 2}}, {"weight_scale", bfloat16, {4, 1}}, {"weight_shape", int64, {2}}}},
        {"mxfp4", {{"down_proj_blocks", uint8, {2, 4, 1, 16}}, {"down_proj_scales", uint8, {2, 4, 1}}}},
        {"nvfp4",
         {{"weight", uint8, {4, 8}}, {"weight_scale", float8_e4m3fn, {4, 1}}, {"weight_scale_2", float32, {}}}},
        {"quanto", {{"weight._data", int8, {4, 4}}, {"weight._scale", float32, {4, 1}}}},
        {"torchao",
         {{"_weight_qdata", int8, {4, 4}}, {"_weight_scale", float32, {4}}, {"_weight_zero_point", int8, {4}}}},
        {"mlx", {{"weight", uint32, {4, 2}}, {"scales", float16, {4, 1}}, {"biases", float16, {4, 1}}}},
        {"experts", {{"gate_up_proj", int8, {2, 4, 4}}, {"gate_up_proj_scale", float32, {2, 4}}}},
        {"codes under any name", {{"qdata", uint8, {4, 4}}, {"scales", float32, {4}}}},
        {"float8 with unknown scales", {{"weight", float8_e4m3fn, {4, 4}}, {"w_scales", float32, {1}}}},
        {"float8 with a zero point",
         {{"weight", float8_e4m3fn, {4, 4}}, {"weight_scale", float32, {1}}, {"weight_zero_point", float32, {1}}}},
    };
    return all;
}

}  // namespace

class QuantizedTest : public QObject {
    Q_OBJECT

private slots:
    void a_cast_applies_the_scales_and_corrects_the_config() {
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"convert", float8_model(), folder / "out", "--dtype", "float32", "--memory", "60K"}), 0);
        const Checkpoint stored = open_checkpoint(float8_model());
        const Checkpoint real = open_checkpoint(folder / "out");
        QCOMPARE(real.tensors.size(), 12U);
        for (const Tensor& tensor : real.tensors) {
            const Floats weight = floats_of(*stored.find_tensor(tensor.name));
            const Tensor* stored_scales = stored.find_tensor(tensor.name + "_scale_inv");
            const Floats scales = stored_scales != nullptr ? floats_of(*stored_scales) : Floats{{1, 1}, {1}};
            const auto wanted = tabulated(Box::whole(tensor.shape), [&](const Dims& at) {
                return weight.at(at) * scales.at({at.front() / 128, at.back() / 128});
            });
            QVERIFY2(floats_of(tensor).values == wanted, tensor.name.c_str());
        }
        QVERIFY(config_of(real).contains("rms_norm_eps"));
        QVERIFY(!config_of(real).contains("quantization_config"));
    }

    void a_pair_outlasts_renaming() {
        const Checkpoint whole = open_checkpoint(float8_model());
        const Checkpoint renamed =
            cast_to(rename(whole, {{}, {"weight_scale_inv=factor", "model=net"}}), DType::bfloat16);
        QCOMPARE(bytes_of(*renamed.find_tensor("net.layers.0.mlp.up_proj.weight")),
                 bytes_of(*cast_to(whole, DType::bfloat16).find_tensor("model.layers.0.mlp.up_proj.weight")));
    }

    void scales_may_be_for_all_or_for_each_row() {
        QVERIFY(dequantized(ones_with({2, 2}, {{}, {3}})) == (std::vector<float>{3, 3, 3, 3}));
        QVERIFY(dequantized(ones_with({2, 2}, {{2, 1}, {3, 5}})) == (std::vector<float>{3, 3, 5, 5}));
        QVERIFY(dequantized(ones_with({2, 2}, {{2}, {3, 5}})) == (std::vector<float>{3, 3, 5, 5}));
    }

    void a_block_size_is_not_guessed() {
        const Checkpoint uneven = ones_with({1, 6}, {{1, 2}, {3, 5}});
        VERIFY_REFUSED(dequantized(uneven), "o_proj.weight_scale", "weight_block_size");
        const auto told = [&](const std::string& block) {
            return with_config(uneven, "{\"quantization_config\": {\"weight_block_size\": " + block + "}}");
        };
        QVERIFY(dequantized(told("[4, 4]")) == (std::vector<float>{3, 3, 3, 3, 5, 5}));
        VERIFY_REFUSED(dequantized(told("[2, 2]")), "o_proj.weight_scale", "do not fit");
    }

    void what_cannot_be_dequantised_is_not_cast() {
        VERIFY_REFUSED(dequantized(ones_with({2, 2}, {{}, {3}}, DType::int8)), "'o_proj.weight'", "int8");
        VERIFY_REFUSED(cast_to(open_checkpoint(float8_model()), DType::float8_e5m2), "quantised", "--dtype bfloat16");
        const Checkpoint lone = checkpoint_of({tensor_of({"w", DType::float8_e4m3fn, {1}, "8"})});
        QVERIFY(dequantized(lone) == std::vector<float>{1});
        VERIFY_REFUSED(dequantized(with_config(lone, R"({"quantization_config": {}})")), "'w'", "no scales");
    }

    void a_weight_of_any_scheme_is_carried_whole_or_refused() {
        const TemporaryFolder folder;
        for (const auto& [scheme, parts] : schemes()) {
            const Checkpoint model = model_with(parts);
            QVERIFY2(refusal_of([&] { std::ignore = cast_to(model, DType::float16); }) == "quantized-cast",
                     scheme.c_str());
            for (const Stored& part : parts) {
                const auto convert = [&] {
                    write(select(model, {.exclude = {"fc." + part.key}}), "dcp", folder / "out");
                };
                QVERIFY2(refusal_of(convert) == "quantized-parted", (scheme + " " + part.key).c_str());
            }
            QCOMPARE(quantized_weights(model).size(), 1U);
            QCOMPARE(cast_to(select(model, {.exclude = {"fc"}}), DType::float16).tensors.at(0).dtype, DType::float16);
        }
    }

    void masks_and_positions_are_no_codes() {
        const Checkpoint model = model_with({{"relative_position_index", DType::int64, {4, 4}},
                                             {"bias", DType::uint8, {1, 4, 4}},
                                             {"logit_scale", DType::float32, {4}}});
        const Checkpoint result = cast_to(model, DType::float16);
        QCOMPARE(result.find_tensor("fc.logit_scale")->dtype, DType::float16);
        QVERIFY(result.notices.empty());
    }

    void float8_without_scales_is_a_harm_both_ways() {
        const TemporaryFolder folder;
        const auto convert = [&](const Checkpoint& model, DType dtype) {
            return refusal_of([&] { write(cast_to(model, dtype), "dcp", folder / "out"); });
        };
        QCOMPARE(convert(model_with({}), DType::float8_e4m3fn), "float8-unscaled");
        QCOMPARE(convert(model_with({{"weight", DType::float8_e5m2, {4, 4}}}), DType::bfloat16), "float8-unscaled");
        QCOMPARE(convert(model_with({{"qweight", DType::int32, {4, 4}}}), DType::bfloat16), "weights-not-cast");
    }

    void an_overflow_is_found_after_scaling_and_where_a_type_saturates() {
        const TemporaryFolder folder;
        const auto convert = [&](const Checkpoint& model, DType dtype) {
            return refusal_of(
                [&] { write(cast_to(model, dtype), "dcp", folder / "out", {.allow = {"float8-unscaled"}}); });
        };
        QCOMPARE(convert(ones_with({2, 2}, {{}, {1e5F}}), DType::float16), "cast-overflow");
        QCOMPARE(convert(checkpoint_of({tensor_of(Floats{{1}, {500}}.named("w"))}), DType::float8_e4m3fn),
                 "cast-overflow");
    }

    void the_config_goes_only_when_all_is_undone() {
        std::vector<Stored> parts{{"q.weight", DType::float8_e4m3fn, {4, 4}},
                                  {"q.weight_scale", DType::float32, {1}},
                                  {"q.input_scale", DType::float32, {1}},
                                  {"k_scale", DType::float32, {}}};
        Checkpoint model = model_with(parts, "{}");
        set_side_file(model, memory_source("{}", "hf_quant_config.json", "hf_quant_config.json"));
        const Checkpoint undone = cast_to(model, DType::float16);
        QCOMPARE(names_of(undone), (Names{"norm.weight", "fc.q.weight"}));
        QVERIFY(!is_quantized(undone));
        QCOMPARE(undone.side_files.size(), 1U);

        const auto refusal = [&](const std::string& quantization) {
            return refusal_of([&] { std::ignore = cast_to(model_with(parts, quantization), DType::float16); });
        };
        QCOMPARE(refusal(R"({"transform_config": {"config_groups": {}}})"), "quantized-cast");
        for (const char* key : {"q.pre_quant_scale", "q.input_quantizer._pre_quant_scale", "q.weight_offset"}) {
            parts.push_back({key, DType::float32, {4}});
            QCOMPARE(refusal(""), "quantized-cast");
            parts.pop_back();
        }
        const Checkpoint older = with_config(model, R"({"compression_config": {"config_groups": {}}})");
        QVERIFY(!config_of(cast_to(older, DType::float16)).contains("compression_config"));
        parts.insert(parts.end(), {{"up.weight", DType::float32, {4, 4}}, {"up.weight_scale", DType::float32, {1}}});
        QCOMPARE(refusal("{}"), "quantized-cast");
    }

    void a_config_that_quantises_plain_weights_stays() {
        const auto is_stale = [](const std::string& text) {
            return has_stale_quantization_config(Model::of(model_with({}, text)));
        };
        QVERIFY(is_stale(R"({"quant_method": "fp8"})"));
        QVERIFY(!is_stale(R"({"quant_method": "bitnet", "quantization_mode": "online"})"));
        QVERIFY(!is_stale(R"({"quant_method": "a new one"})"));

        const Checkpoint frozen =
            cast_to(model_with({{"weight", DType::float32, {4, 4}}, {"input_scale", DType::float32, {1}}},
                               R"({"quant_method": "compressed-tensors", "quantization_status": "frozen"})"),
                    DType::bfloat16);
        QVERIFY(is_quantized(frozen));
        QCOMPARE(frozen.find_tensor("fc.weight")->dtype, DType::bfloat16);
        QCOMPARE(frozen.find_tensor("fc.input_scale")->dtype, DType::float32);
    }

    void an_export_drops_only_a_config_that_was_given() {
        const TemporaryFolder folder;
        const fs::path plain = corpus_folder() / "megatron-hf-llama/ckpt";
        const auto exports_config = [&](Names words) {
            words.insert(words.begin(), {"convert", "--to", "hf", "--force"});
            words.push_back(folder / "out");
            return run_cli(words).status == 0 && is_quantized(open_checkpoint(folder / "out"));
        };
        for (const char* text : {R"({"quant_method": "modelopt", "kv_cache_scheme": {"num_bits": 8}})",
                                 R"({"bits": 4})", R"({"quant_method": "torchao"})"}) {
            Checkpoint model = open_checkpoint(plain);
            set_in_config(model, "quantization_config", text);
            fs::remove_all(folder / "own");
            write(model, "safetensors", folder / "own");
            QVERIFY2(exports_config({folder / "own"}), text);
        }
        write(open_checkpoint(plain), "safetensors", folder / "bare.safetensors");
        VERIFY_STATUS(run_cli({"convert", folder / "bare.safetensors", folder / "given", "--to", "hf", "--hf-assets",
                               folder / "own"}),
                      0);
        QVERIFY(!is_quantized(open_checkpoint(folder / "given")));
    }

    void t5_keeps_its_output_projections_out_of_float16_alone() {
        const Checkpoint t5 = with_config(checkpoint_with({"DenseReluDense.wo.weight", "DenseReluDense.wi.weight"}),
                                          R"({"model_type": "t5"})");
        QCOMPARE(cast_to(t5, DType::float16).tensors.at(0).dtype, DType::float32);
        QCOMPARE(cast_to(t5, DType::float16).tensors.at(1).dtype, DType::float16);
        QCOMPARE(cast_to(t5, DType::bfloat16).tensors.at(0).dtype, DType::bfloat16);
    }

    void megatron_cannot_quantise_in_each_forward_pass() {
        const TemporaryFolder folder;
        Checkpoint model = open_checkpoint(corpus_folder() / "megatron-hf-llama/ckpt");
        set_in_config(model, "quantization_config", R"({"quant_method": "bitnet", "quantization_mode": "online"})");
        QCOMPARE(refusal_of([&] { write(model, "megatron-dist", folder / "out"); }), "quantization-lost");
        write(model, "hf", folder / "out");
        QVERIFY(is_quantized(open_checkpoint(folder / "out")));
    }

    void what_a_family_keeps_in_float32_is_not_rounded() {
        const auto dtypes = [](const std::string& family) {
            const Checkpoint model =
                checkpoint_with({"mlp.gate.weight", "mlp.gate.e_score_correction_bias", "mlp.gate_proj.weight"});
            Names found;
            for (const Tensor& tensor :
                 cast_to(with_config(model, fmt::format(R"({{"model_type": "{}"}})", family)), DType::bfloat16)
                     .tensors) {
                found.emplace_back(name_of(tensor.dtype));
            }
            return found;
        };
        QCOMPARE(dtypes("glm4_moe"), (Names{"float32", "float32", "bfloat16"}));
        QCOMPARE(dtypes("qwen3_moe"), (Names{"bfloat16", "float32", "bfloat16"}));
    }

    void missing_scales_fail_validation_and_stop_a_copy() {
        const TemporaryFolder folder;
        const auto status = [](const Checkpoint& model) {
            return checks::check_quantization(Model::of(model)).value_or(Check()).status;
        };
        const Checkpoint lone = model_with({{"weight", DType::float8_e4m3fn, {4, 4}}}, R"({"quant_method": "fp8"})");
        QCOMPARE(status(lone), CheckStatus::fail);
        QCOMPARE(status(with_config(lone, R"({"quantization_config": {"quant_method": "quark"}})")), CheckStatus::fail);
        Checkpoint with_file = with_config(lone, "{}");
        set_side_file(with_file, memory_source("{}", "hf_quant_config.json", "hf_quant_config.json"));
        QCOMPARE(status(with_file), CheckStatus::fail);
        QCOMPARE(status(model_with({{"qweight", DType::int32, {4, 4}}}, R"({"quant_method": "gptq"})")),
                 CheckStatus::fail);
        QCOMPARE(status(with_config(ones_with({4, 4}, {{3, 1}, {1, 2, 3}}),
                                    R"({"quantization_config": {"weight_block_size": [2, 2]}})")),
                 CheckStatus::fail);
        QCOMPARE(status(open_checkpoint(float8_model())), CheckStatus::pass);
        QCOMPARE(status(model_with(schemes().at("gptq"), R"({"quant_method": "gptq"})")), CheckStatus::pass);
        QVERIFY(!checks::check_quantization(Model::of(model_with({}))));

        QCOMPARE(refusal_of([&] { write(lone, "safetensors", folder / "out"); }), "scales-missing");
        write(lone, "safetensors", folder / "out", {.allow = {"scales-missing"}});
        const Outcome validated = run_cli({"validate", folder / "out", "--quick"});
        VERIFY_STATUS(validated, 1);
        VERIFY_MENTIONS(validated.out, "fc.weight", "scales are missing");
    }

    void no_selection_or_layout_parts_a_weight_from_its_scales() {
        const TemporaryFolder folder;
        const auto convert = [&](Names options) {
            options.insert(options.begin(), {"convert", float8_model(), folder / "out", "--to", "dcp", "--dry-run"});
            return run_cli(options);
        };
        VERIFY_MENTIONS(convert({"--exclude", "*up_proj.weight_scale_inv"}).err, "error", "up_proj.weight'",
                        "kept without");
        VERIFY_MENTIONS(convert({"--exclude", "*up_proj.weight"}).err, "error", "up_proj.weight_scale_inv'",
                        "kept without");
        VERIFY_MENTIONS(convert({"--include", "*.weight", "--dtype", "bf16"}).err, "error", "kept without");
        VERIFY_MENTIONS(convert({"--layout", "fsdp=2"}).err, "error", "inside a block of 128", "--dtype bfloat16");
        VERIFY_STATUS(convert({"--layout", "fsdp=2", "--dtype", "bfloat16"}), 0);
        VERIFY_STATUS(convert({"--exclude", "*.mlp.*"}), 0);
        VERIFY_STATUS(run_cli({"ls", float8_model(), "--include", "*.weight"}), 0);
    }

    void a_cut_between_blocks_passes() {
        const TemporaryFolder folder;
        write(ones_with({256, 256}, {{2, 2}, {1, 2, 3, 4}}), "safetensors", folder / "in");
        VERIFY_STATUS(run_cli({"convert", folder / "in", folder / "out", "--to", "dcp", "--layout", "fsdp=2"}), 0);
        QCOMPARE(totals_of(open_checkpoint(folder / "out")).shards, 4U);
    }
};

SHARDWRIGHT_SUITE(QuantizedTest)

}  // namespace shardwright::test

#include "quantized_test.moc"
