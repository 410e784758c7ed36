#include "app/cli/figures.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "app/cli/json_values.h"
#include "converters/api/report_json.h"
#include "core/base/json.h"

namespace shardwright::cli {

std::string format_figure(double number) {
    if (std::isnan(number)) return "NaN";
    return fmt::format("{:.{}g}", number, std::abs(number) >= 100 && std::abs(number) < 9999 ? 4 : 3);
}

std::string format_share(std::int64_t part, std::int64_t whole) {
    if (part == 0) return "0";
    if (part == whole) return "100 %";
    const double percent = 100 * static_cast<double>(part) / static_cast<double>(whole);
    if (percent < 0.1) return "< 0.1 %";
    return percent > 99.9 ? "> 99.9 %" : fmt::format("{:.1f} %", percent);
}

std::string json_fields_of(const Shard& shard) {
    return fmt::format(R"("file": {}, "rank": {}, "offset": {}, "shape": {})", json_string(shard.file->name()),
                       shard.rank == unknown_rank ? "null" : std::to_string(shard.rank), json_of(shard.box.origin),
                       json_of(shard.box.shape));
}

std::string json_or_null(const std::string& text) {
    return text.empty() ? "null" : json_string(text);
}

void print_json_end(std::vector<std::string> warnings, std::span<const Diagnostic> notices) {
    std::ranges::move(api::warnings_among(notices), std::back_inserter(warnings));
    print(fmt::format(" \"warnings\": {},\n \"notes\": {},\n \"diagnostics\": {}\n}}\n", json_of(warnings),
                      json_of(api::notes_among(notices)), dump_json(api::json_of(notices))));
}

}  // namespace shardwright::cli
