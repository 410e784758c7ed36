#pragma once

#include "app/gui/common/job_runner.h"
#include "app/gui/common/workspace.h"

namespace shardwright::gui {

/// Keeps the workspace true to the disk: it lists the steps that land, lets verdicts expire, and finds the step that
/// each run would resume from. It polls, since a network file system tells nobody of another machine's writes, and it
/// rests fifty times as long as a look has taken.
class Lookout : public QObject {
    Q_OBJECT

public:
    explicit Lookout(Workspace& workspace);

    /// Looks at everything at once, and also for the verdicts that earlier scans and `validate` have left.
    void lookNow();
    /// Gives the steps the verdicts of `shardwright resume`, which reads one for up to a minute.
    void findResumption(const std::filesystem::path& run);

    /// The looks that it takes unasked do not count.
    [[nodiscard]] bool isBusy() const;

signals:
    /// `reason` is empty if the run does resume.
    void resumptionFound(const std::filesystem::path& run, const QString& reason);

private:
    struct Sight;

    void look();
    void take(const Sight& sight);
    void forgetResumption(const std::filesystem::path& run);

    Workspace& workspace_;
    QTimer rest_;
    bool is_asked_ = false;
    std::vector<Place> overtaken_;  ///< Those with a verdict that is newer than the look that is under way.
    std::size_t turn_ = 0;          ///< The row at which the next look goes on.
    JobRunner looker_{this};
    std::map<std::filesystem::path, JobRunner> finders_;
};

}  // namespace shardwright::gui
