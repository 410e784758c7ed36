#include "app/gui/common/banner.h"

#include <QAccessible>

namespace shardwright::gui {

Banner::Banner(const QString& name, QWidget* parent) : QWidget(parent) {
    set_background(*this, "banner");
    card_->setObjectName(name);
    set_background(*card_, "none");
    action_->setObjectName("act on " + name);
    QAbstractButton* dismiss = make_cross_button(tr("Dismiss"));
    dismiss->setObjectName("dismiss " + name);
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(4, 0, 10, 0);
    layout->addWidget(card_, 1);
    layout->addWidget(action_);
    layout->addWidget(dismiss);
    hide();
    connect(action_, &QPushButton::clicked, this, &Banner::actionChosen);
    connect(dismiss, &QAbstractButton::clicked, this, &QWidget::hide);
}

void Banner::setLines(const Lines& lines, const QString& action) {
    card_->setLines(lines);
    action_->setText(action);
    action_->setVisible(!action.isEmpty());
    setVisible(!lines.empty());
    if (lines.empty()) return;
    set_tone(*this, lines.front().tone);
    setAccessibleName(card_->text());
    QAccessibleEvent alert(this, QAccessible::Alert);
    QAccessible::updateAccessibility(&alert);
}

}  // namespace shardwright::gui
