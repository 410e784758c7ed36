#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardwright {

/// Where a pipeline has a tensor that is in none of its layers.
enum class Stage : std::uint8_t { every, first, last };

/// How a tensor is cut. docs/models.md explains each field.
struct SplitRule {
    /// A glob for a run of whole keys anywhere in a name. So the rule for a parameter also takes it under any prefix,
    /// and takes its optimizer state, such as `optim.state.<parameter>.exp_avg`.
    std::string match;
    /// For a mesh axis, the tensor axis that it cuts, or nothing to keep the tensor whole there. Negative axes count
    /// from the end.
    std::map<std::string, std::optional<int>, std::less<>> cuts = {};
    /// If set, `tp` must divide its axis evenly, and this is what the axis counts.
    std::string divides = {};
    /// If set, the weight that the tensor's output goes into. Where that has half as many inputs, the axis that `tp`
    /// cuts is two halves, gate and up, and each is cut.
    std::string gated_before = {};
    /// If set, that axis is several parts in these proportions, such as queries, keys and values, and each is cut.
    std::vector<std::int64_t> segments = {};
    Stage stage = Stage::every;
    /// If set, and no tensor has a name that ends so, this one stands in for it on the last stage.
    std::string tied_to = {};
};

/// The keys under which a model keeps its layers, or its experts.
struct Repetition {
    /// Those that a number follows, as in `layers.3`.
    std::vector<std::string> numbered;
    /// Those below which each tensor has an axis for them in front.
    std::vector<std::string> stacked;
};

/// The keys below which all lies on one end of a pipeline, layers too, as a vision tower does.
struct PipelineEnds {
    std::vector<std::string> first;
    std::vector<std::string> last;
};

/// An ordered list of rules, in which the first that matches a name counts. docs/models.md gives the JSON form.
class Rules {
public:
    struct Match {
        const SplitRule* rule;
        /// Whether more keys follow the matched ones, so that the tensor is state that belongs to a parameter.
        bool is_follower;
    };

    /// Errors name `label`.
    [[nodiscard]] static Rules parse(std::string_view json, std::string_view label);

    /// Adds rules that count where none of the present ones match.
    void append(const Rules& fallback);

    [[nodiscard]] std::optional<Match> find(const std::string& name) const;
    [[nodiscard]] const std::vector<SplitRule>& all() const { return rules_; }
    [[nodiscard]] const Repetition& layers() const { return layers_; }
    [[nodiscard]] const Repetition& experts() const { return experts_; }
    [[nodiscard]] const PipelineEnds& ends() const { return ends_; }
    [[nodiscard]] const std::string& label() const { return label_; }

private:
    std::string label_;
    std::vector<SplitRule> rules_;
    /// For each rule, text that every name it matches must hold. Looking for it is much cheaper than matching.
    std::vector<std::string> literals_;
    Repetition layers_;
    Repetition experts_;
    PipelineEnds ends_;
};

/// All that a layout is told of the model that it cuts.
struct ModelRules {
    /// How many there are of something that must not be cut in two, such as attention heads.
    struct Count {
        std::int64_t number;
        /// Whether there may be more ranks than these, so that several share one.
        bool may_be_shared = false;
    };

    Rules rules = {};
    /// By a rule's `divides`.
    std::map<std::string, Count, std::less<>> counts = {};
    /// Whether a rule with `gated_before` makes two halves where that weight is absent.
    bool is_gated = false;
    /// If set, the layers that a pipeline divides. Those that are numbered after them lie on its last stage.
    std::optional<std::int64_t> layers = std::nullopt;
};

}  // namespace shardwright
