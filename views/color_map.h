#pragma once

#include <QColor>
#include <QPalette>
#include <array>
#include <cstdint>

namespace shardwright::views {

enum class Coloring : std::uint8_t {
    with_sign,    ///< Blue below zero and red above.
    magnitude,    ///< One hue, stronger for larger.
    logarithmic,  ///< As `magnitude`, with as much colour for each power of ten.
};

/// Gives numbers colours that stay apart with any common colour blindness. Zero is close to the page's own colour.
class ColorMap {
public:
    /// `limit` is the magnitude that gets the strongest colour. A logarithmic scale starts at `least`.
    ColorMap(Coloring coloring, double limit, const QPalette& palette, double least = 0);

    /// For NaN and the infinities. No finite number has it.
    static constexpr QRgb non_finite = 0xffffc400;

    [[nodiscard]] QRgb operator()(double value) const;
    /// The number that lies `share` of the way from the lowest to the highest.
    [[nodiscard]] double value_at(double share) const;
    [[nodiscard]] double lowest() const { return coloring_ == Coloring::with_sign ? -limit_ : least_; }
    [[nodiscard]] double highest() const { return limit_; }

private:
    /// From zero to the limit, evenly spaced.
    using Ramp = std::array<QRgb, 4>;

    Coloring coloring_;
    double limit_;
    double least_;  ///< 0 unless the scale is logarithmic.
    Ramp blues_;
    Ramp reds_;
};

}  // namespace shardwright::views
