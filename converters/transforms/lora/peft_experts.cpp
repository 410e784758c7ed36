#include "converters/transforms/lora/peft_experts.h"

#include <algorithm>
#include <array>

#include "converters/model/config_json.h"
#include "core/base/text.h"

namespace shardwright::lora {
namespace {

/// In the order in which models declare them, which is the order in which PEFT wraps them.
constexpr auto known_parameters =
    std::to_array<std::string_view>({"gate_up_proj", "gate_proj", "up_proj", "down_proj"});

/// The models whose classes declare that their experts are [in, out].
constexpr auto transposed_models =
    std::to_array<std::string_view>({"gpt_oss", "aria", "aria_text", "ergo", "openai_privacy_filter"});

/// A parameter [experts, rows, columns] as the base stores it.
struct Parameter {
    std::string name;
    Dims shape;
    const Tensor* whole = nullptr;
    /// Otherwise, for each expert, the matrices that lie one above the other in it.
    std::vector<std::vector<const Tensor*>> parts = {};
};

/// The tensors of one expert that make up `parameter`; none if the base lacks any.
std::vector<const Tensor*> parts_of(const std::string& expert, std::string_view parameter, BaseWeights& base) {
    std::vector<std::vector<std::string>> spellings{{std::string(parameter)}};
    if (const auto modules = base.names().experts().find(parameter); modules != base.names().experts().end()) {
        spellings.insert(spellings.begin(), modules->second);
    }
    for (const std::vector<std::string>& names : spellings) {
        std::vector<const Tensor*> parts;
        for (const std::string& name : names) {
            const Tensor* part = base.find(fmt::format("{}.{}.weight", expert, name));
            if (part != nullptr && part->shape.size() == 2) parts.push_back(part);
        }
        if (parts.size() == names.size()) return parts;
    }
    return {};
}

std::optional<Parameter> find_parameter(const std::string& module, const std::string& name, BaseWeights& base) {
    if (const Tensor* whole = base.find(module + "." + name)) {
        return whole->shape.size() == 3 ? std::optional(Parameter{name, whole->shape, whole}) : std::nullopt;
    }
    Parameter parameter{name, {}};
    while (true) {
        auto parts = parts_of(fmt::format("{}.{}", module, parameter.parts.size()), name, base);
        if (parts.empty()) break;
        parameter.parts.push_back(std::move(parts));
    }
    if (parameter.parts.empty()) return std::nullopt;
    parameter.shape = {std::ssize(parameter.parts), 0, parameter.parts[0][0]->shape[1]};
    for (const Tensor* part : parameter.parts[0]) parameter.shape[1] += part->shape[0];
    return parameter;
}

/// Those of `module` that the config targets, the innermost first.
std::vector<Parameter> targets_on(const std::string& module, const PeftConfig& config, BaseWeights& base) {
    std::vector<Parameter> found;
    const ValueRef targets = config["target_parameters"];
    for (std::size_t i = 0; targets.is(ValueKind::list) && i < targets.size(); ++i) {
        const std::string_view target = config_json::text_of(targets[i]);
        const std::string name(target.substr(target.rfind('.') + 1));
        if (!ends_with_keys(fmt::format("{}.{}", module, name), target)) continue;
        if (std::ranges::count(found, name, &Parameter::name) > 0) continue;
        if (auto parameter = find_parameter(module, name, base)) found.push_back(std::move(*parameter));
    }
    std::ranges::sort(found, {}, [](const Parameter& one) { return std::ranges::find(known_parameters, one.name); });
    return found;
}

const Parameter& choose(const std::vector<Parameter>& targets, std::size_t depth, const Factors& factors) {
    const Dims& a = factors.a->shape;
    const Dims& b = factors.b->shape;
    const auto fits = [&](const Parameter& parameter) {
        const Dims& shape = parameter.shape;
        return a.size() == 2 && b.size() == 2 && a[0] == b[1] && shape[0] > 0 && a[0] % shape[0] == 0 &&
               std::minmax(a[1], b[0]) == std::minmax(shape[1], shape[2]);
    };
    if (std::ranges::count_if(targets, fits) == 1) return *std::ranges::find_if(targets, fits);
    const Parameter& by_order = targets[targets.size() - 1 - std::min(depth, targets.size() - 1)];
    if (!fits(by_order)) throw factors.misfit_with(by_order.name, by_order.shape);
    for (const Parameter& parameter : targets) {
        if (std::ranges::count(known_parameters, parameter.name) > 0) continue;
        throw Error(ErrorKind::unsupported,
                    "It fits several of target_parameters, and only the model's code tells whether it is '{}'. Merge "
                    "this adapter with PEFT.",
                    parameter.name);
    }
    return by_order;
}

/// Whether an expert's update is the transpose of B·A.
bool is_transposed(const Parameter& parameter, const Factors& factors, const PeftConfig& config,
                   std::string_view type) {
    if (parameter.shape[1] != parameter.shape[2]) return factors.a->shape[1] == parameter.shape[1];
    // The files of Qwen3-VL have had the experts both ways round.
    if (parameter.whole != nullptr &&
        ((type.empty() && config.has_new_experts()) || type.starts_with("qwen3_vl_moe"))) {
        throw Error(ErrorKind::unsupported,
                    "The experts in '{}' are square, and the base's config.json does not tell which way round they "
                    "are. Merge this adapter with PEFT.",
                    parameter.whole->name);
    }
    return !config.has_new_experts() || std::ranges::count(transposed_models, type) > 0;
}

}  // namespace

bool add_expert_updates(const std::string& module, std::size_t depth, const Factors& factors, const PeftConfig& config,
                        BaseWeights& base, Edits& edits) {
    const std::vector<Parameter> targets = targets_on(module, config, base);
    if (targets.empty()) return false;
    const Parameter& parameter = choose(targets, depth, factors);
    const std::int64_t experts = parameter.shape[0];
    const std::int64_t rank = factors.a->shape[0] / experts;
    const double scale = config.scale_of(module + "." + parameter.name, rank, edits);
    const bool transposes = is_transposed(parameter, factors, config, base.config().model_type());

    // An expert has consecutive rows of A, but every `experts`-th column of B.
    const Tensor a = unflattened(*factors.a, 0, {experts, rank});
    const Tensor b = permuted(unflattened(*factors.b, 1, {rank, experts}), {2, 0, 1});
    const LowRank all = matrix_product(a, b, scale, transposes);
    if (parameter.whole != nullptr) edits.updates.push_back({factors.a->name, parameter.whole, all});

    for (std::int64_t expert = 0; expert < std::ssize(parameter.parts); ++expert) {
        std::int64_t top = 0;
        for (const Tensor* part : parameter.parts[expert]) {
            const auto share_of = [&](const Tensor& factor) {
                Box box{{expert, 0, 0, 0}, {1, 1, factor.shape[2], rank}};
                if (factor.shape[1] > 1) box = {{expert, top, 0, 0}, {1, part->shape[0], 1, rank}};
                return sliced(factor, box, 1);
            };
            edits.updates.push_back({factors.a->name, part, {share_of(all.first), share_of(all.second), all.scale}});
            top += part->shape[0];
        }
    }
    return true;
}

}  // namespace shardwright::lora
