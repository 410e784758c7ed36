#include "app/launch/round_trip/result.h"

#include <algorithm>
#include <set>

#include "app/launch/round_trip/suite.h"
#include "converters/shardwright.h"
#include "core/analysis/diff.h"
#include "core/base/error.h"

namespace shardwright::launch {
namespace {

std::vector<Finding> faults_of(const TripRecord& record) {
    std::vector<Finding> faults = record.faults;
    std::set<std::pair<std::string, std::string>> known;
    for (const auto* half : {&record.saved, &record.loaded}) {
        for (const TripResult& result : *half) {
            // The library gives one rank's error to all, and several ranks may read one damaged shard.
            std::ranges::copy_if(result.faults, std::back_inserter(faults), [&](const Finding& fault) {
                return known.emplace(fault.message, fault.tensor).second;
            });
        }
    }
    return faults;
}

std::string memory_of(const TripResult& result, bool has_used_nccl) {
    if (result.is_on_gpu) return has_used_nccl ? "GPU memory and NCCL" : "GPU memory and MPI";
    return result.why_not_on_gpu.empty() ? "host memory and MPI"
                                         : fmt::format("host memory and MPI ({})", result.why_not_on_gpu);
}

std::string pace_of(const std::vector<TripResult>& half, std::int64_t bytes) {
    const double seconds = std::ranges::max(half, {}, &TripResult::seconds).seconds;
    const auto rate = static_cast<std::int64_t>(static_cast<double>(bytes) / std::max(seconds, 1e-6));
    return fmt::format("{} at {}/s", counted(half.size(), "rank"), format_bytes(rate));
}

std::string account_of(const Checkpoint& model, const TripRecord& record) {
    std::int64_t bytes = 0;
    for (const Tensor& tensor : model.tensors) bytes += tensor.byte_count();
    const TripResult& saver = record.saved.front();
    std::string text = fmt::format("{} in {} and {}", format_bytes(bytes), counted(model.tensors.size(), "tensor"),
                                   counted(saver.values, "value"));
    if (saver.groups.size() > 1) text += fmt::format(", in {} groups", saver.groups.size());
    text += fmt::format("; saved by {}, loaded by {}", pace_of(record.saved, bytes), pace_of(record.loaded, bytes));
    if (record.uncovered > 0) text += fmt::format("; no rule cuts {}", counted(record.uncovered, "tensor"));
    return text;
}

Checkpoint open_together(const std::vector<SavedGroup>& groups) {
    Checkpoint all;
    for (const SavedGroup& group : groups) {
        Checkpoint part = open_checkpoint(group.path);
        std::ranges::move(part.tensors, std::back_inserter(all.tensors));
        std::ranges::move(part.items, std::back_inserter(all.items));
    }
    return all;
}

}  // namespace

bool TripRecord::has_faults() const {
    return !faults_of(*this).empty();
}

bool TripRecord::has_used_nccl() const {
    return std::ranges::any_of(loaded, [](const TripResult& result) { return result.nccl_bytes > 0; });
}

std::string TripRecord::hardware() const {
    if (saved.empty() || loaded.empty()) return "";
    std::string of_load = memory_of(loaded.front(), has_used_nccl());
    if (saved.front().is_on_gpu == loaded.front().is_on_gpu) return of_load;
    return fmt::format("{}, then {}", memory_of(saved.front(), false), of_load);
}

void compare_saves(const TripOrder& order, TripRecord& record, Progress& progress) {
    const Diff found =
        diff(Engine(order.engine, progress), open_together(order.groups), open_together(record.loaded.front().groups));
    const auto add = [&](const std::string& name, std::string_view fault) {
        record.faults.push_back({fmt::format("'{}' {}", name, fault), name});
    };
    for (const Comparison& one : found.mismatches) add(one.name, "differs between the two saves");
    for (const Comparison& one : found.undecided) add(one.name, "cannot be read: " + one.unreadable);
    for (const std::string& name : found.only_left) add(name, "is in the first save only");
    for (const std::string& name : found.only_right) add(name, "is in the second save only");
    for (const Renamed& one : found.renamed) add(one.left, "has another name in the second save");
    for (const Damage& damage : found.damage) record.faults.push_back({damage.message});
}

void judge(const TripOrder& order, const Checkpoint& model, const TripRecord& record, Check& check) {
    check.findings = faults_of(record);
    const std::size_t faults = check.findings.size();
    std::set<std::string> differing;
    for (const TripResult& result : record.loaded) {
        for (const Finding& difference : result.differences) differing.insert(difference.tensor);
        if (!order.trip.expects_other_seed) std::ranges::copy(result.differences, std::back_inserter(check.findings));
    }
    for (const Tensor& tensor : model.tensors) {
        if (!order.trip.expects_other_seed || faults > 0 || differing.contains(tensor.name)) continue;
        check.findings.push_back({fmt::format("'{}' was taken for equal to another seed's", tensor.name), tensor.name});
    }

    std::string verdict;
    if (check.findings.empty()) {
        const bool is_uncut = 2 * record.uncovered > model.tensors.size();
        check.status = is_uncut ? CheckStatus::warn : CheckStatus::pass;
        verdict = order.trip.expects_other_seed ? "the same names, and every tensor differs" : "bit for bit equal";
        verdict += ", " + account_of(model, record) + (is_uncut ? " (see --rules)" : "");
    } else {
        check.status = CheckStatus::fail;
        const std::string& first = check.findings.front().message;
        verdict = first.substr(0, first.find('\n'));
        check.quotes_its_finding = check.findings.size() == 1 && verdict.size() == first.size();
        if (check.findings.size() > 1) verdict += fmt::format(" (and {} more)", check.findings.size() - 1);
    }
    const std::string trip = describe(order.trip);
    check.message = order.trip.name.ends_with(trip) ? verdict : fmt::format("{}: {}", trip, verdict);
}

}  // namespace shardwright::launch
