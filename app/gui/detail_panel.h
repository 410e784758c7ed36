#pragma once

#include <QPlainTextEdit>

#include "app/gui/tensor_panel.h"

namespace shardwright::gui {

/// All about one node of the name tree: a tensor, a value's text, or a group's totals.
class DetailPanel : public QWidget {
    Q_OBJECT

public:
    explicit DetailPanel(QWidget* parent = nullptr);

    /// `node` is in the document's tree. No reference to it is kept.
    void showNode(const SharedDocument& document, const std::string& name, const NameNode& node);
    void clear();

signals:
    /// The command line that tells the same as the panel.
    void commandChanged(const std::string& command);

private:
    QLabel* title_ = make_title();
    QLabel* subtitle_ = make_paragraph({}, Tone::muted);
    QStackedWidget* body_ = new QStackedWidget;
    QWidget* nothing_ = new QWidget;
    TensorPanel* tensor_ = new TensorPanel;
    QPlainTextEdit* value_ = new QPlainTextEdit;
};

}  // namespace shardwright::gui
