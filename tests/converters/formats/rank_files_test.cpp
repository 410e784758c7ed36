#include <fmt/format.h>

#include "core/checkpoint/value_builder.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

/// Saves in which each rank wrote files of its own.
namespace shardwright::test {
namespace {

fs::path titan_step(std::string_view manager) {
    return corpus_folder() / fmt::format("../trainers/torchtitan-{}/run/step-10", manager);
}

/// One weight that all ranks have, and under `name` the rank's own number.
void save_with_own_number(const fs::path& file, const std::string& name, int rank) {
    Checkpoint checkpoint = checkpoint_with({"w"});
    ValueBuilder builder;
    const ValueBuilder::Id number = builder.integer(100 + rank);
    checkpoint.items.push_back(make_item({name, {}, 1}, std::move(builder).finish(number)));
    write(std::move(checkpoint), "torch", file);
}

}  // namespace

class RankFilesTest : public QObject {
    Q_OBJECT

private slots:
    void every_ranks_own_value_reaches_the_target() {
        const TemporaryFolder folder;
        fs::create_directory(folder / "in");
        for (const int rank : {0, 1, 2}) {
            save_with_own_number(folder / fmt::format("in/model_world_size_3_rank_{}.pt", rank), "position", rank);
        }
        VERIFY_STATUS(run_cli({"convert", folder / "in", folder / "out", "--to", "dcp"}), 0);
        QCOMPARE(run_cli({"ls", folder / "out", "--json"}).json()["values"].toObject(),
                 (QJsonObject{{"position.rank_0", 100}, {"position.rank_1", 101}, {"position.rank_2", 102}}));
    }

    void ranks_at_different_steps_are_refused() {
        for (const char* set : {"model", "train_state"}) {
            const TemporaryFolder folder;
            for (const int rank : {0, 1}) {
                save_with_own_number(folder / fmt::format("{}_world_size_2_rank_{}.pt", set, rank), "step", rank);
            }
            const TemporaryFolder target;
            QCOMPARE(refusal_of([&] { write(open_checkpoint(folder.path()), "dcp", target / "out"); }),
                     "replicas-differ");
        }
    }

    void torch_checkpointing_holds_what_dcp_holds_of_the_same_training() {
        QCOMPARE(fingerprint_of(titan_step("checkpointing")), fingerprint_of(titan_step("dcp")));
        QCOMPARE(fingerprint_of(titan_step("checkpointing") / "metadata.pkl"), fingerprint_of(titan_step("dcp")));
    }

    void torch_checkpointing_needs_each_of_its_files_whole() {
        const TemporaryFolder folder;
        const fs::path step = folder.copy(titan_step("checkpointing"), "step");
        for (const std::string& name : names_in(step)) {
            const std::string content = read_file(step / name);
            fs::remove(step / name);
            QVERIFY2(!open_checkpoint(step).damage.empty(), name.c_str());
            write_file(step / name, content.substr(0, content.size() / 2));
            QVERIFY2(!open_checkpoint(step).damage.empty(), name.c_str());
            write_file(step / name, content);
        }
        QVERIFY(open_checkpoint(step).damage.empty());
    }

    void numbered_files_of_whole_tensors_are_not_taken_for_ranks() {
        const TemporaryFolder folder;
        for (const int epoch : {0, 1}) {
            for (const char* item : {"model", "optimizer"}) {
                save_with_own_number(folder / fmt::format("{}_{}.pt", item, epoch), "epoch", epoch);
            }
        }
        QCOMPARE(names_of(open_checkpoint(folder / "model_1.pt")), (Names{"w", "epoch"}));
    }
};

SHARDWRIGHT_SUITE(RankFilesTest)

}  // namespace shardwright::test

#include "rank_files_test.moc"
