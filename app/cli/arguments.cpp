#include "app/cli/arguments.h"

#include <CLI/CLI.hpp>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::cli {
namespace {

constexpr const char* overview = R"(Examples:
  shardwright ls ckpt
  shardwright show ckpt model.norm.weight
  shardwright convert ckpt ckpt-tp2 --layout tp=2
  shardwright resume run

Exit status: 0 fine, 1 a finding (such as damage), 2 could not do it.)";

constexpr const char* ls_examples = R"(Examples:
  shardwright ls ckpt
  shardwright ls ckpt --include '*.q_proj.*' --shards
  shardwright ls ckpt --json --sha256 > listing.json)";

constexpr const char* show_examples = R"(Examples:
  shardwright show ckpt model.embed_tokens.weight --slice 0:4,:8
  shardwright show ckpt lm_head.weight --out head.npy
  shardwright show ckpt optim.param_groups)";

constexpr const char* convert_examples = R"(Examples:
  shardwright convert ckpt resharded --layout fsdp=2,tp=4 --verify
  shardwright convert ckpt hf --to safetensors --weights-only --strip-prefix model. --dtype bf16
  shardwright convert model.pt sharded --to dcp --layout tp=2 --rules rules.json --dry-run)";

constexpr const char* steps_examples = R"(Examples:
  shardwright steps run
  shardwright steps run --check --json)";

constexpr const char* resume_examples = R"(Examples:
  shardwright resume run
  shardwright resume run --deep --json
  shardwright resume run --restore nemo://meta-llama/Llama-3.2-1B

Exit status: 0 fine, 1 nothing to resume from, 2 the run is complete or has only broken steps.)";

struct CommonOptions {
    OutputOptions output;
    int threads = 0;
    std::string memory;
    std::string device = "auto";

    [[nodiscard]] EngineOptions engine() const {
        EngineOptions options{.threads = threads, .device = &operations::device_named(device)};
        if (!memory.empty()) options.memory = parse_bytes(memory);
        return options;
    }
};

void add_common_options(CLI::App& app, CommonOptions& common) {
    const std::string group = "General";
    app.add_flag("--json", common.output.json, "Print one JSON object")->group(group);
    app.add_flag("-q,--quiet", common.output.quiet, "No progress and no summary; warnings remain")->group(group);
    app.add_option("--threads", common.threads, "Worker threads (default: one for each core)")
        ->check(CLI::Range(1, 4096).description(""))
        ->type_name("N")
        ->group(group);
    app.add_option("--memory", common.memory, "Cap on buffers (default: 128MiB)")->type_name("SIZE")->group(group);
    app.add_option("--device", common.device, "auto or cpu")->type_name("DEVICE")->group(group);
}

void add_step_option(CLI::App& app, std::optional<std::int64_t>& step) {
    // CLI11 would read the 0000010 of iter_0000010 as octal.
    const auto parse = [&step](const std::string& text) {
        step = parse_integer(text);
        if (!step || *step < 0) throw CLI::ValidationError("--step", fmt::format("'{}' is not a step number", text));
    };
    app.add_option_function<std::string>("--step", parse, "In a run folder, this step rather than the latest")
        ->type_name("N");
}

void add_input_options(CLI::App& app, operations::InputRequest& input) {
    add_step_option(app, input.step);
    const std::string group = "Selecting, then renaming (each may be repeated)";
    const auto repeated = [&](const char* name, std::vector<std::string>& values, const char* type, const char* help) {
        app.add_option(name, values, help)->allow_extra_args(false)->type_name(type)->group(group);
    };
    repeated("--include", input.selection.include, "GLOB", "Keep only these names");
    repeated("--exclude", input.selection.exclude, "GLOB", "Leave these names out");
    app.add_flag("--weights-only", input.selection.weights_only, "Leave out optimizer state and bookkeeping")
        ->group(group);
    repeated("--strip-prefix", input.renaming.strip_prefixes, "TEXT", "Remove this from the start of names");
    repeated("--rename", input.renaming.rules, "REGEX=TEXT", "Replace every match; \\1 is a group");
}

CLI::App* add_command(CLI::App& app, const char* name, const char* description, const char* examples) {
    return app.add_subcommand(name, description)->footer(examples);
}

void add_positional(CLI::App& app, const char* name, auto& value, const char* help) {
    using Value = std::remove_reference_t<decltype(value)>;
    app.add_option_function<std::string>(
           name, [&value](const std::string& text) { value = Value(text); }, help)
        ->required()
        ->type_name("");
}

void add_path_option(CLI::App& app, const char* name, std::filesystem::path& path, const char* help,
                     const char* type = "FILE") {
    app.add_option_function<std::string>(
           name, [&path](const std::string& text) { path = text; }, help)
        ->type_name(type);
}

constexpr const char* path_help = "A checkpoint's folder or any one of its files, a run folder, or nemo://NAME";

CLI::App* add_ls(CLI::App& app, LsCommand& ls) {
    CLI::App* command = add_command(app, "ls", "List a checkpoint's tensors and values", ls_examples);
    add_positional(*command, "PATH", ls.request.input.path, path_help);
    command->add_flag("--shards", ls.shards, "Give each shard's box, rank and file");
    command->add_flag("--sha256", ls.request.sha256, "Hash each whole tensor, checking stored checksums on the way");
    command->add_flag("-a,--all", ls.all, "Fold neither repeated layers nor groups of values");
    add_input_options(*command, ls.request.input);
    return command;
}

CLI::App* add_show(CLI::App& app, ShowCommand& show) {
    CLI::App* command = add_command(app, "show", "Print or save one tensor or value", show_examples);
    add_positional(*command, "PATH", show.request.input.path, path_help);
    add_positional(*command, "NAME", show.request.name, "As `ls --all` lists it");
    command->add_option("--slice", show.request.slice, "A part, as in NumPy: 0:4,:")->type_name("SLICE");
    add_path_option(*command, "--out", show.out, "Save it as a .npy file");
    command->add_flag("--force", show.force, "Replace that file if it exists");
    add_input_options(*command, show.request.input);
    return command;
}

CLI::App* add_convert(CLI::App& app, operations::ConvertRequest& convert) {
    std::vector<std::string> formats;
    for (const Format& format : operations::target_formats()) formats.emplace_back(format.name);
    CLI::App* command =
        add_command(app, "convert", "Write a checkpoint in another layout, format or dtype", convert_examples);
    add_positional(*command, "SOURCE", convert.source.path, path_help);
    add_positional(*command, "TARGET", convert.target, "Appears whole or not at all");
    command->add_option("--to", convert.format, join(formats, ", ") + " (default: the source's)")->type_name("FORMAT");
    command->add_option("--layout", convert.layout, "fsdp=8, tp=2 or fsdp=2,tp=4 (default: the source's shards)")
        ->type_name("LAYOUT");
    add_path_option(*command, "--rules", convert.rules, "How to cut names that are not Llama-style");
    command->add_option("--dtype", convert.dtype, "Cast floating-point tensors")->type_name("TYPE");
    command->add_option("--max-file-size", convert.max_file_size, "Split into files (safetensors: 5G by default)")
        ->type_name("SIZE");
    command->add_flag("--dry-run", convert.dry_run, "Check and print the plan; write nothing");
    command->add_flag("--verify", convert.verify, "Read the result back and compare it before it takes its name");
    command->add_flag("--force", convert.force, "Replace TARGET, once the new one is complete");
    add_input_options(*command, convert.source);
    return command;
}

constexpr const char* run_help = "The folder of steps, or the log folder above it";

CLI::App* add_steps(CLI::App& app, operations::StepsRequest& steps) {
    CLI::App* command = add_command(app, "steps", "List a run's steps with size, time and state", steps_examples);
    add_positional(*command, "RUN", steps.run, run_help);
    command->add_flag("--check", steps.check, "Open each step's index, to find missing and short files");
    return command;
}

CLI::App* add_resume(CLI::App& app, operations::ResumeRequest& resume) {
    CLI::App* command = add_command(app, "resume", "Print the step that a run should go on from", resume_examples);
    runs::ResumeRequest& choice = resume.choice;
    add_path_option(*command, "RUN", choice.run, run_help, "");
    add_path_option(*command, "--from", choice.from, "Take this checkpoint, whatever the run holds", "PATH");
    add_step_option(*command, choice.step);
    command->add_flag("--past-end", choice.past_end, "Go on from an end checkpoint");
    command->add_flag("--ignore-no-checkpoint", choice.ignore_no_checkpoint, "An empty run starts from scratch");
    add_path_option(*command, "--restore", choice.restore, "The weights for an empty run; an adapter's base", "PATH");
    add_path_option(*command, "--adapter", choice.adapter, "An adapter to put on whatever is chosen", "PATH");
    command->add_flag("--deep", resume.deep, "Read all of a step and check its checksums");
    // An unset variable in a job script must not look like a run that is yet to start.
    command->callback([&choice] {
        if (choice.run.empty() && choice.from.empty()) throw CLI::RequiredError("RUN");
    });
    return command;
}

Error usage_error(const CLI::App& app, const CLI::ParseError& failure, int argc, const char* const* argv) {
    if (const auto chosen = app.get_subcommands(); !chosen.empty()) {
        return {ErrorKind::usage, "{}. See `shardwright {} --help`.", failure.what(), chosen.front()->get_name()};
    }
    std::vector<std::string> names;
    for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
    if (argc > 1 && argv[1][0] != '-') {
        return {ErrorKind::usage, "'{}' is not a command. The commands are {}.{}", argv[1], join(names, ", "),
                suggestion(argv[1], names)};
    }
    return {ErrorKind::usage, "name a command: {}. See `shardwright --help`.", join(names, ", ")};
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, const char* const* argv) {
    CLI::App app("Open, inspect and convert sharded training checkpoints.", "shardwright");
    app.set_version_flag("--version", "shardwright " SHARDWRIGHT_VERSION);
    app.require_subcommand(1);
    app.footer(overview);
    app.get_formatter()->column_width(34);
    app.get_formatter()->label("REQUIRED", "");

    CommonOptions common;
    LsCommand ls;
    ShowCommand show;
    ConvertCommand convert;
    StepsCommand steps;
    ResumeCommand resume;
    CLI::App* ls_app = add_ls(app, ls);
    CLI::App* show_app = add_show(app, show);
    CLI::App* convert_app = add_convert(app, convert.request);
    CLI::App* steps_app = add_steps(app, steps.request);
    CLI::App* resume_app = add_resume(app, resume.request);
    for (CLI::App* level : {&app, ls_app, show_app, convert_app, steps_app, resume_app}) {
        add_common_options(*level, common);
    }
    try {
        app.parse(argc, argv);
    } catch (const CLI::Success& request) {
        app.exit(request);
        return std::nullopt;
    } catch (const CLI::ParseError& failure) {
        throw usage_error(app, failure, argc, argv);
    }

    ls.request.engine = convert.request.engine = resume.request.engine = common.engine();
    if (ls_app->parsed()) return Arguments{ls, common.output};
    if (show_app->parsed()) return Arguments{show, common.output};
    if (steps_app->parsed()) return Arguments{steps, common.output};
    if (resume_app->parsed()) return Arguments{resume, common.output};
    return Arguments{convert, common.output};
}

}  // namespace shardwright::cli
