#include "app/gui/common/jobs_panel.h"

#include <QDateTime>
#include <QElapsedTimer>
#include <QScrollArea>
#include <algorithm>

#include "app/gui/common/jobs_dialog.h"
#include "app/gui/common/limits.h"
#include "app/gui/common/path_text.h"
#include "app/launch/process.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

constexpr std::chrono::milliseconds job_moment(400);
constexpr std::chrono::minutes long_job(2);
constexpr std::size_t most_job_lines = 5;
/// Of the jobs that have ended and were never dismissed, a new window shows this many of the last days.
constexpr int most_past_rows = 3;
constexpr double past_row_seconds = 3 * 24 * 3600;

std::vector<launch::JobRecord> jobs_to_show(double now) {
    std::vector<launch::JobRecord> jobs;
    int past = 0;
    for (launch::JobRecord& job : launch::list_jobs()) {
        if (job.began > now && job.host == launch::host_name()) continue;  // This window's own.
        const launch::JobStatus status = launch::status_of(job);
        const bool is_news = status.time > now - past_row_seconds && !launch::is_dismissed(job);
        if (status.state == launch::JobState::running || (is_news && ++past <= most_past_rows)) {
            jobs.push_back(std::move(job));
        }
    }
    return jobs;
}

/// Shows a job's progress, and then its outcome.
class JobRow : public QWidget {
public:
    explicit JobRow(const QString& title) {
        dismiss->setObjectName("dismiss job");
        dismiss->hide();
        open->setObjectName("open result");
        open->setProperty("role", "link");
        open->hide();
        details->setObjectName("job details");
        details->setProperty("role", "link");
        news_->addWidget(activity);
        auto* buttons = new QHBoxLayout;
        buttons->setSpacing(12);
        buttons->addWidget(open);
        buttons->addWidget(details);
        buttons->addStretch();
        auto* layout = new QGridLayout(this);
        layout->setContentsMargins({});
        layout->setVerticalSpacing(2);
        layout->setColumnStretch(0, 1);
        QLabel* heading = make_paragraph(title);
        QFont bold = heading->font();
        bold.setWeight(QFont::DemiBold);
        heading->setFont(bold);
        layout->addWidget(heading, 0, 0);
        layout->addWidget(dismiss, 0, 1, Qt::AlignTop);
        layout->addLayout(buttons, 1, 0, 1, 2);
        layout->addLayout(news_, 2, 0, 1, 2);
    }

    /// It is shown here too, since the page may have moved on.
    void showResult(const JobResult& result) {
        for (const MessageCard::Line& line : abridged(result.outcome.news, most_job_lines)) {
            QLabel* label = make_paragraph(line.text, line.tone);
            QStringList remedies;
            for (const Remedy& remedy : line.remedies) remedies << spelled_out(remedy);
            if (!remedies.isEmpty()) label->setToolTip(views::plain_tool_tip(remedies.join('\n')));
            news_->addWidget(label);
        }
        dismiss->show();
        open->setVisible(result.report.written.has_value());
    }

    ActivityBar* const activity = new ActivityBar(Qt::Vertical);
    QPushButton* const dismiss = make_cross_button(JobsPanel::tr("Dismiss"));
    QPushButton* const open = new QPushButton(JobsPanel::tr("Open the result"));
    QPushButton* const details = new QPushButton(JobsPanel::tr("Details"));

private:
    QVBoxLayout* news_ = new QVBoxLayout;
};

}  // namespace

JobsPanel::JobsPanel(QWidget* parent) : QWidget(parent) {
    setObjectName("jobs");
    auto* content = new QWidget;
    content->setLayout(rows_);
    rows_->setContentsMargins(12, 12, 12, 12);
    rows_->setSpacing(12);
    rows_->addWidget(make_section_title(tr("Jobs")));
    rows_->addStretch();
    auto* scroller = new QScrollArea;
    scroller->setFrameShape(QFrame::NoFrame);
    scroller->setWidgetResizable(true);
    scroller->setFocusPolicy(Qt::NoFocus);
    scroller->setWidget(content);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(scroller);
    hide();
    const double now = static_cast<double>(QDateTime::currentMSecsSinceEpoch()) / 1000;
    finder_.start([now](Progress&) { return jobs_to_show(now); },
                  [this](const std::vector<launch::JobRecord>& jobs) {
                      for (auto job = jobs.rbegin(); job != jobs.rend(); ++job) {
                          addRow(views::shown(job->order.title), [found = *job] { return found; });
                      }
                  },
                  [](const Error&) {});
}

JobFollower& JobsPanel::start(const QString& title, OrderMaker make_order, QWidget* page) {
    const auto launch_it = [make_order = std::move(make_order), title = title.toStdString()] {
        launch::JobOrder order = make_order();
        order.title = title;
        return launch::start_job(order);
    };
    return addRow(title, launch_it, page);
}

JobFollower& JobsPanel::addRow(const QString& title, JobFollower::Source source, QWidget* page) {
    auto* job = new JobFollower(std::move(source), page != nullptr ? page : this);
    auto* row = new JobRow(title);
    followers_.push_back(job);
    rows_->insertWidget(1, row);
    row->activity->follow(*job);
    row->setVisible(page == nullptr);
    showIfNeeded();
    QTimer::singleShot(job_moment, job, [this, job, row] {
        if (!job->isRunning()) return;
        row->show();
        showIfNeeded();
    });

    const auto dismiss = [this, job, row] {
        if (const std::optional<launch::JobRecord>& record = job->record()) {
            chores_.post([dismissed = *record] { launch::dismiss_job(dismissed); });
        }
        std::erase(followers_, job);
        row->hide();
        row->deleteLater();
        job->deleteLater();
        showIfNeeded();
    };
    QElapsedTimer since_start;
    since_start.start();
    connect(job, &JobFollower::ended, row, [=, has_page = page != nullptr](const SharedResult& result) {
        if (has_page && std::chrono::milliseconds(since_start.elapsed()) < long_job) return dismiss();
        row->showResult(*result);
        row->details->setVisible(job->record().has_value());
    });
    connect(row->dismiss, &QPushButton::clicked, job, dismiss);
    connect(row->details, &QPushButton::clicked, job,
            [this, job] { showList(job->record().value_or(launch::JobRecord()).folder); });
    connect(row->open, &QPushButton::clicked, job, [this, job] {
        const launch::JobOrder order = job->record().value_or(launch::JobRecord()).order;
        emit openRequested(from_path(std::filesystem::path(order.working_folder) / order.target));
    });
    return *job;
}

QWidget* JobsPanel::makeButtons() {
    auto* all = new QPushButton(tr("Jobs…"));
    all->setObjectName("all jobs");
    all->setProperty("role", "link");
    all->setShortcut(Qt::CTRL | Qt::Key_J);
    all->setToolTip(tr("Running and past jobs, of this window and of others (Ctrl+J)"));
    connect(all, &QPushButton::clicked, this, [this] { showList({}); });
    auto* both = new QWidget;
    auto* row = new QHBoxLayout(both);
    row->setContentsMargins(8, 0, 8, 0);
    row->setSpacing(16);
    row->addWidget(all);
    row->addWidget(new LimitsButton);
    return both;
}

void JobsPanel::showList(const std::filesystem::path& chosen) {
    if (list_ == nullptr) {
        list_ = new JobsDialog(window());
        connect(list_, &JobsDialog::repetitionWanted, this, [this](const launch::JobOrder& order) {
            start(QString::fromStdString(order.title), [order] { return order; });
        });
    }
    list_->showJob(chosen);
}

void JobsPanel::follow(JobRunner& runner, const QString& title) {
    followed_.push_back(&runner);
    auto* row = new QWidget;
    auto* layout = new QVBoxLayout(row);
    layout->setContentsMargins({});
    layout->addWidget(make_paragraph(title));
    layout->addWidget(new ActivityBar(runner, Qt::Vertical));
    rows_->insertWidget(1, row);
    row->hide();
    auto* delay = new QTimer(row);
    delay->setSingleShot(true);
    const auto refresh = [this, row, &runner] {
        row->setVisible(runner.isRunning());
        showIfNeeded();
    };
    connect(delay, &QTimer::timeout, row, refresh);
    connect(&runner, &JobRunner::runningChanged, row,
            [&runner, delay, refresh] { runner.isRunning() ? delay->start(job_moment) : refresh(); });
}

void JobsPanel::showIfNeeded() {
    // The title comes first, and a stretch last.
    bool has_row = false;
    for (int i = 1; i + 1 < rows_->count(); ++i) has_row = has_row || !rows_->itemAt(i)->widget()->isHidden();
    setVisible(has_row);
}

bool JobsPanel::hasRunningJobs() const {
    return finder_.isRunning() || hasJobsThatEndWithTheWindow() ||
           std::ranges::any_of(followers_, &JobFollower::isRunning);
}

bool JobsPanel::hasJobsThatEndWithTheWindow() const {
    return std::ranges::any_of(followed_, &JobRunner::isRunning);
}

}  // namespace shardwright::gui
