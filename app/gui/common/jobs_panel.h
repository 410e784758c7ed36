#pragma once

#include <filesystem>

#include "app/gui/common/activity_bar.h"
#include "app/gui/common/report_lines.h"

namespace shardwright::gui {

/// One job that writes a checkpoint in the background, and the row that shows it: progress, then its outcome.
class WritingJob : public QWidget {
    Q_OBJECT

public:
    /// It must own its inputs.
    using Work = std::function<Outcome(Progress&)>;

    /// `title` has a place, %1, for the target's name.
    WritingJob(const QString& title, const std::filesystem::path& target, Work work, QWidget* parent = nullptr);

    [[nodiscard]] bool isRunning() const { return runner_.isRunning(); }

signals:
    void ended(const shardwright::gui::Statement& statement, bool has_succeeded);
    void openRequested(const QString& path);
    void dismissed();

private:
    void end(const Lines& news, const Statement& statement, bool has_succeeded);

    JobRunner runner_{this};
    QVBoxLayout* news_ = new QVBoxLayout;
    QPushButton* dismiss_ = make_cross_button(tr("Dismiss"));
    QPushButton* open_ = new QPushButton(tr("Open the result"));
};

/// The long jobs: those that write, until they are dismissed, and those that it follows, while they run. It hides
/// itself while there is none.
class JobsPanel : public QWidget {
    Q_OBJECT

public:
    explicit JobsPanel(QWidget* parent = nullptr);

    /// The panel owns the job.
    const WritingJob* start(const QString& title, const std::filesystem::path& target, WritingJob::Work work);
    /// Lists each job of `runner` that takes more than a moment. `runner` must last as long as the window.
    void follow(JobRunner& runner, const QString& title);
    [[nodiscard]] bool hasRunningJobs() const;

signals:
    void openRequested(const QString& path);

private:
    void showIfNeeded();

    std::vector<const JobRunner*> followed_;
    QVBoxLayout* rows_ = new QVBoxLayout;
};

}  // namespace shardwright::gui
