// Round trips on real ranks, from the Validate page.

#include "app/launch/mpi_launcher.h"
#include "tests/app/gui/validating.h"

namespace shardwright::test {
namespace {

using views::RankTimeline;

/// As `User::run_command`, but the launcher must be found too.
Outcome run_with_launcher(const User& user) {
    return run_program("sh", {"-c", R"(PATH="$0:$PATH"; )" + user.command() + " --json", built_program("")});
}

std::string log_of(const User& user) {
    return user.the<QPlainTextEdit>("rank log").toPlainText().toStdString();
}

/// A launcher that runs `script` and starts no rank.
QString launcher_that(const fs::path& file, const std::string& script) {
    write_file(file, script + "\n");
    return ("sh " + file.string()).c_str();
}

}  // namespace

class ValidateRanksTest : public QObject {
    Q_OBJECT

private slots:
    void a_missing_file_is_explained_once_and_no_rank_is_started() {
        User user;
        user.open(corpus_folder() / "dcp-missing-shard/ckpt", Page::validate);
        user.type("save as", "fsdp=2");
        user.type("load as", "fsdp=3");
        user.click("run");
        QCOMPARE(user.outline("checks").filter("__2_0.distcp is missing").size(), 1);
        QVERIFY(!user.the<RankTimeline>("timeline").isVisible());
        click_cell(user, row_with(user, "and 2 more cannot be read"), views::CheckModel::link_column);
        QCOMPARE(user.label("detail title"), "model.embed.weight");
    }

    void a_layout_that_does_not_divide_is_refused_before_a_tensor_is_read() {
        User user;
        user.open(peft("base"), Page::validate);
        user.type("save as", "tp=2");
        user.type("load as", "tp=3");
        QVERIFY(!user.the<QPushButton>("run").isEnabled());
        VERIFY_MENTIONS(user.message("validate summary"), "tp=3");

        api::ValidateRequest request{{peft("base")}};
        request.round_trips.trip = {"tp=2", "tp=3"};
        Progress progress;
        VERIFY_REFUSED(api::validate(request, progress, &launch::mpi_launcher), "tp=3");
        QCOMPARE(progress.snapshot().stage, "Opening");
    }

    void a_round_trip_is_checked_as_it_is_typed() {
        User user;
        user.open(tiny_llama(), Page::validate);
        user.type("load as", "tp=2");
        user.type("save as", "tp=two");
        QVERIFY(!user.the<QPushButton>("run").isEnabled());
        const Outcome shell = user.run_command();
        VERIFY_STATUS(shell, 2);
        VERIFY_MENTIONS(shell.err, "two", user.message("validate summary"));
        user.type("save as", "fsdp=2");
        QVERIFY(user.the<QPushButton>("run").isEnabled());
        user.choose("launch", "Launcher");
        VERIFY_MENTIONS(user.message("validate summary"), "Fill in the launcher");
        QVERIFY(!user.the<QPushButton>("run").isEnabled());
    }

    void ranks_are_launched_and_followed() {
        if (!fs::exists(built_program("shardwright-worker"))) QSKIP("built without MPI");
        const TemporaryFolder scratch;
        User user;
        user.open(tiny_llama(), Page::validate);
        user.type("save as", "fsdp=2");
        user.type("load as", "fsdp=3");
        user.click("more options");
        user.click("async");
        user.type("scratch", scratch.path().c_str());
        user.click("run");
        QVERIFY2(user.label("validate verdict").startsWith("Passed"), qPrintable(user.outline("checks").join('\n')));
        VERIFY_MENTIONS(user.label("circumstances").toStdString(), "3 ranks on CPU over MPI");
        QCOMPARE(names_in(scratch.path()), Names());
        const Outcome shell = run_with_launcher(user);
        VERIFY_STATUS(shell, 0);
        QCOMPARE(statuses_on_page(user), statuses_in(shell.json()));

        auto& timeline = user.the<RankTimeline>("timeline");
        QCOMPARE(timeline.history().ranks().size(), 3U);
        VERIFY_MENTIONS(log_of(user), "rank 0: write took", "rank 2: compare took");
        const views::RankHistory::Span last = timeline.history().ranks()[2].spans.back();
        const QPointF point = timeline.pointOf(2, last.ended.value_or(0));
        VERIFY_MENTIONS(timeline.describe(point).toStdString(), "rank 2", timeline.history().phases()[last.phase]);
        user.click_at(timeline, point);
        QVERIFY(log_of(user).find("rank 2:") != std::string::npos && log_of(user).find("rank 1:") == std::string::npos);
        user.key(timeline, Qt::Key_Up);
        QCOMPARE(user.the<QComboBox>("log of").currentText(), "Rank 1");
    }

    void the_timeline_draws_open_phases_and_a_failure_and_a_talker_drowns_nobody() {
        using Kind = api::RankEvent::Kind;
        gui::RankPanel panel;
        panel.resize(1000, 300);
        panel.show();
        std::vector<api::RankEvent> events{{Kind::phase_began, 0, "write", 0},
                                           {Kind::phase_began, 1, "write", 0},
                                           {Kind::output, 1, "last words", 1},
                                           {Kind::phase_ended, 0, "write", 2},
                                           {Kind::phase_began, 0, "wait", 2}};
        events.insert(events.end(), 5000, {Kind::output, 0, "chatter", 6});
        panel.follow(events);
        auto& timeline = *panel.findChild<RankTimeline*>();
        const auto color_at = [&](int rank, double time) {
            return timeline.grab().toImage().pixelColor(timeline.pointOf(rank, time).toPoint());
        };
        QCOMPARE(color_at(1, 5.3), color_at(0, 1.3));
        QVERIFY(color_at(0, 5.3) != color_at(0, 1.3));
        QCOMPARE(timeline.describe(timeline.pointOf(0, 3)), "rank 0: wait for 4 s, from 2 s");

        panel.follow(std::vector<api::RankEvent>{{Kind::failed, 1, "it was killed", 8}});
        QCOMPARE(color_at(1, 8), views::color_of(views::Tone::bad, panel.palette()));
        QTest::mouseClick(&timeline, Qt::LeftButton, {}, timeline.pointOf(1, 4).toPoint());
        QCOMPARE(panel.findChild<QPlainTextEdit*>()->toPlainText(),
                 "1.00 rank 1: last words\n8.00 rank 1: FAILED: it was killed");

        const auto second = [&] { return timeline.pointOf(0, 5).x() - timeline.pointOf(0, 4).x(); };
        const double at_first = second();
        QTest::keyClick(&timeline, Qt::Key_Plus);
        QCOMPARE(second(), 2 * at_first);
        QTest::keyClick(&timeline, Qt::Key_Home);
        QCOMPARE(second(), at_first);
    }

    void a_synthetic_state_needs_no_checkpoint() {
        if (!fs::exists(built_program("shardwright-worker"))) QSKIP("built without MPI");
        User user;
        user.go_to(Page::validate);
        QVERIFY(!user.the<QPushButton>("run").isEnabled());
        user.click("more options");
        user.type("synthetic", "2MB");
        user.type("save as", "tp=2");
        user.type("load as", "pp=2");
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Passed");
        QCOMPARE(statuses_on_page(user), statuses_in(run_with_launcher(user).json()));
    }

    void a_launcher_that_fails_leaves_its_words_in_the_log() {
        if (!fs::exists(built_program("shardwright-worker"))) QSKIP("built without MPI");
        const TemporaryFolder folder;
        User user;
        user.open(tiny_llama(), Page::validate);
        user.type("save as", "fsdp=2");
        user.type("load as", "tp=2");
        user.choose("launch", "Launcher");
        user.type("launcher", launcher_that(folder / "refuse", "echo 'no <b>such</b> partition' >&2; exit 1"));
        user.click("run");
        QVERIFY(!user.label("validate verdict").startsWith("Passed"));
        VERIFY_MENTIONS(log_of(user), "launcher: no <b>such</b> partition");
    }

    void checks_show_while_it_runs_and_cancelling_ends_the_launch() {
        if (!fs::exists(built_program("shardwright-worker"))) QSKIP("built without MPI");
        const TemporaryFolder folder;
        const TemporaryFolder scratch;
        User user;
        user.open(tiny_llama(), Page::validate);
        user.type("save as", "fsdp=2");
        user.type("load as", "tp=2");
        user.choose("launch", "Launcher");
        user.type("launcher", launcher_that(folder / "queue", "echo \"queued as $$\"; exec sleep 600"));
        user.click("more options");
        user.type("scratch", scratch.path().c_str());
        user.press("run");
        User::wait_until([&] { return log_of(user).find("queued as") != std::string::npos; });
        const QString checks_so_far = statuses_on_page(user);
        QVERIFY(checks_so_far.contains('p'));
        QVERIFY(user.the<gui::JobsPanel>("jobs").hasRunningJobs());
        const fs::path process = "/proc/" + log_of(user).substr(log_of(user).rfind(' ') + 1);
        QVERIFY(fs::exists(process));

        user.click("cancel");
        VERIFY_MENTIONS(user.message("validate summary"), "Cancelled");
        QCOMPARE(user.label("validate verdict"), "Not finished");
        QCOMPARE(statuses_on_page(user), checks_so_far);
        QVERIFY(!user.the<QPushButton>("export report").isEnabled());
        QVERIFY(!fs::exists(process));
        QCOMPARE(names_in(scratch.path()), Names());
    }
};

SHARDWRIGHT_SUITE(ValidateRanksTest)

}  // namespace shardwright::test

#include "validate_ranks_test.moc"
