#include "app/gui/common/path_field.h"

#include <QFileDialog>
#include <QHelpEvent>
#include <QMenu>
#include <QStyleOptionFrame>
#include <QStylePainter>
#include <QToolTip>

#include "app/gui/common/path_text.h"
#include "app/gui/common/widgets.h"
#include "views/text.h"

namespace shardwright::gui {

QRect PathLine::textRect() const {
    QStyleOptionFrame option;
    initStyleOption(&option);
    return style()->subElementRect(QStyle::SE_LineEditContents, &option, this).adjusted(2, 0, -2, 0);
}

bool PathLine::isTooLong() const {
    return fontMetrics().horizontalAdvance(text()) >= textRect().width();
}

bool PathLine::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip || !isTooLong()) return QLineEdit::event(event);
    QToolTip::showText(static_cast<QHelpEvent*>(event)->globalPos(), views::plain_tool_tip(text()) + toolTip(), this);
    return true;
}

void PathLine::paintEvent(QPaintEvent* event) {
    if (hasFocus() || !isTooLong()) return QLineEdit::paintEvent(event);
    QStylePainter painter(this);
    QStyleOptionFrame option;
    initStyleOption(&option);
    painter.drawPrimitive(QStyle::PE_PanelLineEdit, option);
    painter.setPen(palette().color(QPalette::Text));
    const QRect room = textRect();
    painter.drawText(room, Qt::AlignVCenter, fontMetrics().elidedText(text(), Qt::ElideLeft, room.width()));
}

PathField::PathField(const QString& name, Kind kind, const QString& placeholder, QWidget* parent) : QWidget(parent) {
    text_->setObjectName(name.toLower());
    text_->setAccessibleName(name);
    text_->setPlaceholderText(placeholder);
    text_->setAcceptDrops(false);
    setFocusProxy(text_);
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(with_browse_button(text_, tr("%1: choose").arg(name), [this, kind] { choose(kind); }));
    connect(text_, &QLineEdit::textChanged, this, &PathField::changed);
}

void PathField::choose(Kind kind) {
    if (kind == Kind::any) {
        QMenu menu(this);
        const QAction* folder = menu.addAction(tr("A &Folder…"));
        menu.addAction(tr("A F&ile…"));
        const QAction* answer = menu.exec(mapToGlobal(QPoint(width() - menu.sizeHint().width(), height())));
        if (answer == nullptr) return;
        kind = answer == folder ? Kind::folder : Kind::file;
    }
    const QString name = text_->accessibleName();
    const QString filter = kind == Kind::json_file ? tr("JSON (*.json)") : QString();
    const QString chosen = kind == Kind::folder ? QFileDialog::getExistingDirectory(this, name, text_->text())
                                                : QFileDialog::getOpenFileName(this, name, text_->text(), filter);
    if (!chosen.isEmpty()) text_->setText(chosen);
}

std::filesystem::path PathField::path() const {
    return to_path(text_->text().trimmed());
}

void PathField::setPath(const std::filesystem::path& path) {
    text_->setText(from_path(path));
}

}  // namespace shardwright::gui
