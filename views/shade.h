#pragma once

#include <QPainter>
#include <cstdint>
#include <vector>

namespace shardwright::views {

/// What the colour of a cell or a tile says.
struct Shade {
    /// Where one cell stands for several, the later of these wins.
    enum class Kind : std::uint8_t {
        empty,   ///< An outline: there is nothing.
        plain,   ///< Nothing to remark, as with equal tensors.
        unread,  ///< Not known yet.
        amount,  ///< `value` is from 0 to 1, and the blue the stronger.
        ratio,   ///< `value` is a ratio to the peers: blue below 1 and red above, on a log scale.
        other,   ///< Remarkable in a way that has no size.
        missing,
        non_finite,
    };

    /// The ratio that gets the strongest colour.
    static constexpr double widest_ratio = 32;

    Kind kind = Kind::unread;
    double value = 1;

    [[nodiscard]] bool is_graver_than(const Shade& another) const;
    [[nodiscard]] QColor color(const QPalette& palette) const;
    /// What is missing is hatched.
    void paint(QPainter& painter, const QRectF& rect, double radius, const QPalette& palette) const;
};

/// One entry of a legend: `before`, a swatch of each shade, and `after`.
struct LegendEntry {
    QString before;
    std::vector<Shade> shades;
    QString after;

    /// "against the row's median  ÷32 ▮▮▮▮▮ ×32"
    [[nodiscard]] static LegendEntry of_ratios(const QString& against);
};

/// At the right end of `line`. Where that is too short, the texts before the swatches are cut from the left.
void paint_legend(QPainter& painter, const QRectF& line, const std::vector<LegendEntry>& entries,
                  const QPalette& palette);

}  // namespace shardwright::views
