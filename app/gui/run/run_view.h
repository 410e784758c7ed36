#pragma once

#include <QCheckBox>

#include "app/gui/common/command_bar.h"
#include "app/gui/common/widgets.h"
#include "app/gui/run/course_chart.h"
#include "app/gui/run/run_grid.h"
#include "app/gui/run/run_tracker.h"

namespace shardwright::gui {

/// The Run page of one run. It starts to read the steps when it is first shown.
class RunView : public QWidget {
    Q_OBJECT

public:
    RunView(Workspace& workspace, const std::filesystem::path& run, QWidget* parent);

    /// Gives the steps the verdicts that follow from what the cache knows.
    void recall() { tracker_.follow(RunTracker::Reading::known); }
    /// Chooses that weight in the current step, as soon as it has a row.
    void goTo(const Spot& spot);

protected:
    void showEvent(QShowEvent* event) override;

private:
    [[nodiscard]] QLayout* makeHeader();
    [[nodiscard]] QWidget* makeReadingBar();
    [[nodiscard]] QWidget* makeMeasureButtons();
    void fillChart();
    void showSheet();
    void showButtons();
    /// The user's, or else the worst.
    [[nodiscard]] std::optional<RunGrid::Choice> choice() const;
    void choose(const RunGrid::Choice& cell);
    void chooseWanted();
    void showChoice();
    void browse();
    /// The steps that Compare is offered for.
    [[nodiscard]] std::optional<std::pair<std::size_t, std::size_t>> pairToCompare() const;

    Workspace& workspace_;
    RunTracker tracker_;
    bool has_been_shown_ = false;
    bool has_alarmed_ = false;
    /// The user's row, and the path of the step, whose position changes when old steps are deleted.
    std::optional<std::pair<std::size_t, std::filesystem::path>> chosen_;
    std::optional<Spot> wanted_;

    QLabel* verdict_ = make_title(tr("Listing the steps…"));
    QLabel* reasons_ = make_paragraph({}, Tone::muted);
    QPushButton* compare_ = make_primary_button({});
    QPushButton* export_ = new QPushButton;
    QCheckBox* watch_ = new QCheckBox(tr("Watch"));
    QWidget* reading_bar_ = new QWidget;
    QPushButton* search_ = new QPushButton(tr("Find the first bad step"));
    QPushButton* read_all_ = new QPushButton;
    RunGrid* grid_ = new RunGrid(makeMeasureButtons());
    CourseChart* chart_ = new CourseChart;
    QLabel* weight_ = make_paragraph();
    QLabel* figures_ = make_paragraph();
    QLabel* key_ = make_paragraph({}, Tone::muted);
    CommandBar* command_ = new CommandBar;
};

}  // namespace shardwright::gui
