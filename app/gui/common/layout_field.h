#pragma once

#include <map>

#include "app/gui/common/widgets.h"

namespace shardwright::gui {

/// A parallel layout, as a box for each usual degree and as the text of `--layout`. The two follow each other, and the
/// text can say more: an order of ranks, virtual or uneven stages, the axes of a JAX mesh.
class LayoutField : public QWidget {
    Q_OBJECT

public:
    explicit LayoutField(QWidget* parent = nullptr);

    /// Empty to keep the source's shards.
    [[nodiscard]] std::string text() const { return text_->text().trimmed().toStdString(); }
    void setText(const QString& text);

signals:
    void changed();

protected:
    /// Passes the focus to the text. As a proxy, that would take the boxes out of the order of Tab.
    void focusInEvent(QFocusEvent* event) override;

private:
    void setDegree(const QString& axis, int degree);
    void followText();

    std::map<QString, OptionalSpinBox*> degrees_;
    QLineEdit* text_ = new QLineEdit;
};

}  // namespace shardwright::gui
