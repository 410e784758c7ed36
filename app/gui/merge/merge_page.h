#pragma once

#include "app/gui/common/adapter_list.h"
#include "app/gui/common/command_bar.h"
#include "app/gui/common/place_box.h"
#include "app/gui/common/write_flow.h"
#include "app/gui/merge/merge_panel.h"

namespace shardwright::gui {

/// Previews and plans a merge while the form is filled in, and hands it to the jobs when Merge is pressed.
class MergePage : public QWidget {
    Q_OBJECT

public:
    /// `jobs` must outlive the page.
    explicit MergePage(JobsPanel& jobs, QWidget* parent = nullptr);

    /// An adapter that came from the sidebar leaves the form when it is closed.
    void setPlaces(const std::vector<Place>& places);
    /// Takes a newly opened checkpoint as an adapter if it looks like one, and else as the base if there is none.
    void offer(const SharedDocument& document);
    /// Puts the sidebar's current checkpoint in the place of another step of its run, or of an earlier reading of it.
    /// It adds nothing, and leaves alone an adapter that was typed and a step that was chosen as the base.
    void follow(const SharedDocument& document);
    bool select(const QString& weight) { return panel_->select(weight.toStdString()); }

private:
    [[nodiscard]] QWidget* makeResultSide();
    [[nodiscard]] api::MergeRequest request() const;
    void setBase(SharedDocument base);
    void openBase();
    void followAdapters();
    void showCommand();
    void tell(const Statement& statement);
    void refresh();
    void setVerdict(Lines lines);
    void preview(const api::MergeRequest& request);
    void plan();
    void measure();
    void showReport(const lora::Report& report);
    void merge();

    SharedDocument base_;
    std::filesystem::path last_base_;  ///< Its checkpoint or run. It stays while another step is being opened.
    bool is_base_chosen_ = false;
    /// The adapters that came from the sidebar, one of each series. The user may have removed their rows since.
    std::vector<SharedDocument> offered_;
    /// The command for all that the preview depends on. Changing the target need not read the weights again.
    std::string previewed_;
    Lines verdict_lines_;
    bool has_misfits_ = false;  ///< The table then tells why there is no plan.
    /// These two stand with the verdict, which never scrolls out of sight.
    Lines refusal_;
    Lines harms_;  ///< What is replaced, and what was allowed.
    JobRunner opener_{this};
    JobRunner previewer_{this};
    JobRunner measurer_{this};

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
    WriteFlow* flow_;
};

}  // namespace shardwright::gui
