#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace shardwright::cli {

/// Declares one command's arguments. It keeps CLI11, which is slow to compile, out of the commands' files.
///
/// Each variable must outlive the parsing. `type` is what the help calls the value, as in "FILE".
class Options {
public:
    using Handler = std::function<void(const std::string& text)>;

    explicit Options(CLI::App& app, std::string group = "Options") : app_(&app), group_(std::move(group)) {}

    /// The same command's options, under another heading in the help.
    [[nodiscard]] Options group(std::string title) const { return Options(*app_, std::move(title)); }
    /// What the help ends with.
    void examples(const std::string& text) const;

    /// Required and positional.
    void argument(const std::string& name, std::filesystem::path& value, const std::string& help) const;
    void argument(const std::string& name, std::string& value, const std::string& help) const;

    void flag(const std::string& name, bool& value, const std::string& help) const;

    /// A name without dashes makes it positional.
    void option(const std::string& name, const std::string& type, const Handler& handle, const std::string& help) const;
    void option(const std::string& name, const std::string& type, std::string& value, const std::string& help) const;
    void option(const std::string& name, const std::string& type, std::filesystem::path& value,
                const std::string& help) const;
    /// A decimal whole number from 0.
    void option(const std::string& name, const std::string& type, std::optional<std::int64_t>& value,
                const std::string& help) const;
    /// A finite number.
    void option(const std::string& name, const std::string& type, std::optional<double>& value,
                const std::string& help) const;

    /// May be given many times. Handlers are called in the order of the command line, also across options.
    void repeated(const std::string& name, const std::string& type, Handler handle, const std::string& help) const;
    void repeated(const std::string& name, const std::string& type, std::vector<std::string>& values,
                  const std::string& help) const;

private:
    CLI::App* app_;
    std::string group_;
};

/// The value of the option `name`. Throws unless it is a finite number.
[[nodiscard]] double number_from(const std::string& name, const std::string& text);

/// The value of the option `name`, in lower case. Throws unless it is one of `choices`.
[[nodiscard]] std::string choice_from(const std::string& name, const std::string& text,
                                      const std::vector<std::string>& choices);

/// The value of the option `name`. Throws unless it is a whole number from 1 to `most`.
[[nodiscard]] int count_from(const std::string& name, const std::string& text, int most);

}  // namespace shardwright::cli
