#include <QJsonDocument>
#include <bit>
#include <sstream>

#include "core/checkpoint/listing.h"
#include "core/gpu/cuda.h"
#include "tests/scenarios/pattern.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

const Names all_formats{"dcp", "megatron-dist", "orbax", "hdf5"};

Outcome launch(int ranks, const std::string& program, Names words, const Names& more = {}) {
    words.insert(words.begin(), {std::to_string(ranks), built_program(program)});
    words.insert(words.end(), more.begin(), more.end());
    return run_program(ON_RANKS, words);
}

Outcome act(int ranks, const Names& words, const Names& more = {}) {
    return launch(ranks, "scenario-rank", words, more);
}

/// The dtype and shape, and then the bytes, of each tensor, and the text of each value.
using Contents = std::map<std::string, std::string>;

Contents contents_of(const fs::path& path) {
    const Listing listing = list(open_checkpoint(path));
    listing.checkpoint.require_sound();
    Contents contents;
    for (const Tensor& tensor : listing.checkpoint.tensors) {
        contents[tensor.name] =
            fmt::format("{} {}:{}", name_of(tensor.dtype), format_shape(tensor.shape), bytes_of(tensor));
    }
    for (const auto& [name, value] : listing.values) contents[name] = describe(value);
    return contents;
}

/// The names that differ, or that only one side has.
Names differences(const fs::path& left_path, const fs::path& right_path) {
    const Contents left = contents_of(left_path);
    Contents right = contents_of(right_path);
    Names names;
    for (const auto& [name, content] : left) {
        const auto other = right.extract(name);
        if (!other || other.mapped() != content) names.push_back(other ? name : "only left: " + name);
    }
    for (const auto& entry : right) names.push_back("only right: " + entry.first);
    return names;
}

/// The tensors that do not hold the pattern of `seed`.
Names off_pattern(const fs::path& path, int seed) {
    Names names;
    for (const Tensor& tensor : open_checkpoint(path).tensors) {
        std::vector<float> wanted;
        wanted.reserve(volume(tensor.shape));
        for (const Dims& index : indices_in(Box::whole(tensor.shape))) {
            wanted.push_back(pattern_at(tensor.name, seed, index));
        }
        const std::string_view bytes(reinterpret_cast<const char*>(wanted.data()), 4 * wanted.size());
        if (bytes_of(tensor) != bytes) names.push_back(tensor.name);
    }
    std::ranges::sort(names);
    return names;
}

/// The tensors whose hashes at `path` are not those that the real tool recorded for `corpus_case`.
Names off_record(const fs::path& path, const std::string& corpus_case) {
    const std::string text = read_file(corpus_folder() / corpus_case / "expected.json");
    const QJsonObject wanted = QJsonDocument::fromJson(QByteArray::fromStdString(text))["tensors"].toObject();
    const QJsonObject found = fingerprint_of(path);
    Names names;
    for (const QString& name : wanted.keys()) {
        if (found[QString(name).remove(".value")]["sha256"] != wanted[name]["sha256"]) {
            names.push_back(name.toStdString());
        }
    }
    return names;
}

/// `environment` is mpirun's options for what the ranks get beside ours.
void verify_work_on_gpus(int ranks, const std::string& from, const std::string& to, Names environment = {}) {
    const TemporaryFolder folder;
    environment.insert(environment.begin(), std::to_string(ranks));
    environment.insert(environment.end(), {built_program("scenario-rank"), "work-on-gpus", folder.path(), from, to});
    const Outcome outcome = run_program(ON_RANKS, environment);
    for (const char* lack : {"built without NCCL", "NCCL cannot be loaded"}) {
        if (outcome.err.find(lack) != std::string::npos) QSKIP(lack);
    }
    VERIFY_STATUS(outcome, 0);
    for (const int seed : {1, 2, 3}) QCOMPARE(off_pattern(folder / std::to_string(seed), seed), Names{});
}

}  // namespace

class ScenariosTest : public QObject {
    Q_OBJECT

private slots:
    void another_layer_spec_lacks_and_leaves_exactly_its_extra_state() {
        const TemporaryFolder folder;
        VERIFY_STATUS(act(8, {"save-gpt", folder.path(), "tp2-pp4", "64", "1", "dcp"}), 0);
        const Outcome loaded = act(8, {"load-other-spec", folder / "dcp", "tp2-pp4"});
        VERIFY_STATUS(loaded, 0);
        QCOMPARE(
            loaded.out,
            "decoder.layers.input_layernorm._extra_state decoder.layers.self_attention.core_attention._extra_state\n"
            "decoder.layers.mlp.linear_fc2._extra_state decoder.layers.self_attention.linear_proj._extra_state\n");
    }

    void any_layout_loads_and_saves_what_another_saved_data() {
        QTest::addColumn<int>("ranks_before");
        QTest::addColumn<int>("ranks_after");
        const auto add = [](const char* layouts, int before, int after) { QTest::newRow(layouts) << before << after; };
        add("tp2-pp4 pp2-tp4", 8, 8);
        add("tp1-pp8 dp4-tp2", 8, 8);
        add("tp1-pp1 tp2-pp2", 1, 4);
        add("tp2-dp2-pp2 dp2", 8, 2);
        add("pp2-tp2 tp1", 4, 1);
        add("tp2-pp2-dp2 tp2-dp2-pp2", 8, 8);
    }
    void any_layout_loads_and_saves_what_another_saved() {
        QFETCH(int, ranks_before);
        QFETCH(int, ranks_after);
        const QStringList layouts = QString(QTest::currentDataTag()).split(' ');
        const TemporaryFolder a;
        const TemporaryFolder b;
        VERIFY_STATUS(act(ranks_before, {"save-gpt", a.path(), layouts[0].toStdString(), "64", "1"}, all_formats), 0);
        VERIFY_STATUS(
            act(ranks_after, {"reshard-gpt", a.path(), b.path(), layouts[1].toStdString(), "64", "192"}, all_formats),
            0);
        QCOMPARE(names_in(b.path()).size(), 2 * all_formats.size());
        for (const std::string& name : names_in(b.path())) {
            QCOMPARE(differences(a / name, b / name), Names{});
            QCOMPARE(off_pattern(b / name, 1), Names{});
        }
    }

    void a_save_equals_its_twin_and_differs_in_every_tensor_from_another_seeds() {
        const TemporaryFolder folder;
        VERIFY_STATUS(act(4, {"save-gpt", folder / "a", "tp2-pp2", "64", "1", "dcp"}), 0);
        VERIFY_STATUS(act(4, {"save-gpt", folder / "b", "tp2-pp2", "64", "2", "dcp"}), 0);
        QCOMPARE(differences(folder / "a/dcp", folder / "a/dcp-parallel"), Names{});
        Names tensors;
        for (const Tensor& tensor : open_checkpoint(folder / "a/dcp").tensors) tensors.push_back(tensor.name);
        std::ranges::sort(tensors);
        QCOMPARE(tensors.size(), 11U);
        QCOMPARE(differences(folder / "a/dcp", folder / "b/dcp"), tensors);
    }

    void other_padding_changes_only_the_rows_beyond_the_vocabulary() {
        // Megatron pads 131 tokens to a multiple of 16 × TP: 160 rows at TP2, 192 at TP4 and 144 at TP1.
        const TemporaryFolder folder;
        VERIFY_STATUS(act(2, {"save-gpt", folder / "tp2", "tp2", "32", "1", "dcp"}), 0);
        VERIFY_STATUS(act(4, {"reshard-gpt", folder / "tp2", folder / "tp4", "tp4", "64", "160", "dcp"}), 0);
        VERIFY_STATUS(act(2, {"reshard-gpt", folder / "tp2", folder / "tp1", "pp2", "16", "160", "dcp"}), 0);
        const Names padded{"embedding.word_embeddings.weight", "output_layer.bias", "output_layer.weight"};
        const Checkpoint before = open_checkpoint(folder / "tp2/dcp");
        for (const auto& [name, rows] : {std::pair("tp4/dcp", 192), std::pair("tp1/dcp", 144)}) {
            QCOMPARE(differences(folder / "tp2/dcp", folder / name), padded);
            const Checkpoint after = open_checkpoint(folder / name);
            for (const std::string& tensor : padded) {
                std::string wanted = bytes_of(*before.find_tensor(tensor));
                wanted.resize(wanted.size() / 160 * rows, '\0');
                QVERIFY(bytes_of(*after.find_tensor(tensor)) == wanted);
            }
        }
    }

    void asynchronous_saves_hold_what_was_staged() {
        const TemporaryFolder folder;
        VERIFY_STATUS(act(4, {"save-async", folder.path()}), 0);
        QCOMPARE(names_in(folder.path()), (Names{"async", "cached-1", "cached-2", "late", "plain.ckpt", "sync"}));
        for (const char* name : {"async", "late", "cached-1"}) {
            QCOMPARE(differences(folder / "sync", folder / name), Names{});
        }
        QCOMPARE(off_pattern(folder / "async", 1), Names{});
        QCOMPARE(off_pattern(folder / "cached-2", 2), Names{});
        QCOMPARE(contents_of(folder / "async")["scheduler.name"], "'cosine'");
        QCOMPARE(open_checkpoint(folder / "sync").format, "dcp");
        QVERIFY(fs::is_regular_file(folder / "plain.ckpt"));
        QCOMPARE(open_checkpoint(folder / "plain.ckpt").format, "torch");
    }

    void the_manager_restores_an_unsharded_step_onto_a_mesh_data() {
        QTest::addColumn<QString>("format");
        for (const char* format : {"dcp", "megatron-dist", "orbax", "tunix", "hdf5"}) QTest::newRow(format) << format;
    }
    void the_manager_restores_an_unsharded_step_onto_a_mesh() {
        QFETCH(QString, format);
        const TemporaryFolder root;
        VERIFY_STATUS(act(1, {"save-step", root.path(), format.toStdString(), "1", "1"}), 0);
        VERIFY_STATUS(act(4, {"restore-step", root.path(), format.toStdString()}), 0);
        QCOMPARE(names_in(root.path()).size(), 2U);
        const Checkpoint latest = open_checkpoint(root.path());
        QCOMPARE(latest.tensors.size(), 2U);
        VERIFY_MENTIONS(latest.tensors[0].name, "model_params.w1.kernel_lora_a");
    }

    void the_manager_restores_steps_of_tunix_and_of_an_old_orbax() {
        const TemporaryFolder copies;
        for (const auto& [name, corpus_case] : {std::pair("restore-tunix-step", "orbax-tunix-unsharded"),
                                                std::pair("restore-old-step", "orbax-absent-chunks")}) {
            VERIFY_STATUS(act(4, {name, corpus_folder() / corpus_case / "ckpt", copies / name}), 0);
            QCOMPARE(off_record(copies / name, corpus_case), Names{});
        }
    }

    void a_killed_rank_leaves_the_step_before_as_the_latest_data() {
        QTest::addColumn<QString>("victim");
        QTest::addColumn<QString>("mode");
        QTest::newRow("rank 2 while it writes") << "2" << "sync";
        QTest::newRow("rank 0 while it writes") << "0" << "sync";
        QTest::newRow("rank 3 after staging") << "3" << "async";
    }
    void a_killed_rank_leaves_the_step_before_as_the_latest() {
        QFETCH(QString, victim);
        QFETCH(QString, mode);
        const TemporaryFolder root;
        VERIFY_STATUS(act(4, {"die-while-saving", root.path(), victim.toStdString(), mode.toStdString()}), 128 + 9);
        QCOMPARE(names_in(root.path()), (Names{".step_2.shardwright-partial", "step_1", "step_2-unfinished"}));
        QCOMPARE(resume({.run = root.path()}).path, root / "step_1");
        VERIFY_STATUS(act(2, {"recover", root.path()}), 0);
        QCOMPARE(names_in(root.path()), (Names{"step_1", "step_3"}));
    }

    void a_failure_on_one_rank_is_an_error_on_all_and_commits_nothing() {
        const TemporaryFolder folder;
        VERIFY_STATUS(act(4, {"fail-on-one-rank", folder.path()}), 0);
        QCOMPARE(names_in(folder.path()), Names{"good"});
    }

    void a_rank_that_skips_a_call_ends_the_job() {
        const Outcome outcome = act(2, {"wait-in-vain"});
        VERIFY_STATUS(outcome, 1);
        VERIFY_MENTIONS(outcome.err, "not all ranks answered within 2");
    }

    void ranks_exchange_more_than_fits_in_flight() {
        const Outcome outcome = act(2, {"exchange-much"});
        VERIFY_STATUS(outcome, 0);
    }

    void a_device_that_fails_in_an_exchange_leaves_the_ranks_in_step() {
        const Outcome outcome = act(2, {"fail-while-exchanging"});
        VERIFY_STATUS(outcome, 0);
    }

    void parts_of_the_world_save_and_load_by_themselves() {
        const TemporaryFolder folder;
        VERIFY_STATUS(act(4, {"save-in-halves", folder.path()}), 0);
        for (const int seed : {1, 2}) QCOMPARE(off_pattern(folder / std::to_string(seed), seed), Names{});
    }

    void a_fully_parallel_load_of_another_layout_reads_each_byte_once() {
        const TemporaryFolder folder;
        const Outcome outcome = act(4, {"count-reads", folder / "rows"});
        VERIFY_STATUS(outcome, 0);
        constexpr std::int64_t stored = mebibyte;
        constexpr std::int64_t index_and_headers = 64 * kibibyte;
        std::istringstream lines(outcome.out);
        for (int line = 0; line < 8; ++line) {
            std::int64_t reported = 0;
            std::int64_t measured = 0;
            QVERIFY(lines >> reported >> measured);
            QVERIFY2(line < 4 ? reported >= stored : reported == stored / 4, outcome.out.c_str());
            QVERIFY2(measured >= reported && measured < reported + index_and_headers, outcome.out.c_str());
        }
    }

    void a_live_state_changes_its_layout_without_a_disk_data() {
        QTest::addColumn<int>("ranks");
        QTest::newRow("tp2-pp4 pp2-tp4") << 8;
        QTest::newRow("tp2-dp2-pp2 dp4-tp2") << 8;
        QTest::newRow("dp4 pp2-tp2") << 4;
        QTest::newRow("tp1 tp1") << 1;
    }
    void a_live_state_changes_its_layout_without_a_disk() {
        QFETCH(int, ranks);
        const QStringList layouts = QString(QTest::currentDataTag()).split(' ');
        VERIFY_STATUS(act(ranks, {"reshard-live", layouts[0].toStdString(), layouts[1].toStdString()}), 0);
    }

    void ranks_save_load_and_reshard_on_simulated_gpus() {
        const fs::path module = built_program("libshardwright-cuda-simulated.so");
        if (!fs::exists(module)) QSKIP("CUDA's toolkit was not found");
        verify_work_on_gpus(4, "tp2-pp2", "dp2-tp2",
                            {"-x", "SIMULATED_GPUS=4", "-x", "SHARDWRIGHT_CUDA_MODULE=" + module.string()});
    }

    void ranks_save_load_and_reshard_on_real_gpus() {
        if (cuda_survey().state != CudaState::ready) QSKIP(cuda_survey().reason.c_str());
        const int ranks = static_cast<int>(std::bit_floor(std::min<std::size_t>(cuda_survey().gpus.size(), 8)));
        verify_work_on_gpus(ranks, fmt::format("pp{}", ranks), fmt::format("tp{}", ranks));
    }

    void the_example_resumes_on_another_number_of_ranks() {
        const TemporaryFolder folder;
        VERIFY_STATUS(launch(1, "train-example", {folder / "straight", "400"}), 0);
        VERIFY_STATUS(launch(4, "train-example", {folder / "resumed", "200"}), 0);
        const Outcome resumed = launch(2, "train-example", {folder / "resumed", "400"});
        VERIFY_STATUS(resumed, 0);
        QCOMPARE(resumed.out, "Starting after step 200\n");
        QCOMPARE(names_in(folder / "resumed"), (Names{"step_300", "step_400"}));
        QCOMPARE(differences(folder / "straight", folder / "resumed"), Names{});
    }
};

SHARDWRIGHT_SUITE(ScenariosTest)

}  // namespace shardwright::test

#include "scenarios_test.moc"
