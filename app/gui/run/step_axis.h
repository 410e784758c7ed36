#pragma once

#include <QPainter>
#include <algorithm>

#include "app/gui/run/run_sheet.h"

namespace shardwright::gui {

/// Where the steps lie across a widget of the Run page. The grid and the chart below it have the same.
class StepAxis {
public:
    /// `sheet` must outlive it.
    StepAxis(const RunSheet& sheet, int width);

    /// What lies to the left of the steps is for names.
    [[nodiscard]] static int left_in(int width) { return std::clamp(width * 29 / 100, 260, 400); }

    /// A step that is being saved has the position after the last.
    [[nodiscard]] double start_of(std::size_t step) const { return left_ + static_cast<double>(step) * pitch_; }
    [[nodiscard]] double middle_of(std::size_t step) const { return start_of(step) + pitch_ / 2; }
    [[nodiscard]] double end() const { return start_of(sheet_.steps()); }
    [[nodiscard]] double pitch() const { return pitch_; }
    [[nodiscard]] std::optional<std::size_t> step_at(double x) const;
    /// The steps [first, end) between `top` and `bottom`, less a gap where there is room for one.
    [[nodiscard]] QRectF rect_of(std::size_t first, std::size_t end, double top, double height) const;

    /// As many of the steps' names as fit, first those of `stressed`, in bold.
    void paint_names(QPainter& painter, double top, const std::vector<std::size_t>& stressed,
                     const QPalette& palette) const;

private:
    const RunSheet& sheet_;
    int width_;
    double left_;
    double pitch_;
};

}  // namespace shardwright::gui
