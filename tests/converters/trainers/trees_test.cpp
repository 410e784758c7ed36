#include "converters/api/list.h"
#include "converters/api/validate.h"
#include "tests/converters/trainers/run_folders.h"
#include "tests/support/program.h"

namespace shardwright::test {
namespace {

api::ValidateReport strictly_validated(const fs::path& path) {
    Progress progress;
    return api::validate({.input = {path}, .strict = true}, progress);
}

/// What validate says that it did not read.
std::string unread_in(const fs::path& path) {
    const api::ValidateReport report = strictly_validated(path);
    const auto check = std::ranges::find(report.checks, "unread", &Check::name);
    return check != report.checks.end() ? check->message : "";
}

void add_weights(const fs::path& file) {
    write(checkpoint_with({"fc.weight"}), file.extension() == ".safetensors" ? "safetensors" : "torch", file);
}

/// A step with a Llama in its folder `weights`, and another in ema/.
fs::path step_with_average(const RunFolder& folder, const std::string& weights) {
    for (const auto& [part, saved] :
         {std::pair(weights, "checkpoint-10"), std::pair(std::string("ema"), "checkpoint-5")}) {
        fs::create_directories(folder / "step_5" / part);
        for (const char* file : {"model.safetensors", "config.json"}) {
            fs::copy(trainers_folder() / "trainer-plain/run" / saved / file, folder / "step_5" / part);
        }
    }
    return folder / "step_5";
}

/// The same with a Llama of four layers, which is in both folders.
fs::path step_with_four_layers(const RunFolder& folder, const std::string& weights) {
    for (const std::string& part : {weights, std::string("ema")}) {
        fs::create_directories(folder / "step_5" / part);
        fs::copy(corpus_folder() / "safetensors-llama-sharded/ckpt", folder / "step_5" / part);
    }
    return folder / "step_5";
}

}  // namespace

class TreesTest : public QObject {
    Q_OBJECT

private slots:
    void no_checkpoint_is_passed_over_in_silence_data() {
        QTest::addColumn<std::string>("model");
        QTest::addColumn<std::string>("other");
        for (const std::string model : {"step_5/model/model.safetensors", "step_5/model.safetensors",
                                        "mine/model/model.safetensors", "mine/model.safetensors"}) {
            for (const std::string other :
                 {"assets/model.safetensors", "images/ema.pt", "logs/a/b/model.pt", "data/model.safetensors",
                  ".old/model.safetensors", "original/consolidated.00.pth", "a/b/c/d/e/f/g/net.safetensors",
                  "model/eval/model.safetensors", "optimizer/a/b/moments.pt", "ema.safetensors",
                  "checkpoint_ema/model.safetensors"}) {
                if (model == "mine/model.safetensors" && other.starts_with("checkpoint")) continue;  // A run's step.
                QTest::addRow("%s, %s", model.c_str(), other.c_str()) << model << other;
            }
        }
    }
    void no_checkpoint_is_passed_over_in_silence() {
        QFETCH(std::string, model);
        QFETCH(std::string, other);
        const RunFolder folder;
        const fs::path tree = folder / model.substr(0, model.find('/'));
        add_weights(folder / model);
        add_weights(tree / other);
        QVERIFY(strictly_validated(tree).is_ok);
        const Outcome outcome = run_cli({"convert", tree, folder / "out"});
        VERIFY_STATUS(outcome, 0);
        if (fs::exists(folder / "out" / other)) {
            QVERIFY2((outcome.out + outcome.err).find("loss: ") == std::string::npos, outcome.err.c_str());
        } else {
            const std::string top = other.starts_with("model/") ? "model/" : other.substr(0, other.find('/'));
            VERIFY_MENTIONS(outcome.out + outcome.err, "loss: ", top);
        }
        cut_in_half(tree / other);
        QVERIFY(!strictly_validated(tree).is_ok);
    }

    void a_checkpoint_inside_a_trainers_own_tree_is_validated() {
        const RunFolder folder;
        folder.add_nemo("nemo");
        folder.add("3", "orbax-tunix-unsharded/ckpt/3");
        folder.add("step_5/arrays", "zarr-one-array/w.zarr");
        add_weights(folder / "sentences/model.safetensors");
        write_file(folder / "sentences/modules.json", R"([{"path": "2_Dense"}])");
        for (const fs::path holder : {"nemo/weights/x", "3/model_params/x", "step_5/model", "sentences/2_Dense"}) {
            add_weights(folder / holder / "model.safetensors");
            QVERIFY2(strictly_validated(folder / *holder.begin()).is_ok, holder.c_str());
            if (holder == "step_5/model") QVERIFY(open_checkpoint(folder / "step_5").find_tensor("fc.weight"));
            cut_in_half(folder / holder / "model.safetensors");
            QVERIFY2(!strictly_validated(folder / *holder.begin()).is_ok, holder.c_str());
        }
        VERIFY_STATUS(run_cli({"convert", folder / "sentences", folder / "out"}), 2);
    }

    void what_lies_on_the_way_to_a_part_is_named() {
        const RunFolder folder;
        add_weights(folder / "step_5/model/model.safetensors");
        add_weights(folder / "step_5/nets/teacher/model.safetensors");
        write_file(folder / "step_5/nets/plan.txt", "x");
        QCOMPARE(omitted_from(open_checkpoint(folder / "step_5")), Names{"nets/plan.txt"});
    }

    void a_repositorys_other_editions_are_named_and_are_no_fault() {
        const RunFolder folder;
        const fs::path model = folder.add("repo", "safetensors-llama-sharded/ckpt");
        const std::string pointer = "version https://git-lfs.github.com/spec/v1\nsize 5\n";
        for (const char* name : {"original/consolidated.00.pth", "onnx/model.onnx", "flax_model.msgpack"}) {
            write_file(model / name, pointer);
        }
        write_file(model / ".cache/huggingface/download/model.safetensors.metadata", "");
        QVERIFY(strictly_validated(model).is_ok);
        VERIFY_MENTIONS(unread_in(model), "original/", "flax_model.msgpack");
        const Outcome outcome = run_cli({"convert", model, folder / "out", "-q"});
        VERIFY_STATUS(outcome, 0);
        QCOMPARE(outcome.err, "");
    }

    void what_is_too_much_to_open_is_left_to_validate() {
        const RunFolder folder;
        add_weights(folder / "step_5/model/model.safetensors");
        for (int i = 0; i < 300; ++i) write_file(folder / fmt::format("step_5/samples/{0}/{0}.png", i), "");
        for (int i = 0; i < 300; ++i) write_file(folder / fmt::format("step_5/data/{}.pt", i), "");
        QVERIFY(strictly_validated(folder / "step_5").is_ok);
        write_file(folder / "step_5/samples/299/model.safetensors", "");
        QCOMPARE(names_of(open_checkpoint(folder / "step_5")), Names{"fc.weight"});
        QVERIFY(!strictly_validated(folder / "step_5").is_ok);
    }

    void the_steps_beside_a_final_model_are_named() {
        const RunFolder folder;
        add_weights(folder.add_run("trainer-plain") / "model.safetensors");
        VERIFY_MENTIONS(unread_in(folder / "run"), "checkpoint-5/", "checkpoint-10/");
    }

    void links_that_loop_are_no_fault_data() {
        QTest::addColumn<Names>("links");
        QTest::newRow("files") << Names{"a.pt", "b.pt", "b.pt", "a.pt"};
        QTest::newRow("far up") << Names{"up", "../..", "model/up", "../.."};
        QTest::newRow("in the state") << Names{"optimizer/self", "."};
        QTest::newRow("mutual") << Names{"a/b", "../b", "b/a", "../a", "a/self", ".", "b/top", ".."};
    }
    void links_that_loop_are_no_fault() {
        QFETCH(Names, links);
        const RunFolder folder;
        const fs::path step = folder / "all/run/step_5";
        add_weights(step / "model/model.safetensors");
        add_weights(step / "optimizer/optimizer.pt");
        const Names names = names_of(open_checkpoint(step));
        for (std::size_t i = 0; i < links.size(); i += 2) {
            fs::create_directories((step / links[i]).parent_path());
            fs::create_symlink(links[i + 1], step / links[i]);
        }
        QCOMPARE(names_of(open_checkpoint(step)), names);
        QVERIFY(strictly_validated(step).is_ok);
        QVERIFY(resume({.run = step.parent_path()}).warnings.empty());
        VERIFY_STATUS(run_cli({"convert", step, folder / "out"}), 0);
    }

    void force_replaces_the_tree_that_it_wrote_and_nothing_more_data() {
        QTest::addColumn<Names>("files");
        QTest::newRow("pipeline") << Names{"unet/diffusion_pytorch_model.safetensors", "model_index.json",
                                           "vae/diffusion_pytorch_model.safetensors", "scheduler/scheduler_config.json",
                                           "unet/config.json"};
        QTest::newRow("average") << Names{"model/model.safetensors", "ema/model.safetensors"};
        QTest::newRow("flat") << Names{"model.safetensors", "ema/model.safetensors", "teacher.pt"};
        QTest::newRow("deep") << Names{"student/model.safetensors", "nets/teacher/model.safetensors"};
    }
    void force_replaces_the_tree_that_it_wrote_and_nothing_more() {
        QFETCH(Names, files);
        const RunFolder folder;
        for (const std::string& file : files) {
            file.ends_with(".json") ? write_file(folder / "step_5" / file, "{}")
                                    : add_weights(folder / "step_5" / file);
        }
        const Names command{"convert", folder / "step_5", folder / "out", "--force"};
        for (int i = 0; i < 2; ++i) VERIFY_STATUS(run_cli(command), 0);
        const fs::path part = fs::path(files.front()).parent_path();
        for (const fs::path& foreign : {part / "notes.txt", part / "mine.pt", fs::path("best/model.safetensors")}) {
            write_file(folder / "out" / foreign, read_file(folder / "step_5" / files.front()));
            VERIFY_STATUS(run_cli(command), 2);
            QVERIFY(fs::remove(folder / "out" / foreign));
        }
    }

    void force_spares_a_part_that_the_new_target_would_not_have_data() {
        QTest::addColumn<std::string>("weights");
        QTest::addColumn<Names>("options");
        QTest::newRow("export") << std::string() << Names{"--to", "hf"};
        QTest::newRow("export of a tree") << std::string("model") << Names{"--to", "hf"};
        QTest::newRow("excluded") << std::string("model") << Names{"--exclude", "ema.*"};
        QTest::newRow("in one container") << std::string("model") << Names{"--to", "dcp"};
    }
    void force_spares_a_part_that_the_new_target_would_not_have() {
        QFETCH(std::string, weights);
        QFETCH(Names, options);
        const RunFolder folder;
        const fs::path step = step_with_average(folder, weights);
        Names command{"convert", step, folder / "out", "--force"};
        command.insert(command.end(), options.begin(), options.end());
        for (int i = 0; i < 2; ++i) VERIFY_STATUS(run_cli(command), 0);
        fs::create_directories(folder / "out/ema");
        fs::copy(step / "ema/model.safetensors", folder / "out/ema");
        VERIFY_STATUS(run_cli(command), 2);
        QVERIFY(fs::exists(folder / "out/ema/model.safetensors"));
    }

    void an_export_is_one_model_of_the_step() {
        const RunFolder folder;
        const fs::path step = step_with_average(folder, "model");
        VERIFY_STATUS(run_cli({"convert", step, folder / "hf", "--to", "hf"}), 0);
        VERIFY_STATUS(run_cli({"convert", step, folder / "megatron", "--to", "megatron-dist"}), 0);
        VERIFY_STATUS(
            run_cli({"convert", step, folder / "ema", "--to", "hf", "--include", "ema.*", "--strip-prefix", "ema"}), 0);
        VERIFY_STATUS(run_cli({"diff", folder / "hf", step / "model"}), 0);
        VERIFY_STATUS(run_cli({"diff", folder / "megatron", step / "model"}), 0);
        VERIFY_STATUS(run_cli({"diff", folder / "ema", step / "ema"}), 0);
        QVERIFY(!fs::exists(folder / "hf/ema") && !fs::exists(folder / "ema/ema"));
    }

    void each_models_config_stays_true() {
        const RunFolder folder;
        const fs::path step = step_with_average(folder, "model");
        VERIFY_STATUS(run_cli({"convert", step, folder / "cut", "--vocab-size", "12"}), 0);
        for (const char* part : {"model", "ema"}) VERIFY_STATUS(run_cli({"validate", folder / "cut" / part}), 0);
        fs::rename(step / "model", step / "student");
        VERIFY_STATUS(run_cli({"convert", step, folder / "cast", "--dtype", "bf16"}), 0);
        for (const char* part : {"student", "ema"}) {
            VERIFY_MENTIONS(read_file(folder / "cast" / part / "config.json"), "bfloat16");
        }
    }

    void a_further_model_is_held_to_its_own_config() {
        for (const char* weights : {"model", ""}) {
            const RunFolder folder;
            const fs::path step = step_with_four_layers(folder, weights);
            QVERIFY(strictly_validated(step).is_ok);
            fs::rename(step / "ema", folder / "whole");
            VERIFY_STATUS(run_cli({"convert", folder / "whole", step / "ema", "--exclude", "model.layers.3.*"}), 0);
            QVERIFY(strictly_validated(step).is_ok);
            write_file(step / "ema/config.json", read_file(folder / "whole/config.json"));
            const Outcome outcome = run_cli({"validate", step});
            VERIFY_STATUS(outcome, 1);
            VERIFY_MENTIONS(outcome.out, "other-configs", "ema/config.json", "model.layers.3.");
        }
    }

    void a_critics_value_head_is_no_fault_but_a_lost_layer_is() {
        const RunFolder folder;
        const fs::path step = folder.add_run("verl-ppo") / "global_step_10";
        QVERIFY(strictly_validated(step).is_ok);
        std::string config = read_file(step / "critic/huggingface/config.json");
        const std::string key = R"("num_hidden_layers": )";
        write_file(step / "critic/huggingface/config.json", config.insert(config.find(key) + key.size(), "1"));
        QVERIFY(!strictly_validated(step).is_ok);
    }

    void each_models_config_follows_its_own_layers() {
        for (const std::string pattern : {"ema.model.layers.3.*", "model.layers.3.*", "*layers.3.*"}) {
            const RunFolder folder;
            const fs::path step = step_with_four_layers(folder, "model");
            VERIFY_STATUS(run_cli({"convert", step, folder / "cut", "--exclude", pattern}), 0);
            for (const auto& [part, is_whole] :
                 {std::pair("model", pattern.starts_with("ema")), std::pair("ema", pattern.starts_with("model"))}) {
                VERIFY_MENTIONS(read_file(folder / "cut" / part / "config.json"),
                                is_whole ? R"("num_hidden_layers": 4)" : R"("num_hidden_layers": 3)");
            }
            QVERIFY(strictly_validated(folder / "cut").is_ok);
        }
    }

    void verls_transformer_config_corrects_what_it_states() {
        const RunFolder folder;
        const fs::path step = folder.add_run("verl-megatron") / "global_step_10";
        const fs::path assets = folder.copy(trainers_folder() / "verl-megatron/assets", "assets");
        const auto change = [](const fs::path& file, const std::string& from, const std::string& to) {
            std::string text = read_file(file);
            write_file(file, text.replace(text.find(from), from.size(), to));
        };
        const auto exported = [&](const fs::path& source) {
            return run_cli({"convert", source, folder / "hf", "--to", "hf", "--hf-assets", assets, "--force"});
        };
        change(assets / "config.json", "10000.0", "500000.0");
        change(assets / "config.json", "silu", "gelu");
        const Outcome sound = exported(step);
        VERIFY_STATUS(sound, 0);
        for (const char* word : {"warning: ", "loss: "}) {
            QVERIFY2((sound.out + sound.err).find(word) == std::string::npos, sound.err.c_str());
        }
        for (int i = 0; i < 2; ++i) {
            VERIFY_STATUS(run_cli({"convert", step, folder / "release", "--weights-only", "--force"}), 0);
        }

        const fs::path dump = step / "actor/transformer_config.json";
        change(dump, R"("layernorm_epsilon": 1e-05)", R"("layernorm_epsilon": 0.01)");
        for (const char* part : {"", "actor", "actor/model/dist_ckpt"}) {
            VERIFY_STATUS(exported(step / part), 0);
            VERIFY_MENTIONS(read_file(folder / "hf/config.json"), R"("rms_norm_eps": 0.01)", "500000.0", "gelu");
        }
        change(dump, R"("qk_l2_norm": false)", R"("qk_l2_norm": true)");
        VERIFY_STATUS(exported(step), 2);
    }

    void a_tokenizer_that_is_cut_short_is_not_exported() {
        for (const char* name : {"tokenizer.json", "tokenizer_config.json", "generation_config.json"}) {
            const RunFolder folder;
            const fs::path step = folder.add_run("trainer-plain") / "checkpoint-10";
            for (const std::uintmax_t size : {fs::file_size(step / name) / 2, std::uintmax_t{0}}) {
                fs::resize_file(step / name, size);
                VERIFY_STATUS(run_cli({"convert", step, folder / "hf", "--to", "hf"}), 2);
                VERIFY_STATUS(run_cli({"validate", step}), 1);
            }
        }
    }

    void a_container_that_the_trainer_cannot_load_is_no_step_to_resume_from_data() {
        QTest::addColumn<std::string>("trainer");
        QTest::addColumn<std::string>("format");
        QTest::newRow("another format") << std::string("trainer-plain") << std::string("dcp");
        QTest::newRow("shards in one") << std::string("trainer-fsdp") << std::string("hdf5");
        QTest::newRow("ZeRO in one") << std::string("trainer-deepspeed-3") << std::string("dcp");
    }
    void a_container_that_the_trainer_cannot_load_is_no_step_to_resume_from() {
        QFETCH(std::string, trainer);
        QFETCH(std::string, format);
        const RunFolder folder;
        const fs::path run = folder.add_run(trainer);
        fs::rename(run / "checkpoint-10", folder / "checkpoint-10");
        VERIFY_STATUS(run_cli({"convert", folder / "checkpoint-10", run / "checkpoint-10", "--to", format}), 0);
        QCOMPARE(resume({.run = run}).step, 5);
        fs::remove_all(run / "checkpoint-5");
        VERIFY_REFUSED(resume({.run = run}), "unloadable", "transformers does not");
        VERIFY_REFUSED(resume({.from = run / "checkpoint-10"}), "unloadable");
        QCOMPARE(resume({.restore = run / "checkpoint-10"}).start, runs::Start::restore);
    }

    void lightnings_sharded_step_may_keep_its_suffix() {
        const RunFolder folder;
        VERIFY_STATUS(run_cli({"convert", folder.add_run("lightning-sharded"), folder / "new/last.ckpt"}), 0);
        QVERIFY(fs::exists(folder / "new/last.ckpt/meta.pt"));
    }

    void the_optimizer_beside_a_model_file_is_listed_and_compared() {
        const RunFolder folder;
        const fs::path run = folder.add_run("trainer-plain");
        const fs::path step = run / "checkpoint-10";
        Progress progress;
        QVERIFY(api::run_list({{step}}, progress).listing.checkpoint.find_tensor("optimizer.state.0.exp_avg"));
        VERIFY_STATUS(run_cli({"show", step, "optimizer.state.0.exp_avg"}), 0);
        VERIFY_STATUS(run_cli({"convert", step, folder / "hf", "--to", "hf"}), 0);
        VERIFY_STATUS(run_cli({"diff", step, folder / "hf"}), 0);
        const fs::path copy = folder.copy(step, "checkpoint-10");
        VERIFY_STATUS(run_cli({"diff", step, copy}), 0);
        fs::copy(run / "checkpoint-5/optimizer.pt", copy, fs::copy_options::overwrite_existing);
        VERIFY_STATUS(run_cli({"diff", step, copy}), 1);
        VERIFY_STATUS(run_cli({"diff", step, copy, "--weights-only"}), 0);
    }
};

SHARDWRIGHT_SUITE(TreesTest)

}  // namespace shardwright::test

#include "trees_test.moc"
