// How the window's reads keep to its limits, and what a failed one does to a verdict.

#include <QTest>
#include <atomic>

#include "app/gui/common/limits.h"
#include "app/gui/common/tensor_map.h"
#include "converters/api/scan.h"
#include "core/checkpoint/tile_program.h"
#include "tests/app/gui/user.h"

namespace shardwright::test {
namespace {

/// Tells of each box before it is read, and asks for large ones.
class TappedSource final : public TensorSource {
public:
    TappedSource(std::shared_ptr<const TensorSource> inner, std::function<void(const Box&)> tap)
        : inner_(std::move(inner)), tap_(std::move(tap)) {}

    [[nodiscard]] std::span<const Shard> shards() const override { return inner_->shards(); }
    [[nodiscard]] std::span<const Shard> replicas() const override { return inner_->replicas(); }
    [[nodiscard]] AccessPattern access_pattern() const override { return {.wants_large_tiles = true}; }
    [[nodiscard]] TileProgram lower(const Box& box) const override {
        tap_(box);
        return inner_->lower(box);
    }

private:
    std::shared_ptr<const TensorSource> inner_;
    std::function<void(const Box&)> tap_;
};

std::string kept_word_on(const fs::path& path) {
    return api::known_verdict(path).value_or(api::Verdict()).word;
}

}  // namespace

class ReadingTest : public QObject {
    Q_OBJECT

private slots:
    void a_picture_is_read_within_the_limit_on_memory() {
        const auto is_exceeded = std::make_shared<std::atomic<bool>>(false);
        Tensor tensor = broadcast_tensor("w", {1024, 1024});
        tensor.source = std::make_shared<const TappedSource>(tensor.source, [is_exceeded](const Box& box) {
            if (4 * volume(box.shape) > 2'000'000) *is_exceeded = true;
        });
        for (const bool is_limited : {true, false}) {
            gui::Limits::instance().set(is_limited ? api::Arguments{{"memory", "2MB"}} : api::Arguments());
            gui::TensorMap map;
            map.resize(300, 300);
            map.show();
            map.showTensor(tensor, Plane::of(tensor.shape), {});
            QTRY_VERIFY_WITH_TIMEOUT(!map.picture().cells.empty(), 30'000);
            QCOMPARE(is_exceeded->load(), !is_limited);
        }
    }

    void a_failed_read_ends_a_good_verdict_until_the_tensor_is_read_again() {
        const TemporaryFolder folder;
        const fs::path path = saved_by_four_ranks({floats("w", {8, 8}, [](int) { return 1.0F; })}, folder / "ckpt");
        const Checkpoint checkpoint = open_checkpoint(path);
        Progress progress;
        std::ignore = api::run_scan(checkpoint, {}, {}, progress);
        QCOMPARE(kept_word_on(path), std::string("sound"));
        Checkpoint failing = checkpoint;
        failing.tensors[0].source = std::make_shared<const TappedSource>(
            checkpoint.tensors[0].source, [](const Box&) { throw Error(ErrorKind::io, "Input/output error"); });
        std::ignore = api::run_scan(failing, {}, {.afresh = true}, progress);
        QCOMPARE(kept_word_on(path), std::string("unreadable"));
        QCOMPARE(api::known_figures(checkpoint)->unread_bytes, 256);
        std::ignore = api::run_scan(checkpoint, {}, {}, progress);
        QCOMPARE(kept_word_on(path), std::string("sound"));
    }

    void bad_bytes_in_a_selection_end_a_good_verdict_on_the_whole() {
        const TemporaryFolder folder;
        const Tensor tensor = floats("w", {8, 8}, [](int i) { return static_cast<float>(i + 1); });
        const fs::path path = folder / "model.pt";
        write(checkpoint_of({tensor}), "torch", path);
        flip_bit_within(path, bytes_of(tensor));
        api::keep_verdict(open_checkpoint(path), {.word = "sound"});
        QCOMPARE(kept_word_on(path), std::string("sound"));
        VERIFY_STATUS(run_cli({"validate", path, "--include", "w"}), 1);
        QCOMPARE(kept_word_on(path), std::string("failed"));
    }
};

SHARDWRIGHT_SUITE(ReadingTest)

}  // namespace shardwright::test

#include "reading_test.moc"
