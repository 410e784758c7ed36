#include "app/gui/jobs_panel.h"

#include <QScrollArea>
#include <algorithm>

#include "views/text.h"

namespace shardwright::gui {
namespace {

using operations::ConvertReport;
using views::shown;

constexpr int bar_steps = 1000;
constexpr std::chrono::milliseconds tick(100);

}  // namespace

ConversionJob::ConversionJob(const operations::ConvertRequest& request, const SharedDocument& source, QWidget* parent)
    : QWidget(parent) {
    const std::filesystem::path name = (request.target / "").parent_path().filename();
    bar_->setTextVisible(false);
    status_->setObjectName("job status");
    close_->setObjectName("close job");
    close_->setText("✕");
    close_->setAutoRaise(true);
    close_->setToolTip(tr("Cancel"));
    open_->setObjectName("open result");
    open_->hide();
    auto* layout = new QGridLayout(this);
    layout->setContentsMargins({});
    layout->setVerticalSpacing(5);
    layout->setColumnStretch(0, 1);
    layout->addWidget(make_paragraph(tr("Convert to %1").arg(shown(name.string()))), 0, 0);
    layout->addWidget(close_, 0, 1, Qt::AlignTop);
    layout->addWidget(bar_, 1, 0, 1, 2);
    layout->addWidget(status_, 2, 0, 1, 2);
    layout->addWidget(open_, 3, 0, Qt::AlignLeft);

    connect(&ticker_, &QTimer::timeout, this, &ConversionJob::showProgress);
    connect(close_, &QToolButton::clicked, this, [this] { isRunning() ? runner_.cancel() : deleteLater(); });
    connect(open_, &QPushButton::clicked, this, [this, path = from_path(request.target)] { emit openRequested(path); });
    runner_.start(
        [request, source](Progress& progress) {
            // Planned again, since the disk may have changed while the plan was on show.
            progress.begin("Planning");
            const auto prepared = operations::prepare_conversion(request, source->checkpoint());
            return operations::run_conversion(request, prepared, progress);
        },
        [this](const ConvertReport& report) { succeed(report); }, [this](const Error& error) { fail(error); });
    ticker_.start(tick);
    showProgress();
}

void ConversionJob::showProgress() {
    const Progress::Snapshot now = runner_.snapshot();
    bar_->setRange(0, now.total > 0 ? bar_steps : 0);
    bar_->setValue(static_cast<int>(now.fraction() * bar_steps));
    status_->setText(shown(now.stage + " " + now.describe()));
}

void ConversionJob::showOutcome(const QString& text, Tone tone) {
    ticker_.stop();
    bar_->hide();
    status_->setText(text);
    set_tone(*status_, tone);
    close_->setToolTip(tr("Dismiss"));
}

void ConversionJob::succeed(const ConvertReport& report) {
    showOutcome(shown(operations::outcome_of(report)), Tone::good);
    // The page may have moved on, and these were not in the plan that it showed.
    for (const std::string& finding : report.findings) {
        showOutcome(status_->text() + '\n' + shown(finding), Tone::warning);
    }
    open_->show();
    emit succeeded(report);
}

void ConversionJob::fail(const Error& error) {
    const bool is_cancelled = error.kind() == ErrorKind::cancelled;
    showOutcome(is_cancelled ? tr("Cancelled. The target is as it was before.") : shown(error.what()),
                is_cancelled ? Tone::muted : Tone::bad);
    emit failed(status_->text());
}

JobsPanel::JobsPanel(QWidget* parent) : QWidget(parent) {
    auto* content = new QWidget;
    content->setLayout(rows_);
    rows_->setContentsMargins(12, 12, 12, 12);
    rows_->setSpacing(12);
    rows_->addWidget(make_section_title(tr("Jobs")));
    rows_->addStretch();
    auto* scroller = new QScrollArea;
    scroller->setFrameShape(QFrame::NoFrame);
    scroller->setWidgetResizable(true);
    scroller->setWidget(content);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(scroller);
    hide();
}

const ConversionJob* JobsPanel::startConversion(const operations::ConvertRequest& request,
                                                const SharedDocument& source) {
    auto* job = new ConversionJob(request, source);
    connect(job, &ConversionJob::openRequested, this, &JobsPanel::openRequested);
    rows_->insertWidget(1, job);
    show();
    return job;
}

bool JobsPanel::hasRunningJobs() const {
    return std::ranges::any_of(findChildren<ConversionJob*>(), &ConversionJob::isRunning);
}

}  // namespace shardwright::gui
