#include "converters/api/convert.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "app/launch/launch.h"
#include "app/launch/shared_conversion.h"
#include "converters/api/input_stages.h"
#include "converters/checks/quantization.h"
#include "converters/shardwright.h"
#include "converters/transforms/translate/conventions.h"
#include "converters/transforms/translate/megatron_args.h"
#include "converters/transforms/translate/vocabulary.h"
#include "core/base/text.h"

namespace shardwright::api {
namespace {

const Format& format_for(const ConvertRequest& request, const Checkpoint& source) {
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
    for (const Format& other : formats()) {
        if (other.name == source.format || std::ranges::count(other.file_suffixes, suffix) == 0) continue;
        if (other.make_writer == nullptr) {
            throw Error(ErrorKind::usage, "{} is named like {}, which cannot be written. Give it another name.",
                        request.target.string(), other.name);
        }
        throw Error(ErrorKind::usage,
                    "{} is named like {}, but the source is {}. Say which you want: --to {} or --to {}.",
                    request.target.string(), other.name, source.format, other.name, source.format);
    }
    return writable_format(source.format);
}

ConversionOptions options_for(const ConvertRequest& request) {
    ConversionOptions options{.force = request.force, .verify = request.verify, .allow = request.source.allow};
    if (!request.max_file_size.empty()) options.max_file_size = parse_bytes(request.max_file_size);
    if (!request.layout.empty()) options.layout = Layout{Mesh::parse(request.layout)};
    if (!request.like.empty()) {
        if (options.layout) throw Error(ErrorKind::usage, "--layout and --like both give a layout. Leave one out.");
        Checkpoint like = open_checkpoint(request.like);
        recipes::recover_args(like);
        options.like = std::make_shared<const Checkpoint>(std::move(like));
        options.layout = layout_of(*options.like);
    }
    if (request.rules.empty()) return options;
    if (!options.layout) {
        throw Error(ErrorKind::usage, "--rules says how to cut tensors for a --layout, but none is given");
    }
    options.layout->rules = Rules::parse(open_file(request.rules)->read_all(64 * mebibyte), request.rules.string());
    return options;
}

/// The input options with what the target implies.
InputRequest input_for(const ConvertRequest& request, const Format& format) {
    InputRequest input = request.source;
    const recipes::Conventions conventions = recipes::conventions_of(format.name);
    const std::string_view implied = conventions.names;
    if (implied.empty()) return input;
    if (!input.names.empty() && lower_case(trim(input.names)) != implied) {
        throw Error(ErrorKind::usage,
                    "{} has the names of {}, so --names cannot be {}. Use --to dcp or --to safetensors.", format.name,
                    implied, input.names);
    }
    // A Megatron save that stays one may hold any model, whether a recipe knows it or not.
    if (!request.format.empty() || !input.recipe.empty()) input.names = implied;
    input.selection.weights_only = input.selection.weights_only || conventions.holds_only_weights;
    return input;
}

Checkpoint with_vocabulary_for(Checkpoint source, const InputRequest& input, const Format& format,
                               const ConversionOptions& options) {
    const auto is_padded_in = [](std::string_view name) { return recipes::conventions_of(name).names == "megatron"; };
    if (!options.layout && !input.vocab_size && (!is_padded_in(format.name) || is_padded_in(source.format))) {
        return source;
    }
    if (recipes::naming_of(source) != "megatron") {
        if (!input.vocab_size) return source;
        return recipes::trim_vocabulary(std::move(source), *input.vocab_size);
    }
    const auto saved = std::ranges::find(source.mesh, "tp", &SavedAxis::name);
    const auto stated = recipes::Settings::of_trainer(source).size({"tensor_model_parallel_size"});
    const int own_tp = saved != source.mesh.end() ? saved->size : static_cast<int>(stated.value_or(1));
    const int tp = options.layout ? options.layout->mesh.size_of("tp") : own_tp;
    const auto divisor = options.like
                             ? recipes::Settings::of_trainer(*options.like).size({"make_vocab_size_divisible_by"})
                             : std::nullopt;
    return recipes::pad_vocabulary(std::move(source), tp, input.vocab_size, divisor);
}

Checkpoint transformed(Checkpoint source, const ConvertRequest& request, const Format& format,
                       const ConversionOptions& options, Provenance& provenance) {
    const InputRequest input = input_for(request, format);
    recipes::recover_args(source);
    // Here the merge knows the dtype, and so rounds only once.
    source = with_additions(std::move(source), input, request.dtype);
    const auto cast = [&] {
        if (!request.dtype.empty()) source = cast_model(std::move(source), parse_dtype(request.dtype));
    };
    // A recipe cannot rearrange a quantised weight, so that is turned into plain numbers beforehand.
    const bool casts_first =
        input.translation().changes_names() &&
        std::ranges::any_of(source.tensors, [](const Tensor& tensor) { return !tensor.quantized_with.empty(); });
    if (casts_first) cast();
    source = selected_and_named(std::move(source), input, &provenance.lineage());
    if (!casts_first) cast();
    source = with_vocabulary_for(std::move(source), input, format, options);
    provenance.hand_over(source);
    const recipes::Conventions conventions = recipes::conventions_of(format.name);
    if (conventions.wrap_names != nullptr && input.translation().changes_names()) {
        source = conventions.wrap_names(std::move(source));
    }
    if (options.layout && !conventions.updates_its_layout) recipes::update_layout(source, options.layout->mesh);
    return source;
}

}  // namespace

PreparedConversion prepare_conversion(const ConvertRequest& request, Checkpoint opened) {
    const ConversionOptions options = options_for(request);
    require_valid(request.launch);
    if (request.ranks == 0 && !launch_arguments(request.launch).empty()) {
        throw Error(ErrorKind::usage, "--launcher, --hostfile and --timeout concern ranks. Say how many with --ranks.");
    }
    const Format& format = format_for(request, opened);
    const std::filesystem::path target = runs::local_path(request.target);
    refuse_target_in_input(request.source, target);
    ConvertReport report;
    report.source = opened.label;
    report.source_summary = summary_of(opened);
    Provenance provenance(opened);
    Checkpoint source = transformed(std::move(opened), request, format, options, provenance);
    auto conversion = std::make_shared<const Conversion>(std::move(source), format, target, options);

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
    report.free_bytes = conversion->free_space();
    report.replaced = conversion->replaced();
    report.memory_bytes = request.engine.memory;
    report.files = plan.files;
    if (!plan.is_folder) report.files.front().name = request.target.filename().string();
    report.uncovered = conversion->uncovered();
    report.omissions = plan.omissions;
    report.outcomes = provenance.outcomes(conversion->source(), plan.omissions);
    report.notices = plan.notices;
    std::ranges::move(checks::check_quantized_plan(conversion->source(), plan), std::back_inserter(report.notices));
    return {std::move(conversion), std::move(report)};
}

PreparedConversion prepare_conversion(const ConvertRequest& request) {
    return prepare_conversion(request, open_checkpoint(request.source.path, request.source.step));
}

ConvertReport run_conversion(const ConvertRequest& request, const PreparedConversion& prepared, Progress& progress,
                             const std::function<void()>& once_written, const Conversion::Delegate& ranks) {
    const Engine engine(request.engine, progress);
    ConvertReport report = prepared.report;
    if (request.dry_run) return report;
    const auto started = std::chrono::steady_clock::now();
    Conversion::Delegate delegate;
    if (request.ranks > 0) delegate = ranks ? ranks : on_ranks(request, prepared, progress);
    report.findings = prepared.conversion->run(engine, once_written, delegate);
    report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
    report.is_written = true;
    report.is_verified = request.verify;
    return report;
}

std::vector<Format> target_formats() {
    std::vector<Format> writable;
    std::ranges::copy_if(formats(), std::back_inserter(writable),
                         [](const Format& format) { return format.make_writer != nullptr; });
    return writable;
}

std::string command_line(const ConvertRequest& request) {
    std::string line =
        fmt::format("shardwright convert {} {}", path_argument(request.source.path), path_argument(request.target));
    const auto option = [&](std::string_view name, const std::string& value) {
        if (!value.empty()) line += fmt::format(" {} {}", name, shell_quote(value));
    };
    const auto flag = [&](std::string_view name, bool is_set) {
        if (is_set) line += fmt::format(" {}", name);
    };
    option("--to", request.format);
    option("--layout", request.layout);
    option("--like", request.like.string());
    option("--rules", request.rules.string());
    option("--dtype", request.dtype);
    option("--max-file-size", request.max_file_size);
    line += input_arguments(request.source);
    if (request.ranks > 0) line += fmt::format(" --ranks {}{}", request.ranks, launch_arguments(request.launch));
    flag("--dry-run", request.dry_run);
    flag("--verify", request.verify);
    flag("--force", request.force);
    return line;
}

std::string outcome_of(const ConvertReport& report) {
    return fmt::format("Wrote {} in {}, in {}{}.", format_bytes(report.file_bytes),
                       counted(report.files.size(), "file"), format_duration(report.seconds),
                       report.is_verified ? ", and verified the result bit for bit" : "");
}

std::string describe(const Omission& omission, std::size_t most_names) {
    return fmt::format("{} ({})", quote_some(omission.names, most_names), omission.reason);
}

}  // namespace shardwright::api
