#include <cmath>

#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

Outcome run_with(Names command, const Names& more) {
    command.insert(command.end(), more.begin(), more.end());
    return run_cli(command);
}

}  // namespace

class ConvertOnRanksTest : public QObject {
    Q_OBJECT

private slots:
    void initTestCase() {
        if (!fs::exists(built_program("shardwright-worker"))) QSKIP("This build has no MPI.");
    }

    void ranks_write_the_bytes_that_one_process_writes_data() {
        QTest::addColumn<QString>("source");
        QTest::addColumn<QString>("options");
        QTest::newRow("dcp") << "dcp-fsdp2-tp" << "--layout fsdp=3 --verify";
        QTest::newRow("torch") << "dcp-dtypes" << "--to torch";
        QTest::newRow("hf") << "megatron-llama-tp2pp2" << "--to hf --dtype float16 --max-file-size 20K";
        QTest::newRow("megatron") << "megatron-llama-tp2pp2" << "--to megatron-legacy --layout tp=4 --weights-only";
        QTest::newRow("hdf5") << "dcp-fsdp2-tp" << "--to hdf5 --layout fsdp=2";
    }

    void ranks_write_the_bytes_that_one_process_writes() {
        QFETCH(QString, source);
        QFETCH(QString, options);
        Names words;
        for (const QString& word : options.split(' ')) words.push_back(word.toStdString());
        const fs::path from = corpus_folder() / source.toStdString() / "ckpt";
        const TemporaryFolder alone;
        const TemporaryFolder together;
        VERIFY_STATUS(run_with({"convert", from, alone / "out"}, words), 0);
        VERIFY_STATUS(run_with({"convert", from, together / "out", "--ranks", "3"}, words), 0);
        QCOMPARE(names_in(together.path()), Names{"out"});
        QVERIFY(snapshot_of(together.path()) == snapshot_of(alone.path()));
    }

    void ranks_merge_to_the_same_bytes_and_figures() {
        const fs::path given = corpus_folder().parent_path() / "lora" / "lora-dora";
        const TemporaryFolder folder;
        const Names command{"merge", "--json", given / "base", given / "adapter"};
        const Outcome alone = run_with(command, {folder / "alone"});
        const Outcome together = run_with(command, {folder / "together", "--ranks", "4"});
        VERIFY_STATUS(together, 0);
        QVERIFY(snapshot_of(folder / "together") == snapshot_of(folder / "alone"));
        const double update = alone.json()["update"].toDouble();
        QVERIFY(update > 0 && std::abs(together.json()["update"].toDouble() - update) < 1e-6 * update);
    }

    void a_rank_that_meets_damage_leaves_no_target() {
        const TemporaryFolder folder;
        const fs::path source = folder.copy(tiny_llama(), "source");
        const std::string name = "model.lm_head.weight";
        VERIFY_STATUS(
            run_cli({"convert", source, folder / "one.safetensors", "--to", "safetensors", "--include", name}), 0);
        const std::string numbers = read_file(folder / "one.safetensors");
        flip_bit_within(source / "__3_0.distcp", numbers.substr(numbers.size() - 16));
        const Outcome outcome = run_cli({"convert", source, folder / "out", "--ranks", "2"});
        VERIFY_STATUS(outcome, 2);
        VERIFY_MENTIONS(outcome.err, "ank ", "__3_0.distcp", "CRC");
        QCOMPARE(names_in(folder.path()), (Names{"one.safetensors", "source"}));
    }

    void options_of_ranks_need_a_number_of_ranks() {
        const TemporaryFolder folder;
        const Names command{"convert", tiny_llama(), folder / "out"};
        VERIFY_MENTIONS(run_with(command, {"--launcher", "srun"}).err, "--ranks");
        VERIFY_MENTIONS(run_with(command, {"--ranks", "0"}).err, "whole number from 1");
        QCOMPARE(names_in(folder.path()), Names());
    }
};

SHARDWRIGHT_SUITE(ConvertOnRanksTest)

}  // namespace shardwright::test

#include "convert_on_ranks_test.moc"
