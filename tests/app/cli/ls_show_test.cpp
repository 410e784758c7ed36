#include <QRegularExpression>

#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

template <typename Number>
Tensor numbers(const std::string& name, DType dtype, const Dims& shape, const std::vector<Number>& values) {
    return tensor_of(
        {name, dtype, shape, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Number)}});
}

/// `text` with each run of spaces made one, so that a test does not depend on the widths of columns.
std::string squeezed(const std::string& text) {
    return QString::fromStdString(text).replace(QRegularExpression(" +"), " ").toStdString();
}

}  // namespace

class LsShowTest : public QObject {
    Q_OBJECT

    TemporaryFolder folder_;
    fs::path sample_ = folder_ / "sample";

private slots:
    void initTestCase() {
        write(
            checkpoint_of({numbers<std::int16_t>("grid", DType::int16, {3, 4}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}),
                           numbers<float>("odd", DType::float32, {4}, {0.1F, NAN, INFINITY, -INFINITY}),
                           numbers<std::int64_t>("clear\x1b[2J", DType::int64, {}, {9'007'199'254'740'993})}),
            "dcp", sample_, {Layout{Mesh::parse("fsdp=2")}});
    }

    void ls_folds_repeated_layers_and_gives_totals() {
        const Outcome listed = run_cli({"ls", corpus_folder() / "safetensors-llama-sharded/ckpt"});
        VERIFY_STATUS(listed, 0);
        VERIFY_MENTIONS(squeezed(listed.out), "layers.{0..3}", "lm_head.weight bfloat16 96×32 1 6.14 kB", "39 tensors");
        QCOMPARE(QString::fromStdString(listed.out).count("q_proj"), 1);
        const Outcome all = run_cli({"ls", corpus_folder() / "safetensors-llama-sharded/ckpt", "--all"});
        QCOMPARE(QString::fromStdString(all.out).count("q_proj"), 4);
    }

    void ls_gives_each_shards_box_rank_and_file() {
        const Names arguments{"ls", tiny_llama(), "--shards", "--include", "model.*.0.mlp.down_proj.weight"};
        VERIFY_MENTIONS(squeezed(run_cli(arguments).out), "[8:16, 0:24] rank 2, __2_0.distcp");
        const QJsonValue shard =
            tensors_by_name(run_cli({"ls", sample_, "--shards", "--json"}).json()).value("grid")["shards"][1];
        QCOMPARE(
            shard.toObject(),
            (QJsonObject{
                {"offset", QJsonArray{2, 0}}, {"shape", QJsonArray{1, 4}}, {"file", "__1_0.distcp"}, {"rank", 1}}));
    }

    void ls_lists_a_damaged_checkpoint_with_a_warning_and_status_1() {
        const Outcome listed = run_cli({"ls", corpus_folder() / "dcp-missing-shard/ckpt"});
        VERIFY_STATUS(listed, 1);
        VERIFY_MENTIONS(listed.out, "embed.weight");
        VERIFY_MENTIONS(listed.err, "warning", "__2_0.distcp");
    }

    void a_name_never_reaches_the_terminal_as_a_control_sequence() {
        const Outcome listed = run_cli({"ls", sample_});
        VERIFY_MENTIONS(listed.out, "clear\\x1b[2J");
        QVERIFY(listed.out.find('\x1b') == std::string::npos);
    }

    void show_gives_a_slice_across_shards() {
        const QJsonObject shown = run_cli({"show", sample_, "grid", "--slice", "1:,1:3", "--json"}).json();
        QCOMPARE(
            shown,
            (QJsonObject{
                {"name", "grid"}, {"dtype", "int16"}, {"shape", QJsonArray{2, 2}}, {"data", QJsonArray{5, 6, 9, 10}}}));
        VERIFY_MENTIONS(squeezed(run_cli({"show", sample_, "grid", "--slice", "-1"}).out), "8 9 10 11]");
    }

    void show_gives_numbers_exactly() {
        QCOMPARE(run_cli({"show", sample_, "odd", "--json"}).json().value("data").toArray(),
                 (QJsonArray{double{0.1F}, "nan", "inf", "-inf"}));
        VERIFY_MENTIONS(run_cli({"show", sample_, "clear\x1b[2J", "--json"}).out, "[9007199254740993]");
    }

    void show_gives_values() {
        QCOMPARE(run_cli({"show", corpus_folder() / "dcp-objects/ckpt", "milestones"}).out,
                 "milestones.0 = 10\nmilestones.1 = 20\nmilestones.2 = 30\n");
    }

    void show_does_not_replace_a_file_unasked() {
        write_file(folder_ / "grid.npy", "precious");
        VERIFY_STATUS(run_cli({"show", sample_, "grid", "--out", folder_ / "grid.npy"}), 2);
        QCOMPARE(read_file(folder_ / "grid.npy"), "precious");
        VERIFY_STATUS(run_cli({"show", sample_, "grid", "--out", folder_ / "grid.npy", "--force"}), 0);
        QVERIFY(read_file(folder_ / "grid.npy").starts_with("\x93NUMPY"));
        write_file(folder_ / "thesis.txt", "precious");
        VERIFY_STATUS(run_cli({"show", sample_, "grid", "--out", folder_ / "thesis.txt", "--force"}), 2);
        QCOMPARE(read_file(folder_ / "thesis.txt"), "precious");
    }

    void a_mistake_is_one_line_and_status_2_data() {
        QTest::addColumn<Names>("arguments");
        QTest::addColumn<QString>("help");
        QTest::newRow("no command") << Names{} << "ls, show, stats, diff, convert";
        QTest::newRow("misspelt command") << Names{"convret"} << "Did you mean 'convert'";
        QTest::newRow("unknown option") << Names{"ls", sample_, "--sha"} << "ls --help";
        QTest::newRow("no such path") << Names{"ls", folder_ / "nowhere"} << "nowhere";
        QTest::newRow("no checkpoint") << Names{"ls", tiny_llama() / "config.json"} << "config.json";
        QTest::newRow("misspelt name") << Names{"show", sample_, "gird"} << "Did you mean 'grid'";
        QTest::newRow("bad slice") << Names{"show", sample_, "grid", "--slice", "3"} << "index 3";
        QTest::newRow("no GPU") << Names{"ls", sample_, "--device", "cuda"} << "CUDA";
    }
    void a_mistake_is_one_line_and_status_2() {
        QFETCH(Names, arguments);
        QFETCH(QString, help);
        const Outcome refused = run_cli(arguments);
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, help.toStdString());
        QCOMPARE(std::ranges::count(refused.err, '\n'), 1);
        QCOMPARE(refused.out, "");
    }

    void every_command_has_help_with_examples() {
        for (const std::string command : {"ls", "show", "convert"}) {
            const Outcome help = run_cli({command, "--help"});
            VERIFY_STATUS(help, 0);
            VERIFY_MENTIONS(help.out, "Examples:\n  shardwright " + command);
        }
    }
};

SHARDWRIGHT_SUITE(LsShowTest)

}  // namespace shardwright::test

#include "ls_show_test.moc"
