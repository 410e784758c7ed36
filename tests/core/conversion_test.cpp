#include <atomic>

#include "core/analysis/verify.h"
#include "core/engine/device.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/program.h"
#include "tests/support/stages.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

/// The CPU, with a count of the memory that it hands out.
class MeteredDevice final : public Device {
public:
    [[nodiscard]] std::string_view name() const override { return "metered"; }
    [[nodiscard]] const Reductions& reductions() const override { return cpu_device().reductions(); }

    [[nodiscard]] Buffer allocate(std::int64_t bytes) const override {
        const std::scoped_lock lock(mutex_);
        peak_ = std::max(peak_, held_ += bytes);
        const Buffer buffer = cpu_device().allocate(bytes);
        return {buffer.get(), [this, buffer, bytes](std::byte*) { held_ -= bytes; }};
    }

    void gather(const StridedCopy& copy, const std::byte* from, std::byte* to) const override {
        cpu_device().gather(copy, from, to);
    }

    std::int64_t cast(DType from_type, DType to_type, const std::byte* from, std::byte* to,
                      std::int64_t count) const override {
        return cpu_device().cast(from_type, to_type, from, to, count);
    }

    [[nodiscard]] std::int64_t peak() const { return peak_; }

private:
    mutable std::mutex mutex_;
    mutable std::atomic<std::int64_t> held_ = 0;
    mutable std::int64_t peak_ = 0;
};

}  // namespace

class ConversionTest : public QObject {
    Q_OBJECT

private slots:
    void a_source_that_is_saved_over_after_its_last_read_is_an_error() {
        const TemporaryFolder folder;
        const fs::path source = folder.copy(tiny_llama(), "source");
        const Conversion conversion(open_checkpoint(source), writable_format("dcp"), folder / "out");
        Progress progress;
        const Engine engine({}, progress);
        const auto write_and_save_over = [&](const fs::path& staged) {
            const Names receipts{conversion.job().write_share(engine, staged, 0, 1)};
            write_file(source / "__0_0.distcp", "the next save");
            return receipts;
        };
        VERIFY_REFUSED(conversion.run(engine, write_and_save_over), "__0_0.distcp has changed");
        QCOMPARE(names_in(folder.path()), Names{"source"});
    }

    void no_rule_is_asked_for_a_flat_optimizer_buffer() {
        const TemporaryFolder folder;
        const Checkpoint saved = open_checkpoint(corpus_folder() / "megatron-optim-dp-reshardable/ckpt");
        const Conversion conversion(select(saved, {.exclude = {"*per_bucket_numel*"}}), writable_format("dcp"),
                                    folder / "out", {.layout = Layout{Mesh::parse("tp=2")}});
        QCOMPARE(conversion.job().uncovered(), Names{});
    }

    void the_plan_gives_every_file_and_its_size_data() {
        QTest::addColumn<QString>("format");
        for (const char* format : {"dcp", "safetensors", "torch"}) QTest::newRow(format) << format;
    }
    void the_plan_gives_every_file_and_its_size() {
        QFETCH(QString, format);
        const TemporaryFolder folder;
        const Conversion conversion(open_checkpoint(tiny_llama()), writable_format(format.toStdString()),
                                    folder / "out/", {.allow = {"state-lost"}});
        QCOMPARE(names_in(folder.path()), Names{});
        Progress progress;
        QCOMPARE(texts_of(conversion.run(Engine({}, progress))), Names{});
        QCOMPARE(names_in(folder / "out").size(), conversion.plan().files.size());
        for (const PlannedFile& file : conversion.plan().files) {
            QCOMPARE(std::ssize(read_file(folder / "out" / file.name)), file.size);
        }
        QCOMPARE(read_file(folder / "out/config.json"), read_file(tiny_llama() / "config.json"));
    }

    void the_librarys_example_reshards_the_weights() {
        const TemporaryFolder folder;
        VERIFY_STATUS(run_program(built_program("reshard-example"), {tiny_llama(), folder / "out"}), 0);
        const Totals written = totals_of(open_checkpoint(folder / "out"));
        QCOMPARE(written.tensors, 21U);
        QCOMPARE(written.ranks, 2);
    }

    void the_same_bytes_are_written_with_any_threads_and_memory() {
        const TemporaryFolder folder;
        const Checkpoint source = checkpoint_with({"o_proj.weight", "q_proj.weight"}, {150, 303});
        const ConversionOptions options{Layout{Mesh::parse("fsdp=2,tp=3")}};
        write(source, "dcp", folder / "a/out", options, {.threads = 1});
        write(source, "dcp", folder / "b/out", options, {.threads = 4, .memory = 150'000});
        QVERIFY(snapshot_of(folder / "a") == snapshot_of(folder / "b"));
    }

    void a_tensor_far_larger_than_the_memory_cap_passes_within_it() {
        const TemporaryFolder folder;
        const MeteredDevice device;
        constexpr std::int64_t cap = 200'000;
        const Checkpoint source = checkpoint_of({broadcast_tensor("o_proj.weight", {3, 2'000'000})});
        write(cast_to(source, DType::bfloat16), "dcp", folder / "out",
              {.layout = Layout{Mesh::parse("tp=2")}, .verify = true}, {2, cap, &device});
        QVERIFY(device.peak() > 0);
        QVERIFY2(device.peak() <= cap, std::to_string(device.peak()).c_str());
    }

    void too_little_space_is_found_before_anything_is_written() {
        const TemporaryFolder folder;
        const Checkpoint petabytes = checkpoint_of({broadcast_tensor("weight", {1'000'000'000, 100'000'000})});
        VERIFY_REFUSED(write(petabytes, "safetensors", folder / "new/out"), "free space", "new/out", "400 PB");
        QCOMPARE(names_in(folder.path()), Names{});
    }

    void a_cancelled_run_leaves_the_old_target() {
        const TemporaryFolder folder;
        write_file(folder / "out/model.pt", "old");
        const Conversion conversion(open_checkpoint(tiny_llama()), writable_format("dcp"), folder / "out",
                                    {.force = true});
        Progress progress;
        progress.cancel();
        VERIFY_REFUSED(conversion.run(Engine({}, progress)), "cancelled");
        QCOMPARE(names_in(folder.path()), Names{"out"});
        QCOMPARE(names_in(folder / "out"), Names{"model.pt"});
    }

    void a_target_that_holds_the_files_behind_the_sources_links_is_refused() {
        const TemporaryFolder folder;
        write(checkpoint_with({"weight"}), "safetensors", folder / "blobs");
        fs::create_directory(folder / "snapshot");
        fs::create_symlink("../blobs/model.safetensors", folder / "snapshot/model.safetensors");
        VERIFY_REFUSED(write(open_checkpoint(folder / "snapshot"), "dcp", folder / "blobs", {.force = true}),
                       "overlaps");
        QCOMPARE(names_in(folder / "blobs"), Names{"model.safetensors"});
    }

    void numbers_too_large_for_a_cast_are_reported() {
        const TemporaryFolder folder;
        const std::array<float, 3> values{1e6F, 1, -7e4F};
        const Array array{"loss_scale", DType::float32, {3}, {reinterpret_cast<const char*>(values.data()), 12}};
        const Checkpoint narrow = cast_to(checkpoint_of({tensor_of(array)}), DType::float16);
        QCOMPARE(refusal_of([&] { write(narrow, "torch", folder / "a"); }), "cast-overflow");
        QCOMPARE(names_in(folder.path()), Names{});
        const Names warnings = write(narrow, "torch", folder / "a", {.allow = {"cast-overflow"}});
        QCOMPARE(warnings.size(), 1U);
        VERIFY_MENTIONS(warnings[0], "float16", "2 values", "'loss_scale'");
    }

    void verifying_finds_each_kind_of_difference() {
        Dice dice(1);
        Progress progress;
        const Engine engine({.memory = 100'000}, progress);
        Array array = random_array(dice, "weight", DType::int16, {100, 300});
        const Checkpoint original = checkpoint_of({tensor_of(array)});
        const auto verify = [&] { verify_copy(engine, original, checkpoint_of({scattered(dice, array)}), {}); };
        QCOMPARE(error_of(verify), "(no error)");
        array.bytes.back() ^= 1;
        VERIFY_REFUSED(verify(), "'weight'", "differs");
        array.shape = {300, 100};
        VERIFY_REFUSED(verify(), "'weight'", "shape");
        array.name = "bias";
        VERIFY_REFUSED(verify(), "'weight'", "not in the copy");

        const Checkpoint with_step = open_checkpoint(tiny_llama());
        VERIFY_REFUSED(verify_copy(engine, with_step, select(with_step, {{}, {"step"}}), {}), "'step'");
    }
};

SHARDWRIGHT_SUITE(ConversionTest)

}  // namespace shardwright::test

#include "conversion_test.moc"
