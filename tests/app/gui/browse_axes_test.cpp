#include <QRegularExpression>
#include <fstream>

#include "tests/app/gui/stacked.h"
#include "views/heat_map.h"
#include "views/series_chart.h"
#include "views/ticked_slider.h"

namespace shardwright::test {

class BrowseAxesTest : public QObject {
    Q_OBJECT

    TemporaryFolder folder_;

    static std::vector<int> ticks_of(const User& user, const char* slider) {
        std::vector<int> ticks;
        for (const auto& tick : user.the<views::TickedSlider>(slider).ticks()) ticks.push_back(tick.first);
        return ticks;
    }

    static std::int64_t bytes_read() {
        std::string word;
        std::int64_t bytes = 0;
        std::ifstream("/proc/self/io") >> word >> bytes;
        return bytes;
    }

    /// With a NaN at [5, 2, 3, 7] of the experts.
    [[nodiscard]] fs::path spoilt(const char* name) const {
        return saved_stack(folder_ / name, [](int layer, int expert, int i, float value) {
            return layer == 5 && expert == 2 && i == 3 * 16 + 7 ? NAN : value;
        });
    }

private slots:
    void a_stacked_tensor_opens_at_its_worst_plane_with_ticks_and_a_slider_for_each_axis() {
        User user;
        user.open(spoilt("worst"));
        QVERIFY(user.window.select(stacked_experts));
        user.wait();
        QCOMPARE(user.the<QLineEdit>("slice").text(), "[5, 2, :, :]");
        QCOMPARE(user.label("NaN / Inf"), "1 / 0");
        QCOMPARE(ticks_of(user, "layer index"), std::vector{5});
        QCOMPARE(ticks_of(user, "expert index"), std::vector{2});
        auto& map = user.the<views::HeatMap>("values map");
        QCOMPARE(map.describe(map.pointOf(3, 7)).first(), "[5, 2, 3, 7] = NaN");

        user.key(user.the<QSlider>("layer index"), Qt::Key_Right);
        QCOMPARE(user.label("detail title"), "decoder.layers.6.mlp.experts.experts.2.linear_fc2.weight");
        QCOMPARE(user.the<QTreeView>("name tree").currentIndex().data(), "expert 2");
        QCOMPARE(user.label("NaN / Inf"), "0 / 0");
        QCOMPARE(ticks_of(user, "expert index"), std::vector<int>());
        VERIFY_MENTIONS(user.command(), "--slice '[6, 2, :, :]'");
    }

    void the_filter_takes_globs_and_finds_what_is_stacked() {
        User user;
        user.open(spoilt("globbed"));
        user.type("filter", "*.experts.3.*");
        QCOMPARE(user.outline("name tree").filter("expert 3").size(), 8);
        QCOMPARE(user.outline("name tree").filter("expert 2").size(), 0);
        user.type("filter", "layers.[12].mlp.linear_fc1");
        QCOMPARE(user.outline("name tree").filter("layer ").size(), 2);
    }

    void a_spot_leads_to_its_layer_expert_and_rank() {
        User user;
        const fs::path path = spoilt("spot");
        user.open(path, Page::convert);
        user.window.workspace().browse({path}, {stacked_experts, 7, 1, 3});
        user.wait();
        QCOMPARE(user.the<QLineEdit>("slice").text(), "[7, 1, :, :]");
        QCOMPARE(user.the<QTreeView>("shard table").currentIndex().siblingAtColumn(0).data(), "3");
        user.window.workspace().browse({path}, {.rank = 2});
        user.wait();
        QCOMPARE(user.label("detail title"), "rank 2 · __2_0.distcp");
    }

    void the_tree_marks_what_failed_until_the_verdict_goes() {
        User user;
        const fs::path path = saved_stack(folder_ / "failed", [](int, int, int, float value) { return value; });
        user.open(path);
        const Finding finding{.message = "It fails.", .tensor = stacked_dense, .index = Dims{6, 0, 0}};
        user.window.workspace().setVerdict({path}, {.source = gui::Verdict::Source::validate,
                                                    .word = "failed",
                                                    .stamp = user.window.workspace().filesOf({path}),
                                                    .findings = std::make_shared<std::vector<Finding>>(1, finding)});
        user.wait();
        const QStringList marked = user.outline("name tree").filter("⚠");
        QCOMPARE(marked.size(), 3);
        VERIFY_MENTIONS(marked.join('\n').toStdString(), "linear_fc1.weight", "layer 6");
        user.window.workspace().dropVerdict({path}, gui::Verdict::Source::validate);
        user.wait();
        QCOMPARE(user.outline("name tree").filter("⚠"), QStringList());
    }

    void hugging_faces_names_show_the_same_numbers_as_the_export() {
        const std::string name = "model.layers.2.self_attn.k_proj.weight";
        User user;
        user.open(corpus_folder() / "megatron-hf-llama/ckpt");
        QVERIFY(user.window.select(name.c_str()));
        user.wait();
        const QString norm = user.label("L2 norm");
        user.open(corpus_folder() / "megatron-llama-tp2pp2/ckpt");
        QVERIFY(user.window.select("decoder.layers.2.mlp.linear_fc2.weight"));
        user.choose("browse names", "hf");
        QCOMPARE(user.label("detail title"), "model.layers.2.mlp.down_proj.weight");
        QVERIFY(user.window.select(name.c_str()));
        user.wait();
        QCOMPARE(user.label("L2 norm"), norm);
        VERIFY_MENTIONS(user.command(), "--names hf");
        VERIFY_STATUS(user.run_command(), 0);
    }

    void names_that_cannot_be_had_say_why_and_leave_those_in_the_files() {
        User user;
        user.open(saved_by_four_ranks({floats("w", {4, 4}, [](int) { return 1.0F; })}, folder_ / "nameless"));
        auto& box = user.the<QComboBox>("browse names");
        box.setCurrentIndex(box.findData("megatron"));
        user.wait();
        QVERIFY(!user.message("damage banner").empty());
        QCOMPARE(box.currentText(), "As stored");
        QCOMPARE(user.label("detail title"), "w");
    }

    void float8_is_shown_with_its_scales() {
        // 0x40 is 2 in float8_e4m3fn.
        const Tensor codes = tensor_of({"up_proj.weight", DType::float8_e4m3fn, {4, 4}, std::string(16, '\x40')});
        write(checkpoint_of({codes, floats("up_proj.weight_scale", {4, 1},
                                           [](int i) { return 0.25F * static_cast<float>(i + 1); })}),
              "safetensors", folder_ / "fp8.safetensors");
        User user;
        user.open(folder_ / "fp8.safetensors");
        QVERIFY(user.window.select("up_proj.weight"));
        user.wait();
        auto& map = user.the<views::HeatMap>("values map");
        QCOMPARE(map.describe(map.pointOf(2, 1)).first(), "[2, 1] = 1.5");
        QCOMPARE(user.label("min"), "0.5");
        VERIFY_STATUS(user.run_command("--dry-run"), 0);
        user.click("apply scales");
        QCOMPARE(map.describe(map.pointOf(2, 1)).first(), "[2, 1] = 2");
    }

    void a_second_moment_is_on_a_log_scale() {
        const auto value = [](int i) { return std::ldexp(1.0F, -10 - i / 16); };
        User user;
        user.open(saved_by_four_ranks({floats("state.w.exp_avg_sq", {32, 16}, value)}, folder_ / "moment"));
        const auto& bars = user.the<views::SeriesChart>("histogram").points();
        QCOMPARE(bars.size(), 32U);
        QVERIFY(std::ranges::all_of(bars, [](const auto& bar) { return bar.value == 16; }));
        auto& map = user.the<views::HeatMap>("values map");
        const QImage picture = map.grab().toImage();
        const auto gray = [&](int row) { return qGray(picture.pixel(map.pointOf(row, 3).toPoint())); };
        QVERIFY(gray(12) + 20 < gray(20) && gray(20) + 20 < gray(28));
    }

    void one_reading_gives_the_map_and_the_figures() {
        const auto value = [](int i) { return i == 777 * 1024 + 5 ? 9.0F : 0.5F; };
        const fs::path path = saved_by_four_ranks({floats("w", {1024, 1024}, value)}, folder_ / "once");
        User user;
        user.open(path, Page::compare);
        const std::int64_t before = bytes_read();
        user.go_to(Page::browse);
        user.window.resize(1200, 700);
        user.wait();
        QVERIFY(bytes_read() - before < 6 * mebibyte);
        QCOMPARE(user.label("max"), "9");
        const Picture::Cell cell = *user.the<views::HeatMap>("values map").picture().cell_at(777, 5);
        QCOMPARE((std::tuple{cell.value, cell.row, cell.column}),
                 (std::tuple<double, std::int64_t, std::int64_t>{9, 777, 5}));
    }

    void a_point_of_the_steps_chart_opens_its_step() {
        for (const int step : {1, 2, 3}) {
            saved_by_four_ranks({floats("w", {4, 4}, [step](int) { return static_cast<float>(step); })},
                                folder_ / "run" / fmt::format("step-{}", 100 * step));
        }
        User user;
        user.open(folder_ / "run");
        user.click("of steps");
        auto& chart = user.the<views::SeriesChart>("norms");
        user.click_at(chart, chart.slotOf(0).center());
        QCOMPARE(user.window.workspace().current()->place.step, 100);
        QCOMPARE(user.the<views::HeatMap>("values map").picture().largest_finite(), 1.0);
    }

    void the_trees_and_the_shards_sort_and_a_row_has_a_menu() {
        const auto one = [](int) { return 1.0F; };
        User user;
        user.open(saved_by_four_ranks({floats("a", {4}, one), floats("b", {10, 5}, one), floats("c", {8}, one)},
                                      folder_ / "sizes"));
        QVERIFY(user.window.select("b"));
        sort_by(user, "name tree", 3);
        QCOMPARE(user.outline("name tree").join("").remove(QRegularExpression(" \\|[^B]*B")), "bca");
        choose_from_menu(user, "name tree", "Copy the Name");
        QCOMPARE(QGuiApplication::clipboard()->text(), "b");
        user.click("shards");
        sort_by(user, "shard table", 3);
        VERIFY_MENTIONS(user.outline("shard table").first().toStdString(), "[9:10, 0:5]");
    }

    void a_small_window_keeps_room_for_the_names() {
        User user;
        user.window.resize(960, 540);
        user.open(spoilt("small"));
        QVERIFY(user.the<QTreeView>("name tree").columnWidth(0) > 180);
        user.window.select("decoder.layers.mlp.experts.experts.linear_fc2.weight");
        user.wait();
        const auto& title = user.the<QLabel>("detail title");
        QVERIFY(title.text().size() > 50 && title.fontMetrics().horizontalAdvance(title.text()) <= title.width());
    }

    void by_file_keeps_a_shards_layer_in_sight_and_a_scale_its_last_digit() {
        User user;
        user.open(saved_stack(folder_ / "tiny", [](int, int, int, float value) { return 1.2e-15F * value; }));
        auto& map = user.the<views::HeatMap>("values map");
        const QImage picture = map.grab().toImage();
        for (int y = 0; y < picture.height() - 24; ++y) {
            QCOMPARE(picture.pixel(picture.width() - 1, y), picture.pixel(picture.width() - 1, 0));
        }
        user.click("by file");
        auto& tree = user.the<QTreeView>("file tree");
        QVERIFY(tree.columnWidth(1) > tree.fontMetrics().horizontalAdvance("[6:8, 0:4, 0:16, 0:16]") + 8);
    }
};

SHARDWRIGHT_SUITE(BrowseAxesTest)

}  // namespace shardwright::test

#include "browse_axes_test.moc"
