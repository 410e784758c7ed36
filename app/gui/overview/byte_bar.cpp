#include "app/gui/overview/byte_bar.h"

#include <QPainter>

#include "core/base/units.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

constexpr int byte_bar_height = 10;
constexpr double least_part_width = 6;
constexpr double part_gap = 2;

}  // namespace

ByteBar::ByteBar(QWidget* parent) : QWidget(parent) {
    setObjectName("bytes by role");
    setFixedHeight(byte_bar_height + fontMetrics().height() + 5);
}

void ByteBar::setCard(const ModelCard& card) {
    parts_ = {{tr("Weights %1"), card.weight_bytes, 255},
              {tr("Optimizer %1"), card.optimizer_bytes, 110},
              {tr("Other %1"), card.other_bytes, 0}};
    std::erase_if(parts_, [](const Part& part) { return part.bytes <= 0; });
    QStringList texts;
    for (Part& part : parts_) texts << (part.text = part.text.arg(views::shown(format_bytes(part.bytes))));
    setAccessibleName(texts.join(", "));
    update();
}

void ByteBar::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    painter.setRenderHint(QPainter::Antialiasing);
    double total = 0;
    double texts_left = 0;
    const auto room_for = [this](const Part& part) { return fontMetrics().horizontalAdvance(part.text) + 16; };
    for (const Part& part : parts_) {
        total += static_cast<double>(part.bytes);
        texts_left += room_for(part);
    }
    const double free = width() + part_gap - static_cast<double>(parts_.size()) * (least_part_width + part_gap);
    double left = 0;
    double text_end = 0;
    for (const Part& part : parts_) {
        const double length = least_part_width + free * static_cast<double>(part.bytes) / total;
        painter.setPen(Qt::NoPen);
        painter.setBrush(part.alpha == 0
                             ? palette().color(QPalette::Dark)
                             : views::with_alpha(views::color_of(views::Tone::accent, palette()), part.alpha));
        painter.drawRoundedRect(QRectF(left, 0, length, byte_bar_height), 3, 3);
        // A text stands below its part, as far as the texts before and after it leave room.
        const double start = std::max(text_end, std::min(left, width() - texts_left + 16));
        painter.setPen(views::color_of(part.alpha == 0 ? views::Tone::muted : views::Tone::plain, palette()));
        painter.drawText(QPointF(start, byte_bar_height + 4 + fontMetrics().ascent()), part.text);
        text_end = start + room_for(part);
        texts_left -= room_for(part);
        left += length + part_gap;
    }
}

}  // namespace shardwright::gui
