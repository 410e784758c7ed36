#include <QProcess>
#include <csignal>

#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

Outcome convert(const fs::path& source, const fs::path& target, Names options = {}) {
    options.insert(options.begin(), {"convert", source, target});
    return run_cli(options);
}

/// Converts in a shell that first runs `limit`.
Outcome convert_under(const std::string& limit, const fs::path& source, const fs::path& target, Names options) {
    options.insert(options.begin(),
                   {"-c", limit + R"( && exec "$0" "$@")", built_program("shardwright"), "convert", source, target});
    return run_program("sh", options);
}

QStringList names_left_out(const QJsonObject& report) {
    QStringList names;
    for (const QJsonValueConstRef omission : report["left_out"].toArray()) {
        names << omission.toObject().value("names").toVariant().toStringList();
    }
    return names;
}

}  // namespace

class ConvertTest : public QObject {
    Q_OBJECT

private slots:
    void a_reshard_keeps_the_tensors_and_reports_what_it_wrote() {
        const TemporaryFolder folder;
        const Outcome done = convert(tiny_llama(), folder / "out", {"--layout", "fsdp=3", "--verify", "--json"});
        VERIFY_STATUS(done, 0);
        QCOMPARE(fingerprint_of(folder / "out"), fingerprint_of(tiny_llama()));
        QCOMPARE(names_in(folder / "out"),
                 (Names{".metadata", "__0_0.distcp", "__1_0.distcp", "__2_0.distcp", "config.json"}));
        const QJsonObject report = done.json();
        QCOMPARE(report["ranks"], 3);
        QCOMPARE(report["written"], true);
        QCOMPARE(report["verified"], true);
    }

    void without_a_layout_the_sources_shards_are_kept() {
        const TemporaryFolder folder;
        VERIFY_STATUS(convert(tiny_llama(), folder / "out"), 0);
        QCOMPARE(tensors_by_name(run_cli({"ls", folder / "out", "--json", "--shards"}).json()),
                 tensors_by_name(run_cli({"ls", tiny_llama(), "--json", "--shards"}).json()));
    }

    void a_dry_run_prints_the_plan_and_writes_nothing() {
        const TemporaryFolder folder;
        const Outcome planned = convert(tiny_llama(), folder / "new/out", {"--layout", "tp=2", "--dry-run"});
        VERIFY_STATUS(planned, 0);
        VERIFY_MENTIONS(planned.out, "__1_0.distcp", "nothing was written");
        QCOMPARE(names_in(folder.path()), Names{});
    }

    void tensors_that_no_rule_covers_are_named_until_rules_cover_them() {
        const TemporaryFolder folder;
        const fs::path source = corpus_folder() / "dcp-fsdp2/ckpt";
        Names options{"--layout", "tp=2", "--include", "model.up.weight"};
        VERIFY_MENTIONS(convert(source, folder / "whole", options).err, "No rule covers", "'model.up.weight'");

        write_file(folder / "rules.json", R"({"rules": [{"match": "up.weight", "tp": 1}]})");
        options.insert(options.end(), {"--rules", folder / "rules.json", "--json"});
        const QJsonObject report = convert(source, folder / "cut", options).json();
        QCOMPARE(report["uncovered"], QJsonArray());
        QCOMPARE(open_checkpoint(folder / "cut").tensors.at(0).source->shards().back().box, (Box{{0, 4}, {16, 4}}));
    }

    void what_the_target_cannot_hold_is_listed() {
        const TemporaryFolder folder;
        const Outcome done = convert(tiny_llama(), folder / "model.safetensors",
                                     {"--to", "safetensors", "--json", "--allow", "state-lost"});
        VERIFY_STATUS(done, 0);
        const QStringList left_out = names_left_out(done.json());
        for (const char* name : {"step", "optim.param_groups.0.lr", "config.json"}) {
            QVERIFY2(left_out.contains(name), name);
        }
    }

    void an_export_selects_renames_casts_and_splits() {
        const TemporaryFolder folder;
        VERIFY_STATUS(convert(tiny_llama(), folder / "hf",
                              {"--to", "safetensors", "--weights-only", "--strip-prefix", "model.", "--dtype", "bf16",
                               "--max-file-size", "10k"}),
                      0);
        QCOMPARE(names_in(folder / "hf"), (Names{"config.json", "model-00001-of-00002.safetensors",
                                                 "model-00002-of-00002.safetensors", "model.safetensors.index.json"}));
        const QJsonObject tensors = fingerprint_of(folder / "hf");
        QCOMPARE(tensors.size(), 21);
        QCOMPARE(tensors["model.norm.weight"]["dtype"], "bfloat16");
    }

    void an_existing_target_needs_force() {
        const TemporaryFolder folder;
        write_file(folder / "out/model.pt", "old");
        VERIFY_MENTIONS(convert(tiny_llama(), folder / "out").err, "already exists", "--force");
        QCOMPARE(names_in(folder / "out"), Names{"model.pt"});
        VERIFY_STATUS(convert(tiny_llama(), folder / "out", {"--force"}), 0);
        QCOMPARE(names_in(folder / "out"), names_in(tiny_llama()));
    }

    void a_refusal_changes_nothing_data() {
        QTest::addColumn<QString>("target");
        QTest::addColumn<Names>("options");
        QTest::addColumn<QString>("cause");
        QTest::newRow("onto the source") << "run/source" << Names{"--force"} << "overlaps";
        QTest::newRow("into the source") << "run/source/out" << Names{"--force"} << "overlaps";
        QTest::newRow("around the source") << "run" << Names{"--force"} << "overlaps";
        QTest::newRow("collision") << "out" << Names{"--rename", "[kv]_proj=kv_proj"} << "collide";
        QTest::newRow("unknown format") << "out" << Names{"--to", "safetensor"} << "safetensors";
        QTest::newRow("misleading suffix") << "out.pt" << Names{} << "--to torch";
        QTest::newRow("layout without shards") << "out" << Names{"--to", "torch", "--layout", "tp=2"} << "--to dcp";
        QTest::newRow("rules without layout") << "out" << Names{"--rules", "rules.json"} << "--layout";
        QTest::newRow("cast to integers") << "out" << Names{"--dtype", "int8"} << "int8";
        QTest::newRow("no memory") << "out" << Names{"--memory", "1k"} << "--memory";
    }
    void a_refusal_changes_nothing() {
        QFETCH(QString, target);
        QFETCH(Names, options);
        QFETCH(QString, cause);
        const TemporaryFolder folder;
        fs::create_directory(folder / "run");
        const fs::path source = folder.copy(tiny_llama(), "run/source");
        const Outcome refused = convert(source, folder / target.toStdString(), options);
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, cause.toStdString());
        QCOMPARE(names_in(folder.path()), Names{"run"});
        QVERIFY(snapshot_of(source) == snapshot_of(tiny_llama()));
    }

    void one_file_a_rank_needs_a_format() {
        const TemporaryFolder folder;
        VERIFY_MENTIONS(convert(corpus_folder() / "torch-fsdp-per-rank/actor", folder / "out").err, "--to");
    }

    void a_failed_write_leaves_the_old_target() {
        const TemporaryFolder folder;
        write_file(folder / "out/model.pt", "old");
        const Outcome failed = convert_under("ulimit -f 16", tiny_llama(), folder / "out", {"--force"});
        VERIFY_STATUS(failed, 2);
        VERIFY_MENTIONS(failed.err, "out/__0_0.distcp", "too large");
        QCOMPARE(names_in(folder.path()), Names{"out"});
        QCOMPARE(names_in(folder / "out"), Names{"model.pt"});
    }

    void a_checkpoint_may_have_more_files_than_can_be_open() {
        const TemporaryFolder folder;
        const Checkpoint source = checkpoint_with({"weight"}, {200, 3});
        write(source, "dcp", folder / "source", {Layout{Mesh::parse("fsdp=200")}});
        VERIFY_STATUS(convert_under("ulimit -n 64", folder / "source", folder / "out", {"--verify"}), 0);
        QCOMPARE(names_in(folder / "out").size(), 201U);
        QVERIFY(bytes_of(open_checkpoint(folder / "out").tensors.at(0)) == bytes_of(source.tensors[0]));
    }

    void ctrl_c_cleans_up_and_leaves_the_old_target() {
        const TemporaryFolder folder;
        write(checkpoint_of({broadcast_tensor("o_proj.weight", {200'000, 64})}), "safetensors", folder / "source");
        write_file(folder / "work/out/model.pt", "old");
        // Tiny tiles that are each cut 64 ways make a million writes, so the run is far from done when it is seen.
        QProcess process;
        process.start(built_program("shardwright").c_str(),
                      {"convert", (folder / "source").c_str(), (folder / "work/out").c_str(), "--to", "dcp", "--layout",
                       "tp=64", "--memory", "32KiB", "--force"});
        QVERIFY(process.waitForStarted());
        while (names_in(folder / "work").size() == 1) QVERIFY(!process.waitForFinished(1));
        QCOMPARE(::kill(static_cast<pid_t>(process.processId()), SIGINT), 0);
        QVERIFY(process.waitForFinished());

        QCOMPARE(process.exitStatus(), QProcess::CrashExit);  // It dies of the signal, so that a shell loop stops too.
        VERIFY_MENTIONS(process.readAllStandardError().toStdString(), "interrupted");
        QCOMPARE(names_in(folder / "work"), Names{"out"});
        QCOMPARE(names_in(folder / "work/out"), Names{"model.pt"});
    }
};

SHARDWRIGHT_SUITE(ConvertTest)

}  // namespace shardwright::test

#include "convert_test.moc"
