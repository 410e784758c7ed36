#include "converters/formats/torch/script.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "converters/formats/torch/archive.h"
#include "converters/formats/torch/saved_array.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright::torch {
namespace {

using NameSet = std::set<std::string, std::less<>>;

/// What the code declares of a module's class.
struct ScriptClass {
    NameSet parameters;
    /// Before torch 1.6 they were not declared, and every other tensor was one.
    std::optional<NameSet> buffers;
    /// If the class pickles itself as a tuple: the attribute that `__setstate__` gives each element to.
    std::map<std::size_t, std::string> elements;
};

using ScriptClasses = std::map<std::string, ScriptClass, std::less<>>;

NameSet quoted_names(std::string_view line) {
    NameSet names;
    const auto parts = split(line, '"');
    for (std::size_t i = 1; i < parts.size(); i += 2) names.emplace(parts[i]);
    return names;
}

/// The modules among the classes in one file of code.
ScriptClasses classes_in(std::string_view code) {
    static const RE2 header(R"(class (\w+)\(Module\):)");
    static const RE2 restoring(R"(    \w+\.(\w+) = \(?\w+\)?\[(\d{1,9})\])");
    ScriptClasses classes;
    ScriptClass* current = nullptr;
    bool is_restoring = false;
    for (const std::string_view line : split(code, '\n')) {
        std::string name;
        std::size_t index = 0;
        if (line.starts_with("  def ")) is_restoring = line.starts_with("  def __setstate__(");
        if (line.starts_with("class ") || line.starts_with("def ")) {
            current = RE2::FullMatch(std::string(line), header, &name) ? &classes[name] : nullptr;
        } else if (current == nullptr) {
            continue;
        } else if (line.starts_with("  __parameters__ = ")) {
            current->parameters = quoted_names(line);
        } else if (line.starts_with("  __buffers__ = ")) {
            current->buffers = quoted_names(line);
        } else if (is_restoring && RE2::FullMatch(std::string(line), restoring, &name, &index)) {
            current->elements[index] = name;
        }
    }
    return classes;
}

class ScriptWalker {
public:
    ScriptWalker(ValueRef root, const std::function<std::string(const std::string&)>& read_code)
        : read_code_(read_code), limit_(root) {}

    ScriptState run(ValueRef root) && {
        const ScriptClass* type = class_of(root);
        if (type == nullptr) throw Error(ErrorKind::damaged, "its code does not describe the module that it holds");
        add_module(root, *type, "", 0);
        std::set<std::string> listed;
        for (const auto& [name, tensor] : state_.tensors) listed.merge(storages_in(tensor));
        for (const auto& [name, value] : others_) {
            // A recurrent layer has its parameters once more, in a list.
            if (std::ranges::includes(listed, storages_in(value))) continue;
            (value.module_name().starts_with("__torch__") ? state_.packed : state_.attributes).push_back(name);
        }
        return std::move(state_);
    }

private:
    using Attributes = std::vector<std::pair<std::string, ValueRef>>;

    /// Null unless `value` is a module.
    const ScriptClass* class_of(ValueRef value) {
        if (!value.is(ValueKind::object) || !value.module_name().starts_with("__torch__")) return nullptr;
        std::string path(value.module_name());
        std::ranges::replace(path, '.', '/');
        const auto [file, is_new] = files_.try_emplace(path);
        if (is_new) file->second = classes_in(read_code_(path + ".py"));
        const auto found = file->second.find(value.type_name());
        return found != file->second.end() ? &found->second : nullptr;
    }

    std::set<std::string> storages_in(ValueRef value) {
        limit_.visit_all(value);
        std::set<std::string> keys;
        for (const ValueRef blob : blobs_in(value)) keys.insert(StorageId::from(blob[0]).key);
        return keys;
    }

    static Attributes attributes_of(ValueRef module, const ScriptClass& type, const std::string& prefix) {
        const ValueRef state = module.part(ObjectPart::state);
        Attributes attributes;
        for (std::size_t i = 0; state.is(ValueKind::dict) && i < state.size(); ++i) {
            attributes.emplace_back(member_name(state, i), state[i]);
        }
        for (std::size_t i = 0; state.is(ValueKind::tuple) && i < state.size(); ++i) {
            const auto name = type.elements.find(i);
            attributes.emplace_back(name != type.elements.end() ? name->second : std::to_string(i), state[i]);
        }
        NameSet absent = type.parameters;
        if (type.buffers) absent.insert(type.buffers->begin(), type.buffers->end());
        for (const auto& [name, value] : attributes) absent.erase(name);
        if (absent.empty()) return attributes;
        throw Error(ErrorKind::unsupported,
                    "only running its code would give '{}{}'. Save its state_dict() with torch.save, and open that.",
                    prefix, printable(*absent.begin()));
    }

    void add_module(ValueRef module, const ScriptClass& type, const std::string& prefix, std::size_t depth) {
        Attributes buffers;
        Attributes rest;
        for (auto& [name, value] : attributes_of(module, type, prefix)) {
            limit_.visit(depth, sizeof(Attributes::value_type) + prefix.size() + name.size());
            if (!is_tensor_like(value)) {
                rest.emplace_back(prefix + name, value);
            } else if (type.parameters.contains(name)) {
                state_.tensors.emplace_back(prefix + name, value);
            } else {
                (!type.buffers || type.buffers->contains(name) ? buffers : rest).emplace_back(prefix + name, value);
            }
        }
        std::ranges::move(buffers, std::back_inserter(state_.tensors));
        for (const auto& [name, value] : rest) {
            if (const ScriptClass* inner = class_of(value)) {
                add_module(value, *inner, name + ".", depth + 1);
            } else {
                others_.emplace_back(name, value);
            }
        }
    }

    const std::function<std::string(const std::string&)>& read_code_;
    WalkLimit limit_;
    std::map<std::string, ScriptClasses> files_;
    ScriptState state_;
    Attributes others_;
};

}  // namespace

ScriptState script_state(ValueRef module, const std::function<std::string(const std::string&)>& read_code) {
    return ScriptWalker(module, read_code).run(module);
}

}  // namespace shardwright::torch
