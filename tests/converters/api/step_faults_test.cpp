#include "converters/formats/torch/archive.h"
#include "converters/shardwright.h"
#include "tests/converters/trainers/run_folders.h"
#include "tests/support/program.h"

namespace shardwright::test {

/// What must not become a step for other ranks, and what must.
class StepFaultsTest : public QObject {
    Q_OBJECT

    static fs::path step_of(const std::string& trainer) {
        return trainers_folder() / trainer / "run" / (trainer.starts_with("verl") ? "global_step_5" : "checkpoint-5");
    }

    static void damage_largest_storage(const fs::path& file) {
        const std::vector<FileChecksum> storages = torch::storage_checksums(open_file(file));
        const auto largest = std::ranges::max_element(storages, {}, [](const auto& one) { return one.file->size(); });
        flip_bit_within(file, largest->file->head(32));
    }

private slots:
    void a_copied_file_is_held_to_its_checksums() {
        for (const char* name : {"optimizer.bin", "pytorch_model_fsdp.bin"}) {
            const TemporaryFolder folder;
            const fs::path step = folder.copy(step_of("trainer-fsdp-full"), "checkpoint-5");
            damage_largest_storage(step / name);
            const Outcome outcome = run_cli({"convert", step, folder / "out", "--layout", "fsdp=4"});
            VERIFY_STATUS(outcome, 2);
            VERIFY_MENTIONS(outcome.err, name, "CRC-32");
            QVERIFY(!fs::exists(folder / "out"));
        }
    }

    void zeros_working_weights_are_checked_too() {
        const TemporaryFolder folder;
        const fs::path step = folder.copy(step_of("trainer-deepspeed"), "checkpoint-5");
        VERIFY_STATUS(run_cli({"validate", step / "global_step5"}), 0);
        damage_largest_storage(step / "global_step5/mp_rank_00_model_states.pt");
        VERIFY_STATUS(run_cli({"validate", step}), 1);
        VERIFY_STATUS(run_cli({"validate", step / "global_step5"}), 1);
        QVERIFY(run_cli({"resume", folder.path(), "--deep"}).status != 0);
    }

    void a_layout_alone_makes_a_step() {
        const TemporaryFolder folder;
        const Outcome outcome = run_cli({"convert", step_of("trainer-fsdp"), folder / "one", "--layout", "fsdp=1"});
        VERIFY_STATUS(outcome, 0);
        VERIFY_MENTIONS(outcome.out + outcome.err, "2 times what it was");
        QVERIFY(fs::exists(folder / "one/rng_state.pth"));
        VERIFY_STATUS(run_cli({"convert", step_of("verl-megatron"), folder / "verl", "--layout", "tp=2"}), 0);
    }

    void a_script_may_have_put_a_file_into_zeros_tag() {
        const TemporaryFolder folder;
        const fs::path tag = folder.copy(step_of("trainer-deepspeed") / "global_step5", "global_step5");
        fs::copy(step_of("trainer-deepspeed") / "scheduler.pt", tag);
        VERIFY_STATUS(run_cli({"convert", tag, folder / "out", "--layout", "dp=3"}), 0);
        QCOMPARE(read_file(folder / "out/global_step5/scheduler.pt"), read_file(tag / "scheduler.pt"));
    }

    void what_the_trainer_would_not_resume_is_refused_data() {
        QTest::addColumn<std::string>("trainer");
        QTest::addColumn<Names>("options");
        QTest::addColumn<std::string>("cause");
        const auto add = [](const char* name, const char* trainer, const Names& options, const char* cause) {
            QTest::newRow(name) << std::string(trainer) << options << std::string(cause);
        };
        add("tp", "verl-megatron", {"--layout", "tp=3"}, "tp=3");
        add("pp", "verl-megatron", {"--layout", "pp=2"}, "pp=2");
        add("only the actor", "verl-ppo", {"--layout", "fsdp=4", "--dtype", "bf16"}, "critic/");
        add("no head", "trainer-plain", {"--layout", "dp=2", "--exclude", "lm_head*"}, "model-incomplete");
    }
    void what_the_trainer_would_not_resume_is_refused() {
        QFETCH(const std::string, trainer);
        QFETCH(const Names, options);
        QFETCH(const std::string, cause);
        const TemporaryFolder folder;
        Names words{"convert", step_of(trainer), folder / "out"};
        words.insert(words.end(), options.begin(), options.end());
        const Outcome outcome = run_cli(words);
        VERIFY_STATUS(outcome, 2);
        VERIFY_MENTIONS(outcome.err, cause);
    }

    void a_published_model_is_no_step() {
        const TemporaryFolder folder;
        const fs::path model = folder.copy(step_of("trainer-plain"), "published");
        fs::remove(model / "optimizer.pt");
        VERIFY_MENTIONS(run_cli({"convert", model, folder / "out", "--to", "trainer"}).err, "state-lost");
    }
};

SHARDWRIGHT_SUITE(StepFaultsTest)

}  // namespace shardwright::test

#include "step_faults_test.moc"
