/// All that touches CLI11: the parsing, and Syntax.

#include "app/cli/arguments.h"

#include <CLI/CLI.hpp>

#include <algorithm>

#include "converters/api/devices.h"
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

api::Options common_options(CommonOptions& common) {
    using namespace api;
    return grouped("General",
                   Options{flag("json", common.json, "Print one JSON object"),
                           flag("quiet", common.quiet, "No progress and no summary; warnings remain"),
                           flag("verbose", common.verbose, "Routine notes too")} +
                       options_of(common.engine) +
                       Options{option("device", "DEVICE", common.device, "auto, cpu, cuda (all GPUs) or cuda:N")});
}

/// "-a,--all"
std::string spellings_of(const std::string& name) {
    const bool has_letter = name == "all" || name == "quiet" || name == "verbose";
    return has_letter ? fmt::format("-{},--{}", name.front(), name) : "--" + name;
}

/// Other tools' words for our options, as patterns, and what to type instead.
constexpr auto foreign_options = std::to_array<std::pair<const char*, const char*>>({
    {"--*shard-size", "--max-file-size"},
    {"--[tpedc]p", "--layout tp=2,pp=4"},
    {"--[ev][tp]p", "--layout tp=2,pp=4"},
    {"--fsdp", "--layout fsdp=8"},
    {"--*-parallel-size", "--layout tp=2,pp=4"},
    {"--world-size", "--layout fsdp=8"},
    {"--format", "--to"},
    {"--*-format", "--to"},
    {"--*precision", "--dtype"},
    {"--*-dtype", "--dtype"},
    {"--overwrite", "--force"},
    {"--lora*", "--adapter"},
    {"--tokenizer*", "--hf-assets"},
});

/// " Did you mean '--dry-run'?" for the first option that `command` does not know, or "".
std::string option_suggestion(const CLI::App& command) {
    std::vector<std::string> known;
    for (const CLI::Option* option : command.get_options()) {
        for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    }
    for (const std::string& word : command.remaining()) {
        if (!word.starts_with("--") || word == "--") continue;
        std::string typed = word.substr(0, word.find('='));
        std::ranges::replace(typed, '_', '-');
        for (const auto& [pattern, ours] : foreign_options) {
            const bool applies = std::ranges::count(known, split(ours, ' ').front()) > 0;
            if (applies && glob_matches(pattern, typed)) return fmt::format(" Did you mean '{}'?", ours);
        }
        return suggestion(typed, known);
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
        // CLI11 would take the word after `--dtype=` for its value.
        if (const std::string_view word = next; word.ends_with('=')) {
            const std::string name(word.substr(0, word.size() - 1));
            if (!types[name].empty()) {
                words.insert(words.end(), {name, ""});
                continue;
            }
        }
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

CLI::Option* add_positional(CLI::App& app, const std::string& name, api::Option::Taker take, const std::string& help) {
    const auto filled = [name, take = std::move(take)](const std::string& text) {
        if (text.empty()) {
            throw Error(ErrorKind::usage, refusal("empty-value", "the path {} is empty. Is a variable not set?", name));
        }
        take(text);
    };
    return app.add_option_function<std::string>(name, filled, help)->type_name("");
}

/// CLI11 triggers no positional as it parses, so one that came earlier catches up through this.
void take_ordered_arguments(CLI::App& app) {
    for (CLI::Option* earlier : app.get_options()) {
        const bool is_due = earlier->get_positional() && earlier->get_trigger_on_parse() && earlier->count() > 0;
        if (is_due && !earlier->get_callback_run()) earlier->run_callback();
    }
}

}  // namespace

void Syntax::argument(const std::string& name, std::filesystem::path& value, const std::string& help,
                      bool is_required) const {
    add_positional(*app_, name, [&value](const std::string& text) { value = text; }, help)->required(is_required);
}

void Syntax::argument(const std::string& name, std::string& value, const std::string& help) const {
    const auto take = [&value](const std::string& text) { value = text; };
    app_->add_option_function<std::string>(name, take, help)->type_name("")->required();
}

void Syntax::ordered_argument(const std::string& name, const api::Option::Taker& take, const std::string& help) const {
    add_positional(*app_, name, take, help)->trigger_on_parse()->required();
}

void Syntax::options(const api::Options& options) const {
    for (const api::Option& row : options) {
        if (row.value_name.empty()) {
            app_->add_flag_callback(spellings_of(row.name), [row] { row.set(); }, row.help)->group(row.group);
            continue;
        }
        const auto take = [app = app_, row](const std::string& text) {
            if (row.repeats) take_ordered_arguments(*app);
            row.set(text);
        };
        app_->add_option_function<std::string>(spellings_of(row.name), take, row.help)
            ->type_name(row.value_name)
            ->group(row.group)
            ->trigger_on_parse(row.repeats);
    }
}

void Syntax::examples(const std::string& text) const {
    app_->footer("Examples:\n" + text);
}

std::optional<Invocation> parse_arguments(int argc, const char* const* argv) {
    CLI::App app("Open, inspect, compare and convert sharded training checkpoints.", "shardwright");
    app.set_version_flag("--version", "shardwright " SHARDWRIGHT_VERSION);
    app.require_subcommand(1);
    app.footer(overview);
    app.get_formatter()->column_width(34);
    app.get_formatter()->label("REQUIRED", "");

    CommonOptions common;
    std::map<const CLI::App*, std::unique_ptr<Command>> made;
    for (const CommandRow& row : commands()) {
        CLI::App* subcommand = app.add_subcommand(row.name, row.description);
        (made[subcommand] = row.make())->declare(Syntax(*subcommand));
        Syntax(*subcommand).options(common_options(common));
    }
    Syntax(app).options(common_options(common));

    try {
        app.parse(words_of(app, std::span(argv, argc).subspan(argc > 0 ? 1 : 0)));
    } catch (const CLI::Success& request) {
        app.exit(request);
        return std::nullopt;
    } catch (const CLI::ParseError& failure) {
        throw usage_error(app, failure.what());
    }
    std::unique_ptr<Command>& command = made.at(app.get_subcommands().front());
    if (!command->leaves_device_to_ranks()) common.engine.device = &api::device_named(common.device);
    return Invocation{std::move(command), std::move(common)};
}

}  // namespace shardwright::cli
