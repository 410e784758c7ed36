#include "app/gui/common/job_runner.h"

#include <QThread>
#include <array>
#include <future>

#include "app/gui/common/disposal.h"
#include "tests/support/suite.h"

namespace shardwright::test {
namespace {

using gui::JobRunner;

constexpr int patience_ms = 60'000;

/// Says that it runs, and then does until it is cancelled.
int run_until_cancelled(const Progress& progress, std::promise<void>& has_begun) {
    has_begun.set_value();
    for (;; std::this_thread::yield()) progress.throw_if_cancelled();
}

/// Notes the thread on which it is destroyed.
struct Witness {
    std::thread::id& destroyer;
    std::shared_ptr<Witness> inner;

    Witness(std::thread::id& noted, std::shared_ptr<Witness> held) : destroyer(noted), inner(std::move(held)) {}
    Witness(const Witness&) = delete;
    Witness& operator=(const Witness&) = delete;
    ~Witness() { destroyer = std::this_thread::get_id(); }
};

}  // namespace

class JobRunnerTest : public QObject {
    Q_OBJECT

    Names heard_;
    const JobRunner::Failed failed_ = [this](const Error& error) { heard_.emplace_back(error.what()); };

private slots:
    void init() { heard_.clear(); }

    void every_end_of_many_runners_reaches_the_ui_thread() {
        constexpr int rounds = 200;
        std::array<JobRunner, 8> runners;
        int delivered = 0;
        const std::function<void(JobRunner&, int)> go_on = [&](JobRunner& runner, int round) {
            runner.start([round](Progress&) { return std::vector(100, round); },
                         [&, round](const std::vector<int>& numbers) {
                             if (numbers == std::vector(100, round) && QThread::currentThread() == thread()) {
                                 ++delivered;
                             }
                             if (round < rounds) go_on(runner, round + 1);
                         },
                         failed_);
        };
        for (JobRunner& runner : runners) go_on(runner, 1);
        QVERIFY(QTest::qWaitFor([&] { return std::ranges::none_of(runners, &JobRunner::isRunning); }, patience_ms));
        QCOMPARE(delivered, 8 * rounds);
    }

    void a_superseded_job_is_cancelled_and_never_heard_of() {
        std::promise<void> has_begun;
        JobRunner runner;
        runner.start([&](Progress& progress) { return run_until_cancelled(progress, has_begun); },
                     [this](int) { heard_.emplace_back("first"); }, failed_);
        has_begun.get_future().wait();
        runner.start([](Progress&) { return 0; }, [this](int) { heard_.emplace_back("second"); }, failed_);
        QTRY_VERIFY_WITH_TIMEOUT(!runner.isRunning(), patience_ms);
        QCOMPARE(heard_, Names{"second"});
    }

    void destruction_waits_until_the_job_has_let_go_of_its_inputs() {
        std::promise<void> has_begun;
        const auto input = std::make_shared<int>();
        {
            JobRunner runner;
            runner.start([&, input](Progress& progress) { return run_until_cancelled(progress, has_begun); },
                         [this](int) { heard_.emplace_back("done"); }, failed_);
            has_begun.get_future().wait();
        }
        QCOMPARE(input.use_count(), 1);
        QCoreApplication::processEvents();
        QCOMPARE(heard_, Names());
    }

    void running_out_of_memory_is_told_in_plain_words() {
        JobRunner runner;
        runner.start([](Progress&) -> int { throw std::bad_alloc(); }, [](int) {}, failed_);
        QTRY_COMPARE_WITH_TIMEOUT(heard_, Names{"out of memory"}, patience_ms);
    }

    void what_is_shared_off_thread_is_destroyed_there_with_all_that_it_holds() {
        std::thread::id outer;
        std::thread::id inner;
        gui::make_off_thread<Witness>(outer, gui::make_off_thread<Witness>(inner, nullptr)).reset();
        gui::disposal_queue().drain();
        QVERIFY(outer == inner && outer != std::thread::id() && outer != std::this_thread::get_id());
    }
};

SHARDWRIGHT_SUITE(JobRunnerTest)

}  // namespace shardwright::test

#include "job_runner_test.moc"
