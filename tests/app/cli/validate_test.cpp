#include <QJsonDocument>
#include <QXmlStreamReader>
#include <algorithm>

#include "core/checkpoint/tile_program.h"
#include "tests/support/files.h"
#include "tests/support/floats.h"
#include "tests/support/matrices.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

fs::path path_of(const std::string& name) {
    return corpus_folder() / name / expected_of(name)["path"].toString().toStdString();
}

struct Report : Outcome {
    explicit Report(Names arguments) {
        arguments.insert(arguments.begin(), {"validate", "--json"});
        static_cast<Outcome&>(*this) = run_cli(arguments);
    }

    [[nodiscard]] QJsonObject check(const char* name) const {
        for (const auto& check : json().value("checks").toArray()) {
            if (check.toObject().value("name") == name) return check.toObject();
        }
        return {};
    }

    [[nodiscard]] QString status_of(const char* name) const { return check(name).value("status").toString(); }

    [[nodiscard]] Names failed() const {
        Names names;
        for (const auto& check : json().value("checks").toArray()) {
            const QJsonObject fields = check.toObject();
            if (fields["status"] == "fail") names.push_back(fields["name"].toString().toStdString());
        }
        return names;
    }

    /// "tensor file rank" for each tensor of each finding, sorted.
    [[nodiscard]] Names places(const char* name) const {
        Names places;
        for (const auto& finding : check(name).value("findings").toArray()) {
            const QJsonObject fields = finding.toObject();
            const QString rank = QString::number(fields["rank"].toInt(-1));
            const QJsonArray tensors = fields["tensors"].toArray();
            for (const QJsonValue tensor : tensors.isEmpty() ? QJsonArray{""} : tensors) {
                places.push_back((tensor.toString() + " " + fields["file"].toString() + " " + rank).toStdString());
            }
        }
        std::ranges::sort(places);
        return places;
    }
};

void replace_in(const fs::path& file, const std::string& text, const std::string& replacement) {
    std::string content = read_file(file);
    write_file(file, content.replace(content.find(text), text.size(), replacement));
}

void flip_bit_at(const fs::path& file, std::int64_t offset) {
    std::string content = read_file(file);
    content.at(offset) ^= 1;
    write_file(file, content);
}

/// Flips the lowest bit of the first element of the tensor's shard on `rank`.
void flip_bit_of(const fs::path& path, const char* name, int rank) {
    const Checkpoint checkpoint = open_checkpoint(path);
    const Tensor& tensor = *checkpoint.find_tensor(name);
    const Shard& shard = *std::ranges::find(tensor.source->shards(), rank, &Shard::rank);
    const StoredArray array = tensor.source->lower(shard.box).pieces.at(0).array;
    flip_bit_at(shard.file->label(), array.record.offset + array.offset * width_of(tensor.dtype));
}

fs::path saved(const TemporaryFolder& folder, const std::string& name, const std::vector<float>& values) {
    const Floats floats{{std::ssize(values)}, values};
    write(checkpoint_of({tensor_of(floats.named(name))}), "torch", folder / "model.pt");
    return folder / "model.pt";
}

/// All attributes and text as an XML parser reads them, or its error.
std::string parsed_xml(const fs::path& file) {
    QXmlStreamReader reader(QByteArray::fromStdString(read_file(file)));
    QString content;
    while (!reader.atEnd()) {
        if (reader.readNext() == QXmlStreamReader::StartElement) content += "(" + reader.name().toString() + ")";
        for (const QXmlStreamAttribute& attribute : reader.attributes()) {
            content += attribute.name().toString() + "=" + attribute.value().toString() + " ";
        }
        content += reader.text();
    }
    return (reader.hasError() ? reader.errorString() : content).toStdString();
}

void add_cases(bool damaged) {
    QTest::addColumn<std::string>("name");
    for (const std::string& name : names_in(corpus_folder())) {
        // That one is refused as a kind that cannot be read, which is no verdict on it.
        if (name == "deepspeed-pipeline") continue;
        if (expected_of(name).contains("error") == damaged) QTest::newRow(name.c_str()) << name;
    }
}

}  // namespace

class ValidateTest : public QObject {
    Q_OBJECT

private slots:
    void a_sound_case_passes_data() { add_cases(false); }
    void a_sound_case_passes() {
        QFETCH(std::string, name);
        const bool holds_nan = name == "dcp-dtypes" || name == "safetensors-dtypes" || name == "torch-dtypes";
        const Report report({path_of(name), "--strict"});
        Names faults = holds_nan ? Names{"nan", "infinities"} : Names{};
        if (name == "hdf5-storage") faults = {"harms"};  // Two of its datasets were never written.
        QCOMPARE(report.failed(), faults);
        VERIFY_STATUS(run_cli({"stats", path_of(name)}), faults.empty() ? 0 : 1);
        VERIFY_STATUS(report, faults.empty() ? 0 : 1);
        QCOMPARE(report.json().value("ok"), faults.empty());
        QCOMPARE(report.status_of("readable"), "pass");
    }

    void a_broken_case_fails_with_its_cause_data() { add_cases(true); }
    void a_broken_case_fails_with_its_cause() {
        QFETCH(std::string, name);
        const QStringList causes = expected_of(name)["error"].toVariant().toStringList();
        for (const char* depth : {"--quick", "--strict"}) {
            const Outcome outcome = run_cli({"validate", path_of(name), depth, "--quiet"});
            VERIFY_STATUS(outcome, 1);
            // The case's own name would give the cause away.
            const QString faults = QString::fromStdString(outcome.out).remove(name.c_str()).toLower();
            QVERIFY2(std::ranges::any_of(causes, [&](const QString& cause) { return faults.contains(cause); }),
                     outcome.out.c_str());
        }
    }

    void damage_is_listed_under_its_check() {
        QCOMPARE(Report({path_of("dcp-truncated-shard")}).failed(), Names{"files"});
        QCOMPARE(Report({path_of("safetensors-lfs-pointer")}).failed(), Names{"files"});
        QCOMPARE(Report({path_of("orbax-missing-data")}).failed(), Names{"files"});
        QCOMPARE(Report({path_of("dcp-missing-metadata")}).failed(), (Names{"index", "finished"}));
        const TemporaryFolder folder;
        const fs::path step = folder.copy(path_of("megatron-llama-tp2pp2") / "iter_0000010", "iter_0000010");
        fs::remove(step / "metadata.json");
        QCOMPARE(Report({step}).failed(), Names{"finished"});
        const fs::path ranks = folder.copy(path_of("torch-fsdp-per-rank"), "ranks");
        fs::remove(ranks / "model_world_size_4_rank_1.pt");
        QCOMPARE(Report({ranks}).failed(), Names{"files"});
    }

    void a_flipped_bit_is_traced_to_its_tensor_file_and_rank() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(path_of("dcp-fsdp2"), "ckpt");
        flip_bit_of(copy, "model.up.weight", 1);
        const Report report({copy});
        VERIFY_STATUS(report, 1);
        QCOMPARE(report.failed(), Names{"checksums"});
        QCOMPARE(report.places("checksums"), Names{"model.up.weight __1_0.distcp 1"});
        VERIFY_MENTIONS(run_cli({"validate", copy}).out, "FAIL  checksums",
                        "'model.up.weight' · rank 1 · __1_0.distcp");
        QCOMPARE(Report({copy, "--quick"}).status_of("checksums"), "skip");
        VERIFY_STATUS(Report({copy, "--exclude", "*.up.*"}), 0);
    }

    void the_diagnosis_does_not_depend_on_the_folders_name() {
        const TemporaryFolder folder;
        for (const char* name : {"plain run", "no checksum run"}) {
            const fs::path copy = folder.copy(path_of("dcp-fsdp2"), name);
            write_file(copy / "__2_0.distcp", std::string(fs::file_size(copy / "__2_0.distcp"), '\0'));
            QCOMPARE(Report({copy}).failed(), Names{"readable"});
            fs::remove(copy / ".metadata");
            QCOMPARE(Report({copy}).places("index"), Names{" .metadata -1"});
        }
    }

    void a_download_that_stopped_within_a_tensor_fails() {
        const TemporaryFolder folder;
        const fs::path file = folder / "model.safetensors";
        write(checkpoint_of({tensor_of(Matrix::random(1, 64, 64).array("lm_head.weight"))}), "safetensors", file);
        VERIFY_STATUS(Report({file, "--strict"}), 0);
        const std::uintmax_t size = fs::file_size(file);
        fs::resize_file(file, size - 1000);
        fs::resize_file(file, size);
        const Report report({file});
        QCOMPARE(report.failed(), Names{"zeros"});
        QCOMPARE(report.check("zeros")["findings"][0]["index"], (QJsonArray{60, 6}));
        QVERIFY(run_cli({"validate", file}).out.starts_with("FAILED"));
        const Outcome measured = run_cli({"stats", file});
        VERIFY_STATUS(measured, 1);
        QVERIFY(measured.out.starts_with("Zeros in place of weights in 'lm_head.weight'"));
    }

    void what_would_stop_a_conversion_fails_unless_it_is_allowed() {
        const TemporaryFolder folder;
        const fs::path ranks = folder / "ranks";
        fs::create_directories(ranks);
        for (const int rank : {0, 1}) {
            const std::string name = "model_world_size_2_rank_" + std::to_string(rank) + ".pt";
            write(checkpoint_of({tensor_of(Matrix::random(rank, 8, 8).array())}), "torch", ranks / name);
        }
        const Report report({ranks, "--quick"});
        QCOMPARE(report.failed(), Names{"harms"});
        VERIFY_MENTIONS(report.out, "replicas-differ");
        for (const Names& command : {Names{"validate", ranks}, Names{"stats", ranks}, Names{"diff", ranks, ranks},
                                     Names{"show", ranks, "w", "--out", folder / "w.npy"}}) {
            VERIFY_STATUS(run_cli(command), command[0] == "show" ? 2 : 1);
            Names allowing = command;
            allowing.insert(allowing.end(), {"--allow", "replicas-differ"});
            VERIFY_STATUS(run_cli(allowing), 0);
        }
    }

    void checking_nothing_is_no_pass() {
        const TemporaryFolder folder;
        write_file(folder / "bare.safetensors", std::string("\2\0\0\0\0\0\0\0{}", 10));
        QCOMPARE(Report({folder / "bare.safetensors"}).failed(), Names{"empty-weights"});
        VERIFY_STATUS(run_cli({"stats", folder / "bare.safetensors"}), 2);
        VERIFY_STATUS(run_cli({"diff", folder / "bare.safetensors", folder / "bare.safetensors"}), 2);
        QCOMPARE(Report({tiny_llama(), "--include", "*param_groups*"}).failed(), Names{"empty-weights"});
        VERIFY_STATUS(run_cli({"diff", tiny_llama(), tiny_llama(), "--include", "*param_groups*"}), 0);
        VERIFY_STATUS(run_cli({"diff", tiny_llama(), tiny_llama(), "--include", "*param_groups*", "--tensors-only"}),
                      2);
    }

    void one_fault_does_not_hide_the_rest() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(path_of("dcp-fsdp2"), "ckpt");
        flip_bit_of(copy, "model.up.weight", 1);
        flip_bit_of(copy, "model.up.weight", 3);
        flip_bit_of(copy, "model.embed.weight", 3);
        fs::remove(copy / "__0_0.distcp");
        write_file(copy / "__2_0.distcp", std::string(fs::file_size(copy / "__2_0.distcp"), '\0'));
        const Report report({copy});
        QCOMPARE(report.failed(), (Names{"files", "readable", "checksums"}));
        QCOMPARE(report.places("checksums"),
                 (Names{"model.embed.weight __3_0.distcp 3", "model.up.weight __1_0.distcp 1",
                        "model.up.weight __3_0.distcp 3"}));
        QCOMPARE(std::ranges::count(report.places("files"), "model.up.weight __0_0.distcp 0"), 1);
        QCOMPARE(std::ranges::count(report.places("readable"), "model.up.weight __2_0.distcp 2"), 1);
    }

    void a_format_without_checksums_is_skipped_with_the_reason() {
        for (const char* name : {"safetensors-llama-sharded", "torch-no-crc", "torch-legacy", "orbax-default"}) {
            const Report report({path_of(name)});
            QCOMPARE(report.status_of("checksums"), "skip");
            QVERIFY(report.check("checksums").value("message").toString().contains("none", Qt::CaseInsensitive));
        }
    }

    void a_containers_own_checksums_count() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(path_of("orbax-default"), "ckpt");
        flip_bit_at(copy / "manifest.ocdbt", 20);
        const Report report({copy});
        VERIFY_STATUS(report, 1);
        VERIFY_MENTIONS(report.out, "manifest.ocdbt", "CRC-32C");
    }

    void every_file_is_held_against_integrity_json() {
        const TemporaryFolder folder;
        const fs::path step = folder.copy(path_of("megatron-llama-tp1pp4"), "iter_0000010");
        QCOMPARE(Report({step}).status_of("integrity"), "pass");
        for (const char* name : {"__1_0.distcp", "__3_0.distcp"}) write_file(step / name, read_file(step / name) + "x");
        const Report report({step});
        QCOMPARE(report.failed(), Names{"integrity"});
        QCOMPARE(report.places("integrity"), (Names{" __1_0.distcp 1", " __3_0.distcp 3"}));

        write_file(step / ".metadata", read_file(step / ".metadata") + "x");
        const Outcome converted = run_cli({"convert", step, folder / "out"});
        VERIFY_STATUS(converted, 2);
        VERIFY_MENTIONS(converted.err, ".metadata", "integrity.json");
    }

    void every_stored_replica_is_read_data() {
        QTest::addColumn<std::string>("name");
        for (const char* name : {"dcp-rank-metadata", "torch-fsdp-per-rank", "megatron-tied-legacy-vpp"}) {
            QTest::newRow(name) << std::string(name);
        }
    }
    void every_stored_replica_is_read() {
        QFETCH(std::string, name);
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(path_of(name), "ckpt");
        QCOMPARE(Report({copy}).status_of("replicas"), "pass");
        const Checkpoint checkpoint = open_checkpoint(copy);
        const auto has_replicas = [](const Tensor& tensor) { return !tensor.source->replicas().empty(); };
        const Tensor& tensor = *std::ranges::find_if(checkpoint.tensors, has_replicas);
        const Shard& replica = tensor.source->replicas().back();
        // Its bytes are those of the shard in use, which may be in the file more than once.
        const std::string elements = Array{"", tensor.dtype, tensor.shape, bytes_of(tensor)}.part(replica.box);
        const std::string file = replica.file->label();
        flip_bit_at(file, static_cast<std::int64_t>(read_file(file).find(elements, replica.offset)));

        const Report report({copy});
        const Names place{tensor.name + " " + replica.file->name() + " " + std::to_string(replica.rank)};
        QCOMPARE(report.places("replicas"), place);
        QCOMPARE(report.places("checksums"), place);
    }

    void the_files_beside_the_weights_count() {
        const TemporaryFolder folder;
        const fs::path step = folder.copy(path_of("safetensors-llama-sharded"), "step");
        const std::string state = read_file(path_of("torch-state-dict"));
        write_file(step / "optimizer.pt", state);
        QCOMPARE(Report({step}).status_of("companions"), "pass");
        write_file(step / "optimizer.pt", state.substr(0, state.size() / 2));
        QCOMPARE(Report({step, "--quick"}).places("files"), Names{" optimizer.pt -1"});
        write_file(step / "optimizer.pt", state);
        write_file(step / "probe.pt", state.substr(0, state.size() / 2));
        QCOMPARE(Report({step, "--quick"}).places("files"), Names{" probe.pt -1"});
        fs::remove(step / "optimizer.pt");  // It is no step now, so the file is none of its parts.
        QCOMPARE(Report({step, "--quick"}).places("companions"), Names{" probe.pt -1"});
    }

    void a_config_that_disagrees_fails_data() {
        QTest::addColumn<std::string>("field");
        QTest::addColumn<std::string>("tensor");
        const auto row = [](const char* field, const char* tensor) {
            QTest::newRow(field) << std::string(field) << std::string(tensor);
        };
        row("num_hidden_layers", "model.layers.2.input_layernorm.weight");
        row("vocab_size", "model.embed_tokens.weight");
        row("num_key_value_heads", "k_proj");
        row("num_local_experts", ".experts.4.w1.weight");
    }
    void a_config_that_disagrees_fails() {
        QFETCH(std::string, field);
        QFETCH(std::string, tensor);
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(path_of("megatron-hf-mixtral"), "ckpt");
        QCOMPARE(Report({copy}).status_of("config"), "pass");
        replace_in(copy / "config.json", '"' + field + "\": ", '"' + field + "\": 1");
        const Report report({copy, "--quick"});
        QCOMPARE(report.failed(), Names{"config"});
        VERIFY_MENTIONS(report.out, tensor);
        replace_in(copy / "config.json", "\"mixtral\"", "\"novel\"");
        QCOMPARE(Report({copy, "--quick"}).status_of("config"), "warn");
    }

    void a_missing_weight_fails() {
        const TemporaryFolder folder;
        for (const char* name :
             {"model.layers.1.mlp.down_proj.weight", "model.norm.weight", "model.embed_tokens.weight"}) {
            VERIFY_STATUS(run_cli({"convert", path_of("megatron-hf-llama"), folder / name, "--exclude", name}), 0);
            QCOMPARE(Report({folder / name}).places("config"), Names{std::string(name) + "  -1"});
        }
    }

    void a_run_that_its_trainer_cannot_resume_fails() {
        const TemporaryFolder folder;
        const fs::path run = folder.copy(path_of("megatron-llama-tp2pp2"), "run");
        fs::copy(run / "iter_0000010", run / "iter_0000020");
        fs::remove(run / "iter_0000020/metadata.json");
        QCOMPARE(Report({run}).failed(), Names{});
        for (const char* tracked : {"20", "30", ""}) {
            write_file(run / "latest_checkpointed_iteration.txt", tracked);
            QCOMPARE(Report({run}).failed(), Names{"finished"});
        }
        const fs::path mark = run / "iter_0000010/metadata.json";
        fs::resize_file(mark, fs::file_size(mark) - 3);
        QCOMPARE(Report({run / "iter_0000010"}).failed(), Names{"finished"});
    }

    void a_loss_that_costs_nothing_or_cannot_be_seen_is_no_pass() {
        QCOMPARE(Report({path_of("dcp-hf-sharded")}).status_of("coverage"), "skip");
        const TemporaryFolder folder;
        const fs::path file = folder.copy(path_of("dcp-fsdp2"), "ckpt") / "__3_0.distcp";
        fs::resize_file(file, fs::file_size(file) - 2000);
        QCOMPARE(Report({file}).status_of("files"), "warn");
    }

    void a_renaming_excuses_no_lost_tensor() {
        const TemporaryFolder folder;
        const fs::path whole = path_of("dcp-fsdp2");
        const fs::path listing = folder / "listing.json";
        write_file(listing, run_cli({"ls", whole, "--json", "--sha256", "--strip-prefix", "model."}).out);
        VERIFY_STATUS(run_cli({"convert", whole, folder / "less", "--exclude", "model.up.*"}), 0);
        const auto missed_in = [&](const fs::path& path, const char* pattern) {
            return Report({path, "--against", listing, "--include", pattern, "--strip-prefix", "model."})
                .places("against");
        };
        // The weight has taken its optimizer state along.
        QCOMPARE(missed_in(folder / "less", "model.*"),
                 (Names{"optim.state.up.weight.exp_avg  -1", "optim.state.up.weight.exp_avg_sq  -1",
                        "optim.state.up.weight.step  -1", "up.weight  -1"}));
        QCOMPARE(missed_in(whole, "model.head.*"), Names{});
    }

    void a_vocabularys_padding_can_be_left_out() {
        const fs::path one = path_of("megatron-vocab131-tp1");
        const fs::path two = path_of("megatron-vocab131-tp2");
        QCOMPARE(Report({two, "--against", one}).status_of("against"), "fail");
        QCOMPARE(Report({two, "--against", one, "--vocab-size", "131"}).status_of("against"), "pass");
    }

    void a_config_of_another_form_is_no_failure() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(path_of("megatron-hf-llama"), "ckpt");
        const auto status_with = [&](const char* config) {
            write_file(copy / "config.json", config);
            return Report({copy, "--quick"}).status_of("config");
        };
        QCOMPARE(status_with("{"), "fail");
        QCOMPARE(status_with(R"({"model_type": "x", "num_key_value_heads": [1, 2]})"), "skip");
    }

    void saved_arguments_that_disagree_fail() {
        const TemporaryFolder folder;
        const fs::path step = folder.copy(path_of("nemo-run"), "step");
        QCOMPARE(Report({step}).status_of("config"), "pass");
        replace_in(step / "context/model.yaml", " num_layers: 2", " num_layers: 3");
        const Report report({step});
        QCOMPARE(report.failed(), Names{"config"});
        VERIFY_MENTIONS(report.out, "linear_qkv.weight", "the number of layers");
    }

    void a_reference_holds_across_layouts_and_formats() {
        const TemporaryFolder folder;
        write_file(folder / "listing.json", run_cli({"ls", tiny_llama(), "--json", "--sha256"}).out);
        const fs::path copy = folder / "copy.safetensors";
        VERIFY_STATUS(run_cli({"convert", tiny_llama(), copy, "--to", "safetensors", "--weights-only"}), 0);
        const Checkpoint weights = open_checkpoint(copy);
        for (const fs::path& reference : {folder / "listing.json", tiny_llama()}) {
            QCOMPARE(Report({copy, "--against", reference, "--weights-only"}).status_of("against"), "pass");
            VERIFY_STATUS(Report({copy, "--against", reference, "--weights-only", "--quick"}), 2);
            VERIFY_MENTIONS(Report({copy, "--against", reference}).out, "exp_avg", "only ");
        }
        flip_bit_at(copy, weights.tensors[1].source->shards()[0].offset);
        for (const fs::path& reference : {folder / "listing.json", tiny_llama()}) {
            const Report report({copy, "--against", reference, "--weights-only"});
            VERIFY_STATUS(report, 1);
            QCOMPARE(report.places("against"), Names{weights.tensors[1].name + " copy.safetensors -1"});
        }
    }

    void a_fault_of_the_reference_is_not_blamed_on_the_checkpoint() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(path_of("dcp-fsdp2"), "ckpt");
        flip_bit_of(copy, "model.up.weight", 1);
        write_file(copy / "__0_0.distcp", std::string(fs::file_size(copy / "__0_0.distcp"), '\0'));
        QCOMPARE(Report({path_of("dcp-fsdp2"), "--against", copy}).failed(), Names{"against"});
    }

    void a_shard_of_only_vocabulary_padding_is_not_odd() {
        const TemporaryFolder folder;
        const fs::path padded = folder / "padded";
        VERIFY_STATUS(
            run_cli({"convert", path_of("megatron-hf-llama"), padded, "--to", "megatron-dist", "--layout", "tp=2"}), 0);
        VERIFY_STATUS(run_cli({"validate", padded, "--strict"}), 0);
        VERIFY_STATUS(run_cli({"stats", padded}), 0);
    }

    void a_zeroed_file_is_a_finding() {
        const TemporaryFolder folder;
        write_file(folder / "model.safetensors", std::string(8192, '\0'));
        const Report report({folder / "model.safetensors"});
        VERIFY_STATUS(report, 1);
        QCOMPARE(report.failed(), Names{"index"});
    }

    void strict_fails_on_warnings() {
        const TemporaryFolder folder;
        const fs::path file = saved(folder, "exp_avg_sq", {1, std::numeric_limits<float>::infinity()});
        const Report lenient({file});
        VERIFY_STATUS(lenient, 0);
        QCOMPARE(lenient.status_of("infinities"), "warn");
        const Report strict({file, "--strict"});
        VERIFY_STATUS(strict, 1);
        QCOMPARE(strict.failed(), Names{"infinities"});
    }

    void names_are_escaped_in_each_report() {
        const TemporaryFolder folder;
        const std::string name = "a<b>&\"]]>\x1b[2J\npass\x01\xef\xbf\xbf";
        const fs::path file = saved(folder, name, {std::numeric_limits<float>::quiet_NaN()});
        const Report report({file, "--junit", folder / "new/report.xml"});
        QCOMPARE(report.places("nan"), Names{name + " model.pt -1"});
        const std::string shown = name.substr(0, name.find('\x1b')) + R"(\x1b[2J\x0apass\x01)";
        VERIFY_MENTIONS(parsed_xml(folder / "new/report.xml"), shown, "failures=1", "name=nan", "(failure)",
                        "(skipped)");
        VERIFY_MENTIONS(run_cli({"validate", file}).out, shown);
    }

    void what_cannot_be_checked_is_trouble_and_no_finding() {
        const TemporaryFolder folder;
        const fs::path sound = folder.copy(path_of("torch-state-dict"), "model.pt");
        write_file(folder / "plain.json", run_cli({"ls", sound, "--json"}).out);
        const std::vector<std::pair<Names, const char*>> requests{
            {{}, "--synthetic"},
            {{folder / "absent", "--junit", folder / "report.xml"}, "absent"},
            {{path_of("deepspeed-pipeline")}, "pipeline"},
            {{sound, "--against", folder / "plain.json"}, "--sha256"},
            {{sound, "--against", path_of("dcp-missing-shard")}, "__2_0.distcp"},
            {{sound, "--junit", sound}, "would replace"},
            {{sound, "--against", ""}, "empty"},
            {{sound, "--async"}, "--save-as"},
            {{sound, "--synthetic", "1MB"}, "no PATH"}};
        for (const auto& [arguments, cause] : requests) {
            const Report report(arguments);
            VERIFY_STATUS(report, 2);
            VERIFY_MENTIONS(report.err, cause);
        }
        QCOMPARE(read_file(sound), read_file(path_of("torch-state-dict")));
        VERIFY_MENTIONS(parsed_xml(folder / "report.xml"), "(failure)", "absent");
    }
};

SHARDWRIGHT_SUITE(ValidateTest)

}  // namespace shardwright::test

#include "validate_test.moc"
