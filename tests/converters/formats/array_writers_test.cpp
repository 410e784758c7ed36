#include <algorithm>
#include <set>

#include "converters/containers/python_json.h"
#include "converters/containers/zarr/new_array.h"
#include "converters/formats/hdf5/file_image.h"
#include "core/base/text.h"
#include "core/checkpoint/listing.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

/// The HDF5, Orbax and Tunix writers. In tests/interop, h5py, Orbax and Tunix read what they write.
namespace shardwright::test {
namespace {

void add_formats() {
    QTest::addColumn<std::string>("format");
    for (const char* format : {"hdf5", "orbax"}) QTest::newRow(format) << std::string(format);
}

Item item_of(const KeyPath& path, std::string_view json) {
    return make_item({name_of(path), path}, parse_python_json(json, "a test"));
}

Names values_in(const Checkpoint& checkpoint) {
    Names texts;
    for (const auto& [name, value] : list(checkpoint).values) texts.push_back(name + "=" + describe(value));
    std::ranges::sort(texts);
    return texts;
}

std::map<std::string, std::string> shardings_in(const Checkpoint& checkpoint) {
    std::map<std::string, std::string> shardings;
    for (const Tensor& tensor : checkpoint.tensors) shardings[tensor.name] = tensor.sharding;
    return shardings;
}

/// Each tensor in random boxes, on random ranks.
Placement random_placement(Dice& dice, const Checkpoint& checkpoint) {
    Placement placement;
    placement.ranks = 3;
    for (const Tensor& tensor : checkpoint.tensors) {
        std::vector<RankBox>& boxes = placement.tensors.emplace_back();
        for (const Box& box : random_tiling(dice, tensor.shape)) {
            boxes.push_back({box, static_cast<int>(dice.between(0, 2))});
        }
    }
    return placement;
}

Names plan_text(const Plan& plan) {
    Names lines;
    for (const PlannedFile& file : plan.files) lines.push_back(fmt::format("{} {}", file.name, file.size));
    for (const auto& shards : plan.tensors) {
        for (const PlannedShard& shard : shards) {
            lines.push_back(fmt::format("{} {} {} {}", format_box(shard.box), shard.rank, shard.file, shard.offset));
        }
    }
    return lines;
}

bool is_partly_held(const PlannedShard& shard, const std::vector<RankBox>& boxes) {
    return std::ranges::any_of(boxes, [&](const RankBox& held) {
        const auto is_inside = [&](const Dims& index) { return holds(held.box, index); };
        return held.rank == shard.rank && std::ranges::any_of(indices_in(shard.box), is_inside);
    });
}

}  // namespace

class ArrayWritersTest : public QObject {
    Q_OBJECT

private slots:
    void irregular_shards_keep_their_elements_data() { add_formats(); }
    void irregular_shards_keep_their_elements() {
        QFETCH(std::string, format);
        Dice dice(1);
        std::vector<Array> arrays;
        std::vector<Tensor> tensors;
        for (int i = 0; i < 200; ++i) {
            const auto dtype = dice.pick<DType>({DType::int8, DType::bfloat16, DType::float32, DType::complex128});
            arrays.push_back(random_array(dice, fmt::format("t{}", i), dtype, random_shape(dice, 9)));
            tensors.push_back(scattered(dice, arrays.back()));
        }
        const TemporaryFolder folder;
        write(checkpoint_of(tensors), format, folder / "out", {}, {.threads = 2, .memory = 128 * kibibyte});
        const Checkpoint copy = open_checkpoint(folder / "out");
        for (const Array& array : arrays) {
            QVERIFY2(bytes_of(*copy.find_tensor(array.name)) == array.bytes, array.name.c_str());
        }
    }

    void every_rank_makes_the_same_plan_with_each_element_once_data() { add_formats(); }
    void every_rank_makes_the_same_plan_with_each_element_once() {
        QFETCH(std::string, format);
        Dice dice(2);
        const Checkpoint checkpoint = checkpoint_with({"a", "b", "c", "d", "e", "f"}, {7, 5, 6});
        const Placement placement = random_placement(dice, checkpoint);
        const auto make_plan = [&] {
            return writable_format(format).make_writer(checkpoint, {"out", placement, {}})->plan();
        };
        const Plan plan = make_plan();
        QCOMPARE(plan_text(make_plan()), plan_text(plan));
        for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
            std::multiset<Dims> written;
            for (const PlannedShard& shard : plan.tensors[i]) {
                QVERIFY(is_partly_held(shard, placement.tensors[i]));
                for (const Dims& index : indices_in(shard.box)) written.insert(index);
            }
            QVERIFY(std::ranges::equal(written, indices_in(Box::whole({7, 5, 6}))));
        }
    }

    void odd_names_and_values_come_back_data() { add_formats(); }
    void odd_names_and_values_come_back() {
        QFETCH(std::string, format);
        Checkpoint checkpoint = checkpoint_with({"a", "a.b", "a/b", "a%2Fb", "a@1", ".", "%b", "é '\"\\", "_METADATA"});
        checkpoint.items = {item_of({{"list"}, {"2", true}}, "[1, [2.5, null], {}]"),
                            item_of({{"dict"}}, R"({"x/y": "text", "no": false, "nan": NaN, "": []})")};
        const TemporaryFolder folder;
        write(checkpoint, format, folder / "out", {.layout = Layout{Mesh::parse("fsdp=2")}, .verify = true});
        const Checkpoint copy = open_checkpoint(folder / "out");
        QCOMPARE(copy.tensors.size(), checkpoint.tensors.size());
        QCOMPARE(values_in(copy), (Names{"dict.=[]", "dict.nan=nan", "dict.no=False", "dict.x/y='text'", "list.2.0=1",
                                         "list.2.1.0=2.5", "list.2.1.1=None", "list.2.2={}"}));
    }

    void colliding_names_are_refused_data() { add_formats(); }
    void colliding_names_are_refused() {
        QFETCH(std::string, format);
        Checkpoint checkpoint = checkpoint_with({"a.b"});
        checkpoint.items = {item_of({{"a"}}, R"({"b": 1})")};
        const TemporaryFolder folder;
        VERIFY_REFUSED(write(checkpoint, format, folder / "out"), "'a.b'", "collide", "--rename");
    }

    void what_cannot_be_held_is_listed_in_a_dry_run_data() { add_formats(); }
    void what_cannot_be_held_is_listed_in_a_dry_run() {
        QFETCH(std::string, format);
        const TemporaryFolder folder;
        const Outcome outcome = run_cli({"convert", corpus_folder() / "megatron-llama-tp2pp2/ckpt", folder / "out",
                                         "--to", format, "--dry-run", "--json"});
        VERIFY_STATUS(outcome, 0);
        VERIFY_MENTIONS(outcome.out, "args.params_dtype", "cannot hold", "rng_state/shard_0.0_2.2\"");
        QCOMPARE(names_in(folder.path()), Names{});
    }

    void tied_tensors_are_stored_once_data() { add_formats(); }
    void tied_tensors_are_stored_once() {
        QFETCH(std::string, format);
        Checkpoint checkpoint = checkpoint_with({"embed", "head"}, {256, 256});
        checkpoint.tensors[1].source = checkpoint.tensors[0].source;
        const TemporaryFolder folder;
        write(checkpoint, format, folder / "out", {.verify = true});
        std::int64_t bytes = 0;
        for (const auto& [name, content] : snapshot_of(folder / "out")) bytes += std::ssize(content);
        QVERIFY(bytes < checkpoint.tensors[0].byte_count() * 3 / 2);
    }

    void hdf5_has_a_file_for_each_rank_and_is_reproducible() {
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"convert", tiny_llama(), folder / "first", "--to", "hdf5", "--layout", "fsdp=3"}), 0);
        QCOMPARE(names_in(folder / "first"),
                 (Names{"config.json", "index.h5", "rank-00000.h5", "rank-00001.h5", "rank-00002.h5"}));
        VERIFY_STATUS(run_cli({"convert", folder / "first", folder / "second"}), 0);
        VERIFY_STATUS(run_cli({"convert", folder / "first", folder / "third"}), 0);
        QCOMPARE(fingerprint_of(folder / "second"), fingerprint_of(tiny_llama()));
        QVERIFY(snapshot_of(folder / "second") == snapshot_of(folder / "third"));
    }

    void the_first_version_of_the_hdf5_layout_keeps_its_meaning() {
        const Checkpoint checkpoint = open_checkpoint(corpus_folder() / "hdf5-layout-1/ckpt");
        QVERIFY(checkpoint.find_tensor("model.head")->source == checkpoint.find_tensor("model.embed")->source);
        const KeyPath& path = checkpoint.find_tensor("state.0.0")->path;
        QCOMPARE(path.size(), 3U);
        QVERIFY(path[1].original.is(ValueKind::integer) && path[2].container.is(ValueKind::tuple));
        VERIFY_MENTIONS(join(values_in(checkpoint), " "), "seed=1180591620717411303424", "raw=b'\\x00'");
    }

    void one_hdf5_file_does_not_take_its_neighbours_along() {
        const TemporaryFolder folder;
        write_file(folder / "notes.txt", "not ours");
        write(checkpoint_with({"a"}), "hdf5", folder / "model.h5", {.verify = true});
        const Checkpoint copy = open_checkpoint(folder / "model.h5");
        QVERIFY(!copy.is_folder && copy.side_files.empty());
        VERIFY_REFUSED(write(copy, "hdf5", folder / "cut.h5", {.layout = Layout{Mesh::parse("fsdp=2")}}), "one file");
    }

    void a_file_image_is_the_file_with_zeros_for_its_holes() {
        Dice dice(3);
        hdf5::FileImage image;
        std::string file(100, '\0');
        for (int step = 0; step < 2000; ++step) {
            const std::int64_t offset = dice.between(0, 79);
            const std::int64_t length = dice.between(0, 20);
            const bool is_hole = dice.one_in(3);
            const std::string bytes = is_hole ? std::string(length, '\0') : dice.bytes(length);
            is_hole ? image.erase(offset, length) : image.write(offset, bytes);
            file.replace(offset, length, bytes);
            const std::int64_t from = dice.between(0, 69);
            std::string found(30, '?');
            image.read(from, found);
            QCOMPARE(found, file.substr(from, 30));
        }
    }

    void chunks_follow_the_shards_within_a_size() {
        QCOMPARE(zarr::chunk_shape_for({8, 12}, {4, 3}, 100), (Dims{4, 3}));
        QCOMPARE(zarr::chunk_shape_for({10, 100}, {3, 90}, 1000), (Dims{3, 50}));
        QCOMPARE(zarr::chunk_shape_for({10, 7}, {5, 2}, 1000), (Dims{5, 7}));
        QCOMPARE(zarr::chunk_shape_for({60, 10}, {30, 10}, 80), (Dims{6, 10}));
        QCOMPARE(zarr::chunk_shape_for({2, 101}, {2, 101}, 40), (Dims{1, 33}));
    }

    void orbax_stays_orbax_data() {
        QTest::addColumn<std::string>("path");
        for (const char* path :
             {"orbax-tunix-steps/ckpt/3", "orbax-tunix-steps/ckpt/3/model_params", "orbax-dtypes/ckpt",
              "orbax-json-item/ckpt/step_000250", "orbax-json-item/ckpt/step_000250/config"}) {
            QTest::newRow(path) << (corpus_folder() / path).string();
        }
    }
    void orbax_stays_orbax() {
        QFETCH(std::string, path);
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"convert", path, folder / "out", "--verify"}), 0);
        const Checkpoint original = open_checkpoint(path);
        const Checkpoint copy = open_checkpoint(folder / "out");
        QCOMPARE(shardings_in(copy), shardings_in(original));
        QCOMPARE(values_in(copy), values_in(original));
        for (const auto& [name, content] : snapshot_of(path)) {
            if (!name.ends_with("_METADATA") && !name.ends_with("metadata") && !name.ends_with("metrics")) continue;
            QVERIFY2(fs::exists(folder / "out" / name), name.c_str());
        }
    }

    void an_item_keeps_its_sharding_when_its_name_is_stripped() {
        const TemporaryFolder folder;
        const fs::path step = corpus_folder() / "orbax-tunix-steps/ckpt/3";
        VERIFY_STATUS(run_cli({"convert", step, folder / "out", "--include", "model_params.*", "--strip-prefix",
                               "model_params."}),
                      0);
        QCOMPARE(shardings_in(open_checkpoint(folder / "out")), shardings_in(open_checkpoint(step / "model_params")));
    }

    void orbax_refuses_types_that_tensorstore_lacks() {
        Dice dice(4);
        const Checkpoint checkpoint = checkpoint_of({tensor_of(random_array(dice, "z", DType::complex32, {2}))});
        const TemporaryFolder folder;
        VERIFY_REFUSED(write(checkpoint, "orbax", folder / "out"), "'z'", "complex32", "--exclude");
    }

    void tunix_gets_its_items_and_keys() {
        Checkpoint checkpoint = checkpoint_with(
            {"layers.0.w", "model_params.b.value", "optimizer.opt_state.0.mu.w", "optimizer_state.step", "rng_state"});
        checkpoint.items = {item_of({{"epoch"}}, "2"), item_of({{"custom_metadata.note"}}, R"("x")")};
        const TemporaryFolder folder;
        write(checkpoint, "tunix", folder / "5", {.verify = true});
        QCOMPARE(names_in(folder / "5"), (Names{"_CHECKPOINT_METADATA", "commit_success.txt", "extra_state",
                                                "model_params", "optimizer_state"}));
        const Checkpoint step = open_checkpoint(folder / "5");
        QCOMPARE(names_of(step),
                 (Names{"extra_state.rng_state", "model_params.layers.0.w.value", "model_params.b.value",
                        "optimizer_state.opt_state.0.mu.w.value", "optimizer_state.step.value", "custom_metadata.epoch",
                        "custom_metadata.note"}));
        QCOMPARE(step.tensors[1].path.size(), 5U);
        VERIFY_REFUSED(write(checkpoint_with({"optimizer.m"}), "tunix", folder / "6"), "model_params");
    }
};

SHARDWRIGHT_SUITE(ArrayWritersTest)

}  // namespace shardwright::test

#include "array_writers_test.moc"
