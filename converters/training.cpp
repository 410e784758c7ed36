#include "converters/training.h"

#include "converters/formats/orbax/plain_names.h"
#include "converters/runs/managed.h"
#include "converters/shardwright.h"
#include "core/training/backend.h"

namespace shardwright::training {
namespace {

void undecorate(Checkpoint& checkpoint, const std::set<std::string>& wanted) {
    if (checkpoint.format == "orbax") orbax::use_plain_names(checkpoint, wanted);
}

}  // namespace

const Backend& all_formats() {
    static const Backend backend{
        .formats = formats(),
        .folder_format = "dcp",
        .file_format = "torch",
        .file_suffix = ".ckpt",
        .open = [](const std::filesystem::path& path) { return open_checkpoint(path); },
        .undecorate = undecorate,
        .step_name = runs::managed_step_name,
        .finished_steps = runs::finished_managed_steps,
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
    options.adapter = chosen.adapter;
    return load(state, chosen.base, options);
}

}  // namespace shardwright::training
