#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/file_label.h"

namespace shardwright {

/// Names a kind of diagnostic, such as "cast-overflow". Code and scripts test this, and never the text.
class Code {
public:
    constexpr Code() = default;
    consteval Code(const char* name) : name_(name) {}
    /// For one that another process has sent.
    [[nodiscard]] static Code received(std::string_view name);

    [[nodiscard]] constexpr std::string_view name() const { return name_; }
    bool operator==(const Code&) const = default;

private:
    std::string_view name_;
};

enum class Severity : std::uint8_t {
    note,     ///< Routine. Nothing is wrong or lost.
    warning,  ///< The result is right, but the user has something to know or to do.
    harm,     ///< The result would not be the source's model or state. It stops the job unless it is allowed.
};

[[nodiscard]] std::string_view name_of(Severity severity);

/// An option that would put things right. Each front end spells it in its own way: a flag, a keyword or a button.
struct Remedy {
    std::string option;  ///< As in the option tables, without dashes: "dtype".
    /// Empty for a flag. In capitals, as "FOLDER", where the user has to choose it.
    std::string value;
    std::string effect;  ///< An imperative without a full stop: "Write float32".

    [[nodiscard]] bool needs_choice() const;
    /// "--dtype float32"
    [[nodiscard]] std::string as_flag() const;
    bool operator==(const Remedy&) const = default;
};

/// Something to tell the user, in a report or as the cause of an Error.
struct Diagnostic {
    Code code;
    Severity severity = Severity::note;
    std::string text;       ///< Whole sentences, which leave out the remedies.
    std::string file = {};  ///< Its label. Unless set otherwise, the first FileLabel that the text was worded with.
    /// The entries that it concerns. It lapses when a selection leaves out all of them.
    std::vector<std::string> entries = {};
    std::vector<Remedy> remedies = {};

    [[nodiscard]] Diagnostic in_file(std::string label) &&;
    [[nodiscard]] Diagnostic about(std::vector<std::string> names) &&;
    [[nodiscard]] Diagnostic with(Remedy remedy) &&;

    /// So that a program can print a list of them as it would a list of strings.
    operator const std::string&() const { return text; }
    bool operator==(const Diagnostic&) const = default;
};

using Diagnostics = std::vector<Diagnostic>;

/// A format with its arguments. It points at them, so it lives no longer than the call that it is made for.
struct Wording {
    fmt::string_view format;
    fmt::format_args arguments;
    FileLabels files;
};

[[nodiscard]] Diagnostic worded(Code code, Severity severity, const Wording& wording);

template <typename... Args>
[[nodiscard]] Diagnostic note(Code code, fmt::format_string<Args...> format, Args&&... args) {
    return worded(code, Severity::note, {format, fmt::make_format_args(args...), {as_file_label(args)...}});
}

template <typename... Args>
[[nodiscard]] Diagnostic warning(Code code, fmt::format_string<Args...> format, Args&&... args) {
    return worded(code, Severity::warning, {format, fmt::make_format_args(args...), {as_file_label(args)...}});
}

/// `code` must be a literal that converters/api/harms.cpp and docs/harms.md list, which the linter checks.
template <typename... Args>
[[nodiscard]] Diagnostic harm(Code code, fmt::format_string<Args...> format, Args&&... args) {
    return worded(code, Severity::harm, {format, fmt::make_format_args(args...), {as_file_label(args)...}});
}

void append(Diagnostics& to, std::span<const Diagnostic> more);

/// Null if there is none.
[[nodiscard]] const Diagnostic* find_code(std::span<const Diagnostic> diagnostics, Code code);

[[nodiscard]] std::vector<std::string> texts_of(std::span<const Diagnostic> diagnostics);

/// The text, and each remedy on a line of its own as the command line takes it.
[[nodiscard]] std::string with_flags(const Diagnostic& diagnostic);

/// The gate. Throws one Error for all the harms whose codes are not `allowed`, each with that remedy added.
void refuse_harms(std::span<const Diagnostic> diagnostics, std::span<const std::string> allowed);

}  // namespace shardwright
