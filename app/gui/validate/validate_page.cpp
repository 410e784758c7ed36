#include "app/gui/validate/validate_page.h"

#include <QFileDialog>
#include <mutex>

#include "app/gui/common/activity_bar.h"
#include "app/gui/common/disposal.h"
#include "app/gui/common/fields.h"
#include "app/gui/common/path_text.h"
#include "app/launch/mpi_launcher.h"
#include "core/storage/local/staged_target.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using api::RankEvent;
using api::ValidateReport;
using api::ValidateRequest;
using views::shown;

constexpr std::chrono::milliseconds arrival_tick(100);
constexpr std::size_t most_remarks = 2;

struct ReportKind {
    const char* filter;
    const char* suffix;
    std::string (*render)(const ValidateReport&);
};

constexpr std::array<ReportKind, 3> report_kinds{{{"Text (*.txt)", "txt", api::report_as_text},
                                                  {"JSON (*.json)", "json", api::report_as_json},
                                                  {"JUnit XML (*.xml)", "xml", api::report_as_junit}}};

/// By the file's suffix, or else as text.
void write_report(const ValidateReport& report, const QString& path) {
    const auto* kind = std::ranges::find_if(report_kinds, [&](const ReportKind& each) {
        return path.endsWith(QString(".") + each.suffix, Qt::CaseInsensitive);
    });
    const std::string text = (kind == report_kinds.end() ? report_kinds.front() : *kind).render(report);
    write_whole_file(to_path(path), text);
}

/// "7 passed · 1 failed · 2 skipped · 8 ranks on cpu over mpi · 3.1 s"
QString circumstances_of(const ValidateReport& report) {
    QStringList parts;
    for (const auto& [status, words] : {std::pair(CheckStatus::pass, ValidatePage::tr("%1 passed")),
                                        std::pair(CheckStatus::fail, ValidatePage::tr("%1 failed")),
                                        std::pair(CheckStatus::warn, ValidatePage::tr("%1 with warnings")),
                                        std::pair(CheckStatus::skip, ValidatePage::tr("%1 skipped"))}) {
        if (const auto count = std::ranges::count(report.checks, status, &Check::status)) parts << words.arg(count);
    }
    if (!report.phases.empty() && report.transport != "unknown") {
        parts << ValidatePage::tr("%1 on %2 over %3")
                     .arg(shown(counted(report.ranks, "rank")), shown(report.device).toUpper(),
                          shown(report.transport).toUpper());
    }
    return (parts << shown(format_duration(report.seconds))).join(" · ");
}

}  // namespace

/// Holds what the job has told until the page next looks.
class ValidatePage::Inbox {
public:
    struct News {
        std::vector<std::shared_ptr<const Check>> checks;
        std::vector<RankEvent> events;
    };

    void put(const Check& check) {
        auto copy = share_off_thread(check);
        const std::scoped_lock lock(mutex_);
        news_.checks.push_back(std::move(copy));
    }

    void put(const RankEvent& event) {
        const std::scoped_lock lock(mutex_);
        news_.events.push_back(event);
    }

    [[nodiscard]] News take() {
        const std::scoped_lock lock(mutex_);
        return std::exchange(news_, {});
    }

private:
    std::mutex mutex_;
    News news_;
};

ValidatePage::ValidatePage(JobsPanel& jobs, QWidget* parent) : QWidget(parent) {
    jobs.follow(validator_, tr("Validate"));
    set_background(*this, "page");
    make_main_action(*run_, "run");
    export_->setObjectName("export report");
    summary_->setObjectName("validate summary");
    summary_->setRemedyActions([this](const Remedy& remedy) { return form_->options().action_for(remedy); });
    verdict_->setObjectName("validate verdict");
    verdict_->setWordWrap(false);
    circumstances_->setObjectName("circumstances");
    circumstances_->setMinimumWidth(1);
    table_->setObjectName("checks");
    invitation_->setAlignment(Qt::AlignCenter);
    form_checker_.setPause(typing_pause);
    auto* status = new QHBoxLayout;
    status->setSpacing(12);
    status->addWidget(verdict_);
    status->addWidget(circumstances_, 1);
    status->addWidget(new ActivityBar(validator_, Qt::Horizontal), 100);
    status->addStrut(run_->sizeHint().height());
    auto* results = new QVBoxLayout(results_);
    results->setContentsMargins({});
    results->setSpacing(2);
    results->addLayout(status);
    results->addWidget(make_splitter(Qt::Vertical, {table_, ranks_}, {5400, 4600}), 1);
    auto* column = new QVBoxLayout;
    column->setContentsMargins(16, 12, 16, 0);
    column->setSpacing(8);
    column->addWidget(form_);
    column->addWidget(summary_);
    column->addWidget(invitation_, 1);
    column->addWidget(results_, 1);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addLayout(column, 1);
    layout->addWidget(command_);

    connect(form_, &ValidateForm::changed, this, &ValidatePage::checkForm);
    connect(run_, &QPushButton::clicked, this, &ValidatePage::run);
    connect(export_, &QPushButton::clicked, this, &ValidatePage::exportReport);
    connect(&ticker_, &QTimer::timeout, this, &ValidatePage::showArrivals);
    connect(table_, &views::CheckTable::findingChosen, this, [this](const Finding& finding) {
        if (validated_place_) emit findingChosen(*validated_place_, finding);
    });
    checkForm();
}

void ValidatePage::checkForm() {
    const auto complain = [this](const Error& error) {
        complaints_ = refusal_lines(error);
        refresh();
    };
    form_checker_.abandon();
    command_now_.clear();
    std::optional<ValidateRequest> request;
    try {
        request = form_->request();
    } catch (const Error& error) {
        return complain(error);
    }
    const bool has_ranks = request && request->round_trips.is_wanted();
    // The options of a round trip name the device already.
    if (request) command_now_ = api::command_line(*request) + (has_ranks ? "" : form_->device().argument());
    if (request && has_ranks) {
        // The last complaint stays until then, or it would blink at each key. A suite or rules may have to be read.
        form_checker_.start(
            [trips = request->round_trips](Progress&) {
                launch::require_valid(trips);
                return Lines();
            },
            [this](const Lines& none) {
                complaints_ = none;
                refresh();
            },
            complain);
    } else {
        complaints_.clear();
    }
    refresh();
}

void ValidatePage::outdate(const std::filesystem::path& opened) {
    if (!report_ || !validated_place_ || validated_place_->opened() != opened) return;
    verdict_->setText(tr("Out of date"));
    set_tone(*verdict_, Tone::muted);
    remarks_ = {outdated_results_line(opened)};
    refresh();
}

void ValidatePage::refresh() {
    Lines lines = complaints_;
    lines.insert(lines.end(), remarks_.begin(), remarks_.end());
    if (!validated_.empty() && command_now_ != validated_) lines.push_back(stale_results_line(validated_));
    summary_->setLines(lines);
    command_->setCommand(command_now_);
    run_->setEnabled(!command_now_.empty() && complaints_.empty() && !validator_.isRunning());
    export_->setEnabled(report_ != nullptr);
    invitation_->setText(
        command_now_.empty() && complaints_.empty()
            ? tr("Choose a checkpoint, or give a synthetic state's size under Options.")
            : tr("Press Run to check the files, the checksums and the values.\nWith two layouts, real "
                 "ranks also save it in one and load it in the other. The checkpoint is never changed."));
    invitation_->setVisible(validated_.empty());
    results_->setVisible(!validated_.empty());
}

void ValidatePage::run() {
    const std::optional<ValidateRequest> request = form_->request();
    if (!request) return;
    validated_ = command_now_;
    validated_place_ = form_->place();
    report_ = nullptr;
    remarks_.clear();
    checks_->reset(form_->canBeBrowsed());
    ranks_->clear();
    ranks_->setVisible(request->round_trips.is_wanted());
    verdict_->setText(tr("Checking…"));
    set_tone(*verdict_, Tone::plain);
    circumstances_->clear();
    inbox_ = std::make_shared<Inbox>();
    ticker_.start(arrival_tick);
    validator_.start(
        [asked = *request, device = form_->device(), inbox = inbox_](Progress& progress) {
            ValidateRequest placed = asked;
            // Ranks may have a GPU where this machine has none.
            if (!asked.round_trips.is_wanted()) placed.engine = device.engine();
            const auto tell = [&](const auto& news) { inbox->put(news); };
            return share_off_thread(api::validate(placed, progress, &launch::mpi_launcher, tell, tell));
        },
        [this](const auto& report) { finish(report); }, [this](const Error& error) { fail(error); });
    const bool had_focus = run_->hasFocus();
    refresh();
    if (had_focus) table_->setFocus();
}

void ValidatePage::showArrivals() {
    const Inbox::News news = inbox_->take();
    for (const std::shared_ptr<const Check>& check : news.checks) checks_->add(check);
    if (!news.checks.empty()) table_->showWhatMatters();
    ranks_->follow(news.events);
}

void ValidatePage::stop() {
    ticker_.stop();
    showArrivals();
    ranks_->stop();
}

void ValidatePage::finish(const std::shared_ptr<const ValidateReport>& report) {
    stop();
    report_ = report;
    add_notices(remarks_, report->notices);
    remarks_ = abridged(std::move(remarks_), most_remarks);
    const bool has_warnings = std::ranges::count(report->checks, CheckStatus::warn, &Check::status) > 0;
    verdict_->setText(!report->is_ok ? tr("Failed") : has_warnings ? tr("Passed, with warnings") : tr("Passed"));
    set_tone(*verdict_, !report->is_ok ? Tone::bad : has_warnings ? Tone::warning : Tone::good);
    circumstances_->setText(circumstances_of(*report));
    refresh();
}

void ValidatePage::fail(const Error& error) {
    stop();
    verdict_->setText(tr("Not finished"));
    set_tone(*verdict_, Tone::warning);
    if (error.kind() == ErrorKind::cancelled) {
        remarks_ = {{tr("Cancelled, so not everything was checked."), Tone::warning}};
    } else {
        remarks_ = refusal_lines(error);
        if (checks_->rowCount({}) == 0) validated_.clear();
    }
    refresh();
}

void ValidatePage::exportReport() {
    QFileDialog dialog(this, tr("Export the report"), "validation");
    dialog.setAcceptMode(QFileDialog::AcceptSave);
    QStringList filters;
    for (const ReportKind& kind : report_kinds) filters << kind.filter;
    dialog.setNameFilters(filters);
    dialog.setDefaultSuffix(report_kinds.front().suffix);
    connect(&dialog, &QFileDialog::filterSelected, &dialog,
            [&](const QString& filter) { dialog.setDefaultSuffix(report_kinds.at(filters.indexOf(filter)).suffix); });
    if (dialog.exec() != QDialog::Accepted) return;
    const auto remark = [this](const MessageCard::Line& line) {
        remarks_ = {line};
        refresh();
    };
    exporter_.start(
        [report = report_, path = dialog.selectedFiles().value(0)](Progress&) {
            write_report(*report, path);
            return path;
        },
        [remark](const QString& path) { remark({tr("Saved %1").arg(path), Tone::good}); },
        [remark](const Error& error) { remark({shown(error.what()), Tone::bad}); });
}

}  // namespace shardwright::gui
