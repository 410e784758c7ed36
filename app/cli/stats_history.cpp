/// The output of `stats --over-steps`.

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "app/cli/figures.h"
#include "app/cli/json_values.h"
#include "app/cli/stats_output.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::cli {
namespace {

using api::History;
using api::HistoryPoint;
using api::HistoryStep;
using api::TensorHistory;

constexpr std::size_t max_columns = 5;
constexpr std::size_t max_departures = 5;

std::string number_json(const HistoryStep& step) {
    return json_or_null(step.number);
}

std::string json_of_step(const HistoryStep& step) {
    return fmt::format(R"({{"step": {}, "path": {}}})", number_json(step), json_string(step.path.string()));
}

std::string json_of_tensor(const History& history, const TensorHistory& tensor) {
    const auto figure = [](const std::optional<double>& value) { return value ? json_of(*value) : "null"; };
    std::vector<std::string> points;
    points.reserve(tensor.points.size());
    for (const HistoryPoint& point : tensor.points) {
        const HistoryStep& step = history.steps[point.step];
        points.push_back(fmt::format(
            R"({{"step": {}, "name": {}, "norm": {}, "change": {}, "relative_change": {}, "non_finite": {}}})",
            number_json(step), json_string(step.path.filename().string()), json_of(point.norm), figure(point.change),
            figure(point.relative_change), point.non_finite));
    }
    return fmt::format("{{\"name\": {}, \"steps\": [\n   {}]}}", json_string(tensor.name), join(points, ",\n   "));
}

std::string title_of(const HistoryStep& step) {
    return step.number ? fmt::format("step {}", *step.number) : step.path.filename().string();
}

std::string json_of_departure(const History& history, const Departure& departure) {
    constexpr auto kinds = std::to_array<std::string_view>({"grows", "shrinks", "non-finite", "blank"});
    const RunRow& row = (*history.rows)[departure.row];
    const HistoryStep& step = history.steps[departure.step];
    const int rank = rank_to_blame(*step.figures, departure.row);
    return fmt::format(
        R"({{"name": {}, "step": {}, "layer": {}, "expert": {}, "kind": "{}", "ratio": {}, "rank": {}, "path": {}}})",
        json_string(row.tensor), number_json(step), json_or_null(row.layer), json_or_null(row.expert),
        kinds.at(static_cast<std::size_t>(departure.kind)),
        departure.kind < Departure::Kind::non_finite ? json_of(departure.ratio) : "null",
        rank == unknown_rank ? "null" : std::to_string(rank), json_string(step.path.string()));
}

void print_departures(const History& history, bool all) {
    const RunCourse& course = history.course;
    if (!course.first_departure) return;
    const std::string sound = course.last_sound ? "The last sound one is " + title_of(history.steps[*course.last_sound])
                                                : "No step before it is sound";
    print(styled(Style::bold, printable(fmt::format("The run departs at {}. {}.",
                                                    title_of(history.steps[*course.first_departure]), sound))) +
          "\n");
    const std::size_t shown = all ? course.departures.size() : std::min(course.departures.size(), max_departures);
    for (const Departure& departure : std::span(course.departures).first(shown)) {
        const HistoryStep& step = history.steps[departure.step];
        const int rank = rank_to_blame(*step.figures, departure.row);
        print(printable(fmt::format("  From {}, {} {}{}", title_of(step), (*history.rows)[departure.row].name,
                                    describe(departure), rank == unknown_rank ? "" : fmt::format(" (rank {})", rank))) +
              "\n");
    }
    if (shown < course.departures.size()) {
        print(fmt::format("  And {} more; --all shows every one.\n", course.departures.size() - shown));
    }
}

const HistoryPoint* point_at(const TensorHistory& tensor, std::size_t step) {
    const auto point = std::ranges::find(tensor.points, step, &HistoryPoint::step);
    return point != tensor.points.end() ? &*point : nullptr;
}

/// For the steps [begin, end).
std::vector<std::string> row_of(const TensorHistory& tensor, std::size_t begin, std::size_t end) {
    std::vector<std::string> cells{tensor.name};
    for (std::size_t step = begin; step < end; ++step) {
        const HistoryPoint* point = point_at(tensor, step);
        const std::optional<double> change = point != nullptr ? point->relative_change : std::nullopt;
        if (step > 0) cells.push_back(change ? format_figure(*change) : "–");
        cells.push_back(point == nullptr ? "–" : (point->non_finite > 0 ? "! " : "") + format_figure(point->norm));
    }
    return cells;
}

void print_verdict(const History& history) {
    if (!history.first_non_finite) {
        print(fmt::format("Found {}no NaN and no infinity in {}{}.\n",
                          history.course.first_departure ? "" : "no departure, ",
                          history.is_complete ? "" : "what could be read of ", counted(history.steps.size(), "step")));
        return;
    }
    print(styled(Style::bold, fmt::format("The first NaN or infinity is at {}, in {}.",
                                          title_of(history.steps[*history.first_non_finite]),
                                          quote_some(history.non_finite_tensors))) +
          "\n");
}

}  // namespace

void print_json(const History& history) {
    print("{\n");
    print_json_list("steps", history.steps, json_of_step);
    print_json_list("tensors", history.tensors,
                    [&](const TensorHistory& tensor) { return json_of_tensor(history, tensor); });
    print(fmt::format(" \"first_non_finite\": {},\n",
                      history.first_non_finite ? json_of_step(history.steps[*history.first_non_finite]) : "null"));
    print_json_list("departures", history.course.departures,
                    [&](const Departure& departure) { return json_of_departure(history, departure); });
    const std::optional<std::size_t>& sound = history.course.last_sound;
    print(fmt::format(" \"last_sound_step\": {},\n", sound ? number_json(history.steps[*sound]) : "null"));
    print_json_end(history.warnings, history.notices);
}

void print_text(const History& history, bool all) {
    const std::size_t count = history.steps.size();
    const std::size_t end =
        all ? count : std::min(count, std::max(max_columns, history.first_non_finite.value_or(count) + 1));
    const std::size_t begin = all ? 0 : end - std::min(end, max_columns);

    std::vector<Table::Column> columns{{"NORM AT"}};
    for (std::size_t step = begin; step < end; ++step) {
        if (step > 0) columns.push_back({"change", true});
        columns.push_back({title_of(history.steps[step]), true});
    }
    Table table(std::move(columns));
    for (const TensorHistory& tensor : history.tensors) table.add(row_of(tensor, begin, end));
    print_departures(history, all);
    print_verdict(history);
    print("\n");
    table.print();
    print("\nA change is ‖now − before‖ / ‖before‖.");
    if (end - begin < count) {
        print(fmt::format(" These are {} of {} steps; --all shows every one.", end - begin, count));
    }
    print("\n");
}

}  // namespace shardwright::cli
