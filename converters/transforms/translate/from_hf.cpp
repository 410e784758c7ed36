#include <algorithm>

#include "converters/transforms/translate/directions.h"
#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::recipes {
namespace {

/// Throws, naming the first, if a member is missing.
PartGrid grid_of(const TensorGroup& group, const Mapping& mapping) {
    const std::vector<std::string>& axes = group.match.rule->stacked;
    PartGrid grid;
    std::int64_t cells = 1;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
        std::int64_t extent = mapping.count_of(axes[axis]);
        for (const auto& [place, tensor] : group.members) extent = std::max(extent, checked_add(place.first[axis], 1));
        grid.shape.push_back(extent);
        cells = checked_multiply(cells, extent);
    }
    for (std::size_t cell = 0; cell < static_cast<std::size_t>(cells); ++cell) {
        const Indices indices = grid.indices_of(cell, axes);
        Dims place(axes.size());
        std::ranges::transform(axes, place.begin(), [&](const std::string& axis) { return indices.at(axis); });
        Tensors& parts = grid.cells.emplace_back();
        for (std::size_t part = 0; part < group.match.rule->hf.size(); ++part) {
            const auto member = group.members.find({place, part});
            if (member == group.members.end()) {
                throw Error(ErrorKind::not_found, "it needs '{}', which is not there",
                            Mapping::hf_name(group.match, grid, cell, part));
            }
            parts.push_back(*member->second);
        }
    }
    return grid;
}

Tensors tensors_of(const TensorGroup& group, const RecipePass& pass) {
    const Rule& rule = *group.match.rule;
    const PartGrid grid = grid_of(group, pass.mapping);
    // A step counter is one number for the joined parameter too.
    if (group.match.is_state && group.first().shape.empty()) {
        Tensors counters(rule.native.size(), common_counter(group));
        return counters;
    }
    return pass.mapping.put_together(rule, grid, pass.quantity_of(group.match));
}

void nest(Tensor& tensor) {
    tensor.path.clear();
    for (const std::string_view key : split(tensor.name, '.')) tensor.path.push_back({std::string(key)});
}

/// Whether two matrices are alike in their first and last rows. Training would have changed those too.
bool start_and_end_alike(const Tensor& one, const Tensor& other) {
    constexpr std::int64_t sampled_rows = 64;
    if (one.shape != other.shape || one.shape.empty()) return false;
    Box start = Box::whole(one.shape);
    start.shape[0] = std::min(one.shape[0], sampled_rows);
    Box end = start;
    end.origin[0] = one.shape[0] - start.shape[0];
    return have_same_bits(sliced(one, start), sliced(other, start)) &&
           have_same_bits(sliced(one, end), sliced(other, end));
}

/// The trainer uses the original in the place of the copy.
void leave_out_copy(Checkpoint& hf, const TensorGroup& group) {
    const Tensor& copy = group.first();
    const std::string& name = group.match.rule->copy_of;
    const Tensor* original = hf.find_tensor(group.match.prefix + name + group.match.suffix);
    if (original != nullptr && start_and_end_alike(copy, *original)) {
        omit(hf.omissions, "a copy of a weight that the trainer has once", copy.name, Omission::Kind::redundant);
        return;
    }
    omit(hf.omissions, "a weight in whose place the trainer has another", copy.name);
    hf.notices.push_back(
        harm("weights-unused", "The trainer has '{}' in the place of '{}', which is no copy of it.", name, copy.name)
            .about({copy.name}));
}

}  // namespace

void RecipePass::from_hf(Checkpoint& checkpoint) const {
    Tensors translated;
    for (const TensorGroup& group : groups_of(checkpoint, Side::hf)) {
        if (group.match.rule == nullptr) {
            translated.push_back(group.first());
            continue;
        }
        if (!group.match.rule->copy_of.empty()) {
            leave_out_copy(checkpoint, group);
            lineage[group.first().name] = {};
            continue;
        }
        Tensors made = in_context(fmt::format("cannot make '{}'", mapping.native_name(group.match, 0)),
                                  [&] { return tensors_of(group, *this); });
        for (std::size_t part = 0; part < made.size(); ++part) {
            made[part].rename(mapping.native_name(group.match, part));
            if (mapping.recipe().is_nested) nest(made[part]);
            for (const auto& [place, member] : group.members) lineage[member->name].push_back(made[part].name);
            translated.push_back(std::move(made[part]));
        }
    }
    checkpoint.tensors = std::move(translated);
}

}  // namespace shardwright::recipes
