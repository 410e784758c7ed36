/// A stranger's names neither reach the terminal as they are, nor lead out of a folder.

#include <QJsonDocument>
#include <QXmlStreamReader>

#include "core/base/text.h"
#include "core/checkpoint/value_builder.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// ESC, BEL, CR, DEL and the one-character CSI, between words that show that the name was printed at all.
const std::string hostile = "evil\x1b]0;t\x07\r\x7f\xc2\x9bJ";

bool has_controls(const std::string& text) {
    return text.find_first_of("\x1b\x07\r\x7f") != std::string::npos || text.find("\xc2\x9b") != std::string::npos;
}

Tensor pair_named(const std::string& name, float first) {
    const std::array numbers{first, 1.0F};
    return tensor_of({name, DType::float32, {2}, {reinterpret_cast<const char*>(numbers.data()), sizeof numbers}});
}

/// A dict of a value, and of an object whose class has the name too.
Checkpoint hostile_checkpoint(float first) {
    Checkpoint checkpoint = checkpoint_of({pair_named(hostile + ".w", first)});
    ValueBuilder builder;
    const ValueBuilder::Id root = builder.dict(
        {{hostile, builder.text(hostile + std::to_string(first))}, {"class", builder.symbol(hostile, hostile)}});
    checkpoint.items.push_back(make_item({"values", {}}, std::move(builder).finish(root)));
    checkpoint.side_files.push_back(memory_source("text", hostile + ".txt", "a side file"));
    return checkpoint;
}

/// Standard output is a terminal, on which each line ends with CR LF.
std::string output_on_a_terminal(const Names& arguments) {
    std::string command = "NO_COLOR=1 " + shell_quote(built_program("shardwright").string());
    for (const std::string& argument : arguments) command += " " + shell_quote(argument);
    const std::string text = run_program("script", {"-qc", command, "/dev/null"}).out;
    return QString::fromStdString(text).replace("\r\n", "\n").toStdString();
}

}  // namespace

class HostileNamesTest : public QObject {
    Q_OBJECT

    TemporaryFolder folder_;
    fs::path run_ = folder_ / "run";
    fs::path first_ = run_ / (hostile + "-step=1");
    fs::path last_ = run_ / (hostile + "-step=2-last");
    fs::path broken_ = folder_ / "broken";

private slots:
    void initTestCase() {
        write(hostile_checkpoint(0), "dcp", first_);
        write(hostile_checkpoint(NAN), "dcp", last_);
        write_file(run_ / (hostile + "-step=3") / "__0_0.distcp", "unfinished");
        const QString name = QString::fromStdString(hostile);
        const QJsonObject index{{"weight_map", QJsonObject{{name, name + ".safetensors"}}}};
        write_file(broken_ / "model.safetensors.index.json", QJsonDocument(index).toJson().toStdString());
    }

    void no_output_holds_a_control_character_data() {
        QTest::addColumn<Names>("words");
        const auto row = [](const char* name, const Names& words) { QTest::newRow(name) << words; };
        const fs::path target = folder_ / "target";
        row("ls", {"ls", run_, "--all", "--shards"});
        row("ls of damage", {"ls", broken_});
        row("an error", {"ls", broken_, "--sha256"});
        row("show a tensor", {"show", first_, hostile + ".w"});
        row("show values", {"show", first_, "values"});
        row("a suggestion", {"show", first_, hostile + ".v"});
        row("stats", {"stats", last_, "--by", "shard"});
        row("stats over steps", {"stats", run_, "--over-steps"});
        row("diff", {"diff", first_, last_, "--shards"});
        row("diff with a hint", {"diff", first_, last_, "--right-rename", "^=x."});
        row("a plan", {"convert", first_, target, "--dry-run"});
        row("omissions", {"convert", first_, target, "--to", "safetensors", "--dry-run"});
        row("merge", {"merge", first_, last_, target});
        row("validate", {"validate", last_, "--against", first_});
        row("validate damage", {"validate", broken_});
        row("steps", {"steps", run_, "--check"});
    }

    void no_output_holds_a_control_character() {
        QFETCH(Names, words);
        for (const char* style : {"--threads=1", "--json"}) {
            words.emplace_back(style);
            const Outcome said = run_cli(words);
            const std::string all = said.out + said.err;
            VERIFY_MENTIONS(all, "evil");
            QVERIFY2(!has_controls(all), printable(all).c_str());
        }
    }

    void resume_gives_a_script_the_very_path_and_a_terminal_its_spelling() {
        const Outcome piped = run_cli({"resume", "--quick", run_});
        QCOMPARE(piped.out, last_.string() + "\n");
        QVERIFY(!has_controls(piped.err));
        QCOMPARE(output_on_a_terminal({"resume", "--quick", run_, "--quiet"}).find('\x1b'), std::string::npos);
        VERIFY_MENTIONS(output_on_a_terminal({"resume", "--quick", run_, "--quiet"}), R"(run/evil\x1b]0;t\x07)");
    }

    void a_junit_report_is_xml_whatever_the_names() {
        // Markup, an overlong ESC and half a surrogate pair.
        const fs::path odd = folder_.copy(last_, "<&\"\xe0\x80\x9b\xed\xa0\x80");
        const std::string command = shell_quote(built_program("shardwright").string()) + " validate " +
                                    shell_quote(folder_.path().string()) + "/\\<* --junit \"$0\"";
        VERIFY_STATUS(run_program("sh", {"-c", command, folder_ / "report.xml"}), 1);
        fs::remove_all(odd);
        const std::string report = read_file(folder_ / "report.xml");
        VERIFY_MENTIONS(report, R"(&lt;&amp;&quot;\xe0\x80\x9b\xed\xa0\x80)", R"(evil\x1b)");
        QXmlStreamReader reader(QByteArray::fromStdString(report));
        while (!reader.atEnd()) reader.readNext();
        QVERIFY2(!reader.hasError(), qPrintable(reader.errorString()));
    }

    void an_index_or_a_tracker_cannot_name_what_is_outside() {
        const TemporaryFolder folder;
        write(checkpoint_with({"w"}), "safetensors", folder / "secret.safetensors");
        const fs::path outside = folder.copy(corpus_folder() / "deepspeed-stage1/run", "outside");
        const std::string tag(trim(read_file(outside / "latest")));
        for (const std::string& up : Names{"../", "a/../../", folder.path().string() + "/"}) {
            fs::create_directories(folder / "model/a");
            write_file(folder / "model/model.safetensors.index.json",
                       R"({"weight_map": {"w": ")" + up + R"(secret.safetensors"}})");
            const Outcome shown = run_cli({"show", folder / "model", "w"});
            VERIFY_STATUS(shown, 2);
            VERIFY_MENTIONS(shown.err, "outside the folder");

            fs::create_directories(folder / "run/a");
            write_file(folder / "run/latest", (fs::path(up) / "outside" / tag).string());
            VERIFY_STATUS(run_cli({"ls", folder / "run"}), 2);
            QCOMPARE(run_cli({"resume", folder / "run"}).out, "");
        }
    }

    void a_tar_member_cannot_lead_out_of_the_target() {
        const TemporaryFolder folder;
        const fs::path archive = folder.copy(corpus_folder() / "nemo-v1-tar/model.nemo", "model.nemo");
        write_file(folder / "payload", "text");
        for (const std::string& name :
             Names{"../LICENSE", "../../LICENSE", "context/../../LICENSE", folder / "LICENSE", "NOTICE"}) {
            VERIFY_STATUS(run_program("tar", {"-rPf", archive, "-C", folder.path(), "--transform",
                                              "s|payload|" + name + "|", "payload"}),
                          0);
        }
        VERIFY_STATUS(run_cli({"convert", archive, folder / "a/b/target", "--to", "dcp"}), 0);
        QVERIFY(exists(folder / "a/b/target/NOTICE"));
        for (const fs::path& path : fs::recursive_directory_iterator(folder.path())) {
            QVERIFY(path.filename() != "LICENSE");
        }
    }

    void a_tensors_name_is_never_a_path_data() {
        QTest::addColumn<std::string>("format");
        for (const char* format : {"dcp", "nemo", "safetensors", "torch", "orbax", "tunix"}) {
            QTest::newRow(format) << std::string(format);
        }
    }

    void a_tensors_name_is_never_a_path() {
        const QFETCH(std::string, format);
        const TemporaryFolder folder;
        write(checkpoint_with({"../../out", folder / "out", "x/../../../out.w"}), "safetensors", folder / "source");
        VERIFY_STATUS(run_cli({"convert", folder / "source", folder / "a/b/target/", "--to", format, "--verify",
                               "--allow", "not-nemo-names"}),
                      0);
        QCOMPARE(names_in(folder.path()), (Names{"a", "source"}));
        QCOMPARE(names_in(folder / "a"), Names{"b"});
        QCOMPARE(names_in(folder / "a/b"), Names{"target"});
    }
};

SHARDWRIGHT_SUITE(HostileNamesTest)

}  // namespace shardwright::test

#include "hostile_names_test.moc"
