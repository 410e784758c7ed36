#pragma once

#include "app/gui/command_bar.h"
#include "app/gui/detail_panel.h"
#include "app/gui/document.h"
#include "app/gui/name_tree_view.h"

namespace shardwright::gui {

/// A checkpoint as a tree of names or of ranks and files, beside the details of what is selected.
class BrowsePage : public QWidget {
    Q_OBJECT

public:
    explicit BrowsePage(QWidget* parent = nullptr);

    /// Keeps the selected name if the new document has it too. Null empties the page.
    void setDocument(const SharedDocument& document);

    /// False if there is no such tensor, value or group.
    bool select(std::string_view name);
    void focusFilter();

private:
    void arrange();
    void showCurrent();

    SharedDocument document_;
    JobRunner arranger_{this};
    MessageCard* banner_ = new MessageCard;
    QLineEdit* filter_ = new QLineEdit;
    QPushButton* by_file_ = make_toggle(tr("By file"), "segment");
    NameTreeView* names_ = new NameTreeView(tr("Name tree"));
    NameTreeView* files_ = new NameTreeView(tr("File tree"));
    DetailPanel* details_ = new DetailPanel;
    CommandBar* command_ = new CommandBar;
};

}  // namespace shardwright::gui
