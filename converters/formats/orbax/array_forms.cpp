#include "converters/formats/orbax/array_forms.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"

namespace shardwright::orbax {
namespace {

/// Each sharding lists every device, so arrays that are laid out alike share one.
class NewShardings {
public:
    SharedSharding on(const std::vector<SavedAxis>& mesh, const PartitionSpec& spec) {
        std::vector<std::pair<std::string, int>> axes;
        axes.reserve(mesh.size());
        for (const SavedAxis& axis : mesh) axes.emplace_back(axis.name, axis.size);
        SharedSharding& known = known_[{std::move(axes), spec}];
        if (!known) known = std::make_shared<Sharding>(Sharding::on(mesh, spec));
        return known;
    }

    /// Null if `placement` does not say.
    SharedSharding of(const Placement& placement, std::size_t tensor) {
        const auto spec = placement.specs.empty() ? std::nullopt : placement.specs[tensor];
        if (!placement.mesh || !spec) return nullptr;
        const Mesh mesh = spec->is_of_experts ? placement.mesh->experts() : *placement.mesh;
        std::vector<SavedAxis> axes;
        axes.reserve(mesh.axes().size());
        for (const MeshAxis& axis : mesh.axes()) axes.push_back({axis.name, axis.size});
        if (axes.empty()) axes.push_back({"fsdp", 1});
        return on(axes, spec->axes);
    }

private:
    std::map<std::pair<std::vector<std::pair<std::string, int>>, PartitionSpec>, SharedSharding> known_;
};

/// Chunks have no ranks, so the placement that keeps them has one, whatever its mesh.
bool keeps_stored_chunks(const Placement& placement) {
    return placement.ranks == 1 && (!placement.mesh || placement.mesh->ranks() > 1);
}

}  // namespace

std::vector<ArrayForm> array_forms(const Checkpoint& checkpoint, const Placement& placement, const SourceTree& original,
                                   Diagnostics& notices) {
    NewShardings made;
    std::vector<ArrayForm> forms(checkpoint.tensors.size());
    std::vector<std::string> uneven;
    std::vector<std::string> wide;
    for (std::size_t i = 0; i < forms.size(); ++i) {
        const Tensor& tensor = checkpoint.tensors[i];
        if (volume(tensor.shape) == 0) continue;
        const SharedSharding saved = original.sharding_of(tensor);
        SharedSharding sharding = saved && keeps_stored_chunks(placement) ? saved : made.of(placement, i);
        if (!sharding) sharding = saved;
        if (!sharding) continue;
        if (const PartitionSpec even = sharding->spec_dividing(tensor.shape); even != sharding->spec) {
            sharding = made.on(sharding->mesh, even);
            uneven.push_back(tensor.name);
        }
        if (!saved && width_of(component_of(tensor.dtype)) == 8) wide.push_back(tensor.name);
        forms[i] = {std::move(sharding), original.random_key_kind_of(tensor)};
    }
    if (!uneven.empty()) {
        notices.push_back(note("replicated-for-jax",
                               "JAX takes only equal shards, so each of {} is replicated over the mesh axes that "
                               "do not divide it.",
                               quote_some(uneven)));
    }
    if (!wide.empty() && !original.exists()) {
        notices.push_back(
            warning("jax-narrows", "JAX narrows {} to 32 bits, unless jax_enable_x64 is set.", quote_some(wide)));
    }
    if (!original.exists() && !forms.empty() &&
        std::ranges::none_of(forms, [](const ArrayForm& form) { return form.sharding != nullptr; })) {
        notices.push_back(note("no-mesh",
                               "No mesh is recorded; --layout gives one. Orbax restores NumPy arrays, or onto whatever "
                               "mesh its caller names."));
    }
    return forms;
}

}  // namespace shardwright::orbax
