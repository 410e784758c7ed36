#include "converters/api/adapters.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/api/adapter_origin.h"
#include "converters/formats/model_folder.h"
#include "converters/model/side_file_kinds.h"
#include "converters/shardwright.h"
#include "converters/trainers/paths.h"
#include "converters/trainers/strays.h"
#include "converters/transforms/lora/leftovers.h"
#include "core/base/units.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"

namespace shardwright::api {
namespace {

/// Trainers save the weights that they train in full beside the adapter: LLaVA its projector, LongLoRA its norms.
bool is_trained_with_adapter(const std::string& name) {
    const std::string stem = name.substr(0, name.rfind('.'));
    return stem == "non_lora_trainables" || stem == "non_lora_state_dict" || stem == "trainable_params";
}

/// Goes by the suffix, or else by the first bytes.
bool may_hold_weights(const std::filesystem::path& file) {
    static const RE2 of_evaluation(R"((?i)pred|label|loss|logit|score|result|metric)");
    const std::string name = file.filename().string();
    const SideFileKind kind = side_file_kind(name);
    if (kind != SideFileKind::other) return kind == SideFileKind::weights;
    if (std::error_code ignored; !std::filesystem::is_regular_file(file, ignored)) return false;
    if (name.ends_with(".out") || name.ends_with(".err") || name.ends_with(".txt")) return false;  // They may grow.
    const SharedSource source = open_file(file);
    if (runs::starts_as_saved_tensors(*source)) return true;
    const std::string head = source->head(64 * kibibyte);
    const auto has = [&](const char* word) { return head.find(word) != std::string::npos; };
    const bool has_arrays = name.ends_with(".npy") || (head.starts_with('\x80') && (has("numpy") || has("_rebuild_")));
    return has_arrays && !RE2::PartialMatch(name, of_evaluation);
}

/// The files that may hold weights at `name` in `folder`, which ends with "/" if it is a folder. Other steps, other
/// adapters and whole models are not this adapter's.
std::vector<std::string> weight_files_at(const std::filesystem::path& folder, const std::string& name) {
    constexpr int max_depth = 3;
    static const RE2 of_another(R"((?i)(checkpoint|ckpt|(global_)?step|epoch|iter)(s|[-_=]?\d.*|-.*)?/|.*merged.*|)"
                                R"(data(sets?)?/|.*cache.*)");
    if (!name.ends_with('/')) return may_hold_weights(folder / name) ? std::vector{name} : std::vector<std::string>();
    const std::string last = runs::named(folder / name).filename().string() + "/";
    if (std::ranges::count(name, '/') > max_depth || RE2::FullMatch(last, of_another) || is_training_file(last) ||
        side_file_kind(last) != SideFileKind::other) {
        return {};
    }
    const runs::Folder inner = runs::folder_at(folder / name);
    if (inner.has_file("adapter_config.json") || inner.has_file("generation_config.json")) return {};
    std::vector<std::string> found;
    const auto add = [&](const std::string& path) {
        std::ranges::move(weight_files_at(folder, path), std::back_inserter(found));
    };
    for (const std::string& file : inner.files()) add(name + file);
    for (const std::string& child : inner.folders()) add(name + child + "/");
    return found;
}

/// Adds the file's weights to the adapter if they were trained with it. Returns whether it has any that stay unused.
bool take_other_weights(Checkpoint& adapter, const std::filesystem::path& folder, const std::string& name) {
    Checkpoint other;
    try {
        other = open_checkpoint(folder / name);
        other.require_sound();
    } catch (const Error& error) {
        if (is_trained_with_adapter(name) || error.kind() == ErrorKind::io || error.ends_the_run()) throw;
        return true;
    }
    if (std::ranges::none_of(other.items, hides_tensors) &&
        std::ranges::none_of(other.tensors, [](const Tensor& tensor) { return role_of(tensor) == Role::model; }) &&
        (side_file_kind(name) == SideFileKind::weights || !other.tensors.empty())) {
        omit(adapter.omissions, "holds no weights", name, Omission::Kind::redundant);
        return false;
    }
    if (!is_trained_with_adapter(name) || other.tensors.empty()) return true;
    std::ranges::move(other.tensors, std::back_inserter(adapter.tensors));
    std::ranges::move(other.files, std::back_inserter(adapter.files));
    return false;
}

/// Looks into what the adapter's reader left behind. A file that is named like weights but holds none is no loss.
void open_other_weights(Checkpoint& adapter, const std::filesystem::path& folder) {
    std::vector<std::string> files;
    for (Omission& omission : adapter.omissions) {
        if (omission.kind != Omission::Kind::lost) continue;
        for (const std::string& name : omission.names) {
            std::ranges::move(weight_files_at(folder, name), std::back_inserter(files));
        }
        std::erase_if(omission.names, [&](const std::string& name) { return std::ranges::count(files, name) > 0; });
    }
    for (const std::string& name : files) {
        if (take_other_weights(adapter, folder, name)) omit(adapter.omissions, lora::other_weights, name);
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
    runs::ignore_other_parts(checkpoint);
    const bool is_folder = checkpoint.is_folder;
    if (!is_folder) add_folder_of_file(checkpoint, runs::local_path(request.path));
    const std::filesystem::path place = checkpoint.label;
    open_other_weights(checkpoint, is_folder ? place : place.parent_path());
    return {std::move(checkpoint), request.scale.value_or(1), request.alpha, request.is_base_rewritten};
}

}  // namespace

lora::Merge merge_adapters(Model base, const InputRequest& request, std::optional<DType> dtype,
                           const EngineOptions& engine) {
    std::vector<lora::Adapter> opened;
    opened.reserve(request.adapters.size());
    for (const AdapterRequest& adapter : request.adapters) opened.push_back(open_adapter(adapter));
    for (const lora::Adapter& adapter : opened) {
        std::ranges::copy(adapter.checkpoint.checksums, std::back_inserter(base.checkpoint.checksums));
        // Its entries are not the result's, so no selection outdates a harm to them.
        for (const Diagnostic& notice : adapter.checkpoint.notices) {
            if (notice.severity == Severity::harm) base.checkpoint.notices.push_back(Diagnostic(notice).about({}));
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
