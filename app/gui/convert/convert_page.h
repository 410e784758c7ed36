#pragma once

#include "app/gui/common/command_bar.h"
#include "app/gui/common/place_box.h"
#include "app/gui/common/workspace.h"
#include "app/gui/common/write_flow.h"
#include "app/gui/convert/layout_picker.h"
#include "app/gui/convert/plan_panel.h"

namespace shardwright::gui {

/// Asks for the goal, plans a conversion while the form is filled in, and hands it to the jobs when Convert is pressed.
class ConvertPage : public QWidget {
    Q_OBJECT

public:
    /// `workspace` and `jobs` must outlive the page.
    ConvertPage(Workspace& workspace, JobsPanel& jobs, QWidget* parent = nullptr);

    void setPlaces(const std::vector<Place>& places);
    /// Null empties the page.
    void setDocument(SharedDocument document);
    void chooseGoal(Goal goal);
    /// If there is no goal yet, that makes it `custom`.
    void proposeLayout(const QString& layout);
    /// Draws that tensor before and after. False if the plan has none of that name.
    bool select(const QString& name) { return picture_->select(name); }

signals:
    void sourceChosen(const shardwright::gui::Place& place);

private:
    [[nodiscard]] QWidget* makeQuestion();
    [[nodiscard]] QWidget* makeGoalRow();
    void showGoal();
    [[nodiscard]] OrderMaker orderMaker() const;
    void showCommand();
    void tell(const Statement& statement);
    void plan();
    void convert();

    SharedDocument document_;

    QWidget* question_ = nullptr;  ///< It stands in the place of `work_` until there is a goal.
    QLabel* asked_ = make_title();
    QWidget* work_ = new QWidget;
    std::map<Goal, QPushButton*> goals_;
    QLabel* goal_meaning_ = make_paragraph({}, Tone::muted);
    LayoutPicker* picker_ = new LayoutPicker;
    PlaceBox* source_ = new PlaceBox(tr("Source"));
    OutputForm* form_ = new OutputForm(OutputForm::Purpose::convert,
                                       {{tr("Source"), source_}, {tr("GPUs"), picker_->gpusField()}, {{}, picker_}});
    MessageCard* summary_ = new MessageCard;
    QPushButton* convert_ = make_primary_button(tr("Convert"));
    PlanPanel* picture_ = new PlanPanel;
    CommandBar* command_ = new CommandBar;
    WriteFlow* flow_;
};

}  // namespace shardwright::gui
