#include "app/gui/flat_style.h"

#include <QPainter>
#include <QStyleOption>
#include <array>

#include "views/colors.h"

namespace shardwright::gui {
namespace {

using views::color_of;
using views::Tone;

/// Lines their text up with that of a line edit.
constexpr int text_inset = 4;

bool is_enabled(const QStyleOption& option) {
    return option.state.testFlag(QStyle::State_Enabled);
}

void draw_field(QPainter& painter, const QStyleOption& option, double radius) {
    const bool is_active = is_enabled(option) && option.state.testAnyFlags(QStyle::State_HasFocus);
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(is_active ? color_of(Tone::accent, option.palette) : option.palette.color(QPalette::Dark));
    painter.setBrush(is_enabled(option) ? option.palette.base() : option.palette.window());
    painter.drawRoundedRect(QRectF(option.rect).adjusted(0.5, 0.5, -0.5, -0.5), radius, radius);
}

void draw_stroke(QPainter& painter, const QColor& color, const std::array<QPointF, 3>& points) {
    painter.setPen(QPen(color, 1.5, Qt::SolidLine, Qt::RoundCap, Qt::RoundJoin));
    painter.drawPolyline(points.data(), static_cast<int>(points.size()));
}

/// It points down if `depth` is positive.
void draw_chevron(QPainter& painter, const QStyleOption& option, const QPointF& center, double depth) {
    const QColor color = is_enabled(option) ? color_of(Tone::muted, option.palette) : option.palette.dark().color();
    draw_stroke(painter, color,
                {center + QPointF(-3.5, -depth), center + QPointF(0, depth), center + QPointF(3.5, -depth)});
}

void draw_check_box(QPainter& painter, const QStyleOption& option) {
    draw_field(painter, option, 3);
    if (!option.state.testFlag(QStyle::State_On)) return;
    const QRectF box = QRectF(option.rect).adjusted(0.5, 0.5, -0.5, -0.5);
    const QColor fill = is_enabled(option) ? color_of(Tone::accent, option.palette) : option.palette.dark().color();
    painter.setPen(option.state.testFlag(QStyle::State_HasFocus) ? option.palette.text().color() : fill);
    painter.setBrush(fill);
    painter.drawRoundedRect(box, 3, 3);
    const QPointF center = box.center();
    draw_stroke(painter, option.palette.base().color(),
                {center + QPointF(-3, 0), center + QPointF(-1, 2.5), center + QPointF(3.2, -2.5)});
}

}  // namespace

void FlatStyle::drawComplexControl(ComplexControl control, const QStyleOptionComplex* option, QPainter* painter,
                                   const QWidget* widget) const {
    if (control != CC_ComboBox && control != CC_SpinBox) {
        return QProxyStyle::drawComplexControl(control, option, painter, widget);
    }
    const auto center_of = [&](SubControl part) {
        return QRectF(subControlRect(control, option, part, widget)).center() - QPointF(2, 0);
    };
    painter->save();
    draw_field(*painter, *option, 5);
    if (control == CC_ComboBox) {
        draw_chevron(*painter, *option, center_of(SC_ComboBoxArrow), 1.75);
    } else if (option->subControls.testFlag(SC_SpinBoxUp)) {
        draw_chevron(*painter, *option, center_of(SC_SpinBoxUp) + QPointF(0, 1), -1.75);
        draw_chevron(*painter, *option, center_of(SC_SpinBoxDown) - QPointF(0, 1), 1.75);
    }
    painter->restore();
}

void FlatStyle::drawPrimitive(PrimitiveElement element, const QStyleOption* option, QPainter* painter,
                              const QWidget* widget) const {
    // The theme marks the focus by the colour of a border, or by a ring.
    if (element == PE_FrameFocusRect) return;
    if (element != PE_IndicatorCheckBox) return QProxyStyle::drawPrimitive(element, option, painter, widget);
    painter->save();
    draw_check_box(*painter, *option);
    painter->restore();
}

QRect FlatStyle::subControlRect(ComplexControl control, const QStyleOptionComplex* option, SubControl part,
                                const QWidget* widget) const {
    const bool is_text = (control == CC_ComboBox && part == SC_ComboBoxEditField) ||
                         (control == CC_SpinBox && part == SC_SpinBoxEditField);
    return QProxyStyle::subControlRect(control, option, part, widget).adjusted(is_text ? text_inset : 0, 0, 0, 0);
}

QSize FlatStyle::sizeFromContents(ContentsType type, const QStyleOption* option, const QSize& contents,
                                  const QWidget* widget) const {
    const QSize size = QProxyStyle::sizeFromContents(type, option, contents, widget);
    if (type != CT_ComboBox) return size;
    return {size.width() + text_inset, option->fontMetrics.height() + 14};
}

int FlatStyle::styleHint(StyleHint hint, const QStyleOption* option, const QWidget* widget,
                         QStyleHintReturn* answer) const {
    const bool is_off = hint == SH_ComboBox_Popup || hint == SH_DialogButtonBox_ButtonsHaveIcons;
    return is_off ? 0 : QProxyStyle::styleHint(hint, option, widget, answer);
}

}  // namespace shardwright::gui
