#include "app/gui/convert/convert_page.h"

#include "app/gui/common/disposal.h"
#include "app/gui/common/fields.h"
#include "app/launch/mpi_launcher.h"

namespace shardwright::gui {

ConvertPage::ConvertPage(JobsPanel& jobs, QWidget* parent)
    : QWidget(parent), flow_(new WriteFlow(*this, jobs, *form_, *convert_, *summary_)) {
    set_background(*this, "page");
    summary_->setObjectName("plan summary");
    summary_->setRemedyActions([this](const Remedy& remedy) { return form_->actionFor(remedy); });
    make_main_action(*convert_, "convert");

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
    connect(flow_, &WriteFlow::planWanted, this, &ConvertPage::plan);
    connect(flow_, &WriteFlow::planFailed, picture_, &PlanPanel::clear);
    connect(flow_, &WriteFlow::told, this, &ConvertPage::tell);
    connect(convert_, &QPushButton::clicked, this, &ConvertPage::convert);
}

void ConvertPage::setPlaces(const std::vector<Place>& places) {
    source_->setPlaces(places);
    form_->setPlaces(places);
}

void ConvertPage::setDocument(SharedDocument document) {
    if (document == document_) return;
    document_ = std::move(document);
    picture_->clear();
    summary_->setLines({});
    if (document_) source_->setPlace(document_->place);
    form_->setSource(document_);
}

void ConvertPage::showCommand() {
    command_->setCommand(api::command_line(form_->request()) + form_->device().argument());
}

void ConvertPage::tell(const Statement& statement) {
    Lines lines = statement.refusal;
    lines.insert(lines.end(), statement.summary.begin(), statement.summary.end());
    summary_->setLines(lines);
    showCommand();
}

void ConvertPage::plan() {
    if (!document_) return;
    showCommand();
    if (summary_->text().isEmpty()) summary_->setLines({{tr("Planning…"), Tone::muted}});
    flow_->plan(
        [document = document_](const api::ConvertRequest& request, Progress&) {
            return share_off_thread(PlanPreview::of(api::prepare_conversion(request, document->checkpoint())));
        },
        [this](const std::shared_ptr<const PlanPreview>& preview) {
            picture_->showPlan(preview);
            return plan_statement(preview->prepared.report);
        });
}

void ConvertPage::convert() {
    flow_->write(tr("Convert to %1"), tr("Converting in the background. The target appears when it is complete."),
                 [asked = form_->request(), device = form_->device(), source = document_](Progress& progress) {
                     // Planned again, since the disk may have changed while the plan was on show.
                     progress.begin("Planning");
                     api::ConvertRequest request = asked;
                     request.engine = device.engine();
                     const auto prepared = api::prepare_conversion(request, source->checkpoint());
                     return outcome_lines(api::run_conversion(request, prepared, progress, &launch::mpi_launcher));
                 });
}

}  // namespace shardwright::gui
