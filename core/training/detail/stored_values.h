#pragma once

#include <map>

#include "core/checkpoint/entry.h"

namespace shardwright::training::detail {

/// Finds values by dotted name. Formats draw the line between items differently, so a value may be an item, a member
/// of one, or a dict or list that was stored member by member.
class StoredValues {
public:
    /// `items` must outlive it.
    explicit StoredValues(const std::vector<Item>& items);

    /// Absent if there is none.
    [[nodiscard]] Value find(const std::string& name) const;

private:
    [[nodiscard]] Value assemble(const std::string& name) const;

    std::map<std::string, const Item*> items_;
};

}  // namespace shardwright::training::detail
