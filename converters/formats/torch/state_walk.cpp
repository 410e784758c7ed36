#include "converters/formats/torch/state_walk.h"

#include <set>

#include "converters/formats/torch/saved_array.h"
#include "core/base/error.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::torch {
namespace {

using ModuleState = std::vector<std::pair<std::string, ValueRef>>;

bool is_module(ValueRef value) {
    return value.find_attribute("_parameters") && value.find_attribute("_buffers") && value.find_attribute("_modules");
}

std::set<std::string_view> transient_buffers(ValueRef module, WalkLimit& limit) {
    const ValueRef listed = module.find_attribute("_non_persistent_buffers_set");
    std::set<std::string_view> names;
    for (std::size_t i = 0; listed && i < listed.size(); ++i) {
        limit.visit_all(listed[i]);
        names.insert(listed[i].as_string());
    }
    return names;
}

void add_module_state(ValueRef module, const std::string& prefix, std::size_t depth, WalkLimit& limit,
                      ModuleState& state) {
    const std::set<std::string_view> transient = transient_buffers(module, limit);
    for (const std::string_view kind : {"_parameters", "_buffers", "_modules"}) {
        const ValueRef members = module.attribute(kind).plain();
        for (std::size_t i = 0; i < members.size(); ++i) {
            const std::string name = member_name(members, i);
            limit.visit(depth, prefix.size() + name.size());
            if (members[i].is(ValueKind::none)) continue;
            if (kind == "_modules" && is_module(members[i])) {
                add_module_state(members[i], prefix + name + ".", depth + 1, limit, state);
            } else if (kind != "_buffers" || !transient.contains(name)) {
                state.emplace_back(prefix + name, members[i]);
            }
        }
    }
}

ModuleState state_of(ValueRef value, WalkLimit& limit) {
    ModuleState state;
    if (is_module(value)) add_module_state(value, "", 0, limit, state);
    return state;
}

class Walker {
public:
    Walker(ValueRef root, KeyPath prefix) : path_(std::move(prefix)), limit_(root) {}

    std::vector<SavedEntry> run(ValueRef root) {
        if (root.has_members()) {
            enter(root);
        } else {
            visit(root);
        }
        return std::move(entries_);
    }

private:
    void visit(ValueRef value) {
        const std::string name = name_of(path_);
        const bool holds_tensors = in_context(fmt::format("'{}'", name.substr(0, 200)), [&] {
            limit_.visit(path_.size(), name.size());
            if (value.has_members() && state_of(value, limit_).empty() && tensors_.finds_in(value)) return true;
            add_entries(value, name.size());
            return false;
        });
        if (holds_tensors) enter(value);
    }

    void add_entries(ValueRef value, std::size_t name_bytes) {
        const ModuleState state = state_of(value, limit_);
        if (state.empty()) add_entry(path_, value, name_bytes);
        for (const auto& [name, tensor] : state) {
            KeyPath path = path_;
            path.push_back({name, false, Value(value)});
            add_entry(std::move(path), tensor, name_bytes + name.size());
        }
    }

    /// The values are counted together, since each alone could be modest and yet all be the same one.
    void add_entry(KeyPath path, ValueRef value, std::size_t name_bytes) {
        limit_.visit(path.size(), sizeof(Tensor) + path.size() * sizeof(Key) + name_bytes);
        limit_.visit_all(value, path.size(), name_bytes);
        entries_.push_back({std::move(path), value});
    }

    void enter(ValueRef container) {
        for (std::size_t i = 0; i < container.plain().size(); ++i) {
            path_.push_back(Key::of_member(container, i));
            visit(container.plain()[i]);
            path_.pop_back();
        }
    }

    KeyPath path_;
    WalkLimit limit_;
    MemberSearch tensors_{[this](ValueRef value) { return is_tensor_like(value) || !state_of(value, limit_).empty(); }};
    std::vector<SavedEntry> entries_;
};

}  // namespace

std::vector<SavedEntry> saved_entries(ValueRef root, KeyPath prefix) {
    return Walker(root, std::move(prefix)).run(root);
}

ModuleState module_state(ValueRef value) {
    WalkLimit limit(value);
    return state_of(value, limit);
}

}  // namespace shardwright::torch
