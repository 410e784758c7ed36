#include "converters/model/saved_names.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>

#include "converters/model/expected_tensors.h"
#include "converters/model/other_types.h"
#include "core/base/error.h"
#include "core/base/json_fields.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright {

/// A name, cut around the parameter in "….experts.gate_up_proj…".
struct SavedNames::Stack {
    std::string before;
    std::string after;
    const std::vector<std::string>* modules;
};

/// The place of a module's rows among those of a saved one.
struct SavedNames::Share {
    std::string whole;
    std::int64_t index;
    std::int64_t count;
};

namespace {

using NameSet = std::set<std::string, std::less<>>;
using NameMatches = std::unordered_map<std::string, std::string>;

constexpr std::string_view experts_key = ".experts.";

/// Calls `take` with each member of the object `key` of `names`, which may be absent.
void for_each_naming(const nlohmann::ordered_json& names, const char* key,
                     const std::function<void(const std::string&, const nlohmann::ordered_json&)>& take) {
    if (!names.contains(key)) return;
    if (!names[key].is_object()) throw Error(ErrorKind::usage, "{} must be an object", key);
    for (const auto& member : names[key].items()) {
        in_context(fmt::format("{}: '{}'", key, member.key()), [&] { take(member.key(), member.value()); });
    }
}

std::string naming_text(const nlohmann::ordered_json& value) {
    if (!value.is_string()) throw Error(ErrorKind::usage, "expected a text, not {}", dump_json(value));
    return value.get<std::string>();
}

std::vector<std::string> modules_in(const nlohmann::ordered_json& list) {
    if (!list.is_array() || list.empty()) throw Error(ErrorKind::usage, "expected a list of modules");
    std::vector<std::string> modules;
    std::ranges::transform(list, std::back_inserter(modules), naming_text);
    return modules;
}

std::pair<std::string, std::string> read_rename(const std::string& from, const nlohmann::ordered_json& value) {
    std::string to = naming_text(value);
    if (!from.ends_with('.') || !to.ends_with('.') || from.starts_with('.') != to.starts_with('.')) {
        throw Error(ErrorKind::usage, "both sides must end with a dot, and both or neither must start with one");
    }
    return {from, std::move(to)};
}

/// Each rename that starts with a dot applies anywhere, in order. Of the others, the first that starts the name does.
std::string with_renames(std::string_view name, std::span<const std::pair<std::string, std::string>> renames) {
    std::string dotted = fmt::format(".{}.", name);
    bool has_new_start = false;
    for (const auto& [from, to] : renames) {
        if (from.starts_with('.')) {
            if (const std::size_t at = dotted.find(from); at != std::string::npos) dotted.replace(at, from.size(), to);
        } else if (!has_new_start && std::string_view(dotted).substr(1).starts_with(from)) {
            dotted.replace(1, from.size(), to);
            has_new_start = true;
        }
    }
    return dotted.substr(1, dotted.size() - 2);
}

std::string_view final_key(std::string_view name) {
    return name.substr(name.rfind('.') + 1);
}

bool holds_plain_numbers(const Tensor& tensor) {
    return tensor.quantized_with.empty() && kind_of(tensor.dtype) == NumberKind::floating && width_of(tensor.dtype) > 1;
}

/// Whether all are there, with plain numbers in one type and shape.
bool are_alike(std::span<const Tensor* const> parts) {
    return std::ranges::all_of(parts, [&](const Tensor* part) {
        return part != nullptr && holds_plain_numbers(*part) && part->shape == parts.front()->shape &&
               part->dtype == parts.front()->dtype;
    });
}

/// Among the ways in which the known families save experts, those whose modules `saved` has.
SavedNames::Experts experts_shown_by(const NameSet& saved, const Families& families) {
    NameSet modules;
    for (const std::string_view name : saved) {
        const auto keys = split(name, '.');
        if (keys.size() > 3 && keys[keys.size() - 4] == "experts") modules.emplace(keys[keys.size() - 2]);
    }
    SavedNames::Experts shown;
    if (modules.empty()) return shown;
    for (const Family* family : families.all()) {
        const SavedNames known(*family, {});
        for (const auto& [parameter, parts] : known.experts()) {
            const auto is_saved = [&](const std::string& part) { return modules.contains(part); };
            if (std::ranges::all_of(parts, is_saved)) shown.emplace(parameter, parts);
        }
    }
    return shown;
}

/// The numbers in `name`, and its last `count` keys. Empty if it has fewer.
std::string ending_of(std::string_view name, std::size_t count) {
    const auto keys = split(name, '.');
    std::string ending;
    for (std::size_t i = 0; count <= keys.size() && i < keys.size(); ++i) {
        if (i + count >= keys.size() || parse_integer(keys[i])) ending.append(keys[i]).append(".");
    }
    return ending;
}

/// Pairs the names that only one side has, the longest common ending first.
NameMatches matches_by_ending(const NameSet& memory, const NameSet& saved) {
    constexpr std::size_t most_keys = 10;
    std::array<NameSet, 2> open;
    std::ranges::set_difference(memory, saved, std::inserter(open[0], open[0].end()));
    std::ranges::set_difference(saved, memory, std::inserter(open[1], open[1].end()));
    NameMatches matches;
    for (std::size_t count = most_keys; count >= 2 && !open[0].empty() && !open[1].empty(); --count) {
        std::unordered_map<std::string, std::array<std::vector<std::string>, 2>> alike;
        for (const std::size_t side : {0U, 1U}) {
            for (const std::string& name : open[side]) alike[ending_of(name, count)][side].push_back(name);
        }
        for (const auto& [ending, sides] : alike) {
            if (ending.empty() || sides[0].size() != 1 || sides[1].size() != 1) continue;
            matches.emplace(sides[0].front(), sides[1].front());
            for (const std::size_t side : {0U, 1U}) open[side].erase(sides[side].front());
        }
    }
    return matches;
}

/// What two names have before their common last keys.
std::pair<std::string, std::string> differing_starts(std::string_view one, std::string_view other) {
    auto first = split(one, '.');
    auto second = split(other, '.');
    std::size_t common = 0;
    for (; !first.empty() && !second.empty() && first.back() == second.back(); first.pop_back(), second.pop_back()) {
        common += first.back().size() + (common > 0 ? 1 : 0);
    }
    return {std::string(one.substr(0, one.size() - common)), std::string(other.substr(0, other.size() - common))};
}

/// A second model, such as an average, must not fill the gaps of the first. Nor does a model with a head lose its root
/// because the base had no head.
void drop_false_matches(NameMatches& matches, const NameSet& memory, const NameSet& saved) {
    std::map<std::pair<std::string, std::string>, bool> is_second_model;
    std::erase_if(matches, [&](const auto& match) {
        const auto [known, is_new] = is_second_model.try_emplace(differing_starts(match.first, match.second), false);
        const auto& [from, to] = known->first;
        for (auto name = memory.lower_bound(from); is_new && name != memory.end() && name->starts_with(from); ++name) {
            const std::string twin = to + name->substr(from.size());
            known->second = known->second || (memory.contains(twin) && saved.contains(twin));
        }
        return known->second;
    });
    const bool only_loses_root = is_second_model.size() == 1 && is_second_model.begin()->first.second.empty() &&
                                 std::ranges::count(is_second_model.begin()->first.first, '.') == 1;
    if (only_loses_root && std::ranges::none_of(memory, [&](const auto& name) { return saved.contains(name); })) {
        matches.clear();
    }
}

}  // namespace

SavedNames::SavedNames(const Family& family, const ModelConfig& config)
    : SavedNames(family.section("names"), family.label(), config) {}

SavedNames::SavedNames(const nlohmann::ordered_json& names, const std::string& label, const ModelConfig& config) {
    using Member = const nlohmann::ordered_json&;
    if (names.is_null()) return;
    in_context(label + ": names", [&] {
        require_known_fields(names, {"saved_as", "experts", "joined", "released_fused", "older", "transposed"});
        for_each_naming(names, "saved_as",
                        [&](const std::string& from, Member to) { saved_as_.push_back(read_rename(from, to)); });
        for_each_naming(names, "older",
                        [&](const std::string& from, Member to) { older_.push_back(read_rename(from, to)); });
        for_each_naming(names, "experts",
                        [&](const std::string& stack, Member parts) { experts_[stack] = modules_in(parts); });
        for_each_naming(names, "joined",
                        [&](const std::string& whole, Member parts) { joined_[whole] = modules_in(parts); });
        for_each_naming(names, "transposed", [&](const std::string& parameter, Member size) {
            const Json extent = Formula(naming_text(size)).value(config.lookup());
            if (extent.is_number_integer()) last_extents_[parameter] = extent.get<std::int64_t>();
        });
        const nlohmann::ordered_json is_fused = names.value("released_fused", nlohmann::ordered_json(false));
        if (!is_fused.is_boolean()) throw Error(ErrorKind::usage, "released_fused must be true or false");
        is_released_fused_ = is_fused.get<bool>();
    });
}

SavedNames SavedNames::of_other_type(const ModelConfig& config) {
    return {names_of_other_type(config), config.model_type(), config};
}

SavedNames SavedNames::of(const Model& model) {
    if (model.family == nullptr || model.family->section("names").is_null()) return {};
    const bool is_of_other_class = !model.family->section("tensors").is_null() && !tensors_of(model);
    return is_of_other_class ? SavedNames() : SavedNames(*model.family, model.config);
}

SavedNames SavedNames::between(const Model& memory, const Checkpoint& saved) {
    NameSet theirs;
    for (const Tensor& tensor : saved.tensors) theirs.insert(tensor.name);
    SavedNames plain;
    const auto is_stack = [&](const Tensor& tensor) {
        return tensor.shape.size() == 3 && !theirs.contains(tensor.name);
    };
    if (std::ranges::any_of(memory.checkpoint.tensors, is_stack)) {
        plain.experts_ = experts_shown_by(theirs, *memory.families);
    }
    const auto pair_up = [&](SavedNames& names) {
        const NameSet ours = names.names_for(memory.checkpoint, theirs);
        names.matches_ = matches_by_ending(ours, theirs);
        drop_false_matches(names.matches_, ours, theirs);
        const auto equal = std::ranges::count_if(ours, [&](const std::string& name) { return theirs.contains(name); });
        return std::pair(equal + std::ssize(names.matches_), equal);
    };
    // A variant of a family, as LLaVA with another language model is, mostly has its names.
    SavedNames known =
        memory.family != nullptr ? SavedNames(*memory.family, memory.config) : of_other_type(memory.config);
    known.older_.clear();
    known.last_extents_.clear();
    if (plain.experts_.empty() || known.experts_.empty()) known.experts_ = plain.experts_;
    return pair_up(known) > pair_up(plain) ? known : plain;
}

NameSet SavedNames::names_for(const Checkpoint& memory, const NameSet& saved) const {
    NameSet names;
    for (const Tensor& old : memory.tensors) {
        if (role_of(old) != Role::model) continue;
        const Tensor tensor = renamed(old);
        const std::vector<Tensor> parts = saved.contains(tensor.name) ? std::vector<Tensor>() : unfused(tensor);
        const std::optional<Share> share = share_named(old.name);
        if (parts.empty()) names.insert(share ? share->whole : tensor.name);
        for (const Tensor& part : parts) names.insert(part.name);
    }
    return names;
}

std::string SavedNames::matched(std::string name) const {
    const auto match = matches_.find(name);
    if (match != matches_.end()) name = match->second;
    return name;
}

std::string SavedNames::saved_name(std::string_view name, Spelling spelling) const {
    std::string saved = saved_as_.empty() ? std::string(name) : with_renames(name, saved_as_);
    if (spelling == Spelling::saved && !older_.empty()) saved = with_renames(saved, older_);
    return matched(std::move(saved));
}

std::optional<SavedNames::Stack> SavedNames::stack_named(const std::string& name) const {
    const std::size_t at = name.rfind(experts_key);
    if (at == std::string::npos) return std::nullopt;
    const std::size_t start = at + experts_key.size();
    const std::size_t end = std::min(name.find('.', start), name.size());
    const auto modules = experts_.find(std::string_view(name).substr(start, end - start));
    if (modules == experts_.end()) return std::nullopt;
    return Stack{name.substr(0, start), name.substr(end), &modules->second};
}

std::string SavedNames::part_name(const Stack& stack, std::int64_t expert, const std::string& module) const {
    return matched(fmt::format("{}{}.{}.weight{}", stack.before, expert, module, stack.after));
}

bool SavedNames::is_transposed(const Tensor& tensor) const {
    if (tensor.shape.size() != 3 || !holds_plain_numbers(tensor)) return false;
    const auto extent = last_extents_.find(final_key(tensor.name));
    return extent != last_extents_.end() && tensor.shape[2] != extent->second && tensor.shape[1] == extent->second;
}

Tensor SavedNames::renamed(Tensor tensor, Spelling spelling) const {
    if (spelling == Spelling::saved && is_transposed(tensor)) tensor = permuted(tensor, {0, 2, 1});
    tensor.rename(saved_name(tensor.name, spelling));
    return tensor;
}

std::vector<Tensor> SavedNames::unfused(const Tensor& tensor, std::int64_t counted) const {
    // Each becomes a tensor, and a shape costs a file nothing.
    constexpr std::int64_t most_experts = 1 << 16;
    const std::optional<Stack> stack = stack_named(tensor.name);
    if (!stack) return {};
    const std::int64_t parts = std::ssize(*stack->modules);
    const Dims& shape = tensor.shape;
    const bool is_counter = shape.empty() && role_of(tensor) == Role::optimizer;
    if (!is_counter &&
        (shape.size() != 3 || shape[1] % parts != 0 || volume(shape) == 0 || !holds_plain_numbers(tensor))) {
        return {};
    }
    const std::int64_t experts = is_counter ? counted : shape[0];
    if (experts > most_experts) {
        throw Error(ErrorKind::unsupported, "'{}' has {} experts, and at most {} can be taken apart", tensor.name,
                    experts, most_experts);
    }
    std::vector<Tensor> slices;
    for (std::int64_t expert = 0; expert < experts; ++expert) {
        for (std::int64_t part = 0; part < parts; ++part) {
            const std::int64_t rows = is_counter ? 0 : shape[1] / parts;
            slices.push_back(is_counter ? tensor : sliced(tensor, {{expert, part * rows, 0}, {1, rows, shape[2]}}, 1));
            slices.back().rename(part_name(*stack, expert, (*stack->modules)[part]));
        }
    }
    return slices;
}

std::optional<SavedNames::Share> SavedNames::share_named(std::string_view name) const {
    for (const auto& [whole, parts] : joined_) {
        for (std::int64_t i = 0; i < std::ssize(parts); ++i) {
            const std::string own = with_renames(name, Renames{{"." + parts[i] + ".", "." + whole + "."}});
            if (own != name) return Share{saved_name(own), i, std::ssize(parts)};
        }
    }
    return std::nullopt;
}

std::vector<Tensor> SavedNames::joined(std::vector<Tensor> tensors, std::map<std::string, std::string>& wholes) const {
    std::map<std::string, std::vector<const Tensor*>> groups;
    for (const Tensor& tensor : tensors) {
        const std::optional<Share> share = share_named(tensor.name);
        if (share) groups.try_emplace(share->whole, share->count).first->second[share->index] = &tensor;
    }
    std::vector<Tensor> made;
    for (const auto& [name, parts] : groups) {
        if (!are_alike(parts) || parts.front()->shape.empty()) continue;
        Dims shape = parts.front()->shape;
        shape[0] *= std::ssize(parts);
        TensorComposer composer(parts.front()->dtype, shape);
        Dims origin(shape.size(), 0);
        for (const Tensor* part : parts) {
            composer.place(*part, Box::whole(part->shape), origin);
            origin[0] += part->shape[0];
            wholes[part->name] = name;
        }
        made.emplace_back(std::move(composer).finish(*parts.front())).rename(name);
    }
    std::erase_if(tensors, [&](const Tensor& tensor) { return wholes.contains(tensor.name); });
    std::ranges::move(made, std::back_inserter(tensors));
    return tensors;
}

std::optional<Tensor> SavedNames::shaped_like(const Tensor& form, const Finder& find,
                                              std::vector<std::string>& used) const {
    const std::string name = saved_name(form.name);
    if (const std::optional<Share> share = share_named(form.name); share && find(name) == nullptr) {
        const Tensor* whole = find(share->whole);
        if (whole == nullptr || whole->shape.empty() || whole->shape[0] % share->count != 0 ||
            !holds_plain_numbers(*whole)) {
            return std::nullopt;
        }
        Box rows = Box::whole(whole->shape);
        rows.shape[0] /= share->count;
        rows.origin[0] = share->index * rows.shape[0];
        used.push_back(share->whole);
        return sliced(*whole, rows);
    }
    if (const Tensor* whole = find(name)) {
        used.push_back(name);
        return is_transposed(form) && whole->shape.size() == 3 ? permuted(*whole, {0, 2, 1}) : *whole;
    }
    const std::optional<Stack> stack = stack_named(name);
    if (!stack) return std::nullopt;
    const std::vector<std::string>& modules = *stack->modules;
    std::vector<const Tensor*> parts;
    for (std::int64_t expert = 0; find(part_name(*stack, expert, modules.front())) != nullptr; ++expert) {
        for (const std::string& module : modules) parts.push_back(find(part_name(*stack, expert, module)));
    }
    if (parts.empty() || !are_alike(parts) || parts.front()->shape.size() != 2) return std::nullopt;
    const Dims& each = parts.front()->shape;
    const std::int64_t count = std::ssize(modules);
    TensorComposer composer(parts.front()->dtype, {std::ssize(parts) / count, each[0] * count, each[1]});
    for (std::int64_t i = 0; i < std::ssize(parts); ++i) {
        composer.place(*parts[i], Box::whole(each), {i / count, i % count * each[0], 0});
        used.push_back(parts[i]->name);
    }
    return std::move(composer).finish(*parts.front());
}

}  // namespace shardwright
