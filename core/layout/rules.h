#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardwright {

/// How a tensor is cut: an axis for each mesh axis, or nothing to keep it whole there. Negative axes count from the
/// end.
struct SplitRule {
    /// A glob for a run of whole keys anywhere in a name. So the rule for a parameter also takes it under any prefix,
    /// and takes its optimizer state, such as `optim.state.<parameter>.exp_avg`.
    std::string match;
    std::optional<int> tp = std::nullopt;
    std::optional<int> fsdp = 0;
};

/// An ordered list of rules, in which the first that matches a name counts. docs/layouts.md gives the JSON form.
class Rules {
public:
    struct Match {
        const SplitRule* rule;
        /// Whether more keys follow the matched ones, so that the tensor is state that belongs to a parameter.
        bool is_follower;
    };

    /// The rules for Hugging Face Llama-style names.
    [[nodiscard]] static Rules built_in();

    /// Errors name `label`.
    [[nodiscard]] static Rules parse(std::string_view json, std::string_view label);

    /// Adds rules that count where none of the present ones match.
    void append(const Rules& fallback);

    [[nodiscard]] std::optional<Match> find(const std::string& name) const;
    [[nodiscard]] const std::vector<SplitRule>& all() const { return rules_; }

private:
    std::vector<SplitRule> rules_;
};

}  // namespace shardwright
