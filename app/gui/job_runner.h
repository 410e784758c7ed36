#pragma once

#include <QObject>
#include <QThreadPool>
#include <functional>
#include <memory>

#include "core/base/error.h"
#include "core/base/progress.h"

namespace shardwright::gui {

/// Runs one job at a time off the UI thread, and delivers its end on the UI thread.
///
/// A newer job supersedes an older one, which is cancelled and never heard of again. Destruction cancels too, and waits
/// until the job has cleaned up.
class JobRunner : public QObject {
    Q_OBJECT

public:
    using Failed = std::function<void(const Error&)>;

    explicit JobRunner(QObject* parent = nullptr);
    ~JobRunner() override;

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

private:
    using Delivery = std::function<void()>;

    void launch(std::function<Delivery(Progress&)> job, Failed failed);

    std::shared_ptr<Progress> progress_;  ///< Of the job whose end is awaited.
    QThreadPool pool_;
};

}  // namespace shardwright::gui
