#include "converters/api/options.h"

#include "converters/api/convert.h"
#include "converters/api/diff.h"
#include "converters/api/harms.h"
#include "converters/api/resume.h"
#include "converters/api/stats.h"
#include "converters/api/step_target.h"
#include "converters/api/validate.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace shardwright::api {
namespace {

constexpr int max_ranks = 65536;
constexpr int max_threads = 4096;
constexpr const char* step_help = "In a run folder, this step rather than the latest";

/// `--adapter` and those that qualify the adapter before them. The first gives the arguments of all, in their order.
Options adapter_options(std::vector<AdapterRequest>& adapters, const std::string& prefix) {
    const auto latest = [&adapters]() -> AdapterRequest& {
        return adapters.empty() ? adapters.emplace_back() : adapters.back();
    };
    const auto none = [] { return Arguments(); };
    const auto number = [&](const char* word, std::optional<double> AdapterRequest::* field, const char* help) {
        const auto take = [latest, field, name = prefix + word](const std::string& text) {
            if (latest().*field) {
                throw Error(ErrorKind::usage, "--{} is given twice for one adapter. Put each right after its adapter.",
                            name);
            }
            latest().*field = number_from(name, text);
        };
        return Option{prefix + word, "X", help, take, none, true};
    };
    const auto take_base = [latest, name = prefix + "adapter-base"](const std::string& word) {
        latest().is_base_rewritten = choice_from(name, word, {"original", "rewritten"}) == "rewritten";
    };
    const auto given = [&adapters, prefix] {
        Arguments arguments;
        for (const auto& [path, scale, alpha, is_base_rewritten] : adapters) {
            arguments.push_back({prefix + "adapter", path.string(), true});
            if (scale) arguments.push_back({prefix + "scale", fmt::format("{}", *scale)});
            if (alpha) arguments.push_back({prefix + "alpha", fmt::format("{}", *alpha)});
            if (is_base_rewritten) arguments.push_back({prefix + "adapter-base", "rewritten"});
        }
        return arguments;
    };
    const auto add = [&adapters](const std::string& path) { add_adapter(adapters, path); };
    return {{prefix + "adapter", "PATH", "Merge this LoRA adapter into it", add, given, true},
            number("scale", &AdapterRequest::scale, "Multiply the update of the adapter before it; -1 takes it out"),
            number("alpha", &AdapterRequest::alpha, "That adapter's alpha, where it records none, as with Tunix"),
            {prefix + "adapter-base", "WHICH", "'rewritten' if it is the base that PiSSA or the like left", take_base,
             none, true}};
}

Option recipe_option(const std::string& name, std::string& recipe) {
    Option row = option(name, "RECIPE", recipe, "By this file or built-in recipe (default: detected)");
    row.given = [given = row.given] {
        Arguments arguments = given();
        std::error_code ignored;
        for (Argument& argument : arguments) {
            argument.is_path = std::filesystem::is_regular_file(argument.value, ignored);
        }
        return arguments;
    };
    return row;
}

Option allow_option(const std::string& name, std::vector<std::string>& codes) {
    Option row = option(name, "CODE", codes, "Accept this harm, which a refusal names; several with commas");
    row.take = [&codes](const std::string& text) {
        for (const std::string_view code : split(text, ',')) codes.push_back(harm_named(code));
    };
    return row;
}

/// Either is 0 if only the other is given.
Option tolerance_option(const char* name, std::optional<Tolerance>& tolerance, double Tolerance::* field,
                        const char* help) {
    const auto take = [&tolerance, name, field](const std::string& text) {
        Tolerance both = tolerance.value_or(Tolerance{0, 0});
        both.*field = number_from(name, text);
        tolerance = both;
    };
    const auto given = [&tolerance, name, field] {
        if (!tolerance) return Arguments();
        const bool is_needed = (*tolerance).*field != 0 || (field == &Tolerance::absolute && tolerance->relative == 0);
        return is_needed ? Arguments{{name, fmt::format("{}", (*tolerance).*field)}} : Arguments();
    };
    return {name, "X", help, take, given};
}

}  // namespace

Option family_option(const std::string& name, std::vector<std::filesystem::path>& files) {
    const auto given = [&files, name] {
        Arguments arguments;
        for (const std::filesystem::path& file : files) arguments.push_back({name, file.string(), true});
        return arguments;
    };
    const auto add = [&files](const std::string& file) { files.emplace_back(file); };
    return {name, "FILE", "Describes a family of models that is not built in", add, given, true};
}

void add_adapter(std::vector<AdapterRequest>& adapters, const std::string& path) {
    const bool is_begun = !adapters.empty() && adapters.back().path.empty();
    (is_begun ? adapters.back() : adapters.emplace_back()).path = path;
}

Options options_of(InputRequest& input, const std::string& side) {
    const std::string prefix = side.empty() ? "" : side + "-";
    // Taking it apart makes a field that is added to it a compile error here.
    auto& [path, selection, renaming, step, names, recipe, hf_assets, vocab_size, adapters, allow, families,
           fill_from] = input;
    const Options in_order =
        Options{option(prefix + "step", "N", step, step_help)} + adapter_options(adapters, prefix) +
        Options{
            option(prefix + "include", "GLOB", selection.include, "Keep only these names"),
            option(prefix + "exclude", "GLOB", selection.exclude, "Leave these names out"),
            flag(prefix + "weights-only", selection.weights_only, "Leave out optimizer state and bookkeeping"),
            option(prefix + "strip-prefix", "TEXT", renaming.strip_prefixes, "Remove this from the start of names"),
            option(prefix + "rename", "REGEX=TEXT", renaming.rules, "Replace every match; \\1 is a group"),
            option(prefix + "names", "NAMES", names, "Translate to hf, megatron, torchtitan, maxtext or tunix"),
            recipe_option(prefix + "recipe", recipe),
            family_option(prefix + "family", families),
            option(prefix + "hf-assets", "PATH", hf_assets,
                   "Use this config.json, or this folder's config and tokenizer"),
            option(prefix + "fill-from", "BASE", fill_from, "Take from this model what the trainer never had"),
            option(prefix + "vocab-size", "N", vocab_size, "The number of real tokens; further rows are padding"),
        };
    const Options consent{allow_option(prefix + "allow", allow)};
    return side.empty() ? grouped("Input, applied in this order", in_order) + consent : grouped("", in_order + consent);
}

Options options_of(ConvertRequest& request) {
    std::vector<std::string> writable;
    for (const Format& format : target_formats()) writable.emplace_back(format.name);
    for (const Format& format : step_formats()) writable.emplace_back(format.name);
    const Options form{
        option("to", "FORMAT", request.format, join(writable, ", ") + " (default: the source's)"),
        option("layout", "LAYOUT", request.layout, "fsdp=8, tp=2,pp=4 or data=2,model=4 (default: the source's)"),
        option("like", "CHECKPOINT", request.like, "Take the mesh of another checkpoint, or else its shards"),
        option("rules", "FILE", request.rules, "How to cut tensors that the built-in rules do not know"),
        option("dtype", "TYPE", request.dtype, "Cast the weights"),
        option("max-file-size", "SIZE", request.max_file_size, "Split into files (safetensors: 5G by default)"),
    };
    const Options ranks{
        count_option("ranks", request.ranks, max_ranks, "Divide the writing among N processes, started through MPI")};
    const Options manner{
        flag("dry-run", request.dry_run, "Check and print the plan; write nothing"),
        flag("measure", request.measure, "With --dry-run: read the merged weights for their figures"),
        flag("verify", request.verify, "Read the result back and compare it before it takes its name"),
        flag("force", request.force, "Replace the checkpoint at TARGET, once the new one is complete"),
    };
    return grouped("Output", form) + options_of(request.source) + grouped("Ranks", ranks + options_of(request.launch)) +
           grouped("Output", manner);
}

Options options_of(DiffRequest& request) {
    std::optional<Tolerance>& tolerance = request.options.tolerance;
    return Options{tolerance_option("atol", tolerance, &Tolerance::absolute,
                                    "Compare numbers, not bits: allow |left - right| <= atol + rtol * |right|"),
                   tolerance_option("rtol", tolerance, &Tolerance::relative,
                                    "See --atol; either is 0 if only the other is given"),
                   flag("tensors-only", request.options.tensors_only, "Ignore plain values")} +
           options_of(request.both) + options_of(request.left, "left") + options_of(request.right, "right");
}

Options options_of(StatsRequest& request) {
    bool& by_shard = request.options.by_shard;
    const auto take = [&](const std::string& word) {
        by_shard = choice_from("by", word, {"tensor", "shard"}) == "shard";
    };
    const auto given = [&] { return by_shard ? Arguments{{"by", "shard"}} : Arguments(); };
    return Options{{"by", "UNIT", "tensor (default) or shard", take, given}} + options_of(request.input);
}

Options options_of(ValidateRequest& request) {
    return Options{flag("quick", request.quick, "Look at the index alone"),
                   flag("strict", request.strict, "Fail on warnings too"),
                   option("against", "PATH", request.against,
                          "Every bit must be as in this checkpoint, or this output of ls --json --sha256")} +
           options_of(request.round_trips) + options_of(request.input);
}

Options options_of(RoundTripRequest& request) {
    RoundTrip& trip = request.trip;
    const Options own{
        option("synthetic", "SIZE", request.synthetic, "With no PATH, use a GPT-shaped state of this size"),
        option("save-as", "LAYOUT", trip.save_as, "The layout in which ranks save it, as tp=2,pp=4"),
        option("load-as", "LAYOUT", trip.load_as, "The layout in which ranks load that and compare"),
        option("to", "FORMAT", trip.format, "The format that they save in (default: dcp)"),
        flag("async", trip.is_async, "Save in the background, and overwrite the state meanwhile"),
        flag("fully-parallel", trip.is_fully_parallel, "Share the saving among replicas, and load each part once"),
        option("suite", "FILE", request.suite, "Run a matrix of layouts, formats and modes, or \"builtin\""),
        option("rules", "FILE", request.rules, "How tensors are cut, before the built-in rules"),
        option("scratch", "FOLDER", request.scratch, "Where they save (default: the temporary folder)"),
        option("rank-memory", "SIZE", request.rank_memory,
               "The most state that a rank holds at a time (default: by the free memory)"),
    };
    return grouped("Saving and loading on real ranks", own + options_of(request.launch));
}

Options options_of(ResumeRequest& request) {
    runs::ResumeRequest& choice = request.choice;
    return {
        option("from", "PATH", choice.from, "Take this checkpoint, whatever the run holds"),
        option("step", "N", choice.step, step_help),
        flag("past-end", choice.past_end, "Go on from an end checkpoint"),
        flag("ignore-no-checkpoint", choice.ignore_no_checkpoint, "An empty run starts from scratch"),
        option("restore", "PATH", choice.restore, "The weights for an empty run; an adapter's base"),
        option("adapter", "PATH", choice.adapter, "An adapter to put on whatever is chosen"),
        flag("deep", request.deep, "Read all of a step, not only for a minute"),
        flag("quick", request.quick, "Read only a step's indexes"),
    };
}

Options options_of(LaunchOptions& launch) {
    double& seconds = launch.timeout_seconds;
    const auto take = [&](const std::string& text) { seconds = number_from("timeout", text); };
    const auto given = [&] {
        return seconds == LaunchOptions().timeout_seconds ? Arguments()
                                                          : Arguments{{"timeout", fmt::format("{}", seconds)}};
    };
    return {option("launcher", "COMMAND", launch.launcher, "What starts the ranks, as 'srun -N4' (default: mpirun)"),
            option("hostfile", "FILE", launch.host_file, "The machines for mpirun"),
            {"timeout", "SECONDS", "How long a rank may make no progress (default: 1800)", take, given}};
}

Options options_of(EngineOptions& engine) {
    const auto take = [&](const std::string& text) { engine.memory = parse_bytes(text); };
    const auto given = [&] {
        return engine.memory == EngineOptions().memory ? Arguments()
                                                       : Arguments{{"memory", std::to_string(engine.memory)}};
    };
    return {count_option("threads", engine.threads, max_threads,
                         "Worker threads (default: one for each core, more on slow storage)"),
            {"memory", "SIZE", "Cap on buffers (default: 128MiB)", take, given}};
}

}  // namespace shardwright::api
