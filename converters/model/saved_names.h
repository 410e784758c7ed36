#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "converters/model/model.h"

namespace shardwright {

/// What becomes of forms that transformers loads, but would not write for a new model.
enum class Spelling : std::uint8_t {
    saved,  ///< They go, so that a model has one form.
    kept,   ///< They stay, as they do when transformers loads such files and saves them again.
};

/// How the tensors that a model has in transformers' memory, or in older files, make those that `save_pretrained`
/// writes. It is the `names` section of a family. Names are without a wrapper's keys.
class SavedNames {
public:
    /// For each parameter that stacks all experts, the modules of one expert whose weights lie above each other in it.
    using Experts = std::map<std::string, std::vector<std::string>, std::less<>>;
    /// Null if there is no tensor of that name.
    using Finder = std::function<const Tensor*(const std::string& name)>;

    /// Changes nothing.
    SavedNames() = default;
    /// Throws, naming file and key, if the section is malformed.
    SavedNames(const Family& family, const ModelConfig& config);

    /// What transformers does to a model type that has no family's file. It may not hold for every class.
    [[nodiscard]] static SavedNames of_other_type(const ModelConfig& config);
    /// Changes nothing if the family is unknown, or does not describe the model's class.
    [[nodiscard]] static SavedNames of(const Model& model);
    /// What the names of a model of an unknown family show: whether `saved` has those of `of_other_type`, which experts
    /// it has one by one, and which weights under another beginning. A weight is only renamed if its numbers and its
    /// last keys fit no other.
    [[nodiscard]] static SavedNames between(const Model& memory, const Checkpoint& saved);

    /// A name that is in the saved form already stays as it is.
    [[nodiscard]] std::string saved_name(std::string_view name, Spelling spelling = Spelling::saved) const;

    [[nodiscard]] const Experts& experts() const { return experts_; }
    /// Whether published files have the experts stacked, although a new model's would not.
    [[nodiscard]] bool is_released_fused() const { return is_released_fused_; }

    /// `tensor` under its saved name, and with today's order of axes.
    [[nodiscard]] Tensor renamed(Tensor tensor, Spelling spelling = Spelling::saved) const;
    /// The experts in a tensor that `renamed` gave: a parameter, or its optimizer's state. A counter is repeated
    /// `counted` times. Empty for any other tensor, and for a quantised one, whose scales cannot be cut with it.
    [[nodiscard]] std::vector<Tensor> unfused(const Tensor& tensor, std::int64_t counted = 0) const;

    /// Puts the rows of the modules that are saved as one above each other. `wholes` gets their new names.
    [[nodiscard]] std::vector<Tensor> joined(std::vector<Tensor> tensors,
                                             std::map<std::string, std::string>& wholes) const;

    /// The inverse of those three: the tensor that `form` would be, made of saved ones, whose names are added to
    /// `used`. Nothing if one is lacking. The sizes are theirs, and the caller gives it its name.
    [[nodiscard]] std::optional<Tensor> shaped_like(const Tensor& form, const Finder& find,
                                                    std::vector<std::string>& used) const;

private:
    using Renames = std::vector<std::pair<std::string, std::string>>;
    struct Stack;
    struct Share;

    SavedNames(const nlohmann::ordered_json& names, const std::string& label, const ModelConfig& config);
    [[nodiscard]] std::optional<Share> share_named(std::string_view name) const;
    /// The saved names of the weights in `memory`. Experts that `saved` has stacked stay so.
    [[nodiscard]] std::set<std::string, std::less<>> names_for(const Checkpoint& memory,
                                                               const std::set<std::string, std::less<>>& saved) const;
    [[nodiscard]] std::optional<Stack> stack_named(const std::string& name) const;
    [[nodiscard]] std::string part_name(const Stack& stack, std::int64_t expert, const std::string& module) const;
    [[nodiscard]] std::string matched(std::string name) const;
    [[nodiscard]] bool is_transposed(const Tensor& tensor) const;

    Renames saved_as_;
    Renames older_;
    Experts experts_;
    /// For a saved module, those in memory that have its rows in equal shares.
    std::map<std::string, std::vector<std::string>> joined_;
    /// For the parameters that older files have transposed, the extent that their last axis has today.
    std::map<std::string, std::int64_t, std::less<>> last_extents_;
    bool is_released_fused_ = false;
    /// Whole names, which `between` has found.
    std::unordered_map<std::string, std::string> matches_;
};

}  // namespace shardwright
