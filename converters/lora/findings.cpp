/// What a Merge has to say of itself.

#include <algorithm>
#include <cmath>

#include "converters/lora/merge.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/engine/bands.h"

namespace shardwright::lora {
namespace {

Figures figures_of(const UpdateSums& sums) {
    return {.update = sums.update == 0 ? 0 : std::sqrt(sums.update / sums.before),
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
        report.warnings.push_back(
            fmt::format("Rounding to {} loses up to {:.0f}% of the update in {}: {}. --dtype float32 keeps it.",
                        name_of(dtype), 100 * worst, counted(coarse.size(), "weight"), quote_some(coarse)));
    }
    if (!unchanged.empty()) {
        report.warnings.push_back(fmt::format("The merge changes no element of {}: {}.",
                                              counted(unchanged.size(), "adapted weight"), quote_some(unchanged)));
    }
}

}  // namespace

void Merge::require_fit() const {
    if (plan.misfits.empty()) return;
    result.require_sound();  // Damage would explain them.
    const Misfit& first = plan.misfits.front();
    std::vector<std::string> others;
    for (const Misfit& misfit : std::span(plan.misfits).subspan(1)) others.push_back(misfit.tensor);
    throw Error(ErrorKind::usage, "{}: '{}' cannot be merged into {}. {}{}", plan.adapters[first.adapter].label,
                first.tensor, result.label, first.reason,
                others.empty() ? "" : fmt::format(" Nor can {}.", quote_some(others, 2)));
}

Report Merge::report() const {
    Report report = plan;
    UpdateSums total;
    for (WeightReport& weight : report.weights) {
        const auto tally = tallies.find(weight.name);
        const UpdateSums sums = tally != tallies.end() ? tally->second->total() : UpdateSums();
        if (sums.elements == 0) continue;
        weight.figures = figures_of(sums);
        if (std::isfinite(sums.before)) total += sums;
    }
    if (total.elements > 0) report.overall = figures_of(total);
    add_warnings(report);
    return report;
}

void Merge::require_effect() const {
    UpdateSums total;
    for (const auto& [name, tally] : tallies) {
        const UpdateSums sums = tally->total();
        if (std::isfinite(sums.before) && !std::isfinite(sums.update)) {
            throw Error(ErrorKind::damaged,
                        "the update of '{}' is infinite or NaN. Did training diverge? `shardwright stats` on the "
                        "adapter shows where.",
                        name);
        }
        total += sums;
    }
    if (total.changed > 0 || replaces_something) return;
    const char* cause = "The updates cancel each other, or are too small even for float32.";
    if (total.update > 0) {
        cause = "The updates are so small that rounding loses all of them; --dtype float32 keeps them.";
    }
    if (total.elements == 0) cause = "The selection leaves out all that the adapter has a part in.";
    throw Error(ErrorKind::usage, "the merge changes no weight of {}, not even '{}'. {}", result.label,
                plan.weights.empty() ? "" : plan.weights.front().name, cause);
}

void Merge::probe_effect() const {
    TileReader reader;
    bool has_changed = replaces_something;
    for (const Tensor& weight : updated) {
        const Bands bands(Box::whole(weight.shape), 65'536);
        for (std::int64_t i = 0; i < bands.count() && !has_changed; ++i) {
            std::ignore = reader.read(weight, bands[i]);
            has_changed = tallies.at(weight.name)->total().changed > 0;
        }
    }
    require_effect();
}

}  // namespace shardwright::lora
