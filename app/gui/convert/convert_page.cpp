#include "app/gui/convert/convert_page.h"

#include "app/gui/common/disposal.h"
#include "app/gui/common/fields.h"
#include "app/launch/mpi_launcher.h"
#include "views/text.h"

namespace shardwright::gui {

ConvertPage::ConvertPage(JobsPanel& jobs, QWidget* parent) : QWidget(parent), jobs_(jobs) {
    set_background(*this, "page");
    summary_->setObjectName("plan summary");
    make_main_action(*convert_, "convert");
    convert_->setEnabled(false);
    planner_.setPause(typing_pause);

    auto* plan_side = new QWidget;
    auto* column = new QVBoxLayout(plan_side);
    column->setContentsMargins(20, 14, 20, 4);
    column->setSpacing(12);
    column->addWidget(summary_);
    column->addWidget(picture_, 1);
    // The drawings shrink a good way before the side scrolls.
    picture_->setSizePolicy(QSizePolicy::Preferred, QSizePolicy::Ignored);
    picture_->setMinimumHeight(400);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(make_splitter(Qt::Horizontal, {above_action(form_, convert_), scrolling(plan_side)}, {820, 1180}),
                      1);
    layout->addWidget(command_);

    connect(source_, &PlaceBox::activated, this, [this] {
        const std::optional<Place> chosen = source_->place();
        // The box follows the document, which may fail to open.
        if (document_) source_->setPlace(document_->place);
        if (chosen) emit sourceChosen(*chosen);
    });
    connect(form_, &OutputForm::changed, this, &ConvertPage::plan);
    connect(convert_, &QPushButton::clicked, this, &ConvertPage::convert);
}

void ConvertPage::setDocument(SharedDocument document) {
    document_ = std::move(document);
    picture_->clear();
    summary_->setLines({});
    if (document_) source_->setPlace(document_->place);
    form_->setSource(document_);
}

void ConvertPage::showEvent(QShowEvent* /*event*/) {
    if (is_plan_stale_) plan();
}

void ConvertPage::plan() {
    ++revision_;
    planner_.abandon();
    convert_->setEnabled(false);
    is_plan_stale_ = !isVisible();
    if (!document_ || is_plan_stale_) return;
    command_->setCommand(api::command_line(form_->request()) + form_->device().argument());
    if (summary_->text().isEmpty()) summary_->setLines({{tr("Planning…"), Tone::muted}});
    planner_.start(
        [request = form_->request(), document = document_](Progress&) {
            return share_off_thread(PlanPreview::of(api::prepare_conversion(request, document->checkpoint())));
        },
        [this](const std::shared_ptr<const PlanPreview>& preview) {
            picture_->showPlan(preview);
            summary_->setLines(plan_lines(preview->prepared.report));
            convert_->setEnabled(true);
        },
        [this](const Error& error) {
            picture_->clear();
            summary_->setLines({{views::shown(error.what()), Tone::bad}});
        });
}

void ConvertPage::convert() {
    convert_->clearFocus();  // Or being disabled would pass it on, as Tab does.
    convert_->setEnabled(false);
    summary_->setLines({{tr("Converting in the background. The target appears when it is complete.")}});
    const auto work = [asked = form_->request(), device = form_->device(), source = document_](Progress& progress) {
        // Planned again, since the disk may have changed while the plan was on show.
        progress.begin("Planning");
        api::ConvertRequest request = asked;
        request.engine = device.engine();
        const auto prepared = api::prepare_conversion(request, source->checkpoint());
        return outcome_lines(api::run_conversion(request, prepared, progress, &api::mpi_launcher));
    };
    const WritingJob* job = jobs_.start(tr("Convert to %1"), form_->request().target, work);
    connect(job, &WritingJob::ended, this, [this, revision = revision_](const Lines& lines, bool has_succeeded) {
        if (revision != revision_) return;
        summary_->setLines(lines);
        convert_->setEnabled(!has_succeeded);
    });
}

}  // namespace shardwright::gui
