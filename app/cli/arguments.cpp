/// All that touches CLI11: the parsing, and Options.

#include "app/cli/arguments.h"

#include <CLI/CLI.hpp>

#include <charconv>
#include <cmath>

#include "app/operations/devices.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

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
        const std::string title = "General";
        const Options options(app, title);
        options.flag("--json", parsed.json, "Print one JSON object");
        options.flag("-q,--quiet", parsed.quiet, "No progress and no summary; warnings remain");
        app.add_option("--threads", parsed.engine.threads,
                       "Worker threads (default: one for each core, more on slow storage)")
            ->check(CLI::Range(1, 4096).description(""))
            ->type_name("N")
            ->group(title);
        options.option("--memory", "SIZE", memory, "Cap on buffers (default: 128MiB)");
        options.option("--device", "DEVICE", parsed.device, "auto, cpu, cuda (all GPUs) or cuda:N");
    }

    [[nodiscard]] CommonOptions finish(const Command& command) {
        if (!command.leaves_device_to_ranks()) parsed.engine.device = &operations::device_named(parsed.device);
        if (!memory.empty()) parsed.engine.memory = parse_bytes(memory);
        return parsed;
    }
};

Error usage_error(const CLI::App& app, const char* cause, int argc, const char* const* argv) {
    if (const auto chosen = app.get_subcommands(); !chosen.empty()) {
        return {ErrorKind::usage, "{}. See `shardwright {} --help`.", cause, chosen.front()->get_name()};
    }
    std::vector<std::string> names;
    for (const CommandRow& row : commands()) names.emplace_back(row.name);
    if (argc > 1 && argv[1][0] != '-') {
        return {ErrorKind::usage, "'{}' is not a command. The commands are {}.{}", argv[1], join(names, ", "),
                suggestion(argv[1], names)};
    }
    return {ErrorKind::usage, "name a command: {}. See `shardwright --help`.", join(names, ", ")};
}

}  // namespace

void Options::examples(const std::string& text) const {
    app_->footer("Examples:\n" + text);
}

void Options::argument(const std::string& name, std::filesystem::path& value, const std::string& help) const {
    option(name, "", value, help);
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
        app.parse(argc, argv);
    } catch (const CLI::Success& request) {
        app.exit(request);
        return std::nullopt;
    } catch (const CLI::ParseError& failure) {
        throw usage_error(app, failure.what(), argc, argv);
    }
    std::unique_ptr<Command>& command = made.at(app.get_subcommands().front());
    CommonOptions options = common.finish(*command);
    return Invocation{std::move(command), std::move(options)};
}

}  // namespace shardwright::cli
