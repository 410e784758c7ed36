#include "converters/formats/orbax/plain_names.h"

#include <algorithm>

#include "core/checkpoint/value_walk.h"

namespace shardwright::orbax {
namespace {

constexpr std::string_view variable_suffix = ".value";
constexpr std::string_view model_prefix = "model_params.";

/// Damage is recorded by name, so it must follow.
template <typename Rename>
void rename_all(Checkpoint& checkpoint, bool with_items, const Rename& rename) {
    for (Tensor& tensor : checkpoint.tensors) tensor.rename(rename(tensor.name));
    for (Damage& damage : checkpoint.damage) std::ranges::transform(damage.names, damage.names.begin(), rename);
    if (!with_items) return;
    for (Item& item : checkpoint.items) item.rename(rename(item.name));
}

void name_the_unnamed_item(Checkpoint& checkpoint, std::string_view prefix) {
    const auto is_inside = [&](const Tensor& tensor) { return tensor.name.starts_with(prefix); };
    if (!std::ranges::all_of(checkpoint.tensors, is_inside)) return;
    rename_all(checkpoint, true, [&](std::string name) {
        if (name.starts_with(prefix)) name.replace(0, prefix.size(), model_prefix);
        return name;
    });
}

void lift_custom_metadata(Checkpoint& checkpoint) {
    const auto item = std::ranges::find(checkpoint.items, "custom_metadata", &Item::name);
    if (item == checkpoint.items.end()) return;
    const Value values = item->load();
    for (std::size_t i = 0; values.is(ValueKind::dict) && i < values.size(); ++i) {
        const std::string name = member_name(values, i);
        if (std::ranges::count(checkpoint.items, name, &Item::name) > 0 || checkpoint.find_tensor(name) != nullptr) {
            continue;
        }
        checkpoint.items.push_back(make_item({name, {}}, values[i]));
    }
}

}  // namespace

void use_plain_names(Checkpoint& checkpoint, const std::set<std::string>& wanted) {
    if (std::ranges::any_of(wanted, [](const std::string& name) { return name.starts_with(model_prefix); })) {
        for (const std::string_view prefix : {"default.", "state."}) name_the_unnamed_item(checkpoint, prefix);
    }
    rename_all(checkpoint, false, [&](std::string name) {
        if (name.ends_with(variable_suffix) && !wanted.contains(name)) {
            name.resize(name.size() - variable_suffix.size());
        }
        return name;
    });
    lift_custom_metadata(checkpoint);
}

}  // namespace shardwright::orbax
