#pragma once

#include "app/gui/common/document.h"
#include "app/gui/common/job_runner.h"
#include "app/gui/common/widgets.h"

namespace shardwright {
struct Finding;
}

namespace shardwright::gui {

class Banner;
class CommandBar;
class DetailPanel;
class NameTreeView;

/// A checkpoint as a tree of names or of ranks and files, beside the details of what is selected.
class BrowsePage : public QWidget {
    Q_OBJECT

public:
    explicit BrowsePage(QWidget* parent = nullptr);

    /// Keeps the selected name if the new document has it too. Null empties the page.
    void setDocument(const SharedDocument& document);

    /// False if there is no such tensor, value, side file or group.
    bool select(std::string_view name);
    /// Goes to the finding's element, or else its shard, tensor or file. False if it has none that is here.
    bool reveal(const Finding& finding);
    void focusFilter();
    /// For the File menu. They are enabled while a tensor is on show.
    [[nodiscard]] QList<QAction*> savingActions() const;
    /// It runs their jobs.
    [[nodiscard]] JobRunner& saver() const;

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    [[nodiscard]] NameTreeView& tree() const;
    [[nodiscard]] const views::OutlineRow* rowNamed(std::string_view name) const;
    void choose(const views::OutlineRow& row);
    void arrange();
    void chooseFile();
    void showChosen();

    SharedDocument document_;
    std::string wanted_file_;  ///< To choose once the arrangement by file is made.
    JobRunner arranger_{this};
    Banner* banner_;
    QLineEdit* filter_ = new QLineEdit;
    QPushButton* by_file_ = make_toggle(tr("By file"), "segment");
    NameTreeView* names_;
    NameTreeView* files_;
    DetailPanel* details_;
    CommandBar* command_;
};

}  // namespace shardwright::gui
