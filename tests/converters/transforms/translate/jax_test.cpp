#include <cstring>

#include "converters/shardwright.h"
#include "converters/transforms/translate/translate.h"
#include "core/checkpoint/role.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {

/// What the real MaxText and Tunix compute is in tests/interop.
class JaxTest : public QObject {
    Q_OBJECT

    static fs::path path_of(const char* part) { return corpus_folder().parent_path() / "families" / part; }

    static std::map<std::string, std::string> bytes_by_name(const Checkpoint& checkpoint) {
        std::map<std::string, std::string> weights;
        for (const Tensor& tensor : checkpoint.tensors) {
            if (role_of(tensor) == Role::model) weights[tensor.name] = bytes_of(tensor);
        }
        return weights;
    }

private slots:
    void reads_what_each_of_maxtexts_loops_saves_data() {
        QTest::addColumn<QString>("prefix");
        QTest::addColumn<QString>("suffix");
        QTest::addColumn<QStringList>("state");
        QTest::newRow("pretraining") << "items.params.params." << ""
                                     << QStringList{"items.step", "items.nnx_aux.model.decoder.rngs.params.key"};
        QTest::newRow("supervised") << "model_params." << ".value"
                                    << QStringList{"model_params.decoder.rngs.params.key.value"};
        QTest::newRow("reinforcement") << "model_params.base." << ".value" << QStringList();
        QTest::newRow("its item") << "base." << ".value" << QStringList();
    }

    void reads_what_each_of_maxtexts_loops_saves() {
        QFETCH(QString, prefix);
        QFETCH(QString, suffix);
        QFETCH(QStringList, state);
        Checkpoint step = open_checkpoint(path_of("llama/maxtext"));
        for (Tensor& tensor : step.tensors) {
            tensor.rename(prefix.toStdString() + tensor.name.substr(std::strlen("params.params.")) +
                          suffix.toStdString());
        }
        for (const QString& name : state) step.tensors.push_back(broadcast_tensor(name.toStdString(), {2}));
        const fs::path hf = path_of("llama/hf");
        QVERIFY(bytes_by_name(recipes::translate(step, {.names = "hf", .hf_assets = hf})) ==
                bytes_by_name(open_checkpoint(hf)));
    }

    void a_jax_trainers_target_implies_its_names() {
        const TemporaryFolder folder;
        const std::string hf = path_of("llama/hf");
        VERIFY_STATUS(run_cli({"convert", hf, folder / "tunix", "--to", "tunix"}), 0);
        QCOMPARE(recipes::naming_of(open_checkpoint(folder / "tunix")), "tunix");
        VERIFY_STATUS(run_cli({"convert", folder / "tunix", folder / "back", "--to", "hf"}), 0);
        QVERIFY(bytes_by_name(open_checkpoint(folder / "back")) == bytes_by_name(open_checkpoint(hf)));
        VERIFY_STATUS(run_cli({"convert", hf, folder / "maxtext", "--to", "orbax", "--like", path_of("llama/maxtext")}),
                      0);
        QCOMPARE(recipes::naming_of(open_checkpoint(folder / "maxtext")), "maxtext");
        VERIFY_STATUS(run_cli({"convert", hf, folder / "plain", "--to", "orbax"}), 0);
        QCOMPARE(recipes::naming_of(open_checkpoint(folder / "plain")), "hf");
    }

    void a_recipes_name_asks_for_layers_apart() {
        const Checkpoint apart =
            recipes::translate(open_checkpoint(path_of("qwen3/hf")), {.recipe = "maxtext-qwen3-unscanned"});
        QVERIFY(apart.find_tensor("params.params.decoder.layers_1.mlp.wo.kernel") != nullptr);
    }

    void cuts_the_vocabulary_of_a_transposed_head_too() {
        const TemporaryFolder folder;
        const Outcome cut = run_cli({"convert", path_of("llama/hf"), folder / "out", "--to", "orbax", "--names",
                                     "maxtext", "--vocab-size", "5", "--json"});
        VERIFY_STATUS(cut, 0);
        QVERIFY(cut.out.find("no-embedding") == std::string::npos);
        const Checkpoint written = open_checkpoint(folder / "out");
        QCOMPARE(written.find_tensor("params.params.token_embedder.embedding")->shape.front(), 5);
        QCOMPARE(written.find_tensor("params.params.decoder.logits_dense.kernel")->shape.back(), 5);
    }

    void refuses_a_tokenizer_with_more_tokens_than_the_step_has_rows() {
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"convert", path_of("llama/hf"), folder / "step", "--to", "tunix", "--names", "tunix",
                               "--vocab-size", "5"}),
                      0);
        fs::create_directory(folder / "assets");
        fs::copy(path_of("llama/hf/config.json"), folder / "assets");
        write_file(folder / "assets/vocab.json", R"({"a": 0, "b": 1, "c": 2, "d": 3, "e": 4, "f": 5})");
        const Outcome refused =
            run_cli({"convert", folder / "step", folder / "hf", "--to", "hf", "--hf-assets", folder / "assets"});
        VERIFY_STATUS(refused, 2);
        VERIFY_MENTIONS(refused.err, "tokenizer-outgrows-model");
    }

    void every_tensor_has_a_cut_data() {
        QTest::addColumn<QString>("family");
        QTest::addColumn<QString>("names");
        for (const char* family : {"qwen3", "gemma3_text"}) {
            for (const char* names : {"maxtext", "tunix"}) QTest::addRow("%s %s", family, names) << family << names;
        }
        for (const char* family : {"qwen3", "deepseek_v3", "gpt_oss"}) QTest::newRow(family) << family << "torchtitan";
    }

    void every_tensor_has_a_cut() {
        QFETCH(QString, family);
        QFETCH(QString, names);
        const TemporaryFolder folder;
        const Outcome planned = run_cli({"convert", path_of(qPrintable(family)) / "hf", folder / "out", "--to", "dcp",
                                         "--names", names.toStdString(), "--layout", "tp=2", "--dry-run"});
        VERIFY_STATUS(planned, 0);
        QVERIFY2(planned.err.find("warning") == std::string::npos, planned.err.c_str());
    }
};

SHARDWRIGHT_SUITE(JaxTest)

}  // namespace shardwright::test

#include "jax_test.moc"
