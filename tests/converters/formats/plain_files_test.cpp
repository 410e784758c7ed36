#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "converters/formats/hub_cache.h"
#include "core/base/little_endian.h"
#include "core/storage/local/disk_store.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

/// NumPy's files, TorchScript, bare zarr trees and the hub's cache. The corpus suite holds them to their writers.
namespace shardwright::test {
namespace {

/// A .npy file as its specification has it, written one element at a time.
std::string npy_of(const Array& array, std::string_view code, bool is_fortran, bool is_big_endian, int version) {
    const std::string fields =
        fmt::format("{{'shape': ({}{}), 'fortran_order': {}, 'descr': '{}{}', }}\n", fmt::join(array.shape, "L, "),
                    array.shape.size() == 1 ? "," : "", is_fortran ? "True" : "False", is_big_endian ? '>' : '<', code);
    std::string file = fmt::format("\x93NUMPY{:c}{:c}", version, 0);
    append(file, static_cast<std::uint16_t>(fields.size()));
    file += std::string(version == 1 ? 0 : 2, '\0') + fields;
    for (Dims index :
         indices_in(Box::whole(is_fortran ? Dims(array.shape.rbegin(), array.shape.rend()) : array.shape))) {
        if (is_fortran) std::ranges::reverse(index);
        std::string element = array.element(index);
        if (is_big_endian) std::ranges::reverse(element);
        file += element;
    }
    return file;
}

}  // namespace

class PlainFilesTest : public QObject {
    Q_OBJECT

private slots:
    void any_npy_file_gives_its_elements() {
        const std::vector<std::pair<DType, std::string>> types{
            {DType::float16, "f2"}, {DType::float64, "f8"}, {DType::int32, "i4"}, {DType::uint8, "u1"}};
        const TemporaryFolder folder;
        for (int seed = 0; seed < 60; ++seed) {
            Dice dice(seed);
            const auto [dtype, code] = dice.pick(types);
            const Array array = random_array(dice, "w", dtype, random_shape(dice, 5));
            write_file(folder / "w.npy", npy_of(array, code, seed % 2 == 0, seed % 4 < 2, 1 + seed % 3));
            const Checkpoint opened = open_checkpoint(folder / "w.npy");
            QCOMPARE(opened.tensors.at(0).shape, array.shape);
            QVERIFY2(bytes_of(opened.tensors.at(0)) == array.bytes, qPrintable(QString::number(seed)));
        }
    }

    void what_show_writes_opens_again() {
        const TemporaryFolder folder;
        const fs::path source = corpus_folder() / "numpy-npz/weights.npz";
        VERIFY_STATUS(run_cli({"show", source, "block/fortran", "--out", folder / "w.npy"}), 0);
        QCOMPARE(fingerprint_of(folder / "w.npy")["array"], fingerprint_of(source)["block/fortran"]);
    }

    void a_file_that_is_cut_short_fails_data() {
        QTest::addColumn<QString>("file");
        for (const char* file : {"numpy-npy/w.npy", "numpy-npy-versions/w.npy", "numpy-npz/weights.npz",
                                 "torch-script/model.pt", "torch-legacy-protocol-1/model.pt"}) {
            QTest::newRow(file) << file;
        }
    }
    void a_file_that_is_cut_short_fails() {
        QFETCH(QString, file);
        const TemporaryFolder folder;
        const std::string content = read_file(corpus_folder() / file.toStdString());
        for (const std::size_t size : {content.size() - 1, content.size() / 2}) {
            write_file(folder / "cut", content.substr(0, size));
            VERIFY_STATUS(run_cli({"validate", folder / "cut"}), 1);
        }
    }

    void a_flipped_bit_in_an_npz_file_is_found() {
        const TemporaryFolder folder;
        const fs::path file = folder.copy(corpus_folder() / "numpy-npz/weights.npz", "weights.npz");
        flip_bit_within(file, bytes_of(*open_checkpoint(file).find_tensor("i8")));
        VERIFY_STATUS(run_cli({"validate", file}), 1);
        const Outcome converted = run_cli({"convert", file, folder / "out", "--to", "dcp"});
        VERIFY_STATUS(converted, 2);
        VERIFY_MENTIONS(converted.err, "CRC");
    }

    void arrays_that_are_no_tensors_are_refused_by_name_and_can_be_left_out() {
        const TemporaryFolder folder;
        const fs::path file = corpus_folder() / "numpy-not-numbers/weights.npz";
        const Checkpoint opened = open_checkpoint(file);
        QCOMPARE(opened.damage.size(), 2U);
        VERIFY_MENTIONS(opened.damage[0].message, "'things'", "Python objects");
        VERIFY_MENTIONS(opened.damage[1].message, "'rows'", "structured");
        VERIFY_STATUS(
            run_cli({"convert", file, folder / "out", "--to", "dcp", "--exclude", "things", "--exclude", "rows"}), 0);
    }

    void a_folder_of_numpy_files_is_a_checkpoint_only_if_one_is_named_as_a_model() {
        const TemporaryFolder folder;
        const fs::path file = folder.copy(corpus_folder() / "numpy-npz/weights.npz", "tokens.npz");
        VERIFY_REFUSED(open_checkpoint(folder.path()), "not a checkpoint");
        fs::rename(file, folder / "weights.npz");
        QCOMPARE(open_checkpoint(folder.path()).format, "numpy");
    }

    void torchscript_names_what_is_not_in_its_state_dict() {
        const fs::path file = corpus_folder() / "torch-script/model.pt";
        QCOMPARE(omitted_from(open_checkpoint(file)), (Names{"code/", "layers.0.table"}));
        const TemporaryFolder folder;
        VERIFY_STATUS(run_cli({"convert", file, folder / "out"}), 2);  // It would not be TorchScript.
    }

    void a_zarr_tree_that_lacks_a_file_fails_data() {
        QTest::addColumn<QString>("file");
        for (const char* file : {"model/embed/weight/0.0", "model/embed/weight/.zarray", "step/0"}) {
            QTest::newRow(file) << file;
        }
    }
    void a_zarr_tree_that_lacks_a_file_fails() {
        QFETCH(QString, file);
        const TemporaryFolder folder;
        const fs::path step = folder.copy(corpus_folder() / "zarr-jax/step-100", "step-100");
        VERIFY_STATUS(run_cli({"validate", step}), 0);
        QVERIFY(fs::remove(step / file.toStdString()));
        VERIFY_STATUS(run_cli({"validate", step}), 1);
    }

    void an_array_may_lack_all_of_its_chunks_but_not_some() {
        const TemporaryFolder folder;
        const fs::path array = folder.copy(corpus_folder() / "zarr-one-array/w.zarr", "w.zarr");
        QVERIFY(fs::remove(array / "c/0/0"));
        QCOMPARE(bytes_of(open_checkpoint(array).tensors.at(0)).substr(0, 12), std::string(12, '\0'));
        VERIFY_STATUS(run_cli({"validate", array}), 1);
        QCOMPARE(refusal_of([&] { write(open_checkpoint(array), "dcp", folder / "out"); }), "never-written");
        fs::remove_all(array / "c");
        VERIFY_STATUS(run_cli({"convert", array, folder / "out", "--to", "dcp"}), 0);
    }

    void a_run_of_zarr_trees_is_not_one_tree() {
        for (const char* stem : {"step-", ""}) {
            const TemporaryFolder folder;
            for (const int number : {100, 200}) {
                const fs::path step = folder.copy(corpus_folder() / "zarr-jax/step-100", stem + std::to_string(number));
                fs::remove(step / "metadata.json");
            }
            const auto zarr = std::ranges::find(formats(), "zarr", &Format::name);
            QVERIFY(!zarr->detect(Location::of(folder.path())));
        }
    }

    void a_tree_of_one_array_stays_one_in_orbax() {
        for (const auto& [name, index] : {std::pair("orbax-one-array", "out/state/_METADATA"),
                                          std::pair("orbax-one-array-item", "out/_METADATA")}) {
            const TemporaryFolder folder;
            VERIFY_STATUS(run_cli({"convert", corpus_folder() / name / "ckpt", folder / "out", "--verify"}), 0);
            VERIFY_MENTIONS(read_file(folder / index), R"("key_metadata": [])", "jax.Array");
        }
    }

    void a_tunix_target_that_is_not_named_as_a_step_becomes_a_run() {
        const TemporaryFolder folder;
        const fs::path step = corpus_folder() / "orbax-tunix-steps/ckpt/3";
        const Outcome converted = run_cli({"convert", step, folder / "run", "--to", "tunix", "--verify", "--json"});
        VERIFY_STATUS(converted, 0);
        QVERIFY(converted.json()["warnings"].toArray().isEmpty());
        QCOMPARE(names_in(folder / "run"), Names{"3"});
        QCOMPARE(fingerprint_of(folder / "run"), fingerprint_of(step));
        write(checkpoint_with({"w"}), "tunix", folder / "new", {.verify = true});
        QCOMPARE(names_in(folder / "new"), Names{"0"});
        VERIFY_STATUS(run_cli({"convert", step, folder / "new", "--to", "tunix", "--force"}), 0);
        QCOMPARE(names_in(folder / "new"), Names{"3"});
    }

    void a_model_in_the_hubs_cache_has_its_name() {
        QCOMPARE(hub_name_of("/cache/models--org--tiny-1b"), "org/tiny-1b");
        QCOMPARE(hub_name_of("models--gpt2/snapshots/0a1b/"), "gpt2");
        QCOMPARE(hub_name_of("models--org--tiny/snapshots/0a1b/vae"), "");
        QCOMPARE(hub_name_of("my-models--old"), "");
    }

    void the_snapshot_is_the_one_of_main_or_the_only_one() {
        const TemporaryFolder folder;
        const fs::path model = folder / "models--org--tiny";
        const auto chosen = [&] { return hub_snapshot_in(*folder_store(model)).value_or(""); };
        fs::create_directories(model / "snapshots/aa");
        QCOMPARE(chosen(), "snapshots/aa");
        fs::create_directories(model / "snapshots/bb");
        QCOMPARE(refusal_of(chosen), "several-checkpoints");
        write_file(model / "refs/main", "bb\n");
        QCOMPARE(chosen(), "snapshots/bb");
        write_file(model / "refs/main", "../snapshots/aa");
        VERIFY_REFUSED(chosen(), "refs/main", "not in");
        QVERIFY(!hub_snapshot_in(*folder_store(folder.path())));
    }
};

SHARDWRIGHT_SUITE(PlainFilesTest)

}  // namespace shardwright::test

#include "plain_files_test.moc"
