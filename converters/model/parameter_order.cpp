#include "converters/model/parameter_order.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "converters/model/saved_names.h"
#include "core/checkpoint/role.h"

namespace shardwright {
namespace {

/// Null if there is none.
const nlohmann::ordered_json* module_tree_of(const std::string& type) {
    static const auto table = nlohmann::ordered_json::parse(
#include "converters/model/parameter_orders.json.inc"
    );
    for (const auto& row : table) {
        const auto& types = row.at("of");
        if (std::find(types.begin(), types.end(), type) != types.end()) return &row.at("is");
    }
    return nullptr;
}

class ModuleWalk {
public:
    ModuleWalk(const Model& model, std::string prefix) : names_(SavedNames::of(model)), prefix_(std::move(prefix)) {
        for (const Tensor& tensor : model.checkpoint.tensors) {
            if (role_of(tensor) != Role::model || !tensor.name.starts_with(prefix_)) continue;
            weights_[tensor.name.substr(prefix_.size())] = &tensor;
        }
    }

    /// `name` is empty or ends with a dot.
    void visit_module(const nlohmann::ordered_json& module, const std::string& name) {
        if (module.empty()) {
            take(name + "weight", false);
            take(name + "bias", false);
        }
        for (const auto& member : module.items()) {
            if (member.key() == "#") {
                visit_list(member.value(), name);
            } else if (member.value().is_string()) {
                take(name + member.key(), member.value() == "buffer");
            } else {
                visit_module(member.value(), name + member.key() + ".");
            }
        }
    }

    [[nodiscard]] std::vector<ModelMember> members() && {
        if (placed_.size() < weights_.size()) members_.clear();
        return std::move(members_);
    }

private:
    /// Some of a list's modules have no weights, as an activation has none.
    void visit_list(const nlohmann::ordered_json& module, const std::string& name) {
        constexpr int most_without = 4;
        for (int index = 0, without = 0; without < most_without; ++index) {
            const std::size_t before = members_.size();
            visit_module(module, fmt::format("{}{}.", name, index));
            without = members_.size() == before ? without + 1 : 0;
        }
    }

    void take(const std::string& name, bool is_buffer) {
        const auto find = [&](const std::string& key) {
            const auto found = weights_.find(key);
            return found != weights_.end() ? found->second : nullptr;
        };
        std::vector<std::string> used;
        std::optional<Tensor> tensor;
        if (const Tensor* same = find(name)) {
            used = {name};
            tensor = *same;
        } else {
            Tensor form;
            form.name = name;
            tensor = names_.shaped_like(form, find, used);
        }
        if (!tensor) return;
        for (std::string& one : used) {
            if (find(one) != nullptr) one.insert(0, prefix_);
            placed_.insert(one);
        }
        tensor->rename(prefix_ + name);
        members_.push_back({std::move(*tensor), std::move(used), is_buffer});
    }

    SavedNames names_;
    std::string prefix_;
    std::unordered_map<std::string, const Tensor*> weights_;  ///< Without the prefix.
    std::unordered_set<std::string> placed_;
    std::vector<ModelMember> members_;
};

}  // namespace

std::vector<ModelMember> members_in_order(const Model& model, const std::string& prefix) {
    const nlohmann::ordered_json* tree = module_tree_of(model.config.model_type());
    // A model's own code may register the same names in another order.
    if (tree == nullptr || !model.config.value("auto_map").is_null()) return {};
    ModuleWalk walk(model, prefix);
    walk.visit_module(*tree, "");
    return std::move(walk).members();
}

}  // namespace shardwright
