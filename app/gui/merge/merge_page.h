#pragma once

#include "app/gui/common/adapter_list.h"
#include "app/gui/common/command_bar.h"
#include "app/gui/common/jobs_panel.h"
#include "app/gui/common/output_form.h"
#include "app/gui/common/place_box.h"
#include "app/gui/merge/merge_panel.h"

namespace shardwright::gui {

/// Previews and plans a merge while the form is filled in, and hands it to the jobs when Merge is pressed.
class MergePage : public QWidget {
    Q_OBJECT

public:
    /// `jobs` must outlive the page.
    explicit MergePage(JobsPanel& jobs, QWidget* parent = nullptr);

    void setPlaces(const std::vector<Place>& places) { base_box_->setPlaces(places); }
    /// Takes a newly opened checkpoint as an adapter if it looks like one, and else as the base if there is none.
    void offer(const SharedDocument& document);
    bool select(const QString& weight) { return panel_->select(weight.toStdString()); }

protected:
    void showEvent(QShowEvent* event) override;

private:
    [[nodiscard]] QWidget* makeResultSide();
    [[nodiscard]] api::MergeRequest request() const;
    void openBase();
    void refresh();
    void setVerdict(Lines lines);
    void preview(const api::MergeRequest& request);
    void plan(api::MergeRequest request);
    void measure();
    void showReport(const lora::Report& report);
    void merge();

    JobsPanel& jobs_;
    SharedDocument base_;
    /// The command for all that the preview depends on. Changing the target need not read the weights again.
    std::string previewed_;
    Lines verdict_lines_;
    QString refusal_;  ///< Why there is no plan. It stands with the verdict, which never scrolls out of sight.
    bool is_stale_ = true;
    /// Counts changes to the form, so that a job's outcome is shown only while the form still describes that job.
    int revision_ = 0;
    JobRunner opener_{this};
    JobRunner previewer_{this};
    JobRunner measurer_{this};
    JobRunner planner_{this};

    PlaceBox* base_box_ = new PlaceBox(tr("Base"));
    AdapterList* adapters_ = new AdapterList(tr("Adapter"));
    OutputForm* form_ =
        new OutputForm(OutputForm::Purpose::merge, {{tr("Base"), base_box_}, {tr("Adapters"), adapters_}});
    MessageCard* summary_ = new MessageCard;
    MessageCard* verdict_ = new MessageCard;
    QLabel* invitation_ = make_paragraph(tr("Choose a base and an adapter, or drop them on the window.\nYou see what "
                                            "matches, and the merged weights, before anything is written."),
                                         Tone::muted);
    QPushButton* measure_ = new QPushButton(tr("Measure the update and the rounding loss"));
    QPushButton* merge_ = make_primary_button(tr("Merge"));
    MergePanel* panel_ = new MergePanel;
    CommandBar* command_ = new CommandBar;
};

}  // namespace shardwright::gui
