#include <cmath>

#include "converters/shardwright.h"
#include "converters/training.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"
#include "tests/support/thread_ranks.h"

namespace shardwright::test {

using namespace training;
using namespace std::chrono_literals;

class ManagerTest : public QObject {
    Q_OBJECT

    std::vector<float> weight_{0};
    State model_{{"weight", TensorView::of(weight_, {1})}};

private slots:
    void without_a_root_or_a_step_it_restores_step_0() {
        const TemporaryFolder folder;
        CheckpointManager rootless("");
        QVERIFY(!rootless.save(1, model_, {}, {.force = true}));
        CheckpointManager empty(folder / "new");
        for (CheckpointManager* manager : {&rootless, &empty}) {
            const Restored restored = manager->maybe_restore(model_);
            QVERIFY(!restored.found && restored.step == 0 && !manager->latest_step());
        }
        VERIFY_REFUSED(empty.maybe_restore(model_, {.step = 5}), "no finished step 5");
        QCOMPARE(names_in(folder.path()), Names{});
    }

    void the_defaults_save_the_first_step_and_keep_three() {
        const TemporaryFolder root;
        CheckpointManager manager(root.path());
        QVERIFY(manager.save(1, model_));
        QVERIFY(!manager.save(2, model_));
        for (const int step : {3, 4, 5}) QVERIFY(manager.save(step, model_, {}, {.force = true}));
        QVERIFY(!manager.save(5, model_, {}, {.force = true}));
        manager.close();
        QCOMPARE(names_in(root.path()), (Names{"step_3", "step_4", "step_5"}));
    }

    void a_folder_that_only_has_a_steps_name_is_neither_counted_nor_deleted() {
        const TemporaryFolder root;
        CheckpointManager manager(root.path(), single_process(),
                                  {.interval = Steps{10}, .keep = {.last = 2}, .async = false});
        write_file(root / "step_15/eval.json", "{}");
        for (const int step : {10, 20}) QVERIFY(manager.save(step, model_));
        QCOMPARE(names_in(root.path()), (Names{"step_10", "step_15", "step_20"}));
        QVERIFY(manager.save(30, model_));
        QCOMPARE(names_in(root.path()), (Names{"step_15", "step_20", "step_30"}));
        write_file(root / "step_40/config.json", "{}");
        VERIFY_REFUSED(manager.save(40, model_), "step_40");
    }

    void training_goes_on_from_the_step_before_one_that_is_gone() {
        const TemporaryFolder root;
        CheckpointManager manager(root.path(), single_process(), {.interval = Steps{1}, .async = false});
        for (const int step : {100, 200}) QVERIFY(manager.save(step, model_));
        fs::remove_all(root / "step_200");
        QCOMPARE(manager.maybe_restore(model_).step, 100);
        QVERIFY(manager.save(101, model_));
    }

    void an_adapter_in_another_format_replaces_the_bases_tensor() {
        const TemporaryFolder folder;
        Checkpointer checkpointer;
        State state{{"model_params", model_}};
        weight_[0] = 1;
        checkpointer.save(state, folder / "base", {.format = "dcp"});
        weight_[0] = 2;
        checkpointer.save(state, folder / "adapter", {.format = "tunix"});
        weight_[0] = 0;
        checkpointer.load(state, folder / "base", {.adapter = folder / "adapter"});
        QCOMPARE(weight_[0], 2.0F);
    }

    void all_ranks_go_by_rank_0s_clock() {
        const TemporaryFolder root;
        const auto work = [&](Communicator& ranks) {
            CheckpointManager manager(root.path(), ranks, {.interval = ranks.rank() == 0 ? 0h : 1h});
            for (const int step : {1, 2}) manager.save(step, model_);
        };
        QCOMPARE(on_ranks(2, work), "");
        QCOMPARE(names_in(root.path()), (Names{"step_1", "step_2"}));
    }

    void a_step_stays_if_any_rule_keeps_it_also_after_a_restart_data() {
        QTest::addColumn<QString>("format");
        for (const char* format : {"dcp", "megatron-dist", "orbax", "tunix", "hdf5"}) QTest::newRow(format) << format;
    }
    void a_step_stays_if_any_rule_keeps_it_also_after_a_restart() {
        QFETCH(QString, format);
        const TemporaryFolder root;
        const ManagerOptions options{.format = format.toStdString(),
                                     .interval = Steps{10},
                                     .keep = {.last = 1, .every = 40, .best = BestSteps{"loss", 2}},
                                     .checkpointer = {.log = [](const std::string&) {}}};
        const std::array losses{9.0, 1.0, std::nan(""), 8.0, 3.0, 2.0, 7.0, 6.0, 5.0};
        for (const int first : {1, 46}) {
            CheckpointManager manager(root.path(), single_process(), options);
            for (int step = first; step < first + 45; ++step) {
                weight_[0] = static_cast<float>(step);
                manager.save(step, model_, {}, {.metrics = {{"loss", losses.at((step - 1) / 10)}}});
            }
        }
        CheckpointManager manager(root.path());
        QCOMPARE(manager.steps(), (Dims{20, 40, 60, 80, 90}));
        QCOMPARE(names_in(root.path()).size(), 5U);
        QCOMPARE(manager.maybe_restore(model_, {.step = 20}).step, 20);
        QCOMPARE(weight_[0], 20.0F);
        QCOMPARE(CheckpointManager(root.path()).maybe_restore(model_).step, 90);
    }

    void the_best_may_be_the_highest_and_a_step_without_the_metric_stays() {
        const Retention keep{.last = 1, .best = BestSteps{"accuracy", 1, true}};
        const auto metric_of = [](std::int64_t step) {
            return step == 3 ? std::nullopt : std::optional(step == 2 ? 0.9 : 0.1);
        };
        QCOMPARE(keep.surplus(Dims{1, 2, 3, 4, 5}, metric_of), (Dims{1, 4}));
        QCOMPARE(Retention{.last = std::nullopt}.surplus(Dims{1, 2, 3, 4, 5}, metric_of), Dims{});
        VERIFY_REFUSED(CheckpointManager("", single_process(), {.keep = {.last = 0}}), "at least 1");
    }

    void nothing_is_deleted_until_the_newer_step_is_committed() {
        const TemporaryFolder root;
        CheckpointManager manager(root.path(), single_process(), {.interval = Steps{1}, .keep = {.last = 1}});
        manager.save(1, model_);
        manager.wait();
        manager.save(2, model_);
        QCOMPARE(manager.steps(), Dims{1});
        write_file(root / "step_2/in the way", "");
        VERIFY_REFUSED(manager.wait(), "step_2");
        fs::remove_all(root / "step_2");
        QCOMPARE(names_in(root.path()), Names{"step_1"});
        QVERIFY(manager.save(2, model_));
        manager.wait();
        QCOMPARE(names_in(root.path()), Names{"step_2"});
    }

    void what_others_put_under_the_root_is_left_alone() {
        const TemporaryFolder folder;
        const fs::path root = folder.copy(corpus_folder() / "orbax-tunix-unsharded/ckpt", "root");
        write_file(root / "step_1_notes/text", "");
        write_file(root / "events.2", "");
        CheckpointManager manager(root, single_process(), {.interval = Steps{1}, .keep = {.last = 1}, .async = false});
        for (const int step : {4, 5}) manager.save(step, model_);
        QCOMPARE(names_in(root), (Names{"3", "events.2", "step_1_notes", "step_5"}));
    }

    void a_run_that_forgot_to_restore_is_stopped() {
        const TemporaryFolder root;
        CheckpointManager(root.path()).save(100, model_);
        VERIFY_REFUSED(CheckpointManager(root.path()).save(1, model_), "has step 100", "step 1 would never");
    }

    void a_marked_step_is_saved_again_and_a_damaged_one_is_not_passed_over() {
        const TemporaryFolder root;
        for (const int step : {0, 1}) CheckpointManager(root.path()).save(step, model_, {}, {.force = true});
        write_file(root / "step_1-unfinished", "");
        QCOMPARE(CheckpointManager(root.path()).steps(), Dims{0});
        QCOMPARE(resume({.run = root.path()}).path, root / "step_0");
        QVERIFY(CheckpointManager(root.path()).save(1, model_, {}, {.force = true}));
        QCOMPARE(names_in(root.path()), (Names{"step_0", "step_1"}));
        fs::remove(root / "step_1/.metadata");
        VERIFY_REFUSED(CheckpointManager(root.path()).maybe_restore(model_), ".metadata is missing");
    }

    void what_killed_saves_left_is_cleared_once_a_later_step_is_committed() {
        const TemporaryFolder root;
        const ManagerOptions options{.interval = Steps{1}, .keep = {.last = std::nullopt}, .async = false};
        for (const int step : {1, 2, 9}) CheckpointManager(root.path(), single_process(), options).save(step, model_);
        for (const char* name : {"step_1.new-unfinished", ".step_1.shardwright-partial/new/part", "step_2-unfinished",
                                 "step_3/eval.json", "step_3-unfinished", "step_9-unfinished"}) {
            write_file(root / name, "");
        }
        CheckpointManager manager(root.path(), single_process(), options);
        QCOMPARE(manager.maybe_restore(model_).step, 1);
        QCOMPARE(resume({.run = root.path()}).path, root / "step_1");
        VERIFY_REFUSED(manager.save(3, model_), "step_3", "eval.json", "left alone");
        QVERIFY(manager.save(4, model_));
        QCOMPARE(names_in(root.path()),
                 (Names{"step_1", "step_3", "step_3-unfinished", "step_4", "step_9", "step_9-unfinished"}));
    }

    void metadata_metrics_and_plain_values_do_not_mix_data() {
        a_step_stays_if_any_rule_keeps_it_also_after_a_restart_data();
    }
    void metadata_metrics_and_plain_values_do_not_mix() {
        QFETCH(QString, format);
        const TemporaryFolder root;
        CheckpointManager manager(
            root.path(), single_process(),
            {.format = format.toStdString(), .interval = Steps{1}, .keep = {.last = 1, .best = BestSteps{"loss"}}});
        const State metadata{{"data", {{"name", "c4"}}}, {"metrics", {{"loss", -1}}}};
        for (const int step : {1, 2, 3}) {
            manager.save(step, model_, {{"lr", 0.5 * step}},
                         {.metadata = step < 3 ? metadata : State(), .metrics = {{"loss", step == 2 ? 0.5 : 2.0}}});
        }
        State optimizer{{"lr", 0.0}};
        QVERIFY(manager.maybe_restore(model_, optimizer).metadata.members().empty());
        QCOMPARE(manager.steps(), (Dims{2, 3}));
        const Restored best = manager.maybe_restore(model_, optimizer, {.step = 2});
        QCOMPARE(optimizer.at("lr").value().as_real(), 1.0);
        QCOMPARE(best.metadata.members().size(), 2U);
        QCOMPARE(best.metadata.at("data").at("name").value().as_string(), "c4");
        QCOMPARE(best.metadata.at("metrics").at("loss").value().as_integer(), -1);
        VERIFY_REFUSED(manager.save(4, model_, {}, {.metadata = {{"optimizer_state", 1}}}), "'optimizer_state'");
    }

    void references_into_a_state_outlive_a_restore() {
        const TemporaryFolder root;
        State optimizer{{"lr", 0.5}};
        CheckpointManager manager(root.path());
        manager.save(1, model_, optimizer);
        State& rate = optimizer["lr"] = 0.0;
        manager.maybe_restore(model_, optimizer);
        QCOMPARE(rate.value().as_real(), 0.5);
        optimizer["momentum"] = 0.9;
        VERIFY_REFUSED(manager.maybe_restore(model_, optimizer), "lacks 'optimizer_state.momentum'");
        QCOMPARE(&optimizer["lr"], &rate);
    }
};

SHARDWRIGHT_SUITE(ManagerTest)

}  // namespace shardwright::test

#include "manager_test.moc"
