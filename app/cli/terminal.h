#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"

namespace shardwright::cli {

enum class Style : std::uint8_t { plain, bold, dim, good };

/// `text` made printable, and in a style if standard output is a terminal and NO_COLOR is not set.
[[nodiscard]] std::string styled(Style style, std::string_view text);

/// Writes to standard output as it is. Text from a file must have passed through `printable`.
void print(std::string_view text);
/// Prints a line for a script, which gets the very bytes. Only for a terminal is it made printable.
void print_path(std::string_view path);
/// Throws if the output could not be written.
void flush_output();

/// Forgets what could not be written, and that it could not.
void discard_output();

/// Whether `print_diagnostics` prints routine notes.
void set_verbose(bool is_verbose);

/// These go to standard error, and make their text printable themselves.
void print_error(std::string_view message);
/// Each cause, with what to type.
void print_error(const Error& error);
void print_warning(std::string_view message);
void print_loss(std::string_view message);
void print_note(std::string_view message);
/// Harms first, then warnings, and then any notes.
void print_diagnostics(std::span<const Diagnostic> diagnostics);
/// Unless `all` is set, only the first dozen warnings.
void print_messages(std::span<const std::string> warnings, std::span<const Diagnostic> notices, bool all);

/// The number of characters in UTF-8 text.
[[nodiscard]] std::size_t display_width(std::string_view text);

/// Rows printed in aligned columns.
class Table {
public:
    struct Column {
        std::string title;
        bool is_right_aligned = false;
    };

    explicit Table(std::vector<Column> columns);

    /// Makes the cells printable. In a row with fewer cells than columns, the last runs on and widens no column.
    void add(std::vector<std::string> cells, Style style = Style::plain);
    void print() const;

private:
    struct Row {
        std::vector<std::string> cells;
        Style style;
    };

    std::vector<Column> columns_;
    std::vector<std::size_t> widths_;
    std::vector<Row> rows_;
};

}  // namespace shardwright::cli
