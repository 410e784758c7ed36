// Jobs are processes of their own: they outlive the window, and any later window finds them in the journal.

#include <unistd.h>

#include <QDialog>
#include <QDialogButtonBox>
#include <QJsonDocument>
#include <QPlainTextEdit>
#include <QProcess>
#include <csignal>

#include "app/launch/journal.h"
#include "tests/app/gui/user.h"

namespace shardwright::test {
namespace {

using launch::JobState;

/// Cut for so many ranks, it takes long enough to be caught at work.
constexpr const char* slow_layout = "fsdp=1500";

fs::path slow_source(const TemporaryFolder& folder) {
    write(checkpoint_of({broadcast_tensor("weight", {1500, 8000})}), "dcp", folder / "source");
    return folder / "source";
}

/// Presses Convert, and waits until the job's process is writing.
launch::JobRecord start_slow_job(User& user, const fs::path& source) {
    user.open_to_convert(source);
    user.type("layout", slow_layout);
    user.press("convert");
    User::wait_until([] {
        const std::vector<launch::JobRecord> jobs = launch::list_jobs();
        return !jobs.empty() && launch::status_of(jobs.front()).progress.total > 0;
    });
    return launch::list_jobs().front();
}

void open_job_list(const User& user) {
    user.click("all jobs");
    User::wait_until([&] { return user.rows_in("job list") > 0; });
}

void edit_json(const fs::path& file, const QJsonObject& changes) {
    QJsonObject object = QJsonDocument::fromJson(read_file(file).c_str()).object();
    for (const QString& key : changes.keys()) object[key] = changes[key];
    write_file(file, QJsonDocument(object).toJson().toStdString());
}

launch::JobRecord finished_job() {
    launch::JobRecord job = launch::start_job(launch::job_order(api::ValidateRequest{{peft("base")}, true}, {}));
    User::wait_until([&] { return launch::status_of(job).has_ended(); });
    return job;
}

void set_limits(const User& user, const QString& threads, const QString& memory) {
    user.click("limits");
    user.the<QLineEdit>("threads").setText(threads);
    user.the<QLineEdit>("memory").setText(memory);
    user.the<QLineEdit>("memory").window()->findChild<QDialogButtonBox*>()->button(QDialogButtonBox::Ok)->click();
    user.wait();
}

std::string copied_script(const User& user) {
    QGuiApplication::clipboard()->clear();
    user.click("copy sbatch");
    User::wait_until([] { return !QGuiApplication::clipboard()->text().isEmpty(); });
    return QGuiApplication::clipboard()->text().toStdString();
}

}  // namespace

class JobsTest : public QObject {
    Q_OBJECT

private slots:
    void a_job_outlives_its_windows_process_data() {
        QTest::addColumn<int>("signal");
        QTest::newRow("hang-up") << SIGHUP;
        QTest::newRow("kill") << SIGKILL;
    }

    /// It starts itself once more, as the window that dies.
    void a_job_outlives_its_windows_process() {
        QFETCH(const int, signal);
        if (!qEnvironmentVariableIsEmpty("DOOMED_WINDOW_SOURCE")) {
            qputenv("XDG_STATE_HOME", qgetenv("DOOMED_WINDOW_STATE"));
            gui::MainWindow window;
            window.open(qEnvironmentVariable("DOOMED_WINDOW_SOURCE"));
            window.showPage(Page::convert);
            window.show();
            auto* convert = window.findChild<QPushButton*>("convert");
            User::wait_until([&] { return !window.isBusy(); });
            window.proposeLayout(slow_layout);
            User::wait_until([&] { return convert->isEnabled(); });
            convert->click();
            User::wait_until([] {
                const std::vector<launch::JobRecord> jobs = launch::list_jobs();
                return !jobs.empty() && launch::status_of(jobs.front()).process != 0;
            });
            std::signal(SIGHUP, SIG_DFL);
            ::kill(-::getpid(), signal);  // All of its own process group, as when a terminal goes.
        }
        const ScratchJournal journal;
        const TemporaryFolder folder;
        QProcessEnvironment environment = QProcessEnvironment::systemEnvironment();
        environment.insert("DOOMED_WINDOW_SOURCE", slow_source(folder).c_str());
        environment.insert("DOOMED_WINDOW_STATE", qEnvironmentVariable("XDG_STATE_HOME"));
        environment.insert("TMPDIR", (folder / "litter").c_str());
        fs::create_directory(folder / "litter");
        QProcess doomed;
        doomed.setProcessEnvironment(environment);
        doomed.setChildProcessModifier([] { ::setsid(); });
        doomed.start(QCoreApplication::applicationFilePath(),
                     {"app/gui/jobs", QString("%1:%2").arg(QTest::currentTestFunction(), QTest::currentDataTag())});
        QVERIFY(doomed.waitForFinished(120'000));
        QCOMPARE(doomed.exitStatus(), QProcess::CrashExit);
        const fs::path target = folder / "source-fsdp1500";
        QVERIFY(launch::status_of(launch::list_jobs().at(0)).state == JobState::running && !fs::exists(target));

        const User user;
        user.wait_for_jobs();
        QCOMPARE(user.tone_of("jobs", "Wrote"), "good");
        QVERIFY(user.the<QPushButton>("open result").isVisible());
        VERIFY_STATUS(run_cli({"convert", folder / "source", folder / "by hand", "--layout", slow_layout}), 0);
        QVERIFY(snapshot_of(target) == snapshot_of(folder / "by hand"));
        QCOMPARE(names_in(folder.path()), (Names{"by hand", "litter", "source", "source-fsdp1500"}));
    }

    void closing_asks_nothing_and_the_next_window_can_cancel_the_job() {
        const ScratchJournal journal;
        const TemporaryFolder folder;
        std::optional<User> user(std::in_place);
        const launch::JobRecord job = start_slow_job(*user, slow_source(folder));
        const pid_t process = launch::status_of(job).process;
        ::kill(process, SIGSTOP);
        const auto go_on = qScopeGuard([&] {
            if (!launch::status_of(job).has_ended()) ::kill(process, SIGCONT);
        });
        QVERIFY(user->window.close());
        user.emplace();
        User::wait_until([&] { return !user->tone_of("jobs", " of 48.0 MB").isEmpty(); });
        user->press("cancel");
        User::wait_until([&] { return !user->tone_of("jobs", "Cancelling").isEmpty(); });
        ::kill(process, SIGCONT);
        user->wait_for_jobs();
        QCOMPARE(user->tone_of("jobs", "Cancelled"), "muted");
        QCOMPARE(names_in(folder.path()), Names{"source"});

        user->click("dismiss job");
        user.emplace();
        user->wait_for_jobs();
        QVERIFY(!user->the<QWidget>("jobs").isVisible());
        open_job_list(*user);
        VERIFY_MENTIONS(user->outline("job list").first().toStdString(), "Convert to source-fsdp1500 | cancelled");
    }

    void a_job_whose_process_died_says_so_and_can_be_run_again() {
        const TemporaryFolder folder;
        User user;
        const launch::JobRecord job = start_slow_job(user, slow_source(folder));
        ::kill(launch::status_of(job).process, SIGKILL);
        user.wait_for_jobs();
        QCOMPARE(user.tone_of("plan summary", "died"), "bad");
        // Another process has its number now.
        edit_json(job.folder / "status.json", {{"process", ::getpid()}});
        QVERIFY(launch::status_of(job).state == JobState::died);
        open_job_list(user);
        user.press("run again");
        user.wait_for_jobs();
        QCOMPARE(names_in(folder.path()), (Names{"source", "source-fsdp1500"}));
    }

    void running_again_does_not_replace() {
        const TemporaryFolder folder;
        User user;
        user.open_to_convert(folder.copy(peft("base"), "base"));
        user.type("target", folder.copy(peft("merged"), "taken").c_str());
        user.click("--force");
        user.click("convert");
        user.wait_for_jobs();
        fs::remove_all(folder / "taken");
        const auto later = snapshot_of(folder.copy(peft("merged"), "taken"));
        open_job_list(user);
        VERIFY_MENTIONS(user.the<QPlainTextEdit>("job output").toPlainText().toStdString(), "Wrote", "Replaced");
        QVERIFY(copied_script(user).find("--force") == std::string::npos);
        user.press("run again");
        user.wait_for_jobs();
        QCOMPARE(user.tone_of("jobs", "already exists"), "bad");
        QVERIFY(snapshot_of(folder / "taken") == later);
    }

    void a_job_on_another_machine_is_judged_by_its_last_word() {
        const ScratchJournal journal;
        const fs::path folder = finished_job().folder;
        const auto state_after = [&](const QJsonObject& record, qint64 silence) {
            edit_json(folder / "record.json", record);
            edit_json(folder / "status.json", {{"state", 0}, {"time", QDateTime::currentSecsSinceEpoch() - silence}});
            return launch::status_of(launch::list_jobs().at(0)).state;
        };
        User::wait_until([&] { return state_after({}, 0) == JobState::died; });  // Its process has yet to exit.
        QVERIFY(state_after({{"boot", "before a restart"}}, 3600) == JobState::died);
        QVERIFY(state_after({{"host", "login2"}}, 3600) == JobState::silent);
        QVERIFY(state_after({}, 5) == JobState::running);
        const User user;
        User::wait_until([&] { return !user.tone_of("jobs", "on login2").isEmpty(); });
        user.press("cancel");
        User::wait_until([&] { return fs::exists(folder / "cancel"); });
    }

    void the_journal_is_private_and_bounded_and_what_is_broken_is_passed_over() {
        const ScratchJournal journal;
        const fs::path first = finished_job().folder;
        const auto is_private = [](const fs::path& path) {
            return (fs::status(path).permissions() & ~fs::perms::owner_all) == fs::perms::none;
        };
        QVERIFY(is_private(first) && is_private(first.parent_path()));
        for (const fs::path& file : fs::directory_iterator(first)) QVERIFY2(is_private(file), file.c_str());
        for (int i = 0; i < 70; ++i) {
            const fs::path copy = first.string() + std::to_string(i);
            fs::copy(first, copy);
            edit_json(copy / "record.json", {{"began", i}});
        }
        write_file(first.string() + "0/record.json", "{\"title\": [");
        edit_json(first.string() + "1/record.json", {{"host", "login2"}, {"boot", ""}});
        edit_json(first.string() + "1/status.json", {{"state", 0}});
        QCOMPARE(launch::list_jobs().size(), 70U);
        const fs::path last = finished_job().folder;
        const std::vector<launch::JobRecord> jobs = launch::list_jobs();
        QCOMPARE(jobs.size(), 51U);
        QVERIFY(jobs[0].folder == last && jobs[1].folder == first && jobs.back().host == "login2");
    }

    void a_journal_that_cannot_be_written_stops_no_job() {
        const TemporaryFolder folder;
        User user;
        write_file(launch::journal_folder(), "a file is in its place");
        user.open_to_convert(folder.copy(peft("base"), "base"));
        user.click("convert");
        user.wait_for_jobs();
        QCOMPARE(fingerprint_of(user.target()), fingerprint_of(peft("base")));
        user.click("dismiss job");
    }

    void the_sbatch_script_writes_the_same_whatever_the_paths_hold() {
        const TemporaryFolder folder;
        const fs::path odd = folder / "it's $HOME `id` \"a\\b\" *; #%j &";
        fs::create_directory(odd);
        const auto restore = qScopeGuard([before = fs::current_path()] { fs::current_path(before); });
        fs::current_path(odd);
        User user;
        user.open_to_convert(folder.copy(tiny_llama(), odd / "llama"));
        user.type("layout", "fsdp=3");
        user.type("target", "-n $1 x");
        write_file(folder / "job.sh", copied_script(user));
        user.click("convert");
        user.wait_for_jobs();
        const auto by_window = snapshot_of(odd / "-n $1 x");
        QVERIFY(by_window.size() > 3);
        fs::remove_all(odd / "-n $1 x");
        fs::current_path("/");
        VERIFY_STATUS(run_program("bash", {folder / "job.sh"}), 0);
        QVERIFY(snapshot_of(odd / "-n $1 x") == by_window);
    }

    void the_sbatch_script_asks_for_what_the_job_needs() {
        api::ConvertRequest convert{{"a"}, "b"};
        const Totals terabytes{.bytes = 3'000'000'000'000};
        const std::string alone =
            launch::job_order(convert, {{{"threads", "4"}, {"memory", "6GiB"}}, terabytes}).command.script;
        // 6 TB at 100 MB/s, and a quarter of an hour; 6 GiB and 2 to spare over 4 cores.
        VERIFY_MENTIONS(alone, "--nodes=1\n", "--ntasks=1\n", "--cpus-per-task=4\n", "--mem-per-cpu=2048M\n",
                        "--time=16:55:00\n", "--threads 4 --memory 6GiB\n");
        QVERIFY(alone.find("gpus") == std::string::npos && alone.find("srun") == std::string::npos);

        convert.ranks = 16;
        convert.launch.host_file = "hosts";
        const launch::JobCommand shared = launch::job_order(convert, {{{"device", "cuda:3"}}}).command;
        VERIFY_MENTIONS(shared.script, "--ntasks=16\n", "--gpus-per-task=1\n", "--launcher srun", "--device cuda\n");
        QVERIFY(shared.script.find("hosts") == std::string::npos && shared.script.find("--nodes") == std::string::npos);
        VERIFY_MENTIONS(shared.line, "--hostfile hosts", "--device cuda:3");

        api::ValidateRequest validate{{"a"}};
        validate.round_trips.trip = {"tp=2,pp=4", "fsdp=12"};
        VERIFY_MENTIONS(launch::job_order(validate, {}).command.script, "--nodes=1\n", "--ntasks=12\n",
                        "--rank-memory");
    }

    void the_commands_of_scans_follow_the_limits() {
        User user;
        user.open(tiny_llama().parent_path() / "tiny-run", Page::run);
        set_limits(user, "3", "40MB");
        for (const Page page : {Page::run, Page::overview}) {
            user.go_to(page);
            VERIFY_MENTIONS(user.command(), "--threads 3 --memory 40MB");
            VERIFY_STATUS(user.run_command(), 1);  // Its last step has a NaN.
        }
    }

    void the_limits_reach_every_page_and_its_jobs_and_are_remembered() {
        const TemporaryFolder folder;
        User user;
        user.open(peft("merged"));
        user.open(peft("adapter"));
        user.open_to_convert(folder.copy(peft("base"), "base"));
        set_limits(user, "3", "lots");
        VERIFY_MENTIONS(user.label("limits complaint").toStdString(), "lots");
        qobject_cast<QDialog*>(user.the<QLabel>("limits complaint").window())->reject();
        user.wait();
        QVERIFY(!user.command_has("--threads"));
        set_limits(user, "3", "40MB");
        VERIFY_MENTIONS(user.message("plan summary"), "40.0 MB of memory");
        user.click("convert");
        user.wait_for_jobs();
        VERIFY_MENTIONS(launch::list_jobs().at(0).order.command.line, "--threads 3 --memory 40MB");
        for (const Page page : {Page::convert, Page::merge, Page::validate, Page::compare}) {
            user.go_to(page);
            VERIFY_MENTIONS(user.command(), "--threads 3 --memory 40MB");
        }
        const gui::Preferences kept = user.window.preferences();
        const gui::MainWindow without;
        QCOMPARE(gui::NamedDevice().engine().threads, 0);
        const gui::MainWindow next(kept);
        QCOMPARE(gui::NamedDevice().engine().threads, 3);
        QCOMPARE(gui::NamedDevice().engine().memory, 40'000'000);
    }
};

SHARDWRIGHT_SUITE(JobsTest)

}  // namespace shardwright::test

#include "jobs_test.moc"
