#include <cmath>

#include "app/gui/run/run_grid.h"
#include "tests/app/gui/user.h"

namespace shardwright::test {
namespace {

float ripple(int i) {
    return (i % 3 == 0 ? -0.02F : 0.01F) + 0.001F * static_cast<float>(i % 7);
}

/// Four layers, saved by four ranks. The last quarter of layer 2, which is rank 3's, is `factor` times as large.
void save_plain_step(const fs::path& run, int number, float factor) {
    std::vector<Tensor> tensors;
    tensors.reserve(4);
    for (int layer = 0; layer < 4; ++layer) {
        tensors.push_back(floats(fmt::format("model.layers.{}.mlp.up_proj.weight", layer), {8, 8},
                                 [=](int i) { return ripple(i) * (layer == 2 && i >= 48 ? factor : 1); }));
    }
    fs::create_directories(run);
    std::ignore = saved_by_four_ranks(std::move(tensors), run / fmt::format("step-{}", number));
}

/// Likewise at tp=2,pp=2, with the layers stacked. The right half of layer 2 is on the second stage's second rank, 3.
void save_megatron_step(const fs::path& run, int number, float factor) {
    Checkpoint checkpoint = open_checkpoint(corpus_folder() / "megatron-llama-tp2pp2/ckpt");
    for (Tensor& tensor : checkpoint.tensors) {
        const bool is_planted = tensor.name == "decoder.layers.mlp.linear_fc2.weight";
        const auto value = [=](int i) {
            return ripple(i) * (is_planted && i / (32 * 48) == 2 && i % 48 >= 24 ? factor : 1);
        };
        tensor.source = floats(tensor.name, tensor.shape, value).source;
        tensor.dtype = DType::float32;
    }
    const TemporaryFolder scratch;
    write(std::move(checkpoint), "megatron-dist", scratch / "save", {.layout = Layout{Mesh::parse("tp=2,pp=2")}});
    fs::create_directories(run);
    fs::rename(scratch / "save/iter_0000010", run / fmt::format("iter_{:07}", number));
    write_file(run / "latest_checkpointed_iteration.txt", std::to_string(number));
}

/// What the sidebar has from the Run page, for each step.
QStringList run_verdicts(const User& user) {
    QStringList words;
    for (const gui::Place& place : user.window.workspace().places()) {
        const gui::Verdict* verdict = user.window.workspace().verdictOn(place, gui::Verdict::Source::run);
        words << (verdict != nullptr ? verdict->word : QString());
    }
    return words;
}

}  // namespace

class RunPageTest : public QObject {
    Q_OBJECT

private slots:
    void three_clicks_lead_to_the_layer_the_step_and_the_rank_data() {
        QTest::addColumn<bool>("is_megatron");
        QTest::newRow("dcp") << false;
        QTest::newRow("megatron") << true;
    }

    void three_clicks_lead_to_the_layer_the_step_and_the_rank() {
        QFETCH(bool, is_megatron);
        const TemporaryFolder folder;
        for (int step = 1; step <= 6; ++step) {
            (is_megatron ? save_megatron_step : save_plain_step)(
                folder / "run", step * 1000, static_cast<float>(std::pow(6, std::max(0, step - 3))));
        }
        User user;
        user.window.open((folder / "run").c_str());
        user.wait();

        user.go_to(Page::run);
        QCOMPARE(user.label("run verdict"), "The run departs at step 4000. The last sound step is 3000.");
        VERIFY_MENTIONS(user.label("run reasons").toStdString(), "Layer 2", is_megatron ? "linear_fc2" : "up_proj",
                        "rank 3");
        VERIFY_MENTIONS(user.label("chosen figures").toStdString(), "Step 4000", "rank 3");
        QCOMPARE(run_verdicts(user), (QStringList{"sound", "sound", "last sound", "departs", "departs", "departs"}));
        QCOMPARE(user.run_command("--json").json()["last_sound_step"].toInt(), 3000);

        auto& grid = user.the<gui::RunGrid>("run grid");
        user.click_at(*grid.viewport(), grid.rectOf(0, 4).center());
        QVERIFY(user.the<QLabel>("chosen figures").isVisible());
        VERIFY_MENTIONS(user.label("chosen weight").toStdString(), "layer 2");
        VERIFY_MENTIONS(user.label("chosen figures").toStdString(), "Step 5000", "rank 3");

        gui::Spot spot;
        connect(&user.window.workspace(), &gui::Workspace::browseWanted, this,
                [&](const gui::Spot& wanted) { spot = wanted; });
        user.click("show in browse");
        QCOMPARE(user.window.workspace().current()->place.step, std::optional<std::int64_t>(5000));
        QVERIFY(spot.layer == 2 && spot.rank == 3);
        QVERIFY(user.the<QLabel>("detail title").isVisible());
        VERIFY_MENTIONS(user.label("detail title").toStdString(), is_megatron ? "linear_fc2" : "layers.2.mlp.up_proj");
    }

    void the_next_window_has_the_departure_in_its_sidebar_and_reads_no_further_step() {
        const TemporaryFolder folder;
        for (int step = 1; step <= 4; ++step) save_plain_step(folder / "run", step, step < 3 ? 1 : 50);
        User().open(folder / "run", Page::run);
        save_plain_step(folder / "run", 0, 1);
        User user;
        user.open(folder / "run", Page::merge);
        QCOMPARE(user.outline("checkpoints"),
                 (QStringList{"run | ", "  step 0 | finished", "  step 1 | sound", "  step 2 | last sound",
                              "  step 3 | departs", "  step 4 | departs"}));
        user.go_to(Page::run);
        QCOMPARE(run_verdicts(user).first(), "sound");
    }

    void offers_the_steps_around_the_departure() {
        const TemporaryFolder folder;
        for (int step = 1; step <= 4; ++step) save_plain_step(folder / "run", step, step < 3 ? 1 : 50);
        User user;
        user.open(folder / "run", Page::run);
        std::pair<std::optional<std::int64_t>, std::optional<std::int64_t>> compared;
        connect(&user.window.workspace(), &gui::Workspace::comparisonWanted, this,
                [&](const gui::Place& left, const gui::Place& right) { compared = {left.step, right.step}; });
        user.click("compare steps");
        QVERIFY(compared.first == 2 && compared.second == 3);
        user.go_to(Page::run);
        user.click("export step");
        QVERIFY(user.command_has("convert") && user.command_has("--step 2"));
    }

    void reads_a_long_run_only_when_asked_and_bisects() {
        const TemporaryFolder folder;
        for (int step = 1; step <= 64; ++step) save_plain_step(folder / "run", step, step < 41 ? 1 : 50);
        User user;
        user.open(folder / "run", Page::run);
        QCOMPARE(user.label("run verdict"), "64 steps, none read yet.");
        user.click("find first bad step");
        QCOMPARE(user.label("run verdict"), "The run departs at step 41. The last sound step is 40.");
        QVERIFY(run_verdicts(user).count(QString()) >= 64 - 9);

        User later;
        later.open(folder / "run", Page::run);
        QCOMPARE(later.label("run verdict"), user.label("run verdict"));
    }

    void watch_checks_each_step_that_lands() {
        const TemporaryFolder folder;
        for (int step = 1; step <= 2; ++step) save_plain_step(folder / "run", step, 1);
        User user;
        user.open(folder / "run", Page::run);
        QCOMPARE(user.label("run verdict"), "No departure in 2 steps. The last sound step is 2.");
        save_plain_step(folder / "run", 3, 1);
        User::wait_until([&] { return user.label("run verdict").contains("2 of 3"); });

        user.click("watch");
        user.go_to(Page::convert);
        save_plain_step(folder / "run", 4, NAN);
        User::wait_until([&] { return run_verdicts(user).contains("NaN"); });
        QCOMPARE(user.label("run verdict"), "The run departs at step 4. The last sound step is 3.");
        VERIFY_MENTIONS(user.label("run reasons").toStdString(), "NaN", "rank 3");

        fs::remove_all(folder / "run/step-4");
        save_plain_step(folder / "run", 4, 1);
        User::wait_until([&] { return run_verdicts(user) == QStringList(4, "sound"); });
    }
};

SHARDWRIGHT_SUITE(RunPageTest)

}  // namespace shardwright::test

#include "run_page_test.moc"
