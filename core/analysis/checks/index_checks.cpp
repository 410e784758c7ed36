#include "core/analysis/checks/index_checks.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "core/analysis/checks/file_finder.h"
#include "core/analysis/expectation.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/soundness.h"

namespace shardwright::checks {
namespace {

/// A thousand lost files may each have held a part of a thousand tensors. Every file is still named.
constexpr std::size_t max_findings_of_damage = 20'000;

std::vector<Finding> damage_of_kind(const Checkpoint& checkpoint, DamageKind kind) {
    if (checkpoint.damage.empty()) return {};
    const FileFinder finder(checkpoint);
    const std::size_t most = std::max<std::size_t>(1, max_findings_of_damage / checkpoint.damage.size());
    std::vector<Finding> findings;
    for (const Damage& damage : checkpoint.damage) {
        if (damage.kind != kind) continue;
        std::ranges::move(finder.findings_of(damage, most), std::back_inserter(findings));
    }
    return findings;
}

/// A file that has lost only empty shards still loads, but its copy was cut short.
Check check_ends_of_files(const Checkpoint& checkpoint) {
    FileDemands demands;
    for (const Tensor& tensor : checkpoint.tensors) {
        for (const Shard& shard : tensor.source->shards()) {
            if (volume(shard.box.shape) == 0 && shard.length > 0 && checkpoint.damage.empty()) {
                demands.add(shard.file, shard.offset, shard.length, tensor.name);
            }
        }
    }
    Checkpoint ends;
    ends.files = checkpoint.files;
    demands.report_to(ends);
    return verdict("files", damage_of_kind(ends, DamageKind::file), CheckStatus::warn, "",
                   "Files are missing or short, though only empty shards are lost");
}

/// The numbers below the greatest that are not among `numbers`: "2, 5 to 7".
std::string gaps_in(const std::set<std::int64_t>& numbers) {
    std::vector<std::string> gaps;
    std::int64_t next = 0;
    for (const std::int64_t number : numbers) {
        if (number == next + 1) gaps.push_back(std::to_string(next));
        if (number > next + 1) gaps.push_back(fmt::format("{} to {}", next, number - 1));
        next = number + 1;
    }
    return join(gaps, ", ");
}

/// The numbers in each list of layers or experts, by the start of its members' names.
std::map<std::string, std::set<std::int64_t>> numbered_lists(const Checkpoint& checkpoint) {
    static const RE2 member(R"((?:^|\.)(?:layers?|h|blocks?|(?:local_)?experts)[._](\d{1,9})\b)");
    std::map<std::string, std::set<std::int64_t>> lists;
    for (const std::string_view name : weight_names(checkpoint)) {
        if (is_of_adapter(name)) continue;
        re2::StringPiece rest(name.data(), name.size());
        re2::StringPiece digits;
        while (RE2::FindAndConsume(&rest, member, &digits)) {
            const std::size_t start = name.size() - rest.size() - digits.size();
            lists[std::string(name.substr(0, start))].insert(
                parse_integer(name.substr(start, digits.size())).value_or(0));
        }
    }
    return lists;
}

}  // namespace

Check check_finished(const Checkpoint& checkpoint, std::string_view sign) {
    std::vector<Finding> findings = damage_of_kind(checkpoint, DamageKind::unfinished);
    if (findings.empty() && sign.empty()) return skipped("finished", "Nothing in this format marks a finished save");
    return verdict("finished", std::move(findings), CheckStatus::fail, std::string(sign), "The save did not finish");
}

Check check_entries(const Checkpoint& checkpoint) {
    return verdict("index", damage_of_kind(checkpoint, DamageKind::index), CheckStatus::fail,
                   "It lists " + counted(checkpoint.tensors.size(), "tensor"), "Parts of the index cannot be used");
}

Check check_files(const Checkpoint& checkpoint) {
    if (Check cut = check_ends_of_files(checkpoint); cut.status == CheckStatus::warn) return cut;
    return verdict("files", damage_of_kind(checkpoint, DamageKind::file), CheckStatus::fail,
                   counted(checkpoint.files.size(), "file") + ", none missing or short",
                   "Files are missing, short or unreadable");
}

Check check_coverage(const Checkpoint& checkpoint) {
    std::vector<Finding> findings = damage_of_kind(checkpoint, DamageKind::coverage);
    std::string if_any = "Elements are missing or stored twice in " + extent_of(findings);
    return verdict("coverage", std::move(findings), CheckStatus::fail,
                   "The index places every element once, in " + counted(totals_of(checkpoint).shards, "shard"),
                   std::move(if_any));
}

Check check_empty_weights(const Checkpoint& checkpoint) {
    std::vector<Finding> findings;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (!is_empty_weight(tensor)) continue;
        findings.push_back(finding_about(tensor, fmt::format("its shape is {}", format_shape(tensor.shape))));
    }
    if (findings.empty() && checkpoint.damage.empty() && totals_of(checkpoint).elements == 0) {
        const char* lack = checkpoint.tensors.empty() ? "no tensor" : "only empty tensors";
        return {"empty-weights", CheckStatus::fail, fmt::format("It has {}, so there is nothing to check", lack)};
    }
    std::string if_any = fmt::format("No elements in {}, as when a ZeRO-3 or FSDP model is saved without gathering it",
                                     counted(findings.size(), "weight"));
    return verdict("empty-weights", std::move(findings), CheckStatus::fail, "No weight is empty", std::move(if_any));
}

Check check_harms(const Checkpoint& checkpoint, std::span<const Diagnostic> harms) {
    if (harms.empty()) return {"harms", CheckStatus::pass, "Opening it shows none"};
    const FileFinder finder(checkpoint);
    std::vector<Finding> findings;
    std::vector<std::string> codes;
    for (const Diagnostic& found : harms) {
        const Damage damage{found.text, found.entries, DamageKind::index, {found.file}};
        std::ranges::move(finder.findings_of(damage, max_findings_of_damage), std::back_inserter(findings));
        if (std::ranges::count(codes, found.code.name()) == 0) codes.emplace_back(found.code.name());
    }
    return {"harms", CheckStatus::fail, "A conversion would stop at " + join(codes, ", "), std::move(findings)};
}

Check check_numbering(const Checkpoint& checkpoint) {
    const auto lists = numbered_lists(checkpoint);
    if (lists.empty()) return skipped("numbering", "No name has the number of a layer or an expert");
    std::vector<Finding> findings;
    for (const auto& [start, numbers] : lists) {
        const std::string gaps = gaps_in(numbers);
        if (gaps.empty()) continue;
        findings.push_back({fmt::format("the numbers go up to {} but lack {}", *numbers.rbegin(), gaps), start + "*"});
    }
    std::string if_any = "Gaps in " + counted(findings.size(), "list") + " of layers or experts";
    return verdict("numbering", std::move(findings), CheckStatus::warn, "Layers and experts are numbered without a gap",
                   std::move(if_any));
}

bool is_of_adapter(std::string_view name) {
    return name.find("lora_") != std::string_view::npos || name.find(".adapter.") != std::string_view::npos;
}

std::vector<std::string_view> weight_names(const Checkpoint& checkpoint) {
    std::vector<std::string_view> names;
    names.reserve(checkpoint.tensors.size());
    for (const Tensor& tensor : checkpoint.tensors) names.emplace_back(tensor.name);
    for (const Damage& damage : checkpoint.damage) names.insert(names.end(), damage.names.begin(), damage.names.end());
    std::ranges::sort(names);
    names.erase(std::ranges::unique(names).begin(), names.end());
    std::erase_if(names, [](std::string_view name) { return role_of(name) != Role::model; });
    return names;
}

}  // namespace shardwright::checks
