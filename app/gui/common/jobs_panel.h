#pragma once

#include "app/gui/common/activity_bar.h"
#include "app/gui/common/job_follower.h"

namespace shardwright::gui {

class JobsDialog;

/// The long jobs. Those of the journal stay until they are dismissed, whichever window started them; those that run in
/// this process are listed while they run. It hides itself while there is none.
class JobsPanel : public QWidget {
    Q_OBJECT

public:
    /// Looks in the journal for jobs that still run, or have lately ended.
    explicit JobsPanel(QWidget* parent = nullptr);

    /// Starts a job that outlives the window. The follower lasts until its row is dismissed.
    ///
    /// If a `page` shows the job too, the window counts as busy meanwhile, and the job has a row only if it takes more
    /// than a moment, and keeps that only if it takes minutes.
    JobFollower& start(const QString& title, OrderMaker make_order, QWidget* page = nullptr);
    /// Lists each job of `runner` that takes more than a moment. `runner` must last as long as the window.
    void follow(JobRunner& runner, const QString& title);

    [[nodiscard]] bool hasRunningJobs() const;
    [[nodiscard]] bool hasJobsThatEndWithTheWindow() const;

    /// For the status bar: the buttons that open the list of all jobs, and their limits.
    [[nodiscard]] QWidget* makeButtons();

signals:
    void openRequested(const QString& path);

private:
    JobFollower& addRow(const QString& title, JobFollower::Source source, QWidget* page = nullptr);
    void showList(const std::filesystem::path& chosen);
    void showIfNeeded();

    std::vector<const JobRunner*> followed_;
    std::vector<const JobFollower*> followers_;
    JobRunner finder_;
    WorkQueue chores_;
    QVBoxLayout* rows_ = new QVBoxLayout;
    JobsDialog* list_ = nullptr;
};

}  // namespace shardwright::gui
