#include "converters/checks/training_state.h"

#include <algorithm>
#include <unordered_set>

#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright::checks {
namespace {

/// Whether `name` is in `names`, or is a member of something that is.
bool lies_in(std::string_view name, const std::unordered_set<std::string_view>& names) {
    while (!names.contains(name)) {
        const std::size_t dot = name.rfind('.');
        if (dot == std::string_view::npos) return false;
        name = name.substr(0, dot);
    }
    return true;
}

}  // namespace

Diagnostics check_training_state(const Checkpoint& result, const Plan& plan) {
    if (find_code(plan.notices, "state-lost") != nullptr) return {};
    const std::vector<std::string> state = training_state_in(result);
    const std::unordered_set<std::string_view> state_names(state.begin(), state.end());
    const auto is_state = [&](const std::string& name) {
        // The last is how a reader names the state of an optimizer whose form it does not know.
        return lies_in(name, state_names) || is_training_state_file(name) ||
               (result.is_in_other_part(name) && !is_training_file(name)) || name == "optimizer.state";
    };
    std::vector<std::string> losses;
    for (const Omission& omission : plan.omissions) {
        if (omission.kind != Omission::Kind::lost) continue;
        std::vector<std::string> names;
        std::ranges::copy_if(omission.names, std::back_inserter(names), is_state);
        if (!names.empty()) losses.push_back(fmt::format("{} ({})", quote_some(names), omission.reason));
    }
    if (losses.empty()) return {};
    return {state_lost(fmt::format("The target would lack {}.", join(losses, "; ")))};
}

}  // namespace shardwright::checks
