#include "views/color_map.h"

#include <algorithm>
#include <cmath>

#include "views/colors.h"

namespace shardwright::views {

ColorMap::ColorMap(Coloring coloring, double limit, const QPalette& palette, double least)
    : coloring_(coloring),
      limit_(limit),
      least_(coloring == Coloring::logarithmic && least < limit ? least : 0),
      blues_(is_dark(palette) ? Ramp{0x23272e, 0x2b5583, 0x4a8fd0, 0x9fd0ff}
                              : Ramp{0xf7f7f7, 0xbcd9ea, 0x62a3cd, 0x1c5a9e}),
      reds_(is_dark(palette) ? Ramp{0x23272e, 0x7d3a3c, 0xcc5c54, 0xffab9b}
                             : Ramp{0xf7f7f7, 0xf6c8bd, 0xdd7a6d, 0xb2182b}) {}

double ColorMap::value_at(double share) const {
    return least_ > 0 ? least_ * std::pow(limit_ / least_, share) : std::lerp(lowest(), limit_, share);
}

QRgb ColorMap::operator()(double value) const {
    if (!std::isfinite(value)) return non_finite;
    const Ramp& ramp = coloring_ == Coloring::with_sign && value > 0 ? reds_ : blues_;
    const double share =
        least_ > 0 ? std::log(std::abs(value) / least_) / std::log(limit_ / least_) : std::abs(value) / limit_;
    const double strength = share > 0 && limit_ > 0 ? std::min(share, 1.0) : 0;
    const double place = strength * static_cast<double>(ramp.size() - 1);
    const std::size_t stop = std::min(static_cast<std::size_t>(place), ramp.size() - 2);
    const auto mixed = [&](int (*channel)(QRgb)) {
        return qRound(std::lerp(channel(ramp[stop]), channel(ramp[stop + 1]), place - static_cast<double>(stop)));
    };
    return qRgb(mixed(qRed), mixed(qGreen), mixed(qBlue));
}

}  // namespace shardwright::views
