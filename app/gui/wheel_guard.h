#pragma once

#include <QWidget>

namespace shardwright::gui {

/// Keeps the mouse wheel from changing a window's boxes of choices and numbers. It scrolls what is behind them instead.
/// That holds for the one with the focus too, since the pointer rests on a box that has just been clicked.
class WheelGuard : public QObject {
public:
    explicit WheelGuard(QWidget& window);

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;
};

}  // namespace shardwright::gui
