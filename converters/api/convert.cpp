#include "converters/api/convert.h"

#include <algorithm>
#include <chrono>

#include "converters/api/options.h"
#include "converters/api/resumable_form.h"
#include "converters/api/step_target.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/shardwright.h"
#include "core/base/text.h"

namespace shardwright::api {
namespace {

/// What people ask for by a name alone.
constexpr auto foreign_suffixes = std::to_array<std::string_view>(
    {".gguf",     ".ggml", ".onnx",     ".ort",       ".npz",  ".npy",  ".msgpack", ".tflite",
     ".litertlm", ".pb",   ".keras",    ".engine",    ".plan", ".trt",  ".mlmodel", ".mlpackage",
     ".pte",      ".pt2",  ".pdparams", ".llamafile", ".nemo", ".zarr", ".pkl",     ".pickle",
     ".zip",      ".tar",  ".tgz",      ".gz",        ".zst",  ".json"});

/// The step format that a request for other ranks can only mean, or "".
std::string_view implied_step_format(const ConvertRequest& request, const Checkpoint& source, const Checkpoint* like) {
    const InputRequest& input = request.source;
    const bool keeps_step = !input.selection.weights_only && !input.translation().changes_names() &&
                            input.renaming.rules.empty() && input.renaming.strip_prefixes.empty();
    if (!keeps_step || (request.layout.empty() && like == nullptr)) return "";
    const std::string_view own = step_format_of(source);
    const bool is_like_a_step = like != nullptr && own == "trainer" && step_format_of(*like) == own;
    if (is_like_a_step && (request.format.empty() || request.format == "dcp")) return own;
    const bool takes_no_layout =
        source.format == "safetensors" || source.format == "torch" || source.format == "deepspeed";
    // A DCP that only has a step's files beside it stays a DCP.
    const bool is_tree = own == "verl" ? source.parts.size() > 1 : ResumableForm::of(source).only_axis == "fsdp";
    return request.format.empty() && (takes_no_layout || is_tree) ? own : "";
}

const Format& format_for(const ConvertRequest& request, const Checkpoint& source, const Checkpoint* like) {
    if (const std::string_view step = implied_step_format(request, source, like); !step.empty()) {
        return writable_format(step);
    }
    if (!request.format.empty()) return writable_format(request.format);
    const auto own = std::ranges::find(formats(), source.format, &Format::name);
    if (own == formats().end() || own->make_writer == nullptr) {
        throw Error(ErrorKind::usage, "{} is {}, which cannot be written. Choose a format with --to.", source.label,
                    source.format);
    }
    if (!source.is_format_default_target) {
        throw Error(ErrorKind::usage, "{} cannot be written as it is. Choose a format with --to.", source.label);
    }
    // `convert model.pt model.safetensors` must not put one format under the name of another.
    const std::string suffix = request.target.extension().string();
    // Lightning calls a sharded step's folder so too.
    const bool is_named_as_the_source =
        suffix == ".ckpt" && source.is_folder && runs::named(source.label).extension() == suffix;
    for (const Format& other : formats()) {
        if (is_named_as_the_source || other.name == source.format ||
            std::ranges::count(other.file_suffixes, suffix) == 0) {
            continue;
        }
        if (other.make_writer == nullptr) {
            throw Error(ErrorKind::usage, "{} is named like {}, which cannot be written. Give it another name.",
                        request.target.string(), other.name);
        }
        throw Error(ErrorKind::usage,
                    "{} is named like {}, but the source is {}. Say which you want: --to {} or --to {}.",
                    request.target.string(), other.name, source.format, other.name, source.format);
    }
    if (std::ranges::count(foreign_suffixes, lower_case(suffix)) > 0) {
        throw Error(ErrorKind::usage,
                    refusal("foreign-suffix", "{} is named like a {} file, which Shardwright does not write.",
                            request.target.string(), suffix)
                        .with({"to", source.format, "Write the source's format under that name all the same"}));
    }
    // Megatron finds such a DCP only in a step's folder, under a tracker.
    const Renaming& renaming = request.source.renaming;
    const bool keeps_names =
        !request.source.translation().changes_names() && renaming.rules.empty() && renaming.strip_prefixes.empty();
    return writable_format(keeps_names && megatron::is_fsdp_step(source) ? "megatron-fsdp" : source.format);
}

ConversionOptions write_options_of(const ConvertRequest& request) {
    ConversionOptions options{.force = request.force, .verify = request.verify};
    if (!request.max_file_size.empty()) options.max_file_size = parse_bytes(request.max_file_size);
    if (!request.layout.empty()) options.layout = Layout{Mesh::parse(request.layout)};
    if (!request.like.empty()) {
        if (options.layout) throw Error(ErrorKind::usage, "--layout and --like both give a layout. Leave one out.");
        options.like = std::make_shared<const Checkpoint>(open_checkpoint(request.like));
        settle_like(options, request.source);
    }
    if (request.rules.empty()) return options;
    if (!options.layout) {
        throw Error(ErrorKind::usage, "--rules says how to cut tensors for a --layout, but none is given");
    }
    options.layout->rules = Rules::parse(open_file(request.rules)->read_all(64 * mebibyte), request.rules.string());
    return options;
}

}  // namespace

PreparedConversion prepare_conversion(const ConvertRequest& request, Checkpoint opened) {
    const ConversionOptions options = write_options_of(request);
    if (request.ranks == 0 && !shell_words_of(request.launch).empty()) {
        throw Error(ErrorKind::usage, "--launcher, --hostfile and --timeout concern ranks. Say how many with --ranks.");
    }
    const Format& format = format_for(request, opened, options.like.get());
    const std::filesystem::path target = runs::local_path(request.target);
    ConvertReport report;
    report.source = opened.label;
    report.source_summary = summary_of(opened);
    auto conversion =
        std::make_shared<const Conversion>(std::move(opened), format, target, options, changes_of(request));

    const Plan& plan = conversion->plan();
    const Totals totals = totals_of(conversion->source());
    report.target = target.string();
    report.format = format.name;
    report.layout = options.layout ? options.layout->mesh.text() : "";
    report.tensors = totals.tensors;
    for (const auto& shards : plan.tensors) {
        report.shards += shards.size();
        for (const PlannedShard& shard : shards) report.ranks = std::max(report.ranks, shard.rank + 1);
    }
    report.tensor_bytes = totals.bytes;
    report.file_bytes = plan.total_bytes();
    report.free_bytes = conversion->job().free_space();
    report.replaced = conversion->job().replaced();
    report.memory_bytes = request.engine.memory;
    report.files = plan.files;
    if (!plan.is_folder) report.files.front().name = request.target.filename().string();
    report.uncovered = conversion->job().uncovered();
    report.omissions = plan.omissions;
    report.outcomes = conversion->outcomes();
    report.notices = plan.notices;
    if (const lora::Merge* merge = conversion->merge()) report.merge = merge->plan;
    return {std::move(conversion), std::move(report)};
}

PreparedConversion prepare_conversion(const ConvertRequest& request) {
    return prepare_conversion(request, open_checkpoint(request.source.path, request.source.step));
}

ConvertReport run_conversion(const ConvertRequest& request, const PreparedConversion& prepared, Progress& progress,
                             const Launcher* launcher) {
    const Conversion& conversion = *prepared.conversion;
    Conversion::Delegate on_ranks;
    if (request.ranks > 0) {
        required(launcher).check_options(request.launch);
        on_ranks = [&](const std::filesystem::path& staged) {
            return launcher->write_shares(request, prepared, staged, progress);
        };
    }
    const Engine engine(request.engine, progress);
    ConvertReport report = prepared.report;
    const auto started = std::chrono::steady_clock::now();
    append(report.notices,
           request.dry_run ? conversion.rehearse(engine, request.measure) : conversion.run(engine, on_ranks));
    if (report.merge && (!request.dry_run || request.measure)) report.merge = conversion.merge()->report();
    if (request.dry_run) return report;
    report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
    report.is_written = true;
    report.is_verified = request.verify;
    return report;
}

Changes changes_of(const ConvertRequest& request) {
    return {request.source, request.dtype.empty() ? std::nullopt : std::optional(parse_dtype(request.dtype)),
            request.engine};
}

std::vector<Format> target_formats() {
    std::vector<Format> writable;
    std::ranges::copy_if(formats(), std::back_inserter(writable),
                         [](const Format& format) { return format.make_writer != nullptr; });
    return writable;
}

std::string outcome_of(const ConvertReport& report) {
    if (!report.is_written) {
        return fmt::format("Dry run: nothing was written. It would write {} in {}.", format_bytes(report.file_bytes),
                           counted(report.files.size(), "file"));
    }
    return fmt::format("Wrote {} in {}, in {}{}.", format_bytes(report.file_bytes),
                       counted(report.files.size(), "file"), format_duration(report.seconds),
                       report.is_verified ? ", and verified that it reads back as written" : "");
}

std::string describe(const Omission& omission, std::size_t most_names) {
    return fmt::format("{} ({})", quote_some(omission.names, most_names), omission.reason);
}

}  // namespace shardwright::api
