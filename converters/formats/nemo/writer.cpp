#include <algorithm>

#include "converters/formats/megatron/adapt.h"
#include "converters/formats/megatron/dist_names.h"
#include "converters/formats/megatron/dist_writer.h"
#include "converters/formats/megatron/settings.h"
#include "converters/formats/nemo/context.h"
#include "converters/formats/nemo/nemo.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::nemo {
namespace {

constexpr const char* weights_name = "weights";

void add_notices(Checkpoint& checkpoint) {
    const auto is_context = [](const SharedSource& file) { return file->name().starts_with("context/"); };
    if (std::ranges::none_of(checkpoint.side_files, is_context)) {
        checkpoint.notices.push_back(warning(
            "no-nemo-context",
            "The source has no NeMo 2 context/, so the target has only weights/. A recipe must describe the model."));
    }
    const auto is_wrapped = [](const Tensor& tensor) { return tensor.name.starts_with("module."); };
    if (std::ranges::none_of(checkpoint.tensors, is_wrapped)) {
        checkpoint.notices.push_back(
            harm("not-nemo-names", "NeMo 2 looks for names that start with 'module.', and no tensor's does.")
                .with({"names", "megatron", "Give the target NeMo's names"}));
    }
    // Lightning restores an optimizer only together with its loops.
    const auto is_of_loops = [](const Item& item) { return item.name == "loops" || item.name.starts_with("loops."); };
    if (checkpoint.format == "nemo" || std::ranges::any_of(checkpoint.items, is_of_loops)) return;
    const std::vector<std::string> state = training_state_in(checkpoint);
    if (state.empty() || find_code(checkpoint.notices, "state-lost") != nullptr) return;
    checkpoint.notices.push_back(
        state_lost(fmt::format("NeMo would not load {}, which is another trainer's state.", quote_some(state))));
}

}  // namespace

Checkpoint adapt(Checkpoint checkpoint, ConversionOptions& options) {
    megatron::keep_to_torch_dist(checkpoint);
    if (checkpoint.format != "nemo") megatron::add_extra_states(checkpoint);
    if (options.layout) {
        const Mesh& mesh = options.layout->mesh;
        update_context(checkpoint, mesh);
        if (std::ranges::count(checkpoint.items, "args", &Item::name) > 0) {
            megatron::update_args(checkpoint, megatron::settings_for(mesh, megatron::layers_of(checkpoint)));
        }
    }
    for (SharedSource& file : checkpoint.side_files) {
        const bool was_with_weights = std::filesystem::path(file->label()).parent_path().filename() == weights_name;
        if (was_with_weights && checkpoint.format == "nemo") file = megatron::moved_into(weights_name, file);
    }
    add_notices(checkpoint);
    return checkpoint;
}

std::unique_ptr<Writer> make_writer(const Checkpoint& checkpoint, const WriteOptions& options) {
    return megatron::make_dist_writer_in(weights_name, false, checkpoint, options);
}

}  // namespace shardwright::nemo
