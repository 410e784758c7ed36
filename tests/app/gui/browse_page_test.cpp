#include <QApplication>
#include <QFileDialog>
#include <QMouseEvent>
#include <QPlainTextEdit>
#include <QRegularExpression>
#include <QTableView>
#include <cmath>

#include "core/analysis/check.h"
#include "tests/app/gui/user.h"
#include "views/heat_map.h"
#include "views/series_chart.h"

namespace shardwright::test {
namespace {

using views::HeatMap;

QRgb color_at(HeatMap& map, std::int64_t row, std::int64_t column) {
    return map.grab().toImage().pixel(map.pointOf(row, column).toPoint());
}

/// Each element is its own number, so [i, j, k] is 100 i + 10 j + k.
Tensor counting_cube(const std::string& name) {
    return floats(name, {4, 10, 10}, [](int i) { return static_cast<float>(i); });
}

/// Answers the next file dialog.
void choose_file(const fs::path& file) {
    QTimer::singleShot(0, [file] {
        auto* dialog = qobject_cast<QFileDialog*>(QApplication::activeModalWidget());
        dialog->findChild<QLineEdit*>("fileNameEdit")->setText(file.c_str());
        static_cast<QDialog*>(dialog)->accept();
    });
}

}  // namespace

class BrowsePageTest : public QObject {
    Q_OBJECT

    TemporaryFolder folder_;

private slots:
    void one_nan_and_one_outlier_show_in_the_whole_and_lead_to_their_shards() {
        const auto value = [](int i) { return i == 1234 * 1100 + 777 ? NAN : i == 200 * 1100 + 31 ? -50.0F : 0.25F; };
        User user;
        user.open(saved_by_four_ranks({floats("w", {2000, 1100}, value)}, folder_ / "odd"));
        auto& map = user.the<HeatMap>("values map");
        QVERIFY(map.picture().is_exact && volume(map.picture().block) > 100);
        const auto is_near = [&](std::int64_t row, std::int64_t column, QRgb color) {
            const QImage around =
                map.grab(QRect(map.pointOf(row, column).toPoint() - QPoint(2, 2), QSize(5, 5))).toImage();
            return std::ranges::any_of(indices_in(Box::whole({5, 5})), [&](const Dims& at) {
                return around.pixel(static_cast<int>(at[0]), static_cast<int>(at[1])) == color;
            });
        };
        QVERIFY(is_near(1234, 777, views::ColorMap::non_finite));
        QVERIFY(is_near(200, 31, qRgb(0x1c, 0x5a, 0x9e)));
        QVERIFY(qGray(color_at(map, 700, 500)) > 240);
        QCOMPARE(map.describe(map.pointOf(200, 31)),
                 (QStringList{"[200, 31] = −50", "rank 0 · [0:500, 0:1100]", "__0_0.distcp"}));
        QCOMPARE(user.label("NaN / Inf"), "1 / 0");

        QTest::mouseDClick(&map, Qt::LeftButton, {}, map.pointOf(200, 31).toPoint());
        user.wait();
        QCOMPARE(map.picture().block, (Dims{1, 1}));
        QVERIFY(volume(map.picture().area.shape) < 100);
        QCOMPARE(map.describe(map.pointOf(200, 32)).first(), "[200, 32] = 0.25");

        user.key(map, Qt::Key_Home);
        user.key(map, Qt::Key_Return);
        QCOMPARE(map.describe(map.pointOf(1234, 777)),
                 (QStringList{"[1234, 777] = NaN", "rank 2 · [1000:1500, 0:1100]", "__2_0.distcp"}));
    }

    void the_wheel_zooms_about_the_pointer_and_dragging_moves() {
        User user;
        user.open(saved_by_four_ranks({floats("w", {400, 400}, [](int) { return 1.0F; })}, folder_ / "flat"));
        auto& map = user.the<HeatMap>("values map");
        const QPointF pointer = map.pointOf(300, 100);
        QWheelEvent wheel(pointer, pointer, {}, {0, 480}, Qt::NoButton, {}, Qt::NoScrollPhase, false);
        QApplication::sendEvent(&map, &wheel);
        user.wait();
        QVERIFY(QLineF(map.pointOf(300, 100), pointer).length() < 0.01);
        QVERIFY(map.picture().area == (Box{{225, 75}, {101, 101}}));

        QTest::mousePress(&map, Qt::LeftButton, {}, pointer.toPoint());
        const QPointF moved = pointer.toPoint() + QPointF(40, -20);
        QMouseEvent drag(QEvent::MouseMove, moved, moved, Qt::NoButton, Qt::LeftButton, {});
        QApplication::sendEvent(&map, &drag);
        QTest::mouseRelease(&map, Qt::LeftButton, {}, moved.toPoint());
        QVERIFY(QLineF(map.pointOf(300, 100), pointer + QPointF(40, -20)).length() < 0.01);
    }

    void the_map_the_figures_and_the_table_follow_the_slice() {
        User user;
        user.open(saved_by_four_ranks({counting_cube("cube")}, folder_ / "cube"));
        auto& map = user.the<HeatMap>("values map");
        user.key(user.the<QSlider>("slice index"), Qt::Key_End);
        QCOMPARE(user.the<QLineEdit>("slice").text(), "[3, :, :]");
        QCOMPARE(map.describe(map.pointOf(4, 5)).first(), "[3, 4, 5] = 345");
        QCOMPARE((QStringList{user.label("min"), user.label("max"), user.label("mean")}),
                 (QStringList{"300", "399", "349.5"}));

        user.type("slice", "1:3, 7");
        QCOMPARE(map.describe(map.pointOf(2, 9)).first(), "[2, 7, 9] = 279");
        user.click("table");
        const QAbstractItemModel& table = *user.the<QTableView>("number table").model();
        QCOMPARE(table.index(0, 4).data().toDouble(), 174.0);
        QCOMPARE(table.headerData(1, Qt::Vertical), "2");
        QCOMPARE(user.run_command("--json").json()["data"].toArray().at(4).toDouble(), 174.0);
        auto& cells = user.the<QTableView>("number table");
        user.click_at(*cells.viewport(), cells.visualRect(table.index(0, 0)).center());
        for (const Qt::Key key : {Qt::Key_Right, Qt::Key_Down}) QTest::keyClick(&cells, key, Qt::ShiftModifier);
        QTest::keyClick(&cells, Qt::Key_C, Qt::ControlModifier);
        user.wait();
        QCOMPARE(QGuiApplication::clipboard()->text().remove(".0"), "170\t171\n270\t271");

        user.click("values");
        user.click("of tensor");
        QCOMPARE(user.label("mean"), "199.5");
        user.type("slice", ":");
        VERIFY_MENTIONS(user.message("tensor notice"), "3 axes");
    }

    void a_shard_unlike_the_others_is_named_and_so_does_the_command() {
        const auto value = [](int i) { return i / 4096 == 2 ? 0.0F : std::sin(static_cast<float>(i)); };
        User user;
        user.open(saved_by_four_ranks({floats("w[*]", {256, 64}, value)}, folder_ / "zeros"));
        VERIFY_MENTIONS(user.message("oddities"), "rank 2", "__2_0.distcp", "zeros");
        QCOMPARE(user.label("zeros"), "25.0 %");
        double counted_in_bins = 0;
        for (const auto& bin : user.the<views::SeriesChart>("histogram").points()) counted_in_bins += bin.value;
        QCOMPARE(counted_in_bins, 256.0 * 64);
        const Outcome stats = user.run_command();
        VERIFY_MENTIONS(stats.out + stats.err, "w[*]", "__2_0.distcp");
    }

    void a_flaw_that_all_shards_share_is_named() {
        User user;
        user.open(
            saved_by_four_ranks({floats("proj.weight", {256, 64}, [](int) { return 1e-41F; })}, folder_ / "faint"));
        QCOMPARE(user.tone_of("oddities", "subnormal"), "bad");
    }

    void a_run_shows_a_tensors_norm_by_step_and_where_it_broke() {
        for (const int step : {1, 2, 3}) {
            const auto value = [step](int i) { return step == 3 && i == 5 ? INFINITY : static_cast<float>(step); };
            saved_by_four_ranks({floats("w", {4, 4}, value)}, folder_ / "run" / fmt::format("step-{}", 100 * step));
        }
        User user;
        user.open(folder_ / "run");
        user.click("of steps");
        const auto& points = user.the<views::SeriesChart>("norms").points();
        QCOMPARE(points.size(), 3U);
        QCOMPARE((std::vector{points[0].value, points[1].value}), (std::vector{4.0, 8.0}));
        QCOMPARE(user.label("first NaN / Inf"), "300");
        VERIFY_MENTIONS(user.run_command().out, "300");
    }

    void the_arrangement_by_file_shows_an_uneven_split_and_leads_to_tensors() {
        User user;
        const auto one = [](int) { return 1.0F; };
        user.open(saved_by_four_ranks({floats("a", {10, 5}, one), floats("b", {4}, one)}, folder_ / "uneven"));
        user.click("by file");
        QCOMPARE(
            user.outline("file tree").filter("rank").mid(2),
            (QStringList{"rank 2 · __2_0.distcp | 2 shards |  | 64 B", "rank 3 · __3_0.distcp | 2 shards |  | 24 B"}));
        VERIFY_MENTIONS(user.label("balance").toStdString(), "1.19 times the mean", "24 B in rank 3");
        auto& chart = user.the<views::SeriesChart>("sizes");
        user.click_at(chart, chart.slotOf(3).center());
        QCOMPARE(user.label("dtypes"), "float32 · 2 shards · 6 elements · 24 B");
        VERIFY_MENTIONS(user.run_command().out, "__3_0.distcp");
        user.click_row("file tree", "rank 3 · __3_0.distcp");
        for (const Qt::Key key : {Qt::Key_Right, Qt::Key_End}) user.key(user.the<QTreeView>("file tree"), key);
        QCOMPARE(user.outline("file tree").last(), "  b | [3:4] | f32 | 4 B");
        QCOMPARE(user.label("detail title"), "b");
        QCOMPARE(user.the<QTreeView>("shard table").currentIndex().row(), 3);
        user.click("by file");
        QCOMPARE(user.the<QTreeView>("name tree").currentIndex().data(), "b");
    }

    void values_and_configs_are_shown_as_text() {
        User user;
        user.open(tiny_llama());
        const auto text = [&] { return user.the<QPlainTextEdit>("detail text").toPlainText().toStdString(); };
        user.click_row("name tree", "config.json");
        QCOMPARE(text(), read_file(tiny_llama() / "config.json"));
        user.click_row("name tree", "param_groups.0");
        VERIFY_MENTIONS(text(), "\nlr = 0.001\n");
        VERIFY_MENTIONS(user.run_command().out, "lr", "0.001");
    }

    void the_pieces_of_a_sharded_object_share_one_row() {
        User user;
        user.open(corpus_folder() / "megatron-llama-tp2pp2/ckpt");
        QCOMPARE(user.outline("name tree").filter(QRegularExpression("^rng_state")),
                 QStringList{"rng_state/… | 2,548 values |  | "});
        QVERIFY(user.window.select("rng_state/shard_1"));
    }

    void the_selection_outlasts_the_filter() {
        User user;
        user.open(tiny_llama());
        user.click_row("name tree", "norm.weight");
        user.type("filter", "no such name");
        QCOMPARE(user.rows_in("name tree"), 0);
        QCOMPARE(user.label("detail title"), "model.model.norm.weight");
        user.key(user.the<QLineEdit>("filter"), Qt::Key_Escape);
        QCOMPARE(user.the<QTreeView>("name tree").currentIndex().data(), "norm.weight");
    }

    void a_finding_leads_to_its_element_its_shard_or_its_file() {
        User user;
        const fs::path path = saved_by_four_ranks({counting_cube("a"), counting_cube("b")}, folder_ / "found");
        user.open(path);
        user.type("slice", "0, 0:2");
        user.open(tiny_llama(), Page::convert);
        const auto reveal = [&](const Finding& finding) {
            user.window.workspace().browse({path}, gui::Spot::of(finding));
            user.wait();
        };
        reveal({.message = "", .tensor = "b", .index = Dims{2, 7, 9}});
        auto& map = user.the<HeatMap>("values map");
        QVERIFY(map.isVisible() && volume(map.picture().area.shape) < 100);
        QCOMPARE(map.describe(map.pointOf(7, 9)).first(), "[2, 7, 9] = 279");
        reveal({.message = "", .tensor = "a", .rank = 3});
        QVERIFY(user.the<QTreeView>("shard table").isVisible());
        QCOMPARE(user.the<QTreeView>("shard table").currentIndex().data(), "3");
        reveal({.message = "", .file = "__1_0.distcp"});
        QCOMPARE(user.label("detail title"), "rank 1 · __1_0.distcp");
    }

    void the_map_shows_the_shards_that_can_be_read_and_says_what_cannot() {
        const fs::path lost = saved_by_four_ranks({counting_cube("cube")}, folder_ / "lost");
        fs::remove(lost / "__3_0.distcp");
        User user;
        user.open(lost);
        auto& map = user.the<HeatMap>("values map");
        QCOMPARE(map.picture().largest_finite(), 99.0);
        user.type("slice", "3");
        VERIFY_MENTIONS(map.message().toStdString(), "__3_0.distcp");
        user.type("slice", ":, 4");
        QCOMPARE(map.describe(map.pointOf(2, 5)).first(), "[2, 4, 5] = 245");
        QCOMPARE(map.describe(map.pointOf(3, 5)).first(), "Cannot be read");
        VERIFY_MENTIONS(map.picture().unreadable, "__3_0.distcp");
    }

    void a_tensor_whose_first_shard_is_garbage_is_drawn_from_the_others() {
        const fs::path spoilt =
            saved_by_four_ranks({floats("w", {8, 2}, [](int i) { return static_cast<float>(i); })}, folder_ / "spoilt");
        write_file(spoilt / "__0_0.distcp", std::string(fs::file_size(spoilt / "__0_0.distcp"), '\0'));
        User user;
        user.open(spoilt);
        auto& map = user.the<HeatMap>("values map");
        QCOMPARE(map.describe(map.pointOf(1, 0)).first(), "Cannot be read");
        QCOMPARE(map.describe(map.pointOf(2, 1)).first(), "[2, 1] = 5");
        VERIFY_MENTIONS(user.message("oddities"), "__0_0.distcp");
    }

    void a_slice_is_saved_as_the_command_line_saves_it_and_a_picture_as_it_is_seen() {
        User user;
        user.open(saved_by_four_ranks({counting_cube("<b>cube</b>")}, folder_ / "saved"));
        QCOMPARE(user.the<QLabel>("detail title").textFormat(), Qt::PlainText);
        user.type("slice", "2, 1:4");
        choose_file(folder_ / "window.npy");
        user.window.findChild<QAction*>("save slice")->trigger();
        user.wait();
        VERIFY_STATUS(user.run_command("--out " + (folder_ / "shell.npy").string()), 0);
        QCOMPARE(read_file(folder_ / "window.npy"), read_file(folder_ / "shell.npy"));

        choose_file(folder_ / "map.png");
        user.window.findChild<QAction*>("save picture")->trigger();
        user.wait();
        auto& map = user.the<HeatMap>("values map");
        QCOMPARE(QImage((folder_ / "map.png").c_str()).pixel(map.pointOf(3, 0).toPoint()), color_at(map, 3, 0));
    }
};

SHARDWRIGHT_SUITE(BrowsePageTest)

}  // namespace shardwright::test

#include "browse_page_test.moc"
