#pragma once

#include "converters/api/options.h"

namespace CLI {
class App;
}

namespace shardwright::cli {

inline constexpr const char* path_help = "A checkpoint's folder or any one of its files, a run folder, or nemo://NAME";
inline constexpr const char* run_help = "The folder of steps, or the log folder above it";

/// Declares what one command takes. It keeps CLI11 out of the commands' files. Each variable must outlive the parsing.
class Syntax {
public:
    explicit Syntax(CLI::App& app) : app_(&app) {}

    /// Positional. An empty one is an error.
    void argument(const std::string& name, std::filesystem::path& value, const std::string& help,
                  bool is_required = true) const;
    void argument(const std::string& name, std::string& value, const std::string& help) const;
    /// One that is taken in its turn among the options that repeat.
    void ordered_argument(const std::string& name, const api::Option::Taker& take, const std::string& help) const;

    /// Those that repeat are set in the order of the command line. Those without a group stay out of the help.
    void options(const api::Options& options) const;

    /// What the help ends with.
    void examples(const std::string& text) const;

private:
    CLI::App* app_;
};

}  // namespace shardwright::cli
