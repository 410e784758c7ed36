#include <QFileDialog>
#include <QMenu>
#include <QMimeData>

#include "app/gui/theme.h"
#include "tests/app/gui/user.h"

namespace shardwright::test {

class WindowTest : public QObject {
    Q_OBJECT

private slots:
    void an_opened_checkpoint_shows_its_tree_and_a_tensors_shards() {
        User user;
        user.open(tiny_llama());
        QCOMPARE(user.rows_in("name tree"), 3);  // model, optim, step
        QCOMPARE(user.rows_in("shard table"), 4);
        QVERIFY(user.window.select("model.model.norm.weight"));
        QCOMPARE(user.the<QLabel>("detail title").text(), "model.model.norm.weight");
        QCOMPARE(user.rows_in("shard table"), 2);
        user.type("filter", "exp_avg");
        QCOMPARE(user.rows_in("name tree"), 1);
    }

    void a_run_lists_its_steps_and_opens_the_one_that_is_clicked() {
        const TemporaryFolder folder;
        const fs::path run = folder.copy(corpus_folder() / "orbax-tunix-steps/ckpt", "run");
        fs::create_directory(run / "4.orbax-checkpoint-tmp-7");
        User user;
        user.open(run);
        const QStringList rows = user.outline("checkpoints");
        QCOMPARE(rows.size(), 5);
        QCOMPARE(rows.mid(3), (QStringList{"  step 3 | latest", "  step 4 | unfinished"}));
        VERIFY_MENTIONS(user.window.windowTitle().toStdString(), "run / step 3");
        user.click_row("checkpoints", "step 1");
        VERIFY_MENTIONS(user.window.windowTitle().toStdString(), "run / step 1");
        VERIFY_MENTIONS(user.command(), "--step 1");
        user.click_row("checkpoints", "step 4");
        VERIFY_MENTIONS(user.message("open failures"), "4");
        QCOMPARE(user.the<QTreeView>("checkpoints").currentIndex().data(), "step 1");
        user.window.findChild<gui::CheckpointList*>()->closeCurrent();
        QCOMPARE(user.rows_in("checkpoints"), 0);
    }

    void the_example_fills_every_page_on_a_small_screen_in_both_themes() {
        User user;
        user.click("tiny-lora/base");
        QCOMPARE(user.rows_in("checkpoints"), 3);
        for (const gui::Theme theme : {gui::Theme::dark, gui::Theme::light}) {
            gui::apply_theme(theme);
            for (const Page page : {Page::browse, Page::compare, Page::convert, Page::merge}) {
                user.go_to(page);
                user.window.startPage();
                user.wait();
                QVERIFY(user.window.minimumSizeHint().boundedTo({1280, 720}) == user.window.minimumSizeHint());
                const QImage picture = user.window.grab().toImage();
                QCOMPARE(picture.pixelColor(picture.width() - 3, 80).lightness() < 128, theme == gui::Theme::dark);
            }
        }
        QVERIFY(user.rows_in("differences") > 0 && user.rows_in("weights") > 0);
    }

    void a_checkpoint_opens_from_the_dialog() {
        User user;
        QTimer::singleShot(0, [] {
            auto* dialog = qobject_cast<QFileDialog*>(QApplication::activeModalWidget());
            dialog->findChild<QLineEdit*>("fileNameEdit")->setText(tiny_llama().c_str());
            static_cast<QDialog*>(dialog)->accept();
        });
        user.click("open");
        user.wait();
        VERIFY_MENTIONS(user.window.windowTitle().toStdString(), "tiny-llama");
    }

    void dropped_checkpoints_open_and_are_never_moved() {
        User user;
        QMimeData files;
        files.setUrls({QUrl::fromLocalFile(tiny_llama().c_str()),
                       QUrl::fromLocalFile((corpus_folder() / "torch-tied/model.pt").c_str())});
        QDragEnterEvent enter({400, 300}, Qt::MoveAction | Qt::CopyAction, &files, Qt::LeftButton, Qt::ShiftModifier);
        QDropEvent drop({400, 300}, Qt::MoveAction | Qt::CopyAction, &files, Qt::LeftButton, Qt::ShiftModifier);
        QApplication::sendEvent(&user.window, &enter);
        QApplication::sendEvent(&user.window, &drop);
        user.wait();
        QCOMPARE(drop.dropAction(), Qt::CopyAction);
        QCOMPARE(user.rows_in("checkpoints"), 2);
        QVERIFY(user.window.select("embed.weight"));
    }

    void what_was_opened_is_offered_again_in_the_next_window() {
        User user;
        user.open(tiny_llama());
        user.open(corpus_folder() / "torch-tied/model.pt");
        user.open(tiny_llama());
        gui::MainWindow next(user.window.preferences());
        auto* recent = next.findChild<QMenu*>("recent");
        recent->popup({});
        QCOMPARE(recent->actions().size(), 2);
        QTest::mouseClick(recent, Qt::LeftButton, {}, recent->actionGeometry(recent->actions().last()).center());
        User::wait_until([&] { return !next.isBusy(); });
        VERIFY_MENTIONS(next.windowTitle().toStdString(), "model.pt");
    }

    void what_cannot_be_opened_is_explained() {
        User user;
        user.open(corpus_folder() / "dcp-missing-metadata/ckpt");
        VERIFY_MENTIONS(user.message("open failures"), ".metadata");
        QCOMPARE(user.rows_in("checkpoints"), 0);
    }

    void a_damaged_checkpoint_opens_under_a_banner_and_cannot_be_converted() {
        User user;
        user.open(corpus_folder() / "dcp-missing-shard/ckpt", Page::convert);
        VERIFY_MENTIONS(user.message("damage banner"), "__2_0.distcp");
        QVERIFY(user.window.select("model.embed.weight"));
        VERIFY_MENTIONS(user.message("plan summary"), "__2_0.distcp");
        QVERIFY(!user.the<QAbstractButton>("convert").isEnabled());
    }

    void the_program_opens_its_argument_and_takes_a_picture_without_a_display() {
        const TemporaryFolder folder;
        const std::string program = built_program("shardwright-gui");
        VERIFY_STATUS(run_program(program, {tiny_llama(), "--select", "step", "--screenshot", folder / "a.png"}), 0);
        QVERIFY(QImage((folder / "a.png").c_str()).width() > 1000);
        VERIFY_STATUS(run_program(program, {tiny_llama(), "--select", "stop", "--screenshot", folder / "b.png"}), 2);
        VERIFY_MENTIONS(run_program(program, {tiny_llama()}).err, "no display");
    }
};

SHARDWRIGHT_SUITE(WindowTest)

}  // namespace shardwright::test

#include "window_test.moc"
