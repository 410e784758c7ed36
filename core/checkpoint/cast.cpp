#include "core/checkpoint/cast.h"

#include <unordered_map>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/stepped_source.h"
#include "core/tensor/cast.h"

namespace shardwright {
namespace {

class CastSource final : public SteppedSource {
public:
    CastSource(std::shared_ptr<const TensorSource> inner, DType to) : SteppedSource(std::move(inner)), to_(to) {}

private:
    void add_steps(const Box& /*box*/, TileProgram& program) const override {
        program.steps.emplace_back(CastStep{to_});
    }

    DType to_;
};

/// Quantised and sparse tensors travel as objects, and so does a module's class that holds tensors of its own.
void report_objects(Checkpoint& checkpoint) {
    std::vector<std::string> weights;
    std::vector<std::string> others;
    for (const Item& item : checkpoint.items) {
        if (role_of(item) != Role::model || item.name.find("_extra_state") != std::string::npos) continue;
        if (!hides_tensors(item)) continue;
        const bool is_weight = item.is_foreign_tensor || item.name.ends_with("weight");
        (is_weight ? weights : others).push_back(item.name);
    }
    if (!weights.empty()) {
        checkpoint.notices.push_back(harm("weights-not-cast",
                                          "{} would not be cast: each is quantised, sparse or of a class of its own.",
                                          quote_some(weights))
                                         .about(weights));
    }
    if (others.empty()) return;
    checkpoint.notices.push_back(
        warning("objects-not-cast", "Tensors inside objects are not cast: {}.", quote_some(others)).about(others));
}

void report_bare_float8(Checkpoint& checkpoint, DType dtype) {
    std::vector<std::string> names;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (tensor.dtype == dtype && role_of(tensor) == Role::model) names.push_back(tensor.name);
    }
    if (names.empty()) return;
    checkpoint.notices.push_back(
        harm("float8-unscaled", "{} would be rounded to {} without scales, which is too coarse for a model's weights.",
             quote_some(names), name_of(dtype))
            .about(names)
            .with({"dtype", "bfloat16", "Write bfloat16"}));
}

}  // namespace

void require_cast_target(DType dtype) {
    if (is_cast_target(dtype)) return;
    throw Error(ErrorKind::usage, "cannot cast to {}: choose a floating-point type such as bfloat16 or float32",
                name_of(dtype));
}

Tensor cast(Tensor tensor, DType dtype) {
    if (tensor.dtype == dtype) return tensor;
    require_cast_target(dtype);
    if (kind_of(tensor.dtype) != NumberKind::floating) {
        throw Error(ErrorKind::unsupported, "'{}' is {}, where floating-point numbers are needed", tensor.name,
                    name_of(tensor.dtype));
    }
    std::ignore = checked_byte_count(tensor.shape, width_of(dtype));
    tensor.source = std::make_shared<CastSource>(std::move(tensor.source), dtype);
    tensor.dtype = dtype;
    return tensor;
}

Checkpoint cast(Checkpoint checkpoint, DType dtype, const std::function<bool(const Tensor&)>& stays) {
    require_cast_target(dtype);
    report_objects(checkpoint);
    std::vector<std::string> kept;
    bool has_weights = false;
    std::unordered_map<const TensorSource*, std::shared_ptr<const TensorSource>> casts;
    for (Tensor& tensor : checkpoint.tensors) {
        if (kind_of(tensor.dtype) != NumberKind::floating) continue;
        const bool is_weight = role_of(tensor) == Role::model;
        has_weights = has_weights || is_weight;
        if (tensor.dtype == dtype) continue;
        if (!is_weight || (stays && stays(tensor))) {
            kept.push_back(tensor.name);
            continue;
        }
        auto& source = casts[tensor.source.get()];
        if (!source) source = cast(tensor, dtype).source;
        tensor.source = source;
        tensor.dtype = dtype;
    }
    if (!kept.empty()) {
        checkpoint.notices.push_back(
            has_weights
                ? note("not-cast", "The cast leaves {} as stored.", quote_some(kept))
                : warning("nothing-cast", "Only weights are cast, and there are none among {}.", quote_some(kept)));
    }
    if (width_of(dtype) == 1) report_bare_float8(checkpoint, dtype);
    return checkpoint;
}

}  // namespace shardwright
