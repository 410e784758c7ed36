#include "converters/transforms/translate/directions.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/role.h"
#include "core/engine/bands.h"
#include "core/engine/tile_reader.h"

namespace shardwright::recipes {
namespace {

constexpr std::size_t max_listed_names = 40;

Diagnostic refusal_of_untaken(const std::vector<const Tensor*>& untaken, const Recipe& recipe) {
    std::vector<std::string> names(untaken.size());
    std::ranges::transform(untaken, names.begin(), &Tensor::name);
    Diagnostic cause = refusal("no-recipe-rule", "no rule of the recipe {} takes {}: {}.", recipe.name,
                               counted(names.size(), "tensor"), quote_some(names, max_listed_names));
    if (std::ranges::all_of(untaken, [](const Tensor* tensor) { return role_of(tensor->name) == Role::optimizer; })) {
        cause.text += " This optimizer state does not name its parameters, so it cannot follow them.";
        return std::move(cause).with({"weights-only", "", "Leave the training state out"});
    }
    if (std::ranges::any_of(untaken, [](const Tensor* tensor) { return !tensor->quantized_with.empty(); })) {
        cause.text += " The model is quantised, and its scales cannot be rearranged.";
        return std::move(cause).with({"dtype", "bfloat16", "Undo the quantisation"});
    }
    return std::move(cause)
        .with({"recipe", "FILE", "Give them rules"})
        .with({"strip-prefix", "PREFIX", "Remove a prefix"})
        .with({"exclude", "PATTERN", "Leave them out"});
}

/// A tensor that passes through has no match.
std::vector<std::optional<RuleMatch>> match_all(Checkpoint& checkpoint, Side side, const Mapping& mapping,
                                                const Translation& options) {
    const Recipe& recipe = mapping.recipe();
    const auto drop = [&](const Entry& entry) {
        if (!is_dropped(recipe, entry.name)) return false;
        omit(checkpoint.omissions, "state that the other framework does not keep", entry.name,
             Omission::Kind::redundant);
        return true;
    };
    std::erase_if(checkpoint.tensors, drop);
    std::erase_if(checkpoint.items, drop);

    std::vector<std::optional<RuleMatch>> matches;
    std::vector<const Tensor*> untaken;
    std::vector<std::string> loose;
    std::set<std::string> wrappers;
    for (const Tensor& tensor : checkpoint.tensors) {
        const std::optional<RuleMatch>& found = matches.emplace_back(mapping.match(side, tensor.name));
        if (found && !found->wrapper.empty()) wrappers.insert(found->wrapper);
        if (found ? tensor.quantized_with.empty() : needs_no_rule(tensor)) continue;
        if (options.tolerates_loose_state && role_of(tensor.name) == Role::optimizer) {
            loose.push_back(tensor.name);
        } else {
            untaken.push_back(&tensor);
        }
    }
    if (!untaken.empty()) throw Error(ErrorKind::unsupported, refusal_of_untaken(untaken, recipe));
    if (!loose.empty()) {
        checkpoint.notices.push_back(warning("optimizer-untranslated",
                                             "No rule takes the optimizer state {}, so it stays as it is.",
                                             quote_some(loose)));
    }
    const auto is_optimizers = [](const Item& item) { return role_of(item.name) == Role::optimizer; };
    if (!options.tolerates_loose_state && std::ranges::any_of(checkpoint.items, is_optimizers)) {
        checkpoint.notices.push_back(
            warning(
                "optimizer-names",
                "The optimizer's tensors follow their parameters. Its plain values, such as the names in param_groups, "
                "stay as they are, and another framework loads that state only under its own names.")
                .with({"weights-only", "", "Leave the training state out"}));
    }
    for (const std::string& wrapper : wrappers) {
        checkpoint.notices.push_back(
            note("prefix-removed", "The prefix '{}' is removed from the weights' names.", wrapper));
    }
    return matches;
}

}  // namespace

std::vector<TensorGroup> RecipePass::groups_of(Checkpoint& checkpoint, Side side) const {
    std::vector<std::optional<RuleMatch>> matches = match_all(checkpoint, side, mapping, options);
    std::vector<TensorGroup> groups;
    std::map<std::tuple<const Rule*, Indices, std::string, std::string>, std::size_t> numbers;
    for (std::size_t i = 0; i < matches.size(); ++i) {
        const Tensor& tensor = checkpoint.tensors[i];
        RuleMatch found = std::move(matches[i]).value_or(RuleMatch());
        if (found.rule == nullptr) {
            groups.push_back({{}, {{{Dims(), 0}, &tensor}}});
            continue;
        }
        std::pair place(Dims(), found.which);
        for (const std::string& axis : found.rule->stacked) {
            if (side == Side::hf) place.first.push_back(found.indices.extract(axis).mapped());
        }
        const auto [number, is_new] =
            numbers.try_emplace({found.rule, found.indices, found.prefix, found.suffix}, groups.size());
        if (is_new) groups.push_back({std::move(found)});
        const auto [member, is_first] = groups[number->second].members.try_emplace(std::move(place), &tensor);
        if (!is_first) {
            throw Error(ErrorKind::usage, refusal("name-taken", "'{}' and '{}' are the same parameter.",
                                                  member->second->name, tensor.name)
                                              .with({"exclude", "PATTERN", "Leave one out"}));
        }
    }
    return groups;
}

Quantity RecipePass::quantity_of(const RuleMatch& match) const {
    if (is_round_trip) return Quantity::passing;
    if (options.quantity) return *options.quantity;
    const std::string around = match.prefix + match.suffix;
    const auto says = [&](const char* word) { return around.find(word) != std::string::npos; };
    if (says("exp_avg") || says("momentum")) return Quantity::moments;
    return !match.is_state || says("param.") || says("master") ? Quantity::weights : Quantity::other_state;
}

Tensors native_tensors(const TensorGroup& group, const Mapping& mapping) {
    Tensors tensors;
    for (std::size_t part = 0; part < group.match.rule->native.size(); ++part) {
        const auto member = group.members.find({Dims(), part});
        if (member == group.members.end()) {
            throw Error(ErrorKind::not_found, "it needs '{}', which is not there",
                        mapping.native_name(group.match, part));
        }
        tensors.push_back(*member->second);
    }
    return tensors;
}

const Tensor& common_counter(const TensorGroup& group) {
    for (const auto& [place, counter] : group.members) {
        if (have_same_bits(group.first(), *counter)) continue;
        throw Error(ErrorKind::unsupported,
                    "'{}' and '{}' differ, so they cannot become one. Leave them out with --exclude.",
                    group.first().name, counter->name);
    }
    return group.first();
}

bool have_same_bits(const Tensor& one, const Tensor& other) {
    if (one.dtype != other.dtype || one.shape != other.shape) return false;
    if (one.source == other.source) return true;
    const Bands bands(Box::whole(one.shape), 256 * kibibyte);
    TileReader first;
    TileReader second;
    for (std::int64_t band = 0; band < bands.count(); ++band) {
        if (!std::ranges::equal(first.read(one, bands[band]), second.read(other, bands[band]))) return false;
    }
    return true;
}

}  // namespace shardwright::recipes
