#include "converters/training.h"

#include <algorithm>

#include "converters/api/replaceable.h"
#include "converters/formats/megatron/dist_writer.h"
#include "converters/formats/orbax/orbax.h"
#include "converters/formats/orbax/plain_names.h"
#include "converters/shardwright.h"
#include "converters/trainers/managed.h"
#include "core/training/backend.h"

namespace shardwright::training {
namespace {

void undecorate(Checkpoint& checkpoint, const std::set<std::string>& wanted) {
    if (checkpoint.format == "orbax") orbax::use_plain_names(checkpoint, wanted);
}

bool is_checkpoint(const std::filesystem::path& path) {
    const Location location = Location::of(path);
    return std::ranges::any_of(
        formats(), [&](const Format& format) { return format.detect != nullptr && format.detect(location); });
}

/// A folder that only has a step's name, such as one of evaluation results, is neither counted nor ever deleted.
std::vector<SavedStep> finished_steps(const std::filesystem::path& root) {
    std::vector<SavedStep> steps = runs::finished_managed_steps(root);
    std::erase_if(steps, [](const SavedStep& step) {
        const std::string name = step.path.filename().string();
        if (name != runs::managed_step_name("dcp", step.number) &&
            name != runs::managed_step_name("orbax", step.number)) {
            return false;
        }
        return !is_checkpoint(step.path);
    });
    return steps;
}

std::unique_ptr<Writer> make_bare_dist_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    return megatron::make_dist_writer_in(".", false, checkpoint, options);
}

Checkpoint require_tunix_items(Checkpoint checkpoint, ConversionOptions& /*options*/) {
    for (const Tensor& tensor : checkpoint.tensors) {
        if (tensor.name.starts_with("model_params.") || tensor.name.starts_with("optimizer_state.")) continue;
        throw Error(ErrorKind::usage,
                    "Tunix has no place for '{}'. Put it under the key model_params or optimizer_state, or use the "
                    "format orbax.",
                    tensor.name);
    }
    return checkpoint;
}

/// `convert` fits a foreign model to its target: it renames entries, adds some and edits Megatron's args. A trainer
/// must get back just what it saved, so it has only the formats that can do without that.
std::vector<Format> formats_for_trainers() {
    std::vector<Format> rows;
    for (Format format : formats()) {
        if (format.name == "megatron-dist") {
            // One checkpoint, as dist_checkpointing.save writes it, and not a run with a tracker.
            format.make_writer = make_bare_dist_writer;
            format.adapt = nullptr;
        } else if (format.name == "tunix") {
            format.make_writer = orbax::make_tunix_step_writer;
            format.adapt = require_tunix_items;
        } else if (format.adapt != nullptr || format.name == "hf") {
            continue;
        }
        rows.push_back(format);
    }
    return rows;
}

}  // namespace

const Backend& all_formats() {
    static const std::vector<Format> writable = formats_for_trainers();
    static const Backend backend{
        .formats = writable,
        .folder_format = "dcp",
        .file_format = "torch",
        .file_suffix = ".ckpt",
        .open = [](const std::filesystem::path& path) { return open_checkpoint(path); },
        .undecorate = undecorate,
        .step_name = runs::managed_step_name,
        .is_checkpoint = is_checkpoint,
        .require_replaceable = require_replaceable,
        .finished_steps = finished_steps,
    };
    return backend;
}

std::function<Checkpoint(Checkpoint)> translated(recipes::Translation translation) {
    return [how = std::move(translation)](Checkpoint model) { return recipes::translate(std::move(model), how); };
}

LoadReport Checkpointer::restore(State& state, const runs::Resumption& chosen, LoadOptions options) {
    if (chosen.start == runs::Start::scratch) return {};
    if (chosen.start == runs::Start::restore) options.weights_only = true;
    if (chosen.adapter.empty()) return load(state, chosen.weights, options);
    if (chosen.base.empty()) return load(state, chosen.adapter, options);  // PEFT may name it only on the hub.
    options.adapter = chosen.adapter;
    return load(state, chosen.base, options);
}

}  // namespace shardwright::training
