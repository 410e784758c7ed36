#include "app/gui/run/run_view.h"

#include <QApplication>
#include <QButtonGroup>

#include "app/gui/common/activity_bar.h"
#include "app/gui/common/device_box.h"
#include "app/gui/common/limits.h"
#include "converters/api/stats.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

/// A step's name on a button.
QString button_name_of(const RunSheet& sheet, std::size_t step, const QWidget& button) {
    const QFontMetrics metrics = button.fontMetrics();
    return metrics.elidedText(sheet.name_of(step), Qt::ElideLeft, 11 * metrics.averageCharWidth()).replace("&", "&&");
}

}  // namespace

RunView::RunView(Workspace& workspace, const std::filesystem::path& run, QWidget* parent)
    : QWidget(parent), workspace_(workspace), tracker_(workspace, run, this) {
    set_background(*this, "page");
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addLayout(makeHeader());
    layout->addWidget(makeReadingBar());
    layout->addWidget(grid_, 2);
    layout->addWidget(make_rule());
    layout->addWidget(chart_, 1);
    layout->addWidget(command_);
    fillChart();
    const auto show_command = [this, line = api::command_line(api::HistoryRequest{{run, {.weights_only = true}}})] {
        command_->setCommand(line + NamedDevice().argument());
    };
    show_command();
    connect(&Limits::instance(), &Limits::changed, this, show_command);
    showButtons();

    connect(&tracker_, &RunTracker::sheetChanged, this, &RunView::showSheet);
    connect(&tracker_, &RunTracker::failed, this, [this](const QString& message) {
        reasons_->setText(message);
        set_tone(*reasons_, Tone::bad);
    });
    connect(&tracker_.runner(), &JobRunner::runningChanged, this, &RunView::showButtons);
    connect(grid_, &RunGrid::cellChosen, this, &RunView::choose);
    connect(grid_, &RunGrid::cellActivated, this, &RunView::browse);
    connect(chart_, &CourseChart::stepChosen, this, [this](std::size_t step) {
        if (const auto cell = choice()) choose({cell->row, step});
    });
}

QLayout* RunView::makeHeader() {
    verdict_->setObjectName("run verdict");
    reasons_->setObjectName("run reasons");
    compare_->setObjectName("compare steps");
    export_->setObjectName("export step");
    watch_->setObjectName("watch");
    watch_->setToolTip(tr("Read the weights of each new step as it lands"));
    connect(watch_, &QCheckBox::toggled, &tracker_, &RunTracker::setWatching);
    connect(compare_, &QPushButton::clicked, this, [this] {
        const auto steps = pairToCompare();
        if (!steps) return;
        const std::optional<Place> left = tracker_.placeOf(steps->first);
        const std::optional<Place> right = tracker_.placeOf(steps->second);
        if (left && right) workspace_.compare(*left, *right);
    });
    connect(export_, &QPushButton::clicked, this, [this] {
        const std::optional<std::size_t> step = tracker_.sheet()->state->course.last_sound;
        if (const auto place = step ? tracker_.placeOf(*step) : std::nullopt) workspace_.exportModel(*place);
    });
    auto* header = new QGridLayout;
    header->setContentsMargins(16, 10, 16, 6);
    header->setHorizontalSpacing(8);
    header->setVerticalSpacing(2);
    header->addWidget(verdict_, 0, 0);
    header->addWidget(compare_, 0, 1);
    header->addWidget(export_, 0, 2);
    header->addWidget(watch_, 0, 3);
    header->addWidget(reasons_, 1, 0, 1, 4);
    header->setColumnStretch(0, 1);
    return header;
}

QWidget* RunView::makeReadingBar() {
    search_->setObjectName("find first bad step");
    search_->setToolTip(tr("Bisect: read only as many steps as it takes"));
    read_all_->setObjectName("read all steps");
    connect(search_, &QPushButton::clicked, this, [this] { tracker_.follow(RunTracker::Reading::search); });
    connect(read_all_, &QPushButton::clicked, this, [this] { tracker_.follow(RunTracker::Reading::all); });
    auto* row = new QHBoxLayout(reading_bar_);
    row->setContentsMargins(16, 0, 16, 6);
    row->setSpacing(8);
    row->addWidget(search_);
    row->addWidget(read_all_);
    row->addWidget(new ActivityBar(tracker_.runner(), Qt::Horizontal), 1);
    row->addStretch();
    return reading_bar_;
}

QWidget* RunView::makeMeasureButtons() {
    auto* buttons = new QWidget;
    auto* row = new QHBoxLayout(buttons);
    row->setContentsMargins({});
    row->setSpacing(4);
    auto* group = new QButtonGroup(buttons);
    const auto add = [&](const QString& text, const QString& purpose, RunSheet::Measure measure) {
        QPushButton* button = make_toggle(text, "segment");
        button->setObjectName("run " + text.toLower());
        button->setToolTip(purpose);
        button->setChecked(measure == RunSheet::Measure::norm);
        group->addButton(button);
        row->addWidget(button);
        connect(button, &QPushButton::clicked, this, [this, measure] { grid_->setMeasure(measure); });
    };
    add(tr("Norm"), tr("Each weight's norm against that in the first step"), RunSheet::Measure::norm);
    add(tr("Change"), tr("Each weight's norm against that in the step before"), RunSheet::Measure::change);
    return buttons;
}

void RunView::fillChart() {
    weight_->setObjectName("chosen weight");
    figures_->setObjectName("chosen figures");
    QFont bold = weight_->font();
    bold.setWeight(QFont::DemiBold);
    weight_->setFont(bold);
    auto* show = new QPushButton(tr("Show in Browse"));
    show->setObjectName("show in browse");
    connect(show, &QPushButton::clicked, this, &RunView::browse);
    auto* column = new QVBoxLayout(chart_);
    column->setSizeConstraint(QLayout::SetNoConstraint);
    column->setSpacing(3);
    column->addWidget(weight_);
    column->addWidget(figures_);
    column->addWidget(show, 0, Qt::AlignLeft);
    column->addWidget(key_);
    column->addStretch();
    // The texts' margins follow the width, and must not hold it.
    chart_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
    chart_->hide();
}

void RunView::showEvent(QShowEvent* /*event*/) {
    if (!std::exchange(has_been_shown_, true)) tracker_.follow(RunTracker::Reading::nothing);
}

void RunView::showSheet() {
    const RunSheet& sheet = *tracker_.sheet();
    verdict_->setText(sheet.verdict);
    reasons_->setText(sheet.reasons);
    set_tone(*reasons_, Tone::muted);
    grid_->setSheet(tracker_.sheet());
    chooseWanted();
    showChoice();
    showButtons();
    const bool departs = sheet.state->course.first_departure.has_value();
    if (!std::exchange(has_alarmed_, departs) && departs && watch_->isChecked()) QApplication::alert(window());
}

std::optional<std::pair<std::size_t, std::size_t>> RunView::pairToCompare() const {
    const RunCourse& course = tracker_.sheet()->state->course;
    if (!course.last_sound || !course.first_departure) return std::nullopt;
    return std::pair(*course.last_sound, *course.first_departure);
}

void RunView::showButtons() {
    const SharedSheet& sheet = tracker_.sheet();
    const auto steps = sheet ? pairToCompare() : std::nullopt;
    const std::optional<std::size_t> sound = sheet ? sheet->state->course.last_sound : std::nullopt;
    const std::size_t unread = sheet ? sheet->state->unread_steps() : 0;
    const bool is_running = tracker_.runner().isRunning();
    compare_->setVisible(steps.has_value());
    export_->setVisible(sound.has_value());
    search_->setVisible(unread > 0 && next_to_search(sheet->state->steps, sheet->state->course));
    read_all_->setVisible(unread > 0);
    reading_bar_->setVisible(unread > 0 || is_running);
    if (steps) {
        compare_->setText(tr("Compare %1 with %2")
                              .arg(button_name_of(*sheet, steps->first, *compare_),
                                   button_name_of(*sheet, steps->second, *compare_)));
    }
    if (sound) export_->setText(tr("Export %1…").arg(button_name_of(*sheet, *sound, *export_)));
    if (unread > 0) {
        read_all_->setText(tr("Read all (%1)").arg(views::shown(format_bytes(sheet->state->unread_bytes()))));
    }
}

std::optional<RunGrid::Choice> RunView::choice() const {
    const RunSheet& sheet = *tracker_.sheet();
    if (sheet.order.empty() || sheet.steps() == 0) return std::nullopt;
    const std::size_t row = chosen_ ? chosen_->first : sheet.order.front();
    const std::vector<api::FollowedStep>& steps = sheet.state->details;
    const auto step = chosen_ ? std::ranges::find(steps, chosen_->second, &api::FollowedStep::path) : steps.end();
    if (step != steps.end()) return RunGrid::Choice{row, static_cast<std::size_t>(step - steps.begin())};
    const auto departure = sheet.departures.find(row);
    return RunGrid::Choice{
        row, departure != sheet.departures.end() ? departure->second.step : sheet.state->course.last_sound.value_or(0)};
}

void RunView::choose(const RunGrid::Choice& cell) {
    wanted_.reset();
    chosen_ = {cell.row, tracker_.sheet()->state->details[cell.step].path};
    showChoice();
}

void RunView::goTo(const Spot& spot) {
    wanted_ = spot;
    if (!tracker_.sheet()) return;
    chooseWanted();
    showChoice();
}

void RunView::chooseWanted() {
    if (!wanted_) return;
    const Spot& spot = *wanted_;
    const std::vector<RunRow>& rows = *tracker_.sheet()->state->rows;
    const auto row = std::ranges::find_if(rows, [&](const RunRow& any) {
        return any.tensor == spot.tensor && (!spot.layer || any.layer == spot.layer) &&
               (!spot.expert || any.expert == spot.expert);
    });
    const Workspace::Row* current = workspace_.current() ? workspace_.rowOf(workspace_.current()->place) : nullptr;
    if (row == rows.end() || current == nullptr) return;
    chosen_ = {static_cast<std::size_t>(row - rows.begin()), current->path};
    wanted_.reset();
}

void RunView::showChoice() {
    const SharedSheet& sheet = tracker_.sheet();
    const std::optional<RunGrid::Choice> cell = choice();
    grid_->setChoice(cell);
    chart_->setVisible(cell.has_value());
    if (!cell) return;
    chart_->setCourse(sheet, cell->row, cell->step);
    // A long name may break after any dot.
    weight_->setText(views::shown(sheet->row_at(cell->row).title).replace('.', ".\u200b"));
    figures_->setText(sheet->text_of(cell->row, cell->step));
    key_->setText(chart_->peers() > 0 ? tr("The band holds its %1.").arg(views::shown(counted(chart_->peers(), "peer")))
                                      : QString());
}

void RunView::browse() {
    const std::optional<RunGrid::Choice> cell = choice();
    const std::optional<Place> place = cell ? tracker_.placeOf(cell->step) : std::nullopt;
    if (!cell || !place) return;
    const RunRow& row = tracker_.sheet()->row_at(cell->row);
    Spot spot{row.tensor, row.layer, row.expert};
    if (const StepFigures* figures = tracker_.sheet()->figures_at(cell->step)) {
        spot.rank = rank_to_blame(*figures, cell->row);
        if (const Anomaly* flaw = figures->flaw_of(cell->row)) spot.index = flaw->index;
    }
    workspace_.browse(*place, spot);
}

}  // namespace shardwright::gui
