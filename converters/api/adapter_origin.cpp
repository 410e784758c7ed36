#include "converters/api/adapter_origin.h"

#include <algorithm>
#include <map>

#include "converters/trainers/paths.h"
#include "converters/transforms/lora/adapter.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright::api {
namespace {

/// As in `checkpoint-200/default/adapter_model.safetensors`.
constexpr int most_levels_within_a_step = 3;

std::optional<runs::Step> step_at(const std::filesystem::path& path) {
    std::optional<runs::Run> run;
    try {
        run = runs::run_in(runs::folder_at(path.parent_path()));
    } catch (const Error& error) {
        // The neighbours are no input. In a shared folder they may be unreadable, which must not stop a merge.
        if (error.ends_the_run()) throw;
    }
    if (!run) return std::nullopt;
    const auto step = std::ranges::find(run->steps, path.filename().string(), &runs::Step::name);
    return step == run->steps.end() ? std::nullopt : std::optional(*step);
}

}  // namespace

AdapterOrigin origin_of(const std::filesystem::path& adapter) {
    // PEFT's file stands for its folder. It is dropped before links are followed, since in the hub's cache it is one.
    const bool is_peft_file = adapter.filename().string().starts_with("adapter_model.");
    const std::filesystem::path whole = std::filesystem::absolute(adapter);
    std::error_code failure;
    const std::filesystem::path own = std::filesystem::canonical(is_peft_file ? whole.parent_path() : whole, failure);
    if (failure) return {whole};
    std::filesystem::path above = own;
    for (int level = 0; level < most_levels_within_a_step && above.has_relative_path(); ++level) {
        if (const std::optional<runs::Step> step = step_at(above)) {
            return {above == own ? above.parent_path() : above.parent_path() / own.lexically_relative(above),
                    step->number};
        }
        above = above.parent_path();
    }
    return {own};
}

Diagnostics check_origins(std::span<const lora::Adapter> adapters) {
    if (adapters.size() < 2) return {};
    struct Sum {
        std::vector<std::string> paths;
        double scale = 0;
    };
    std::map<std::filesystem::path, Sum> sums;
    for (const lora::Adapter& adapter : adapters) {
        Sum& sum = sums[origin_of(adapter.checkpoint.label).series];
        sum.paths.push_back(adapter.checkpoint.label);
        sum.scale += adapter.scale;
    }
    constexpr double one_with_rounding = 1.01;
    Diagnostics warnings;
    for (const auto& [series, sum] : sums) {
        if (sum.paths.size() < 2 || sum.scale <= one_with_rounding) continue;
        warnings.push_back(warning("adapters-of-one-run",
                                   "{} are saves of one adapter, so what it learned is added more than once. Merge "
                                   "only one, or give scales that add up to 1.",
                                   quote_some(sum.paths)));
    }
    return warnings;
}

}  // namespace shardwright::api
