#include "app/cli/terminal.h"

#include <stdio_ext.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/storage/local/posix_file.h"

namespace shardwright::cli {
namespace {

/// One very long name should not push every other row to the right.
constexpr std::size_t max_column_width = 72;

bool prints_notes = false;

bool has_color(int descriptor) {
    const char* no_color = std::getenv("NO_COLOR");
    const char* terminal = std::getenv("TERM");
    return ::isatty(descriptor) == 1 && (no_color == nullptr || *no_color == '\0') &&
           (terminal == nullptr || std::string_view(terminal) != "dumb");
}

std::string colored(std::string_view code, std::string_view text) {
    return fmt::format("\x1b[{}m{}\x1b[0m", code, text);
}

void print_message(std::string_view kind, std::string_view color, std::string_view message) {
    std::fflush(stdout);
    const std::string line =
        fmt::format("{} {}\n", has_color(STDERR_FILENO) ? colored(color, kind) : kind, printable(message));
    std::fputs(line.c_str(), stderr);
}

/// Some notes are not routine: the step and the recipe that were chosen for the user, and the flags without which a job
/// computes another model.
bool is_printed(const Diagnostic& note) {
    return prints_notes || note.code == "step-chosen" || note.code == "translated" || note.code == "job-flags";
}

void print_diagnostic(std::string_view kind, std::string_view color, Diagnostic diagnostic) {
    print_message(kind, color, std::exchange(diagnostic.text, ""));
    for (const std::string remedies = with_flags(diagnostic); const std::string_view line : split(remedies, '\n')) {
        if (!line.empty()) std::fputs((printable(line) + "\n").c_str(), stderr);
    }
}

}  // namespace

std::string styled(Style style, std::string_view text) {
    static const bool is_colored = has_color(STDOUT_FILENO);
    if (!is_colored || style == Style::plain) return printable(text);
    return colored(style == Style::bold ? "1" : style == Style::dim ? "2" : "32", printable(text));
}

void print(std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) {
        throw system_error("write", "the output", errno);
    }
}

void print_path(std::string_view path) {
    print((::isatty(STDOUT_FILENO) == 1 ? printable(path) : std::string(path)) + "\n");
}

void flush_output() {
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw system_error("write", "the output", errno);
}

void discard_output() {
    ::__fpurge(stdout);
    std::clearerr(stdout);
}

void set_verbose(bool is_verbose) {
    prints_notes = is_verbose;
}

void print_error(const Error& error) {
    if (error.causes().empty()) print_error(error.what());
    for (const Diagnostic& cause : error.causes()) print_diagnostic("error:", "1;31", cause);
}

void print_error(std::string_view message) {
    print_message("error:", "1;31", message);
}

void print_warning(std::string_view message) {
    print_message("warning:", "1;33", message);
}

void print_loss(std::string_view message) {
    print_message("loss:", "1;33", message);
}

void print_note(std::string_view message) {
    print_message("note:", "1", message);
}

void print_diagnostics(std::span<const Diagnostic> diagnostics) {
    for (const Severity severity : {Severity::harm, Severity::warning, Severity::note}) {
        for (const Diagnostic& diagnostic : diagnostics) {
            if (diagnostic.severity != severity) continue;
            if (severity != Severity::note) print_diagnostic("warning:", "1;33", diagnostic);
            if (severity == Severity::note && is_printed(diagnostic)) print_diagnostic("note:", "1", diagnostic);
        }
    }
}

void print_messages(std::span<const std::string> warnings, std::span<const Diagnostic> notices, bool all) {
    constexpr std::size_t max_warnings = 12;
    print_diagnostics(notices);
    const std::size_t shown = all ? warnings.size() : std::min(warnings.size(), max_warnings);
    for (const std::string& warning : warnings.first(shown)) print_warning(warning);
    if (shown == warnings.size()) return;
    print_warning(fmt::format("and {}; --all names every one.", counted(warnings.size() - shown, "more fault")));
}

std::size_t display_width(std::string_view text) {
    return static_cast<std::size_t>(std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; }));
}

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)), widths_(columns_.size()) {
    std::vector<std::string> titles;
    titles.reserve(columns_.size());
    for (const Column& column : columns_) titles.push_back(column.title);
    add(std::move(titles), Style::dim);
}

void Table::add(std::vector<std::string> cells, Style style) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
        cells[i] = printable(cells[i]);
        const bool runs_on = i + 1 == cells.size() && cells.size() < columns_.size();
        if (!runs_on) widths_[i] = std::max(widths_[i], std::min(display_width(cells[i]), max_column_width));
    }
    rows_.push_back({std::move(cells), style});
}

void Table::print() const {
    for (const Row& row : rows_) {
        std::string line;
        for (std::size_t i = 0; i < row.cells.size(); ++i) {
            const std::string& cell = row.cells[i];
            const std::string padding(widths_[i] - std::min(widths_[i], display_width(cell)), ' ');
            line += (columns_[i].is_right_aligned ? padding + cell : cell + padding) + "  ";
        }
        line.erase(line.find_last_not_of(' ') + 1);
        cli::print(styled(row.style, line) + "\n");
    }
}

}  // namespace shardwright::cli
