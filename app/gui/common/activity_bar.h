#pragma once

#include <QProgressBar>

#include "app/gui/common/job_runner.h"
#include "app/gui/common/widgets.h"

namespace shardwright::gui {

class JobFollower;

/// A job's progress and time left, and a button that cancels it. It hides itself while there is no job.
class ActivityBar : public QWidget {
    Q_OBJECT

public:
    /// The bar and the text are side by side, or one above the other.
    explicit ActivityBar(Qt::Orientation orientation, QWidget* parent = nullptr);
    /// Shows each job of `runner`.
    ActivityBar(JobRunner& runner, Qt::Orientation orientation, QWidget* parent = nullptr);

    /// Shows this job until it ends.
    void follow(JobFollower& job);

private:
    void showProgress(const Progress::Snapshot& now);

    QChar separator_;  ///< Between the stage and its figures.
    QTimer ticker_;
    QProgressBar* bar_ = new QProgressBar;
    QPushButton* cancel_ = make_cross_button(tr("Cancel"));
    QLabel* status_ = make_label({}, Tone::muted);
};

}  // namespace shardwright::gui
