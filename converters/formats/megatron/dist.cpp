#include <algorithm>
#include <map>

#include "converters/containers/pickle/unpickle.h"
#include "converters/formats/dcp/dcp.h"
#include "converters/formats/file_sets.h"
#include "converters/formats/megatron/common_state.h"
#include "converters/formats/megatron/megatron.h"
#include "converters/formats/megatron/rank_folders.h"
#include "converters/formats/torch/saved_array.h"
#include "core/base/checked.h"
#include "core/checkpoint/tensor_assembly.h"

namespace shardwright::megatron {
namespace {

/// From 0.19 on, this object holds what common.pt did.
constexpr const char* common_object = "common_state/shard_0_1";

/// Whether a DCP without metadata.json is Megatron's all the same.
bool is_unfinished_save(const Location& location) {
    const Store& folder = *location.folder;
    if (!dcp::detect({location.folder, ""})) return false;
    const auto index_has_any = [&](std::initializer_list<const char*> texts) {
        const std::string index = folder.open(".metadata")->read_all(pickle::max_bytes);
        return std::ranges::any_of(texts, [&](const char* text) { return index.find(text) != std::string::npos; });
    };
    if (!folder.has_file(".metadata")) return folder.has_file(common_name);
    if (folder.has_file(common_name)) return index_has_any({"mcore_data", "/shard_"});
    // Only then is it worth reading the index of any DCP twice.
    const std::string name = folder.parent().second;
    return (name.starts_with("iter_") || name == "release") && index_has_any({common_object});
}

std::map<std::string, Dims> logical_shapes_in(ValueRef index) {
    std::map<std::string, Dims> shapes;
    const ValueRef notes = index.find_attribute("mcore_data").plain();
    for (std::size_t i = 0; notes.is(ValueKind::dict) && i < notes.size(); ++i) {
        const ValueRef shape = notes[i].find("nd_reformulated_orig_global_shape");
        if (shape) shapes.emplace(notes.key(i).as_string(), torch::dims_from(shape));
    }
    return shapes;
}

/// A flattened tensor is stored as a grid of equal parts of the logical one, each part as a row in C order.
Tensor unflattened(const Tensor& stored, const Dims& shape) {
    TensorAssembly assembly(stored.dtype, shape);
    Dims part(shape.size());
    bool is_a_grid = stored.shape.size() == shape.size() + 1;
    for (std::size_t axis = 0; is_a_grid && axis < shape.size(); ++axis) {
        is_a_grid = stored.shape[axis] > 0 && shape[axis] % stored.shape[axis] == 0;
        if (is_a_grid) part[axis] = shape[axis] / stored.shape[axis];
    }
    if (!is_a_grid || volume(part) != stored.shape.back()) {
        throw Error(ErrorKind::damaged, "it is stored flattened as {}, which does not make its shape {}",
                    format_shape(stored.shape), format_shape(shape));
    }
    for (const Shard& shard : stored.source->shards()) {
        if (volume(shard.box.shape) == 0) continue;
        Box region{Dims(shape.size()), part};
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            region.origin[axis] = shard.box.origin[axis] * part[axis];
        }
        assembly.place_flat(stored, shard.box, region, shard.box.origin.back());
    }
    return std::move(assembly).finish(stored);
}

void unflatten(Checkpoint& checkpoint, const std::map<std::string, Dims>& logical_shapes) {
    for (Tensor& tensor : checkpoint.tensors) {
        const auto shape = logical_shapes.find(tensor.name);
        if (shape == logical_shapes.end()) continue;
        try {
            tensor = unflattened(tensor, shape->second);
        } catch (const Error& error) {
            checkpoint.damage.push_back(
                {fmt::format("{}: '{}' cannot be read: {}.", checkpoint.label, tensor.name, error.what()),
                 {tensor.name}});
        }
    }
}

/// An object is stored as a list of one value.
void open_common_object(Checkpoint& checkpoint) {
    const auto found = std::ranges::find(checkpoint.items, common_object, &Item::name);
    if (found == checkpoint.items.end()) return;
    try {
        const Value list = found->load();
        if (!list[0].plain().is(ValueKind::dict)) return;
        checkpoint.items.erase(found);
        add_common_state(checkpoint, list[0]);
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::io) throw;
        return;  // It stays an item, and whatever reads it reports the damage.
    }
}

}  // namespace

bool detect_dist(const Location& location) {
    const bool means_the_folder =
        location.file.empty() || location.file == config_name || location.file == common_name || dcp::detect(location);
    if (!means_the_folder) return false;
    const std::string backend = backend_of(*location.folder);
    return backend.empty() ? is_unfinished_save(location) : backend != "zarr";
}

Checkpoint open_dist(const Location& location) {
    const auto iteration = tracked_in(location.folder);
    const Store& folder = *iteration;
    const std::string backend = backend_of(folder);
    if (!backend.empty() && backend != "torch_dist") {
        throw Error(ErrorKind::unsupported, "{} names the backend '{}'. Only torch_dist and zarr can be read.",
                    folder.label(config_name), backend);
    }
    std::map<std::string, Dims> logical_shapes;
    Checkpoint checkpoint =
        dcp::read_entries(folder, [&](ValueRef index) { logical_shapes = logical_shapes_in(index); });
    unflatten(checkpoint, logical_shapes);

    // Releases that have common.pt name its backend. If the object is there too, the file counts, as in Megatron.
    const bool has_object = std::ranges::count(checkpoint.items, common_object, &Item::name) > 0;
    const bool promises_file =
        !backend.empty() && folder.open(config_name)->head(4096).find("common_backend") != std::string::npos;
    if (folder.has_file(common_name) || (promises_file && !has_object)) {
        add_common_file(checkpoint, folder);
    } else {
        open_common_object(checkpoint);
    }
    check_commit_mark(checkpoint, folder);
    for (const std::string& name : rank_folders_in(folder)) {
        if (!folder.find(name + "/" + rank_state_name)) continue;
        checkpoint.notices.push_back(two_saves(folder, "the torch_dist files", "the mp_rank folders"));
        break;
    }
    adopt_iteration(checkpoint, folder);
    return checkpoint;
}

}  // namespace shardwright::megatron
