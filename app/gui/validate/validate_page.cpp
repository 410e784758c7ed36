#include "app/gui/validate/validate_page.h"

#include <QFileDialog>

#include "app/gui/common/fields.h"
#include "app/gui/common/path_text.h"
#include "app/launch/mpi_launcher.h"
#include "converters/api/scanner.h"
#include "core/storage/local/staged_target.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using api::ValidateReport;
using api::ValidateRequest;
using views::shown;

constexpr std::size_t most_remarks_on_checks = 2;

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

/// The faults of a damaged checkpoint are for the checks to tell.
void require_possible(const ValidateRequest& request) {
    launch::require_valid(request.round_trips);
    try {
        launch::require_fit(request.input, request.round_trips);
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::usage) throw;
    }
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

ValidatePage::ValidatePage(Workspace& workspace, JobsPanel& jobs, QWidget* parent)
    : QWidget(parent), workspace_(workspace), jobs_(jobs) {
    command_->offerScript();
    set_background(*this, "page");
    make_main_action(*run_, "run");
    export_->setObjectName("export report");
    summary_->setObjectName("validate summary");
    summary_->setRemedyActions([this](const Remedy& remedy) { return form_->options().action_for(remedy); });
    verdict_->setObjectName("validate verdict");
    verdict_->setWordWrap(false);
    circumstances_->setObjectName("circumstances");
    table_->setObjectName("checks");
    table_->setMinimumHeight(4 * (fontMetrics().height() + 12));
    invitation_->setAlignment(Qt::AlignCenter);
    form_checker_.setPause(typing_pause);
    auto* status = new QHBoxLayout;
    status->setSpacing(12);
    status->addWidget(verdict_);
    status->addWidget(circumstances_, 1);
    status->addWidget(activity_, 100);
    status->addWidget(export_);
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
    connect(&workspace_, &Workspace::filesChanged, this, [this](const Place& place) {
        // A verdict that the workspace keeps was reached after the change.
        const bool still_holds =
            has_given_verdict_ && workspace_.verdictOn(place, Verdict::Source::validate) != nullptr;
        if (!report_ || place != validated_place_ || still_holds) return;
        markOld({tr("The files have changed since the results below, of %1.").arg(views::time_text(ended_)),
                 Tone::warning});
    });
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
    if (request) {
        command_now_ = api::command_line(*request) + form_->device().argument();
        order_now_ = orderMaker(*request);
    }
    if (request && has_ranks) {
        // The last complaint stays until then, or it would blink at each key. The index may have to be read.
        form_checker_.start(
            [asked = *request](Progress&) {
                require_possible(asked);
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
    markOld(outdated_results_line(opened));
}

void ValidatePage::markOld(const MessageCard::Line& why) {
    verdict_->setText(tr("Out of date"));
    set_tone(*verdict_, Tone::muted);
    remarks_ = {why};
    refresh();
}

void ValidatePage::refresh() {
    Lines lines = complaints_;
    lines.insert(lines.end(), remarks_.begin(), remarks_.end());
    if (!validated_.empty() && command_now_ != validated_) lines.push_back(stale_results_line(validated_));
    summary_->setLines(lines);
    command_->setJob(command_now_, order_now_);
    run_->setEnabled(!command_now_.empty() && complaints_.empty() && !is_running_);
    export_->setEnabled(report_ != nullptr);
    invitation_->setText(
        command_now_.empty() && complaints_.empty()
            ? tr("Choose a checkpoint, or give a synthetic state's size under Options.")
            : tr("Press Run to check the files, the checksums and the values.\nWith two layouts, real "
                 "ranks also save it in one and load it in the other. The checkpoint is never changed."));
    invitation_->setVisible(validated_.empty());
    results_->setVisible(!validated_.empty());
}

OrderMaker ValidatePage::orderMaker(const ValidateRequest& request) const {
    const std::optional<Place> place = form_->place();
    const Workspace::Row* row = place ? workspace_.rowOf(*place) : nullptr;
    // The steps of a run are alike in size, and this one may never have been opened.
    const SharedDocument like = row == nullptr ? nullptr : row->document ? row->document : workspace_.current();
    return order_maker(request, form_->device(), like ? like->totals : Totals());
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
    is_running_ = true;
    has_given_verdict_ = false;
    checks_shown_ = 0;

    // The job's thread renews it before anything is read, and has ended when it is next looked at.
    const auto stamp =
        std::make_shared<FileStamp>(validated_place_ ? workspace_.filesOf(*validated_place_) : FileStamp());
    const auto make_order = [stamp, make = order_now_] {
        *stamp = stamp->renewed();
        return make();
    };
    JobFollower& job =
        jobs_.start(tr("Validate %1").arg(validated_place_ ? validated_place_->title() : tr("a synthetic state")),
                    make_order, this);
    // Other names may leave the optimizer out, and an allowed harm is still there.
    const bool is_whole =
        !request->quick && api::takes_all_weights(request->input) && !request->input.selection.weights_only;
    activity_->follow(job);
    connect(&job, &JobFollower::checked, this, &ValidatePage::addCheck);
    connect(&job, &JobFollower::ranksHeard, this, [this](const auto& events) { ranks_->follow(events); });
    connect(&job, &JobFollower::ended, this, [this, is_whole, stamp](const SharedResult& result) {
        finish(result);
        giveVerdict(result, is_whole, *stamp);
    });
    const bool had_focus = run_->hasFocus();
    refresh();
    if (had_focus) table_->setFocus();
}

void ValidatePage::addCheck(const std::shared_ptr<const Check>& check) {
    ++checks_shown_;
    checks_->add(check);
    table_->showWhatMatters();
}

void ValidatePage::finish(const SharedResult& result) {
    is_running_ = false;
    ended_ = QDateTime::currentDateTime();
    ranks_->stop();
    if (const auto& report = result->report.validated) {
        showReport({result, &*report});
    } else {
        verdict_->setText(tr("Not finished"));
        set_tone(*verdict_, Tone::warning);
        remarks_ = result->outcome.news;
        if (checks_shown_ == 0 && result->status.state == launch::JobState::refused) validated_.clear();
    }
    refresh();
}

void ValidatePage::showReport(const std::shared_ptr<const ValidateReport>& report) {
    report_ = report;
    // Those that the job could not tell of at the time, as in a full home.
    while (checks_shown_ < report->checks.size()) addCheck({report, &report->checks[checks_shown_]});
    add_notices(remarks_, report->notices);
    remarks_ = abridged(std::move(remarks_), most_remarks_on_checks);
    for (const std::string& code : report->harms) {
        remarks_.push_back(
            {tr("It fails for the harm %1.").arg(shown(code)), Tone::bad, {{"allow", code, "Accept this harm"}}});
    }
    const bool has_warnings = std::ranges::count(report->checks, CheckStatus::warn, &Check::status) > 0;
    verdict_->setText(!report->is_ok ? tr("Failed") : has_warnings ? tr("Passed, with warnings") : tr("Passed"));
    set_tone(*verdict_, !report->is_ok ? Tone::bad : has_warnings ? Tone::warning : Tone::good);
    circumstances_->setText(circumstances_of(*report) + " · " + views::time_text(ended_));
}

void ValidatePage::giveVerdict(const SharedResult& result, bool is_whole, const FileStamp& stamp) {
    // A fault in a part is one of the whole, but a part that is sound says nothing of the rest.
    has_given_verdict_ = report_ && validated_place_ && (is_whole || result->has_faults);
    if (!has_given_verdict_ || !validated_place_) return;
    const bool has_failed = result->has_faults;
    workspace_.setVerdict(*validated_place_, {.source = Verdict::Source::validate,
                                              .word = has_failed ? tr("failed") : tr("passed"),
                                              .tone = has_failed ? Tone::bad : Tone::good,
                                              .remark = has_failed ? tr("Validate found faults in it.")
                                                                   : tr("Validate found no fault in it."),
                                              .stamp = stamp,
                                              .findings = {result, &result->faults}});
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
