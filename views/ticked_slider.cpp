#include "views/ticked_slider.h"

#include <QKeyEvent>
#include <QPainter>
#include <QStyleOptionSlider>

namespace shardwright::views {

TickedSlider::TickedSlider(QWidget* parent) : QSlider(Qt::Horizontal, parent) {
    setMinimumHeight(22);
}

void TickedSlider::setTicks(Ticks ticks) {
    ticks_ = std::move(ticks);
    update();
}

void TickedSlider::paintEvent(QPaintEvent* event) {
    QStyleOptionSlider option;
    initStyleOption(&option);
    const int handle = style()->subControlRect(QStyle::CC_Slider, &option, QStyle::SC_SliderHandle, this).width();
    QPainter painter(this);
    for (const auto& [at, tone] : ticks_) {
        const int x = handle / 2 + QStyle::sliderPositionFromValue(minimum(), maximum(), at, width() - handle);
        painter.fillRect(x - 1, 0, 3, height(), color_of(tone, palette()));
    }
    painter.end();
    QSlider::paintEvent(event);
}

void TickedSlider::keyPressEvent(QKeyEvent* event) {
    const auto above = ticks_.upper_bound(value());
    const auto here = ticks_.lower_bound(value());
    if (event->key() == Qt::Key_PageUp && above != ticks_.end()) return setValue(above->first);
    if (event->key() == Qt::Key_PageDown && here != ticks_.begin()) return setValue(std::prev(here)->first);
    QSlider::keyPressEvent(event);
}

}  // namespace shardwright::views
