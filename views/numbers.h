#pragma once

#include <QDateTime>
#include <QString>

#include "core/tensor/box.h"

namespace shardwright::views {

/// To `digits` significant digits, with a real minus sign: "−0.0317", "1.2e−5", "NaN", "∞".
[[nodiscard]] QString number_text(double value, int digits = 3);

/// With as many digits as tell it from its neighbours, among floats if it is one.
[[nodiscard]] QString exact_text(double value);

/// "2,548", as on the command line, whatever the locale.
[[nodiscard]] QString count_text(std::int64_t count);

/// "25.0 %". Only none and all are "0 %" and "100 %".
[[nodiscard]] QString percent_text(double share);

/// "2026-03-14 14:02"
[[nodiscard]] QString time_text(const QDateTime& time);

/// "[17, 2210]"
[[nodiscard]] QString index_text(const Dims& index);

}  // namespace shardwright::views
