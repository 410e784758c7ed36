#include "core/analysis/checks/replica_check.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <deque>
#include <set>

#include "core/analysis/checks/shard_scan.h"
#include "core/analysis/scan.h"
#include "core/base/error.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/tensor_composer.h"

namespace shardwright::checks {
namespace {

struct Copy {
    const Shard* place;
    Tensor replica;
    Tensor in_use;  ///< The same box of the tensor.
};

std::deque<Copy> copies_in(const Checkpoint& checkpoint) {
    std::deque<Copy> copies;
    for (const Tensor& tensor : checkpoint.tensors) {
        const auto* stored = dynamic_cast<const StoredTensor*>(tensor.source.get());
        if (stored == nullptr || !stored->fault().empty() || is_each_ranks_own(tensor.name)) continue;
        for (std::size_t i = 0; i < stored->replicas().size(); ++i) {
            const Shard& place = stored->replicas()[i];
            if (volume(place.box.shape) == 0 || !lies_inside(place.box, tensor.shape)) continue;
            copies.push_back({&place,
                              {{tensor.name, {}}, tensor.dtype, place.box.shape, stored->replica(i), {}},
                              sliced(tensor, place.box)});
        }
    }
    return copies;
}

std::optional<Finding> judge(const Copy& copy, const ShardScan& scan) {
    const auto finding = [&](std::string message) {
        return finding_in(*copy.place, copy.replica.name, std::move(message));
    };
    const std::string box = copy.place->box.axes() == 0 ? "" : " of " + format_box(copy.place->box);
    if (!scan.unreadable.empty()) return finding(fmt::format("this copy{} is lost: {}", box, scan.unreadable));
    const std::string other = place_of(copy.in_use.source->shards().front());
    if (!scan.twin_unreadable.empty()) {
        return finding(fmt::format("this copy{} cannot be compared, since the one in use ({}) is lost", box, other));
    }
    if (scan.shards.empty()) return std::nullopt;
    const Occurrences& differences = scan.shards.front().differences;
    Finding found = finding(fmt::format("this copy{} differs in {} from the one in use ({})", box,
                                        counted(differences.count, "element"), other));
    Dims index = differences.first.value_or(Dims());
    std::ranges::transform(index, copy.place->box.origin, index.begin(), std::plus());
    found.index = std::move(index);
    return found;
}

}  // namespace

bool is_each_ranks_own(std::string_view name) {
    static const RE2 telling(R"((?i)(^|[._/])(rng|random|seed|sampler|data_?loader)(_?states?|s)?($|[._/]))");
    if (name.ends_with(".weight") || name.ends_with(".bias")) return false;
    return role_of(name) == Role::bookkeeping || RE2::PartialMatch(std::string(name), telling);
}

bool may_drift(std::string_view name) {
    constexpr std::array endings{"running_mean", "running_var", "num_batches_tracked", "_extra_state", "amax_history"};
    return std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

Check check_replicas(const Checkpoint& stored, std::span<const std::string> differing, const Engine& engine,
                     ChecksumAudit& audit) {
    const std::deque<Copy> copies = copies_in(stored);
    std::vector<ShardScanJob> jobs;
    std::vector<const Tensor*> replicas;
    for (const Copy& copy : copies) {
        jobs.push_back({.tensor = &copy.replica, .twin = &copy.in_use, .wants_numbers = false});
        replicas.push_back(&copy.replica);
    }
    const std::vector<ShardScan> scans = scan_shards(engine, "Comparing replicas", jobs);
    audit.account_for(replicas, engine);

    std::vector<Finding> findings;
    std::set<std::string> told;
    for (std::size_t i = 0; i < copies.size(); ++i) {
        if (std::optional<Finding> finding = judge(copies[i], scans[i])) {
            told.insert(finding->tensor);
            findings.push_back(std::move(*finding));
        }
    }
    for (const std::string& name : differing) {
        if (told.contains(name) || is_each_ranks_own(name)) continue;
        findings.push_back({"other ranks hold something else under this name than the first, whose is used", name});
    }
    if (copies.empty() && findings.empty()) return skipped("replicas", "No second copy of a shard is there to compare");

    // A plain value that differs may be meant to, as a rank's own number is.
    const bool is_grave = std::ranges::any_of(findings, [&](const Finding& finding) {
        return !may_drift(finding.tensor) && stored.find_tensor(finding.tensor) != nullptr;
    });
    std::string if_any = "Copies disagree for " + extent_of(findings);
    return verdict("replicas", std::move(findings), is_grave ? CheckStatus::fail : CheckStatus::warn,
                   fmt::format("Every bit of {} is as in the shard in use", counted(copies.size(), "replica")),
                   std::move(if_any));
}

}  // namespace shardwright::checks
