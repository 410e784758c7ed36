#include "app/cli/stats_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "app/cli/figures.h"
#include "app/cli/json_values.h"
#include "core/analysis/scan.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::cli {
namespace {

constexpr std::size_t max_odd_shards = 4;
constexpr std::size_t max_outliers = 5;
/// After a longer table the first line is out of sight, so it is said again.
constexpr std::size_t rows_on_a_screen = 40;

bool is_integral(DType dtype) {
    const NumberKind kind = kind_of(dtype);
    return kind == NumberKind::signed_integer || kind == NumberKind::unsigned_integer || kind == NumberKind::boolean;
}

std::string integer_text(long double number) {
    return number < 0 ? std::to_string(static_cast<std::int64_t>(number))
                      : std::to_string(static_cast<std::uint64_t>(number));
}

std::string json_fields_of(const Statistics& numbers, DType dtype) {
    const auto figure = [&](double value) { return numbers.finite() > 0 ? json_of(value) : "null"; };
    const auto extreme = [&](long double value) {
        return is_integral(dtype) && numbers.finite() > 0 ? integer_text(value) : figure(static_cast<double>(value));
    };
    return fmt::format(
        R"("count": {}, "min": {}, "max": {}, "mean": {}, "std": {}, "norm": {}, "zeros": {}, )"
        R"("subnormals": {}, "nan": {}, "inf": {}, "histogram": {{"start": {}, "bin_width": {}, "counts": {}}})",
        numbers.count, extreme(numbers.min), extreme(numbers.max), figure(numbers.mean), figure(numbers.deviation),
        json_of(numbers.norm), numbers.zeros, numbers.subnormals, numbers.nans, numbers.infinities,
        json_of(numbers.histogram.start), json_of(numbers.histogram.bin_width), json_of(numbers.histogram.counts));
}

std::string json_of_tensor(const TensorStatistics& tensor, bool by_shard) {
    std::vector<std::string> shards;
    std::vector<std::string> odd_shards;
    for (const ShardStatistics& shard : tensor.shards) {
        const std::string place = cli::json_fields_of(shard.shard) + R"(, "oddity": )" + json_or_null(shard.oddity);
        if (by_shard) {
            shards.push_back(fmt::format("\n   {{{}, {}}}", place, json_fields_of(shard.statistics, tensor.dtype)));
        }
        if (!shard.oddity.empty()) odd_shards.push_back("{" + place + "}");
    }
    std::vector<std::string> flaws;
    flaws.reserve(tensor.flaws.size());
    for (const Flaw& flaw : tensor.flaws) {
        flaws.push_back(fmt::format(R"({{"code": "{}", "status": "{}", "text": {}, "index": {}, "shard": {}}})",
                                    flaw.code.name(), name_of(flaw.status), json_string(flaw.text),
                                    flaw.index ? json_of(*flaw.index) : "null",
                                    flaw.shard ? "{" + cli::json_fields_of(*flaw.shard) + "}" : "null"));
    }
    return fmt::format(
        R"({{"name": {}, "dtype": "{}", "shape": {}, {}, "unreadable": {}, "odd_shards": [{}], "flaws": [{}]{}}})",
        json_string(tensor.name), name_of(tensor.dtype), json_of(tensor.shape),
        json_fields_of(tensor.statistics, tensor.dtype), json_or_null(tensor.unreadable), join(odd_shards, ", "),
        join(flaws, ", "), by_shard ? R"(, "shards": [)" + join(shards, ",") + "]" : "");
}

/// The histogram in at most 16 characters. A bin that holds anything is never blank.
std::string sparkline(const Histogram& histogram) {
    constexpr auto bars = std::to_array<std::string_view>({" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"});
    constexpr std::size_t max_length = 16;
    if (histogram.counts.size() < 2) return {};
    const std::size_t merged = (histogram.counts.size() + max_length - 1) / max_length;
    std::vector<std::int64_t> heights((histogram.counts.size() + merged - 1) / merged);
    for (std::size_t i = 0; i < histogram.counts.size(); ++i) heights[i / merged] += histogram.counts[i];
    const std::int64_t highest = std::ranges::max(heights);
    std::string line;
    for (const std::int64_t height : heights) line += bars[(height * 8 + highest - 1) / highest];
    return line;
}

std::vector<std::string> row_of(std::string label, DType dtype, const Statistics& numbers, bool is_tensor) {
    const auto figure = [&](double value) { return numbers.finite() > 0 ? format_figure(value) : "–"; };
    const auto extreme = [&](long double value) {
        return is_integral(dtype) && numbers.finite() > 0 ? integer_text(value) : figure(static_cast<double>(value));
    };
    return {std::move(label),
            is_tensor ? std::string(short_name_of(dtype)) : "",
            extreme(numbers.min),
            extreme(numbers.max),
            figure(numbers.mean),
            figure(numbers.deviation),
            figure(numbers.norm),
            format_share(numbers.zeros, numbers.count),
            sparkline(numbers.histogram)};
}

/// With `is_flawed`, the numbers that are not finite are neither padding nor a mask's.
void add_remarks(Table& table, const Statistics& numbers, const std::string& indent, bool is_flawed) {
    std::vector<std::string> counts;
    if (numbers.nans > 0) counts.push_back(counted(numbers.nans, "NaN"));
    if (numbers.infinities > 0) counts.push_back(counted(numbers.infinities, "infinite value"));
    if (numbers.subnormals > 0) counts.push_back(counted(numbers.subnormals, "subnormal"));
    if (counts.empty()) return;
    const bool is_finding = is_flawed && numbers.non_finite() > 0;
    table.add({indent + (is_finding ? "! " : "") + join(counts, ", ")}, is_finding ? Style::bold : Style::dim);
}

std::string label_of(const Shard& shard) {
    return fmt::format("{} {}", format_box(shard.box), place_of(shard));
}

/// The flaws that no other line tells of.
void add_blanks(Table& table, const TensorStatistics& tensor, bool all) {
    std::size_t shown = 0;
    for (const Flaw& flaw : tensor.flaws) {
        const auto is_told = [&](const ShardStatistics& shard) {
            return flaw.shard && shard.shard.box == flaw.shard->box && !shard.oddity.empty();
        };
        if (flaw.is_of_non_finite() || std::ranges::any_of(tensor.shards, is_told)) continue;
        if (!all && shown++ == max_odd_shards) return table.add({"  ! and more"}, Style::bold);
        const std::string shard =
            flaw.shard ? fmt::format("{} ({}) ", format_box(flaw.shard->box), place_of(*flaw.shard)) : "";
        table.add({fmt::format("  ! {}{}{}", shard, flaw.text, flaw.index ? " from " + format_index(*flaw.index) : "")},
                  Style::bold);
    }
}

void add_tensor(Table& table, const TensorStatistics& tensor, bool by_shard, bool all) {
    table.add(row_of(tensor.name, tensor.dtype, tensor.statistics, true));
    if (!tensor.unreadable.empty()) {
        table.add({tensor.statistics.count > 0 ? "  ! only a part could be read" : "  ! cannot be read"}, Style::bold);
    }
    const bool is_flawed = std::ranges::any_of(tensor.flaws, &Flaw::is_of_non_finite);
    add_remarks(table, tensor.statistics, "  ", is_flawed);
    add_blanks(table, tensor, all);
    if (by_shard) {
        for (const ShardStatistics& shard : tensor.shards) {
            table.add(row_of("  " + label_of(shard.shard), tensor.dtype, shard.statistics, false), Style::dim);
            if (tensor.shards.size() > 1) add_remarks(table, shard.statistics, "    ", is_flawed);
            if (!shard.oddity.empty() && shard.statistics.non_finite() == 0) {
                table.add({"    ! " + shard.oddity}, Style::bold);
            }
        }
        return;
    }
    const std::size_t shown = all ? tensor.shards.size() : std::min(tensor.shards.size(), max_odd_shards);
    for (const ShardStatistics& shard : std::span(tensor.shards).first(shown)) {
        table.add({fmt::format("  ! {} ({}) {}", format_box(shard.shard.box), place_of(shard.shard), shard.oddity)},
                  Style::bold);
    }
    if (shown < tensor.shards.size()) {
        table.add({"  ! and " + counted(tensor.shards.size() - shown, "more odd shard")}, Style::bold);
    }
}

std::vector<Anomaly> outliers_in(const api::StatsResult& result) {
    std::vector<Anomaly> outliers;
    std::ranges::copy_if(result.figures->anomalies, std::back_inserter(outliers),
                         [](const Anomaly& anomaly) { return anomaly.kind == Anomaly::Kind::outlier; });
    return outliers;
}

std::string json_of_outlier(const CheckpointFigures& figures, const Anomaly& outlier) {
    const auto& cell = figures.map->cells[outlier.cell];
    return fmt::format(
        R"({{"name": {}, "layer": {}, "expert": {}, "ratio": {}, "rms": {}, "module": {}, "shard": {}}})",
        json_string(figures.map->tensor_of(outlier.cell).name), json_or_null(cell.layer), json_or_null(cell.expert),
        json_of(outlier.ratio), json_of(figures.cells[outlier.cell].rms()),
        json_string(figures.map->module_of(outlier.cell).name),
        outlier.shard ? "{" + cli::json_fields_of(*outlier.shard) + "}" : "null");
}

/// A line for each of the worst.
std::string text_of_outliers(const api::StatsResult& result, bool all) {
    const std::vector<Anomaly> outliers = outliers_in(result);
    const std::size_t shown = all ? outliers.size() : std::min(outliers.size(), max_outliers);
    std::string text;
    for (const Anomaly& outlier : std::span(outliers).first(shown)) {
        const bool has_rank = outlier.shard && outlier.shard->rank != unknown_rank;
        text += styled(Style::bold, printable(fmt::format("Outlier: {}: {}{}.", outlier.title, outlier.detail,
                                                          has_rank ? " (" + place_of(*outlier.shard) + ")" : "")));
        text += '\n';
    }
    if (shown < outliers.size()) {
        text += fmt::format("And {}; --all shows every one.\n", counted(outliers.size() - shown, "more outlier"));
    }
    return text;
}

/// "NaN in 'a'. Odd shards in 'b', 'c'."
std::string verdict_of(const api::StatsResult& result) {
    struct Kind {
        Code code;
        std::string_view title;
    };
    constexpr auto kinds = std::to_array<Kind>({{"nan", "NaN"},
                                                {"infinite", "Infinities"},
                                                {"zero-filled", "Zeros in place of weights"},
                                                {"subnormal", "Stretches of subnormals"},
                                                {"empty", "No elements"}});
    std::vector<std::string> sentences;
    const auto add = [&](std::string_view what, const auto& is_concerned) {
        std::vector<std::string> names;
        for (const TensorStatistics& tensor : result.tensors) {
            if (is_concerned(tensor)) names.push_back(tensor.name);
        }
        if (!names.empty()) sentences.push_back(fmt::format("{} in {}.", what, quote_some(names)));
    };
    if (!result.is_complete || result.has_harm || !result.warnings.empty()) {
        sentences.emplace_back("The checkpoint is damaged.");
    }
    for (const auto& kind : kinds) {
        add(kind.title, [&](const TensorStatistics& tensor) {
            return std::ranges::count(tensor.flaws, kind.code, &Flaw::code) > 0;
        });
    }
    add("Odd shards", [](const TensorStatistics& tensor) { return tensor.has_odd_shard(); });
    return sentences.empty() ? "Found no NaN, no infinite, zero-filled or subnormal weight, and no odd shard."
                             : join(sentences, " ");
}

}  // namespace

void print_json(const api::StatsResult& result, bool by_shard) {
    print("{\n");
    print_json_list("tensors", result.tensors,
                    [&](const TensorStatistics& tensor) { return json_of_tensor(tensor, by_shard); });
    print_json_list("outliers", outliers_in(result),
                    [&](const Anomaly& outlier) { return json_of_outlier(*result.figures, outlier); });
    print_json_end(result.warnings, result.notices);
}

void print_text(const api::StatsResult& result, bool by_shard, bool all) {
    Table table({{"NAME"},
                 {"DTYPE"},
                 {"MIN", true},
                 {"MAX", true},
                 {"MEAN", true},
                 {"STD", true},
                 {"NORM", true},
                 {"ZEROS", true},
                 {"HISTOGRAM"}});
    for (const TensorStatistics& tensor : result.tensors) add_tensor(table, tensor, by_shard, all);
    const std::string verdict = styled(result.is_sound() ? Style::good : Style::bold, verdict_of(result)) + "\n" +
                                text_of_outliers(result, all);
    print(fmt::format("{}{}\n\n", verdict, printable(result.summary)));
    table.print();
    if (result.tensors.size() > rows_on_a_screen) print(fmt::format("\n{}", verdict));
}

}  // namespace shardwright::cli
