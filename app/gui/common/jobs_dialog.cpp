#include "app/gui/common/jobs_dialog.h"

#include <QDateTime>
#include <algorithm>

#include "core/base/units.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

std::pair<std::string, Tone> word_for(const launch::JobStatus& status, bool writes) {
    using enum launch::JobState;
    switch (status.state) {
        case running:
            return {status.progress.total > 0 ? fmt::format("running, {:.0f}%", 100 * status.progress.fraction())
                                              : "running",
                    Tone::accent};
        case silent: return {"no word", Tone::warning};
        case succeeded: return {writes ? "written" : "passed", Tone::plain};
        case failed: return {"failed", Tone::bad};
        case refused: return {"refused", Tone::bad};
        case cancelled: return {"cancelled", Tone::muted};
        case died: break;
    }
    return {"died", Tone::bad};
}

QString date_of_job(double time) {
    return views::time_text(QDateTime::fromSecsSinceEpoch(static_cast<qint64>(time)));
}

TextRow row_of_job(const launch::JobRecord& job, const launch::JobStatus& status) {
    const auto [word, tone] = word_for(status, !job.order.target.empty());
    const double seconds = std::max(status.time - job.began, 0.0);
    return {{{job.order.title},
             {word},
             {job.host},
             {date_of_job(job.began).toStdString(), job.began},
             {format_duration(seconds), seconds}},
            tone};
}

QString sentence_about(const launch::JobRecord& job, const launch::JobStatus& status) {
    const QString host = views::shown(job.host);
    switch (status.state) {
        case launch::JobState::running:
            return JobsDialog::tr("Process %1 on %2: %3 %4")
                .arg(QString::number(status.process), host, views::shown(status.progress.stage),
                     views::shown(status.progress.describe()));
        case launch::JobState::silent:
            return JobsDialog::tr("Last heard from on %1. Only a window on %2 can tell whether it still runs.")
                .arg(date_of_job(status.time), host);
        case launch::JobState::died:
            return JobsDialog::tr("Its process died without a word: it was killed, or %1 went down.").arg(host);
        default: return JobsDialog::tr("It ran in %1").arg(views::shown(job.order.working_folder));
    }
}

}  // namespace

JobsDialog::JobsDialog(QWidget* parent)
    : QDialog(parent),
      table_(new TextTable(tr("Job list"), {{tr("Job")},
                                            {tr("State"), "running, 100%"},
                                            {tr("Machine"), "login-node-01"},
                                            {tr("Started"), "0000-00-00 00:00"},
                                            {tr("Time"), "00 min 00 s"}})) {
    setWindowTitle(tr("Jobs"));
    set_background(*this, "page");
    state_->setObjectName("job state");
    output_->setObjectName("job output");
    output_->setAccessibleName(tr("What the command printed"));
    output_->setReadOnly(true);
    output_->setFrameShape(QFrame::NoFrame);
    output_->setPlaceholderText(tr("Its report appears here."));
    set_background(*output_, "card");
    set_fixed_font(*output_, 0.92);
    cancel_->setObjectName("cancel job");
    again_->setObjectName("run again");
    again_->setToolTip(tr("The same command on this machine, but it replaces nothing"));
    command_->offerScript();
    auto* actions = new QHBoxLayout;
    actions->addWidget(state_, 1);
    actions->addWidget(cancel_);
    actions->addWidget(again_);
    auto* details = new QWidget;
    auto* column = new QVBoxLayout(details);
    column->setContentsMargins(0, 10, 0, 0);
    column->addLayout(actions);
    column->addWidget(output_, 1);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    auto* inset = new QVBoxLayout;
    inset->setContentsMargins(16, 8, 16, 0);
    inset->addWidget(make_splitter(Qt::Vertical, {table_, details}, {2000, 3000}));
    layout->addLayout(inset, 1);
    layout->addWidget(command_);
    // Or Enter in the list would press the first of them.
    for (QPushButton* button : findChildren<QPushButton*>()) button->setAutoDefault(false);
    resize(QSize(900, 600).boundedTo(parent->size() * 0.92));

    connect(&ticker_, &QTimer::timeout, this, [this] {
        if (!isVisible()) return ticker_.stop();
        if (!looker_.isRunning()) look();
    });
    connect(table_, &TextTable::rowChosen, this, [this](std::size_t row) {
        chosen_ = jobs_.at(row).record.folder;
        showChosen();
        look();
    });
    connect(cancel_, &QPushButton::clicked, this, [this] {
        const auto work = [job = chosen()->record](Progress&) {
            launch::cancel_job(job);
            return true;
        };
        canceller_.start(
            work, [this](bool) { look(); },
            [this](const Error& error) { output_->setPlainText(views::shown(error.what())); });
    });
    connect(again_, &QPushButton::clicked, this, [this] {
        emit repetitionWanted(chosen()->record.order.again());
        close();  // The sidebar shows how it goes.
    });
    showChosen();
}

void JobsDialog::showJob(const std::filesystem::path& folder) {
    chosen_ = folder;
    showChosen();
    look();
    ticker_.start(std::chrono::seconds(1));
    show();
    raise();
    activateWindow();
}

void JobsDialog::look() {
    const auto work = [folder = chosen_](Progress&) {
        std::vector<Listed> jobs;
        for (launch::JobRecord& job : launch::list_jobs()) {
            launch::JobStatus status = launch::status_of(job);
            const bool is_chosen = folder.empty() ? jobs.empty() : job.folder == folder;
            std::string output = is_chosen ? launch::output_of(job) : "";
            jobs.push_back({std::move(job), std::move(status), std::move(output)});
        }
        return jobs;
    };
    looker_.start(
        work, [this](std::vector<Listed>& jobs) { showJobs(std::move(jobs)); },
        [this](const Error& error) { state_->setText(views::shown(error.what())); });
}

void JobsDialog::showJobs(std::vector<Listed> jobs) {
    jobs_ = std::move(jobs);
    if (chosen_.empty() && !jobs_.empty()) chosen_ = jobs_.front().record.folder;
    TextRows rows;
    rows.reserve(jobs_.size());
    for (const Listed& job : jobs_) rows.push_back(row_of_job(job.record, job.status));
    if (std::exchange(rows_, rows) != rows) table_->setRows(std::make_shared<const TextRows>(std::move(rows)));
    const Listed* job = chosen();
    table_->choose(job != nullptr ? std::optional<std::size_t>(job - jobs_.data()) : std::nullopt);
    showChosen();
}

const JobsDialog::Listed* JobsDialog::chosen() const {
    const auto found = std::ranges::find(jobs_, chosen_, [](const Listed& job) { return job.record.folder; });
    return found == jobs_.end() ? nullptr : &*found;
}

void JobsDialog::showChosen() {
    const Listed* job = chosen();
    cancel_->setEnabled(job != nullptr && !job->status.has_ended());
    again_->setEnabled(job != nullptr && job->status.state != launch::JobState::running);
    if (job == nullptr) {
        state_->setText(jobs_.empty() ? tr("Conversions, merges and validations are listed here.") : QString());
        output_->clear();
        return command_->setCommand({});
    }
    state_->setText(sentence_about(job->record, job->status));
    QStringList lines;
    for (const std::string_view line : split(job->output, '\n')) lines << views::shown(line);
    // Setting it again would lose the reader's place.
    if (const QString text = lines.join('\n'); text != output_->toPlainText()) output_->setPlainText(text);
    command_->setJob(job->record.order.command.line, [order = job->record.order.again()] { return order; });
}

}  // namespace shardwright::gui
