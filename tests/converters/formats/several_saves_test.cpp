#include <fmt/format.h>

#include <QRegularExpression>
#include <algorithm>

#include "converters/training.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

Array seeded_array(std::string name, int seed, Dims shape = {4, 4}) {
    Dice dice(seed);
    return random_array(dice, std::move(name), DType::float32, std::move(shape));
}

/// In the format that the suffix of `file` names.
void save_arrays(const fs::path& file, const std::vector<Array>& arrays) {
    std::vector<Tensor> tensors(arrays.size());
    std::ranges::transform(arrays, tensors.begin(), tensor_of);
    fs::create_directories(file.parent_path());
    const fs::path suffix = file.extension();
    write(checkpoint_of(std::move(tensors)),
          suffix == ".safetensors" ? "safetensors"
          : suffix == ".h5"        ? "hdf5"
                                   : "torch",
          file);
}

Names harms_at(const fs::path& path) {
    Names codes;
    for (const Diagnostic& notice : open_checkpoint(path).notices) {
        if (notice.severity == Severity::harm) codes.emplace_back(notice.code.name());
    }
    return codes;
}

/// Saves a Llama as Meta does, and returns its whole tensors.
std::vector<Array> save_as_meta(const fs::path& folder, int ranks, int embedding_axis) {
    const std::vector<std::tuple<std::string, Dims, int>> cuts{{"tok_embeddings", {16, 8}, embedding_axis},
                                                               {"layers.0.attention.wq", {8, 8}, 0},
                                                               {"layers.0.attention.wk", {8, 8}, 0},
                                                               {"layers.0.attention.wo", {8, 8}, 1},
                                                               {"layers.0.feed_forward.w2", {8, 12}, 1},
                                                               {"layers.0.feed_forward.w3", {12, 8}, 0},
                                                               {"norm", {8}, -1},
                                                               {"output", {16, 8}, 0}};
    std::vector<Array> wholes;
    std::vector<std::vector<Array>> parts(ranks);
    for (const auto& [name, shape, axis] : cuts) {
        const Array& whole =
            wholes.emplace_back(seeded_array(name + ".weight", static_cast<int>(wholes.size()), shape));
        for (int rank = 0; rank < ranks; ++rank) {
            Box box = Box::whole(shape);
            if (axis >= 0) {
                box.shape[axis] /= ranks;
                box.origin[axis] = rank * box.shape[axis];
            }
            parts[rank].push_back({whole.name, whole.dtype, box.shape, whole.part(box)});
        }
    }
    for (int rank = 0; rank < ranks; ++rank) {
        save_arrays(folder / fmt::format("consolidated.0{}.pth", rank), parts[rank]);
    }
    write_file(folder / "params.json", R"({"dim": 8, "n_heads": 4})");
    return wholes;
}

}  // namespace

/// Folders whose files are not all of one whole save: ranks that disagree or are absent, and the remains of another.
class SeveralSavesTest : public QObject {
    Q_OBJECT

private slots:
    void copies_must_agree_unless_they_are_each_ranks_own_data() {
        QTest::addColumn<std::string>("name");
        QTest::addColumn<bool>("is_harm");
        for (const char* name : {"up.weight", "random.weight", "global_step"}) {
            QTest::newRow(name) << std::string(name) << true;
        }
        for (const char* name : {"bn.running_mean", "cuda_rng_state", "trainer.random_state"}) {
            QTest::newRow(name) << std::string(name) << false;
        }
    }
    void copies_must_agree_unless_they_are_each_ranks_own() {
        QFETCH(std::string, name);
        QFETCH(bool, is_harm);
        const TemporaryFolder folder;
        for (const int rank : {0, 1}) {
            save_arrays(folder / fmt::format("model_world_size_2_rank_{}.pt", rank),
                        {seeded_array("same", 7), seeded_array(name, rank)});
        }
        QCOMPARE(harms_at(folder.path()), is_harm ? Names{"replicas-differ"} : Names{});
    }

    void megatrons_copies_must_agree() {
        const TemporaryFolder folder;
        for (const int rank : {0, 1}) {
            save_arrays(folder / fmt::format("mp_rank_0{}/model_weights.ckpt", rank),
                        {seeded_array("decoder.final_layernorm.weight", rank, {4})});
        }
        write_file(folder / "model_config.yaml", "tensor_model_parallel_size: 2\n");
        QCOMPARE(harms_at(folder.path()), Names{"replicas-differ"});
    }

    void one_ranks_file_is_not_the_model_data() {
        QTest::addColumn<std::string>("pattern");
        for (const char* pattern : {"consolidated.0{}.pth", "model-00006-TP-00{}.safetensors", "rank{}.h5",
                                    "w_pp-rank-0-of-1_tp-rank-{}-of-2.safetensors", "model{}-mp2.safetensors",
                                    "tp_rank_0{}/model.safetensors", "model_shard{}.pt", "model.0{}.pth",
                                    "model-part-{}.safetensors", "pytorch_model_0{}.pt", "gpu{}.pt", "model_r{}.pt",
                                    "shard_{}/model.safetensors", "tensor_parallel_{}.pt"}) {
            QTest::newRow(pattern) << std::string(pattern);
        }
    }
    void one_ranks_file_is_not_the_model() {
        QFETCH(std::string, pattern);
        const TemporaryFolder folder;
        const auto file = [&](const char* set, int rank) {
            return folder / set / fmt::format(fmt::runtime(pattern), rank);
        };
        for (const int rank : {0, 1}) {
            save_arrays(file("parts", rank), {seeded_array("w", rank)});
            save_arrays(file("copies", rank), {seeded_array("w", 0), seeded_array("rng_state", rank)});
        }
        for (const int rank : {0, 1}) {
            QCOMPARE(harms_at(file("parts", rank)), Names{"one-rank-only"});
            QCOMPARE(harms_at(file("copies", rank)), Names{});
        }
    }

    void a_name_can_tell_of_absent_ranks_and_a_lora_rank_does_not() {
        const TemporaryFolder folder;
        for (int seed = 0;
             const char* name : {"w_tp-rank-0-of-2", "lora_rank8", "lora_rank16", "model_tp1", "model_tp2"}) {
            const fs::path file = folder / (name + std::string(".safetensors"));
            save_arrays(file, {seeded_array("w", ++seed)});
            QCOMPARE(harms_at(file), seed == 1 ? Names{"one-rank-only"} : Names{});
        }
    }

    void steps_and_ensembles_are_no_ranks() {
        for (const char* pattern : {"epoch_{}.pt", "model_{}.pt", "model_0{}.pt", "fold{}/model.safetensors",
                                    "pytorch_model_{}.pt", "run_gpu{}/model.safetensors", "model.{}.pt"}) {
            const TemporaryFolder folder;
            const auto file = [&](int number) { return folder / fmt::format(fmt::runtime(pattern), number); };
            for (const int number : {0, 1}) save_arrays(file(number), {seeded_array("w", number)});
            QCOMPARE(harms_at(file(0)), Names{});
        }
    }

    void metas_files_are_joined() {
        for (const int embedding_axis : {0, 1}) {
            const TemporaryFolder folder;
            const std::vector<Array> wholes = save_as_meta(folder.path(), 4, embedding_axis);
            for (const char* name : {".", "consolidated.02.pth"}) {
                const Checkpoint joined = open_checkpoint(folder / name);
                QCOMPARE(harms_at(folder / name), Names{});
                QCOMPARE(joined.tensors.size(), wholes.size());
                for (const Array& whole : wholes) {
                    QCOMPARE(joined.find_tensor(whole.name)->shape, whole.shape);
                    QVERIFY(bytes_of(*joined.find_tensor(whole.name)) == whole.bytes);
                }
            }
            for (const char* rank : {"1", "2", "3"}) fs::remove(folder / fmt::format("consolidated.0{}.pth", rank));
            VERIFY_REFUSED(open_checkpoint(folder / "consolidated.00.pth").require_sound(), "ranks 1 to 3");
        }
    }

    void missing_ranks_are_given_as_ranges_data() {
        QTest::addColumn<QString>("original");
        QTest::addColumn<QString>("lost");
        QTest::addColumn<QString>("said");
        QTest::newRow("verl") << "torch-fsdp-per-rank/actor" << "rank_[23]" << "ranks 2 to 3 are missing: 2 of the 4";
        QTest::newRow("DCP") << "dcp-fsdp2/ckpt" << "__[023]_" << "ranks 0 and 2 to 3";
        QTest::newRow("HDF5") << "hdf5-sharded/ckpt" << "rank-0000[12]" << "ranks 1 to 2";
        QTest::newRow("ZeRO") << "deepspeed-11-ranks/run/global_step2" << "pp_rank_([4-9]|10)_" << "ranks 4 to 10";
        QTest::newRow("ZeRO's first node")
            << "deepspeed-11-ranks/run/global_step2" << "pp_rank_[0-3]_" << "ranks 0 to 3";
        QTest::newRow("mp_rank") << "megatron-llama-legacy-tp2pp2/ckpt/iter_0000010" << "_001"
                                 << "'mp_rank_00_001/model_optim_rng.pt' to 'mp_rank_01_001/";
        QTest::newRow("a set") << "safetensors-llama-sharded/ckpt" << "0000[34]-of" << "2 of the 4 files";
    }
    void missing_ranks_are_given_as_ranges() {
        QFETCH(QString, original);
        QFETCH(QString, lost);
        QFETCH(QString, said);
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(corpus_folder() / original.toStdString(), "copy");
        for (const std::string& name : names_in(copy)) {
            if (QString::fromStdString(name).contains(QRegularExpression(lost))) fs::remove_all(copy / name);
        }
        VERIFY_REFUSED(open_checkpoint(copy).require_sound(), said.toStdString());
    }

    void one_file_beside_a_set_is_two_saves_data() {
        QTest::addColumn<std::string>("original");
        QTest::addColumn<std::string>("file");
        QTest::newRow("safetensors") << std::string("safetensors-llama-sharded/ckpt")
                                     << std::string("model.safetensors");
        QTest::newRow("torch") << std::string("torch-hf-bin-index/model") << std::string("pytorch_model.bin");
    }
    void one_file_beside_a_set_is_two_saves() {
        QFETCH(std::string, original);
        QFETCH(std::string, file);
        const TemporaryFolder folder;
        const fs::path both = folder.copy(corpus_folder() / original, "both");
        save_arrays(both / file, {seeded_array("other", 0)});
        QCOMPARE(harms_at(both), Names{"two-saves"});
        QCOMPARE(names_of(open_checkpoint(both)), Names{"other"});
        QCOMPARE(harms_at(both / file), Names{});
        QCOMPARE(harms_at(both / (file + ".index.json")), Names{});
        for (const std::string& name : names_in(both)) {
            if (name.find("-of-") != std::string::npos) fs::remove(both / name);
        }
        QCOMPARE(harms_at(both), Names{});
    }

    void a_second_dcp_index_is_two_saves() {
        for (const char* name : {".metadata.tmp", "__0.metadata"}) {
            const TemporaryFolder folder;
            const fs::path both = folder.copy(corpus_folder() / "dcp-fsdp2/ckpt", "both");
            fs::copy(both / ".metadata", both / name);
            QCOMPARE(harms_at(both), Names{"two-saves"});
        }
    }

    void whatever_reads_a_file_holds_it_to_the_manifest() {
        const TemporaryFolder folder;
        const fs::path sound = corpus_folder() / "megatron-llama-tp1pp4/ckpt/iter_0000010";
        const fs::path step = folder.copy(sound, "iter_0000010");
        // No shard lies in these bytes, so every CRC-32 still holds.
        write_file(step / "__1_0.distcp", read_file(step / "__1_0.distcp") + "?");
        try {
            write(open_checkpoint(step), "dcp", folder / "out");
            QFAIL("it was converted");
        } catch (const Error& error) {
            QVERIFY(error.has("wrong-file-checksum"));
        }
        QVERIFY(!fs::exists(folder / "out"));
        VERIFY_REFUSED(training::Checkpointer().load_plain(step), "__1_0.distcp", "integrity.json");
        training::State state;
        VERIFY_REFUSED(training::Checkpointer().load(state, step, {.strictness = training::Strictness::ignore_all}),
                       "__1_0.distcp", "integrity.json");
        for (const Outcome& outcome : {run_cli({"stats", step}), run_cli({"diff", step, sound})}) {
            QVERIFY(outcome.status > 0);
            VERIFY_MENTIONS(outcome.err, "__1_0.distcp", "integrity.json");
        }
    }
};

SHARDWRIGHT_SUITE(SeveralSavesTest)

}  // namespace shardwright::test

#include "several_saves_test.moc"
