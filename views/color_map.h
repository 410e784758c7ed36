#pragma once

#include <QColor>
#include <QPalette>
#include <array>
#include <cstdint>

namespace shardwright::views {

enum class Coloring : std::uint8_t {
    with_sign,  ///< Blue below zero and red above.
    magnitude,  ///< One hue, stronger for larger.
};

/// Gives numbers colours that stay apart with any common colour blindness. Zero is close to the page's own colour.
class ColorMap {
public:
    /// `limit` is the magnitude that gets the strongest colour.
    ColorMap(Coloring coloring, double limit, const QPalette& palette);

    /// For NaN and the infinities. No finite number has it.
    static constexpr QRgb non_finite = 0xffffc400;

    [[nodiscard]] QRgb operator()(double value) const;
    [[nodiscard]] double lowest() const { return coloring_ == Coloring::with_sign ? -limit_ : 0; }
    [[nodiscard]] double highest() const { return limit_; }

private:
    /// From zero to the limit, evenly spaced.
    using Ramp = std::array<QRgb, 4>;

    Coloring coloring_;
    double limit_;
    Ramp blues_;
    Ramp reds_;
};

}  // namespace shardwright::views
