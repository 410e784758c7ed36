#include "tests/converters/trainers/run_folders.h"

namespace shardwright::test {
namespace {

/// "NAME NUMBER" for each step, oldest first, with " unfinished" where it is.
Names steps_of(const fs::path& folder) {
    Names lines;
    const runs::Run run = runs::find_run(runs::folder_at(folder)).value_or(runs::Run{});
    for (const runs::Step& step : run.steps) {
        lines.push_back(fmt::format("{} {}{}", step.name, step.number.value_or(-1),
                                    runs::why_unfinished(step).empty() ? "" : " unfinished"));
    }
    return lines;
}

std::string resumed(const fs::path& folder) {
    return resume({.run = folder}).path.lexically_relative(folder);
}

void add_orbax_step(const fs::path& step, const std::string& commit_time) {
    write_file(step / "default/_METADATA", "{}");
    write_file(step / "_CHECKPOINT_METADATA",
               R"({"commit_timestamp_nsecs": )" + commit_time + R"(, "custom_metadata": {"loss": NaN}})");
}

}  // namespace

class ConventionsTest : public QObject {
    Q_OBJECT

private slots:
    void nemo_steps_go_by_number_and_need_their_metadata() {
        const RunFolder run;
        run.add_nemo("m--val_loss=1.25-step=100");
        run.add_nemo("m--val_loss=2.50-step=20");
        fs::remove(run.add_nemo("m--val_loss=0.5-step=300-last") / "weights/metadata.json");
        fs::remove(run.add_nemo("m--val_loss=0.5-step=400-last") / "weights/.metadata");
        fs::create_directory(run / "logs");
        QCOMPARE(steps_of(run.path()), (Names{"m--val_loss=2.50-step=20 20", "m--val_loss=1.25-step=100 100",
                                              "m--val_loss=0.5-step=300-last 300 unfinished",
                                              "m--val_loss=0.5-step=400-last 400 unfinished"}));
    }

    void one_odd_name_does_not_hide_the_newer_steps_data() {
        QTest::addColumn<QString>("odd");
        for (const char* odd : {"last", "checkpoint-50", "global_step50", "step-50"}) QTest::newRow(odd) << odd;
    }
    void one_odd_name_does_not_hide_the_newer_steps() {
        QFETCH(QString, odd);
        const RunFolder run;
        for (const std::string& name : Names{"step_100", "step_200", odd.toStdString()}) run.add_dcp(name);
        QCOMPARE(resumed(run.path()), "step_200");
    }

    void a_folder_of_samples_does_not_make_a_lightning_run_nemos() {
        const RunFolder run;
        run.add_ckpt("epoch=1-step=4.ckpt");
        write_file(run / "samples-epoch=2/0.png", "");
        QCOMPARE(resumed(run.path()), "epoch=1-step=4.ckpt");
    }

    void steps_of_ones_own_loop_may_be_bare_numbers_or_hold_torch_files() {
        const RunFolder run;
        for (const char* name : {"a/90", "a/100", "c/step_1/optim", "c/step_2/optim"}) run.add_dcp(name);
        run.add("b/step-7/model.pt", "torch-state-dict/model.pt");
        fs::remove(run / "c/step_2/optim/.metadata");
        QCOMPARE(resumed(run / "a"), "100");
        QCOMPARE(resumed(run / "b"), "step-7");
        QCOMPARE(steps_of(run / "c"), (Names{"step_1 1", "step_2 2 unfinished"}));
    }

    void a_megatron_step_without_its_commit_mark_is_unfinished_and_a_stray_file_is_no_model() {
        const RunFolder run;
        for (const char* name : {"iter_0000010", "iter_0000020"}) {
            run.add(name, "megatron-llama-tp2pp2/ckpt/iter_0000010");
        }
        fs::remove(run / "iter_0000020/metadata.json");
        run.add("data_index.pt", "torch-state-dict/model.pt");
        QCOMPARE(steps_of(run.path()), (Names{"iter_0000010 10", "iter_0000020 20 unfinished"}));
        QCOMPARE(open_checkpoint(run.path()).label, (run / "iter_0000010").string());
    }

    void a_trainer_step_with_a_cut_state_or_a_zeroed_optimizer_is_passed_over() {
        const RunFolder run;
        run.add_trainer_step("checkpoint-1");
        write_file(run.add_trainer_step("checkpoint-2") / "trainer_state.json", "{\n  \"log\": [\n    {\n    }");
        write_file(run.add_trainer_step("checkpoint-3") / "optimizer.pt", std::string(5000, '\0'));
        QCOMPARE(resumed(run.path()), "checkpoint-1");
    }

    void a_nemo_name_without_a_step_gets_the_saved_one() {
        const RunFolder run;
        run.add("m-epoch=0-last", "nemo-run/llama/checkpoints/llama--val_loss=2.71-step=49-consumed_samples=400.0");
        QCOMPARE(steps_of(run.path()), Names{"m-epoch=0-last 50"});
    }

    void a_last_link_is_as_finished_as_what_it_leads_to() {
        const RunFolder run;
        run.add_nemo("m-step=7");
        fs::create_directory_symlink("m-step=7", run / "last");
        QCOMPARE(resumed(run.path()), "last");
        run.mark_unfinished("m-step=7");
        QCOMPARE(steps_of(run.path()), (Names{"m-step=7 7 unfinished", "last 7 unfinished"}));
        fs::remove_all(run / "m-step=7");
        VERIFY_REFUSED(resumed(run.path()), "leads nowhere");
    }

    void the_newest_version_folder_stands_for_the_run() {
        const RunFolder run;
        const fs::path earlier = run.add_nemo("2025-01-31_09-30-00/checkpoints/m-step=900-last");
        run.add_nemo("2025-02-01_08-00-00/checkpoints/m-step=50-last");
        fs::create_directories(run / "2025-02-02_08-00-00/checkpoints");
        QCOMPARE(resumed(run.path()), "2025-02-01_08-00-00/checkpoints/m-step=50-last");
        VERIFY_MENTIONS(text_of(resume({.run = run.path()}).warnings), "2 versions");
        QCOMPARE(resume({.run = run.path(), .step = 900}).path, earlier);

        run.add_nemo("mistral/checkpoints/m-step=1-last");
        VERIFY_REFUSED(resumed(run.path()), "several runs", "mistral");
    }

    void megatron_goes_by_its_tracker() {
        const RunFolder run;
        for (const char* name : {"iter_0000090", "iter_0000100", "iter_0000110", "release"}) run.add_dcp(name);
        QCOMPARE(resumed(run.path()), "iter_0000110");

        const fs::path tracker = run / "latest_checkpointed_iteration.txt";
        write_file(tracker, "100\n");
        QCOMPARE(steps_of(run.path()),
                 (Names{"release -1", "iter_0000090 90", "iter_0000100 100", "iter_0000110 110 unfinished"}));
        QCOMPARE(resumed(run.path()), "iter_0000100");
        VERIFY_MENTIONS(passed_over(resume({.run = run.path()})), "iter_0000110", "rolled back");
        QCOMPARE(resume({.from = run / "iter_0000110"}).step, 110);

        write_file(tracker, "release");
        QCOMPARE(resumed(run.path()), "release");
    }

    void a_tracker_that_is_of_no_use_is_named() {
        const RunFolder run;
        const fs::path tracker = run / "latest_checkpointed_iteration.txt";
        write_file(tracker, "20");
        VERIFY_REFUSED(resume({.run = run.path(), .ignore_no_checkpoint = true}), "iter_0000020", "not there");
        run.add_dcp("iter_0000010");
        QCOMPARE(resumed(run.path()), "iter_0000010");
        VERIFY_MENTIONS(text_of(resume({.run = run.path()}).warnings), "iter_0000020", "not there");
        write_file(tracker, "");
        VERIFY_MENTIONS(text_of(resume({.run = run.path()}).warnings), "names no step");
    }

    void megatron_bridge_prefers_its_train_state() {
        const RunFolder run;
        for (const char* name : {"iter_0000010", "iter_0000020", "iter_0000030"}) run.add_dcp(name);
        write_file(run / "latest_checkpointed_iteration.txt", "10");
        const Tensor step = tensor_of({"step", DType::int64, {}, std::string("\x14\0\0\0\0\0\0\0", 8)});
        write(checkpoint_of({step}), "torch", run / "latest_train_state.pt");
        QCOMPARE(resumed(run.path()), "iter_0000020");
        QCOMPARE(open_checkpoint(run.path()).label, (run / "iter_0000020").string());
        cut_in_half(run / "latest_train_state.pt");
        QCOMPARE(resumed(run.path()), "iter_0000010");
    }

    void torchtitan_needs_an_index() {
        const RunFolder run;
        run.add_dcp("checkpoint/step-9");
        run.add("checkpoint/step-10", "safetensors-llama-sharded/ckpt");
        run.add("checkpoint/step-11", "dcp-missing-metadata/ckpt");
        QCOMPARE(steps_of(run.path()), (Names{"step-9 9", "step-10 10", "step-11 11 unfinished"}));
        // It keeps an export, but does not go on from one.
        QCOMPARE(resumed(run.path()), "checkpoint/step-9");
        VERIFY_MENTIONS(passed_over(resume({.run = run.path()})), "step-10: it is an export");
    }

    void transformers_needs_the_trainers_state() {
        const RunFolder run;
        run.add_trainer_step("checkpoint-500");
        run.add_trainer_step("checkpoint-1000");
        fs::remove(run.add_trainer_step("checkpoint-1500") / "trainer_state.json");
        write_file(run.add_trainer_step("checkpoint-2000") / "trainer_state.json", R"({"epoch": 0.)");
        QCOMPARE(steps_of(run.path()), (Names{"checkpoint-500 500", "checkpoint-1000 1000",
                                              "checkpoint-1500 1500 unfinished", "checkpoint-2000 2000 unfinished"}));
        QCOMPARE(resumed(run.path()), "checkpoint-1000");
    }

    void a_peft_step_is_an_adapter_whose_base_may_be_on_the_hub() {
        const RunFolder run;
        const fs::path step = run.add_trainer_step("checkpoint-5");
        write_file(step / "adapter_config.json", R"({"base_model_name_or_path": "org/model"})");
        const runs::Resumption result = resume({.run = run.path()});
        QCOMPARE(result.adapter, step);
        QVERIFY(result.base.empty());
        VERIFY_MENTIONS(text_of(result.warnings), "org/model");
    }

    void deepspeed_goes_by_the_tag_in_latest() {
        const RunFolder run;
        for (const char* tag : {"global_step9", "global_step10", "global_step11"}) run.add_dcp(tag);
        QCOMPARE(resumed(run.path()), "global_step11");
        write_file(run / "latest", "global_step10");
        QCOMPARE(steps_of(run.path()), (Names{"global_step9 9", "global_step10 10", "global_step11 11 unfinished"}));
        QCOMPARE(resumed(run.path()), "global_step10");
        run.add_dcp("best");
        write_file(run / "latest", "best\n");
        QCOMPARE(resumed(run.path()), "best");
    }

    void lightning_takes_the_most_recently_modified_last() {
        const RunFolder run;
        const fs::path folder = "lightning_logs/version_0/checkpoints";
        for (const char* name : {"epoch=9-step=1000.ckpt", "epoch=10-step=1100.ckpt", "hpc_ckpt_30.ckpt"}) {
            run.add_ckpt(folder / name);
        }
        QCOMPARE(steps_of(run.path()),
                 (Names{"hpc_ckpt_30.ckpt 4", "epoch=9-step=1000.ckpt 1000", "epoch=10-step=1100.ckpt 1100"}));
        QCOMPARE(resumed(run / folder), "epoch=10-step=1100.ckpt");
        make_older(run.add_ckpt(folder / "last.ckpt"), 2);
        make_older(run.add_ckpt(folder / "last-v1.ckpt"), 1);
        QCOMPARE(resumed(run / folder), "last-v1.ckpt");
        make_older(run / folder / "last-v1.ckpt", 3);
        QCOMPARE(resumed(run / folder), "last.ckpt");
    }

    void orbax_needs_its_commit() {
        const RunFolder run;
        add_orbax_step(run / "step_000009", "1798171527126760574");
        write_file(run / "step_000010/default/_METADATA", "{}");
        add_orbax_step(run / "step_000011", "null");
        write_file(run / "step_000011/commit_success.txt", "");
        add_orbax_step(run / "step_000012", "null");
        add_orbax_step(run / "step_000013.orbax-checkpoint-tmp-0", "1798171527126760574");
        write_file(run / "step_000014/default.orbax-checkpoint-tmp/_METADATA", "{}");
        write_file(run / "metadata/_ROOT_METADATA", "{}");
        fs::create_directory(run / "tensorboard_1");
        QCOMPARE(steps_of(run.path()),
                 (Names{"step_000009 9", "step_000010 10", "step_000011 11", "step_000012 12 unfinished",
                        "step_000013.orbax-checkpoint-tmp-0 13 unfinished", "step_000014 14 unfinished"}));
    }

    void numbers_in_any_names_order_the_steps_data() {
        QTest::addColumn<QStringList>("names");
        QTest::newRow("epochs") << QStringList{"epoch_2/", "epoch_10/"};
        QTest::newRow("files") << QStringList{"iter-900.pt", "iter-1000.pt"};
        QTest::newRow("metrics") << QStringList{"net_step9_loss0.9.pt", "net_step10_loss0.1.pt"};
        QTest::newRow("anew in each epoch") << QStringList{"epoch_1_step_90/", "epoch_2_step_10/"};
        QTest::newRow("no word") << QStringList{"net_500.pt", "net_1000.pt"};
        QTest::newRow("Composer") << QStringList{"ep0-ba90/", "ep1-ba100/"};
    }
    void numbers_in_any_names_order_the_steps() {
        QFETCH(QStringList, names);
        const RunFolder run;
        for (const QString& name : names) {
            run.add(runs::last_name(name.toStdString()),
                    name.endsWith('/') ? "dcp-fsdp2/ckpt" : "torch-state-dict/model.pt");
        }
        write_file(run / "samples_step_5000/0.png", "");
        QCOMPARE(resumed(run.path()), runs::last_name(names.back().toStdString()));
        QCOMPARE(open_checkpoint(run.path()).label, (run / runs::last_name(names.back().toStdString())).string());
    }

    void numbers_that_may_count_other_things_order_nothing_data() {
        QTest::addColumn<QStringList>("names");
        QTest::newRow("ranks") << QStringList{"model_0.pt", "model_1.pt"};
        QTest::newRow("seeds") << QStringList{"seed_42.pt", "seed_1234.pt"};
        QTest::newRow("precisions") << QStringList{"net_fp16.pt", "net_fp32.pt"};
    }
    void numbers_that_may_count_other_things_order_nothing() {
        QFETCH(QStringList, names);
        const RunFolder run;
        for (const QString& name : names) run.add(name.toStdString(), "torch-state-dict/model.pt");
        QCOMPARE(steps_of(run.path()), Names{});
        VERIFY_REFUSED(open_checkpoint(run.path()), names.front().toStdString());
    }

    void flax_steps_are_files() {
        const RunFolder run;
        for (const char* name : {"checkpoint_9", "checkpoint_10", "checkpoint_tmp"}) {
            run.add(name, "orbax-flax-msgpack/flax_model.msgpack");
        }
        QCOMPARE(steps_of(run.path()), (Names{"checkpoint_9 9", "checkpoint_10 10"}));
        cut_in_half(run / "checkpoint_10");
        QCOMPARE(resumed(run.path()), "checkpoint_9");
    }

    void numbered_parts_of_one_checkpoint_are_no_steps() {
        const RunFolder folder;
        for (const char* name : {"ranks/rank_0", "ranks/rank_1", "ranks/0", "own/step_2"}) folder.add_dcp(name);
        folder.add_ckpt("nemo/mp_rank_00/model_weights.ckpt");
        add_orbax_step(folder / "orbax", "1");
        write_file(folder / "orbax/model_1/_METADATA", "{}");
        for (const char* name : {"ranks", "nemo", "orbax"}) QCOMPARE(steps_of(folder / name), Names{});
        QCOMPARE(steps_of(folder / "own"), Names{"step_2 2"});
    }
};

SHARDWRIGHT_SUITE(ConventionsTest)

}  // namespace shardwright::test

#include "conventions_test.moc"
