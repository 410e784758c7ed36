#pragma once

#include <QPointer>
#include <QWidget>

namespace shardwright::gui {

/// Rings the table, map or chart of a window that the keyboard has moved the focus to. Fields and buttons show their
/// focus themselves, and who clicks knows where it went.
class FocusRing : public QObject {
public:
    explicit FocusRing(QWidget& window);

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    QPointer<QWidget> ring_;
};

}  // namespace shardwright::gui
