#include "views/numbers.h"

#include <fmt/core.h>

#include <QLocale>
#include <QStringList>
#include <cmath>
#include <limits>

namespace shardwright::views {
namespace {

QString typeset(QString text) {
    text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-");
    return text.replace("-nan", "nan").replace("nan", "NaN").replace("inf", "∞").replace('-', "−");
}

}  // namespace

QString number_text(double value, int digits) {
    const bool is_short_whole = std::abs(value) < 1e6 && std::abs(value) >= std::pow(10, digits - 1);
    return typeset(is_short_whole ? QString::number(value, 'f', 0) : QString::number(value, 'g', digits));
}

QString exact_text(double value) {
    const bool is_float = std::abs(value) <= std::numeric_limits<float>::max() && value != std::floor(value) &&
                          static_cast<float>(value) == value;
    return typeset(
        QString::fromStdString(is_float ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value)));
}

QString count_text(std::int64_t count) {
    return QLocale(QLocale::English, QLocale::UnitedStates).toString(static_cast<qlonglong>(count));
}

QString percent_text(double share) {
    if (!std::isfinite(share)) return number_text(share);
    if (share == 0 || share >= 1) return number_text(100 * share) + " %";
    if (share < 0.001) return "< 0.1 %";
    return share > 0.999 ? "> 99.9 %" : QString::number(100 * share, 'f', 1) + " %";
}

QString time_text(const QDateTime& time) {
    return time.toString("yyyy-MM-dd HH:mm");
}

QString index_text(const Dims& index) {
    QStringList parts;
    for (const std::int64_t part : index) parts << QString::number(part);
    return "[" + parts.join(", ") + "]";
}

}  // namespace shardwright::views
