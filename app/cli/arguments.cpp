/// All that touches CLI11: the parsing, and Options.

#include "app/cli/arguments.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "converters/api/devices.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

constexpr int max_threads = 4096;

constexpr const char* overview = R"(Examples:
  shardwright ls ckpt
  shardwright show ckpt model.norm.weight
  shardwright convert ckpt ckpt-tp2 --layout tp=2
  shardwright validate ckpt
  shardwright resume run

Exit status: 0 fine, 1 a difference or a finding, 2 could not do it.)";

/// CommonOptions as they are typed.
struct CommonArguments {
    CommonOptions parsed;
    std::string memory;

    void declare(CLI::App& app) {
        const Options options(app, "General");
        options.flag("--json", parsed.json, "Print one JSON object");
        options.flag("-q,--quiet", parsed.quiet, "No progress and no summary; warnings remain");
        const auto set_threads = [this](const std::string& text) {
            parsed.engine.threads = count_from("--threads", text, max_threads);
        };
        options.option("--threads", "N", set_threads,
                       "Worker threads (default: one for each core, more on slow storage)");
        options.option("--memory", "SIZE", memory, "Cap on buffers (default: 128MiB)");
        options.option("--device", "DEVICE", parsed.device, "auto, cpu, cuda (all GPUs) or cuda:N");
    }

    [[nodiscard]] CommonOptions finish(const Command& command) {
        if (!command.leaves_device_to_ranks()) parsed.engine.device = &api::device_named(parsed.device);
        if (!memory.empty()) parsed.engine.memory = parse_bytes(memory);
        return parsed;
    }
};

/// " Did you mean '--dry-run'?" for the first option that `command` does not know, or "".
std::string option_suggestion(const CLI::App& command) {
    std::vector<std::string> known;
    for (const CLI::Option* option : command.get_options()) {
        for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    }
    for (const std::string& word : command.remaining()) {
        if (word.starts_with("--") && word != "--") return suggestion(word.substr(0, word.find('=')), known);
    }
    return "";
}

Error usage_error(const CLI::App& app, const char* cause) {
    if (const auto chosen = app.get_subcommands(); !chosen.empty()) {
        return {ErrorKind::usage, "{}.{} See `shardwright {} --help`.", cause, option_suggestion(*chosen.front()),
                chosen.front()->get_name()};
    }
    std::vector<std::string> names;
    for (const CommandRow& row : commands()) names.emplace_back(row.name);
    for (const std::string& word : app.remaining()) {
        if (word.starts_with('-')) continue;
        return {ErrorKind::usage, "'{}' is not a command. The commands are {}.{} See `shardwright --help`.", word,
                join(names, ", "), suggestion(word, names)};
    }
    return {ErrorKind::usage, "name a command: {}. See `shardwright --help`.", join(names, ", ")};
}

/// The type of the value of each option that has one, as the help calls it.
std::map<std::string, std::string> types_of_options(const CLI::App& app) {
    std::map<std::string, std::string> types;
    for (const CLI::App* command : app.get_subcommands({})) {
        for (const CLI::Option* option : command->get_options()) {
            for (const std::string& name : option->get_lnames()) types["--" + name] = option->get_type_name();
        }
    }
    return types;
}

/// Whether `next` is the rest of a value that the shell has cut at a space, as in `TP=2, PP=4` or `5 GB`.
bool goes_on_with(std::string_view type, std::string_view value, const std::string& next) {
    if (type == "LAYOUT") return value.ends_with(',') && !next.starts_with('-') && next.find('=') != std::string::npos;
    const bool is_unit = glob_matches("[kKMGT]B", next) || glob_matches("[KMGT]iB", next);
    return type == "SIZE" && is_unit && glob_matches("*[0-9]", std::string(value));
}

/// The words of the command line with such values joined, last first as CLI11 takes them.
std::vector<std::string> words_of(const CLI::App& app, std::span<const char* const> arguments) {
    std::map<std::string, std::string> types = types_of_options(app);
    std::vector<std::string> words;
    for (const char* next : arguments) {
        const std::size_t count = words.size();
        const std::string last = count > 0 ? words.back() : "";
        const std::string option =
            last.starts_with("--") || count < 2 ? last.substr(0, last.find('=')) : words[count - 2];
        if (goes_on_with(types[option], last, next)) {
            words.back() += next;
        } else {
            words.emplace_back(next);
        }
    }
    std::ranges::reverse(words);
    return words;
}

}  // namespace

void Options::examples(const std::string& text) const {
    app_->footer("Examples:\n" + text);
}

void Options::argument(const std::string& name, std::filesystem::path& value, const std::string& help) const {
    const auto take = [&value, name](const std::string& text) {
        if (text.empty()) throw Error(ErrorKind::usage, "the path {} is empty. Is a variable not set?", name);
        value = text;
    };
    option(name, "", take, help);
    app_->get_option(name)->required();
}

void Options::argument(const std::string& name, std::string& value, const std::string& help) const {
    option(name, "", value, help);
    app_->get_option(name)->required();
}

void Options::flag(const std::string& name, bool& value, const std::string& help) const {
    app_->add_flag(name, value, help)->group(group_);
}

void Options::option(const std::string& name, const std::string& type, const Handler& handle,
                     const std::string& help) const {
    app_->add_option_function<std::string>(name, handle, help)->type_name(type)->group(group_);
}

void Options::option(const std::string& name, const std::string& type, std::string& value,
                     const std::string& help) const {
    option(name, type, [&value](const std::string& text) { value = text; }, help);
}

void Options::option(const std::string& name, const std::string& type, std::filesystem::path& value,
                     const std::string& help) const {
    option(name, type, [&value](const std::string& text) { value = text; }, help);
}

void Options::option(const std::string& name, const std::string& type, std::optional<std::int64_t>& value,
                     const std::string& help) const {
    // CLI11 would read the 0000010 of iter_0000010 as octal.
    const auto parse = [&value, name](const std::string& text) {
        value = parse_integer(text);
        if (!value || *value < 0) {
            throw CLI::ValidationError(name, fmt::format("'{}' is not a whole number from 0", text));
        }
    };
    option(name, type, parse, help);
}

void Options::option(const std::string& name, const std::string& type, std::optional<double>& value,
                     const std::string& help) const {
    option(name, type, [&value, name](const std::string& text) { value = number_from(name, text); }, help);
}

void Options::repeated(const std::string& name, const std::string& type, Handler handle,
                       const std::string& help) const {
    const bool is_positional = !name.starts_with('-');
    const auto in_turn = [app = app_, is_positional, handle = std::move(handle)](const std::string& text) {
        // CLI11 triggers no positional as it parses, so one that came earlier catches up here.
        for (CLI::Option* earlier : app->get_options()) {
            const bool is_due = earlier->get_positional() && earlier->get_trigger_on_parse() && earlier->count() > 0;
            if (!is_positional && is_due && !earlier->get_callback_run()) earlier->run_callback();
        }
        handle(text);
    };
    option(name, type, in_turn, help);
    app_->get_option(name)->trigger_on_parse()->required(is_positional);
}

void Options::repeated(const std::string& name, const std::string& type, std::vector<std::string>& values,
                       const std::string& help) const {
    repeated(name, type, [&values](const std::string& text) { values.push_back(text); }, help);
}

double number_from(const std::string& name, const std::string& text) {
    const std::string_view digits = std::string_view(text).substr(text.starts_with('+') ? 1 : 0);
    double number = 0;
    const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (failure != std::errc() || end != digits.data() + digits.size() || !std::isfinite(number)) {
        throw Error(ErrorKind::usage, "{}: '{}' is not a number", name, text);
    }
    return number;
}

std::string choice_from(const std::string& name, const std::string& text, const std::vector<std::string>& choices) {
    std::string word = lower_case(trim(text));
    if (std::ranges::count(choices, word) > 0) return word;
    throw Error(ErrorKind::usage, "{} takes {}, not '{}'.{}", name, join(choices, " or "), text,
                suggestion(word, choices));
}

int count_from(const std::string& name, const std::string& text, int most) {
    const std::int64_t count = parse_integer(trim(text)).value_or(0);
    if (count >= 1 && count <= most) return static_cast<int>(count);
    throw Error(ErrorKind::usage, "{} takes a whole number from 1 to {}, not '{}'", name, most, text);
}

std::optional<Invocation> parse_arguments(int argc, const char* const* argv) {
    CLI::App app("Open, inspect, compare and convert sharded training checkpoints.", "shardwright");
    app.set_version_flag("--version", "shardwright " SHARDWRIGHT_VERSION);
    app.require_subcommand(1);
    app.footer(overview);
    app.get_formatter()->column_width(34);
    app.get_formatter()->label("REQUIRED", "");

    CommonArguments common;
    std::map<const CLI::App*, std::unique_ptr<Command>> made;
    for (const CommandRow& row : commands()) {
        CLI::App* subcommand = app.add_subcommand(row.name, row.description);
        (made[subcommand] = row.make())->declare(Options(*subcommand));
        common.declare(*subcommand);
    }
    common.declare(app);

    try {
        app.parse(words_of(app, std::span(argv, argc).subspan(argc > 0 ? 1 : 0)));
    } catch (const CLI::Success& request) {
        app.exit(request);
        return std::nullopt;
    } catch (const CLI::ParseError& failure) {
        throw usage_error(app, failure.what());
    }
    std::unique_ptr<Command>& command = made.at(app.get_subcommands().front());
    CommonOptions options = common.finish(*command);
    return Invocation{std::move(command), std::move(options)};
}

}  // namespace shardwright::cli
