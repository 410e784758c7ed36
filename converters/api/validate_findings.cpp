#include "converters/api/validate_findings.h"

#include <algorithm>
#include <array>
#include <map>

#include "converters/trainers/needs.h"
#include "core/base/units.h"

namespace shardwright::api {
namespace {

/// Up to so many faults in a file's bytes are each worth their own place.
constexpr std::size_t most_told_singly = 4;

Finding joined_finding(std::span<Finding* const> findings) {
    Finding joined = *findings.front();
    std::set<std::string_view> seen;
    bool has_one_cause = true;
    for (const Finding* finding : findings) {
        if (!finding->tensor.empty() && seen.insert(finding->tensor).second) joined.tensors.push_back(finding->tensor);
        has_one_cause = has_one_cause && finding->message == joined.message;
    }
    if (!has_one_cause) {
        joined.message += fmt::format("{} The file has {} of this kind.", joined.message.ends_with('.') ? "" : ".",
                                      counted(findings.size() - 1, "more fault"));
    }
    return joined;
}

}  // namespace

void FindingsByFile::gather(Check& check) {
    static constexpr std::array of_index{"index", "files", "coverage"};
    static constexpr std::array of_bytes{"readable", "checksums",  "nan",       "infinities",
                                         "zeros",    "subnormals", "odd-shards"};
    const bool is_of_index = std::ranges::count(of_index, check.name) > 0;
    for (Finding& finding : check.findings) {
        if (finding.tensor == runs::only_training) finding.tensor.clear();
    }
    if (check.findings.empty() || (!is_of_index && std::ranges::count(of_bytes, check.name) == 0)) return;
    if (!is_of_index) {
        std::erase_if(check.findings, [&](const Finding& finding) { return damaged_.contains(finding.file); });
        if (check.findings.empty()) {
            check = skipped(check.name, "All that it finds is in files that have failed already");
            return;
        }
    }
    // In the index, a message tells of one cause.
    std::map<std::pair<std::string_view, std::string_view>, std::vector<Finding*>> groups;
    const auto group_of = [&](const Finding& finding) -> std::vector<Finding*>& {
        return groups[{finding.file, is_of_index ? std::string_view(finding.message) : ""}];
    };
    for (Finding& finding : check.findings) group_of(finding).push_back(&finding);
    std::vector<Finding> gathered;
    for (const Finding& finding : check.findings) {
        const std::vector<Finding*>& group = group_of(finding);
        if (is_of_index ? group.size() == 1 : (group.size() <= most_told_singly || finding.file.empty())) {
            gathered.push_back(finding);
        } else if (&finding == group.front()) {
            gathered.push_back(joined_finding(group));
            if (!is_of_index && check.status == CheckStatus::fail) damaged_.insert(finding.file);
        }
    }
    check.findings = std::move(gathered);
}

}  // namespace shardwright::api
