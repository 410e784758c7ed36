#include <cmath>
#include <cstring>

#include "tests/app/gui/user.h"

namespace shardwright::test {
namespace {

using views::HeatMap;
using views::SeriesChart;

int status_of_diff(const fs::path& left, const fs::path& right) {
    return run_cli({"diff", left, right, "--atol", "1e-6"}).status;
}

}  // namespace

class MergePageTest : public QObject {
    Q_OBJECT

private slots:
    void a_merge_is_previewed_and_then_gives_pefts_weights_as_its_command_does() {
        const TemporaryFolder folder;
        User user;
        user.open(peft("adapter"), Page::merge);
        QVERIFY(user.the<QLabel>("merge invitation").isVisible());
        user.open(folder.copy(peft("base"), "my base"), Page::merge);
        QCOMPARE(2 * user.rows_in("weights"), fingerprint_of(peft("adapter")).size());

        auto& updates = user.the<SeriesChart>("update chart");
        QCOMPARE(updates.points().size(), 2U);
        user.click_at(updates, updates.slotOf(1).center());
        const std::string name = user.label("pictured name").toStdString();
        VERIFY_MENTIONS(name, "layers.1.");
        const Checkpoint expected = open_checkpoint(peft("merged"));
        const Tensor& weight = *expected.find_tensor(name);
        const Picture::Cell cell = user.the<HeatMap>("second map").picture().cells.at(3);
        float merged = 0;
        std::memcpy(&merged, &bytes_of(weight).at((cell.row * weight.shape[1] + cell.column) * sizeof merged),
                    sizeof merged);
        QVERIFY(std::abs(cell.value - merged) < 1e-6);
        QVERIFY(user.the<HeatMap>("difference map").picture().largest_finite() > 1e-4);
        QCOMPARE(names_in(folder.path()), Names{"my base"});

        user.click("merge");
        user.wait_for_jobs();
        VERIFY_MENTIONS(user.message("plan summary"), "4 weights updated", "Wrote");
        const fs::path target = folder / "my base-merged";
        QCOMPARE(status_of_diff(target, peft("merged")), 0);
        const auto by_window = snapshot_of(target);
        fs::remove_all(target);
        VERIFY_STATUS(user.run_command(), 0);
        QVERIFY(snapshot_of(target) == by_window);
    }

    void the_weights_sort_by_their_figures_and_keep_their_maps() {
        User user;
        user.open(peft("base"));
        user.open(peft("adapter"), Page::merge);
        const QString chosen = user.label("pictured name");
        auto& table = user.the<QTreeView>("weights");
        table.sortByColumn(2, Qt::DescendingOrder);
        std::vector<double> updates;
        for (const QString& row : user.outline("weights")) {
            updates.push_back(row.section(" | ", 2, 2).remove(QRegularExpression("[^0-9.]")).toDouble());
        }
        QVERIFY(std::ranges::is_sorted(updates, std::greater()) && updates.front() > updates.back());
        QCOMPARE(table.currentIndex().data(), chosen);
        user.click_row("weights", user.outline("weights").last().section(" | ", 0, 0));
        QCOMPARE(user.label("pictured name"), user.outline("weights").last().section(" | ", 0, 0));
    }

    void scales_add_up_and_a_negative_one_takes_the_adapter_out() {
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(peft("merged"), "tuned"), Page::merge);
        user.type("adapter", peft("adapter").c_str());
        const double whole = user.the<SeriesChart>("update chart").points().at(0).value;
        user.type<QDoubleSpinBox>("scale", "-0.25");
        QVERIFY(std::abs(user.the<SeriesChart>("update chart").points().at(0).value / whole - 0.25) < 1e-4);
        user.click("add adapter");
        user.type("adapter", folder.copy(peft("adapter"), "second").c_str());
        user.type<QDoubleSpinBox>("scale", "-0.75");
        user.click("merge");
        user.wait_for_jobs();
        QCOMPARE(status_of_diff(folder / "tuned-merged", peft("base")), 0);
        fs::remove_all(folder / "tuned-merged");
        VERIFY_STATUS(user.run_command(), 0);
        QCOMPARE(status_of_diff(folder / "tuned-merged", peft("base")), 0);
    }

    void a_decimal_comma_in_a_scale_is_a_decimal_point() {
        User user;
        user.open(peft("base"));
        user.open(peft("adapter"), Page::merge);
        for (const auto& [typed, meant] : {std::pair("0,5", 0.5), std::pair("0,125", 0.125)}) {
            user.type<QDoubleSpinBox>("scale", typed);
            QCOMPARE(user.the<QDoubleSpinBox>("scale").value(), meant);
        }
    }

    void rounding_that_eats_the_update_is_shown_and_a_wider_type_mends_it() {
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(peft("base"), "base"));
        user.open(peft("adapter"), Page::merge);
        user.type<QDoubleSpinBox>("scale", "0.001");
        user.choose("data type", "bfloat16");
        QVERIFY(user.the<SeriesChart>("loss chart").points().at(0).value > 0.25);
        QCOMPARE(user.tone_of("verdict", "Rounding to bfloat16"), "warning");
        user.click("--dtype float32");
        QVERIFY(user.the<SeriesChart>("loss chart").points().at(0).value < 0.01);
    }

    void a_tensor_that_does_not_fit_comes_first_and_stops_the_merge() {
        const TemporaryFolder folder;
        Checkpoint base = open_checkpoint(peft("base"));
        std::erase_if(base.tensors,
                      [](const Tensor& tensor) { return tensor.name == "model.layers.1.self_attn.q_proj.weight"; });
        write(base, "safetensors", folder / "short/");
        User user;
        user.open(folder / "short");
        user.open(peft("adapter"), Page::merge);
        VERIFY_MENTIONS(user.outline("weights").first().toStdString(), "layers.1.self_attn.q_proj", "does not fit");
        VERIFY_MENTIONS(user.message("verdict"), "nothing can be merged");
        VERIFY_MENTIONS(user.label("pictured note").toStdString(), "base");
        QVERIFY(!user.the<QPushButton>("merge").isEnabled());
        VERIFY_STATUS(user.run_command(), 2);
    }

    void an_adapter_that_records_no_alpha_asks_for_one() {
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(corpus_folder() / "orbax-tunix-lora/base", "base"));
        user.open(corpus_folder() / "orbax-tunix-lora/lora", Page::merge);
        VERIFY_MENTIONS(user.message("verdict"), "alpha");
        QVERIFY(!user.the<QPushButton>("merge").isEnabled());
        user.type<QDoubleSpinBox>("alpha", "4");
        QCOMPARE(user.rows_in("weights"), 1);
        QVERIFY2(user.the<QPushButton>("merge").isEnabled(), user.message("plan summary").c_str());
    }

    void an_adapter_that_rewrote_its_base_needs_the_users_word() {
        const TemporaryFolder folder;
        const fs::path settings = folder.copy(peft("adapter"), "pissa") / "adapter_config.json";
        QString text = read_file(settings).c_str();
        write_file(settings,
                   text.replace(R"("init_lora_weights": true)", R"("init_lora_weights": "pissa")").toStdString());
        User user;
        user.open(folder.copy(peft("base"), "base"));
        user.open(folder / "pissa", Page::merge);
        VERIFY_MENTIONS(user.message("verdict"), "pissa", "rewrites the base");
        QVERIFY(!user.the<QPushButton>("merge").isEnabled());
        user.click("rewritten base");
        user.click("merge");
        user.wait_for_jobs();
        QCOMPARE(status_of_diff(folder / "base-merged", peft("merged")), 0);
        VERIFY_STATUS(user.run_command("--force"), 0);
    }

    void a_target_that_is_taken_is_refused_beside_the_preview() {
        const TemporaryFolder folder;
        std::ignore = folder.copy(peft("merged"), "base-merged");
        User user;
        user.open(folder.copy(peft("base"), "base"));
        user.open(peft("adapter"), Page::merge);
        VERIFY_MENTIONS(user.message("verdict"), "4 weights matched", "already exists");
        QVERIFY(!user.the<QPushButton>("merge").isEnabled());
        user.click("--force");
        QVERIFY(user.message("verdict").find("already exists") == std::string::npos);
        QCOMPARE(user.tone_of("verdict", "Replaces"), "bad");
        QVERIFY(user.the<QPushButton>("merge").isEnabled());
    }

    void tab_goes_through_an_added_adapter_in_its_place() {
        User user;
        user.open(peft("base"));
        user.open(peft("adapter"), Page::merge);
        QVERIFY(QTest::qWaitForWindowActive(&user.window));
        user.click("add adapter");
        QTest::keyClicks(QApplication::focusWidget(), "x");
        QStringList visited;
        for (int step = 0; step < 7; ++step) {
            QTest::keyClick(QApplication::focusWidget(), Qt::Key_Tab);
            visited << QApplication::focusWidget()->objectName();
        }
        QCOMPARE(visited,
                 (QStringList{"", "scale", "alpha", "remove adapter", "rewritten base", "add adapter", "format"}));
    }

    void a_merge_can_be_cancelled() {
        const TemporaryFolder folder;
        Checkpoint base = open_checkpoint(peft("base"));
        base.tensors.push_back(
            broadcast_tensor("ballast", {2000, 8000}));  // So that it is far from done at the second click.
        write(base, "safetensors", folder / "base/");
        User user;
        user.open(folder / "base");
        user.open(peft("adapter"), Page::merge);
        user.press("merge");
        user.press("cancel");
        user.wait_for_jobs();
        VERIFY_MENTIONS(user.message("plan summary"), "Cancelled");
        QCOMPARE(names_in(folder.path()), Names{"base"});
    }
};

SHARDWRIGHT_SUITE(MergePageTest)

}  // namespace shardwright::test

#include "merge_page_test.moc"
