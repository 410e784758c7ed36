#include "core/checkpoint/listing.h"

#include <unordered_set>

#include "core/base/elastic_thread_pool.h"
#include "core/base/error.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {

std::vector<NamedValue> values_of(const Item& item) {
    std::vector<NamedValue> values;
    in_entry(item.name, [&] {
        const Value value = item.load();
        for_each_leaf(item.name, value,
                      [&](const std::string& name, ValueRef leaf) { values.push_back({name, Value(leaf)}); });
    });
    return values;
}

Listing list(Checkpoint checkpoint) {
    std::unordered_set<std::string> known_to_be_lost;
    for (const Damage& damage : checkpoint.damage) known_to_be_lost.insert(damage.names.begin(), damage.names.end());
    const std::vector<Item>& items = checkpoint.items;
    std::vector<std::vector<NamedValue>> found(items.size());
    std::vector<Damage> faults(items.size());
    overlapped_for(items.size(), [&](std::size_t i) {
        try {
            if (!known_to_be_lost.contains(items[i].name)) found[i] = values_of(items[i]);
        } catch (const Error& error) {
            faults[i] = Damage::of(error.within(checkpoint.label), {items[i].name});
        }
    });
    std::vector<NamedValue> values;
    for (std::size_t i = 0; i < items.size(); ++i) {
        for (NamedValue& value : found[i]) values.push_back(std::move(value));
        if (!faults[i].message.empty()) checkpoint.damage.push_back(std::move(faults[i]));
    }
    return {std::move(checkpoint), std::move(values)};
}

}  // namespace shardwright
