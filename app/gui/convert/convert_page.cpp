#include "app/gui/convert/convert_page.h"

#include "app/gui/common/disposal.h"
#include "app/gui/common/fields.h"
#include "core/storage/local/disk_store.h"

namespace shardwright::gui {
namespace {

struct GoalChoice {
    Goal goal;
    const char* name;
    QString title;
    QString meaning;
};

std::vector<GoalChoice> goal_choices() {
    return {{Goal::export_model, "goal export", ConvertPage::tr("Export to Hugging Face"),
             ConvertPage::tr("The weights, config and tokenizer, as transformers loads them.")},
            {Goal::resume, "goal resume", ConvertPage::tr("Resume on N GPUs"),
             ConvertPage::tr("The whole training state, cut for another number of GPUs.")},
            {Goal::custom, "goal custom", ConvertPage::tr("Custom"),
             ConvertPage::tr("Any format, layout, names and data type.")}};
}

}  // namespace

ConvertPage::ConvertPage(Workspace& workspace, JobsPanel& jobs, QWidget* parent)
    : QWidget(parent), flow_(new WriteFlow(*this, jobs, *form_, *convert_, *summary_)) {
    set_background(*this, "page");
    summary_->setObjectName("plan summary");
    summary_->setRemedyActions([this](const Remedy& remedy) { return form_->actionFor(remedy); });
    make_main_action(*convert_, "convert");
    command_->offerScript();

    auto* plan_side = new QWidget;
    auto* column = new QVBoxLayout(plan_side);
    column->setContentsMargins(16, 14, 16, 4);
    column->setSpacing(12);
    column->addWidget(summary_);
    column->addWidget(picture_, 1);
    QWidget* form_side = above_action(form_, convert_);
    form_side->setMinimumWidth(OutputForm::least_width);
    auto* either = new QVBoxLayout(this);
    either->setContentsMargins({});
    either->addWidget(question_ = makeQuestion());
    either->addWidget(work_);
    auto* layout = new QVBoxLayout(work_);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addWidget(makeGoalRow());
    layout->addWidget(make_rule());
    layout->addWidget(make_splitter(Qt::Horizontal, {form_side, scrolling(plan_side)}, {820, 1180}), 1);
    layout->addSpacing(4);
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
    connect(form_, &OutputForm::changed, this, &ConvertPage::showGoal);
    connect(picker_, &LayoutPicker::gpusChanged, flow_, &WriteFlow::replan);
    connect(picker_, &LayoutPicker::layoutChosen, this, [this](const QString& chosen) {
        // The list may have been on its way while another goal or source was chosen.
        if (form_->goal() == Goal::resume) form_->proposeLayout(chosen);
    });
    connect(&workspace, &Workspace::exportWanted, this, [this] { chooseGoal(Goal::export_model); });
    connect(&workspace, &Workspace::resumptionWanted, this, [this] { chooseGoal(Goal::resume); });
    showGoal();
}

QWidget* ConvertPage::makeQuestion() {
    constexpr int column_width = 520;
    asked_->setObjectName("goal question");
    auto* choices = new QWidget;
    choices->setMaximumWidth(column_width);
    auto* column = new QVBoxLayout(choices);
    column->setSpacing(10);
    column->addStretch(2);
    column->addWidget(asked_);
    for (const auto& [goal, name, title, meaning] : goal_choices()) {
        QPushButton* card = make_card_button(title, meaning, 1);
        card->setObjectName(name);
        connect(card, &QPushButton::clicked, this, [this, chosen = goal] {
            chooseGoal(chosen);
            goals_[chosen]->setFocus();
        });
        column->addWidget(card);
    }
    column->addWidget(
        make_paragraph(tr("You see the names, files and config before anything is written."), Tone::muted));
    column->addStretch(3);
    auto* centered = new QWidget;
    auto* row = new QHBoxLayout(centered);
    row->addStretch(1);
    row->addWidget(choices, 100);
    row->addStretch(1);
    return centered;
}

QWidget* ConvertPage::makeGoalRow() {
    auto* goals = new QWidget;
    auto* row = new QHBoxLayout(goals);
    row->setContentsMargins(16, 10, 16, 10);
    row->setSpacing(4);
    for (const auto& [goal, name, title, meaning] : goal_choices()) {
        QPushButton* button = make_toggle(title, "segment");
        button->setObjectName(name);
        goals_[goal] = button;
        connect(button, &QPushButton::clicked, this, [this, chosen = goal] { chooseGoal(chosen); });
        row->addWidget(button);
    }
    row->addSpacing(10);
    row->addWidget(goal_meaning_, 1);
    return goals;
}

void ConvertPage::chooseGoal(Goal goal) {
    form_->chooseGoal(goal);
    picture_->showTab(goal == Goal::export_model ? PlanPanel::Tab::names : PlanPanel::Tab::ranks);
}

void ConvertPage::proposeLayout(const QString& layout) {
    if (form_->goal() == Goal::undecided) chooseGoal(Goal::custom);
    form_->proposeLayout(layout);
}

void ConvertPage::showGoal() {
    for (const auto& [goal, button] : goals_) button->setChecked(goal == form_->goal());
    for (const GoalChoice& choice : goal_choices()) {
        if (choice.goal == form_->goal()) goal_meaning_->setText(choice.meaning);
    }
    question_->setVisible(form_->goal() == Goal::undecided);
    work_->setVisible(form_->goal() != Goal::undecided);
    for (QWidget* part : QList<QWidget*>{picker_->gpusField(), picker_}) {
        form_->setInputVisible(*part, form_->goal() == Goal::resume);
    }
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
    if (document_) {
        source_->setPlace(document_->place);
        asked_->setText(tr("What is to become of %1?").arg(document_->place.title()));
    }
    form_->setSource(document_);
}

OrderMaker ConvertPage::orderMaker() const {
    return order_maker(form_->request(), form_->device(), document_->totals);
}

void ConvertPage::showCommand() {
    command_->setJob(api::command_line(form_->request()) + form_->device().argument(), orderMaker());
}

void ConvertPage::tell(const Statement& statement) {
    Lines lines = statement.refusal;
    lines.insert(lines.end(), statement.summary.begin(), statement.summary.end());
    summary_->setLines(lines);
    showCommand();
}

void ConvertPage::plan() {
    if (!document_ || form_->goal() == Goal::undecided) return;
    showCommand();
    if (summary_->text().isEmpty()) summary_->setLines({{tr("Planning…"), Tone::muted}});
    if (form_->goal() == Goal::resume && !picker_->settle(document_, form_->request(), form_->format())) return;
    flow_->plan(
        [document = document_, target = form_->request().target](const api::ConvertRequest& request, Progress&) {
            const Checkpoint& source = document->source();
            return share_off_thread(PlanPreview::of(api::prepare_conversion(request, source), source, target));
        },
        [this](const std::shared_ptr<const PlanPreview>& preview) {
            picture_->showPlan(preview);
            return plan_statement(preview->prepared.report, false);
        });
}

void ConvertPage::convert() {
    flow_->write(tr("Convert to %1"), [make_order = orderMaker(), source = document_] {
        // The job opens the source anew, and must not find another than the one whose plan was on show.
        require_unchanged(source->checkpoint().files, WhichFiles::all);
        return make_order();
    });
}

}  // namespace shardwright::gui
