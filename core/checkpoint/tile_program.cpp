#include "core/checkpoint/tile_program.h"

#include <algorithm>

namespace shardwright {

Operand Operand::of(const Tensor& tensor, const Box& box) {
    return {std::make_shared<const TileProgram>(tensor.source->lower(box)), box.shape};
}

std::int64_t TileProgram::footprint() const {
    std::int64_t widest = width_of(stored_as);
    for (const TileStep& step : steps) widest = std::max(widest, width_of(std::get<CastStep>(step).to));
    std::int64_t inner = 0;
    for (const Inset& inset : insets) inner = std::max(inner, inset.array.program->footprint());
    return widest + inner;
}

}  // namespace shardwright
