#include "converters/formats/orbax/orbax.h"

#include "core/checkpoint/listing.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

constexpr const char* step_with_json = "orbax-json-item/ckpt/step_000250";
constexpr const char* tunix_step = "orbax-tunix-4x2/ckpt/3";
constexpr const char* flax_file = "orbax-flax-msgpack/flax_model.msgpack";

/// A copy of a saved checkpoint, for a test to change.
struct Copy {
    TemporaryFolder folder;
    fs::path path;

    explicit Copy(const std::string& original, const std::string& name = "copy")
        : path(folder.copy(corpus_folder() / original, name)) {}

    void replace_in(const fs::path& file, std::string_view part, std::string_view with) const {
        std::string content = read_file(path / file);
        write_file(path / file, content.replace(content.find(part), part.size(), with));
    }
};

std::map<std::string, std::string> values_at(const fs::path& path) {
    std::map<std::string, std::string> values;
    for (const auto& [name, value] : list(open_checkpoint(path)).values) values[name] = describe(value);
    return values;
}

bool is_detected(const fs::path& path) {
    return orbax::detect(Location::of(path));
}

}  // namespace

class OrbaxTest : public QObject {
    Q_OBJECT

private slots:
    void a_tunix_step_shows_its_mesh_specs_and_custom_metadata() {
        const Checkpoint checkpoint = open_checkpoint(corpus_folder() / tunix_step);
        QCOMPARE(layout_text(checkpoint.mesh), "fsdp=4,tp=2");
        const Tensor* kernel = checkpoint.find_tensor("model_params.w2.kernel.value");
        QCOMPARE(kernel->sharding, "P('tp', 'fsdp') on fsdp=4,tp=2");
        QVERIFY(fs::is_regular_file(corpus_folder() / tunix_step / kernel->source->shards().front().file->name()));
        QCOMPARE(values_at(corpus_folder() / tunix_step).at("custom_metadata.global_step"), "3");
        QCOMPARE(omitted_from(checkpoint), Names{});
        QVERIFY(checkpoint.side_files.empty());
        QVERIFY(open_checkpoint(corpus_folder() / "orbax-tunix-unsharded/ckpt/3").mesh.empty());
    }

    void any_file_opens_the_item_or_step_that_it_is_in_data() {
        QTest::addColumn<std::string>("name");
        for (const char* name : {"orbax-two-process/ckpt", "orbax-no-ocdbt/ckpt", "orbax-aggregate/ckpt",
                                 "orbax-tunix-4x2/ckpt/3/model_params", "orbax-json-item/ckpt/step_000250/config"}) {
            QTest::newRow(name) << std::string(name);
        }
    }
    void any_file_opens_the_item_or_step_that_it_is_in() {
        QFETCH(std::string, name);
        const fs::path item = corpus_folder() / name;
        const Names names = names_of(open_checkpoint(item));
        QVERIFY(!names.empty());
        for (const auto& [file, content] : snapshot_of(item)) QCOMPARE(names_of(open_checkpoint(item / file)), names);
    }

    void a_step_needs_no_metadata_file_but_a_run_is_no_step() {
        const Copy step(step_with_json);
        const Names names = names_of(open_checkpoint(step.path / "_CHECKPOINT_METADATA"));
        fs::remove(step.path / "_CHECKPOINT_METADATA");
        QCOMPARE(names_of(open_checkpoint(step.path)), names);

        QVERIFY(!is_detected(corpus_folder() / "orbax-tunix-steps/ckpt"));
        QVERIFY(!is_detected(corpus_folder() / "orbax-default"));
        QVERIFY(!is_detected(Copy("orbax-aggregate/ckpt", "checkpoint_100").folder.path()));
        QVERIFY(!is_detected(Copy(tunix_step, "3.orbax-checkpoint-tmp").folder.path()));
        QVERIFY(!is_detected(Copy(flax_file, "checkpoint_100").folder.path()));
    }

    void a_folder_with_a_temporary_name_is_refused() {
        const Copy step(tunix_step, "3.orbax-checkpoint-tmp-0");
        VERIFY_REFUSED(open_checkpoint(step.path), "3.orbax-checkpoint-tmp-0 is an unfinished save");
        VERIFY_REFUSED(open_checkpoint(step.path / "model_params"), "unfinished");
        const Copy renamed(tunix_step);
        fs::rename(renamed.path / "optimizer_state", renamed.path / "optimizer_state.orbax-checkpoint-tmp");
        VERIFY_REFUSED(open_checkpoint(renamed.path).require_sound(), "optimizer_state", "unfinished");
    }

    void a_step_that_was_never_committed_is_damaged() {
        const Copy step(step_with_json);
        step.replace_in("_CHECKPOINT_METADATA", R"("commit_timestamp_nsecs":)",
                        R"("commit_timestamp_nsecs": null, "_":)");
        VERIFY_REFUSED(open_checkpoint(step.path).require_sound(), "unfinished", "commit_success.txt");
        VERIFY_REFUSED(open_checkpoint(step.path / "state").require_sound(), "unfinished");
        write_file(step.path / "commit_success.txt", "");
        QVERIFY(open_checkpoint(step.path).damage.empty());
    }

    void a_lost_or_short_file_is_named_data() {
        QTest::addColumn<std::string>("name");
        QTest::addColumn<std::string>("file");
        for (const auto& [name, file] :
             std::initializer_list<std::pair<const char*, const char*>>{{tunix_step, "model_params/_METADATA"},
                                                                        {tunix_step, "optimizer_state/manifest.ocdbt"},
                                                                        {step_with_json, "config/metadata"},
                                                                        {"orbax-default/ckpt", "_METADATA"},
                                                                        {"orbax-dtypes/ckpt", "_strings.json"},
                                                                        {"orbax-aggregate/ckpt", "checkpoint"},
                                                                        {"orbax-aggregate/ckpt", "dense.kernel/2.1"},
                                                                        {"orbax-no-ocdbt/ckpt", "embedding/.zarray"},
                                                                        {"orbax-no-ocdbt/ckpt", "count/0"}}) {
            QTest::addRow("%s %s", name, file) << std::string(name) << std::string(file);
        }
    }
    void a_lost_or_short_file_is_named() {
        QFETCH(std::string, name);
        QFETCH(std::string, file);
        const Copy copy(name);
        fs::resize_file(copy.path / file, fs::file_size(copy.path / file) - 3);
        const Outcome shortened = run_cli({"ls", copy.path, "--sha256"});
        VERIFY_STATUS(shortened, 2);
        VERIFY_MENTIONS(shortened.err, file);
        fs::remove(copy.path / file);
        VERIFY_REFUSED(open_checkpoint(copy.path).require_sound(), file + " is missing");
    }

    void the_sound_items_of_a_damaged_step_can_be_converted() {
        const Copy step(tunix_step);
        fs::remove(step.path / "optimizer_state/manifest.ocdbt");
        VERIFY_STATUS(run_cli({"ls", step.path}), 1);
        VERIFY_STATUS(run_cli({"convert", step.path, step.folder / "out", "--to", "dcp", "--weights-only"}), 0);
        QCOMPARE(fingerprint_of(step.folder / "out").size(), 4);
        fs::remove_all(step.path / "optimizer_state");
        VERIFY_REFUSED(open_checkpoint(step.path).require_sound(), "optimizer_state is missing");
        QVERIFY(open_checkpoint(step.path / "model_params").damage.empty());
    }

    void chunks_that_are_read_as_zeros_are_reported() {
        const Copy step("orbax-absent-chunks/ckpt/0");
        VERIFY_MENTIONS(open_checkpoint(step.path).notices.at(0).text, "read as zeros");
        step.replace_in("default/_METADATA", "use_zarr3", R"(store_array_data_equal_to_fill_value": true, "use_zarr3)");
        VERIFY_REFUSED(open_checkpoint(step.path).require_sound(), "step/c is missing", "'default.step'");
        QCOMPARE(open_checkpoint(step.path).damage.size(), 4U);
    }

    void two_leaves_with_one_storage_name_are_damage() {
        const Copy item("orbax-default/ckpt");
        item.replace_in("_METADATA", R"("key": "embedding")", R"("key": "layers.0.scale")");
        const Checkpoint checkpoint = open_checkpoint(item.path);
        VERIFY_REFUSED(checkpoint.require_sound(), "'layers.0.scale'", "one name");
        QCOMPARE(omitted_from(checkpoint), Names{"embedding"});
    }

    void a_node_that_is_listed_as_empty_but_has_leaves_is_no_value() {
        const Copy item("orbax-dtypes/ckpt");
        QCOMPARE(values_at(item.path).at("empty.dict"), "{}");
        item.replace_in("_METADATA", R"("empty", "key_type": 2}, {"key": "dict")", R"("plain")");
        QVERIFY(!values_at(item.path).contains("plain"));
        QCOMPARE(values_at(item.path).at("plain.step"), "1200");
    }

    void an_unreadable_sharding_file_costs_only_the_mesh() {
        const Copy item("orbax-default/ckpt");
        write_file(item.path / "_sharding", "{");
        VERIFY_MENTIONS(open_checkpoint(item.path).notices.at(0).text, "_sharding");
        const Checkpoint sound = open_checkpoint(corpus_folder() / "orbax-default/ckpt");
        QCOMPARE(bytes_of(*open_checkpoint(item.path).find_tensor("embedding")),
                 bytes_of(*sound.find_tensor("embedding")));
    }

    void what_is_not_read_travels_along_or_is_named() {
        const Copy step(step_with_json);
        for (const char* name : {"config.json", "iterator/process_0-of-1.json", "state/descriptor/text"}) {
            write_file(step.path / name, "{}");
        }
        const Checkpoint checkpoint = open_checkpoint(step.path);
        QCOMPARE(omitted_from(checkpoint), (Names{"iterator/", "state/descriptor"}));
        QCOMPARE(checkpoint.side_files.size(), 1U);
        QCOMPARE(checkpoint.side_files.front()->name(), "config.json");
    }

    void a_json_item_holds_what_python_writes() {
        const Copy step(step_with_json);
        write_file(step.path / "metrics/metrics",
                   R"({"a": [NaN, -Infinity], "b": "NaN\\", "c": -36893488147419103232, "d": NaN})");
        const auto values = values_at(step.path);
        QCOMPARE(values.at("metrics.a.0"), "nan");
        QCOMPARE(values.at("metrics.a.1"), "-inf");
        QCOMPARE(values.at("metrics.b"), "'NaN\\'");
        QCOMPARE(values.at("metrics.d"), "nan");
        QCOMPARE(values.at("metrics.c"), "-36893488147419103232");
    }

    void an_old_item_without_metadata_is_its_msgpack_tree() {
        const Copy item("orbax-aggregate/ckpt");
        fs::remove(item.path / "_METADATA");
        QCOMPARE(fingerprint_of(item.path), fingerprint_of(corpus_folder() / "orbax-aggregate/ckpt"));
        const fs::path alone = item.folder.copy(item.path / "checkpoint", "alone");
        VERIFY_REFUSED(open_checkpoint(alone).require_sound(), "only stands for the array 'dense.kernel'");
    }

    void tuples_complex_numbers_and_bytes_in_msgpack_are_values() {
        const TemporaryFolder folder;
        const char* hex = "83 a174 c70304920102 a163 c71302 92 cb3ff8000000000000 cb4000000000000000 a162 c4026869";
        write_file(folder / "tree", QByteArray::fromHex(hex).toStdString());
        const auto values = values_at(folder / "tree");
        QCOMPARE(values.at("t.1"), "2");
        VERIFY_MENTIONS(values.at("c"), "complex", "1.5, 2.0");
        QCOMPARE(values.at("b"), "b'hi'");
    }

    void a_damaged_flax_file_is_refused() {
        const Copy file(flax_file);
        const std::string original = read_file(file.path);
        write_file(file.path, original.substr(0, original.size() / 2));
        VERIFY_REFUSED(open_checkpoint(file.path), "copy", "truncated");
        write_file(file.path, std::string(original).replace(original.find("bfloat16"), 8, "qfloat16"));
        VERIFY_REFUSED(open_checkpoint(file.path).require_sound(), "kernel", "dtype 'qfloat16'");
        write_file(file.path, std::string(original).replace(original.find("float32"), 7, "float64"));
        VERIFY_REFUSED(open_checkpoint(file.path).require_sound(), "float64", "but has");
    }
};

SHARDWRIGHT_SUITE(OrbaxTest)

}  // namespace shardwright::test

#include "orbax_test.moc"
