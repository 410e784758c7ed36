#include "core/analysis/checks/reference.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"

namespace shardwright::checks {
namespace {

Error not_a_listing(const std::string& label, std::string_view cause) {
    return {ErrorKind::usage,
            "{} is neither a checkpoint nor a listing with hashes: {}. Make one with `shardwright ls PATH --json "
            "--sha256`.",
            label, cause};
}

std::string text_in(const Json& entry, const char* field) {
    return entry.contains(field) && entry[field].is_string() ? entry[field].get<std::string>() : "";
}

bool has_same_form(const Tensor& a, const Tensor& b) {
    return a.dtype == b.dtype && a.shape == b.shape;
}

std::string form_of(const Tensor& tensor) {
    return fmt::format("{} {}", name_of(tensor.dtype), format_shape(tensor.shape));
}

}  // namespace

Reference::Reference(Checkpoint checkpoint) : label_(checkpoint.label) {
    checkpoint.require_sound();
    for (Tensor& tensor : checkpoint.tensors) add(std::move(tensor), "");
}

Reference Reference::of_listing(const ByteSource& file) {
    Reference reference(file.label());
    if (file.size() > gibibyte) throw not_a_listing(file.label(), "it is too large");
    const Json listing = parse_json(file.read_all(gibibyte), file.label());
    if (!listing.contains("tensors") || !listing["tensors"].is_array()) {
        throw not_a_listing(file.label(), R"(it has no list of "tensors")");
    }
    for (const Json& entry : listing["tensors"]) {
        if (entry.contains("is_bucket")) continue;  // The listing has its content by parameter too.
        const std::string name = text_in(entry, "name");
        const std::string sha256 = lower_case(text_in(entry, "sha256"));
        const std::optional<DType> dtype = dtype_named(text_in(entry, "dtype"));
        const auto is_extent = [](const Json& number) { return number.is_number_unsigned(); };
        if (!dtype || !entry.contains("shape") || !entry["shape"].is_array() ||
            !std::ranges::all_of(entry["shape"], is_extent)) {
            throw not_a_listing(file.label(), fmt::format("'{}' has no dtype and shape", name));
        }
        if (sha256.size() != 64) throw not_a_listing(file.label(), fmt::format("'{}' has no SHA-256", name));
        if (reference.expected_.contains(name)) {
            throw not_a_listing(file.label(), fmt::format("'{}' is listed twice", name));
        }
        reference.add({{name, {}}, *dtype, entry["shape"].get<Dims>(), {}, {}}, sha256);
    }
    return reference;
}

void Reference::add(Tensor tensor, std::string sha256) {
    std::string name = std::exchange(tensor.name, tensor.name + suffix());
    expected_.emplace(std::move(name), Expected{std::move(tensor), std::move(sha256)});
}

void Reference::excuse_unselected(const Selection& selection) {
    Checkpoint names;
    names.damage.emplace_back();  // Of a damaged checkpoint, a selection may leave nothing.
    for (auto& [name, expected] : expected_) {
        names.tensors.emplace_back().name = name;
        expected.is_excused = true;
    }
    const Checkpoint kept = select(std::move(names), selection);
    for (const Tensor& tensor : kept.tensors) expected_.at(tensor.name).is_excused = false;
}

void Reference::excuse_those_in(const Checkpoint& unselected) {
    for (const Tensor& tensor : unselected.tensors) {
        if (const auto found = expected_.find(tensor.name); found != expected_.end()) found->second.is_excused = true;
    }
}

void Reference::prepare(ShardScanJob& job) const {
    const auto found = expected_.find(job.tensor->name);
    if (found == expected_.end() || !has_same_form(found->second.tensor, *job.tensor)) return;
    if (found->second.tensor.source) {
        job.twin = &found->second.tensor;
    } else {
        job.wants_hash = true;
    }
}

void Reference::compare(const Tensor& tensor, const ShardScan& scan, std::vector<Finding>& findings) const {
    const auto report = [&](std::string message) { findings.push_back(finding_about(tensor, std::move(message))); };
    const auto found = expected_.find(tensor.name);
    if (found == expected_.end()) {
        report(fmt::format("{} does not have it", label_));
        return;
    }
    const Expected& expected = found->second;
    if (!has_same_form(tensor, expected.tensor)) {
        report(fmt::format("it is {}, but {} in {}", form_of(tensor), form_of(expected.tensor), label_));
        return;
    }
    if (!scan.unreadable.empty()) {
        report("it cannot be compared in full, since some of it cannot be read");
    } else if (!scan.twin_unreadable.empty()) {
        report("it cannot be compared in full: " + scan.twin_unreadable);
    } else if (scan.sha256 != expected.sha256) {
        report(fmt::format("its SHA-256 is {:.16}…, but {:.16}… in {}", scan.sha256, expected.sha256, label_));
    }
    for (const ShardSurvey& part : scan.shards) {
        if (part.differences.count == 0) continue;
        const Shard& shard = tensor.source->shards()[part.shard];
        const std::string message = fmt::format("the shard {} differs from {} in {}", format_box(shard.box), label_,
                                                counted(part.differences.count, "element"));
        findings.emplace_back(finding_in(shard, tensor.name, message)).index = part.differences.first;
    }
}

Check Reference::check(const Checkpoint& checkpoint, std::span<const ShardScan* const> scans,
                       std::vector<Finding> own_faults) const {
    std::vector<Finding> findings = std::move(own_faults);
    std::set<std::string_view> present;
    for (std::size_t i = 0; i < checkpoint.tensors.size(); ++i) {
        compare(checkpoint.tensors[i], *scans[i], findings);
        present.insert(checkpoint.tensors[i].name);
    }
    std::size_t excused = 0;
    for (const auto& [name, expected] : expected_) {
        if (present.contains(name)) continue;
        excused += expected.is_excused ? 1 : 0;
        if (expected.is_excused) continue;
        findings.push_back({fmt::format("only {} has it", label_), name});
    }
    std::string if_any = fmt::format("Not as in {}: {}", label_, extent_of(findings));
    return verdict("against", std::move(findings), CheckStatus::fail,
                   fmt::format("Every bit of {} is as in {}{}", counted(present.size(), "tensor"), label_,
                               excused == 0 ? "" : fmt::format("; the selection leaves out {} of that", excused)),
                   std::move(if_any));
}

}  // namespace shardwright::checks
