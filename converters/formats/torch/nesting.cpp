#include "converters/formats/torch/nesting.h"

#include <algorithm>
#include <map>

#include "converters/formats/torch/state_walk.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::torch {
namespace {

/// A selection leaves gaps in a list, but not this many.
constexpr std::int64_t max_list_length = 1 << 24;

using Group = std::vector<const NestedEntry*>;

/// Splits entries by their key at `depth`, keeping the order in which the keys first occur.
std::vector<Group> groups_at(const Group& entries, std::size_t depth) {
    std::vector<Group> groups;
    std::map<std::pair<bool, std::string_view>, std::size_t> numbers;
    for (const NestedEntry* entry : entries) {
        const Key& key = entry->keys[depth];
        const bool is_text = !key.is_index && (!key.original || key.original.is(ValueKind::text));
        const auto [number, is_new] = numbers.try_emplace({is_text, key.text}, groups.size());
        if (is_new) groups.emplace_back();
        groups[number->second].push_back(entry);
    }
    return groups;
}

class NestingWriter {
public:
    NestingWriter(pickle::Pickler& pickler, const std::function<void(const NestedEntry&)>& write_leaf)
        : pickler_(pickler), write_leaf_(write_leaf) {}

    /// `entries` agree in their first `depth` keys.
    void write(const Group& entries, std::size_t depth) {
        const auto leaf =
            std::ranges::find(entries, depth, [](const NestedEntry* entry) { return entry->keys.size(); });
        if (leaf == entries.end()) {
            write_container(entries, depth);
        } else if (entries.size() == 1) {
            write_leaf_(**leaf);
        } else {
            throw Error(ErrorKind::usage, "'{}' and '{}' collide: one key would be both a value and a container",
                        (*leaf)->entry().name, entries[leaf == entries.begin() ? 1 : 0]->entry().name);
        }
    }

    std::vector<std::string> flattened_modules;

private:
    void write_container(const Group& entries, std::size_t depth) {
        const std::vector<Group> groups = groups_at(entries, depth);
        const ValueRef model = entries.empty() ? ValueRef() : ValueRef(entries.front()->keys[depth].container);
        const ValueRef members = model.plain();
        const bool is_sequence = !groups.empty() && std::ranges::all_of(groups, [&](const Group& group) {
            return group.front()->keys[depth].is_index;
        });
        if (is_sequence) {
            const auto body = [&] { write_elements(groups, depth); };
            // A class of tuple, such as a named one, may not take another number of elements.
            const bool has_own_class = members.is(ValueKind::list) || model.is(ValueKind::tuple) ||
                                       (model.is_instance() && groups.size() == members.size());
            has_own_class ? pickler_.container_like(model, body) : pickler_.list(body);
            return;
        }
        if (const auto state = module_state(model); !state.empty()) {
            const auto is_unchanged = [&](const NestedEntry* entry, const auto& member) {
                return entry->keys.size() == depth + 1 && entry->keys[depth].text == member.first &&
                       (entry->tensor == nullptr || entry->tensor->origin == member.second);
            };
            if (std::ranges::equal(entries, state, is_unchanged)) {
                pickler_.value(model);
                return;
            }
            flattened_modules.emplace_back(model.type_name());
        }
        const auto body = [&] { write_entries(groups, depth); };
        members.is(ValueKind::dict) ? pickler_.container_like(model, body) : pickler_.dict(body);
    }

    void write_entries(const std::vector<Group>& groups, std::size_t depth) {
        for (const Group& group : groups) {
            const Key& key = group.front()->keys[depth];
            if (key.original) {
                pickler_.value(key.original);
            } else if (key.is_index) {
                pickler_.integer(index_of(group, depth));
            } else {
                pickler_.text(key.text);
            }
            write(group, depth + 1);
        }
    }

    void write_elements(const std::vector<Group>& groups, std::size_t depth) {
        std::map<std::int64_t, const Group*> by_index;
        for (const Group& group : groups) by_index[index_of(group, depth)] = &group;
        std::int64_t next = 0;
        for (const auto& [index, group] : by_index) {
            for (; next < index; ++next) pickler_.none();
            write(*group, depth + 1);
            ++next;
        }
    }

    static std::int64_t index_of(const Group& group, std::size_t depth) {
        const auto index = parse_integer(group.front()->keys[depth].text);
        if (!index || *index < 0 || *index > max_list_length) {
            throw Error(ErrorKind::damaged, "'{}' has an impossible list index", group.front()->entry().name);
        }
        return *index;
    }

    pickle::Pickler& pickler_;
    const std::function<void(const NestedEntry&)>& write_leaf_;
};

}  // namespace

std::vector<std::string> pickle_nested(pickle::Pickler& pickler, const std::vector<NestedEntry>& entries,
                                       const std::function<void(const NestedEntry&)>& write_leaf) {
    Group ordered;
    for (const NestedEntry& entry : entries) ordered.push_back(&entry);
    std::ranges::stable_sort(ordered, {}, [](const NestedEntry* entry) { return entry->entry().position; });
    NestingWriter writer(pickler, write_leaf);
    writer.write(ordered, 0);
    return std::move(writer.flattened_modules);
}

}  // namespace shardwright::torch
