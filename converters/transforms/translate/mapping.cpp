#include "converters/transforms/translate/mapping.h"

#include <algorithm>
#include <numeric>

#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::recipes {
namespace {

/// Each layer and head makes work, whether or not the tensors have it.
constexpr std::int64_t max_count = 16'384;
constexpr int max_size_depth = 32;

/// What a model's sizes are where no family's file defines them, as for the model type of a user's recipe.
const NamedFormulas& usual_sizes() {
    static const NamedFormulas sizes{
        {"layers", Formula("num_hidden_layers")},
        {"heads", Formula("num_attention_heads")},
        {"kv_heads", Formula("num_key_value_heads or heads")},
        {"head_size", Formula("head_dim or hidden_size and heads and hidden_size // heads")},
        {"experts", Formula("num_local_experts or num_experts or n_routed_experts")},
        {"is_sparse", Formula("experts and layer not in (mlp_only_layers or []) and "
                              "(layer + 1) % (decoder_sparse_step or 1) == 0")},
        {"is_attention", Formula("True")},
    };
    return sizes;
}

/// A selection does not change what form the rest is in.
bool shows_sign(const Checkpoint& checkpoint, const std::string& sign) {
    const auto is_sign = [&](const std::string& name) { return name.ends_with(sign); };
    return std::ranges::any_of(checkpoint.tensors, is_sign, &Tensor::name) ||
           std::ranges::any_of(checkpoint.omissions,
                               [&](const Omission& left) { return std::ranges::any_of(left.names, is_sign); });
}

bool has_keyed_layers(const Recipe& recipe, const Checkpoint& checkpoint) {
    bool has_layers = false;
    for (const Tensor& tensor : checkpoint.tensors) {
        const std::optional<RuleMatch> found = match(recipe, Side::native, tensor.name);
        if (found && found->rule->stacks_layers()) return false;
        has_layers = has_layers || (found && found->indices.contains("layer"));
    }
    return has_layers;
}

/// `tensor` with its axis `from` moved to `to`.
Tensor with_axis_moved(const Tensor& tensor, std::size_t from, std::size_t to) {
    if (from == to) return tensor;
    if (std::max(from, to) >= tensor.shape.size()) {
        throw Error(ErrorKind::usage, "its rule takes it for a stack, but it has too few axes");
    }
    TensorComposer::AxisMap axes(tensor.shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    std::erase(axes, static_cast<int>(from));
    axes.insert(axes.begin() + static_cast<std::ptrdiff_t>(to), static_cast<int>(from));
    return permuted(tensor, axes);
}

/// An axis at a time, so that each slice looks through the shards of its parent only.
Tensors slices_of(const Tensor& tensor, std::size_t axes) {
    Tensors slices{tensor};
    for (std::size_t axis = 0; axis < axes; ++axis) {
        Tensors finer;
        for (const Tensor& slice : slices) std::ranges::move(unstacked(slice), std::back_inserter(finer));
        slices = std::move(finer);
    }
    return slices;
}

Tensor stack_of_slices(Tensors slices, const Dims& shape) {
    for (std::size_t axis = shape.size(); axis-- > 0;) {
        Tensors coarser;
        for (std::size_t first = 0; first < slices.size(); first += shape[axis]) {
            coarser.push_back(stacked(std::span(slices).subspan(first, shape[axis])));
        }
        slices = std::move(coarser);
    }
    return slices.front();
}

}  // namespace

Indices PartGrid::indices_of(std::size_t cell, const std::vector<std::string>& axis_names) const {
    Indices indices;
    auto rest = static_cast<std::int64_t>(cell);
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
        indices[axis_names[axis]] = rest % shape[axis];
    }
    return indices;
}

Mapping::Mapping(Recipe recipe, const Model& model)
    : recipe_(std::move(recipe)), scope_(model), forms_(recipe_.chosen) {
    for (const char* name : {"num_hidden_layers", "num_attention_heads", "num_key_value_heads", "layers"}) {
        if (size(name) <= max_count) continue;
        throw Error(ErrorKind::unsupported, "{}: {} is {}, and the limit is {}", model.config.label(), name, size(name),
                    max_count);
    }
}

Mapping Mapping::for_reading(Recipe recipe, const Model& model) {
    Mapping mapping(std::move(recipe), model);
    mapping.take_forms(model);
    return mapping;
}

Mapping Mapping::for_writing(Recipe recipe, const Model& model, const Model* like) {
    Mapping mapping(std::move(recipe), model);
    if (mapping.recipe_.has_fixed_form) like = nullptr;
    mapping.take_default_forms(like);
    mapping.take_forms(like != nullptr ? *like : model);
    mapping.stacks_layers_ = !mapping.forms_.contains("unscanned") &&
                             (like == nullptr || !has_keyed_layers(mapping.recipe_, like->checkpoint)) &&
                             mapping.are_layers_alike();
    return mapping;
}

void Mapping::take_default_forms(const Model* like) {
    const auto lookup = [&](std::string_view name) {
        constexpr std::string_view of_like = "like.";
        if (name == "like") return Json(like != nullptr);
        if (!name.starts_with(of_like)) return value(name, nullptr, {});
        return like != nullptr ? like->config.value(name.substr(of_like.size())) : Json();
    };
    for (const Form& form : recipe_.forms) {
        if (form.by_default && form.by_default->holds(lookup)) forms_.insert(form.name);
    }
}

void Mapping::take_forms(const Model& example) {
    const auto lookup = [&](std::string_view name) { return value(name, nullptr, {}); };
    for (const Form& form : recipe_.forms) {
        const auto is_shown = [&](const std::string& sign) { return shows_sign(example.checkpoint, sign); };
        if (std::ranges::any_of(form.signs, is_shown) || (form.condition && form.condition->holds(lookup)) ||
            (!form.setting.empty() && Formula(form.setting).holds(example.config.lookup()))) {
            forms_.insert(form.name);
        }
    }
    for (const auto& [cause, condition] : recipe_.refusals) {
        if (condition.holds(lookup)) throw Error(ErrorKind::unsupported, refusal("no-recipe", "{}", cause));
    }
}

bool Mapping::are_layers_alike() const {
    std::set<std::pair<bool, bool>> kinds;
    for (std::int64_t layer = 0, layers = size("layers"); layer < layers; ++layer) {
        const auto lookup = [&](std::string_view name) { return value(name, nullptr, {{"layer", layer}}); };
        kinds.emplace(Formula("is_sparse").holds(lookup), Formula("is_attention").holds(lookup));
    }
    return kinds.size() <= 1;
}

Json Mapping::value(std::string_view name, const RuleGroup* group, const Indices& indices, int depth) const {
    if (depth > max_size_depth) throw Error(ErrorKind::usage, "the size '{}' of {} needs itself", name, recipe_.name);
    if (const auto index = indices.find(std::string(name)); index != indices.end()) return index->second;
    if (forms_.contains(name) || std::ranges::count(recipe_.forms, name, &Form::name) > 0) return forms_.contains(name);
    const auto lookup = [&](std::string_view other) { return value(other, group, indices, depth + 1); };
    if (group != nullptr) {
        if (const auto own = group->sizes.find(name); own != group->sizes.end()) return own->second.value(lookup);
    }
    if (Json found = scope_.at(indices)(name); !found.is_null()) return found;
    const auto usual = usual_sizes().find(name);
    return usual != usual_sizes().end() ? usual->second.value(lookup) : Json();
}

std::int64_t Mapping::size(std::string_view name) const {
    const Json found = value(name, nullptr, {});
    return found.is_number_integer() ? std::max<std::int64_t>(found.get<std::int64_t>(), 0) : 0;
}

const std::map<std::string, Mapping::Numbering>& Mapping::numbering_of(const Rule& rule) const {
    if (const auto known = numberings_.find(&rule); known != numberings_.end()) return known->second;
    const std::string native = rule.native.empty() ? "" : rule.native.front().filled({});
    std::map<std::string, Numbering> numbering;
    for (const auto& entry : rule.group->numbers) {
        const auto number_for = [&](std::int64_t own) {
            const Json number = entry.second.value([&](std::string_view name) {
                return name == "keys" ? Json(split(native, '.')) : value(name, rule.group.get(), {{entry.first, own}});
            });
            if (number.is_number_integer()) return number.get<std::int64_t>();
            throw Error(ErrorKind::usage, "'{}' is no whole number", entry.second.text());
        };
        numbering[entry.first] = {number_for(0), number_for(1) - number_for(0)};
    }
    return numberings_.emplace(&rule, std::move(numbering)).first->second;
}

/// Gives a match of the trainer's name Hugging Face's numbers. False if there are none for it.
bool Mapping::renumber(RuleMatch& match) const {
    for (const auto& [index, numbering] : numbering_of(*match.rule)) {
        const auto number = match.indices.find(index);
        if (number == match.indices.end()) {
            // Only layers that count alike can be stacked.
            if (numbering.offset != 0 || numbering.step != 1) return false;
            continue;
        }
        const std::int64_t shifted = checked_add(number->second, -numbering.offset);
        if (shifted < 0 || (numbering.step > 0 ? shifted % numbering.step : shifted) != 0) return false;
        if (numbering.step > 0) {
            number->second = shifted / numbering.step;
        } else {
            match.indices.erase(number);
        }
    }
    return true;
}

bool Mapping::holds(const Formula& condition, const RuleMatch& match) const {
    const auto found = match.indices.find("layer");
    const std::int64_t layer = found != match.indices.end() ? found->second : 0;
    if (const auto known = conditions_.find({&condition, layer}); known != conditions_.end()) return known->second;
    const auto lookup = [&](std::string_view name) { return value(name, match.rule->group.get(), {{"layer", layer}}); };
    const bool result = condition.holds(lookup);
    conditions_[{&condition, layer}] = result;
    return result;
}

bool Mapping::is_in_group(const RuleMatch& match) const {
    return std::ranges::all_of(match.rule->group->conditions,
                               [&](const Formula& condition) { return holds(condition, match); });
}

bool Mapping::is_written(const RuleMatch& match) const {
    const Rule& rule = *match.rule;
    RuleMatch without_numbers{&rule};
    if (rule.has_keyed_twin && rule.stacks_layers() && !(stacks_layers_ && renumber(without_numbers))) return false;
    return is_in_group(match) && (!rule.condition || holds(*rule.condition, match));
}

std::optional<RuleMatch> Mapping::match_any_form(const std::string& name) const {
    return recipes::match(recipe_, Side::hf, name, [&](const RuleMatch& found) { return is_in_group(found); });
}

std::optional<RuleMatch> Mapping::match(Side side, const std::string& name) const {
    const auto accept = [&](RuleMatch& found) { return side == Side::hf ? is_written(found) : renumber(found); };
    std::optional<RuleMatch> found = in_entry(name, [&] { return recipes::match(recipe_, side, name, accept); });
    const std::int64_t period = found ? found->rule->group->period : 0;
    if (!found || period == 0) return found;
    if (side == Side::native) return found->indices["place"] < period ? found : std::nullopt;
    const std::int64_t layer = found->indices.extract("layer").mapped();
    found->indices.insert({{"block", layer / period}, {"place", layer % period}});
    return found;
}

std::string Mapping::native_name(const RuleMatch& match, std::size_t part) const {
    Indices indices = match.indices;
    for (const auto& [index, numbering] : numbering_of(*match.rule)) {
        indices[index] = checked_multiply(indices[index], numbering.step) + numbering.offset;
    }
    return match.prefix + match.rule->native[part].filled(indices) + match.suffix;
}

std::string Mapping::hf_name(const RuleMatch& match, const PartGrid& grid, std::size_t cell, std::size_t part) {
    Indices indices = grid.indices_of(cell, match.rule->stacked);
    indices.insert(match.indices.begin(), match.indices.end());
    if (const std::int64_t period = match.rule->group->period; period > 0) {
        indices["layer"] = checked_multiply(indices["block"], period) + indices["place"];
    }
    return match.prefix + match.rule->hf[part].filled(indices) + match.suffix;
}

OperationChain Mapping::operations_of(const Rule& rule, Quantity quantity) const {
    const auto lookup = [this, group = rule.group.get()](std::string_view name) {
        const std::pair key(group, std::string(name));
        if (!sizes_.contains(key)) sizes_[key] = value(name, group, {});
        return sizes_[key];
    };
    return {rule.operations, lookup, quantity};
}

PartGrid Mapping::take_apart(const Rule& rule, Tensors native, Quantity quantity) const {
    PartGrid grid;
    for (std::size_t part = 0; part < native.size(); ++part) {
        const Tensor whole = with_axis_moved(native[part], rule.stack_axis(), 0);
        Tensors slices = slices_of(whole, rule.stacked.size());
        const Dims stack(whole.shape.begin(), whole.shape.begin() + std::ssize(rule.stacked));
        if (part > 0 && stack != grid.shape) {
            throw Error(ErrorKind::usage, "'{}' is stacked otherwise than '{}'", whole.name, native.front().name);
        }
        grid.shape = stack;
        grid.cells.resize(slices.size());
        for (std::size_t cell = 0; cell < slices.size(); ++cell) grid.cells[cell].push_back(std::move(slices[cell]));
    }
    const OperationChain chain = operations_of(rule, quantity);
    for (Tensors& cell : grid.cells) cell = chain.to_hf(std::move(cell));
    return grid;
}

Tensors Mapping::put_together(const Rule& rule, const PartGrid& grid, Quantity quantity) const {
    const OperationChain chain = operations_of(rule, quantity);
    std::vector<Tensors> slices(rule.native.size());
    for (const Tensors& cell : grid.cells) {
        Tensors made = chain.to_native(cell);
        for (std::size_t part = 0; part < made.size(); ++part) slices[part].push_back(std::move(made[part]));
    }
    Tensors native;
    for (Tensors& part : slices) {
        native.push_back(with_axis_moved(stack_of_slices(std::move(part), grid.shape), 0, rule.stack_axis()));
    }
    return native;
}

}  // namespace shardwright::recipes
