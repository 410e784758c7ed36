#include <algorithm>
#include <tuple>

#include "converters/transforms/translate/directions.h"
#include "core/base/checked.h"

namespace shardwright::recipes {
namespace {

/// The Hugging Face tensors that make one of the trainer's.
struct Group {
    /// As the trainer's tensor would match. Without a rule, it is one tensor that passes through.
    RuleMatch match;
    /// By their places on the stacked axes, and then by part.
    std::map<std::pair<Dims, std::size_t>, const Tensor*> members = {};

    [[nodiscard]] const NativeName& native() const { return match.rule->native[match.which]; }
    [[nodiscard]] std::string name() const {
        return match.prefix + native().pattern.filled(match.indices) + match.suffix;
    }
};

/// Unlike layers cannot be stacked, so they take the name that has a layer's number.
std::size_t native_name_for(const Rule& rule, const ModelShape& shape) {
    const auto suits = [&](const NativeName& name) {
        return !shape.has_unlike_layers || std::ranges::count(name.stacked, "layer") == 0;
    };
    const auto found = std::ranges::find_if(rule.native, suits);
    return found == rule.native.end() ? 0 : found - rule.native.begin();
}

std::vector<Group> groups_of(const Checkpoint& checkpoint, const std::vector<std::optional<RuleMatch>>& matches,
                             const ModelShape& shape) {
    std::vector<Group> groups;
    std::map<std::tuple<const Rule*, Indices, std::string, std::string>, std::size_t> numbers;
    for (std::size_t i = 0; i < matches.size(); ++i) {
        const Tensor& tensor = checkpoint.tensors[i];
        const std::optional<RuleMatch>& found = matches[i];
        if (!found) {
            groups.push_back({{nullptr, 0, {}, "", "", ""}, {{{Dims(), 0}, &tensor}}});
            continue;
        }
        RuleMatch native = *found;
        native.which = native_name_for(*found->rule, shape);
        Dims place;
        for (const std::string& axis : found->rule->native[native.which].stacked) {
            place.push_back(native.indices.extract(axis).mapped());
        }
        const auto [number, is_new] =
            numbers.try_emplace({native.rule, native.indices, native.prefix, native.suffix}, groups.size());
        if (is_new) groups.push_back({std::move(native)});
        const auto [member, is_first] = groups[number->second].members.try_emplace({place, found->which}, &tensor);
        if (!is_first) {
            throw Error(ErrorKind::usage, "'{}' and '{}' are the same parameter. Leave one out with --exclude.",
                        member->second->name, tensor.name);
        }
    }
    return groups;
}

/// Throws, naming the first, if a member is missing.
PartGrid grid_of(const Group& group, const ModelShape& shape) {
    const std::vector<std::string>& axes = group.native().stacked;
    PartGrid grid;
    std::int64_t cells = 1;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
        std::int64_t extent = shape.count_of(axes[axis]);
        for (const auto& [place, tensor] : group.members) extent = std::max(extent, checked_add(place.first[axis], 1));
        grid.shape.push_back(extent);
        cells = checked_multiply(cells, extent);
    }
    for (std::size_t cell = 0; cell < static_cast<std::size_t>(cells); ++cell) {
        const Indices indices = grid.indices_of(cell, axes);
        Dims place(axes.size());
        std::ranges::transform(axes, place.begin(), [&](const std::string& axis) { return indices.at(axis); });
        std::vector<Tensor>& parts = grid.cells.emplace_back();
        for (std::size_t part = 0; part < group.match.rule->parts.size(); ++part) {
            const auto member = group.members.find({place, part});
            if (member == group.members.end()) {
                throw Error(ErrorKind::not_found, "it needs '{}', which is not there",
                            part_name(group.match, grid, cell, part));
            }
            parts.push_back(*member->second);
        }
    }
    return grid;
}

Tensor tensor_of(const Group& group, const ModelShape& shape) {
    const PartGrid grid = grid_of(group, shape);
    const Tensor& first = grid.cells.front().front();
    if (!group.match.is_state() || !first.shape.empty()) return put_together(*group.match.rule, grid, shape.heads);

    // A step counter is one number for the joined parameter too.
    for (const auto& [place, counter] : group.members) {
        if (have_same_bits(first, *counter)) continue;
        throw Error(ErrorKind::unsupported,
                    "'{}' and '{}' differ, so they cannot become one. Leave them out with --exclude.", first.name,
                    counter->name);
    }
    return first;
}

}  // namespace

void RecipePass::from_hf(Checkpoint& checkpoint) const {
    const auto matches = match_all(checkpoint, Side::hf);
    std::vector<Tensor> translated;
    for (const Group& group : groups_of(checkpoint, matches, shape)) {
        if (group.match.rule == nullptr) {
            translated.push_back(*group.members.begin()->second);
            continue;
        }
        const std::string name = group.name();
        translated.push_back(
            in_context(fmt::format("cannot make '{}'", name), [&] { return tensor_of(group, shape); }));
        translated.back().rename(name);
        for (const auto& [place, member] : group.members) lineage[member->name].push_back(name);
    }
    checkpoint.tensors = std::move(translated);
}

}  // namespace shardwright::recipes
