#include "app/gui/run/step_axis.h"

#include <algorithm>
#include <cmath>

#include "views/text.h"

namespace shardwright::gui {
namespace {

constexpr int axis_right_margin = 16;
constexpr double widest_step = 120;
constexpr double least_pitch_for_gaps = 7;

}  // namespace

StepAxis::StepAxis(const RunSheet& sheet, int width)
    : sheet_(sheet), width_(width - axis_right_margin + 4), left_(left_in(width)) {
    const std::size_t columns = sheet.steps() + (sheet.state->being_saved.empty() ? 0 : 1);
    const double room = std::max(1.0, width - left_ - axis_right_margin);
    pitch_ = std::min(widest_step, room / static_cast<double>(std::max<std::size_t>(columns, 1)));
}

std::optional<std::size_t> StepAxis::step_at(double x) const {
    if (x < left_ || x >= end()) return std::nullopt;
    return std::min(static_cast<std::size_t>((x - left_) / pitch_), sheet_.steps() - 1);
}

QRectF StepAxis::rect_of(std::size_t first, std::size_t end, double top, double height) const {
    const double left = std::round(start_of(first));
    const double gap = pitch_ >= least_pitch_for_gaps ? 2 : 0;
    return {left, top, std::max(1.0, std::round(start_of(end)) - left - gap), height};
}

void StepAxis::paint_names(QPainter& painter, double top, const std::vector<std::size_t>& stressed,
                           const QPalette& palette) const {
    const QFont plain = painter.font();
    QFont bold = plain;
    bold.setWeight(QFont::DemiBold);
    std::vector<QRectF> taken;
    const auto write = [&](std::size_t step, const QString& name, const QFont& font, views::Tone tone) {
        const QFontMetrics metrics(font);
        const QString text = metrics.elidedText(name, Qt::ElideLeft, static_cast<int>(widest_step) - 8);
        const double width = metrics.horizontalAdvance(text) + 8;
        const QRectF rect(std::clamp(middle_of(step) - width / 2, left_ - 8, std::max(left_, width_ - width)), top,
                          width, metrics.height());
        if (std::ranges::any_of(taken, [&](const QRectF& other) { return other.intersects(rect); })) return;
        taken.push_back(rect);
        painter.setFont(font);
        painter.setPen(color_of(tone, palette));
        painter.drawText(rect, Qt::AlignCenter, text);
    };
    for (const std::size_t step : stressed) write(step, sheet_.name_of(step), bold, views::Tone::plain);
    if (const auto& saving = sheet_.state->being_saved; !saving.empty()) {
        write(sheet_.steps(), views::shown(saving.front()), plain, views::Tone::muted);
    }
    if (sheet_.steps() > 0) {
        const int widest = painter.fontMetrics().horizontalAdvance(sheet_.name_of(sheet_.steps() - 1)) + 16;
        const auto stride = static_cast<std::size_t>(std::ceil(std::min<double>(widest, widest_step) / pitch_));
        for (std::size_t step = 0; step < sheet_.steps(); step += stride) {
            write(step, sheet_.name_of(step), plain, stressed.empty() ? views::Tone::muted : views::Tone::plain);
        }
    }
    painter.setFont(plain);
}

}  // namespace shardwright::gui
