/// Checkpoints as they arrive from other machines, and options as people type them.

#include <unistd.h>

#include <QJsonDocument>
#include <QScopeGuard>
#include <QStringEncoder>

#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// The run of a case that is one, or else its checkpoint.
std::string path_in(const QJsonObject& expected) {
    return (expected.contains("run") ? expected["run"]["path"] : expected["path"]).toString().toStdString();
}

/// "" if the listing has the hashes that the real tool gave.
std::string fault_of(const Outcome& listed, const QJsonObject& expected) {
    const QJsonObject tensors = tensors_by_name(listed.json());
    const QJsonObject wanted = expected["tensors"].toObject();
    if (listed.status != 0 || wanted.isEmpty() || tensors.keys() != wanted.keys()) return "it says: " + listed.err;
    for (const QString& name : wanted.keys()) {
        if (tensors[name]["sha256"] != wanted[name]["sha256"]) return name.toStdString() + " differs";
    }
    return "";
}

std::vector<fs::path> all_below(const fs::path& folder) {
    return {fs::recursive_directory_iterator(folder), {}};
}

void leave_strays_in(const fs::path& folder) {
    for (const fs::path& path : all_below(folder)) {
        write_file(path.parent_path() / ("._" + path.filename().string()), "resource fork");
        write_file(path.parent_path() / ".DS_Store", "window positions");
    }
}

/// As in the Hugging Face cache, each file becomes a relative link to one that has no telling name.
void move_to_blobs(const fs::path& folder, const fs::path& blobs) {
    fs::create_directories(blobs);
    int count = 0;
    for (const fs::path& path : all_below(folder)) {
        if (!is_regular_file(symlink_status(path))) continue;
        const fs::path blob = blobs / ("f0" + std::to_string(++count));
        fs::rename(path, blob);
        fs::create_symlink(blob.lexically_relative(path.parent_path()), path);
    }
}

/// Root may write anywhere, unless it gives that right up.
Outcome run_as_a_user(Names command) {
    if (::geteuid() == 0) command.insert(command.begin(), {"setpriv", "--bounding-set=-dac_override", "env"});
    return run_program("env", command);
}

Outcome run_without_a_locale(Names arguments) {
    arguments.insert(arguments.begin(), {"LC_ALL=C", built_program("shardwright")});
    return run_as_a_user(arguments);
}

void resave(const fs::path& file, const std::string& before, QStringEncoder::Encoding encoding) {
    const QString text = QString::fromStdString(before + read_file(file) + "\n").replace("\n", "\r\n");
    write_file(file, QByteArray(QStringEncoder(encoding, QStringEncoder::Flag::WriteBom).encode(text)).toStdString());
}

}  // namespace

class VarietyTest : public QObject {
    Q_OBJECT

    std::string model_ = corpus_folder() / "safetensors-llama-sharded/ckpt";
    std::string megatron_ = corpus_folder() / "megatron-llama-tp2pp2/ckpt";

private slots:
    void a_read_only_cache_of_links_with_strays_and_an_odd_path_works_data() {
        QTest::addColumn<std::string>("name");
        for (const char* name : {"dcp-fsdp2", "dcp-rank-metadata", "dcp-hf-sharded", "deepspeed-stage3", "hdf5-sharded",
                                 "hdf5-virtual", "megatron-llama-tp2pp2", "megatron-llama-legacy-tp2pp2",
                                 "megatron-v09-zarr", "nemo-run", "nemo-v1-tar", "orbax-no-ocdbt", "orbax-tunix-4x2",
                                 "safetensors-llama-sharded", "torch-hf-bin-index", "torch-lightning"}) {
            QTest::newRow(name) << std::string(name);
        }
    }

    void a_read_only_cache_of_links_with_strays_and_an_odd_path_works() {
        const QFETCH(std::string, name);
        const TemporaryFolder folder;
        const QJsonObject expected = expected_of(name);
        const fs::path copy = folder.copy(corpus_folder() / name, "modèle lr=0,5 [b] {}");
        move_to_blobs(copy, folder / "blobs");
        leave_strays_in(copy);
        VERIFY_STATUS(run_program("chmod", {"-R", "a-w", copy, folder / "blobs"}), 0);
        const auto restore = qScopeGuard([&] { std::ignore = run_program("chmod", {"-R", "u+w", folder.path()}); });
        VERIFY_MENTIONS(run_as_a_user({"LC_ALL=C", "touch", copy / "new"}).err, "Permission denied");

        fs::path path = copy / path_in(expected);
        if (is_directory(path)) path += "/";
        QCOMPARE(fault_of(run_without_a_locale({"ls", path, "--json", "--sha256"}), expected), "");
        VERIFY_STATUS(run_without_a_locale({"validate", path}), 0);
        const fs::path target = folder / "résumé a=b/";
        const Outcome converted = run_without_a_locale({"convert", path, target, "--to", "dcp", "--json"});
        VERIFY_STATUS(converted, 0);
        QVERIFY2(converted.out.find(".DS_Store") == std::string::npos, converted.out.c_str());
        QCOMPARE(run_without_a_locale({"diff", path, target, "--tensors-only"}).status, 0);
    }

    void a_file_saved_on_windows_reads_the_same_data() {
        QTest::addColumn<std::string>("name");
        QTest::addColumn<std::string>("file");
        for (const auto& [name, file] : std::initializer_list<std::pair<std::string, std::string>>{
                 {"safetensors-llama-sharded", "ckpt/model.safetensors.index.json"},
                 {"safetensors-llama-sharded", "ckpt/config.json"},
                 {"orbax-no-ocdbt", "ckpt/_METADATA"},
                 {"orbax-no-ocdbt", "ckpt/_CHECKPOINT_METADATA"},
                 {"orbax-no-ocdbt", "ckpt/_sharding"},
                 {"orbax-no-ocdbt", "ckpt/layers.1.kernel/.zarray"}}) {
            QTest::newRow(file.c_str()) << name << file;
        }
    }

    void a_file_saved_on_windows_reads_the_same() {
        const QFETCH(std::string, name);
        const QFETCH(std::string, file);
        for (const auto encoding : {QStringEncoder::Utf8, QStringEncoder::Utf16LE}) {
            const TemporaryFolder folder;
            const fs::path copy = folder.copy(corpus_folder() / name, "copy");
            resave(copy / file, "// edited\n", encoding);
            const Outcome listed = run_cli({"ls", copy / "ckpt", "--json", "--sha256"});
            QCOMPARE(fault_of(listed, expected_of(name)), "");
            QCOMPARE(listed.err, "");
            VERIFY_STATUS(run_cli({"validate", copy / "ckpt"}), 0);
        }
    }

    void a_tracker_may_have_a_byte_order_mark_and_white_space_data() {
        QTest::addColumn<std::string>("run");
        QTest::addColumn<std::string>("tracker");
        QTest::newRow("Megatron") << megatron_ << std::string("latest_checkpointed_iteration.txt");
        QTest::newRow("DeepSpeed") << (corpus_folder() / "deepspeed-stage1/run").string() << std::string("latest");
    }

    void a_tracker_may_have_a_byte_order_mark_and_white_space() {
        const QFETCH(std::string, run);
        const QFETCH(std::string, tracker);
        for (const auto encoding : {QStringEncoder::Utf8, QStringEncoder::Utf16LE}) {
            const TemporaryFolder folder;
            const fs::path copy = folder.copy(run, "run");
            resave(copy / tracker, "\n \t", encoding);
            QCOMPARE(run_cli({"resume", copy, "--json"}).json()["reason"].toString().toStdString(),
                     tracker + " names it");
        }
    }

    void a_config_saved_on_windows_is_corrected_like_any_other() {
        const TemporaryFolder folder;
        const fs::path given = folder.copy(corpus_folder() / "../lora/lora-resized-vocab", "given");
        resave(given / "base/config.json", "// a { and a \"\n", QStringEncoder::Utf16LE);
        VERIFY_STATUS(run_cli({"merge", given / "base", given / "adapter", folder / "out", "--dtype", "fp16"}), 0);
        const auto config = [](const fs::path& in) {
            return QJsonDocument::fromJson(read_file(in / "config.json").c_str());
        };
        QCOMPARE(config(folder / "out")["vocab_size"], config(given / "merged")["vocab_size"]);
        QCOMPARE(config(folder / "out")["dtype"], "float16");
    }

    void an_archive_packed_on_a_mac_opens() {
        const TemporaryFolder folder;
        fs::create_directories(folder / "packed/model");
        const fs::path archive = corpus_folder() / "nemo-v1-tar/model.nemo";
        VERIFY_STATUS(run_program("tar", {"-xf", archive, "-C", folder / "packed/model"}), 0);
        leave_strays_in(folder / "packed");
        VERIFY_STATUS(run_program("tar", {"-cf", folder / "a.nemo", "-C", folder / "packed", "."}), 0);
        QCOMPARE(fault_of(run_cli({"ls", folder / "a.nemo", "--json", "--sha256"}), expected_of("nemo-v1-tar")), "");
    }

    void a_listing_that_python_rewrote_may_hold_nan() {
        const TemporaryFolder folder;
        const std::string listing = run_cli({"ls", model_, "--json", "--sha256"}).out;
        write_file(folder / "listing.json", R"({"losses": [NaN, -Infinity],)" + listing.substr(1));
        VERIFY_STATUS(run_cli({"validate", model_, "--against", folder / "listing.json"}), 0);
    }

    void options_are_taken_as_people_type_them_data() {
        QTest::addColumn<Names>("words");
        QTest::addColumn<QString>("field");
        QTest::addColumn<QJsonValue>("value");
        const auto row = [](const char* name, const Names& words, const QString& field, const QJsonValue& value) {
            QTest::newRow(name) << words << field << value;
        };
        row("a quoted layout", {"--to", "dcp", "--layout", "FSDP=2, TP=2"}, "layout", "fsdp=2,tp=2");
        row("an unquoted layout", {"--to", "dcp", "--layout", "FSDP=2,", "TP=2,", "dp=1"}, "layout", "fsdp=2,tp=2");
        row("a layout after =", {"--layout=FSDP=2,", "TP=2", "--to", "dcp"}, "layout", "fsdp=2,tp=2");
        row("GB", {"--memory", "5GB"}, "memory_bytes", 5e9);
        row("GiB", {"--memory", "5GiB"}, "memory_bytes", 5'368'709'120.0);
        row("a unit apart", {"--memory", "5", "GiB"}, "memory_bytes", 5'368'709'120.0);
        row("a format in capitals", {"--to", "DCP"}, "format", "dcp");
        row("a short dtype", {"--dtype", "FP32", "--include", "lm_head.weight"}, "tensor_bytes", 96 * 32 * 4);
        row("bf16", {"--dtype", "bf16", "--include", "lm_head.weight"}, "tensor_bytes", 96 * 32 * 2);
        row("a leading zero", {"--threads", "08"}, "tensors", 39);
    }

    void options_are_taken_as_people_type_them() {
        QFETCH(Names, words);
        const QFETCH(QString, field);
        const QFETCH(QJsonValue, value);
        const TemporaryFolder folder;
        words.insert(words.begin(), {"convert", model_, "--dry-run", "--json"});
        words.push_back(folder / "step=5");
        const Outcome planned = run_cli(words);
        VERIFY_STATUS(planned, 0);
        QCOMPARE(planned.json().value(field), value);
    }

    void a_slip_gets_a_suggestion_data() {
        QTest::addColumn<Names>("words");
        QTest::addColumn<std::string>("meant");
        const auto row = [](const Names& words, const std::string& meant) {
            QTest::newRow(meant.c_str()) << words << meant;
        };
        row({"--json", "stast", model_}, "stats");
        row({"VALIDATE", model_}, "validate");
        row({"convert", model_, "target", "--dryrun"}, "--dry-run");
        row({"diff", model_, model_, "--left-exlude=x"}, "--left-exclude");
        row({"convert", model_, "target", "--to", "safetensor"}, "safetensors");
        row({"convert", model_, "target", "--to", "megatron"}, "megatron-dist");
        row({"convert", model_, "target", "--to", "h5"}, "hdf5");
        row({"convert", model_, "target", "--to", "huggingface"}, "hf");
        row({"ls", model_, "--include", "model.nrom.weight"}, "model.norm.weight");
        row({"convert", model_, "target", "--dtype", "bflaot16"}, "bfloat16");
        row({"stats", model_, "--by", "shards"}, "shard");
        row({"ls", model_, "--device", "cdua"}, "cuda");
        row({"show", model_, "LM_head.wieght"}, "lm_head.weight");
        row({"show", corpus_folder() / "megatron-llama-legacy-tp2pp2/ckpt", "args.nmu_layers"}, "args.num_layers");
    }

    void a_slip_gets_a_suggestion() {
        const QFETCH(Names, words);
        const QFETCH(std::string, meant);
        const Outcome refused = run_cli(words);
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "Did you mean '" + meant + "'?");
    }

    void an_empty_path_is_called_so() { VERIFY_MENTIONS(run_cli({"diff", model_, ""}).err, "RIGHT is empty"); }
};

SHARDWRIGHT_SUITE(VarietyTest)

}  // namespace shardwright::test

#include "variety_test.moc"
