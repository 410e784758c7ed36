#include "converters/api/adapters.h"

#include <algorithm>

#include "converters/api/adapter_origin.h"
#include "converters/formats/model_folder.h"
#include "converters/model/side_file_kinds.h"
#include "converters/shardwright.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::api {
namespace {

/// Trainers save the weights that they train in full beside the adapter: LLaVA its projector, LongLoRA its norms.
bool is_trained_with_adapter(const std::string& name) {
    const std::string stem = name.substr(0, name.rfind('.'));
    return stem == "non_lora_trainables" || stem == "non_lora_state_dict" || stem == "trainable_params";
}

/// Adds those weights to the adapter. A file that is named like weights but holds none is no loss.
void open_other_weights(Checkpoint& adapter, const std::filesystem::path& folder) {
    std::vector<std::string> without_weights;
    const auto is_settled = [&](const std::string& name) {
        if (side_file_kind(name) != SideFileKind::weights) return false;
        Checkpoint other;
        try {
            other = open_checkpoint(folder / name);
            other.require_sound();
        } catch (const Error& error) {
            if (is_trained_with_adapter(name) || error.kind() == ErrorKind::io || error.ends_the_run()) throw;
            return false;
        }
        if (std::ranges::none_of(other.items, hides_tensors) &&
            std::ranges::none_of(other.tensors, [](const Tensor& tensor) { return role_of(tensor) == Role::model; })) {
            without_weights.push_back(name);
            return true;
        }
        if (!is_trained_with_adapter(name) || other.tensors.empty()) return false;
        std::ranges::move(other.tensors, std::back_inserter(adapter.tensors));
        std::ranges::move(other.files, std::back_inserter(adapter.files));
        return true;
    };
    for (Omission& omission : adapter.omissions) {
        if (omission.kind == Omission::Kind::lost) std::erase_if(omission.names, is_settled);
    }
    for (std::string& name : without_weights) {
        omit(adapter.omissions, "holds no weights", std::move(name), Omission::Kind::redundant);
    }
}

/// A file that is named by itself comes without its folder. PEFT's own file stands for all of that.
void add_folder_of_file(Checkpoint& adapter, const std::filesystem::path& file) {
    constexpr const char* settings = "adapter_config.json";
    const Location location = Location::of(file);
    if (side_file_anywhere(adapter, settings) || !location.folder->has_file(settings)) return;
    if (!location.file.starts_with("adapter_model.")) {
        add_side_file(adapter, *location.folder, settings);
        return;
    }
    std::string label = adapter.label;
    adopt_folder(adapter, *location.folder);
    adapter.label = std::move(label);
}

lora::Adapter open_adapter(const AdapterRequest& request) {
    if (request.path.empty()) {
        throw Error(ErrorKind::usage, "--scale and --alpha belong to an adapter, but none is named");
    }
    Checkpoint checkpoint = open_checkpoint(request.path);
    const bool is_folder = checkpoint.is_folder;
    if (!is_folder) add_folder_of_file(checkpoint, runs::local_path(request.path));
    const std::filesystem::path place = checkpoint.label;
    open_other_weights(checkpoint, is_folder ? place : place.parent_path());
    return {std::move(checkpoint), request.scale.value_or(1), request.alpha, request.is_base_rewritten};
}

}  // namespace

lora::Merge merge_adapters(Checkpoint base, const InputRequest& request, std::optional<DType> dtype,
                           const EngineOptions& engine) {
    std::vector<lora::Adapter> opened;
    opened.reserve(request.adapters.size());
    for (const AdapterRequest& adapter : request.adapters) opened.push_back(open_adapter(adapter));
    for (const lora::Adapter& adapter : opened) {
        std::ranges::copy(adapter.checkpoint.checksums, std::back_inserter(base.checksums));
        // Its entries are not the result's, so no selection outdates a harm to them.
        for (const Diagnostic& notice : adapter.checkpoint.notices) {
            if (notice.severity == Severity::harm) base.notices.push_back(Diagnostic(notice).about({}));
        }
    }
    lora::Merge merge = lora::merge(std::move(base), opened, {dtype, request.renaming, request.translation(), engine});
    append(merge.plan.notices, check_origins(opened));
    return merge;
}

void fill_tallies(const lora::Merge& merge, const Engine& engine) {
    std::vector<TensorJob> jobs;
    jobs.reserve(merge.updated.size());
    for (const Tensor& weight : merge.updated) jobs.push_back({&weight});
    engine.run("Measuring", jobs, [](const Tile&) {});
}

}  // namespace shardwright::api
