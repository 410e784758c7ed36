#include "core/checkpoint/tile_program.h"

#include <algorithm>

namespace shardwright {
namespace {

std::int64_t width_during(const TileStep& step) {
    if (const auto* cast = std::get_if<CastStep>(&step)) return width_of(cast->to);
    const auto* update = std::get_if<UpdateStep>(&step);
    return std::max(width_of(DType::float32), update != nullptr ? width_of(update->to) : 0);
}

}  // namespace

Operand Operand::of(const Tensor& tensor, const Box& box) {
    return {std::make_shared<const TileProgram>(tensor.source->lower(box)), box.shape};
}

std::int64_t TileProgram::footprint() const {
    std::int64_t widest = width_of(stored_as);
    for (const TileStep& step : steps) widest = std::max(widest, width_during(step));
    std::int64_t inner = 0;
    for (const ComputedPiece& computed_piece : computed_pieces) {
        inner = std::max(inner, computed_piece.array.program->footprint());
    }
    return widest + inner;
}

}  // namespace shardwright
