#pragma once

#include <span>
#include <string>
#include <utility>

#include "app/cli/terminal.h"
#include "core/base/diagnostic.h"
#include "core/checkpoint/tensor_source.h"

/// What `ls`, `stats` and `diff` print alike.
namespace shardwright::cli {

/// Three or four digits: "0.0213", "1.2e-05", "NaN".
[[nodiscard]] std::string format_figure(double number);

/// "25.0 %", and never 0 or 100 % unless that is exact.
[[nodiscard]] std::string format_share(std::int64_t part, std::int64_t whole);

/// The JSON fields "file", "rank", "offset" and "shape".
[[nodiscard]] std::string json_fields_of(const Shard& shard);

/// `text` as a JSON string, or null if it is empty.
[[nodiscard]] std::string json_or_null(const std::string& text);

/// Prints `"name": [...]` with each of `rows` on a line of its own, as `json_of_row` gives it.
template <typename Rows, typename Function>
void print_json_list(std::string_view name, const Rows& rows, const Function& json_of_row) {
    print(" \"" + std::string(name) + "\": [");
    const char* separator = "\n  ";
    for (const auto& row : rows) print(std::exchange(separator, ",\n  ") + json_of_row(row));
    print(rows.empty() ? "],\n" : "\n ],\n");
}

/// Prints the fields "warnings", "notes" and "diagnostics", and ends the object.
void print_json_end(std::vector<std::string> warnings, std::span<const Diagnostic> notices);

}  // namespace shardwright::cli
