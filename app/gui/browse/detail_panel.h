#pragma once

#include <QPlainTextEdit>

#include "app/gui/browse/group_panel.h"
#include "app/gui/browse/tensor_panel.h"

namespace shardwright::gui {

/// All about one row of an outline: a tensor, the text of values or of a side file, or how a group's bytes are spread.
class DetailPanel : public QWidget {
    Q_OBJECT

public:
    explicit DetailPanel(QWidget* parent = nullptr);

    /// `row` is in `outline`, which is of `view`.
    void showRow(const SharedView& view, const SharedOutline& outline, const views::OutlineRow& row);
    /// Shows words that are of no row.
    void showLines(const QString& title, const std::function<QString()>& read);
    void clear();

    [[nodiscard]] TensorPanel& tensorPanel() const { return *tensor_; }

signals:
    /// The command line that tells the same as the panel.
    void commandChanged(const std::string& command);
    void rowClicked(const shardwright::views::OutlineRow& row);

protected:
    void resizeEvent(QResizeEvent* event) override;

private:
    /// A name has no space to break at, so a long one gets smaller letters.
    void fitTitle();
    /// `read` runs in the background.
    void showText(const std::function<QString()>& read);

    JobRunner reader_{this};
    QLabel* title_ = make_title();
    QFont title_font_ = title_->font();
    QLabel* subtitle_ = make_paragraph({}, Tone::muted);
    QStackedWidget* body_ = new QStackedWidget;
    QWidget* nothing_ = new QWidget;
    TensorPanel* tensor_ = new TensorPanel;
    GroupPanel* group_ = new GroupPanel;
    QPlainTextEdit* text_ = new QPlainTextEdit;
};

}  // namespace shardwright::gui
