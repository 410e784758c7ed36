#include "app/gui/common/activity_bar.h"

#include "app/gui/common/job_follower.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

constexpr int bar_steps = 1000;
constexpr std::chrono::milliseconds tick(100);

}  // namespace

ActivityBar::ActivityBar(Qt::Orientation orientation, QWidget* parent)
    : QWidget(parent), separator_(orientation == Qt::Vertical ? u'\n' : u' ') {
    bar_->setTextVisible(false);
    bar_->setAccessibleName(tr("Progress"));
    status_->setMinimumWidth(1);
    status_->setWordWrap(orientation == Qt::Vertical);
    cancel_->setObjectName("cancel");
    auto* layout = new QGridLayout(this);
    layout->setContentsMargins({});
    layout->setVerticalSpacing(0);
    layout->addWidget(bar_, 0, 0);
    layout->addWidget(cancel_, 0, 1);
    layout->setColumnStretch(0, 1);
    if (orientation == Qt::Vertical) {
        layout->addWidget(status_, 1, 0, 1, 2);
    } else {
        status_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
        layout->addWidget(status_, 0, 2);
        layout->setColumnStretch(2, 3);
    }
    hide();
}

ActivityBar::ActivityBar(JobRunner& runner, Qt::Orientation orientation, QWidget* parent)
    : ActivityBar(orientation, parent) {
    connect(cancel_, &QPushButton::clicked, &runner, &JobRunner::cancel);
    connect(&ticker_, &QTimer::timeout, &runner, [this, &runner] { showProgress(runner.snapshot()); });
    connect(&runner, &JobRunner::runningChanged, this, [this, &runner] {
        runner.isRunning() ? ticker_.start(tick) : ticker_.stop();
        showProgress(runner.snapshot());
        setVisible(runner.isRunning());
    });
}

void ActivityBar::follow(JobFollower& job) {
    connect(cancel_, &QPushButton::clicked, &job, &JobFollower::cancel);
    connect(&job, &JobFollower::advanced, this, &ActivityBar::showProgress);
    connect(&job, &JobFollower::ended, this, &QWidget::hide);
    showProgress({});
    show();
}

void ActivityBar::showProgress(const Progress::Snapshot& now) {
    bar_->setRange(0, now.total > 0 ? bar_steps : 0);
    bar_->setValue(static_cast<int>(now.fraction() * bar_steps));
    status_->setText(now.stage.empty()
                         ? tr("Starting…")
                         : (views::shown(now.stage) + separator_ + views::shown(now.describe())).trimmed());
}

}  // namespace shardwright::gui
