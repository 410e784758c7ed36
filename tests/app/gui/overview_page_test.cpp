#include <QApplication>
#include <QInputDialog>
#include <QMenu>
#include <QTextDocumentFragment>
#include <cmath>
#include <fstream>

#include "tests/app/gui/user.h"
#include "views/module_grid.h"
#include "views/rank_mesh.h"

namespace shardwright::test {
namespace {

using views::Shade;

fs::path bundled_example(const char* name) {
    return tiny_llama().parent_path() / name;
}

/// By all threads of this process.
std::int64_t bytes_read_by_process() {
    std::ifstream counters("/proc/self/io");
    std::string name;
    std::int64_t bytes = 0;
    counters >> name >> bytes;
    return bytes;
}

/// Numbers of about `size`, none of them 0.
Tensor weight_of_size(const std::string& name, const Dims& shape, float size) {
    return floats(name, shape, [size](int i) { return size * (static_cast<float>(i % 7) - 3.5F); });
}

/// "title / details" of each card on show.
QStringList cards_on_show(const User& user) {
    QStringList cards;
    for (const QWidget* card : user.window.findChildren<QWidget*>("finding")) {
        if (card->isVisible()) cards << card->accessibleName() + " / " + card->accessibleDescription();
    }
    return cards;
}

QString tip_of_current_step(const User& user) {
    return QTextDocumentFragment::fromHtml(
               user.the<QTreeView>("checkpoints").currentIndex().data(Qt::ToolTipRole).toString())
        .toPlainText();
}

/// On a busy machine the scan that starts by itself may run out of time.
void finish_scan(const User& user) {
    if (user.the<QWidget>("scan").isVisible()) user.click("scan");
}

/// As it is drawn.
QColor drawn_color(QWidget& widget, const QRectF& rect) {
    return widget.grab().toImage().pixelColor(rect.center().toPoint());
}

}  // namespace

class OverviewPageTest : public QObject {
    Q_OBJECT

private slots:
    void the_first_screen_names_the_layer_and_the_rank_of_a_blow_up_in_megatrons_layout() {
        User user;
        user.window.open(bundled_example("tiny-blow-up").c_str());
        user.wait();
        finish_scan(user);
        QCOMPARE(user.label("model title"), "Llama, 27.0 K parameters");
        VERIFY_MENTIONS(user.label("model facts").toStdString(), "12 layers", "bfloat16", "step 8000", "tp=2 pp=4");
        // The right half of layer 7, which the third of four stages has.
        const QStringList findings = cards_on_show(user);
        QCOMPARE(findings.size(), 2);
        VERIFY_MENTIONS(findings[0].toStdString(), "NaN", "layer 7", "linear_proj", "rank 5 (pp 2, tp 1)",
                        "mp_rank_01_002");
        VERIFY_MENTIONS(findings[1].toStdString(), "Layer 7", "its peers", "rank 5");
        auto& mesh = user.the<views::RankMesh>("rank mesh");
        for (int rank = 0; rank < 8; ++rank) {
            QCOMPARE(mesh.shadeOf(rank).kind, rank == 5 ? Shade::Kind::non_finite : Shade::Kind::plain);
            QCOMPARE(mesh.rectOf(rank).top(), mesh.rectOf(rank ^ 1).top());
            QCOMPARE(mesh.rectOf(rank).left(), mesh.rectOf(rank % 2).left());
        }
        user.click_at(mesh, mesh.rectOf(5).center());
        VERIFY_MENTIONS(user.label("selection").toStdString(), "rank 5", "layers 6–8", "mp_rank_01_002");
        user.click("show finding");
        QVERIFY(user.the<QWidget>("name tree").isVisible());
        VERIFY_MENTIONS(user.label("detail title").toStdString(), "linear_proj");
    }

    void a_row_of_experts_shows_its_gravest_and_unfolds() {
        const TemporaryFolder folder;
        std::vector<Tensor> tensors;
        for (int i = 0; i < 4 * 6; ++i) {
            const std::string name = fmt::format("model.layers.{}.mlp.experts.{}.up_proj.weight", i / 6, i % 6);
            tensors.push_back(weight_of_size(name, {8, 8}, i == 2 * 6 + 3 ? 0.0001F : 0.01F));
        }
        User user;
        user.open(saved_by_four_ranks(tensors, folder / "moe"), Page::overview);
        finish_scan(user);
        auto& grid = user.the<views::ModuleGrid>("module grid");
        const std::size_t faded = 2 * 6 + 3;
        QCOMPARE(grid.rectOf(faded), grid.rectOf(faded + 1));
        const QColor blue = drawn_color(grid, grid.rectOf(faded));
        QVERIFY(blue.blue() > blue.red() + 60);
        QVERIFY(drawn_color(grid, grid.rectOf(0)) != blue);
        user.click_at(grid, grid.rectOf(faded + 1).center());
        VERIFY_MENTIONS(user.label("selection").toStdString(), "layers.2.mlp.experts.3.up_proj", "0.01× the median");

        user.click_at(grid, {grid.rectOf(0).left() - 20, grid.rectOf(0).center().y()});
        QVERIFY(grid.rectOf(faded).bottom() <= grid.rectOf(faded + 1).top());
        QVERIFY(drawn_color(grid, grid.rectOf(faded + 1)) != blue);
        user.key(grid, Qt::Key_Down);
        user.key(grid, Qt::Key_Return);
        QCOMPARE(user.label("detail title"), "model.layers.2.mlp.experts.4.up_proj.weight");
    }

    void a_missing_file_is_hatched_and_is_one_finding() {
        User user;
        user.open(corpus_folder() / "dcp-missing-shard/ckpt", Page::overview);
        const auto& mesh = user.the<views::RankMesh>("rank mesh");
        for (int rank = 0; rank < 4; ++rank) QCOMPARE(mesh.shadeOf(rank).kind == Shade::Kind::missing, rank == 2);
        QCOMPARE(cards_on_show(user).size(), 1);
        VERIFY_MENTIONS(cards_on_show(user).first().toStdString(), "__2_0.distcp");
    }

    void a_large_checkpoint_is_not_read_unasked() {
        const TemporaryFolder folder;
        const std::string header = R"({"w":{"dtype":"F32","shape":[32768,32768],"data_offsets":[0,4294967296]}})";
        write_file(folder / "sparse.safetensors",
                   std::string{static_cast<char>(header.size())} + std::string(7, '\0') + header);
        fs::resize_file(folder / "sparse.safetensors", 8 + header.size() + (std::uintmax_t{1} << 32U));
        User user;
        user.wait();
        const std::int64_t before = bytes_read_by_process();
        user.open(folder / "sparse.safetensors", Page::overview);
        QVERIFY(bytes_read_by_process() - before < 1'000'000);
        QCOMPARE(user.the<QAbstractButton>("scan").text(), "Scan (4.29 GB)");
    }

    void a_scanned_checkpoint_opens_again_without_reading_a_tensor() {
        const TemporaryFolder folder;
        constexpr std::int64_t tensor_bytes = std::int64_t{512} * 512 * 4;
        std::vector<Tensor> tensors;
        tensors.reserve(6);
        for (int layer = 0; layer < 6; ++layer) {
            tensors.push_back(weight_of_size(fmt::format("model.layers.{}.mlp.up_proj.weight", layer), {512, 512},
                                             layer == 4 ? 0.39F : 0.01F));
        }
        saved_by_four_ranks(tensors, folder / "model");
        for (const bool is_first : {true, false}) {
            User user;
            user.wait();
            const std::int64_t before = bytes_read_by_process();
            user.open(folder / "model", Page::overview);
            if (is_first) finish_scan(user);
            const std::int64_t read = bytes_read_by_process() - before;
            QVERIFY2(is_first ? read >= 6 * tensor_bytes : read < tensor_bytes / 4, qPrintable(QString::number(read)));
            VERIFY_MENTIONS(cards_on_show(user).value(0).toStdString(), "Layer 4", "39×");
        }
    }

    void a_verdict_has_a_date_and_expires_when_a_file_changes() {
        const TemporaryFolder folder;
        const Tensor sound = weight_of_size("mlp.weight", {8, 8}, 0.01F);
        User user;
        user.open(saved_by_four_ranks({sound}, folder / "model"), Page::overview);
        finish_scan(user);
        QCOMPARE(user.outline("checkpoints"), QStringList{"model | sound"});
        VERIFY_MENTIONS(tip_of_current_step(user).toStdString(),
                        QDate::currentDate().toString("yyyy-MM").toStdString());

        saved_by_four_ranks({floats("mlp.weight", {8, 8}, [](int) { return NAN; })}, folder / "sick");
        write_file(folder / "model/__1_0.distcp", read_file(folder / "sick/__1_0.distcp"));
        User::wait_until([&] { return user.outline("checkpoints") == QStringList{"model | changed"}; });
        VERIFY_MENTIONS(user.message("overview banner"), "out of date");
        user.shortcut("F5");
        finish_scan(user);
        QCOMPARE(user.outline("checkpoints"), QStringList{"model | NaN"});
    }

    void a_step_that_failed_is_not_where_the_run_resumes_in_this_window_or_the_next() {
        const TemporaryFolder folder;
        const fs::path run = folder.copy(bundled_example("tiny-run"), "run");
        for (const char* step : {"step-300", "step-400"}) fs::remove_all(run / step);
        // Only `validate` holds the weights against the config.
        std::string config = read_file(run / "step-200/config.json");
        const std::string layers = R"("num_hidden_layers": 2)";
        write_file(run / "step-200/config.json", config.replace(config.find(layers) + layers.size() - 1, 1, "3"));
        {
            User user;
            user.open(run, Page::validate);
            QCOMPARE(user.outline("checkpoints").last(), "  step 200 | resumes here");
            user.window.startPage();
            user.wait();
            User::wait_until([&] { return user.outline("checkpoints").last() == "  step 200 | failed"; });
        }
        User next;
        next.open(run);
        QCOMPARE(next.outline("checkpoints").last(), "  step 200 | failed");
    }

    void a_step_that_lands_is_listed_and_the_one_on_show_stays() {
        const TemporaryFolder folder;
        const fs::path run = folder.copy(bundled_example("tiny-run"), "run");
        User user;
        user.open(run);
        user.click_row("checkpoints", "step 100");
        fs::rename(folder.copy(run / "step-100", "arriving"), run / "step-500");
        User::wait_until([&] { return user.outline("checkpoints").last() == "  step 500 | resumes here"; });
        QCOMPARE(user.outline("checkpoints").filter("resumes here").size(), 1);
        QCOMPARE(user.the<QTreeView>("checkpoints").currentIndex().data(), "step 100");
    }

    void a_step_is_compared_with_another_from_its_menu() {
        User user;
        user.open(bundled_example("tiny-run"));
        auto& tree = user.the<QTreeView>("checkpoints");
        const QPoint second = tree.visualRect(tree.model()->index(1, 0, tree.model()->index(0, 0))).center();
        QContextMenuEvent asking(QContextMenuEvent::Mouse, second, tree.viewport()->mapToGlobal(second));
        QApplication::sendEvent(tree.viewport(), &asking);
        const QList<QAction*> others = user.the<QMenu>("compare with").actions();
        QCOMPARE(others.size(), 2);  // Step 400 is unfinished.
        others.first()->trigger();
        QApplication::activePopupWidget()->close();
        user.wait();
        VERIFY_MENTIONS(user.command(), "shardwright diff", "step 100", "step 200");
    }

    void a_hub_model_and_nemos_steps_have_short_names() {
        const TemporaryFolder folder;
        const fs::path snapshot = folder / "models--acme--llama/snapshots" / std::string(40, 'a');
        const fs::path run = folder / "pretrain";
        for (const fs::path& made : {snapshot.parent_path(), run}) fs::create_directories(made);
        fs::copy(peft("base"), snapshot);
        for (const char* end : {"", "-last"}) {
            const fs::path step = run / fmt::format("llama--val_loss=2.31-step=99-consumed_samples=800.0{}", end);
            fs::create_directory(step);
            fs::copy(tiny_llama(), step / "weights");
            fs::create_directory(step / "context");
        }
        User user;
        user.open(snapshot, Page::overview);
        QVERIFY(user.window.windowTitle().startsWith("acme/llama"));
        QVERIFY(gui::outdated_results_line(snapshot).text.contains("acme/llama"));
        user.window.findChild<gui::CheckpointList*>()->closeCurrent();
        user.open(folder / "models--acme--llama");
        QCOMPARE(user.message("damage banner"), "");
        user.open(run);
        QStringList names;
        for (const QString& row : user.outline("checkpoints")) names << row.section(" |", 0, 0).trimmed();
        names.sort();
        QCOMPARE(names, (QStringList{"acme/llama", "pretrain", "step 99", "step 99-last"}));
    }

    void a_pasted_path_opens() {
        User user;
        QTimer answering;
        connect(&answering, &QTimer::timeout, [] {
            auto* dialog = qobject_cast<QInputDialog*>(QApplication::activeModalWidget());
            if (dialog == nullptr) return;
            dialog->setTextValue(QString(" %1 ").arg(tiny_llama().c_str()));
            dialog->accept();
        });
        answering.start(10);
        user.shortcut("Ctrl+L");
        VERIFY_MENTIONS(user.window.windowTitle().toStdString(), "tiny-llama");
    }
};

SHARDWRIGHT_SUITE(OverviewPageTest)

}  // namespace shardwright::test

#include "overview_page_test.moc"
