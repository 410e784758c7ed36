#pragma once

#include "app/gui/common/command_bar.h"
#include "app/gui/common/jobs_panel.h"
#include "app/gui/common/workspace.h"
#include "app/gui/compare/compare_form.h"
#include "app/gui/compare/diff_panel.h"
#include "converters/api/diff_export.h"

namespace shardwright::gui {

/// Compares two checkpoints in the background, and shows the results as they come.
class ComparePage : public QWidget {
    Q_OBJECT

public:
    /// `jobs` lists the work while it runs.
    ComparePage(Workspace& workspace, JobsPanel& jobs, QWidget* parent = nullptr);

    void offer(const Document& document) { form_->offer(document); }
    void offerAgain(const Document& document) { form_->offerAgain(document); }
    /// Marks the results as old if they are of the checkpoint or run at `opened`.
    void outdate(const std::filesystem::path& opened);
    /// As pressing Compare, if that can be pressed.
    void start() { compare_->click(); }
    bool select(const QString& name) { return panel_->select(name.toStdString()); }

private:
    class Inbox;

    /// All that the page shows of a comparison.
    struct Shown {
        DiffPanel::Results results = {};
        api::DiffHeading heading = {};
    };

    [[nodiscard]] QWidget* makeResults();
    void compare();
    void present(const Shown& news);
    void finish(const api::DiffReport& report, const Shown& all);
    void exportResults();
    void showArrivals();
    void fail(const Error& error);
    void refresh();

    Workspace& workspace_;
    std::string compared_;            ///< The command for the results on show. Empty if there are none.
    std::array<Place, 2> sides_;      ///< Of those results.
    std::filesystem::path reloaded_;  ///< One of them that has been read again since.
    bool has_changed_ = false;        ///< The files of one of them.
    Shown shown_;
    Lines remarks_;
    Lines export_news_;
    std::shared_ptr<Inbox> inbox_;  ///< Of the comparison that runs.
    QTimer ticker_;
    JobRunner comparer_{this};
    JobRunner arranger_{this};
    JobRunner exporter_{this};

    QPushButton* compare_ = make_primary_button(tr("Compare"));
    CompareForm* form_ = new CompareForm(compare_);
    MessageCard* summary_ = new MessageCard;
    QLabel* invitation_ = make_paragraph({}, Tone::muted);
    QLabel* outcome_ = make_label({}, Tone::muted);
    QLabel* verdict_ = make_title();
    QLabel* detail_ = make_paragraph({}, Tone::muted);
    QPushButton* export_ = new QPushButton(tr("Export…"));
    QWidget* heading_ = new QWidget;
    DiffPanel* panel_ = new DiffPanel(outcome_);
    CommandBar* command_ = new CommandBar;
};

}  // namespace shardwright::gui
