#include "app/gui/common/jobs_panel.h"

#include <QScrollArea>
#include <algorithm>

#include "app/gui/common/path_text.h"
#include "views/text.h"

namespace shardwright::gui {

using views::shown;

WritingJob::WritingJob(const QString& title, const std::filesystem::path& target, Work work, QWidget* parent)
    : QWidget(parent) {
    const std::filesystem::path name = (target / "").parent_path().filename();
    dismiss_->setObjectName("dismiss job");
    dismiss_->hide();
    open_->setObjectName("open result");
    open_->hide();
    news_->addWidget(new ActivityBar(runner_, Qt::Vertical));
    auto* layout = new QGridLayout(this);
    layout->setContentsMargins({});
    layout->setVerticalSpacing(5);
    layout->setColumnStretch(0, 1);
    layout->addWidget(make_paragraph(title.arg(shown(name.string()))), 0, 0);
    layout->addWidget(dismiss_, 0, 1, Qt::AlignTop);
    layout->addWidget(open_, 1, 0, Qt::AlignLeft);
    layout->addLayout(news_, 2, 0, 1, 2);

    connect(dismiss_, &QPushButton::clicked, this, &WritingJob::dismissed);
    connect(open_, &QPushButton::clicked, this, [this, path = from_path(target)] { emit openRequested(path); });
    runner_.start(
        std::move(work),
        [this](const Outcome& outcome) {
            Lines all = outcome.news;
            all.insert(all.end(), outcome.notes.begin(), outcome.notes.end());
            end(outcome.news, {all}, true);
        },
        [this](const Error& error) {
            const Lines cancelled{{tr("Cancelled. The target is as it was before."), Tone::muted}};
            if (error.kind() == ErrorKind::cancelled) return end(cancelled, {cancelled}, false);
            const Lines refusal = refusal_lines(error);
            end(refusal, {{}, refusal}, false);
        });
}

void WritingJob::end(const Lines& news, const Statement& statement, bool has_succeeded) {
    // They are shown here too, since the page may have moved on.
    for (const MessageCard::Line& line : news) {
        QLabel* label = make_paragraph(line.text, line.tone);
        QStringList remedies;
        for (const Remedy& remedy : line.remedies) remedies << spelled_out(remedy);
        if (!remedies.isEmpty()) label->setToolTip(views::plain_tool_tip(remedies.join('\n')));
        news_->addWidget(label);
    }
    dismiss_->show();
    open_->setVisible(has_succeeded);
    emit ended(statement, has_succeeded);
}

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
}

const WritingJob* JobsPanel::start(const QString& title, const std::filesystem::path& target, WritingJob::Work work) {
    auto* job = new WritingJob(title, target, std::move(work));
    connect(job, &WritingJob::openRequested, this, &JobsPanel::openRequested);
    connect(job, &WritingJob::dismissed, this, [this, job] {
        job->hide();
        job->deleteLater();
        showIfNeeded();
    });
    rows_->insertWidget(1, job);
    show();
    job->show();
    return job;
}

void JobsPanel::follow(JobRunner& runner, const QString& title) {
    constexpr std::chrono::milliseconds moment(400);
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
            [&runner, delay, moment, refresh] { runner.isRunning() ? delay->start(moment) : refresh(); });
}

void JobsPanel::showIfNeeded() {
    // The title comes first, and a stretch last.
    bool has_row = false;
    for (int i = 1; i + 1 < rows_->count(); ++i) has_row = has_row || !rows_->itemAt(i)->widget()->isHidden();
    setVisible(has_row);
}

bool JobsPanel::hasRunningJobs() const {
    return std::ranges::any_of(followed_, &JobRunner::isRunning) ||
           std::ranges::any_of(findChildren<WritingJob*>(), &WritingJob::isRunning);
}

}  // namespace shardwright::gui
