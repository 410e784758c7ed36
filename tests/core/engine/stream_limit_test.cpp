#include "core/engine/stream_limit.h"

#include <thread>

#include "core/base/parallel.h"
#include "tests/support/suite.h"

namespace shardwright::test {

class StreamLimitTest : public QObject {
    Q_OBJECT

private slots:
    void threads_never_hold_more_than_the_limit_and_an_oversized_share_runs_alone() {
        StreamLimit limit;
        std::atomic<std::int64_t> open = 0;
        std::atomic<int> excesses = 0;
        parallel_for(400, 8, [&](std::size_t i) {
            const auto wanted = static_cast<std::int64_t>(i % 50);
            const std::int64_t counted = std::min(wanted, StreamLimit::most);
            const StreamLimit::Share share(limit, wanted);
            if (open.fetch_add(counted) + counted > StreamLimit::most) ++excesses;
            std::this_thread::sleep_for(std::chrono::microseconds(200));  // Lets the others try meanwhile.
            open -= counted;
        });
        QCOMPARE(excesses.load(), 0);
    }
};

SHARDWRIGHT_SUITE(StreamLimitTest)

}  // namespace shardwright::test

#include "stream_limit_test.moc"
