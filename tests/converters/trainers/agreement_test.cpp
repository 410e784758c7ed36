#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>

#include "converters/api/list.h"
#include "converters/api/resume.h"
#include "converters/api/steps.h"
#include "converters/api/validate.h"
#include "converters/trainers/trainers.h"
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

/// Puts two steps of a trainer of which no fixture is a whole run at "run". Returns the newer one.
fs::path add_two_steps(const RunFolder& folder, const std::string& trainer) {
    const auto twice = [&](const char* older, const char* newer, const fs::path& original) {
        folder.add(fs::path("run") / older, original);
        return folder.add(fs::path("run") / newer, original);
    };
    if (trainer == "megatron-bridge") {
        folder.add("run", "../families/qwen3/megatron");
        folder.add("run/iter_0000005", "../families/qwen3/megatron/iter_0000010");
        return folder / "run/iter_0000010";
    }
    if (trainer == "maxtext") {
        twice("5", "10", "orbax-tunix-unsharded/ckpt/3");
        for (const fs::path& step : {folder / "run/5", folder / "run/10"}) {
            fs::rename(step / "model_params", step / "items");
            std::string record = read_file(step / "_CHECKPOINT_METADATA");
            write_file(step / "_CHECKPOINT_METADATA", record.replace(record.find("model_params"), 12, "items"));
        }
        return folder / "run/10";
    }
    if (trainer == "megatron") return twice("iter_0000005", "iter_0000010", "megatron-llama-tp2pp2/ckpt/iter_0000010");
    if (trainer == "tunix") return twice("5", "10", "orbax-tunix-unsharded/ckpt/3");
    if (trainer == "orbax") return twice("step_000005", "step_000010", "orbax-json-item/ckpt/step_000250");
    if (trainer == "nemo") return twice("m-step=5", "m-step=10-last", "nemo-lora/base");
    if (trainer == "numbered") return twice("step_5", "step_10", "dcp-fsdp2/ckpt");
    if (trainer == "deepspeed") {
        return twice("global_step5", "global_step10", "../trainers/trainer-deepspeed/run/checkpoint-10/global_step10");
    }
    const QJsonObject flax = expected_of(corpus_folder() / "orbax-flax-msgpack");
    return twice("checkpoint_5", "checkpoint_10", "orbax-flax-msgpack/" + flax["path"].toString().toStdString());
}

/// A file of its largest tensor.
fs::path file_of_weights(const fs::path& step) {
    const Checkpoint checkpoint = open_checkpoint(step);
    const Tensor& tensor = *std::ranges::max_element(checkpoint.tensors, {}, &Tensor::byte_count);
    return tensor.source->shards().front().file->label().c_str();
}

const Names all_sound(4, "sound");
const Names all_broken(4, "broken");

}  // namespace

class AgreementTest : public QObject {
    Q_OBJECT

private slots:
    void each_row_of_the_table_knows_its_run_data() {
        QTest::addColumn<std::string>("name");
        for (const runs::Trainer& trainer : runs::trainers()) {
            QTest::newRow(std::string(trainer.name).c_str()) << std::string(trainer.name);
        }
    }
    void each_row_of_the_table_knows_its_run() {
        QFETCH(std::string, name);
        static const std::map<std::string, std::string> real_runs{{"verl", "verl-ppo"},
                                                                  {"transformers", "trainer-plain"},
                                                                  {"accelerate", "accelerate-plain"},
                                                                  {"torchtitan", "torchtitan-dcp"},
                                                                  {"composer", "composer-plain"},
                                                                  {"olmo-core", "olmo-core"},
                                                                  {"lightning", "lightning-sharded"}};
        const RunFolder folder;
        const fs::path run = folder / "run";
        const fs::path step = real_runs.contains(name) ? resume({.run = folder.add_run(real_runs.at(name))}).path
                                                       : add_two_steps(folder, name);
        Progress progress;
        QCOMPARE(api::run_steps({run}, progress).trainer, name);
        QCOMPARE(verdicts_on(run, step), all_sound);
        QCOMPARE(resume({.run = run}).step, 10);
        const std::map<std::string, Names> also_needed{{"megatron-bridge", {"train_state.pt", "run_config.yaml"}},
                                                       {"maxtext", {"items/array_metadatas/process_0"}}};
        for (const std::string& file : also_needed.contains(name) ? also_needed.at(name) : Names()) {
            const std::string content = read_file(step / file);
            cut_in_half(step / file);
            QCOMPARE(verdicts_on(run, step), all_broken);
            fs::remove(step / file);
            QCOMPARE(verdicts_on(run, step), name == "maxtext" ? all_sound : all_broken);
            write_file(step / file, content);
        }
        fs::resize_file(file_of_weights(step), 10);
        QCOMPARE(verdicts_on(run, step), all_broken);
        QVERIFY(resume({.run = run}).path != step);
    }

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
        const auto add = [&](const fs::path& path) {
            if (path.extension() == ".py" || path.filename() == "expected.json") return;
            QTest::newRow(path.lexically_relative(fixtures).c_str()) << path.string();
        };
        for (const std::string& group : names_in(fixtures)) {
            // The first two have their own tests, and the third holds programs.
            if (group == "trainers" || group == "corpus" || group == "make") continue;
            for (const fs::directory_entry& one : fs::directory_iterator(fixtures / group)) {
                const bool is_whole =
                    !one.is_directory() || fs::exists(one.path() / "latest_checkpointed_iteration.txt");
                if (is_whole) add(one);
                for (const std::string& part : is_whole ? Names() : names_in(one)) add(one.path() / part);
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
