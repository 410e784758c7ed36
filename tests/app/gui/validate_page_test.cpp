// The checks, their findings and the report.

#include <QFileDialog>
#include <QJsonDocument>
#include <QXmlStreamReader>

#include "tests/app/gui/validating.h"

namespace shardwright::test {
namespace {

void export_to(const User& user, const fs::path& file) {
    QTimer::singleShot(0, [file] {
        auto* dialog = qobject_cast<QFileDialog*>(QApplication::activeModalWidget());
        dialog->findChild<QLineEdit*>("fileNameEdit")->setText(file.c_str());
        static_cast<QDialog*>(dialog)->accept();
    });
    user.click("export report");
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
        QVERIFY(!user.the<views::RankTimeline>("timeline").isVisible());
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

        click_cell(user, row_with(user, "<b>bad"), views::CheckModel::link_column);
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
        click_cell(user, row_with(user, "6 more findings"), views::CheckModel::message_column);
        QCOMPARE(user.rows_in("checks"), rows + 5);
        auto& table = user.the<QTreeView>("checks");
        user.key(table, Qt::Key_Down);
        user.key(table, Qt::Key_Return);
        QCOMPARE(user.label("detail title"), "h.4.w");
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
        table.sortByColumn(views::CheckModel::status_column, Qt::AscendingOrder);
        QVERIFY(statuses_on_page(user).startsWith('f') && statuses_on_page(user).endsWith('s'));
        const int row = row_with(user, "bad");
        QVERIFY(row <= 1);
        click_cell(user, row, views::CheckModel::message_column);
        QTest::mouseDClick(table.viewport(), Qt::LeftButton, {},
                           table.visualRect(check_cell(user, row, views::CheckModel::message_column)).center());
        user.wait();
        QVERIFY(user.the<QLabel>("detail title").isVisible());
        QCOMPARE(user.label("detail title"), "bad");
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
};

SHARDWRIGHT_SUITE(ValidatePageTest)

}  // namespace shardwright::test

#include "validate_page_test.moc"
