#include "converters/api/merge.h"

#include <QJsonDocument>
#include <algorithm>
#include <cmath>

#include "tests/support/files.h"
#include "tests/support/floats.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// Each case has base/, adapter/, and merged/ as PEFT made it.
fs::path peft_cases() {
    return corpus_folder().parent_path() / "lora";
}

Outcome merge(const fs::path& given, const fs::path& target, Names options = {}) {
    options.insert(options.begin(), {"merge", given / "base", given / "adapter", target});
    return run_cli(options);
}

QJsonObject json_in(const fs::path& file) {
    return QJsonDocument::fromJson(read_file(file).c_str()).object();
}

/// To a millionth of the largest value, and a unit in the last place of a 16-bit type.
bool is_close(const Tensor& tensor, const std::vector<float>& wanted) {
    const std::vector<float> found = floats_of(tensor).values;
    const float largest = std::abs(std::ranges::max(wanted, {}, [](float value) { return std::abs(value); }));
    const float unit = tensor.dtype == DType::bfloat16 ? 0x1p-7F : tensor.dtype == DType::float16 ? 0x1p-10F : 0;
    return std::ranges::equal(found, wanted, [&](float ours, float theirs) {
        return std::abs(ours - theirs) <= 1e-6F * largest + unit * std::abs(theirs);
    });
}

double distance(const std::vector<float>& left, const std::vector<float>& right) {
    double squares = 0;
    for (std::size_t i = 0; i < left.size(); ++i) squares += std::pow(left[i] - right[i], 2);
    return std::sqrt(squares);
}

const Tensor& tensor_in(const Checkpoint& checkpoint, const std::string& name) {
    const Tensor* tensor = checkpoint.find_tensor(name);
    if (tensor == nullptr) throw Error(ErrorKind::not_found, "{} has no '{}'", checkpoint.label, name);
    return *tensor;
}

/// Writes an adapter of rank 2 for the first `o_proj` of the Hugging Face model `twin`, which also replaces the tensors
/// `saved` with ones that have `more_rows`.
void write_adapter(const fs::path& folder, const fs::path& twin, const Names& saved = {}, std::int64_t more_rows = 0) {
    const Checkpoint model = open_checkpoint(twin);
    const std::string module = "model.layers.0.self_attn.o_proj";
    const Dims shape = tensor_in(model, module + ".weight").shape;
    Dims vocabulary = tensor_in(model, "model.embed_tokens.weight").shape;
    vocabulary[0] += more_rows;
    Dice dice(1);
    Checkpoint adapter =
        checkpoint_of({tensor_of(random_floats(dice, {2, shape[1]}).named(module + ".lora_A.weight")),
                       tensor_of(random_floats(dice, {shape[0], 2}).named(module + ".lora_B.weight"))});
    for (const std::string& name : saved) {
        adapter.tensors.push_back(tensor_of(random_floats(dice, vocabulary).named(name)));
    }
    write(adapter, "safetensors", folder / "");
    write_file(folder / "adapter_config.json", R"({"r": 2, "lora_alpha": 2})");
}

fs::path corpus_checkpoint(const std::string& name) {
    return corpus_folder() / name / "ckpt";
}

/// How many rows each shard has.
Dims rows_of(const fs::path& path, const std::string& name) {
    const Checkpoint checkpoint = open_checkpoint(path);
    const std::span<const Shard> shards = tensor_in(checkpoint, name).source->shards();
    Dims rows(shards.size());
    std::ranges::transform(shards, rows.begin(), [](const Shard& shard) { return shard.box.shape[0]; });
    return rows;
}

}  // namespace

class MergeTest : public QObject {
    Q_OBJECT

private slots:
    void each_case_gives_its_reference_data() {
        QTest::addColumn<std::string>("folder");
        for (const std::string& name : names_in(peft_cases())) {
            QTest::newRow(name.c_str()) << (peft_cases() / name).string();
        }
        QTest::newRow("nemo-lora") << (corpus_folder() / "nemo-lora").string();
    }
    void each_case_gives_its_reference() {
        QFETCH(std::string, folder);
        const fs::path given = folder;
        const TemporaryFolder scratch;
        VERIFY_STATUS(merge(given, scratch / "out", {"--to", "safetensors", "--verify", "--memory", "60K"}), 0);
        Checkpoint ours = open_checkpoint(scratch / "out");
        const Checkpoint base = open_checkpoint(given / "base");
        const Checkpoint reference = open_checkpoint(given / "merged");
        if (given.filename() == "lora-embedding-tied") {
            // PEFT's merge lets the update reach the head, which in training was the base's embedding.
            QVERIFY(bytes_of(tensor_in(ours, "lm_head.weight")) ==
                    bytes_of(tensor_in(base, "model.embed_tokens.weight")));
            std::erase_if(ours.tensors, [](const Tensor& tensor) { return tensor.name == "lm_head.weight"; });
        }
        QCOMPARE(ours.tensors.size(), reference.tensors.size());
        for (const Tensor& wanted : reference.tensors) {
            const Tensor& found = tensor_in(ours, wanted.name);
            QCOMPARE(found.dtype, wanted.dtype);
            QCOMPARE(found.shape, wanted.shape);
            const bool is_untouched = bytes_of(tensor_in(base, wanted.name)) == bytes_of(wanted);
            QVERIFY2(is_untouched ? bytes_of(found) == bytes_of(wanted) : is_close(found, floats_of(wanted).values),
                     wanted.name.c_str());
        }
        if (!fs::exists(given / "merged/config.json")) return;
        QCOMPARE(json_in(scratch / "out/config.json")["vocab_size"],
                 json_in(given / "merged/config.json")["vocab_size"]);
    }

    void tunix_adapters_give_qwixs_weights() {
        for (const char* name : {"orbax-tunix-lora", "orbax-tunix-lora-gemma"}) {
            const fs::path given = corpus_folder() / name;
            const QJsonObject expected = json_in(given / "expected.json");
            const Checkpoint ours =
                api::open_input({.path = given / "base",
                                 .adapters = {{.path = given / "lora", .alpha = expected["alpha"].toDouble()}}});
            const QJsonObject merged = expected["merged"].toObject();
            QVERIFY(!merged.empty());
            for (const QString& weight : merged.keys()) {
                std::vector<float> wanted;
                for (const auto value : merged[weight].toArray()) {
                    wanted.push_back(static_cast<float>(value.toDouble()));
                }
                QVERIFY2(is_close(tensor_in(ours, weight.toStdString()), wanted), qPrintable(weight));
            }
        }
    }

    void the_figures_are_those_of_the_files() {
        const fs::path given = peft_cases() / "lora-all-linear-bf16";
        const TemporaryFolder folder;
        const Outcome rounded = merge(given, folder / "rounded", {"--scale", "0.004", "--json", "--dtype", "bf16"});
        const Outcome exact = merge(given, folder / "exact", {"--scale", "0.004", "--json", "--dtype", "float32"});
        VERIFY_MENTIONS(rounded.err, "Rounding to bfloat16", "--dtype float32");
        QCOMPARE(exact.json()["warnings"].toArray().size(), 0);
        const QJsonArray weights = rounded.json()["weights"].toArray();
        QCOMPARE(weights.size(), 14);
        for (const auto entry : weights) {
            const QJsonObject weight = entry.toObject();
            const auto values = [&](const fs::path& path) {
                return floats_of(tensor_in(open_checkpoint(path), weight["name"].toString().toStdString())).values;
            };
            const std::vector<float> before = values(given / "base");
            const double update = distance(values(folder / "exact"), before);
            const double size = distance(before, std::vector<float>(before.size()));
            QVERIFY(std::abs(weight["update"].toDouble() / (update / size) - 1) < 1e-4);
            QVERIFY(std::abs(weight["lost"].toDouble() -
                             distance(values(folder / "rounded"), values(folder / "exact")) / update) < 1e-4);
        }
        const Outcome dry =
            merge(given, folder / "dry", {"--scale", "0.004", "--json", "--dtype", "bf16", "--dry-run", "--measure"});
        QCOMPARE(dry.json()["weights"], rounded.json()["weights"]);
        QVERIFY(!fs::exists(folder / "dry"));
    }

    void a_merge_that_changes_nothing_leaves_the_old_target() {
        const fs::path given = peft_cases() / "lora-all-linear-bf16";
        const TemporaryFolder folder;
        write_file(folder / "out/model.pt", "old");
        const Outcome refused = merge(given, folder / "out", {"--scale", "1e-8", "--dtype", "bf16", "--force"});
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "changes no weight", "--dtype float32");
        QCOMPARE(names_in(folder.path()), Names{"out"});
        QCOMPARE(names_in(folder / "out"), Names{"model.pt"});
        VERIFY_MENTIONS(merge(given, folder / "new", {"--include", "*norm*"}).err, "changes no weight", "selection");
    }

    void the_report_is_of_the_selection() {
        const TemporaryFolder folder;
        const Outcome part = merge(peft_cases() / "lora-plain", folder / "out", {"--exclude", "*v_proj*"});
        VERIFY_MENTIONS(part.out, "2 weights updated, 17 tensors untouched");
        VERIFY_MENTIONS(part.err, "leaves out 2 adapted weights");
        const Outcome none = merge(peft_cases() / "lora-resized-vocab", folder / "none", {"--include", "*norm*"});
        VERIFY_STATUS(none, 2);
        VERIFY_MENTIONS(none.err, "changes no weight", "selection");
    }

    void convert_makes_the_checks_of_a_merge() {
        const fs::path given = peft_cases() / "lora-plain";
        const TemporaryFolder folder;
        const auto convert = [&](const char* scale) {
            return run_cli({"convert", given / "base", folder / "out", "--adapter", given / "adapter", "--scale", scale,
                            "--dtype", "bfloat16"});
        };
        VERIFY_MENTIONS(convert("1e-12").err, "changes no weight");
        VERIFY_MENTIONS(convert("0.002").err, "Rounding to bfloat16");
    }

    void a_scale_belongs_to_the_adapter_before_it() {
        const fs::path given = peft_cases() / "lora-plain";
        const TemporaryFolder folder;
        const fs::path other = folder.copy(given / "adapter", "other");
        const Outcome planned = run_cli({"merge", "--adapter", other, given / "base", given / "adapter", "--scale", "3",
                                         folder / "out", "--dry-run", "--json"});
        VERIFY_STATUS(planned, 0);
        const QJsonArray adapters = planned.json()["adapters"].toArray();
        QCOMPARE(adapters.size(), 2);
        for (const auto entry : adapters) {
            const QJsonObject adapter = entry.toObject();
            QCOMPARE(adapter["scale"].toInt(), adapter["path"].toString().endsWith("other") ? 1 : 3);
        }
    }

    void given_assets_are_corrected_too() {
        const fs::path given = peft_cases() / "lora-resized-vocab";
        const TemporaryFolder folder;
        VERIFY_STATUS(merge(given, folder / "out", {"--hf-assets", given / "base", "--to", "hf"}), 0);
        QCOMPARE(json_in(folder / "out/config.json")["vocab_size"].toInt(), 53);

        const fs::path tied = peft_cases() / "lora-embedding-tied";
        Checkpoint twice = checkpoint_of(open_checkpoint(tied / "base").tensors);
        Tensor head = tensor_of(floats_of(tensor_in(twice, "model.embed_tokens.weight")).named("lm_head.weight"));
        twice.tensors.push_back(std::move(head));
        write(twice, "safetensors", folder / "twice.safetensors");
        VERIFY_STATUS(run_cli({"merge", folder / "twice.safetensors", tied / "adapter", folder / "tied/", "--hf-assets",
                               tied / "base"}),
                      0);
        QVERIFY(bytes_of(tensor_in(open_checkpoint(folder / "tied"), "lm_head.weight")) ==
                bytes_of(twice.tensors.back()));
        QCOMPARE(json_in(folder / "tied/config.json")["tie_word_embeddings"], false);
    }

    void a_replaced_tensor_keeps_the_layout() {
        const TemporaryFolder folder;
        const Names both{"model.embed_tokens.weight", "lm_head.weight"};
        write_adapter(folder / "grown", corpus_checkpoint("megatron-hf-llama"), both, 5);
        for (const char* name : {"megatron-llama-tp2pp2", "megatron-llama-legacy-tp2pp2"}) {
            VERIFY_STATUS(run_cli({"merge", corpus_checkpoint(name), folder / "grown", folder / name}), 0);
            // Megatron pads 133 tokens to a multiple of 32 for each of 2 ranks.
            QCOMPARE(rows_of(folder / name, "embedding.word_embeddings.weight"), (Dims{96, 96}));
            QCOMPARE(rows_of(folder / name, "output_layer.weight"), (Dims{96, 96}));
        }
        VERIFY_STATUS(run_cli({"merge", corpus_checkpoint("megatron-llama-tp2pp2"), folder / "grown", folder / "hf",
                               "--to", "hf", "--vocab-size", "133"}),
                      0);
        QCOMPARE(rows_of(folder / "hf", "lm_head.weight"), Dims{133});
        write_adapter(folder / "head", corpus_checkpoint("megatron-hf-qwen2"), {"lm_head.weight"});
        VERIFY_STATUS(run_cli({"merge", corpus_checkpoint("megatron-tied-tp2pp2"), folder / "head", folder / "untied"}),
                      0);
        QCOMPARE(rows_of(folder / "untied", "output_layer.weight"), (Dims{64, 64}));

        const fs::path given = peft_cases() / "lora-resized-vocab";
        VERIFY_STATUS(run_cli({"convert", given / "base", folder / "dcp", "--to", "dcp", "--layout", "fsdp=2"}), 0);
        VERIFY_STATUS(run_cli({"merge", folder / "dcp", given / "adapter", folder / "out"}), 0);
        QCOMPARE(rows_of(folder / "out", "lm_head.weight"), (Dims{27, 26}));
    }

    void a_merge_through_a_recipe_is_checked_alike() {
        const TemporaryFolder folder;
        fs::create_directory_symlink(corpus_checkpoint("megatron-llama-tp2pp2"), folder / "base");
        write_adapter(folder / "adapter", corpus_checkpoint("megatron-hf-llama"));
        VERIFY_MENTIONS(merge(folder.path(), folder / "out", {"--exclude", "*linear_proj*"}).err, "selection");
        VERIFY_MENTIONS(merge(folder.path(), folder / "out",
                              {"--scale", "1e-4", "--dtype", "float8_e5m2", "--allow", "float8-unscaled"})
                            .err,
                        "Rounding to float8_e5m2");
        VERIFY_STATUS(merge(folder.path(), folder / "part", {"--include", "*linear_proj*", "--to", "dcp"}), 0);
    }

    void a_refusal_has_the_true_cause() {
        const TemporaryFolder folder;
        const fs::path nemo = corpus_folder() / "nemo-lora";
        const fs::path peft = peft_cases() / "lora-plain";
        const auto refusal = [&](Names arguments) {
            arguments.insert(arguments.begin(), "merge");
            arguments.push_back(folder / "out");
            return run_cli(arguments).err;
        };
        VERIFY_MENTIONS(refusal({peft / "base", nemo / "adapter"}), "Megatron's name", "--to hf");
        VERIFY_MENTIONS(refusal({nemo / "base", nemo / "adapter", "--adapter", peft / "adapter"}), "one merge");
        VERIFY_MENTIONS(refusal({corpus_checkpoint("megatron-llama-tp2pp2"), peft / "adapter"}), "do not fit");
        VERIFY_MENTIONS(
            refusal({corpus_checkpoint("safetensors-fp8-blocks"), peft / "adapter", "--dtype", "float8_e4m3fn"}),
            "no new scales");
        QVERIFY(!fs::exists(folder / "out"));
    }

    void a_negative_scale_takes_an_adapter_out() {
        const fs::path given = peft_cases() / "lora-plain";
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"merge", given / "merged", given / "adapter", folder / "out", "--scale", "-1"}), 0);
        const Checkpoint restored = open_checkpoint(folder / "out");
        for (const Tensor& wanted : open_checkpoint(given / "base").tensors) {
            QVERIFY2(is_close(tensor_in(restored, wanted.name), floats_of(wanted).values), wanted.name.c_str());
        }
    }

    void a_sharded_adapter_merges_into_a_sharded_base() {
        const fs::path given = peft_cases() / "lora-dora";
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"convert", given / "base", folder / "base", "--to", "dcp", "--layout", "fsdp=2,tp=2"}),
                      0);
        VERIFY_STATUS(run_cli({"convert", given / "adapter", folder / "adapter", "--to", "dcp", "--layout", "fsdp=3"}),
                      0);
        VERIFY_STATUS(merge(folder.path(), folder / "sharded"), 0);
        VERIFY_STATUS(merge(given, folder / "whole"), 0);
        QCOMPARE(fingerprint_of(folder / "sharded"), fingerprint_of(folder / "whole"));
        QCOMPARE(totals_of(open_checkpoint(folder / "sharded")).ranks, 4);
    }

    void any_input_takes_an_adapter() {
        const fs::path given = peft_cases() / "lora-rslora";
        const TemporaryFolder folder;
        VERIFY_STATUS(merge(given, folder / "merged"), 0);
        const fs::path file = given / "adapter/adapter_model.safetensors";
        QCOMPARE(tensors_by_name(run_cli({"ls", given / "base", "--adapter", file, "--json", "--sha256"}).json()),
                 tensors_by_name(run_cli({"ls", folder / "merged", "--json", "--sha256"}).json()));

        VERIFY_STATUS(merge(given, folder / "wide", {"--dtype", "float32"}), 0);
        VERIFY_STATUS(
            run_cli({"convert", given / "base", folder / "converted", "--adapter", file, "--dtype", "float32"}), 0);
        QCOMPARE(fingerprint_of(folder / "converted"), fingerprint_of(folder / "wide"));
        VERIFY_MENTIONS(run_cli({"ls", given / "base", "--scale", "2"}).err, "--scale", "none is named");
    }

    void the_adapter_is_never_overwritten_and_brings_its_tokenizer() {
        const TemporaryFolder folder;
        const fs::path given = folder.copy(peft_cases() / "lora-resized-vocab", "case");
        write_file(given / "base/tokenizer.json", "old");
        write_file(given / "adapter/tokenizer.json", "grown");
        VERIFY_MENTIONS(merge(given, given / "adapter", {"--force"}).err, "overlaps");
        VERIFY_STATUS(merge(given, folder / "out"), 0);
        QCOMPARE(names_in(folder / "out"),
                 (Names{"config.json", "generation_config.json", "model.safetensors", "tokenizer.json"}));
        QCOMPARE(read_file(folder / "out/tokenizer.json"), "grown");
    }

    void nemos_alpha_is_found_in_io_json_too() {
        const TemporaryFolder folder;
        const fs::path given = folder.copy(corpus_folder() / "nemo-lora", "case");
        fs::remove(given / "adapter/context/model.yaml");
        const Outcome planned = merge(given, folder / "out", {"--to", "dcp", "--dry-run", "--json"});
        VERIFY_STATUS(planned, 0);
        QCOMPARE(planned.json()["weights"].toArray().first().toObject()["scale"].toDouble(), 3);
    }

    void the_command_line_of_a_request_does_the_same() {
        const fs::path given = peft_cases() / "lora-plain";
        const TemporaryFolder folder;
        api::MergeRequest request{{.source = {given / "base"}, .target = folder / "it's here", .dtype = "bf16"},
                                  {{given / "adapter", -0.5}, {given / "adapter", std::nullopt, 3}}};
        const std::string line = api::command_line(request);
        VERIFY_STATUS(run_program("/bin/sh", {"-c", built_program("").string() + line}), 0);
        request.output.target = folder / "direct";
        Progress progress;
        const lora::Report report = api::run_merge(request, progress).merge;
        QCOMPARE(fingerprint_of(folder / "it's here"), fingerprint_of(folder / "direct"));
        QCOMPARE(report.weights.at(0).contributions.at(0).scale, -1);
        QCOMPARE(report.weights.at(0).contributions.at(1).scale, 0.75);
    }

    void a_preview_tells_what_does_not_fit() {
        const api::MergePreview preview =
            api::preview_merge({{.source = {peft_cases() / "lora-plain/base"}, .target = {}},
                                {{peft_cases() / "lora-gpt2-conv1d/adapter"}}});
        QCOMPARE(preview.report.weights.size(), 0U);
        QCOMPARE(preview.report.unmergeable.size(), 8U);
    }
};

SHARDWRIGHT_SUITE(MergeTest)

}  // namespace shardwright::test

#include "merge_test.moc"
