#include "converters/formats/megatron/rank_merge.h"
#include "core/checkpoint/listing.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

fs::path iteration_of(const std::string& name) {
    return corpus_folder() / ("megatron-" + name) / "ckpt/iter_0000010";
}

void open_sound(const fs::path& path) {
    open_checkpoint(path).require_sound();
}

Tensor letters(const std::string& name, const Dims& shape, const std::string& bytes) {
    return tensor_of({name, DType::uint8, shape, bytes});
}

/// Merges one state dict for each of two ranks, which differ in `tp` or else in `ep`.
Checkpoint merged(const megatron::ModelFacts& facts, std::vector<Tensor> first, std::vector<Tensor> second) {
    Checkpoint checkpoint;
    megatron::merge_ranks(
        {{0, 0, 0, 0, {std::move(first)}}, {facts.tp - 1, 0, facts.ep - 1, 1, {std::move(second)}, facts.ep > 1}},
        facts, checkpoint);
    return checkpoint;
}

}  // namespace

/// The corpus suite and tests/interop hold sound checkpoints to Megatron itself. This has what they cannot.
class MegatronTest : public QObject {
    Q_OBJECT

private slots:
    void ls_gives_the_saved_layout_and_each_shards_coordinates_data() {
        QTest::addColumn<QString>("name");
        for (const char* name : {"llama-tp2pp2", "llama-legacy-tp2pp2"}) QTest::newRow(name) << name;
    }
    void ls_gives_the_saved_layout_and_each_shards_coordinates() {
        QFETCH(QString, name);
        const fs::path path = iteration_of(name.toStdString());
        VERIFY_MENTIONS(run_cli({"ls", path}).out, "tp=2,pp=2");
        const QJsonObject tensors = tensors_by_name(run_cli({"ls", path, "--json", "--shards"}).json());
        const QJsonArray shards = tensors["decoder.layers.mlp.linear_fc2.weight"]["shards"].toArray();
        QCOMPARE(shards.size(), 8);
        for (const QJsonValue shard : shards) {
            const int pp = shard["offset"][0].toInt() / 2;
            const int tp = shard["offset"][2].toInt() / 24;
            QCOMPARE(shard["coordinates"]["pp"], pp);
            QCOMPARE(shard["coordinates"]["tp"], tp);
            QCOMPARE(shard["rank"], 2 * pp + tp);
        }
    }

    void ls_folds_the_pieces_of_a_sharded_object() {
        const std::string tree = run_cli({"ls", iteration_of("llama-tp2pp2")}).out;
        QCOMPARE(QString::fromStdString(tree).count("_extra_state"), 4);
    }

    void a_lost_file_is_named_data() {
        QTest::addColumn<QString>("name");
        QTest::addColumn<QString>("lost");
        QTest::newRow("commit mark") << "llama-tp2pp2" << "metadata.json";
        QTest::newRow("commit mark of 0.15") << "llama-v015" << "metadata.json";
        QTest::newRow("common state") << "llama-v015" << "common.pt";
        QTest::newRow("flattened shards") << "v09-optim-flattened" << "__3_0.distcp";
        QTest::newRow("commit mark of zarr") << "v09-zarr" << "metadata.json";
        QTest::newRow("chunk") << "v09-zarr" << "decoder.layers.mlp.linear_fc1.weight/1.1.0";
        QTest::newRow("array metadata") << "v09-zarr" << "decoder.layers.mlp.linear_fc1.weight/.zarray";
        QTest::newRow("first rank") << "llama-legacy-tp2pp2" << "mp_rank_00_000";
        QTest::newRow("last rank") << "llama-legacy-tp2pp2" << "mp_rank_01_001";
    }
    void a_lost_file_is_named() {
        QFETCH(QString, name);
        QFETCH(QString, lost);
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(iteration_of(name.toStdString()), "iter_0000010");
        QVERIFY(fs::remove_all(copy / lost.toStdString()) > 0);
        VERIFY_REFUSED(open_sound(copy), lost.toStdString(), "missing");
    }

    void a_lost_last_stage_is_noticed_from_the_arguments() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(iteration_of("llama-legacy-tp2pp2"), "copy");
        for (const char* name : {"mp_rank_00_001", "mp_rank_01_001"}) fs::remove_all(copy / name);
        VERIFY_REFUSED(open_sound(copy), "mp_rank_00_001", "missing");
    }

    void a_lost_first_stage_does_not_pass_later_layers_off_as_the_first() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(iteration_of("llama-legacy-tp2pp2"), "copy");
        for (const char* name : {"mp_rank_00_000", "mp_rank_01_000"}) fs::remove_all(copy / name);
        VERIFY_STATUS(run_cli({"show", copy, "decoder.layers.mlp.linear_fc2.weight"}), 2);
    }

    void the_files_of_two_models_are_not_joined() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(iteration_of("llama-legacy-tp2pp2"), "copy");
        for (const char* name : {"mp_rank_00_001", "mp_rank_01_001"}) {
            fs::remove_all(copy / name);
            fs::copy(iteration_of("tied-legacy-vpp") / name, copy / name);
        }
        VERIFY_REFUSED(open_sound(copy), "mp_rank_00_001", "hidden_size");
    }

    void without_args_an_expert_rank_is_told_from_a_stage_and_other_tensors_are_kept_for_each() {
        const TemporaryFolder folder;
        for (const auto& [rank, expert] : {std::pair("mp_rank_00_000", "a"), std::pair("mp_rank_00_001", "b")}) {
            std::vector state{letters("embedding.word_embeddings.weight", {1, 1}, "e"),
                              letters("decoder.layers.0.mlp.experts.local_experts.0.linear_fc2.weight", {1, 1}, expert),
                              letters("decoder.final_layernorm.weight", {1}, "n")};
            for (Tensor& tensor : state) tensor.path = {{"model"}, {tensor.name}};
            state.push_back(letters("ema", {1}, expert));
            write(checkpoint_of(state), "torch", folder / rank / "model_optim_rng.pt");
        }
        const Checkpoint joined = open_checkpoint(folder.path());
        QCOMPARE(joined.tensors.at(1).shape, (Dims{1, 2, 1, 1}));
        QCOMPARE(bytes_of(joined.tensors.at(1)), "ab");
        QCOMPARE(joined.tensors.back().name, "ema.mp_rank_00_001");
    }

    void a_plain_dcp_may_have_a_common_pt() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(tiny_llama(), "copy");
        fs::copy(corpus_folder() / "torch-state-dict/model.pt", copy / "common.pt");
        QCOMPARE(open_checkpoint(copy).format, "dcp");
    }

    void a_rank_folder_that_the_layout_does_not_make_is_damage() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(iteration_of("llama-legacy-tp2pp2"), "copy");
        fs::copy(copy / "mp_rank_01_000", copy / "mp_rank_02_000");
        VERIFY_REFUSED(open_sound(copy), "mp_rank_02_000", "tp=2,pp=2");
    }

    void an_unknown_backend_is_refused_by_name() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(iteration_of("llama-tp2pp2"), "copy");
        write_file(copy / "metadata.json", R"({"sharded_backend": "tape"})");
        VERIFY_REFUSED(open_checkpoint(copy), "metadata.json", "'tape'");
    }

    void zarr_needs_a_format_and_a_dcp_does_not_pass_for_megatrons() {
        const TemporaryFolder folder;
        VERIFY_MENTIONS(run_cli({"convert", iteration_of("v09-zarr"), folder / "out"}).err, "--to");
        write(open_checkpoint(iteration_of("llama-tp1pp4")), "dcp", folder / "iter_0000010");
        QVERIFY(!fs::exists(folder / "iter_0000010/integrity.json"));
        const Checkpoint converted = open_checkpoint(folder / "iter_0000010");
        QCOMPARE(converted.format, "dcp");
        QVERIFY(converted.damage.empty());
    }

    void a_parameter_of_unknown_split_is_not_joined_on_a_guess() {
        const Checkpoint checkpoint =
            merged({.tp = 2}, {letters("decoder.layers.0.mixer.w", {2}, "ab"), letters("gain", {1}, "g")},
                   {letters("decoder.layers.0.mixer.w", {2}, "cd"), letters("gain", {1}, "g")});
        QCOMPARE(names_of(checkpoint), (Names{"decoder.layers.mixer.w.tp_0", "decoder.layers.mixer.w.tp_1", "gain"}));
        QCOMPARE(bytes_of(checkpoint.tensors[1]), "cd");
        VERIFY_MENTIONS(checkpoint.notices.at(0).text, "'decoder.layers.mixer.w.tp_0'", "of its own");
        QVERIFY(checkpoint.notices.at(0).code == "ranks-not-joined");
        VERIFY_MENTIONS(checkpoint.notices.at(1).text, "'gain'", "once");
    }

    void copies_of_an_unsplit_parameter_that_differ_are_named() {
        const std::string name = "decoder.final_layernorm.weight";
        const Checkpoint checkpoint = merged({.tp = 2}, {letters(name, {2}, "ab")}, {letters(name, {2}, "ax")});
        QCOMPARE(bytes_of(checkpoint.tensors.at(0)), "ab");
        QCOMPARE(checkpoint.omissions.at(0).names, Names{name + " on other ranks"});
    }

    void grouped_experts_stack_and_fused_ones_are_all_kept() {
        const std::string experts = "decoder.layers.0.mlp.experts.";
        const auto state = [&](const std::string& bytes) {
            return std::vector{letters(experts + "linear_fc2.weight1", {1, 1}, bytes.substr(1, 1)),
                               letters(experts + "linear_fc2.weight0", {1, 1}, bytes.substr(0, 1)),
                               letters(experts + "weight1", {1, 2}, bytes)};
        };
        const Checkpoint checkpoint = merged({.ep = 2}, state("ab"), state("cd"));
        const Tensor& stacked = *checkpoint.find_tensor("decoder.layers.mlp.experts.experts.linear_fc2.weight");
        QCOMPARE(stacked.shape, (Dims{1, 4, 1, 1}));
        QCOMPARE(bytes_of(stacked), "abcd");
        QCOMPARE(bytes_of(*checkpoint.find_tensor("decoder.layers.mlp.experts.weight1.tp_0_ep_1")), "cd");
    }
};

SHARDWRIGHT_SUITE(MegatronTest)

}  // namespace shardwright::test

#include "megatron_test.moc"
