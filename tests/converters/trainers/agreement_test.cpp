#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>

#include "converters/api/list.h"
#include "converters/api/resume.h"
#include "converters/api/steps.h"
#include "converters/api/validate.h"
#include "tests/converters/trainers/run_folders.h"

namespace shardwright::test {
namespace {

QJsonObject expected_of(const fs::path& fixture) {
    return QJsonDocument::fromJson(QByteArray::fromStdString(read_file(fixture / "expected.json"))).object();
}

/// A refusal counts against the step.
std::string verdict_of(const std::function<bool()>& command) {
    try {
        return command() ? "sound" : "broken";
    } catch (const Error&) {
        return "broken";
    }
}

/// What ls, validate, steps --check and resume make of `step` in `run`.
Names verdicts_on(const fs::path& run, const fs::path& step, bool is_quick = false) {
    Progress progress;
    const EngineOptions engine{.threads = 1};
    return {
        verdict_of([&] {
            const Checkpoint listed = api::run_list({{step}}, progress).listing.checkpoint;
            return listed.damage.empty() && find_code(listed.notices, "never-written") == nullptr;
        }),
        verdict_of(
            [&] { return api::validate({.input = {step}, .quick = is_quick, .engine = engine}, progress).is_ok; }),
        verdict_of([&] {
            return std::ranges::any_of(api::run_steps({run, true}, progress).steps, [&](const api::ListedStep& listed) {
                return listed.path == step && listed.condition.state == runs::State::finished;
            });
        }),
        verdict_of([&] {
            const fs::path base = corpus_folder() / "dcp-single/ckpt";  // In case the step is an adapter.
            const runs::Resumption chosen =
                api::run_resume({{.run = run, .restore = base}, !is_quick, engine}, progress);
            return chosen.path == step && find_code(chosen.warnings, "step-unchecked") == nullptr;
        }),
    };
}

/// `source` itself, unless it is a run.
fs::path latest_step_of(const fs::path& source) {
    if (!runs::find_run(runs::folder_at(source))) return source;
    return fs::path(runs::resolve(source, std::nullopt, formats()).step.label());
}

/// The verdicts on the index of a copy of `source`, as the only step of a run.
Names verdicts_as_a_step(const fs::path& source) {
    const RunFolder run;
    const fs::path step = run / "step_7";
    fs::create_directory(step);
    fs::copy(source, step, fs::copy_options::recursive);
    return verdicts_on(run.path(), step, true);
}

const Names all_sound(4, "sound");
const Names all_broken(4, "broken");

}  // namespace

class AgreementTest : public QObject {
    Q_OBJECT

private slots:
    void the_commands_agree_on_each_trainers_step_with_any_file_lost_data() {
        QTest::addColumn<std::string>("name");
        for (const std::string& name : names_in(trainers_folder())) QTest::newRow(name.c_str()) << name;
    }
    /// Each fixture records the files that the real trainer opened when it was started again.
    void the_commands_agree_on_each_trainers_step_with_any_file_lost() {
        QFETCH(std::string, name);
        const RunFolder folder;
        const fs::path run = folder.add_run(name);
        Names needed;
        for (const auto& file : expected_of(trainers_folder() / name)["reads"].toArray()) {
            if (!file.toString().startsWith("latest_checkpointed")) needed.push_back(file.toString().toStdString());
        }
        const fs::path step = resume({.run = run}).path;
        for (const std::string& file : needed) QVERIFY2((run / file).string().starts_with(step.string()), file.c_str());
        QCOMPARE(verdicts_on(run, step), all_sound);

        for (const std::string& file : needed) {
            const std::string content = read_file(run / file);
            for (const bool is_deleted : {true, false}) {
                if (is_deleted && file.ends_with("/config.json")) continue;  // Trainer reads it only if it is there.
                write_file(run / file, content.substr(0, content.size() / 2));
                if (is_deleted) fs::remove(run / file);
                const std::string verdicts = text_of(verdicts_on(run, step, true));
                QVERIFY2(verdicts == text_of(all_broken),
                         fmt::format("with {} {}:\n{}", file, is_deleted ? "deleted" : "cut", verdicts).c_str());
                QVERIFY2(resume({.run = run}).start == runs::Start::resume, file.c_str());
            }
            write_file(run / file, content);
        }
    }

    void the_commands_agree_on_each_checkpoint_of_the_corpus_data() {
        QTest::addColumn<std::string>("name");
        for (const std::string& name : names_in(corpus_folder())) QTest::newRow(name.c_str()) << name;
    }
    void the_commands_agree_on_each_checkpoint_of_the_corpus() {
        QFETCH(std::string, name);
        const QJsonObject expected = expected_of(corpus_folder() / name);
        const fs::path source = corpus_folder() / name / expected["path"].toString().toStdString();
        const Names verdicts = verdicts_as_a_step(expected.contains("error") ? source : latest_step_of(source));
        QCOMPARE(verdicts, Names(4, verdicts.front()));
    }

    void the_commands_agree_on_each_other_fixture_data() {
        QTest::addColumn<std::string>("source");
        const fs::path fixtures = corpus_folder().parent_path();
        for (const char* group : {"families", "lora"}) {
            for (const fs::directory_entry& one : fs::directory_iterator(fixtures / group)) {
                if (!one.is_directory()) continue;
                for (const fs::directory_entry& part : fs::directory_iterator(one)) {
                    if (!part.is_directory()) continue;
                    QTest::newRow(part.path().lexically_relative(fixtures).c_str()) << part.path().string();
                }
            }
        }
    }
    void the_commands_agree_on_each_other_fixture() {
        QFETCH(std::string, source);
        const Names verdicts = verdicts_as_a_step(latest_step_of(source));
        QCOMPARE(verdicts, Names(4, verdicts.front()));
    }
};

SHARDWRIGHT_SUITE(AgreementTest)

}  // namespace shardwright::test

#include "agreement_test.moc"
