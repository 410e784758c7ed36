#include <sys/inotify.h>
#include <unistd.h>

#include <QRegularExpression>

#include "converters/api/stats.h"
#include "converters/api/validate.h"
#include "core/checkpoint/side_files.h"
#include "tests/converters/trainers/run_folders.h"
#include "tests/support/program.h"

namespace shardwright::test {
namespace {

api::ValidateReport validated(const fs::path& path) {
    Progress progress;
    return api::validate({.input = {path}}, progress);
}

std::size_t findings_in(const api::ValidateReport& report) {
    std::size_t count = 0;
    for (const Check& check : report.checks) count += check.findings.size();
    return count;
}

std::map<std::string, std::string> tensors_in(const fs::path& path) {
    const Checkpoint checkpoint = open_checkpoint(path);
    checkpoint.require_sound();
    std::map<std::string, std::string> tensors;
    for (const Tensor& tensor : checkpoint.tensors) tensors[tensor.name] = bytes_of(tensor);
    return tensors;
}

Names paths_below(const fs::path& folder) {
    Names paths;
    for (const auto& [path, content] : snapshot_of(folder)) paths.push_back(path);
    return paths;
}

/// Deals the files below `from` out to two hosts, by whether their names are those of rank 1.
void deal_to_hosts(const fs::path& from, const fs::path& to) {
    for (const auto& [path, content] : snapshot_of(from)) {
        const bool is_second = QString::fromStdString(path).contains(QRegularExpression("rank_?1|__1_|state_1"));
        write_file(to / (is_second ? "beta" : "alpha") / path, content);
    }
}

}  // namespace

class PartsTest : public QObject {
    Q_OBJECT

private slots:
    void a_step_keeps_its_tree_in_its_own_format_data() {
        QTest::addColumn<std::string>("trainer");
        QTest::addColumn<Names>("options");
        QTest::addColumn<Names>("left");
        QTest::newRow("FSDP") << std::string("trainer-fsdp") << Names{"--layout", "fsdp=2"} << Names{};
        QTest::newRow("accelerate") << std::string("accelerate-fsdp") << Names{} << Names{};
        QTest::newRow("Lightning") << std::string("lightning-sharded") << Names{} << Names{};
        QTest::newRow("gathered") << std::string("trainer-fsdp-full") << Names{} << Names{"training_args.bin"};
        QTest::newRow("ZeRO") << std::string("trainer-deepspeed") << Names{} << Names{"training_args.bin"};
    }
    void a_step_keeps_its_tree_in_its_own_format() {
        QFETCH(std::string, trainer);
        QFETCH(Names, options);
        QFETCH(Names, left);
        const RunFolder folder;
        const fs::path step = resume({.run = folder.add_run(trainer)}).path;
        options.insert(options.begin(), {"convert", step, folder / "out", "--verify"});
        VERIFY_STATUS(run_cli(options), 0);
        Names paths = paths_below(step);
        for (const std::string& name : left) std::erase(paths, name);
        QCOMPARE(paths_below(folder / "out"), paths);
        QVERIFY(tensors_in(folder / "out") == tensors_in(step));
    }

    void olmos_state_and_config_stay_beside_its_weights() {
        const RunFolder folder;
        VERIFY_STATUS(run_cli({"convert", folder.add_run("olmo-core"), folder / "step1", "--layout", "fsdp=1"}), 0);
        QCOMPARE(paths_below(folder / "step1"),
                 (Names{".metadata.json", "config.json", "model_and_optim/.metadata", "model_and_optim/__0_0.distcp",
                        "train/rank0.pt", "train/rank1.pt"}));
    }

    void a_part_that_cannot_go_along_stops_the_conversion_data() {
        QTest::addColumn<std::string>("trainer");
        QTest::addColumn<Names>("options");
        QTest::addColumn<std::string>("part");
        QTest::newRow("critic") << std::string("verl-ppo") << Names{"--to", "dcp"} << std::string("critic/");
        QTest::newRow("stale ZeRO") << std::string("trainer-deepspeed") << Names{"--dtype", "float16"}
                                    << std::string("global_step10/");
        QTest::newRow("stale FSDP") << std::string("trainer-fsdp-full") << Names{"--dtype", "float16"}
                                    << std::string("pytorch_model_fsdp.bin");
        QTest::newRow("one file") << std::string("lightning-sharded") << Names{"--to", "torch"}
                                  << std::string("meta.pt");
    }
    void a_part_that_cannot_go_along_stops_the_conversion() {
        QFETCH(std::string, trainer);
        QFETCH(Names, options);
        QFETCH(std::string, part);
        const RunFolder folder;
        options.insert(options.begin(), {"convert", folder.add_run(trainer), folder / "out"});
        const Outcome refused = run_cli(options);
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "state-lost", part);
        options.emplace_back("--weights-only");
        VERIFY_STATUS(run_cli(options), 0);
        QVERIFY(!fs::exists(folder / "out" / part));
    }

    void the_config_and_the_tokenizer_are_found_next_door_data() {
        QTest::addColumn<std::string>("path");
        for (const char* path : {"verl-ppo/run", "verl-ppo/run/global_step_5/critic", "verl-sft/run",
                                 "verl-ppo/run/global_step_5/actor/model_world_size_2_rank_1.pt",
                                 "trainer-deepspeed-3/run", "trainer-deepspeed/run/checkpoint-5/global_step5"}) {
            QTest::newRow(path) << std::string(path);
        }
    }
    void the_config_and_the_tokenizer_are_found_next_door() {
        QFETCH(std::string, path);
        const Checkpoint step = open_checkpoint(trainers_folder() / path);
        QVERIFY(side_file(step, "config.json") && side_file(step, "tokenizer.json"));
    }

    void the_policy_stands_for_a_step_and_the_critic_is_checked() {
        const RunFolder folder;
        const fs::path step = folder.add_run("verl-ppo") / "global_step_10";
        const Checkpoint opened = open_checkpoint(step);
        QVERIFY(find_code(opened.notices, "several-models") != nullptr);
        QCOMPARE(bytes_of(opened.tensors.front()), bytes_of(open_checkpoint(step / "actor").tensors.front()));
        corrupt_a_tensor(step / "critic");
        QVERIFY(!validated(step).is_ok);
    }

    void every_checkpoint_in_an_unknown_tree_is_a_part() {
        const RunFolder folder;
        write(checkpoint_with({"fc.weight"}), "dcp", folder / "save/student");
        write(checkpoint_with({"fc.weight"}, {8, 4}), "safetensors", folder / "save/nets/teacher/");
        write(checkpoint_with({"state.0.exp_avg"}), "torch", folder / "save/optim/optimizer.pt");
        write_file(folder / "save/logs/train.log", "loss 2.5");
        QCOMPARE(names_of(open_checkpoint(folder / "save")),
                 (Names{"nets.teacher.fc.weight", "optimizer.state.0.exp_avg", "student.fc.weight"}));
        VERIFY_STATUS(run_cli({"convert", folder / "save", folder / "out", "--verify"}), 0);
        for (const char* part : {"student/__0_0.distcp", "nets/teacher/model.safetensors", "optim/optimizer.pt"}) {
            QVERIFY(tensors_in(folder / "out" / part) == tensors_in(folder / "save" / part));
            QVERIFY(validated(folder / "out").is_ok);
            cut_in_half(folder / "out" / part);
            QVERIFY2(!validated(folder / "out").is_ok, part);
            VERIFY_STATUS(run_cli({"convert", folder / "out", folder / "again"}), 2);
            fs::remove_all(folder / "out");
            VERIFY_STATUS(run_cli({"convert", folder / "save", folder / "out"}), 0);
        }
    }

    void a_state_file_does_not_hide_the_weights_beside_it() {
        const RunFolder folder;
        write(checkpoint_with({"fc.weight"}), "safetensors", folder / "step_5");
        write(checkpoint_with({"state.0.exp_avg"}), "torch", folder / "step_5/optimizer.pt");
        for (const char* format : {"orbax", "hdf5", "dcp"}) {
            VERIFY_STATUS(run_cli({"convert", folder / "step_5", folder / format, "--to", format}), 0);
            QVERIFY2(tensors_in(folder / format) == tensors_in(folder / "step_5"), format);
        }
    }

    void force_spares_a_model_beside_the_checkpoint() {
        const RunFolder folder;
        const Checkpoint model = checkpoint_with({"fc.weight"});
        write(model, "safetensors", folder / "source");
        for (const auto& [format, inner] : {std::pair("orbax", "export"), std::pair("safetensors", "actor"),
                                            std::pair("safetensors", "pytorch_model_fsdp_1")}) {
            const fs::path target = folder / (std::string("with-") + inner);
            write(model, format, target);
            write(model, "dcp", target / inner);
            VERIFY_STATUS(run_cli({"convert", folder / "source", target, "--force"}), 2);
            QVERIFY(fs::exists(target / inner / ".metadata"));
        }
    }

    void a_converted_step_is_sound_and_can_be_replaced() {
        for (const char* trainer : {"olmo-core", "trainer-fsdp-full", "verl-sft"}) {
            const RunFolder folder;
            const fs::path run = folder.add_run(trainer);
            Names command{"convert", run, folder / "out", "--force"};
            if (std::string_view(trainer) == "verl-sft") command.insert(command.end(), {"--to", "dcp"});
            for (int i = 0; i < 2; ++i) VERIFY_STATUS(run_cli(command), 0);
        }
        for (const char* trainer : {"olmo-core", "accelerate-fsdp", "trainer-fsdp", "trainer-deepspeed-3"}) {
            const RunFolder folder;
            VERIFY_STATUS(run_cli({"convert", folder.add_run(trainer), folder / "checkpoint-10", "--to", "hdf5"}), 0);
            QVERIFY2(validated(folder / "checkpoint-10").is_ok, trainer);
        }
    }

    void strays_in_a_part_stay_behind_and_are_named() {
        const RunFolder folder;
        const fs::path step = folder.add_run("trainer-deepspeed") / "checkpoint-10";
        VERIFY_STATUS(run_cli({"convert", step, folder / "clean"}), 0);
        for (const char* name : {".env", ".git/config", "hf_token.txt"}) write_file(step / "global_step10" / name, "x");
        fs::create_directory_symlink("..", step / "global_step10/up");
        fs::create_directory_symlink(".", step / "self");
        const Outcome outcome = run_cli({"convert", step, folder / "out", "--json"});
        VERIFY_STATUS(outcome, 0);
        VERIFY_MENTIONS(outcome.out, "hf_token.txt");
        QCOMPARE(paths_below(folder / "out"), paths_below(folder / "clean"));
    }

    void no_model_is_passed_over_for_its_name() {
        const RunFolder folder;
        write(checkpoint_with({"fc.weight"}), "dcp", folder / "step_5/model");
        write(checkpoint_with({"fc.weight"}, {8, 4}), "torch", folder / "step_5/ema.pt");
        write(checkpoint_with({"fc.weight"}), "safetensors", folder / "step_5/eval");
        QCOMPARE(names_of(open_checkpoint(folder / "step_5")), (Names{"fc.weight", "ema.fc.weight", "eval.fc.weight"}));

        write(checkpoint_with({"fc.weight"}), "torch", folder / "step_6/policy/model_0.pt");
        write(checkpoint_with({"fc.weight"}), "torch", folder / "step_6/value/model_1.pt");
        QVERIFY(find_code(open_checkpoint(folder / "step_6").notices, "several-models") != nullptr);

        for (const char* name : {"ema_checkpoint.pt", "optimizer.pth.tar"}) {
            const RunFolder run;
            const fs::path step = run.add_run("trainer-plain") / "checkpoint-10";
            fs::copy(folder / "step_5/ema.pt", step / name);
            VERIFY_STATUS(run_cli({"convert", step, run / "out"}), 0);
            QVERIFY2(fs::exists(run / "out" / name), name);
            cut_in_half(step / name);
            QVERIFY2(!validated(step).is_ok, name);
        }
    }

    void a_config_next_door_that_is_cut_short_is_damage() {
        const RunFolder folder;
        const fs::path run = folder.add_run("verl-sft");
        cut_in_half(run / "global_step_10/huggingface/config.json");
        QCOMPARE(resume({.run = run}).step, 5);
    }

    void a_host_may_have_saved_only_its_generators() {
        const RunFolder folder;
        deal_to_hosts(folder.add_run("trainer-fsdp-full"), folder / "hosts");
        const auto found = resume({.run = folder / "hosts"});
        QCOMPARE(found.step, 10);
        QVERIFY(find_code(found.warnings, "one-hosts-share") != nullptr);
    }

    void composers_epochs_are_no_ranks() {
        const RunFolder folder;
        write(checkpoint_with({"fc.weight"}), "dcp", folder / "run/ep0-ba5", {.layout = Layout{Mesh::parse("fsdp=2")}});
        deal_to_hosts(folder / "run", folder / "hosts");
        QCOMPARE(resume({.run = folder / "hosts"}).step, 5);
    }

    void files_with_one_number_are_one_step() {
        const RunFolder run;
        for (const std::string number : {"100", "200"}) {
            write(checkpoint_with({"fc.weight"}), "torch", run / ("model_step" + number + ".pt"));
            write(checkpoint_with({"state.0.exp_avg"}), "torch", run / ("optim_step" + number + ".pt"));
        }
        QCOMPARE(names_of(open_checkpoint(run.path())), (Names{"fc.weight", "optimizer.state.0.exp_avg"}));
        cut_in_half(run / "optim_step200.pt");
        QCOMPARE(resume({.run = run.path()}).path, run / "model_step100.pt");
        fs::remove(run / "optim_step200.pt");
        QCOMPARE(resume({.run = run.path()}).path, run / "model_step100.pt");
    }

    void fewer_ranks_or_another_setup_are_no_damage() {
        const RunFolder run;
        const auto add = [&](const char* name, const Names& files) {
            const fs::path step = run.add_trainer_step(name);
            for (const std::string& file : files) fs::copy(step / "scheduler.pt", step / file);
            return step;
        };
        add("checkpoint-1", {"rng_state_0.pth", "rng_state_1.pth", "rng_state_2.pth", "rng_state_3.pth", "scaler.pt"});
        const fs::path second = add("checkpoint-2", {"rng_state_0.pth", "rng_state_1.pth"});
        VERIFY_REFUSED(open_checkpoint(second).require_sound(), "scaler.pt is missing", "checkpoint-1 has it");
        add("checkpoint-3", {"rng_state.pth"});
        for (const char* name : {"checkpoint-2", "checkpoint-3"}) QVERIFY(open_checkpoint(run / name).damage.empty());
    }

    void what_people_add_to_an_older_step_is_not_missed_in_the_newer() {
        const RunFolder folder;
        const fs::path run = folder.add_run("trainer-fsdp");
        folder.add("run/checkpoint-5/optimizer.pt", "torch-state-dict/model.pt");
        folder.add("run/checkpoint-5/merged", "safetensors-llama-sharded/ckpt");
        write_file(run / "checkpoint-5/config.json", "{}");
        QCOMPARE(resume({.run = run}).step, 10);
    }

    void a_model_that_was_published_without_its_optimizer_is_sound() {
        const RunFolder folder;
        const fs::path step = folder.add_run("trainer-deepspeed") / "checkpoint-10";
        fs::remove_all(step / "global_step10");
        VERIFY_REFUSED(open_checkpoint(step).require_sound(), "global_step10", "--weights-only");
        fs::rename(step, folder / "my-model");
        QVERIFY(validated(folder / "my-model").is_ok);
        QVERIFY(find_code(open_checkpoint(folder / "my-model").notices, "no-step") != nullptr);
    }

    void a_folder_of_the_hubs_cache_stands_for_its_snapshot() {
        const RunFolder cache;
        cache.add_dcp("models--org--tiny/snapshots/0a");
        const fs::path snapshot = cache.add("models--org--tiny/snapshots/1b", "safetensors-llama-sharded/ckpt");
        write_file(cache / "models--org--tiny/refs/main", "1b");
        const Checkpoint model = open_checkpoint(cache / "models--org--tiny");
        QCOMPARE(model.label, snapshot.string());
        VERIFY_MENTIONS(text_of(texts_of(model.notices)), "org/tiny");
        const api::InputRequest input{.path = snapshot.parent_path() / "0a", .hf_assets = cache / "models--org--tiny"};
        QVERIFY(side_file(api::open_input(input), "config.json"));
    }

    void one_save_in_two_hosts_folders_opens_as_one_data() {
        QTest::addColumn<std::string>("path");
        for (const char* path : {"verl-ppo/run", "verl-ppo/run/global_step_10/actor", "torchtitan-dcp/run/step-5",
                                 "trainer-fsdp/run/checkpoint-5", "trainer-deepspeed-3/run", "accelerate-fsdp/run"}) {
            QTest::newRow(path) << std::string(path);
        }
    }
    void one_save_in_two_hosts_folders_opens_as_one() {
        QFETCH(std::string, path);
        const TemporaryFolder hosts;
        deal_to_hosts(trainers_folder() / path, hosts.path());
        QVERIFY(tensors_in(hosts.path()) == tensors_in(trainers_folder() / path));
        QVERIFY(validated(hosts.path()).is_ok);
        QVERIFY(!validated(hosts / "alpha").is_ok);
    }

    void hosts_folders_of_two_saves_are_refused() {
        const TemporaryFolder hosts;
        const fs::path run = trainers_folder() / "torchtitan-dcp/run";
        deal_to_hosts(run / "step-5", hosts.path());
        fs::copy(run / "step-10/.metadata", hosts / "beta");
        VERIFY_REFUSED(open_checkpoint(hosts.path()), "not of one save");
    }

    void a_damaged_file_is_one_finding() {
        const RunFolder folder;
        const fs::path actor = folder.add_run("verl-ppo") / "global_step_10/actor";
        fs::remove(actor / "model_world_size_2_rank_1.pt");
        QCOMPARE(findings_in(validated(actor)), 1);

        const fs::path cut = folder.add_dcp("cut");
        cut_in_half(cut / "__1_0.distcp");
        const api::ValidateReport report = validated(cut);
        QCOMPARE(findings_in(report), 1);
        QVERIFY(std::ranges::find(report.checks, "files", &Check::name)->findings.front().tensors.size() > 1);

        const fs::path zeroed = folder.add_dcp("zeroed") / "__1_0.distcp";
        write_file(zeroed, std::string(fs::file_size(zeroed), '\0'));
        QCOMPARE(findings_in(validated(zeroed.parent_path())), 1);
    }

    void the_history_lists_its_run_once() {
        const RunFolder run;
        constexpr int steps = 12;
        for (int i = 1; i <= steps; ++i) write(checkpoint_with({"w"}), "dcp", run / fmt::format("step-{}", i));
        const int watcher = ::inotify_init1(IN_NONBLOCK);
        QVERIFY(::inotify_add_watch(watcher, run.path().c_str(), IN_OPEN | IN_CLOSE_NOWRITE) >= 0);
        Progress progress;
        QCOMPARE(api::run_history({{run.path()}}, progress).steps.size(), steps);
        alignas(inotify_event) std::array<char, 1 << 16> events{};
        const ssize_t length = ::read(watcher, events.data(), events.size());
        ::close(watcher);
        int listings = 0;
        for (ssize_t at = 0; at < length;) {
            const auto* event = reinterpret_cast<const inotify_event*>(events.data() + at);
            listings += event->len == 0 && (event->mask & IN_OPEN) != 0 ? 1 : 0;
            at += static_cast<ssize_t>(sizeof(inotify_event) + event->len);
        }
        QCOMPARE(listings, 1);
    }
};

SHARDWRIGHT_SUITE(PartsTest)

}  // namespace shardwright::test

#include "parts_test.moc"
