#include "converters/model/layout/family_rules.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <unordered_set>

#include "converters/model/expected_tensors.h"
#include "converters/model/layout/model_rules.h"
#include "converters/model/saved_names.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright {
namespace {

using NameKeys = std::span<const std::string_view>;

/// The glob for all names that differ from `keys` only in their numbers.
std::string glob_for(NameKeys keys) {
    std::vector<std::string> globs;
    for (const std::string_view key : keys) globs.emplace_back(parse_integer(key) ? "[0-9]*" : key);
    return join(globs, ".");
}

/// Without the keys of torch's wrappers, which all end so.
std::string own_name(NameKeys keys) {
    std::vector<std::string> own;
    for (const std::string_view key : keys) {
        if (key != "_orig_mod" && !key.ends_with("_wrapped_module")) own.emplace_back(key);
    }
    return join(own, ".");
}

/// What an axis counts, going by the first of these sizes that its formula has.
std::string_view counted_by(const Formula& extent) {
    constexpr auto meanings = std::to_array<std::pair<std::string_view, std::string_view>>({
        {"vocab_size", ""},
        {"linear_", "linear attention key heads"},
        {"mamba_", "Mamba groups"},
        {"conv_size", "Mamba groups"},
        {"key_size", "query groups"},
        {"query_size", "attention heads"},
        {"heads", "attention heads"},
        {"width", "attention heads"},
    });
    for (const auto& [size, meaning] : meanings) {
        if (extent.text().find(size) != std::string::npos) return meaning;
    }
    return "MLP width";
}

std::optional<int> axis_cut_by(const SplitRule& rule, std::string_view mesh_axis) {
    const auto found = rule.cuts.find(mesh_axis);
    return found == rule.cuts.end() ? std::nullopt : found->second;
}

class FamilyRuleMaker {
public:
    FamilyRuleMaker(const Model& model, FamilyTensors tensors)
        : tensors_(std::move(tensors)), names_(SavedNames::of(model)), scope_(model) {}

    /// The model's own name starts at one of the keys, and ends before the key of an optimizer's state.
    void add(const Tensor& tensor) {
        const std::vector<std::string_view> keys = split(tensor.name, '.');
        if (!seen_.insert(glob_for(keys)).second) return;
        const std::size_t most_after = role_of(tensor) == Role::optimizer ? 1 : 0;
        for (std::size_t start = 0; start < keys.size(); ++start) {
            for (std::size_t after = 0; after <= most_after && start + after < keys.size(); ++after) {
                const NameKeys own = NameKeys(keys).subspan(start, keys.size() - start - after);
                if (own_name(own.first(1)).empty()) continue;
                const auto match = tensors_.match(names_.saved_name(own_name(own)));
                if (!match) continue;
                if (const TensorRow* row = form_of(tensor, *match)) {
                    rules_.try_emplace(glob_for(own), rule_for(*row, match->indices, tensor));
                }
                return;
            }
        }
    }

    [[nodiscard]] Json document() const {
        Json rules = Json::array();
        // A short name may be the end of a longer one.
        std::vector<std::string> globs;
        globs.reserve(rules_.size());
        for (const auto& [glob, rule] : rules_) globs.push_back(glob);
        std::ranges::stable_sort(globs, std::greater(), [](const std::string& glob) { return glob.size(); });
        for (const std::string& glob : globs) {
            rules.push_back(rules_.at(glob));
            rules.back()["match"] = glob;
        }
        Json whole{{"rules", std::move(rules)}};
        const std::string layers = tensors_.layers();
        const auto keys = split(layers, '.');
        if (keys.size() > 1) whole["layers"]["numbered"] = Json::array({keys[keys.size() - 2]});
        return whole;
    }

private:
    [[nodiscard]] bool has_shape(const TensorRow& row, const Indices& indices, const Dims& shape) {
        try {
            return scope_.shape_of(row, indices) == shape;
        } catch (const Error& error) {
            if (!error.has("formula")) throw;
            return false;
        }
    }

    /// The shape tells apart the forms that have one name. Where there is no doubt about the axes, the sizes may differ
    /// from the config's, as those of a grown vocabulary do. Null if the family's rows say nothing about `tensor`.
    [[nodiscard]] const TensorRow* form_of(const Tensor& tensor, const FamilyTensors::Match& match) {
        std::size_t forms = 0;
        for (const TensorRow& row : tensors_.rows()) {
            if (row.name != match.row->name) continue;
            if (has_shape(row, match.indices, tensor.shape)) return &row;
            if (row.tp != match.row->tp || !row.segments.empty()) ++forms;
        }
        return forms == 0 && match.row->shape.size() == tensor.shape.size() ? match.row : nullptr;
    }

    [[nodiscard]] Json rule_for(const TensorRow& row, const Indices& indices, const Tensor& tensor) {
        Json rule{{"stage", row.part == TensorRow::Part::embedding ? "first" : "last"}};
        if (row.part == TensorRow::Part::embedding && !tensors_.head().empty()) {
            const std::string head = tensors_.head();
            const auto keys = split(head, '.');
            rule["tied_to"] = own_name(NameKeys(keys).last(std::min<std::size_t>(keys.size(), 2)));
        }
        if (row.ep) rule["ep"] = *row.ep;
        if (!row.tp) return rule;
        rule["tp"] = *row.tp;
        const std::string_view counted = counted_by(row.shape.at(*row.tp));
        if (!counted.empty() && row.part == TensorRow::Part::other) rule["divides"] = counted;
        for (const Formula& segment : row.segments) rule["segments"].push_back(segment.size(scope_.at(indices)));
        // Gated halves are stored apart with any layout, whether or not the config is at hand.
        const auto usual = usual_rules().find(tensor.name);
        if (usual && row.segments.size() == 2 && !usual->rule->gated_before.empty() &&
            axis_cut_by(*usual->rule, "tp") == row.tp) {
            rule["gated_before"] = usual->rule->gated_before;
        }
        return rule;
    }

    FamilyTensors tensors_;
    SavedNames names_;
    FormulaScope scope_;
    std::unordered_set<std::string> seen_;
    std::map<std::string, Json> rules_;  ///< By their globs.
};

}  // namespace

Rules rules_of_family(const Model& model) {
    std::optional<FamilyTensors> tensors = tensors_of(model);
    if (!tensors) return {};
    FamilyRuleMaker maker(model, std::move(*tensors));
    for (const Tensor& tensor : model.checkpoint.tensors) maker.add(tensor);
    Json document = maker.document();
    if (const auto& stages = model.family->section("stages"); !stages.is_null()) document["stages"] = stages;
    return Rules::parse(dump_json(document), model.family->label());
}

}  // namespace shardwright
