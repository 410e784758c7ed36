#include <QJsonDocument>
#include <QJsonObject>
#include <atomic>

#include "core/base/parallel.h"
#include "tests/support/checkpoints.h"
#include "tests/support/files.h"
#include "tests/support/places.h"
#include "tests/support/suite.h"

namespace shardwright::test {

/// What holds for every reader. The corpus suite holds the whole tensors to the tools that wrote them.
class ConformanceTest : public QObject {
    Q_OBJECT

private slots:
    void any_box_from_any_thread_is_that_slice_of_the_whole_data() {
        QTest::addColumn<std::string>("path");
        for (const std::string& name : names_in(corpus_folder())) {
            const auto expected = QJsonDocument::fromJson(read_file(corpus_folder() / name / "expected.json").c_str());
            if (!expected.object().contains("tensors")) continue;
            QTest::newRow(name.c_str())
                << (corpus_folder() / name / expected["path"].toString().toStdString()).string();
        }
    }
    void any_box_from_any_thread_is_that_slice_of_the_whole() {
        QFETCH(std::string, path);
        std::vector<Array> wholes;
        for (const Tensor& tensor : open_checkpoint(path).tensors) {
            wholes.push_back({tensor.name, tensor.dtype, tensor.shape, bytes_of(tensor)});
        }
        QVERIFY(!wholes.empty());

        // Opened anew, so that the threads also race to find each shard for the first time.
        const Checkpoint checkpoint = open_checkpoint(path);
        constexpr int threads = 4;
        std::atomic<int> wrong = 0;
        parallel_for(threads, threads, [&](std::size_t thread) {
            Dice dice(thread);
            TileReader reader;
            for (std::size_t i = 0; i < wholes.size(); ++i) {
                if (wholes[i].bytes.empty()) continue;
                const Box box = random_box(dice, wholes[i].shape);
                const std::string wanted = wholes[i].part(box);
                if (!std::ranges::equal(reader.read(checkpoint.tensors[i], box), std::as_bytes(std::span(wanted)))) {
                    ++wrong;
                }
            }
        });
        QCOMPARE(wrong.load(), 0);
    }
};

SHARDWRIGHT_SUITE(ConformanceTest)

}  // namespace shardwright::test

#include "conformance_test.moc"
