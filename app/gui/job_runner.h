#pragma once

#include <QObject>
#include <QThreadPool>
#include <QTimer>
#include <functional>
#include <memory>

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

    /// Calls `done` with what `work(Progress&)` returns, or `failed` with what it throws. `work` must own its inputs.
    template <typename Work, typename Done>
    void start(Work work, Done done, Failed failed) {
        launch([work = std::move(work), done = std::move(done)](
                   Progress& progress) -> Delivery { return [done, result = work(progress)] { done(result); }; },
               std::move(failed));
    }

    /// Asks the job to stop. It still ends in `failed`, or in `done` if it was too late.
    void cancel();
    /// Cancels the job and ignores its end.
    void abandon();

    [[nodiscard]] bool isRunning() const { return progress_ != nullptr; }
    [[nodiscard]] Progress::Snapshot snapshot() const;

signals:
    void runningChanged();

private:
    using Delivery = std::function<void()>;

    void launch(std::function<Delivery(Progress&)> job, Failed failed);
    void startWaiting();

    std::shared_ptr<Progress> progress_;  ///< Of the job whose end is awaited.
    std::function<void()> waiting_;
    QTimer pause_;
    QThreadPool pool_;
};

}  // namespace shardwright::gui
