#pragma once

#include <QTimer>

#include "app/gui/convert_form.h"
#include "app/gui/job_runner.h"
#include "app/gui/jobs_panel.h"
#include "app/gui/plan_panel.h"

namespace shardwright::gui {

/// Plans a conversion while the form is filled in, and hands it to the jobs when Convert is pressed.
class ConvertPage : public QWidget {
    Q_OBJECT

public:
    /// `jobs` must outlive the page.
    explicit ConvertPage(JobsPanel& jobs, QWidget* parent = nullptr);

    /// Null empties the page.
    void setDocument(SharedDocument document);

    /// Whether the plan on show is still to be brought up to date.
    [[nodiscard]] bool isPlanning() const { return pause_.isActive() || planner_.isRunning(); }

protected:
    void showEvent(QShowEvent* event) override;

private:
    void invalidatePlan();
    void plan();
    void showPlan(const PlanPreview& preview);
    void convert();

    JobsPanel& jobs_;
    SharedDocument document_;
    bool is_plan_stale_ = false;
    /// Counts changes to the form, so that a job's outcome is shown only while the form still describes that job.
    int revision_ = 0;
    QTimer pause_;
    JobRunner planner_;

    ConvertForm* form_ = new ConvertForm;
    MessageCard* summary_ = new MessageCard;
    QPushButton* convert_ = make_primary_button(tr("Convert"));
    PlanPanel* picture_ = new PlanPanel;
    QLineEdit* command_ = new QLineEdit;
};

}  // namespace shardwright::gui
