#include "converters/formats/orbax/tunix.h"

#include <algorithm>

#include "converters/formats/orbax/folders.h"
#include "converters/formats/orbax/orbax.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::orbax {
namespace {

constexpr const char* model_item = "model_params";
constexpr const char* optimizer_item = "optimizer_state";
/// Tunix neither saves nor asks for this one.
constexpr const char* other_item = "extra_state";
/// NNX keeps the array of a variable under this key.
constexpr const char* variable_key = "value";

/// NNX has a key for each attribute on the way, and stores list indices as the keys of dicts.
KeyPath attribute_keys(const std::string& name) {
    KeyPath keys;
    for (const std::string_view key : split(name, '.')) keys.push_back({std::string(key)});
    return keys;
}

bool is_in_own_item(const KeyPath& keys) {
    return keys.size() > 1 && (keys.front().text == model_item || keys.front().text == optimizer_item);
}

void set_keys(Entry& entry, KeyPath keys) {
    entry.name = name_of(keys);
    entry.path = std::move(keys);
}

KeyPath keys_for(const Tensor& tensor, bool is_from_orbax) {
    KeyPath keys = is_from_orbax ? tensor.keys() : attribute_keys(tensor.name);
    const bool is_other = keys.size() > 1 && keys.front().text == other_item;
    if (is_other || (is_from_orbax && is_in_own_item(keys))) return keys;
    if (!is_in_own_item(keys)) {
        const Role role = role_of(tensor);
        if (role == Role::bookkeeping) {
            keys.insert(keys.begin(), {other_item});
            return keys;
        }
        // The item stands for the optimizer, as a first key such as "optimizer" did.
        if (role == Role::optimizer && keys.size() > 1 && keys.front().text.starts_with("optim")) {
            keys.erase(keys.begin());
        }
        keys.insert(keys.begin(), {role == Role::model ? model_item : optimizer_item});
    }
    if (keys.back().text != variable_key) keys.push_back({variable_key});
    return keys;
}

KeyPath keys_for(const Item& item, bool is_from_orbax) {
    KeyPath keys = item.keys();
    if (KeyPath dotted = attribute_keys(item.name); !is_from_orbax && keys.front().text != dotted.front().text) {
        if (is_in_own_item(dotted) || dotted.front().text == custom_metadata_key) keys = std::move(dotted);
    }
    // Any other leaf would make a tree differ from that of the model, which has only arrays.
    if (keys.front().text == custom_metadata_key || (is_from_orbax && is_in_own_item(keys))) return keys;
    if (keys.front().text == metrics_key) return keys;  // Orbax's manager keeps a step's metrics in such an item.
    keys.front().is_index = false;
    keys.insert(keys.begin(), {custom_metadata_key});
    return keys;
}

/// Other values can join the custom metadata only if it is not one value itself.
void open_custom_metadata(std::vector<Item>& items) {
    const auto whole = std::ranges::find(items, custom_metadata_key, &Item::name);
    if (whole == items.end()) return;
    const Value value = in_context(fmt::format("'{}'", whole->name), whole->load);
    if (!value.plain().is(ValueKind::dict)) return;
    const std::vector<Item> members = whole->members(value);
    items.insert(items.erase(whole), members.begin(), members.end());
}

/// Tunix restores the arrays of an Optax optimizer, and no other state.
void report_foreign_state(Checkpoint& checkpoint) {
    if (checkpoint.format == "orbax") return;
    std::vector<std::string> state = training_state_in(checkpoint);
    std::erase_if(state, [](const std::string& name) {
        const auto keys = split(name, '.');
        return keys.front() == optimizer_item || std::ranges::count(keys, "opt_state") > 0 || keys.back() == "step";
    });
    if (state.empty()) return;
    checkpoint.notices.push_back(
        state_lost(fmt::format("Tunix would not load {}, which is not Optax's state.", quote_some(state))));
}

}  // namespace

Checkpoint with_tunix_keys(Checkpoint checkpoint) {
    open_custom_metadata(checkpoint.items);
    const bool is_from_orbax = checkpoint.format == "orbax";
    for (Tensor& tensor : checkpoint.tensors) set_keys(tensor, keys_for(tensor, is_from_orbax));
    for (Item& item : checkpoint.items) set_keys(item, keys_for(item, is_from_orbax));
    if (std::ranges::any_of(checkpoint.tensors,
                            [](const Tensor& tensor) { return tensor.path[0].text == model_item; })) {
        return checkpoint;
    }
    throw Error(ErrorKind::unsupported, "{} has no tensor of a model, and Tunix restores no step without {}.",
                checkpoint.label, model_item);
}

Checkpoint adapt_to_tunix(Checkpoint checkpoint, ConversionOptions& /*options*/) {
    report_foreign_state(checkpoint);
    open_custom_metadata(checkpoint.items);
    const std::vector<Entry> old_tensors(checkpoint.tensors.begin(), checkpoint.tensors.end());
    const std::vector<Entry> old_items(checkpoint.items.begin(), checkpoint.items.end());
    Checkpoint adapted = with_tunix_keys(std::move(checkpoint));
    std::vector<std::string> examples;
    std::vector<std::string> shown_roots;
    const auto compare = [&](const std::vector<Entry>& before, const auto& after) {
        for (std::size_t i = 0; i < before.size(); ++i) {
            const std::string& root = after[i].path.front().text;
            if (before[i].name == after[i].name || std::ranges::count(shown_roots, root) > 0) continue;
            shown_roots.push_back(root);
            examples.push_back(fmt::format("'{}' is '{}'", before[i].name, after[i].name));
        }
    };
    compare(old_tensors, adapted.tensors);
    compare(old_items, adapted.items);
    if (!examples.empty()) {
        adapted.notices.push_back(note("tunix-names",
                                       "Entries get Tunix's items and keys: {}. The rest of each name, and the order "
                                       "of the axes, must already be those of the NNX model.",
                                       join(examples, "; ")));
    }
    return adapted;
}

}  // namespace shardwright::orbax
