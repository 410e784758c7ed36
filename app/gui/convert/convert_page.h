#pragma once

#include "app/gui/common/command_bar.h"
#include "app/gui/common/jobs_panel.h"
#include "app/gui/common/output_form.h"
#include "app/gui/common/place_box.h"
#include "app/gui/convert/plan_panel.h"

namespace shardwright::gui {

/// Plans a conversion while the form is filled in, and hands it to the jobs when Convert is pressed.
class ConvertPage : public QWidget {
    Q_OBJECT

public:
    /// `jobs` must outlive the page.
    explicit ConvertPage(JobsPanel& jobs, QWidget* parent = nullptr);

    void setPlaces(const std::vector<Place>& places) { source_->setPlaces(places); }
    /// Null empties the page.
    void setDocument(SharedDocument document);
    void proposeLayout(const QString& layout) { form_->proposeLayout(layout); }
    /// Draws that tensor before and after. False if the plan has none of that name.
    bool select(const QString& name) { return picture_->select(name); }

signals:
    void sourceChosen(const shardwright::gui::Place& place);

protected:
    void showEvent(QShowEvent* event) override;

private:
    void plan();
    void convert();

    JobsPanel& jobs_;
    SharedDocument document_;
    bool is_plan_stale_ = false;
    /// Counts changes to the form, so that a job's outcome is shown only while the form still describes that job.
    int revision_ = 0;
    JobRunner planner_{this};

    PlaceBox* source_ = new PlaceBox(tr("Source"));
    OutputForm* form_ = new OutputForm(OutputForm::Purpose::convert, {{tr("Source"), source_}});
    MessageCard* summary_ = new MessageCard;
    QPushButton* convert_ = make_primary_button(tr("Convert"));
    PlanPanel* picture_ = new PlanPanel;
    CommandBar* command_ = new CommandBar;
};

}  // namespace shardwright::gui
