#include <cmath>

#include "converters/api/diff.h"
#include "tests/support/files.h"
#include "tests/support/matrices.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"
#include "tests/support/torch_archive.h"

namespace shardwright::test {

class DiffStatsTest : public QObject {
    Q_OBJECT

    TemporaryFolder folder_;
    const Matrix weights_ = Matrix::random(1, 16, 8);
    const Matrix others_ = Matrix::random(2, 16, 8);

    /// As a DCP checkpoint of four ranks.
    fs::path save(const fs::path& name, const std::vector<Array>& arrays) {
        Checkpoint checkpoint;
        for (const Array& array : arrays) checkpoint.tensors.push_back(tensor_of(array));
        fs::create_directories((folder_ / name).parent_path());
        write(checkpoint_of(checkpoint.tensors), "dcp", folder_ / name, {Layout{Mesh::parse("fsdp=4")}});
        return folder_ / name;
    }

    static Matrix with_rank_2_zeroed(Matrix matrix) {
        std::fill_n(&matrix.at(8, 0), 32, 0.0F);
        return matrix;
    }

private slots:
    void initTestCase() {
        save("good", {weights_.array("layers.0.w"), others_.array("layers.1.w")});
        save("bad",
             {with_rank_2_zeroed(weights_).array("layers.0.w"), with_rank_2_zeroed(others_).array("layers.1.w")});
    }

    void a_checkpoint_equals_its_conversion_values_included() {
        write(open_checkpoint(tiny_llama()), "torch", folder_ / "llama.pt");
        const Outcome compared = run_cli({"diff", tiny_llama(), folder_ / "llama.pt", "--json"});
        VERIFY_STATUS(compared, 0);
        QCOMPARE(compared.json()["equal"].toInteger(), std::ssize(names_of(open_checkpoint(tiny_llama()))));
        QVERIFY(compared.json()["equal"].toInteger() > compared.json()["equal_tensors"].toInteger());
    }

    void diff_names_the_shard_in_json() {
        const Outcome compared =
            run_cli({"diff", folder_ / "good", folder_ / "bad", "--json", "--include", "layers.0.w"});
        VERIFY_STATUS(compared, 1);
        const QJsonValue mismatch = compared.json()["mismatch"].toArray().at(0);
        QCOMPARE(mismatch["differing"], 32);
        QCOMPARE(mismatch["first_index"], (QJsonArray{8, 0}));
        QCOMPARE(mismatch["explanation"]["kind"], "one-shard");
        const QJsonObject shard{
            {"side", "right"},           {"file", "__2_0.distcp"}, {"rank", 2}, {"offset", QJsonArray{8, 0}},
            {"shape", QJsonArray{4, 8}}, {"differing", 32}};
        QCOMPARE(mismatch["shards"][1], shard);
    }

    void diff_folds_layers_and_names_the_rank() {
        const Outcome compared = run_cli({"diff", folder_ / "good", folder_ / "bad"});
        VERIFY_STATUS(compared, 1);
        VERIFY_MENTIONS(compared.out, "MODEL", "layers.{0..1}.w (2)", "25.0 %", "rank 2, __2_0.distcp", "[8:12, 0:8]",
                        "0 equal · 2 differ");
        VERIFY_MENTIONS(compared.err, "the shards of rank 2");
        VERIFY_STATUS(run_cli({"diff", folder_ / "good", folder_ / "bad", "--atol", "1"}), 0);
        VERIFY_STATUS(run_cli({"diff", folder_ / "good", folder_ / "bad", "--atol=-1"}), 2);
    }

    void vocab_size_ignores_padding_rows_and_no_others() {
        const auto padded = [&](std::int64_t rows, float filler) {
            const Matrix matrix = Matrix::of(
                rows, 8, [&](auto row, auto column) { return row < 13 ? weights_.at(row, column) : filler; });
            return save("rows" + std::to_string(rows), {matrix.array("embedding.word_embeddings.weight")});
        };
        const fs::path left = padded(16, 1);
        const fs::path right = padded(24, 2);
        VERIFY_STATUS(run_cli({"diff", left, right}), 1);
        VERIFY_STATUS(run_cli({"diff", left, right, "--vocab-size", "13"}), 0);
        VERIFY_STATUS(run_cli({"diff", left, right, "--vocab-size", "14"}), 1);
    }

    void the_keys_inside_a_value_have_types() {
        using namespace std::string_literals;
        // {'state': {0: 1}} and {'state': {'0': 1}}
        write_file(folder_ / "number.pt", torch_archive("\x80\x02}X\5\0\0\0state}K\0K\1ss."s));
        write_file(folder_ / "text.pt", torch_archive("\x80\x02}X\5\0\0\0state}X\1\0\0\0"
                                                      "0K\1ss."s));
        VERIFY_STATUS(run_cli({"diff", folder_ / "number.pt", folder_ / "number.pt"}), 0);
        const Outcome compared = run_cli({"diff", folder_ / "number.pt", folder_ / "text.pt"});
        VERIFY_STATUS(compared, 1);
        QVERIFY(compared.out.starts_with("They differ"));
        VERIFY_MENTIONS(compared.out, "state", "0 → '0'");
    }

    void a_wrong_checksum_is_a_warning() {
        const fs::path flipped = folder_.copy(folder_ / "good", "flipped");
        flip_bit_within(flipped / "__1_0.distcp", weights_.array().part({{4, 0}, {4, 8}}));
        const Outcome compared = run_cli({"diff", folder_ / "good", flipped, "--json"});
        VERIFY_STATUS(compared, 1);
        QCOMPARE(compared.json()["mismatch"].toArray().at(0)["differing"], 1);
        QCOMPARE(compared.json()["warnings"].toArray().size(), 1);
        const Outcome measured = run_cli({"stats", flipped});
        VERIFY_STATUS(measured, 1);
        VERIFY_MENTIONS(measured.err, "warning:", "'layers.0.w'", "__1_0.distcp");
        VERIFY_MENTIONS(measured.out, "layers.0.w", "layers.1.w");
    }

    void the_shards_that_remain_are_read() {
        const fs::path holed = folder_.copy(folder_ / "bad", "holed");
        fs::remove(holed / "__0_0.distcp");
        const Outcome compared = run_cli({"diff", folder_ / "good", holed, "--json"});
        VERIFY_STATUS(compared, 2);
        VERIFY_MENTIONS(compared.err, "__0_0.distcp is missing");
        const QJsonValue mismatch = compared.json()["mismatch"].toArray().at(0);
        QCOMPARE((QJsonArray{mismatch["compared"], mismatch["differing"], mismatch["explanation"]}),
                 (QJsonArray{96, 32, QJsonValue()}));

        const Outcome undecided = run_cli({"diff", holed, folder_ / "bad", "--json"});
        VERIFY_STATUS(undecided, 2);
        QCOMPARE(undecided.json()["equal"], 0);
        QCOMPARE(undecided.json()["unreadable"].toArray().size(), 2);
        const Outcome measured = run_cli({"stats", holed, "--json"});
        VERIFY_STATUS(measured, 2);
        QCOMPARE(measured.json()["tensors"].toArray().at(0)["count"], 96);
    }

    void a_missing_file_is_trouble_in_every_format() {
        for (const char* name : {"safetensors-missing-shard/ckpt", "torch-hf-bin-missing-shard/model"}) {
            const fs::path path = corpus_folder() / name;
            VERIFY_STATUS(run_cli({"diff", path, path}), 2);
            const Outcome measured = run_cli({"stats", path});
            VERIFY_STATUS(measured, 2);
            VERIFY_MENTIONS(measured.out, "The checkpoint is damaged");
            const std::string kept = open_checkpoint(path).tensors.front().name;
            VERIFY_STATUS(run_cli({"diff", path, path, "--include", kept}), 0);
            VERIFY_STATUS(run_cli({"stats", path, "--include", kept}), 0);
        }
    }

    void lost_tensors_are_not_only_on_the_other_side() {
        const fs::path whole = corpus_folder() / "safetensors-llama-sharded/ckpt";
        const fs::path holed = folder_.copy(whole, "lacking");
        fs::remove(holed / "model-00002-of-00004.safetensors");
        const Names lost = open_checkpoint(holed).damage.at(0).names;
        const Outcome compared = run_cli(
            {"diff", holed, whole, "--json", "--tensors-only", "--strip-prefix", "model.", "--exclude", lost.at(0)});
        VERIFY_STATUS(compared, 2);
        QCOMPARE(compared.json()["only_right"], QJsonArray{});
        QCOMPARE(compared.json()["unreadable"].toArray().size(), std::ssize(lost) - 1);
        QCOMPARE(compared.json()["warnings"].toArray().size(), 1);
    }

    void an_empty_extra_state_on_one_side_is_no_weight() {
        const fs::path path = corpus_folder() / "megatron-llama-tp2pp2/ckpt";
        VERIFY_STATUS(run_cli({"diff", path, path, "--right-exclude", "*_extra_state*"}), 1);
        for (const char* option : {"--left-exclude", "--right-exclude"}) {
            const Outcome compared =
                run_cli({"diff", path, path, option, "*_extra_state*", "--weights-only", "--verbose"});
            VERIFY_STATUS(compared, 0);
            VERIFY_MENTIONS(compared.err, "16 _extra_state values");
        }
        VERIFY_STATUS(run_cli({"diff", folder_ / "good",
                               save("stateful", {weights_.array("layers.0.w"), others_.array("layers.1.w"),
                                                 others_.array("layers.1._extra_state")}),
                               "--weights-only"}),
                      1);
    }

    void stats_flags_an_odd_shard() {
        VERIFY_STATUS(run_cli({"stats", folder_ / "good"}), 0);
        const Outcome measured = run_cli({"stats", folder_ / "bad"});
        VERIFY_STATUS(measured, 1);
        VERIFY_MENTIONS(measured.out, "[8:12, 0:8] (rank 2, __2_0.distcp) is all zeros");
        const QJsonValue shard = run_cli({"stats", folder_ / "bad", "--by", "shard", "--json"})
                                     .json()["tensors"]
                                     .toArray()
                                     .at(0)["shards"][2];
        QCOMPARE((QJsonArray{shard["rank"], shard["zeros"], shard["oddity"]}), (QJsonArray{2, 32, "is all zeros"}));
        VERIFY_STATUS(run_cli({"stats", folder_ / "good", "--by", "rank"}), 2);
    }

    void stats_follows_a_run_to_its_first_nan() {
        const auto filled = [](float value) { return Matrix::of(4, 4, [=](auto, auto) { return value; }).array(); };
        save("run/step-9", {filled(1)});
        save("run/step-10", {filled(1.5)});
        VERIFY_STATUS(run_cli({"stats", folder_ / "run", "--over-steps"}), 0);
        save("run/step-11", {filled(NAN)});
        save("run/step-12", {filled(NAN)});
        const Outcome followed = run_cli({"stats", folder_ / "run", "--over-steps", "--json"});
        VERIFY_STATUS(followed, 1);
        const QJsonValue steps = followed.json()["tensors"].toArray().at(0)["steps"];
        QCOMPARE((QJsonArray{steps[0]["norm"], steps[1]["norm"], steps[1]["change"], steps[1]["relative_change"]}),
                 (QJsonArray{4, 6, 2, 0.5}));
        QCOMPARE(steps[3]["non_finite"], 16);
        VERIFY_MENTIONS(run_cli({"stats", folder_ / "run", "--over-steps"}).out,
                        "first NaN or infinity is at step 11, in 'w'");
        VERIFY_STATUS(run_cli({"stats", folder_ / "good", "--over-steps"}), 2);
    }

    void a_step_that_lacks_a_file_makes_a_run_incomplete() {
        fs::create_directories(folder_ / "gappy");
        const fs::path whole = corpus_folder() / "safetensors-llama-sharded/ckpt";
        const fs::path first = folder_.copy(whole, "gappy/step-1");
        const fs::path second = folder_.copy(whole, "gappy/step-2");
        VERIFY_STATUS(run_cli({"stats", first.parent_path(), "--over-steps"}), 0);
        fs::remove(second / "model-00002-of-00004.safetensors");
        const Outcome followed = run_cli({"stats", first.parent_path(), "--over-steps"});
        VERIFY_STATUS(followed, 2);
        VERIFY_MENTIONS(followed.out, "what could be read of 2 steps");
    }

    void the_command_line_of_a_request_says_all_of_it() {
        api::DiffRequest request{{"a b"}, {"c"}};
        request.right.step = 3;
        request.both.selection.include = {"*.w"};
        request.options = {Tolerance{0, 0.5}, true};
        QCOMPARE(command_line(request),
                 "shardwright diff 'a b' c --rtol 0.5 --tensors-only --include '*.w' --right-step 3");
    }
};

SHARDWRIGHT_SUITE(DiffStatsTest)

}  // namespace shardwright::test

#include "diff_stats_test.moc"
