#include "converters/transforms/lora/training_faults.h"

#include <algorithm>

#include "converters/transforms/lora/dora.h"
#include "converters/transforms/lora/probes.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/role.h"

namespace shardwright::lora {
namespace {

/// Whether `update` is as training starts it: a factor is zero, and DoRA's magnitudes are the lengths of the weight's
/// rows, as nearly as bfloat16 can tell.
bool is_untrained(const Update& update, const EngineOptions& engine) {
    if (!is_all_zeros(update.product.second) && !is_all_zeros(update.product.first)) return false;
    if (!update.magnitude) return true;
    constexpr float slack = 0x1p-7F;
    const Tensor direction = cast(*update.weight, DType::float32);
    return is_within(rescaling(direction, *update.magnitude, engine).scales, 1 - slack, 1 + slack);
}

}  // namespace

void require_finite_factors(const Checkpoint& adapter) {
    for (const Tensor& tensor : adapter.tensors) {
        if (!is_factor(tensor) || role_of(tensor) != Role::model || is_finite(tensor)) continue;
        throw Error(ErrorKind::damaged, "{}: '{}' has infinite or NaN values. Did training diverge?", adapter.label,
                    tensor.name);
    }
}

void refuse_untrained(const Adapter& adapter, std::span<const Update> updates, const EngineOptions& engine) {
    const std::string& label = adapter.checkpoint.label;
    if (adapter.scale == 0 || std::ranges::all_of(updates, [](auto& one) { return one.product.scale == 0; })) {
        throw Error(ErrorKind::usage, "{}: with a scale or an alpha of 0, the merge changes no weight.", label);
    }
    if (!std::ranges::all_of(updates, [&](const Update& one) { return is_untrained(one, engine); })) {
        return;
    }
    throw Error(ErrorKind::usage,
                "{}: the merge changes no weight, since '{}' and every other layer has a factor that is all zeros, "
                "as it is before training. Was the adapter saved before the first step, or were its parameters frozen?",
                label, updates.front().tensor);
}

}  // namespace shardwright::lora
