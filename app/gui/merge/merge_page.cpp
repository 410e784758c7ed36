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

Lines verdict_lines(const lora::Report& report) {
    const QString counts =
        MergePage::tr("%1 matched · %2 untouched")
            .arg(shown(counted(report.weights.size(), "weight")), shown(counted(report.untouched, "tensor")));
    Lines lines{{counts}};
    if (report.overall) {
        const auto unbroken = [](double share) { return views::percent_text(share).replace(' ', QChar::Nbsp); };
        lines.push_back({MergePage::tr("The update is %1 of their size, and rounding loses %2 of it")
                             .arg(unbroken(report.overall->update), unbroken(report.overall->lost))});
    }
    if (!report.unmergeable.empty()) {
        lines.push_back({MergePage::tr("No fit for %1, so nothing can be merged.")
                             .arg(shown(counted(report.unmergeable.size(), "adapter tensor"))),
                         Tone::bad});
    }
    add_notices(lines, report.notices);
    return lines;
}

}  // namespace

MergePage::MergePage(JobsPanel& jobs, QWidget* parent)
    : QWidget(parent), flow_(new WriteFlow(*this, jobs, *form_, *merge_, *verdict_)) {
    set_background(*this, "page");
    summary_->setObjectName("plan summary");
    make_main_action(*merge_, "merge");
    command_->offerScript();
    previewer_.setPause(typing_pause);
    for (MessageCard* card : {summary_, verdict_}) {
        card->setRemedyActions([this](const Remedy& remedy) {
            const std::function<void()> action = adapters_->actionFor(remedy);
            return action ? action : form_->actionFor(remedy);
        });
    }
    auto* settings = new QWidget;
    auto* column = new QVBoxLayout(settings);
    column->setContentsMargins({});
    column->addWidget(form_);
    auto* inset = new QVBoxLayout;
    inset->setContentsMargins(16, 0, 16, 0);
    inset->addWidget(summary_);
    column->addLayout(inset);
    column->addStretch();
    QWidget* form_side = above_action(settings, merge_);
    form_side->setMinimumWidth(OutputForm::least_width);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(make_splitter(Qt::Horizontal, {form_side, makeResultSide()}, {690, 1310}), 1);
    layout->addWidget(command_);

    connect(base_box_, &PlaceBox::placeChanged, this, &MergePage::openBase);
    connect(base_box_, &PlaceBox::activated, this, [this] { is_base_chosen_ = true; });
    connect(adapters_, &AdapterList::changed, this, &MergePage::followAdapters);
    connect(flow_, &WriteFlow::planWanted, this, &MergePage::refresh);
    connect(flow_, &WriteFlow::told, this, &MergePage::tell);
    connect(flow_, &WriteFlow::written, this, [this](const api::ConvertReport& report) {
        if (report.merge) showReport(*report.merge);
    });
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

void MergePage::setPlaces(const std::vector<Place>& places) {
    form_->setPlaces(places);
    base_box_->setPlaces(places);
    for (const SharedDocument& adapter : std::exchange(offered_, {})) {
        if (is_open(places, adapter->place.opened())) {
            offered_.push_back(adapter);
        } else {
            adapters_->remove(adapter->checkpoint().label);
        }
    }
}

void MergePage::offer(const SharedDocument& document) {
    if (!document->looks_like_adapter) {
        if (!base_box_->place()) setBase(document);
        return;
    }
    follow(document);
    std::erase_if(offered_,
                  [&](const SharedDocument& other) { return other->origin.series == document->origin.series; });
    offered_.push_back(document);
    adapters_->add(document->checkpoint().label);
}

void MergePage::follow(const SharedDocument& document) {
    const auto adapter = std::ranges::find(offered_, document->origin.series,
                                           [](const SharedDocument& other) { return other->origin.series; });
    if (adapter != offered_.end() && *adapter != document) {
        adapters_->replace(std::exchange(*adapter, document)->checkpoint().label, document->checkpoint().label);
        previewed_.clear();
        followAdapters();
    }
    const std::optional<Place> base = base_box_->place();
    if (!base || base_ == document) return;
    if (*base == document->place || (base->opened() == document->place.opened() && !is_base_chosen_)) setBase(document);
}

void MergePage::followAdapters() {
    std::string steps;
    for (const SharedDocument& adapter : offered_) {
        const std::optional<std::int64_t> step = adapter->origin.step;
        if (step && adapters_->contains(adapter->checkpoint().label)) steps += fmt::format("-step{}", *step);
    }
    form_->setOtherInputs(steps);
}

void MergePage::setBase(SharedDocument base) {
    opener_.abandon();
    base_ = std::move(base);
    previewed_.clear();
    if (base_) {
        const QSignalBlocker quiet(base_box_);
        base_box_->setPlace(base_->place);
    }
    form_->setSource(base_);
    const std::filesystem::path before = std::exchange(last_base_, base_ ? base_->place.opened() : "");
    if (!before.empty() && before != last_base_) adapters_->forgetBase();
}

void MergePage::openBase() {
    const std::optional<Place> place = base_box_->place();
    if (!place) {
        is_base_chosen_ = false;
        return setBase(nullptr);
    }
    base_ = nullptr;
    flow_->replan();
    opener_.start([place = *place](Progress& progress) { return open_document(place, progress); },
                  [this](const SharedDocument& document) { setBase(document); },
                  [this](const Error& error) {
                      setBase(nullptr);
                      setVerdict(refusal_lines(error));
                  });
}

MergeRequest MergePage::request() const {
    return {form_->request(), adapters_->requests()};
}

void MergePage::showCommand() {
    command_->setJob(api::command_line(request()) + form_->device().argument(),
                     order_maker(request(), form_->device(), base_->totals));
}

void MergePage::tell(const Statement& statement) {
    Lines others;
    harms_.clear();
    for (const MessageCard::Line& line : statement.summary) (line.tone == Tone::bad ? harms_ : others).push_back(line);
    summary_->setLines(others);
    refusal_ = statement.refusal;
    setVerdict(verdict_lines_);
    showCommand();
}

void MergePage::refresh() {
    if (base_ && !adapters_->requests().empty()) {
        showCommand();
        preview(request());
        return plan();
    }
    for (JobRunner* runner : {&previewer_, &measurer_}) runner->abandon();
    previewed_.clear();
    command_->setCommand({});
    summary_->setLines({});
    measure_->hide();
    panel_->showPreview(nullptr);
    refusal_.clear();
    harms_.clear();
    has_misfits_ = false;
    setVerdict({});
    invitation_->show();
}

void MergePage::setVerdict(Lines lines) {
    verdict_lines_ = lines;
    // What is wrong with the adapters stops the plan too, and need not be said twice.
    std::erase_if(lines, [&](const MessageCard::Line& line) {
        return std::ranges::count(refusal_, line.text, &MessageCard::Line::text) > 0;
    });
    lines.insert(lines.end(), harms_.begin(), harms_.end());
    if (!has_misfits_ && !refusal_.empty()) {
        // The refusal's own buttons are those that lead on.
        for (MessageCard::Line& line : lines) line.remedies.clear();
        lines.insert(lines.end(), refusal_.begin(), refusal_.end());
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
    has_misfits_ = false;
    if (verdict_lines_.empty()) setVerdict({{tr("Matching the adapters with the base…"), Tone::muted}});
    previewer_.start([essence](Progress&) { return share_off_thread(api::preview_merge(essence)); },
                     [this](const std::shared_ptr<const MergePreview>& preview) {
                         panel_->showPreview(preview);
                         has_misfits_ = !preview->report.unmergeable.empty();
                         setVerdict(verdict_lines(preview->report));
                         if (has_misfits_) return;
                         adapted_bytes(preview->report) <= most_bytes_measured_unasked ? measure() : measure_->show();
                     },
                     [this](const Error& error) {
                         panel_->showPreview(nullptr);
                         setVerdict(refusal_lines(error));
                     });
}

void MergePage::plan() {
    flow_->plan(
        [adapters = adapters_->requests()](const api::ConvertRequest& output, Progress& progress) {
            api::MergeReport report = api::run_merge({output, adapters}, progress, &launch::mpi_launcher);
            // The verdict has those.
            std::erase_if(report.output.notices, [&](const Diagnostic& notice) {
                return std::ranges::count(report.merge.notices, notice) > 0;
            });
            return plan_statement(report.output, true);
        },
        std::identity());
}

void MergePage::measure() {
    measure_->hide();
    measurer_.start([request = request(), device = form_->device()](
                        Progress& progress) { return api::measure_merge(on_device(request, device), progress); },
                    [this](const lora::Report& report) { showReport(report); },
                    [this](const Error& error) {
                        measure_->show();
                        if (error.kind() != ErrorKind::cancelled) setVerdict(refusal_lines(error));
                    });
}

void MergePage::showReport(const lora::Report& report) {
    measure_->hide();
    panel_->showReport(report);
    setVerdict(verdict_lines(report));
}

void MergePage::merge() {
    flow_->write(tr("Merge into %1"), order_maker(request(), form_->device(), base_->totals));
}

}  // namespace shardwright::gui
