#include "core/analysis/check.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/base/units.h"
#include "core/checkpoint/entry.h"

namespace shardwright {

std::string_view name_of(CheckStatus status) {
    constexpr std::array<std::string_view, 4> names = {"pass", "warn", "fail", "skip"};
    return names.at(static_cast<std::size_t>(status));
}

Check verdict(std::string name, std::vector<Finding> findings, CheckStatus severity, std::string if_none,
              std::string if_any) {
    if (findings.empty()) return {std::move(name), CheckStatus::pass, std::move(if_none)};
    return {std::move(name), severity, std::move(if_any), std::move(findings)};
}

Check skipped(std::string name, std::string reason) {
    return {std::move(name), CheckStatus::skip, std::move(reason)};
}

Finding finding_in(const Shard& shard, std::string tensor, std::string message) {
    return {std::move(message), std::move(tensor), shard.file->name(), shard.rank};
}

Finding finding_about(const Tensor& tensor, std::string message) {
    const std::span<const Shard> shards = tensor.source->shards();
    const auto is_elsewhere = [&](const Shard& shard) { return shard.file != shards.front().file; };
    if (shards.empty() || std::ranges::any_of(shards, is_elsewhere)) return {std::move(message), tensor.name};
    return finding_in(shards.front(), tensor.name, std::move(message));
}

std::string extent_of(std::span<const Finding> findings) {
    std::set<std::string_view> tensors;
    std::set<std::string_view> files;
    for (const Finding& finding : findings) {
        if (!finding.tensor.empty()) tensors.insert(finding.tensor);
        if (!finding.file.empty()) files.insert(finding.file);
    }
    if (tensors.empty()) return files.empty() ? counted(findings.size(), "place") : counted(files.size(), "file");
    return counted(tensors.size(), "tensor") + (files.empty() ? "" : " in " + counted(files.size(), "file"));
}

}  // namespace shardwright
