#include "converters/formats/megatron/common_state.h"

#include <re2/re2.h>

#include <algorithm>

#include "converters/containers/python_json.h"
#include "converters/formats/megatron/integrity.h"
#include "converters/formats/megatron/settings.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/torch.h"
#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/layout/mesh.h"

namespace shardwright::megatron {
std::shared_ptr<const Store> tracked_in(const std::shared_ptr<const Store>& folder) {
    if (!folder->has_file(tracker_name)) return folder;
    const SharedSource tracker = folder->open(tracker_name);
    const std::string text = in_context(tracker->label(), [&] { return decoded_text(tracker->head(4096)); });
    const std::optional<std::int64_t> iteration = parse_integer(trim(text));
    if (!iteration && trim(text) != "release") return folder;
    auto step = folder->subfolder(iteration ? fmt::format("iter_{:07}", *iteration) : "release");
    return step ? step : folder;
}

std::string backend_of(const Store& folder) {
    static const RE2 field(R"re("sharded_backend"\s*:\s*"([^"]+)")re");
    std::string backend;
    if (folder.has_file(config_name)) {
        RE2::PartialMatch(folder.open_or_placeholder(config_name)->head(4096), field, &backend);
    }
    return backend;
}

std::optional<int> size_in(ValueRef args, std::string_view name) {
    const ValueRef size = args.plain().find(name);
    if (!size.is(ValueKind::integer) || size.as_integer() < 1 || size.as_integer() > Mesh::max_ranks) return {};
    return static_cast<int>(size.as_integer());
}

std::optional<bool> flag_in(ValueRef args, std::string_view name) {
    const ValueRef flag = args.plain().find(name);
    return flag.is(ValueKind::boolean) ? std::optional(flag.as_boolean()) : std::nullopt;
}

std::vector<SavedAxis> mesh_of(ValueRef args) {
    const auto tp = size_in(args, "tensor_model_parallel_size");
    const auto pp = size_in(args, "pipeline_model_parallel_size");
    if (!tp || !pp) return {};
    const auto size = [&](std::string_view name) { return size_in(args, name).value_or(1); };
    std::vector<SavedAxis> mesh{
        {"tp", *tp}, {"cp", size("context_parallel_size")}, {"dp", size("data_parallel_size")}, {"pp", *pp}};
    if (flag_in(args, "use_tp_pp_dp_mapping").value_or(false)) std::swap(mesh[2], mesh[3]);
    std::int64_t ranks = 1;
    for (SavedAxis& axis : mesh) {
        axis.stride = static_cast<int>(ranks);
        ranks = std::min<std::int64_t>(ranks * axis.size, Mesh::max_ranks + 1);
    }
    // Expert layers factor the same ranks again. Releases without a size of their own for that put `cp` before `ep`.
    mesh.push_back({"ep", size("expert_model_parallel_size"),
                    size_in(args, "expert_tensor_parallel_size").value_or(mesh[2].stride)});
    mesh.push_back({"vpp", size("virtual_pipeline_model_parallel_size")});
    if (size_in(args, "world_size") != ranks) {
        for (SavedAxis& axis : mesh) axis.stride = 0;
        if (!size_in(args, "data_parallel_size")) {
            std::erase_if(mesh, [](const SavedAxis& axis) { return axis.name == "dp"; });
        }
    }
    return mesh;
}

void add_common_state(Checkpoint& checkpoint, ValueRef common) {
    if (!common.plain().is(ValueKind::dict)) {
        throw Error(ErrorKind::damaged, "the common state is not a dict but {}", describe(common));
    }
    std::size_t position = torch::next_position(checkpoint);
    for (std::size_t i = 0; i < common.plain().size(); ++i) {
        const Key key = Key::of_member(common, i);
        checkpoint.items.push_back(make_item({key.text, {key}, position++}, common.plain()[i]));
    }
    checkpoint.settings = Value(common.plain().find("args"));
    checkpoint.mesh = mesh_of(checkpoint.settings);
}

void add_common_file(Checkpoint& checkpoint, const Store& folder) {
    open_part(checkpoint, folder, common_name, {}, [&](const SharedSource& file) {
        add_common_state(checkpoint, torch::read_archive(ByteRange::all_of(file)).root);
    });
}

void check_commit_mark(Checkpoint& checkpoint, const Store& folder) {
    if (backend_of(folder).empty()) {
        checkpoint.damage.push_back({fmt::format("{} is missing or is not Megatron's, so the save is unfinished, and "
                                                 "Megatron will not load it.",
                                                 folder.label(config_name)),
                                     {},
                                     DamageKind::unfinished,
                                     {folder.label(config_name)}});
        return;
    }
    try {
        std::ignore = read_python_json(*folder.open(config_name));
    } catch (const Error& error) {
        checkpoint.damage.push_back({fmt::format("{}. Megatron will not load the save.", error.what()),
                                     {},
                                     DamageKind::unfinished,
                                     {folder.label(config_name)}});
    }
}

void adopt_iteration(Checkpoint& checkpoint, const Store& folder) {
    if (SharedSource file = folder.find(config_name)) checkpoint.files.push_back(std::move(file));
    if (folder.has_file(train_state_name)) {
        open_part(checkpoint, folder, train_state_name, {"train_state"},
                  [&](const SharedSource& file) { torch::add_state_file(checkpoint, file, "train_state"); });
    }
    adopt_folder(checkpoint, folder);
    adopt_manifest(checkpoint, folder);
    take_settings_from(checkpoint, run_config_name, "model");
}

}  // namespace shardwright::megatron
