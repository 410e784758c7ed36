#pragma once

#include "app/gui/common/device_box.h"
#include "app/gui/common/job_runner.h"
#include "app/gui/common/report_lines.h"
#include "app/launch/journal.h"

namespace shardwright::gui {

/// Is called in the background, so it must own its inputs.
using OrderMaker = std::function<launch::JobOrder()>;

/// For a ConvertRequest, a MergeRequest or a ValidateRequest, with the limits as they are now.
template <typename Request>
[[nodiscard]] OrderMaker order_maker(Request request, const NamedDevice& device, const Totals& source) {
    return [request = std::move(request), means = launch::JobMeans{device.arguments(), source}] {
        return launch::job_order(request, means);
    };
}

/// How a job has ended.
struct JobResult {
    launch::JobStatus status;
    launch::JobReport report = {};
    Outcome outcome = {};              ///< Its news are why it was refused, if it was.
    std::vector<Finding> faults = {};  ///< Of the checks of the checkpoint itself that failed.
    bool has_faults = false;           ///< Such a check may fail without a finding.

    [[nodiscard]] bool has_succeeded() const { return status.state == launch::JobState::succeeded; }
};

using SharedResult = std::shared_ptr<const JobResult>;

/// Follows a job of the journal in the background. The job is a process of its own, and goes on without this.
class JobFollower : public QObject {
    Q_OBJECT

public:
    /// Starts the job, or just gives its record. It is called in the background.
    using Source = std::function<launch::JobRecord()>;

    JobFollower(Source source, QObject* parent);

    [[nodiscard]] bool isRunning() const { return runner_.isRunning(); }
    /// Nothing until the job has been started.
    [[nodiscard]] const std::optional<launch::JobRecord>& record() const { return record_; }
    /// It ends once the job has cleaned up.
    void cancel();

signals:
    /// These come several times a second, whether or not anything has happened.
    void advanced(const shardwright::Progress::Snapshot& progress);
    void ranksHeard(const std::vector<shardwright::api::RankEvent>& events);

    void checked(const std::shared_ptr<const shardwright::Check>& check);
    void ended(const shardwright::gui::SharedResult& result);

private:
    class Mailbox;

    void deliver();

    std::shared_ptr<Mailbox> mailbox_;
    std::optional<launch::JobRecord> record_;
    QTimer ticker_;
    JobRunner runner_{this};
};

}  // namespace shardwright::gui
