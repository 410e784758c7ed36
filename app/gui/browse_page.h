#pragma once

#include <QTreeView>

#include "app/gui/detail_panel.h"
#include "app/gui/document.h"
#include "views/name_tree_model.h"

namespace shardwright::gui {

/// The tree of a checkpoint's names, beside the details of the selected one.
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
    void applyFilter();
    void showCurrent();

    views::NameTreeModel* model_ = new views::NameTreeModel(this);
    views::NameFilterProxy* proxy_ = new views::NameFilterProxy(this);
    MessageCard* banner_ = new MessageCard;
    QLineEdit* filter_ = new QLineEdit;
    QTreeView* tree_ = new QTreeView;
    DetailPanel* details_ = new DetailPanel;
};

}  // namespace shardwright::gui
