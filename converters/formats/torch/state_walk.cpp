#include "converters/formats/torch/state_walk.h"

#include "converters/formats/torch/saved_array.h"
#include "core/base/error.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::torch {
namespace {

using ModuleState = std::vector<std::pair<std::string, ValueRef>>;

bool is_module(ValueRef value) {
    return value.find_attribute("_parameters") && value.find_attribute("_buffers") && value.find_attribute("_modules");
}

bool is_persistent(ValueRef module, const std::string& buffer) {
    const ValueRef transient = module.find_attribute("_non_persistent_buffers_set");
    for (std::size_t i = 0; transient && i < transient.size(); ++i) {
        if (transient[i].as_string() == buffer) return false;
    }
    return true;
}

void add_module_state(ValueRef module, const std::string& prefix, std::size_t depth, WalkLimit& limit,
                      ModuleState& state) {
    for (const std::string_view kind : {"_parameters", "_buffers", "_modules"}) {
        const ValueRef members = module.attribute(kind).plain();
        for (std::size_t i = 0; i < members.size(); ++i) {
            limit.visit(depth);
            const std::string name = member_name(members, i);
            if (members[i].is(ValueKind::none)) continue;
            if (kind == "_modules" && is_module(members[i])) {
                add_module_state(members[i], prefix + name + ".", depth + 1, limit, state);
            } else if (kind != "_buffers" || is_persistent(module, name)) {
                state.emplace_back(prefix + name, members[i]);
            }
        }
    }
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
        limit_.visit(path_.size());
        if (const ModuleState state = module_state(value); !state.empty()) {
            for (const auto& [name, tensor] : state) {
                limit_.visit(path_.size());
                entries_.push_back({path_, tensor});
                entries_.back().path.push_back({name, false, Value(value)});
            }
        } else if (value.has_members() && holds_tensor(value)) {
            enter(value);
        } else {
            entries_.push_back({path_, value});
        }
    }

    bool holds_tensor(ValueRef container) {
        return in_context(fmt::format("'{}'", name_of(path_)), [&] { return tensors_.finds_in(container); });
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
    MemberSearch tensors_{[](ValueRef value) { return is_tensor_like(value) || !module_state(value).empty(); }};
    std::vector<SavedEntry> entries_;
};

}  // namespace

std::vector<SavedEntry> saved_entries(ValueRef root, KeyPath prefix) {
    return Walker(root, std::move(prefix)).run(root);
}

ModuleState module_state(ValueRef value) {
    ModuleState state;
    if (!is_module(value)) return state;
    WalkLimit limit(value);
    add_module_state(value, "", 0, limit, state);
    return state;
}

}  // namespace shardwright::torch
