#include "converters/api/replaceable.h"

#include "converters/training.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class ReplaceableTest : public QObject {
    Q_OBJECT

    static std::string verdict_on(const fs::path& path) {
        const std::string code = refusal_of([&] { require_replaceable(path); });
        return code == "(no error)" ? "" : code;
    }

private slots:
    void a_folder_is_judged_by_its_names_data() {
        QTest::addColumn<QString>("files");
        QTest::addColumn<QString>("code");
        const auto add = [](const char* code, std::initializer_list<const char*> rows) {
            for (const char* files : rows) QTest::newRow(files) << files << code;
        };
        add("", {"model-00002-of-00003.safetensors config.json tokenizer.json README.md .gitattributes .DS_Store",
                 "model.safetensors optimizer.pt scheduler.pt rng_state_1.pth trainer_state.json training_args.bin",
                 "model.safetensors latest global_step5/mp_rank_00_model_states.pt zero_to_fp32.py zero_to_torch.py",
                 "model.safetensors .cache/huggingface/download/model.safetensors.metadata", "__0_0.distcp",
                 "latest_checkpointed_iteration.txt iter_0000100/__0_0.distcp iter_0000100/common.pt",
                 "release/mp_rank_00/model_optim_rng.pt", "weights/.metadata context/io.json context/artifacts/x.txt",
                 "model/__0_0.distcp optimizer/__0_0.distcp", "rank0.pt rank1.pt", "__0_0.distcp meta.pt",
                 "model.safetensors spiece.model MODEL_LICENSE.pdf", "model_rank_00.pt model_rank_01.pt",
                 "_CHECKPOINT_METADATA model_params/_METADATA context/io.json", "index.h5 rank-00000.h5"});
        add("target-not-a-checkpoint",
            {"thesis.txt", "README.md config.json", "train.bin", "model.safetensors train.py",
             "README.md experiments.h5", "tokens.pt", "mymodel_train.bin", "model.safetensors word2vec.model",
             "model.safetensors legal_notice.pdf", "model.safetensors .git/HEAD", "model.safetensors eval/config.json",
             "llama/model.safetensors", "iter_0000100/common.pt iter_0000100/notes.txt",
             "iter_0000100/common.pt tensorboard/events", "mp_rank_00/model_optim_rng.pt mp_rank_00/notes.txt",
             "_METADATA d/notes.txt", "model.safetensors model/README.md", "model.safetensors weights/config.json",
             "model.safetensors .other.shardwright-replaced/model.safetensors"});
        add("target-is-run",
            {"iter_0000100/common.pt iter_0000200/common.pt", "release/common.pt iter_0000100/common.pt",
             "checkpoint-1/model.safetensors checkpoint-2/model.safetensors", "step_1/.metadata step_2/.metadata",
             "1/_CHECKPOINT_METADATA 2/_CHECKPOINT_METADATA", "epoch=0-step=5.ckpt epoch=1-step=10.ckpt",
             "global_step1/mp_rank_00_model_states.pt global_step2/mp_rank_00_model_states.pt", "best.pt last.pt",
             "lora_rank8.safetensors lora_rank16.safetensors", "epoch-1-of-3.pt epoch-2-of-3.pt",
             "model.safetensors checkpoint-5/model.safetensors", "model.safetensors iter_0000100/common.pt",
             "model.safetensors __0_0.distcp"});
    }
    void a_folder_is_judged_by_its_names() {
        QFETCH(QString, files);
        const TemporaryFolder folder;
        for (const QString& name : files.split(' ')) write_file(folder / "out" / name.toStdString(), "damaged");
        QTEST(QString::fromStdString(verdict_on(folder / "out")), "code");
    }

    void sound_saves_side_by_side_are_several() {
        const TemporaryFolder folder;
        for (const char* name : {"out/a.safetensors", "out/b.safetensors"}) {
            write(checkpoint_with({"weight"}), "safetensors", folder / name);
        }
        QCOMPARE(verdict_on(folder / "out"), "target-is-run");
    }

    void a_sound_save_and_a_tokenizer_may_have_any_name() {
        const TemporaryFolder folder;
        write(checkpoint_with({"weight"}), "torch", folder / "best.pt");
        write_file(folder / "german.model", "\n\3\n\1a");
        QCOMPARE(verdict_on(folder.path()), "");
    }

    void code_that_a_config_names_is_a_side_file() {
        const TemporaryFolder folder;
        write_file(folder / "model.safetensors", "damaged");
        write_file(folder / "custom.py", "");
        QCOMPARE(verdict_on(folder.path()), "target-not-a-checkpoint");
        write_file(folder / "config.json", R"({"auto_map": {"AutoModel": "custom.Model"}})");
        QCOMPARE(verdict_on(folder.path()), "");
    }

    void a_file_must_be_a_whole_checkpoint() {
        const TemporaryFolder folder;
        write(checkpoint_with({"weight"}), "torch", folder / "plain");
        write_file(folder / "cut", read_file(folder / "plain").substr(0, 100));
        write_file(folder / "empty", "");
        write_file(folder / "a.safetensors", "damaged");
        for (const char* name : {"plain", "cut", "empty", "a.safetensors"}) QCOMPARE(verdict_on(folder / name), "");
        for (const char* name : {"thesis.txt", "train.bin", "model-00001-of-00002.safetensors"}) {
            write_file(folder / name, "precious");
            QCOMPARE(verdict_on(folder / name), "target-not-a-checkpoint");
        }
    }

    void what_the_real_tools_wrote_can_be_replaced_data() {
        QTest::addColumn<QString>("path");
        for (const std::string& name : names_in(corpus_folder())) {
            const fs::path path = corpus_folder() / name / "ckpt";
            // The others are runs of several steps.
            if (!fs::exists(path) ||
                (fs::is_directory(path) && runs::run_in(runs::folder_at(path)) && !name.starts_with("megatron"))) {
                continue;
            }
            QTest::newRow(name.c_str()) << path.c_str();
        }
    }
    void what_the_real_tools_wrote_can_be_replaced() {
        QFETCH(QString, path);
        QCOMPARE(error_of([&] { require_replaceable(path.toStdString()); }), "(no error)");
    }

    void every_target_can_be_replaced_and_the_plan_says_so() {
        const TemporaryFolder folder;
        const fs::path source = corpus_folder() / "../lora/lora-plain/base";
        for (const Format& format : formats()) {
            if (format.make_writer == nullptr) continue;
            const fs::path target = folder / format.name;
            Names words{"convert", source, target, "--to", std::string(format.name), "--json", "--force"};
            if (format.name == "deepspeed") words[1] = corpus_folder() / "deepspeed-stage1/run";
            if (format.name == "nemo") words.insert(words.end(), {"--names", "megatron"});
            const Outcome first = run_cli(words);
            VERIFY_STATUS(first, 0);
            QVERIFY(first.json()["replaced"].isNull());
            const Outcome second = run_cli(words);
            VERIFY_STATUS(second, 0);
            QCOMPARE(second.json()["replaced"].toObject()["bytes"], first.json()["bytes"]);
        }
    }

    void force_is_advised_only_where_it_would_help() {
        const TemporaryFolder folder;
        write(checkpoint_with({"weight"}), "dcp", folder / "out");
        const Names words{"convert", tiny_llama(), folder / "out"};
        VERIFY_MENTIONS(run_cli(words).err, "already exists", "--force");
        write_file(folder / "out/thesis.txt", "precious");
        const Outcome refused = run_cli(words);
        VERIFY_MENTIONS(refused.err, "thesis.txt");
        QVERIFY(refused.err.find("--force") == std::string::npos);
    }

    void a_file_that_turns_up_during_the_write_stops_the_commit() {
        const TemporaryFolder folder;
        write(checkpoint_with({"old"}), "dcp", folder / "out");
        const Conversion conversion(checkpoint_with({"new"}), writable_format("dcp"), folder / "out", {.force = true});
        Progress progress;
        const auto add_notes = [&] { write_file(folder / "out/notes.txt", "precious"); };
        QCOMPARE(refusal_of([&] { std::ignore = conversion.job().run(Engine({}, progress), add_notes); }),
                 "target-not-a-checkpoint");
        QCOMPARE(read_file(folder / "out/notes.txt"), "precious");
        QCOMPARE(names_of(open_checkpoint(folder / "out")), Names{"old"});
    }

    void a_trainer_overwrites_and_deletes_nothing_but_a_step() {
        using namespace training;
        const TemporaryFolder root;
        std::vector<float> weight{1};
        const State model{{"weight", TensorView::of(weight, {1})}};
        Names log;
        CheckpointManager manager(root.path(), single_process(),
                                  {.interval = Steps{1},
                                   .keep = {.last = 1},
                                   .async = false,
                                   .checkpointer = {.log = [&](const std::string& text) { log.push_back(text); }}});
        manager.save(1, model);
        write_file(root / "step_1/scores.csv", "precious");
        manager.save(2, model);
        manager.save(3, model);
        QCOMPARE(names_in(root.path()), (Names{"step_1", "step_3"}));
        QCOMPARE(log.size(), 1U);
        VERIFY_MENTIONS(log.front(), "step_1", "scores.csv");

        const auto before = snapshot_of(root.path());
        const SaveOptions overwrite{.format = "dcp", .overwrite = true};
        QCOMPARE(refusal_of([&] { Checkpointer().save(model, root.path(), overwrite); }), "target-is-run");
        QCOMPARE(refusal_of([&] { Checkpointer().save(model, root / "step_1", overwrite); }),
                 "target-not-a-checkpoint");
        QVERIFY(snapshot_of(root.path()) == before);
    }
};

SHARDWRIGHT_SUITE(ReplaceableTest)

}  // namespace shardwright::test

#include "replaceable_test.moc"
