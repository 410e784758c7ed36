#include "converters/api/input.h"

#include "converters/api/adapters.h"
#include "converters/api/input_stages.h"
#include "converters/model/tokenizer.h"
#include "converters/shardwright.h"
#include "converters/transforms/translate/megatron_args.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/storage/local/staged_target.h"

namespace shardwright::api {

InputRequest combined(const InputRequest& both, const InputRequest& side) {
    const auto prepend = [](auto& own, const auto& shared) { own.insert(own.begin(), shared.begin(), shared.end()); };
    InputRequest request = side;
    prepend(request.selection.include, both.selection.include);
    prepend(request.selection.exclude, both.selection.exclude);
    prepend(request.renaming.strip_prefixes, both.renaming.strip_prefixes);
    prepend(request.renaming.rules, both.renaming.rules);
    prepend(request.adapters, both.adapters);
    request.selection.weights_only = side.selection.weights_only || both.selection.weights_only;
    if (!side.step) request.step = both.step;
    if (side.names.empty()) request.names = both.names;
    if (side.recipe.empty()) request.recipe = both.recipe;
    if (side.hf_assets.empty()) request.hf_assets = both.hf_assets;
    if (!side.vocab_size) request.vocab_size = both.vocab_size;
    return request;
}

std::string input_arguments(const InputRequest& request, const std::string& side) {
    const std::string start = side.empty() ? " --" : " --" + side + "-";
    std::string line;
    const auto option = [&](std::string_view name, const std::string& value) {
        if (!value.empty()) line += fmt::format("{}{} {}", start, name, shell_quote(value));
    };
    if (request.step) option("step", std::to_string(*request.step));
    for (const AdapterRequest& adapter : request.adapters) {
        line += fmt::format("{}adapter {}{}", start, path_argument(adapter.path), options_of(adapter, start.substr(1)));
    }
    for (const std::string& pattern : request.selection.include) option("include", pattern);
    for (const std::string& pattern : request.selection.exclude) option("exclude", pattern);
    if (request.selection.weights_only) line += start + "weights-only";
    for (const std::string& prefix : request.renaming.strip_prefixes) option("strip-prefix", prefix);
    for (const std::string& rule : request.renaming.rules) option("rename", rule);
    option("names", request.names);
    option("recipe", request.recipe);
    option("hf-assets", request.hf_assets.string());
    if (request.vocab_size) option("vocab-size", std::to_string(*request.vocab_size));
    return line;
}

std::string path_argument(const std::filesystem::path& path) {
    return shell_quote(path.string().starts_with('-') ? "./" + path.string() : path.string());
}

Checkpoint with_adapters(Checkpoint checkpoint, const InputRequest& request, const std::string& dtype) {
    if (request.adapters.empty()) return checkpoint;
    lora::Merge merge = merge_adapters(std::move(checkpoint), request.adapters, merge_options(request, dtype));
    merge.require_fit();
    merge.probe_effect();
    Diagnostics& notices = merge.result.notices;
    notices.push_back(note("merged", "Merged {} into {}; `shardwright merge` reports on each.",
                           counted(request.adapters.size(), "adapter"), counted(merge.plan.weights.size(), "tensor")));
    notices.insert(notices.end(), merge.plan.notices.begin(), merge.plan.notices.end());

    return std::move(merge.result);
}

Checkpoint with_additions(Checkpoint checkpoint, const InputRequest& request, const std::string& dtype) {
    // A merge adds the assets itself, since it may have to correct them.
    if (!request.adapters.empty()) return with_adapters(std::move(checkpoint), request, dtype);
    if (!request.hf_assets.empty()) recipes::add_hf_assets(checkpoint, request.hf_assets);
    return checkpoint;
}

Checkpoint selected_and_named(Checkpoint checkpoint, const InputRequest& request, recipes::Lineage* lineage) {
    checkpoint = select(std::move(checkpoint), request.selection);
    std::vector<std::string> selected(lineage != nullptr ? checkpoint.tensors.size() : 0);
    for (std::size_t i = 0; i < selected.size(); ++i) selected[i] = checkpoint.tensors[i].name;
    checkpoint = rename(std::move(checkpoint), request.renaming);
    for (std::size_t i = 0; i < selected.size(); ++i) (*lineage)[selected[i]] = {checkpoint.tensors[i].name};

    recipes::Translation translation = request.translation();
    translation.hf_assets.clear();
    translation.tolerates_loose_state = lineage == nullptr;
    checkpoint = recipes::translate(std::move(checkpoint), translation, lineage);
    // The args that a recipe made are no weights either.
    if (request.selection.weights_only) {
        std::erase_if(checkpoint.items, [](const Item& item) { return item.name == "args"; });
    }
    return checkpoint;
}

Checkpoint apply_input_options(Checkpoint checkpoint, const InputRequest& request, recipes::Lineage* lineage) {
    if (request.translation().changes_names() || request.vocab_size) recipes::recover_args(checkpoint);
    return selected_and_named(with_additions(std::move(checkpoint), request), request, lineage);
}

Checkpoint open_input(const InputRequest& request) {
    return apply_input_options(open_checkpoint(request.path, request.step), request);
}

void refuse_target_in_input(const InputRequest& request, const std::filesystem::path& target) {
    for (const AdapterRequest& adapter : request.adapters) refuse_target_in_input({adapter.path}, target);
    if (request.path.empty() || target.empty() || !overlaps(target, runs::local_path(request.path))) return;
    throw Error(ErrorKind::usage, "the target {} overlaps the source {}. A source is never changed: write elsewhere.",
                target.string(), request.path.string());
}

}  // namespace shardwright::api
