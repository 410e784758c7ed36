#include "core/checkpoint/listing.h"

#include <unordered_set>

#include "core/base/error.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {

std::vector<NamedValue> values_of(const Item& item) {
    std::vector<NamedValue> values;
    in_context(fmt::format("'{}'", item.name), [&] {
        const Value value = item.load();
        for_each_leaf(item.name, value,
                      [&](const std::string& name, ValueRef leaf) { values.push_back({name, Value(leaf)}); });
    });
    return values;
}

Listing list(Checkpoint checkpoint) {
    std::unordered_set<std::string> known_to_be_lost;
    for (const Damage& damage : checkpoint.damage) known_to_be_lost.insert(damage.names.begin(), damage.names.end());
    std::vector<NamedValue> values;
    for (const Item& item : checkpoint.items) {
        if (known_to_be_lost.contains(item.name)) continue;
        try {
            for (NamedValue& value : values_of(item)) values.push_back(std::move(value));
        } catch (const Error& error) {
            checkpoint.damage.push_back({error.within(checkpoint.label).what(), {item.name}});
        }
    }
    return {std::move(checkpoint), std::move(values)};
}

}  // namespace shardwright
