#pragma once

#include <deque>

#include "app/gui/common/document.h"
#include "app/gui/common/job_runner.h"

namespace shardwright::gui {

/// Opens checkpoints in the background, one after another. Cancelling one drops those that wait.
class Opener : public QObject {
    Q_OBJECT

public:
    /// `step` is the folder or file of a step that is listed already.
    void open(const Place& place, const std::filesystem::path& step = {});
    /// Calls `next` once all that is waiting has been opened, unless any of it fails.
    void afterOpening(std::function<void()> next);

    [[nodiscard]] bool isBusy() const { return runner_.isRunning(); }
    [[nodiscard]] JobRunner& runner() { return runner_; }

signals:
    void began(const shardwright::gui::Place& place);
    void opened(const shardwright::gui::SharedDocument& document);
    /// Also when it was cancelled.
    void failed(const shardwright::gui::Place& place, const shardwright::Error& error);
    /// Nothing is waiting any more.
    void finished();

private:
    void openNext();

    std::deque<std::pair<Place, std::filesystem::path>> waiting_;
    std::function<void()> after_opening_;
    JobRunner runner_{this};
};

}  // namespace shardwright::gui
