#include <QJsonDocument>
#include <algorithm>

#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

/// The suite that every reader and writer passes. Each expected.json was written by the tool that saved the case.
namespace shardwright::test {
namespace {

struct Case {
    fs::path folder;
    QJsonObject expected;

    explicit Case(const std::string& name)
        : folder(corpus_folder() / name),
          expected(QJsonDocument::fromJson(read_file(folder / "expected.json").c_str()).object()) {}

    [[nodiscard]] fs::path path() const { return folder / expected["path"].toString().toStdString(); }
    [[nodiscard]] bool is_damaged() const { return expected.contains("error"); }

    /// The name of a tensor that `format` cannot hold, or "".
    [[nodiscard]] std::string unfit_for(const std::string& format) const {
        const QJsonObject tensors = expected["tensors"].toObject();
        for (const QString& name : tensors.keys()) {
            if (format == "safetensors" && tensors[name]["dtype"] == "complex128") return name.toStdString();
            if (format == "orbax" && tensors[name]["dtype"] == "complex32") return name.toStdString();
        }
        return "";
    }
};

/// The first way in which the tensors of `listing` are not those expected, or "".
QString tensor_difference(const QJsonObject& listing, const QJsonObject& expected) {
    const QJsonObject found = tensors_by_name(listing);
    const QJsonObject wanted = expected["tensors"].toObject();
    if (expected["exhaustive"].toBool(true) && found.keys() != wanted.keys()) return "names: " + found.keys().join(' ');
    for (const QString& name : wanted.keys()) {
        for (const char* field : {"dtype", "shape", "sha256"}) {
            if (found[name][field] != wanted[name][field]) return name + ": " + field;
        }
        const bool is_count_known = wanted[name]["shards"].isDouble() && found[name]["shards"].isArray();
        if (is_count_known && found[name]["shards"].toArray().size() != wanted[name]["shards"].toInteger()) {
            return name + ": shards";
        }
    }
    return "";
}

/// The first expected value that `listing` lacks, or "".
QString value_difference(const QJsonObject& listing, const QJsonObject& expected) {
    const QJsonObject wanted = expected["values"].toObject();
    for (const QString& name : wanted.keys()) {
        if (listing["values"][name] != wanted[name]) return name;
    }
    return "";
}

void add_rows(bool damaged, const Names& formats = {""}) {
    QTest::addColumn<std::string>("name");
    QTest::addColumn<std::string>("format");
    for (const std::string& name : names_in(corpus_folder())) {
        if (Case(name).is_damaged() != damaged) continue;
        for (const std::string& format : formats) {
            QTest::addRow("%s%s%s", name.c_str(), format.empty() ? "" : " to ", format.c_str()) << name << format;
        }
    }
}

}  // namespace

class CorpusTest : public QObject {
    Q_OBJECT

private slots:
    void a_sound_case_lists_as_its_writer_saw_it_data() { add_rows(false); }
    void a_sound_case_lists_as_its_writer_saw_it() {
        QFETCH(std::string, name);
        const Case given(name);
        const Outcome listed = run_cli({"ls", given.path(), "--json", "--sha256", "--shards"});
        VERIFY_STATUS(listed, 0);
        QCOMPARE(listed.json().value("format"), given.expected["format"]);
        QCOMPARE(tensor_difference(listed.json(), given.expected), "");
        QCOMPARE(value_difference(listed.json(), given.expected), "");
    }

    void a_sound_case_survives_each_writer_data() { add_rows(false, {"dcp", "torch", "safetensors", "hdf5", "orbax"}); }
    void a_sound_case_survives_each_writer() {
        QFETCH(std::string, name);
        QFETCH(std::string, format);
        const Case given(name);
        const TemporaryFolder folder;
        Names command{"convert", given.path(), folder / "out", "--to", format, "--verify"};
        if (name == "hdf5-storage") command.insert(command.end(), {"--allow", "never-written"});
        if (format == "safetensors") command.insert(command.end(), {"--allow", "state-lost"});
        if (name == "dcp-objects") command.insert(command.end(), {"--allow", "objects-lost"});
        const Outcome converted = run_cli(command);
        if (const std::string unfit = given.unfit_for(format); !unfit.empty()) {
            VERIFY_STATUS(converted, 2);
            VERIFY_MENTIONS(converted.err, unfit, "cannot hold");
            return;
        }
        VERIFY_STATUS(converted, 0);
        const QJsonObject listing = run_cli({"ls", folder / "out", "--json", "--sha256"}).json();
        QCOMPARE(tensor_difference(listing, given.expected), "");
        if (format != "safetensors") QCOMPARE(value_difference(listing, given.expected), "");
    }

    void a_damaged_case_is_refused_with_the_cause_data() { add_rows(true); }
    void a_damaged_case_is_refused_with_the_cause() {
        QFETCH(std::string, name);
        const Case given(name);
        const TemporaryFolder folder;
        for (const Outcome& outcome : {run_cli({"ls", given.path(), "--sha256"}),
                                       run_cli({"convert", given.path(), folder / "out", "--to", "dcp"})}) {
            VERIFY_STATUS(outcome, 2);
            // The case's own name would give the cause away.
            const QString message = QString::fromStdString(outcome.err).remove(name.c_str()).toLower();
            const QStringList causes = given.expected["error"].toVariant().toStringList();
            QVERIFY2(std::ranges::any_of(causes, [&](const QString& cause) { return message.contains(cause); }),
                     outcome.err.c_str());
        }
        QCOMPARE(names_in(folder.path()), Names{});
    }

    void any_one_file_of_a_set_opens_all_of_it_data() {
        QTest::addColumn<QString>("name");
        QTest::addColumn<QString>("file");
        QTest::newRow("DCP index") << "dcp-fsdp2" << ".metadata";
        QTest::newRow("DCP shard") << "dcp-fsdp2" << "__2_0.distcp";
        QTest::newRow("index") << "safetensors-llama-sharded" << "model.safetensors.index.json";
        QTest::newRow("member") << "safetensors-llama-sharded" << "model-00003-of-00004.safetensors";
        QTest::newRow(".bin index") << "torch-hf-bin-index" << "pytorch_model.bin.index.json";
    }
    void any_one_file_of_a_set_opens_all_of_it() {
        QFETCH(QString, name);
        QFETCH(QString, file);
        const Case given(name.toStdString());
        const Outcome listed = run_cli({"ls", given.path() / file.toStdString(), "--json", "--sha256"});
        QCOMPARE(tensor_difference(listed.json(), given.expected), "");
    }

    void the_format_is_told_from_the_content() {
        const TemporaryFolder folder;
        const Case given("torch-state-dict");
        const Outcome listed = run_cli({"ls", folder.copy(given.path(), "model.safetensors"), "--json", "--sha256"});
        QCOMPARE(listed.json().value("format"), "torch");
        QCOMPARE(tensor_difference(listed.json(), given.expected), "");
    }
};

SHARDWRIGHT_SUITE(CorpusTest)

}  // namespace shardwright::test

#include "corpus_test.moc"
