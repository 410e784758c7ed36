#include "converters/model/config_json.h"
#include "tests/support/files.h"
#include "tests/support/floats.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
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

std::vector<float> dequantized(const Checkpoint& checkpoint) {
    return floats_of(cast_model(checkpoint, DType::float32).tensors.at(0)).values;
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
        QVERIFY(config_json::read(real).find("rms_norm_eps"));
        QVERIFY(!config_json::read(real).find("quantization_config"));
    }

    void a_pair_outlasts_renaming() {
        const Checkpoint whole = open_checkpoint(float8_model());
        const Checkpoint renamed =
            cast_model(rename(whole, {{}, {"weight_scale_inv=factor", "model=net"}}), DType::bfloat16);
        QCOMPARE(bytes_of(*renamed.find_tensor("net.layers.0.mlp.up_proj.weight")),
                 bytes_of(*cast_model(whole, DType::bfloat16).find_tensor("model.layers.0.mlp.up_proj.weight")));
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
        VERIFY_REFUSED(cast_model(open_checkpoint(float8_model()), DType::float8_e5m2), "quantised",
                       "--dtype bfloat16");
        const Checkpoint lone = checkpoint_of({tensor_of({"w", DType::float8_e4m3fn, {1}, "8"})});
        QVERIFY(dequantized(lone) == std::vector<float>{1});
        VERIFY_REFUSED(dequantized(with_config(lone, R"({"quantization_config": {}})")), "'w'", "no scales");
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
