#include "converters/transforms/lora/rounding.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/engine/bands.h"
#include "core/engine/tile_reader.h"

namespace shardwright::lora {
namespace {

constexpr double most_lost = 0.5;
constexpr double most_lost_in_a_sample = 0.6;

bool has_part_in(const WeightReport& weight, std::size_t adapter) {
    return std::ranges::any_of(weight.contributions, [&](const Contribution& part) {
        return part.adapter == adapter && !part.kind.ends_with("replaced");
    });
}

}  // namespace

UpdateSums sample_of(const Tensor& weight, const UpdateTally& tally) {
    const Bands bands(Box::whole(weight.shape), 8192);
    const std::int64_t count = std::min<std::int64_t>(bands.count(), 4);
    try {
        TileReader reader;
        for (std::int64_t i = 0; i < count; ++i) {
            std::ignore = reader.read(weight, bands[bands.count() * (2 * i + 1) / (2 * count)]);
        }
    } catch (const Error& error) {
        if (error.kind() != ErrorKind::damaged) throw;
        return {};  // A selection may leave it out. If not, writing reports the damage.
    }
    return tally.total();
}

std::optional<Diagnostic> judge_rounding(const Report& plan, const std::map<std::string, UpdateSums>& sums) {
    for (std::size_t adapter = 0; adapter < plan.adapters.size(); ++adapter) {
        double update = 0;
        double error = 0;
        bool is_whole = true;
        std::vector<std::string> coarse;
        DType dtype{};
        for (const WeightReport& weight : plan.weights) {
            if (!has_part_in(weight, adapter)) continue;
            const auto found = sums.find(weight.name);
            const UpdateSums own = found != sums.end() ? found->second : UpdateSums();
            is_whole = is_whole && own.elements >= volume(weight.shape);
            if (own.elements == 0 || !std::isfinite(own.update + own.error)) continue;
            const double share = static_cast<double>(volume(weight.shape)) / static_cast<double>(own.elements);
            update += share * own.update;
            error += share * own.error;
            if (own.error <= most_lost * most_lost * own.update) continue;
            coarse.push_back(weight.name);
            dtype = weight.dtype;
        }
        const double lost = update > 0 ? std::min(1.0, std::sqrt(error / update)) : 0;
        if (lost <= (is_whole ? most_lost : most_lost_in_a_sample)) continue;
        return harm("update-lost", "Rounding to {} would lose {}{:.0f}% of the update of {}.", name_of(dtype),
                    is_whole ? "" : "about ", 100 * lost, plan.adapters[adapter].label)
            .about(std::move(coarse))
            .with({"dtype", "float32", "Keep all of it"})
            .with({"dtype", std::string(name_of(dtype)), "Round all the same"});
    }
    return std::nullopt;
}

}  // namespace shardwright::lora
