#include <algorithm>
#include <atomic>

#include "converters/formats/hdf5/chunked_source.h"
#include "core/base/error.h"
#include "core/base/little_endian.h"
#include "core/base/parallel.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// All that is said about the entry `name`.
std::string damage_to(const Checkpoint& checkpoint, const std::string& name) {
    std::string text;
    for (const Damage& damage : checkpoint.damage) {
        if (std::ranges::count(damage.names, name) > 0) text += damage.message;
    }
    return text;
}

Names omitted(const Checkpoint& checkpoint) {
    Names names;
    for (const Omission& omission : checkpoint.omissions) {
        names.insert(names.end(), omission.names.begin(), omission.names.end());
    }
    return names;
}

struct Sharded {
    TemporaryFolder temporary;
    fs::path folder = temporary.copy(corpus_folder() / "hdf5-sharded/ckpt", "ckpt");
};

/// Cuts the chunk at `origin` out of `array`, element by element. What lies beyond the array is '?'.
std::string chunk_of(const Array& array, const Dims& origin, const Dims& chunk) {
    std::string bytes;
    for (const Dims& index : indices_in({origin, chunk})) {
        bytes += holds(Box::whole(array.shape), index) ? array.element(index) : std::string(width_of(array.dtype), '?');
    }
    return bytes;
}

}  // namespace

class Hdf5Test : public QObject {
    Q_OBJECT

private slots:
    void the_sharded_layout_opens_by_any_of_its_paths_data() {
        QTest::addColumn<std::string>("file");
        for (const char* file : {".", "index.h5", "rank-00001.h5"}) QTest::newRow(file) << std::string(file);
    }
    void the_sharded_layout_opens_by_any_of_its_paths() {
        QFETCH(std::string, file);
        const Checkpoint checkpoint = open_checkpoint(corpus_folder() / "hdf5-sharded/ckpt" / file);
        QVERIFY(checkpoint.is_folder);
        QCOMPARE(checkpoint.files.size(), 4);
        QCOMPARE(omitted(checkpoint), Names{});
        Names shards;
        for (const Shard& shard : checkpoint.find_tensor("layers.0.up.weight")->source->shards()) {
            shards.push_back(fmt::format("{} {} {}", format_box(shard.box), shard.file->name(), shard.rank));
        }
        QCOMPARE(shards,
                 (Names{"[0:4, 0:4] rank-00000.h5 0", "[4:7, 0:4] rank-00001.h5 1", "[7:10, 0:4] rank-00002.h5 2"}));
    }

    void a_save_without_its_index_is_not_taken_for_whole_tensors() {
        const Sharded given;
        fs::rename(given.folder / "index.h5", given.folder / "index.h5.tmp");
        VERIFY_REFUSED(open_checkpoint(given.folder), "index.h5 is missing");
        VERIFY_REFUSED(open_checkpoint(given.folder / "rank-00002.h5"), "index.h5 is missing");
    }

    void a_bad_rank_file_is_named_data() {
        QTest::addColumn<std::string>("content");
        QTest::addColumn<std::string>("cause");
        const fs::path folder = corpus_folder() / "hdf5-sharded/ckpt";
        QTest::newRow("empty") << std::string() << std::string("is empty");
        QTest::newRow("text") << std::string("Not found") << std::string("not an HDF5 file");
        QTest::newRow("short") << read_file(folder / "rank-00001.h5").substr(0, 300) << std::string("truncated");
        QTest::newRow("another rank's") << read_file(folder / "rank-00002.h5") << std::string("renamed");
    }
    void a_bad_rank_file_is_named() {
        QFETCH(std::string, content);
        QFETCH(std::string, cause);
        const Sharded given;
        write_file(given.folder / "rank-00001.h5", content);
        const Checkpoint checkpoint = open_checkpoint(given.folder);
        VERIFY_MENTIONS(damage_to(checkpoint, "layers.0.up.weight"), "rank-00001.h5", cause);
        VERIFY_REFUSED(bytes_of(*checkpoint.find_tensor("layers.0.up.weight")), "rank-00001.h5", cause);
        QCOMPARE(damage_to(checkpoint, "step"), "");
    }

    void an_unreadable_dataset_is_named_and_spares_the_others_data() {
        QTest::addColumn<std::string>("cause");
        const std::map<std::string, std::string> causes{
            {"newer", "newer form"},  {"lzf", "filter 'lzf'"},          {"records", "compound"},
            {"dangling", "/nowhere"}, {"escape", "outside the folder"}, {"raw", "external raw files"},
            {"hole", "6 of its 12"},  {"undefined", "no fill value"},   {"endless", "unlimited"}};
        for (const auto& [name, cause] : causes) QTest::newRow(name.c_str()) << cause;
    }
    void an_unreadable_dataset_is_named_and_spares_the_others() {
        QFETCH(std::string, cause);
        const std::string name = QTest::currentDataTag();
        const Checkpoint checkpoint = open_checkpoint(corpus_folder() / "hdf5-unreadable/model.h5");
        VERIFY_MENTIONS(damage_to(checkpoint, name), name, cause);
        if (const Tensor* listed = checkpoint.find_tensor(name)) VERIFY_REFUSED(bytes_of(*listed), cause);
        const std::vector<float> sound{0, 1, 2, 3, 4, 5};
        QCOMPARE(bytes_of(*checkpoint.find_tensor("sound")),
                 std::string(reinterpret_cast<const char*>(sound.data()), 24));
    }

    void a_truncated_file_never_gives_other_numbers_data() {
        QTest::addColumn<std::string>("path");
        for (const char* path : {"hdf5-keras-weights/model.weights.h5", "hdf5-storage/model.h5"}) {
            QTest::newRow(path) << std::string(path);
        }
    }
    void a_truncated_file_never_gives_other_numbers() {
        QFETCH(std::string, path);
        const fs::path original = corpus_folder() / path;
        const Checkpoint whole = open_checkpoint(original);
        const std::string content = read_file(original);
        const TemporaryFolder folder;
        int spared = 0;
        for (std::size_t size = 530; size < content.size(); size += 211) {
            write_file(folder / "cut.h5", content.substr(0, size));
            Checkpoint cut;
            VERIFY_REFUSED((cut = open_checkpoint(folder / "cut.h5")).require_sound(), "cut.h5", "truncated");
            for (const Tensor& tensor : cut.tensors) {
                if (!damage_to(cut, tensor.name).empty()) continue;
                QCOMPARE(bytes_of(tensor), bytes_of(*whole.find_tensor(tensor.name)));
                ++spared;
            }
        }
        QVERIFY(spared > 0);
    }

    void a_file_cut_before_its_root_is_called_truncated() {
        const TemporaryFolder folder;
        write_file(folder / "cut.h5", read_file(corpus_folder() / "hdf5-nested/model.h5").substr(0, 20000));
        VERIFY_REFUSED(open_checkpoint(folder / "cut.h5"), "cut.h5", "truncated");
    }

    void a_link_that_cannot_be_decoded_is_an_error() {
        std::string content = read_file(corpus_folder() / "hdf5-links/model.h5");
        content.at(content.find("\x07outside")) = '\0';  // The length of the name.
        const TemporaryFolder folder;
        write_file(folder / "bad.h5", content);
        VERIFY_REFUSED(open_checkpoint(folder / "bad.h5"), "bad.h5", "name length");
    }

    void a_wrong_size_in_a_heap_is_named_data() {
        QTest::addColumn<std::size_t>("place");
        QTest::addColumn<char>("byte");
        QTest::newRow("an object beyond the heap") << std::size_t{27} << '\x7f';
        QTest::newRow("an object that ends in the free space") << std::size_t{25} << '\x0e';
    }
    void a_wrong_size_in_a_heap_is_named() {
        QFETCH(std::size_t, place);
        QFETCH(char, byte);
        const Sharded given;
        std::string content = read_file(given.folder / "index.h5");
        content.at(content.find("GCOL") + place) = byte;
        write_file(given.folder / "index.h5", content);
        VERIFY_REFUSED(open_checkpoint(given.folder).require_sound(), "index.h5 is damaged", "wrong size");
    }

    void a_wrong_byte_in_a_mapping_costs_only_its_tensor() {
        const Sharded given;
        const Checkpoint sound = open_checkpoint(corpus_folder() / "hdf5-sharded/ckpt");
        const std::string content = read_file(given.folder / "index.h5");
        // The first source of a mapping: two names, and two selections.
        const std::size_t start = content.find(std::string("rank-00000.h5") + '\0' + "layers.0.up.weight");
        for (std::size_t at = start; at < start + 80; at += 2) {
            write_file(given.folder / "index.h5", std::string(content).replace(at, 1, "\xf7"));
            const Checkpoint checkpoint = open_checkpoint(given.folder);
            VERIFY_MENTIONS(damage_to(checkpoint, "layers.0.up.weight"), "index.h5", "damaged");
            QCOMPARE(checkpoint.tensors.size(), sound.tensors.size() - 1);
        }
    }

    void a_truncated_file_is_not_searched_for_every_chunk_of_a_vast_dataset() {
        std::string content = read_file(corpus_folder() / "hdf5-unreadable/model.h5");
        // The present and the largest extent of the chunked dataset 'undefined'.
        for (const std::size_t at : {6768, 6776}) {
            QCOMPARE(load<std::int64_t>(&content.at(at)), 6);
            store(&content[at], std::int64_t{1} << 40);
        }
        store(&content[40], std::ssize(content) + 1);  // The size that the superblock records.
        const TemporaryFolder folder;
        write_file(folder / "cut.h5", content);
        VERIFY_MENTIONS(damage_to(open_checkpoint(folder / "cut.h5"), "undefined"), "cut.h5 is truncated");
    }

    void a_set_of_no_files_is_refused() {
        const TemporaryFolder folder;
        write_file(folder / "m.weights.json", R"({"weight_map": {"/a": []}})");
        VERIFY_REFUSED(open_checkpoint(folder / "m.weights.json"), "m.weights.json", "weight_map");
    }

    void a_flipped_bit_in_a_checksummed_chunk_is_named() {
        const TemporaryFolder folder;
        const fs::path file = folder.copy(corpus_folder() / "hdf5-storage/model.h5", "model.h5");
        const std::string rows = bytes_of(*open_checkpoint(file).find_tensor("checked"));
        flip_bit_within(file, rows.substr(0, 3) + rows.substr(7, 3));
        VERIFY_REFUSED(bytes_of(*open_checkpoint(file).find_tensor("checked")), "[0:5, 0:3]", "Fletcher-32");
    }

    void unwritten_parts_are_a_harm() {
        const Checkpoint checkpoint = open_checkpoint(corpus_folder() / "hdf5-storage/model.h5");
        const Diagnostic* found = find_code(checkpoint.notices, "never-written");
        QVERIFY(found != nullptr && found->severity == Severity::harm);
        QCOMPARE(found->entries, (Names{"partly", "unwritten"}));
    }

    void a_file_that_crashes_the_library_is_an_error_data() {
        QTest::addColumn<bool>("is_linked");
        QTest::newRow("named") << false;
        QTest::newRow("in a set") << true;
    }
    void a_file_that_crashes_the_library_is_an_error() {
        QFETCH(bool, is_linked);
        const TemporaryFolder folder;
        const fs::path file = folder.copy(corpus_folder() / "../safe/hdf5-crash/flipped.h5", "flipped.h5");
        if (is_linked) write_file(folder / "m.weights.json", R"({"weight_map": {"dense": "flipped.h5"}})");
        try {
            std::ignore = open_checkpoint(is_linked ? folder.path() : file);
            QFAIL("it opened");
        } catch (const Error& error) {
            QVERIFY(error.kind() == ErrorKind::damaged && error.has("hdf5-unparsable"));
            VERIFY_MENTIONS(error.what(), file.string());
        }
    }

    void files_open_side_by_side_while_others_are_read() {
        const fs::path path = corpus_folder() / "hdf5-storage/model.h5";
        const std::string wanted = bytes_of(*open_checkpoint(path).find_tensor("checked"));
        std::atomic<int> right = 0;
        parallel_for(16, 4, [&](std::size_t) {
            if (bytes_of(*open_checkpoint(path).find_tensor("checked")) == wanted) ++right;
        });
        QCOMPARE(right.load(), 16);
    }

    void a_keras_archive_is_held_to_its_crc() {
        const TemporaryFolder folder;
        const fs::path file = folder.copy(corpus_folder() / "hdf5-keras-archive/model.keras", "model.keras");
        const Checkpoint sound = open_checkpoint(file);
        flip_bit_within(file, bytes_of(*std::ranges::max_element(sound.tensors, {}, &Tensor::byte_count)));
        VERIFY_REFUSED(write(open_checkpoint(file), "dcp", folder / "out"), "model.weights.h5", "CRC-32");
    }

    void links_tie_tensors_and_cycles_are_left_out() {
        const Checkpoint checkpoint = open_checkpoint(corpus_folder() / "hdf5-links/model.h5");
        QCOMPARE(checkpoint.find_tensor("head.weight")->source, checkpoint.find_tensor("embed.weight")->source);
        QCOMPARE(omitted(checkpoint), (Names{"embed.loop", "outside.back", "soft.loop"}));
        QCOMPARE(checkpoint.files.size(), 2);
    }

    void attributes_are_metadata_or_named_as_left_out() {
        const Checkpoint checkpoint = open_checkpoint(corpus_folder() / "hdf5-nested/model.h5");
        const std::map<std::string, std::string> wanted{
            {"step", "120"}, {"lr", "0.001"}, {"note", "größe"}, {"betas", "[0.9, 0.99]"}};
        QVERIFY(checkpoint.metadata == wanted);
        QCOMPARE(omitted(checkpoint), Names{"encoder.block0.kernel@trainable"});
    }

    void a_model_folder_opens_as_its_other_weights_data() {
        QTest::addColumn<std::string>("path");
        QTest::newRow("safetensors") << std::string("safetensors-llama-sharded/ckpt");
        QTest::newRow("torch") << std::string("torch-hf-bin-index/model");
    }
    void a_model_folder_opens_as_its_other_weights() {
        QFETCH(std::string, path);
        const TemporaryFolder folder;
        const fs::path model = folder.copy(corpus_folder() / path, "model");
        const fs::path file = folder.copy(corpus_folder() / "hdf5-nested/model.h5", "model/tf_model.h5");
        QCOMPARE(open_checkpoint(model).format, QTest::currentDataTag());
        QCOMPARE(open_checkpoint(file).format, "hdf5");
    }

    void a_folder_opens_as_the_file_that_uses_the_others() {
        const TemporaryFolder folder;
        const fs::path copy = folder.copy(corpus_folder() / "hdf5-virtual/ckpt", "ckpt");
        fs::rename(copy / "all.h5", copy / "whole.h5");
        QCOMPARE(names_of(open_checkpoint(copy)), (Names{"mlp.down", "mlp.up", "norm"}));
        fs::copy(copy / "part0.h5", copy / "stray.h5");
        VERIFY_REFUSED(open_checkpoint(copy), "several checkpoints");
    }

    void one_file_of_a_keras_set_opens_all_of_it() {
        const TemporaryFolder folder;
        fs::copy(corpus_folder() / "hdf5-virtual/ckpt/part0.h5", folder / "m_00000.weights.h5");
        fs::copy(corpus_folder() / "hdf5-links/other.h5", folder / "m_00001.weights.h5");
        write_file(
            folder / "m.weights.json",
            R"({"weight_map": {"/a": ["m_00000.weights.h5", "m_00001.weights.h5"], "/b": "m_00002.weights.h5"}})");
        const Checkpoint checkpoint = open_checkpoint(folder / "m_00001.weights.h5");
        QCOMPARE(names_of(checkpoint), (Names{"columns", "rows", "part.bias"}));
        VERIFY_REFUSED(checkpoint.require_sound(), "m_00002.weights.h5 is missing");
    }

    void a_truncated_keras_archive_is_called_so() {
        const TemporaryFolder folder;
        write_file(folder / "cut.keras",
                   read_file(corpus_folder() / "hdf5-keras-archive/model.keras").substr(0, 20000));
        VERIFY_REFUSED(open_checkpoint(folder / "cut.keras"), "cut.keras", "truncated");
    }

    void any_bytes_of_any_chunking_are_those_of_the_array() {
        const SharedSource file = memory_source("", "file", "file");
        for (int seed = 0; seed < 100; ++seed) {
            Dice dice(seed);
            hdf5::ChunkGrid grid{{}, {}, 4};
            for (std::int64_t axes = dice.between(1, 4); axes > 0; --axes) {
                grid.shape.push_back(dice.between(1, 6));
                grid.chunk.push_back(dice.between(1, 7));
            }
            const Array array = random_array(dice, "w", DType::float32, grid.shape);
            const SharedSource source = hdf5::chunked_source(*file, grid, [&](const Dims& origin) {
                return memory_source(chunk_of(array, origin, grid.chunk), "chunk", "chunk");
            });
            const std::int64_t begin = dice.between(0, source->size() - 1);
            const std::int64_t length = dice.between(1, source->size() - begin);
            QCOMPARE(source->read(begin, length), array.bytes.substr(begin, length));
            QCOMPARE(source->read(0, source->size()), array.bytes);
        }
    }

    void chunks_side_by_side_are_decoded_once_for_each_cache_full() {
        // 64 MiB in columns: four times a dataset's share of the cache, read in 128 bands that each cross every chunk.
        const SharedSource file = memory_source("", "file", "file");
        int opened = 0;
        const SharedSource source =
            hdf5::chunked_source(*file, {{1024, 65536}, {1024, 1024}, 1}, [&](const Dims& origin) {
                ++opened;
                return hdf5::filled_source(*file, std::string(1, static_cast<char>(origin[1] / 1024)), 1 << 20);
            });
        for (std::int64_t at = 0; at < source->size(); at += 1 << 19) {
            QCOMPARE(source->read(at, 1 << 19).back(), char{63});
        }
        QCOMPARE(opened, 4 * 64);
    }
};

SHARDWRIGHT_SUITE(Hdf5Test)

}  // namespace shardwright::test

#include "hdf5_test.moc"
