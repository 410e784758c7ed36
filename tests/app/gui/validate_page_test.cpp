#include <QFileDialog>
#include <QJsonDocument>
#include <QXmlStreamReader>
#include <cmath>

#include "app/launch/mpi_launcher.h"
#include "tests/app/gui/user.h"

namespace shardwright::test {
namespace {

using views::CheckModel;
using views::RankTimeline;

/// 64 rows of 8, all different, with NaN in column 5 of `bad_row`.
Tensor sample_weight(const std::string& name, int bad_row = -1) {
    return floats(name, {64, 8}, [=](int i) { return i == 8 * bad_row + 5 ? NAN : std::sin(static_cast<float>(i)); });
}

QModelIndex cell(const User& user, int row, int column) {
    return user.the<QTreeView>("checks").model()->index(row, column);
}

/// The first row whose result holds `text`. Throws if there is none.
int row_with(const User& user, const QString& text) {
    for (int row = 0; row < user.rows_in("checks"); ++row) {
        const bool has_link = !cell(user, row, CheckModel::link_column).data().toString().isEmpty();
        const bool is_wanted = has_link || text.contains("more findings");
        if (is_wanted && cell(user, row, CheckModel::message_column).data().toString().contains(text)) return row;
    }
    throw std::runtime_error("no such finding in:\n" + user.outline("checks").join('\n').toStdString());
}

void click_cell(const User& user, int row, int column) {
    auto& table = user.the<QTreeView>("checks");
    table.scrollTo(cell(user, row, column));
    user.click_at(*table.viewport(), table.visualRect(cell(user, row, column)).center());
}

/// The first letters of the checks' statuses, as a screen reader is told them: "ppfs".
QString statuses_on_page(const User& user) {
    QString letters;
    for (int row = 0; row < user.rows_in("checks"); ++row) {
        letters += cell(user, row, CheckModel::status_column).data(Qt::AccessibleTextRole).toString().left(1);
    }
    return letters;
}

QString statuses_in(const QJsonObject& report) {
    QString letters;
    for (const auto& check : report["checks"].toArray()) letters += check.toObject()["status"].toString().left(1);
    return letters;
}

void export_to(const User& user, const fs::path& file) {
    QTimer::singleShot(0, [file] {
        auto* dialog = qobject_cast<QFileDialog*>(QApplication::activeModalWidget());
        dialog->findChild<QLineEdit*>("fileNameEdit")->setText(file.c_str());
        static_cast<QDialog*>(dialog)->accept();
    });
    user.click("export report");
}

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

class ValidatePageTest : public QObject {
    Q_OBJECT

private slots:
    void the_checks_are_those_of_its_command_data() {
        QTest::addColumn<QString>("path");
        QTest::addColumn<QString>("verdict");
        QTest::addColumn<int>("status");
        QTest::newRow("sound") << "dcp-fsdp2/ckpt" << "Passed" << 0;
        QTest::newRow("a run") << "orbax-tunix-steps/ckpt" << "Passed" << 0;
        QTest::newRow("lacks a file") << "dcp-missing-shard/ckpt" << "Failed" << 1;
    }

    void the_checks_are_those_of_its_command() {
        QFETCH(QString, path);
        QFETCH(QString, verdict);
        QFETCH(int, status);
        User user;
        user.open(corpus_folder() / path.toStdString());
        user.go_to(Page::validate);
        QVERIFY(!user.the<QPushButton>("export report").isEnabled());
        user.click("run");
        QCOMPARE(user.label("validate verdict").left(verdict.size()), verdict);
        QVERIFY(!user.the<RankTimeline>("timeline").isVisible());
        const Outcome shell = user.run_command("--json");
        VERIFY_STATUS(shell, status);
        QVERIFY(statuses_on_page(user).contains('p'));
        QCOMPARE(statuses_on_page(user), statuses_in(shell.json()));
    }

    void a_checkpoint_that_does_not_open_is_validated_from_the_banner() {
        const TemporaryFolder folder;
        const fs::path path = folder.copy(tiny_llama(), "torn");
        fs::rename(path / ".metadata", folder / "index");
        User user;
        user.open(path / "");
        user.open(peft("base"));
        user.open(path / "");
        QCOMPARE(user.the<QPushButton>("act on open failures").text(), "Validate torn");
        user.click("act on open failures");
        QCOMPARE(user.the<QComboBox>("checkpoint").count(), 2);
        QCOMPARE(user.label("validate verdict"), "Failed");
        VERIFY_MENTIONS(user.outline("checks").join('\n').toStdString(), ".metadata is missing");
        QCOMPARE(user.outline("checks").filter("Show in Browse"), QStringList());
        const Outcome shell = user.run_command("--json");
        VERIFY_STATUS(shell, 1);
        QCOMPARE(statuses_on_page(user), statuses_in(shell.json()));

        fs::rename(folder / "index", path / ".metadata");
        fs::remove(path / "__1_0.distcp");
        user.open(path, Page::validate);
        QCOMPARE(user.the<QComboBox>("checkpoint").count(), 2);
        user.click("run");
        QVERIFY(!user.outline("checks").filter("Show in Browse").isEmpty());

        user.open(folder / "nowhere");
        QVERIFY(!user.the<QPushButton>("act on open failures").isVisible());
    }

    void an_unfinished_step_of_a_run_is_validated_too() {
        User user;
        user.open(tiny_llama().parent_path() / "tiny-run");
        user.click_row("checkpoints", "step 400");
        user.click("act on open failures");
        QCOMPARE(user.label("validate verdict"), "Failed");
        VERIFY_MENTIONS(user.command(), "--step 400");
    }

    void a_finding_is_one_click_from_its_place_even_when_another_checkpoint_is_current() {
        const TemporaryFolder folder;
        User user;
        user.open(saved_by_four_ranks({sample_weight("a"), sample_weight("<b>bad", 20)}, folder / "it's sick"),
                  Page::validate);
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Failed");
        VERIFY_STATUS(user.run_command(), 1);
        user.open(tiny_llama(), Page::validate);
        VERIFY_MENTIONS(user.message("validate summary"), "The form has changed", "sick");

        click_cell(user, row_with(user, "<b>bad"), CheckModel::link_column);
        VERIFY_MENTIONS(user.window.windowTitle().toStdString(), "it's sick");
        QVERIFY(user.the<QLabel>("detail title").isVisible());
        QCOMPARE(user.label("detail title"), "<b>bad");
        const Picture& picture = user.the<views::HeatMap>("values map").picture();
        QVERIFY(picture.area.shape[0] < 64 && std::isnan(picture.cell_at(20, 5)->value));
    }

    void many_findings_are_listed_on_request_and_the_keyboard_reaches_them() {
        const TemporaryFolder folder;
        std::vector<Tensor> weights;
        weights.reserve(9);
        // Spread over the ranks, since many faults in one file are one finding.
        for (int layer = 0; layer < 9; ++layer) {
            weights.push_back(sample_weight(fmt::format("h.{}.w", layer), 16 * (layer % 4)));
        }
        User user;
        user.open(saved_by_four_ranks(weights, folder / "sick"), Page::validate);
        user.click("run");
        const int rows = user.rows_in("checks");
        click_cell(user, row_with(user, "6 more findings"), CheckModel::message_column);
        QCOMPARE(user.rows_in("checks"), rows + 5);
        auto& table = user.the<QTreeView>("checks");
        user.key(table, Qt::Key_Down);
        user.key(table, Qt::Key_Return);
        QCOMPARE(user.label("detail title"), "h.4.w");
    }

    void a_missing_file_is_explained_once_and_no_rank_is_started() {
        User user;
        user.open(corpus_folder() / "dcp-missing-shard/ckpt", Page::validate);
        user.type("save as", "fsdp=2");
        user.type("load as", "fsdp=3");
        user.click("run");
        QCOMPARE(user.outline("checks").filter("__2_0.distcp is missing").size(), 1);
        QVERIFY(!user.the<RankTimeline>("timeline").isVisible());
        click_cell(user, row_with(user, "and 2 more cannot be read"), CheckModel::link_column);
        QCOMPARE(user.label("detail title"), "model.embed.weight");
    }

    void a_flipped_bit_is_found_unless_only_the_index_is_checked() {
        const TemporaryFolder folder;
        const fs::path path = saved_by_four_ranks({sample_weight("w")}, folder / "rotten");
        flip_bit_within(path / "__2_0.distcp", bytes_of(sample_weight("w")).substr(1024, 64));
        User user;
        user.open(path, Page::validate);
        user.click("index only");
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Passed");
        VERIFY_STATUS(user.run_command(), 0);
        user.click("index only");
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Failed");
        VERIFY_MENTIONS(user.outline("checks").join('\n').toStdString(), "Checksums", "rank 2", "__2_0.distcp");
    }

    void two_damaged_files_are_both_in_sight() {
        const TemporaryFolder folder;
        std::vector<Tensor> weights;
        weights.reserve(200);
        for (int layer = 0; layer < 200; ++layer) weights.push_back(sample_weight(fmt::format("h.{}.w", layer)));
        const fs::path path = saved_by_four_ranks(weights, folder / "torn");
        fs::resize_file(path / "__0_0.distcp", 1000);
        fs::remove(path / "__3_0.distcp");
        User user;
        user.open(path, Page::validate);
        user.click("run");
        const QStringList rows = user.outline("checks");
        QVERIFY2(rows.filter("more finding").isEmpty() && rows.size() < 30, qPrintable(rows.join('\n')));
        VERIFY_MENTIONS(rows.filter("Show in Browse").join('\n').toStdString(), "__0_0.distcp", "__3_0.distcp");
    }

    void the_checks_sort_and_a_double_click_leads_to_the_tensor() {
        const TemporaryFolder folder;
        User user;
        user.open(saved_by_four_ranks({sample_weight("a"), sample_weight("bad", 20)}, folder / "sick"), Page::validate);
        user.click("run");
        auto& table = user.the<QTreeView>("checks");
        QVERIFY(!statuses_on_page(user).startsWith('f'));
        table.sortByColumn(CheckModel::status_column, Qt::AscendingOrder);
        QVERIFY(statuses_on_page(user).startsWith('f') && statuses_on_page(user).endsWith('s'));
        const int row = row_with(user, "bad");
        QVERIFY(row <= 1);
        click_cell(user, row, CheckModel::message_column);
        QTest::mouseDClick(table.viewport(), Qt::LeftButton, {},
                           table.visualRect(cell(user, row, CheckModel::message_column)).center());
        user.wait();
        QVERIFY(user.the<QLabel>("detail title").isVisible());
        QCOMPARE(user.label("detail title"), "bad");
    }

    void a_verdict_is_shared_unless_only_a_part_passed_and_expires_with_the_files() {
        const TemporaryFolder folder;
        User user;
        user.open(saved_by_four_ranks({sample_weight("a"), sample_weight("bad", 20)}, folder / "sick"), Page::validate);
        const gui::Workspace& workspace = user.window.workspace();
        const gui::Place place = workspace.current()->place;
        const auto verdict = [&] { return workspace.verdictOn(place, gui::Verdict::Source::validate); };
        user.click("more options");
        user.type("leave out", "bad");
        user.click("run");
        QVERIFY(user.label("validate verdict") == "Passed" && verdict() == nullptr);
        user.type("leave out", "");
        user.click("run");
        QVERIFY(verdict() != nullptr && verdict()->tone == gui::Tone::bad);
        QCOMPARE(verdict()->findings->at(0).tensor, "bad");
        flip_bit_within(folder / "sick/__2_0.distcp", bytes_of(sample_weight("a")).substr(1024, 64));
        User::wait_until([&] { return user.label("validate verdict") == "Out of date"; });
        QVERIFY(verdict() == nullptr);
    }

    void a_pass_under_other_names_is_no_verdict_on_the_whole() {
        User user;
        user.open(corpus_folder() / "megatron-llama-tp2pp2/ckpt", Page::validate);
        const gui::Workspace& workspace = user.window.workspace();
        user.click("more options");
        user.choose("names", "hf");
        user.click("run");
        QVERIFY(user.label("validate verdict").startsWith("Passed"));
        const gui::Verdict* verdict = workspace.verdictOn(workspace.current()->place, gui::Verdict::Source::validate);
        // One from the cache, of an earlier validation of the whole, has no findings.
        QVERIFY(verdict == nullptr || verdict->findings == nullptr);
    }

    void a_harm_is_allowed_by_its_button_for_that_checkpoint() {
        User user;
        user.open(corpus_folder() / "hdf5-storage/model.h5", Page::validate);
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Failed");
        const auto buttons = user.the<QWidget>("validate summary").findChildren<QPushButton*>();
        QCOMPARE(buttons.size(), 1);
        const std::string flag = buttons.front()->objectName().toStdString();
        user.click(flag.c_str());
        QVERIFY(flag.starts_with("--allow ") && user.command_has(flag));
        user.click("run");
        QVERIFY(user.label("validate verdict").startsWith("Passed"));
        user.open(tiny_llama(), Page::validate);
        QVERIFY(!user.command_has("--allow"));
    }

    void replicas_whose_bytes_differ_are_allowed_by_a_button() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(corpus_folder() / "dcp-rank-metadata/ckpt", "ckpt");
        const Checkpoint checkpoint = open_checkpoint(copy);
        const auto has_replicas = [](const Tensor& tensor) { return !tensor.source->replicas().empty(); };
        const Tensor& tensor = *std::ranges::find_if(checkpoint.tensors, has_replicas);
        const Shard& replica = tensor.source->replicas().back();
        const std::string elements = Array{"", tensor.dtype, tensor.shape, bytes_of(tensor)}.part(replica.box);
        const std::string file = replica.file->label();
        std::string content = read_file(file);
        content.at(content.find(elements, replica.offset)) ^= 1;
        write_file(file, content);
        QVERIFY(find_code(open_checkpoint(copy).notices, "replicas-differ") == nullptr);
        User user;
        user.open(copy, Page::validate);
        user.click("run");
        user.click("--allow replicas-differ");
        QVERIFY(user.command_has("--allow replicas-differ"));
        user.click("run");
        QVERIFY(user.message("validate summary").find("replicas-differ") == std::string::npos);
    }

    void a_megatron_save_is_held_against_its_export() {
        User user;
        user.open(corpus_folder() / "megatron-llama-tp2pp2/ckpt", Page::validate);
        user.click("more options");
        user.type("against", (corpus_folder() / "megatron-hf-llama/ckpt").c_str());
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Failed");
        user.choose("names", "hf");
        user.click("weights only");
        user.click("run");
        QVERIFY2(user.label("validate verdict").startsWith("Passed"), qPrintable(user.outline("checks").join('\n')));
        VERIFY_MENTIONS(user.command(), "--weights-only --names hf");
        user.open(tiny_llama(), Page::validate);
        QVERIFY(!user.command_has("--"));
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

    void it_is_held_against_another_checkpoint() {
        User user;
        user.open(peft("merged"), Page::validate);
        user.click("more options");
        user.type("against", peft("base").c_str());
        user.click("run");
        QCOMPARE(user.label("validate verdict"), "Failed");
        click_cell(user, row_with(user, "q_proj"), CheckModel::link_column);
        VERIFY_MENTIONS(user.label("detail title").toStdString(), "q_proj");
    }

    void the_report_is_exported_in_the_form_that_its_name_asks_for() {
        const TemporaryFolder folder;
        User user;
        user.open(saved_by_four_ranks({sample_weight("a&b", 1)}, folder / "sick"), Page::validate);
        user.click("run");
        for (const char* name : {"r.json", "r.xml", "r"}) export_to(user, folder / name);
        VERIFY_MENTIONS(user.message("validate summary"), "Saved", "r.txt");
        VERIFY_MENTIONS(read_file(folder / "r.txt"), "a&b", "NaN");
        const QJsonObject exported = QJsonDocument::fromJson(read_file(folder / "r.json").c_str()).object();
        QCOMPARE(exported["ok"], false);
        QCOMPARE(statuses_in(exported), statuses_in(user.run_command("--json").json()));
        QXmlStreamReader xml(read_file(folder / "r.xml").c_str());
        int cases = 0;
        while (!xml.atEnd()) {
            cases += xml.readNext() == QXmlStreamReader::StartElement && xml.name() == u"testcase" ? 1 : 0;
        }
        QVERIFY(!xml.hasError());
        QCOMPARE(cases, statuses_on_page(user).size());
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
        user.click("async");
        user.click("more options");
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

SHARDWRIGHT_SUITE(ValidatePageTest)

}  // namespace shardwright::test

#include "validate_page_test.moc"
