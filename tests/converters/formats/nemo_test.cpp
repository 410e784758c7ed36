#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

fs::path archive_of(const std::string& name) {
    return corpus_folder() / name / "model.nemo";
}

void tar(const Names& arguments) {
    const Outcome done = run_program("tar", arguments);
    if (done.status != 0) throw std::runtime_error(done.err);
}

fs::path unpacked(const TemporaryFolder& folder, const std::string& name) {
    fs::create_directory(folder / "content");
    tar({"-xf", archive_of(name), "-C", folder / "content"});
    return folder / "content";
}

}  // namespace

class NemoTest : public QObject {
    Q_OBJECT

private slots:
    void an_archive_opens_however_tar_packed_it_data() {
        QTest::addColumn<std::string>("name");
        QTest::addColumn<std::string>("option");
        for (const std::string name : {"nemo-v1-tar", "nemo-v1-tar-dist"}) {
            for (const std::string option : {"--format=pax", "--format=gnu", "--format=ustar", "--gzip"}) {
                QTest::addRow("%s %s", name.c_str(), option.c_str()) << name << option;
            }
        }
    }
    void an_archive_opens_however_tar_packed_it() {
        QFETCH(std::string, name);
        QFETCH(std::string, option);
        const TemporaryFolder folder;
        const fs::path content = unpacked(folder, name);
        // As long as each can hold.
        const std::string long_name = std::string(option == "--format=ustar" ? 94 : 194, 'v') + ".vocab";
        write_file(content / long_name, "vocabulary");
        tar({option, "-cf", folder / "again.nemo", "-C", content, "."});

        QCOMPARE(fingerprint_of(content), fingerprint_of(archive_of(name)));
        QCOMPARE(fingerprint_of(folder / "again.nemo"), fingerprint_of(archive_of(name)));
        write(open_checkpoint(folder / "again.nemo"), "safetensors", folder / "out");
        QCOMPARE(read_file(folder / "out" / long_name), "vocabulary");
        QCOMPARE(read_file(folder / "out/model_config.yaml"), read_file(content / "model_config.yaml"));
    }

    void an_archive_may_have_a_top_folder_and_hard_links() {
        const TemporaryFolder folder;
        const fs::path content = unpacked(folder, "nemo-v1-tar");
        write_file(content / "a.model", "vocabulary");
        fs::create_hard_link(content / "a.model", content / "b.model");
        tar({"-cf", folder / "again.nemo", "-C", folder.path(), "content"});
        write(open_checkpoint(folder / "again.nemo"), "safetensors", folder / "out");
        QCOMPARE(read_file(folder / "out/a.model") + read_file(folder / "out/b.model"), "vocabularyvocabulary");
    }

    void an_archive_that_is_cut_short_is_refused() {
        const TemporaryFolder folder;
        const std::string whole = read_file(archive_of("nemo-v1-tar-dist"));
        for (std::size_t length = 512; length < whole.find_last_not_of('\0'); length += 1531) {
            write_file(folder / "cut.nemo", whole.substr(0, length));
            VERIFY_REFUSED(open_checkpoint(folder / "cut.nemo"), "cut.nemo", "truncated");
        }
    }

    void another_tar_archive_is_not_taken_for_a_model() {
        const TemporaryFolder folder;
        tar({"-cf", folder / "other.tar", "-C", tiny_llama(), "."});
        VERIFY_REFUSED(open_checkpoint(folder / "other.tar"), "other.tar", "Unpack");
    }

    void an_archive_is_never_its_own_target() {
        const TemporaryFolder folder;
        const fs::path archive = folder.copy(archive_of("nemo-v1-tar"), "model.nemo");
        VERIFY_REFUSED(write(open_checkpoint(archive), "torch", archive, {.force = true}), "overlaps");
    }

    void rank_folders_are_joined_and_a_lost_one_is_named() {
        const TemporaryFolder folder;
        const std::string name = "model.decoder.layers.0.self_attention.linear_proj.weight";
        write_file(folder / "model_config.yaml",
                   "encoder:\n  tensor_model_parallel_size: 8\ntensor_model_parallel_size: 2\n");
        for (const auto& [rank, bytes] : {std::pair("mp_rank_00", "abef"), std::pair("mp_rank_01", "cdgh")}) {
            write(checkpoint_of({tensor_of({name, DType::uint8, {2, 2}, bytes})}), "torch",
                  folder / rank / "model_weights.ckpt");
        }
        const Checkpoint joined = open_checkpoint(folder.path());
        QVERIFY(joined.damage.empty());
        QCOMPARE(bytes_of(joined.tensors.at(0)), "abcdefgh");
        fs::remove_all(folder / "mp_rank_01");
        VERIFY_REFUSED(open_checkpoint(folder.path()).require_sound(), "mp_rank_01", "missing");
    }

    void a_step_opens_from_its_weights_and_its_context_travels() {
        const TemporaryFolder folder;
        const fs::path step = corpus_folder() / "nemo-lora/adapter";
        for (const fs::path& path : {step / "weights", step / "weights/.metadata"}) {
            QCOMPARE(open_checkpoint(path).format, "nemo");
        }
        write(open_checkpoint(step), "safetensors", folder / "out");
        QVERIFY(snapshot_of(folder / "out/context") == snapshot_of(step / "context"));
        QCOMPARE(read_file(folder / "out/adapter_metadata.json"), read_file(step / "weights/adapter_metadata.json"));
    }

    void a_marked_step_is_damaged_though_its_files_are_whole() {
        const TemporaryFolder folder;
        const fs::path step = folder.copy(corpus_folder() / "nemo-lora/base", "loss=2.5-last-EMA");
        QVERIFY(open_checkpoint(step).damage.empty());
        write_file(folder / "loss=2.5-last-unfinished", "");
        fs::create_directory_symlink(step, folder / "current");
        for (const fs::path& path : {step / "", step / "weights/common.pt", folder / "current"}) {
            VERIFY_REFUSED(open_checkpoint(path).require_sound(), "loss=2.5-last-unfinished");
        }
    }

    void a_step_may_hold_a_hugging_face_model() {
        const TemporaryFolder folder;
        const fs::path model = corpus_folder() / "safetensors-llama-sharded/ckpt";
        write_file(folder / "step/context/model.yaml", "");
        std::ignore = folder.copy(model, "step/hf_weights");
        QCOMPARE(fingerprint_of(folder / "step"), fingerprint_of(model));
    }
};

SHARDWRIGHT_SUITE(NemoTest)

}  // namespace shardwright::test

#include "nemo_test.moc"
