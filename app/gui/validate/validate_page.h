#pragma once

#include "app/gui/common/command_bar.h"
#include "app/gui/common/jobs_panel.h"
#include "app/gui/common/report_lines.h"
#include "app/gui/common/workspace.h"
#include "app/gui/validate/rank_panel.h"
#include "app/gui/validate/validate_form.h"
#include "views/check_table.h"

namespace shardwright::gui {

/// Validates a checkpoint in a job. It shows the checks as they end, follows the ranks of a round trip, and gives its
/// verdict to the workspace.
class ValidatePage : public QWidget {
    Q_OBJECT

public:
    /// `workspace` and `jobs` must outlive the page.
    ValidatePage(Workspace& workspace, JobsPanel& jobs, QWidget* parent = nullptr);

    void setPlaces(const std::vector<Place>& places) { form_->setPlaces(places); }
    void offerOpened(const Place& place) { form_->offerOpened(place); }
    void offerUnopened(const Place& place) { form_->offerUnopened(place); }
    void proposeRoundTrip(const QString& save_as, const QString& load_as) { form_->proposeRoundTrip(save_as, load_as); }
    /// Marks the results as old if they are of the checkpoint or run at `opened`.
    void outdate(const std::filesystem::path& opened);
    /// As pressing Run, if that can be pressed.
    void start() { run_->click(); }

signals:
    /// `place` is the checkpoint that was validated, whatever the form says by now.
    void findingChosen(const shardwright::gui::Place& place, const shardwright::Finding& finding);

private:
    void checkForm();
    void refresh();
    void run();
    [[nodiscard]] OrderMaker orderMaker(const api::ValidateRequest& request) const;
    void addCheck(const std::shared_ptr<const Check>& check);
    void finish(const SharedResult& result);
    void showReport(const std::shared_ptr<const api::ValidateReport>& report);
    void giveVerdict(const SharedResult& result, bool is_whole, const FileStamp& stamp);
    void markOld(const MessageCard::Line& why);
    void exportReport();

    Workspace& workspace_;
    JobsPanel& jobs_;
    std::string command_now_;  ///< For the form as it is. Empty if that says too little.
    Lines complaints_;         ///< About the form.
    Lines remarks_;            ///< About the last run or export.
    std::string validated_;    ///< The command for the results on show. Empty if there are none.
    std::optional<Place> validated_place_;
    std::shared_ptr<const api::ValidateReport> report_;  ///< Null unless the last run came to its end.
    OrderMaker order_now_;
    bool is_running_ = false;
    bool has_given_verdict_ = false;
    std::size_t checks_shown_ = 0;
    QDateTime ended_;
    JobRunner form_checker_{this};
    JobRunner exporter_{this};

    QPushButton* export_ = new QPushButton(tr("Export…"));
    QPushButton* run_ = make_primary_button(tr("Run"));
    ValidateForm* form_ = new ValidateForm(run_);
    MessageCard* summary_ = new MessageCard;
    QLabel* invitation_ = make_paragraph({}, Tone::muted);
    QWidget* results_ = new QWidget;
    QLabel* verdict_ = make_title();
    QLabel* circumstances_ = make_paragraph({}, Tone::muted);
    ActivityBar* activity_ = new ActivityBar(Qt::Horizontal);
    views::CheckModel* checks_ = new views::CheckModel(this);
    views::CheckTable* table_ = new views::CheckTable(*checks_);
    RankPanel* ranks_ = new RankPanel;
    CommandBar* command_ = new CommandBar;
};

}  // namespace shardwright::gui
