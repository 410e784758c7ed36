#include <fmt/core.h>

#include <algorithm>

#include "app/cli/diff_output.h"
#include "app/cli/figures.h"
#include "app/cli/json_values.h"
#include "core/base/json.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

std::string json_of_side(const Compared& side) {
    if (!side.dtype) return fmt::format(R"({{"value": {}}})", json_string(side.text));
    return fmt::format(R"({{"dtype": "{}", "shape": {}}})", name_of(*side.dtype), json_of(side.shape));
}

std::string json_of_cells(const Comparison& result) {
    const auto number = [](std::optional<std::int64_t> value) { return value ? std::to_string(*value) : "null"; };
    std::vector<std::string> cells;
    for (const CellDifference& cell : result.cells) {
        if (cell.differing == 0) continue;
        cells.push_back(fmt::format(
            "\n    "
            R"({{"layer": {}, "expert": {}, "differing": {}, "max_abs": {}, "relative_l2": {}}})",
            number(cell.layer), number(cell.expert), cell.differing, json_of(cell.max_abs), json_of(cell.relative_l2)));
    }
    return join(cells, ",");
}

std::string json_of_mismatch(const Comparison& result) {
    const auto figure = [&](auto value) { return result.compared > 0 ? json_of(value) : "null"; };
    const std::string explanation =
        result.explanation ? fmt::format(R"({{"kind": "{}", "text": {}}})", name_of(result.explanation->kind),
                                         json_string(result.explanation->text))
                           : "null";
    std::vector<std::string> shards;
    shards.reserve(result.shards.size());
    for (const auto& [side, shard, differing] : result.shards) {
        shards.push_back(fmt::format("\n    {{\"side\": \"{}\", {}, \"differing\": {}}}", name_of(side),
                                     json_fields_of(shard), differing));
    }
    return fmt::format(R"({{"name": {}, "role": "{}", "left": {}, "right": {},)"
                       "\n   "
                       R"("compared": {}, "differing": {}, "max_abs": {}, "relative_l2": {}, "first_index": {},)"
                       "\n   "
                       R"("explanation": {}, "remark": {}, "unreadable": {}, "cells": [{}], "shards": [{}]}})",
                       json_string(result.name), name_of(result.role), json_of_side(result.left),
                       json_of_side(result.right), result.compared, figure(result.differing), figure(result.max_abs),
                       figure(result.relative_l2), result.first_index ? json_of(*result.first_index) : "null",
                       explanation, json_or_null(result.remark), json_or_null(result.unreadable), json_of_cells(result),
                       join(shards, ","));
}

}  // namespace

void print_json(const api::DiffReport& report, const api::DiffSides& sides) {
    const Diff& diff = report.diff;
    print(fmt::format("{{\n \"left\": {},\n \"right\": {},\n \"equal\": {},\n \"equal_tensors\": {},\n",
                      json_string(sides.left.label), json_string(sides.right.label), diff.equal.size(),
                      std::ranges::count_if(diff.equal, &Comparison::is_of_tensors)));
    print_json_list("only_left", diff.only_left, json_string);
    print_json_list("only_right", diff.only_right, json_string);
    print_json_list("renamed", diff.renamed, [](const Renamed& names) {
        return fmt::format(R"({{"left": {}, "right": {}}})", json_string(names.left), json_string(names.right));
    });
    print_json_list("mismatch", diff.mismatches, json_of_mismatch);
    print_json_list("unreadable", diff.undecided, [](const Comparison& result) {
        return fmt::format(R"({{"name": {}, "compared": {}, "cause": {}}})", json_string(result.name), result.compared,
                           json_string(result.unreadable));
    });
    print_json_list("settings", sides.settings, [](const SettingDifference& setting) {
        return fmt::format(R"({{"name": {}, "left": {}, "right": {}}})", json_string(setting.name),
                           json_string(setting.left), json_string(setting.right));
    });
    print_json_list("matching", sides.matching, json_string);
    print(fmt::format(" \"hint\": {},\n", json_or_null(report.hint)));
    print_json_end(report.warnings, report.notices);
}

}  // namespace shardwright::cli
