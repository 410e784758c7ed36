#include "app/gui/merge/merge_page.h"

#include <algorithm>

#include "app/gui/common/disposal.h"
#include "app/gui/common/fields.h"
#include "app/launch/mpi_launcher.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using api::MergePreview;
using api::MergeRequest;
using views::shown;

/// More weights than this are read for their figures only on request.
constexpr std::int64_t most_bytes_measured_unasked = 2 * gibibyte;

std::int64_t adapted_bytes(const lora::Report& report) {
    std::int64_t bytes = 0;
    for (const lora::WeightReport& weight : report.weights) bytes += volume(weight.shape) * width_of(weight.dtype);
    return bytes;
}

/// Call it in a job.
MergeRequest on_device(MergeRequest request, const NamedDevice& device) {
    request.output.engine = device.engine();
    return request;
}

void add_by_severity(Lines& lines, const Diagnostics& notices) {
    for (const Diagnostic& notice : notices) {
        lines.push_back({shown(notice.text), notice.severity == Severity::note ? Tone::muted : Tone::warning});
    }
}

Lines verdict_lines(const lora::Report& report) {
    const QString counts =
        MergePage::tr("%1 matched · %2 untouched")
            .arg(shown(counted(report.weights.size(), "weight")), shown(counted(report.untouched, "tensor")));
    Lines lines{{counts}};
    if (report.overall) {
        lines.push_back(
            {MergePage::tr("The update is %1 of their size, and rounding loses %2 of it")
                 .arg(views::percent_text(report.overall->update), views::percent_text(report.overall->lost))});
    }
    if (!report.unmergeable.empty()) {
        lines.push_back({MergePage::tr("No fit for %1, so nothing can be merged.")
                             .arg(shown(counted(report.unmergeable.size(), "adapter tensor"))),
                         Tone::bad});
    }
    add_by_severity(lines, report.notices);
    return lines;
}

}  // namespace

MergePage::MergePage(JobsPanel& jobs, QWidget* parent) : QWidget(parent), jobs_(jobs) {
    set_background(*this, "page");
    summary_->setObjectName("plan summary");
    make_main_action(*merge_, "merge");
    for (JobRunner* runner : {&previewer_, &planner_}) runner->setPause(typing_pause);
    auto* settings = new QWidget;
    auto* column = new QVBoxLayout(settings);
    column->setContentsMargins({});
    column->addWidget(form_);
    auto* inset = new QVBoxLayout;
    inset->setContentsMargins(16, 0, 16, 0);
    inset->addWidget(summary_);
    column->addLayout(inset);
    column->addStretch();
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(make_splitter(Qt::Horizontal, {above_action(settings, merge_), makeResultSide()}, {690, 1310}),
                      1);
    layout->addWidget(command_);

    connect(base_box_, &PlaceBox::placeChanged, this, &MergePage::openBase);
    connect(form_, &OutputForm::changed, this, &MergePage::refresh);
    connect(adapters_, &AdapterList::changed, this, &MergePage::refresh);
    connect(measure_, &QPushButton::clicked, this, &MergePage::measure);
    connect(merge_, &QPushButton::clicked, this, &MergePage::merge);
}

QWidget* MergePage::makeResultSide() {
    verdict_->setObjectName("verdict");
    invitation_->setObjectName("merge invitation");
    invitation_->setAlignment(Qt::AlignCenter);
    measure_->setObjectName("measure");
    measure_->hide();
    auto* side = new QWidget;
    auto* column = new QVBoxLayout(side);
    column->setContentsMargins(16, 14, 16, 0);
    column->addWidget(verdict_);
    column->addWidget(measure_, 0, Qt::AlignLeft);
    column->addWidget(new ActivityBar(measurer_, Qt::Horizontal));
    column->addWidget(invitation_, 1);
    column->addWidget(panel_, 1);
    column->addStretch();
    return side;
}

void MergePage::offer(const SharedDocument& document) {
    if (document->looks_like_adapter) return adapters_->add(document->checkpoint().label);
    if (base_box_->place()) return;
    base_ = document;
    base_box_->setPlace(document->place);
}

void MergePage::openBase() {
    opener_.abandon();
    const std::optional<Place> place = base_box_->place();
    if (base_ && base_->place != place) base_ = nullptr;
    if (!base_ && place) {
        opener_.start([place = *place](Progress& progress) { return open_document(place, progress); },
                      [this](const SharedDocument& document) { form_->setSource(base_ = document); },
                      [this](const Error& error) { setVerdict({{shown(error.what()), Tone::bad}}); });
    }
    form_->setSource(base_);
}

MergeRequest MergePage::request() const {
    return {form_->request(), adapters_->requests()};
}

void MergePage::showEvent(QShowEvent* /*event*/) {
    if (is_stale_) refresh();
}

void MergePage::refresh() {
    ++revision_;
    planner_.abandon();
    merge_->setEnabled(false);
    is_stale_ = !isVisible();
    if (is_stale_) return;
    if (base_ && !adapters_->requests().empty()) {
        command_->setCommand(api::command_line(request()) + form_->device().argument());
        preview(request());
        return plan(request());
    }
    for (JobRunner* runner : {&previewer_, &measurer_}) runner->abandon();
    previewed_.clear();
    command_->setCommand({});
    summary_->setLines({});
    measure_->hide();
    panel_->showPreview(nullptr);
    refusal_.clear();
    setVerdict({});
    invitation_->show();
}

void MergePage::setVerdict(Lines lines) {
    verdict_lines_ = lines;
    // What is wrong with the adapters stops the plan too, and need not be said twice.
    if (!refusal_.isEmpty() && std::ranges::count(lines, Tone::bad, &MessageCard::Line::tone) == 0) {
        lines.push_back({refusal_, Tone::bad});
    }
    verdict_->setLines(lines);
    invitation_->hide();
}

void MergePage::preview(const MergeRequest& request) {
    MergeRequest essence{{request.output.source, {}}, request.adapters};
    essence.output.dtype = request.output.dtype;
    if (std::exchange(previewed_, api::command_line(essence)) == api::command_line(essence)) return;
    measurer_.abandon();
    measure_->hide();
    if (verdict_lines_.empty()) setVerdict({{tr("Matching the adapters with the base…"), Tone::muted}});
    previewer_.start([essence](Progress&) { return share_off_thread(api::preview_merge(essence)); },
                     [this](const std::shared_ptr<const MergePreview>& preview) {
                         panel_->showPreview(preview);
                         setVerdict(verdict_lines(preview->report));
                         if (!preview->report.unmergeable.empty()) return;
                         adapted_bytes(preview->report) <= most_bytes_measured_unasked ? measure() : measure_->show();
                     },
                     [this](const Error& error) {
                         panel_->showPreview(nullptr);
                         setVerdict({{shown(error.what()), Tone::bad}});
                     });
}

void MergePage::plan(MergeRequest request) {
    request.output.dry_run = true;
    planner_.start(
        [request](Progress& progress) {
            const api::MergeReport report = api::run_merge(request, progress, &api::mpi_launcher);
            Lines lines = plan_lines(report.output);
            add_by_severity(lines, report.merge.notices);
            return lines;
        },
        [this](const Lines& lines) {
            summary_->setLines(lines);
            refusal_.clear();
            setVerdict(verdict_lines_);
            merge_->setEnabled(true);
        },
        [this](const Error& error) {
            summary_->setLines({});
            refusal_ = shown(error.what());
            setVerdict(verdict_lines_);
        });
}

void MergePage::measure() {
    measure_->hide();
    measurer_.start([request = request(), device = form_->device()](
                        Progress& progress) { return api::measure_merge(on_device(request, device), progress); },
                    [this](const lora::Report& report) { showReport(report); },
                    [this](const Error& error) {
                        measure_->show();
                        if (error.kind() != ErrorKind::cancelled) {
                            setVerdict({{shown(error.what()), Tone::bad}});
                        }
                    });
}

void MergePage::showReport(const lora::Report& report) {
    measure_->hide();
    panel_->showReport(report);
    setVerdict(verdict_lines(report));
}

void MergePage::merge() {
    merge_->clearFocus();  // Or being disabled would pass it on, as Tab does.
    merge_->setEnabled(false);
    summary_->setLines({{tr("Merging in the background. The target appears when it is complete.")}});
    const auto report = std::make_shared<lora::Report>();
    const WritingJob* job = jobs_.start(
        tr("Merge into %1"), request().output.target,
        [request = request(), device = form_->device(), report](Progress& progress) {
            const api::MergeReport merged = api::run_merge(on_device(request, device), progress, &api::mpi_launcher);
            *report = merged.merge;
            Outcome outcome = outcome_lines(merged.output);
            outcome.news.insert(outcome.news.begin(), {shown(api::outcome_of(merged.merge)), Tone::good});
            return outcome;
        });
    connect(job, &WritingJob::ended, this,
            [this, report, revision = revision_](const Lines& lines, bool has_succeeded) {
                if (revision != revision_) return;
                summary_->setLines(lines);
                merge_->setEnabled(!has_succeeded);
                if (has_succeeded) showReport(*report);
            });
}

}  // namespace shardwright::gui
