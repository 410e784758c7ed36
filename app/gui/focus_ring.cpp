#include "app/gui/focus_ring.h"

#include <QApplication>
#include <QFocusEvent>
#include <QPainter>
#include <algorithm>
#include <array>

#include "views/colors.h"

namespace shardwright::gui {
namespace {

class Ring : public QWidget {
public:
    explicit Ring(QWidget& ringed) : QWidget(&ringed) {
        setObjectName("focus ring");
        setAttribute(Qt::WA_TransparentForMouseEvents);
        resize(ringed.size());
        show();
    }

protected:
    void paintEvent(QPaintEvent* /*event*/) override {
        QPainter painter(this);
        painter.setRenderHint(QPainter::Antialiasing);
        painter.setPen(QPen(views::color_of(views::Tone::accent, palette()), 1.5));
        painter.drawRoundedRect(QRectF(rect()).adjusted(0.75, 0.75, -0.75, -0.75), 4, 4);
    }
};

bool needs_ring(const QWidget& widget, Qt::FocusReason reason) {
    constexpr std::array self_marking{"QAbstractButton", "QLineEdit", "QComboBox", "QAbstractSpinBox", "QSlider"};
    return (reason == Qt::TabFocusReason || reason == Qt::BacktabFocusReason || reason == Qt::ShortcutFocusReason) &&
           std::ranges::none_of(self_marking, [&](const char* type) { return widget.inherits(type); });
}

}  // namespace

FocusRing::FocusRing(QWidget& window) : QObject(&window) {
    qApp->installEventFilter(this);
}

bool FocusRing::eventFilter(QObject* watched, QEvent* event) {
    if (ring_ && watched == ring_->parent()) {
        if (event->type() == QEvent::Resize) ring_->resize(ring_->parentWidget()->size());
        if (event->type() == QEvent::FocusOut) delete ring_;
    }
    if (event->type() != QEvent::FocusIn || !watched->isWidgetType()) return false;
    auto& widget = static_cast<QWidget&>(*watched);
    if (widget.window() == parent() && needs_ring(widget, static_cast<QFocusEvent*>(event)->reason())) {
        delete ring_;
        ring_ = new Ring(widget);
    }
    return false;
}

}  // namespace shardwright::gui
