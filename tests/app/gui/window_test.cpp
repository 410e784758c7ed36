#include <QApplication>
#include <QFileDialog>
#include <QMenu>
#include <QMessageBox>
#include <QMimeData>
#include <QProcess>
#include <QTextDocumentFragment>
#include <QWindow>
#include <cmath>
#include <csignal>

#include "app/gui/theme.h"
#include "app/gui/welcome/examples.h"
#include "tests/app/gui/user.h"

namespace shardwright::test {
namespace {

fs::path tiny_run() {
    return tiny_llama().parent_path() / "tiny-run";
}

/// Presses a button of the next message box.
void answer_with(QMessageBox::ButtonRole role, int& questions) {
    QTimer::singleShot(0, [role, &questions] {
        const auto* box = qobject_cast<QMessageBox*>(QApplication::activeModalWidget());
        if (box == nullptr) return;
        ++questions;
        for (QAbstractButton* button : box->buttons()) {
            if (box->buttonRole(button) == role) QTest::mouseClick(button, Qt::LeftButton);
        }
    });
}

}  // namespace

class WindowTest : public QObject {
    Q_OBJECT

private slots:
    void an_opened_checkpoint_shows_its_tree_and_a_tensors_shards() {
        User user;
        user.open(tiny_llama());
        QCOMPARE(user.rows_in("name tree"), 4);  // model, optim, step, config.json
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
        QCOMPARE(rows.mid(3), (QStringList{"  step 3 | resumes here", "  step 4 | unfinished"}));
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

    void the_step_that_resumes_is_the_one_that_the_command_line_takes() {
        const TemporaryFolder folder;
        const fs::path run = folder.copy(tiny_run(), "run");
        User user;
        user.open(run);  // Step 300 holds a NaN, which no index shows.
        QCOMPARE(user.outline("checkpoints"),
                 (QStringList{"run | ", "  step 100 | finished", "  step 200 | resumes here", "  step 300 | damaged",
                              "  step 400 | unfinished"}));
        VERIFY_MENTIONS(run_cli({"resume", run}).out, "step-200");

        for (const char* step : {"step-100", "step-200"}) fs::remove(run / step / "__1_0.distcp");
        user.open(run);
        QCOMPARE(user.outline("checkpoints").first(), "run | does not resume");
        VERIFY_STATUS(run_cli({"resume", run}), 2);
    }

    void a_run_whose_latest_step_does_not_open_shows_an_earlier_one_and_says_so() {
        const TemporaryFolder folder;
        const fs::path run = folder.copy(tiny_run(), "run");
        fs::resize_file(run / "step-300/.metadata", 100);
        User user;
        user.open(run);
        VERIFY_MENTIONS(user.window.windowTitle().toStdString(), "run / step 200");
        VERIFY_MENTIONS(user.message("damage banner"), "This is step-200", "step-300/.metadata");
        QVERIFY(user.outline("checkpoints").contains("  step 300 | damaged"));
    }

    void each_example_fills_its_page_on_a_small_screen_in_both_themes() {
        User user;
        for (const gui::Theme theme : {gui::Theme::dark, gui::Theme::light}) {
            gui::apply_theme(theme);
            for (const gui::Example& example : gui::examples()) {
                user.click(qPrintable("try " + example.title.toLower()));
                const auto* tabs = user.window.findChild<QTabBar*>();
                QCOMPARE(tabs->tabText(tabs->currentIndex()), example.title);
                // 1080p at scale 2.
                QCOMPARE(user.window.minimumSizeHint().expandedTo({960, 540}), QSize(960, 540));
                const QImage picture = user.window.grab().toImage();
                QCOMPARE(picture.pixelColor(picture.width() - 3, 80).lightness() < 128, theme == gui::Theme::dark);
                switch (example.page) {
                    case Page::overview: QVERIFY(user.the<QWidget>("finding").isVisible()); break;
                    case Page::run: break;
                    case Page::browse: QCOMPARE(user.label("NaN / Inf"), "1 / 0"); break;
                    case Page::compare: QVERIFY(user.rows_in("differences") > 0); break;
                    case Page::convert: QVERIFY(user.the<QAbstractButton>("convert").isEnabled()); break;
                    case Page::merge: QVERIFY(user.the<QAbstractButton>("merge").isEnabled()); break;
                    case Page::validate: QCOMPARE(user.label("validate verdict"), "Failed"); break;
                }
                user.window.findChild<gui::CheckpointList*>()->closeAllIn("/");
                user.wait();
            }
        }
    }

    void a_job_tells_its_time_left_and_closing_asks_before_cancelling_it() {
        int questions = 0;
        std::atomic<bool> has_stopped = false;
        {
            User user;
            auto* runner = new gui::JobRunner(&user.window);
            user.the<gui::JobsPanel>("jobs").follow(*runner, "Waiting");
            const auto wait = [&](Progress& progress) {
                const auto stopping = qScopeGuard([&] { has_stopped = true; });
                progress.begin("Writing", 4000);
                progress.advance(1000);
                for (;; QThread::msleep(1)) progress.throw_if_cancelled();
                return 0;
            };
            runner->start(wait, [](int) {}, [](const Error&) {});
            User::wait_until([&] {
                return std::ranges::any_of(user.the<QWidget>("jobs").findChildren<QLabel*>(), [](const QLabel* label) {
                    return label->text().contains("1.00 kB of 4.00 kB") && label->text().endsWith(" left");
                });
            });
            answer_with(QMessageBox::RejectRole, questions);
            QVERIFY(!user.window.close() && !has_stopped);
            answer_with(QMessageBox::DestructiveRole, questions);
            QVERIFY(user.window.close());
        }
        QCOMPARE(questions, 2);
        QVERIFY(has_stopped);
    }

    void a_followed_job_has_a_row_while_it_runs() {
        User user;
        auto& jobs = user.the<gui::JobsPanel>("jobs");
        auto* runner = new gui::JobRunner(&user.window);
        jobs.follow(*runner, "Waiting");
        std::optional<ErrorKind> end;
        runner->start(
            [](Progress& progress) {
                for (;; QThread::msleep(1)) progress.throw_if_cancelled();
                return 0;
            },
            [](int) {}, [&](const Error& error) { end = error.kind(); });
        QVERIFY(jobs.hasRunningJobs());
        User::wait_until([&] { return jobs.isVisible(); });
        user.press("cancel");
        user.wait_for_jobs();
        QVERIFY(end == ErrorKind::cancelled && !jobs.isVisible());
    }

    void names_from_files_are_never_markup() {
        const QString name = "<b>a&b[*]<img src=x>";
        const TemporaryFolder folder;
        User user;
        user.open(saved_by_four_ranks({floats(name.toStdString(), {4, 4}, [](int) { return 1.0F; })},
                                      folder / name.toStdString()));
        QVERIFY(user.window.windowHandle()->title().startsWith(name));
        for (const char* view : {"name tree", "checkpoints"}) {
            const QString tip = user.the<QTreeView>(view).currentIndex().data(Qt::ToolTipRole).toString();
            QVERIFY(QTextDocumentFragment::fromHtml(tip).toPlainText().endsWith(name));
        }
        int showing_it = 0;
        for (int page = 0; page <= static_cast<int>(Page::validate); ++page) {
            user.go_to(static_cast<Page>(page));
            for (const QLabel* label : user.window.findChildren<QLabel*>()) {
                if (!label->text().contains("<b>")) continue;
                ++showing_it;
                QCOMPARE(label->textFormat(), Qt::PlainText);
            }
        }
        QVERIFY(showing_it > 0);
        user.window.findChild<gui::CheckpointList*>()->closeCurrent();
        user.wait();
        QVERIFY(user.the<QPushButton>("recent link").shortcut().isEmpty());
        user.click("recent link");
        QCOMPARE(user.rows_in("checkpoints"), 1);
    }

    void numbers_look_the_same_in_any_locale() {
        const TemporaryFolder folder;
        saved_by_four_ranks({floats("w", {64, 64}, [](int) { return NAN; })}, folder / "sick");
        const auto restore = qScopeGuard([before = QLocale()] { QLocale::setDefault(before); });
        for (const char* locale : {"C", "de_DE", "ar_EG"}) {
            QLocale::setDefault(QLocale(locale));
            User user;
            user.open(folder / "sick");
            QCOMPARE(user.label("NaN / Inf"), "4,096 / 0");
            user.go_to(Page::convert);
            user.click("goal custom");
            user.type("layout", "fsdp=2");
            QCOMPARE(user.the<QSpinBox>("FSDP").text(), "2");
        }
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
        user.window.resize(user.window.minimumSizeHint().expandedTo({640, 500}));
        gui::MainWindow next(user.window.preferences());
        QCOMPARE(next.height(), user.window.height());
        auto* recent = next.findChild<QMenu*>("recent");
        recent->popup({});
        QCOMPARE(recent->actions().size(), 4);  // With a separator and "Clear".
        QTest::mouseClick(recent, Qt::LeftButton, {}, recent->actionGeometry(recent->actions().at(1)).center());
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
        user.open_to_convert(corpus_folder() / "dcp-missing-shard/ckpt");
        VERIFY_MENTIONS(user.message("damage banner"), "__2_0.distcp");
        QVERIFY(user.window.select("model.embed.weight"));
        QCOMPARE(user.outline("name tree").filter("embed").first().section(" |", 0, 0), "  ⚠ embed.weight");
        QVERIFY(!user.outline("name tree").last().contains("⚠"));
        VERIFY_MENTIONS(user.message("plan summary"), "__2_0.distcp");
        QVERIFY(!user.the<QAbstractButton>("convert").isEnabled());
    }

    void a_hang_up_ends_the_program_in_good_order() {
        const TemporaryFolder folder;
        QProcessEnvironment environment = QProcessEnvironment::systemEnvironment();
        environment.insert("XDG_CONFIG_HOME", folder.path().c_str());
        QProcess program;
        program.setProcessEnvironment(environment);
        program.setChildProcessModifier([] { std::signal(SIGHUP, SIG_DFL); });  // The tests may run under nohup.
        program.start(built_program("shardwright-gui").c_str(), {(folder / "absent").c_str()});
        QByteArray said;
        User::wait_until([&] { return (said += program.readAllStandardError()).contains("absent"); });
        ::kill(static_cast<pid_t>(program.processId()), SIGHUP);
        QVERIFY(program.waitForFinished());
        QCOMPARE(program.exitStatus(), QProcess::NormalExit);
        QCOMPARE(program.exitCode(), 128 + SIGHUP);
    }

    void the_program_opens_its_argument_and_takes_a_picture_without_a_display() {
        const TemporaryFolder folder;
        const std::string program = built_program("shardwright-gui");
        VERIFY_STATUS(run_program(program, {tiny_llama(), "--select", "step", "--screenshot", folder / "a.png"}), 0);
        QVERIFY(QImage((folder / "a.png").c_str()).width() > 1000);
        VERIFY_STATUS(run_program(program, {tiny_llama(), "--select", "stop", "--screenshot", folder / "b.png"}), 2);
        const Outcome refused = run_program(program, {"--screenshot", folder.path()});
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, folder.path().string(), "Is a directory");
        VERIFY_MENTIONS(run_program(program, {tiny_llama()}).err, "no display");
    }
};

SHARDWRIGHT_SUITE(WindowTest)

}  // namespace shardwright::test

#include "window_test.moc"
