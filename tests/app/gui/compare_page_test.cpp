#include <QFileDialog>
#include <cmath>

#include "core/checkpoint/tensor_composer.h"
#include "tests/app/gui/stacked.h"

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

    static QColor color_in_grid(const User& user, const char* name) {
        const QRectF cell = user.the<gui::DiffGrid>("differences by layer").rectOf(name);
        return user.the<QWidget>("layer grid").grab().toImage().pixelColor(cell.center().toPoint());
    }

    /// Two steps in which layer 5's dense weight changes 30 times as much as the others, the experts change more than
    /// either, and an optimizer's moment changes wholly.
    void compare_steps(User& user) const {
        user.open(folder_ / "llama3-8b-pretrain-lr3e-4-with-a-long-name", Page::compare);
        user.click("compare");
    }

private slots:
    void initTestCase() {
        saved_by_four_ranks({weight("h.0.q"), weight("h.0.o"), weight("h.1.q"), weight("h.1.o"), weight("gone")},
                            folder_ / "before");
        saved_by_four_ranks({weight("h.0.q"), permuted(weight("h.0.o"), {1, 0}), weight("h.1.q", 0.125F),
                             permuted(weight("h.1.o"), {1, 0})},
                            folder_ / "after it");
        for (const float moved : {0.0F, 1.0F}) {
            const auto change = [=](int layer, int expert, int i, float value) {
                const float size = expert >= 0 ? 0.05F : layer == 5 ? 0.03F : 0.001F;
                return value + moved * size * (i % 3 == 0 ? 1.0F : -1.0F);
            };
            saved_stack(
                folder_ / "llama3-8b-pretrain-lr3e-4-with-a-long-name" / (moved == 0 ? "step-7000" : "step-8000"),
                change, {floats("optimizer.state.w.exp_avg", {8}, [=](int i) {
                    return 1 + moved * static_cast<float>(i * i);
                })});
        }
    }

    void the_verdict_names_the_layer_that_blew_up_and_the_maps_show_it() {
        const QString bad = "decoder.layers.5.mlp.linear_fc1.weight";
        User user;
        compare_steps(user);
        QCOMPARE(user.label("compare verdict"), "40 weights differ");
        VERIFY_MENTIONS(user.label("compare detail").toStdString(), bad.toStdString(), "30 times as much as its peers");
        QCOMPARE(user.outline("differences").filter("exp_avg"), QStringList());
        QCOMPARE(user.label("pictured name"), bad);
        QCOMPARE(user.the<QSlider>("layer index").value(), 5);
        QVERIFY(std::abs(user.the<HeatMap>("difference map").picture().largest_finite() - 0.03) < 1e-6);

        user.click("by layer");
        const QColor red = color_in_grid(user, qPrintable(bad));
        QVERIFY(red.red() > 2 * red.green());
        QVERIFY(color_in_grid(user, "decoder.layers.4.mlp.linear_fc1.weight").saturation() < 30);
        QVERIFY(color_in_grid(user, "decoder.layers.5.mlp.experts.experts.1.linear_fc2.weight").saturation() < 30);

        user.key(user.the<QSlider>("layer index"), Qt::Key_Left);
        QCOMPARE(user.label("pictured name"), "decoder.layers.4.mlp.linear_fc1.weight");
        user.click("of optimizer");
        QCOMPARE(column_of(user.outline("differences"), 0), QStringList{"optimizer.state.w.exp_avg"});
    }

    void the_list_filters_sorts_and_steps_through_the_differences() {
        User user;
        compare_steps(user);
        sort_by(user, "differences", static_cast<int>(views::DiffColumn::peers));
        QCOMPARE(user.rows_in("differences"), 40);
        VERIFY_MENTIONS(user.outline("differences").first().toStdString(), "layers.5.mlp.linear_fc1", "30×");
        sort_by(user, "differences", 0);
        user.shortcut("Ctrl+F");
        QVERIFY(user.the<QLineEdit>("difference filter").hasFocus());
        user.type("difference filter", "*.experts.3.*");
        QCOMPARE(user.rows_in("differences"), 8);
        user.click("next difference");
        QCOMPARE(user.label("pictured name"), "decoder.layers.1.mlp.experts.experts.3.linear_fc2.weight");
        user.type("difference filter", "");
        user.key(user.the<QTreeView>("differences"), Qt::Key_End);
        user.shortcut("F3");
        QCOMPARE(user.label("pictured name"), "optimizer.state.w.exp_avg");
        user.click("previous difference");
        VERIFY_MENTIONS(user.label("pictured name").toStdString(), "decoder.layers.");
    }

    void a_row_leads_to_either_side_in_browse() {
        User user;
        compare_steps(user);
        choose_from_menu(user, "differences", "Browse the Left");
        QCOMPARE(user.window.workspace().current()->place.step, 7000);
        QCOMPARE(user.label("detail title"), "decoder.layers.5.mlp.linear_fc1.weight");
        user.go_to(Page::compare);
        auto& table = user.the<QTreeView>("differences");
        const QPoint row = table.visualRect(table.currentIndex()).center();
        user.click_at(*table.viewport(), row);
        QTest::mouseDClick(table.viewport(), Qt::LeftButton, {}, row);
        user.wait();
        QCOMPARE(user.window.workspace().current()->place.step, 8000);
        QVERIFY(user.the<HeatMap>("values map").isVisible());
    }

    void a_small_window_keeps_the_steps_in_sight_and_has_the_maps_as_a_view() {
        User user;
        user.window.resize(960, 540);
        compare_steps(user);
        for (const auto& [side, step] : {std::pair("left", "step 7000"), std::pair("right", "step 8000")}) {
            const auto& box = user.the<gui::PlaceBox>(side);
            QVERIFY(box.shownText().endsWith(step));
            QVERIFY(box.fontMetrics().horizontalAdvance(box.shownText()) < box.width() - 20);
        }
        const auto* page = user.window.findChild<gui::ComparePage*>();
        for (const QWidget* one :
             std::initializer_list<const QWidget*>{page, user.window.findChild<gui::BrowsePage*>()}) {
            QCOMPARE(one->minimumSizeHint().expandedTo({730, 440}), QSize(730, 440));
        }
        page->findChild<gui::DiffPanel*>()->setFixedHeight(300);
        user.wait();
        user.click("maps");
        QVERIFY(user.the<HeatMap>("difference map").isVisible() && !user.the<QTreeView>("differences").isVisible());
    }

    void equal_tensors_look_alike_whether_or_not_they_have_ranks() {
        const Tensor wide = floats("w", {700, 1000}, [](int i) { return std::sin(static_cast<float>(i) / 7); });
        write(checkpoint_of({wide}), "safetensors", folder_ / "whole.safetensors");
        User user;
        user.open(saved_by_four_ranks({wide}, folder_ / "cut"));
        user.open(folder_ / "whole.safetensors", Page::compare);
        user.click("compare");
        QCOMPARE(user.the<QLabel>("compare verdict").property("tone"), "good");
        for (const int width : {1280, 1281, 1282, 1190}) {
            user.window.resize(width, 720);
            user.wait();
            QCOMPARE(user.the<HeatMap>("first map").picture().block, user.the<HeatMap>("second map").picture().block);
        }
    }

    void a_verdict_of_equality_is_no_longer_green_when_a_file_changes() {
        const Tensor ones = floats("w", {4, 4}, [](int) { return 1.0F; });
        User user;
        for (const char* name : {"ones.safetensors", "twin.safetensors"}) {
            write(checkpoint_of({ones}), "safetensors", folder_ / name);
            user.open(folder_ / name, Page::compare);
        }
        user.click("compare");
        QCOMPARE(user.the<QLabel>("compare verdict").property("tone"), "good");
        flip_bit_within(folder_ / "twin.safetensors", bytes_of(ones));
        User::wait_until([&] { return user.message("compare summary").find("have changed") != std::string::npos; });
        QCOMPARE(user.the<QLabel>("compare verdict").property("tone"), "muted");
    }

    void a_change_is_noticed_in_a_step_that_was_never_opened() {
        const TemporaryFolder folder;
        const Tensor ones = floats("w", {4, 4}, [](int) { return 1.0F; });
        const auto file_of = [&](int step) { return folder / fmt::format("run/step-{}/model.safetensors", step); };
        for (int step = 1; step <= 3; ++step) {
            fs::create_directories(file_of(step).parent_path());
            write(checkpoint_of({ones}), "safetensors", file_of(step));
        }
        User user;
        user.open(folder / "run", Page::compare);
        gui::Workspace& workspace = user.window.workspace();
        const std::vector<gui::Place> steps = workspace.places();
        workspace.compare(steps.at(0), steps.at(1));
        user.wait();
        QCOMPARE(user.the<QLabel>("compare verdict").property("tone"), "good");
        QVERIFY(!workspace.rowOf(steps[0])->document && workspace.verdictOn(steps[0]) == nullptr);
        flip_bit_within(file_of(1), bytes_of(ones));
        QTRY_COMPARE_WITH_TIMEOUT(user.the<QLabel>("compare verdict").property("tone"), "muted", 30'000);
        VERIFY_MENTIONS(user.message("compare summary"), "have changed");
    }

    void advice_is_a_button_that_compares_again() {
        User user;
        user.open(corpus_folder() / "megatron-optim-fully-reshardable/ckpt");
        user.open(corpus_folder() / "megatron-hf-llama/ckpt", Page::compare);
        user.click("compare");
        QVERIFY(user.the<QPushButton>("of optimizer").isVisible());
        user.click("--weights-only");
        QVERIFY(!user.the<QPushButton>("of optimizer").isVisible());
        QVERIFY(user.command_has("--weights-only"));
    }

    void the_export_is_that_of_the_command() {
        User user;
        compare_steps(user);
        QTimer::singleShot(0, [this] {
            auto* dialog = qobject_cast<QFileDialog*>(QApplication::activeModalWidget());
            dialog->findChild<QLineEdit*>("fileNameEdit")->setText((folder_ / "window.csv").c_str());
            static_cast<QDialog*>(dialog)->accept();
        });
        user.click("export comparison");
        VERIFY_STATUS(user.run_command("--export " + (folder_ / "shell.csv").string()), 1);
        QCOMPARE(read_file(folder_ / "window.csv"), read_file(folder_ / "shell.csv"));
        VERIFY_MENTIONS(read_file(folder_ / "window.csv"),
                        "\"decoder.layers.5.mlp.linear_fc1.weight\",weights,differs,5,,");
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
        const auto& cells = user.the<gui::DiffGrid>("differences by layer");
        QCOMPARE(cells.rectOf("h.1.q").top(), cells.rectOf("h.0.q").top());
        QCOMPARE(cells.rectOf("h.1.q").left(), cells.rectOf("h.1.o").left());
        QVERIFY(color_in_grid(user, "h.0.q") != color_in_grid(user, "h.1.q"));

        user.click_at(user.the<QWidget>("layer grid"), cells.rectOf("h.1.q").center());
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
        QCOMPARE(user.message("compare summary").find("The names become"), std::string::npos);
        const auto tensors = fingerprint_of(corpus_folder() / "megatron-hf-llama/ckpt").size();
        QCOMPARE(user.the<QPushButton>("equal").text(), QString("%1 equal").arg(tensors));
        QCOMPARE(user.the<HeatMap>("difference map").picture().largest_finite(), 0.0);
        QVERIFY(user.the<HeatMap>("first map").picture().largest_finite() > 0);
        VERIFY_STATUS(user.run_command(), 0);
        QCOMPARE(user.label("compare verdict"), QString("All %1 weights are equal").arg(tensors));

        QVERIFY(user.window.select("model.layers.1.self_attn.v_proj.weight"));
        user.wait();
        choose_from_menu(user, "differences", "Browse the Left");
        QCOMPARE(user.the<QComboBox>("browse names").currentText(), "Hugging Face");
        QCOMPARE(user.label("detail title"), "model.layers.1.self_attn.v_proj.weight");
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
        VERIFY_MENTIONS(user.label("compare verdict").toStdString(), "weights are equal; 1 setting differs");
        QVERIFY(user.the<QPushButton>("of settings").isChecked());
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
        QCOMPARE(user.the<QPushButton>("more options").text(), "Options (3)");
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
        auto& grid = user.the<QWidget>("layer grid");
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
