#include "tests/converters/trainers/run_folders.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/program.h"

namespace shardwright::test {
namespace {

/// Three steps that differ in format or in state: 9 is DCP, 10 is safetensors, and 11 is unfinished.
fs::path add_run(const RunFolder& folder) {
    folder.add_dcp("run/step_9");
    folder.add("run/step_10", "safetensors-llama-sharded/ckpt");
    folder.add("run/step_11", "dcp-missing-metadata/ckpt");
    return folder / "run";
}

std::string text_in(const QJsonValue& value) {
    return value.toString().toStdString();
}

}  // namespace

class RunsTest : public QObject {
    Q_OBJECT

private slots:
    void steps_gives_order_size_time_and_state() {
        const RunFolder folder;
        const fs::path run = add_run(folder);
        VERIFY_STATUS(run_program("touch", {"-d", "2025-01-31T09:30:00Z", run / "step_9"}), 0);
        const Outcome listed = run_cli({"steps", run, "--json"});
        VERIFY_STATUS(listed, 0);
        const QJsonArray steps = listed.json()["steps"].toArray();
        QCOMPARE(steps.size(), 3);
        for (int i = 0; i < 3; ++i) {
            const fs::path path = run / fmt::format("step_{}", 9 + i);
            qint64 bytes = 0;
            for (const auto& [name, content] : snapshot_of(path)) bytes += std::ssize(content);
            QCOMPARE(text_in(steps[i]["path"]), path.string());
            QCOMPARE(steps[i]["step"], 9 + i);
            QCOMPARE(steps[i]["finished"], i < 2);
            QCOMPARE(steps[i]["latest"], i == 1);
            QCOMPARE(steps[i]["bytes"], bytes);
        }
        QCOMPARE(steps[0]["time"], "2025-01-31T09:30:00Z");
        VERIFY_MENTIONS(run_cli({"steps", run}).out, "finished, latest  step_10", "numbered · 3 steps");
    }

    void steps_finds_damage_when_asked_to_check() {
        const RunFolder folder;
        const fs::path run = add_run(folder);
        fs::remove(run / "step_9/__1_0.distcp");
        VERIFY_STATUS(run_cli({"steps", run}), 0);
        const Outcome checked = run_cli({"steps", run, "--check", "--json"});
        VERIFY_STATUS(checked, 1);
        QCOMPARE(checked.json()["steps"].toArray().at(0)["state"], "damaged");
        VERIFY_MENTIONS(checked.err, "__1_0.distcp is missing");
        VERIFY_STATUS(run_cli({"steps", folder / "absent"}), 2);
    }

    void resume_prints_the_path_alone() {
        const RunFolder folder;
        const fs::path run = add_run(folder);
        const Outcome plain = run_cli({"resume", run});
        VERIFY_STATUS(plain, 0);
        QCOMPARE(plain.out, (run / "step_10").string() + "\n");
        VERIFY_MENTIONS(plain.err, "Resume from step_10", "Passed over step_11", ".metadata");

        const QJsonObject json = run_cli({"resume", run, "--json"}).json();
        QCOMPARE(text_in(json["path"]), (run / "step_10").string());
        QCOMPARE(json["step"], 10);
        QVERIFY(json["adapter"].isNull() && json["base"].isNull());
        VERIFY_MENTIONS(text_in(json["reason"]), "newest");
    }

    void resume_ends_with_1_only_if_the_run_is_empty() {
        const RunFolder folder;
        fs::create_directory(folder / "empty");
        folder.add("broken/step-1", "dcp-missing-shard/ckpt");
        folder.add_nemo("marked/m-step=1");
        folder.mark_unfinished("marked/m-step=1");
        folder.add_nemo("complete/m-end");
        folder.add_dcp("one-checkpoint");
        for (const char* run : {"empty", "absent"}) {
            VERIFY_STATUS(run_cli({"resume", folder / run}), 1);
            const Outcome ignored = run_cli({"resume", folder / run, "--ignore-no-checkpoint"});
            VERIFY_STATUS(ignored, 0);
            QCOMPARE(ignored.out, "");
        }
        for (const char* run : {"broken", "marked", "complete", "one-checkpoint"}) {
            const Outcome refused = run_cli({"resume", folder / run});
            VERIFY_STATUS(refused, 2);
            QCOMPARE(refused.out, "");
        }
        for (const char* option : {"--from", "--restore"}) {
            VERIFY_STATUS(run_cli({"resume", folder / "empty", option, folder / "mistyped"}), 2);
        }
        VERIFY_STATUS(run_cli({"resume", "", "--ignore-no-checkpoint"}), 2);
    }

    void resume_knows_a_checkpoint_under_any_name() {
        const TemporaryFolder folder;
        for (const char* format : {"torch", "safetensors"}) {
            const fs::path saved = folder / (format == std::string("torch") ? "a.pt" : "a.safetensors");
            write(checkpoint_with({"weight"}), format, saved);
            for (const char* name : {"model.ckpt-100", "ckpt.100", "snapshot_100.pkl", "ep100.tar", "lr0.001_it100"}) {
                write_file(folder / "run" / name, read_file(saved));
                VERIFY_STATUS(run_cli({"resume", folder / "run", "--ignore-no-checkpoint"}), 2);
                write_file(folder / "run" / name, "something else");
                VERIFY_STATUS(run_cli({"resume", folder / "run", "--ignore-no-checkpoint"}), 0);
            }
        }
    }

    void the_options_of_resume_reach_the_library() {
        const RunFolder folder;
        const std::string base = folder.add_nemo("base");
        const std::string adapter = folder.add_nemo_adapter("adapter", base);
        const std::string end = folder.add_nemo("complete/m-end");
        QCOMPARE(run_cli({"resume", folder / "complete", "--past-end"}).out, end + "\n");
        QCOMPARE(run_cli({"resume", "--from", base}).out, base + "\n");
        const QJsonObject json =
            run_cli({"resume", folder / "new", "--restore", base, "--adapter", adapter, "--json"}).json();
        QCOMPARE(json["start"], "restore");
        QCOMPARE(text_in(json["base"]), base);
        QCOMPARE(text_in(json["adapter"]), adapter);
        QCOMPARE(text_in(json["context"]), base + "/context");

        const std::string sound = folder.add_dcp("run/step-1");
        corrupt_a_tensor(folder.add_dcp("run/step-2"));
        QCOMPARE(run_cli({"resume", folder / "run", "--deep"}).out, sound + "\n");
        const QJsonObject plain = run_cli({"resume", folder / "run", "--json"}).json();
        QCOMPARE(text_in(plain["path"]), sound);
        QCOMPARE(plain["read"]["complete"], true);
        QCOMPARE(run_cli({"resume", folder / "run", "--quick", "--json"}).json()["step"], 2);
    }

    void every_command_takes_a_run_and_names_the_step() {
        const RunFolder folder;
        const fs::path run = add_run(folder);
        for (const Names& arguments : {Names{"ls", run}, Names{"show", run, "model.norm.weight"},
                                       Names{"convert", run, folder / "out", "--json"}}) {
            const Outcome done = run_cli(arguments);
            VERIFY_STATUS(done, 0);
            VERIFY_MENTIONS(done.out + done.err, (run / "step_10").string(), "step_11 is unfinished");
        }
        QCOMPARE(fingerprint_of(folder / "out"), fingerprint_of(run / "step_10"));
        VERIFY_STATUS(run_cli({"convert", run, folder / "nine", "--step", "9"}), 0);
        QCOMPARE(fingerprint_of(folder / "nine"), fingerprint_of(run / "step_9"));
        QCOMPARE(run_cli({"ls", run, "--step", "0000010", "--json"}).json()["format"], "safetensors");
        VERIFY_MENTIONS(run_cli({"ls", run, "--step", "12"}).err, "no step 12", "'11', '10', '9'");
        VERIFY_MENTIONS(run_cli({"ls", run / "step_9", "--step", "9"}).err, "not a run");
    }

    void a_damaged_latest_step_is_not_swapped_for_an_older_one() {
        const RunFolder folder;
        const fs::path run = add_run(folder);
        fs::remove(run / "step_10/model-00002-of-00004.safetensors");
        VERIFY_STATUS(run_cli({"ls", run}), 1);
        VERIFY_STATUS(run_cli({"convert", run, folder / "out"}), 2);
    }

    void an_unfinished_step_lists_but_does_not_convert() {
        const RunFolder folder;
        folder.add_dcp("run/m-step=5");
        folder.mark_unfinished("run/m-step=5");
        VERIFY_MENTIONS(run_cli({"ls", folder / "run"}).err, "no finished step", "m-step=5-unfinished");
        VERIFY_STATUS(run_cli({"ls", folder / "run", "--step", "5"}), 1);
        VERIFY_STATUS(run_cli({"convert", folder / "run", folder / "out", "--step", "5"}), 2);
    }

    void a_final_model_wins_over_the_steps_beside_it() {
        const RunFolder run;
        const std::string step = run.add_trainer_step("checkpoint-5");
        run.add("training_args.bin", "torch-state-dict/model.pt");
        QCOMPARE(open_checkpoint(run.path()).label, step);

        run.add("model.safetensors", "safetensors-dtypes/all.safetensors");
        const Checkpoint final_model = open_checkpoint(run.path());
        QCOMPARE(final_model.label, run.path().string());
        VERIFY_MENTIONS(text_of(texts_of(final_model.notices)), "1 step", "--step");
        QCOMPARE(open_checkpoint(run.path(), 5).label, step);
        QCOMPARE(run_cli({"resume", run.path()}).out, step + "\n");
    }

    void no_target_may_touch_the_run() {
        const RunFolder folder;
        const fs::path run = add_run(folder);
        fs::create_directory_symlink(run, folder / "link");
        const auto before = snapshot_of(run);
        for (const fs::path& target : {run, run / "new", run / "step_9", folder.path(), folder / "link/step_9"}) {
            const Outcome refused = run_cli({"convert", run, target, "--force"});
            VERIFY_STATUS(refused, 2);
            VERIFY_MENTIONS(refused.err, "overlaps");
        }
        VERIFY_STATUS(run_cli({"show", run, "model.norm.weight", "--out", run / "step_9/.metadata", "--force"}), 2);
        QVERIFY(snapshot_of(run) == before);
    }

    void nemo_names_are_looked_up_in_the_cache() {
        const RunFolder folder;
        const auto opened = [] { return text_in(run_cli({"ls", "nemo://org/model", "--json"}).json()["path"]); };
        const ScopedVariable home("HOME", folder / "home");
        const ScopedVariable no_nemo_home("NEMO_HOME", "");
        const ScopedVariable no_cache("NEMO_MODELS_CACHE", "");
        VERIFY_MENTIONS(run_cli({"ls", "nemo://org/model"}).err, "Nothing is downloaded");
        const std::string in_home = folder.add_dcp("home/.cache/nemo/models/org/model");
        const std::string in_nemo_home = folder.add_dcp("nemo/models/org/model");
        const std::string in_cache = folder.add_dcp("cache/org/model");
        QCOMPARE(opened(), in_home);
        const ScopedVariable nemo_home("NEMO_HOME", folder / "nemo");
        QCOMPARE(opened(), in_nemo_home);
        const ScopedVariable cache("NEMO_MODELS_CACHE", folder / "cache");
        QCOMPARE(opened(), in_cache);

        VERIFY_STATUS(run_cli({"convert", "nemo://org/model", "nemo://org/copy"}), 0);
        QCOMPARE(fingerprint_of(folder / "cache/org/copy"), fingerprint_of(in_cache));
        VERIFY_MENTIONS(run_cli({"ls", "other://org/model"}).err, "only local paths and nemo://");
    }
};

SHARDWRIGHT_SUITE(RunsTest)

}  // namespace shardwright::test

#include "runs_test.moc"
