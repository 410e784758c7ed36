#pragma once

#include <QComboBox>

#include "app/gui/browse/view.h"
#include "app/gui/common/job_runner.h"
#include "app/gui/common/widgets.h"
#include "app/gui/common/workspace.h"

namespace shardwright::gui {

class Banner;
class CommandBar;
class DetailPanel;
class NameTreeView;

/// The current checkpoint as a tree of names or of ranks and files, beside the details of what is selected.
class BrowsePage : public QWidget {
    Q_OBJECT

public:
    explicit BrowsePage(Workspace& workspace, QWidget* parent = nullptr);

    /// False if there is no such tensor, layer or expert of one, value, side file or group.
    bool select(std::string_view name);
    void focusFilter();
    /// For the File menu. They are enabled while a tensor is on show.
    [[nodiscard]] QList<QAction*> savingActions() const;
    /// It runs their jobs.
    [[nodiscard]] JobRunner& saver() const;

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;
    void showEvent(QShowEvent* event) override;

private:
    [[nodiscard]] QWidget* makeTrees();
    [[nodiscard]] NameTreeView& tree() const;
    [[nodiscard]] const views::OutlineRow* rowNamed(std::string_view name) const;
    [[nodiscard]] const views::OutlineRow* rowAt(const Spot& spot) const;
    [[nodiscard]] std::optional<Spot> chosenSpot() const;

    /// Keeps the selected name if the new document has it too, and the naming within a run.
    void showDocument();
    /// Shows the document under `names`, and then calls `arrive`, also if that failed. The selection follows.
    void rename(const std::string& names, const std::function<void()>& arrive = {});
    void askForAssets();
    void setView(const SharedView& view, const std::optional<Spot>& selected);
    /// Looks up what is known of the view, once the page can be seen.
    void annotate();
    /// Goes to the spot's element, or else its shard, layer or expert, tensor or file. A name that the view lacks is
    /// looked for under each of `namings` in turn.
    void goTo(const Spot& spot, std::vector<std::string> namings);
    bool reveal(const Spot& spot);
    void openStep(const std::filesystem::path& step);
    void offerActions(const QPoint& where);
    void choose(const views::OutlineRow& row);
    void arrange();
    void chooseFile();
    void showChosen();

    Workspace& workspace_;
    SharedView view_;
    std::string wanted_file_;    ///< To choose once the arrangement by file is made.
    std::string refused_names_;  ///< Those that the banner's remedies are for.
    std::filesystem::path
        hf_assets_;  ///< Given for this checkpoint or run, because its names could not be had without.
    bool lacks_marks_ = false;
    bool lacks_real_weights_ = false;
    JobRunner translator_{this};
    JobRunner arranger_{this};
    JobRunner marker_{this};
    JobRunner scaler_{this};

    Banner* banner_;
    QLineEdit* filter_ = new QLineEdit;
    QComboBox* naming_ = new QComboBox;
    QPushButton* by_file_ = make_toggle(tr("By file"), "segment");
    NameTreeView* names_;
    NameTreeView* files_;
    DetailPanel* details_;
    CommandBar* command_;
};

}  // namespace shardwright::gui
