#include "converters/transforms/optimizer/numbered_state.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "converters/formats/torch/torch.h"
#include "converters/model/named_state.h"
#include "converters/transforms/optimizer/tying.h"
#include "converters/transforms/translate/hf_names.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/side_files.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::optimizer {
namespace {

/// The members of the list `key` in each group of the state dict at `root`, group after group.
std::vector<std::pair<std::size_t, Value>> listed_in_groups(const Checkpoint& checkpoint, const KeyPath& root,
                                                            std::string_view key) {
    const Value groups = value_at(checkpoint, name_of(root) + ".param_groups");
    std::vector<std::pair<std::size_t, Value>> listed;
    for (std::size_t group = 0; groups.has_members() && group < groups.plain().size(); ++group) {
        const ValueRef members = groups.plain()[group].plain().find(key);
        for (std::size_t i = 0; members.has_members() && i < members.plain().size(); ++i) {
            listed.emplace_back(group, Value(members.plain()[i]));
        }
    }
    return listed;
}

/// Gives each parameter of the state dict at `root` another key, in the state and in its group.
class Rekeying {
public:
    /// `keys` are by the old keys' texts.
    Rekeying(KeyPath root, std::map<std::string, Key, std::less<>> keys)
        : root_(std::move(root)), state_(name_of(root_) + ".state."), keys_(std::move(keys)) {}

    void apply(Checkpoint& checkpoint) const {
        const std::string name = name_of(root_) + ".param_groups";
        const Value groups = value_at(checkpoint, name);
        std::erase_if(checkpoint.items, [&](const Item& item) { return is_within(item.name, name); });
        std::vector<Item> items;
        for (const Item& item : checkpoint.items) add_item(item, items);
        checkpoint.items = std::move(items);
        for (Tensor& tensor : checkpoint.tensors) move_entry(tensor);
        std::size_t position = entry_after(checkpoint, {}).position;
        for (std::size_t group = 0; group < groups.plain().size(); ++group) {
            const Values settings = Values::of(groups.plain()[group]);
            for (const auto& [key, value] : settings.members()) {
                KeyPath path = root_;
                path.insert(path.end(), {Key{"param_groups"}, Key{std::to_string(group), true}, Key{key}});
                const Entry entry{name_of(path), path, position++, Role::optimizer};
                checkpoint.items.push_back(make_item(entry, key == "params" ? new_list(value.plain()) : value));
            }
        }
    }

private:
    /// State without tensors is one item for all parameters.
    void add_item(Item item, std::vector<Item>& items) const {
        const Value whole = item.name + "." == state_ ? in_entry(item.name, item.load) : Value();
        if (whole.has_members() && whole.plain().size() > 0) {
            for (const Item& member : item.members(whole)) add_item(member, items);
            return;
        }
        move_entry(item);
        items.push_back(std::move(item));
    }

    void move_entry(Entry& entry) const {
        if (!entry.name.starts_with(state_)) return;
        const std::string rest = entry.name.substr(state_.size());
        std::size_t end = rest.size();
        while (end != std::string::npos && end > 0 && !keys_.contains(rest.substr(0, end))) {
            end = rest.rfind('.', end - 1);
        }
        if (end == std::string::npos || end == 0) {
            throw Error(ErrorKind::damaged, "'{}' is of no parameter that the optimizer's groups list", entry.name);
        }
        entry.path = root_;
        entry.path.insert(entry.path.end(), {Key{"state"}, keys_.at(rest.substr(0, end))});
        if (end < rest.size()) {
            for (const std::string_view key : split(std::string_view(rest).substr(end + 1), '.')) {
                entry.path.push_back({std::string(key)});
            }
        }
        entry.name = name_of(entry.path);
    }

    [[nodiscard]] Value new_list(ValueRef old) const {
        ValueBuilder builder;
        std::vector<ValueBuilder::Id> members;
        members.reserve(old.size());
        for (std::size_t i = 0; i < old.size(); ++i) {
            const Key& key = keys_.at(old[i].is(ValueKind::text) ? std::string(old[i].as_string())
                                                                 : std::to_string(old[i].as_integer()));
            members.push_back(key.original ? builder.copy(key.original) : builder.text(key.text));
        }
        const ValueBuilder::Id list = builder.list(members);
        return std::move(builder).finish(list);
    }

    KeyPath root_;
    std::string state_;
    std::map<std::string, Key, std::less<>> keys_;
};

/// The weights that may be parameters, in the order of the checkpoint.
std::vector<ModelMember> members_as_stored(const Checkpoint& checkpoint) {
    static const RE2 buffer(R"((.*\.)?(running_(mean|var)|inv_freq))");
    std::vector<ModelMember> members;
    std::unordered_set<const TensorSource*> known;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (role_of(tensor) != Role::model) continue;
        // `named_parameters()` gives a tied weight once.
        const bool is_number =
            kind_of(tensor.dtype) == NumberKind::floating || kind_of(tensor.dtype) == NumberKind::complex;
        const bool is_listed =
            known.insert(tensor.source.get()).second && !RE2::FullMatch(tensor.name, buffer) && is_number;
        members.push_back({tensor, {tensor.name}, !is_listed});
    }
    std::ranges::stable_sort(members, {}, [](const ModelMember& member) { return member.tensor.position; });
    return members;
}

/// torch.save keeps the order of a state dict, unless that was read from a format that sorts its names. The order
/// of several modules' dicts says nothing of the optimizer's.
bool is_in_saved_order(const Checkpoint& checkpoint, std::span<const ModelMember> members) {
    const auto name_of_member = [](const ModelMember& member) -> const std::string& { return member.tensor.name; };
    const auto root_of = [](const ModelMember& member) {
        return member.tensor.path.size() > 1 ? member.tensor.path.front().text : "";
    };
    const bool has_one_root = std::ranges::adjacent_find(members, std::not_equal_to(), root_of) == members.end();
    return checkpoint.format == "torch" && has_one_root && !std::ranges::is_sorted(members, {}, name_of_member) &&
           !std::ranges::is_sorted(members, natural_less, name_of_member);
}

/// Trainer decays no weight with such a name, nor those of a LayerNorm, and makes its second group of them.
bool trainer_admits(std::size_t group, const Tensor& weight) {
    static const RE2 undecayed(R"((?i)bias|layernorm|rmsnorm|(^|\.)norm($|\.)|_norm($|\.))");
    const bool is_named = RE2::PartialMatch(weight.name, undecayed);
    return group == 0 ? !is_named : is_named || weight.shape.size() == 1;
}

class NumberedOptimizer {
public:
    NumberedOptimizer(const Model& model, const KeyPath& root) : model_(model), root_(root) {
        static const RE2 shaped(R"((\d{1,9})\.(?:exp_avg(?:_sq)?|momentum_buffer|square_avg|sum|state1)(\.rank_\d+)?)");
        const std::string start = name_of(root) + ".state.";
        std::unordered_map<std::int64_t, Dims> shapes;
        for (const Tensor& tensor : model.checkpoint.tensors) {
            std::int64_t number = 0;
            std::string rank;
            if (!tensor.name.starts_with(start) ||
                !RE2::FullMatch(tensor.name.substr(start.size()), shaped, &number, &rank)) {
                continue;
            }
            if (!rank.empty()) refuse(fmt::format("'{}' is one rank's flat piece of several weights", tensor.name));
            shapes.emplace(number, tensor.shape);
        }
        for (const auto& [group, number] : listed_in_groups(model.checkpoint, root, "params")) {
            Slot& slot = slots_.emplace_back(Slot{number.as_integer(), group});
            if (shapes.contains(slot.number)) slot.shape = shapes.at(slot.number);
        }
    }

    /// Returns the members, of which `keys` then has the names.
    std::vector<ModelMember> tie() {
        std::vector<ModelMember> of_family = members_in_order(model_);
        if (of_family.empty()) of_family = members_in_order(model_, recipes::prefix_of_model(model_));
        std::vector<ModelMember> stored = members_as_stored(model_.checkpoint);
        if (ties_by_names(stored)) return stored;
        if (ties_by_names(of_family) || ties_by_shapes(of_family, true)) return of_family;
        const bool is_ordered = is_in_saved_order(model_.checkpoint, stored);
        doubt_ = is_ordered || !of_family.empty() ? "no group has its shapes in the model's order"
                                                  : "nothing tells the order of the model's parameters";
        if ((is_ordered && ties_by_shapes(stored, true)) || ties_by_shapes(stored, false)) return stored;
        refuse("the weights do not have the shapes of its state");
    }

    std::map<std::string, Key, std::less<>> keys;

private:
    [[noreturn]] void refuse(std::string_view cause) const {
        Diagnostic found = refusal("optimizer-unnamed",
                                   "The optimizer of {} knows its parameters by number, and they cannot be named: {}. "
                                   "Built from named_parameters(), an optimizer saves their names.",
                                   model_.checkpoint.label, cause);
        if (!model_.config) {
            found.remedies.push_back({"hf-assets", "FOLDER", "Take the order from the model's config.json"});
        }
        throw Error(ErrorKind::unsupported,
                    std::move(found).with({"weights-only", "", "Leave the training state out"}));
    }

    /// The names are those of the module that was trained, perhaps with a wrapper's keys.
    bool ties_by_names(std::span<const ModelMember> members) {
        const auto names = listed_in_groups(model_.checkpoint, root_, "param_names");
        if (names.size() != slots_.size()) return false;
        const auto bare = [](std::string_view name) {
            return recipes::without_wrappers(name.substr(name.starts_with("module.") ? 7 : 0));
        };
        std::unordered_map<std::string, const Tensor*> weights;
        for (const ModelMember& member : members) weights.emplace(bare(member.tensor.name), &member.tensor);
        const std::string first = bare(names.front().second.as_string());
        std::vector<std::map<std::string, Key, std::less<>>> found;
        for (const auto& [name, tensor] : weights) {
            if (name != first && !name.ends_with("." + first)) continue;
            const std::string prefix = name.substr(0, name.size() - first.size());
            std::map<std::string, Key, std::less<>> tied;
            for (std::size_t i = 0; i < slots_.size(); ++i) {
                const auto weight = weights.find(prefix + bare(names[i].second.as_string()));
                if (weight == weights.end() ||
                    slots_[i].shape.value_or(weight->second->shape) != weight->second->shape) {
                    break;
                }
                tied[std::to_string(slots_[i].number)] = {weight->second->name};
            }
            if (tied.size() == slots_.size()) found.push_back(std::move(tied));
        }
        if (found.size() == 1) keys = std::move(found.front());
        return found.size() == 1;
    }

    /// False if the shapes cannot be had so. Throws if they can in several ways.
    bool ties_by_shapes(std::span<const ModelMember> members, bool are_in_order) {
        std::vector<const Tensor*> weights;
        Candidates candidates{{}, are_in_order};
        for (const ModelMember& member : members) {
            if (member.is_buffer) continue;
            weights.push_back(&member.tensor);
            candidates.shapes.push_back(member.tensor.shape);
        }
        if (!narrow(slots_, candidates)) return false;
        const auto is_open = [](const Slot& slot) { return slot.first != slot.last; };
        const bool is_trainers = side_file(model_.checkpoint, "trainer_state.json") && slots_.back().group <= 1;
        if (is_trainers && are_in_order && std::ranges::any_of(slots_, is_open)) {
            candidates.admits = [&](std::size_t group, std::size_t i) { return trainer_admits(group, *weights[i]); };
            if (std::vector<Slot> grouped = slots_; narrow(grouped, candidates)) slots_ = std::move(grouped);
        }
        if (const auto open = std::ranges::find_if(slots_, is_open); open != slots_.end()) {
            refuse(fmt::format("number {} may be '{}' or '{}', since {}", open->number, weights[open->first]->name,
                               weights[open->last]->name, doubt_));
        }
        for (const Slot& slot : slots_) keys[std::to_string(slot.number)] = {weights[slot.first]->name};
        return true;
    }

    const Model& model_;
    const KeyPath& root_;
    std::vector<Slot> slots_;
    const char* doubt_ = "nothing tells which weights were frozen, or are in which group";
};

}  // namespace

SharedSource optimizer_file_of(const Checkpoint& checkpoint) {
    const auto is_optimizers = [](const Entry& entry) { return is_within(entry.name, "optimizer"); };
    if (std::ranges::any_of(checkpoint.tensors, is_optimizers) ||
        std::ranges::any_of(checkpoint.items, is_optimizers)) {
        return nullptr;
    }
    const SharedSource file = side_file(checkpoint, "optimizer.pt");
    return file ? file : side_file(checkpoint, "optimizer.bin");
}

void open_optimizer_file(Checkpoint& checkpoint) {
    const SharedSource file = optimizer_file_of(checkpoint);
    if (!file) return;
    torch::add_state_file(checkpoint, file, "optimizer");
    const auto set_role = [](Entry& entry) {
        if (is_within(entry.name, "optimizer")) entry.role = Role::optimizer;
    };
    std::ranges::for_each(checkpoint.tensors, set_role);
    std::ranges::for_each(checkpoint.items, set_role);
    std::erase(checkpoint.side_files, file);
    checkpoint.files.push_back(file);
}

std::optional<KeyPath> find_numbered(const Checkpoint& checkpoint) {
    const std::optional<KeyPath> root = root_of_groups(checkpoint);
    if (!root || checkpoint.settings) return std::nullopt;
    const auto listed = listed_in_groups(checkpoint, *root, "params");
    const auto is_number = [](const auto& member) { return member.second.is(ValueKind::integer); };
    return !listed.empty() && std::ranges::all_of(listed, is_number) ? root : std::nullopt;
}

std::vector<ModelMember> name_state(Model& model, const KeyPath& root) {
    NumberedOptimizer numbered(model, root);
    std::vector<ModelMember> members = numbered.tie();
    Rekeying(root, std::move(numbered.keys)).apply(model.checkpoint);
    take_memory_form(model.checkpoint, members);
    return members;
}

void number_state(Checkpoint& checkpoint, const KeyPath& root) {
    std::map<std::string, Key, std::less<>> keys;
    for (const auto& [group, name] : listed_in_groups(checkpoint, root, "params")) {
        keys.emplace(name.as_string(), Key::of_integer(std::ssize(keys)));
    }
    Rekeying(root, std::move(keys)).apply(checkpoint);
}

void take_memory_form(Checkpoint& checkpoint, std::span<const ModelMember> members) {
    std::unordered_set<std::string_view> replaced;
    std::vector<Tensor> made;
    for (const ModelMember& member : members) {
        if (member.stored == std::vector{member.tensor.name}) continue;
        replaced.insert(member.stored.begin(), member.stored.end());
        made.push_back(member.tensor);
    }
    std::erase_if(checkpoint.tensors, [&](const Tensor& tensor) { return replaced.contains(tensor.name); });
    std::ranges::move(made, std::back_inserter(checkpoint.tensors));
}

}  // namespace shardwright::optimizer
