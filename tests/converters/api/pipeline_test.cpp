#include "converters/shardwright.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

/// Every front end must write the same bytes and make the same checks.
class PipelineTest : public QObject {
    Q_OBJECT

    static fs::path lora_case(const QString& name) { return corpus_folder() / "../lora" / name.toStdString(); }

private slots:
    void the_library_writes_what_the_command_writes_data() {
        QTest::addColumn<QString>("source");
        QTest::addColumn<QString>("format");
        QTest::addColumn<QString>("layout");
        const auto row = [](const char* source, const char* format, const char* layout = "") {
            QTest::addRow("%s to %s %s", source, format, layout) << source << format << layout;
        };
        row("megatron-vocab131-tp1/ckpt", "megatron-dist", "tp=2");  // Pads the vocabulary.
        row("megatron-vocab131-tp2/ckpt", "dcp", "tp=1");            // Trims it, and updates the args.
        row("megatron-vocab131-tp2/ckpt", "hf");
        row("megatron-llama-tp2pp2/ckpt", "megatron-legacy", "pp=2");
        row("megatron-llama-legacy-tp2pp2/ckpt", "megatron-dist");
        row("safetensors-llama-sharded/ckpt", "megatron-dist", "tp=2");  // Translates, and makes args.
        row("safetensors-llama-sharded/ckpt", "hdf5", "fsdp=2");
        row("dcp-fsdp2-tp/ckpt", "torch");
    }

    void the_library_writes_what_the_command_writes() {
        QFETCH(QString, source);
        QFETCH(QString, format);
        QFETCH(QString, layout);
        const fs::path path = corpus_folder() / source.toStdString();
        const TemporaryFolder folder;
        Names command{"convert", path, folder / "command/", "--to", format.toStdString()};
        ConversionOptions options;
        if (!layout.isEmpty()) {
            command.insert(command.end(), {"--layout", layout.toStdString()});
            options.layout = Layout{Mesh::parse(layout.toStdString())};
        }
        VERIFY_STATUS(run_cli(command), 0);
        write(open_checkpoint(path), format.toStdString(), folder / "library/", options);
        QVERIFY(!snapshot_of(folder / "command").empty());
        QVERIFY(snapshot_of(folder / "library") == snapshot_of(folder / "command"));
    }

    void the_library_stops_at_a_harm_until_it_is_allowed() {
        const TemporaryFolder folder;
        const Checkpoint with_adam = open_checkpoint(tiny_llama());
        QCOMPARE(refusal_of([&] { write(with_adam, "safetensors", folder / "out"); }), "state-lost");
        QCOMPARE(refusal_of([&] { write(with_adam, "safetensors", folder / "out", {.allow = {"two-saves"}}); }),
                 "state-lost");
        QCOMPARE(names_in(folder.path()), Names());
        write(with_adam, "safetensors", folder / "out", {.allow = {"state-lost"}});
        QCOMPARE(names_in(folder.path()), Names{"out"});
    }

    void only_a_trainers_target_must_be_a_whole_model() {
        const TemporaryFolder folder;
        const Checkpoint part = select(open_checkpoint(corpus_folder() / "megatron-llama-tp2pp2/ckpt"),
                                       {.exclude = {"*.linear_fc2.weight"}});
        QCOMPARE(refusal_of([&] { write(part, "megatron-dist", folder / "out"); }), "model-incomplete");
        QCOMPARE(refusal_of([&] { write(part, "dcp", folder / "out"); }), "(no error)");
    }

    void a_side_file_that_is_cut_short_is_not_passed_on() {
        const TemporaryFolder folder;
        for (const std::string name : {"config.json", "tokenizer.json", "generation_config.json"}) {
            Checkpoint model = checkpoint_with({"weight"});
            model.side_files = {memory_source("{\"model_type\": \"lla", name, name)};
            QCOMPARE(refusal_of([&] { write(model, "dcp", folder / name); }), "side-file-damaged");
            QCOMPARE(refusal_of([&] { write(model, "torch", folder / (name + ".pt")); }), "(no error)");
            write(model, "dcp", folder / name, {.allow = {"side-file-damaged"}});
            QCOMPARE(read_file(folder / name / name), "{\"model_type\": \"lla");
        }
    }

    void megatrons_names_get_nemos_wrapper_unasked() {
        const TemporaryFolder folder;
        write(open_checkpoint(corpus_folder() / "megatron-vocab131-tp1/ckpt"), "nemo", folder / "out");
        QVERIFY(open_checkpoint(folder / "out").find_tensor("module.embedding.word_embeddings.weight") != nullptr);
    }

    void a_selection_that_matches_nothing_stops_the_library_too() {
        const TemporaryFolder folder;
        const Checkpoint selected = select(open_checkpoint(tiny_llama()), {.exclude = {"optimiser*"}});
        QCOMPARE(refusal_of([&] { write(selected, "dcp", folder / "out"); }), "pattern-unmatched");
    }

    void merge_writes_what_convert_with_an_adapter_writes_data() {
        QTest::addColumn<QString>("name");
        QTest::addColumn<QString>("format");
        for (const char* name : {"lora-plain", "lora-dora", "lora-resized-vocab", "lora-embedding-tied"}) {
            for (const char* format : {"hf", "dcp"}) QTest::addRow("%s to %s", name, format) << name << format;
        }
    }

    void merge_writes_what_convert_with_an_adapter_writes() {
        QFETCH(QString, name);
        QFETCH(QString, format);
        const fs::path base = lora_case(name) / "base";
        const fs::path adapter = lora_case(name) / "adapter";
        const std::string to = format.toStdString();
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"merge", base, adapter, folder / "merge", "--to", to, "--dtype", "bf16"}), 0);
        VERIFY_STATUS(
            run_cli({"convert", base, folder / "convert", "--adapter", adapter, "--to", to, "--dtype", "bf16"}), 0);
        const Changes changes{.input = {.path = {}, .adapters = {{adapter}}}, .dtype = DType::bfloat16};
        Progress progress;
        std::ignore = Conversion(open_checkpoint(base), writable_format(to), folder / "library", {}, changes)
                          .run(Engine({}, progress));
        VERIFY_STATUS(run_cli({"convert", base, folder / "unmerged", "--to", to, "--dtype", "bf16"}), 0);

        QVERIFY(snapshot_of(folder / "merge") != snapshot_of(folder / "unmerged"));
        QVERIFY(snapshot_of(folder / "merge") == snapshot_of(folder / "convert"));
        QVERIFY(snapshot_of(folder / "merge") == snapshot_of(folder / "library"));
    }

    void an_adapter_finds_the_heads_in_args_that_a_plain_dcp_has_kept() {
        const fs::path given = lora_case("lora-plain");
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"convert", given / "base", folder / "megatron", "--to", "megatron-dist"}), 0);
        Checkpoint without_config = open_checkpoint(folder / "megatron");
        without_config.side_files.clear();
        write(without_config, "dcp", folder / "dcp");
        VERIFY_STATUS(run_cli({"merge", folder / "dcp", given / "adapter", folder / "out", "--to", "hf"}), 0);
        VERIFY_STATUS(run_cli({"diff", folder / "out", given / "merged", "--atol", "1e-6"}), 0);
    }
};

SHARDWRIGHT_SUITE(PipelineTest)

}  // namespace shardwright::test

#include "pipeline_test.moc"
