/// What a Merge has to say of itself.

#include <algorithm>
#include <cmath>

#include "converters/transforms/lora/merge.h"
#include "converters/transforms/lora/rounding.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/engine/bands.h"

namespace shardwright::lora {
namespace {

Figures figures_of(const UpdateSums& sums) {
    const double size = std::isfinite(sums.before) ? sums.before : std::nan("");
    return {.update = sums.update == 0 ? 0 : std::sqrt(sums.update / size),
            .lost = sums.update == 0 ? 0 : std::min(1.0, std::sqrt(sums.error / sums.update)),
            .changed = static_cast<double>(sums.changed) / static_cast<double>(sums.elements)};
}

void add_warnings(Report& report) {
    std::vector<std::string> unchanged;
    std::vector<std::string> coarse;
    double worst = 0;
    DType dtype{};
    for (const WeightReport& weight : report.weights) {
        if (!weight.figures) continue;
        if (weight.figures->changed == 0) unchanged.push_back(weight.name);
        if (weight.figures->lost <= large_loss) continue;
        coarse.push_back(weight.name);
        worst = std::max(worst, weight.figures->lost);
        dtype = weight.dtype;
    }
    if (!coarse.empty()) {
        report.notices.push_back(warning("coarse-rounding",
                                         "Rounding to {} loses up to {:.0f}% of the update in {}: {}.", name_of(dtype),
                                         100 * worst, counted(coarse.size(), "weight"), quote_some(coarse))
                                     .with({"dtype", "float32", "Keep all of it"}));
    }
    if (!unchanged.empty()) {
        report.notices.push_back(warning("weights-unchanged", "The merge changes no element of {}: {}.",
                                         counted(unchanged.size(), "adapted weight"), quote_some(unchanged)));
    }
}

void require_change(const Merge& merge) {
    UpdateSums total;
    for (const auto& [name, tally] : merge.tallies) {
        const UpdateSums sums = tally->total();
        if (!std::isfinite(sums.update)) {
            throw Error(ErrorKind::damaged, "the update of '{}' is infinite or NaN. {}", name,
                        std::isfinite(sums.before)
                            ? "Did training diverge, or is the scale far too large?"
                            : "The base has such values there already, and the merge would spread them.");
        }
        total += sums;
    }
    if (total.changed > 0 || !merge.replaced.empty()) return;
    const char* cause = "The updates cancel each other, or are too small even for float32.";
    if (total.update > 0) cause = "The updates are so small that rounding loses all of them.";
    if (total.elements == 0) cause = "The selection leaves out every update, and the replacements equal the base.";
    Diagnostic found =
        refusal("no-effect", "the merge changes no weight of {}, not even '{}'. {}", merge.model.checkpoint.label,
                merge.plan.weights.empty() ? "" : merge.plan.weights.front().name, cause);
    if (total.update > 0) found.remedies.push_back({"dtype", "float32", "Keep them"});
    throw Error(ErrorKind::usage, std::move(found));
}

}  // namespace

void Merge::require_fit() const {
    if (plan.unmergeable.empty()) return;
    model.checkpoint.require_sound();  // Damage would explain them.
    const UnmergeableTensor& first = plan.unmergeable.front();
    std::vector<std::string> others;
    for (const UnmergeableTensor& misfit : std::span(plan.unmergeable).subspan(1)) others.push_back(misfit.tensor);
    Diagnostic cause = refusal(first.code, "{}: '{}' cannot be merged into {}. {}{}",
                               plan.adapters[first.adapter].label, first.tensor, model.checkpoint.label, first.reason,
                               others.empty() ? "" : fmt::format(" Nor can {}.", quote_some(others, 2)));
    cause.remedies = first.remedies;
    throw Error(ErrorKind::usage, std::move(cause));
}

void Merge::narrow_to(const Checkpoint& selected) {
    if (selected.tensors.size() == model.checkpoint.tensors.size()) return;
    std::set<std::string_view> names;
    for (const Tensor& tensor : selected.tensors) names.insert(tensor.name);
    std::set<std::string> left_out;
    for (const auto& [weight, holder] : holders) left_out.insert(weight);
    for (const auto& [weight, holder] : holders) {
        if (names.contains(holder)) left_out.erase(weight);
    }
    for (const auto& [weight, holder] : holders) names.erase(holder);
    plan.untouched = names.size();
    if (left_out.empty()) return;

    const std::string listed = quote_some(std::vector(left_out.begin(), left_out.end()));
    std::erase_if(plan.weights, [&](const WeightReport& weight) { return left_out.contains(weight.name); });
    if (plan.weights.empty()) {
        throw Error(
            ErrorKind::usage,
            "the merge changes no weight of {}. The selection leaves out all that the adapter has a part in: {}.",
            model.checkpoint.label, listed);
    }
    std::erase_if(updated, [&](const Tensor& weight) { return left_out.contains(weight.name); });
    std::erase_if(tallies, [&](const auto& entry) { return left_out.contains(entry.first); });
    std::erase_if(replaced, [&](const std::string& name) { return left_out.contains(name); });
    plan.notices.push_back(warning("adapted-weights-left-out", "The selection leaves out {}: {}.",
                                   counted(left_out.size(), "adapted weight"), listed));
}

Report Merge::report() const {
    Report report = plan;
    UpdateSums total;
    std::vector<std::string> unsound;
    for (WeightReport& weight : report.weights) {
        const auto tally = tallies.find(weight.name);
        const UpdateSums sums = tally != tallies.end() ? tally->second->total() : UpdateSums();
        if (sums.elements == 0) continue;
        weight.figures = figures_of(sums);
        if (std::isfinite(sums.before)) {
            total += sums;
        } else {
            unsound.push_back(weight.name);
        }
    }
    if (!unsound.empty()) {
        report.notices.push_back(warning(
            "base-not-finite",
            "The base has infinite or NaN values in {}, and so has the result. `shardwright stats` shows where.",
            quote_some(unsound)));
    }
    if (total.elements > 0) report.overall = figures_of(total);
    add_warnings(report);
    return report;
}

void Merge::require_effect() const {
    require_change(*this);
    if (!judges_rounding) return;
    std::map<std::string, UpdateSums> sums;
    for (const auto& [name, tally] : tallies) sums[name] = tally->total();
    if (std::optional<Diagnostic> loss = judge_rounding(plan, sums)) throw Error(ErrorKind::usage, std::move(*loss));
}

void Merge::probe_effect() const {
    TileReader reader;
    bool has_changed = !replaced.empty();
    for (const Tensor& weight : updated) {
        const Bands bands(Box::whole(weight.shape), 65'536);
        for (std::int64_t i = 0; i < bands.count() && !has_changed; ++i) {
            std::ignore = reader.read(weight, bands[i]);
            has_changed = tallies.at(weight.name)->total().changed > 0;
        }
    }
    require_change(*this);
}

}  // namespace shardwright::lora
