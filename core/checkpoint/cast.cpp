#include "core/checkpoint/cast.h"

#include <algorithm>
#include <unordered_map>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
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

void add_notices(Checkpoint& checkpoint, DType dtype) {
    const auto narrowed = std::ranges::count_if(checkpoint.tensors, [&](const Tensor& tensor) {
        return kind_of(tensor.dtype) == NumberKind::floating && width_of(dtype) < width_of(tensor.dtype) &&
               role_of(tensor.name) == Role::optimizer;
    });
    if (narrowed > 0) {
        checkpoint.notices.push_back(
            warning("optimizer-rounded",
                    "The cast to {} also rounds {}. Do not resume training from the result: a step counter in 16 "
                    "bits or less soon stops counting. --weights-only leaves them out.",
                    name_of(dtype), counted(narrowed, "optimizer tensor")));
    }
    std::vector<std::string> hiding;
    for (const Item& item : checkpoint.items) {
        if (hides_tensors(item)) hiding.push_back(item.name);
    }
    if (hiding.empty()) return;
    checkpoint.notices.push_back(
        warning("objects-not-cast", "Tensors inside objects are not cast: {}.", quote_some(hiding)));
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

Checkpoint cast(Checkpoint checkpoint, DType dtype) {
    require_cast_target(dtype);
    add_notices(checkpoint, dtype);
    std::unordered_map<const TensorSource*, std::shared_ptr<const TensorSource>> casts;
    for (Tensor& tensor : checkpoint.tensors) {
        if (kind_of(tensor.dtype) != NumberKind::floating || tensor.dtype == dtype) continue;
        auto& source = casts[tensor.source.get()];
        if (!source) source = cast(tensor, dtype).source;
        tensor.source = source;
        tensor.dtype = dtype;
    }
    return checkpoint;
}

}  // namespace shardwright
