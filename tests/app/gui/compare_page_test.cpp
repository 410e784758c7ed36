#include <cmath>

#include "core/checkpoint/tensor_composer.h"
#include "tests/app/gui/user.h"

namespace shardwright::test {
namespace {

using views::HeatMap;

/// `offset` is added to the rows of rank 1.
Tensor weight(const std::string& name, float offset = 0) {
    const auto phase = static_cast<float>(std::hash<std::string>()(name) % 1000);
    return floats(name, {64, 64},
                  [=](int i) { return std::sin(phase + static_cast<float>(i)) + (i / 1024 == 1 ? offset : 0); });
}

QStringList column_of(const QStringList& outline, int column) {
    QStringList cells;
    for (const QString& row : outline) cells << row.section(" | ", column, column);
    return cells;
}

}  // namespace

class ComparePageTest : public QObject {
    Q_OBJECT

    TemporaryFolder folder_;

    void open_both(User& user) const {
        user.open(folder_ / "before");
        user.open(folder_ / "after it");
        user.go_to(Page::compare);
    }

private slots:
    void initTestCase() {
        saved_by_four_ranks({weight("h.0.q"), weight("h.0.o"), weight("h.1.q"), weight("h.1.o"), weight("gone")},
                            folder_ / "before");
        saved_by_four_ranks({weight("h.0.q"), permuted(weight("h.0.o"), {1, 0}), weight("h.1.q", 0.125F),
                             permuted(weight("h.1.o"), {1, 0})},
                            folder_ / "after it");
    }

    void differences_come_worst_first_with_their_reasons_as_on_the_command_line() {
        User user;
        open_both(user);
        user.click("compare");
        const QStringList rows = user.outline("differences");
        QCOMPARE(rows.size(), 5);
        VERIFY_MENTIONS(rows[0].toLower().toStdString(), "h.{0..1}.o", "(2)", "transposed");
        VERIFY_MENTIONS(rows[3].toStdString(), "h.1.q", "rank 1", "25.0 %", "0.125");
        VERIFY_MENTIONS(rows[4].toStdString(), "gone", "Only on the left");
        QCOMPARE(user.the<QPushButton>("differ").text(), "3 differ");

        const Outcome shell = user.run_command("--json");
        VERIFY_STATUS(shell, 1);
        QCOMPARE(shell.json()["mismatch"].toArray().size(), 3);
        QCOMPARE(shell.json()["equal"].toInt(), 1);
    }

    void the_counts_filter() {
        User user;
        open_both(user);
        user.click("compare");
        user.click("equal");
        QCOMPARE(column_of(user.outline("differences"), 0), QStringList{"h.0.q"});
        user.click("only left");
        QCOMPARE(column_of(user.outline("differences"), 0), QStringList{"gone"});
        QCOMPARE(user.the<HeatMap>("second map").message(), "Not on this side");
        user.click("only left");
        QCOMPARE(user.rows_in("differences"), 3);
    }

    void the_overview_leads_to_maps_that_zoom_together() {
        User user;
        open_both(user);
        user.click("compare");
        user.click("by layer");
        auto& grid = user.the<views::LayerGrid>("layer grid");
        QCOMPARE(grid.rectOf("h.1.q").top(), grid.rectOf("h.0.q").top());
        QCOMPARE(grid.rectOf("h.1.q").left(), grid.rectOf("h.1.o").left());
        const QImage overview = grid.grab().toImage();
        const auto shade = [&](const char* name) {
            return qGray(overview.pixel(grid.rectOf(name).center().toPoint()));
        };
        QVERIFY(shade("h.0.q") > shade("h.1.q") && shade("h.1.q") > shade("h.1.o"));

        user.click_at(grid, grid.rectOf("h.1.q").center());
        QCOMPARE(user.label("pictured name"), "h.1.q");
        VERIFY_MENTIONS(user.label("pictured note").toStdString(), "[16, 0]", "__1_0.distcp");
        auto& difference = user.the<HeatMap>("difference map");
        QCOMPARE(difference.picture().cell_at(5, 5)->value, 0.0);
        QVERIFY(std::abs(difference.picture().cell_at(20, 5)->value - 0.125) < 1e-6);
        user.key(difference, Qt::Key_Plus);
        user.key(difference, Qt::Key_Down);
        for (const char* map : {"first map", "second map", "difference map"}) {
            QVERIFY(user.the<HeatMap>(map).picture().area == (Box{{24, 16}, {32, 32}}));
        }
    }

    void a_tolerance_is_checked_as_it_is_typed_and_old_results_say_so() {
        User user;
        open_both(user);
        user.click("compare");
        user.type("atol", "0.2x");
        VERIFY_MENTIONS(user.message("compare summary"), "'0.2x' is not a tolerance");
        QVERIFY(!user.the<QPushButton>("compare").isEnabled());
        user.type("atol", "0.2");
        VERIFY_MENTIONS(user.message("compare summary"), "The form has changed");
        user.click("compare");
        QCOMPARE(user.message("compare summary"), "");
        QCOMPARE(user.the<QPushButton>("equal").text(), "2 equal");
        QCOMPARE(user.run_command("--json").json()["equal"].toInt(), 2);
    }

    void a_megatron_save_equals_its_export() {
        User user;
        user.open(corpus_folder() / "megatron-llama-tp2pp2/ckpt");
        user.open(corpus_folder() / "megatron-hf-llama/ckpt", Page::compare);
        user.click("compare");
        VERIFY_MENTIONS(user.message("compare summary"), "left: ", "save_pretrained");
        const auto tensors = fingerprint_of(corpus_folder() / "megatron-hf-llama/ckpt").size();
        QCOMPARE(user.the<QPushButton>("equal").text(), QString("%1 equal").arg(tensors));
        QCOMPARE(user.the<HeatMap>("difference map").picture().largest_finite(), 0.0);
        QVERIFY(user.the<HeatMap>("first map").picture().largest_finite() > 0);
        VERIFY_STATUS(user.run_command(), 0);
    }

    void a_prefix_on_one_side_is_taken_off_and_named() {
        saved_by_four_ranks({weight("module.h.0.q"), weight("module.h.0.o"), weight("module.h.1.q")},
                            folder_ / "wrapped");
        User user;
        user.open(folder_ / "before");
        user.open(folder_ / "wrapped", Page::compare);
        user.click("compare");
        VERIFY_MENTIONS(user.message("compare summary"), "right: ", "'module.'");
        QCOMPARE(user.the<QPushButton>("equal").text(), "0 equal");
        QCOMPARE(user.the<QPushButton>("differ").text(), "3 differ");
    }

    void a_setting_that_differs_is_a_row() {
        const fs::path model = corpus_folder() / "megatron-hf-llama/ckpt";
        const fs::path other = folder_.copy(model, "other activation");
        std::string config = read_file(other / "config.json");
        write_file(other / "config.json", config.replace(config.find("silu"), 4, "gelu"));
        User user;
        user.open(model);
        user.open(other, Page::compare);
        user.click("compare");
        VERIFY_MENTIONS(user.outline("differences").value(0).toStdString(), "config.hidden_act", "gelu");
        VERIFY_STATUS(user.run_command(), 1);
    }

    void a_recipe_reaches_the_comparison() {
        User user;
        user.open(corpus_folder() / "megatron-llama-tp2pp2/ckpt");
        user.open(corpus_folder() / "megatron-hf-llama/ckpt", Page::compare);
        user.click("more options");
        user.click("tensors only");
        user.type("recipe", (folder_ / "absent.json").c_str());
        user.click("compare");
        VERIFY_MENTIONS(user.run_command().err, "absent.json", user.message("compare summary"));
        VERIFY_MENTIONS(user.message("compare summary"), "absent.json");
        user.type("recipe", "megatron-llama");
        user.click("compare");
        QCOMPARE(user.the<QPushButton>("equal").text(), "39 equal");
        VERIFY_STATUS(user.run_command(), 0);
    }

    void an_adapter_and_a_renaming_belong_to_a_side_and_swap_with_it() {
        VERIFY_STATUS(run_cli({"convert", peft("merged"), folder_ / "tuned/", "--rename", "layers=blocks"}), 0);
        User user;
        user.open(peft("base"));
        user.open(folder_ / "tuned", Page::compare);
        user.click("more options");
        user.type("atol", "1e-6");
        user.type("rename right", "b[a-z]{4,5}=layers");
        user.click("compare");
        QCOMPARE(user.the<QPushButton>("differ").text(), "4 differ");
        user.type("adapter left", peft("adapter").c_str());
        user.click("swap");
        QCOMPARE(user.the<QPushButton>("more options").text(), "Options (2)");
        VERIFY_MENTIONS(user.command(), "--left-rename", "--right-adapter");
        user.click("compare");
        QCOMPARE(user.the<QPushButton>("equal").text(), "21 equal");
        VERIFY_STATUS(user.run_command(), 0);
    }

    void the_keyboard_compares_and_walks_the_overview() {
        User user;
        open_both(user);
        QVERIFY(QTest::qWaitForWindowActive(&user.window));
        QTest::keyClick(&user.window, Qt::Key_Return, Qt::ControlModifier);
        User::wait_until([&] { return user.the<QPushButton>("differ").text() == "3 differ"; });
        user.key(user.the<QPushButton>("by layer"), Qt::Key_Space);
        auto& grid = user.the<views::LayerGrid>("layer grid");
        for (const auto& [key, name] : {std::pair(Qt::Key_Down, ".q"), std::pair(Qt::Key_Right, "h.1.q"),
                                        std::pair(Qt::Key_Up, "h.1.o"), std::pair(Qt::Key_Left, "h.0.o")}) {
            user.key(grid, key);
            VERIFY_MENTIONS(user.label("pictured name").toStdString(), name);
        }
    }

    void a_run_offers_its_last_two_steps() {
        User user;
        user.open(corpus_folder() / "orbax-tunix-steps/ckpt", Page::compare);
        VERIFY_MENTIONS(user.command(), "--left-step 2", "--right-step 3");
        user.choose("left", "ckpt / step 3");
        user.click("compare");
        QCOMPARE(user.the<QPushButton>("differ").text(), "0 differ");
    }

    void results_show_while_it_runs_and_stay_when_it_is_cancelled() {
        // A safetensors file whose second tensor is a hole of 64 GiB, which takes long to read and no room to store.
        for (const char* side : {"1", "2"}) {
            const std::int64_t end = 4 + 64 * gibibyte;
            std::string header = fmt::format(R"({{"a":{{"dtype":"U8","shape":[4],"data_offsets":[0,4]}},)"
                                             R"("b":{{"dtype":"U8","shape":[{}],"data_offsets":[4,{}]}}}})",
                                             end - 4, end);
            header.resize(200, ' ');
            write_file(folder_ / side, std::string("\xc8\0\0\0\0\0\0\0", 8) + header + "000" + side);
            fs::resize_file(folder_ / side, 208 + end);
        }
        User user;
        user.window.showPage(Page::compare);
        for (const char* side : {"1", "2"}) user.open(folder_ / side, Page::compare);
        user.press("compare");
        User::wait_until([&] { return user.the<QPushButton>("differ").text() == "1 differ"; });
        user.click("cancel");
        VERIFY_MENTIONS(user.message("compare summary"), "Cancelled");
        QCOMPARE(column_of(user.outline("differences"), 0), QStringList{"a"});
    }
};

SHARDWRIGHT_SUITE(ComparePageTest)

}  // namespace shardwright::test

#include "compare_page_test.moc"
