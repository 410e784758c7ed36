#pragma once

#include <QObject>
#include <QTimer>
#include <functional>
#include <memory>
#include <optional>

#include "app/gui/common/work_queue.h"
#include "core/base/error.h"
#include "core/base/progress.h"

namespace shardwright::gui {

/// How long typing must rest before it starts a job.
inline constexpr std::chrono::milliseconds typing_pause(150);

/// Runs one job at a time off the UI thread, and delivers its end on the UI thread.
///
/// A newer job supersedes an older one, which is cancelled and never heard of again. Destruction cancels too, and waits
/// until the job has cleaned up. Give it a parent, so that the window can tell when all is at rest.
class JobRunner : public QObject {
    Q_OBJECT

public:
    using Failed = std::function<void(const Error&)>;

    explicit JobRunner(QObject* parent = nullptr);
    ~JobRunner() override;

    /// Makes each job wait this long before it starts, so that one superseded by the next keystroke costs nothing.
    void setPause(std::chrono::milliseconds pause) { pause_.setInterval(pause); }

    /// Calls `done` with what `work(Progress&)` returns, or `failed` with what it throws. `work` must own its inputs,
    /// and has ended and been destroyed by then. `done` and `failed` never leave the UI thread.
    template <typename Work, typename Done>
    void start(Work work, Done done, Failed failed) {
        const auto result = std::make_shared<std::optional<std::invoke_result_t<const Work&, Progress&>>>();
        launch([work = std::move(work), result](Progress& progress) { result->emplace(work(progress)); },
               [done = std::move(done), result] { done(**result); }, std::move(failed));
    }

    /// Asks the job to stop. It still ends in `failed`, or in `done` if it was too late.
    void cancel();
    /// Cancels the job and waits until it has cleaned up.
    void stop();
    /// Cancels the job and ignores its end.
    void abandon();

    [[nodiscard]] bool isRunning() const { return awaited_.job != nullptr; }
    [[nodiscard]] Progress::Snapshot snapshot() const;

signals:
    void runningChanged();

private:
    struct Job;

    struct Awaited {
        std::shared_ptr<Job> job;
        std::function<void()> done;
        Failed failed;
    };

    void launch(std::function<void(Progress&)> work, std::function<void()> done, Failed failed);
    void postJob();
    void deliverIfEnded();

    Awaited awaited_;
    QTimer pause_;
    WorkQueue queue_;
};

}  // namespace shardwright::gui
