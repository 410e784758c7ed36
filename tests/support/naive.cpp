#include "tests/support/naive.h"

namespace shardwright::test {

std::vector<Dims> indices_in(const Box& box) {
    std::vector<Dims> indices{{}};
    for (std::size_t axis = 0; axis < box.shape.size(); ++axis) {
        std::vector<Dims> longer;
        for (const Dims& start : indices) {
            for (std::int64_t i = 0; i < box.shape[axis]; ++i) {
                longer.emplace_back(start).push_back(box.origin[axis] + i);
            }
        }
        indices = std::move(longer);
    }
    return indices;
}

bool holds(const Box& box, const Dims& index) {
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
        if (index[axis] < box.origin[axis] || index[axis] >= box.origin[axis] + box.shape[axis]) return false;
    }
    return true;
}

std::string Array::element(const Dims& index) const {
    std::int64_t number = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) number = number * shape[axis] + index[axis];
    return bytes.substr(number * width_of(dtype), width_of(dtype));
}

std::string Array::part(const Box& box) const {
    std::string elements;
    for (const Dims& index : indices_in(box)) elements += element(index);
    return elements;
}

Array random_array(Dice& dice, std::string name, DType dtype, Dims shape) {
    std::int64_t size = width_of(dtype);
    for (const std::int64_t extent : shape) size *= extent;
    return {std::move(name), dtype, std::move(shape), dice.bytes(size)};
}

Dims random_shape(Dice& dice, std::int64_t longest) {
    Dims shape(dice.between(0, 4));
    for (std::int64_t& extent : shape) extent = dice.between(1, longest);
    return shape;
}

Box random_box(Dice& dice, const Dims& shape) {
    Box box;
    for (const std::int64_t extent : shape) {
        box.origin.push_back(dice.between(0, extent - 1));
        box.shape.push_back(dice.between(1, extent - box.origin.back()));
    }
    return box;
}

std::vector<Box> random_tiling(Dice& dice, const Dims& shape) {
    std::vector<Box> boxes{Box::whole(shape)};
    for (auto cuts = shape.empty() ? 0 : dice.between(0, 8); cuts > 0; --cuts) {
        Box& first = boxes[dice.between(0, std::ssize(boxes) - 1)];
        const auto axis = dice.between(0, std::ssize(shape) - 1);
        if (first.shape[axis] < 2) continue;
        Box second = first;
        first.shape[axis] = dice.between(1, first.shape[axis] - 1);
        second.origin[axis] += first.shape[axis];
        second.shape[axis] -= first.shape[axis];
        boxes.push_back(std::move(second));
    }
    dice.shuffle(boxes);
    return boxes;
}

}  // namespace shardwright::test
