#include "converters/shardwright.h"
#include "core/checkpoint/computed.h"
#include "core/checkpoint/tensor_composer.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/suite.h"
#include "tests/support/watched_store.h"

namespace shardwright::test {
namespace {

struct Rewritten {
    std::string bytes;
    WatchedStorage::Traffic traffic;
};

/// Stores `array`, and writes what `change` makes of it in tiles of 256 KiB.
Rewritten rewritten(const Array& array, std::string_view format, const std::function<Tensor(const Tensor&)>& change) {
    const TemporaryFolder folder;
    write(checkpoint_of({tensor_of(array)}), format, folder / "source");
    WatchedStorage storage;
    Checkpoint source = storage.open(folder / "source");
    source.tensors.front() = change(source.tensors.front());
    storage.take_traffic();
    write(std::move(source), "safetensors", folder / "target", {}, {.threads = 1, .memory = 2 * mebibyte});
    return {bytes_of(open_checkpoint(folder / "target").tensors.front()), storage.take_traffic()};
}

}  // namespace

class WriteTilesTest : public QObject {
    Q_OBJECT

private slots:
    void transposed_and_interleaved_experts_are_read_once_data() {
        QTest::addColumn<QString>("format");
        QTest::newRow("without checksums") << "safetensors";
        QTest::newRow("with checksums") << "dcp";
    }

    void transposed_and_interleaved_experts_are_read_once() {
        QFETCH(QString, format);
        constexpr std::int64_t experts = 2;
        constexpr std::int64_t width = 150;
        constexpr std::int64_t hidden = 410;
        Dice dice(1);
        const Array array = random_array(dice, "gate_up", DType::float64, {experts, 2 * width, hidden});
        const Rewritten result = rewritten(array, format.toStdString(), [&](const Tensor& stored) {
            return flattened(permuted(unflattened(stored, 1, {2, width}), {0, 3, 2, 1}), 2, 2);
        });

        std::string wanted;
        for (std::int64_t line = 0; line < experts * hidden; ++line) {
            for (std::int64_t column = 0; column < 2 * width; ++column) {
                const std::int64_t row = line / hidden * 2 * width + column % 2 * width + column / 2;
                wanted.append(array.bytes, 8 * (row * hidden + line % hidden), 8);
            }
        }
        QVERIFY(result.bytes == wanted);
        QCOMPARE_LE(result.traffic.bytes(), std::ssize(wanted) * 11 / 10);
    }

    void a_transposed_embedding_is_read_once_and_in_long_runs() {
        constexpr std::int64_t tokens = 8201;
        constexpr std::int64_t hidden = 64;
        Dice dice(2);
        const Array array = random_array(dice, "embedding", DType::float64, {tokens, hidden});
        const Rewritten result =
            rewritten(array, "safetensors", [](const Tensor& stored) { return permuted(stored, {1, 0}); });

        std::string wanted;
        for (std::int64_t i = 0; i < tokens * hidden; ++i) {
            wanted.append(array.bytes, 8 * (i % tokens * hidden + i / tokens), 8);
        }
        QVERIFY(result.bytes == wanted);
        QCOMPARE_LE(result.traffic.bytes(), std::ssize(wanted) * 11 / 10);
        // A tile has room for three whole rows, which would take 22 reads for each token.
        QCOMPARE_LE(result.traffic.calls, 6 * tokens);
    }
};

SHARDWRIGHT_SUITE(WriteTilesTest)

}  // namespace shardwright::test

#include "write_tiles_test.moc"
