#include <QCryptographicHash>

#include "tests/converters/trainers/run_folders.h"
#include "tests/support/program.h"

namespace shardwright::test {
namespace {

using runs::Resumption;

Resumption resume_deeply(const fs::path& run) {
    Progress progress;
    const Engine engine({}, progress);
    return resume({.run = run}, &engine);
}

/// A float32 tensor of ones but for its last element.
Tensor ones_but(std::string name, float last, Dims shape = {8, 8}) {
    std::vector<float> numbers(static_cast<std::size_t>(volume(shape)), 1);
    numbers.back() = last;
    const std::string bytes(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float));
    return tensor_of({std::move(name), DType::float32, std::move(shape), bytes});
}

void write_integrity(const fs::path& step) {
    std::string files;
    for (const auto& [name, content] : snapshot_of(step)) {
        const QByteArray hash =
            QCryptographicHash::hash(QByteArray::fromStdString(content), QCryptographicHash::Sha256);
        files += fmt::format(R"({}"{}": "{}")", files.empty() ? "" : ", ", name, hash.toHex().toStdString());
    }
    write_file(step / "integrity.json", R"({"algorithm": "sha256", "files": {)" + files + "}}");
}

}  // namespace

class BrokenStepsTest : public QObject {
    Q_OBJECT

private slots:
    void missing_and_short_files_are_named_and_passed_over() {
        const RunFolder run;
        run.add_dcp("step-1");
        fs::remove(run.add_dcp("step-2") / "__1_0.distcp");
        cut_in_half(run.add_dcp("step-3") / "__2_0.distcp");
        cut_in_half(run.add_dcp("step-4") / ".metadata");
        const Resumption result = resume({.run = run.path()});
        QCOMPARE(result.step, 1);
        VERIFY_MENTIONS(passed_over(result), "step-2/__1_0.distcp is missing", "step-3/__2_0.distcp is truncated",
                        "step-4: damaged");

        fs::remove_all(run / "step-1");
        VERIFY_REFUSED(resume({.run = run.path(), .ignore_no_checkpoint = true}), "no step that is finished and sound",
                       "step-4");
        VERIFY_REFUSED(resume({.run = run.path(), .step = 2}), "__1_0.distcp is missing");
    }

    void a_damaged_last_gives_way_to_an_older_last_and_then_to_any_step() {
        const RunFolder run;
        const fs::path older = run.add_nemo("m-step=5-last");
        const fs::path best = run.add_nemo("m-step=7");
        cut_in_half(run.add_nemo("m-step=9-last") / "weights/__0_0.distcp");
        QCOMPARE(resume({.run = run.path()}).path, older);
        fs::remove(older / "weights/__0_0.distcp");
        const Resumption result = resume({.run = run.path()});
        QCOMPARE(result.path, best);
        VERIFY_MENTIONS(passed_over(result), "m-step=9-last: damaged", "m-step=5-last: damaged");
    }

    void a_trainers_step_needs_its_model_and_its_optimizer() {
        const RunFolder run;
        run.add_trainer_step("checkpoint-1");
        cut_in_half(run.add_trainer_step("checkpoint-2") / "optimizer.pt");
        fs::remove(run.add_trainer_step("checkpoint-3") / "optimizer.pt");
        run.add("checkpoint-4/optimizer.pt", "torch-state-dict/model.pt");
        write_file(run / "checkpoint-4/trainer_state.json", "{}");
        const Resumption result = resume({.run = run.path()});
        QCOMPARE(result.step, 1);
        VERIFY_MENTIONS(passed_over(result), "checkpoint-2/optimizer.pt", "no optimizer.pt", "no model file");
    }

    void a_short_last_file_gives_way_to_the_newest_other() {
        const RunFolder run;
        const fs::path sound = run.add_ckpt("epoch=1-step=4.ckpt");
        cut_in_half(run.add_ckpt("last.ckpt"));
        write_file(run / "epoch=2-step=8.ckpt", "");
        const Resumption result = resume({.run = run.path()});
        QCOMPARE(result.path, sound);
        VERIFY_MENTIONS(passed_over(result), "last.ckpt: damaged", "step=8.ckpt: unfinished");
    }

    void a_step_in_no_known_format_is_taken_only_if_all_are_so() {
        const RunFolder run;
        write_file(run / "iter_0000020/weights.xyz", "?");
        write_file(run / "iter_0000030/weights.xyz", "?");
        const Resumption unknown = resume({.run = run.path()});
        QCOMPARE(unknown.step, 30);
        QCOMPARE(passed_over(unknown), "");
        VERIFY_MENTIONS(text_of(unknown.warnings), "could not be checked");

        run.add_dcp("iter_0000010");
        const Resumption known = resume({.run = run.path()});
        QCOMPARE(known.step, 10);
        VERIFY_MENTIONS(passed_over(known), "iter_0000030", "known format");
    }

    void only_a_deep_look_finds_a_flipped_bit() {
        const RunFolder run;
        run.add_dcp("step-1");
        corrupt_a_tensor(run.add_dcp("step-2"));
        QCOMPARE(resume({.run = run.path()}).step, 2);
        const Resumption deep = resume_deeply(run.path());
        QCOMPARE(deep.step, 1);
        VERIFY_MENTIONS(passed_over(deep), "step-2", "checksum");
    }

    void only_numbers_that_spoil_training_count_data() {
        constexpr float nan = std::numeric_limits<float>::quiet_NaN();
        constexpr float infinity = std::numeric_limits<float>::infinity();
        QTest::addColumn<std::string>("name");
        QTest::addColumn<float>("number");
        QTest::addColumn<int>("taken");
        QTest::newRow("NaN weight") << std::string("model.up.weight") << nan << 1;
        QTest::newRow("infinite weight") << std::string("model.up.weight") << -infinity << 1;
        QTest::newRow("NaN moment") << std::string("optimizer.state.up.exp_avg") << nan << 1;
        QTest::newRow("mask") << std::string("model.attn.bias") << -infinity << 2;
        QTest::newRow("metric") << std::string("callbacks.best_score") << nan << 2;
    }
    void only_numbers_that_spoil_training_count() {
        QFETCH(std::string, name);
        QFETCH(float, number);
        QFETCH(int, taken);
        const RunFolder run;
        run.add_dcp("step-1");
        write(checkpoint_of({ones_but("model.w", 1), ones_but(name, number)}), "dcp", run / "step-2");
        QCOMPARE(resume_deeply(run.path()).step, taken);
        QCOMPARE(resume({.run = run.path()}).step, 2);
    }

    void zero_filled_weights_are_passed_over_as_validate_fails_them() {
        const RunFolder run;
        const auto zeros = [](const char* name) {
            return tensor_of({name, DType::float32, {8, 8}, std::string(256, '\0')});
        };
        write(checkpoint_of({ones_but("up.weight", 2), zeros("up.lora_B.weight")}), "dcp", run / "step-1");
        write(checkpoint_of({zeros("up.weight"), ones_but("up.lora_B.weight", 2)}), "dcp", run / "step-2");
        VERIFY_STATUS(run_cli({"validate", run / "step-1"}), 0);
        VERIFY_STATUS(run_cli({"validate", run / "step-2"}), 1);
        const Resumption result = resume_deeply(run.path());
        QCOMPARE(result.step, 1);
        VERIFY_MENTIONS(passed_over(result), "step-2", "'up.weight'", "zeros");
    }

    void reading_ends_when_the_time_is_up_and_has_the_weights_first() {
        const RunFolder run;
        Checkpoint step = checkpoint_of({broadcast_tensor("optimizer.exp_avg", {1 << 24, 1 << 24}), ones_but("w", 1)});
        Progress progress;
        const Engine engine({}, progress);
        const runs::Coverage coverage = runs::read_step({&step, 1}, {&engine, std::chrono::milliseconds(500)});
        QVERIFY(!coverage.is_complete);
        QCOMPARE(coverage.weights_read, 256);
        QVERIFY(coverage.read < coverage.total);
        VERIFY_MENTIONS(coverage.describe(), "all 256 B of its weights", "unchecked");
        QCOMPARE(error_of([&] { progress.throw_if_cancelled(); }), "(no error)");
        progress.cancel();
        VERIFY_REFUSED(runs::read_step({&step, 1}, {&engine, std::chrono::milliseconds(500)}), "cancelled");
    }

    void no_run_starts_anew_over_checkpoints_data() {
        QTest::addColumn<std::string>("name");
        QTest::addColumn<std::string>("original");
        QTest::newRow("a folder") << std::string("best") << std::string("dcp-fsdp2/ckpt");
        QTest::newRow("a model") << std::string("final") << std::string("safetensors-llama-sharded/ckpt");
        QTest::newRow("further down") << std::string("saves/a/best.pt") << std::string("torch-state-dict/model.pt");
    }
    void no_run_starts_anew_over_checkpoints() {
        QFETCH(std::string, name);
        QFETCH(std::string, original);
        const RunFolder run;
        write_file(run / "logs/train.log", "loss 2.5");
        write_file(run / "tokens/train.bin", "not a checkpoint");
        const fs::path base = run.add_dcp("pretrained");
        QCOMPARE(resume({.run = run.path(), .restore = base}).start, runs::Start::restore);
        run.add(name, original);
        try {
            std::ignore = resume({.run = run.path(), .ignore_no_checkpoint = true, .restore = base});
            QFAIL("it started anew");
        } catch (const Error& error) {
            QVERIFY(error.has("unknown-steps"));
            VERIFY_MENTIONS(error.what(), name.substr(0, name.find('/')));
        }
    }

    void a_verl_step_opens_as_its_actor() {
        const RunFolder run;
        for (const std::string step : {"global_step_10", "global_step_20"}) {
            run.add(step + "/actor", "torch-fsdp-per-rank/actor");
            run.add(step + "/data.pt", "torch-state-dict/model.pt");
        }
        write_file(run / "latest_checkpointed_iteration.txt", "10");
        QCOMPARE(resume({.run = run.path()}).step, 10);
        const Checkpoint step = open_checkpoint(run / "global_step_20");
        QVERIFY(names_of(select(step, {.include = {"dataloader"}})).size() > 1);
        QCOMPARE(names_of(select(step, {.exclude = {"dataloader"}})),
                 names_of(open_checkpoint(run / "global_step_20/actor")));
        fs::remove(run / "global_step_20/actor/model_world_size_4_rank_1.pt");
        VERIFY_REFUSED(open_checkpoint(run / "global_step_20").require_sound(), "rank_1.pt is missing");
    }

    void damage_to_a_trainers_zero_files_spares_only_the_weights() {
        const RunFolder run;
        const fs::path step = run.add_trainer_step("checkpoint-2");
        const fs::path tag = run.add("checkpoint-2/global_step2", "deepspeed-stage2/run/global_step2");
        write_file(step / "latest", "global_step2");
        QVERIFY(open_checkpoint(step).damage.empty());
        VERIFY_STATUS(run_cli({"validate", step}), 0);
        run.add("checkpoint-2/pytorch_model_fsdp.bin", "torch-state-dict/model.pt");
        corrupt_a_tensor(run.add_dcp("checkpoint-2/optimizer_0"));
        VERIFY_STATUS(run_cli({"validate", step}), 1);
        const std::string last = names_in(tag).back();
        fs::remove(tag / last);
        VERIFY_REFUSED(open_checkpoint(step).require_sound(), last);
        QVERIFY(select(open_checkpoint(step), {.weights_only = true}).damage.empty());
    }

    void loose_state_does_not_stand_for_weights_further_down() {
        const RunFolder step;
        step.add("unet", "safetensors-llama-sharded/ckpt");
        write(checkpoint_with({"state.0.exp_avg"}), "torch", step / "optimizer.bin");
        const Checkpoint opened = open_checkpoint(step.path());
        QCOMPARE(names_of(select(opened, {.weights_only = true})), names_of(open_checkpoint(step / "unet")));
        QVERIFY(opened.find_tensor("optimizer.state.0.exp_avg") != nullptr);
    }

    void accelerates_step_is_finished_by_its_generators_states() {
        const RunFolder run;
        for (const char* name : {"checkpoint-1", "checkpoint-2"}) run.add(name, "safetensors-llama-sharded/ckpt");
        write_file(run / "checkpoint-1/random_states_0.pkl", "?");
        QCOMPARE(resume({.run = run.path()}).step, 1);
    }

    void a_deep_look_covers_the_optimizers_file() {
        const RunFolder run;
        run.add_trainer_step("checkpoint-1");
        corrupt_a_tensor(run.add_trainer_step("checkpoint-2") / "optimizer.pt");
        QCOMPARE(resume({.run = run.path()}).step, 2);
        QCOMPARE(resume_deeply(run.path()).step, 1);
    }

    void megatrons_own_integrity_json_holds() {
        const RunFolder folder;
        const fs::path run = folder.add("run", "megatron-llama-tp1pp4/ckpt");
        QCOMPARE(resume_deeply(run).step, 10);
        const fs::path metadata = run / "iter_0000010/metadata.json";
        write_file(metadata, read_file(metadata) + " ");
        QCOMPARE(resume({.run = run}).step, 10);
        VERIFY_REFUSED(resume_deeply(run), "metadata.json", "integrity.json");
    }

    void a_deep_look_holds_every_file_to_integrity_json() {
        const RunFolder run;
        for (const char* name : {"iter_0000010", "iter_0000020", "iter_0000030"}) {
            write_file(run.add_dcp(name) / "run_config.yaml", "seed: 1");
            write_file(run / name / "empty", "");
            write_integrity(run / name);
        }
        write_file(run / "iter_0000020/run_config.yaml", "seed: 2");
        fs::remove(run / "iter_0000030/run_config.yaml");
        QCOMPARE(resume({.run = run.path()}).step, 20);
        const Resumption deep = resume_deeply(run.path());
        QCOMPARE(deep.step, 10);
        VERIFY_MENTIONS(passed_over(deep), "iter_0000020/run_config.yaml", "integrity.json",
                        "iter_0000030/run_config.yaml is missing");
    }
};

SHARDWRIGHT_SUITE(BrokenStepsTest)

}  // namespace shardwright::test

#include "broken_steps_test.moc"
