#include "converters/transforms/optimizer/zero_form.h"

#include "converters/shardwright.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

optimizer::State zero_state_of(const std::string& path) {
    const Model model = Model::of(open_checkpoint(corpus_folder() / path));
    const optimizer::Form* form = optimizer::form_of(model.checkpoint);
    return form != nullptr && form->name == optimizer::zero_form.name ? form->read(model) : optimizer::State();
}

}  // namespace

class ZeroFormTest : public QObject {
    Q_OBJECT

private slots:
    /// Two steps of two samples on each of three ranks, with a WarmupLR up to 0.01.
    void deepspeeds_scheduler_and_counters_are_read() {
        const optimizer::State state = zero_state_of("deepspeed-stage2/run");
        QCOMPARE(state.parameters.size(), 6U);
        QCOMPARE(state.parameters.front().step, std::optional<std::int64_t>(2));
        QCOMPARE(state.scheduler.number("last_epoch"), std::optional(2.0));
        QCOMPARE(state.groups.at(1).number("initial_lr"), std::optional(0.01));
        QCOMPARE(state.position.step, std::optional<std::int64_t>(2));
        QCOMPARE(state.position.samples, std::optional<std::int64_t>(12));
    }

    void only_the_callers_state_is_without_a_counterpart() {
        QCOMPARE(zero_state_of("deepspeed-stage2/run").origin.own, (Names{"epoch", "extra_state"}));
        QCOMPARE(zero_state_of("../deepspeed/moe-dp4-ep2").origin.own, Names{});
    }

    void the_zero_save_beside_a_model_file_goes_to_another_trainer() {
        const TemporaryFolder folder;
        const fs::path step = corpus_folder() / "../trainers/trainer-deepspeed/run/checkpoint-10";
        VERIFY_STATUS(run_cli({"convert", step, folder / "out", "--to", "dcp", "--names", "torchtitan"}), 0);
        const Checkpoint zero = open_checkpoint(step / "global_step10");
        const Checkpoint written = open_checkpoint(folder / "out");
        const Tensor* moment = written.find_tensor("optimizer.state.norm.weight.exp_avg");
        QVERIFY(moment != nullptr);
        QCOMPARE(bytes_of(*moment), bytes_of(*zero.find_tensor("optimizer.state.model.norm.weight.exp_avg")));
    }

    void an_elastic_save_has_its_moments_and_says_that_it_has_no_groups() {
        const optimizer::State state = zero_state_of("../deepspeed/round-robin-dp2");
        QCOMPARE(state.parameters.size(), 6U);
        QCOMPARE(state.parameters.back().moments.size(), 2U);
        QVERIFY(find_code(state.notices, "groups-not-saved") != nullptr);
    }
};

SHARDWRIGHT_SUITE(ZeroFormTest)

}  // namespace shardwright::test

#include "zero_form_test.moc"
