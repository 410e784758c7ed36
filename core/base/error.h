#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "core/base/diagnostic.h"

namespace shardwright {

enum class ErrorKind : std::uint8_t {
    usage,        ///< The request is wrong or would lose data.
    not_found,    ///< A path or a name does not exist.
    unsupported,  ///< The input is sound, but holds something that we or the target format cannot represent.
    damaged,      ///< The input is cut short, inconsistent or fails its checksum.
    io,           ///< The operating system refused.
    cancelled,
    device,  ///< A GPU or its driver failed. It says nothing about the input.
};

/// The one exception type. Its message names the file, the tensor, the cause and, where one is known, the remedy.
class Error : public std::runtime_error {
public:
    /// Where it arose, as far as that is known.
    struct Place {
        std::vector<std::string> files = {};  ///< Each FileLabel that it was worded with, the innermost first.
        std::string entry = {};
        int rank = -1;  ///< The one to blame, in a job of several.
    };

    template <typename... Args>
    Error(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args)
        : Error(Wording{format, fmt::make_format_args(args...), {as_file_label(args)...}}, kind) {}
    /// For an error that code has to recognise, or that an option mends. The message spells the remedies as flags.
    Error(ErrorKind kind, Diagnostic cause);
    Error(ErrorKind kind, Diagnostics causes);

    [[nodiscard]] ErrorKind kind() const { return kind_; }
    /// Empty if the message is all that there is to know.
    [[nodiscard]] std::span<const Diagnostic> causes() const {
        return causes_ ? *causes_ : std::span<const Diagnostic>();
    }
    [[nodiscard]] bool has(Code code) const { return find_code(causes(), code) != nullptr; }
    [[nodiscard]] const Place& place() const;

    /// Whether no input is to blame, so that work which passes over an unreadable tensor must stop all the same.
    [[nodiscard]] bool ends_the_run() const { return kind_ == ErrorKind::cancelled || kind_ == ErrorKind::device; }

    /// The same error with "`context`: " in front, unless it was worded with that context, with that name in quotes,
    /// or with a file in that folder.
    [[nodiscard]] Error within(std::string_view context) const;
    [[nodiscard]] Error within(const std::same_as<FileLabel> auto& file) const {
        return within(std::string_view(file)).at({.files = {file}});
    }
    /// Likewise, for the tensor or item `name`.
    [[nodiscard]] Error within_entry(const std::string& name) const;

    /// The same error, which adds the files of `more`, and takes its entry and its rank unless it has them.
    [[nodiscard]] Error at(const Place& more) const;

private:
    Error(const Wording& wording, ErrorKind kind);

    ErrorKind kind_;
    /// Shared, since copying an exception must not throw.
    std::shared_ptr<const Diagnostics> causes_;
    std::shared_ptr<const Place> place_;
    /// The arguments and contexts that the message was made of.
    std::shared_ptr<const std::vector<std::string>> subjects_;
};

/// The cause of an Error that no `--allow` overrides.
template <typename... Args>
[[nodiscard]] Diagnostic refusal(Code code, fmt::format_string<Args...> format, Args&&... args) {
    return worded(code, Severity::harm, {format, fmt::make_format_args(args...), {as_file_label(args)...}});
}

/// Runs `work`, and puts `context` in front of any Error that it throws.
template <typename Context, typename Work>
decltype(auto) in_context(const Context& context, Work&& work) {
    try {
        return std::forward<Work>(work)();
    } catch (const Error& error) {
        throw error.within(context);
    }
}

/// Likewise, for the tensor or item `name`.
template <typename Work>
decltype(auto) in_entry(const std::string& name, Work&& work) {
    try {
        return std::forward<Work>(work)();
    } catch (const Error& error) {
        throw error.within_entry(name);
    }
}

}  // namespace shardwright
