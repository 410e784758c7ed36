#include "app/gui/wheel_guard.h"

#include <QAbstractSpinBox>
#include <QApplication>
#include <QComboBox>

namespace shardwright::gui {

WheelGuard::WheelGuard(QWidget& window) : QObject(&window) {
    qApp->installEventFilter(this);
}

bool WheelGuard::eventFilter(QObject* watched, QEvent* event) {
    if (event->type() != QEvent::Wheel && event->type() != QEvent::Show) return false;
    if (qobject_cast<QComboBox*>(watched) == nullptr && qobject_cast<QAbstractSpinBox*>(watched) == nullptr) {
        return false;
    }
    if (event->type() == QEvent::Wheel) {
        event->ignore();
        return true;
    }
    // Qt gives the focus away before any filter sees the wheel.
    auto& box = static_cast<QWidget&>(*watched);
    if (box.focusPolicy() == Qt::WheelFocus) box.setFocusPolicy(Qt::StrongFocus);
    return false;
}

}  // namespace shardwright::gui
