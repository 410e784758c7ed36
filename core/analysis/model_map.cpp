#include "core/analysis/model_map.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright {
namespace {

/// A longer axis, or a higher number, counts something else.
constexpr std::int64_t most_stacked = 4096;
constexpr std::int64_t highest_number = 1 << 16;
/// Beyond this, stacks stay whole, so that a small index cannot fill the memory.
constexpr std::size_t most_mapped_cells = 1 << 22;

constexpr std::size_t no_key = std::string_view::npos;

bool is_among(std::string_view key, std::initializer_list<std::string_view> keys) {
    return std::ranges::find(keys, key) != keys.end();
}

bool names_layers(std::string_view key) {
    return key == "h" || key.ends_with("layers") || key.ends_with("layer") || key.ends_with("blocks") ||
           key.ends_with("block");
}

bool names_experts(std::string_view key) {
    return (key.ends_with("experts") || key == "expert") && !key.starts_with("shared");
}

/// A name's keys, and those among them that hold the numbers of its layer and its expert.
struct NumberedKeys {
    explicit NumberedKeys(std::string_view name, bool takes_any_number) : keys(split(name, '.')) {
        std::size_t any = no_key;
        for (std::size_t i = 0; i < keys.size(); ++i) {
            if (!number_in(i)) continue;
            const std::string_view counted = stem_of(i).empty() ? (i > 0 ? keys[i - 1] : "") : stem_of(i);
            const std::string_view what = counted.ends_with('_') ? counted.substr(0, counted.size() - 1) : counted;
            if (names_experts(what)) {
                expert = std::min(expert, i);
            } else if (names_layers(what)) {
                layer = std::min(layer, i);
            } else {
                any = std::min(any, i);
            }
        }
        if (layer == no_key && takes_any_number && any < expert && stack() == no_key) layer = any;
    }

    /// The key without its number.
    [[nodiscard]] std::string_view stem_of(std::size_t key) const {
        return keys[key].substr(0, keys[key].rfind('_') + 1);
    }

    [[nodiscard]] std::optional<std::int64_t> number_in(std::size_t key) const {
        if (key == no_key || keys[key].empty() || keys[key].back() < '0' || keys[key].back() > '9') return std::nullopt;
        const auto number = parse_integer(keys[key].substr(stem_of(key).size()));
        return number && *number >= 0 && *number < highest_number ? number : std::nullopt;
    }

    /// The key of a list of layers that has no key for each, and so may be a stack. MaxText's may hold the layers of a
    /// block, as in "layers.layers_3".
    [[nodiscard]] std::size_t stack() const {
        for (std::size_t i = 0; i + 1 < keys.size(); ++i) {
            if (!keys[i].ends_with("layers")) continue;
            return layer == no_key || (layer == i + 1 && stem_of(layer) == "layers_") ? i : no_key;
        }
        return no_key;
    }

    /// Without Flax's wrapper round each array.
    [[nodiscard]] std::string_view leaf() const {
        return keys.back() == "value" && keys.size() > 1 ? keys[keys.size() - 2] : keys.back();
    }

    /// The keys before `end`, with a dot after each.
    [[nodiscard]] std::string_view before(std::size_t end) const { return {keys.front().begin(), keys[end].begin()}; }

    /// The name with `*` for the numbers, and as a key of its own after each key in `starred`.
    [[nodiscard]] std::string pattern(std::array<std::size_t, 2> starred = {no_key, no_key}) const {
        std::string text;
        for (std::size_t i = 0; i < keys.size(); ++i) {
            if (i > 0) text += '.';
            i == layer || i == expert ? text.append(stem_of(i)).append("*") : text.append(keys[i]);
            for (const std::size_t key : starred) text += key == i ? ".*" : "";
        }
        return text;
    }

    std::vector<std::string_view> keys;
    std::size_t layer = no_key;
    std::size_t expert = no_key;
};

/// MaxText scans its layers on the second axis, and everybody else on the first.
std::size_t stack_axis_of(const NumberedKeys& name, std::size_t stack) {
    const auto is_of_flax = [](std::string_view key) { return is_among(key, {"params", "kernel", "scale"}); };
    return stack > 0 && name.keys[stack - 1] == "decoder" && std::ranges::any_of(name.keys, is_of_flax) ? 1 : 0;
}

/// What the tensors below one key such as "decoder.layers" have in common.
struct LayerList {
    std::map<std::int64_t, std::size_t> extents;  ///< How many have each extent on the axis of the stack.
    std::size_t tensors = 0;
    bool is_likely_stack = false;
    std::int64_t numbers = 0;  ///< One more than the highest in a name.

    /// 0 unless most agree on one, for otherwise the names only resemble those of a stack.
    [[nodiscard]] std::int64_t depth() const {
        const auto most = std::ranges::max_element(extents, {}, [](const auto& row) { return row.second; });
        const bool is_stack = is_likely_stack && most != extents.end() && 4 * most->second >= 3 * tensors;
        return is_stack && most->first <= most_stacked ? most->first : 0;
    }
    [[nodiscard]] std::int64_t length() const {
        return std::max<std::int64_t>(depth(), 1) * std::max<std::int64_t>(numbers, 1);
    }
};

class LayerLists {
public:
    void add(const Tensor& tensor, const NumberedKeys& name) {
        const std::size_t stack = name.stack();
        if (stack == no_key && name.layer == no_key) return;
        LayerList& list = lists_[std::string(list_of(name))];
        list.numbers = std::max(list.numbers, name.number_in(name.layer).value_or(-1) + 1);
        if (stack == no_key || volume(tensor.shape) == 0) return;
        ++list.tensors;
        if (tensor.shape.size() < 2) return;
        ++list.extents[tensor.shape[stack_axis_of(name, stack)]];
        list.is_likely_stack = list.is_likely_stack || tensor.shape.size() > 2 ||
                               (stack > 0 && is_among(name.keys[stack - 1], {"decoder", "encoder"}));
    }

    [[nodiscard]] Members layers_of(const Tensor& tensor, const NumberedKeys& name, bool may_be_stacked) const {
        const std::size_t stack = name.stack();
        if (stack == no_key && name.layer == no_key) return {};
        const std::string_view key = list_of(name);
        const LayerList& list = lists_.find(key)->second;
        const std::int64_t first = layers_before(key) + name.number_in(name.layer).value_or(0);
        if (stack != no_key && may_be_stacked) {
            const std::size_t axis = stack_axis_of(name, stack);
            if (axis < tensor.shape.size() && tensor.shape[axis] == list.depth()) {
                return {list.depth(), first, axis, std::max<std::int64_t>(list.numbers, 1)};
            }
        }
        return name.layer == no_key ? Members() : Members{1, first};
    }

private:
    /// "decoder.layers", whether ".3", "_3" or nothing follows.
    static std::string_view list_of(const NumberedKeys& name) {
        const std::size_t stack = name.stack();
        std::string_view list = name.before(stack != no_key ? stack + 1 : name.layer);
        if (stack == no_key) list = {list.data(), list.size() + name.stem_of(name.layer).size()};
        return list.substr(0, list.size() - 1);
    }

    /// MaxText keeps some models' layers in two lists, and counts each from 0.
    [[nodiscard]] std::int64_t layers_before(std::string_view list) const {
        using Sequel = std::pair<std::string_view, std::string_view>;
        for (const auto& [second, first] :
             {Sequel{"moe_layers", "dense_layers"}, Sequel{"layers_remainder.layers", "layers"}}) {
            if (!list.ends_with(second)) continue;
            const auto found = lists_.find(std::string(list.substr(0, list.size() - second.size())).append(first));
            if (found != lists_.end()) return found->second.length();
        }
        return 0;
    }

    std::map<std::string, LayerList, std::less<>> lists_;
};

/// The key after which the number of an expert would stand, if `tensor` holds all of them.
std::size_t stack_of_experts(const Tensor& tensor, const NumberedKeys& name, const Members& layers) {
    const std::size_t axes = tensor.shape.size() - (layers.axis ? 1 : 0);
    if (name.expert != no_key || axes < (name.leaf().ends_with("bias") ? 2U : 3U)) return no_key;
    std::size_t found = no_key;
    for (std::size_t i = 0; i + 1 < name.keys.size(); ++i) {
        if (name.keys[i].starts_with("shared")) return no_key;
        if (names_experts(name.keys[i]) || (axes > 2 && name.keys[i].ends_with("moe"))) found = i;
    }
    // JAX models keep their experts as bare arrays, and a dense projection as a "kernel".
    const bool is_bare = is_among(
        name.leaf(), {"wi_0", "wi_1", "wo", "wi_0_bias", "wi_1_bias", "wo_bias", "gate_proj", "up_proj", "down_proj"});
    if (found != no_key || !is_bare || layers.count == 0) return found;
    return name.keys.size() - (name.keys.back() == "value" ? 3 : 2);
}

void replace_first(std::string& text, std::string_view part, std::string_view by) {
    if (const std::size_t at = text.find(part); at != std::string::npos) text.replace(at, part.size(), by);
}

/// Sets the tensor's layers and experts, and returns the name of its module.
std::string place_in_model(MappedTensor& mapped, const Tensor& tensor, const NumberedKeys& name,
                           const LayerLists& lists, bool may_be_stacked) {
    mapped.layers = lists.layers_of(tensor, name, may_be_stacked);
    if (const auto expert = name.number_in(name.expert)) mapped.experts = {1, *expert};
    std::size_t experts = may_be_stacked ? stack_of_experts(tensor, name, mapped.layers) : no_key;
    if (experts != no_key) {
        const std::size_t axis = mapped.layers.axis == 0U ? 1 : 0;
        const std::int64_t count = tensor.shape[axis];
        const bool fits = count <= most_stacked && count * mapped.layers.extent() <= std::int64_t{most_mapped_cells};
        fits ? void(mapped.experts = {count, 0, axis}) : void(experts = no_key);
    }
    std::string module = name.pattern({mapped.layers.axis && name.layer == no_key ? name.stack() : no_key, experts});
    replace_first(module, ".layers_remainder.", ".layers.");
    return module;
}

/// `name` without its stars, and without the keys that say nothing.
std::string plain_label(std::string_view name) {
    std::vector<std::string> keys;
    for (std::string_view key : split(name, '.')) {
        if (key.ends_with("_*")) key.remove_suffix(2);
        const bool is_wrapper = keys.empty() && is_among(key, {"model", "module", "params", "transformer"});
        if (key != "*" && !is_wrapper && (keys.empty() || keys.back() != key)) keys.emplace_back(key);
    }
    while (keys.size() > 1 && is_among(keys.back(), {"weight", "kernel", "value"})) keys.pop_back();
    return keys.empty() ? std::string(name) : join(keys, ".");
}

void label_modules(std::vector<Module>& modules) {
    const auto list_of = [](const Module& module) { return module.name.substr(0, module.name.find('*')); };
    std::set<std::string> lists;
    for (const Module& module : modules) {
        if (module.role == Role::model && module.has_layers) lists.insert(list_of(module));
    }
    for (Module& module : modules) {
        const std::size_t rest = module.name.find("*.");
        const bool is_in_only_list = module.role == Role::model && module.has_layers && lists.size() == 1 &&
                                     rest != std::string::npos && module.name.substr(rest + 2) != "weight";
        module.label = plain_label(std::string_view(module.name).substr(is_in_only_list ? rest + 2 : 0));
    }
}

void order_modules(ModelMap& map) {
    std::vector<std::size_t> order(map.modules.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, [&](std::size_t a, std::size_t b) {
        const Module& one = map.modules[a];
        const Module& other = map.modules[b];
        return one.role != other.role ? one.role < other.role : natural_less(one.name, other.name);
    });
    std::vector<Module> ordered;
    ordered.reserve(order.size());
    std::vector<std::size_t> new_place(order.size());
    for (const std::size_t old : order) {
        new_place[old] = ordered.size();
        std::ranges::stable_sort(ordered.emplace_back(std::move(map.modules[old])).cells, {}, [&](std::size_t cell) {
            return std::pair(map.cells[cell].layer.value_or(-1), map.cells[cell].expert.value_or(-1));
        });
    }
    map.modules = std::move(ordered);
    for (MappedTensor& tensor : map.tensors) tensor.module = new_place[tensor.module];
}

void add_cells(ModelMap& map, const MappedTensor& tensor) {
    for (std::int64_t layer = 0; layer < tensor.layers.extent(); ++layer) {
        for (std::int64_t expert = 0; expert < tensor.experts.extent(); ++expert) {
            map.modules[tensor.module].cells.push_back(map.cells.size());
            map.cells.push_back(
                {map.tensors.size() - 1, tensor.layers.number_at(layer), tensor.experts.number_at(expert)});
        }
    }
    if (tensor.role != Role::model) return;
    map.layer_count = std::max(map.layer_count, map.cells.back().layer.value_or(-1) + 1);
    map.expert_count = std::max(map.expert_count, map.cells.back().expert.value_or(-1) + 1);
}

}  // namespace

LayerName LayerName::of(std::string_view name) {
    const NumberedKeys keys(name, true);
    return {keys.pattern(), keys.number_in(keys.layer), keys.number_in(keys.expert)};
}

std::optional<std::int64_t> Members::number_at(std::int64_t position) const {
    return count > 0 ? std::optional(first + position * stride) : std::nullopt;
}

std::size_t MappedTensor::cell_at(const Dims& index) const {
    const auto position = [&](const Members& members) { return members.axis ? index[*members.axis] : 0; };
    return first_cell + static_cast<std::size_t>(position(layers) * experts.extent() + position(experts));
}

ModelMap ModelMap::of(std::span<const Tensor> tensors) {
    std::vector<Role> roles;
    roles.reserve(tensors.size());
    LayerLists lists;
    // An optimizer numbers its parameters too, so only a weight's layer may be any number in its name.
    for (const Tensor& tensor : tensors) {
        lists.add(tensor, NumberedKeys(tensor.name, roles.emplace_back(role_of(tensor)) == Role::model));
    }

    ModelMap map;
    map.tensors.reserve(tensors.size());
    std::unordered_map<std::string, std::size_t> modules;
    for (const Tensor& tensor : tensors) {
        const Role role = roles[map.tensors.size()];
        MappedTensor& mapped =
            map.tensors.emplace_back(MappedTensor{tensor.name, tensor.dtype, tensor.shape, tensor.source, role});
        const bool may_be_stacked = volume(tensor.shape) > 0 && map.cells.size() < most_mapped_cells;
        std::string name =
            place_in_model(mapped, tensor, NumberedKeys(tensor.name, role == Role::model), lists, may_be_stacked);
        const auto [known, is_new] = modules.try_emplace(name, map.modules.size());
        if (is_new) {
            map.modules.push_back({std::move(name), {}, role, mapped.layers.count > 0, mapped.experts.count > 0});
        }
        mapped.module = known->second;
        mapped.first_cell = map.cells.size();
        add_cells(map, mapped);
    }
    order_modules(map);
    label_modules(map.modules);
    return map;
}

Box ModelMap::box_of(std::size_t cell) const {
    const MappedTensor& tensor = tensor_of(cell);
    Box box = Box::whole(tensor.shape);
    const auto hold = [&](const Members& members, std::int64_t position) {
        if (!members.axis) return;
        box.origin[*members.axis] = position;
        box.shape[*members.axis] = 1;
    };
    const auto position = static_cast<std::int64_t>(cell - tensor.first_cell);
    hold(tensor.layers, position / tensor.experts.extent());
    hold(tensor.experts, position % tensor.experts.extent());
    return box;
}

std::string ModelMap::name_of(std::size_t cell) const {
    if (!tensor_of(cell).is_stacked()) return tensor_of(cell).name;
    std::string name = module_of(cell).name;
    for (const std::optional<std::int64_t>& number : {cells[cell].layer, cells[cell].expert}) {
        if (number) replace_first(name, "*", std::to_string(*number));
    }
    return name;
}

std::string ModelMap::title_of(std::size_t cell) const {
    const auto part = [](std::string_view what, const std::optional<std::int64_t>& number) {
        return number ? fmt::format("{} {} ", what, *number) : "";
    };
    return part("layer", cells[cell].layer) + part("expert", cells[cell].expert) + module_of(cell).label;
}

}  // namespace shardwright
