#include "converters/trainers/metrics.h"

#include <cmath>

#include "converters/trainers/paths.h"
#include "tests/converters/trainers/run_folders.h"

namespace shardwright::test {
namespace {

runs::Metrics metrics_at(const fs::path& path) {
    return runs::metrics_of(runs::open_resolved(runs::resolve(path, std::nullopt, formats()), formats()));
}

}  // namespace

class MetricsTest : public QObject {
    Q_OBJECT

private slots:
    void the_rate_is_the_optimizers_data() {
        QTest::addColumn<double>("rate");
        for (const char* name : {"lightning-plain", "lightning-sharded", "verl-ppo"}) QTest::newRow(name) << 1e-5;
        for (const char* name : {"composer-plain", "composer-sharded", "olmo-core", "torchtitan-dcp"}) {
            QTest::newRow(name) << 0.01;
        }
        QTest::newRow("verl-megatron") << 0.001;
    }
    void the_rate_is_the_optimizers() {
        QFETCH(double, rate);
        const runs::Metrics metrics = metrics_at(trainers_folder() / QTest::currentDataTag() / "run");
        QVERIFY(std::abs(metrics.learning_rate.value_or(0) / rate - 1) < 1e-6);
        QVERIFY(!metrics.loss);
    }

    void the_trainers_log_gives_its_last_entry() {
        const RunFolder folder;
        const fs::path step = folder.add_run("trainer-plain") / "checkpoint-10";
        QCOMPARE(metrics_at(step).learning_rate, std::optional(0.0));
        write_file(step / "trainer_state.json", R"({"log_history": [{"loss": 3.5, "learning_rate": 0.5, "step": 5},
            {"loss": NaN, "learning_rate": 0.25, "step": 10}, {"eval_loss": 2.0, "step": 10}]})");
        const runs::Metrics metrics = metrics_at(step);
        QVERIFY(std::isnan(metrics.loss.value_or(0)));
        QCOMPARE(metrics.loss_name, "loss");
        QCOMPARE(metrics.learning_rate, std::optional(0.25));
    }

    void a_loss_is_found_in_callbacks_items_and_names() {
        const runs::Metrics lightning = metrics_at(corpus_folder() / "torch-lightning/epoch=1-step=4.ckpt");
        QVERIFY(lightning.loss > 0.0);
        QCOMPARE(lightning.learning_rate, std::optional(0.0001));
        QCOMPARE(metrics_at(corpus_folder() / "orbax-json-item/ckpt").loss, std::optional(1.5));
        const RunFolder folder;
        const runs::Metrics nemo = metrics_at(folder.add_nemo("llama--val_loss=2.31-step=99-last"));
        QCOMPARE(nemo.loss, std::optional(2.31));
        QCOMPARE(nemo.loss_name, "val_loss");
    }
};

SHARDWRIGHT_SUITE(MetricsTest)

}  // namespace shardwright::test

#include "metrics_test.moc"
