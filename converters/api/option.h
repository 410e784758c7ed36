#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

/// An option is declared once, in options.h. The command line parses by these rows, the window shows and sets them, and
/// requests reach the ranks as their arguments.
namespace shardwright::api {

/// An option as it was given.
struct Argument {
    std::string option;
    std::string value = {};  ///< Empty for a flag.
    bool is_path = false;
};

using Arguments = std::vector<Argument>;

/// One option, bound to the request that it reads and changes.
struct Option {
    using Taker = std::function<void(const std::string& text)>;

    std::string name;        ///< Without dashes.
    std::string value_name;  ///< What the help calls the value, as in "FILE". Empty for a flag.
    std::string help;
    /// Parses the text into the request. Call it through `set`.
    Taker take;
    /// What would set it as the request has it. Empty if it has its default.
    std::function<Arguments()> given;
    /// Whether it may be given many times, in an order that matters.
    bool repeats = false;
    std::string group = "Options";

    /// Throws if a value is blank, as that of a variable which is not set, or does not parse.
    void set(const std::string& text = "") const;
};

using Options = std::vector<Option>;

[[nodiscard]] Option flag(std::string name, bool& value, std::string help);
[[nodiscard]] Option option(std::string name, std::string value_name, std::string& value, std::string help);
[[nodiscard]] Option option(std::string name, std::string value_name, std::filesystem::path& value, std::string help);
[[nodiscard]] Option option(std::string name, std::string value_name, std::vector<std::string>& values,
                            std::string help);
/// A decimal whole number from 0.
[[nodiscard]] Option option(std::string name, std::string value_name, std::optional<std::int64_t>& value,
                            std::string help);
/// A whole number from 1 to `most`. 0 stands for none.
[[nodiscard]] Option count_option(std::string name, int& value, int most, std::string help);

/// `options` under one heading.
[[nodiscard]] Options grouped(const std::string& group, Options options);
[[nodiscard]] Options operator+(Options options, const Options& more);

[[nodiscard]] Arguments arguments_of(const Options& options);
/// Throws if there is no such option.
void set(const Options& options, const Argument& argument);

/// As a shell reads them, each after a space.
[[nodiscard]] std::string shell_words(std::span<const Argument> arguments);
/// `path` as a shell reads it, and such that it cannot be taken for an option.
[[nodiscard]] std::string path_argument(const std::filesystem::path& path);

/// The value of the option `name`. Throws unless it is a finite number.
[[nodiscard]] double number_from(const std::string& name, const std::string& text);
/// The value of the option `name`, in lower case. Throws unless it is one of `choices`.
[[nodiscard]] std::string choice_from(const std::string& name, const std::string& text,
                                      const std::vector<std::string>& choices);

}  // namespace shardwright::api
