#include <QAbstractButton>
#include <QComboBox>
#include <QFileDialog>
#include <QLineEdit>
#include <QMimeData>
#include <QSpinBox>
#include <QTreeView>

#include "app/gui/main_window.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

using gui::MainWindow;
using gui::MessageCard;

constexpr int patience_ms = 60'000;

/// The window, and the ways in which a user works it.
class User {
public:
    User() { window.show(); }

    template <typename Widget>
    [[nodiscard]] Widget& the(const char* name) const {
        auto* found = window.findChild<Widget*>(name);
        if (found == nullptr) throw std::logic_error(fmt::format("the window has no '{}'", name));
        return *found;
    }

    static void wait_until(const std::function<bool()>& is_done) {
        if (!QTest::qWaitFor(is_done, patience_ms)) throw std::runtime_error("the window did not finish");
    }

    void wait() const {
        wait_until([this] { return !window.isBusy(); });
    }

    void open(const fs::path& path, MainWindow::Page page = MainWindow::Page::browse) {
        window.open(path.c_str());
        window.showPage(page);
        wait();
    }

    void click(const char* button) const { QTest::mouseClick(&the<QAbstractButton>(button), Qt::LeftButton); }

    void type(const char* field, const QString& text) const {
        the<QLineEdit>(field).selectAll();
        QTest::keyClicks(&the<QLineEdit>(field), text);
        wait();
    }

    [[nodiscard]] std::string message(const char* card) const { return the<MessageCard>(card).text().toStdString(); }
    [[nodiscard]] int rows_in(const char* view) const { return the<QTreeView>(view).model()->rowCount(); }

    MainWindow window;
};

}  // namespace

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

    void a_run_opens_at_its_latest_step_and_is_converted_beside_itself() {
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(corpus_folder() / "megatron-llama-legacy-tp2pp2/ckpt", "run"), MainWindow::Page::convert);
        VERIFY_MENTIONS(user.message("damage banner"), "iter_0000010");
        QCOMPARE(user.rows_in("shard table"), 16);
        QCOMPARE(user.the<QLineEdit>("target").text(), (folder / "run-dcp").c_str());
        QVERIFY(user.the<QAbstractButton>("convert").isEnabled());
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

    void what_cannot_be_opened_is_explained() {
        User user;
        user.open(corpus_folder() / "dcp-missing-metadata/ckpt");
        VERIFY_MENTIONS(user.message("open failures"), ".metadata");
        QCOMPARE(user.rows_in("checkpoints"), 0);
    }

    void a_damaged_checkpoint_opens_under_a_banner_and_cannot_be_converted() {
        User user;
        user.open(corpus_folder() / "dcp-missing-shard/ckpt", MainWindow::Page::convert);
        VERIFY_MENTIONS(user.message("damage banner"), "__2_0.distcp");
        QVERIFY(user.window.select("model.embed.weight"));
        VERIFY_MENTIONS(user.message("plan summary"), "__2_0.distcp");
        QVERIFY(!user.the<QAbstractButton>("convert").isEnabled());
    }

    void a_reshard_writes_what_its_command_line_writes_and_can_be_opened() {
        const TemporaryFolder folder;
        User user;
        user.open(folder.copy(tiny_llama(), "tiny llama"), MainWindow::Page::convert);
        QTest::keyClicks(&user.the<QSpinBox>("TP"), "2");
        user.wait();
        const std::string command = user.the<QLineEdit>("command").text().toStdString();
        user.click("convert");
        User::wait_until([&] { return user.the<QWidget>("open result").isVisible(); });
        VERIFY_MENTIONS(user.message("plan summary"), "verified");
        const fs::path target = folder / "tiny llama-tp2";
        QCOMPARE(fingerprint_of(target), fingerprint_of(tiny_llama()));

        fs::rename(target, folder / "by the window");
        VERIFY_STATUS(run_program("sh", {"-c", R"(PATH="$0"; )" + command, built_program("")}), 0);
        QVERIFY(snapshot_of(target) == snapshot_of(folder / "by the window"));

        user.click("open result");
        user.wait();
        QCOMPARE(user.rows_in("checkpoints"), 2);
        QCOMPARE(user.rows_in("shard table"), 2);
    }

    void an_existing_target_keeps_the_button_off() {
        const TemporaryFolder folder;
        write_file(folder / "taken/data", "old");
        User user;
        user.open(tiny_llama(), MainWindow::Page::convert);
        user.type("target", (folder / "taken").c_str());
        VERIFY_MENTIONS(user.message("plan summary"), "already exists");
        QVERIFY(!user.the<QAbstractButton>("convert").isEnabled());
        user.type("target", (folder / "free").c_str());
        QVERIFY(user.the<QAbstractButton>("convert").isEnabled());
    }

    void a_conversion_runs_in_the_background_and_can_be_cancelled() {
        const TemporaryFolder folder;
        write(checkpoint_of({broadcast_tensor("weight", {2000, 8000})}), "dcp", folder / "source");
        User user;
        user.open(folder / "source", MainWindow::Page::convert);
        user.the<QSpinBox>("FSDP").setValue(2000);  // So many files that it is far from done at the second click.
        user.wait();
        user.click("convert");
        user.click("close job");
        User::wait_until([&] { return user.the<QAbstractButton>("convert").isEnabled(); });
        VERIFY_MENTIONS(user.the<QLabel>("job status").text().toStdString(), "Cancelled");
        QCOMPARE(names_in(folder.path()), Names{"source"});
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
