#pragma once

#include <nlohmann/json.hpp>

#include "converters/model/expected_tensors.h"
#include "converters/transforms/translate/matching.h"

namespace shardwright::recipes {

/// The Hugging Face tensors of a rule, for each place on the stacked axes, in C order.
struct PartGrid {
    Dims shape;
    std::vector<Tensors> cells;

    /// The place of a cell, under the names of the axes.
    [[nodiscard]] Indices indices_of(std::size_t cell, const std::vector<std::string>& axis_names) const;
};

/// A recipe's rules for one model, in one form. Its matches have Hugging Face's numbers for layers, and the model must
/// outlive it.
class Mapping {
public:
    /// For a model that has the trainer's names.
    [[nodiscard]] static Mapping for_reading(Recipe recipe, const Model& model);
    /// For one that is to get them, in the form of `like` if that is not null.
    [[nodiscard]] static Mapping for_writing(Recipe recipe, const Model& model, const Model* like = nullptr);

    [[nodiscard]] const Recipe& recipe() const { return recipe_; }
    [[nodiscard]] const ModelConfig& config() const { return scope_.config(); }
    [[nodiscard]] const Forms& forms() const { return forms_; }

    [[nodiscard]] std::optional<RuleMatch> match(Side side, const std::string& name) const;
    /// For a name of Hugging Face's, a rule whose group has it, whether that rule would be written or not.
    [[nodiscard]] std::optional<RuleMatch> match_any_form(const std::string& name) const;
    [[nodiscard]] std::string native_name(const RuleMatch& match, std::size_t part) const;
    /// The name of one part in one cell of the tensors that `match` took.
    [[nodiscard]] static std::string hf_name(const RuleMatch& match, const PartGrid& grid, std::size_t cell,
                                             std::size_t part);

    /// The size `name` of the model. 0 if it is not known.
    [[nodiscard]] std::int64_t size(std::string_view name) const;
    /// How many values `{index}` has, likewise.
    [[nodiscard]] std::int64_t count_of(const std::string& index) const { return size(index + "s"); }

    [[nodiscard]] OperationChain operations_of(const Rule& rule, Quantity quantity) const;
    /// The parts keep the names of `native`.
    [[nodiscard]] PartGrid take_apart(const Rule& rule, Tensors native, Quantity quantity = Quantity::weights) const;
    /// The reverse. The results have the name of the first part.
    [[nodiscard]] Tensors put_together(const Rule& rule, const PartGrid& grid,
                                       Quantity quantity = Quantity::weights) const;

private:
    /// The trainer's number is `step` times Hugging Face's, plus `offset`.
    struct Numbering {
        std::int64_t offset;
        std::int64_t step;
    };

    Mapping(Recipe recipe, const Model& model);

    void take_default_forms(const Model* like);
    void take_forms(const Model& example);
    [[nodiscard]] bool are_layers_alike() const;
    /// `group` may be null.
    [[nodiscard]] Json value(std::string_view name, const RuleGroup* group, const Indices& indices,
                             int depth = 0) const;
    [[nodiscard]] const std::map<std::string, Numbering>& numbering_of(const Rule& rule) const;
    [[nodiscard]] bool renumber(RuleMatch& match) const;
    [[nodiscard]] bool holds(const Formula& condition, const RuleMatch& match) const;
    [[nodiscard]] bool is_in_group(const RuleMatch& match) const;
    [[nodiscard]] bool is_written(const RuleMatch& match) const;

    Recipe recipe_;
    mutable FormulaScope scope_;
    Forms forms_;
    bool stacks_layers_ = false;

    // Formulas are evaluated once for a rule and a layer, not for each expert.
    mutable std::map<const Rule*, std::map<std::string, Numbering>> numberings_;
    mutable std::map<std::pair<const Formula*, std::int64_t>, bool> conditions_;
    mutable std::map<std::pair<const RuleGroup*, std::string>, Json> sizes_;
};

}  // namespace shardwright::recipes
